//! A peer, its worker or a stream fails with a transfer pending. That is an error, and no finding.

use std::time::Duration;

use rdt::manual::{Region, Stream};
use rdt::{Result, Tensor, faults};

use super::cast::{BYTES, Cast, holds, pause, refused, written};
use crate::expect::{fails, mentions, pool_empties, stays_pending, unless};

#[derive(Clone, Copy)]
enum Transfer {
    Send,
    Recv,
    Read,
    Write,
}

impl Transfer {
    fn queue(self, stream: &Stream, x: &Tensor, region: &Region) -> Result<()> {
        match self {
            Self::Send => stream.send(x, &region.owner),
            Self::Recv => stream.recv(x, &region.owner),
            Self::Read => stream.read_remote(x, region, 0),
            Self::Write => stream.write_remote(x, region, 0),
        }
    }

    /// Ends B while this transfer is pending, and again finds it gone for a new one.
    fn outlives(self, cast: &Cast, kind: &str, culprit: &str, end: impl FnOnce() -> Result<()>) -> Result<()> {
        let (stream, x) = (Stream::new()?, written(BYTES, 1)?);
        let region = cast.b.expose(BYTES, 2)?.get()?;
        // A one-sided transfer has no partner to wait for.
        let gate = matches!(self, Self::Read | Self::Write).then(|| stream.gate()).transpose()?;
        self.queue(&stream, &x, &region)?;
        let event = stream.record()?;
        stays_pending(&event);
        end()?;
        drop(gate);
        mentions(&fails(kind, event.wait()), culprit);

        let later = Stream::new()?;
        mentions(&refused(kind, &later, self.queue(&later, &written(BYTES, 1)?, &region)), culprit);
        drop(x);
        pool_empties();
        Ok(())
    }

    fn peer_killed(self, cast: &Cast) -> Result<()> {
        self.outlives(cast, "killed", &cast.b.name(), || cast.b.kill()?.wait())
    }

    fn worker_lost(self, cast: &Cast) -> Result<()> {
        let worker = cast.b.worker();
        self.outlives(cast, "peer-lost", &format!("worker {worker}"), || faults::kill_worker(worker)?.wait())?;
        faults::restart_worker(worker)?.wait()
    }
}

pub fn a_send_to_a_peer_that_is_killed(cast: &Cast) -> Result<()> {
    Transfer::Send.peer_killed(cast)
}

pub fn a_recv_from_a_peer_that_is_killed(cast: &Cast) -> Result<()> {
    Transfer::Recv.peer_killed(cast)
}

pub fn a_remote_read_from_a_peer_that_is_killed(cast: &Cast) -> Result<()> {
    Transfer::Read.peer_killed(cast)
}

pub fn a_remote_write_to_a_peer_that_is_killed(cast: &Cast) -> Result<()> {
    Transfer::Write.peer_killed(cast)
}

pub fn a_send_to_a_worker_that_is_lost(cast: &Cast) -> Result<()> {
    Transfer::Send.worker_lost(cast)
}

pub fn a_recv_from_a_worker_that_is_lost(cast: &Cast) -> Result<()> {
    Transfer::Recv.worker_lost(cast)
}

pub fn a_remote_read_from_a_worker_that_is_lost(cast: &Cast) -> Result<()> {
    Transfer::Read.worker_lost(cast)
}

pub fn a_remote_write_to_a_worker_that_is_lost(cast: &Cast) -> Result<()> {
    Transfer::Write.worker_lost(cast)
}

pub fn a_failed_stream_stays_failed_and_tells_its_peers(Cast { a, b, c }: &Cast) -> Result<()> {
    let (stream, x) = (Stream::new()?, written(BYTES, 1)?);
    let timer = rdt::after(Duration::from_secs(3600))?;
    stream.wait(&timer)?;
    stream.fill(&x, 2, 0)?;
    stream.send(&x, b)?;
    stream.recv(&x, c)?;
    let peers = [b.recv(a, BYTES, 2)?, c.send(a, BYTES, 3)?];
    pause()?;
    timer.abort();
    fails("aborted", stream.synchronize());
    for peer in peers {
        fails("aborted", peer.get());
    }

    unless("aborted", stream.send(&x, b));
    fails("aborted", b.recv(a, BYTES, 2)?.get());
    fails("aborted", stream.synchronize());

    // Nothing behind the failure ran, and other streams still reach the same peer.
    let other = Stream::new()?;
    holds(&other, &x, 1)?;
    other.send(&x, b)?;
    b.recv(a, BYTES, 1)?.get()?;
    other.synchronize()
}
