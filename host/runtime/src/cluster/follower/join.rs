//! How a node finds node 0, which may not have started yet.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdt_core::{Result, refuse};
use rdt_transport::secure::{Channel, Secret};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::cluster::listener::{self, Listener};
use crate::cluster::protocol::{Admission, Hello, JoinRequest};
use crate::cluster::rendezvous::{self, JoinInfo};
use crate::cluster::{ClusterConfig, Rendezvous, failed, interrupted};
use crate::stop::StopListener;

/// Each of node 0's addresses is tried this much later than the one before.
const ADDRESS_STAGGER: Duration = Duration::from_millis(500);
/// The pause after a failure doubles from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(500)];
const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Joined {
    pub channel: Channel,
    pub admission: Admission,
    pub join_info: JoinInfo,
}

pub(super) fn join(cluster: &ClusterConfig, listener: &Listener, stop: &StopListener<'_>) -> Result<Joined> {
    let hello = Arc::new(Hello::Join(JoinRequest::of(cluster).map_err(failed("read this binary"))?));
    let (sought, secret) = match &cluster.rendezvous {
        Rendezvous::Shared(path) => (format!("by {}", path.display()), None),
        Rendezvous::Given { coordinator, secret_file } => {
            rendezvous::parts(coordinator)?;
            (format!("at {coordinator}"), Some(rendezvous::secret_in(secret_file)?))
        }
    };
    let start = Instant::now();
    let limit = cluster.join_timeout;
    let mut pause = Duration::ZERO;
    let mut last = io::Error::from(io::ErrorKind::TimedOut);
    loop {
        let wait = pause;
        let mut attempt = std::pin::pin!(async {
            sleep(wait).await;
            attempt(&cluster.rendezvous, secret, &hello).await
        });
        last = loop {
            match listener.reactor().block_on(async { timeout(POLL_INTERVAL, &mut attempt).await }) {
                Ok(Ok(joined)) => return Ok(joined),
                _ if stop.requests() > 0 => return Err(interrupted()),
                // The secret in a shared file may be that of a job that was killed.
                Ok(Err(error)) if error.kind() == io::ErrorKind::PermissionDenied && secret.is_some() => {
                    refuse!(Device, "node 0 {sought} has another secret; give every node the same --secret-file")
                }
                _ if start.elapsed() >= limit => {
                    let advice = match secret {
                        None => "; without a shared home, give --coordinator and --secret-file",
                        Some(_) => "",
                    };
                    let missed = format!("node 0 was not found {sought} within {limit:?} (--join-timeout): {last}");
                    refuse!(Device, "{missed}; if it has failed, its own output says why{advice}")
                }
                Ok(Err(error)) => break error,
                Err(_) => {}
            }
        };
        pause = (pause * 2).clamp(PAUSES[0], PAUSES[1]);
    }
}

async fn attempt(rendezvous: &Rendezvous, secret: Option<Secret>, hello: &Arc<Hello>) -> io::Result<Joined> {
    let join_info = match rendezvous {
        Rendezvous::Shared(path) => JoinInfo::read(path)?,
        Rendezvous::Given { coordinator, .. } => JoinInfo {
            addresses: tokio::net::lookup_host(coordinator).await?.collect(),
            secret: secret.expect("it comes with the address"),
        },
    };
    let secret = join_info.secret;
    let mut calls = JoinSet::new();
    for (turn, &address) in (0..).zip(&join_info.addresses) {
        calls.spawn(async move {
            sleep(ADDRESS_STAGGER * turn).await;
            timeout(listener::HANDSHAKE_TIMEOUT, tokio::net::TcpStream::connect(address)).await?
        });
    }
    // Only one call at a time goes further than its connection, so that node 0 never takes this node for two.
    let mut last = io::Error::from(io::ErrorKind::NotFound);
    while let Some(socket) = calls.join_next().await {
        let handshake =
            async { timeout(2 * listener::HANDSHAKE_TIMEOUT, listener::connect(socket??, secret, hello)).await? };
        match handshake.await {
            Ok((channel, answer)) => {
                return Ok(Joined { channel, admission: serde_json::from_slice(&answer)?, join_info });
            }
            Err(error) if last.kind() != io::ErrorKind::PermissionDenied => last = error,
            Err(_) => {}
        }
    }
    Err(last)
}

impl Joined {
    /// The address of node 0, if it has none but on loopback.
    pub fn loopback(&self, cluster: &ClusterConfig) -> Option<std::net::IpAddr> {
        match &cluster.rendezvous {
            Rendezvous::Given { coordinator, .. } => rendezvous::parts(coordinator).ok()?.0,
            Rendezvous::Shared(_) => self.join_info.addresses.first().map(SocketAddr::ip).filter(|ip| ip.is_loopback()),
        }
    }
}
