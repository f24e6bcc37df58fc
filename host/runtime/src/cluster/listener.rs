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

use super::protocol::{Hello, JoinRequest};
use super::{ClusterConfig, baseline, failed, gateway, heartbeat};
use crate::ipc::segment::Segment;
use crate::ipc::waker::Waker;

/// A caller that has yet to prove itself is dropped after this long.
pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// Wakes the node's main thread, which sleeps on another waker in each run.
#[derive(Clone, Debug)]
pub(super) struct MainWaker(Arc<Mutex<Waker>>);

impl MainWaker {
    pub fn current(&self) -> Waker {
        self.0.lock().clone()
    }

    pub fn set(&self, waker: Waker) {
        waker.wake();
        *self.0.lock() = waker;
    }

    pub fn wake(&self) {
        self.0.lock().wake();
    }

    pub fn wait(&self, longest: Duration) {
        self.current().wait(&|| false, Some(longest));
    }
}

pub(super) enum Event {
    JoinRequested(JoinRequest, Channel),
    /// A caller did not have the secret.
    Refused,
    /// A connection to this node has failed or fallen silent.
    Unreachable(u32),
    /// The port has closed.
    Failed(Error),
}

/// How the listener's thread reaches the main one.
#[derive(Clone)]
pub(super) struct EventSender(mpsc::Sender<Event>, MainWaker);

impl EventSender {
    pub fn send(&self, event: Event) {
        let _ = self.0.send(event);
        self.1.wake();
    }
}

pub(super) struct Listener {
    runtime: Option<Runtime>,
    pub waker: MainWaker,
    /// The ids of the runs that this node has been prepared for.
    pub runs: Arc<Mutex<BTreeSet<String>>>,
    pub sender: EventSender,
    pub events: mpsc::Receiver<Event>,
}

impl Listener {
    pub fn new() -> Result<Self> {
        let make = || {
            let runtime = Builder::new_multi_thread().thread_name("cluster").worker_threads(1).enable_all().build()?;
            let waker = MainWaker(Arc::new(Mutex::new(Segment::create()?.own_waker()?)));
            let (sender, events) = mpsc::channel();
            let sender = EventSender(sender, waker.clone());
            Ok(Self { runtime: Some(runtime), sender, events, waker, runs: Arc::default() })
        };
        crate::worker::raise_descriptor_limit();
        make().map_err(failed("start the cluster's thread"))
    }

    pub fn reactor(&self) -> &Handle {
        self.runtime.as_ref().expect("it lives as long as the listener").handle()
    }

    /// Returns the address with its port.
    pub fn open(&self, address: SocketAddr, secret: Secret, cluster: &ClusterConfig) -> Result<SocketAddr> {
        let _entered = self.reactor().enter();
        let what = format!("listen on {address}");
        let socket = secure::listen(address).map_err(failed(&what))?;
        let address = socket.local_addr().map_err(failed(&what))?;
        tracing::info!("listening on {address}");
        let events = self.sender.clone();
        let leads = cluster.rank == 0;
        let timeouts = cluster.timeouts;
        let runs = self.runs.clone();
        let take = move |caller: io::Result<(Channel, Vec<u8>)>| match caller {
            Ok((channel, hello)) => match serde_json::from_slice(&hello) {
                Ok(Hello::Join(request)) if leads => events.send(Event::JoinRequested(request, channel)),
                Ok(Hello::Heartbeat { from, run }) if runs.lock().contains(&run) => {
                    heartbeat::exchange(channel, from, timeouts, events.clone());
                }
                Ok(Hello::Tunnel { from, run, to }) if runs.lock().contains(&run) => {
                    gateway::accept_tunnel(channel, from, &run, to, timeouts.fence, events.clone());
                }
                Ok(Hello::PlainCopy(trial)) => baseline::serve(channel, trial),
                _ => tracing::debug!("dropped a connection of another job"),
            },
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && leads => events.send(Event::Refused),
            Err(error) => tracing::debug!(%error, "dropped a connection"),
        };
        let serving = secure::serve(socket, secret, HANDSHAKE_TIMEOUT, take);
        let events = self.sender.clone();
        let rank = cluster.rank;
        self.reactor().spawn(async move {
            let message = format!("node {rank} can take no more connections: {}; raise `ulimit -n`", serving.await);
            events.send(Event::Failed(Kind::Device.error(message)));
        });
        Ok(address)
    }
}

impl Drop for Listener {
    /// A name's lookup may still block a thread.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Authenticates to another node's listener, and returns with its first frame.
pub(super) async fn connect(socket: TcpStream, secret: Secret, hello: &Hello) -> io::Result<(Channel, Vec<u8>)> {
    let mut channel = Channel::call(socket, &secret, &serde_json::to_vec(hello)?).await?;
    let answer = channel.reader.receive().await?;
    Ok((channel, answer))
}
