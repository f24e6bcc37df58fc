//! Asks for more and more of the thing that a limit names, and ends with the refusal.

use std::hint::black_box;

use rdt::faults::Gate;
use rdt::manual::{self, Stream};
use rdt::{Dtype, Error, Group, Ref, Result, Tensor};
use serde::{Serialize, Serializer};

use crate::peer::Role::A;

/// Lists within lists, this deep.
struct Tower(u64);

impl Serialize for Tower {
    fn serialize<S: Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
        to.collect_seq(self.0.checked_sub(1).map(Tower))
    }
}

fn forever<T>(mut ask: impl FnMut(u64) -> Result<T>) -> Result<()> {
    (0..).try_for_each(|turn| ask(turn).map(std::mem::forget))
}

fn doubling<T>(mut ask: impl FnMut(usize) -> Result<T>) -> Result<()> {
    (0..).try_for_each(|power| ask(1 << power).map(drop))
}

/// It keeps nothing on Rust's own stack in the Wasm memory, which is smaller than the native one.
fn descend(depth: u64) -> u64 {
    if depth == u64::MAX { 0 } else { descend(depth + 1).rotate_left(1) ^ depth }
}

#[derive(Default)]
struct Greedy;

#[rdt::actor]
impl Greedy {
    pub fn rest(&self) {}

    /// Has a chain of actors spawn each other, and gives the name of the last.
    pub fn spawn_chain(&self, generations: u32) -> Result<String> {
        match generations {
            0 => Ok(rdt::actor_name()),
            _ => Self::spawn()?.spawn_chain(generations - 1)?.get(),
        }
    }

    pub fn wait_for(&self, never: Vec<Ref<()>>) -> Result<()> {
        never[0].get()
    }

    pub fn exceed(&self, limit: &str) -> Result<()> {
        let byte = Tensor::zeros(Dtype::U8, &[1])?;
        let this = rdt::this_actor().expect("a glutton is not the driver");
        match limit {
            "guest-memory-bytes" => forever(|_| Ok(black_box(Vec::<u8>::with_capacity(1 << 20)))),
            "guest-stack-bytes" => rdt::result("depth", &descend(0)),
            "actors" => forever(|_| Self::spawn()?.ready()?.wait()),
            "handles" => forever(|_| byte.reshape(&[1])),
            "pending-ops" => {
                let never = A.spawn()?.hang()?;
                // A plain fetch would take over the one before it.
                let nothing = byte.slice(0, 0..0)?;
                let refusal = forever(|_| never.fetch_into(&nothing).map(drop));
                // Other ops still work, or nobody could end the flood.
                rdt::synchronize().expect("only fetches are refused");
                refusal
            }
            "payload-bytes" => doubling(|bytes| rdt::put(&"x".repeat(bytes))),
            "queued-bytes" => {
                let (stream, view) = (Stream::new()?, manual::allocate(Dtype::U8, &[1])?);
                let _gate = stream.gate()?;
                forever(|_| stream.fill(&view, 1, 0))
            }
            "nesting" => forever(|depth| rdt::result("tower", &Tower(depth))),
            "far-nesting" => rdt::result("tower", &Tower(200)),
            "error-text" => Err(Error::failed("é".repeat(1 << 20))),
            "name-bytes" => doubling(|bytes| rdt::result(&"k".repeat(bytes), &0)),
            "rank" => doubling(|axes| byte.reshape(&vec![1; axes])),
            "indices" => doubling(|count| byte.take(&vec![0; count])),
            "results" => forever(|turn| rdt::result(&turn.to_string(), &0)),
            "result-bytes" => forever(|turn| rdt::result(&turn.to_string(), &"x".repeat(10_000))),
            "metrics" => forever(|turn| rdt::observe(&turn.to_string(), "s", 1.0)),
            "sometimes-names" => forever(|turn| rdt::sometimes(&turn.to_string(), true)),
            "signals" => forever(|_| manual::Signal::new()),
            "streams" => forever(|_| Stream::new()),
            "runs" => {
                let stream = Stream::new()?;
                doubling(|rows| stream.fill(&manual::allocate(Dtype::U8, &[rows as u64, 2])?.slice(1, 0..1)?, 1, 0))
            }
            "notifications" => {
                let (stream, source) = (Stream::new()?, manual::allocate(Dtype::U8, &[1])?);
                let target = manual::allocate(Dtype::U8, &[1])?;
                let region = manual::expose(&target)?;
                stream.fill(&source, 1, 0)?;
                forever(|_| stream.write_remote_notify(&source, &region, 0, b"").and_then(|()| stream.synchronize()))
            }
            "groups" => forever(|_| Group::new([&this])),
            // The size is checked first, and no worker could hold that many different actors.
            "members" => doubling(|count| match Group::new(vec![&this; count]) {
                Err(error) if error.kind() == "invalid" => Ok(()),
                outcome => outcome.map(drop),
            }),
            "plan-steps" => {
                let plan = Group::new([&this])?.plan()?;
                forever(|_| plan.send(&byte, 0))
            }
            "shard-pieces" => {
                // Each row and each column of a matrix have a piece in common.
                let side = 4096;
                let plan = Group::new([&this])?.plan()?;
                let [source, target] = [(); 2].map(|()| Tensor::zeros(Dtype::U8, &[side, side]));
                let (source, target) = (source?, target?);
                for at in 0..side {
                    plan.send_shard("w", &source.slice(0, at..at + 1)?, &[at, 0])?;
                    plan.recv_shard("w", &target.slice(1, at..at + 1)?, &[0, at])?;
                }
                plan.commit()
            }
            "commits" => {
                let group = Group::new([&this, &A.spawn()?.into()])?;
                forever(|_| group.plan()?.begin_commit().map(drop))
            }
            "launches" => {
                let plan = Group::new([&this])?.plan()?;
                plan.commit()?;
                let _gate = Gate::close()?;
                forever(|_| plan.launch().map(drop))
            }
            "plan-runs" => {
                let group = Group::new([&this])?;
                doubling(|rows| {
                    let (plan, matrix) = (group.plan()?, manual::allocate(Dtype::U8, &[rows as u64, 2])?);
                    plan.copy(&matrix.slice(1, 0..1)?, &matrix.slice(1, 1..2)?)?;
                    plan.commit()
                })
            }
            other => Err(Error::usage(format!("nothing exceeds {other}"))),
        }
    }
}

/// Beside the names of limits, it takes those of a few other excesses.
pub fn exceed() -> Result<()> {
    match rdt::arguments()[2].as_str() {
        "workers" => rdt::start_workers(5000).map(drop),
        "calls" => {
            let stuck = Greedy::spawn()?;
            stuck.wait_for(vec![A.spawn()?.hang()?])?;
            forever(|_| stuck.rest().map(drop))
        }
        "lineage" => rdt::result("name", &Greedy::spawn()?.spawn_chain(100)?.get()?),
        "file-write" => {
            let file = rdt::Output::open("out")?.expect("it was given").create()?;
            doubling(|bytes| file.write(0, &vec![0; bytes]))
        }
        "log-bytes" => {
            (0..1000).for_each(|line| println!("line {line:04}"));
            Ok(())
        }
        limit => Greedy::spawn()?.exceed(limit)?.get(),
    }
}
