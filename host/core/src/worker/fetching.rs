//! Getting an actor its own copy of an object: wait for it, check the views, find memory, move the bytes.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use smallvec::SmallVec;

use super::Worker;
use super::allocation::{Need, Request};
use super::buffers::{Claim, Reason};
use super::handles::{Handle, Source, Tensor, Value};
use super::ops::{About, Product};
use super::refs::Waiter;
use crate::id::{ActorId, ObjectId, OpId, WorkId, WorkerId};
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
}

impl Worker {
    pub fn meta(&mut self, actor: ActorId, handle: Handle) -> Result<OpId> {
        self.room_for_fetch()?;
        Ok(self.guest_fetch(actor, *self.ref_id(actor, handle), Goal::Description, Vec::new()))
    }

    pub fn fetch(&mut self, actor: ActorId, handle: Handle, options: FetchOptions) -> Result<OpId> {
        self.room_for_fetch()?;
        let id = *self.ref_id(actor, handle);
        let [part, targets] = [options.part, options.targets].map(|list| Some(self.value(actor, list?).clone()));
        if part.iter().flat_map(|part| &part.tensors).any(|view| view.source != Source::Object(id)) {
            refuse!(Invalid, "a part must be made of the tensors that this ref's `meta` describes");
        }
        let claims = self.claim_targets(targets.as_ref().map_or(&[], |targets| &targets.tensors))?;
        Ok(self.guest_fetch(actor, id, Goal::Bytes { part, in_place: targets.is_some() }, claims))
    }

    fn room_for_fetch(&self) -> Result<()> {
        self.config.limits.check(Limit::PendingOps, "unfinished fetches on one worker", self.fetches.len() + 1)
    }

    fn claim_targets(&mut self, targets: &[Tensor]) -> Result<Vec<Claim>> {
        for target in targets {
            self.check_writable(target)?;
        }
        let mut claims = Vec::with_capacity(targets.len());
        for (position, target) in targets.iter().enumerate() {
            // Each passed alone, so what is in the way now is an earlier target of this fetch.
            if position > 0 && self.check_readable(target).is_err() {
                claims.into_iter().for_each(|claim| self.unclaim(claim));
                refuse!(Overlap, "target {position}, a {}, shares bytes with an earlier target", target.layout);
            }
            claims.push(self.claim(target, Reason::Incoming));
        }
        Ok(claims)
    }

    pub(super) fn guest_fetch(&mut self, actor: ActorId, id: ObjectId, goal: Goal, targets: Vec<Claim>) -> OpId {
        let op = self.new_op(actor, About::Fetch);
        if let Some(cause) = self.refs[&id].freed.clone() {
            targets.into_iter().for_each(|claim| self.unclaim(claim));
            self.finish_op(op, Err(cause));
        } else {
            self.begin_fetch(actor, op, id, goal, targets);
        }
        op
    }

    pub(super) fn begin_fetch(&mut self, actor: ActorId, op: OpId, id: ObjectId, goal: Goal, targets: Vec<Claim>) {
        self.pin(id);
        let (object, transfers, error) = Default::default();
        self.fetches.insert(op, Fetch { actor, id, goal, object, targets, transfers, error, abandoned: false });
        self.await_outcome(id, Waiter::Fetch(op));
    }

    /// Goes on with a fetch whose object's outcome is here, unless it was abandoned while it waited.
    pub(super) fn plan_fetch(&mut self, op: OpId) {
        let Some(fetch) = self.fetches.get_mut(&op) else { return };
        let object = match self.refs[&fetch.id].outcome.clone().expect("the outcome is here") {
            Ok(object) => object,
            Err(error) => return self.end_fetch(op, Err(error)),
        };
        fetch.object = Some(object.clone());
        object.refs.iter().for_each(|&nested| self.retain_ref(nested));

        let fetch = &self.fetches[&op];
        let (actor, sources) = (fetch.actor, fetch.sources());
        match fetch.goal {
            Goal::Existence => self.end_fetch(op, Ok(Vec::new())),
            Goal::Description => self.end_fetch(op, Ok(sources)),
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
                    self.request_memory(Request { actor, op, need: Need::Fetch, layouts });
                }
                Err(error) => self.end_fetch(op, Err(error)),
            },
        }
    }

    fn check_targets(&self, maker: WorkerId, sources: &[Tensor], targets: &[Claim]) -> Result<()> {
        if sources.len() != targets.len() {
            refuse!(
                Mismatch,
                "the fetch has {} tensors but {} targets; each tensor needs one, in order",
                sources.len(),
                targets.len()
            );
        }
        for (position, (source, Claim { tensor: target, .. })) in sources.iter().zip(targets).enumerate() {
            if !source.layout.fits(&target.layout)
                || !self.config.fabric.agree((maker, source.memory), (self.config.id, target.memory))
            {
                refuse!(
                    Mismatch,
                    "tensor {position} is a {} in {} memory, but its target is a {} in {} memory",
                    source.layout,
                    source.memory,
                    target.layout,
                    target.memory
                );
            }
        }
        Ok(())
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
        let targets = tensors.iter().map(|tensor| self.claim(tensor, Reason::Incoming)).collect();
        tensors.iter().for_each(|tensor| self.release_tensor(tensor));
        let fetch = self.fetches.get_mut(&op).expect("a fetch waits for its memory");
        fetch.targets = targets;
        let sources = fetch.sources();
        self.transfer(op, &sources);
    }

    /// Gives the fetch's op a value with these tensors, or an error, and lets go of the object.
    pub(super) fn end_fetch(&mut self, op: OpId, result: Result<Vec<Tensor>>) {
        let Fetch { id, object, targets, .. } = self.fetches.remove(&op).expect("a fetch ends once");
        self.note(|_| Note::Quiet { fetch: op });
        self.ops.get_mut(&op).zip(object.as_ref()).into_iter().for_each(|(op, object)| op.clock.join(&object.clock));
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
    pub fn made(&self) -> &Object {
        self.object.as_ref().expect("the object is known")
    }

    pub fn bytes(&self) -> u64 {
        self.targets.iter().map(|claim| claim.tensor.layout.bytes()).sum()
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
