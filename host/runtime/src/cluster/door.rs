//! A node's one port, and the thread that serves all its connections.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rdt_core::{Error, Kind, Result};
use rdt_transport::secure::{self, Channel, Secret};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle, Runtime};

use super::protocol::{Applicant, Greeting};
use super::{Meeting, baseline, failed, gateway, heartbeat};
use crate::bell::{Bell, Linger};
use crate::mesh::Mesh;

/// A caller that has yet to prove itself is dropped after this long.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

/// Wakes the node's main thread, which sleeps on another bell in each run.
#[derive(Clone, Debug)]
pub(super) struct Alarm(Arc<Mutex<Bell>>);

impl Alarm {
    pub fn bell(&self) -> Bell {
        self.0.lock().clone()
    }

    pub fn set(&self, bell: Bell) {
        bell.ring();
        *self.0.lock() = bell;
    }

    pub fn ring(&self) {
        self.0.lock().ring();
    }

    pub fn wait(&self, longest: Duration) {
        self.bell().wait(Linger::No, Some(longest));
    }
}

pub(super) enum Event {
    Applied(Applicant, Channel),
    /// A caller did not have the secret.
    Refused,
    /// A connection to this node has failed or fallen silent.
    Unreachable(u32),
    /// The port has closed.
    Failed(Error),
}

/// How the door's thread reaches the main one.
#[derive(Clone)]
pub(super) struct Events(mpsc::Sender<Event>, Alarm);

impl Events {
    pub fn send(&self, event: Event) {
        let _ = self.0.send(event);
        self.1.ring();
    }
}

pub(super) struct Door {
    runtime: Option<Runtime>,
    pub alarm: Alarm,
    /// The ids of the runs that this node has been prepared for.
    pub runs: Arc<Mutex<BTreeSet<String>>>,
    pub events: (Events, mpsc::Receiver<Event>),
}

impl Door {
    pub fn new() -> Result<Self> {
        let make = || {
            let runtime = Builder::new_multi_thread().thread_name("cluster").worker_threads(1).enable_all().build()?;
            let alarm = Alarm(Arc::new(Mutex::new(Mesh::create()?.own_bell()?)));
            let (sender, events) = mpsc::channel();
            let events = (Events(sender, alarm.clone()), events);
            Ok(Self { runtime: Some(runtime), events, alarm, runs: Arc::default() })
        };
        crate::worker::raise_descriptor_limit();
        make().map_err(failed("start the cluster's thread"))
    }

    pub fn reactor(&self) -> &Handle {
        self.runtime.as_ref().expect("it lives as long as the listener").handle()
    }

    /// Returns the address with its port.
    pub fn open(&self, address: SocketAddr, secret: Secret, meeting: &Meeting) -> Result<SocketAddr> {
        let _entered = self.reactor().enter();
        let what = format!("listen on {address}");
        let socket = secure::listen(address).map_err(failed(&what))?;
        let address = socket.local_addr().map_err(failed(&what))?;
        tracing::info!("listening on {address}");
        let events = self.events.0.clone();
        let leads = meeting.rank == 0;
        let timeouts = meeting.timeouts;
        let runs = self.runs.clone();
        let take = move |caller: io::Result<(Channel, Vec<u8>)>| match caller {
            Ok((channel, greeting)) => match serde_json::from_slice(&greeting) {
                Ok(Greeting::Join(applicant)) if leads => events.send(Event::Applied(applicant, channel)),
                Ok(Greeting::Tether { from, run }) if runs.lock().contains(&run) => {
                    heartbeat::exchange(channel, from, timeouts, events.clone());
                }
                Ok(Greeting::Tunnel { from, run, to }) if runs.lock().contains(&run) => {
                    gateway::let_in(channel, from, &run, to, timeouts.fence, events.clone());
                }
                Ok(Greeting::PlainCopy(trial)) => baseline::serve(channel, trial),
                _ => tracing::debug!("dropped a connection of another job"),
            },
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && leads => events.send(Event::Refused),
            Err(error) => tracing::debug!(%error, "dropped a connection"),
        };
        let serving = secure::serve(socket, secret, PATIENCE, take);
        let events = self.events.0.clone();
        let rank = meeting.rank;
        self.reactor().spawn(async move {
            let message = format!("node {rank} can take no more connections: {}; raise `ulimit -n`", serving.await);
            events.send(Event::Failed(Kind::Device.error(message)));
        });
        Ok(address)
    }
}

impl Drop for Door {
    /// A name's lookup may still block a thread.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Authenticates to another node's listener, and returns with its first frame.
pub(super) async fn knock(socket: TcpStream, secret: Secret, greeting: &Greeting) -> io::Result<(Channel, Vec<u8>)> {
    let mut channel = Channel::call(socket, &secret, &serde_json::to_vec(greeting)?).await?;
    let answer = channel.reader.receive().await?;
    Ok((channel, answer))
}
