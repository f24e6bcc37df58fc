//! Killing, naming, finding and restarting actors.

use std::collections::HashSet;

use rdt::{Actor, Result};

use crate::expect::{MOMENT, SIZE, fails, holds, mentions, most_of_the_pool};
use crate::latch::Latch;
use crate::peer::Role::{A, B, C};
use crate::peer::{Peer, PeerHandle};

struct Labelled {
    label: u32,
}

#[rdt::actor]
impl Labelled {
    pub fn new(label: u32) -> Self {
        Self { label }
    }

    pub fn label(&self) -> u32 {
        self.label
    }
}

pub fn a_kill_fails_running_queued_and_later_calls() -> Result<()> {
    let (a, b) = (A.spawn()?, B.spawn()?);
    for (actor, running) in [(&a, a.set_hanging()?), (&b, b.set_spinning()?)] {
        let queued = actor.pause(())?;
        let stopped = actor.kill()?;
        for call in [running, queued, actor.pause(())?] {
            fails("killed", call.get());
        }
        stopped.wait()?;
        fails("killed", actor.ready()?.wait());
    }
    Ok(())
}

pub fn killing_a_dead_actor_does_no_harm() -> Result<()> {
    let (a, b) = (A.spawn()?, B.spawn()?);
    rdt::wait_all(&[a.kill()?, a.kill()?])?;
    a.kill()?.wait()?;
    fails("trap", b.crash()?.meta()?.wait());
    b.kill()?.wait()?;
    fails("trap", b.pause(())?.get());
    Ok(())
}

pub fn a_death_ends_the_objects_that_hold_tensors_and_no_others() -> Result<()> {
    let (a, c) = (A.spawn()?, C.spawn()?);
    let (x, y, number) = (a.made(1, SIZE)?, c.made(2, SIZE)?, a.memory_used()?);
    number.meta()?.wait()?;
    a.kill()?.wait()?;
    fails("trap", c.crash()?.get());
    rdt::get_all(&[A.spawn_neighbour()?.pool_empties()?, C.spawn_neighbour()?.pool_empties()?])?;
    fails("killed", x.get());
    fails("trap", y.get());
    assert!(number.get()? >= SIZE);
    Ok(())
}

pub fn a_nested_ref_first_fetched_after_its_maker_was_killed_names_the_kill() -> Result<()> {
    let (a, c) = (A.spawn()?, C.spawn()?);
    // C makes the envelope, so this worker first hears of x when it opens that.
    let envelope = c.order_from(&a, 1)?;
    envelope.meta()?.wait()?;
    a.kill()?.wait()?;
    A.spawn_neighbour()?.pool_empties()?.get()?;
    let x = envelope.get()?;
    fails("killed", x.get());
    fails("killed", x.meta()?.wait());
    fails("killed", c.check(&x, 1)?.get());
    Ok(())
}

pub fn a_fetch_that_began_before_its_sender_was_killed_gets_its_bytes() -> Result<()> {
    let (a, b) = (A.spawn()?, B.spawn()?);
    b.begin_fetch(a.made(1, SIZE)?, SIZE, true)?.get()?;
    let stopped = a.kill()?;
    rdt::sleep(MOMENT)?;
    A.spawn_neighbour()?.scribble(SIZE)?.get()?;
    rdt::get_all(&[b.finish_fetch()?, b.check_kept(1)?])?;
    stopped.wait()
}

pub fn a_kill_ends_an_actor_whose_gate_is_closed() -> Result<()> {
    let (a, b) = (A.spawn()?, B.spawn()?);
    b.begin_fetch(a.made(1, SIZE)?, SIZE, true)?.get()?;
    b.kill()?.wait()?;
    a.pool_empties()?.get()
}

pub fn a_send_to_and_a_get_from_a_killed_actor_both_end_and_name_it() -> Result<()> {
    let (a, c, latch) = (A.spawn()?, C.spawn()?, Latch::new()?);
    let b = Peer::spawn_with(B.options().name("leaver"))?;
    b.pause(&latch.opened)?;
    let (send, get) = (b.check(c.make(1)?, 1)?, a.get_and_check(b.make(2)?, 2)?);
    b.kill()?.wait()?;
    for call in [send, get] {
        mentions(&fails("killed", call.get()), "leaver");
    }
    latch.open();
    a.check(c.make(3)?, 3)?.get()
}

pub fn a_name_is_taken_for_as_long_as_its_actor_lives() -> Result<()> {
    let spawn = |label| Labelled::spawn_with(A.options().worker(label), label);
    let (first, second) = (spawn(0)?, spawn(1)?);
    fails("name-taken", second.ready()?.wait());
    fails("name-taken", second.label()?.get());
    second.kill()?.wait()?;
    fails("name-taken", spawn(2)?.ready()?.wait());
    assert_eq!(first.label()?.get()?, 0);
    first.kill()?.wait()?;
    assert_eq!(spawn(3)?.label()?.get()?, 3);
    Ok(())
}

pub fn a_lookup_finds_only_a_living_actor_by_its_given_name() -> Result<()> {
    assert!(Labelled::named("a")?.is_none());
    let (a, nameless) = (Labelled::spawn_with(A.options(), 7)?, Labelled::spawn(8)?);
    rdt::ready([&a, &nameless])?;
    let found = Labelled::named("a")?.expect("a lives");
    assert_eq!((found.name().as_str(), found.class().as_str(), found.worker()), ("a", "Labelled", A.worker()));
    assert_eq!(found.label()?.get()?, 7);
    fails("mismatch", Peer::named("a"));
    assert_eq!(HashSet::from([found.clone(), a.clone(), nameless.clone()]).len(), 2);
    assert_eq!(LabelledHandle::try_from(found.duplicate())?, a);
    fails("mismatch", PeerHandle::try_from(Actor::from(a)));
    assert!(Labelled::named(&nameless.name())?.is_none());
    found.kill()?.wait()?;
    assert!(Labelled::named("a")?.is_none());
    Ok(())
}

pub fn a_restart_keeps_name_class_and_worker_and_takes_new_arguments() -> Result<()> {
    let old = Labelled::spawn_with(C.options(), 1)?;
    let new = Labelled::respawn(&old, 2)?;
    assert_eq!((new.name().as_str(), new.class().as_str(), new.worker()), ("c", "Labelled", C.worker()));
    assert_ne!(new, old);
    assert_eq!(new.label()?.get()?, 2);
    assert_eq!(Labelled::named("c")?.expect("c lives").label()?.get()?, 2);
    fails("killed", old.label()?.get());
    old.kill()?.wait()?;
    assert_eq!(new.label()?.get()?, 2);
    Ok(())
}

pub fn after_a_restart_an_old_ref_fails_and_a_new_one_works() -> Result<()> {
    let old = A.spawn()?;
    let x = old.make_bytes(1, most_of_the_pool())?;
    holds(&x.get()?, 1);
    let new = Peer::respawn(&old)?;
    new.pool_empties()?.get()?;
    let y = new.made(2, most_of_the_pool())?;
    fails("killed", x.get());
    holds(&y.get()?, 2);
    Ok(())
}
