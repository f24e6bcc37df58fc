//! Nothing of an actor goes on once its death is known.

use rdt::manual::{self, Stream};
use rdt::{Actor, Dtype, Ref, Result, Tensor, faults};

use crate::expect::{HOLD, SIZE, fails, holds, patterned};
use crate::latch::Latch;
use crate::peer::Role::{A, B, C};

pub fn a_call_made_after_news_of_a_kill_gets_no_tensor_of_the_dead() -> Result<()> {
    let (a, b) = (A.spawn()?, B.spawn()?);
    let x = a.made(1, SIZE)?;
    // Its worker cannot act on the kill, so only the coordinator knows of it.
    A.freeze_worker()?;
    let stopped = a.kill()?;
    fails("killed", a.pause(())?.get());
    fails("killed", b.check(&x, 1)?.get());
    fails("killed", b.get_and_check(&x, 1)?.get());
    A.resume_worker()?;
    stopped.wait()
}

#[derive(Default)]
struct Mortal {
    object: Option<Ref<Tensor>>,
}

#[rdt::actor]
impl Mortal {
    pub fn make_slowly(&self) -> Result<Tensor> {
        rdt::compute(HOLD)?;
        patterned(1)
    }

    pub fn ping(&self) {}

    /// Learns where the object lies, so that a fetch need ask nobody.
    pub fn hold(&mut self, object: Ref<Tensor>) -> Result<()> {
        self.object.insert(object).meta()?.wait()
    }

    pub fn get_after_a_message(&self, from: Actor) -> Result<Tensor> {
        let stream = Stream::new()?;
        for _ in 0..2 {
            stream.recv(&manual::allocate(Dtype::U8, &[0])?, &from)?;
        }
        stream.synchronize()?;
        self.object.as_ref().expect("it holds an object").get()
    }

    pub fn end_itself(&self, how: &str, witness: Ref<Tensor>) -> Result<()> {
        let this = rdt::this_actor().expect("it is not the driver");
        match how {
            "kill" => drop(this.kill()?),
            "restart" => drop(Self::respawn(&MortalHandle::try_from(this)?)?),
            "kill-worker" => drop(faults::kill_worker(this.worker())?),
            _ => drop(faults::restart_worker(this.worker())?),
        }
        witness.free();
        Ok(())
    }

    pub fn handed(&self) -> Option<Ref<Tensor>> {
        self.object.clone()
    }

    /// By the time that it starts, the holder has the ref of this very call.
    pub fn cancel_itself(&self, holder: MortalHandle, _start: (), witness: Ref<Tensor>) -> Result<Tensor> {
        holder.handed()?.get()?.expect("it holds a ref").force_cancel();
        witness.free();
        patterned(1)
    }

    pub fn keep(&mut self, object: Ref<Tensor>) {
        self.object = Some(object);
    }
}

pub fn an_object_that_is_ready_only_after_news_of_a_kill_reaches_only_earlier_calls() -> Result<()> {
    let (a, b) = (Mortal::spawn_with(A.options())?, B.spawn()?);
    let x = a.make_slowly()?;
    let earlier = b.check(&x, 1)?;
    a.ping()?.get()?;
    let stopped = a.kill()?;
    fails("killed", a.ping()?.get());
    fails("killed", C.spawn()?.check(&x, 1)?.get());
    earlier.get()?;
    stopped.wait()
}

pub fn news_of_a_death_is_never_overtaken_by_a_message_between_workers() -> Result<()> {
    let (a, c) = (A.spawn()?, Mortal::spawn_with(C.options())?);
    let x = a.made(1, SIZE)?;
    c.hold(&x)?.get()?;
    let got = c.get_after_a_message(rdt::this_actor().expect("it plays a role"))?;
    let (stream, nothing) = (Stream::new()?, manual::allocate(Dtype::U8, &[0])?);
    // The first message opens the link.
    stream.send(&nothing, &c)?;
    stream.synchronize()?;
    fails("trap", a.crash()?.meta()?.wait());
    stream.send(&nothing, &c)?;
    stream.synchronize()?;
    fails("trap", got.meta()?.wait());
    Ok(())
}

pub fn an_actor_that_ends_itself_does_nothing_more() -> Result<()> {
    let witness = C.spawn()?.made(1, 8)?;
    for (how, kind) in [("kill", "killed"), ("kill-worker", "peer-lost"), ("restart-worker", "peer-lost")] {
        fails(kind, Mortal::spawn_with(A.options())?.end_itself(how, &witness)?.get());
        A.restart_worker()?;
    }
    fails("killed", Mortal::spawn_with(A.options())?.end_itself("restart", &witness)?.get());

    let (victim, latch) = (Mortal::spawn_with(B.options())?, Latch::new()?);
    let holder = Mortal::spawn_with(A.options().name("holder"))?;
    holder.keep(victim.cancel_itself(&holder, &latch.opened, &witness)?)?.get()?;
    latch.open();
    fails("killed", victim.ping()?.get());
    witness.meta()?.wait()
}

struct Heir(Option<Tensor>);

#[rdt::actor]
impl Heir {
    pub fn new(state: Option<Tensor>) -> Self {
        Self(state)
    }

    pub fn save(&self) -> Result<Option<Tensor>> {
        patterned(1).map(Some)
    }

    pub fn check(&mut self) {
        holds(&self.0.take().expect("it was given a state"), 1);
    }
}

pub fn a_restart_can_pass_on_a_tensor_of_the_actor_that_it_replaces() -> Result<()> {
    let old = Heir::spawn_with(A.options(), None::<Tensor>)?;
    let state = old.save()?;
    state.meta()?.wait()?;
    Heir::respawn(&old, &state)?.check()?.get()
}
