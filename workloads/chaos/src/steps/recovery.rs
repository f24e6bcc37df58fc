//! The steps with restarts, retries, tasks, overlapping calls and the driver's own tensors.
//!
//! These calls have no limit on their retries, so neither a crash nor a lost worker may make them fail.

use rdt::{Error, Op, Ref, Result, SpawnOptions, Tensor, UNLIMITED};

use super::Stepper;
use crate::contents::Contents;
use crate::model::is_fault;
use crate::node::micros;
use crate::survivors::{
    Juggler, JugglerHandle, MAX_CONCURRENCY, Phoenix, PhoenixHandle, derive, make, make_pair, persistent, require,
    verify,
};

/// How many of these objects the driver holds, and how many of these calls it leaves in flight.
const HELD: usize = 4;

type Object = (Ref<Tensor>, Contents);

pub(super) struct Recovery {
    phoenix: PhoenixHandle,
    juggler: JugglerHandle,
    /// The driver's own object. No call could make it again, so it is held to the end.
    root: Object,
    objects: Vec<Object>,
    counted: u32,
    watches: Vec<Watch>,
}

enum Watch {
    /// A call that must succeed or, with a kind of error, fail so.
    Call(Op, Option<&'static str>),
    Fetch(Op<Tensor>, Contents),
}

impl Recovery {
    pub(super) fn start(contents: Contents) -> Result<Self> {
        let tensor = loop {
            match make(contents) {
                Err(error) if is_fault(&error) => {}
                made => break made?,
            }
        };
        let options = SpawnOptions::new().max_restarts(UNLIMITED).max_task_retries(UNLIMITED);
        Ok(Self {
            phoenix: Phoenix::spawn_with(options.clone().worker(0))?,
            juggler: Juggler::spawn_with(options.worker(1).max_concurrency(MAX_CONCURRENCY))?,
            root: (rdt::put(&tensor)?, contents),
            objects: Vec::new(),
            counted: 0,
            watches: Vec::new(),
        })
    }

    /// Judges the oldest calls and fetches, until no more than `in_flight` are left.
    pub(super) fn settle(&mut self, in_flight: usize) -> Result<()> {
        for watch in self.watches.drain(..self.watches.len().saturating_sub(in_flight)) {
            let (outcome, expected) = match watch {
                Watch::Call(op, expected) => (op.wait(), expected),
                Watch::Fetch(op, contents) => (op.get().and_then(|tensor| verify(&tensor, contents)), None),
            };
            match outcome {
                Ok(()) => {
                    require(expected.is_none(), || format!("a call succeeded that had to fail with {expected:?}"))?
                }
                Err(error) if expected.is_some() && is_fault(&error) || expected == Some(error.kind()) => {}
                Err(error) if is_beyond_retries(&error) => {}
                Err(error) => return Err(Error::failed(format!("a call with retries failed with {error:?}"))),
            }
        }
        Ok(())
    }

    fn watch(&mut self, call: &Ref<()>, expected: Option<&'static str>) -> Result<()> {
        self.watches.push(Watch::Call(call.meta()?.untyped(), expected));
        self.settle(HELD)
    }

    fn hold(&mut self, object: Object) {
        self.objects.insert(0, object);
        self.objects.truncate(HELD);
    }
}

fn is_beyond_retries(error: &Error) -> bool {
    is_fault(error) && error.kind() != "peer-lost"
}

impl Stepper<'_> {
    pub(super) fn run_task(&mut self) -> Result<()> {
        let (first, second) = (self.any_contents(), self.any_contents());
        // A task that names a worker of another node would be lost with that node.
        let worker = self.any_seat() as u32;
        let names_it = self.rng.bool() && rdt::worker_node(worker) == 0;
        let options = if names_it { persistent().worker(worker) } else { persistent() };
        let (one, other) = make_pair::remote_with(options, first, second)?;
        self.recovery.hold((one, first));
        if self.rng.bool() {
            self.recovery.hold((other, second));
        }
        Ok(())
    }

    /// Makes an object of another, which the driver soon drops.
    pub(super) fn derive(&mut self) -> Result<()> {
        let ((given, old), new, pause) = (self.any_durable(), self.any_contents(), self.any_time());
        let made = match self.rng.u32(..3) {
            0 => self.recovery.phoenix.derive(given, old, new),
            1 => self.recovery.juggler.derive(given, old, new, pause),
            _ => derive::remote_with(persistent(), given, old, new),
        }?;
        self.recovery.hold((made, new));
        Ok(())
    }

    pub(super) fn fetch_durable(&mut self) -> Result<()> {
        let (object, contents) = self.any_durable();
        self.recovery.watches.push(Watch::Fetch(object.fetch()?, contents));
        self.recovery.settle(HELD)
    }

    /// The calls on either side of the crash must keep their order.
    pub(super) fn crash(&mut self) -> Result<()> {
        self.count()?;
        let Recovery { phoenix, juggler, .. } = &self.recovery;
        let crash = if self.rng.bool() { phoenix.retrying(0).crash() } else { juggler.retrying(0).crash() }?;
        self.count()?;
        self.recovery.watch(&crash, Some("trap"))
    }

    pub(super) fn cancel_overlapping(&mut self) -> Result<()> {
        let contents = self.any_contents();
        let hung = self.recovery.juggler.hang(contents)?;
        rdt::sleep(micros(self.any_time()))?;
        hung.cancel();
        self.recovery.watch(&hung, Some("cancelled"))
    }

    fn count(&mut self) -> Result<()> {
        self.recovery.counted += 1;
        let call = self.recovery.phoenix.count(self.recovery.counted)?;
        self.recovery.watch(&call, None)
    }

    fn any_durable(&mut self) -> Object {
        let Recovery { objects, root, .. } = &self.recovery;
        objects.get(self.rng.usize(..=objects.len())).unwrap_or(root).clone()
    }
}
