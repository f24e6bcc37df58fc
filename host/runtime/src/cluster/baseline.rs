//! A plain socket copy from node 1 to node 0, with which `bench` compares transfers between nodes.

use std::io;
use std::net::TcpStream;
use std::time::Duration;

use parking_lot::Mutex;
use rdt_core::{Kind, Result};
use rdt_transport::baseline::Trial;
use rdt_transport::secure::Channel;
use rdt_transport::socket_copy;

use super::leader::Leader;
use super::protocol::Hello;
use super::{failed, listener};

/// The copy takes two connections, and node 0 opens one after the other.
static FIRST: Mutex<Option<TcpStream>> = Mutex::new(None);

fn blocking(channel: Channel, read_timeout: Duration) -> io::Result<TcpStream> {
    let socket = channel.into_socket().into_std()?;
    socket.set_nonblocking(false)?;
    socket.set_read_timeout(Some(read_timeout))?;
    Ok(socket)
}

pub(super) fn serve(mut channel: Channel, trial: Option<Trial>) {
    tokio::spawn(async move {
        channel.writer.send(&[]).await?;
        let socket = blocking(channel, Duration::from_secs(3600))?;
        let mut first = FIRST.lock();
        match trial.zip(first.take()) {
            Some((trial, first)) => {
                drop(std::thread::Builder::new().spawn(move || socket_copy::send(&trial, [first, socket]))?)
            }
            None => *first = Some(socket),
        }
        io::Result::Ok(())
    });
}

impl Leader {
    /// The seconds that one copy takes.
    pub fn plain_copy(&self, trial: &Trial) -> Result<f64> {
        let lost = || Kind::Device.error("the baseline needs node 1, which is lost");
        let member = self.members.get(&1).ok_or_else(lost)?;
        let fence = self.cluster.timeouts.fence;
        let host = Some(member.listen_address.ip()).filter(|host| !host.is_unspecified()).unwrap_or(member.near);
        let call = |trial| async move {
            let socket = tokio::net::TcpStream::connect((host, member.listen_address.port())).await?;
            blocking(listener::connect(socket, self.secret, &Hello::PlainCopy(trial)).await?.0, fence)
        };
        let both =
            async { tokio::time::timeout(fence, async { Ok([call(None).await?, call(Some(*trial)).await?]) }).await? };
        socket_copy::receive(trial, self.listener.reactor().block_on(both).map_err(failed("reach node 1"))?)
    }
}
