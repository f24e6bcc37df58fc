//! A node's one port, and the thread that serves all its connections.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use parking_lot::Mutex;
use rdt_core::{Error, Kind, Result, refuse};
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
    /// The names of those that this node has been briefed for.
    pub runs: Arc<Mutex<BTreeSet<String>>>,
    pub events: (Events, mpsc::Receiver<Event>),
}

impl Door {
    pub fn new() -> Result<Self> {
        let make = || {
            let runtime = Builder::new_multi_thread().thread_name("door").worker_threads(1).enable_all().build()?;
            let (alarm, (sender, events)) = (Alarm(Arc::new(Mutex::new(Mesh::create()?.own_bell()?))), mpsc::channel());
            let events = (Events(sender, alarm.clone()), events);
            Ok(Self { runtime: Some(runtime), events, alarm, runs: Arc::default() })
        };
        crate::worker::raise_descriptor_limit();
        make().map_err(failed("start the cluster's thread"))
    }

    pub fn reactor(&self) -> &Handle {
        self.runtime.as_ref().expect("it lives as long as the door").handle()
    }

    /// Returns the address with its port.
    pub fn open(&self, address: SocketAddr, secret: Secret, meeting: &Meeting) -> Result<SocketAddr> {
        let (_entered, what) = (self.reactor().enter(), format!("listen on {address}"));
        let listener = secure::listen(address).map_err(failed(&what))?;
        let address = listener.local_addr().map_err(failed(&what))?;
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
        let serving = secure::serve(listener, secret, PATIENCE, take);
        let (events, rank) = (self.events.0.clone(), meeting.rank);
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
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

/// Calls at a door, and returns with its first frame.
pub(super) async fn knock(socket: TcpStream, secret: Secret, greeting: &Greeting) -> io::Result<(Channel, Vec<u8>)> {
    let mut channel = Channel::call(socket, &secret, &serde_json::to_vec(greeting)?).await?;
    let answer = channel.reader.receive().await?;
    Ok((channel, answer))
}

/// This machine's interfaces that are up, with their addresses: those of IPv4 first, and loopback last.
pub(super) fn interfaces() -> Result<Vec<(String, IpAddr)>> {
    let mut all = if_addrs::get_if_addrs().map_err(failed("list the network interfaces"))?;
    all.retain(|it| it.ip().is_ipv4() || !it.is_link_local());
    all.sort_by_key(|it| (it.is_loopback(), !it.is_oper_up(), it.ip().is_ipv6(), it.index));
    Ok(all.into_iter().map(|it| (it.name.clone(), it.ip())).collect())
}

/// Where a node listens. `loopback` is an address of that kind at which node 0 alone is to be found.
pub(super) fn own_address(meeting: &Meeting, loopback: Option<IpAddr>) -> Result<IpAddr> {
    let Some(name) = &meeting.interface else {
        let alone = meeting.one_machine && matches!(meeting.place, super::Place::Shared(_));
        return Ok(loopback.or(alone.then_some(Ipv4Addr::LOCALHOST.into())).unwrap_or(Ipv6Addr::UNSPECIFIED.into()));
    };
    let all = interfaces()?;
    match all.iter().find(|interface| interface.0 == *name) {
        Some(&(_, address)) => Ok(address),
        None => {
            let known = Vec::from_iter(BTreeSet::from_iter(all.iter().map(|it| it.0.as_str())));
            refuse!(Usage, "this machine has no --interface {name:?} with an address; it has {}", known.join(", "))
        }
    }
}
