//! Simulated times against closed forms.

use std::time::Duration;

use crate::harness::*;

const GB: u64 = 1_000_000_000;
/// Latencies are nothing beside its time.
const SIZE: u64 = 100 * GB;
const NETWORK: Link = Link::new(5_000, 10.0);
/// What that takes on it.
const ALONE: Duration = Duration::from_secs(10);

fn over(transport: &'static str) -> Test {
    Test { seeds: 1, hardware: Hardware { link: Some(NETWORK), ..Hardware::default() }, ..Test::over(transport) }
}

#[track_caller]
fn assert_near(time: Duration, wanted: Duration) {
    assert!((time.div_duration_f64(wanted) - 1.0).abs() < 0.02, "{time:?}, not {wanted:?}");
}

/// How long it takes to fetch so many bytes for each pair of a sender and a receiver, with all of them begun in this order.
async fn exchange(actors: &[Actor], bytes: u64, pairs: impl IntoIterator<Item = (usize, usize)>) -> Result<Duration> {
    let mut fetches = Vec::new();
    for (from, to) in pairs {
        // An actor's one-sided fetches run in turn, so each has an actor of its own.
        let reader = spawn(to as u32, 0)?;
        let target = reader.call((), async move |_| zeros(&[bytes]).await.map(keep))?;
        target.wait().await?;
        fetches.push((reader, actors[from].made(1, bytes).await?));
    }
    sleep(1000 * SECOND).await?;
    let start = now();
    let fetch = |(reader, object): &(Actor, Ref)| {
        reader.call(object, async |object| object.object().fetch_into(&kept())?.wait().await)
    };
    for call in fetches.iter().map(fetch).collect::<Result<Vec<_>>>()? {
        call.wait().await?;
    }
    Ok(now() - start)
}

#[test]
fn simple_patterns_match_their_closed_forms_in_any_order() {
    for transport in ["nccl", "tcp", "nixl", "host"] {
        over(transport).passes(|| async {
            let actors = actors::<8>()?;
            assert_near(exchange(&actors, SIZE, [(0, 1), (0, 2)]).await?, 2 * ALONE);
            assert_near(exchange(&actors, SIZE, [(1, 0), (2, 0), (3, 0)]).await?, 3 * ALONE);
            assert_near(exchange(&actors, SIZE, [(2, 3), (0, 1), (3, 0), (1, 2)]).await?, ALONE);
            let orders: [fn(usize, usize) -> usize; 3] =
                [|_, turn| turn, |to, turn| (to + turn) % 4, |to, turn| to ^ turn];
            for order in orders {
                let pairs = (0..16).map(|pair| (order(pair / 4, pair % 4), 4 + pair / 4));
                assert_near(exchange(&actors, SIZE, pairs).await?, 4 * ALONE);
            }
            Ok(())
        });
    }
}

#[test]
fn a_link_carries_both_ways_at_once_but_a_pair_of_nccl_does_not() {
    over("tcp").passes(|| async {
        assert_near(exchange(&actors::<2>()?, SIZE, [(0, 1), (1, 0)]).await?, ALONE);
        Ok(())
    });
    over("nccl").passes(|| async {
        assert_near(exchange(&actors::<2>()?, SIZE, [(0, 1), (1, 0)]).await?, 2 * ALONE);
        Ok(())
    });
}

#[test]
fn a_node_has_links_of_its_own_whichever_transport_is_named() {
    let test = Test { nodes: 2, ..over("nccl") };
    test.passes(|| async {
        let actors = actors::<4>()?;
        assert_near(exchange(&actors, SIZE, [(0, 2)]).await?, 100 * SECOND / 367);
        assert_near(exchange(&actors, SIZE, [(0, 1), (2, 3), (0, 2)]).await?, ALONE);
        Ok(())
    });
    Test { hardware: Hardware { node_link: Some(Link::new(0, 1.0)), ..test.hardware }, ..test }.passes(|| async {
        assert_near(exchange(&actors::<4>()?, SIZE, [(1, 3), (1, 0)]).await?, 100 * SECOND);
        Ok(())
    });
}

#[test]
fn devices_share_their_nodes_nics_and_the_busiest_link_is_named() {
    let test = over("nccl");
    let test = Test { nodes: 2, hardware: Hardware { nics: Some(2), ..test.hardware }, ..test };
    let outcomes = test.passes(|| async {
        // Workers 1 and 5 have NIC 0 of node 1, and worker 3 has NIC 1.
        assert_near(exchange(&actors::<8>()?, SIZE, [(0, 1), (2, 5), (4, 5), (6, 3)]).await?, 3 * ALONE);
        Ok(())
    });
    let busiest = outcomes[0].busiest_link.unwrap();
    assert_eq!(busiest.name.to_string(), "NIC 0 into node 1");
    assert_near(busiest.time, 3 * ALONE);
}

#[test]
fn a_lost_transfer_leaves_its_link_to_the_others() {
    for transport in ["nccl", "tcp", "nixl", "host"] {
        over(transport).passes(|| async {
            let [maker, lost, reader] = actors()?;
            let objects = [maker.made(1, 10 * SIZE).await?, maker.made(2, SIZE).await?];
            sleep(1000 * SECOND).await?;
            let _call = lost.call_on(&objects[0], async |_| Ok(()))?;
            sleep(ALONE).await?;
            inject(Fault::Kill, 1).await?;
            let start = now();
            reader.call_on(&objects[1], async |_| Ok(()))?.wait().await?;
            assert_near(now() - start, ALONE);
            Ok(())
        });
    }
}

#[test]
fn each_transfer_keeps_its_links_busy_for_its_transports_time() {
    let link = Link { message_ns: Some(50_000_000), ..NETWORK };
    Test { hardware: Hardware { link: Some(link), ..Hardware::default() }, ..over("nccl") }.passes(|| async {
        assert_near(exchange(&actors::<3>()?, MIB, [(0, 1), (0, 2)]).await?, 100 * MILLISECOND);
        Ok(())
    });
}

#[test]
fn guests_take_no_time_if_that_is_asked_for() {
    let time = |has_instant_guests| {
        let test = Test { hardware: Hardware { has_instant_guests, ..Hardware::default() }, ..over("shm") };
        let outcomes = test.passes(|| async {
            spin(1000).await;
            Ok(())
        });
        outcomes[0].virtual_time
    };
    assert!(time(false) >= 10 * MILLISECOND && time(true) < 10 * MICROSECOND);
}
