//! Transfers keep the order that matters, and wait for nothing else.

use rdt::faults::Gate;
use rdt::{Dtype, Result, Tensor};

use crate::expect::{HOLD, JUNK, SIZE, holds, patterned, stays_pending};
use crate::latch::Latch;
use crate::peer::Role::{A, B, C};

pub fn an_actor_stuck_in_a_call_still_serves_its_objects() -> Result<()> {
    let (a, b, begun, release) = (A.spawn()?, B.spawn()?, Latch::new()?, Latch::new()?);
    let x = a.make(1)?;
    let stuck = a.block(&begun.key, &release.opened)?.fetch()?;
    begun.opened.get()?;
    b.check(&x, 1)?.get()?;
    assert!(!stuck.done());
    release.open();
    stuck.wait()
}

pub fn a_spinning_actor_still_serves_its_objects() -> Result<()> {
    let (a, b) = (A.spawn()?, B.spawn()?);
    let x = a.make(1)?;
    a.set_spinning()?;
    b.check(&x, 1)?.get()
}

pub fn a_spinning_actor_does_not_stop_its_neighbour() -> Result<()> {
    let (a, b) = (A.spawn()?, B.spawn()?);
    A.spawn_neighbour()?.set_spinning()?;
    a.check(b.advance(a.make(1)?, 1)?, 2)?.get()
}

pub fn objects_asked_for_out_of_order_do_not_swap() -> Result<()> {
    let a = A.spawn()?;
    let (x, y) = (a.make(1)?, a.make(2)?);
    let (second, first) = (y.fetch()?, x.fetch()?);
    holds(&second.get()?, 2);
    holds(&first.get()?, 1);
    Ok(())
}

pub fn a_chain_finishes_when_its_end_is_asked_for_first() -> Result<()> {
    let (a, b, latch) = (A.spawn()?, B.spawn()?, Latch::new()?);
    a.pause(&latch.opened)?;
    let x = a.make(1)?;
    let z = a.advance(b.advance(&x, 1)?, 2)?;
    let (end, start) = (z.fetch()?, x.fetch()?);
    latch.open();
    holds(&end.get()?, 3);
    holds(&start.get()?, 1);
    Ok(())
}

pub fn a_call_that_waits_for_its_argument_lets_in_the_call_that_makes_it() -> Result<()> {
    let (a, b, latch) = (A.spawn()?, B.spawn()?, Latch::new()?);
    b.pause(&latch.opened)?;
    let z = a.advance(b.ask_and_advance(&a, 1)?, 2)?;
    latch.open();
    holds(&z.get()?, 3);
    Ok(())
}

pub fn bytes_have_landed_once_the_sender_sees_them_freed() -> Result<()> {
    let b = B.spawn()?;
    let tensor = Tensor::zeros(Dtype::U8, &[SIZE])?;
    for seed in 0..30 {
        tensor.fill(seed, 0)?;
        b.begin_fetch(rdt::put(&tensor)?, SIZE, false)?;
        tensor.freed()?.wait()?;
        tensor.fill(JUNK, 0)?;
        b.check_kept(seed)?.get()?;
    }
    Ok(())
}

pub fn a_fetch_lands_after_the_work_queued_on_its_target() -> Result<()> {
    let x = A.spawn()?.make(1)?;
    x.meta()?.wait()?;
    let (target, earlier) = (patterned(JUNK)?, patterned(JUNK)?);
    let gate = Gate::close()?;
    target.fill(2, 0)?;
    earlier.copy_from(&target)?;
    let fetch = x.fetch_into(&target)?;
    stays_pending(&fetch);
    gate.open();
    fetch.wait()?;
    holds(&target, 1);
    holds(&earlier, 2);
    Ok(())
}

/// With no gate, a GPU orders the two itself.
pub fn a_fetch_lands_after_short_work_on_its_target() -> Result<()> {
    let x = A.spawn()?.made(1, SIZE)?;
    let (target, earlier) = (patterned(JUNK)?, patterned(JUNK)?);
    for seed in 2..42 {
        target.fill(seed, 0)?;
        earlier.copy_from(&target)?;
        x.fetch_into(&target)?.wait()?;
        holds(&target, 1);
        holds(&earlier, seed);
    }
    Ok(())
}

pub fn a_send_behind_a_held_stream_survives_the_drop_of_its_last_ref() -> Result<()> {
    let b = B.spawn()?;
    b.ready()?.wait()?;
    let tensor = patterned(JUNK)?;
    rdt::compute(HOLD)?;
    tensor.fill(1, 0)?;
    let checked = b.check(rdt::put(&tensor)?, 1)?;
    drop(tensor);
    let next = patterned(2)?;
    checked.get()?;
    holds(&next, 2);
    Ok(())
}

pub fn a_receive_behind_a_held_stream_survives_a_drop_or_a_free() -> Result<()> {
    let (a, b) = (A.spawn()?, B.spawn()?);
    for (seed, free) in [(1, false), (2, true)] {
        let x = a.make(seed)?;
        x.meta()?.wait()?;
        b.begin_fetch(&x, SIZE, true)?.get()?;
        if free {
            x.free();
        }
        drop(x);
        for _ in 0..3 {
            a.scribble(SIZE)?.get()?;
        }
        rdt::get_all(&[b.finish_fetch()?, b.check_kept(seed)?, a.pool_empties()?])?;
    }
    Ok(())
}

pub fn a_stream_goes_on_only_as_far_as_the_next_closed_gate() -> Result<()> {
    let tensor = patterned(JUNK)?;
    let mut stretches = Vec::new();
    for seed in 1..=3 {
        let gate = Gate::close()?;
        tensor.fill(seed, 0)?;
        stretches.push((gate, rdt::record()?));
    }
    stretches[1].0.open();
    stays_pending(&stretches[1].1);
    assert!(!stretches[0].1.done());
    stretches[0].0.open();
    stretches[1].1.wait()?;
    stays_pending(&stretches[2].1);
    drop(stretches);
    holds(&tensor, 3);
    Ok(())
}

pub fn a_gate_holds_back_no_other_actor_and_no_earlier_object() -> Result<()> {
    let x = rdt::put(&patterned(1)?)?;
    let _gate = Gate::close()?;
    let _held = patterned(2)?;
    let neighbour = A.spawn_neighbour()?;
    rdt::get_all(&[B.spawn()?.check(&x, 1)?, neighbour.scribble(SIZE)?])?;
    Ok(())
}

pub fn a_ring_with_no_link_open_finishes() -> Result<()> {
    let (ring, latch) = ([A.spawn()?, B.spawn()?, C.spawn()?], Latch::new()?);
    let sent: Vec<_> = (0..).zip(&ring).map(|(seed, peer)| peer.make(seed)).collect::<Result<_>>()?;
    let mut received = Vec::new();
    for (left, peer) in [2, 0, 1].into_iter().zip(&ring) {
        peer.pause(&latch.opened)?;
        received.push(peer.get_and_check(&sent[left], left as u64)?);
    }
    rdt::wait_all(&sent.iter().map(|object| object.meta()).collect::<Result<Vec<_>>>()?)?;
    latch.open();
    rdt::get_all(&received)?;
    Ok(())
}

pub fn transfers_that_cross_each_reach_the_call_that_asked() -> Result<()> {
    let (a, b) = (A.spawn()?, B.spawn()?);
    let mut checks = Vec::new();
    for seed in 0..500 {
        let (x, y) = (a.make_bytes(2 * seed, 256)?, b.make_bytes(2 * seed + 1, 256)?);
        checks.extend([b.check(x, 2 * seed)?, a.check(y, 2 * seed + 1)?]);
    }
    rdt::get_all(&checks)?;
    Ok(())
}
