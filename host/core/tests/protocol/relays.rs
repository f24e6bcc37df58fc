//! Receivers of one large object pass it on to each other.

use crate::harness::*;

#[test]
fn many_receivers_take_little_longer_than_one() {
    for transport in ["nixl", "tcp"] {
        Test { seeds: 3, ..Test::over(transport) }.reaching(&[Probe::Relayed]).passes(|| async {
            let [maker, readers @ ..] = actors::<64>()?;
            // So that the object lies elsewhere in the maker's pool than in any reader's.
            let (_before, object) = (maker.made(2, SMALL).await?, maker.made(1, LARGE).await?);
            let fetch = |reader: &Actor| reader.call_on(&object, async |_| Ok(()));
            let start = now();
            fetch(&readers[0])?.wait().await?;
            let (one, start) = (now() - start, now());
            for fetched in readers.iter().map(fetch).collect::<Result<Vec<_>>>()? {
                fetched.wait().await?;
            }
            let ratio = (now() - start).div_duration_f64(one);
            assert!(ratio < 1.5, "{ratio}");
            Ok(())
        });
    }
}

#[test]
fn a_receiver_lost_in_any_round_fails_no_other() {
    for transport in ["nixl", "tcp"] {
        Test::over(transport).reaching(&[Probe::RelayFailed]).passes(|| async {
            let [maker, readers @ ..] = actors::<6>()?;
            let object = maker.made(1, LARGE).await?;
            let checks = readers.iter().map(|reader| reader.check(&object, 1)).collect::<Result<Vec<_>>>()?;
            sleep(30 * MILLISECOND * (seed() % 10) as u32).await?;
            inject(Fault::Kill, 1).await?;
            for checked in &checks[1..] {
                checked.wait().await?;
            }
            Ok(())
        });
    }
}

#[test]
fn an_allocation_in_mid_broadcast_waits_for_the_receivers_that_relay() {
    Test { memory: Some(LARGE + MIB), ..Test::over("nccl") }.reaching(&[Probe::Relayed]).passes(|| async {
        let [maker, readers @ ..] = actors::<4>()?;
        let object = maker.made(1, LARGE).await?;
        let checks = readers.iter().map(|reader| reader.check(&object, 1)).collect::<Result<Vec<_>>>()?;
        sleep(10 * MILLISECOND).await?;
        object.free();
        maker.made(2, LARGE).await?;
        for check in checks {
            check.wait().await?;
        }
        Ok(())
    });
}
