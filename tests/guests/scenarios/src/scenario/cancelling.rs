//! A cancel never waits, and hits the named call or nothing.

use std::time::Duration;

use rdt::faults::Gate;
use rdt::{Ref, Result, Tensor};

use crate::expect::{SIZE, fails, holds, patterned, stays_pending};
use crate::latch::Latch;
use crate::peer::Role::{A, B};

/// It notes what happened inside its calls, because a cancelled call has no result to tell it with.
#[derive(Default)]
struct Witness {
    notes: Vec<String>,
}

#[rdt::actor]
impl Witness {
    pub fn pause(&self, _until: ()) {}

    pub fn note(&mut self, text: &str) {
        self.notes.push(text.into());
    }

    pub fn wait_in_many_ways(&mut self, begun: Ref<Tensor>, never: Ref<()>) -> Result<()> {
        let (tensor, ended) = (patterned(1)?, rdt::after(Duration::ZERO)?);
        ended.wait()?;
        let _gate = Gate::close()?;
        tensor.fill(2, 0)?;
        begun.free();
        let outcomes = [
            rdt::sleep(Duration::MAX),
            never.get(),
            never.get_timeout(Duration::from_secs(3600)),
            tensor.checksum().map(drop),
            ended.wait(),
        ];
        self.notes.extend(outcomes.map(|outcome| outcome.map_or_else(|error| error.kind().into(), |()| "ok".into())));
        Ok(())
    }

    pub fn poll(&mut self, begun: Ref<Tensor>) {
        assert!(!rdt::cancelled());
        begun.free();
        while !rdt::cancelled() {}
        self.note("stopped");
    }

    pub fn return_anyway(&self, begun: Ref<Tensor>) -> Result<Tensor> {
        let tensor = patterned(1)?;
        begun.free();
        fails("cancelled", rdt::sleep(Duration::MAX));
        Ok(tensor)
    }

    /// Also shows that an earlier cancel has left this call alone.
    pub fn notes(&self) -> Result<&[String]> {
        assert!(!rdt::cancelled());
        holds(&patterned(3)?, 3);
        Ok(&self.notes)
    }
}

pub fn a_call_cancelled_before_it_starts_never_runs_even_with_force() -> Result<()> {
    let (a, latch) = (Witness::spawn_with(A.options())?, Latch::new()?);
    a.pause(&latch.opened)?;
    let calls = [a.note("first")?, a.note("cancelled")?, a.note("forced")?, a.note("last")?];
    calls[1].cancel();
    calls[2].force_cancel();
    fails("cancelled", calls[1].get());
    fails("cancelled", calls[2].get());
    latch.open();
    assert_eq!(a.notes()?.get()?, ["first", "last"]);
    Ok(())
}

pub fn a_cancelled_call_no_longer_waits_for_its_argument_or_holds_back_the_next() -> Result<()> {
    let (a, b) = (A.spawn()?, B.spawn()?);
    let stuck = b.pause(a.hang()?)?;
    let next = b.memory_used()?.fetch()?;
    stays_pending(&next);
    stuck.cancel();
    next.wait()
}

pub fn a_forced_cancel_of_a_queued_call_spares_the_running_one() -> Result<()> {
    let (a, release) = (A.spawn()?, Latch::new()?);
    let running = Latch::until_begun(|begun| a.block(begun, &release.opened))?;
    let queued = a.make(1)?;
    queued.force_cancel();
    fails("cancelled", queued.meta()?.wait());
    release.open();
    running.get()?;
    a.pool_empties()?.get()
}

pub fn a_cancel_of_a_finished_call_or_of_a_put_does_nothing() -> Result<()> {
    let a = A.spawn()?;
    let (x, gate) = (a.made(1, SIZE)?, Gate::close()?);
    let y = rdt::put(&patterned(2)?)?;
    for object in [&x, &y] {
        object.cancel();
        object.force_cancel();
    }
    gate.open();
    holds(&x.get()?, 1);
    a.check(&y, 2)?.get()
}

pub fn each_wait_of_a_cancelled_call_fails_and_the_actor_keeps_its_state() -> Result<()> {
    let (a, never) = (Witness::spawn_with(A.options())?, B.spawn()?.hang()?);
    a.note("before")?;
    let call = Latch::until_begun(|begun| a.wait_in_many_ways(begun, &never))?;
    call.cancel();
    fails("cancelled", call.get());
    assert_eq!(a.notes()?.get()?, ["before", "cancelled", "cancelled", "cancelled", "cancelled", "ok"]);
    Ok(())
}

pub fn a_call_that_never_waits_can_ask_whether_it_was_cancelled() -> Result<()> {
    let a = Witness::spawn_with(A.options())?;
    Latch::until_begun(|begun| a.poll(begun))?.cancel();
    assert_eq!(a.notes()?.get()?, ["stopped"]);
    Ok(())
}

pub fn consumers_of_a_cancelled_call_fail_and_what_it_returns_is_released() -> Result<()> {
    let (a, b) = (Witness::spawn_with(A.options())?, B.spawn()?);
    let x = Latch::until_begun(|begun| a.return_anyway(begun))?;
    let consumers = [b.check(&x, 1)?, b.get_and_check(&x, 1)?];
    x.cancel();
    for consumer in consumers {
        fails("cancelled", consumer.get());
    }
    a.notes()?.get()?;
    A.spawn_neighbour()?.pool_empties()?.get()?;
    fails("cancelled", b.check(&x, 1)?.get());
    Ok(())
}

pub fn a_cancel_answers_while_the_call_spins_and_force_then_ends_it() -> Result<()> {
    let a = A.spawn()?;
    let (call, queued) = (a.set_spinning()?, a.pause(())?.fetch()?);
    call.cancel();
    fails("cancelled", call.get());
    stays_pending(&queued);
    call.force_cancel();
    fails("killed", queued.wait());
    Ok(())
}

pub fn a_forced_cancel_of_a_waiting_call_kills_its_actor_alone() -> Result<()> {
    let (a, neighbour) = (A.spawn()?, A.spawn_neighbour()?);
    let (call, queued) = (a.set_hanging()?, a.pause(())?);
    call.force_cancel();
    fails("cancelled", call.get());
    fails("killed", queued.get());
    fails("killed", a.pause(())?.get());
    neighbour.scribble(SIZE)?.get()
}
