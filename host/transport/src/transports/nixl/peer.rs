//! The receiver's side of one source.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::{FairMutex, FairMutexGuard};
use rdt_core::path::Path;
use rdt_core::work::{Memory, Transfer};
use rdt_core::{Error, Kind, Result};

use super::agent::{Area, Offer};
use super::agents::Agents;
use super::batch::{Cuts, Unload};
use super::extent::Piece;
use super::pipeline::{DEPTH, Pipeline};
use super::route::{self, Route};
use super::sockets::Batch;
use super::{Method, Nixl, api};
use crate::devices::Stream;
use crate::net::rpc::{self, RpcResponse};

#[derive(Default)]
pub(super) struct Peer {
    host_route: OnceLock<Route>,
    gpu_route: OnceLock<Route>,
    /// Transfers take turns, so that a source needs no more than one agent here.
    state: FairMutex<State>,
    /// How many wait for their turn.
    waiting: AtomicUsize,
    cuts: Cuts,
}

#[derive(Default)]
struct State {
    offers: BTreeMap<Area, Arc<Offer>>,
    /// Those that the source has been asked to write.
    batches: u64,
    /// The pools whose staged path has been told.
    staged: Vec<Memory>,
}

pub(super) struct PeerGuard<'a>(FairMutexGuard<'a, State>);

/// One transfer's surroundings.
pub(super) struct PullContext<'a> {
    pub nixl: &'a Nixl,
    pub transfer: &'a Transfer,
    /// How far into the source's pool it reads.
    pub reach: u64,
    pub aborted: &'a AtomicBool,
}

impl PullContext<'_> {
    pub fn call(&self, request: &Method) -> Result<RpcResponse> {
        self.nixl.context.rpc.call(self.transfer.peer, request, self.aborted)
    }

    /// NIXL gives one status for every failure, so this finds out whether the cause is the peer's death.
    pub fn explain(&self, error: Error) -> Error {
        if error.is(Kind::Device) { self.call(&Method::Alive).err().unwrap_or(error) } else { error }
    }

    /// Notes why a faster route is given up. A lack of descriptors may pass, so it is an error and decides nothing.
    pub fn give_up_route(&self, cause: &Error) -> Result<()> {
        tracing::info!(peer = %self.transfer.peer, %cause, "nixl gives a route up");
        super::require_descriptors(0)
    }

    pub fn is_on_other_host(&self) -> bool {
        self.nixl.context.rpc.network.is_some_and(|network| network.is_on_other_host(self.transfer.peer))
    }

    pub fn report_path(&self, path: Path) {
        (self.nixl.context.report_path)(self.transfer.peer, path);
    }
}

impl Peer {
    fn turn(&self, pull: &PullContext<'_>) -> Result<PeerGuard<'_>> {
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let turn = rpc::until(pull.aborted, || self.state.try_lock_for(rpc::POLL_INTERVAL));
        self.waiting.fetch_sub(1, Ordering::Relaxed);
        turn.map(PeerGuard)
    }

    pub fn route(&self, pull: &PullContext<'_>, stream: &mut dyn Stream) -> Result<Route> {
        let place = if pull.transfer.to == Memory::Host { &self.host_route } else { &self.gpu_route };
        if let Some(&route) = place.get() {
            return Ok(route);
        }
        let mut turn = self.turn(pull)?;
        if let Some(&route) = place.get() {
            return Ok(route);
        }
        let route = route::choose(pull, &mut turn, stream)?;
        Ok(*place.get_or_init(|| route))
    }

    /// Reads all but the [fine](batch::is_fine) copy plans from the source's pool straight into this worker's.
    pub fn read(&self, pull: &PullContext<'_>) -> Result<()> {
        let readers = &pull.nixl.readers;
        let area = Area::Pool(pull.transfer.to);
        let finish = |reading: Option<(Pipeline, PeerGuard<'_>)>| match reading {
            Some((pipeline, _turn)) => pipeline.finish(pull.aborted).map(|lease| readers.give_back(lease)),
            None => Ok(()),
        };
        let mut reading: Option<(Pipeline, PeerGuard<'_>)> = None;
        let posted = self.cuts.for_each(&pull.transfer.copy_plans, |pieces| {
            let has_had_its_turn = reading.as_ref().is_some_and(|(pipeline, _)| pipeline.posted >= DEPTH);
            if has_had_its_turn && self.waiting.load(Ordering::Relaxed) > 0 {
                finish(reading.take())?;
            }
            let (pipeline, _) = match &mut reading {
                Some(reading) => reading,
                place => {
                    let mut turn = self.turn(pull)?;
                    place.insert((turn.start_reading(pull, readers, [area, area])?, turn))
                }
            };
            pipeline.post(pieces, pull.aborted)
        });
        // After an error this drops the pipeline, which must not wait for the source's answer.
        let read = posted.and_then(move |()| finish(reading));
        read.map_err(|error| pull.explain(error))
    }

    /// Reads pieces of the source's host memory into a buffer, for `unload` to take.
    pub fn read_to_buffer(&self, pull: &PullContext<'_>, pieces: &[Piece], unload: Unload<'_>) -> Result<()> {
        let readers = &pull.nixl.readers;
        let mut turn = self.turn(pull)?;
        let mut pipeline = turn.start_reading(pull, readers, [Area::Pool(Memory::Host), Area::Stage])?;
        let read = pipeline.post(pieces.into(), pull.aborted).and_then(|()| pipeline.finish(pull.aborted));
        let mut reader = read.map_err(|error| pull.explain(error))?;
        let unloaded = unload(reader.agent.stage()?);
        readers.give_back(reader);
        unloaded
    }

    /// Has the source write pieces of its pool to a buffer, for `unload` to take. No other byte lands here, so an
    /// abort need only close the inbox.
    pub fn receive(&self, pull: &PullContext<'_>, pieces: &[Piece], unload: Unload<'_>) -> Result<()> {
        let Nixl { inboxes, setup, .. } = pull.nixl;
        let &Transfer { peer, to: memory, .. } = pull.transfer;
        let mut turn = self.turn(pull)?;
        let mut inbox = inboxes.take(peer, setup)?;
        turn.0.batches += 1;
        let offer = inbox.agent.offer(Area::Stage)?;
        let call = Method::Send(Batch { serial: turn.0.batches, inbox: offer, memory, pieces: pieces.into() });
        while !pull.call(&call)?.read::<bool>() {}
        let unloaded = unload(inbox.agent.stage()?);
        inboxes.give_back(inbox);
        unloaded?;
        if !turn.0.staged.contains(&memory) {
            pull.report_path(route::staged_path(pull, &mut turn)?);
            turn.0.staged.push(memory);
        }
        Ok(())
    }
}

impl PeerGuard<'_> {
    /// Readies an agent to read from the first area, which is the source's, into the second.
    pub fn start_reading(
        &mut self,
        pull: &PullContext<'_>,
        agents: &Agents,
        [from, to]: [Area; 2],
    ) -> Result<Pipeline> {
        let setup = &pull.nixl.setup;
        let offers = &mut self.0.offers;
        let reach = if from == Area::Stage { 0 } else { pull.reach };
        if offers.get(&from).is_none_or(|offer| offer.extent.len() < reach) {
            // The first request has the source load the library, so this end does so meanwhile.
            let answer = std::thread::scope(|scope| {
                if !api::is_loaded() {
                    super::require_descriptors(0)?;
                    let load = || drop(api::load(setup));
                    drop(std::thread::Builder::new().name("nixl".into()).spawn_scoped(scope, load));
                }
                pull.call(&Method::Offer(from))
            });
            offers.insert(from, Arc::new(answer?.read()));
        }
        let mut reader = agents.take(pull.transfer.peer, setup)?;
        reader.agent.cover(to)?;
        reader.agent.connect(&offers[&from]).map_err(|error| pull.explain(error))?;
        Ok(Pipeline::new(reader, to, offers[&from].clone()))
    }
}
