//! Actors and workers that die, freeze and come back (rules 4, 5, 7 and 11).

use crate::harness::*;

#[test]
fn a_dead_actors_slot_passes_on_only_after_its_work_and_its_transfers() {
    Test::over("tcp").reaching(&[Probe::SlotAwaited, Probe::DeathWithWorkQueued]).passes(|| async {
        start_workers(2)?;
        let (maker, holder, next) = (spawn(0, 0)?, spawn(1, 1)?, spawn(1, 1)?);
        let _busy = holder.call(&maker.made(1, 8 * LARGE).await?, async |value| {
            if seed().is_multiple_of(2) {
                compute(5 * SECOND)?;
            }
            value.object().get().await.map(drop)
        })?;
        sleep(SECOND).await?;
        let (start, killed) = (now(), holder.kill()?);
        if seed() % 4 < 2 {
            killed.wait().await?
        } else {
            next.ping().await?
        }
        assert!(now() - start > 3 * SECOND);
        next.ping().await
    });
}

#[test]
fn the_objects_of_a_killed_actor_cannot_be_fetched_and_its_successor_works() {
    Test::default().passes(|| async {
        let [maker, reader] = actors()?;
        let object = maker.made(1, SMALL).await?;
        let maker = maker.restart()?;
        maker.ping().await?;
        fails_with(Kind::Killed, reader.check(&object, 1)?.wait().await);
        reader.check(&maker.make(2, SMALL)?, 2)?.wait().await
    });
}

#[test]
fn a_sender_lost_at_any_moment_gives_the_bytes_or_is_named() {
    let test = Test { seeds: 200, faults: &[Choice::LateBytes], ..Test::default() };
    test.reaching(&[Probe::PeerLostInFlight]).passes(|| async {
        let [maker, reader] = actors()?;
        let bytes = if seed().is_multiple_of(4) { LARGE } else { SMALL };
        let checked = reader.check(&maker.made(1, bytes).await?, 1)?;
        inject(Fault::Kill, 0).await?;
        if let failed @ Err(_) = checked.wait().await {
            fails_with(Kind::PeerLost, failed);
        }
        reader.ping().await
    });
}

#[test]
fn a_receiver_lost_in_mid_transfer_gives_the_sender_its_memory_back() {
    Test { memory: Some(LARGE), ..Test::default() }.passes(|| async {
        let [maker, reader] = actors()?;
        let _checked = reader.check(&maker.made(1, LARGE).await?, 1)?;
        sleep(20 * MILLISECOND).await?;
        inject(Fault::Kill, 1).await?;
        maker.make(2, LARGE)?.wait().await
    });
}

#[test]
fn a_stalled_worker_fails_fetches_until_it_resumes_even_for_a_worker_that_starts_meanwhile() {
    Test::default().reaching(&[Probe::PeerStalledInFlight, Probe::StalledWorkerResumed]).passes(|| async {
        let [maker, reader, third] = actors()?;
        let object = maker.made(1, SMALL).await?;
        inject(Fault::Freeze, 0).await?;
        fails_with(Kind::Stalled, reader.check(&object, 1)?.wait().await);

        inject(Fault::Restart, 2).await?;
        let third = third.restart()?;
        let start = now();
        fails_with(Kind::Stalled, third.check(&object, 1)?.wait().await);
        assert!(now() - start < SECOND);

        inject(Fault::Resume, 0).await?;
        reader.check(&object, 1)?.wait().await?;
        third.check(&object, 1)?.wait().await
    });
}

#[test]
fn a_worker_that_stays_silent_is_killed() {
    Test::default().reaching(&[Probe::WorkerFenced]).passes(|| async {
        let [frozen, other] = actors()?;
        frozen.ping().await?;
        inject(Fault::Freeze, 0).await?;
        fails_with(Kind::PeerLost, frozen.ping().await);
        other.ping().await
    });
}

#[test]
fn a_restarted_worker_gives_out_no_id_of_the_dead_one() {
    Test::default().reaching(&[Probe::WorkerRestarted]).passes(|| async {
        let [mut maker, reader] = actors()?;
        let mut objects = Vec::new();
        for seed in 0..3 {
            let outer = maker.call((), async move |_| Ok(Value::from(&put(filled(seed, SMALL).await?)?)))?;
            objects.push(outer.get().await?.object());
            reader.check(&objects[seed as usize], seed)?.wait().await?;
            inject(Fault::Restart, 0).await?;
            maker = maker.restart()?;
        }
        fails_with(Kind::PeerLost, reader.check(&objects[0], 0)?.wait().await);
        Ok(())
    });
}

#[test]
fn a_loss_that_ends_one_fetch_may_end_a_parked_one_with_it() {
    Test::default().passes(|| async {
        let [maker, reader] = actors()?;
        let object = maker.made(1, SMALL).await?;
        let fetched = reader.call(&object, async |given| {
            let (object, _gate) = (given.object(), close_gate()?);
            let halves = filled(2, 2 * SMALL).await?;
            let first = object.fetch_into(&halves.view(|it| it.slice(0, 0, SMALL, 1))?)?;
            let second = object.fetch_into(&halves.view(|it| it.slice(0, SMALL, 2 * SMALL, 1))?)?;
            sleep(SECOND).await?;
            drop(halves);
            second.park();
            inject(Fault::Kill, 0).await?;
            fails_with(Kind::PeerLost, first.wait().await);
            Ok(())
        })?;
        fetched.wait().await
    });
}
