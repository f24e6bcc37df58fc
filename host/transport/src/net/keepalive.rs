//! A network can drop one connection without a word and carry all others, as a firewall that has forgotten it or one
//! bad path of several does. These have the kernel end such a connection with `TimedOut` (rule 7).
//!
//! They take over twice the fence timeout, so a whole partition has by then been judged as one. The far kernel answers
//! the probes, so a frozen process is not taken for a lost connection.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::net::sockopt;

/// Unanswered ones in a row.
const PROBES: u32 = 9;
/// The kernel's, for the time between probes.
const MOST_SECONDS: u64 = i16::MAX as u64;

fn interval(fence: Duration) -> Duration {
    Duration::from_secs(((fence.as_secs_f64() / 4.0).ceil() as u64).clamp(1, MOST_SECONDS))
}

/// For an end that only reads. The kernel sends no probe while bytes of its own are unacknowledged.
pub(crate) fn while_reading(socket: impl AsFd, fence: Duration) -> io::Result<()> {
    sockopt::set_tcp_keepidle(&socket, interval(fence))?;
    sockopt::set_tcp_keepintvl(&socket, interval(fence))?;
    sockopt::set_tcp_keepcnt(&socket, PROBES)?;
    Ok(sockopt::set_socket_keepalive(&socket, true)?)
}

/// For an end that writes too. A far end that takes in nothing for that long also ends the connection.
pub(crate) fn while_writing(socket: impl AsFd, fence: Duration) -> io::Result<()> {
    while_reading(&socket, fence)?;
    Ok(sockopt::set_tcp_user_timeout(&socket, (interval(fence) * (PROBES + 1)).as_millis() as u32)?)
}
