//! The receiver's side of one source.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::{FairMutex, FairMutexGuard};
use rdt_core::path::Path;
use rdt_core::tensor::CopyPlan;
use rdt_core::work::{Memory, Transfer};
use rdt_core::{Error, Kind, Result};

use super::agent::{Area, Offer};
use super::agents::Agents;
use super::batch::{self, Unload};
use super::extent::Piece;
use super::pipeline::{DEPTH, Pipeline};
use super::route::{self, Route};
use super::sockets::Batch;
use super::{Ask, Nixl, api};
use crate::desk::{self, Answer};
use crate::device::Stream;

#[derive(Default)]
pub(super) struct Link {
    host_route: OnceLock<Route>,
    gpu_route: OnceLock<Route>,
    /// Transfers take turns, so that a source needs no more than one agent here.
    state: FairMutex<State>,
    /// How many wait for their turn.
    waiting: AtomicUsize,
}

#[derive(Default)]
struct State {
    offers: BTreeMap<Area, Arc<Offer>>,
    /// Those that the source has been asked to write.
    batches: u64,
    /// The pools whose staged path has been told.
    staged: Vec<Memory>,
}

pub(super) struct Turn<'a>(FairMutexGuard<'a, State>);

/// One transfer's surroundings.
pub(super) struct Errand<'a> {
    pub nixl: &'a Nixl,
    pub transfer: &'a Transfer,
    /// How far into the source's pool it reads.
    pub reach: u64,
    pub aborted: &'a AtomicBool,
}

impl Errand<'_> {
    pub fn ask(&self, question: &Ask) -> Result<Answer> {
        self.nixl.kit.desk.ask(self.transfer.peer, question, self.aborted)
    }

    /// NIXL gives one status for every failure, so this finds out whether the cause is the peer's death.
    pub fn explain(&self, error: Error) -> Error {
        if error.is(Kind::Device) { self.ask(&Ask::Alive).err().unwrap_or(error) } else { error }
    }

    /// Notes why a faster route is given up. A lack of descriptors may pass, so it is an error and decides nothing.
    pub fn do_without(&self, cause: &Error) -> Result<()> {
        tracing::info!(peer = %self.transfer.peer, %cause, "nixl gives a route up");
        super::require_descriptors(0)
    }

    pub fn is_on_other_host(&self) -> bool {
        self.nixl.kit.desk.network.is_some_and(|network| network.is_on_other_host(self.transfer.peer))
    }

    pub fn tell(&self, path: Path) {
        (self.nixl.kit.tell_path)(self.transfer.peer, path);
    }
}

impl Link {
    fn turn(&self, errand: &Errand<'_>) -> Result<Turn<'_>> {
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let turn = desk::until(errand.aborted, || self.state.try_lock_for(desk::GLANCE));
        self.waiting.fetch_sub(1, Ordering::Relaxed);
        turn.map(Turn)
    }

    pub fn route(&self, errand: &Errand<'_>, stream: &mut dyn Stream) -> Result<Route> {
        let place = if errand.transfer.to == Memory::Host { &self.host_route } else { &self.gpu_route };
        if let Some(&route) = place.get() {
            return Ok(route);
        }
        let mut turn = self.turn(errand)?;
        if let Some(&route) = place.get() {
            return Ok(route);
        }
        let route = route::choose(errand, &mut turn, stream)?;
        Ok(*place.get_or_init(|| route))
    }

    /// Reads from the source's pool straight into this worker's.
    pub fn read<'a>(&self, errand: &Errand<'_>, copy_plans: impl Iterator<Item = &'a CopyPlan>) -> Result<()> {
        let (readers, area) = (&errand.nixl.readers, Area::Pool(errand.transfer.to));
        let finish = |reading: Option<(Pipeline, Turn<'_>)>| match reading {
            Some((pipeline, _turn)) => pipeline.finish(errand.aborted).map(|lease| readers.give_back(lease)),
            None => Ok(()),
        };
        let mut reading: Option<(Pipeline, Turn<'_>)> = None;
        let posted = batch::in_place(copy_plans, |pieces| {
            let has_had_its_turn = reading.as_ref().is_some_and(|(pipeline, _)| pipeline.posted >= DEPTH);
            if has_had_its_turn && self.waiting.load(Ordering::Relaxed) > 0 {
                finish(reading.take())?;
            }
            let (pipeline, _) = match &mut reading {
                Some(reading) => reading,
                place => {
                    let mut turn = self.turn(errand)?;
                    place.insert((turn.start_reading(errand, readers, [area, area])?, turn))
                }
            };
            pipeline.post(pieces, errand.aborted)
        });
        // After an error this drops the pipeline, which must not wait for the source's answer.
        let read = posted.and_then(move |()| finish(reading));
        read.map_err(|error| errand.explain(error))
    }

    /// Reads pieces of the source's host memory into a buffer, for `unload` to take.
    pub fn read_to_buffer(&self, errand: &Errand<'_>, pieces: &[Piece], unload: Unload<'_>) -> Result<()> {
        let (readers, mut turn) = (&errand.nixl.readers, self.turn(errand)?);
        let mut pipeline = turn.start_reading(errand, readers, [Area::Pool(Memory::Host), Area::Stage])?;
        let read = pipeline.post(pieces, errand.aborted).and_then(|()| pipeline.finish(errand.aborted));
        let mut reader = read.map_err(|error| errand.explain(error))?;
        let unloaded = unload(reader.agent.stage()?);
        readers.give_back(reader);
        unloaded
    }

    /// Has the source write pieces of its pool to a buffer, for `unload` to take. No other byte lands here, so an
    /// abort need only close the inbox.
    pub fn receive(&self, errand: &Errand<'_>, pieces: &[Piece], unload: Unload<'_>) -> Result<()> {
        let (Nixl { inboxes, setup, .. }, &Transfer { peer, to: memory, .. }) = (errand.nixl, errand.transfer);
        let mut turn = self.turn(errand)?;
        let mut inbox = inboxes.take(peer, setup)?;
        turn.0.batches += 1;
        let offer = inbox.agent.offer(Area::Stage)?;
        let ask = Ask::Send(Batch { serial: turn.0.batches, inbox: offer, memory, pieces: pieces.into() });
        while !errand.ask(&ask)?.read::<bool>() {}
        let unloaded = unload(inbox.agent.stage()?);
        inboxes.give_back(inbox);
        unloaded?;
        if !turn.0.staged.contains(&memory) {
            errand.tell(route::staged_path(errand, &mut turn)?);
            turn.0.staged.push(memory);
        }
        Ok(())
    }
}

impl Turn<'_> {
    /// Readies an agent to read from the first area, which is the source's, into the second.
    pub fn start_reading(&mut self, errand: &Errand<'_>, agents: &Agents, [from, to]: [Area; 2]) -> Result<Pipeline> {
        let (setup, offers) = (&errand.nixl.setup, &mut self.0.offers);
        let reach = if from == Area::Stage { 0 } else { errand.reach };
        if offers.get(&from).is_none_or(|offer| offer.extent.len() < reach) {
            // The first question has the source load the library, so this end does so meanwhile.
            let answer = std::thread::scope(|scope| {
                if !api::is_loaded() {
                    super::require_descriptors(0)?;
                    let load = || drop(api::load(setup));
                    drop(std::thread::Builder::new().name("nixl".into()).spawn_scoped(scope, load));
                }
                errand.ask(&Ask::Offer(from))
            });
            offers.insert(from, Arc::new(answer?.read()));
        }
        let mut reader = agents.take(errand.transfer.peer, setup)?;
        reader.agent.cover(to)?;
        reader.agent.meet(&offers[&from]).map_err(|error| errand.explain(error))?;
        Ok(Pipeline::new(reader, to, offers[&from].clone()))
    }
}
