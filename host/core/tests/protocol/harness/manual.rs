//! What a script can ask of the host at the manual level.

use std::sync::{Arc, OnceLock};

use rdt_core::Result;
use rdt_core::message::peer::SignalChange;
use rdt_core::work::Output;
use rdt_core::worker::Remote;

use super::api::{Actor, Op, Script, Stream, Tensor, UNNAMED, begin, pattern};
use super::script::host;

pub async fn allocate_manual(bytes: u64) -> Result<Tensor> {
    let op = begin(|worker, actor| worker.allocate_manual(actor, "U8", &[bytes], None))?;
    Ok(op.value().await?.tensor())
}

pub fn notification() -> Result<Op> {
    begin(|worker, actor| Ok(worker.notification(actor)))
}

/// Runs `body` in an actor, and gives the plain data that it ends with.
pub async fn ask<T, F>(actor: &Actor, body: impl FnOnce() -> F + Send + 'static) -> Result<T>
where
    T: Copy + Send + Sync + 'static,
    F: Script<T>,
{
    let answer = Arc::new(OnceLock::new());
    let told = answer.clone();
    actor.call((), async move |_| body().await.map(|it| _ = told.set(it)))?.wait().await?;
    Ok(*answer.get().expect("the call has ended well"))
}

pub fn this_actor() -> Actor {
    host(|worker, actor| Actor(worker.hand_actor(actor, worker.address(actor).clone())))
}

#[derive(Clone, Copy)]
pub struct Signal(u64);

impl Signal {
    pub fn new() -> Result<Self> {
        host(|worker, actor| worker.create_signal(actor, UNNAMED)).map(Self)
    }

    pub fn poll(self) -> Result<u64> {
        host(|worker, actor| worker.poll_signal(actor, self.0))
    }

    pub fn reached(self, value: u64) -> Result<Op> {
        begin(|worker, actor| worker.signal_reached(actor, self.0, value, UNNAMED))
    }

    pub fn free(self) -> Result<()> {
        host(|worker, actor| worker.free_signal(actor, self.0))
    }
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

    pub fn write_remote_at(&self, view: &Tensor, owner: &Actor, key: u64, offset: u64) -> Result<()> {
        let remote = Remote { owner: owner.0, key, offset };
        host(|worker, actor| worker.stream_write_remote(actor, self.0, view.0, remote, None, UNNAMED))
    }

    pub fn read_speculatively(&self, view: &Tensor, owner: &Actor, key: u64) -> Result<()> {
        let remote = Remote { owner: owner.0, key, offset: 0 };
        host(|worker, actor| worker.stream_read_speculatively(actor, self.0, view.0, remote, UNNAMED))
    }

    pub fn copy(&self, source: &Tensor, target: &Tensor) -> Result<()> {
        host(|worker, actor| worker.stream_copy(actor, self.0, source.0, target.0, UNNAMED))
    }

    /// Uses the view's bytes, whatever they are.
    pub async fn checksum(&self, view: &Tensor) -> Result<()> {
        begin(|worker, actor| worker.stream_checksum(actor, self.0, view.0, UNNAMED))?.wait().await
    }

    pub fn set_signal(&self, owner: &Actor, signal: Signal, value: u64) -> Result<()> {
        host(|worker, actor| worker.stream_signal(actor, self.0, owner.0, signal.0, SignalChange::Set(value), UNNAMED))
    }

    pub fn add_to_signal(&self, owner: &Actor, signal: Signal, amount: u64) -> Result<()> {
        host(|worker, actor| worker.stream_signal(actor, self.0, owner.0, signal.0, SignalChange::Add(amount), UNNAMED))
    }

    pub fn wait(&self, op: &Op) -> Result<()> {
        host(|worker, actor| worker.stream_wait(actor, self.0, *worker.op_id(actor, op.0)))
    }

    pub async fn synchronize(&self) -> Result<()> {
        begin(|worker, actor| worker.stream_record(actor, self.0))?.wait().await
    }
}
