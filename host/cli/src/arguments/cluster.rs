//! The flags of a run on several nodes.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, value_parser};
use rdt_core::{Result, refuse};

use crate::arguments::values::positive_time;

/// Each node needs a worker to be of use.
pub const MOST_NODES: u32 = 4096;

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Cluster")]
pub struct Cluster {
    /// How many rdt-hosts make the job, or with --sim how many nodes to simulate [default: what srun, mpirun,
    /// torchrun or another launcher says, or 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MOST_NODES)))]
    pub nodes: Option<u32>,
    /// Which of them this is, from 0 [default: what the launcher or a Kubernetes indexed job says]
    #[arg(long, value_name = "N")]
    pub rank: Option<u32>,
    /// Where node 0 listens, if the nodes share no home folder
    #[arg(long, value_name = "HOST:PORT", requires = "secret_file")]
    pub coordinator: Option<String>,
    /// A file with the job's secret, the same on every node, that other users cannot read
    #[arg(long, value_name = "FILE", requires = "coordinator")]
    pub secret_file: Option<PathBuf>,
    /// A name that keeps this job apart from your others [default: the launcher's id of the job]
    #[arg(long, value_name = "NAME", conflicts_with = "coordinator")]
    pub job: Option<String>,
    /// The network interface to use, such as ib0 [default: the one that leads to node 0]
    #[arg(long, value_name = "NAME")]
    pub interface: Option<String>,
    /// Send tensors between nodes on tcp without encryption, which is faster; for networks that you trust
    #[arg(long)]
    pub plaintext: bool,
    /// Give up on nodes that have not come after this long
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = positive_time)]
    pub join_timeout: Duration,
}

impl Cluster {
    /// How many nodes `--sim` is to have.
    pub fn simulated_nodes(&self) -> Result<u32> {
        let Self { nodes, rank, coordinator, job, interface, plaintext, .. } = self;
        if rank.is_some() || coordinator.is_some() || job.is_some() || interface.is_some() || *plaintext {
            refuse!(
                Usage,
                "the simulator runs all its nodes in this process, and takes no flag of a cluster but --nodes"
            );
        }
        Ok(nodes.unwrap_or(1))
    }
}
