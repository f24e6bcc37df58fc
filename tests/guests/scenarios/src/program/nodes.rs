//! Transfers while a test kills a node, or cuts it off.

use rdt::manual::{self, Stream};
use rdt::{Actor, Dtype, Result, SpawnOptions};

use super::checkpoint::checkpoint;
use super::silences::Watcher;
use crate::expect::{MOMENT, fails};
use crate::peer::Role::{A, B, C};

/// b keeps fetching from c, whose node the test strikes at `polling` or, once that has failed, at `failed`.
/// With a second argument, c's worker is frozen first.
pub fn outlive_a_node() -> Result<()> {
    rdt::start_workers(3)?;
    let (a, b, c) = (A.spawn()?, B.spawn()?, C.spawn()?);
    // A signal kills a worker that is still starting.
    a.ready()?.wait()?;
    let x = c.made(1, 4 << 20)?;
    b.check(&x, 1)?.get()?;
    c.check(b.make(2)?, 2)?.get()?;
    let poll = Watcher::spawn_with(SpawnOptions::new().worker(B.worker()))?.poll(&x)?;
    if rdt::arguments().len() > 2 {
        C.freeze_worker()?;
    }
    checkpoint("polling")?;

    let first = poll.get().expect_err("a poll ends only by failing");
    rdt::result("first", &(first.kind(), first.message()))?;
    let others_go_on = || [b.check(a.make(3)?, 3)?, a.check(b.make(4)?, 4)?].iter().try_for_each(|check| check.get());
    others_go_on()?;
    checkpoint("failed")?;

    loop {
        match b.check(&x, 1)?.get() {
            Ok(()) => break c.check(b.make(5)?, 5)?.get()?,
            Err(error) if error.kind() == "stalled" => rdt::sleep(MOMENT)?,
            Err(_) => {
                rdt::result("loss", &fails("peer-lost", c.hang()?.get()).message())?;
                fails("peer-lost", C.restart_worker());
                break;
            }
        }
    }
    others_go_on()
}

/// Sends both ways, before and after the checkpoint `linked`. The sizes differ, so each time needs new connections.
pub fn between_two_nodes() -> Result<()> {
    rdt::start_workers(2)?;
    let (a, b) = (A.spawn()?, B.spawn()?);
    let exchange =
        |bytes| [(&a, &b), (&b, &a)].iter().try_for_each(|(from, to)| to.check(from.make_bytes(1, bytes)?, 1)?.get());
    exchange(4096)?;
    checkpoint("linked")?;
    exchange(4096).and_then(|()| exchange(1 << 20))
}

#[derive(Default)]
struct Talker;

#[rdt::actor]
impl Talker {
    /// One message each way.
    pub fn talk(&self, peer: Actor, begins: bool) -> Result<()> {
        let (stream, message) = (Stream::new()?, manual::allocate(Dtype::U8, &[8])?);
        stream.fill(&message, 1, 0)?;
        for sends in [begins, !begins] {
            if sends { stream.send(&message, &peer) } else { stream.recv(&message, &peer) }?;
        }
        stream.synchronize()?;
        manual::free_now(&message)
    }
}

/// Workers 1 and 2 have used only the managed level at `linked`. They talk at the manual one before `met`, and after.
pub fn talk_across_nodes() -> Result<()> {
    rdt::start_workers(3)?;
    let (b, c) = (B.spawn()?, C.spawn()?);
    [b.check(c.make(1)?, 1)?, c.check(b.make(2)?, 2)?].iter().try_for_each(|check| check.get())?;
    checkpoint("linked")?;

    let talker = |worker| Talker::spawn_with(SpawnOptions::new().worker(worker));
    let (b, c) = (talker(B.worker())?, talker(C.worker())?);
    let talk = || rdt::get_all(&[b.talk(&*c, true)?, c.talk(&*b, false)?]).map(drop);
    talk()?;
    checkpoint("met")?;
    talk()
}
