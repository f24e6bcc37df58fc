//! Runs on several nodes. Those that need hosts of their own are in modules named for [that need](crate::needs).

pub mod job;
pub mod mpich;
pub mod network;
pub mod open_mpi;
pub mod site;
pub mod slurm;

mod faults;
mod joining;
mod launchers;
mod one_host;
mod rdma;
mod runs;
mod secrets;
mod strangers;
mod variables;
