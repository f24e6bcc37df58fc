//! Heartbeats between nodes, and the [`Lease`] that each end keeps with them.
//!
//! Every transfer between two nodes begins with a connection through their gateways. From the first one on, the two
//! keep a connection for heartbeats alone, whose silence shows that they cannot reach each other even while both still
//! reach node 0.

use std::io;
use std::pin::pin;
use std::time::Duration;

use rdt_core::cluster::{Lease, Role};
use rdt_core::coordinator::Timeouts;
use rdt_transport::secure::{Channel, Reader};
use tokio::time::{sleep, timeout};

use super::listener::{Event, EventSender};
use crate::clock::monotonic;

/// The resolution of tokio's timers.
const SHORTEST_WAIT: Duration = Duration::from_millis(1);
/// More than a jumbo frame. Where two ends disagree about the MTU, small packets pass and tensors do not.
const LARGE_HEARTBEAT: usize = 10_000;

pub(super) fn interval(lease: &Lease) -> Duration {
    lease.heartbeat_interval().max(SHORTEST_WAIT)
}

/// The next frame, or an error of kind `TimedOut` if the lease expires first.
pub(super) async fn receive(reader: &mut Reader, lease: &mut Lease) -> io::Result<Vec<u8>> {
    let mut frame = pin!(reader.receive());
    // The time since the last frame was this end's own, and is not the other's silence.
    let mut now = monotonic();
    lease.renew(now);
    while let Some(deadline) = lease.next_deadline() {
        if let Ok(frame) = timeout(deadline.saturating_sub(now).max(SHORTEST_WAIT), &mut frame).await {
            return frame;
        }
        now = monotonic();
        lease.handle_time(now);
    }
    Err(io::ErrorKind::TimedOut.into())
}

/// Serves one end of a connection that carries only heartbeats, and reports the peer when it fails.
pub(super) fn exchange(
    Channel { mut reader, mut writer }: Channel,
    peer: u32,
    timeouts: Timeouts,
    events: EventSender,
) {
    let mut lease = Lease::new(Role::Peer, timeouts, monotonic());
    let interval = interval(&lease);
    tokio::spawn(async move {
        for beat in (0..Lease::INTERVALS).cycle() {
            let size = if beat == 0 { LARGE_HEARTBEAT } else { 0 };
            if writer.send(&vec![0; size]).await.is_err() {
                return;
            }
            sleep(interval).await;
        }
    });
    tokio::spawn(async move {
        while receive(&mut reader, &mut lease).await.is_ok() {}
        events.send(Event::Unreachable(peer));
    });
}
