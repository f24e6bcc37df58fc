//! An object's bytes reach their reader, and only once all earlier work on both ends has run (rules 1, 3 and 10).

use crate::harness::*;

#[test]
fn a_fetch_brings_the_bytes_once_on_every_transport() {
    for transport in ["shm", "cuda-ipc", "nccl", "host", "nixl", "tcp"] {
        let outcomes = Test { seeds: 5, ..Test::over(transport) }.passes(|| async {
            let [maker, reader] = actors()?;
            reader.check(&maker.make(1, SMALL)?, 1)?.wait().await
        });
        for outcome in outcomes {
            assert_eq!(bytes_moved(&outcome), SMALL, "{transport}");
        }
    }
}

#[test]
fn two_workers_that_fetch_from_each_other_at_once_see_one_order() {
    Test::over("tcp").passes(|| async {
        let [one, other] = actors()?;
        let objects = [one.made(1, SMALL).await?, other.made(2, 2 * SMALL).await?];
        let checks = [other.check(&objects[0], 1)?, one.check(&objects[1], 2)?];
        checks[0].wait().await?;
        checks[1].wait().await
    });
}

#[test]
fn an_object_is_announced_after_the_work_that_fills_it() {
    Test::default().passes(|| async {
        let [maker, reader] = actors()?;
        let object = maker.call((), async |_| {
            compute(SECOND)?;
            filled(1, SMALL).await
        })?;
        reader.check(&object, 1)?.wait().await
    });
}

#[test]
fn a_fetch_lands_after_the_work_queued_on_its_strided_target() {
    for transport in ["shm", "cuda-ipc", "tcp"] {
        Test::over(transport).passes(|| async {
            let [maker, reader] = actors()?;
            let read = reader.call(&maker.made(1, SMALL).await?, async |value| {
                let target = zeros(&[2 * SMALL]).await?.view(|all| all.slice(0, 1, 2 * SMALL, 2))?;
                if seed().is_multiple_of(2) {
                    compute(SECOND)?;
                }
                target.fill(2)?;
                value.object().fetch_into(&target)?.wait().await?;
                target.check(1).await
            })?;
            read.wait().await
        });
    }
}

#[test]
fn a_target_is_busy_until_its_fetch_has_ended() {
    Test::default().passes(|| async {
        let [maker, reader] = actors()?;
        let read = reader.call(&maker.made(1, LARGE).await?, async |value| {
            let target = zeros(&[LARGE]).await?;
            let fetch = value.object().fetch_into(&target)?;
            fails_with(Kind::Busy, target.fill(2));
            fetch.wait().await?;
            target.fill(2)
        })?;
        read.wait().await
    });
}

#[test]
fn an_object_can_be_fetched_while_its_makers_guest_and_stream_are_busy() {
    Test::default().passes(|| async {
        let [maker, reader] = actors()?;
        let object = maker.made(1, SMALL).await?;
        let _busy = maker.call((), async |_| {
            compute(EVER)?;
            let _unmade = put(filled(2, SMALL).await?)?;
            spin(300).await;
            sleep(EVER).await
        })?;
        sleep(MILLISECOND).await?;
        reader.check(&object, 1)?.wait().await?;
        assert!(now() < SECOND);
        Ok(())
    });
}

#[test]
fn a_loop_that_polls_with_a_short_timeout_makes_one_copy() {
    let outcomes = Test::default().passes(|| async {
        let [maker, reader] = actors()?;
        let polled = reader.call(&maker.made(1, LARGE).await?, async |value| {
            let object = value.object();
            loop {
                let fetch = object.fetch()?;
                match fetch.wait_for(20 * MILLISECOND).await {
                    Err(error) if error.is(Kind::Timeout) => fetch.park(),
                    _ => return fetch.value().await?.tensor().check(1).await,
                }
                sleep(30 * MILLISECOND).await?;
            }
        })?;
        polled.wait().await
    });
    for outcome in outcomes {
        assert_eq!(transfers_completed(&outcome), 1);
    }
}

#[test]
fn a_fetch_that_lands_just_before_it_is_parked_is_kept_unless_its_target_is_written() {
    let outcomes = Test::default().passes(|| async {
        let [maker, reader] = actors()?;
        let polled = reader.call(&maker.made(1, SMALL).await?, async |value| {
            let (object, target) = (value.object(), zeros(&[SMALL]).await?);
            for is_written in [false, true] {
                let fetch = object.fetch_into(&target)?;
                sleep(SECOND).await?;
                if is_written {
                    target.fill(2)?;
                }
                fetch.park();
                object.fetch_into(&target)?.wait().await?;
                target.check(1).await?;
            }
            Ok(())
        })?;
        polled.wait().await
    });
    for outcome in outcomes {
        assert_eq!(transfers_completed(&outcome), 3);
    }
}

#[test]
fn a_fetch_that_fails_just_before_it_is_parked_gives_the_next_one_its_error() {
    Test::over("tcp").passes(|| async {
        let [maker, reader] = actors()?;
        let object = maker.made(1, LARGE).await?;
        sleep(SECOND).await?;
        let polled = reader.call(&object, async |value| {
            let (object, target) = (value.object(), zeros(&[LARGE]).await?);
            let fetch = object.fetch_into(&target)?;
            sleep(20 * SECOND).await?;
            fetch.park();
            fails_with(Kind::Stalled, async { object.fetch_into(&target)?.wait().await }.await);
            Ok(())
        })?;
        sleep(100 * MILLISECOND).await?;
        inject(Fault::Freeze, 0).await?;
        polled.wait().await?;
        inject(Fault::Resume, 0).await
    });
}
