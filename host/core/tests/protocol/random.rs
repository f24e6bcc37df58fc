//! The property test: whatever a driver does and whatever fails, every call ends with the right bytes or with a cause,
//! and the checker of no rule objects.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::harness::*;

const WORKERS: u32 = 3;
const ACTORS: usize = 5;
const STEPS: usize = 60;
/// A pattern that no object has.
const JUNK: u64 = u64::MAX;

struct Object {
    object: Ref,
    seed: u64,
    bytes: u64,
}

/// A call waits only for the objects of earlier calls, so no step can deadlock the run.
struct Driver {
    random: SmallRng,
    actors: Vec<Actor>,
    objects: Vec<Object>,
    calls: Vec<Ref>,
    /// The kinds of error that something has given cause for.
    causes: BTreeSet<&'static str>,
}

/// How an actor fetches an object.
#[derive(Clone, Copy)]
enum Fetch {
    Wait,
    Poll,
    Abort,
    Drop,
}

/// Every other byte of a buffer, or all of one.
async fn target(bytes: u64, strided: bool) -> Result<Tensor> {
    if strided && bytes <= SMALL {
        return zeros(&[2 * bytes]).await?.view(|all| all.slice(0, 0, 2 * bytes, 2));
    }
    zeros(&[bytes]).await
}

async fn receive(object: Ref, seed: u64, target: Option<Tensor>, how: Fetch, pause: Duration) -> Result<()> {
    let begin = || target.as_ref().map_or_else(|| object.fetch(), |target| object.fetch_into(target));
    if let Some(target) = &target {
        target.fill(JUNK)?;
    }
    let mut fetch = begin()?;
    let is_late = fetch.wait_for(pause).await.is_err_and(|error| error.is(Kind::Timeout));
    match how {
        Fetch::Poll if is_late => {
            fetch.park();
            sleep(pause).await?;
            fetch = begin()?;
        }
        Fetch::Abort if is_late => {
            fetch.abort();
            fetch.quiet()?.wait().await?;
            let Some(target) = &target else { return Ok(()) };
            // What a lost node was writing stays withheld.
            if target.fill(JUNK).is_err_and(|error| error.is(Kind::Busy)) {
                return Ok(());
            }
            sleep(pause).await?;
            return target.check(JUNK).await;
        }
        Fetch::Drop => return Ok(()),
        _ => {}
    }
    fetch.value().await?.tensor().check(seed).await
}

impl Driver {
    fn below(&mut self, bound: usize) -> usize {
        self.random.random_range(0..bound)
    }

    fn pause(&mut self) -> Duration {
        MICROSECOND * (1 << self.below(12))
    }

    fn make(&mut self, actor: usize) -> Result<()> {
        let (seed, busy) = (self.random.random_range(0..JUNK), self.pause());
        let bytes = [1, 100, SMALL, 64 << 10, MIB, 64 * MIB][self.below(6)];
        let strided = self.below(3) == 0;
        let object = self.actors[actor].call((), async move |_| {
            let tensor = target(bytes, strided).await?;
            compute(busy)?;
            tensor.fill(seed)?;
            Ok(tensor)
        })?;
        self.objects.push(Object { object, seed, bytes });
        Ok(())
    }

    fn receive(&mut self, actor: usize, object: usize) -> Result<()> {
        let how = [Fetch::Wait, Fetch::Poll, Fetch::Abort, Fetch::Drop][self.below(4)];
        let (place, pause, nested) = (self.below(3), self.pause(), self.below(2) == 0);
        let Object { ref object, seed, bytes } = self.objects[object];
        let body = async move |value: Value| {
            let target = if place == 0 { None } else { Some(target(bytes, place == 1).await?) };
            receive(value.object(), seed, target, how, pause).await
        };
        let actor = &self.actors[actor];
        self.calls.push(if nested { actor.call_on(&put(object)?, body)? } else { actor.call(object, body)? });
        Ok(())
    }

    async fn judge(&mut self, call: Ref) {
        if let Err(error) = call.wait().await {
            assert!(!error.is(Kind::Device) || is_failed_transfer(&error), "a call failed with {error:?}");
            assert!(self.causes.contains(error.kind()), "a call had no cause to fail with {error:?}");
        }
    }

    async fn step(&mut self) -> Result<()> {
        let actor = self.below(ACTORS);
        if self.objects.is_empty() {
            return self.make(actor);
        }
        let (object, call) = (self.below(self.objects.len()), self.below(self.calls.len().max(1)));
        let seed = self.objects[object].seed;
        match self.below(40) {
            0..8 => self.make(actor)?,
            8..13 => self.calls.push(self.actors[actor].check(&self.objects[object].object, seed)?),
            13..23 => self.receive(actor, object)?,
            23..25 => {
                for actor in &self.actors {
                    self.calls.push(actor.check(&self.objects[object].object, seed)?);
                }
            }
            25..28 => drop(self.objects.swap_remove(object)),
            28..30 => {
                self.causes.insert("freed");
                self.objects[object].object.free();
            }
            30..32 if call < self.calls.len() => {
                let force = self.below(4) == 0;
                self.causes.extend(["cancelled", "killed"].into_iter().take(1 + usize::from(force)));
                self.calls[call].cancel(force);
            }
            32 => {
                self.causes.insert("killed");
                self.actors[actor] = self.actors[actor].restart()?;
            }
            33..37 if call < self.calls.len() => {
                let call = self.calls.swap_remove(call);
                self.judge(call).await;
            }
            _ => sleep(self.pause()).await?,
        }
        Ok(())
    }
}

async fn drive(causes: &[&'static str]) -> Result<()> {
    start_workers(WORKERS)?;
    let mut driver = Driver {
        random: SmallRng::seed_from_u64(seed()),
        actors: (0..ACTORS as u32).map(|number| spawn(number % WORKERS, 0)).collect::<Result<_>>()?,
        objects: Vec::new(),
        calls: Vec::new(),
        causes: causes.iter().copied().collect(),
    };
    for _ in 0..STEPS {
        driver.step().await?;
    }
    while let Some(call) = driver.calls.pop() {
        driver.judge(call).await;
    }
    Ok(())
}

const FAULT_CAUSES: &[&str] = &["peer-lost", "stalled", "out-of-memory", "device"];

#[test]
fn with_no_fault_only_the_drivers_own_steps_fail_a_call() {
    let test = Test { faults: &[Choice::Delay, Choice::Reorder, Choice::TinyQueues], ..Test::with_many_seeds() };
    test.reaching(&[Probe::ReleaseCrossedRevoke, Probe::FreedBeforeMade]).passes(|| drive(&[]));
}

#[test]
fn under_all_faults_on_one_node() {
    Test { faults: Choice::FAULTS, ..Test::with_many_seeds() }.passes(|| drive(FAULT_CAUSES));
}

#[test]
fn under_all_faults_on_gpus_of_three_nodes() {
    let test = Test { faults: Choice::FAULTS, nodes: 3, transport: Some("nccl"), ..Test::with_many_seeds() };
    test.passes(|| drive(FAULT_CAUSES));
}

#[test]
fn a_seed_decides_its_run() {
    let test = Test { faults: Choice::FAULTS, ..Test::default() };
    let run = |seed| {
        let outcome = test.run(seed, || drive(FAULT_CAUSES));
        (outcome.steps, outcome.virtual_time, outcome.probes)
    };
    assert!((0..20).all(|seed| run(seed) == run(seed)));
    assert_ne!(run(1), run(2));
}
