//! How a node finds node 0, which may not have started yet.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdt_core::{Result, refuse};
use rdt_transport::secure::{Channel, Secret};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::door::{self, Door};
use super::protocol::{Admission, Applicant, Greeting};
use super::rendezvous::{self, Invitation};
use super::{Meeting, Place, failed, interrupted};
use crate::stopper::Listener;

/// Each of node 0's addresses is tried this much later than the one before.
const HEAD_START: Duration = Duration::from_millis(500);
/// The pause after a failure doubles from the first of these to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(500)];
const GLANCE: Duration = Duration::from_millis(50);

pub(super) struct Joined {
    pub channel: Channel,
    pub admission: Admission,
    pub invitation: Invitation,
}

pub(super) fn join(meeting: &Meeting, door: &Door, listener: &Listener<'_>) -> Result<Joined> {
    let greeting = Arc::new(Greeting::Join(Applicant::of(meeting).map_err(failed("read this binary"))?));
    let (sought, secret) = match &meeting.place {
        Place::Shared(path) => (format!("by {}", path.display()), None),
        Place::Given { coordinator, secret_file } => {
            rendezvous::parts(coordinator)?;
            (format!("at {coordinator}"), Some(rendezvous::secret_in(secret_file)?))
        }
    };
    let start = Instant::now();
    let limit = meeting.join_timeout;
    let mut pause = Duration::ZERO;
    let mut last = io::Error::from(io::ErrorKind::TimedOut);
    loop {
        let wait = pause;
        let mut attempt = std::pin::pin!(async {
            sleep(wait).await;
            attempt(&meeting.place, secret, &greeting).await
        });
        last = loop {
            match door.reactor().block_on(async { timeout(GLANCE, &mut attempt).await }) {
                Ok(Ok(joined)) => return Ok(joined),
                _ if listener.requests() > 0 => return Err(interrupted()),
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

async fn attempt(place: &Place, secret: Option<Secret>, greeting: &Arc<Greeting>) -> io::Result<Joined> {
    let invitation = match place {
        Place::Shared(path) => Invitation::read(path)?,
        Place::Given { coordinator, .. } => Invitation {
            addresses: tokio::net::lookup_host(coordinator).await?.collect(),
            secret: secret.expect("it comes with the address"),
        },
    };
    let secret = invitation.secret;
    let mut calls = JoinSet::new();
    for (turn, &address) in (0..).zip(&invitation.addresses) {
        calls.spawn(async move {
            sleep(HEAD_START * turn).await;
            timeout(door::PATIENCE, tokio::net::TcpStream::connect(address)).await?
        });
    }
    // Only one call at a time goes further than its connection, so that node 0 never takes this node for two.
    let mut last = io::Error::from(io::ErrorKind::NotFound);
    while let Some(socket) = calls.join_next().await {
        let knocked = async { timeout(2 * door::PATIENCE, door::knock(socket??, secret, greeting)).await? };
        match knocked.await {
            Ok((channel, answer)) => {
                return Ok(Joined { channel, admission: serde_json::from_slice(&answer)?, invitation });
            }
            Err(error) if last.kind() != io::ErrorKind::PermissionDenied => last = error,
            Err(_) => {}
        }
    }
    Err(last)
}

impl Joined {
    /// The address of node 0, if it has none but on loopback.
    pub fn loopback(&self, meeting: &Meeting) -> Option<std::net::IpAddr> {
        match &meeting.place {
            Place::Given { coordinator, .. } => rendezvous::parts(coordinator).ok()?.0,
            Place::Shared(_) => self.invitation.addresses.first().map(SocketAddr::ip).filter(|ip| ip.is_loopback()),
        }
    }
}
