//! The scenarios. In each, A, B and C are actors on three workers, and x, y and z are objects.
//!
//! A scenario's function runs in the driver, or itself plays the role that has the most to do. When it returns,
//! every worker's pool must empty, so a scenario that kills a worker starts it again.

mod aborting;
mod calls;
mod cancelling;
mod contents;
mod deaths;
mod failure;
mod fan_out;
mod formats;
mod founding;
mod lifecycle;
mod links;
mod losses;
mod misuse;
mod order;
mod polling;
mod pool;
mod refs;
mod sharing;
mod slots;
mod stalls;
mod targets;
mod temporaries;
mod transports;
mod views;
mod waiting;

use rdt::{Error, Result, SpawnOptions, WorkerOptions};

use crate::peer::Peer;
use crate::peer::Role::{self, A, B, C};

struct Scenario {
    name: &'static str,
    role: Option<Role>,
    play: fn() -> Result<()>,
}

macro_rules! scenarios {
    ($($topic:ident { $($name:ident $(as $role:ident)? => $transfers:pat,)* })*) => {
        const SCENARIOS: &[Scenario] = &[$($(Scenario {
            name: concat!(stringify!($topic), "::", stringify!($name)),
            role: scenarios!(@role $($role)?),
            play: $topic::$name,
        },)*)*];
    };
    (@role) => { None };
    (@role $role:ident) => { Some($role) };
}

include!("list.rs");

pub fn names() -> Vec<&'static str> {
    SCENARIOS.iter().map(|scenario| scenario.name).collect()
}

pub fn run(name: &str) -> Result<()> {
    let scenario = find(name)?;
    let options =
        if name.starts_with("slots::") { WorkerOptions::new().slots(slots::COUNT) } else { WorkerOptions::new() };
    let workers = if name.starts_with("fan_out::") { fan_out::WORKERS } else { Role::ALL.len() as u32 };
    rdt::start_workers_with(workers, options)?;
    match scenario.role {
        Some(role) => Player::spawn_with(role.options())?.play(name)?.get()?,
        None => (scenario.play)()?,
    }
    let checks = (0..workers).map(|worker| Peer::spawn_with(SpawnOptions::new().worker(worker))?.pool_empties());
    rdt::get_all(&checks.collect::<Result<Vec<_>>>()?)?;
    Ok(())
}

fn find(name: &str) -> Result<&'static Scenario> {
    let found = SCENARIOS.iter().find(|scenario| scenario.name == name);
    found.ok_or_else(|| Error::usage(format!("there is no scenario {name}")))
}

#[derive(Default)]
struct Player;

#[rdt::actor]
impl Player {
    pub fn play(&self, name: &str) -> Result<()> {
        (find(name)?.play)()
    }
}
