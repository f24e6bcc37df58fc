//! What nodes tell each other.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use rdt_core::id::WorkerId;
use rdt_core::limits::Limits;
use rdt_core::message::{ToCoordinator, ToWorker, WorkerSpec};
use rdt_core::{Error, Result};
use rdt_guest::Environment;
use rdt_guest::storage::{Inventory, Member};
use rdt_recording::Wanted;
use rdt_sandbox::Ranks;
use rdt_transport::baseline::Trial;
use rdt_transport::network::Destination;
use serde::{Deserialize, Serialize};

use super::ClusterConfig;
use crate::config::Hardware;
use crate::supervisor::WorkerExit;

/// Why a node connects to another. It is JSON, and `Join` and its [`Admission`] keep their form for good, so that any
/// two releases can tell that they differ.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Hello {
    Join(JoinRequest),
    /// The two nodes are to exchange heartbeats.
    Heartbeat {
        from: u32,
        run: String,
    },
    Tunnel {
        from: u32,
        run: String,
        to: Destination,
    },
    /// The second of a [baseline](super::baseline)'s connections has its trial.
    PlainCopy(Option<Trial>),
}

/// The first frame that a node gets after `Join`, as JSON: nothing, or why it was rejected.
pub(super) type Admission = Option<JobExit>;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct JoinRequest {
    pub rank: u32,
    pub host: String,
    /// A random number. It tells a node that connects again from a second node of the same rank.
    pub process: u32,
    /// What must be the same on every node, each with its name for people.
    pub terms: BTreeMap<String, String>,
}

impl JoinRequest {
    pub fn of(cluster: &ClusterConfig) -> io::Result<Self> {
        let mut binary = File::open("/proc/self/exe")?;
        let mut sum = crc32fast::Hasher::new();
        let mut chunk = [0; 1 << 16];
        while let len @ 1.. = binary.read(&mut chunk)? {
            sum.update(&chunk[..len]);
        }
        let terms = [
            ("rdt-host", format!("{} (build {:08x})", env!("CARGO_PKG_VERSION"), sum.finalize())),
            ("--nodes", cluster.nodes.to_string()),
            ("--stall-timeout", format!("{:?}", cluster.timeouts.stall)),
            ("--fence-timeout", format!("{:?}", cluster.timeouts.fence)),
            ("--plaintext", if cluster.plaintext { "on" } else { "off" }.into()),
        ];
        let host = fs::read_to_string("/proc/sys/kernel/hostname")?.trim().into();
        let terms = terms.map(|(name, value)| (name.into(), value)).into();
        Ok(Self { rank: cluster.rank, host, process: rand::random(), terms })
    }

    pub fn name(&self) -> String {
        format!("node {} ({})", self.rank, self.host)
    }
}

/// How the job has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobExit {
    pub code: u8,
    pub message: Option<String>,
}

impl JobExit {
    /// For a node that is rejected or evicted. Its code is that of a failure of the environment.
    pub(super) fn excluded(message: String) -> Self {
        Self { code: 3, message: Some(message) }
    }
}

/// All of a run that is the same on every node.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct RunSetup {
    pub run: u128,
    /// An unspecified address stands for that of node 0.
    pub listeners: Vec<SocketAddr>,
    /// Or the text of a native script.
    pub component: Vec<u8>,
    /// Where node 0 has that script.
    pub script: Option<PathBuf>,
    pub ranks: Option<Ranks>,
    pub environment: Environment,
    pub hardware: Hardware,
    pub limits: Limits,
    /// Node 0's inventories.
    pub inventories: Inventories,
}

/// By the inputs' names.
pub(super) type Inventories = BTreeMap<String, Inventory>;

#[derive(Debug, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "the largest is the commonest")]
pub(super) enum ToFollower {
    Prepare(Box<RunSetup>),
    Hash(Vec<(String, Member)>),
    /// The run began this long ago.
    Begin(Wanted, Duration),
    Start(WorkerId, WorkerSpec),
    Relay(WorkerId, ToWorker),
    Kill(WorkerId),
    Freeze(WorkerId),
    Resume(WorkerId),
    Exit(JobExit),
}

#[derive(Debug, Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "the largest is the commonest")]
pub(super) enum ToLeader {
    /// The first message, with what the node has to offer, encoded.
    Offer(SocketAddr, Result<Vec<u8>>),
    /// Answers `Prepare`, with the node's inventories unless they are node 0's, as on a shared file system.
    Ready(Result<Option<Inventories>>),
    Hashes(Result<Vec<u128>>),
    Relay(WorkerId, ToCoordinator),
    NotStarted(WorkerId, Error),
    /// The worker has been reaped, and this is how it ended.
    Ended(WorkerId, WorkerExit),
    /// Answers `Freeze`.
    Frozen,
    Unreachable(u32),
    Interrupted,
    /// The node can take no more connections.
    Failed(Error),
}
