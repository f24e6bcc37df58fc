//! The manual level. It shares the pools, ops and transports of the managed one, and none of its tensors.
//!
//! Memory is kept for as long as any work could touch it, whatever the guest does. The checks only decide what is
//! refused and reported, so a defect that they missed could still harm no other actor.

mod channels;
mod exposure;
mod loans;
mod memory;
mod queuing;
mod running;

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

pub(super) use loans::Borrowing;
pub use queuing::Remote;
pub(super) use running::Touches;

use super::handles::Value;
use super::{Action, Worker};
use crate::id::{ActorId, BufferId, ObjectId, OpId, StreamKey, WorkerId};
use crate::limits::Limit;
use crate::message::ToCoordinator;
use crate::message::peer::{RemoteAccess, ToPeer};
use crate::order::{Clock, Defect, Operation, Site, Verb};
use crate::report::Report;
use crate::{Error, Result, refuse};

/// The messages that have gone to a peer, and come from it.
pub(super) type Exchanged = [u64; 2];

#[derive(Debug, Default)]
pub(super) struct Manual {
    /// By the buffer that each was born with.
    allocations: BTreeMap<BufferId, memory::Allocation>,
    streams: BTreeMap<StreamKey, running::Stream>,
    /// By this worker's actor, then its peer.
    channels: BTreeMap<(ActorId, ActorId), channels::Channel>,
    loans: BTreeMap<ObjectId, loans::Lent>,
    exposures: exposure::Exposures,
    /// Accesses that wait for a lost writer's last bytes.
    deferred: Vec<(WorkerId, RemoteAccess)>,
    /// Streams that may be able to move on.
    pub dirty: Vec<StreamKey>,
    /// Messages from this worker to itself.
    loopback: VecDeque<ToPeer>,
    pub exchanged: BTreeMap<WorkerId, Exchanged>,
    lost: BTreeMap<WorkerId, Error>,
    /// Once the run is ending: whether that is to be explained, and the peers that have been told.
    ending: Option<(bool, BTreeSet<WorkerId>)>,
}

/// An actor's part of it.
#[derive(Debug, Default)]
pub(super) struct Own {
    /// What its guest knows to have ended.
    pub clock: Clock,
    sites: Vec<Arc<Site>>,
    /// Streams that have ended, with their last steps. Taking up their keys again keeps clocks small.
    retired: VecDeque<(StreamKey, u64)>,
    streams: u64,
    notifications: VecDeque<(Arc<Value>, Clock)>,
    /// The ops that wait for a notification, oldest first.
    pub listeners: BTreeSet<OpId>,
}

impl Manual {
    /// Whether any stream or loan has yet to end.
    pub fn is_busy(&self) -> bool {
        !self.streams.is_empty() || !self.loans.is_empty()
    }

    pub fn leftovers(&self) -> usize {
        self.allocations.len() + self.streams.len() + self.channels.len() + self.loans.len() + self.deferred.len()
    }
}

impl Worker {
    pub fn name_site(&mut self, actor: ActorId, place: String) -> Result<u32> {
        self.config.limits.check(Limit::NameBytes, "bytes of name", place.len())?;
        self.config.limits.check(Limit::Sites, "sites in one actor", self.actor(actor).manual.sites.len() + 1)?;
        let site = Site { actor, name: self.address(actor).name.clone(), place: place.into() };
        let sites = &mut self.actor_mut(actor).manual.sites;
        sites.push(site.into());
        Ok(sites.len() as u32)
    }

    /// Something that the guest does at a site. A stream gives it its number.
    fn act(&self, actor: ActorId, verb: Verb, site: u32) -> Result<Operation> {
        let state = self.actor(actor);
        let site = match site.checked_sub(1).map(|place| state.manual.sites.get(place as usize)) {
            Some(Some(site)) => site.clone(),
            Some(None) => refuse!(Invalid, "site {site} has not been named"),
            None => {
                let call = state.mailbox.running.as_ref().map_or("", |running| running.call.label());
                Site { actor, name: state.address.name.clone(), place: format!("in {call}").into() }.into()
            }
        };
        Ok(Operation { verb, site, stream: StreamKey(0), step: 0 })
    }

    /// Reports a finding, and returns the error with which its operation is refused.
    fn report(&mut self, defect: Defect) -> Error {
        let finding = defect.finding();
        let error = Error::new(&finding.kind, &finding.message);
        self.send(ToCoordinator::Report(Report::Finding(finding)));
        error
    }

    fn tell(&mut self, peer: WorkerId, message: ToPeer) {
        if peer == self.config.id {
            self.manual.loopback.push_back(message);
        } else if !self.manual.lost.contains_key(&peer) {
            if let Some((explain, told)) = &mut self.manual.ending
                && told.insert(peer)
            {
                let explain = *explain;
                self.tell(peer, ToPeer::Stop { explain });
            }
            let deaths = self.deaths.take_news_for(peer);
            if !deaths.is_empty() {
                self.tell(peer, ToPeer::Deaths(deaths));
            }
            self.manual.exchanged.entry(peer).or_default()[0] += 1;
            self.actions.push_back(Action::SendToPeer(peer, message));
        }
    }

    /// What a lost peer had still to say is dropped: all that waited for it has failed.
    pub fn handle_peer_message(&mut self, peer: WorkerId, message: ToPeer) {
        if !self.manual.lost.contains_key(&peer) {
            self.manual.exchanged.entry(peer).or_default()[1] += 1;
            self.idleness.note_news();
            self.hear(peer, message);
        }
    }

    fn hear(&mut self, peer: WorkerId, message: ToPeer) {
        match message {
            ToPeer::Offer(envelope, loan, clock) => self.offered(peer, envelope, loan, clock),
            ToPeer::Withdraw(envelope, cause) => self.withdrawn(envelope, cause),
            ToPeer::RemoteAccess(access) => self.serve(peer, *access),
            ToPeer::Lend(stream, loan) => self.lent(peer, stream, loan),
            ToPeer::Return { loan, outcome, two_sided } => {
                two_sided.then(|| self.expect_loan_send(loan));
                self.returned(loan, outcome);
            }
            ToPeer::Deaths(deaths) => self.hear_of_deaths(deaths),
            ToPeer::Stop { explain } => self.take_stock(explain),
        }
    }

    /// Says, once, how things stand as the run ends, before the end itself has changed them.
    pub(super) fn take_stock(&mut self, explain: bool) {
        if self.manual.ending.is_none() {
            self.manual.ending = Some((explain, BTreeSet::new()));
            if explain {
                self.send(ToCoordinator::ActorStates(self.actor_states()));
            }
            self.report_ends();
        }
    }

    /// Takes one step that needs no input. Returns whether there was one.
    pub(super) fn advance_manual(&mut self) -> bool {
        match self.manual.dirty.pop() {
            Some(stream) => self.advance_stream(stream),
            None if let Some(message) = self.manual.loopback.pop_front() => self.hear(self.config.id, message),
            None => return false,
        }
        true
    }

    /// Lets a dead actor's streams run down, and takes back what it had exposed.
    pub(super) fn end_manual(&mut self, actor: ActorId, cause: &Error) {
        self.orphan_streams(actor, cause);
        self.conceal_all(actor);
        self.close_channels(actor, cause);
    }

    pub(super) fn lose_manual_peer(&mut self, peer: WorkerId, cause: &Error) {
        self.manual.lost.insert(peer, cause.clone());
        self.manual.exchanged.remove(&peer);
        self.manual.deferred.retain(|(from, _)| *from != peer);
        self.lose_channels(peer, cause);
        self.lose_loans(peer, cause);
    }
}
