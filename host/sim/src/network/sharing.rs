//! Max-min fair rates: no flow can be made faster without slowing one that is no faster than it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Network, PortId, whole};

/// What a sharing knows of each port. It is kept so that one costs only as much as the ports that it reaches.
#[derive(Debug, Default)]
pub(super) struct Sharing {
    pub count: u64,
    levels: Vec<Level>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Level {
    /// The last sharing that has reached the port.
    sharing: u64,
    spare: f64,
    /// How many of its flows have no rate yet.
    unsettled: u32,
    /// The rate of the flows for which it is the bottleneck. It is infinite until the port is settled.
    rate: f64,
}

impl Level {
    /// What each of its flows that has no rate yet could get here. The bits of positive floats have their order.
    fn share(self) -> u64 {
        (self.spare / f64::from(self.unsettled)).to_bits()
    }
}

impl<T> Network<T> {
    /// Gives new rates to all the flows that can be reached from a port.
    pub(super) fn share(&mut self, now: u64, first: PortId) {
        let ports = self.connected_ports(first);
        self.find_levels(&ports);
        for &id in &ports {
            self.ports[id.0].forget_rates();
        }
        for &id in &ports {
            self.set_rates(now as f64, id);
        }
        for id in ports {
            self.update(id);
        }
    }

    /// Also readies their levels.
    fn connected_ports(&mut self, first: PortId) -> Vec<PortId> {
        let Sharing { count, levels } = &mut self.sharing;
        *count += 1;
        levels.resize(self.ports.len(), Level::default());
        levels[first.0].sharing = *count;
        let mut found = vec![first];
        let mut next = 0;
        while let Some(&id) = found.get(next) {
            next += 1;
            let port = &self.ports[id.0];
            let unsettled = port.peers.len() as u32;
            levels[id.0] = Level { sharing: *count, spare: port.capacity, unsettled, rate: f64::INFINITY };
            for &peer in &port.peers {
                if levels[peer.0].sharing != *count {
                    levels[peer.0].sharing = *count;
                    found.push(peer);
                }
            }
        }
        found
    }

    /// The port with the least to offer each flow is their bottleneck. What they take there is spent at their other
    /// ports too, where the share of the rest can only grow.
    fn find_levels(&mut self, ports: &[PortId]) {
        let levels = &mut self.sharing.levels;
        let mut tightest = BinaryHeap::from_iter(ports.iter().map(|&id| Reverse((levels[id.0].share(), id))));
        while let Some(Reverse((share, id))) = tightest.pop() {
            let level = levels[id.0];
            if level.unsettled == 0 {
                continue;
            }
            if level.share() > share {
                tightest.push(Reverse((level.share(), id)));
                continue;
            }
            let rate = f64::from_bits(level.share());
            levels[id.0].rate = rate;
            // What this does to a peer that is settled is never read.
            for peer in &self.ports[id.0].peers {
                levels[peer.0].spare -= rate;
                levels[peer.0].unsettled -= 1;
            }
        }
    }

    /// Of the flows that a port receives.
    fn set_rates(&mut self, now: f64, receiver: PortId) {
        let levels = &self.sharing.levels;
        let mut first_end = f64::INFINITY;
        for place in 0..self.ports[receiver.0].flows.len() {
            let port = &mut self.ports[receiver.0];
            let (flow, sender) = (&mut port.flows[place], port.peers[place]);
            flow.set_rate(now, levels[receiver.0].rate.min(levels[sender.0].rate));
            first_end = first_end.min(flow.end);
            let (rate, time) = (flow.rate, flow.end - flow.start);
            for id in [sender, receiver] {
                let port = &mut self.ports[id.0];
                port.load += rate;
                port.shortest = port.shortest.min(time);
            }
        }
        self.ports[receiver.0].first_end = whole(first_end);
    }
}
