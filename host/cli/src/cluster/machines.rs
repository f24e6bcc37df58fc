//! From what each node has to what the run's workers have.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rdt_core::fabric::{Crossing, DeviceSlot, Fabric, TransportInfo};
use rdt_core::{Result, refuse};
use rdt_runtime::Hardware;
use rdt_transport::plugin::Plugin;

use super::hosts;
use crate::machine::Machine;
use crate::machine::survey::known_transports;

/// Its port checks no secret.
const ONLY_IF_NAMED: &str = "nixl";

/// The device slots that each node keeps. Nodes that see the very same cards, as on one host, deal them out.
fn shares(machines: &[Machine]) -> Vec<Vec<usize>> {
    fn uuids(machine: &Machine) -> Vec<Option<&str>> {
        machine.cards.iter().map(|card| card.as_ref().map(|card| &*card.uuid)).collect()
    }
    let mut by_cards = BTreeMap::<_, Vec<usize>>::new();
    for (node, machine) in machines.iter().enumerate() {
        by_cards.entry(uuids(machine)).or_default().push(node);
    }
    let mut shares = vec![Vec::new(); machines.len()];
    for sharers in by_cards.values() {
        for (turn, &node) in sharers.iter().enumerate() {
            let machine = &machines[node];
            let cards = machine.cards_of(machine.cards.len() as u32);
            let groups = sharers.len().min(cards.len()).max(1);
            let own = Vec::from_iter(cards.into_iter().skip(turn % groups).step_by(groups));
            for (slot, card) in machine.cards.iter().enumerate() {
                if card.as_ref().is_none_or(|card| own.contains(&card)) {
                    shares[node].push(slot);
                }
            }
        }
    }
    shares
}

/// Every node must have the same ones, though it may have them elsewhere.
fn plugins(machines: &[Machine]) -> Result<Vec<Plugin>> {
    const ADVICE: &str = "give every node the same library with --transport-plugin";
    let mut plugins = machines[0].hardware.plugins.clone();
    for (node, machine) in machines.iter().enumerate().skip(1) {
        let mut theirs = machine.hardware.plugins.clone();
        for plugin in &mut plugins {
            let Some(place) = theirs.iter().position(|it| it.spec.name == plugin.spec.name) else {
                refuse!(Device, "node {node} lacks {plugin}, which node 0 has; {ADVICE}");
            };
            let copy = theirs.remove(place);
            if copy.sha256 != plugin.sha256 {
                refuse!(Device, "{copy} on node {node} is another build than node 0's {}; {ADVICE}", plugin.files[0]);
            }
            plugin.files.extend(copy.files);
        }
        if let Some(extra) = theirs.first() {
            refuse!(Device, "node 0 lacks {extra}, which node {node} has; {ADVICE}");
        }
    }
    Ok(plugins)
}

/// Those that every node has which could use them.
fn transports(machines: &[Machine], named: Option<&str>) -> Result<Vec<TransportInfo>> {
    let mut transports = Vec::new();
    for known in known_transports(&machines[0].hardware.plugins) {
        let users = machines.iter().enumerate().filter(|(_, it)| it.devices.iter().any(|&it| known.reach.suits(it)));
        let own =
            |machine: &Machine| machine.hardware.fabric.transports.iter().find(|it| it.name == known.name).cloned();
        let found = users.map(|(node, machine)| own(machine).ok_or(node)).collect::<Result<Vec<_>, _>>();
        match found {
            Ok(found) => transports.extend(found.into_iter().max_by_key(|transport| transport.relayed)),
            Err(node) if named == Some(&known.name) => {
                refuse!(Device, "transport {} is not available on node {node}", known.name)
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
    let plugins = plugins(machines)?;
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
    if let Some(transport) = fabric.transports.iter().find(|it| named == Some(&it.name) && fabric.spans_hosts()) {
        check_crosses(&transport.name, transport.crossing)?;
    }
    let mut devices = machines[0].devices.clone();
    devices.extend(BTreeSet::from_iter(
        fabric.device_slots.iter().map(|it| it.device).filter(|it| !machines[0].devices.contains(it)),
    ));
    let pools = places.iter().map(|&(_, node, own)| machines[node].hardware.pools[own].clone()).collect();
    let cards = places.iter().map(|&(_, node, own)| machines[node].cards[own].clone()).collect();
    let sites = places.iter().map(|&(_, node, own)| machines[node].hardware.sites[own].clone()).collect();
    let hardware = Hardware { fabric: Arc::new(fabric), plugins, pools, sites: Arc::new(sites) };
    let mut job = Machine { devices, cards, hardware, nodes };
    hosts::join_cards(&mut job, machines, named)?;
    Ok(job)
}
