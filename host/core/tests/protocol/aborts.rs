//! An abort answers at once, and the target is withheld until nothing can write it (rule 4).

use crate::harness::*;

#[test]
fn a_target_can_be_written_once_its_aborted_fetch_is_quiet() {
    let test = Test { faults: &[Choice::LateBytes], ..Test::default() };
    test.reaching(&[Probe::AbortInFlight, Probe::AbandonedTransferSucceeded]).passes(|| async {
        let [maker, reader] = actors()?;
        let read = reader.call(&maker.made(1, LARGE).await?, async |value| {
            let (object, target) = (value.object(), zeros(&[LARGE]).await?);
            let fetch = object.fetch_into(&target)?;
            sleep(20 * MILLISECOND).await?;
            fetch.abort();
            fails_with(Kind::Aborted, fetch.wait().await);
            fails_with(Kind::Busy, target.fill(2));
            fetch.quiet()?.wait().await?;
            target.fill(2)?;
            target.check(2).await?;
            object.get().await?.tensor().check(1).await
        })?;
        read.wait().await
    });
}

#[test]
fn an_abort_at_any_moment_leaves_the_pairs_later_transfers_in_step() {
    Test::over("tcp").reaching(&[Probe::AbortBeforeMemory, Probe::AbortInFlight]).passes(|| async {
        let [maker, reader] = actors()?;
        let read = reader.call(&maker.made(1, SMALL).await?, async |value| {
            let object = value.object();
            for pause in 0..12 {
                let fetch = object.fetch()?;
                sleep(10 * MICROSECOND * pause).await?;
                fetch.abort();
            }
            object.get().await?.tensor().check(1).await
        })?;
        read.wait().await
    });
}

#[test]
fn a_fetch_that_is_aborted_behind_a_gate_is_quiet_at_once() {
    Test::default().reaching(&[Probe::AbortBehindStream]).passes(|| async {
        let [maker, reader] = actors()?;
        let read = reader.call(&maker.made(1, SMALL).await?, async |value| {
            let (target, _gate) = (zeros(&[SMALL]).await?, close_gate()?);
            target.fill(2)?;
            let fetch = value.object().fetch_into(&target)?;
            fetch.abort();
            fetch.quiet()?.wait().await
        })?;
        read.wait().await
    });
}

#[test]
fn a_cancel_aborts_a_get_whose_guest_has_no_op() {
    let outcomes = Test::default().passes(|| async {
        let [maker, reader] = actors()?;
        let object = maker.call((), async |_| {
            sleep(SECOND).await?;
            filled(1, MIB).await
        })?;
        let call = reader.call(&object, async |value| value.object().get_and_drop().await)?;
        sleep(SECOND / 2).await?;
        call.cancel(false);
        fails_with(Kind::Cancelled, call.wait().await);
        object.wait().await?;
        sleep(SECOND).await
    });
    for outcome in outcomes {
        assert_eq!(bytes_moved(&outcome), 0);
    }
}
