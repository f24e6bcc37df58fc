//! The refs that this worker holds, for all its actors together.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;

use smallvec::{SmallVec, smallvec};

use super::Worker;
use super::handles::Handle;
use super::mailbox::CallId;
use crate::Error;
use crate::id::{ActorId, ObjectId, OpId};
use crate::message::{Outcome, RefStatus, ToCoordinator, freed_error};
use crate::trace::Probe;

#[derive(Debug)]
pub(super) enum Waiter {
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
    pub outcome: Option<Outcome>,
    /// The outcome will arrive without asking.
    expected: bool,
    /// What fetches get once it has been freed.
    pub freed: Option<Error>,
    /// The coordinator waits to hear that the pins are gone.
    revoking: bool,
    waiters: Waiters,
    /// Of an object that was put here or has been made, until a call that names it has counted them.
    pub payload_bytes: u64,
}

/// Those that wait for an outcome.
#[derive(Debug, Default)]
struct Waiters {
    fetches: BTreeSet<OpId>,
    calls: Vec<CallId>,
}

impl Worker {
    pub(super) fn held_mut(&mut self, object: ObjectId) -> &mut Held {
        self.refs.get_mut(&object).expect("a ref is held while it is mentioned or pinned")
    }

    /// A ref to an object that this worker is about to ask for or make. The caller owns its one mention.
    pub(super) fn mint_ref(&mut self, expected: bool) -> ObjectId {
        let object = ObjectId(self.mint.next());
        self.refs.insert(object, Held { grants: 1, mentions: 1, expected, ..Held::default() });
        object
    }

    /// Takes a grant. The caller owns one mention for it.
    fn take_grant(&mut self, object: ObjectId) -> &mut Held {
        let held = self.refs.entry(object).or_default();
        held.grants += 1;
        held.mentions += 1;
        held
    }

    /// Takes the grant of a ref that a call names. The caller owns one mention for it.
    pub(super) fn receive_grant(&mut self, object: ObjectId, status: RefStatus) {
        let held = self.take_grant(object);
        match status {
            RefStatus::Pending => held.expected = true,
            RefStatus::Known(outcome) => self.receive_outcome(object, outcome, None),
            RefStatus::Freed(cause) => held.freed = Some(cause),
        }
    }

    /// Takes an outcome, and with it a grant of each ref inside it.
    pub(super) fn receive_outcome(&mut self, object: ObjectId, outcome: Outcome, cause: Option<Error>) {
        let freed = cause.is_some();
        for &nested in outcome.iter().flat_map(|made| &made.refs) {
            self.take_grant(nested);
        }
        let (dropped, waiters) = match self.refs.get_mut(&object) {
            // The answer has crossed this worker's promise to read no more, so the bytes may be gone.
            Some(held) if freed && !held.revoking && outcome.is_ok() => {
                held.outcome.get_or_insert_with(|| Err(held.freed.clone().or(cause).unwrap_or_else(freed_error)));
                let waiters = core::mem::take(&mut held.waiters);
                self.probe(Probe::AnswerCrossedRevoke);
                (Some(outcome), waiters)
            }
            Some(held) => {
                if let (None, Ok(made)) = (&held.outcome, &outcome) {
                    held.payload_bytes = made.payload.len() as u64;
                }
                (held.outcome.replace(outcome), core::mem::take(&mut held.waiters))
            }
            None => (Some(outcome), Waiters::default()),
        };
        let Waiters { fetches, calls } = waiters;
        for waiter in calls.into_iter().map(Waiter::Call).chain(fetches.into_iter().map(Waiter::Fetch)) {
            self.notify(waiter);
        }
        for &nested in dropped.iter().flatten().flat_map(|made| &made.refs) {
            self.release_ref(nested);
        }
    }

    fn notify(&mut self, waiter: Waiter) {
        match waiter {
            Waiter::Fetch(op) => self.plan_fetch(op),
            Waiter::Call(call) => self.argument_known(call),
        }
    }

    /// Notifies the waiter, which has pinned the object, when its outcome is here.
    pub(super) fn await_outcome(&mut self, object: ObjectId, waiter: Waiter) {
        let held = self.held_mut(object);
        if held.outcome.is_some() {
            return self.notify(waiter);
        }
        match waiter {
            Waiter::Fetch(op) => _ = held.waiters.fetches.insert(op),
            Waiter::Call(call) => held.waiters.calls.push(call),
        }
        if !core::mem::replace(&mut held.expected, true) {
            self.send(ToCoordinator::Ask(object));
        }
    }

    pub(super) fn stop_awaiting_outcome(&mut self, object: ObjectId, fetch: OpId) {
        self.held_mut(object).waiters.fetches.remove(&fetch);
    }

    /// The error of a fetch that began now, if it is known to come after the object's free or its maker's death.
    pub(super) fn why_gone(&self, object: ObjectId) -> Option<Error> {
        let Held { freed, outcome, .. } = &self.refs[&object];
        freed.clone().or_else(|| self.deaths.of_maker(outcome.as_ref()?.as_ref().ok()?, self.deaths.heard()))
    }

    pub(super) fn retain_ref(&mut self, object: ObjectId) {
        self.held_mut(object).mentions += 1;
    }

    pub(super) fn release_ref(&mut self, object: ObjectId) {
        self.held_mut(object).mentions -= 1;
        self.review_ref(object);
    }

    pub(super) fn pin(&mut self, object: ObjectId) {
        self.held_mut(object).pins += 1;
    }

    pub(super) fn unpin(&mut self, object: ObjectId) {
        self.held_mut(object).pins -= 1;
        self.review_ref(object);
    }

    pub fn free(&mut self, actor: ActorId, handle: Handle) {
        let object = *self.ref_id(actor, handle);
        if let freed @ None = &mut self.held_mut(object).freed {
            *freed = Some(freed_error());
            self.send(ToCoordinator::Free(object));
        }
    }

    pub(super) fn revoke(&mut self, object: ObjectId, cause: Error) {
        let Some(held) = self.refs.get_mut(&object) else {
            self.probe(Probe::ReleaseCrossedRevoke);
            return self.send(ToCoordinator::Revoked(object));
        };
        held.freed.get_or_insert(cause);
        held.revoking = true;
        if held.pins > 0 {
            self.probe(Probe::RevokeWaitedForReader);
        }
        self.review_ref(object);
    }

    /// Tells the coordinator what this worker no longer needs. A chain of nested refs can be any length,
    /// so this loops rather than recurses.
    fn review_ref(&mut self, object: ObjectId) {
        let mut changed: SmallVec<[ObjectId; 4]> = smallvec![object];
        while let Some(object) = changed.pop() {
            let Some(held) = self.refs.get_mut(&object).filter(|held| held.pins == 0) else { continue };
            let (unused, grants) = (held.mentions == 0, held.grants);
            let revoked = core::mem::take(&mut held.revoking);
            if !unused && !revoked {
                continue;
            }
            for &nested in held.outcome.take().iter().flatten().flat_map(|made| &made.refs) {
                self.held_mut(nested).mentions -= 1;
                changed.push(nested);
            }
            if revoked {
                self.send(ToCoordinator::Revoked(object));
            }
            if unused {
                self.refs.remove(&object);
                self.send(ToCoordinator::Release { object, grants });
            }
        }
    }
}
