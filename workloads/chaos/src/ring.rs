//! The last act, which gives the run's result: each actor sends a small tensor to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rdt::{Checksum, Error, Result};

use crate::cluster::Cluster;
use crate::contents::{Contents, Layout};
use crate::model::Input;
use crate::node::Prelude;

/// With the pauses between them, these outlast a quarter of an hour of faults.
const ATTEMPTS: u32 = 200;
/// After every so many attempts, suspects are taken to be on a lost node.
const PATIENCE: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// A hash of all that arrived. Transfers that a fault spoils are tried again, between new actors.
pub fn checksum(cluster: &mut Cluster, steps: u32) -> Result<Checksum> {
    let size = cluster.size();
    let mut arrived = BTreeMap::new();
    let mut pause = Duration::from_micros(100);
    for attempt in 1..=ATTEMPTS {
        let mut calls = Vec::new();
        for from in (0..size).filter(|from| !arrived.contains_key(from)) {
            let contents = Contents { seed: u64::from(steps) << 16 | from as u64, width: 16 };
            let made = cluster.begin(from, Input::None, |node, ticket| {
                node.make(ticket, contents, Layout::Plain, Prelude::Nothing)
            })?;
            let input = Input::Argument(made.id);
            calls.push((
                from,
                cluster.begin((from + 1) % size, input, |node, ticket| node.checksum(ticket, contents, made.result))?,
            ));
        }
        let mut suspects = BTreeSet::new();
        for (from, call) in calls {
            match cluster.await_call(call)? {
                Some(Checksum(checksum)) => _ = arrived.insert(from, checksum),
                None => suspects.extend([from, (from + 1) % size]),
            }
        }
        if suspects.is_empty() {
            let fold = |hash: u64, checksum| hash.wrapping_mul(0x100_0000_01b3).wrapping_add(checksum);
            return Ok(Checksum(arrived.into_values().fold(0, fold)));
        }
        rdt::sleep(pause)?;
        pause = LONGEST_PAUSE.min(2 * pause);
        let replace =
            if attempt % PATIENCE == 0 && rdt::node_count() > 1 { Cluster::bring_home } else { Cluster::respawn };
        suspects.into_iter().try_for_each(|seat| replace(cluster, seat))?;
    }
    Err(Error::failed(format!("the closing transfers still fail after {ATTEMPTS} attempts")))
}
