//! The receiver's side of one source.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;

use rdt_core::id::WorkerId;
use rdt_core::work::Memory;
use rdt_core::{Error, Kind, Result};

use super::agent::{Area, Offer, Operation};
use super::agents::Agents;
use super::batch::Unload;
use super::extent::Piece;
use super::sockets::Batch;
use super::{Ask, api, settings};
use crate::transport::Kit;

/// What is known of a source. One batch has it at a time.
#[derive(Default)]
pub(super) struct Link {
    offers: BTreeMap<Memory, Offer>,
    /// Whether UCX can read each of its pools, once that has been tried.
    readable: BTreeMap<Memory, bool>,
    /// Those that the source has been asked to write.
    batches: u64,
    told: BTreeSet<&'static str>,
}

/// One transfer's surroundings.
pub(super) struct Errand<'a> {
    pub kit: &'a Kit,
    pub readers: &'a Agents,
    pub inboxes: &'a Agents,
    pub peer: WorkerId,
    pub memory: Memory,
    /// How far into the source's pool it reads.
    pub reach: u64,
    pub aborted: &'a AtomicBool,
}

impl Errand<'_> {
    fn ask(&self, question: &Ask) -> Result<crate::desk::Answer> {
        self.kit.desk.ask(self.peer, question, self.aborted)
    }

    /// NIXL gives one status for every failure, so this finds out whether the cause is the peer's death.
    fn explain(&self, error: Error) -> Error {
        if error.is(Kind::Device) { self.ask(&Ask::Alive).err().unwrap_or(error) } else { error }
    }
}

impl Link {
    pub fn is_unreadable(&self, memory: Memory) -> bool {
        self.readable.get(&memory) == Some(&false)
    }

    /// Reads pieces of the source's pool into this worker's, or with `unload` into a buffer for that to take.
    /// An error may leave the link [unreadable](Self::is_unreadable).
    pub fn read(&mut self, errand: &Errand<'_>, pieces: &[Piece], unload: Option<Unload<'_>>) -> Result<()> {
        let &Errand { kit, readers, peer, memory, reach, aborted, .. } = errand;
        if self.offers.get(&memory).is_none_or(|offer| offer.extent.len() < reach) {
            // The first question has the source load the library, so this end does so meanwhile.
            let answer = std::thread::scope(|scope| {
                if !api::is_loaded() {
                    super::require_descriptors(0)?;
                    let load = || drop(api::load(kit.devices.contains_key(&Memory::Cuda)));
                    drop(std::thread::Builder::new().name("nixl".into()).spawn_scoped(scope, load));
                }
                errand.ask(&Ask::Offer(memory))
            });
            self.offers.insert(memory, answer?.read());
        }
        let (offer, area) = (&self.offers[&memory], if unload.is_some() { Area::Stage } else { Area::Pool(memory) });
        let mut reader = readers.take(peer, &kit.devices)?;
        reader.agent.cover(area)?;
        reader.agent.meet(offer).map_err(|error| errand.explain(error))?;
        reader.agent = reader.agent.transfer(Operation::Read, area, offer, pieces, aborted).map_err(|error| {
            let cause = errand.explain(error.clone());
            if cause == error && error.is(Kind::Device) {
                self.readable.entry(memory).or_insert(false);
            }
            cause
        })?;
        self.readable.insert(memory, true);
        self.tell(kit, "direct");
        let unloaded = unload.map_or(Ok(()), |unload| unload(reader.agent.stage()?));
        readers.give_back(reader);
        unloaded
    }

    /// Has the source write pieces of its pool to a buffer, for `unload` to take. No other byte lands here, so an
    /// abort need only close the inbox.
    pub fn receive(&mut self, errand: &Errand<'_>, pieces: &[Piece], unload: Unload<'_>) -> Result<()> {
        let mut inbox = errand.inboxes.take(errand.peer, &errand.kit.devices)?;
        self.batches += 1;
        let (serial, memory) = (self.batches, errand.memory);
        let ask = Ask::Send(Batch { serial, inbox: inbox.agent.offer(Area::Stage)?, memory, pieces: pieces.into() });
        while !errand.ask(&ask)?.read::<bool>() {}
        // A network that cannot read host memory is TCP. One that cannot read a GPU's may be anything.
        self.tell(
            errand.kit,
            if errand.memory == Memory::Host || settings::is_on_loopback() { "sockets" } else { "staged" },
        );
        let unloaded = unload(inbox.agent.stage()?);
        errand.inboxes.give_back(inbox);
        unloaded
    }

    fn tell(&mut self, kit: &Kit, path: &'static str) {
        if self.told.insert(path) {
            (kit.tell_path)(path.into());
        }
    }
}
