//! What one fuzzer holds, and how it takes a step. It keeps its handles whatever has become of what they lead to.

use fastrand::Rng;

use super::plans::{self, Group, Side};
use super::{STEPS, actors, collectives, objects, odd, tensors};
use crate::Result;
use crate::bindings::errors::Error;
use crate::bindings::faults::Gate;
use crate::bindings::objects::{Actor, Op, Ref, Value};
use crate::bindings::tensors::Tensor;
use crate::bindings::{context, report};
use crate::calls::argument;

/// What misuse can meet. A `device` error would be the host's own failure.
const KINDS: &str = "invalid out-of-bounds mismatch overlap shared busy remote freed no-device out-of-memory timeout \
                     pending trap killed cancelled aborted name-taken limit failed";
const KINDS_OF_FAULTS: &str = "peer-lost stalled device";

pub struct Stock {
    pub random: Rng,
    pub tensors: Vec<Tensor>,
    pub refs: Vec<Ref>,
    pub actors: Vec<Actor>,
    pub ops: Vec<Op>,
    pub groups: Vec<Group>,
    pub plans: Vec<Side>,
    /// Emptied before each call that waits for the stream with no timeout.
    pub gates: Vec<Gate>,
    pub expects_faults: bool,
}

/// The newest are the likeliest, so that steps build on each other.
pub fn pick<'a, T>(random: &mut Rng, items: &'a [T]) -> Result<&'a T> {
    let newest = if random.bool() { &items[items.len().saturating_sub(2)..] } else { items };
    random.choice(newest).ok_or_else(|| Error::new("failed", "there is nothing to pick"))
}

/// Up to `most`, and some perhaps twice.
pub fn some<'a, T>(random: &mut Rng, items: &'a [T], most: usize) -> Vec<&'a T> {
    (0..random.usize(..=most)).filter_map(|_| pick(random, items).ok()).collect()
}

fn discard<T>(random: &mut Rng, items: &mut Vec<T>) {
    if !items.is_empty() {
        items.remove(random.usize(..items.len()));
    }
}

impl Stock {
    pub fn new() -> Self {
        let own = context::actor_name().bytes().fold(0u64, |hash, byte| hash.wrapping_mul(31) ^ u64::from(byte));
        let (tensors, refs, actors, ops, groups, plans, gates) = Default::default();
        let random = Rng::with_seed(Rng::with_seed(context::seed()).u64(..) ^ own);
        Self { random, tensors, refs, actors, ops, groups, plans, gates, expects_faults: argument(2) == "faults" }
    }

    pub fn take_steps(&mut self, depth: usize) {
        for _ in 0..STEPS[depth] {
            let outcome = match self.random.u8(..58) {
                0..5 => tensors::allocate(self),
                5..11 => tensors::view(self),
                11..16 => tensors::work(self),
                16..19 => objects::make(self),
                19..25 => objects::fetch(self),
                25..31 => objects::wait(self),
                31..33 => objects::end(self),
                33..36 => actors::call(self, depth + 1),
                36 => actors::manage(self),
                37 => actors::report(self),
                38 => tensors::batch(self),
                39 => plans::make_group(self),
                40..42 => plans::write(self),
                42..45 => plans::launch(self),
                45..47 => collectives::call(self),
                47..49 => tensors::cast(self),
                49 => tensors::scale(self),
                50 => actors::overlap(self),
                51..54 => objects::watch(self),
                54 => objects::get(self),
                _ => {
                    self.discard();
                    Ok(())
                }
            };
            self.judge(outcome);
        }
        self.gates.clear();
    }

    /// Counts the outcome in a metric of its name.
    pub fn judge(&self, outcome: Result<()>) {
        let kind = outcome.as_ref().map_or_else(Error::kind, |()| "ok".into());
        if let Err(error) = outcome {
            let of_faults = KINDS_OF_FAULTS.split(' ').filter(|_| self.expects_faults);
            let is_known = KINDS.split(' ').chain(of_faults).any(|known| known == kind);
            let has_lost_member = kind == "peer-lost" && error.message().contains("the group has lost");
            assert!(is_known || has_lost_member, "{kind}: {}", error.message());
        }
        report::observe(&kind, "steps", 1.0).expect("the metrics are few");
    }

    fn discard(&mut self) {
        match self.random.u8(..9) {
            0..4 => discard(&mut self.random, &mut self.tensors),
            4 | 5 => discard(&mut self.random, &mut self.refs),
            6 => discard(&mut self.random, &mut self.ops),
            7 => discard(&mut self.random, &mut self.plans),
            _ => discard(&mut self.random, &mut self.gates),
        }
    }

    pub fn pack(&mut self) -> Result<Value> {
        let random = &mut self.random;
        let payload = vec![0xff; *odd::among(random, &[0, 1, 9], &[70_000])];
        let (tensors, refs) = (some(random, &self.tensors, 2), some(random, &self.refs, 2));
        Value::pack(&payload, &tensors, &refs, &some(random, &self.actors, 1))
    }

    /// Now and then it has several parts, which may have parts.
    pub fn pack_returned(&mut self) -> Result<Value> {
        if self.random.u8(..8) > 0 {
            return self.pack();
        }
        let parts = (0..self.random.u8(..4)).map(|_| self.pack_returned()).collect::<Result<Vec<_>>>()?;
        Value::bundle(&Vec::from_iter(&parts))
    }

    pub fn unpack(&mut self, value: Value) -> Result<()> {
        assert!(value.payload().iter().all(|&byte| byte == 0xff));
        self.refs.extend(value.refs()?);
        self.actors.extend(value.actors()?);
        self.tensors.extend(value.tensors()?);
        Ok(())
    }
}
