//! The refs that this worker holds, and what it has promised the coordinator about them.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::mem;

use smallvec::{SmallVec, smallvec};

use super::Store;
use crate::Error;
use crate::id::{CallId, ObjectId, OpId};
use crate::message::{Outcome, RefStatus, ToCoordinator, freed_error};
use crate::trace::Probe;
use crate::worker::context::Context;

/// Something that waits for an outcome.
#[derive(Clone, Copy, Debug)]
pub enum Waiter {
    Fetch(OpId),
    Call(CallId),
}

#[derive(Debug, Default)]
pub(super) struct Held {
    /// Received from the coordinator, and all returned at once.
    grants: u64,
    /// Handles, values and outcomes that mention it.
    mentions: u64,
    /// Fetches and queued calls that may still read its bytes. A free waits for them (rule 2).
    pins: u64,
    outcome: Option<Outcome>,
    /// The outcome will arrive without asking.
    expected: bool,
    /// What fetches get once it has been freed.
    freed: Option<Error>,
    /// What has been made in place of the lost object. It owns a mention of that.
    successor: Option<ObjectId>,
    /// The coordinator waits to hear that the pins are gone.
    revoking: bool,
    waiting_calls: Vec<CallId>,
    waiting_fetches: BTreeSet<OpId>,
    /// The size of the object's payload, until a call that names the ref has counted it against `call-bytes`.
    payload_bytes: u64,
}

fn nested_in(outcome: &Outcome) -> &[ObjectId] {
    outcome.as_ref().map_or(&[], |object| &object.refs)
}

impl Store {
    fn held(&mut self, object: ObjectId) -> &mut Held {
        self.refs.get_mut(&object).expect("a ref is held while it is mentioned or pinned")
    }

    pub fn ref_count(&self) -> usize {
        self.refs.len()
    }

    /// A ref to an object that this worker is about to ask for or make. The caller owns its one mention.
    pub fn new_ref(&mut self, expected: bool, cx: &mut Context) -> ObjectId {
        let object = ObjectId(cx.new_id());
        self.refs.insert(object, Held { grants: 1, mentions: 1, expected, ..Held::default() });
        object
    }

    /// The caller owns one mention for it.
    fn take_grant(&mut self, object: ObjectId) -> &mut Held {
        let held = self.refs.get_or_default(object);
        held.grants += 1;
        held.mentions += 1;
        held
    }

    /// Takes the grant of a ref that a call names, and gives any outcome that came with it. The caller owns one mention.
    pub fn receive_grant(&mut self, object: ObjectId, status: RefStatus) -> Option<Outcome> {
        let held = self.take_grant(object);
        match status {
            RefStatus::Pending => held.expected = true,
            RefStatus::Known(outcome) => return Some(outcome),
            RefStatus::Freed(cause) => held.freed = Some(cause),
        }
        None
    }

    /// Takes an outcome, and with it a grant of each ref inside it. Returns those who waited, and an outcome that is
    /// not kept, for [`Self::drop_outcome`] once they have been told.
    pub fn receive_outcome(
        &mut self,
        object: ObjectId,
        outcome: Outcome,
        freed: Option<Error>,
        cx: &mut Context,
    ) -> (SmallVec<[Waiter; 2]>, Option<Outcome>) {
        for &nested in nested_in(&outcome) {
            self.take_grant(nested);
        }
        let Some(held) = self.refs.get_mut(&object) else { return (SmallVec::new(), Some(outcome)) };
        let mut waiters = SmallVec::from_iter(mem::take(&mut held.waiting_calls).into_iter().map(Waiter::Call));
        waiters.extend(mem::take(&mut held.waiting_fetches).into_iter().map(Waiter::Fetch));

        // The answer has crossed this worker's promise to read no more, so the bytes may be gone.
        if freed.is_some() && !held.revoking && outcome.is_ok() {
            held.outcome.get_or_insert_with(|| Err(held.freed.clone().or(freed).unwrap_or_else(freed_error)));
            cx.probe(Probe::AnswerCrossedRevoke);
            return (waiters, Some(outcome));
        }
        if let (None, Ok(made)) = (&held.outcome, &outcome) {
            held.payload_bytes = made.payload.len() as u64;
        }
        (waiters, held.outcome.replace(outcome))
    }

    pub fn drop_outcome(&mut self, outcome: &Outcome, cx: &mut Context) {
        self.release_all(nested_in(outcome), cx);
    }

    pub fn outcome(&self, object: ObjectId) -> Option<&Outcome> {
        self.refs[&object].outcome.as_ref()
    }

    /// Whether the worker holds the ref, and has yet to learn what became of it.
    pub fn lacks_outcome(&self, object: ObjectId) -> bool {
        self.refs.get(&object).is_some_and(|held| held.outcome.is_none())
    }

    /// The error of a new fetch, once the object has been freed.
    pub fn freed(&self, object: ObjectId) -> Option<&Error> {
        self.refs[&object].freed.as_ref()
    }

    /// The object, and then each that is known to have been made in the place of the last, until a guest has freed one.
    pub fn with_successors(&self, object: ObjectId) -> impl Iterator<Item = ObjectId> {
        core::iter::successors(Some(object), |&object| {
            let held = &self.refs[&object];
            held.successor.filter(|_| held.freed.as_ref().is_none_or(|cause| cause.is_loss_of(object)))
        })
    }

    #[inline]
    pub fn latest(&self, object: ObjectId) -> ObjectId {
        self.with_successors(object).last().unwrap_or(object)
    }

    /// Does nothing unless the worker holds the object, and has yet to hear of that.
    pub fn set_successor(&mut self, object: ObjectId, successor: ObjectId) {
        if let Some(held) = self.refs.get_mut(&object).filter(|held| held.successor.is_none()) {
            held.successor = Some(successor);
            self.retain(successor);
        }
    }

    /// Returns true if the outcome is here. Otherwise the waiter, which has pinned the object, is kept until it is.
    pub fn await_outcome(&mut self, object: ObjectId, waiter: Waiter, cx: &mut Context) -> bool {
        let held = self.held(object);
        if held.outcome.is_some() {
            return true;
        }
        match waiter {
            Waiter::Fetch(op) => _ = held.waiting_fetches.insert(op),
            Waiter::Call(call) => held.waiting_calls.push(call),
        }
        if !held.expected {
            held.expected = true;
            cx.send(ToCoordinator::Ask(object));
        }
        false
    }

    pub fn stop_awaiting_outcome(&mut self, object: ObjectId, fetch: OpId) {
        self.held(object).waiting_fetches.remove(&fetch);
    }

    pub fn payload_bytes(&self, object: ObjectId) -> u64 {
        self.refs[&object].payload_bytes
    }

    pub fn set_payload_bytes(&mut self, object: ObjectId, bytes: u64) {
        self.held(object).payload_bytes = bytes;
    }

    pub fn retain(&mut self, object: ObjectId) {
        self.held(object).mentions += 1;
    }

    pub fn release(&mut self, object: ObjectId, cx: &mut Context) {
        self.held(object).mentions -= 1;
        self.review(object, cx);
    }

    pub fn retain_all(&mut self, objects: &[ObjectId]) {
        for &object in objects {
            self.retain(object);
        }
    }

    pub fn release_all(&mut self, objects: &[ObjectId], cx: &mut Context) {
        for &object in objects {
            self.release(object, cx);
        }
    }

    pub fn pin(&mut self, object: ObjectId) {
        self.held(object).pins += 1;
    }

    pub fn unpin(&mut self, object: ObjectId, cx: &mut Context) {
        self.held(object).pins -= 1;
        self.review(object, cx);
    }

    pub fn free(&mut self, object: ObjectId, cx: &mut Context) {
        let held = self.held(object);
        if held.freed.as_ref().is_none_or(|cause| cause.is_loss_of(object)) {
            held.freed = Some(freed_error());
            cx.send(ToCoordinator::Free(object));
        }
    }

    pub fn revoke(&mut self, object: ObjectId, cause: Error, cx: &mut Context) {
        let Some(held) = self.refs.get_mut(&object) else {
            cx.probe(Probe::ReleaseCrossedRevoke);
            return cx.send(ToCoordinator::Revoked(object));
        };
        held.freed.get_or_insert(cause);
        held.revoking = true;
        if held.pins > 0 {
            cx.probe(Probe::RevokeWaitedForReader);
        }
        self.review(object, cx);
    }

    /// Tells the coordinator what this worker no longer needs. A chain of nested refs can be any length,
    /// so this loops rather than recurses.
    fn review(&mut self, object: ObjectId, cx: &mut Context) {
        let mut changed: SmallVec<[ObjectId; 4]> = smallvec![object];
        while let Some(object) = changed.pop() {
            let Some(held) = self.refs.get_mut(&object).filter(|held| held.pins == 0) else { continue };
            let is_unused = held.mentions == 0;
            let is_revoked = mem::take(&mut held.revoking);
            if !is_unused && !is_revoked {
                continue;
            }
            let grants = held.grants;
            if let Some(outcome) = held.outcome.take() {
                for &nested in nested_in(&outcome) {
                    self.held(nested).mentions -= 1;
                    changed.push(nested);
                }
            }
            if is_revoked {
                cx.send(ToCoordinator::Revoked(object));
            }
            if is_unused {
                if let Some(successor) = self.refs.remove(&object).and_then(|held| held.successor) {
                    self.held(successor).mentions -= 1;
                    changed.push(successor);
                }
                cx.send(ToCoordinator::Release { object, grants });
            }
        }
    }
}
