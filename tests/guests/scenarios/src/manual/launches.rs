//! Plans of manual tensors, in which A and B exchange or reduce their bytes.

use rdt::manual::{self, Stream};
use rdt::{Group, Plan, Reduction, Result, Tensor};

use super::cast::{BYTES, Cast, holds, pause, refused, unwritten};
use crate::expect::{JUNK, fails};
use crate::ring::{Ring, next, rank};

fn commit(group: Group) -> Result<Ring> {
    Ring::commit_views(group, unwritten(BYTES)?, unwritten(BYTES)?)
}

/// Queues every round before it waits for any. Each keeps what it received in a tensor of its own.
pub fn exchange(group: Group, rounds: u64) -> Result<()> {
    let (stream, ring) = (Stream::new()?, commit(group)?);
    let mut received = Vec::new();
    for round in 0..rounds {
        let kept = unwritten(BYTES)?;
        stream.fill(&ring.out, 10 * round + u64::from(rank(group)), 0)?;
        stream.launch(&ring.plan)?;
        stream.copy_from(&kept, &ring.inbox)?;
        received.push(kept);
    }
    for (round, kept) in (0..).zip(&received) {
        holds(&stream, kept, 10 * round + u64::from(next(group)))?;
    }
    Ok(())
}

pub fn a_stream_runs_launches_in_its_order(Cast { a, b, .. }: &Cast) -> Result<()> {
    let group = Group::new([a, b])?;
    let other = b.exchange(group, 4)?;
    exchange(group, 4)?;
    other.get()
}

pub fn a_launch_orders_what_came_before_its_peers(Cast { a, b, .. }: &Cast) -> Result<()> {
    let (group, x) = (Group::new([a, b])?, unwritten(BYTES)?);
    let calls = [b.write(manual::expose(&x)?, 0, BYTES, 7)?, b.exchange(group, 1)?];
    exchange(group, 1)?;
    holds(&Stream::new()?, &x, 7)?;
    rdt::get_all(&calls).map(drop)
}

pub fn a_fill_races_with_a_launch(Cast { a, b, .. }: &Cast) -> Result<()> {
    let group = Group::new([a, b])?;
    let other = b.exchange(group, 1)?;
    let (first, second, ring) = (Stream::new()?, Stream::new()?, commit(group)?);
    fails("invalid", ring.plan.launch());
    first.fill(&ring.out, 0, 0)?;
    first.launch(&ring.plan)?;
    pause()?;
    refused("race", &second, second.fill(&ring.inbox.slice(0, 24..40)?, JUNK, 0));
    holds(&first, &ring.inbox, 1)?;
    other.get()
}

/// A plan that takes the maximum of the members' first tensors, and gathers those in the second.
fn commit_collectives(group: Group) -> Result<(Plan, Tensor, Tensor)> {
    let (plan, x, all) = (group.plan()?, unwritten(BYTES)?, unwritten(2 * BYTES)?);
    plan.all_reduce(&x, Reduction::Max)?;
    plan.all_gather(&all, &x)?;
    plan.commit()?;
    Ok((plan, x, all))
}

/// Queues every round before it waits for any.
pub fn gather_maxima(group: Group, rounds: u8) -> Result<()> {
    let stream = Stream::new()?;
    let (plan, x, all) = commit_collectives(group)?;
    let mut gathered = Vec::new();
    for round in 0..rounds {
        let kept = unwritten(2 * BYTES)?;
        stream.write_bytes(&x, &[10 * round + rank(group) as u8; BYTES as usize])?;
        stream.launch(&plan)?;
        stream.copy_from(&kept, &all)?;
        gathered.push(kept);
    }
    for (round, kept) in (0..).zip(&gathered) {
        assert_eq!(stream.read_bytes(kept)?, [10 * round + 1; 2 * BYTES as usize]);
    }
    Ok(())
}

pub fn a_stream_runs_collectives_in_its_order(Cast { a, b, .. }: &Cast) -> Result<()> {
    let group = Group::new([a, b])?;
    fails("invalid", group.all_reduce(&unwritten(BYTES)?, Reduction::Max));
    let other = b.gather_maxima(group, 4)?;
    gather_maxima(group, 4)?;
    other.get()
}

pub fn a_read_races_with_a_collective(Cast { a, b, .. }: &Cast) -> Result<()> {
    let group = Group::new([a, b])?;
    let other = b.gather_maxima(group, 1)?;
    let (first, second) = (Stream::new()?, Stream::new()?);
    let (plan, x, _all) = commit_collectives(group)?;
    first.write_bytes(&x, &[0; BYTES as usize])?;
    first.synchronize()?;
    first.launch(&plan)?;
    pause()?;
    fails("race", second.read_bytes(&x.slice(0, 24..40)?));
    assert_eq!(first.read_bytes(&x)?, [1; BYTES as usize]);
    other.get()
}

pub fn a_launch_after_a_free(Cast { a, b, .. }: &Cast) -> Result<()> {
    let group = Group::new([a, b])?;
    let other = b.exchange(group, 0)?;
    let (stream, ring) = (Stream::new()?, commit(group)?);
    stream.fill(&ring.out, 0, 0)?;
    manual::free_now(&ring.inbox)?;
    refused("use-after-free", &stream, stream.launch(&ring.plan));
    other.get()
}
