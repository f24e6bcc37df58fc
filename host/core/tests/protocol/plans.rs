//! Groups and plans: what a commit refuses, what a launch moves, and how one fails.

use rdt_core::coordinator::Ending;

use crate::harness::*;

const ROUNDS: u64 = 3;

/// A plan in which each member sends to the next, with its source and its target.
async fn ring(group: Group, size: u32, bytes: u64) -> Result<(Plan, Tensor, Tensor)> {
    let (out, inbox, plan) = (zeros(&[bytes]).await?, zeros(&[bytes]).await?, group.plan()?);
    plan.send(&out, (group.rank() + 1) % size)?;
    plan.recv(&inbox, (group.rank() + size - 1) % size)?;
    plan.commit().await?;
    Ok((plan, out, inbox))
}

async fn go_round(group: Group, bytes: u64) -> Result<()> {
    let (plan, out, inbox) = ring(group, 3, bytes).await?;
    let rank = u64::from(group.rank());
    for round in 0..ROUNDS {
        compute(MICROSECOND * 50)?;
        out.fill(10 * round + rank)?;
        plan.run().await?;
        inbox.check(10 * round + (rank + 2) % 3).await?;
    }
    Ok(())
}

#[test]
fn a_ring_moves_each_rounds_bytes_on_every_transport() {
    for transport in &rdt_sim::TRANSPORTS {
        Test::over(transport.name).passes(|| async { in_each(&actors::<3>()?, |it| go_round(it, SMALL)).await });
    }
}

#[test]
fn bytes_that_go_in_a_message_arrive_and_are_counted_like_any_others() {
    for outcome in Test::over("shm").passes(|| async { in_each(&actors::<3>()?, |it| go_round(it, EAGER)).await }) {
        assert_eq!(bytes_moved(&outcome), 3 * ROUNDS * EAGER);
    }
}

#[test]
fn members_may_share_a_worker() {
    Test::default().passes(|| async {
        start_workers(2)?;
        in_each(&[spawn(0, 0)?, spawn(0, 0)?, spawn(1, 0)?], |group| go_round(group, SMALL)).await
    });
}

#[test]
fn launches_and_fetches_between_one_pair_keep_one_order() {
    for transport in ["tcp", "nccl", "host"] {
        let test = Test { faults: &[Choice::Delay, Choice::Reorder], seeds: 100, ..Test::over(transport) };
        test.passes(|| async {
            let members = actors::<3>()?;
            let (one, other) = (spawn(0, 0)?, spawn(1, 0)?);
            let mut checks = Vec::new();
            for seed in 0..12 {
                checks.push(one.check(&other.make(seed, MIB)?, seed)?);
                checks.push(other.check(&one.make(seed, SMALL)?, seed)?);
                one.nap(MICROSECOND * 30)?;
            }
            in_each(&members, |group| go_round(group, MIB)).await?;
            for check in checks {
                check.wait().await?;
            }
            Ok(())
        });
    }
}

#[test]
fn a_step_that_reads_what_an_earlier_one_writes_follows_it() {
    Test::default().reaching(&[Probe::PassedOn]).passes(|| async {
        in_each(&actors::<3>()?, async |group: Group| {
            let (first, second, back, plan) =
                (zeros(&[MIB]).await?, zeros(&[MIB]).await?, zeros(&[MIB]).await?, group.plan()?);
            let rank = group.rank();
            if rank == 0 {
                first.fill(7)?;
                plan.recv(&back, 2)?;
                plan.send(&first, 1)?;
            } else {
                plan.recv(&first, rank - 1)?;
                plan.copy(&first, &second)?;
                plan.send(&second, (rank + 1) % 3)?;
            }
            plan.commit().await?;
            plan.run().await?;
            if rank == 0 { back.check(7).await } else { second.check(7).await }
        })
        .await
    });
}

#[test]
fn receivers_of_the_same_large_bytes_pass_them_on() {
    Test::over("nccl").reaching(&[Probe::PassedOn]).passes(|| async {
        in_each(&actors::<8>()?, async |group: Group| {
            let (tensor, plan) = (filled(group.rank().into(), LARGE).await?, group.plan()?);
            match group.rank() {
                0 => (1..8).try_for_each(|rank| plan.send(&tensor, rank))?,
                _ => plan.recv(&tensor, 0)?,
            }
            plan.commit().await?;
            plan.run().await?;
            tensor.check(0).await
        })
        .await
    });
}

#[test]
fn many_receivers_of_a_plan_take_little_longer_than_one() {
    for transport in ["nixl", "tcp", "nccl"] {
        Test { seeds: 1, ..Test::over(transport) }.passes(|| async {
            in_each(&actors::<24>()?, async |group: Group| {
                let tensors = [filled(group.rank().into(), LARGE).await?, filled(group.rank().into(), SMALL).await?];
                let mut times = Vec::new();
                for receivers in [23, 1] {
                    let plan = group.plan()?;
                    for tensor in &tensors {
                        match group.rank() {
                            0 => (1..=receivers).try_for_each(|rank| plan.send(tensor, rank))?,
                            rank if rank <= receivers => plan.recv(tensor, 0)?,
                            _ => {}
                        }
                    }
                    plan.commit().await?;
                    // The first launch waits for the fills.
                    plan.run().await?;
                    let start = now();
                    plan.run().await?;
                    times.push(now() - start);
                    for tensor in &tensors {
                        tensor.check(0).await?;
                    }
                }
                // Over `nccl` a pair moves one way at a time, which makes one round in five twice as long.
                assert!(group.rank() != 1 || times[0].div_duration_f64(times[1]) < 1.35, "{times:?}");
                Ok(())
            })
            .await
        });
    }
}

#[test]
fn sides_that_differ_are_an_error_at_every_member_with_both_steps() {
    Test::default().passes(|| async {
        in_each(&actors::<3>()?, async |group: Group| {
            let (tensor, rank) = (zeros(&[SMALL + u64::from(group.rank())]).await?, group.rank());
            let plan = group.plan()?;
            match rank {
                0 => plan.send(&tensor, 1)?,
                1 => plan.recv(&tensor, 0)?,
                _ => {}
            }
            says(plan.commit().await, Kind::Mismatch, &["send (step 0, in run) has a U8[2000]", "recv (step 0"]);
            fails_with(Kind::Mismatch, plan.launch());

            let plan = group.plan()?;
            if rank == 2 {
                plan.send(&tensor, 0)?;
            }
            says(plan.commit().await, Kind::Mismatch, &["meets no recv", "only 0"]);

            let plan = group.plan()?;
            plan.recv(&tensor.view(|it| it.slice(0, 0, 8, 1))?, (rank + 2) % 3)?;
            plan.send(&tensor.view(|it| it.slice(0, 4, 12, 1))?, (rank + 1) % 3)?;
            says(plan.commit().await, Kind::Mismatch, &["in a circle"]);
            Ok(())
        })
        .await
    });
}

#[test]
fn a_target_may_share_no_byte_with_another_or_with_an_earlier_source() {
    Test::default().passes(|| async {
        in_each(&actors::<2>()?, async |group: Group| {
            let (source, matrix) = (filled(1, 8).await?, zeros(&[8, 2]).await?);
            let column = |at| matrix.view(|it| it.slice(1, at, at + 1, 1));
            for (second, is_free) in [(0, false), (1, true)] {
                let plan = group.plan()?;
                for at in [0, second] {
                    if group.rank() == 0 { plan.send(&source, 1)? } else { plan.recv(&column(at)?, 0)? }
                }
                match plan.commit().await {
                    outcome if is_free => outcome?,
                    outcome => says(outcome, Kind::Overlap, &["(step 1, in run) writes bytes that", "(step 0,"]),
                }
            }
            let plan = group.plan()?;
            plan.send(&source, 1 - group.rank())?;
            plan.recv(&source, 1 - group.rank())?;
            says(plan.commit().await, Kind::Overlap, &["reads, so the two need a plan each"]);
            Ok(())
        })
        .await
    });
}

#[test]
fn until_a_launch_is_quiet_its_sources_are_shared_and_its_targets_busy() {
    Test::default().passes(|| async {
        in_each(&actors::<2>()?, async |group: Group| {
            let (plan, out, inbox) = ring(group, 2, SMALL).await?;
            let other = group.plan()?;
            other.copy(&inbox, &zeros(&[SMALL]).await?)?;
            other.commit().await?;

            let object = put(inbox.duplicate()?)?;
            says(plan.launch(), Kind::Shared, &["recv (step 1, in run)"]);
            drop(object);
            inbox.freed()?.wait().await?;

            let launch = plan.launch()?;
            fails_with(Kind::Shared, out.fill(1));
            fails_with(Kind::Busy, inbox.fill(1));
            fails_with(Kind::Busy, put(inbox.duplicate()?));
            says(plan.launch(), Kind::Busy, &["recv (step 1"]);
            says(other.launch(), Kind::Busy, &["copy (step 0"]);
            put(out.duplicate()?)?;
            launch.wait().await?;
            other.run().await?;
            inbox.fill(1)
        })
        .await
    });
}

#[test]
fn launches_of_different_plans_are_a_mismatch_and_the_next_ones_meet() {
    Test::default().passes(|| async {
        in_each(&actors::<2>()?, async |group: Group| {
            let (first, out, inbox) = ring(group, 2, SMALL).await?;
            let (second, ..) = ring(group, 2, MIB).await?;
            let empty = group.plan()?;
            empty.commit().await?;
            let is_first = group.rank() == 0;

            says(if is_first { &first } else { &second }.run().await, Kind::Mismatch, &["number 0 on its group"]);
            if is_first {
                let launch = first.launch()?;
                says(launch.wait().await, Kind::Mismatch, &["number 1 on its group", "which is"]);
                launch.quiet()?.wait().await?;
            } else {
                empty.run().await?;
            }
            out.fill(5)?;
            first.run().await?;
            inbox.check(5).await
        })
        .await
    });
}

#[test]
fn an_aborted_launch_becomes_quiet_with_no_help_from_its_peers_guests() {
    Test::default().reaching(&[Probe::LaunchFailedEarly]).passes(|| async {
        in_each(&actors::<2>()?, async |group: Group| {
            let (plan, out, _inbox) = ring(group, 2, SMALL).await?;
            if group.rank() == 1 {
                sleep(1000 * SECOND).await?;
                fails_with(Kind::Aborted, plan.run().await);
                return Ok(());
            }
            let launch = plan.launch()?;
            fails_with(Kind::Timeout, launch.wait_for(MILLISECOND).await);
            launch.abort();
            fails_with(Kind::Aborted, launch.wait().await);
            launch.quiet()?.wait_for(100 * SECOND).await?;
            out.fill(1)
        })
        .await
    });
}

#[test]
fn a_launch_that_is_aborted_in_flight_keeps_its_views_until_no_byte_moves() {
    let test = Test { faults: &[Choice::LateBytes], ..Test::default() }.reaching(&[Probe::LaunchFailedInFlight]);
    test.passes(|| async {
        in_each(&actors::<3>()?, async |group: Group| {
            let (plan, out, inbox) = ring(group, 3, LARGE).await?;
            let launch = plan.launch()?;
            if launch.wait_for(MILLISECOND).await.is_err() && group.rank() == 0 {
                launch.abort();
            }
            launch.quiet()?.wait().await?;
            out.fill(1)?;
            inbox.fill(2)?;
            inbox.check(2).await
        })
        .await
    });
}

/// Rank 0 dies at some point of the others' launches.
async fn outlive(fault: Option<Fault>) -> Result<()> {
    let members = actors::<3>()?;
    let group = Group::of(&members)?;
    let mut calls = Vec::new();
    for member in &members {
        calls.push(member.call::<(), _>((), async move |_| {
            let (plan, ..) = ring(group, 3, 64 * MIB).await?;
            loop {
                let launch = plan.launch()?;
                let outcome = launch.wait().await;
                launch.quiet()?.wait().await?;
                outcome?;
            }
        })?);
    }
    sleep(MICROSECOND * (seed() * seed() * 7) as u32).await?;
    match fault {
        Some(fault) => inject(fault, 0).await?,
        None => members[0].kill()?.wait().await?,
    }
    for call in &calls[1..] {
        let error = call.wait().await.unwrap_err();
        assert!(error.is(Kind::PeerLost) || fault == Some(Fault::Freeze) && error.is(Kind::Stalled), "{error:?}");
    }
    let [_, one, other] = members;
    in_each(&[one, other, spawn(1, 0)?], |group| go_round(group, SMALL)).await
}

#[test]
fn the_others_outlive_a_member_and_can_make_a_new_group() {
    Test::default().passes(|| outlive(None));
    Test::default().passes(|| outlive(Some(Fault::Kill)));
    Test::default().passes(|| outlive(Some(Fault::Freeze)));
}

#[test]
fn a_ring_under_every_fault_breaks_no_rule() {
    let test = Test { faults: Choice::FAULTS, nodes: 3, ..Test::default() };
    for seed in 0..300 {
        let ending = test.run(seed, || async { in_each(&actors::<3>()?, |it| go_round(it, 4 * MIB)).await }).ending;
        let kinds = [Kind::PeerLost, Kind::Stalled, Kind::Device, Kind::OutOfMemory];
        match ending {
            Ending::Passed => {}
            Ending::Failed(error) if kinds.iter().any(|&kind| error.is(kind)) => {}
            // A member that has failed by itself leaves the others waiting.
            Ending::Failed(error) if error.is(Kind::Deadlock) => {}
            other => panic!("seed {seed} ended with {other:?}"),
        }
    }
}

#[test]
fn a_member_that_never_commits_or_launches_is_named_in_the_deadlock() {
    for (waits_in_commit, text) in [(true, "its commit (in run) to meet"), (false, "its launch (in run) to meet")] {
        let outcome = if waits_in_commit {
            Test::default().run(0, || async {
                let commit = async |group: Group| if group.rank() == 0 { group.plan()?.commit().await } else { Ok(()) };
                in_each(&actors::<2>()?, commit).await
            })
        } else {
            Test::default().run(0, || async {
                in_each(&actors::<2>()?, async |group: Group| {
                    let (plan, ..) = ring(group, 2, SMALL).await?;
                    if group.rank() == 0 { plan.run().await } else { Ok(()) }
                })
                .await
            })
        };
        let operations = outcome.tally.findings[0].operations.join("; ");
        assert!(operations.contains(&format!("{text} that of Actor-1")), "{operations}");
    }
}

/// The same ring on manual tensors.
async fn manual_ring(group: Group) -> Result<(Stream, Plan, Tensor, Tensor)> {
    let (out, inbox, plan) = (allocate_manual(SMALL).await?, allocate_manual(SMALL).await?, group.plan()?);
    plan.send(&out, 1 - group.rank())?;
    plan.recv(&inbox, 1 - group.rank())?;
    plan.commit().await?;
    Ok((Stream::new()?, plan, out, inbox))
}

#[test]
fn a_stream_runs_launches_in_its_order() {
    Test::default().passes(|| async {
        in_each(&actors::<2>()?, async |group: Group| {
            let (stream, plan, out, inbox) = manual_ring(group).await?;
            fails_with(Kind::Invalid, plan.launch());
            for round in 0..ROUNDS {
                stream.fill(&out, round)?;
                stream.launch(&plan)?;
            }
            stream.check(&inbox, ROUNDS - 1).await
        })
        .await
    });
}

#[test]
fn the_checks_see_what_a_launch_reads_and_writes() {
    Test::default().fails(Kind::UninitializedRead, "launch (in run) reads bytes 0..2000", || async {
        in_each(&actors::<2>()?, async |group: Group| {
            let (stream, plan, ..) = manual_ring(group).await?;
            stream.launch(&plan)
        })
        .await
    });
    Test::default().fails(Kind::Race, "races with", || async {
        in_each(&actors::<2>()?, async |group: Group| {
            let (stream, plan, out, inbox) = manual_ring(group).await?;
            stream.fill(&out, 1)?;
            stream.launch(&plan)?;
            Stream::new()?.fill(&inbox, 2)
        })
        .await
    });
    Test::default().fails(Kind::UseAfterFree, "recv (step 1, in run)", || async {
        in_each(&actors::<2>()?, async |group: Group| {
            let (stream, plan, _out, inbox) = manual_ring(group).await?;
            inbox.free_now()?;
            stream.launch(&plan)
        })
        .await
    });
}

#[test]
fn a_sender_waits_for_each_receiver_even_if_another_passes_the_bytes_on() {
    Test::over("tcp").reaching(&[Probe::PassedOn]).passes(|| async {
        in_each(&actors::<4>()?, async |group: Group| {
            let (tensor, plan) = (zeros(&[8 * MIB]).await?, group.plan()?);
            match group.rank() {
                0 => (1..4).try_for_each(|rank| plan.send(&tensor, rank))?,
                _ => plan.recv(&tensor, 0)?,
            }
            plan.commit().await?;
            if group.rank() == 3 {
                sleep(100 * SECOND).await?;
            }
            plan.run().await?;
            assert!(group.rank() != 0 || now() >= 100 * SECOND);
            Ok(())
        })
        .await
    });
}
