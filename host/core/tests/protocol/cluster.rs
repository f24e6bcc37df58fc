//! Silent workers, and nodes that die or are cut off: what the machines of `rdt_core::cluster` decide in a whole run.

use std::time::Duration;

use rdt_core::coordinator::Ending;
use rdt_sim::Outcome;

use crate::harness::*;

const STALL: Duration = Duration::from_secs(10);
const FENCE: Duration = Duration::from_secs(30);

fn three_nodes(faults: &'static [Choice]) -> Test {
    Test { seeds: 300, nodes: 3, faults, ..Test::default() }
}

/// The workers of nodes 1 and 2 fetch from each other, and then outwait any timeout.
async fn exchange() -> Result<()> {
    let [_, first, second] = actors()?;
    for round in 0..20 {
        for (maker, reader) in [(&first, &second), (&second, &first)] {
            if let Err(error) = reader.check(&maker.make(round, SMALL)?, round)?.wait().await {
                assert!(error.is(Kind::PeerLost) || error.is(Kind::Stalled), "{error:?}");
            }
        }
    }
    sleep(4 * FENCE).await
}

/// The messages about lost workers.
fn losses(outcome: &Outcome) -> Vec<&str> {
    let warnings = outcome.tally.warnings.iter().filter(|warning| warning.kind == Kind::PeerLost.name());
    warnings.map(|warning| warning.message.as_str()).collect()
}

fn count(outcome: &Outcome, fault: Choice) -> u64 {
    outcome.faults[fault as usize]
}

#[test]
fn a_partition_heals_or_ends_with_one_lost_node() {
    let outcomes = three_nodes(&[Choice::Partition]).passes(exchange);
    let single = Vec::from_iter(outcomes.iter().filter(|it| count(it, Choice::Partition) == 1).map(losses));
    assert!(single.iter().any(Vec::is_empty));
    assert!(single.iter().all(|losses| losses.len() <= 1));
    for cause in ["was silent past --fence-timeout 30s", "node 2 and node 1 cannot reach each other"] {
        assert!(single.iter().flatten().any(|loss| loss.contains(cause)), "no node was lost with {cause:?}");
    }
}

#[test]
fn a_follower_ends_its_workers_when_its_lease_expires_even_if_the_network_then_heals() {
    let test = Test { nodes: 2, seeds: 600, ..three_nodes(&[Choice::Partition]) };
    let outcomes = test.passes(exchange);
    assert!(outcomes.iter().flat_map(losses).any(|loss| loss.contains("node 1 has ended")));
}

#[test]
fn the_peers_of_a_dead_node_stay_in_the_run() {
    let outcomes = three_nodes(&[Choice::NodeLoss]).passes(exchange);
    assert!(outcomes.iter().any(|outcome| count(outcome, Choice::NodeLoss) == 1));
    for outcome in &outcomes {
        assert_eq!(losses(outcome).len() as u64, count(outcome, Choice::NodeLoss));
    }
}

#[test]
fn a_frozen_worker_is_stalled_and_fenced_within_two_ticks_of_each_timeout() {
    Test::over("tcp").passes(|| async {
        let [frozen, reader] = actors()?;
        let object = frozen.made(1, SMALL).await?;
        let start = now();
        inject(Fault::Freeze, 0).await?;
        fails_with(Kind::Stalled, reader.check(&object, 1)?.wait().await);
        assert!((STALL..STALL + 3 * SECOND).contains(&(now() - start)));
        fails_with(Kind::PeerLost, frozen.ping().await);
        assert!((FENCE..FENCE + 3 * SECOND).contains(&(now() - start)));
        Ok(())
    });
}

#[test]
fn short_silences_do_not_add_up() {
    let outcomes = Test::default().passes(|| async {
        let [actor] = actors()?;
        for _ in 0..6 {
            inject(Fault::Freeze, 0).await?;
            sleep(STALL - SECOND).await?;
            inject(Fault::Resume, 0).await?;
        }
        actor.ping().await
    });
    assert!(outcomes.iter().all(|outcome| outcome.tally.warnings.is_empty()));
}

#[test]
fn heartbeats_cost_no_steps() {
    let test = three_nodes(&[]);
    let brief = test.run(0, || async { actors::<3>()?[2].nap(SECOND)?.wait().await });
    let long = test.run(0, || async { actors::<3>()?[2].nap(EVER)?.wait().await });
    assert!(long.virtual_time > EVER);
    assert_eq!(brief.steps, long.steps);
}

#[test]
fn a_step_that_was_queued_before_a_node_was_lost_may_not_use_what_that_node_was_writing() {
    let test = Test { transport: Some("nccl"), nodes: 2, ..three_nodes(&[Choice::NodeLoss]) };
    let outcomes = (0..test.seeds).map(|seed| test.run(seed, fill_what_a_peer_writes));
    let withheld =
        Vec::from_iter(outcomes.filter(|it| it.tally.warnings.iter().any(|it| it.kind == "withheld-memory")));
    assert!(!withheld.is_empty());
    for outcome in withheld {
        let is_busy = matches!(&outcome.ending, Ending::Failed(error) if error.is(Kind::Busy));
        assert!(is_busy, "{:?}", outcome.ending);
    }
}

/// The fill is behind a send, so it is checked only long after the receive into its tensor has ended.
async fn fill_what_a_peer_writes() -> Result<()> {
    let [receiver, sender] = actors()?;
    let neighbour = spawn(0, 0)?;
    let _sent = sender.call(&receiver, async |peer| {
        let (stream, tensor) = (Stream::new()?, allocate_manual(LARGE).await?);
        stream.fill(&tensor, 1)?;
        stream.send(&tensor, &peer.actors[0])?;
        stream.synchronize().await
    })?;
    let _received = neighbour.call(&receiver, async |peer| {
        let (stream, note) = (Stream::new()?, allocate_manual(SMALL).await?);
        sleep(4 * FENCE).await?;
        stream.recv(&note, &peer.actors[0])?;
        stream.synchronize().await
    })?;
    let peers = Value { actors: vec![sender, neighbour], ..Value::default() };
    let filled = receiver.call(peers, async |peers| {
        let (target, note) = (allocate_manual(LARGE).await?, allocate_manual(SMALL).await?);
        let (early, late) = (Stream::new()?, Stream::new()?);
        early.recv(&target, &peers.actors[0])?;
        late.fill(&note, 1)?;
        late.send(&note, &peers.actors[1])?;
        late.fill(&target, 2)?;
        late.synchronize().await
    })?;
    filled.wait().await
}
