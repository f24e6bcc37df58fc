//! Getting an actor its own copy of an object: wait for it, check the views, find memory, and open the transfers.

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::fetch_targets::check_targets;
use super::parking::Resumed;
use crate::id::{ActorId, ObjectId, OpId, TransferId};
use crate::limits::Limit;
use crate::message::{Object, Outcome, Source, ToCoordinator};
use crate::narration::Detail;
use crate::trace::Note;
use crate::work::{Memory, StreamId};
use crate::worker::Worker;
use crate::worker::state::fetches::{Fetch, Goal};
use crate::worker::state::ops::{About, Product, UnreadCopy};
use crate::worker::state::pools::RequestKind;
use crate::worker::state::store::Waiter;
use crate::worker::state::transfers::{NewTransfer, Owner};
use crate::worker::value::{Handle, Storage, Tensor, Value, ties};
use crate::{Error, Result, refuse};

/// Each handle is a value that lists the tensors.
#[derive(Clone, Copy, Debug, Default)]
pub struct FetchOptions<'a> {
    pub part: Option<Handle>,
    pub targets: Option<Handle>,
    /// The targets may have other dtypes than their sources.
    pub casts: bool,
    pub transport: Option<&'a str>,
    /// Where new tensors are to be.
    pub memory: Option<&'a str>,
}

impl Worker {
    pub fn meta(&mut self, actor: ActorId, handle: Handle) -> Result<OpId> {
        self.room_for_fetch()?;
        let id = self.store.latest(*self.ref_id(actor, handle));
        Ok(self.guest_fetch(Fetch::new(actor, id, Goal::Description, self.deaths.heard())))
    }

    pub fn fetch(&mut self, actor: ActorId, handle: Handle, options: FetchOptions<'_>) -> Result<OpId> {
        self.room_for_fetch()?;
        let named = *self.ref_id(actor, handle);
        let part = options.part.map(|list| self.value(actor, list).clone());
        let targets = options.targets.map(|list| self.value(actor, list).clone());
        let id = match &part {
            Some(part) => self.described_by(named, part)?,
            None => self.store.latest(named),
        };
        if options.memory.is_some() && targets.is_some() {
            refuse!(Invalid, "a fetch into targets cannot also choose its memory, since they have their own");
        }
        if options.casts && targets.is_none() {
            refuse!(Invalid, "a fetch can cast only into targets, which say what the dtypes are to be");
        }
        let mut fetch = Fetch::new(actor, id, Goal::Bytes { part, in_place: targets.is_some() }, self.deaths.heard());
        fetch.casts = options.casts;
        if let Some(name) = options.transport {
            let transport = self.config.fabric.named(name)?;
            self.config.fabric.require(transport, self.address(actor))?;
            fetch.transport = Some(transport);
        }
        if options.memory.is_some() {
            fetch.memory = Some(self.pools.memory_named(options.memory)?);
        }
        let targets = targets.as_ref().map(|targets| &targets.tensors[..]);
        let resumed = self.resume_parked(&fetch, targets);
        fetch.has_bytes = matches!(resumed, Some(Resumed::Copied(_) | Resumed::Landed));
        fetch.targets = match resumed {
            Some(Resumed::Running(op)) => return Ok(op),
            Some(Resumed::Failed(cause)) => {
                let op = self.new_op(actor, About::Fetch);
                self.finish_op(op, Err(cause));
                return Ok(op);
            }
            Some(Resumed::Copied(tensors)) => self.claim_new_targets(&tensors, &[]),
            Some(Resumed::Landed) | None => self.claim_targets(targets.unwrap_or_default())?,
        };
        Ok(self.guest_fetch(fetch))
    }

    /// The object, or the successor of it, whose tensors these are views of.
    fn described_by(&self, object: ObjectId, part: &Value) -> Result<ObjectId> {
        let has_part = |&id: &ObjectId| part.tensors.iter().all(|view| view.storage == Storage::Object(id));
        match self.store.with_successors(object).find(has_part) {
            Some(id) => Ok(id),
            None => refuse!(Invalid, "a part must be made of the tensors that this ref's `meta` describes"),
        }
    }

    fn room_for_fetch(&self) -> Result<()> {
        self.config.limits.check(Limit::PendingOps, "unfinished fetches on one worker", self.fetches.len() + 1)
    }

    pub(super) fn guest_fetch(&mut self, fetch: Fetch) -> OpId {
        let op = self.new_op(fetch.actor, About::Fetch);
        self.narrate(|_| Detail::Fetching { op, object: fetch.id });
        let object = fetch.id;
        self.add_fetch(op, fetch);
        self.await_unless_freed(op, object);
        op
    }

    pub(super) fn begin_fetch(&mut self, op: OpId, fetch: Fetch) {
        let object = fetch.id;
        self.add_fetch(op, fetch);
        self.await_outcome(object, Waiter::Fetch(op));
    }

    fn add_fetch(&mut self, op: OpId, fetch: Fetch) {
        self.store.pin(fetch.id);
        self.ops.set_active(op, true);
        self.fetches.insert(op, fetch);
    }

    pub(super) fn await_unless_freed(&mut self, op: OpId, object: ObjectId) {
        match self.store.freed(object) {
            Some(cause) => self.fail_or_move_on(op, cause.clone()),
            None => self.await_outcome(object, Waiter::Fetch(op)),
        }
    }

    /// Notifies the waiter, which has pinned the object, when its outcome is here.
    pub(super) fn await_outcome(&mut self, object: ObjectId, waiter: Waiter) {
        let is_here = self.store.await_outcome(object, waiter, &mut self.cx);
        if is_here {
            self.notify(waiter);
        } else if let Waiter::Fetch(op) = waiter
            && self.calls.is_runner(self.fetches[op].actor)
        {
            self.cx.send(ToCoordinator::Blocked(self.fetches[op].actor, object));
        }
    }

    pub(in crate::worker) fn receive_outcome(&mut self, object: ObjectId, outcome: Outcome, freed: Option<Error>) {
        let (waiters, dropped) = self.store.receive_outcome(object, outcome, freed, &mut self.cx);
        for waiter in waiters {
            self.notify(waiter);
        }
        if let Some(dropped) = dropped {
            self.store.drop_outcome(&dropped, &mut self.cx);
        }
    }

    fn notify(&mut self, waiter: Waiter) {
        match waiter {
            Waiter::Call(call) => self.calls.argument_known(call),
            // It may have been abandoned while an earlier waiter went on.
            Waiter::Fetch(op) if self.fetches.get(op).is_none() => {}
            Waiter::Fetch(op) => {
                if let Err(error) = self.take_outcome(op) {
                    self.fail_or_move_on(op, error);
                }
            }
        }
    }

    /// Goes on with a fetch whose object's outcome is here. After an error, the caller must end it.
    fn take_outcome(&mut self, op: OpId) -> Result<()> {
        let &Fetch { id, deaths, .. } = &self.fetches[op];
        let object = self.store.outcome(id).cloned().expect("the outcome is here")?;
        if let Some(cause) = self.deaths.of_maker(id, &object, deaths) {
            return Err(cause);
        }
        self.store.retain_all(&object.refs);
        self.fetches.set_object(op, object.clone());

        let fetch = &self.fetches[op];
        match fetch.goal {
            Goal::Existence | Goal::Readiness(_) => self.end_fetch(op, Ok(Vec::new())),
            Goal::Description => self.end_fetch(op, Ok(fetch.sources())),
            Goal::Bytes { .. } if fetch.has_bytes => self.end_with_targets(op),
            Goal::Bytes { in_place, .. } => self.get_bytes(op, &object, in_place)?,
        }
        Ok(())
    }

    fn get_bytes(&mut self, op: OpId, object: &Object, in_place: bool) -> Result<()> {
        let fetch = &self.fetches[op];
        let sources = fetch.sources();
        let maker = object.maker.worker;
        if !sources.is_empty() {
            self.check_reachable(op, object)?;
        }
        if in_place {
            check_targets(&sources, fetch)?;
            let staging = self.staging_for(op, &sources).map_err(|error| self.about_transfer(op, error))?;
            if staging.is_empty() {
                self.open_transfers(op, &sources);
            } else {
                self.pools.request(fetch.actor, op, RequestKind::Fetch, staging);
            }
        } else if sources.is_empty() {
            self.end_fetch(op, Ok(sources));
        } else if self.gets_own_tensors(fetch.actor, object)
            && sources.iter().all(|it| fetch.memory.is_none_or(|to| to == it.memory))
        {
            self.end_fetch(op, Ok(self.own_views(fetch.id, sources)));
        } else {
            let landing = |memory| fetch.memory.unwrap_or(self.config.fabric.landing((maker, memory), self.config.id));
            let ties = if object.keeps_ties { ties(&sources) } else { Vec::new() };
            let distinct = (0..sources.len()).filter(|&position| ties.get(position).is_none_or(Option::is_none));
            let layouts = distinct.map(|it| (landing(sources[it].memory), sources[it].layout.packed())).collect();
            self.pools.request(fetch.actor, op, RequestKind::Fetch, layouts);
        }
        Ok(())
    }

    /// A task always gets a copy, so that nothing depends on the runner that it happens to have. So does the maker of
    /// another library's tensors, which could not be kept from writing them.
    pub(super) fn gets_own_tensors(&self, actor: ActorId, object: &Object) -> bool {
        object.maker.id == actor && !object.keeps_ties && !self.calls.is_runner(actor)
    }

    fn check_reachable(&self, op: OpId, object: &Object) -> Result<()> {
        if let Some(cause) = self.peers.why_unreachable(object.maker.worker) {
            return Err(self.about_transfer(op, cause.clone()));
        }
        let &Fetch { actor, transport: chosen, .. } = &self.fetches[op];
        match object.transport {
            Some(transport) if chosen.is_none() && actor != ActorId::DRIVER && self.actors.is_alive(actor) => {
                self.config.fabric.require(transport, self.address(actor))
            }
            _ => Ok(()),
        }
    }

    /// Takes new tensors as a fetch's targets, or as its staging. The bytes that they hold now are never shown to the
    /// guest.
    pub(super) fn deliver_to_fetch(&mut self, op: OpId, tensors: Vec<Tensor>) {
        if self.fetches[op].casts {
            self.fetches.set_staging(op, tensors);
        } else {
            let fetch = &self.fetches[op];
            let ties = if fetch.made().keeps_ties { ties(&fetch.sources()) } else { Vec::new() };
            let targets = self.claim_new_targets(&tensors, &ties);
            self.fetches.set_targets(op, targets);
        }
        // A fetch that may move on outlasts the loss of its maker.
        match self.peers.why_unreachable(self.fetches[op].made().maker.worker) {
            Some(cause) => self.fail_or_move_on(op, self.about_transfer(op, cause.clone())),
            None => self.open_transfers(op, &self.fetches[op].sources()),
        }
    }

    fn open_transfers(&mut self, op: OpId, sources: &[Tensor]) {
        let transfers = match self.route_fetch(op, sources) {
            Ok(transfers) if transfers.is_empty() => return self.end_fetch(op, Ok(Vec::new())),
            Ok(transfers) => transfers,
            Err(error) => return self.end_fetch(op, Err(self.about_transfer(op, error))),
        };
        let transfers = match &transfers[..] {
            [(whole, None)] if self.is_worth_relaying(op, whole) => self.cut_into_chunks(op, sources, whole),
            _ => transfers.into_iter().map(|(transfer, cast)| (transfer, cast, None)).collect(),
        };
        let after = self.pools.last_work(self.fetches[op].target_tensors());
        for (transfer, cast, relay_request) in transfers {
            self.fetches.add_transfer(op, transfer.id);
            let fetch = &self.fetches[op];
            let new = NewTransfer {
                owner: Owner::Fetch(op),
                source: Source::Object(fetch.id),
                stream: StreamId::Transfer(fetch.actor),
                relay_request,
                is_traffic: fetch.made().maker.id != fetch.actor,
                transfer,
                cast,
            };
            self.open_transfer(new, after);
        }
    }

    /// Puts the name of a fetch's transfer in front of an error.
    pub(super) fn about_transfer(&self, op: OpId, error: Error) -> Error {
        let fetch = &self.fetches[op];
        let object = fetch.made();
        let fabric = &self.config.fabric;
        let from = (object.maker.worker, object.tensors.first().map_or(Memory::Host, |tensor| tensor.0));
        let to = fetch.targets.first().map(|claim| claim.tensor.memory).or(fetch.memory);
        let to = (self.config.id, to.unwrap_or(fabric.landing(from, self.config.id)));
        let transport = self.named_transport(fetch, from, to).unwrap_or_else(|| fabric.best(from, to));
        let receiver = self.actors.name(fetch.actor).unwrap_or("a dead actor");
        error.about(format!("transfer {} -> {receiver} ({})", object.maker.name, fabric.transport(transport).name))
    }

    pub(super) fn end_fetch_transfer(&mut self, op: OpId, transfer: TransferId, result: Result<()>) {
        let error = result.err().map(|error| self.about_transfer(op, error));
        let was_last = self.fetches.end_transfer(op, transfer, error);
        if was_last {
            self.end_with_targets(op);
        }
    }

    /// Ends a fetch whose targets nothing writes any more.
    fn end_with_targets(&mut self, op: OpId) {
        let fetch = &self.fetches[op];
        if fetch.abandoned {
            self.cx.usage.withheld_bytes -= fetch.bytes();
        } else if fetch.has_bytes {
            self.cx.note(|| note_of(fetch));
        }
        match fetch.error.clone() {
            Some(error) => self.fail_or_move_on(op, error),
            None => self.end_fetch(op, Ok(fetch.target_tensors().cloned().collect())),
        }
    }

    /// Gives the fetch's op a value with these tensors, or an error, and lets go of the object.
    pub(super) fn end_fetch(&mut self, op: OpId, result: Result<Vec<Tensor>>) {
        let fetch = self.fetches.remove(op);
        self.ops.set_active(op, false);
        self.cx.note(|| Note::Quiet { fetch: op });
        self.end_parked(op, &fetch, &result);
        let Fetch { id, goal, object, targets, staging, has_bytes, casts, memory, .. } = fetch;
        self.release_tensors(&staging);
        match &object {
            Some(object) => self.ops.join_clock(op, &object.clock),
            None => self.store.stop_awaiting_outcome(id, op),
        }
        if has_bytes
            && object.is_some()
            && let Goal::Bytes { part, in_place } = goal
        {
            let landed_at = in_place.then_some(self.parking.target_changes);
            self.ops.set_unread_copy(op, Some(UnreadCopy { object: id, part, casts, memory, landed_at }));
        }
        let value = result.map(|tensors| Value::holding(object.as_ref().expect("the object is known"), tensors));
        if let Ok(value) = &value {
            self.retain_value(value);
        }
        self.release_claims(targets);
        if let Some(object) = object {
            self.store.release_all(&object.refs, &mut self.cx);
        }
        self.store.unpin(id, &mut self.cx);
        self.finish_op(op, value.map(|value| Product::Value(Arc::new(value))));
    }
}

fn note_of(fetch: &Fetch) -> Note {
    let pairs = fetch.sources().into_iter().zip(fetch.target_tensors());
    let pairs = pairs.filter(|(source, target)| source.layout.fits(&target.layout));
    Note::Fetched {
        actor: fetch.actor,
        object: fetch.id,
        maker: fetch.made().maker.worker,
        pairs: pairs.map(|(from, to)| [(from.memory, from.layout), (to.memory, to.layout.clone())]).collect(),
    }
}
