//! Write rdt-host workloads in Rust.
//!
//! A workload is a `cdylib` built for `wasm32-wasip2`, with one [`macro@main`] and any number of
//! [`macro@actor`] classes and [`macro@task`] functions.
//!
//! ```no_run
//! use rdt::{Checksum, Dtype, Result, Tensor};
//!
//! #[derive(Default)]
//! struct Node;
//!
//! #[rdt::actor]
//! impl Node {
//!     pub fn make(&self, seed: u64) -> Result<Tensor> {
//!         let tensor = Tensor::zeros(Dtype::F32, &[1024, 1024])?;
//!         tensor.fill(seed, 0)?;
//!         Ok(tensor)
//!     }
//!
//!     pub fn check(&self, tensor: Tensor) -> Result<Checksum> {
//!         tensor.checksum()
//!     }
//! }
//!
//! #[rdt::main]
//! fn main() -> Result<()> {
//!     rdt::start_workers(2)?;
//!     let (a, b) = (Node::spawn()?, Node::spawn()?);
//!     let tensor = a.make(7)?;
//!     rdt::result("checksum", &b.check(&tensor)?.get()?)
//! }
//! ```

#![warn(missing_docs)]
// Only a Wasm build has the export that leads to the dispatcher.
#![cfg_attr(not(target_family = "wasm"), allow(dead_code))]

mod actor;
mod arguments;
mod bindings;
mod checksum;
mod collective;
mod context;
mod dispatch;
mod dtype;
mod error;
mod executor;
pub mod faults;
mod files;
pub mod manual;
mod object;
mod op;
mod payload;
mod plan;
mod registry;
mod report;
mod safetensors;
mod serving;
mod site;
mod task;
mod tensor;
mod usage;

pub use rdt_macros::{actor, main, method, task};

pub use crate::actor::{
    Actor, SpawnOptions, UNLIMITED, WorkerOptions, exit_actor, ready, start_workers, start_workers_with,
};
pub use crate::arguments::Arg;
pub use crate::checksum::Checksum;
pub use crate::collective::Reduction;
pub use crate::context::{
    actor_name, arguments, cancelled, device, device_count, node, node_count, restart_count, seed, this_actor,
    transport_between, worker_device, worker_node, worker_transports,
};
pub use crate::dtype::{Dtype, Element};
pub use crate::error::{Error, Result};
pub use crate::executor::Awaited;
pub use crate::files::{Input, Output, OutputFile};
pub use crate::object::{FetchOptions, PutOptions, Ref, get_all, get_all_timeout, put, put_with};
pub use crate::op::{
    Op, after, now, record, sleep, synchronize, wait, wait_all, wait_all_timeout, wait_any, wait_any_timeout,
};
pub use crate::plan::{Group, Plan};
pub use crate::report::{note, observe, progress, result, sometimes, timed};
pub use crate::safetensors::{Model, ModelEntry, load_safetensors, save_safetensors};
pub use crate::task::TaskOptions;
pub use crate::tensor::{Tensor, checksum_each, compute, memory_limit, memory_used, slice_each};

/// What the macros' output needs. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use serde;

    pub use crate::actor::{invoke, invoke_many, lookup, of_class, restart, retrying, returning, spawn};
    pub use crate::arguments::{ArgumentReader, ArgumentWriter};
    pub use crate::dispatch::{Instance, no_such_method};
    pub use crate::executor::block_on;
    pub use crate::object::typed;
    pub use crate::payload::{Value, bundle, pack};
    pub use crate::registry::{Entry, register};
    pub use crate::serving::{AsyncInstance, Overlapping};
    pub use crate::task::submit;
    pub use crate::usage::answer_parser;
}
