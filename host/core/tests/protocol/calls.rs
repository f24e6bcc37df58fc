//! Calls run in their caller's order and end once, and a cancel hits its own call or nothing (rules 6 and 8).

use crate::harness::*;

#[test]
fn a_call_that_waits_for_its_argument_holds_back_its_callers_later_ones() {
    Test::default().passes(|| async {
        let [maker, callee] = actors()?;
        let _slow = maker.nap(SECOND)?;
        let first = callee.call_on(&maker.make(1, SMALL)?, async |value| {
            keep(value.tensor());
            Ok(())
        })?;
        callee.call((), async |_| kept().check(1).await)?.wait().await?;
        first.wait().await
    });
}

#[test]
fn an_error_reaches_every_call_that_takes_its_ref_and_the_actor_lives_on() {
    Test::default().passes(|| async {
        let [maker, reader] = actors()?;
        let failed = maker.call((), async |_| Err::<(), _>(Kind::Io.error("the disk is full")))?;
        fails_with(Kind::Io, reader.check(&failed, 1)?.wait().await);
        maker.ping().await
    });
}

#[test]
fn a_cancel_wakes_the_running_call_and_removes_a_queued_one() {
    Test::default().reaching(&[Probe::CancelQueued, Probe::CancelRunning]).passes(|| async {
        let [actor] = actors()?;
        let running = actor.nap(EVER)?;
        let queued = actor.nap(EVER)?;
        sleep(SECOND).await?;
        for call in [queued, running] {
            call.cancel(false);
            fails_with(Kind::Cancelled, call.wait().await);
        }
        actor.ping().await?;
        assert!(now() < 2 * SECOND);
        Ok(())
    });
}

#[test]
fn a_cancel_that_comes_too_late_spares_the_next_call() {
    Test { seeds: 200, ..Test::default() }.reaching(&[Probe::CancelBeforeNextCall]).passes(|| async {
        let [actor] = actors()?;
        actor.ping().await?;
        // Its guest has returned, and its object waits for the device.
        let first = actor.call((), async |_| {
            compute(2 * SECOND)?;
            filled(1, SMALL).await
        })?;
        let next = actor.nap(3 * SECOND)?;
        sleep(SECOND).await?;
        first.cancel(seed().is_multiple_of(2));
        next.wait().await
    });
}

#[test]
fn a_forced_cancel_ends_an_actor_that_never_looks() {
    Test::default().reaching(&[Probe::CancelForced]).passes(|| async {
        let [actor] = actors()?;
        let stubborn = actor.call((), async |_| {
            while sleep(EVER).await.is_err() {
                spin(1).await;
            }
            Ok(())
        })?;
        sleep(SECOND).await?;
        stubborn.cancel(true);
        fails_with(Kind::Killed, actor.ping().await);
        Ok(())
    });
}

#[test]
fn the_tensors_of_a_cancelled_call_are_released() {
    Test::default().reaching(&[Probe::CancelledCallMadeTensors]).passes(|| async {
        let [actor] = actors()?;
        let call = actor.call((), async |_| {
            let tensor = filled(1, SMALL).await?;
            fails_with(Kind::Cancelled, sleep(EVER).await);
            Ok(tensor)
        })?;
        sleep(SECOND).await?;
        call.cancel(false);
        actor.ping().await
    });
}

#[test]
fn a_call_that_names_one_object_many_times_is_bounded() {
    let limits = Limits::default().with([(Limit::GuestMemoryBytes, 10_000), (Limit::Handles, 20)]);
    Test { seeds: 2, limits, ..Test::default() }.passes(|| async {
        let [actor] = actors()?;
        let object = put_payload(4000)?;
        let call = |times: u32| (0..times).fold(actor.job(), |job, _| job.on(&object)).run(|_, _| async { Ok(()) });
        call(2)?.wait().await?;
        says(call(3)?.wait().await, Kind::Limit, &["bytes of payload in one call's arguments", "guest-memory-bytes"]);
        says(call(21), Kind::Limit, &["21 refs that one call fetches"]);
        actor.ping().await
    });
}
