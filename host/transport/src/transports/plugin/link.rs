//! A worker's transfers with one peer, from their turn to their end.
//!
//! One question to the peer serves three purposes. Its answer has the peer's address. It shows that the peer lived after
//! the plugin failed a transfer, so that a death is `peer-lost` whatever the plugin calls it. And it shows that the
//! plugin, and not a frozen peer, is what holds a transfer up.

use std::collections::{BTreeMap, VecDeque};
use std::net::IpAddr;

use rdt_core::id::WorkerId;
use rdt_core::tensor::CopyPlans;
use rdt_core::{Error, Result};
use serde::{Deserialize, Serialize};

use super::Plugin;
use super::api::{Api, Lent, Operation};
use super::batches::Batches;
use crate::net::rpc::was_aborted;

/// The most batches that the plugin has at a time. Both ends give theirs in one order, so the oldest can always end.
const WINDOW: usize = 32;
/// A batch's id has its peer's serial number above this many bits, and its own number in them.
const NUMBER_BITS: u32 = 48;

pub(super) fn peer_of_batch(id: u64) -> usize {
    (id >> NUMBER_BITS) as usize
}

/// A worker's answer to a peer.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Status {
    pub exposed: u64,
    pub address: Vec<u8>,
    /// How many batches with that peer its plugin has been given.
    pub started: u64,
}

/// One of the host's transfers, or its half of one.
pub(super) struct Job {
    operation: Operation,
    /// How far it reaches into this worker's pool, and into the peer's.
    pub own_reach: u64,
    peer_reach: u64,
    batches: Batches,
    in_flight: usize,
    /// The plugin's first error, and the number of the first question that is asked after it.
    failure: Option<(String, u64)>,
    is_cancelled: bool,
    end: Box<dyn FnOnce(Result<()>) + Send>,
}

impl Job {
    pub fn new(operation: Operation, copy_plans: CopyPlans, end: Box<dyn FnOnce(Result<()>) + Send>) -> Self {
        let (from, to) = copy_plans.reach();
        let (own_reach, peer_reach) = if operation == Operation::Send { (from, to) } else { (to, from) };
        let batches = Batches::of(copy_plans);
        Self { operation, own_reach, peer_reach, batches, in_flight: 0, failure: None, is_cancelled: false, end }
    }
}

pub(super) struct Link {
    pub peer: WorkerId,
    plugin: &'static Plugin,
    jobs: BTreeMap<u64, Job>,
    /// The jobs with batches yet to start, in their order.
    queue: VecDeque<u64>,
    /// The batches that the plugin has, by their numbers, with their jobs.
    in_flight: BTreeMap<u64, (u64, Lent)>,
    pub started: u64,
    /// How much of the peer's pool the address that the plugin has is for.
    connected: u64,
    /// Why the plugin could not connect. It is to blame only if the peer answers once more.
    refusal: Option<String>,
    wants_answer: bool,
    asked: u64,
    answered: u64,
    /// A tick has passed since the last answer, and no batch has ended.
    is_late: bool,
    /// The ticks in a row for which the plugin could have ended a batch, and has not.
    pub idle_ticks: u32,
    /// With this, every job fails.
    pub loss: Option<Error>,
}

impl Link {
    pub fn new(peer: WorkerId, plugin: &'static Plugin) -> Self {
        Self {
            peer,
            plugin,
            jobs: BTreeMap::new(),
            queue: VecDeque::new(),
            in_flight: BTreeMap::new(),
            started: 0,
            connected: 0,
            refusal: None,
            wants_answer: false,
            asked: 0,
            answered: 0,
            is_late: false,
            idle_ticks: 0,
            loss: None,
        }
    }

    fn id_of(&self, number: u64) -> u64 {
        (self.peer.serial() as u64) << NUMBER_BITS | number
    }

    pub fn push(&mut self, key: u64, job: Job) {
        if let Some(loss) = &self.loss {
            return (job.end)(Err(loss.clone()));
        }
        if job.batches.is_empty() {
            return (job.end)(Ok(()));
        }
        self.jobs.insert(key, job);
        self.queue.push_back(key);
    }

    /// Gives the plugin the batches whose turn has come.
    pub fn start_batches(&mut self, api: &Api) {
        while let Some(&key) = self.queue.front()
            && self.in_flight.len() < WINDOW
        {
            let id = self.id_of(self.started);
            let job = self.jobs.get_mut(&key).expect("a queued job has not ended");
            if job.peer_reach > self.connected {
                self.wants_answer |= self.asked == self.answered;
                return;
            }
            let lent = api.start(job.operation, id, self.peer, job.batches.take());
            self.in_flight.insert(self.started, (key, lent));
            self.started += 1;
            job.in_flight += 1;
            if job.batches.is_empty() {
                self.queue.pop_front();
            }
        }
    }

    /// Whether the caller is to ask the peer now. There is one question at a time.
    pub fn take_question(&mut self) -> bool {
        let is_due = self.wants_answer && self.asked == self.answered && self.loss.is_none();
        if is_due {
            self.wants_answer = false;
            self.asked += 1;
        }
        is_due
    }

    /// An error is one that the plugin cannot go on from.
    pub fn handle_answer(&mut self, api: &Api, ip: IpAddr, status: &Status) -> Result<(), String> {
        self.answered += 1;
        if let Some(cause) = self.refusal.take() {
            return Err(format!("could not connect to {}: {cause}", self.peer));
        }
        if status.exposed > self.connected {
            match api.connect(self.peer, ip, &status.address) {
                Ok(()) => self.connected = status.exposed,
                Err(cause) => {
                    self.refusal = Some(cause);
                    self.wants_answer = true;
                }
            }
        }
        let has_partner = |oldest: &u64| !self.plugin.spec.two_sided || *oldest < status.started;
        if std::mem::take(&mut self.is_late) && self.in_flight.keys().next().is_some_and(has_partner) {
            self.idle_ticks += 1;
        }
        for key in Vec::from_iter(self.jobs.iter().filter(|(_, job)| job.failure.is_some()).map(|(&key, _)| key)) {
            self.settle(key);
        }
        Ok(())
    }

    pub fn handle_tick(&mut self) {
        if self.in_flight.is_empty() {
            return;
        }
        if self.loss.is_some() {
            self.idle_ticks += 1;
        } else {
            self.is_late = true;
            self.wants_answer = true;
        }
    }

    /// Returns whether the plugin had such a batch.
    pub fn handle_done(&mut self, id: u64, error: Option<String>) -> bool {
        let Some((key, _)) = self.in_flight.remove(&(id % (1 << NUMBER_BITS))) else { return false };
        self.idle_ticks = 0;
        self.is_late = false;
        let job = self.jobs.get_mut(&key).expect("a job outlasts its batches");
        job.in_flight -= 1;
        // The rest of its batches still run, or the two ends of a two-sided one would fall out of step.
        if let Some(cause) = error.filter(|_| job.failure.is_none()) {
            job.failure = Some((cause, self.asked + 1));
            self.wants_answer |= !job.is_cancelled;
        }
        self.settle(key);
        true
    }

    /// For a read, which may have ended.
    pub fn cancel(&mut self, api: &Api, key: u64) {
        let Some(job) = self.jobs.get_mut(&key) else { return };
        job.is_cancelled = true;
        self.queue.retain(|&queued| queued != key);
        for (&number, _) in self.in_flight.iter().filter(|(_, (owner, _))| *owner == key && self.loss.is_none()) {
            api.cancel(self.peer, self.id_of(number));
        }
        self.settle(key);
    }

    /// There is no `api` if the plugin is not open.
    pub fn lose(&mut self, api: Option<&Api>, loss: Error) {
        if self.loss.is_some() {
            return;
        }
        self.loss = Some(loss);
        self.idle_ticks = 0;
        self.queue.clear();
        if let Some(api) = api {
            api.disconnect(self.peer);
        }
        for key in Vec::from_iter(self.jobs.keys().copied()) {
            self.settle(key);
        }
    }

    /// Ends a job if it touches no memory any more (rule 4), and its outcome is known.
    fn settle(&mut self, key: u64) {
        let job = &self.jobs[&key];
        if job.in_flight > 0 {
            return;
        }
        let has_run = job.batches.is_empty();
        let outcome = match (&job.failure, &self.loss) {
            (None, _) if has_run => Ok(()),
            (_, Some(loss)) => Err(loss.clone()),
            _ if job.is_cancelled => Err(was_aborted()),
            (Some((cause, question)), None) if has_run && *question <= self.answered => {
                Err(self.plugin.error(format_args!("failed a {} with {}: {cause}", job.operation.name(), self.peer)))
            }
            _ => return,
        };
        let job = self.jobs.remove(&key).expect("it was just read");
        (job.end)(outcome);
    }
}
