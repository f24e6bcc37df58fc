//! Cancelling a call. A cancel names its call by the object that it makes, so it can hit no other (rule 6).

use super::handles::Handle;
use super::mailbox::CallId;
use super::{Action, Worker};
use crate::Error;
use crate::id::{ActorId, ObjectId};
use crate::message::ToCoordinator;
use crate::trace::{Note, Probe};

impl Worker {
    pub fn cancel(&mut self, actor: ActorId, handle: Handle, force: bool) {
        self.send(ToCoordinator::Cancel { by: actor, object: *self.ref_id(actor, handle), force });
    }

    /// Whether this is the ref of the call that the actor is running.
    pub fn is_own_call(&self, actor: ActorId, handle: Handle) -> bool {
        let running = self.actor(actor).mailbox.running.as_ref();
        running.is_some_and(|running| running.call.result == Some(*self.ref_id(actor, handle)))
    }

    /// Why the actor's running call was cancelled, if it was.
    pub fn cancellation(&mut self, actor: ActorId) -> Option<Error> {
        let cause = self.actor(actor).mailbox.running.as_ref()?.cancelled.clone()?;
        self.note(|_| Note::Cancelled { actor });
        Some(cause)
    }

    pub(super) fn cancel_call(&mut self, actor: ActorId, object: ObjectId, force: bool, cause: Error) {
        let Some(mailbox) = self.actors.get_mut(&actor).map(|actor| &mut actor.mailbox) else { return };
        match &mut mailbox.running {
            Some(running) if running.call.result == Some(object) => {
                if force {
                    self.probe(Probe::CancelForced);
                    return self.end_actor(actor, cause);
                }
                running.cancelled.get_or_insert(cause);
                self.probe(Probe::CancelRunning);
                self.actions.push_back(Action::Wake(actor));
            }
            _ if self.calls.contains_key(&CallId::of(object)) => {
                self.probe(Probe::CancelQueued);
                let call = self.withdraw(CallId::of(object));
                self.admit_calls(actor, call.caller);
                self.answer_error(&call, cause);
            }
            Some(_) => self.probe(Probe::CancelBeforeNextCall),
            None => self.probe(Probe::CancelTooLate),
        }
    }
}
