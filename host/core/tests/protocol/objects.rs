//! An object's bytes stand still while it lives, and it lives until its last reader has finished (rule 2).

use crate::harness::*;

#[test]
fn shared_bytes_cannot_be_written_until_the_last_ref_is_gone() {
    Test::default().passes(|| async {
        let [maker] = actors()?;
        let made = maker.call((), async |_| {
            let tensor = filled(1, SMALL).await?;
            let object = put(tensor.duplicate()?)?;
            fails_with(Kind::Shared, tensor.fill(2));
            drop(object);
            tensor.freed()?.wait().await?;
            tensor.fill(2)
        })?;
        made.wait().await
    });
}

#[test]
fn a_free_lets_an_earlier_call_have_its_bytes_and_fails_a_later_one() {
    Test::default().reaching(&[Probe::RevokeWaitedForReader]).passes(|| async {
        let [maker, reader] = actors()?;
        let object = maker.made(1, LARGE).await?;
        let _holds = reader.call(&object, async |_holds| sleep(2 * SECOND).await)?;
        let earlier = reader.check(&object, 1)?;
        object.free();
        sleep(SECOND).await?;
        let later = reader.check(&object, 1)?;
        earlier.wait().await?;
        fails_with(Kind::Freed, later.wait().await);
        Ok(())
    });
}

#[test]
fn a_fetch_that_races_with_a_free_gets_the_bytes_or_is_told() {
    Test { seeds: 300, ..Test::default() }.passes(|| async {
        let [maker, reader] = actors()?;
        let object = maker.made(1, SMALL).await?;
        let read = reader.call_on(&put(&object)?, async |value| {
            let object = value.object();
            let first = object.fetch()?;
            sleep(MICROSECOND * (seed() % 8) as u32).await?;
            first.abort();
            match object.get().await {
                Ok(value) => value.tensor().check(1).await,
                Err(error) if error.is(Kind::Freed) => Ok(()),
                Err(error) => Err(error),
            }
        })?;
        sleep(MICROSECOND * (seed() % 16) as u32).await?;
        object.free();
        read.wait().await
    });
}

#[test]
fn a_ref_inside_an_object_keeps_its_own_object_alive() {
    Test::default().passes(|| async {
        let [maker, reader] = actors()?;
        let outer = put(&maker.make(1, SMALL)?)?;
        sleep(SECOND).await?;
        reader.call_on(&outer, async |value| value.object().get().await?.tensor().check(1).await)?.wait().await
    });
}

#[test]
fn a_maker_cannot_change_an_object_that_its_own_queued_call_takes() {
    Test::default().passes(|| async {
        let [maker] = actors()?;
        let object = maker.call((), async |_| {
            let tensor = filled(1, SMALL).await?;
            keep(tensor.duplicate()?);
            Ok(tensor)
        })?;
        object.wait().await?;
        let _overwrites = maker.call((), async |_| {
            let tensor = kept();
            tensor.freed()?.wait_for(SECOND).await?;
            tensor.fill(2)
        })?;
        let checked = maker.check(&object, 1)?;
        object.free();
        checked.wait().await
    });
}
