//! Getting an actor its own copy of an object: wait for it, check the views, find memory, move the bytes.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use smallvec::SmallVec;

use super::Worker;
use super::allocation::Need;
use super::buffers::{Claim, Reason};
use super::deaths::Known;
use super::handles::{Handle, Source, Tensor, Value};
use super::ops::{About, Product};
use super::parking::Resumed;
use super::refs::Waiter;
use crate::id::{ActorId, ObjectId, OpId, WorkId};
use crate::limits::Limit;
use crate::message::Object;
use crate::trace::Note;
use crate::{Error, Result, refuse};

/// Each handle is a value that lists the tensors.
#[derive(Clone, Copy, Debug, Default)]
pub struct FetchOptions {
    pub part: Option<Handle>,
    pub targets: Option<Handle>,
}

/// What a fetch is to give.
#[derive(Debug)]
pub(super) enum Goal {
    /// Only that the object exists.
    Existence,
    /// The same, of the answer that this actor has been constructed.
    Readiness(ActorId),
    Description,
    Bytes {
        part: Option<Arc<Value>>,
        in_place: bool,
    },
}

#[derive(Debug)]
pub(super) struct Fetch {
    pub actor: ActorId,
    /// Pinned until the fetch ends.
    pub id: ObjectId,
    pub goal: Goal,
    /// Set once the object is known. The fetch then owns a mention of each ref inside it.
    pub object: Option<Arc<Object>>,
    pub targets: Vec<Claim>,
    /// Those that have not ended.
    pub transfers: SmallVec<[WorkId; 1]>,
    pub error: Option<Error>,
    /// Its op has ended, and it only waits for its transfers to be quiet.
    pub abandoned: bool,
    /// The deaths that came before it.
    pub deaths: Known,
    /// Its targets hold the object's bytes: by its own transfers, or by those of a parked fetch.
    pub has_bytes: bool,
    /// A wait for it has timed out.
    pub polled: bool,
}

impl Worker {
    pub fn meta(&mut self, actor: ActorId, handle: Handle) -> Result<OpId> {
        self.room_for_fetch()?;
        Ok(self.guest_fetch(Fetch::new(actor, *self.ref_id(actor, handle), Goal::Description, self.deaths.heard())))
    }

    pub fn fetch(&mut self, actor: ActorId, handle: Handle, options: FetchOptions) -> Result<OpId> {
        self.room_for_fetch()?;
        let id = *self.ref_id(actor, handle);
        let [part, targets] = [options.part, options.targets].map(|list| Some(self.value(actor, list?).clone()));
        if part.iter().flat_map(|part| &part.tensors).any(|view| view.source != Source::Object(id)) {
            refuse!(Invalid, "a part must be made of the tensors that this ref's `meta` describes");
        }
        let resumed = self.resume(actor, id, part.as_ref(), targets.as_ref());
        let mut fetch = Fetch::new(actor, id, Goal::Bytes { part, in_place: targets.is_some() }, self.deaths.heard());
        fetch.has_bytes = resumed.is_some();
        match resumed {
            Some(Resumed::Running(op)) => return Ok(op),
            Some(Resumed::Failed(cause)) => {
                let op = self.new_op(actor, About::Fetch);
                self.finish_op(op, Err(cause));
                return Ok(op);
            }
            Some(Resumed::Copied(tensors)) => fetch.targets = self.claim_new_targets(&tensors),
            Some(Resumed::Landed) | None => {
                fetch.targets = self.claim_targets(targets.as_ref().map_or(&[], |targets| &targets.tensors))?;
            }
        }
        Ok(self.guest_fetch(fetch))
    }

    fn room_for_fetch(&self) -> Result<()> {
        self.config.limits.check(Limit::PendingOps, "unfinished fetches on one worker", self.fetches.len() + 1)
    }

    pub(super) fn guest_fetch(&mut self, fetch: Fetch) -> OpId {
        let op = self.new_op(fetch.actor, About::Fetch);
        if let Some(cause) = self.refs[&fetch.id].freed.clone() {
            fetch.targets.into_iter().for_each(|claim| self.unclaim(claim));
            self.finish_op(op, Err(cause));
        } else {
            self.begin_fetch(op, fetch);
        }
        op
    }

    pub(super) fn begin_fetch(&mut self, op: OpId, fetch: Fetch) {
        let id = fetch.id;
        self.pin(id);
        self.fetches.insert(op, fetch);
        self.await_outcome(id, Waiter::Fetch(op));
    }

    /// Goes on with a fetch whose object's outcome is here, unless it was abandoned while it waited.
    pub(super) fn plan_fetch(&mut self, op: OpId) {
        let Some(fetch) = self.fetches.get_mut(&op) else { return };
        let object = match self.refs[&fetch.id].outcome.clone().expect("the outcome is here") {
            Ok(object) => object,
            Err(error) => return self.end_fetch(op, Err(error)),
        };
        if let Some(cause) = self.deaths.of_maker(&object, fetch.deaths) {
            return self.end_fetch(op, Err(cause));
        }
        fetch.object = Some(object.clone());
        object.refs.iter().for_each(|&nested| self.retain_ref(nested));

        let fetch = &self.fetches[&op];
        let (actor, sources) = (fetch.actor, fetch.sources());
        match fetch.goal {
            Goal::Existence | Goal::Readiness(_) => self.end_fetch(op, Ok(Vec::new())),
            Goal::Description => self.end_fetch(op, Ok(sources)),
            Goal::Bytes { .. } if fetch.has_bytes => self.end_transfers(op),
            Goal::Bytes { .. }
                if let Some(cause) = self.unreachable.get(&object.maker.worker).filter(|_| !sources.is_empty()) =>
            {
                self.end_fetch(op, Err(self.about_transfer(op, cause.clone())));
            }
            Goal::Bytes { .. }
                if let Some(transport) =
                    object.transport.filter(|_| actor != ActorId::DRIVER && !sources.is_empty())
                    && let Some(receiver) = self.actors.get(&actor)
                    && let Err(error) = self.config.fabric.require(transport, &receiver.address) =>
            {
                self.end_fetch(op, Err(error));
            }
            Goal::Bytes { in_place: true, .. } => {
                match self.check_targets(object.maker.worker, &sources, &fetch.targets) {
                    Ok(()) => self.transfer(op, &sources),
                    Err(error) => self.end_fetch(op, Err(error)),
                }
            }
            Goal::Bytes { .. } if sources.is_empty() => self.end_fetch(op, Ok(sources)),
            Goal::Bytes { .. } if object.maker.id == actor => self.end_fetch(op, Ok(self.own_views(fetch.id, sources))),
            Goal::Bytes { .. } => match self.memory_named(None) {
                Ok(_) => {
                    let landing = |memory| self.config.fabric.landing((object.maker.worker, memory), self.config.id);
                    let layouts = sources.iter().map(|it| (landing(it.memory), it.layout.packed())).collect();
                    self.request_memory(actor, op, Need::Fetch, layouts);
                }
                Err(error) => self.end_fetch(op, Err(error)),
            },
        }
    }

    /// Turns descriptions of this worker's object into views of the buffers that they lie in.
    fn own_views(&self, object: ObjectId, mut views: Vec<Tensor>) -> Vec<Tensor> {
        let originals = self.made[&object].claims.iter().map(|claim| &claim.tensor);
        let by_start: BTreeMap<_, _> = originals
            .filter(|original| original.layout.bytes() > 0)
            .filter_map(|original| {
                Some(((original.memory, self.buffers[&original.buffer().ok()?].range.start), original))
            })
            .collect();
        for view in &mut views {
            let holder = by_start.range(..=(view.memory, view.layout.start())).next_back();
            // An empty view covers no byte, so any of the object's buffers will do.
            view.source = holder.map_or(&self.made[&object].claims[0].tensor, |(_, original)| original).source;
        }
        views
    }

    /// Takes new tensors as a fetch's targets. The bytes that they hold now are never shown to the guest.
    pub(super) fn deliver_targets(&mut self, op: OpId, tensors: Vec<Tensor>) {
        let targets = self.claim_new_targets(&tensors);
        let fetch = self.fetches.get_mut(&op).expect("a fetch waits for its memory");
        fetch.targets = targets;
        let sources = fetch.sources();
        self.transfer(op, &sources);
    }

    /// The claims take over the caller's uses.
    fn claim_new_targets(&mut self, tensors: &[Tensor]) -> Vec<Claim> {
        let claims = tensors.iter().map(|tensor| self.claim(tensor, Reason::Incoming)).collect();
        tensors.iter().for_each(|tensor| self.release_tensor(tensor));
        claims
    }

    /// Gives the fetch's op a value with these tensors, or an error, and lets go of the object.
    pub(super) fn end_fetch(&mut self, op: OpId, result: Result<Vec<Tensor>>) {
        let fetch = self.fetches.remove(&op).expect("a fetch ends once");
        self.note(|_| Note::Quiet { fetch: op });
        self.end_parked(op, &fetch, &result);
        let Fetch { id, goal, object, targets, has_bytes, .. } = fetch;
        if object.is_none() {
            self.stop_awaiting_outcome(id, op);
        }
        if let (Some(op), Some(object)) = (self.ops.get_mut(&op), &object) {
            op.clock.join(&object.clock);
            if has_bytes && let Goal::Bytes { part, in_place: false } = goal {
                op.unread_copy = Some((id, part));
            }
        }
        let product = result.map(|tensors| {
            let value = Value::holding(object.as_ref().expect("the object is known"), tensors);
            self.retain_value(&value);
            Product::Value(Arc::new(value))
        });
        targets.into_iter().for_each(|claim| self.unclaim(claim));
        object.iter().flat_map(|object| &object.refs).for_each(|&nested| self.release_ref(nested));
        self.unpin(id);
        self.finish_op(op, product);
    }
}

impl Fetch {
    pub fn new(actor: ActorId, id: ObjectId, goal: Goal, deaths: Known) -> Self {
        let (object, targets, transfers, error, abandoned, has_bytes, polled) = Default::default();
        Self { actor, id, goal, object, targets, transfers, error, abandoned, deaths, has_bytes, polled }
    }

    /// Pairs each target that is to be written with its item of `sources`, which has one for every target.
    pub fn pairs<'a, T>(&'a self, sources: &'a [T]) -> impl Iterator<Item = (&'a T, &'a Tensor)> {
        let written = sources.iter().zip(&self.targets).filter(|(_, claim)| claim.tied_to.is_none());
        written.map(|(source, claim)| (source, &claim.tensor))
    }

    pub fn made(&self) -> &Object {
        self.object.as_ref().expect("the object is known")
    }

    pub fn bytes(&self) -> u64 {
        self.pairs(&self.targets).map(|(_, target)| target.layout.bytes()).sum()
    }

    /// Descriptions of the tensors that are wanted.
    pub fn sources(&self) -> Vec<Tensor> {
        if let Goal::Bytes { part: Some(part), .. } = &self.goal {
            return part.tensors.clone();
        }
        let tensors = self.object.iter().flat_map(|object| &object.tensors);
        tensors
            .map(|(memory, layout)| Tensor { source: Source::Object(self.id), memory: *memory, layout: layout.clone() })
            .collect()
    }
}
