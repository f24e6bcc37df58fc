//! Flows of bytes that share ports fairly. A port is one direction of a link, and a flow goes through two.
//!
//! Rates are worked out for all the flows that are connected by ports, which in an all-to-all is every one. So that this
//! does not happen at each start and end, it is put off by a small part of the time that the flows at that port take.

mod sharing;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use slab::Slab;

use self::sharing::Sharing;
use crate::event_queue::NEVER;

/// The part of a flow's time for which it may have an outdated rate, at its start and at each end of another.
const SLACK: f64 = 1.0 / 128.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PortId(pub usize);

/// It may be given to another flow once this one has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FlowId(usize);

/// It only sends, or only receives. Rates are in bytes a nanosecond.
#[derive(Debug)]
struct Port {
    capacity: f64,
    /// The other port of each of its flows.
    peers: Vec<PortId>,
    /// Those flows, in the same order, if it is their receiver. A sharing thus reads them from end to end.
    flows: Vec<Flow>,
    /// The sum of their rates.
    load: f64,
    carried: f64,
    /// The least time that any of its flows is expected to take in all.
    shortest: f64,
    /// When the first of `flows` ends.
    first_end: u64,
    /// When its rates are next to be worked out.
    shared_at: u64,
    /// The earlier of those two, as it is among the timers.
    timer: u64,
}

/// Its times are nanoseconds with fractions.
#[derive(Debug)]
struct Flow {
    id: FlowId,
    start: f64,
    /// So many bytes were left at `since`.
    left: f64,
    since: f64,
    rate: f64,
    end: f64,
}

/// What a sharing need not read of a flow.
#[derive(Debug)]
struct Booking<T> {
    ports: [PortId; 2],
    bytes: f64,
    owner: T,
}

/// Each flow has an owner, which is given back at its end.
#[derive(Debug)]
pub(crate) struct Network<T> {
    ports: Vec<Port>,
    bookings: Slab<Booking<T>>,
    timers: BTreeSet<(u64, PortId)>,
    sharing: Sharing,
    /// If they are wanted: the ports whose load has changed.
    pub changed: Option<BTreeSet<PortId>>,
}

impl Flow {
    fn left_at(&self, now: f64) -> f64 {
        (self.left - self.rate * (now - self.since)).max(0.0)
    }

    fn set_rate(&mut self, now: f64, rate: f64) {
        self.left = self.left_at(now);
        self.since = now;
        self.rate = rate;
        self.end = now + self.left / rate;
    }
}

impl<T> Network<T> {
    pub fn new() -> Self {
        let timers = BTreeSet::new();
        Self { ports: Vec::new(), bookings: Slab::new(), timers, sharing: Sharing::default(), changed: None }
    }

    pub fn add_port(&mut self, capacity: f64) -> PortId {
        self.ports.push(Port {
            capacity,
            peers: Vec::new(),
            flows: Vec::new(),
            load: 0.0,
            carried: 0.0,
            shortest: f64::INFINITY,
            first_end: NEVER,
            shared_at: NEVER,
            timer: NEVER,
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

    /// Starts a flow. Unless it has both ports to itself, it waits for their next sharing.
    pub fn add(&mut self, now: u64, [sender, receiver]: [PortId; 2], bytes: f64, owner: T) -> FlowId {
        let id = FlowId(self.bookings.insert(Booking { ports: [sender, receiver], bytes, owner }));
        self.ports[sender.0].peers.push(receiver);
        self.ports[receiver.0].peers.push(sender);
        let ends = [sender, receiver].map(|port| &self.ports[port.0]);
        let is_alone = ends.iter().all(|port| port.peers.len() == 1);
        let share = ends.iter().map(|port| port.capacity / port.peers.len() as f64).fold(f64::INFINITY, f64::min);
        let start = now as f64;
        let mut flow = Flow { id, start, left: bytes, since: start, rate: 0.0, end: f64::INFINITY };
        if is_alone {
            flow.set_rate(start, share);
            self.ports[receiver.0].first_end = whole(flow.end);
        }
        for id in [sender, receiver] {
            let port = &mut self.ports[id.0];
            port.load += flow.rate;
            port.shortest = port.shortest.min(bytes / share);
            if !is_alone {
                port.shared_at = port.shared_at.min(after_slack(now, port.shortest));
            }
            self.update(id);
        }
        self.ports[receiver.0].flows.push(flow);
        id
    }

    pub fn flows(&self) -> impl Iterator<Item = (FlowId, &T)> {
        self.bookings.iter().map(|(key, booking)| (FlowId(key), &booking.owner))
    }

    /// Takes a flow away before its end.
    pub fn remove(&mut self, now: u64, id: FlowId) -> T {
        let receiver = self.bookings[id.0].ports[1];
        let place = self.ports[receiver.0].flows.iter().position(|flow| flow.id == id);
        self.remove_at(now, receiver, place.expect("a flow is at its receiver"))
    }

    fn remove_at(&mut self, now: u64, receiver: PortId, place: usize) -> T {
        let flow = self.ports[receiver.0].flows.swap_remove(place);
        let sender = self.ports[receiver.0].peers.swap_remove(place);
        let peers = &mut self.ports[sender.0].peers;
        peers.swap_remove(peers.iter().position(|&peer| peer == receiver).expect("each is a peer of the other"));
        let Booking { bytes, owner, .. } = self.bookings.remove(flow.id.0);
        for id in [sender, receiver] {
            let port = &mut self.ports[id.0];
            port.carried += bytes - flow.left_at(now as f64);
            port.load -= flow.rate;
            if port.peers.is_empty() {
                port.forget_rates();
            } else {
                port.shared_at = port.shared_at.min(after_slack(now, port.shortest));
            }
            self.update(id);
        }
        owner
    }

    /// When [`Self::advance`] next has something to do.
    #[inline]
    pub fn next_time(&self) -> u64 {
        self.timers.first().map_or(NEVER, |timer| timer.0)
    }

    /// Does all that is due, and gives the owners of the flows that have ended.
    pub fn advance(&mut self, now: u64) -> Vec<T> {
        let mut ended = Vec::new();
        while let Some(&(_, port)) = self.timers.first().filter(|timer| timer.0 <= now) {
            if self.ports[port.0].first_end <= now {
                self.end_flows(now, port, &mut ended);
            } else {
                self.share(now, port);
            }
        }
        ended
    }

    fn end_flows(&mut self, now: u64, port: PortId, ended: &mut Vec<T>) {
        let mut first_end = f64::INFINITY;
        for place in (0..self.ports[port.0].flows.len()).rev() {
            let end = self.ports[port.0].flows[place].end;
            if end <= now as f64 {
                ended.push(self.remove_at(now, port, place));
            } else {
                first_end = first_end.min(end);
            }
        }
        self.ports[port.0].first_end = whole(first_end);
        self.update(port);
    }

    /// Follows every change of a port.
    fn update(&mut self, id: PortId) {
        let port = &mut self.ports[id.0];
        let timer = port.first_end.min(port.shared_at);
        if timer != port.timer {
            self.timers.remove(&(port.timer, id));
            port.timer = timer;
            if timer < NEVER {
                self.timers.insert((timer, id));
            }
        }
        if let Some(changed) = &mut self.changed {
            changed.insert(id);
        }
    }
}

impl Port {
    fn forget_rates(&mut self) {
        self.load = 0.0;
        self.shortest = f64::INFINITY;
        self.first_end = NEVER;
        self.shared_at = NEVER;
    }
}

/// The clock's first time that is not before this one.
fn whole(time: f64) -> u64 {
    (time.ceil() as u64).min(NEVER)
}

fn after_slack(now: u64, time: f64) -> u64 {
    now.saturating_add((time * SLACK) as u64).min(NEVER - 1)
}
