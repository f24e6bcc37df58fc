//! One end of a pair. It sets communicators up, launches halves, and carries out the actions of the [`Protocol`],
//! which decides how each half ends. Nothing here blocks.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rdt_core::transports::nccl::{Action, Outcome, Protocol, abort_error, slot};
use rdt_core::{Error, Result};

use super::communicator::{self, Communicator};
use super::launcher::{Launch, Launcher};
use super::pair::Pair;
use super::paths::Paths;
use super::spawn;
use super::status::SharedStatus;
use crate::net::reactor::RPC;
use crate::transports::{Half, lost};

/// A peer with no heartbeat for this long may be frozen.
const SILENCE: Duration = Duration::from_millis(250);

/// A thread is opening a launcher. While that waits for the card, so would any other.
static OPENING: AtomicBool = AtomicBool::new(false);

enum State {
    Closed,
    Opening(JoinHandle<Result<Launcher>>),
    Open(Box<Launcher>, Phase),
    /// The thread ends when none of the epoch's work can still run here.
    Stopping(JoinHandle<()>),
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    Naming,
    Joining,
    /// It has put no kernel on the card so far.
    Joined,
    Connecting,
    Running,
}

pub(super) struct Driver {
    pair: Arc<Pair>,
    protocol: Protocol,
    state: State,
    /// Those that have not ended, each with its place among all of this worker's.
    halves: VecDeque<(u64, Half)>,
    /// The peer's last heartbeat, and when it was first seen.
    heartbeat: u64,
    last_heard: Instant,
    last_ended: Instant,
    /// The length of NCCL's log as the communicator began to connect.
    log_start: u64,
}

impl Driver {
    pub fn new(pair: Arc<Pair>) -> Self {
        RPC.handle().spawn(pair.clone().fetch_page());
        Self {
            protocol: Protocol::new(pair.is_remote()),
            pair,
            state: State::Closed,
            halves: VecDeque::new(),
            heartbeat: 0,
            last_heard: Instant::now(),
            last_ended: Instant::now(),
            log_start: 0,
        }
    }

    pub fn push(&mut self, turn: u64, half: Half) {
        if self.halves.is_empty() {
            self.last_heard = Instant::now();
        }
        self.halves.push_back((turn, half));
        self.protocol.post();
    }

    pub fn needs_polling(&self) -> bool {
        self.protocol.needs_polling() || self.pair.is_lost()
    }

    /// Whether it will never do anything again.
    pub fn is_over(&self) -> bool {
        self.protocol.is_over() && self.halves.is_empty()
    }

    /// The turn of its next half to launch, unless the peer is lost.
    pub fn turn(&self) -> Option<u64> {
        let (turn, _) = self.halves.get(self.protocol.in_flight())?;
        (!self.pair.is_lost()).then_some(*turn)
    }

    /// The turn of its oldest half that has not ended.
    pub fn oldest_turn(&self) -> Option<u64> {
        self.halves.front().map(|&(turn, _)| turn)
    }

    /// Whether the peer seems frozen, or is lost.
    pub fn is_silent(&self) -> bool {
        self.last_heard.elapsed() >= SILENCE || self.pair.is_lost()
    }

    fn phase(&self) -> Option<Phase> {
        if let State::Open(_, phase) = self.state { Some(phase) } else { None }
    }

    pub fn has_admitted_halves(&self) -> bool {
        self.protocol.has_admitted_halves()
    }

    /// Whether admitting its next half takes a new communicator.
    pub fn needs_room(&self) -> bool {
        self.phase().is_none() && !self.has_admitted_halves() && !self.pair.is_lost()
    }

    /// Whether it has been given room, and has yet to take all of it.
    pub fn is_setting_up(&self) -> bool {
        self.has_admitted_halves() && self.phase() != Some(Phase::Running)
    }

    pub fn admit(&mut self) {
        self.protocol.admit();
    }

    /// For how long its communicator has had nothing to do. Only such a one can be evicted.
    pub fn idle_for(&self) -> Option<Duration> {
        let is_idle = self.phase() == Some(Phase::Running) && !self.has_admitted_halves();
        is_idle.then(|| self.last_ended.elapsed())
    }

    pub fn evict(&mut self) {
        self.protocol.evict();
        self.carry_out();
    }

    pub fn note_eviction(&mut self, epoch: u64) {
        self.protocol.handle_eviction(epoch);
    }

    /// Whether a communicator's memory is on its way back.
    pub fn is_freeing(&self) -> bool {
        matches!(&self.state, State::Stopping(stop) if !stop.is_finished())
    }

    /// Whether it has begun to put something on the card that it must now finish, whoever's turn it is.
    pub fn is_midway(&self) -> bool {
        let State::Open(launcher, phase) = &self.state else { return false };
        let has_expedited =
            self.pair.statuses().is_some_and(|(mine, _)| mine.expedited.get() > self.protocol.launched());
        *phase == Phase::Connecting || launcher.is_midway() || has_expedited
    }

    pub fn takes_a_slot(&self) -> bool {
        self.is_midway() || matches!(&self.state, State::Open(launcher, _) if launcher.is_live())
    }

    /// Whether the kernel of a transfer may be on the card.
    pub fn is_transferring(&self) -> bool {
        self.protocol.has_unfinished_launches()
            || matches!(&self.state, State::Open(launcher, _) if launcher.is_midway())
    }

    /// Whether the peer has asked for its next launch out of turn.
    pub fn is_awaited(&self) -> bool {
        let Some((_, theirs)) = self.pair.statuses() else { return false };
        theirs.expedited.get() > self.protocol.launched()
            || self.phase() == Some(Phase::Joined) && theirs.waiting.get() == self.protocol.epoch()
    }

    /// Takes in what the card and the peer have done, and goes on with the part of a setup that launches nothing.
    /// Says whether anything has moved.
    pub fn poll(&mut self, paths: &mut Paths) -> bool {
        let pair = self.pair.clone();
        if matches!(&self.state, State::Stopping(stop) if stop.is_finished()) {
            self.state = State::Closed;
            self.protocol.handle_stopped();
        }
        if pair.is_lost() {
            self.protocol.handle_peer_loss();
            return self.carry_out();
        }
        let Some((mine, theirs)) = pair.statuses() else { return false };
        mine.heartbeat.set(mine.heartbeat.get() + 1);
        if theirs.heartbeat.get() != self.heartbeat {
            self.heartbeat = theirs.heartbeat.get();
            self.last_heard = Instant::now();
        }
        if self.protocol.is_aborting() {
            // NCCL's warnings say why.
            paths.read();
        }
        if let Err(error) = self.poll_events() {
            self.protocol.handle_error(pair.describe(&error));
        }
        self.protocol.handle_peer_status(&theirs.load());
        let acted = self.carry_out();
        let moved = self.attempt(|driver, mine, theirs| driver.set_up(mine, theirs, paths));
        pair.publish(true);
        acted || moved
    }

    /// As [`Self::launch`], for the pair whose turn it is. With `overtakes`, that is only because a peer is silent.
    /// With `is_quiet`, the card has no transfer on it.
    pub fn launch_in_turn(&mut self, overtakes: bool, is_quiet: bool, paths: &mut Paths) -> bool {
        self.attempt(|driver, mine, theirs| {
            if overtakes && driver.phase() >= Some(Phase::Joined) {
                mine.expedited.set(driver.protocol.launched() + 1);
            } else if is_quiet && driver.phase() == Some(Phase::Connecting) {
                mine.waiting.set(driver.protocol.epoch());
            }
            driver.issue(theirs, paths)
        })
    }

    /// Takes a step towards launching its next half. Says whether it could.
    pub fn launch(&mut self, paths: &mut Paths) -> bool {
        self.attempt(|driver, _, theirs| driver.issue(theirs, paths))
    }

    /// Takes a step for the sake of the next half, if the protocol allows one.
    fn attempt(&mut self, step: impl FnOnce(&mut Self, &SharedStatus, &SharedStatus) -> Result<bool>) -> bool {
        if !self.protocol.can_launch() {
            return false;
        }
        let pair = self.pair.clone();
        let (mine, theirs) = pair.statuses().expect("the peer's halves were read from the page");
        match step(self, mine, theirs) {
            Ok(moved) => moved,
            Err(error) => {
                self.protocol.handle_error(pair.describe(&error));
                self.carry_out()
            }
        }
    }

    fn set_up(&mut self, mine: &SharedStatus, theirs: &SharedStatus, paths: &mut Paths) -> Result<bool> {
        let pair = &*self.pair;
        match &mut self.state {
            State::Closed if !OPENING.load(Ordering::Relaxed) => {
                let card = pair.card.clone();
                self.protocol.begin();
                OPENING.store(true, Ordering::Relaxed);
                self.state = State::Opening(spawn("nccl-open", move || {
                    let launcher = Launcher::open(&card);
                    OPENING.store(false, Ordering::Relaxed);
                    launcher
                }));
            }
            State::Opening(opening) if opening.is_finished() => {
                if let State::Opening(opening) = mem::replace(&mut self.state, State::Closed) {
                    self.state = State::Open(opening.join().expect("a panic ends the worker")?.into(), Phase::Naming);
                }
            }
            State::Open(_, phase @ Phase::Naming) if pair.leads() => {
                let id = communicator::new_id()?;
                mine.id.set(&id);
                mine.id_epoch.set(self.protocol.epoch());
                pair.join(&id)?;
                *phase = Phase::Joining;
            }
            State::Open(_, phase @ Phase::Naming) if theirs.id_epoch.get() == self.protocol.epoch() => {
                pair.join(&theirs.id.get())?;
                *phase = Phase::Joining;
            }
            State::Open(_, phase @ Phase::Joining) if pair.with(Communicator::is_ready)? => {
                mine.card.set(paths.own_card().map_or(0, |card| card + 1));
                *phase = Phase::Joined;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn issue(&mut self, theirs: &SharedStatus, paths: &mut Paths) -> Result<bool> {
        let pair = &*self.pair;
        match &mut self.state {
            State::Open(launcher, phase @ Phase::Joined) => {
                self.log_start = paths.read();
                launcher.warm_up(pair)?;
                *phase = Phase::Connecting;
            }
            State::Open(launcher, phase @ Phase::Connecting) if pair.with(Communicator::is_ready)? => {
                launcher.mark_warm_up()?;
                paths.report(pair.peer, pair.distance, theirs.card.get().checked_sub(1), self.log_start);
                *phase = Phase::Running;
            }
            State::Open(launcher, Phase::Running) => {
                self.protocol.begin();
                match launcher.launch(pair, &self.halves[self.protocol.in_flight()].1)? {
                    Launch::Waiting => return Ok(false),
                    Launch::Moved => {}
                    Launch::Done => self.protocol.handle_launched(),
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// An event also fires after an error, so that is looked for after it.
    fn poll_events(&mut self) -> Result<()> {
        let State::Open(launcher, Phase::Running) = &mut self.state else { return Ok(()) };
        let fired = launcher.fired()?;
        self.pair.with(Communicator::is_ready)?;
        self.protocol.handle_fired(fired);
        Ok(())
    }

    /// Publishes the protocol's status, and carries out its actions. Says whether there were any.
    fn carry_out(&mut self) -> bool {
        if let Some((mine, _)) = self.pair.statuses() {
            mine.store(&self.protocol.status());
        }
        let mut acted = false;
        while let Some(action) = self.protocol.poll_action() {
            match action {
                Action::End { count, outcome } => self.end(count, outcome),
                Action::Abort { epoch, cause } => self.abort(epoch, &cause),
                Action::NotifyEviction { epoch } => _ = RPC.handle().spawn(self.pair.clone().notify_eviction(epoch)),
            }
            acted = true;
        }
        acted
    }

    /// An abort may wait for the kernels of other pairs, which may need aborts of their own. So each has a thread.
    fn abort(&mut self, epoch: u64, cause: &str) {
        let pair = self.pair.clone();
        let (mine, _) = pair.statuses().expect("an epoch begins by way of the page");
        mine.causes[slot(epoch)].set(cause.as_bytes());
        let state = mem::replace(&mut self.state, State::Closed);
        self.state = State::Stopping(spawn("nccl-stop", move || {
            pair.abort();
            drop(state);
        }));
    }

    fn end(&mut self, count: u64, outcome: Outcome) {
        let result = match outcome {
            Outcome::Succeeded => Ok(()),
            Outcome::Aborted { epoch } => Err(self.abort_error(epoch)),
            Outcome::PeerLost => Err(lost(self.pair.peer)),
        };
        self.last_ended = Instant::now();
        for (_, half) in self.halves.drain(..count as usize) {
            (half.end)(result.clone());
        }
    }

    fn abort_error(&self, epoch: u64) -> Error {
        let (mine, theirs) = self.pair.statuses().expect("an epoch begins by way of the page");
        let error = abort_error([&mine.cause(epoch), &theirs.cause(epoch)]);
        tracing::debug!(%self.pair.peer, epoch, %error, "a communicator was aborted");
        error
    }
}
