//! Which links join two workers, and the flows that transfers and collectives put on them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use rdt_core::id::{WorkId, WorkerId};
use rdt_core::work::{NcclCollective, StreamId, Transfer, TransportId};
use rdt_recording::{LinkKind, LinkName};
use rustc_hash::FxHashMap;

use super::World;
use super::process::Phase;
use crate::config::BusiestLink;
use crate::event_queue::EventSource;
use crate::hardware::{Link, hops, ring_load};
use crate::network::{FlowId, Network, PortId};

pub(super) struct Links {
    pub network: Network<FlowOwner>,
    ports: FxHashMap<LinkName, PortId>,
    /// By port, with the usage that the journal has for each.
    names: Vec<(LinkName, u16)>,
}

/// What a flow is for.
pub(super) struct FlowOwner {
    waiter: Waiter,
    /// From its last byte's leaving to its arrival.
    latency: u64,
    /// For the timeline: the receiver's work, the flow's start, and the time that it needs on free links.
    work: WorkId,
    start: u64,
    alone: u64,
}

pub(super) enum Waiter {
    /// The work at its head.
    Stream(WorkerId, StreamId),
    /// The first worker's end, where that looks for the time of the arrival, and the other's send.
    Pair(WorkerId, WorkerId, TransportId, Rc<Cell<Option<u64>>>, WorkId),
    /// Its members and their work. It ends with the last of the flows that share this.
    Collective(Rc<[(WorkerId, WorkId)]>),
}

impl Links {
    pub fn new(keeps_timeline: bool) -> Self {
        let mut network = Network::new();
        network.changed = keeps_timeline.then(Default::default);
        Self { network, ports: FxHashMap::default(), names: Vec::new() }
    }

    fn port(&mut self, name: LinkName, link: Link) -> PortId {
        *self.ports.entry(name).or_insert_with(|| {
            self.names.push((name, 0));
            self.network.add_port(link.gb_per_s)
        })
    }

    /// Of equally busy ones, the first by name.
    pub fn busiest(&self) -> Option<BusiestLink> {
        let times = self.ports.iter().map(|(&name, &port)| (std::cmp::Reverse(self.network.busy_time(port)), name));
        times.min().map(|(time, name)| BusiestLink { name, time: Duration::from_nanos(time.0) })
    }
}

impl World<'_> {
    /// The driver and the coordinator are on node 0.
    pub(super) fn link_between(&self, one: WorkerId, other: WorkerId) -> Link {
        match self.setup.node_link {
            Some(link) if self.node_of(one) == self.node_of(other) => link,
            _ => self.setup.link,
        }
    }

    fn ports_between(&mut self, from: WorkerId, to: WorkerId) -> [PortId; 2] {
        let link = self.link_between(from, to);
        let nodes = self.config.nodes;
        let is_inner = self.node_of(from) == self.node_of(to);
        [(from, false), (to, true)].map(|(worker, is_incoming)| {
            // The driver shares the links of worker 0.
            let index = worker.index().unwrap_or(0);
            let (kind, number) = match self.config.hardware.nics {
                _ if nodes == 1 => (LinkKind::Only, index),
                _ if is_inner => (LinkKind::Inner, index),
                None => (LinkKind::Outer, index),
                Some(nics) => (LinkKind::Nic, index / nodes % nics),
            };
            self.links.port(LinkName { node: self.node_of(worker), kind, number, is_incoming }, link)
        })
    }

    fn message_ns(&self, transport: TransportId, link: Link) -> u64 {
        let name = &self.setup.fabric.transport(transport).name;
        let model = self.config.transports().find(|model| model.name == name);
        model.expect("the run has only simulated transports").message_ns_on(link)
    }

    /// Puts a transfer on the sender's outgoing link and the receiver's incoming link.
    pub(super) fn start_flow(
        &mut self,
        (receiver, work): (WorkerId, WorkId),
        transfer: &Transfer,
        waiter: Waiter,
    ) -> FlowId {
        let link = self.link_between(transfer.peer, receiver);
        let ports = self.ports_between(transfer.peer, receiver);
        let bytes = transfer.bytes() as f64 + self.message_ns(transfer.transport, link) as f64 * link.gb_per_s;
        let start = self.events.now();
        let owner = FlowOwner { waiter, latency: link.latency_ns, work, start, alone: (bytes / link.gb_per_s) as u64 };
        let flow = self.links.network.add(start, ports, bytes, owner);
        self.trace_usage();
        flow
    }

    pub(super) fn stop_flow(&mut self, flow: FlowId) {
        self.links.network.remove(self.events.now(), flow);
        self.trace_usage();
    }

    /// NCCL makes a ring for each member of a node, and each ring leaves the node through another of them.
    pub(super) fn start_rings(&mut self, collective: &NcclCollective, members: Rc<[(WorkerId, WorkId)]>) {
        let mut by_node = BTreeMap::<u32, Vec<(WorkerId, WorkId)>>::new();
        for &member in members.iter() {
            by_node.entry(self.node_of(member.0)).or_default().push(member);
        }
        let nodes = Vec::from_iter(by_node.into_values());
        let bytes =
            (collective.input.end - collective.input.start).max(collective.output.end - collective.output.start);
        let load = bytes as f64 * ring_load(collective.kind, members.len());
        let (inner, outer) = (self.setup.node_link.unwrap_or(self.setup.link), self.setup.link);
        let widest = nodes.iter().map(Vec::len).max().expect("a group has members");
        let latency = self.message_ns(collective.transport, if nodes.len() > 1 { outer } else { inner })
            + hops(collective.kind, widest) * inner.latency_ns
            + hops(collective.kind, nodes.len()) * outer.latency_ns;

        let mut flows = Vec::new();
        for (number, own) in nodes.iter().enumerate() {
            let previous = &nodes[(number + nodes.len() - 1) % nodes.len()];
            let rings = own.len().max(previous.len());
            let from_outside = if nodes.len() > 1 { load / own.len() as f64 } else { 0.0 };
            if nodes.len() > 1 {
                let ends = (0..rings).map(|ring| (previous[ring % previous.len()], own[ring % own.len()]));
                flows.extend(ends.map(|(from, to)| (from, to, load / rings as f64)));
            }
            if own.len() > 1 {
                let ends = (0..own.len()).map(|place| (own[place], own[(place + 1) % own.len()]));
                flows.extend(ends.map(|(from, to)| (from, to, load - from_outside)));
            }
        }
        let start = self.events.now();
        for ((from, _), (to, work), bytes) in flows {
            let alone = (bytes / self.link_between(from, to).gb_per_s) as u64;
            let ports = self.ports_between(from, to);
            let owner = FlowOwner { waiter: Waiter::Collective(members.clone()), latency, work, start, alone };
            self.links.network.add(start, ports, bytes, owner);
        }
        self.trace_usage();
        self.end_collective(members, latency);
    }

    /// One member has given up. The others end too.
    pub(super) fn stop_rings(&mut self, member: (WorkerId, WorkId)) {
        let is_its =
            |owner: &FlowOwner| matches!(&owner.waiter, Waiter::Collective(members) if members.contains(&member));
        let flows = self.links.network.flows().filter(|(_, owner)| is_its(owner));
        for flow in Vec::from_iter(flows.map(|(flow, _)| flow)) {
            let FlowOwner { waiter, latency, .. } = self.links.network.remove(self.events.now(), flow);
            let Waiter::Collective(members) = waiter else { unreachable!("it was chosen as one") };
            self.end_collective(members, latency);
        }
        self.trace_usage();
    }

    /// Does nothing until it is given the last reference.
    fn end_collective(&mut self, members: Rc<[(WorkerId, WorkId)]>, latency: u64) {
        if Rc::strong_count(&members) > 1 {
            return;
        }
        for &(worker, work) in members.iter() {
            let job = self.processes[worker].head(StreamId::Collectives);
            if job.is_some_and(|job| job.id == work && job.phase == Phase::Running) {
                self.schedule_in(EventSource::Stream(worker, StreamId::Collectives), latency);
            }
        }
    }

    /// The clock has come to the network's next time.
    pub(super) fn advance_network(&mut self) {
        let now = self.events.now();
        for FlowOwner { waiter, latency, work, start, alone } in self.links.network.advance(now) {
            self.processes[WorkerId::DRIVER].host.trace(|journal, _| journal.moved(now, work, start, alone));
            match waiter {
                Waiter::Stream(worker, stream) => {
                    self.processes[worker].head(stream).expect("a flow is stopped with its work").flow = None;
                    self.schedule_in(EventSource::Stream(worker, stream), latency);
                }
                Waiter::Pair(worker, peer, transport, arrival, send) => {
                    self.processes[WorkerId::DRIVER].host.trace(|journal, _| journal.moved(now, send, start, alone));
                    let time = now.saturating_add(latency.max(1));
                    arrival.set(Some(time));
                    self.wake_pair(worker, peer, transport, time);
                }
                Waiter::Collective(members) => self.end_collective(members, latency),
            }
        }
        self.trace_usage();
    }

    fn trace_usage(&mut self) {
        let Links { network, names, .. } = &mut self.links;
        for port in network.changed.as_mut().map(std::mem::take).unwrap_or_default() {
            let usage = (network.usage(port) * 1000.0).round() as u16;
            let (name, last) = &mut names[port.0];
            if std::mem::replace(last, usage) != usage {
                self.processes[WorkerId::DRIVER].host.trace(|journal, now| journal.usage(now, *name, usage));
            }
        }
    }
}
