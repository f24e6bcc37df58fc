//! The launches under way. Each is a member's [`Program`], with how far each of its transfers has come.
//!
//! A launch tells each of its peers that it has begun, and ends well only once each has said the same of the same plan.
//! A source is offered when its prerequisites have ended, and is held until the receiver has taken it.
//!
//! A launch that fails starts nothing more. It tells each peer so as soon as it no longer reads from that peer, which
//! then fails and does the same. It is quiet once nothing that it has offered can still be read (rule 4).

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use smallvec::SmallVec;

use super::groups::PeerSignal;
use crate::Error;
use crate::id::{ActorId, GroupId, LaunchId, OpId, PlanId, StreamKey, TransferId, WorkerId};
use crate::message::peer::{EagerBytes, Signal};
use crate::order::{Clock, Site};
use crate::plan::{Direction, Planned, Program, Task};

/// Who is told of a launch's end.
#[derive(Clone, Copy, Debug)]
pub enum Launcher {
    Op(OpId),
    /// A step of this manual stream.
    Stream(StreamKey),
}

/// Where a launch's program has come from. All but the first are for [direct calls](super::direct_calls).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Planned,
    /// It is remembered from an earlier call.
    Tentative,
    /// It has none yet, and keeps what it hears.
    Compiling,
    /// It was compiled for this very launch, so what is heard of any other is out of date.
    Fresh,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    /// For this many of the launch's beginning, the transfer's prerequisites, and its peer's offer.
    Waiting(u32),
    Offered,
    /// On its way into this member's memory. Formulas and a copy between two kinds of memory have no id.
    Running(Option<TransferId>),
    Ended,
}

#[derive(Clone, Debug, Default)]
struct PeerState {
    has_begun: bool,
    /// Those of the eager transfer from it, until they land.
    eager_bytes: Option<EagerBytes>,
    /// How many transfers and formulas that read it are running, and how many transfers to it are offered.
    running: u32,
    offered: u32,
    /// It has been told that this launch has failed.
    was_told: bool,
    /// Its launch is of another plan, which is why this one has failed.
    is_mismatched: bool,
}

/// A collective for NCCL, of which the coordinator has been told.
#[derive(Debug)]
pub struct NcclStep {
    pub position: u32,
    pub is_on_device: bool,
    pub verdict: Option<crate::Result<()>>,
}

#[derive(Debug)]
pub struct Launch {
    pub plan: PlanId,
    pub program: Arc<Program>,
    pub origin: Origin,
    /// What peers have sent while it had no program.
    pub early_signals: Vec<PeerSignal>,
    /// By their numbers in the plan.
    pub nccl_steps: BTreeMap<u32, NcclStep>,
    pub launcher: Launcher,
    pub verb: &'static str,
    pub site: Arc<Site>,
    /// What its guest knew as it launched, and what its peers knew as they did.
    pub own_clock: Clock,
    pub peers_clock: Clock,
    /// The work before it has run, but an earlier launch of its plan has the scratch.
    pub awaits_scratch: bool,
    has_begun: bool,
    failure: Option<Error>,
    stages: SmallVec<[Stage; 4]>,
    peers: SmallVec<[PeerState; 2]>,
    /// The transfers that wait for nothing.
    ready: SmallVec<[u32; 4]>,
    /// How many of those have been started. They go in order, as a pipeline's blocks must.
    started: usize,
    /// The peers that are to be told of the failure now.
    to_tell: Vec<u32>,
    /// The transfers that have not ended, and the peers that have not begun.
    left: usize,
    /// The transfers that are running or offered, and the sending halves.
    moving: usize,
}

impl Launch {
    pub fn new(
        (plan, verb): (PlanId, &'static str),
        (program, origin): (Arc<Program>, Origin),
        launcher: Launcher,
        site: Arc<Site>,
    ) -> Box<Self> {
        let mut launch = Box::new(Self {
            plan,
            program: program.clone(),
            origin,
            early_signals: Vec::new(),
            nccl_steps: BTreeMap::new(),
            launcher,
            verb,
            site,
            own_clock: Clock::default(),
            peers_clock: Clock::default(),
            awaits_scratch: false,
            has_begun: false,
            failure: None,
            stages: SmallVec::new(),
            peers: SmallVec::new(),
            ready: SmallVec::new(),
            started: 0,
            to_tell: Vec::new(),
            left: 0,
            moving: 0,
        });
        launch.change_program(program, origin);
        launch
    }

    /// Nothing of the last program may be running. Gives what was heard while it had none.
    pub fn change_program(&mut self, program: Arc<Program>, origin: Origin) -> Vec<PeerSignal> {
        let waits = |transfer: &Planned| {
            let for_offer = matches!(transfer.direction, Direction::Incoming(_));
            Stage::Waiting(1 + u32::from(for_offer) + transfer.prerequisites)
        };
        self.stages = program.transfers.iter().map(waits).collect();
        self.peers = SmallVec::from_elem(PeerState::default(), program.peers.len());
        self.ready.clear();
        self.started = 0;
        self.to_tell.clear();
        self.left = program.transfers.len() + program.peers.len() + usize::from(origin == Origin::Compiling);
        self.moving = 0;
        self.program = program;
        self.origin = origin;
        core::mem::take(&mut self.early_signals)
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    /// The work before it has run.
    pub fn begin(&mut self) {
        self.has_begun = true;
    }

    /// It has begun, and has its program.
    pub fn release_transfers(&mut self) {
        for transfer in 0..self.stages.len() as u32 {
            self.count_down(transfer);
        }
    }

    /// One of the things for which a transfer waits has happened.
    pub fn count_down(&mut self, transfer: u32) {
        if let Stage::Waiting(waits) = &mut self.stages[transfer as usize] {
            *waits -= 1;
            if *waits == 0 {
                self.ready.push(transfer);
            }
        }
    }

    pub fn has_heard_from(&self, peer: u32) -> bool {
        self.peers[peer as usize].has_begun
    }

    pub fn peer_has_begun(&mut self, peer: u32, clock: &Clock, eager_bytes: Option<EagerBytes>) {
        self.peers[peer as usize].has_begun = true;
        self.peers[peer as usize].eager_bytes = eager_bytes;
        self.peers_clock.join(clock);
        self.left -= 1;
        for position in 0..self.program.peers[peer as usize].first.len() {
            self.count_down(self.program.peers[peer as usize].first[position]);
        }
    }

    /// The caller must [offer](Self::offer), [run](Self::run) or [complete](Self::complete) it.
    pub fn next_ready(&mut self) -> Option<u32> {
        if self.failure.is_some() {
            return None;
        }
        let next = *self.ready.get(self.started)?;
        self.started += 1;
        Some(next)
    }

    pub fn offer(&mut self, transfer: u32, peer: u32) {
        self.stages[transfer as usize] = Stage::Offered;
        self.peers[peer as usize].offered += 1;
        self.moving += 1;
    }

    pub fn run(&mut self, transfer: u32, id: Option<TransferId>) {
        self.stages[transfer as usize] = Stage::Running(id);
        for far in self.program.transfers[transfer as usize].sources() {
            self.peers[far.peer as usize].running += 1;
        }
        self.moving += 1;
    }

    /// One that was running has ended, or one that was offered has been taken.
    pub fn end(&mut self, transfer: u32) {
        self.moving -= 1;
        if let Direction::Outgoing(far) = self.program.transfers[transfer as usize].direction {
            self.peers[far.peer as usize].offered -= 1;
        }
        for number in 0..self.program.transfers[transfer as usize].sources().len() {
            let peer = self.program.transfers[transfer as usize].sources()[number].peer;
            self.peers[peer as usize].running -= 1;
            self.tell_if_due(peer);
        }
        self.complete(transfer);
    }

    pub fn take_eager_bytes(&mut self, peer: u32) -> EagerBytes {
        self.peers[peer as usize].eager_bytes.take().expect("they came when the peer began")
    }

    /// Only an eager transfer or a signal is completed without having run or been offered.
    pub fn complete(&mut self, transfer: u32) {
        self.stages[transfer as usize] = Stage::Ended;
        self.left -= 1;
        for position in 0..self.program.transfers[transfer as usize].followers.len() {
            self.count_down(self.program.transfers[transfer as usize].followers[position]);
        }
    }

    pub fn begin_send(&mut self) {
        self.moving += 1;
    }

    pub fn end_send(&mut self) {
        self.moving -= 1;
    }

    /// The launch must not have failed before. Gives the transfers that the caller must abandon.
    pub fn fail(&mut self, cause: Error) -> Vec<TransferId> {
        self.failure = Some(cause);
        for peer in 0..self.peers.len() as u32 {
            self.tell_if_due(peer);
        }
        self.stages.iter().filter_map(|stage| if let Stage::Running(id) = *stage { id } else { None }).collect()
    }

    fn tell_if_due(&mut self, peer: u32) {
        let state = &mut self.peers[peer as usize];
        if self.failure.is_some() && state.running == 0 && !state.was_told {
            state.was_told = true;
            self.to_tell.push(peer);
        }
    }

    /// The caller must fail the launch.
    pub fn note_mismatch(&mut self, peer: u32) {
        self.peers[peer as usize].is_mismatched = self.failure.is_none();
    }

    /// A peer that the caller must tell of the failure, and what to say.
    pub fn next_to_tell(&mut self) -> Option<(u32, Signal)> {
        let peer = self.to_tell.pop()?;
        let signal = if self.peers[peer as usize].is_mismatched { Signal::Mismatched } else { Signal::Failed };
        Some((peer, signal(self.failure.clone()?)))
    }

    /// A peer has failed or is lost, so it reads nothing more. The launch must have failed too, or need nothing of it.
    pub fn release_peer(&mut self, peer: u32) {
        self.moving -= core::mem::take(&mut self.peers[peer as usize].offered) as usize;
    }

    /// Whether the launch still needs anything of this peer.
    pub fn needs(&self, peer: u32) -> bool {
        let is_open = |(transfer, stage): (&Planned, &Stage)| {
            let is_for_peer = matches!(transfer.direction, Direction::Outgoing(far) if far.peer == peer);
            !matches!(stage, Stage::Ended) && (is_for_peer || transfer.sources().iter().any(|far| far.peer == peer))
        };
        !self.peers[peer as usize].has_begun
            || !self.nccl_steps.is_empty()
            || self.program.transfers.iter().zip(&self.stages).any(is_open)
    }

    /// A peer for which it waits. One that has not begun is the likeliest cause.
    pub fn awaited_peer(&self) -> Option<ActorId> {
        let mut peers = 0..self.peers.len() as u32;
        let late = peers.clone().find(|&peer| !self.peers[peer as usize].has_begun);
        late.or_else(|| peers.find(|&peer| self.needs(peer))).map(|peer| self.program.peers[peer as usize].actor)
    }

    /// The positions of its peers on a worker.
    pub fn peers_on(&self, worker: WorkerId) -> Vec<u32> {
        (0..).zip(&self.program.peers).filter(|(_, peer)| peer.worker == worker).map(|(position, _)| position).collect()
    }

    /// Whether it has ended, and none of its bytes can still move. A stream's step cannot end before its turn.
    pub fn is_quiet(&self) -> bool {
        let may_end = self.has_begun || self.failure.is_some() && matches!(self.launcher, Launcher::Op(_));
        may_end && self.moving == 0 && (self.left == 0 || self.failure.is_some())
    }
}

#[derive(Debug, Default)]
pub struct Launches {
    all: BTreeMap<LaunchId, Box<Launch>>,
    /// Those whose turns at their plans' scratch have come.
    woken: Vec<LaunchId>,
}

impl core::ops::Index<LaunchId> for Launches {
    type Output = Launch;

    fn index(&self, id: LaunchId) -> &Launch {
        &self.all[&id]
    }
}

impl core::ops::IndexMut<LaunchId> for Launches {
    fn index_mut(&mut self, id: LaunchId) -> &mut Launch {
        self.all.get_mut(&id).expect("a launch lasts until it is quiet")
    }
}

impl Launches {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn get(&self, id: LaunchId) -> Option<&Launch> {
        self.all.get(&id).map(Box::as_ref)
    }

    pub fn insert(&mut self, id: LaunchId, launch: Box<Launch>) {
        self.all.insert(id, launch);
    }

    pub fn remove(&mut self, id: LaunchId) -> Box<Launch> {
        self.all.remove(&id).expect("a launch ends once")
    }

    pub fn wake(&mut self, id: LaunchId) {
        self.woken.push(id);
    }

    pub fn next_woken(&mut self) -> Option<LaunchId> {
        self.woken.pop()
    }

    pub fn iter(&self) -> impl Iterator<Item = (LaunchId, &Launch)> {
        self.all.iter().map(|(&id, launch)| (id, &**launch))
    }

    pub fn ids(&self) -> Vec<LaunchId> {
        self.all.keys().copied().collect()
    }

    /// The collectives that NCCL is running with this worker, each as a launch and a position in its program.
    pub fn on_nccl_with(&self, worker: WorkerId) -> Vec<(LaunchId, u32)> {
        let mut found = Vec::new();
        for (&id, launch) in &self.all {
            for step in launch.nccl_steps.values().filter(|step| step.is_on_device) {
                if let Task::Nccl(collective) = &launch.program.transfers[step.position as usize].task
                    && collective.workers.contains(&worker)
                {
                    found.push((id, step.position));
                }
            }
        }
        found
    }

    pub fn of(&self, actor: ActorId, group: GroupId) -> Vec<LaunchId> {
        let numbers = LaunchId { actor, group, number: 0 }..=LaunchId { actor, group, number: u64::MAX };
        self.all.range(numbers).map(|(&id, _)| id).collect()
    }
}
