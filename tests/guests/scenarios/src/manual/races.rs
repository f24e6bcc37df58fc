//! Two uses of one byte with no order between them. Mostly the first has long finished, so the timing is lucky.

use rdt::manual::{self, Stream};
use rdt::{Dtype, Result};

use super::cast::{BYTES, Cast, holds, pause, refused, unwritten, written};
use crate::expect::{fails, unless};

pub fn two_streams_write(_: &Cast) -> Result<()> {
    let (first, second, x) = (Stream::new()?, Stream::new()?, unwritten(BYTES)?);
    let front = x.slice(0, 0..48)?;
    first.fill(&front, 1, 0)?;
    pause()?;
    refused("race", &second, second.fill(&x.slice(0, 32..64)?, 2, 0));
    holds(&first, &front, 1)
}

pub fn one_stream_reads_what_another_writes(_: &Cast) -> Result<()> {
    let (writer, reader, x) = (Stream::new()?, Stream::new()?, written(BYTES, 1)?);
    writer.fill(&x.slice(0, 16..32)?, 2, 0)?;
    pause()?;
    fails("race", reader.checksum(&x));
    writer.synchronize()
}

pub fn one_stream_writes_what_another_reads(_: &Cast) -> Result<()> {
    let (reader, writer) = (Stream::new()?, Stream::new()?);
    let (x, copy) = (written(BYTES, 1)?, unwritten(BYTES)?);
    reader.copy_from(&copy, &x)?;
    pause()?;
    refused("race", &writer, writer.fill(&x.slice(0, 16..32)?, 2, 0));
    holds(&reader, &copy, 1)
}

pub fn an_event_recorded_too_early(_: &Cast) -> Result<()> {
    let (first, second, x) = (Stream::new()?, Stream::new()?, unwritten(BYTES)?);
    let event = first.record()?;
    first.fill(&x, 1, 0)?;
    second.wait(&event)?;
    pause()?;
    refused("race", &second, second.fill(&x, 2, 0));
    holds(&first, &x, 1)
}

/// A receive is checked when it meets its send, so it is the one that is refused, though it was queued first.
pub fn a_recv_against_a_fill(Cast { a, b, .. }: &Cast) -> Result<()> {
    let (receives, kernels, x) = (Stream::new()?, Stream::new()?, unwritten(BYTES)?);
    let middle = x.slice(0, 24..40)?;
    receives.recv(&x, b)?;
    kernels.fill(&middle, 2, 0)?;
    fails("race", b.send(a, BYTES, 1)?.get());
    fails("race", receives.synchronize());
    holds(&kernels, &middle, 2)
}

pub fn two_remote_writers(Cast { b, c, .. }: &Cast) -> Result<()> {
    let x = unwritten(BYTES)?;
    let region = manual::expose(&x)?;
    let writes = [b.write(&region, 0, 48, 1)?, c.write(&region, 32, 32, 2)?];
    let stream = Stream::new()?;
    match writes.map(|write| unless("race", write.get())) {
        [Some(()), None] => holds(&stream, &x.slice(0, 0..48)?, 1),
        [None, Some(())] => holds(&stream, &x.slice(0, 32..64)?, 2),
        outcomes => panic!("just one write should be refused, but they gave {outcomes:?}"),
    }
}

pub fn a_remote_read_against_the_owners_fill(Cast { b, .. }: &Cast) -> Result<()> {
    let (stream, x) = (Stream::new()?, written(BYTES, 1)?);
    let region = manual::expose(&x)?;
    stream.fill(&x.slice(0, 16..32)?, 1, 16)?;
    pause()?;
    fails("race", b.read(&region, 1)?.get());
    stream.synchronize()?;
    b.read(&region, 1)?.get()
}

/// Elements 0, 2, 4, 6 and 8, against 3 and 6.
pub fn interleaved_views_that_share_one_element(_: &Cast) -> Result<()> {
    let (first, second, x) = (Stream::new()?, Stream::new()?, manual::allocate(Dtype::U32, &[9])?);
    let even = x.slice_step(0, 0..9, 2)?;
    first.fill(&even, 1, 0)?;
    refused("race", &second, second.fill(&x.slice_step(0, 3..9, 3)?, 2, 0));
    holds(&first, &even, 1)
}
