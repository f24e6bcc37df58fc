//! The dispatcher's queue of collectives. Each runs alone in its turn: after all earlier halves have ended, and before
//! any later one.

use std::cell::LazyCell;
use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, mpsc};

use rdt_core::Result;
use rdt_core::fabric::Fabric;
use rdt_core::id::WorkerId;
use rdt_core::work::CommunicatorId;

use super::admission::Admission;
use super::dispatcher::{Command, Drivers};
use super::driver::Driver;
use super::groups::{Entries, Groups, Job};
use super::paths::Paths;
use crate::transports::Collective;

struct Running {
    turn: u64,
    /// If it connects its communicator, the length of NCCL's log as it began.
    log_start: Option<u64>,
}

pub(super) struct Collectives {
    fabric: Arc<Fabric>,
    entries: Arc<Entries>,
    /// It starts with the first.
    thread: LazyCell<mpsc::Sender<Job>, Box<dyn FnOnce() -> mpsc::Sender<Job>>>,
    /// Each with its turn.
    waiting: VecDeque<(u64, Collective)>,
    running: Option<Running>,
    open: BTreeSet<CommunicatorId>,
}

impl Collectives {
    pub fn new(groups: Groups, fabric: Arc<Fabric>, dispatcher: mpsc::Sender<Command>) -> Self {
        Self {
            fabric,
            entries: groups.entries.clone(),
            thread: LazyCell::new(Box::new(move || groups.start(dispatcher))),
            waiting: VecDeque::new(),
            running: None,
            open: BTreeSet::new(),
        }
    }

    pub fn push(&mut self, turn: u64, collective: Collective) {
        self.waiting.push_back((turn, collective));
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// That of the first which has not ended.
    pub fn turn(&self) -> Option<u64> {
        self.running.as_ref().map(|running| running.turn).or(self.waiting.front().map(|&(turn, _)| turn))
    }

    /// Says whether it was the first one's turn.
    pub fn start_next(&mut self, drivers: &mut Drivers, admission: &Admission, paths: &mut Paths) -> bool {
        let is_due = |(turn, next): &mut (u64, Collective)| {
            self.running.is_none()
                && drivers.values().filter_map(Driver::oldest_turn).all(|other| other > *turn)
                && (self.open.contains(&next.communicator) || admission.make_room_for_group(drivers))
        };
        let Some((turn, collective)) = self.waiting.pop_front_if(is_due) else { return false };
        let log_start = self.open.insert(collective.communicator).then(|| paths.read());
        self.running = Some(Running { turn, log_start });
        self.thread.send(Job::Run(collective)).expect("the thread outlives its sender");
        true
    }

    pub fn end(&mut self, collective: Collective, result: Result<()>, paths: &mut Paths) {
        let running = self.running.take().expect("the thread had it");
        if result.is_err() {
            // NCCL's warnings say why.
            paths.read();
        } else if let Some(since) = running.log_start {
            let (before, after) = collective.part.workers.split_at(collective.part.rank as usize);
            let mut others = after[1..].iter().chain(before).copied();
            let is_near = |&worker: &WorkerId| self.fabric.host(worker) == self.fabric.host(after[0]);
            paths.report_group(others.clone().find(is_near), others.find(|worker| !is_near(worker)), since);
        }
        (collective.end)(result);
    }

    /// Its entry has been marked.
    pub fn close(&mut self, communicator: CommunicatorId) {
        for (turn, collective) in std::mem::take(&mut self.waiting) {
            match self.entries.get(collective.communicator).check_open() {
                Ok(()) => self.waiting.push_back((turn, collective)),
                closed => (collective.end)(closed),
            }
        }
        if self.open.remove(&communicator) {
            self.thread.send(Job::Close(communicator)).expect("the thread outlives its sender");
        }
    }
}
