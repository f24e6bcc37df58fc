//! What the driver has done to each call and actor, and so which outcomes are allowed.

use std::collections::BTreeMap;

use rdt::{Error, Result};

use crate::node::Life;

/// Calls are numbered in the driver's order. A call's number also stands for the object that it makes.
pub type CallId = usize;

/// What a call needs from another.
#[derive(Clone, Copy)]
pub enum Input {
    None,
    /// The object is a fetched argument, so a later free does not touch the call.
    Argument(CallId),
    /// The call gets a ref, and fetches it at some later time.
    Ref(CallId),
    /// The other call makes this one, which therefore has no place in the driver's order.
    Caller(CallId),
}

struct Call {
    life: Life,
    input: Input,
    cancelled: bool,
    freed: bool,
    argument_was_freed: bool,
    must_fail: bool,
}

#[derive(Default)]
struct Actor {
    killed: bool,
    /// The latest call that was cancelled by force.
    forced: Option<CallId>,
    /// The latest call that is known to have returned. No forced cancel of it, or of an earlier one, may kill.
    returned: Option<CallId>,
}

#[derive(Default)]
pub struct Model {
    calls: Vec<Call>,
    actors: BTreeMap<Life, Actor>,
    successes: u32,
    failures: BTreeMap<String, u32>,
    respawns: u32,
}

/// Whether a fault can bring this error about anywhere.
pub fn is_fault(error: &Error) -> bool {
    match error.kind() {
        "peer-lost" | "stalled" | "out-of-memory" => true,
        // A transfer that the simulator has failed, or that lay behind one on its connection. Any other is a defect.
        "device" => error.message().contains("the simulated") || error.message().contains("it was cut off from"),
        _ => false,
    }
}

impl Model {
    pub fn spawn(&mut self) -> Life {
        let life = self.actors.len() + 1;
        self.actors.insert(life, Actor::default());
        life
    }

    pub fn respawn(&mut self, old: Life) -> Life {
        self.kill(old);
        self.respawns += 1;
        self.spawn()
    }

    pub fn kill(&mut self, life: Life) {
        self.actor_mut(life).killed = true;
    }

    pub fn call(&mut self, life: Life, input: Input) -> CallId {
        let argument_was_freed = matches!(input, Input::Argument(object) if self.calls[object].freed);
        let must_fail = argument_was_freed || self.actors[&life].killed;
        self.calls.push(Call { life, input, cancelled: false, freed: false, argument_was_freed, must_fail });
        self.calls.len() - 1
    }

    pub fn life_of(&self, call: CallId) -> Life {
        self.calls[call].life
    }

    pub fn free(&mut self, object: CallId) {
        self.calls[object].freed = true;
    }

    pub fn cancel(&mut self, call: CallId, force: bool) {
        self.calls[call].cancelled = true;
        if force {
            let actor = self.actor_mut(self.calls[call].life);
            actor.forced = actor.forced.max(Some(call));
        }
    }

    /// The host has said that no living actor has the name of this call's actor. If it ever ran, it is dead.
    pub fn not_found(&mut self, call: CallId) {
        self.calls[call].must_fail |= self.actors[&self.calls[call].life].returned.is_some();
    }

    /// Fails unless the call may end in this way.
    pub fn judge(&mut self, id: CallId, error: Option<&Error>) -> Result<()> {
        let call = &self.calls[id];
        match error {
            None if call.must_fail => {
                return Err(Error::failed(format!("call {id} succeeded with a freed argument or on a dead actor")));
            }
            None => {
                self.successes += 1;
                if !matches!(call.input, Input::Caller(_)) {
                    let actor = self.actor_mut(call.life);
                    actor.returned = actor.returned.max(Some(id));
                }
            }
            Some(error) if is_fault(error) || self.explains(id, error.kind(), true) => {
                *self.failures.entry(error.kind().into()).or_default() += 1;
            }
            Some(error) => return Err(Error::failed(format!("call {id} had no cause to fail with {error:?}"))),
        }
        Ok(())
    }

    /// Whether this call, or one that it depends on, had cause to fail with `kind`.
    fn explains(&self, id: CallId, kind: &str, free_counts: bool) -> bool {
        let call = &self.calls[id];
        let actor = &self.actors[&call.life];
        let own = match kind {
            "freed" => call.argument_was_freed || free_counts && call.freed,
            "cancelled" => call.cancelled,
            "killed" => actor.killed || actor.forced > actor.returned,
            _ => return false,
        };
        own || match call.input {
            Input::None => false,
            Input::Argument(other) | Input::Caller(other) => self.explains(other, kind, false),
            Input::Ref(other) => self.explains(other, kind, true),
        }
    }

    pub fn report(&self) -> Result<()> {
        rdt::observe("ok", "calls", self.successes.into())?;
        self.failures.iter().try_for_each(|(kind, &count)| rdt::observe(kind, "calls", count.into()))?;
        rdt::observe("respawns", "actors", self.respawns.into())
    }

    fn actor_mut(&mut self, life: Life) -> &mut Actor {
        self.actors.get_mut(&life).expect("the model gave out every life")
    }
}
