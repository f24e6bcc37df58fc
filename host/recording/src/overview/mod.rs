//! What a report draws of a timeline. Its memory grows with the workers and with what is under way, but not with the
//! length of the run. Slices are timed as in [`Perfetto`](crate::Perfetto).

mod bins;
mod lanes;
mod links;
mod stragglers;
#[cfg(test)]
mod tests;
mod traffic;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use rdt_core::Result;
use rdt_core::limits::Limit;

pub use self::bins::{Bins, Cell};
use self::lanes::LANES_OF_A_RANK;
pub use self::lanes::{Activity, Busy, Kind, LATER_NODES, LaneKey, Lanes, Track};
pub use self::links::{LinkUse, Links};
pub use self::stragglers::{CallSite, Calls, Incomplete, Lateness, Stragglers};
pub use self::traffic::{Group, Moved, Traffic};
use crate::collectives::{Arrivals, Attendance, Collective};
use crate::entry::{Entry, Tag};
use crate::journal::Begin;
use crate::phases::{Phase, Phases};
use crate::text::shortened;

/// A run with more keeps only each lane's busy time.
pub const MOST_SLICES: u64 = 8000;
/// Later names share one total.
const MOST_NAMES: usize = 256;
const LONGEST_NAME: usize = 80;
const NAMED_ACTORS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Succeeded,
    Failed,
    Unfinished,
}

/// A call, or a piece of device work.
#[derive(Debug)]
pub struct Slice {
    pub lane: usize,
    pub activity: Activity,
    pub name: String,
    pub start: u64,
    pub end: u64,
    pub bytes: u64,
    /// The worker that a transfer came from.
    pub source: Option<u32>,
    /// Of a simulated transfer that has been through its links.
    pub phases: Option<Phases>,
    pub outcome: Outcome,
    /// Of a call of `torch.distributed`.
    pub arrival: Option<Box<Arrival>>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Arrival {
    pub line: String,
    /// The one rank that came last to the collective, and how long after the one before it.
    pub last: Option<(Arc<str>, u64)>,
}

/// Of the slices that have one name.
#[derive(Debug, Default)]
pub struct Total {
    pub count: u64,
    pub unsuccessful: u64,
    pub nanoseconds: f64,
    pub longest: u64,
}

/// A worker, through all its restarts.
#[derive(Debug, Default)]
pub struct Worker {
    pub node: u32,
    /// The names of its first actors.
    pub names: Vec<String>,
    pub actors: u64,
    /// The most bytes that it held within each cell.
    pub memory: Bins<u64>,
    /// Since when it has held how many.
    holding: (u64, u64),
}

#[derive(Debug, Default)]
pub struct Overview {
    /// The latest time of any entry.
    pub end: u64,
    pub lanes: Lanes,
    /// All of them, or none if there were more than [`MOST_SLICES`].
    pub slices: Vec<Slice>,
    pub slice_count: u64,
    /// By name, or `None` for the names that came too late.
    pub totals: [BTreeMap<Option<String>, Total>; 4],
    /// The nanoseconds of all simulated transfers by [`Phase`], as their receivers spent them.
    pub phases: [f64; 4],
    pub traffic: Traffic,
    pub links: Links,
    pub stragglers: Stragglers,
    pub workers: BTreeMap<u32, Worker>,
    /// The worker of each process that has taken another's place.
    pub restarts: BTreeMap<u64, u32>,
    /// When each process was lost.
    pub losses: BTreeMap<u64, u64>,
    actors: HashMap<u64, String>,
    arrivals: Arrivals<LANES_OF_A_RANK>,
    /// Traffic, by sender and receiver, that came before the sender's own first entries told its node.
    early: BTreeMap<(u32, u32), Moved>,
    open: BTreeMap<u64, (Slice, (u64, Track))>,
    /// For each track with open slices: how many, and when its last one ended.
    queues: HashMap<(u64, Track), (u64, u64)>,
}

impl Slice {
    pub fn phases(&self) -> impl Iterator<Item = (Phase, Range<u64>)> {
        self.phases.into_iter().flat_map(|phases| phases.within(self.start, self.end))
    }
}

impl Worker {
    fn hold(&mut self, time: u64, bytes: u64) {
        let (since, held) = self.holding;
        self.memory.cover(since, time, |most, _| *most = held.max(*most));
        self.holding = (time.max(since), bytes);
    }
}

impl Overview {
    /// `None` for the coordinator. The first workers' numbers follow from those of their processes.
    pub fn worker_of(&self, process: u64) -> Option<u32> {
        self.restarts.get(&process).copied().or_else(|| process.checked_sub(1).map(Self::worker_number))
    }

    pub fn node_of(&self, worker: u32) -> u32 {
        self.workers.get(&worker).map_or(0, |worker| worker.node)
    }

    /// The workers of each node that has any.
    pub fn nodes(&self) -> BTreeMap<u32, Vec<u32>> {
        let mut nodes = BTreeMap::<u32, Vec<u32>>::new();
        for (&number, worker) in &self.workers {
            nodes.entry(worker.node).or_default().push(number);
        }
        nodes
    }

    /// Only a forged recording has a number past the limit.
    fn worker_number(index: u64) -> u32 {
        index.min(Limit::Workers.most() - 1) as u32
    }

    fn worker(&mut self, process: u64) -> Option<&mut Worker> {
        self.worker_of(process).map(|worker| self.workers.entry(worker).or_default())
    }

    pub fn add(&mut self, entry: Entry<'_>) -> Result<()> {
        match entry.tag {
            Tag::Process => {
                let (process, index): (u64, Option<u64>) = entry.decode()?;
                if let Some(index) = index
                    && index.saturating_add(1) != process
                {
                    self.restarts.insert(process, Self::worker_number(index));
                }
                self.worker(process);
            }
            Tag::Node => {
                let (process, node): (u64, u32) = entry.decode()?;
                // The first workers go to a node each.
                if u64::from(node) >= Limit::Workers.most() {
                    return Err(entry.malformed(format!("no run has a worker on node {node}")));
                }
                if let Some(worker) = self.worker(process) {
                    worker.node = node;
                }
            }
            Tag::Usage => self.end = self.end.max(self.links.add(entry)?),
            Tag::Moved => {
                let (id, phases) = Phases::decode(entry)?;
                if let Some((slice, _)) = self.open.get_mut(&id) {
                    slice.phases = Some(phases.after(slice.phases));
                }
            }
            Tag::Actor => {
                let (actor, process, name): (u64, u64, &str) = entry.decode()?;
                let name = shortened(name, LONGEST_NAME);
                // An actor that is restarted keeps its name.
                if let Some(worker) = self.worker(process).filter(|worker| !worker.names.contains(&name)) {
                    worker.actors += 1;
                    if worker.names.len() < NAMED_ACTORS {
                        worker.names.push(name.clone());
                    }
                }
                // The arguments of its first call may have been fetched before it came to be.
                self.lanes.names.entry(actor).and_modify(|old| old.clone_from(&name));
                self.actors.insert(actor, name);
            }
            Tag::Leave => drop(self.actors.remove(&entry.decode()?)),
            Tag::Begin => self.begin(entry.decode()?),
            Tag::Finish => {
                let (time, id, succeeded): (u64, u64, bool) = entry.decode()?;
                self.finish(id, time, if succeeded { Outcome::Succeeded } else { Outcome::Failed });
            }
            Tag::Collective => {
                if let Some(collective) = self.arrivals.add(entry, &self.actors)? {
                    self.add_collective(collective);
                }
            }
            Tag::Memory => {
                let (time, process, bytes) = entry.decode()?;
                self.hold(time, process, bytes);
            }
            Tag::Loss => {
                let (time, process) = entry.decode()?;
                self.losses.insert(process, time);
                self.hold(time, process, 0);
            }
            _ => {}
        }
        Ok(())
    }

    fn hold(&mut self, time: u64, process: u64, bytes: u64) {
        self.end = self.end.max(time);
        if let Some(worker) = self.worker(process) {
            worker.hold(time, bytes);
        }
    }

    fn begin(&mut self, (start, id, process, (kind, actor, peer, number), name, bytes, source): Begin<'_>) {
        self.end = self.end.max(start);
        let track = Track { owner: actor.ok_or(peer), kind: Kind::named(kind), number };
        let activity = match track.kind {
            Kind::Calls => Activity::Call,
            Kind::SendsTo | Kind::Collectives => Activity::Transfer,
            _ if source.is_some() => Activity::Transfer,
            _ => Activity::Work,
        };
        let owner = actor.and_then(|actor| self.actors.get(&actor)).map(String::as_str);
        let node = self.worker_of(process).map_or(0, |worker| self.node_of(worker));
        let lane = self.lanes.lane_for((process, node), &track, activity, owner);
        let name = shortened(name, LONGEST_NAME);
        let source = source.and_then(|(process, _)| self.worker_of(process));
        let outcome = Outcome::Unfinished;
        let slice =
            Slice { lane, activity, name, start, end: start, bytes, source, phases: None, outcome, arrival: None };
        self.queues.entry((process, track.clone())).or_default().0 += 1;
        self.open.insert(id, (slice, (process, track)));
    }

    fn finish(&mut self, id: u64, time: u64, outcome: Outcome) {
        self.end = self.end.max(time);
        let Some((slice, track)) = self.open.remove(&id) else { return };
        let (waiting, free_at) = self.queues.get_mut(&track).expect("an open slice is in its track's queue");
        let start = slice.start.max(*free_at);
        let slice = Slice { start, end: time.max(start), outcome, ..slice };
        *waiting -= 1;
        *free_at = slice.end;
        if *waiting == 0 {
            self.queues.remove(&track);
        }
        if let (Some(from), Some(to), Outcome::Succeeded) = (slice.source, self.worker_of(track.0), outcome) {
            let moved = Moved { transfers: 1, bytes: slice.bytes };
            if self.workers.contains_key(&from) {
                self.add_traffic(from, to, moved);
            } else {
                self.early.entry((from, to)).or_default().add(moved);
            }
        }
        if track.1.kind != Kind::SendsTo {
            for (phase, time) in slice.phases() {
                self.phases[phase as usize] += (time.end - time.start) as f64;
            }
        }
        self.keep(slice);
    }

    fn add_collective(&mut self, collective: Collective) {
        self.stragglers.add(&collective);
        let last = collective.last().and_then(|last| Some((last.rank?, last.by)));
        let is_incomplete = matches!(collective.attendance, Attendance::Missing(_));
        for part in collective.parts {
            let activity = Activity::Distributed;
            let track = Track { owner: Ok(part.actor), kind: Kind::Distributed, number: part.lane as u64 };
            let node = self.worker_of(part.process).map_or(0, |worker| self.node_of(worker));
            let lane = self.lanes.lane_for((part.process, node), &track, activity, Some(&part.rank));
            self.end = self.end.max(part.end);
            self.keep(Slice {
                lane,
                activity,
                name: shortened(&part.name, LONGEST_NAME),
                start: part.drawn_from,
                end: part.end.max(part.drawn_from),
                bytes: part.bytes,
                source: None,
                phases: None,
                outcome: if is_incomplete || !part.has_ended { Outcome::Unfinished } else { Outcome::Succeeded },
                arrival: Some(Box::new(Arrival { line: part.site, last: last.clone() })),
            });
        }
    }

    fn keep(&mut self, slice: Slice) {
        self.count(&slice);
        if self.slice_count <= MOST_SLICES {
            self.slices.push(slice);
        } else {
            self.slices = Vec::new();
        }
    }

    fn add_traffic(&mut self, from: u32, to: u32, moved: Moved) {
        // So each group has a member, even if a process was lost with all its entries.
        let [from, to] = [from, to].map(|it| self.traffic.group_of(self.workers.entry(it).or_default().node, it));
        self.traffic.add(from, to, moved);
    }

    fn count(&mut self, slice: &Slice) {
        let &Slice { lane, activity, ref name, start, end, outcome, .. } = slice;
        self.slice_count += 1;
        let busy = &mut self.lanes.busy[lane];
        // Work that took no time is still to be seen.
        busy.cover(start, end, |cell, time| cell.time[activity as usize] += time.max(1) as f64);
        for (phase, time) in slice.phases() {
            busy.cover(time.start, time.end, |cell, time| cell.phases[phase as usize] += time as f64);
        }
        if outcome != Outcome::Succeeded {
            busy.cover(end, end, |cell, _| cell.failed = true);
        }
        let totals = &mut self.totals[activity as usize];
        let name = Some(name.clone());
        let has_room = totals.len() < MOST_NAMES || totals.contains_key(&name);
        let total = totals.entry(name.filter(|_| has_room)).or_default();
        total.count += 1;
        total.unsuccessful += u64::from(outcome != Outcome::Succeeded);
        total.nanoseconds += (end - start) as f64;
        total.longest = total.longest.max(end - start);
    }

    /// What never ended lasts until its process was lost, or to the end of the run.
    pub fn close(mut self) -> Self {
        for collective in std::mem::take(&mut self.arrivals).close() {
            self.add_collective(collective);
        }
        let end = self.end;
        for (id, process) in Vec::from_iter(self.open.iter().map(|(&id, (_, track))| (id, track.0))) {
            self.finish(id, self.losses.get(&process).copied().unwrap_or(end), Outcome::Unfinished);
        }
        for ((from, to), moved) in std::mem::take(&mut self.early) {
            self.add_traffic(from, to, moved);
        }
        for worker in self.workers.values_mut() {
            worker.hold(end, 0);
        }
        self.links.close(end);
        self
    }
}
