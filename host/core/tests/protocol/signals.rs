//! Signals: what they order, and what becomes of a wait or a change when the other side is gone.

use crate::harness::*;

/// Each slot holds `SMALL` bytes.
const SLOTS: u64 = 2;

fn slot(inbox: &Tensor, number: u64) -> Result<Tensor> {
    inbox.view(|it| it.slice(0, number * SMALL, (number + 1) * SMALL, 1))
}

/// Has an actor keep and expose an inbox. Gives its key, and a signal of that actor's.
async fn open_inbox(owner: &Actor) -> Result<(u64, Signal)> {
    ask(owner, async || {
        let inbox = allocate_manual(SLOTS * SMALL).await?;
        let key = inbox.expose()?;
        keep(inbox);
        Ok((key, Signal::new()?))
    })
    .await
}

/// Writes to each of these slots the pattern of its number, and then adds 1 to the signal.
fn deliver(writer: &Actor, owner: &Actor, (key, signal): (u64, Signal), slots: &'static [u64]) -> Result<Ref> {
    writer.call(owner, async move |owner| {
        let (stream, source) = (Stream::new()?, allocate_manual(SMALL).await?);
        for &number in slots {
            stream.fill(&source, number)?;
            stream.write_remote_at(&source, &owner.actors[0], key, number * SMALL)?;
            stream.add_to_signal(&owner.actors[0], signal, 1)?;
        }
        stream.synchronize().await
    })
}

/// The seed chooses whether the guest waits, its stream waits, or the guest polls.
async fn wait_and_check(signal: Signal, value: u64, slots: &[u64]) -> Result<()> {
    let (stream, inbox) = (Stream::new()?, kept());
    match seed() % 3 {
        0 => signal.reached(value)?.wait().await?,
        1 => stream.wait(&signal.reached(value)?)?,
        _ => {
            while signal.poll()? < value {
                sleep(MILLISECOND).await?;
            }
        }
    }
    for &number in slots {
        stream.check(&slot(&inbox, number)?, number).await?;
    }
    Ok(())
}

#[test]
fn a_signal_orders_the_writes_before_it_between_workers_and_within_one() {
    Test::default().passes(|| async {
        let [owner, far] = actors()?;
        for writer in [far, spawn(0, 0)?] {
            let inbox = open_inbox(&owner).await?;
            let _delivered = deliver(&writer, &owner, inbox, &[0, 1])?;
            ask(&owner, move || wait_and_check(inbox.1, 2, &[0, 1])).await?;
        }
        Ok(())
    });
}

#[test]
fn a_sum_orders_the_writes_of_all_who_added_to_it() {
    Test::default().passes(|| async {
        let [owner, one, other] = actors()?;
        let inbox = open_inbox(&owner).await?;
        let _delivered = [deliver(&one, &owner, inbox, &[0])?, deliver(&other, &owner, inbox, &[1])?];
        ask(&owner, move || wait_and_check(inbox.1, 2, &[0, 1])).await
    });
}

#[test]
fn a_wait_for_too_low_a_value_is_a_race_though_the_later_write_has_long_landed() {
    Test::default().fails(Kind::Race, "remote write", || async {
        let [owner, writer] = actors()?;
        let inbox @ (_, signal) = open_inbox(&owner).await?;
        let _delivered = deliver(&writer, &owner, inbox, &[0, 1])?;
        ask(&owner, async move || {
            sleep(100 * SECOND).await?;
            signal.reached(1)?.wait().await?;
            let (stream, inbox) = (Stream::new()?, kept());
            stream.check(&slot(&inbox, 0)?, 0).await.expect("the first write is ordered");
            stream.checksum(&slot(&inbox, 1)?).await
        })
        .await
    });
}

#[test]
fn a_poll_that_missed_a_change_hides_no_race_with_what_follows_that_change() {
    Test::default().fails(Kind::Race, "check", || async {
        let [owner, writer] = actors()?;
        let inbox @ (_, signal) = open_inbox(&owner).await?;
        deliver(&writer, &owner, inbox, &[0])?.wait().await?;
        let _checked = owner.call((), async move |_| {
            wait_and_check(signal, 1, &[0]).await?;
            signal.poll().map(drop)
        })?;
        sleep(100 * SECOND).await?;
        deliver(&writer, &owner, inbox, &[1, 0])?.wait().await
    });
}

#[test]
fn a_flag_can_be_lowered_and_waited_for_again() {
    Test::default().passes(|| async {
        let [owner] = actors()?;
        let checked = owner.call(&owner, async |own| {
            let (stream, signal, own) = (Stream::new()?, Signal::new()?, &own.actors[0]);
            for _ in 0..2 {
                let raised = signal.reached(5)?;
                fails_with(Kind::Timeout, raised.wait_for(SECOND).await);
                stream.set_signal(own, signal, 7)?;
                raised.wait().await?;
                assert_eq!(signal.poll()?, 7);
                stream.set_signal(own, signal, 0)?;
                stream.synchronize().await?;
            }
            stream.set_signal(own, signal, u64::MAX)?;
            stream.add_to_signal(own, signal, 1)?;
            fails_with(Kind::Invalid, stream.synchronize().await);
            assert_eq!(signal.poll()?, u64::MAX);
            Ok(())
        })?;
        checked.wait().await
    });
}

#[test]
fn a_wait_that_nobody_can_end_is_a_deadlock_that_names_the_signal() {
    for seed in 0..10 {
        let outcome = Test::default().run(seed, || async {
            let [owner, writer] = actors()?;
            let inbox @ (_, signal) = open_inbox(&owner).await?;
            deliver(&writer, &owner, inbox, &[0])?.wait().await?;
            writer.kill()?.wait().await?;
            ask(&owner, async move || {
                let (stream, reached) = (Stream::new()?, signal.reached(2)?);
                stream.wait(&reached)?;
                if crate::harness::seed() < 5 { reached.wait().await } else { stream.synchronize().await }
            })
            .await
        });
        let [finding] = &outcome.tally.findings[..] else { panic!("seed {seed} has {:?}", outcome.tally.findings) };
        assert_eq!(finding.kind, "deadlock");
        let wait = "Actor-0.run waits for its signal (made at in run) to go from 1 to 2 (in run)";
        assert!(finding.operations.iter().any(|it| it == wait), "{finding:?}");
    }
}

#[test]
fn a_change_fails_its_stream_if_the_signal_is_freed_or_its_owner_dead() {
    Test::default().passes(|| async {
        let [owner, writer] = actors()?;
        let inbox @ (_, signal) = open_inbox(&owner).await?;
        fails_with(Kind::Invalid, ask(&writer, async move || signal.poll()).await);
        ask(&owner, async move || {
            let reached = signal.reached(1)?;
            signal.free()?;
            fails_with(Kind::Freed, reached.wait().await);
            fails_with(Kind::Invalid, signal.free());
            Ok(())
        })
        .await?;
        fails_with(Kind::Freed, deliver(&writer, &owner, inbox, &[0])?.wait().await);

        let signal = ask(&owner, async || {
            let signal = Signal::new()?;
            Stream::new()?.wait(&signal.reached(1)?)?;
            Ok(signal)
        })
        .await?;
        owner.kill()?.wait().await?;
        let set = writer.call(&owner, async move |owner| {
            let stream = Stream::new()?;
            stream.set_signal(&owner.actors[0], signal, 1)?;
            stream.synchronize().await
        })?;
        fails_with(Kind::Killed, set.wait().await);
        Ok(())
    });
}

#[test]
fn a_worker_or_node_lost_at_any_moment_leaves_no_change_waiting() {
    let faults = &[Choice::Death, Choice::NodeLoss, Choice::Delay, Choice::Reorder];
    Test { seeds: 200, nodes: 2, faults, ..Test::over("nixl") }.passes(|| async {
        let [owner, writer] = actors()?;
        let exchange = async {
            let inbox = open_inbox(&owner).await?;
            deliver(&writer, &owner, inbox, &[0, 1, 0, 1])?.wait().await?;
            ask(&owner, move || wait_and_check(inbox.1, 4, &[0, 1])).await
        };
        if let failed @ Err(_) = exchange.await {
            fails_with(Kind::PeerLost, failed);
        }
        Ok(())
    });
}

#[test]
fn an_actor_has_a_limit_of_signals_and_the_driver_has_none() {
    Test { seeds: 1, limits: Limits::default().with([(Limit::Signals, 1)]), ..Test::default() }.passes(|| async {
        let [actor] = actors()?;
        fails_with(Kind::NoDevice, Signal::new());
        ask(&actor, async || {
            let first = Signal::new()?;
            fails_with(Kind::Limit, Signal::new());
            first.free()?;
            Signal::new().map(drop)
        })
        .await
    });
}
