//! The programs, whose outcome a test judges from outside.

mod checking;
mod checkpoint;
mod deadlocks;
mod endings;
mod excess;
mod exchange;
mod faults;
mod files;
mod flood;
mod growth;
mod hoarding;
mod neighbours;
mod nodes;
mod nondeterminism;
mod numerics;
mod recovery;
mod reports;
mod silences;
mod timing;
mod traffic;

use rdt::{Error, Result};

pub fn run(name: &str) -> Result<()> {
    match name {
        "end-with" => endings::end_with(),
        "panic-in-driver" => endings::panic_in_driver(),
        "panic-in-actor" => endings::panic_in_actor(),
        "spin-in-driver" => endings::spin_in_driver(),
        "spin-in-actor" => endings::spin_in_actor(),
        "lose-a-worker" => endings::lose_a_worker(),
        "exceed" => excess::exceed(),
        "all-to-all" => exchange::all_to_all(),
        "flood" => flood::flood(),
        "flood-cut-short" => flood::flood_cut_short(),
        "poll-readiness" => flood::poll_readiness(),
        "hoard" => hoarding::hoard(),
        "compute-in-the-host" => silences::compute_in_the_host(),
        "race-and-hang" => endings::race_and_hang(),
        "talk" => reports::talk(),
        "grow" => growth::grow(),
        "stuck" => silences::stuck(),
        "lose-touch" => silences::lose_touch(),
        "give-up" => silences::give_up(),
        "deadlock-calls" => deadlocks::calls(),
        "deadlock-freed" => deadlocks::freed(),
        "deadlock-of-some" => deadlocks::of_some(),
        "deadlock-slot" => deadlocks::slot(),
        "deadlock-gate" => deadlocks::gate(),
        "clock-and-random" => nondeterminism::clock_and_random(),
        "sleep-an-hour" => nondeterminism::sleep_an_hour(),
        "racy" => nondeterminism::racy(),
        "kill-latency" => faults::kill_latency(),
        "faults-before-workers" => faults::before_workers(),
        "outlive-a-node" => nodes::outlive_a_node(),
        "between-two-nodes" => nodes::between_two_nodes(),
        "talk-across-nodes" => nodes::talk_across_nodes(),
        "outlast-errors" => recovery::outlast_errors(),
        "outlast-collective-errors" => recovery::outlast_collective_errors(),
        "read-file" => files::read_file(),
        "read-folder" => files::read_folder(),
        "write-file" => files::write_file(),
        "write-folder" => files::write_folder(),
        "print" => reports::print(),
        "report" => reports::report(),
        "say-everywhere" => reports::say_everywhere(),
        "crowd" => reports::crowd(),
        "mixed-memory" => traffic::mixed_memory(),
        "unlike-workers" => traffic::unlike_workers(),
        "many-rounds" => traffic::many_rounds(),
        "call-beside" => timing::call_beside(),
        "calls-in-flight" => timing::calls_in_flight(),
        "kill-beside-a-waiter" => neighbours::kill_beside_a_waiter(),
        "numerics" => numerics::run(),
        "checking" => checking::run(),
        _ => Err(Error::usage(format!("there is no program {name}"))),
    }
}

/// Ends the run in the way that the second argument names, if there is one.
fn ending() -> Result<()> {
    match rdt::arguments().get(2).map(String::as_str) {
        None | Some("pass") => Ok(()),
        Some("panic") => panic!("as asked"),
        Some("hang") => rdt::sleep(std::time::Duration::MAX),
        Some(kind) => Err(Error::new(kind, "as asked")),
    }
}
