//! Collectives: what they give, how they fail, and what they cost.

mod cases;

use std::time::Duration;

use cases::Case;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rdt_core::coordinator::Ending;
use rdt_core::plan::Collective;

use crate::harness::*;

fn members(size: u32, workers: u32, worker_of: impl Fn(u32) -> u32) -> Result<Vec<Actor>> {
    start_workers(workers)?;
    (0..size).map(|rank| spawn(worker_of(rank) % workers, 0)).collect()
}

async fn run_cases(size: u32, workers: u32, rounds: u64, worker_of: impl Fn(u32) -> u32) -> Result<()> {
    in_each(&members(size, workers, worker_of)?, move |group| async move {
        for round in 0..rounds {
            Case::new(seed() * 1000 + round, size).run(group).await?;
        }
        Ok(())
    })
    .await
}

const HARMLESS: &[Choice] = &[Choice::Delay, Choice::Reorder, Choice::TinyQueues];

#[test]
fn each_gives_what_plain_arithmetic_does_on_every_transport() {
    for transport in &rdt_sim::TRANSPORTS {
        let test = Test { faults: HARMLESS, ..Test::over(transport.name) };
        test.passes(|| run_cases(1 + seed() as u32 % 5, 1 + seed() as u32 / 5 % 4, 6, |rank| rank));
    }
}

#[test]
fn hosts_may_have_neighbouring_ranks_or_any() {
    for transport in [None, Some("nccl")] {
        let test = Test { nodes: 3, transport, faults: HARMLESS, seeds: 20, ..Test::default() };
        test.passes(|| run_cases(8, 9, 5, |rank| rank));
        test.passes(|| run_cases(8, 9, 5, |rank| rank / 3 + rank % 3 * 3));
    }
}

#[test]
fn large_groups_take_two_hops() {
    let test = Test { faults: &[Choice::TinyQueues], seeds: 6, ..Test::over("cuda-ipc") };
    test.passes(|| run_cases(19, 19, 6, |rank| rank));
    test.passes(|| run_cases(67, 67, 3, |rank| rank));
}

#[test]
fn a_repeated_call_does_not_reach_the_coordinator() {
    async fn repeat(count: u32) -> Result<()> {
        in_each(&actors::<3>()?, move |group| async move {
            let x = floats(&[1.0; 100_000]).await?;
            for _ in 0..count {
                group.call(collective("all_reduce"), None, Some(&x))?.wait().await?;
            }
            Ok(())
        })
        .await
    }
    for test in [Test::over("shm"), Test::over("tcp")].map(|test| Test { seeds: 3, ..test }) {
        for outcome in test.passes(|| repeat(5)) {
            assert_eq!(outcome.probes[Probe::CollectiveCompiled as usize], 3);
        }
    }
}

#[test]
fn one_member_may_change_its_tensor_while_the_others_keep_theirs() {
    let test = Test { faults: HARMLESS, ..Test::default() }.reaching(&[Probe::CollectiveWithdrawn]);
    test.passes(|| async {
        in_each(&actors::<4>()?, async |group| {
            let mut random = SmallRng::seed_from_u64(seed() * 4 + u64::from(group.rank()));
            let len = [2, 30_000][seed() as usize % 2];
            let both = [floats(&vec![0.0; len]).await?, floats(&vec![0.0; len]).await?];
            for round in 0..10 {
                let x = &both[usize::from(random.random_ratio(1, 5))];
                x.write((round as f32).to_le_bytes().repeat(len))?;
                group.call(collective("all_reduce"), None, Some(x))?.wait().await?;
                assert_eq!(x.bytes().await?, (4.0 * round as f32).to_le_bytes().repeat(len));
            }
            Ok(())
        })
        .await
    });
}

#[test]
fn the_odd_member_is_named_first_and_the_group_goes_on() {
    Test { faults: HARMLESS, ..Test::default() }.passes(|| async {
        in_each(&members(6, 3, |rank| rank)?, async |group| {
            let is_odd = group.rank() == 2;
            let (long, short) = (floats(&[1.0; 8]).await?, floats(&[1.0; 4]).await?);
            // Each of the two is then remembered.
            for x in [&long, &short] {
                group.call(collective("all_reduce"), None, Some(x))?.wait().await?;
            }
            let differing = group.call(collective("all_reduce"), None, Some(if is_odd { &short } else { &long }))?;
            let ranks =
                "; rank 2 (Actor-2): all_reduce(F32[4], op=sum) at in run; ranks 0-1, 3-5: all_reduce(F32[8], op=sum)";
            says(differing.wait().await, Kind::Mismatch, &["differ in size", ranks]);
            let other = Collective::new("broadcast", u32::from(is_odd), "", Vec::new())?;
            says(
                group.call(other, None, Some(&long))?.wait().await,
                Kind::Mismatch,
                &["(Actor-2): broadcast(F32[8], root=1)"],
            );
            let other = collective(if is_odd { "barrier" } else { "all_reduce" });
            says(group.call(other, None, Some(&long))?.wait().await, Kind::Mismatch, &["(Actor-2): barrier()"]);

            group.call(collective("all_reduce"), None, Some(&long))?.wait().await?;
            assert_eq!(long.bytes().await?, 36f32.to_le_bytes().repeat(8), "no failed call has moved a byte");
            Ok(())
        })
        .await
    });
}

#[test]
fn a_launch_of_a_plan_does_not_meet_a_direct_call() {
    Test { faults: HARMLESS, seeds: 100, ..Test::default() }.passes(|| async {
        in_each(&actors::<3>()?, async |group| {
            let (x, plan) = (floats(&[1.0; 1000]).await?, group.plan()?);
            plan.add(collective("all_reduce"), None, Some(&x))?;
            plan.commit().await?;
            if seed().is_multiple_of(2) {
                group.call(collective("all_reduce"), None, Some(&x))?.wait().await?;
            }
            let op = if group.rank() == 1 {
                plan.launch()?
            } else {
                group.call(collective("all_reduce"), None, Some(&x))?
            };
            fails_with(Kind::Mismatch, op.wait().await);
            op.quiet()?.wait().await?;
            group.call(collective("barrier"), None, None)?.wait().await
        })
        .await
    });
}

fn deadlock_of<F: Script<()>>(driver: fn() -> F) -> String {
    let outcome = Test::default().run(0, driver);
    assert!(matches!(&outcome.ending, Ending::Failed(error) if error.is(Kind::Deadlock)), "{:?}", outcome.ending);
    format!("{:?}", outcome.tally.findings)
}

#[test]
fn a_member_that_never_calls_is_named_once() {
    let finding = deadlock_of(|| async {
        in_each(&members(40, 4, |rank| rank)?, async |group| {
            for _ in 0..if group.rank() == 7 { 1 } else { 2 } {
                group.call(collective("barrier"), None, None)?.wait().await?;
            }
            Ok(())
        })
        .await
    });
    let sentence = "barrier (in run), number 1 on its group: ranks 0-6, 8-39 came to it, and rank 7 (Actor-7) did not";
    assert_eq!(finding.matches(sentence).count(), 1, "{finding}");
}

#[test]
fn two_groups_entered_in_opposite_orders_are_a_cycle() {
    let finding = deadlock_of(|| async {
        let pair = actors::<2>()?;
        let second = Group::of(&pair)?;
        in_each(&pair, move |first| async move {
            let order = if first.rank() == 0 { [first, second] } else { [second, first] };
            for group in order {
                group.call(collective("barrier"), None, None)?.wait().await?;
            }
            Ok(())
        })
        .await
    });
    assert!(finding.contains("Actor-0 -> Actor-1 -> Actor-0"), "{finding}");
    assert!(finding.contains("rank 0 (Actor-0) came to it, and rank 1 (Actor-1) did not"), "{finding}");
    assert!(finding.contains("rank 1 (Actor-1) came to it, and rank 0 (Actor-0) did not"), "{finding}");
}

#[test]
fn a_buffer_is_withheld_until_its_op_has_ended() {
    Test::default().passes(|| async {
        in_each(&actors::<2>()?, async |group| {
            let (x, out) = (floats(&[1.0; 4]).await?, floats(&[0.0; 8]).await?);
            let op = group.call(collective("all_gather"), Some(&out), Some(&x))?;
            let call = format!("'s all_gather (rank {}, in run) is still to", group.rank());
            says(x.fill(1), Kind::Shared, &[&call]);
            says(out.bytes().await, Kind::Busy, &[&call]);
            op.wait().await
        })
        .await
    });
}

#[test]
fn steps_of_a_plan_follow_its_collectives_and_the_reverse() {
    Test { faults: HARMLESS, ..Test::default() }.passes(|| async {
        in_each(&actors::<3>()?, async |group| {
            let rank = group.rank();
            let [own, summed, passed] =
                [floats(&[rank as f32; 5000]).await?, floats(&[0.0; 5000]).await?, floats(&[0.0; 5000]).await?];
            let (all, plan) = (floats(&[0.0; 15_000]).await?, group.plan()?);
            let part = all.view(|it| it.slice(0, u64::from(rank) * 5000, u64::from(rank + 1) * 5000, 1))?;
            plan.copy(&own, &summed)?;
            plan.add(collective("all_reduce"), None, Some(&summed))?;
            plan.add(collective("all_reduce"), None, Some(&summed))?;
            plan.send(&summed, (rank + 1) % 3)?;
            plan.recv(&part, (rank + 2) % 3)?;
            plan.add(collective("all_gather"), Some(&all), Some(&part))?;
            plan.add(collective("reduce_scatter"), Some(&passed), Some(&all))?;
            plan.commit().await?;
            for _ in 0..2 {
                plan.run().await?;
                assert_eq!(passed.bytes().await?, 27f32.to_le_bytes().repeat(5000));
            }
            Ok(())
        })
        .await
    });
}

#[test]
fn scratch_that_does_not_fit_fails_all_members_and_is_not_kept() {
    Test { memory: Some(8 * MIB), ..Test::over("tcp") }.passes(|| async {
        in_each(&actors::<2>()?, async |group| {
            let x = zeros(&[6 * MIB]).await?;
            says(
                group.call(collective("all_reduce"), None, Some(&x))?.wait().await,
                Kind::OutOfMemory,
                &["the scratch of"],
            );
            group.call(collective("all_reduce"), None, Some(&x.view(|it| it.slice(0, 0, 2 * MIB, 1))?))?.wait().await?;
            zeros(&[2 * MIB]).await.map(drop)
        })
        .await
    });
}

/// Members abort at random, and faults may strike. Whatever ends well must be right.
async fn survive() -> Result<()> {
    let all = members(4, 3 + seed() as u32 % 2, |rank| rank)?;
    let ended = in_each(&all, async |group| {
        let mut random = SmallRng::seed_from_u64(seed() * 4 + u64::from(group.rank()));
        for round in 0..8 {
            let abort_after = random.random_ratio(1, 12).then(|| Duration::from_micros(random.random_range(0..300)));
            match Case::new(seed() * 1000 + round / 3, 4).aborted_after(abort_after).run(group).await {
                Err(error) if error.is(Kind::Aborted) || error.is(Kind::Stalled) || error.is(Kind::Device) => {}
                ended => ended?,
            }
        }
        Ok(())
    });
    ended.await.or_else(|error| if error.is(Kind::PeerLost) { Ok(()) } else { Err(error) })
}

#[test]
fn an_abort_fails_its_call_alone() {
    let test = Test { faults: HARMLESS, ..Test::with_many_seeds() };
    test.reaching(&[Probe::CollectiveWithdrawn, Probe::LaunchFailedInFlight]).passes(survive);
}

#[test]
fn no_fault_leaves_a_wrong_byte_or_a_hang() {
    // A member that could not allocate its tensors would make no call, and the others would rightly wait for it.
    let is_local = |fault: &Choice| matches!(fault, Choice::FailedAllocation | Choice::TinyPools);
    let faults = &*Vec::from_iter(Choice::FAULTS.iter().copied().filter(|fault| !is_local(fault))).leak();
    for (nodes, transport) in [(1, None), (1, Some("cuda-ipc")), (1, Some("nccl")), (3, Some("nccl"))] {
        Test { faults, nodes, transport, ..Test::with_many_seeds() }.passes(survive);
    }
}

#[test]
fn after_a_death_the_others_are_told_its_name_and_go_on_in_a_smaller_group() {
    Test { faults: &[Choice::Reorder], seeds: 100, ..Test::default() }.passes(|| async {
        let all = actors::<4>()?;
        let group = Group::of(&all)?;
        let body = move |_| async move {
            let x = zeros(&[MIB]).await?;
            loop {
                group.call(collective("all_reduce"), None, Some(&x))?.wait().await?;
            }
        };
        let calls = all.iter().map(|member| member.call::<(), _>((), body)).collect::<Result<Vec<_>>>()?;
        sleep(MICROSECOND * (seed() * seed()) as u32).await?;
        inject(Fault::Kill, 3).await?;
        for call in &calls[..3] {
            let error = call.wait().await.unwrap_err();
            assert!(
                error.is(Kind::PeerLost) && ["Actor-3", "worker 3"].iter().any(|it| error.message().contains(it)),
                "{error:?}"
            );
        }
        in_each(&all[..3], |group| Case::new(seed(), 3).run(group)).await
    });
}

#[test]
fn nccl_runs_the_collectives_of_overlapping_groups_in_one_order_and_recovers_from_errors() {
    let faults = &[Choice::Delay, Choice::Reorder, Choice::FailedTransfer];
    Test { faults, seeds: 60, ..Test::over("nccl") }.reaching(&[Probe::CommunicatorAborted]).passes(|| async {
        let all = actors::<3>()?;
        // More than a worker keeps communicators for.
        let groups: [Group; 10] = std::array::from_fn(|_| Group::of(&all).unwrap());
        in_each(&all, move |first| async move {
            for _ in 0..2 {
                let mut calls = Vec::new();
                for group in groups.iter().cycle().skip(3 * first.rank() as usize).take(groups.len()) {
                    let x = floats(&[1.0; 64]).await?;
                    calls.push((group.call(collective("all_reduce"), None, Some(&x))?, x));
                }
                for (op, x) in calls {
                    match op.wait().await {
                        Ok(()) => assert_eq!(x.bytes().await?, 3f32.to_le_bytes().repeat(64)),
                        failed => fails_with(Kind::Device, failed),
                    }
                }
            }
            Ok(())
        })
        .await
    });
}

#[test]
fn a_terabyte_reaches_64_members_in_little_more_than_the_time_for_one() {
    async fn broadcast(size: u32) -> Result<()> {
        in_each(&members(size, size, |rank| rank)?, async |group| {
            let x = filled(group.rank().into(), 1 << 40).await?;
            group.call(collective("broadcast"), None, Some(&x))?.wait().await?;
            x.check(0).await
        })
        .await
    }
    let test = Test { seeds: 1, memory: Some(2 << 40), ..Test::over("nixl") };
    let one = test.passes(|| broadcast(2))[0].virtual_time;
    let many = test.passes(|| broadcast(65))[0].virtual_time;
    assert!(many < one.mul_f64(1.25), "{many:?} against {one:?}");
}

#[test]
fn sums_of_terabytes_cost_nothing_until_they_are_read() {
    Test { seeds: 2, memory: Some(4 << 40), ..Test::over("shm") }.passes(|| async {
        in_each(&actors::<3>()?, async |group| {
            let x = zeros(&[1 << 40]).await?;
            let last = x.view(|it| it.slice(0, (1 << 40) - 3, 1 << 40, 1))?;
            last.write(vec![1, 2, 3])?;
            // Each round's sums are made of the last round's, which must not take a frame of the stack each.
            for _ in 0..3000 {
                group.call(collective("all_reduce"), None, Some(&x))?.wait().await?;
            }
            assert_eq!(last.bytes().await?, [1, 2, 3].map(|it: u8| it.wrapping_mul(3u8.wrapping_pow(3000))));
            Ok(())
        })
        .await
    });
}

#[test]
fn the_aborted_calls_that_the_coordinator_keeps_are_bounded() {
    let test = Test { limits: Limits::default().with([(Limit::PendingOps, 20)]), ..Test::default() };
    test.fails(Kind::Limit, "other members have yet to make", || async {
        let all = actors::<2>()?;
        let group = Group::of(&all)?;
        let flood = move |_| async move {
            for _ in 0..100 {
                let call = group.call(collective("barrier"), None, None)?;
                call.abort();
                call.quiet()?.wait().await?;
            }
            Ok(())
        };
        all[0].call((), flood)?.wait().await
    });
}

#[test]
fn a_collective_with_a_piece_for_every_pair_is_bounded() {
    let test = Test { limits: Limits::default().with([(Limit::ShardPieces, 8)]), seeds: 3, ..Test::default() };
    test.passes(|| async {
        in_each(&actors::<3>()?, async |group| {
            for (kind, len) in [("all_to_all", 3), ("reduce_scatter", 1)] {
                let x = floats(&[1.0; 3]).await?;
                let out = floats(&vec![0.0; len]).await?;
                let call = group.call(collective(kind), Some(&out), Some(&x))?;
                says(call.wait().await, Kind::Limit, &[&format!("9 pieces of one {kind} among 3"), "shard-pieces"]);
            }
            let x = floats(&[1.0; 3]).await?;
            group.call(collective("all_reduce"), None, Some(&x))?.wait().await
        })
        .await
    });
}
