//! Pools: what a new tensor holds, when memory comes back, and when a pool is really full (rules 2, 7 and 9).

use rdt_core::work::Output;

use crate::harness::*;

#[test]
fn a_new_tensor_holds_zeros_whatever_was_there_and_harms_no_neighbour() {
    Test::default().passes(|| async {
        let [actor] = actors()?;
        let done = actor.call((), async |_| {
            let [first, middle, last] = [filled(1, SMALL).await?, filled(2, SMALL).await?, filled(3, SMALL).await?];
            last.check(3).await?;
            drop((first, last));
            assert_eq!(zeros(&[3 * SMALL]).await?.read().await?, Output::Bytes(vec![0; 3 * SMALL as usize]));
            middle.check(2).await
        })?;
        done.wait().await
    });
}

#[test]
fn a_loop_that_runs_ahead_of_its_device_reuses_one_buffer() {
    let outcomes = Test::default().passes(|| async {
        let [actor] = actors()?;
        let done = actor.call((), async |_| {
            compute(SECOND)?;
            for seed in 0..20 {
                filled(seed, MIB).await?;
            }
            filled(20, MIB).await?.check(20).await
        })?;
        done.wait().await
    });
    assert!(outcomes.iter().all(|it| it.tally.usage.values().all(|usage| usage.peak_bytes <= MIB)));
}

#[test]
fn an_allocation_waits_for_a_free_behind_a_peers_transfer() {
    Test { memory: Some(LARGE), ..Test::default() }.reaching(&[Probe::PoolReclaimed]).passes(|| async {
        let [maker, reader] = actors()?;
        let checked = reader.check(&maker.made(1, LARGE).await?, 1)?;
        sleep(20 * MILLISECOND).await?;
        maker.make(2, LARGE)?.wait().await?;
        checked.wait().await
    });
}

#[test]
fn a_full_pool_does_not_wait_for_a_reader_that_is_lost() {
    Test { memory: Some(MIB), ..Test::default() }.reaching(&[Probe::LossDuringReclaim]).passes(|| async {
        let [maker, reader] = actors()?;
        let _holds = reader.call(&maker.made(1, MIB).await?, async |_holds| sleep(EVER).await)?;
        sleep(SECOND).await?;
        inject(Fault::Freeze, 1).await?;
        let _kept = maker.make(2, SMALL)?;
        let too_much = maker.make(3, MIB)?;
        sleep(SECOND).await?;
        inject(Fault::Kill, 1).await?;
        fails_with(Kind::OutOfMemory, too_much.wait().await);
        Ok(())
    });
}

#[test]
fn a_pool_that_is_really_full_names_who_holds_it() {
    Test { memory: Some(MIB), ..Test::default() }.fails(Kind::OutOfMemory, "Actor-0 holds 1 MiB", || async {
        let [actor] = actors()?;
        let _held = actor.made(1, MIB).await?;
        actor.make(2, SMALL)?.wait().await
    });
}

#[test]
fn an_empty_part_cannot_be_pushed_out_of_its_pool() {
    Test::default().passes(|| async {
        let [actor] = actors()?;
        let pushed = actor.call((), async |_| {
            let mut tensor = zeros(&[0]).await?;
            for _ in 0..40 {
                tensor =
                    tensor.view(|it| it.part(it.dtype(), &[0, 1 << 57], 0)?.slice(1, (1 << 57) - 1, 1 << 57, 1))?;
            }
            Ok(())
        })?;
        pushed.wait().await
    });
}
