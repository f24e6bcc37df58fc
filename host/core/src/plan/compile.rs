//! From the sides of all members to the program of each.

use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use super::matching::{Batch, Members, batches};
use super::relays::relay;
use super::{Direction, FarEnd, Peer, Planned, Program, Side};
use crate::Result;
use crate::fabric::Fabric;
use crate::id::{ActorId, WorkerId};
use crate::limits::Queues;
use crate::tensor::{CopyPlan, CopyPlans};

/// `actors` and `sides` are by rank, and so are the programs.
pub fn compile(
    number: u64,
    actors: &[(ActorId, WorkerId)],
    sides: &[Arc<Side>],
    fabric: &Fabric,
    queues: Queues,
) -> Result<Vec<Program>> {
    let workers = Vec::from_iter(actors.iter().map(|actor| actor.1));
    let members = Members { sides, workers: &workers, fabric };
    let mut batches = batches(members)?;
    // The two ends of a step stay peers even if a third member passes the bytes on.
    let mut pairs = Vec::from_iter(batches.iter().map(|batch| (batch.source, batch.target)));
    relay(members, &mut batches, queues.relay_bytes);
    pairs.extend(batches.iter().map(|batch| (batch.source, batch.target)));

    let mut programs = programs_with_peers(number, actors, pairs);
    let mut positions = Vec::with_capacity(batches.len());
    for batch in &batches {
        positions.push(add_transfer(members, actors, batch, queues.eager_bytes, &mut programs));
    }
    for (batch, &(at_source, _)) in batches.iter().zip(&positions) {
        for &earlier in &batch.after {
            let was_sent = batches[earlier].source == batch.source;
            let position = if was_sent { positions[earlier].0 } else { positions[earlier].1 };
            programs[batch.source as usize].transfers[position as usize].followers.push(at_source);
        }
    }
    Ok(programs)
}

fn programs_with_peers(number: u64, actors: &[(ActorId, WorkerId)], pairs: Vec<(u32, u32)>) -> Vec<Program> {
    let mut peers = vec![BTreeSet::new(); actors.len()];
    for (source, target) in pairs.into_iter().filter(|(source, target)| source != target) {
        peers[source as usize].insert(actors[target as usize]);
        peers[target as usize].insert(actors[source as usize]);
    }
    let peer = |(actor, worker)| Peer { actor, worker, first: Vec::new(), eager: None };
    let program =
        |peers: BTreeSet<_>| Program { number, peers: peers.into_iter().map(peer).collect(), transfers: Vec::new() };
    peers.into_iter().map(program).collect()
}

/// Gives the transfer's positions at its source and at its target.
fn add_transfer(
    members: Members<'_>,
    actors: &[(ActorId, WorkerId)],
    batch: &Batch,
    eager_bytes: u64,
    programs: &mut [Program],
) -> (u32, u32) {
    let (source, target) = (batch.source as usize, batch.target as usize);
    let (from, to) = (members.end(batch.source, batch.from), members.end(batch.target, batch.to));
    let transport = members.fabric.best(from, to);
    let planned = |direction, copy_plans, prerequisites: usize| Planned {
        direction,
        transport,
        from: batch.from,
        to: batch.to,
        copy_plans,
        is_eager: false,
        prerequisites: prerequisites as u32,
        followers: Vec::new(),
    };
    let copy_plans = copy_plans(members, batch).planned();
    let at_source = programs[source].transfers.len() as u32;
    let at_target = programs[target].transfers.len() as u32;
    if source == target {
        programs[source].transfers.push(planned(Direction::Local, copy_plans, batch.after.len()));
        return (at_source, at_target);
    }

    let is_two_sided = from.0 != to.0 && members.fabric.transport(transport).two_sided;
    let to_send = if is_two_sided { copy_plans.clone() } else { CopyPlans::default() };
    let receiver = programs[source].position_of(actors[target].0).expect("each end is a peer of the other");
    let sender = programs[target].position_of(actors[source].0).expect("each end is a peer of the other");
    let mut outgoing =
        planned(Direction::Outgoing(FarEnd { peer: receiver, transfer: at_target }), to_send, batch.after.len());
    let mut incoming = planned(Direction::Incoming(FarEnd { peer: sender, transfer: at_source }), copy_plans, 0);
    if batch.after.is_empty() {
        programs[target].peers[sender as usize].first.push(at_target);
        let eager = &mut programs[source].peers[receiver as usize].eager;
        let is_small = (1..=eager_bytes).contains(&incoming.copy_plans.bytes());
        if is_small && eager.is_none() && members.fabric.eager_transport(from, to).is_some() {
            *eager = Some(at_source);
            make_eager(&mut outgoing, &mut incoming);
        }
    }
    programs[source].transfers.push(outgoing);
    programs[target].transfers.push(incoming);
    (at_source, at_target)
}

fn make_eager(outgoing: &mut Planned, incoming: &mut Planned) {
    outgoing.copy_plans = incoming.copy_plans.iter().map(|copy_plan| copy_plan.clone().source()).collect();
    incoming.copy_plans = incoming.copy_plans.iter().map(|copy_plan| copy_plan.reversed().source()).collect();
    outgoing.is_eager = true;
    incoming.is_eager = true;
}

fn copy_plans(members: Members<'_>, batch: &Batch) -> CopyPlans {
    CopyPlan::merged(batch.views.iter().map(|&(source, target)| {
        let source = &members.view(batch.source, source).layout;
        let target = &members.view(batch.target, target).layout;
        if source.fits(target) {
            return CopyPlan::between(source, target);
        }
        let (source, target) = source.aligned(target).expect("the views were compared");
        CopyPlan::between(&source, &target)
    }))
}
