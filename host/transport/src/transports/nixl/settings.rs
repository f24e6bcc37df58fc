//! How NIXL and its backends are set up. `docs/reference/transports.md` has the evidence for each choice.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::env;
use std::ffi::{CStr, CString, c_char};
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};

use rdt_core::path::{Path, Way};
use rdt_core::work::Memory;

use super::backend::Backend;
use crate::devices::Device;
use crate::topology::{self, Nic};

const LOOPBACK: &str = "lo";

/// Allows `get/*`, `put/*` and UCX's placeholder `reconfig`, in one pattern since a comma would end the setting.
///
/// It leaves out `*/am/*` and `*/rndv`, which emulate reads and writes with messages: UCX aborts a process that cannot
/// reply to one because the other end has gone. All others are unused, and UCX would weigh each by reading `/sys`.
const PROTOCOLS: &str = "PROTOS=[gpr][eu][tc][/o][!ar]*";

pub(super) type Devices = BTreeMap<Memory, Arc<dyn Device>>;

/// What an agent is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// Lets peers read its pools.
    Source,
    /// Reads and writes. It has no thread, so it starts nothing between its owner's calls.
    Initiator,
    /// The same with only network devices, so a read that succeeds went by RDMA.
    NetworkReader,
    /// Is written to. It has only network devices, so destroying it stops a writer that is frozen.
    Inbox,
    /// Reads in whatever way UCX likes best, for the baseline.
    Bare,
}

impl Role {
    pub fn has_thread(self) -> bool {
        matches!(self, Self::Source | Self::Inbox)
    }
}

/// What all of a worker's agents start with.
pub(super) struct Setup {
    pub devices: Devices,
    pub backend: Backend,
    /// The RDMA ports that the backend may use, with commas.
    pub rdma: Option<String>,
    /// The one for TCP.
    interface: String,
}

fn list<'a>(nics: impl IntoIterator<Item = &'a Nic>) -> Option<String> {
    let names = Vec::from_iter(nics.into_iter().map(Nic::to_string));
    (!names.is_empty()).then(|| names.join(","))
}

/// The RDMA ports and the network interfaces in a value of `UCX_NET_DEVICES`, each with commas.
fn split_net_devices(named: &str) -> (Option<String>, Option<String>) {
    let (ports, interfaces) = named.split(',').partition(|name| name.contains(':'));
    let joined = |names: Vec<&str>| (!names.is_empty()).then(|| names.join(","));
    (joined(ports), joined(interfaces))
}

fn usable_nics() -> Vec<Nic> {
    topology::nics().into_iter().filter(|nic| nic.fault.is_none()).collect()
}

impl Setup {
    /// `interface` leads to the other nodes, if there are any.
    pub fn new(devices: Devices, nics: &[Nic], interface: Option<&str>) -> Self {
        // The survey has refused a name that is no backend's.
        let backend = Backend::named().ok().flatten().unwrap_or(Backend::default_for(nics));
        let mut interface = interface.unwrap_or(LOOPBACK).to_owned();
        let rdma = match (backend, env::var("UCX_NET_DEVICES")) {
            // It takes every EFA device of the machine, and picks those near a GPU by itself.
            (Backend::Libfabric, _) => {
                interface = env::var("FI_TCP_IFACE").unwrap_or(interface);
                list(nics.iter().filter(|nic| nic.is_efa)).or_else(|| list(usable_nics().iter().filter(|it| it.is_efa)))
            }
            (Backend::Ucx, Err(_)) => list(nics),
            (Backend::Ucx, Ok(named)) if named == "all" || named.starts_with('^') => list(&usable_nics()),
            (Backend::Ucx, Ok(named)) => {
                let (ports, interfaces) = split_net_devices(&named);
                interface = interfaces.unwrap_or(interface);
                ports
            }
        };
        Self { devices, backend, rdma, interface }
    }

    pub fn has_gpu(&self) -> bool {
        self.devices.contains_key(&Memory::Cuda)
    }

    pub fn by_rdma(&self, way: Way, method: &str) -> Path {
        Path { way, interface: self.rdma.clone(), method: Some(method.into()) }
    }

    pub fn by_sockets(&self) -> Path {
        Path { way: Way::Sockets, interface: Some(self.interface.clone()), method: Some("sockets".into()) }
    }

    /// The backend's. In UCX's `engine_config`, a `UCX_` variable of the same name wins over each.
    pub fn parameters(&self, role: Role) -> Vec<(&'static CStr, CString)> {
        if self.backend == Backend::Libfabric {
            return Vec::new();
        }
        // `mm` cannot report a dead peer, and a killed process could leave its segments behind.
        // The cache of registrations needs the hooks that are turned off below.
        // With more threads than cores, one would spin for a lock whose holder is not running.
        // The coordinator tells of a dead peer, and UCX's own watch makes each connection dearer to set up.
        let mut config = vec!["TLS=^mm,RCACHE_ENABLE=n,USE_MT_MUTEX=y,KEEPALIVE_INTERVAL=inf"];
        if self.has_gpu() {
            // By itself UCX reads another card's memory only if the machine's first card has NVLink.
            config.push("CUDA_IPC_ENABLE_GET_ZCOPY=on");
        }
        if role != Role::Bare {
            config.push(PROTOCOLS);
        }
        if matches!(role, Role::Initiator | Role::NetworkReader) {
            // A second attempt to connect could reach a port's next owner.
            config.push("TCP_MAX_CONN_RETRIES=1");
        }
        if matches!(role, Role::Inbox | Role::NetworkReader) {
            config.push("SHM_DEVICES=none");
        }
        let config = CString::new(config.join(",")).expect("it has no NUL");
        vec![(c"engine_config", config), (c"ucx_error_handling_mode", c"peer".into())]
    }

    /// Sets what the libraries read as they are loaded, which no parameter reaches.
    pub fn prepare_environment(&self) {
        // The interface serves peers that have no RDMA, and ports that UCX cannot open.
        let net_devices = match &self.rdma {
            Some(ports) => format!("{ports},{}", self.interface),
            None => self.interface.clone(),
        };
        let mut needless = Vec::new();
        if !self.has_gpu() {
            needless.push("cuda");
        }
        if self.rdma.is_none() {
            needless.extend(["ib", "efa"]);
        }
        let modules = if needless.is_empty() { "all".into() } else { format!("^{}", needless.join(",")) };
        let defaults = [
            ("UCX_NET_DEVICES", net_devices.as_str()),
            ("FI_TCP_IFACE", self.interface.as_str()),
            // Its hooks patch `mmap` under running threads, and take 0.4 s to do so. Pools are never unmapped.
            ("UCX_MEM_EVENTS", "no"),
            ("UCX_MEMTYPE_CACHE", "n"),
            ("UCX_MODULES", modules.as_str()),
            // One peer's death would fill the terminal.
            ("UCX_LOG_LEVEL", "fatal"),
            ("NIXL_LOG_LEVEL", "FATAL"),
        ];
        // A guest's trap is a signal, which must reach Wasmtime.
        let fixed = [("UCX_HANDLE_ERRORS", "none"), ("UCX_DEBUG_SIGNO", "0")];
        // The first two would overrule a `Role`.
        let unwanted = ["UCX_PROTOS", "UCX_SHM_DEVICES", "NIXL_ETCD_ENDPOINTS"];

        let unset = defaults.into_iter().filter(|(name, _)| env::var_os(name).is_none());
        let variables = Vec::from_iter(unset.chain(fixed));
        tracing::debug!(backend = %self.backend, ?variables, "loading NIXL");
        replace_variables(&variables, &unwanted);
    }
}

/// `setenv` may free the array that another thread's `getenv` is reading. This puts a new array in its place with
/// one store and frees nothing, so a reader sees all of the old or all of the new.
fn replace_variables(set: &[(&str, &str)], remove: &[&str]) {
    unsafe extern "C" {
        static mut environ: *mut *mut c_char;
    }
    // SAFETY: it is an aligned pointer that lives as long as the process.
    let place = unsafe { AtomicPtr::from_ptr(&raw mut environ) };
    let names = Vec::from_iter(set.iter().map(|(name, _)| name).chain(remove).map(|name| format!("{name}=")));
    loop {
        let old = place.load(Ordering::Acquire);
        // SAFETY: the array ends with a null pointer, and its strings are never freed or changed.
        let mut new = Vec::from_iter(unsafe {
            let entries = (0..).map(|at| *old.add(at)).take_while(|entry| !entry.is_null());
            entries.filter(|&it| !names.iter().any(|name| CStr::from_ptr(it).to_bytes().starts_with(name.as_bytes())))
        });
        new.extend(set.iter().flat_map(|(name, value)| CString::new(format!("{name}={value}"))).map(CString::into_raw));
        new.push(std::ptr::null_mut());
        if place.compare_exchange(old, new.leak().as_mut_ptr(), Ordering::Release, Ordering::Relaxed).is_ok() {
            return;
        }
    }
}

#[cfg(test)]
mod fuzz {
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn each_net_device_is_taken_as_a_port_or_as_an_interface(named in "([a-z0-9_]{0,6}[:,]?|\\PC){0,8}") {
            let (ports, interfaces) = super::split_net_devices(&named);
            let mut found = Vec::from_iter(ports.iter().flat_map(|list| list.split(',')));
            prop_assert!(found.iter().all(|port| port.contains(':')));
            prop_assert!(interfaces.iter().all(|list| !list.contains(':')));
            found.extend(interfaces.iter().flat_map(|list| list.split(',')));
            let mut expected = Vec::from_iter(named.split(','));
            found.sort();
            expected.sort();
            prop_assert_eq!(found, expected);
        }
    }
}
