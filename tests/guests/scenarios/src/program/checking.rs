//! `checking CASE OPS` times that many small manual ops, in patterns whose history a checker could pile up.
//!
//! The metric `op` has the seconds that one took in each round, so its median is the cost halfway through the run.

use rdt::manual::{self, Region, Stream};
use rdt::{Dtype, Error, Result, Tensor};

const BYTES: u64 = 1024;
const PIECE: u64 = 64;
const ROUND: u64 = 128;
const SHARERS: u64 = 8;
const CROWD: u64 = 32;

struct User {
    stream: Stream,
    buffer: Tensor,
}

#[rdt::actor]
impl User {
    pub fn new() -> Result<Self> {
        let (stream, buffer) = (Stream::new()?, manual::allocate(Dtype::U8, &[BYTES])?);
        stream.fill(&buffer, 0, 0)?;
        stream.synchronize()?;
        Ok(Self { stream, buffer })
    }

    /// Streams that last take turns at the buffer, each behind an event of the one before.
    pub fn shared(&self, ops: u64) -> Result<()> {
        let streams = (0..SHARERS).map(|_| Stream::new()).collect::<Result<Vec<_>>>()?;
        let (scratch, mut last) = (manual::allocate(Dtype::U8, &[PIECE])?, self.stream.record()?);
        timed(ops, |op| {
            let stream = &streams[(op % SHARERS) as usize];
            stream.wait(&last)?;
            if op % 3 == 0 {
                stream.fill(&self.piece(op)?, op, 0)
            } else {
                stream.copy_from(&scratch, &self.piece(op)?)
            }?;
            last = stream.record()?;
            if (op + 1) % ROUND == 0 { last.wait() } else { Ok(()) }
        })
    }

    /// Makes `together` streams, has each read the buffer, and drops them once they have ended.
    pub fn passing(&self, ops: u64, together: u64) -> Result<()> {
        let scratch = (0..together).map(|_| manual::allocate(Dtype::U8, &[PIECE])).collect::<Result<Vec<_>>>()?;
        let mut living = Vec::new();
        timed(ops, |op| {
            let stream = Stream::new()?;
            stream.copy_from(&scratch[living.len()], &self.piece(op)?)?;
            living.push(stream);
            if living.len() == scratch.len() { living.drain(..).try_for_each(|it| it.synchronize()) } else { Ok(()) }
        })
    }

    pub fn expose(&self) -> Result<Region> {
        manual::expose(&self.buffer)
    }

    /// Nothing orders these reads with another actor's, and no write ever clears them away.
    pub fn remote(&self, ops: u64, region: Region) -> Result<()> {
        let target = self.piece(0)?;
        timed(ops, |op| {
            self.stream.read_remote(&target, &region, offset(op))?;
            self.stream.synchronize()
        })
    }

    fn piece(&self, op: u64) -> Result<Tensor> {
        self.buffer.slice(0, offset(op)..offset(op) + PIECE)
    }
}

/// Pieces overlap in part, and have begun at every place after 120 ops. So a short run divides the buffer as finely
/// as a long one.
fn offset(op: u64) -> u64 {
    op * 56 % (BYTES - PIECE)
}

fn timed(ops: u64, mut run: impl FnMut(u64) -> Result<()>) -> Result<()> {
    (0..ops / ROUND).try_for_each(|number| {
        let start = rdt::now();
        (number * ROUND..(number + 1) * ROUND).try_for_each(&mut run)?;
        rdt::observe("op", "s", (rdt::now() - start).as_secs_f64() / ROUND as f64)
    })
}

pub fn run() -> Result<()> {
    let [_, _, case, ops] = &rdt::arguments()[..] else { return Err(Error::usage("give a case and a number of ops")) };
    let ops: u64 = ops.parse()?;
    rdt::start_workers(if case == "remote" { 2 } else { 1 })?;
    let user = User::spawn()?;
    match case.as_str() {
        "shared" => user.shared(ops)?.get(),
        "brief" => user.passing(ops, 1u64)?.get(),
        "crowds" => user.passing(ops, CROWD)?.get(),
        "remote" => {
            let region = user.expose()?.get()?;
            let reader = || User::spawn_with(rdt::SpawnOptions::new().worker(1));
            let readers = [reader()?, reader()?];
            rdt::get_all(&[readers[0].remote(ops, &region)?, readers[1].remote(ops, &region)?]).map(drop)
        }
        _ => Err(Error::usage(format!("there is no case {case}"))),
    }
}
