//! A process's place in a job, from its flags and from its launcher.

use std::env;
use std::path::PathBuf;

use rdt_core::coordinator::Timeouts;
use rdt_core::{Result, refuse};
use rdt_runtime::cluster::{ClusterConfig, Rendezvous};
use sha2::{Digest, Sha256};

use super::launcher::Launcher;
use crate::arguments::{Cluster, MOST_NODES};

/// `None` for a plain run.
pub fn of(flags: &Cluster, timeouts: Timeouts) -> Result<Option<ClusterConfig>> {
    let wants_a_job = flags.rank.is_some() || flags.coordinator.is_some() || flags.job.is_some();
    let launcher = match flags.nodes {
        Some(1) => None,
        None if !wants_a_job => Launcher::find().filter(|launcher| !launcher.has_started_only_a_shell()),
        _ => Launcher::find(),
    };
    let size = match launcher.map_or(Ok(None), Launcher::size) {
        Err(_) if flags.nodes.is_some() => None,
        size => size?,
    };
    let rank = match (flags.rank, launcher) {
        (None, Some(launcher)) => launcher.rank()?,
        (rank, _) => rank,
    };
    let (rank, nodes) = match (rank, flags.nodes.or(size)) {
        (None | Some(0), Some(1)) => return Ok(None),
        (Some(rank), Some(nodes)) if rank >= nodes => {
            refuse!(Usage, "rank {rank} is not among {nodes}, which count from 0")
        }
        (Some(_), Some(nodes)) if nodes > MOST_NODES => {
            refuse!(Usage, "{nodes} nodes are past the limit of {MOST_NODES}")
        }
        (Some(rank), Some(nodes)) => (rank, nodes),
        (None, Some(_)) => refuse!(Usage, "--nodes needs --rank, since no launcher has given one; or add --sim"),
        (_, None) if wants_a_job => refuse!(Usage, "no launcher has said how many nodes the job has; give --nodes"),
        (_, None) => match launcher {
            Some(Launcher { rank, .. }) => refuse!(
                Usage,
                "{rank} makes this a rank of a job, and its launcher does not say of how many; give their number as \
                 --nodes, or --nodes 1 to run each alone"
            ),
            None => return Ok(None),
        },
    };
    // Flags may join the ranks of several launches, which know nothing of each other.
    let launcher = launcher.filter(|_| flags.rank.is_none() && size.is_none_or(|size| size == nodes));
    let rendezvous = match flags.coordinator.clone().zip(flags.secret_file.clone()) {
        Some((coordinator, secret_file)) => Rendezvous::Given { coordinator, secret_file },
        None => Rendezvous::Shared(rendezvous_file(flags, launcher)?),
    };
    let one_machine = launcher.map_or(Ok(false), |launcher| launcher.is_on_one_machine(nodes))?;
    let interface = flags.interface.clone();
    let join_timeout = flags.join_timeout;
    Ok(Some(ClusterConfig {
        rank,
        nodes,
        rendezvous,
        interface,
        one_machine,
        join_timeout,
        timeouts,
        plaintext: flags.plaintext,
    }))
}

/// Directly under the home, since sites often point the cache and state folders at each node's own disk.
fn rendezvous_file(flags: &Cluster, launcher: Option<&Launcher>) -> Result<PathBuf> {
    let Some(home) = env::home_dir() else {
        refuse!(Usage, "there is no home folder in which nodes could meet; give --coordinator and --secret-file");
    };
    let (name, job) = match launcher.filter(|_| flags.job.is_none()) {
        Some(launcher) => (launcher.name, launcher.job()),
        None => ("job", vec![flags.job.clone()]),
    };
    let key = hex::encode(&Sha256::digest(serde_json::json!(job).to_string())[..12]);
    Ok(home.join(format!(".rdt-host/jobs/{name}-{key}.json")))
}
