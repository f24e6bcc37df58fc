//! A process's place in a job, from its flags and from what its launcher has put in the environment.

use std::env;
use std::path::PathBuf;

use rdt_core::coordinator::Patience;
use rdt_core::message::Channel;
use rdt_core::{Kind, Result, refuse};
use rdt_runtime::cluster::{Meeting, Place};
use sha2::{Digest, Sha256};

use crate::arguments::{Cluster, MOST_NODES};
use crate::console::say;

/// The names of a launcher's variables.
struct Launcher {
    name: &'static str,
    rank: &'static str,
    /// Without it, the launcher has not started this process.
    size: Option<&'static str>,
    /// Nor has it without this, if users set the other two by hand for their own programs.
    mark: Option<&'static str>,
    /// It is 1, or else the size, if all ranks are on one machine.
    spread: Option<Spread>,
    /// Together they are the same for all ranks, and differ from job to job.
    job: &'static [&'static str],
}

enum Spread {
    Machines(&'static str),
    RanksHere(&'static str),
}

const KUBERNETES_INDEX: &str = "JOB_COMPLETION_INDEX";

/// One launcher is often started by another, so the innermost comes first.
const LAUNCHERS: [Launcher; 4] = [
    Launcher {
        name: "torchrun",
        rank: "RANK",
        size: Some("WORLD_SIZE"),
        mark: Some("TORCHELASTIC_RUN_ID"),
        spread: Some(Spread::RanksHere("LOCAL_WORLD_SIZE")),
        job: &["MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"],
    },
    Launcher {
        name: "mpi",
        rank: "OMPI_COMM_WORLD_RANK",
        size: Some("OMPI_COMM_WORLD_SIZE"),
        mark: None,
        spread: Some(Spread::RanksHere("OMPI_COMM_WORLD_LOCAL_SIZE")),
        job: &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"],
    },
    // A batch script has `SLURM_PROCID` and `SLURM_NTASKS` too, and only the tasks of `srun` have a step.
    Launcher {
        name: "slurm",
        rank: "SLURM_PROCID",
        size: Some("SLURM_STEP_NUM_TASKS"),
        mark: None,
        spread: Some(Spread::Machines("SLURM_STEP_NUM_NODES")),
        job: &["SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
    Launcher { name: "kubernetes", rank: KUBERNETES_INDEX, size: None, mark: None, spread: None, job: &[] },
];

fn text(name: &str) -> Option<String> {
    env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into())
}

fn number(name: &str) -> Result<Option<u32>> {
    let refused = |text: &str| Kind::Usage.error(format!("{name} is {text:?}, which is not a number of ranks"));
    text(name).map(|text| text.trim().parse().map_err(|_| refused(&text))).transpose()
}

impl Launcher {
    fn is_present(&self) -> bool {
        [self.rank].into_iter().chain(self.size).chain(self.mark).all(|name| text(name).is_some())
    }

    fn is_on_one_machine(&self, size: u32) -> Result<bool> {
        Ok(match self.spread {
            Some(Spread::Machines(name)) => number(name)? == Some(1),
            Some(Spread::RanksHere(name)) => number(name)? == Some(size),
            None => false,
        })
    }

    fn job(&self) -> Vec<Option<String>> {
        // A pod of an indexed job is named after the job and its index.
        let pods = || Some(text("HOSTNAME")?.rsplit_once('-')?.0.to_owned());
        self.job.iter().map(|name| text(name)).chain((self.rank == KUBERNETES_INDEX).then(pods)).collect()
    }
}

/// `None` for a plain run.
pub fn meeting(flags: &Cluster, patience: Patience) -> Result<Option<Meeting>> {
    let launcher = LAUNCHERS.iter().find(|launcher| launcher.is_present()).filter(|_| flags.nodes != Some(1));
    let size = launcher.and_then(|it| it.size).map_or(Ok(None), number)?;
    let rank = flags.rank.map_or_else(|| launcher.map_or(Ok(None), |it| number(it.rank)), |rank| Ok(Some(rank)))?;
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
        (_, None) if flags.rank.is_some() || flags.coordinator.is_some() || flags.job.is_some() => {
            refuse!(Usage, "no launcher has said how many nodes the job has; give --nodes")
        }
        (rank, None) => {
            let note = format!("warning: {KUBERNETES_INDEX} is set and --nodes is not, so this pod runs alone");
            rank.into_iter().for_each(|_| say(Channel::Stderr, &note));
            return Ok(None);
        }
    };
    // Flags may join the ranks of several launches, which know nothing of each other.
    let launcher = launcher.filter(|_| flags.rank.is_none() && size.is_none_or(|size| size == nodes));
    let place = match flags.coordinator.clone().zip(flags.secret_file.clone()) {
        Some((coordinator, secret_file)) => Place::Given { coordinator, secret_file },
        None => Place::Shared(invitation(flags, launcher)?),
    };
    let one_machine = launcher.map_or(Ok(false), |launcher| launcher.is_on_one_machine(nodes))?;
    let (interface, join_timeout) = (flags.interface.clone(), flags.join_timeout);
    Ok(Some(Meeting { rank, nodes, place, interface, one_machine, join_timeout, patience }))
}

/// Directly under the home, since sites often point the cache and state folders at each node's own disk.
fn invitation(flags: &Cluster, launcher: Option<&Launcher>) -> Result<PathBuf> {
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
