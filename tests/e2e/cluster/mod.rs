//! Runs on several nodes. The tests that need hosts of their own skip, and say why, where none can be made.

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
