//! The queue of events, in virtual time.
//!
//! Each source has at most one event pending, and no two events happen in the same nanosecond. So however a style
//! orders them, the run is fully described by how late each event was, and replays from that.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rand::RngExt;
use rdt_core::id::{ActorId, WorkerId};
use rdt_core::work::{StreamId, TransportId};
use rustc_hash::FxHashMap;

use crate::chooser::{Chooser, Style, spread};
use crate::schedule::{Choice, Site};

/// A time past this, about 146 years, never comes.
pub(crate) const NEVER: u64 = 1 << 62;
/// How many of the earliest events compete by priority.
const CONTENDERS: usize = 24;

/// A source of events, which come in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum EventSource {
    /// The messages from a worker to the coordinator.
    ToCoordinator(WorkerId),
    ToWorker(WorkerId),
    /// The messages from the first worker to the second.
    ToPeer(WorkerId, WorkerId),
    Guest(WorkerId, ActorId),
    Stream(WorkerId, StreamId),
    /// The first worker's end of a two-sided transport to the second.
    Pair(WorkerId, WorkerId, TransportId),
    Timers(WorkerId),
    /// The coordinator's notice that a process has ended.
    Reaper(WorkerId),
    /// The time at which a silent worker may reach the stall or the fence timeout.
    Silence,
    Thaw(WorkerId),
    IdleTimeout,
    /// The coordinator's notice that a node's connection has closed.
    Outage(u32),
    /// The end of a node's partition.
    Heal(u32),
    /// The next expiry of a lease, or the next eviction.
    Leases,
}

pub(crate) fn site(about: impl Hash) -> Site {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(about) >> 24
}

#[derive(Debug)]
struct Slot {
    event_source: EventSource,
    /// The site of its latest event.
    site: Site,
    priority: i64,
    pending: Option<(u64, u64)>,
}

#[derive(Debug)]
pub(crate) struct EventQueue {
    pub chooser: Chooser,
    /// Shared with the guests' clocks.
    pub clock: Arc<AtomicU64>,
    longest_delay: u64,
    slots: Vec<Slot>,
    places: FxHashMap<EventSource, usize>,
    /// By time, then by order of arrival.
    events: BTreeMap<(u64, u64), usize>,
    arrivals: u64,
    lowest_priority: i64,
}

impl EventQueue {
    pub fn new(chooser: Chooser, longest_delay: u64) -> Self {
        Self {
            chooser,
            clock: Arc::default(),
            longest_delay,
            slots: Vec::new(),
            places: FxHashMap::default(),
            events: BTreeMap::new(),
            arrivals: 0,
            lowest_priority: 0,
        }
    }

    pub fn now(&self) -> u64 {
        self.clock.load(Ordering::Relaxed)
    }

    /// Sets a source's next event, in place of any that it has. Returns how long it is held up.
    pub fn schedule(&mut self, event_source: EventSource, at: u64) -> u64 {
        let place = *self.places.entry(event_source).or_insert_with(|| {
            let priority = self.chooser.random.random_range(1..i64::MAX);
            self.slots.push(Slot { event_source, site: site(event_source), priority, pending: None });
            self.slots.len() - 1
        });
        self.withdraw(place);
        if at >= NEVER {
            return 0;
        }
        self.slots[place].site += 1;
        let site = self.slots[place].site;
        let chooser = &mut self.chooser;
        let mut delay = chooser.vary(Choice::Late, site, |random, style| match style {
            Style::Random { chance, most } if random.random_bool(chance) => spread(random, 256..=most),
            _ => 0,
        });
        let mut hold = |fault, lengths| delay = delay.saturating_add(chooser.fault(fault, site, lengths).unwrap_or(0));
        if let EventSource::ToCoordinator(_)
        | EventSource::ToWorker(_)
        | EventSource::ToPeer(..)
        | EventSource::Pair(..)
        | EventSource::Stream(_, StreamId::Link(..) | StreamId::Transfer(_)) = event_source
        {
            hold(Choice::Reorder, 10_000..=10_000_000);
        }
        if let EventSource::ToCoordinator(_)
        | EventSource::ToWorker(_)
        | EventSource::ToPeer(..)
        | EventSource::Stream(..)
        | EventSource::Pair(..)
        | EventSource::Guest(..)
        | EventSource::Reaper(_) = event_source
        {
            hold(Choice::Delay, 1_000_000..=self.longest_delay);
        }
        self.arrivals += 1;
        let key = (at.max(self.now()).saturating_add(delay).min(NEVER), self.arrivals);
        self.slots[place].pending = Some(key);
        self.events.insert(key, place);
        delay
    }

    pub fn cancel(&mut self, event_source: EventSource) {
        if let Some(&place) = self.places.get(&event_source) {
            self.withdraw(place);
        }
    }

    /// Takes back every event, so that each that was being overtaken is on record as late.
    pub fn close(&mut self) {
        for place in 0..self.slots.len() {
            self.withdraw(place);
        }
    }

    fn withdraw(&mut self, place: usize) {
        let Some(key) = self.slots[place].pending.take() else { return };
        self.events.remove(&key);
        if let Style::Priorities { .. } = self.chooser.style {
            self.chooser.record(Choice::Late, self.slots[place].site, (self.now() + 1).saturating_sub(key.0));
        }
    }

    /// Moves the clock to the next event. Returns its source, and its site for further decisions.
    pub fn next(&mut self) -> Option<(EventSource, Site)> {
        let (&(earliest, _), &(mut place)) = self.events.first_key_value()?;
        let now = self.now();
        if let Style::Priorities { window, change } = self.chooser.style
            && now < earliest + window
        {
            let contenders = self.events.range(..(earliest + window, 0)).take(CONTENDERS).map(|(_, &place)| place);
            place = contenders.max_by_key(|&place| self.slots[place].priority).expect("the earliest contends");
            if self.chooser.random.random_bool(change) {
                self.lowest_priority -= 1;
                self.slots[place].priority = self.lowest_priority;
            }
        }
        let Slot { event_source, site, pending, .. } = &mut self.slots[place];
        let key = pending.take().expect("an event is its slot's");
        self.events.remove(&key);
        let time = key.0.max(now + 1);
        if let Style::Priorities { .. } = self.chooser.style {
            self.chooser.record(Choice::Late, *site, time - key.0);
        }
        self.clock.store(time, Ordering::Relaxed);
        self.chooser.count_step();
        Some((*event_source, *site))
    }
}
