//! Operations that do not fit their partner or their memory, or that have no partner.

use rdt::manual::{self, Stream};
use rdt::{Dtype, Result, Tensor};

use super::cast::{BYTES, Cast, holds, refused, send_then_recv, unwritten, written};
use crate::expect::{fails, stays_pending};

pub fn both_wait_for_their_own_send(Cast { a, b, .. }: &Cast) -> Result<()> {
    let _theirs = b.send_then_recv(a, true)?;
    send_then_recv(b, true)
}

pub fn both_queue_their_recv_behind_their_send(Cast { a, b, .. }: &Cast) -> Result<()> {
    let _theirs = b.send_then_recv(a, false)?;
    send_then_recv(b, false)
}

/// B sends into room for four `F32`. Both ends are told, no byte moves, and the next pair meets as usual.
fn mismatch(Cast { a, b, .. }: &Cast, dtype: Dtype, count: u64) -> Result<()> {
    let (stream, room) = (Stream::new()?, written(16, 7)?.reinterpret(Dtype::F32)?);
    let queued = stream.recv(&room, b);
    let sent = b.send_elements(a, dtype, count)?;
    refused("mismatch", &stream, queued);
    fails("mismatch", sent.get());

    let stream = Stream::new()?;
    holds(&stream, &room, 7)?;
    stream.recv(&room, b)?;
    b.send_elements(a, Dtype::F32, 4)?.get()?;
    holds(&stream, &room, 1)
}

pub fn three_elements_into_room_for_four(cast: &Cast) -> Result<()> {
    mismatch(cast, Dtype::F32, 3)
}

pub fn five_elements_into_room_for_four(cast: &Cast) -> Result<()> {
    mismatch(cast, Dtype::F32, 5)
}

pub fn another_dtype_of_the_same_width(cast: &Cast) -> Result<()> {
    mismatch(cast, Dtype::I32, 4)
}

pub fn a_remote_read_past_the_end(Cast { b, c, .. }: &Cast) -> Result<()> {
    let (region, target) = (b.expose(BYTES, 1)?.get()?, unwritten(32)?);
    let stream = Stream::new()?;
    refused("out-of-bounds", &stream, stream.read_remote(&target, &region, 48));

    let stream = Stream::new()?;
    stream.read_remote(&target, &region, 32)?;
    assert!(stream.matches(&target, 1, 32)?);
    c.read(region, 1)?.get()
}

pub fn a_read_of_a_partly_received_buffer(Cast { a, b, .. }: &Cast) -> Result<()> {
    let (stream, x) = (Stream::new()?, unwritten(BYTES)?);
    let front = x.slice(0, 0..40)?;
    stream.recv(&front, b)?;
    b.send(a, 40, 1)?.get()?;
    holds(&stream, &front, 1)?;
    fails("uninitialized-read", stream.read_bytes(&x));
    Ok(())
}

pub fn a_remote_read_of_a_partly_written_buffer(Cast { b, c, .. }: &Cast) -> Result<()> {
    let x = unwritten(BYTES)?;
    let region = manual::expose(&x)?;
    c.write(&region, 0, 40, 1)?.get()?;
    fails("uninitialized-read", b.read(&region, 1)?.get());
    holds(&Stream::new()?, &x.slice(0, 0..40)?, 1)
}

pub fn a_send_that_nobody_receives(Cast { b, .. }: &Cast) -> Result<()> {
    let stream = Stream::new()?;
    stream.send(&written(BYTES, 1)?, b)?;
    stays_pending(&stream.record()?);
    Ok(())
}

pub fn a_recv_that_nobody_sends_to(Cast { b, .. }: &Cast) -> Result<()> {
    let stream = Stream::new()?;
    stream.recv(&unwritten(BYTES)?, b)?;
    stays_pending(&stream.record()?);
    Ok(())
}

pub fn each_level_refuses_the_tensors_of_the_other(Cast { b, .. }: &Cast) -> Result<()> {
    let (stream, x, managed) = (Stream::new()?, written(BYTES, 1)?, Tensor::zeros(Dtype::U8, &[BYTES])?);
    let (bytes, region) = ([0; BYTES as usize], b.expose(BYTES, 2)?.get()?);
    fails("invalid", x.fill(2, 0));
    fails("invalid", x.write_bytes(&bytes));
    fails("invalid", x.read_bytes());
    fails("invalid", x.matches(1, 0));
    fails("invalid", x.checksum());
    fails("invalid", x.copy_from(&managed));
    fails("invalid", managed.copy_from(&x));
    fails("invalid", rdt::put(&x));
    fails("invalid", rdt::put(&Tensor::zeros(Dtype::U8, &[BYTES])?)?.get_into(&x));

    fails("invalid", stream.fill(&managed, 2, 0));
    fails("invalid", stream.write_bytes(&managed, &bytes));
    fails("invalid", stream.read_bytes(&managed));
    fails("invalid", stream.matches(&managed, 1, 0));
    fails("invalid", stream.checksum(&managed));
    fails("invalid", stream.copy_from(&x, &managed));
    fails("invalid", stream.copy_from(&managed, &x));
    fails("invalid", stream.send(&managed, b));
    fails("invalid", stream.recv(&managed, b));
    fails("invalid", stream.read_remote(&managed, &region, 0));
    fails("invalid", stream.write_remote(&managed, &region, 0));
    fails("invalid", manual::expose(&managed));
    fails("invalid", manual::free_now(&managed));

    assert_eq!(managed.read_bytes()?, bytes);
    holds(&stream, &x, 1)
}
