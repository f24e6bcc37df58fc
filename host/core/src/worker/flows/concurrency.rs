//! Calls that overlap in one actor. Its guest stays in one call, and there takes and answers the *open* ones.

use alloc::vec::Vec;

use crate::id::{ActorId, ObjectId, OpId};
use crate::message::{Address, Call, CallKind};
use crate::trace::Note;
use crate::worker::Worker;
use crate::worker::state::ops::{About, Product};
use crate::worker::value::Handle;
use crate::{Result, refuse};

impl Worker {
    /// Makes the running call an open one, and gives the object that names it.
    pub fn defer(&mut self, actor: ActorId) -> Result<ObjectId> {
        let running = self.calls.running(actor).expect("the guest is in a call");
        let (CallKind::Method, Some(object)) = (running.call.kind, running.call.result) else {
            refuse!(Invalid, "only a method can be deferred, and only once");
        };
        self.calls.defer(actor, object);
        self.cx.note(|| Note::Deferred { actor, object });
        Ok(object)
    }

    fn require_deferred(&self, actor: ActorId) -> Result<()> {
        if !self.calls.takes_open_calls(actor) {
            refuse!(Invalid, "a guest can take further calls only once it has deferred the one that it was given");
        }
        Ok(())
    }

    pub fn next_event(&mut self, actor: ActorId) -> Result<OpId> {
        self.require_deferred(actor)?;
        if self.calls.event(actor).is_some_and(|op| self.ops.is_wanted(op)) {
            refuse!(Invalid, "this actor already has an op for its next event");
        }
        let op = self.new_op(actor, About::NextCall);
        self.calls.set_event(actor, op);
        if self.calls.has_cancelled(actor) {
            self.announce_event(actor);
        }
        self.calls.mark_dirty(actor);
        Ok(op)
    }

    pub(super) fn announce_event(&mut self, actor: ActorId) {
        let Some(op) = self.calls.take_event(actor) else { return };
        if self.ops.is_wanted(op) {
            self.finish_op(op, Ok(Product::Nothing));
        }
    }

    /// Begins the next call as an open one, if it can begin.
    pub fn accept(&mut self, actor: ActorId) -> Result<Option<(ObjectId, Handle)>> {
        self.require_deferred(actor)?;
        self.room_for_handles(actor, 1)?;
        self.calls.mark_dirty(actor);
        let Some(id) = self.calls.next_to_start(actor).filter(|&id| self.needs_guest(id)) else { return Ok(None) };
        self.calls.pop_next(actor);
        let (call, handle) = self.begin_call(id);
        let object = call.result.expect("a method makes an object");
        self.calls.open(object, call);
        self.cx.note(|| Note::Accepted { actor, object });
        Ok(Some((object, handle)))
    }

    pub fn take_cancelled(&mut self, actor: ActorId) -> Vec<ObjectId> {
        self.calls.take_cancelled(actor)
    }

    /// This open call or, with `None`, the running one.
    pub fn begun_call(&self, actor: ActorId, open: Option<ObjectId>) -> Result<&Call> {
        let Some(object) = open else { return Ok(&self.calls.running(actor).expect("the guest is in a call").call) };
        match self.calls.open_call(actor, object) {
            Some(call) => Ok(call),
            None => refuse!(Invalid, "this actor has no open call {}", object.0),
        }
    }

    /// Ends an open call, which [`Self::begun_call`] has found. The value is consumed.
    pub fn answer(&mut self, actor: ActorId, object: ObjectId, returned: Result<Handle>) {
        let call = self.calls.close(actor, object);
        self.ops.forget_polls(actor);
        self.cx.note(|| Note::Answered { actor, object });
        self.end_call(&call, returned);
    }

    /// A handle by which a rank of `--nproc` calls the driver, which takes calls once it has asked for one itself.
    pub fn hand_driver(&mut self, actor: ActorId) -> Handle {
        if actor == ActorId::DRIVER {
            self.calls.open_driver();
        }
        self.hand_actor(actor, Address::driver())
    }

    pub fn max_concurrency(&self, actor: ActorId) -> u32 {
        self.calls.max_concurrency(actor)
    }

    /// Whether the actor's guest is in a task.
    pub fn runs_task(&self, actor: ActorId) -> bool {
        self.calls.is_runner(actor)
    }
}
