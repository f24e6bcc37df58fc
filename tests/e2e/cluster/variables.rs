//! Launchers that the tests do not have, by the variables that they set.

use tempfile::TempDir;

use super::job::Job;
use crate::host::{BINARY, Device, Ended, Host, eventually};

/// What a launcher's daemons have, if `srun` started them.
const STEP: &str = "SLURM_JOB_ID=9 SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=3 SLURM_STEP_NUM_NODES=3";

/// `#` stands for the rank.
fn under(variables: &str, rank: usize, job: &Job) -> Host {
    let host =
        Host::run("ping-pong").on(Device::Cpu).flags("--interface lo --join-timeout 30s").arguments("--rounds 3");
    let host = if rank == 0 { host } else { host.flags("--json").without_json() };
    let words = format!("env -u KUBERNETES_SERVICE_HOST {}", variables.replace('#', &rank.to_string()));
    host.env("HOME", job.home.path()).behind(&Vec::from_iter(words.split_whitespace()))
}

#[track_caller]
fn makes_one_job(variables: &str, flags: &str) {
    let job = Job::on_loopback(2);
    let ranks = [0, 1].map(|rank| under(variables, rank, &job).flags(flags).start());
    assert_eq!(job.finish(ranks.into()).passed().report["nodes"], 2, "{variables}");
}

fn first_rank(variables: &str, flags: &str) -> Ended {
    under(variables, 0, &Job::on_loopback(1)).flags(flags).finish()
}

#[test]
fn the_ranks_of_each_launcher_make_one_job_even_within_a_step_of_slurm() {
    for variables in [
        "PMI_RANK=# PMI_SIZE=2",
        "PMI_RANK=# PMI_SIZE=2 MPI_LOCALNRANKS=2 I_MPI_HYDRA_UUID=2c29 PMI_JOBID=9.0",
        "MV2_COMM_WORLD_RANK=# MV2_COMM_WORLD_SIZE=2 MPIRUN_ID=77",
        "JSM_NAMESPACE_RANK=# JSM_NAMESPACE_SIZE=2 PMIX_RANK=# PMIX_NAMESPACE=1",
        "FLUX_TASK_RANK=# FLUX_JOB_SIZE=2 FLUX_JOB_NNODES=1 FLUX_JOB_ID=f2b",
    ] {
        makes_one_job(&format!("{STEP} {variables}"), "");
    }
}

#[test]
fn what_srun_sets_for_an_mpi_leaves_it_the_launcher() {
    let step = "SLURM_JOB_ID=9 SLURM_PROCID=# SLURM_STEP_NUM_TASKS=2";
    makes_one_job(&format!("{step} PMIX_RANK=# PMIX_NAMESPACE=slurm.pmix.9.0"), "");
    makes_one_job(&format!("{step} PALS_RANKID=# PALS_APID=5"), "");
    // These are left from an outer step.
    makes_one_job(&format!("{step} PMI_RANK=0 PMI_SIZE=5 PMI_JOBID=9.0"), "");
}

#[test]
fn the_pods_of_a_pytorchjob_make_one_job() {
    let master = "MASTER_ADDR=sync-master-0 MASTER_PORT=23456 RANK=#";
    makes_one_job(&format!("{master} WORLD_SIZE=2"), "");
    makes_one_job(&format!("{master} WORLD_SIZE=16 PET_NPROC_PER_NODE=8 PET_NODE_RANK=# PET_NNODES=2"), "");
    let elastic = format!("{master} WORLD_SIZE=2 PET_NODE_RANK=# PET_NNODES=1:4");
    first_rank(&elastic, "").exited(2, "error").saying("PET_NNODES is \"1:4\"");
    makes_one_job(&elastic, "--nodes 2");
}

#[test]
fn a_rank_whose_launcher_gives_no_size_asks_for_it() {
    for variables in [
        "PALS_RANKID=# PALS_APID=5",
        "PMIX_RANK=# PMIX_NAMESPACE=prterun-a-1@1",
        "PMI_ID=# MPI_LOCALNRANKS=1",
        "JOB_COMPLETION_INDEX=# HOSTNAME=sync-#",
    ] {
        first_rank(variables, "").exited(2, "error").saying("give their number as --nodes, or --nodes 1");
        assert_eq!(first_rank(variables, "--nodes 1").passed().report["nodes"], 1);
        makes_one_job(variables, "--nodes 2");
    }
}

#[test]
fn two_launches_of_intel_mpi_do_not_meet() {
    let job = Job::on_loopback(2);
    let start = |launch, rank| {
        under(&format!("PMI_RANK=# PMI_SIZE=2 MPI_LOCALNRANKS=2 I_MPI_HYDRA_UUID={launch}"), rank, &job).start()
    };
    let mut firsts = ["a", "b"].map(|launch| start(launch, 0));
    eventually("two address files", || job.address_files().len() == 2 || firsts.iter_mut().any(|it| it.has_ended()));
    for (first, launch) in firsts.into_iter().zip(["a", "b"]) {
        let second = start(launch, 1);
        assert_eq!(first.finish().passed().report["nodes"], 2);
        assert!(second.finish().status.success());
    }
}

#[test]
fn a_command_that_is_typed_in_a_pod_runs_alone() {
    let folder = TempDir::new().unwrap();
    let variables = "KUBERNETES_SERVICE_HOST=kubernetes MASTER_ADDR=sync-master-0 RANK=0 WORLD_SIZE=2";
    let run = |options: &str| {
        let run = format!("{BINARY} run ping-pong --device cpu --interface lo --join-timeout 1s");
        let line = format!("env {variables} bash --norc {options} -c '{run}; exit $?'");
        let host = Host::of("script").flags("--quiet --return --command").word(line).word("/dev/null");
        host.env("HOME", folder.path()).without_json().finish()
    };
    assert!(run("-i").status.success());
    assert!(run("").stdout.contains("node 1 of 2 did not come"), "a pod's own script is a rank, even on a terminal");
}
