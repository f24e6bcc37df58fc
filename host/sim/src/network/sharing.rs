//! Max-min fair rates: no flow can be made faster without slowing one that is no faster than it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::{Network, Port, PortId};
use crate::event_queue::NEVER;

impl Port {
    /// What each of its flows that has no rate yet could get here.
    fn share(&self) -> f64 {
        self.spare / self.unsettled as f64
    }
}

impl<T> Network<T> {
    /// Gives new rates to all the flows that can be reached from a port. The port with the least to offer each flow is
    /// their bottleneck, and what they take there is then spent at their other ports too.
    pub(super) fn share(&mut self, now: u64, first: PortId) {
        self.sharings += 1;
        let ports = self.connected_ports(first);
        // The bits of positive floats have their order.
        let entry = |port: &Port, id: PortId| Reverse((port.share().to_bits(), id));
        let mut tightest = BinaryHeap::from_iter(ports.iter().map(|&id| entry(&self.ports[id.0], id)));
        while let Some(popped @ Reverse((_, id))) = tightest.pop() {
            let port = &self.ports[id.0];
            if port.unsettled == 0 {
                continue;
            }
            // A share only grows as other ports are settled.
            if entry(port, id) < popped {
                tightest.push(entry(port, id));
            } else {
                self.settle(now, id);
            }
        }
        for id in ports {
            self.update(id);
        }
    }

    /// Also readies them for the sharing.
    fn connected_ports(&mut self, first: PortId) -> Vec<PortId> {
        let mut found = vec![first];
        self.ports[first.0].sharing = self.sharings;
        let mut next = 0;
        while let Some(&id) = found.get(next) {
            next += 1;
            let port = &mut self.ports[id.0];
            port.spare = port.capacity;
            port.unsettled = port.flows.len();
            port.load = 0.0;
            port.shortest = f64::INFINITY;
            port.first_end = NEVER;
            port.shared_at = NEVER;
            for place in 0..port.flows.len() {
                for other in self.flows[self.ports[id.0].flows[place].0].ports {
                    if std::mem::replace(&mut self.ports[other.0].sharing, self.sharings) != self.sharings {
                        found.push(other);
                    }
                }
            }
        }
        found
    }

    fn settle(&mut self, now: u64, id: PortId) {
        let rate = self.ports[id.0].share();
        for place in 0..self.ports[id.0].flows.len() {
            let flow = &mut self.flows[self.ports[id.0].flows[place].0];
            if std::mem::replace(&mut flow.sharing, self.sharings) == self.sharings {
                continue;
            }
            flow.set_rate(now, rate);
            for port in flow.ports {
                let port = &mut self.ports[port.0];
                port.spare -= rate;
                port.load += rate;
                port.unsettled -= 1;
                port.shortest = port.shortest.min((flow.ends_at - flow.starts_at) as f64);
            }
            let receiver = &mut self.ports[flow.ports[1].0];
            receiver.first_end = receiver.first_end.min(flow.ends_at);
        }
    }
}
