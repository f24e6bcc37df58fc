//! From what each node has to what the run's workers have.

use std::collections::BTreeSet;
use std::sync::Arc;

use rdt_core::fabric::{Crossing, DeviceSlot, Fabric, TransportInfo};
use rdt_core::{Result, refuse};
use rdt_runtime::Hardware;
use rdt_transport::{REGISTRY, registration};

use super::hosts;
use crate::machine::Machine;

/// Its port checks no secret.
const ONLY_IF_NAMED: &str = "nixl";

/// The device slots that each node keeps. Nodes that see the very same cards, as on one host, deal them out.
fn shares(machines: &[Machine]) -> Vec<Vec<usize>> {
    let share = |(node, machine): (usize, &Machine)| {
        let sharers = |among: &[Machine]| among.iter().filter(|other| other.cards == machine.cards).count();
        let cards = machine.cards_of(machine.cards.len() as u32);
        let groups = sharers(machines).min(cards.len());
        let is_own = |card| {
            cards.iter().position(|it| *it == card).is_some_and(|at| at % groups == sharers(&machines[..node]) % groups)
        };
        (0..machine.cards.len()).filter(|&slot| machine.cards[slot].as_ref().is_none_or(is_own)).collect()
    };
    machines.iter().enumerate().map(share).collect()
}

/// Those that every node has which could use them.
fn transports(machines: &[Machine], named: Option<&str>) -> Result<Vec<TransportInfo>> {
    let mut transports = Vec::new();
    for registration in REGISTRY {
        let users =
            machines.iter().enumerate().filter(|(_, it)| it.devices.iter().any(|&it| registration.reach.suits(it)));
        let own = |machine: &Machine| {
            machine.hardware.fabric.transports.iter().find(|it| it.name == registration.name).cloned()
        };
        let found = users.map(|(node, machine)| own(machine).ok_or(node)).collect::<Result<Vec<_>, _>>();
        match found {
            Ok(found) => transports.extend(found.into_iter().max_by_key(|transport| transport.relayed)),
            Err(node) if named == Some(registration.name) => {
                refuse!(Device, "transport {} is not available on node {node}", registration.name)
            }
            Err(_) => {}
        }
    }
    transports.sort_by_key(|it| (named != Some(&it.name), it.name == ONLY_IF_NAMED));
    Ok(transports)
}

/// A named transport is for every pair.
pub fn check_crosses(name: &str, crossing: Crossing) -> Result<()> {
    if crossing == Crossing::None {
        refuse!(
            Usage,
            "transport {name} does not lead from one node to another, unless they are on one host; nccl, nixl and tcp do"
        );
    }
    Ok(())
}

pub fn merge(machines: &[Machine], named: Option<&str>) -> Result<Machine> {
    let shares = shares(machines);
    let mut places = Vec::from_iter(
        shares
            .iter()
            .enumerate()
            .flat_map(|(node, share)| (0..).zip(share).map(move |(round, &own)| (round, node, own))),
    );
    places.sort();
    let nodes = Vec::from_iter(machines.iter().map(|machine| machine.nodes[0].clone()));
    let hosts = hosts::of(&nodes);
    let slot = |&(_, node, own): &(u32, usize, usize)| DeviceSlot {
        node: node as u32,
        host: hosts[node],
        ..machines[node].hardware.fabric.device_slots[own]
    };
    let fabric = Fabric {
        transports: transports(machines, named)?,
        device_slots: places.iter().map(slot).collect(),
        ..Fabric::default()
    };
    if let Some(transport) = named.and_then(registration).filter(|_| fabric.spans_hosts()) {
        check_crosses(transport.name, transport.crossing)?;
    }
    let mut devices = machines[0].devices.clone();
    devices.extend(BTreeSet::from_iter(
        fabric.device_slots.iter().map(|it| it.device).filter(|it| !machines[0].devices.contains(it)),
    ));
    let pools = places.iter().map(|&(_, node, own)| machines[node].hardware.pools[own].clone()).collect();
    let cards = places.iter().map(|&(_, node, own)| machines[node].cards[own].clone()).collect();
    let sites = places.iter().map(|&(_, node, own)| machines[node].hardware.sites[own].clone()).collect();
    let hardware = Hardware { fabric: Arc::new(fabric), pools, sites: Arc::new(sites) };
    let mut job = Machine { devices, cards, hardware, nodes };
    hosts::join_cards(&mut job, machines, named)?;
    Ok(job)
}
