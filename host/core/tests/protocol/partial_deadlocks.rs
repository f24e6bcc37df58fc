//! A deadlock of only some actors is found while others go on, and never where there is none (rule 7).

use std::time::Duration;

use rdt_core::coordinator::Ending;
use rdt_sim::Outcome;

use crate::harness::*;

const POLL: Duration = Duration::from_millis(100);
const CYCLE: &str = "some actors wait for each other, in the cycle Actor-0 -> Actor-1 -> Actor-0";

/// Messages are held up for hours in some of its runs.
fn test() -> Test {
    Test { seeds: 100, faults: &[Choice::Delay, Choice::Reorder], ..Test::default() }
}

fn value_of<const N: usize>(actors: [&Actor; N]) -> Value {
    Value { actors: actors.into_iter().flat_map(|actor| Value::from(actor).actors).collect(), ..Value::default() }
}

/// A call to `one`, which waits for `other`, which waits for `one`.
fn call_in_cycle(one: &Actor, other: &Actor) -> Result<Ref> {
    one.call(value_of([one, other]), async |mut both| {
        let other = both.actors.pop().unwrap();
        other.call(both, async |one| one.actors[0].ping().await)?.wait().await
    })
}

/// Two actors, on workers that each have another which wakes for ever, so that the run never stands still.
fn pair_beside_others() -> Result<[Actor; 2]> {
    let pair = actors()?;
    for worker in 0..2 {
        spawn(worker, 0)?.call((), async |_| {
            while sleep(7 * MILLISECOND).await.is_ok() {}
            Ok(())
        })?;
    }
    Ok(pair)
}

/// Whether the object was made within this many polls.
async fn poll(object: &Ref, times: u64, between: fn()) -> Result<bool> {
    let fetch = object.fetch()?;
    for _ in 0..times {
        match fetch.wait_for(POLL).await {
            Err(error) if error.is(Kind::Timeout) => between(),
            ended => return ended.map(|()| true),
        }
    }
    Ok(false)
}

fn read_clock() {
    host(|worker, actor| worker.note_clock_read(actor));
}

async fn wait_for_some(count: usize, ops: &[&Op]) -> Result<()> {
    let ops = ops.iter().map(|op| op.id()).collect();
    host(|worker, actor| worker.begin_wait(actor, ops, count, None))?;
    let guest = running();
    guest.host.waited(guest.actor).await.map(drop)
}

fn deadlock_warnings(outcome: &Outcome) -> Vec<&str> {
    outcome.tally.warnings.iter().filter(|it| it.kind == "deadlock").map(|it| &it.message[..]).collect()
}

#[track_caller]
fn passes_quietly<F: Script<()>>(driver: fn() -> F) {
    for outcome in test().passes(driver) {
        assert_eq!(deadlock_warnings(&outcome), [""; 0], "seed {}", outcome.seed);
    }
}

/// Requires that it is not the limit of steps that ends the runs.
#[track_caller]
fn is_found<F: Script<()>>(text: &str, wait: &str, driver: fn() -> F) {
    let test = test();
    for seed in 0..test.seeds {
        let outcome = test.run(seed, driver);
        let is_right = |error: &Error| error.is(Kind::Deadlock) && error.message().contains(text);
        assert!(matches!(&outcome.ending, Ending::Failed(it) if is_right(it)), "seed {seed}: {:?}", outcome.ending);
        let waits = outcome.tally.findings[0].operations.join("; ");
        assert!(waits.contains(wait), "seed {seed}: {waits}");
        let was_delayed = outcome.faults[Choice::Delay as usize] > 0;
        assert!(was_delayed || outcome.virtual_time < 300 * SECOND, "seed {seed} took {:?}", outcome.virtual_time);
    }
}

#[test]
fn a_cycle_of_calls_is_found_while_others_go_on() {
    is_found(CYCLE, "Actor-1.run waits for Actor-0.run", || async {
        let [one, other] = pair_beside_others()?;
        call_in_cycle(&one, &other)?.wait().await
    });
}

#[test]
fn it_is_found_at_once_beside_a_guest_that_spins() {
    for seed in 0..5 {
        let outcome = Test::default().run(seed, || async {
            let [one, other] = actors()?;
            let _spinning = spawn(0, 0)?.call((), async |_| {
                spin(u32::MAX).await;
                Ok(())
            })?;
            call_in_cycle(&one, &other)?.wait().await
        });
        assert!(outcome.tally.findings[0].message.ends_with(CYCLE), "{:?}", outcome.ending);
        assert!(outcome.virtual_time < 100 * MILLISECOND, "{:?}", outcome.virtual_time);
    }
}

#[test]
fn a_driver_that_only_polls_for_it_fails() {
    is_found("the driver only polls for it (--limit polls)", "Actor-0.run waits for Actor-1.run", || async {
        let [one, other] = actors()?;
        poll(&call_in_cycle(&one, &other)?, u64::MAX, || ()).await.map(drop)
    });
}

#[test]
fn a_driver_may_poll_with_a_timer_or_through_another_actor() {
    is_found("only polls", "", || async {
        let [one, other] = actors()?;
        let fetch = call_in_cycle(&one, &other)?.fetch()?;
        loop {
            wait_for_some(1, &[&fetch, &timer(POLL)?]).await?;
            sleep(POLL).await?;
        }
    });
    is_found(CYCLE, "", || async {
        let [one, other, poller] = actors()?;
        let polling = async |mut stuck: Value| poll(&stuck.refs.remove(0), u64::MAX, || ()).await.map(drop);
        poller.call(&call_in_cycle(&one, &other)?, polling)?.wait().await
    });
}

#[test]
fn a_call_whose_argument_is_never_made_is_part_of_a_cycle() {
    is_found(CYCLE, "Actor-1 has 2 calls queued, waiting for Actor-0.run", || async {
        let [one, other] = pair_beside_others()?;
        let outer = one.call(value_of([&one, &other]), async |both| {
            let later = both.actors[0].make(1, SMALL)?;
            let _held = both.actors[1].check(&later, 1)?;
            both.actors[1].ping().await
        })?;
        outer.wait().await
    });
}

#[test]
fn a_wait_for_the_slot_of_the_waiter_is_a_cycle() {
    is_found("Actor-4 -> ", "waits to start, for a slot held by Actor-4", || async {
        let _pair = pair_beside_others()?;
        spawn(0, 1)?.call((), async |_| spawn(0, 1)?.ping().await)?.wait().await
    });
}

/// Rank 0 runs `first` and waits in it for the last rank, which runs `last` and then waits for rank 0.
async fn with_absent_member<F: Script<()>, L: Script<()>>(
    size: u32,
    first: fn(Group) -> F,
    last: fn(Group) -> L,
) -> Result<()> {
    let mut members = Vec::from(pair_beside_others()?);
    for rank in 2..size {
        members.insert(1, spawn(rank % 2, 0)?);
    }
    let group = Group::of(&members)?;
    let (absent, present) = members.split_last().unwrap();
    let calls = present.iter().map(|it| it.call((), move |_| first(group))).collect::<Result<Vec<_>>>()?;
    let _absent = absent.call(&members[0], async move |first| {
        last(group).await?;
        first.actors[0].ping().await
    })?;
    calls[0].wait().await
}

async fn exchange(group: Group) -> Result<Plan> {
    let (plan, peer) = (group.plan()?, 1 - group.rank());
    plan.send(&filled(1, SMALL).await?, peer)?;
    plan.recv(&zeros(&[SMALL]).await?, peer)?;
    plan.commit().await?;
    Ok(plan)
}

async fn planned_sum(group: Group) -> Result<Plan> {
    let plan = group.plan()?;
    plan.add(collective("all_reduce"), None, Some(&floats(&[1.0; 4]).await?))?;
    plan.commit().await?;
    Ok(plan)
}

#[test]
fn a_commit_is_part_of_a_cycle() {
    is_found(CYCLE, "its commit (in run) to meet that of Actor-1", || {
        with_absent_member(2, |group| async move { exchange(group).await.map(drop) }, |_| async { Ok(()) })
    });
}

#[test]
fn a_launch_is_part_of_a_cycle() {
    is_found(CYCLE, "its launch (in run) to meet that of Actor-1", || {
        let first = |group| async move { exchange(group).await?.run().await };
        with_absent_member(2, first, |group| async move { exchange(group).await.map(drop) })
    });
}

#[test]
fn a_collective_is_part_of_a_cycle() {
    // The second is launched with the program that is remembered from the first.
    async fn barriers(group: Group, count: u32) -> Result<()> {
        for _ in 0..count {
            group.call(collective("barrier"), None, None)?.wait().await?;
        }
        Ok(())
    }
    let absent = "and rank 8 (Actor-1) did not";
    is_found(CYCLE, absent, || with_absent_member(9, |group| barriers(group, 1), |group| barriers(group, 0)));
    is_found(CYCLE, absent, || with_absent_member(9, |group| barriers(group, 2), |group| barriers(group, 1)));
    is_found(CYCLE, absent, || {
        let first = |group| async move { planned_sum(group).await?.run().await };
        with_absent_member(9, first, |group| async move { planned_sum(group).await.map(drop) })
    });
}

async fn swap(peer: Value, sends_first: bool) -> Result<()> {
    let (stream, peer) = (Stream::new()?, &peer.actors[0]);
    let (out, inbox) = (allocate_manual(SMALL).await?, allocate_manual(SMALL).await?);
    stream.fill(&out, 1)?;
    for is_send in [sends_first, !sends_first] {
        if is_send { stream.send(&out, peer) } else { stream.recv(&inbox, peer) }?;
    }
    stream.synchronize().await
}

async fn swap_both(first: bool, second: bool) -> Result<()> {
    let [one, other] = pair_beside_others()?;
    let _swapped = other.call(&one, move |peer| swap(peer, second))?;
    one.call(&other, move |peer| swap(peer, first))?.wait().await
}

#[test]
fn sends_and_receives_in_the_wrong_order_are_a_cycle() {
    is_found(CYCLE, "its send (in run) to Actor-0", || swap_both(true, true));
    is_found(CYCLE, "its recv (in run) from Actor-0", || swap_both(false, false));
    passes_quietly(|| swap_both(true, false));
}

#[test]
fn a_receive_from_an_actor_that_waits_for_a_call_is_a_cycle() {
    is_found(CYCLE, "its recv (in run) from Actor-1", || async {
        let [one, other] = pair_beside_others()?;
        let received = one.call(&other, |peer| swap(peer, false))?;
        let _asked = other.call(&one, async |one| one.actors[0].ping().await)?;
        received.wait().await
    });
}

#[test]
fn a_deadlock_that_nobody_waits_for_is_a_warning_however_young() {
    let young = Test::default().passes(|| async {
        let [one, other] = actors()?;
        let _stuck = call_in_cycle(&one, &other)?;
        sleep(9 * MILLISECOND).await
    });
    let old = test().passes(|| async {
        let [one, other] = actors()?;
        let _stuck = call_in_cycle(&one, &other)?;
        sleep(EVER).await
    });
    for outcome in young.iter().chain(&old) {
        assert_eq!(deadlock_warnings(outcome), [format!("deadlock: {CYCLE}")], "seed {}", outcome.seed);
    }
}

#[test]
fn the_driver_may_break_it_after_a_timeout() {
    passes_quietly(|| async {
        let [one, other] = actors()?;
        let stuck = call_in_cycle(&one, &other)?;
        fails_with(Kind::Timeout, stuck.fetch()?.wait_for(100 * SECOND).await);
        stuck.cancel(false);
        other.ping().await
    });
    passes_quietly(|| async {
        let [one, other] = actors()?;
        let stuck = call_in_cycle(&one, &other)?;
        assert!(!poll(&stuck, 10, || ()).await?);
        other.kill()?.wait().await?;
        fails_with(Kind::Killed, stuck.wait().await);
        Ok(())
    });
}

async fn poll_long_and_cancel(between: fn()) -> Result<()> {
    let [one, other] = actors()?;
    let stuck = call_in_cycle(&one, &other)?;
    assert!(!poll(&stuck, 300, between).await?);
    stuck.cancel(false);
    other.ping().await
}

#[test]
fn a_driver_that_looks_at_another_op_between_its_polls_may_poll_until_that_has_ended() {
    passes_quietly(|| async {
        let [one, other] = actors()?;
        let (stuck, deadline) = (call_in_cycle(&one, &other)?, timer(300 * POLL)?);
        let (fetch, deadline_id) = (stuck.fetch()?, deadline.id());
        while !host(|worker, _| {
            let looked_at = worker.observe_op(deadline_id);
            worker.op_done(looked_at)
        }) {
            fails_with(Kind::Timeout, fetch.wait_for(POLL).await);
        }
        stuck.cancel(false);
        other.ping().await
    });
}

#[test]
fn a_driver_that_reads_the_clock_or_has_raised_the_limit_may_poll_for_long() {
    passes_quietly(|| poll_long_and_cancel(read_clock));
    Test { limits: Limits::default().with([(Limit::Polls, 300)]), ..Test::default() }
        .passes(|| poll_long_and_cancel(|| ()));
    Test::default().fails(Kind::Deadlock, "only polls", || poll_long_and_cancel(|| ()));
}

#[test]
fn another_actor_may_break_it_while_the_driver_waits() {
    // The one that sleeps has no handle of a stuck actor, but can ask one that has.
    passes_quietly(|| async {
        let [one, other, watchdog, killer] = actors()?;
        let boxed = put(&other)?;
        let mut given = Value::from(&boxed);
        given.actors = Value::from(&killer).actors;
        let _watching = watchdog.call(given, async |mut given| {
            sleep(50 * SECOND).await?;
            let kill = async |victim: Value| victim.actors[0].kill()?.wait().await;
            given.actors[0].call_on(&given.refs.remove(0), kill).map(drop)
        })?;
        fails_with(Kind::Killed, call_in_cycle(&one, &other)?.wait().await);
        Ok(())
    });
}

#[test]
fn it_fails_once_the_last_that_could_break_it_has_returned() {
    is_found("only polls", "", || async {
        let [one, other, watchdog] = actors()?;
        let _watching = watchdog.call(&other, async |_held| sleep(20 * SECOND).await)?;
        poll(&call_in_cycle(&one, &other)?, u64::MAX, || ()).await.map(drop)
    });
}

#[test]
fn a_member_may_break_it_by_aborting_its_launch() {
    // The abort's news goes straight to the other members, and may be held up for seconds.
    passes_quietly(|| async {
        let members = actors::<3>()?;
        let group = Group::of(&members)?;
        let waiting = members[0].call((), async move |_| {
            fails_with(Kind::Aborted, planned_sum(group).await?.run().await);
            Ok(())
        })?;
        let _aborting = members[1].call((), async move |_| {
            let launch = planned_sum(group).await?.launch()?;
            fails_with(Kind::Timeout, launch.wait_for(20 * MILLISECOND * (seed() as u32 % 8)).await);
            launch.abort();
            Ok(())
        })?;
        let absent = members[2].call(&members[0], async move |first| {
            planned_sum(group).await?;
            first.actors[0].ping().await
        })?;
        waiting.wait().await?;
        absent.wait().await
    });
}

/// `one` waits for `count` of a call that waits for `one`, and something that ends late.
async fn wait_for_two(count: usize) -> Result<()> {
    let [one, other] = pair_beside_others()?;
    let outer = one.call(value_of([&one, &other, &spawn(1, 0)?]), async move |mut all| {
        let (slow, other) = (all.actors.pop().unwrap(), all.actors.pop().unwrap());
        let stuck = other.call(all, async |one| one.actors[0].ping().await)?;
        wait_for_some(count, &[&stuck.fetch()?, &slow.nap(SECOND)?.fetch()?]).await
    })?;
    outer.wait().await?;
    other.ping().await
}

#[test]
fn a_wait_for_any_is_stuck_only_if_all_are() {
    passes_quietly(|| wait_for_two(1));
    is_found(CYCLE, "", || wait_for_two(2));
}

#[test]
fn a_cycle_with_a_timeout_is_no_deadlock() {
    passes_quietly(|| async {
        let [one, other] = actors()?;
        let outer = one.call(value_of([&one, &other]), async |mut both| {
            let other = both.actors.pop().unwrap();
            let inner = other.call(both, async |one| one.actors[0].ping().await)?;
            assert!(!poll(&inner, 100, || ()).await?);
            Ok(())
        })?;
        outer.wait().await?;
        other.ping().await
    });
}

#[test]
fn waits_that_form_a_cycle_only_at_different_times_are_no_deadlock() {
    passes_quietly(|| async {
        let pair = actors::<2>()?;
        for round in 0..12 {
            let (caller, callee) = (&pair[round % 2], &pair[1 - round % 2]);
            caller.call(callee, async |callee| callee.actors[0].nap(30 * MILLISECOND)?.wait().await)?.wait().await?;
        }
        Ok(())
    });
    passes_quietly(|| async {
        let [one, other] = actors()?;
        let rally = async |peer: Value, serves: bool| {
            let (stream, ball) = (Stream::new()?, allocate_manual(SMALL).await?);
            stream.fill(&ball, 1)?;
            for turn in 0..24 {
                let peer = &peer.actors[0];
                if (turn % 2 == 0) == serves { stream.send(&ball, peer) } else { stream.recv(&ball, peer) }?;
                stream.synchronize().await?;
            }
            Ok(())
        };
        let returned = other.call(&one, move |peer| rally(peer, false))?;
        one.call(&other, move |peer| rally(peer, true))?.wait().await?;
        returned.wait().await
    });
}

#[test]
fn an_object_that_waits_only_for_the_device_is_no_part_of_a_cycle() {
    passes_quietly(|| async {
        let [actor] = actors()?;
        let slow = actor.call((), async |_| {
            let tensor = zeros(&[SMALL]).await?;
            compute(SECOND)?;
            tensor.fill(1)?;
            Ok(tensor)
        })?;
        actor.call(&slow, async |own| own.object().wait().await)?.wait().await
    });
}

#[test]
fn the_loss_of_a_worker_ends_it() {
    passes_quietly(|| async {
        let [one, other] = actors()?;
        let stuck = call_in_cycle(&one, &other)?;
        sleep(MILLISECOND * (seed() as u32 % 50)).await?;
        let _killed = begin(|worker, actor| worker.inject_fault(actor, Fault::Kill, 1))?;
        fails_with(Kind::PeerLost, stuck.wait().await);
        Ok(())
    });
}
