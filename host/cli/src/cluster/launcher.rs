//! What each launcher puts in the environment of the processes that it starts.

use std::env;

use rdt_core::{Kind, Result};

use super::ancestry;

/// The names of a launcher's variables.
pub struct Launcher {
    pub name: &'static str,
    pub rank: &'static str,
    /// Without it, the launcher has not started this process. Some launchers have none.
    size: Option<&'static str>,
    /// Whether it has set those two, where users or other launchers set them too.
    is_their_source: fn() -> bool,
    /// Whether it has started a shell or a batch script that alone runs this command.
    is_a_shell: fn() -> bool,
    spread: Spread,
    /// Together they are the same for all ranks, and differ from job to job.
    job: &'static [&'static str],
    /// More of the same, that no variable has.
    more_of_job: fn() -> Option<String>,
}

/// How to tell that all ranks are on one machine.
enum Spread {
    Unknown,
    Machines(&'static str),
    RanksHere(&'static str),
}

/// Each is set throughout a job of Slurm, PBS or LSF.
const BATCH_JOBS: [&str; 3] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"];

const PLAIN: Launcher = Launcher {
    name: "",
    rank: "",
    size: None,
    is_their_source: || true,
    is_a_shell: || false,
    spread: Spread::Unknown,
    job: &[],
    more_of_job: || None,
};

/// The `mpiexec` of MPICH, of Intel MPI and of their relatives.
const HYDRA: Launcher = Launcher {
    name: "hydra",
    rank: "PMI_RANK",
    size: Some("PMI_SIZE"),
    is_their_source: || is_set("MPI_LOCALNRANKS"),
    spread: Spread::RanksHere("MPI_LOCALNRANKS"),
    job: &["I_MPI_HYDRA_UUID"],
    more_of_job: ancestry::hydra_control_port,
    ..PLAIN
};

/// One launcher is often started by another, so the innermost comes first.
static LAUNCHERS: [Launcher; 14] = [
    Launcher {
        name: "torchrun",
        rank: "RANK",
        size: Some("WORLD_SIZE"),
        is_their_source: || is_set("TORCHELASTIC_RUN_ID"),
        spread: Spread::RanksHere("LOCAL_WORLD_SIZE"),
        job: &["MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID"],
        ..PLAIN
    },
    Launcher {
        name: "mpi",
        rank: "OMPI_COMM_WORLD_RANK",
        size: Some("OMPI_COMM_WORLD_SIZE"),
        spread: Spread::RanksHere("OMPI_COMM_WORLD_LOCAL_SIZE"),
        job: &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"],
        ..PLAIN
    },
    HYDRA,
    // With `-pmi-port`.
    Launcher { rank: "PMI_ID", size: None, ..HYDRA },
    Launcher {
        name: "mvapich",
        rank: "MV2_COMM_WORLD_RANK",
        size: Some("MV2_COMM_WORLD_SIZE"),
        spread: Spread::RanksHere("MV2_COMM_WORLD_LOCAL_SIZE"),
        job: &["MPIRUN_ID"],
        ..PLAIN
    },
    Launcher {
        name: "jsrun",
        rank: "JSM_NAMESPACE_RANK",
        size: Some("JSM_NAMESPACE_SIZE"),
        spread: Spread::RanksHere("JSM_NAMESPACE_LOCAL_SIZE"),
        job: &["LSB_JOBID", "PMIX_NAMESPACE"],
        ..PLAIN
    },
    Launcher {
        name: "flux",
        rank: "FLUX_TASK_RANK",
        size: Some("FLUX_JOB_SIZE"),
        spread: Spread::Machines("FLUX_JOB_NNODES"),
        job: &["FLUX_JOB_ID"],
        ..PLAIN
    },
    // `srun --mpi=pmi2` sets these too, and then Slurm's own say more.
    Launcher {
        name: "pmi",
        rank: "PMI_RANK",
        size: Some("PMI_SIZE"),
        is_their_source: || !(is_set("PMI_JOBID") && is_set("SLURM_STEP_NUM_TASKS")),
        job: &["PMI_JOBID", "PALS_APID", BATCH_JOBS[0], BATCH_JOBS[1], BATCH_JOBS[2]],
        ..PLAIN
    },
    // Slurm's plugin for HPE's machines sets these too.
    Launcher {
        name: "pals",
        rank: "PALS_RANKID",
        is_their_source: || !is_set("SLURM_STEP_NUM_TASKS"),
        job: &["PALS_APID"],
        ..PLAIN
    },
    Launcher {
        name: "pmix",
        rank: "PMIX_RANK",
        is_their_source: || text("PMIX_NAMESPACE").is_some_and(|name| !name.starts_with("slurm.")),
        job: &["PMIX_NAMESPACE"],
        ..PLAIN
    },
    // A batch script has `SLURM_PROCID` and `SLURM_NTASKS` too, and only the tasks of `srun` have a step.
    Launcher {
        name: "slurm",
        rank: "SLURM_PROCID",
        size: Some("SLURM_STEP_NUM_TASKS"),
        is_a_shell: is_in_a_slurm_shell,
        spread: Spread::Machines("SLURM_STEP_NUM_NODES"),
        job: &["SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID"],
        ..PLAIN
    },
    // These count pods. Kubeflow's `WORLD_SIZE` counts the processes that torchrun would start in them.
    Launcher {
        name: "kubeflow",
        rank: "PET_NODE_RANK",
        size: Some("PET_NNODES"),
        is_their_source: is_outside_batch_jobs,
        is_a_shell: is_typed_in_a_pod,
        job: &["PET_MASTER_ADDR", "PET_MASTER_PORT", "MASTER_ADDR", "MASTER_PORT"],
        ..PLAIN
    },
    // PyTorch's own convention, which older PyTorchJobs follow. A batch script sets these for a program of its own.
    Launcher {
        name: "pytorch",
        rank: "RANK",
        size: Some("WORLD_SIZE"),
        is_their_source: || is_set("MASTER_ADDR") && is_outside_batch_jobs(),
        is_a_shell: is_typed_in_a_pod,
        job: &["MASTER_ADDR", "MASTER_PORT"],
        ..PLAIN
    },
    Launcher {
        name: "kubernetes",
        rank: "JOB_COMPLETION_INDEX",
        is_a_shell: is_typed_in_a_pod,
        // A pod of an indexed job is named after the job and its index.
        more_of_job: || Some(text("HOSTNAME")?.rsplit_once('-')?.0.to_owned()),
        ..PLAIN
    },
];

fn text(name: &str) -> Option<String> {
    env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into())
}

fn is_set(name: &str) -> bool {
    text(name).is_some()
}

fn number(name: &str) -> Result<Option<u32>> {
    let refused = |text: &str| Kind::Usage.error(format!("{name} is {text:?}, which is not a number of ranks"));
    text(name).map(|text| text.trim().parse().map_err(|_| refused(&text))).transpose()
}

fn is_outside_batch_jobs() -> bool {
    !BATCH_JOBS.into_iter().any(is_set)
}

/// The shell of `srun --pty` has a step's variables, and so has a batch script that was submitted from any step.
/// No variable tells them from a task: `SLURM_PTY_PORT` is handed down to every `srun` that they start.
fn is_in_a_slurm_shell() -> bool {
    let Ok(Some(task)) = number("SLURM_TASK_PID") else { return false };
    ancestry::is_batch_script(task) || (is_set("SLURM_PTY_PORT") && ancestry::is_typed_under(task))
}

/// A shell from `kubectl exec` has all the variables of its pod.
fn is_typed_in_a_pod() -> bool {
    is_set("KUBERNETES_SERVICE_HOST") && ancestry::is_typed()
}

impl Launcher {
    pub fn find() -> Option<&'static Self> {
        LAUNCHERS.iter().find(|it| is_set(it.rank) && it.size.is_none_or(is_set) && (it.is_their_source)())
    }

    pub fn has_started_only_a_shell(&self) -> bool {
        (self.is_a_shell)()
    }

    pub fn rank(&self) -> Result<Option<u32>> {
        number(self.rank)
    }

    pub fn size(&self) -> Result<Option<u32>> {
        self.size.map_or(Ok(None), number)
    }

    pub fn is_on_one_machine(&self, size: u32) -> Result<bool> {
        Ok(match self.spread {
            Spread::Machines(name) => number(name)? == Some(1),
            Spread::RanksHere(name) => number(name)? == Some(size),
            Spread::Unknown => false,
        })
    }

    pub fn job(&self) -> Vec<Option<String>> {
        let mut job = Vec::from_iter(self.job.iter().map(|name| text(name)));
        job.extend((self.more_of_job)().map(Some));
        job
    }
}
