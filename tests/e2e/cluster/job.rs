//! The nodes of one job, each started by hand with `--rank`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use tempfile::TempDir;

use super::network::Network;
use crate::host::{Backend, Device, Ended, Host, Running};
use crate::needs::lacking;

pub const SECRET: &str = "0f6c1b0e5d3a49d2b7e8c4a1";

/// Where the conformance suites run between nodes. `E2E_ACROSS=all` adds the transports that take longer to start.
pub fn backends() -> Vec<Backend> {
    let mut backends = vec![Backend::Over(Device::Cpu, "tcp")];
    if std::env::var_os("E2E_ACROSS").is_some() {
        backends.extend([
            Backend::Over(Device::Cuda(7), "nccl"),
            Backend::Over(Device::Cuda(8), "tcp"),
            Backend::Over(Device::Cpu, "nixl"),
            Backend::Over(Device::Cuda(9), "nixl"),
        ]);
    }
    backends
}

pub struct Job {
    nodes: usize,
    /// Without one, all nodes are on loopback.
    pub network: Option<Network>,
    pub home: TempDir,
    /// Otherwise nodes on loopback are told that they are on different hosts.
    shares_a_host: bool,
}

impl Job {
    pub fn on_loopback(nodes: usize) -> Self {
        Self { nodes, network: None, home: TempDir::new().unwrap(), shares_a_host: false }
    }

    pub fn on_one_host(nodes: usize) -> Self {
        Self { shares_a_host: true, ..Self::on_loopback(nodes) }
    }

    /// The network has a spare host.
    pub fn in_namespaces(nodes: usize) -> Self {
        let network = Network::new(nodes + 1).unwrap_or_else(|cause| lacking(&cause));
        Self { network: Some(network), ..Self::on_loopback(nodes) }
    }

    /// For a test that is whole on loopback too.
    pub fn in_namespaces_if_possible(nodes: usize) -> Self {
        Self { network: Network::new(nodes).ok(), ..Self::on_loopback(nodes) }
    }

    pub fn network(&self) -> &Network {
        self.network.as_ref().unwrap()
    }

    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.home.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, contents)).unwrap();
        path
    }

    /// One that only its owner can read.
    pub fn private_file(&self, name: &str, contents: &str) -> PathBuf {
        let path = self.file(name, contents);
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        path
    }

    /// The files in which node 0 has left its address.
    pub fn address_files(&self) -> Vec<PathBuf> {
        let paths =
            fs::read_dir(self.home.path().join(".rdt-host/jobs")).into_iter().flatten().map(|it| it.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|it| it == "json")).collect()
    }

    pub fn node(&self, rank: usize, host: Host) -> Host {
        let host = host.flags(&format!("--nodes {} --rank {rank}", self.nodes)).env("HOME", self.home.path());
        let host = if rank == 0 { host } else { host.flags("--json").without_json() };
        match &self.network {
            Some(network) => host.behind(&network.nsenter(rank)),
            None if self.shares_a_host => host.flags("--interface lo"),
            None => host.flags("--interface lo").env("RDT_HOST_ID", rank.to_string()),
        }
    }

    /// For nodes that share no home.
    pub fn node_with_secret(&self, rank: usize, secret: &str, host: Host) -> Host {
        let file = self.private_file(&format!("secret-{rank}"), secret);
        self.node(rank, host.flags(&format!("--coordinator {}:29600 --secret-file", Network::address(0))).word(file))
    }

    /// Node 0 starts last.
    pub fn start(&self, host: impl Fn(usize) -> Host) -> Vec<Running> {
        let mut nodes = Vec::from_iter((0..self.nodes).rev().map(|rank| self.node(rank, host(rank)).start()));
        nodes.reverse();
        nodes
    }

    /// Requires every other node to end as node 0 does, with its error and no result.
    #[track_caller]
    pub fn finish(&self, nodes: Vec<Running>) -> Ended {
        let mut ends = nodes.into_iter().map(Running::finish);
        let first = ends.next().unwrap();
        let error = first.report["error"]["message"].as_str().and_then(|message| message.lines().next());
        for other in ends {
            assert_eq!((other.status.code(), &*other.stdout), (first.status.code(), ""));
            assert!(other.stderr.contains(error.unwrap_or_default()), "a node was not told {error:?}");
        }
        assert_eq!(self.address_files(), [] as [PathBuf; 0]);
        first
    }

    #[track_caller]
    pub fn run(&self, host: impl Fn(usize) -> Host) -> Ended {
        self.finish(self.start(host))
    }
}
