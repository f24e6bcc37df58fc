//! Each way to order two uses of one byte, on its own, and the uses that need no order.

use std::time::Duration;

use rdt::manual::{self, Region, Stream, free_now};
use rdt::{Dtype, Op, Result, SpawnOptions, Tensor, faults};

use super::cast::{BYTES, Cast, Partner, holds, unwritten, written};
use crate::expect::{fails, stays_pending, unless};

/// Reads what the first use wrote, overwrites it and frees it.
#[track_caller]
fn take_over(stream: &Stream, x: &Tensor, seed: u64) -> Result<()> {
    holds(stream, x, seed)?;
    stream.fill(x, !seed, 0)?;
    holds(stream, x, !seed)?;
    free_now(x)
}

/// Fills on one stream and takes over on another, with nothing between them but what `order` does with the event.
fn by_an_event(order: impl FnOnce(&Op, &Stream) -> Result<()>) -> Result<()> {
    let (first, second, x) = (Stream::new()?, Stream::new()?, unwritten(BYTES)?);
    first.compute(Duration::from_millis(2))?;
    first.fill(&x, 1, 0)?;
    order(&first.record()?, &second)?;
    take_over(&second, &x, 1)
}

fn poll(ended: impl Fn() -> bool) -> Result<()> {
    while !ended() {
        rdt::sleep(Duration::from_millis(1))?;
    }
    Ok(())
}

#[track_caller]
fn exposed() -> Result<(Tensor, Region)> {
    let x = unwritten(BYTES)?;
    let region = manual::expose(&x)?;
    Ok((x, region))
}

pub fn by_one_stream(_: &Cast) -> Result<()> {
    let (stream, x, y) = (Stream::new()?, unwritten(4)?, unwritten(4)?);
    stream.fill(&x, 1, 0)?;
    stream.write_bytes(&x, b"abcd")?;
    stream.copy_from(&y, &x)?;
    stream.fill(&x, 2, 0)?;
    assert_eq!(stream.read_bytes(&y)?, b"abcd");
    take_over(&stream, &x, 2)
}

pub fn by_an_event_that_a_stream_waits_for(_: &Cast) -> Result<()> {
    by_an_event(|event, stream| stream.wait(event))
}

pub fn by_an_event_that_the_guest_waits_for(_: &Cast) -> Result<()> {
    by_an_event(|event, _| rdt::wait_any([event]).map(drop))
}

pub fn by_an_event_that_the_guest_sees_done(_: &Cast) -> Result<()> {
    by_an_event(|event, _| poll(|| event.done()))
}

pub fn by_an_event_whose_status_the_guest_sees(_: &Cast) -> Result<()> {
    by_an_event(|event, _| poll(|| unless("pending", event.status()).is_some()))
}

pub fn by_the_quiet_of_an_aborted_event(_: &Cast) -> Result<()> {
    let (stream, x) = (Stream::new()?, unwritten(BYTES)?);
    let gate = stream.gate()?;
    stream.fill(&x, 1, 0)?;
    let event = stream.record()?;
    event.abort();
    fails("aborted", event.wait());
    let quiet = event.quiet()?;
    stays_pending(&quiet);
    gate.open();
    quiet.wait()?;
    take_over(&Stream::new()?, &x, 1)
}

pub fn by_a_send_and_its_recv(Cast { b, .. }: &Cast) -> Result<()> {
    let (stream, (x, region)) = (Stream::new()?, exposed()?);
    let read = b.recv_then_read(region, 1)?;
    stream.fill(&x, 1, 0)?;
    stream.send(&written(1, 0)?, b)?;
    read.get()?;
    stream.synchronize()
}

/// When the second stream's work is queued, B has not yet been asked to do what orders it.
pub fn by_a_round_trip_that_is_all_queued_ahead(Cast { a, b, .. }: &Cast) -> Result<()> {
    let (first, second) = (Stream::new()?, Stream::new()?);
    let (x, copy, token) = (unwritten(BYTES)?, unwritten(BYTES)?, written(1, 0)?);
    let gate = first.gate()?;
    first.fill(&x, 1, 0)?;
    first.send(&token, b)?;
    second.recv(&unwritten(1)?, b)?;
    second.copy_from(&copy, &x)?;
    second.fill(&x, 2, 0)?;

    let relayed = b.relay(a, a, 1, 1)?;
    gate.open();
    holds(&second, &copy, 1)?;
    take_over(&second, &x, 2)?;
    first.synchronize()?;
    relayed.get()
}

pub fn by_a_notification(Cast { b, .. }: &Cast) -> Result<()> {
    let (x, region) = exposed()?;
    let wrote = b.write_and_notify(region, 1, b"landed".to_vec())?;
    let notification = manual::notification()?.get()?;
    assert_eq!((notification.sender.name(), notification.bytes), (b.name(), b"landed".to_vec()));
    take_over(&Stream::new()?, &x, 1)?;
    wrote.get()
}

pub fn by_a_call(Cast { b, .. }: &Cast) -> Result<()> {
    let (stream, (x, region)) = (Stream::new()?, exposed()?);
    stream.fill(&x, 1, 0)?;
    stream.synchronize()?;
    b.read(region, 1)?.get()
}

pub fn by_a_result(Cast { b, .. }: &Cast) -> Result<()> {
    let (x, region) = exposed()?;
    b.write(region, 0, BYTES, 1)?.get()?;
    take_over(&Stream::new()?, &x, 1)
}

pub fn by_the_error_of_a_call(Cast { b, .. }: &Cast) -> Result<()> {
    let (x, region) = exposed()?;
    fails("failed", b.write_and_fail(region, 1)?.get());
    take_over(&Stream::new()?, &x, 1)
}

pub fn by_a_kill(Cast { b, .. }: &Cast) -> Result<()> {
    let (x, region) = exposed()?;
    b.write_later(region, 1)?.get()?;
    b.kill()?.wait()?;
    take_over(&Stream::new()?, &x, 1)
}

/// One of B's writes has landed unseen, and the other may never.
pub fn by_the_loss_of_a_worker(Cast { b, .. }: &Cast) -> Result<()> {
    let ((x, landed), (y, queued)) = (exposed()?, exposed()?);
    b.write_later(landed, 1)?.get()?;
    rdt::sleep(Duration::from_millis(60))?;
    b.write_later(queued, 1)?.get()?;
    faults::kill_worker(b.worker())?.wait()?;
    let stream = Stream::new()?;
    for tensor in [x, y] {
        stream.fill(&tensor, 2, 0)?;
        take_over(&stream, &tensor, 2)?;
    }
    faults::restart_worker(b.worker())?.wait()
}

/// The next owner's call is made before the kill, whose op nobody looks at.
pub fn by_the_hand_over_of_a_slot(Cast { b, .. }: &Cast) -> Result<()> {
    let (_x, region) = exposed()?;
    let claim = || Partner::spawn_with(SpawnOptions::new().worker(b.worker()).slots(1));
    let holder = claim()?;
    holder.write_later(&region, 1)?.get()?;
    let read = claim()?.read(&region, 1)?;
    let _stopped = holder.kill()?;
    read.get()
}

pub fn disjoint_columns_need_none(_: &Cast) -> Result<()> {
    let (first, second, x) = (Stream::new()?, Stream::new()?, manual::allocate(Dtype::U16, &[16, 8])?);
    let (even, odd) = (x.slice_step(1, 0..8, 2)?, x.slice_step(1, 1..8, 2)?);
    first.fill(&even, 1, 0)?;
    second.fill(&odd, 2, 0)?;
    holds(&first, &even, 1)?;
    holds(&second, &odd, 2)?;
    // Between them they have written every byte.
    first.checksum(&x)?;
    free_now(&x)
}

pub fn reads_need_none(Cast { b, c, .. }: &Cast) -> Result<()> {
    let x = written(BYTES, 1)?;
    let region = manual::expose(&x)?;
    let remote = [b.read(&region, 1)?, c.read(&region, 1)?];
    let local = [(Stream::new()?, unwritten(BYTES)?), (Stream::new()?, unwritten(BYTES)?)];
    local.iter().try_for_each(|(stream, copy)| stream.copy_from(copy, &x))?;
    local.iter().try_for_each(|(stream, copy)| holds(stream, copy, 1))?;
    rdt::get_all(&remote)?;
    free_now(&x)
}
