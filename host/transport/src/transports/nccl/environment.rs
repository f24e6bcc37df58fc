//! NCCL's settings. It reads them only from the environment, which no thread may change while another runs, so a
//! worker is given them as it is started. Each holds for all of a worker's pairs.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, io};

use rdt_core::id::WorkerId;

use super::log;
use crate::net::network::Network;
use crate::topology::placement::Placement;

const IDLE_VARIABLE: &str = "RDT_NCCL_IDLE_SECONDS";
/// Longer than a training step, so that a weight sync keeps its communicators.
const IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// Far above the numbers that a fabric's manager gives out.
const FIRST_MADE_UP_CLIQUE: usize = 1 << 30;

/// The variables to add for one worker. This must be kept until the worker has started.
#[derive(Debug, Default)]
pub struct Environment {
    pub variables: Vec<(&'static str, String)>,
    /// The worker inherits it.
    _log: Option<OwnedFd>,
}

impl Environment {
    pub fn of(worker: WorkerId, placement: &Placement, network: Option<&Network>) -> io::Result<Self> {
        let Some(gpu) = placement.gpu(worker).filter(|_| placement.fabric.named(super::NCCL.name).is_ok()) else {
            return Ok(Self::default());
        };
        idle_timeout()?;
        let user = User::read();
        let mut variables = user.defaults(&Position {
            host: placement.fabric.host(worker),
            index_on_card: placement.index_on_card(worker),
            among_hidden: gpu.among_hidden,
            interface: network.map_or("lo", |network| &network.interface),
        });
        // It would override the communicator's own setting, and one that blocks cannot be aborted.
        variables.push(("NCCL_COMM_BLOCKING", "0".into()));
        let log = log::redirect(&user, &mut variables)?;
        Ok(Self { variables, _log: log })
    }
}

/// How long a communicator is kept with nothing to do.
pub(super) fn idle_timeout() -> io::Result<Duration> {
    let Some(text) = env::var_os(IDLE_VARIABLE) else { return Ok(IDLE_TIMEOUT) };
    let time = text.to_str().and_then(|text| Duration::try_from_secs_f64(text.parse().ok()?).ok());
    time.ok_or_else(|| io::Error::other(format!("{IDLE_VARIABLE} is {text:?}, which is not a number of seconds")))
}

/// The user's settings that can keep NCCL from RDMA, each as `NAME=value`.
pub fn settings_against_rdma() -> Vec<String> {
    let user = User::read();
    let is_against = |name: &str, value: &str| match name {
        "NCCL_IB_DISABLE" => value != "0",
        "NCCL_NET" => value.eq_ignore_ascii_case("Socket"),
        _ => true,
    };
    let set = ["NCCL_IB_DISABLE", "NCCL_NET", "NCCL_IB_HCA"].into_iter().filter_map(|it| Some((it, user.value(it)?)));
    set.filter(|(name, value)| is_against(name, value)).map(|(name, value)| format!("{name}={value}")).collect()
}

/// Where a process is.
pub(super) struct Position<'a> {
    pub host: u32,
    /// How many others come before it on its card.
    pub index_on_card: usize,
    pub among_hidden: bool,
    pub interface: &'a str,
}

/// What the user has set. A variable would override NCCL's configuration files, so those count too.
pub(super) struct User {
    files: Vec<String>,
}

impl User {
    pub fn read() -> Self {
        let own =
            env::var_os("NCCL_CONF_FILE").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".nccl.conf")));
        Self::of_files(own.into_iter().chain(["/etc/nccl.conf".into()]))
    }

    /// NCCL reads bytes, so a comment in another encoding must not hide a file's settings.
    fn of_files(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let files = paths.into_iter().filter_map(|path| fs::read(path).ok());
        Self { files: files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect() }
    }

    pub fn value(&self, name: &str) -> Option<String> {
        if let Some(value) = env::var_os(name) {
            return Some(value.to_string_lossy().into_owned());
        }
        let mut lines = self.files.iter().flat_map(|file| file.lines());
        lines.find_map(|line| Some(line.strip_prefix(name)?.strip_prefix('=')?.trim().into()))
    }

    /// The settings of a process, less those that the user has made.
    pub fn defaults(
        &self,
        &Position { host, index_on_card, among_hidden, interface }: &Position<'_>,
    ) -> Vec<(&'static str, String)> {
        // Without the `=`, NCCL takes a name for a prefix.
        let interface = if interface == "lo" { interface.into() } else { format!("={interface}") };
        // Workers use neither NVLink's multicast nor NCCL's monitoring service.
        let mut settings =
            vec![("NCCL_SOCKET_IFNAME", interface), ("NCCL_NVLS_ENABLE", "0".into()), ("NCCL_RAS_ENABLE", "0".into())];
        if index_on_card > 0 {
            // NCCL refuses two ranks on one card of one host. Those in the same position are on different cards, so
            // they can have one host, and keep the fast paths between them.
            settings.push(("NCCL_HOSTID", format!("rdt-host-{host}-index-{index_on_card}")));
            // An NVLink fabric would join the two on one card again. Unlike NCCL_MNNVL_ENABLE, this reaches the peer.
            let clique = FIRST_MADE_UP_CLIQUE | (host as usize) << 16 | index_on_card;
            settings.push(("NCCL_MNNVL_CLIQUE_ID", clique.to_string()));
        }
        if among_hidden {
            // NCCL would try to map a card's memory that the control group keeps from it.
            settings.extend([("NCCL_P2P_DISABLE", "1".into()), ("NCCL_CUMEM_HOST_ENABLE", "0".into())]);
        }
        settings.retain(|(name, _)| self.value(name).is_none());
        settings
    }
}

#[cfg(test)]
mod fuzz {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_setting_is_read_whatever_bytes_the_other_lines_have(noise: [Vec<u8>; 2], value in "[!-~]{0,12}") {
            let file = tempfile::NamedTempFile::new().unwrap();
            let lines = format!("\nNCCL_MADE_UP_TOO=1\n#NCCL_MADE_UP=2\nNCCL_MADE_UP={value}\r\n");
            fs::write(&file, [&noise[0], lines.as_bytes(), &noise[1]].concat()).unwrap();
            let user = User::of_files([file.path().into()]);
            prop_assert_eq!(user.value("NCCL_MADE_UP"), Some(value));
            prop_assert_eq!(user.value("NCCL_MADE"), None);
        }
    }
}
