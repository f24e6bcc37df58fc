//! What a script can ask of the host at the manual level.

use rdt_core::Result;
use rdt_core::work::Output;
use rdt_core::worker::Remote;

use super::api::{Actor, Op, Stream, Tensor, begin, pattern};
use super::script::host;

/// The site of an operation whose place in the source has no name.
const UNNAMED: u32 = 0;

pub async fn allocate_manual(bytes: u64) -> Result<Tensor> {
    let op = begin(|worker, actor| worker.allocate_manual(actor, "U8", &[bytes], None))?;
    Ok(op.value().await?.tensor())
}

pub fn notification() -> Result<Op> {
    begin(|worker, actor| Ok(worker.notification(actor)))
}

impl Tensor {
    pub fn free_now(&self) -> Result<()> {
        host(|worker, actor| worker.free_now(actor, self.0, UNNAMED))
    }

    /// Gives the key.
    pub fn expose(&self) -> Result<u64> {
        host(|worker, actor| worker.expose(actor, self.0, UNNAMED))
    }
}

impl Stream {
    pub fn new() -> Result<Self> {
        host(|worker, actor| worker.create_stream(actor)).map(Self)
    }

    pub fn fill(&self, view: &Tensor, seed: u64) -> Result<()> {
        host(|worker, actor| worker.stream_fill(actor, self.0, view.0, pattern(seed), UNNAMED))
    }

    /// Panics unless the view comes to hold the pattern of this seed.
    pub async fn check(&self, view: &Tensor, seed: u64) -> Result<()> {
        let op = begin(|worker, actor| worker.stream_matches(actor, self.0, view.0, pattern(seed), UNNAMED))?;
        assert_eq!(op.output().await?, Output::Flag(true), "a tensor does not hold pattern {seed}");
        Ok(())
    }

    pub fn send(&self, view: &Tensor, to: &Actor) -> Result<()> {
        host(|worker, actor| worker.stream_send(actor, self.0, view.0, to.0, UNNAMED))
    }

    pub fn recv(&self, view: &Tensor, from: &Actor) -> Result<()> {
        host(|worker, actor| worker.stream_recv(actor, self.0, view.0, from.0, UNNAMED))
    }

    pub fn read_remote(&self, view: &Tensor, owner: &Actor, key: u64) -> Result<()> {
        let remote = Remote { owner: owner.0, key, offset: 0 };
        host(|worker, actor| worker.stream_read_remote(actor, self.0, view.0, remote, UNNAMED))
    }

    /// With a notification.
    pub fn write_remote(&self, view: &Tensor, owner: &Actor, key: u64) -> Result<()> {
        let remote = Remote { owner: owner.0, key, offset: 0 };
        host(|worker, actor| worker.stream_write_remote(actor, self.0, view.0, remote, Some(Vec::new()), UNNAMED))
    }

    pub fn wait(&self, op: &Op) -> Result<()> {
        host(|worker, actor| worker.stream_wait(actor, self.0, *worker.op_id(actor, op.0)))
    }

    pub async fn synchronize(&self) -> Result<()> {
        begin(|worker, actor| worker.stream_record(actor, self.0))?.wait().await
    }
}
