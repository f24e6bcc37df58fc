//! The one thread that calls a plugin, and the task that ends the run if the plugin hangs (rule 7).

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::mpsc;

use rdt_core::id::WorkerId;
use rdt_core::work::Memory;
use rdt_core::{Error, Kind, Result};

use super::Plugin;
use super::api::{Api, CurrentCall};
use super::link::{Job, Link, Status, peer_of_batch};
use crate::net::reactor::RPC;
use crate::run_failure::fail_run;
use crate::transports::{TransportContext, lost};

/// The plugin's timeout is counted in ticks, so a pause of this process or of a peer's is not held against it.
const TICKS: u32 = 10;
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

pub(super) enum Command {
    /// With a key that no other job has.
    Run(WorkerId, u64, Job),
    Cancel(WorkerId, u64),
    Forget(WorkerId),
    /// The plugin has ended a batch.
    Done(u64, Option<String>),
    Question(WorkerId, mpsc::Sender<Result<Status>>),
    Answer(WorkerId, Result<Status>),
    Tick,
}

/// Both last as long as the process.
pub(super) fn start(plugin: &'static Plugin, context: TransportContext) -> Result<mpsc::Sender<Command>> {
    let (commands, queue) = mpsc::channel();
    let current = CurrentCall::default();
    RPC.handle().spawn(watch(plugin, current.clone(), commands.clone()));
    let own_commands = commands.clone();
    let serve = move || {
        let mut dispatcher = Dispatcher {
            plugin,
            context,
            commands: own_commands,
            api: None,
            exposed: 0,
            address: Vec::new(),
            links: HashMap::new(),
            failure: None,
        };
        if let Err(error) = dispatcher.open(current) {
            dispatcher.fail(error);
        }
        for command in queue {
            if let Err(error) = dispatcher.handle(command) {
                dispatcher.fail(error);
            }
        }
    };
    match std::thread::Builder::new().name("plugin".into()).spawn(serve) {
        Ok(_) => Ok(commands),
        Err(error) => Err(plugin.error(format_args!("cannot have a thread: {error}"))),
    }
}

async fn watch(plugin: &'static Plugin, current: CurrentCall, commands: mpsc::Sender<Command>) {
    loop {
        tokio::time::sleep(plugin.timeout / TICKS).await;
        if let Some((call, looks)) = current.look()
            && looks > TICKS
        {
            let timeout = plugin.timeout;
            return fail_run(plugin.error(format_args!("hung: it spent over {timeout:?} in {call}")));
        }
        if commands.send(Command::Tick).is_err() {
            return;
        }
    }
}

struct Dispatcher {
    plugin: &'static Plugin,
    context: TransportContext,
    commands: mpsc::Sender<Command>,
    /// `None` unless it has opened.
    api: Option<Api>,
    /// How much of the pool the plugin knows of, and the address that it gave for that.
    exposed: u64,
    address: Vec<u8>,
    /// By the peers' serial numbers.
    links: HashMap<usize, Link>,
    /// What has ended the run.
    failure: Option<Error>,
}

impl Dispatcher {
    fn open(&mut self, current: CurrentCall) -> Result<()> {
        let TransportContext { rpc, devices, placement, .. } = &self.context;
        let api = self.plugin.load(placement.fabric.node(rpc.worker), current);
        let api = api.map_err(|cause| self.plugin.error(format_args!("could not be loaded: {cause}")))?;
        let commands = self.commands.clone();
        let on_done = Box::new(move |id, error| _ = commands.send(Command::Done(id, error)));
        let place = rpc.network.map_or((LOOPBACK, "lo"), |network| (network.bind, &network.interface));
        api.open(rpc.worker, devices[&Memory::Host].clone(), place, on_done)
            .map_err(|cause| self.plugin.error(format_args!("could not open: {cause}")))?;
        self.api = Some(api);
        Ok(())
    }

    /// Ends the run, since a peer may be waiting for what this worker can no longer do.
    fn fail(&mut self, error: Error) {
        if self.failure.is_some() {
            return;
        }
        fail_run(error.clone());
        for link in self.links.values_mut() {
            link.lose(self.api.as_ref(), error.clone());
        }
        self.failure = Some(error);
    }

    /// Gives the plugin too, if it is open.
    fn link(&mut self, peer: WorkerId) -> (&mut Link, Option<&Api>) {
        let link = self.links.entry(peer.serial()).or_insert_with(|| Link::new(peer, self.plugin));
        if let Some(failure) = &self.failure {
            link.lose(self.api.as_ref(), failure.clone());
        }
        (link, self.api.as_ref())
    }

    fn handle(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Run(peer, key, job) => {
                let needs_more = job.own_reach > self.exposed;
                self.link(peer).0.push(key, job);
                if needs_more {
                    self.expose()?;
                }
                self.advance(peer);
            }
            Command::Cancel(peer, key) => {
                if let (link, Some(api)) = self.link(peer) {
                    link.cancel(api, key);
                }
                self.advance(peer);
            }
            Command::Forget(peer) => {
                let (link, api) = self.link(peer);
                link.lose(api, lost(peer));
            }
            Command::Done(id, error) => self.handle_done(id, error)?,
            Command::Question(peer, reply) => {
                if let Err(error) = self.expose() {
                    self.fail(error);
                }
                _ = reply.send(self.status_for(peer));
            }
            Command::Answer(peer, answer) => self.handle_answer(peer, answer)?,
            Command::Tick => {
                for peer in Vec::from_iter(self.links.values().map(|link| link.peer)) {
                    self.link(peer).0.handle_tick();
                    self.check_progress(peer)?;
                    self.advance(peer);
                }
            }
        }
        Ok(())
    }

    fn handle_done(&mut self, id: u64, error: Option<String>) -> Result<()> {
        let unknown = || self.plugin.error(format_args!("called `done` for {id:#x}, which is not under way"));
        let link = self.links.get_mut(&peer_of_batch(id)).ok_or_else(unknown)?;
        if !link.handle_done(id, error) {
            return Err(unknown());
        }
        let peer = link.peer;
        self.advance(peer);
        Ok(())
    }

    fn expose(&mut self) -> Result<()> {
        let backed = self.context.devices[&Memory::Host].backed();
        if let Some(api) = self.api.as_ref().filter(|_| backed > self.exposed && self.failure.is_none()) {
            let address = api.expose(backed);
            self.address =
                address.map_err(|cause| self.plugin.error(format_args!("could not expose the pool: {cause}")))?;
            self.exposed = backed;
        }
        Ok(())
    }

    fn status_for(&self, peer: WorkerId) -> Result<Status> {
        let link = self.links.get(&peer.serial());
        match (&self.failure, link.and_then(|link| link.loss.as_ref())) {
            (Some(failure), _) => Err(failure.clone().about(self.context.rpc.worker)),
            // This worker will start no more halves, so the peer must not wait for any.
            (None, Some(_)) => Err(lost(self.context.rpc.worker)),
            (None, None) => {
                let started = link.map_or(0, |link| link.started);
                Ok(Status { exposed: self.exposed, address: self.address.clone(), started })
            }
        }
    }

    fn handle_answer(&mut self, peer: WorkerId, answer: Result<Status>) -> Result<()> {
        let ip = self.context.rpc.network.map_or(LOOPBACK, |network| network.host_of(peer));
        let (link @ Link { loss: None, .. }, Some(api)) = self.link(peer) else { return Ok(()) };
        match answer {
            Ok(status) => link.handle_answer(api, ip, &status).map_err(|cause| self.plugin.error(cause))?,
            Err(error) if error.is(Kind::PeerLost) => link.lose(Some(api), error),
            Err(error) => return Err(error),
        }
        self.check_progress(peer)?;
        self.advance(peer);
        Ok(())
    }

    fn check_progress(&self, peer: WorkerId) -> Result<()> {
        let link = &self.links[&peer.serial()];
        if link.idle_ticks <= TICKS {
            return Ok(());
        }
        let timeout = self.plugin.timeout;
        let although = if link.loss.is_some() { "after `disconnect`" } else { "although that worker answers" };
        Err(self.plugin.error(format_args!("hung: it has ended no transfer with {peer} for {timeout:?}, {although}")))
    }

    /// Starts the batches that can start, and asks the peer if the link needs that.
    fn advance(&mut self, peer: WorkerId) {
        let (link, Some(api)) = self.link(peer) else { return };
        link.start_batches(api);
        if link.take_question() {
            let rpc = self.context.rpc;
            let commands = self.commands.clone();
            RPC.handle().spawn(async move {
                let answer = rpc.call_async(peer, &()).await.map(|response| response.read());
                _ = commands.send(Command::Answer(peer, answer));
            });
        }
    }
}
