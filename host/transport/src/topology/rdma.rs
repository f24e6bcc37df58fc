//! A machine's RDMA devices, and what could keep a library from using them. NCCL and UCX then take sockets in silence.

use std::env;
use std::path::Path;

use rdt_core::error::Size;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use serde::{Deserialize, Serialize};

use super::pci::{self, Nic, Slot};
use crate::os::library::Library;
use crate::transports::nccl;
use crate::transports::nixl;

const VERBS: &str = "libibverbs.so.1";
/// Libraries lock their queues and buffers, and NIXL whole pools of host memory.
const LEAST_LOCKED_BYTES: u64 = 1 << 30;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rdma {
    pub nics: Vec<Nic>,
    /// The surest first.
    pub obstacles: Vec<Obstacle>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Obstacle {
    /// The only transport that it hinders, if it does not hinder all.
    pub transport: Option<String>,
    pub cause: String,
}

impl Rdma {
    /// It may load a library, so it belongs in a process of its own.
    pub fn survey() -> Self {
        let mut rdma = Self { nics: pci::nics(), obstacles: Vec::new() };
        if !rdma.nics.is_empty() {
            rdma.find_obstacles();
        }
        rdma
    }

    pub fn usable(&self) -> impl Iterator<Item = &Nic> {
        self.nics.iter().filter(|nic| nic.fault.is_none())
    }

    pub fn nearest(&self, gpu: &Slot) -> Option<&Nic> {
        pci::nearest(gpu, &self.nics)
    }

    fn add(&mut self, transport: Option<&str>, cause: String) {
        self.obstacles.push(Obstacle { transport: transport.map(Into::into), cause });
    }

    fn find_obstacles(&mut self) {
        if self.usable().next().is_none()
            && let Some((nic, fault)) = self.nics.iter().find_map(|nic| Some((nic, nic.fault?)))
        {
            self.add(None, format!("no RDMA port can be used: for {nic}, {fault}"));
        }
        for setting in nccl::settings_against_rdma() {
            self.add(Some("nccl"), format!("{setting} is set"));
        }
        for name in ["UCX_NET_DEVICES", "UCX_TLS"] {
            if let Some(value) = env::var_os(name) {
                self.add(Some("nixl"), format!("{name}={} is set", value.display()));
            }
        }
        if self.usable().any(|nic| nic.is_efa) {
            let plugins = ["libnccl-net.so", "libnccl-net-ofi.so"];
            if env::var_os("NCCL_NET_PLUGIN").is_none()
                && plugins.iter().all(|it| Library::open(Path::new(it)).is_err())
            {
                self.add(Some("nccl"), "NCCL needs the aws-ofi-nccl plugin for EFA, and none was found".into());
            }
            match nixl::check_libfabric() {
                Ok(()) => self.nics.iter_mut().for_each(|nic| nic.by_libfabric = nic.is_efa),
                Err(cause) => self.add(Some("nixl"), cause),
            }
        } else if Library::open(Path::new(VERBS)).is_err() {
            self.add(Some("nccl"), format!("NCCL needs {VERBS}, which is missing; install rdma-core's libraries"));
        }
        let may_lock_all = capabilities(None).is_ok_and(|own| own.effective.contains(CapabilitySet::IPC_LOCK));
        if let Some(limit) = getrlimit(Resource::Memlock).current
            && limit < LEAST_LOCKED_BYTES
            && !may_lock_all
        {
            self.add(None, format!("only {} of memory may be locked; raise `ulimit -l`", Size(limit)));
        }
    }
}
