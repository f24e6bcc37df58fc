//! The actions that wait to be carried out, and the count of what each living worker has been sent.
//!
//! A worker that has said that it is idle stays so until it gets a message. So if every worker has said so after
//! all that it was sent, by the coordinator and by each peer, nothing can happen any more.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use super::Action;
use crate::id::WorkerId;
use crate::message::{Death, ToWorker};
use crate::trace::Probe;

#[derive(Debug, Default)]
struct Destination {
    sent: u64,
    idle: bool,
    /// How many of the deaths it has been sent.
    deaths_sent: usize,
    /// What it had sent to each peer and handled from it, when it was last idle.
    exchanged: BTreeMap<WorkerId, [u64; 2]>,
}

#[derive(Debug, Default)]
pub(super) struct Outbox {
    pub actions: VecDeque<Action>,
    pub traced: bool,
    destinations: BTreeMap<WorkerId, Destination>,
    idle: usize,
    /// A worker gets the new ones ahead of its next message.
    pub deaths: Vec<Death>,
}

impl Outbox {
    pub fn open(&mut self, worker: WorkerId) {
        self.destinations.insert(worker, Destination::default());
    }

    /// Returns whether the link was open.
    pub fn close(&mut self, worker: WorkerId) -> bool {
        self.destinations.remove(&worker).inspect(|destination| self.idle -= usize::from(destination.idle)).is_some()
    }

    pub fn is_open(&self, worker: WorkerId) -> bool {
        self.destinations.contains_key(&worker)
    }

    pub fn workers(&self) -> impl Iterator<Item = WorkerId> {
        self.destinations.keys().copied()
    }

    /// A message to a lost worker is dropped.
    pub fn send(&mut self, to: WorkerId, message: ToWorker) {
        self.send_deaths(to);
        self.push(to, message);
    }

    pub fn send_deaths(&mut self, to: WorkerId) {
        if self.deaths.is_empty() {
            return;
        }
        let Some(destination) = self.destinations.get_mut(&to) else { return };
        let news = &self.deaths[core::mem::replace(&mut destination.deaths_sent, self.deaths.len())..];
        if !news.is_empty() {
            self.push(to, ToWorker::Deaths(news.to_vec()));
        }
    }

    fn push(&mut self, to: WorkerId, message: ToWorker) {
        let Some(destination) = self.destinations.get_mut(&to) else { return };
        destination.sent += 1;
        self.idle -= usize::from(core::mem::take(&mut destination.idle));
        self.actions.push_back(Action::Send(to, message));
    }

    /// Sends a message to every worker but `except`.
    pub fn broadcast(&mut self, except: Option<WorkerId>, message: impl Fn() -> ToWorker) {
        for to in Vec::from_iter(self.workers().filter(|&to| Some(to) != except)) {
            self.send(to, message());
        }
    }

    pub fn note_idle(&mut self, worker: WorkerId, seen: u64, exchanged: Vec<(WorkerId, [u64; 2])>) {
        let Some(destination) = self.destinations.get_mut(&worker).filter(|destination| destination.sent == seen)
        else {
            return self.probe(Probe::IdleCrossedMessage);
        };
        destination.exchanged = exchanged.into_iter().collect();
        self.idle += usize::from(!core::mem::replace(&mut destination.idle, true));
    }

    pub fn all_idle(&self) -> bool {
        let agree = |worker: &WorkerId, peer, &[sent, handled]: &[u64; 2]| {
            self.destinations.get(peer).and_then(|destination| destination.exchanged.get(worker))
                == Some(&[handled, sent])
        };
        self.idle == self.destinations.len()
            && self
                .destinations
                .iter()
                .all(|(worker, destination)| destination.exchanged.iter().all(|(peer, it)| agree(worker, peer, it)))
    }

    pub fn probe(&mut self, probe: Probe) {
        if self.traced {
            self.actions.push_back(Action::Probe(probe));
        }
    }
}
