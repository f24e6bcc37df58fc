//! The manual level. It shares the pools, ops and transfers of the managed one, and none of its tensors.
//!
//! Memory is kept for as long as any work could touch it, whatever the guest does. The checks only decide what is
//! refused and reported, so a defect that they missed could still harm no other actor.

mod allocations;
mod api;
mod channels;
mod checking;
mod full_device;
mod launches;
mod loans;
mod marks;
mod narration;
mod remote_access;
mod signals;
mod speculation;
mod streams;
mod waits;

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

pub use api::Remote;
pub(super) use waits::StreamWait;

use super::Worker;
use super::value::Value;
use crate::id::{ActorId, BufferId, OpId, PlanId, StreamKey, TransferId, WorkerId};
use crate::id_map::IdMap;
use crate::limits::Limit;
use crate::message::peer::RemoteAccess;
use crate::order::{Clock, Defect, Operation, Site, StepId, Verb};
use crate::report::Report;
use crate::{Error, Result, refuse};

#[derive(Debug, Default)]
pub(super) struct Manual {
    /// Of the living actors that have used this level.
    actors: BTreeMap<ActorId, ActorData>,
    /// By the buffer that each began with.
    allocations: IdMap<BufferId, allocations::Allocation>,
    streams: BTreeMap<StreamKey, streams::Stream>,
    /// Streams that may be able to move on.
    dirty: Vec<StreamKey>,
    full_device: full_device::FullDevice,
    /// By this worker's actor, then its peer.
    channels: BTreeMap<(ActorId, ActorId), channels::Channel>,
    loans: IdMap<TransferId, loans::Lent>,
    /// What each launch of a committed plan reads and writes.
    plans: BTreeMap<PlanId, Vec<allocations::Access>>,
    exposures: remote_access::Exposures,
    /// Peers' writes that are landing in exposed memory.
    writes: BTreeMap<TransferId, remote_access::RemoteWrite>,
    /// Remote accesses that wait for a lost writer's last bytes.
    deferred: Vec<(WorkerId, RemoteAccess)>,
    /// The bytes here that speculative reads have brought.
    marks: marks::Marks,
    /// The speculative reads of memory that was exposed here.
    speculations: BTreeMap<StepId, speculation::Speculation>,
}

#[derive(Debug, Default)]
struct ActorData {
    sites: Vec<Arc<Site>>,
    /// Streams that have ended, with their last steps. Taking up their keys again keeps clocks small.
    retired: VecDeque<(StreamKey, u64)>,
    streams: u64,
    notifications: VecDeque<(Arc<Value>, Clock)>,
    /// The ops that wait for a notification, oldest first.
    listeners: BTreeSet<OpId>,
    signals: BTreeMap<u64, signals::Signal>,
}

impl Manual {
    /// The actor must be alive.
    fn of_actor(&mut self, actor: ActorId) -> &mut ActorData {
        self.actors.entry(actor).or_default()
    }

    fn sites(&self, actor: ActorId) -> &[Arc<Site>] {
        self.actors.get(&actor).map_or(&[], |data| &data.sites)
    }

    /// Whether any stream or loan has yet to end, or a peer has yet to judge a speculative read.
    pub fn is_busy(&self) -> bool {
        !self.streams.is_empty() || !self.loans.is_empty() || self.marks.awaits_answers()
    }

    pub fn mark_dirty(&mut self, streams: &[StreamKey]) {
        self.dirty.extend(streams);
    }

    pub fn has_dirty_streams(&self) -> bool {
        !self.dirty.is_empty()
    }

    pub fn stop_listening(&mut self, actor: ActorId, op: OpId) {
        if let Some(data) = self.actors.get_mut(&actor) {
            data.listeners.remove(&op);
        }
    }

    pub fn leftovers(&self) -> usize {
        let transfers = self.plans.len() + self.loans.len() + self.writes.len() + self.deferred.len();
        let speculative = self.marks.len() + self.speculations.len();
        self.actors.len() + self.allocations.len() + self.streams.len() + self.channels.len() + transfers + speculative
    }
}

impl Worker {
    pub fn name_site(&mut self, actor: ActorId, place: String) -> Result<u32> {
        self.config.limits.check(Limit::NameBytes, "bytes of name", place.len())?;
        self.config.limits.check(Limit::Sites, "sites in one actor", self.manual.sites(actor).len() + 1)?;
        let site = Site { actor, name: self.address(actor).name.clone(), place: place.into() };
        let sites = &mut self.manual.of_actor(actor).sites;
        sites.push(site.into());
        Ok(sites.len() as u32)
    }

    /// The site of this number, or with 0 the call that is running.
    pub(super) fn site(&self, actor: ActorId, number: u32) -> Result<Arc<Site>> {
        if number == 0 {
            let call = self.calls.running(actor).map_or("", |running| running.call.label());
            let name = self.address(actor).name.clone();
            return Ok(Arc::new(Site { actor, name, place: format!("in {call}").into() }));
        }
        match self.manual.sites(actor).get(number as usize - 1) {
            Some(named) => Ok(named.clone()),
            None => refuse!(Invalid, "site {number} has not been named"),
        }
    }

    /// Something that the guest does at a site. A stream gives it its number.
    fn operation(&self, actor: ActorId, verb: Verb, site: u32) -> Result<Operation> {
        Ok(Operation { verb, site: self.site(actor, site)?, stream: StreamKey(0), step: 0 })
    }

    /// Reports a finding, and returns the error with which its operation is refused.
    fn report_defect(&mut self, defect: Defect) -> Error {
        let finding = defect.finding();
        let error = Error::new(&finding.kind, &finding.message);
        self.cx.report(Report::Finding(finding));
        error
    }

    /// Takes one step that needs no input. Returns whether there was one.
    pub(super) fn advance_manual(&mut self) -> bool {
        if let Some(stream) = self.manual.dirty.pop() {
            self.advance_stream(stream);
        } else if let Some(message) = self.peers.next_loopback() {
            self.receive_from_peer(self.config.id, message);
        } else {
            return false;
        }
        true
    }

    /// Lets a dead actor's streams run down, and takes back what it had exposed.
    pub(super) fn end_manual(&mut self, actor: ActorId, cause: &Error) {
        self.orphan_streams(actor, cause);
        self.end_exposures(actor);
        self.close_channels(actor, cause);
        self.manual.actors.remove(&actor);
    }

    pub(super) fn lose_manual_peer(&mut self, peer: WorkerId, cause: &Error) {
        self.manual.deferred.retain(|(from, _)| *from != peer);
        self.manual.marks.lose(peer);
        self.lose_speculations(peer);
        self.lose_channels(peer, cause);
        self.lose_loans(peer, cause);
        self.pass_barriers();
    }
}
