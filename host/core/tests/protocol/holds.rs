//! How long the search holds events, and what polling costs.

use rdt_core::coordinator::Ending;

use crate::harness::*;

const HOUR: std::time::Duration = std::time::Duration::from_secs(3600);

fn holding() -> Test {
    Test { seeds: 200, holds_past_sleeps: true, ..Test::default() }
}

/// At how many seeds the driver fails.
fn failing<F: Script<()>>(test: &Test, driver: fn() -> F) -> usize {
    (0..test.seeds).filter(|&seed| test.run(seed, driver).ending != Ending::Passed).count()
}

async fn free_after_sleeps(sleeps: u32) -> Result<()> {
    let [maker, reader] = actors()?;
    let object = maker.made(1, SMALL).await?;
    let check = reader.call(&object, async |object| object.object().get().await.map(drop))?;
    for _ in 0..sleeps {
        sleep(HOUR).await?;
    }
    object.free();
    check.wait().await
}

#[test]
fn no_sleep_is_long_enough_to_stand_in_for_a_wait() {
    assert_eq!(failing(&Test { holds_past_sleeps: false, ..holding() }, || free_after_sleeps(1)), 0);
    assert_ne!(failing(&holding(), || free_after_sleeps(1)), 0);
    assert_ne!(failing(&holding(), || free_after_sleeps(10)), 0);
}

#[test]
fn a_hold_makes_no_timeout_fire() {
    holding().passes(|| async {
        let [sleeper, callee] = actors()?;
        let _nap = sleeper.nap(HOUR)?;
        for _ in 0..10 {
            let call = callee.nap(MICROSECOND)?;
            spin(20).await;
            call.fetch()?.wait_for(SECOND).await?;
        }
        Ok(())
    });
}

#[test]
fn delays_go_from_microseconds_to_hours() {
    let outcomes = Test { seeds: 300, faults: &[Choice::Delay], ..Test::default() }.passes(|| async {
        let [callee] = actors()?;
        for _ in 0..20 {
            callee.ping().await?;
        }
        Ok(())
    });
    let times = || outcomes.iter().filter(|it| it.faults[Choice::Delay as usize] > 0).map(|it| it.virtual_time);
    assert!(times().min().unwrap() < MILLISECOND && times().max().unwrap() > HOUR);
}

#[test]
fn a_long_delay_ends_early_beside_calls_that_poll() {
    Test { faults: &[Choice::Delay], ..Test::default() }.passes(|| async {
        let [slow, other] = actors()?;
        let result = slow.nap(MICROSECOND)?.fetch()?;
        while result.wait_for(MICROSECOND).await.is_err() {
            other.ping().await?;
        }
        Ok(())
    });
}

#[test]
fn a_run_with_holds_replays_from_its_schedule() {
    let test = Test { faults: &[Choice::Delay], ..holding() };
    let driver = || async {
        let [maker, first, second] = actors()?;
        let objects = [maker.make(1, 100 * MIB)?, maker.make(2, 50 * MIB)?];
        let checks = [first.check(&objects[0], 1)?.fetch()?, second.check(&objects[1], 2)?.fetch()?];
        for check in checks {
            sleep(MILLISECOND).await?;
            while check.wait_for(MILLISECOND).await.is_err() {}
        }
        Ok(())
    };
    for seed in 0..test.seeds {
        let drawn = test.run_as(RunMode::Recorded, seed, driver);
        let scripted = test.run_as(RunMode::Scripted(drawn.schedule), seed, driver);
        assert_eq!((scripted.steps, scripted.virtual_time), (drawn.steps, drawn.virtual_time), "seed {seed}");
    }
}

#[test]
fn polling_takes_no_steps_while_there_is_something_to_wait_for() {
    Test { seeds: 3, max_steps: 500, ..Test::default() }.passes(|| async {
        let [maker, reader] = actors()?;
        for call in [maker.nap(SECOND)?, reader.check(&maker.make(1, LARGE)?, 1)?] {
            let result = call.fetch()?;
            while result.wait_for(200 * MICROSECOND).await.is_err() {
                sleep(MICROSECOND).await?;
            }
        }
        Ok(())
    });
}

#[test]
fn polling_for_what_nothing_will_bring_is_a_hang() {
    let outcome = Test { max_steps: 500, ..Test::default() }.run(0, || async {
        let [one, other] = actors()?;
        let poll = async |_| {
            while now() < EVER {
                sleep(MILLISECOND).await?;
            }
            Ok(())
        };
        let _polling = one.call((), poll)?;
        other.call((), poll)?.wait().await
    });
    assert!(matches!(outcome.ending, Ending::Hung(_)) && outcome.steps < 2000, "{:?}", outcome.ending);
}

#[test]
fn a_hold_past_many_short_sleeps_leaves_the_work_its_time() {
    holding().passes(|| async {
        let [ticker, callee] = actors()?;
        let _ticks = ticker.call((), async |_| {
            for _ in 0..50 {
                sleep(20 * MILLISECOND).await?;
            }
            Ok(())
        })?;
        callee
            .call((), async |_| compute(600 * MILLISECOND).and(zeros(&[1]).await?.read().await).map(drop))?
            .fetch()?
            .wait_for(SECOND)
            .await
    });
}

#[test]
fn a_guest_can_spin_on_a_signal_for_an_hour() {
    for has_instant_guests in [false, true] {
        let hardware = Hardware { has_instant_guests, ..Hardware::default() };
        let outcomes = Test { seeds: 1, max_steps: 500, hardware, ..Test::default() }.passes(|| async {
            let [spinner, setter] = actors()?;
            let signal = ask(&spinner, async || Signal::new()).await?;
            let spun = spinner.call((), async move |_| {
                while signal.poll()? == 0 {
                    spin(1).await;
                }
                Ok(())
            })?;
            let _set = setter.call(&spinner, async move |owner| {
                sleep(HOUR).await?;
                let stream = Stream::new()?;
                stream.set_signal(&owner.actors[0], signal, 1)?;
                stream.synchronize().await
            })?;
            spun.wait().await
        });
        let (steps, time) = (outcomes[0].steps, outcomes[0].virtual_time);
        assert!(steps < 100_000 && time < HOUR + HOUR / 100, "{steps} steps, {time:?}");
    }
}

#[test]
fn polling_takes_no_steps_beside_a_sleeper_on_the_same_worker() {
    Test { seeds: 1, max_steps: 500, ..Test::default() }.passes(|| async {
        let [sleeper] = actors()?;
        let nap = sleeper.nap(SECOND)?;
        let poll = async |nap: Value| {
            let result = nap.object().fetch()?;
            while result.wait_for(200 * MICROSECOND).await.is_err() {}
            Ok(())
        };
        spawn(0, 0)?.call(&nap, poll)?.wait().await
    });
}
