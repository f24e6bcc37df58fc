//! NCCL's settings. It reads them only from the environment, which no thread may change while another runs, so a
//! worker is given them as it is started.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::{env, io};

use rdt_core::fabric::Fabric;
use rdt_core::id::WorkerId;
use rdt_core::work::Memory;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::engine::Pool;
use crate::network::Network;

const DESCRIPTORS: &str = "/proc/self/fd/";

/// The variables to add for one worker. This must be kept until the worker has started.
#[derive(Debug, Default)]
pub struct Environment {
    pub variables: Vec<(&'static str, String)>,
    /// The worker inherits it.
    _log: Option<OwnedFd>,
}

impl Environment {
    /// `pools` are those of each of the fabric's stations, the device's own first.
    pub fn of(
        worker: WorkerId,
        workers: u32,
        fabric: &Fabric,
        pools: &[Vec<Pool>],
        network: Option<&Network>,
    ) -> io::Result<Self> {
        if fabric.named(super::NCCL.name).is_err() || fabric.device(worker) != Memory::Cuda {
            return Ok(Self::default());
        }
        let card = |index| {
            let pool = &pools[fabric.station(WorkerId::new(index))][0];
            (pool.memory == Memory::Cuda).then_some(&pool.card)
        };
        let seat = |index| (0..index).filter(|&other| card(index).is_some() && card(other) == card(index)).count();
        let user = User::read();
        let mut variables =
            user.placement(seat(worker.index().unwrap_or(0)), (0..workers).any(|it| seat(it) > 0), network);
        // It would override the communicator's own setting, and one that blocks cannot be aborted.
        variables.push(("NCCL_COMM_BLOCKING", "0".into()));
        if ["NCCL_DEBUG", "NCCL_DEBUG_FILE", "NCCL_DEBUG_SUBSYS"].iter().any(|name| user.has_set(name)) {
            return Ok(Self { variables, _log: None });
        }
        let log = memfd_create("rdt-nccl-log", MemfdFlags::empty())?;
        let file = format!("{DESCRIPTORS}{}", log.as_raw_fd());
        variables.extend([
            ("NCCL_DEBUG", "INFO".into()),
            ("NCCL_DEBUG_SUBSYS", "INIT".into()),
            ("NCCL_DEBUG_FILE", file),
        ]);
        Ok(Self { variables, _log: Some(log) })
    }
}

/// The log that this worker was started with, unless the user has NCCL's log go elsewhere.
pub(super) fn log() -> Option<File> {
    let path = env::var("NCCL_DEBUG_FILE").ok().filter(|path| path.starts_with(DESCRIPTORS))?;
    let is_ours = fs::read_link(&path).ok()?.to_str()?.starts_with("/memfd:rdt-nccl-log");
    is_ours.then(|| File::options().read(true).write(true).open(path).ok())?
}

/// What the user has set. A variable would override NCCL's configuration files, so those count too.
pub(super) struct User {
    files: Vec<String>,
}

impl User {
    pub fn read() -> Self {
        let own =
            env::var_os("NCCL_CONF_FILE").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".nccl.conf")));
        let paths = own.into_iter().chain(["/etc/nccl.conf".into()]);
        Self { files: paths.filter_map(|path| fs::read_to_string(path).ok()).collect() }
    }

    fn has_set(&self, name: &str) -> bool {
        let mut lines = self.files.iter().flat_map(|file| file.lines());
        env::var_os(name).is_some() || lines.any(|line| line.split_once('=').is_some_and(|(key, _)| key == name))
    }

    /// The settings of a process that has `seat` others before it on its card. `crowded` says whether any card of the
    /// run has two.
    pub fn placement(&self, seat: usize, crowded: bool, network: Option<&Network>) -> Vec<(&'static str, String)> {
        // Without the `=`, NCCL takes a name for a prefix.
        let exact = network.filter(|it| it.interface != "lo").map(|it| format!("={}", it.interface));
        // Workers use neither collectives nor NCCL's monitoring service.
        let mut settings = vec![
            ("NCCL_SOCKET_IFNAME", exact.as_deref().unwrap_or("lo")),
            ("NCCL_NVLS_ENABLE", "0"),
            ("NCCL_RAS_ENABLE", "0"),
        ];
        if crowded {
            // Both ends must choose the same network. Those on one host do not use it.
            settings.extend([("NCCL_NET", "Socket"), ("NCCL_IB_DISABLE", "1"), ("NCCL_MNNVL_ENABLE", "0")]);
        }
        // NCCL refuses two ranks on one card of one host. Those in the same seat are on different cards, so they can
        // have one host, and keep the fast paths between them.
        let host = format!("rdt-host-node-{}-seat-{seat}", network.map_or(0, |it| it.node));
        settings.extend((seat > 0).then_some(("NCCL_HOSTID", host.as_str())));
        settings.into_iter().filter(|(name, _)| !self.has_set(name)).map(|(name, it)| (name, it.into())).collect()
    }
}
