//! Correct transfers of every shape and route.

use rdt::manual::{self, Stream};
use rdt::{Dtype, Result};

use super::cast::{BYTES, Cast, holds, shift, spawn_on, unwritten, written};
use crate::expect::{SIZE, pool_empties};

pub fn strided_views_at_both_ends(Cast { a, b, .. }: &Cast) -> Result<()> {
    let (stream, x) = (Stream::new()?, manual::allocate(Dtype::U32, &[6, 8])?);
    let (even, odd) = (x.slice_step(1, 0..8, 2)?, x.slice_step(1, 1..8, 2)?);
    let target = odd.take(&[5, 0, 3, 1])?;
    stream.fill(&even, 2, 0)?;
    stream.recv(&target, b)?;
    b.send_strided(a, 1)?.get()?;
    holds(&stream, &target, 1)?;
    holds(&stream, &even, 2)
}

pub fn a_send_to_oneself(Cast { a, .. }: &Cast) -> Result<()> {
    shift(a, a, 1, 1)
}

pub fn sends_to_and_from_a_neighbour(Cast { a, .. }: &Cast) -> Result<()> {
    let neighbour = spawn_on(a.worker())?;
    let theirs = neighbour.shift(a, a, 2, 1)?;
    shift(&neighbour, &neighbour, 1, 2)?;
    theirs.get()
}

/// The second send is ready to run long before the first.
pub fn sends_meet_recvs_as_queued_on_whichever_streams(Cast { a, b, .. }: &Cast) -> Result<()> {
    let (held, free) = (Stream::new()?, Stream::new()?);
    let gate = held.gate()?;
    held.send(&written(BYTES, 1)?, b)?;
    free.send(&written(BYTES, 2)?, b)?;
    let received = [b.recv(a, BYTES, 1)?, b.recv(a, BYTES, 2)?];
    super::cast::pause()?;
    gate.open();
    rdt::get_all(&received)?;
    held.synchronize()?;
    free.synchronize()
}

/// Sends, receives, writes and reads a tensor of this size.
fn every_route(Cast { a, b, .. }: &Cast, bytes: u64) -> Result<()> {
    let (stream, x, y) = (Stream::new()?, written(bytes, 1)?, unwritten(bytes)?);
    let relayed = b.relay(a, a, bytes, 1)?;
    stream.send(&x, b)?;
    stream.recv(&y, b)?;
    holds(&stream, &y, 1)?;
    relayed.get()?;

    let region = b.expose(bytes, 2)?.get()?;
    stream.read_remote(&y, &region, 0)?;
    holds(&stream, &y, 2)?;
    stream.write_remote(&x, &region, 0)?;
    stream.read_remote(&y, &region, 0)?;
    holds(&stream, &y, 1)?;
    manual::free_now(&x)?;
    b.free_exposed()?.get()
}

pub fn empty_tensors(cast: &Cast) -> Result<()> {
    every_route(cast, 0)
}

pub fn a_large_tensor_by_every_route(cast: &Cast) -> Result<()> {
    every_route(cast, SIZE)
}

pub fn a_stream_and_a_tensor_dropped_with_work_queued(Cast { a, b, .. }: &Cast) -> Result<()> {
    let (stream, x) = (Stream::new()?, unwritten(BYTES)?);
    let gate = stream.gate()?;
    stream.fill(&x, 1, 0)?;
    stream.send(&x, b)?;
    drop((stream, x));
    let y = written(BYTES, 2)?;
    drop(gate);
    b.recv(a, BYTES, 1)?.get()?;
    holds(&Stream::new()?, &y, 2)?;
    drop(y);
    pool_empties();
    Ok(())
}

pub fn a_ring_of_three(Cast { a, b, c }: &Cast) -> Result<()> {
    let theirs = [b.shift(a, &**c, 2, 1)?, c.shift(&**b, a, 3, 2)?];
    shift(c, b, 1, 3)?;
    rdt::get_all(&theirs).map(drop)
}

pub fn ten_thousand_messages(Cast { a, b, .. }: &Cast) -> Result<()> {
    const ROUND_TRIPS: u64 = 5000;
    let (stream, out, back) = (Stream::new()?, unwritten(8)?, unwritten(8)?);
    let relayed = b.relay(a, a, 8, ROUND_TRIPS)?;
    for round in 0..ROUND_TRIPS {
        stream.write_bytes(&out, &round.to_le_bytes())?;
        stream.send(&out, b)?;
        stream.recv(&back, b)?;
        assert_eq!(stream.read_bytes(&back)?, round.to_le_bytes());
    }
    relayed.get()
}
