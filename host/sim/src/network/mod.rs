//! Flows of bytes that share ports fairly. A port is one direction of a link, and a flow goes through two.
//!
//! Rates are worked out for all the flows that are connected by ports, which in an all-to-all is every one. So that this
//! does not happen at each start and end, it is put off by a small part of the time that the flows at that port take.

mod sharing;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use slab::Slab;

use crate::event_queue::NEVER;

/// The part of a flow's time for which it may have an outdated rate, at its start and at each end of another.
const SLACK: f64 = 1.0 / 256.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PortId(pub usize);

/// It may be given to another flow once this one has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FlowId(usize);

/// Rates are in bytes a nanosecond.
#[derive(Debug)]
struct Port {
    capacity: f64,
    flows: Vec<FlowId>,
    /// The sum of their rates.
    load: f64,
    carried: f64,
    /// The least time that any of its flows is expected to take in all.
    shortest: f64,
    /// When the first of the flows ends for which it is the receiving port.
    first_end: u64,
    /// When its rates are next to be worked out.
    shared_at: u64,
    /// The earlier of those two, as it is among the timers.
    timer: u64,
    /// The last sharing in which it took part, and its state there.
    sharing: u64,
    spare: f64,
    unsettled: usize,
}

#[derive(Debug)]
struct Flow {
    ports: [PortId; 2],
    /// Its places in their lists, once it has started.
    places: Option<[usize; 2]>,
    bytes: f64,
    starts_at: u64,
    /// So many were left at `since`.
    left: f64,
    since: u64,
    rate: f64,
    ends_at: u64,
    sharing: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Port(PortId),
    Start(FlowId),
}

/// Each flow has an owner, which is given back at its end.
#[derive(Debug)]
pub(crate) struct Network<T> {
    ports: Vec<Port>,
    flows: Slab<Flow>,
    /// With the same keys. They are apart so that a sharing reads less memory.
    owners: Slab<T>,
    timers: BTreeSet<(u64, Timer)>,
    sharings: u64,
    /// If they are wanted: the ports whose load has changed.
    pub changed: Option<BTreeSet<PortId>>,
}

impl Flow {
    fn left_at(&self, now: u64) -> f64 {
        (self.left - self.rate * now.saturating_sub(self.since) as f64).max(0.0)
    }

    fn set_rate(&mut self, now: u64, rate: f64) {
        self.left = self.left_at(now);
        self.since = now;
        self.rate = rate;
        self.ends_at = now.saturating_add((self.left / rate).ceil() as u64).min(NEVER);
    }
}

impl<T> Network<T> {
    pub fn new() -> Self {
        let timers = BTreeSet::new();
        Self { ports: Vec::new(), flows: Slab::new(), owners: Slab::new(), timers, sharings: 0, changed: None }
    }

    pub fn add_port(&mut self, capacity: f64) -> PortId {
        self.ports.push(Port {
            capacity,
            flows: Vec::new(),
            load: 0.0,
            carried: 0.0,
            shortest: f64::INFINITY,
            first_end: NEVER,
            shared_at: NEVER,
            timer: NEVER,
            sharing: 0,
            spare: 0.0,
            unsettled: 0,
        });
        PortId(self.ports.len() - 1)
    }

    /// How long the flows that have ended would have kept a port busy at its full rate.
    pub fn busy_time(&self, port: PortId) -> u64 {
        (self.ports[port.0].carried / self.ports[port.0].capacity) as u64
    }

    /// The part of its capacity that is in use.
    pub fn usage(&self, port: PortId) -> f64 {
        (self.ports[port.0].load / self.ports[port.0].capacity).clamp(0.0, 1.0)
    }

    /// Adds a flow from the first port to the second.
    pub fn add(&mut self, starts_at: u64, ports: [PortId; 2], bytes: f64, owner: T) -> FlowId {
        let id = FlowId(self.flows.insert(Flow {
            ports,
            places: None,
            bytes,
            starts_at,
            left: bytes,
            since: starts_at,
            rate: 0.0,
            ends_at: NEVER,
            sharing: 0,
        }));
        assert_eq!(self.owners.insert(owner), id.0, "both slabs have had the same changes");
        self.timers.insert((starts_at, Timer::Start(id)));
        id
    }

    /// Takes a flow away, whether or not it has ended.
    pub fn remove(&mut self, now: u64, id: FlowId) -> T {
        let flow = self.flows.remove(id.0);
        let Some(places) = flow.places else {
            self.timers.remove(&(flow.starts_at, Timer::Start(id)));
            return self.owners.remove(id.0);
        };
        for (side, port_id) in flow.ports.into_iter().enumerate() {
            let port = &mut self.ports[port_id.0];
            port.flows.swap_remove(places[side]);
            if let Some(moved) = port.flows.get(places[side]) {
                self.flows[moved.0].places.as_mut().expect("it has started")[side] = places[side];
            }
            port.carried += flow.bytes - flow.left_at(now);
            port.load -= flow.rate;
            if port.flows.is_empty() {
                port.load = 0.0;
                port.shortest = f64::INFINITY;
                port.first_end = NEVER;
                port.shared_at = NEVER;
            } else {
                port.shared_at = port.shared_at.min(after_slack(now, port.shortest));
            }
            self.update(port_id);
        }
        self.owners.remove(id.0)
    }

    /// When [`Self::advance`] next has something to do.
    #[inline]
    pub fn next_time(&self) -> u64 {
        self.timers.first().map_or(NEVER, |timer| timer.0)
    }

    /// Does all that is due, and gives the owners of the flows that have ended.
    pub fn advance(&mut self, now: u64) -> Vec<T> {
        let mut ended = Vec::new();
        while self.next_time() <= now.min(NEVER - 1) {
            match self.timers.pop_first().expect("one is due").1 {
                Timer::Start(flow) => self.start(now, flow),
                Timer::Port(port) => {
                    self.ports[port.0].timer = NEVER;
                    if self.ports[port.0].first_end <= now {
                        self.end_flows(now, port, &mut ended);
                    } else {
                        self.share(now, port);
                    }
                }
            }
        }
        ended
    }

    fn start(&mut self, now: u64, id: FlowId) {
        let flow = &mut self.flows[id.0];
        let mut places = [0; 2];
        let mut share = f64::INFINITY;
        for (place, port) in places.iter_mut().zip(flow.ports) {
            let port = &mut self.ports[port.0];
            *place = port.flows.len();
            port.flows.push(id);
            share = share.min(port.capacity / port.flows.len() as f64);
        }
        flow.places = Some(places);
        let is_alone = places == [0, 0];
        if is_alone {
            flow.set_rate(now, share);
            self.ports[flow.ports[1].0].first_end = flow.ends_at;
        }
        let (ports, rate, expected) = (flow.ports, flow.rate, flow.bytes / share);
        for port_id in ports {
            let port = &mut self.ports[port_id.0];
            port.load += rate;
            port.shortest = port.shortest.min(expected);
            if !is_alone {
                port.shared_at = port.shared_at.min(after_slack(now, port.shortest));
            }
            self.update(port_id);
        }
    }

    fn end_flows(&mut self, now: u64, port: PortId, ended: &mut Vec<T>) {
        let mut first_end = NEVER;
        let mut due = Vec::new();
        for &id in &self.ports[port.0].flows {
            match self.flows[id.0].ends_at {
                end if end <= now => due.push(id),
                end => first_end = first_end.min(end),
            }
        }
        self.ports[port.0].first_end = first_end;
        ended.extend(due.into_iter().map(|id| self.remove(now, id)));
        self.update(port);
    }

    /// Follows every change of a port.
    fn update(&mut self, id: PortId) {
        let port = &mut self.ports[id.0];
        let timer = port.first_end.min(port.shared_at);
        if timer != port.timer {
            self.timers.remove(&(port.timer, Timer::Port(id)));
            port.timer = timer;
            if timer < NEVER {
                self.timers.insert((timer, Timer::Port(id)));
            }
        }
        if let Some(changed) = &mut self.changed {
            changed.insert(id);
        }
    }
}

fn after_slack(now: u64, time: f64) -> u64 {
    now.saturating_add((time * SLACK) as u64).min(NEVER - 1)
}
