//! One end of a pair: its halves, and the life of its communicators. Nothing here blocks.
//!
//! A transfer succeeds once both ends have put on the status page that they finished it. When either end fails, both
//! abort, every transfer that either had begun fails at both, and the next one starts a new communicator. An eviction
//! is the same with no transfer begun.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rdt_core::{Kind, Result};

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
    state: State,
    epoch: u64,
    /// Those that have not ended, each with its place among all of this worker's.
    halves: VecDeque<(u64, Half)>,
    /// These count the pair's transfers. The first of `halves` is number `ended`.
    ended: u64,
    finished: u64,
    launched: u64,
    admitted: u64,
    /// Includes the one for whose sake a communicator is being made, so that a failure that lasts still ends them all.
    begun: u64,
    /// The peer's last heartbeat, and when it was first seen.
    heard: (u64, Instant),
    last_ended: Instant,
    /// The last epoch that the peer has said it has evicted.
    evicted: u64,
    /// The length of NCCL's log as the communicator began to connect.
    log_start: u64,
}

impl Driver {
    pub fn new(pair: Arc<Pair>) -> Self {
        RPC.handle().spawn(pair.clone().fetch_page());
        Self {
            pair,
            state: State::Closed,
            epoch: 1,
            halves: VecDeque::new(),
            ended: 0,
            finished: 0,
            launched: 0,
            admitted: 0,
            begun: 0,
            heard: (0, Instant::now()),
            last_ended: Instant::now(),
            evicted: 0,
            log_start: 0,
        }
    }

    pub fn push(&mut self, turn: u64, half: Half) {
        if self.halves.is_empty() {
            self.heard.1 = Instant::now();
        }
        self.halves.push_back((turn, half));
    }

    pub fn needs_polling(&self) -> bool {
        let is_closing = self.evicted >= self.epoch || matches!(self.state, State::Stopping(_));
        !self.halves.is_empty() || self.pair.is_lost() || is_closing
    }

    /// Whether it will never do anything again.
    pub fn is_over(&self) -> bool {
        self.pair.is_lost() && self.halves.is_empty() && matches!(self.state, State::Closed)
    }

    /// The turn of its next half to launch, unless the peer is lost.
    pub fn turn(&self) -> Option<u64> {
        let (turn, _) = self.halves.get((self.launched - self.ended) as usize)?;
        (!self.pair.is_lost()).then_some(*turn)
    }

    /// Whether the peer seems frozen, or is lost.
    pub fn is_silent(&self) -> bool {
        self.heard.1.elapsed() >= SILENCE || self.pair.is_lost()
    }

    fn phase(&self) -> Option<Phase> {
        if let State::Open(_, phase) = self.state { Some(phase) } else { None }
    }

    pub fn has_admitted_halves(&self) -> bool {
        self.admitted > self.ended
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
        self.admitted += 1;
    }

    /// For how long its communicator has had nothing to do. Only such a one can be evicted.
    pub fn idle_for(&self) -> Option<Duration> {
        let is_idle = self.phase() == Some(Phase::Running) && !self.has_admitted_halves();
        is_idle.then(|| self.last_ended.elapsed())
    }

    pub fn evict(&mut self) {
        let pair = self.pair.clone();
        let (mine, _) = pair.page.get().expect("a communicator is made by way of the board").statuses();
        self.give_up(mine, "");
        RPC.handle().spawn(pair.clone().notify_eviction(self.epoch));
    }

    pub fn note_eviction(&mut self, epoch: u64) {
        self.evicted = self.evicted.max(epoch);
    }

    /// Whether a communicator's memory is on its way back.
    pub fn is_freeing(&self) -> bool {
        matches!(&self.state, State::Stopping(stop) if !stop.is_finished())
    }

    /// Whether it has begun to put something on the card that it must now finish, whoever's turn it is.
    pub fn is_midway(&self) -> bool {
        let State::Open(launcher, phase) = &self.state else { return false };
        let has_expedited = self.pair.page.get().is_some_and(|page| page.statuses().0.expedited.get() > self.launched);
        *phase == Phase::Connecting || launcher.is_midway() || has_expedited
    }

    pub fn takes_a_slot(&self) -> bool {
        self.is_midway() || matches!(&self.state, State::Open(launcher, _) if launcher.is_live())
    }

    /// Whether the kernel of a transfer may be on the card.
    pub fn is_transferring(&self) -> bool {
        self.launched > self.finished || matches!(&self.state, State::Open(launcher, _) if launcher.is_midway())
    }

    /// Whether the peer has asked for its next launch out of turn.
    pub fn is_awaited(&self) -> bool {
        let Some((_, theirs)) = self.pair.page.get().map(|page| page.statuses()) else { return false };
        theirs.expedited.get() > self.launched
            || self.phase() == Some(Phase::Joined) && theirs.waiting.get() == self.epoch
    }

    /// Takes in what the card and the peer have done, and goes on with the part of a setup that launches nothing.
    /// Says whether anything has moved.
    pub fn poll(&mut self, paths: &mut Paths) -> bool {
        let (pair, ended) = (self.pair.clone(), self.ended);
        if pair.is_lost() {
            match &self.state {
                State::Closed => self.end_before(self.ended + self.halves.len() as u64, &Err(lost(pair.peer))),
                State::Stopping(stop) if stop.is_finished() => self.state = State::Closed,
                State::Stopping(_) => {}
                _ => self.stop(),
            }
            return self.ended > ended;
        }
        let Some((mine, theirs)) = pair.page.get().map(|page| page.statuses()) else { return false };
        mine.heartbeat.set(mine.heartbeat.get() + 1);
        if let State::Stopping(_) = self.state {
            // NCCL's warnings say why.
            paths.read();
        } else {
            // Not sooner, or a peer that has yet to see an eviction would begin a half on the old communicator.
            mine.posted.set(self.admitted);
        }
        if theirs.heartbeat.get() != self.heard.0 {
            self.heard = (theirs.heartbeat.get(), Instant::now());
        }
        if let Err(error) = self.collect(mine, theirs) {
            self.give_up(mine, &pair.describe(&error));
        }
        // Even after a failure, because a peer that has ended these may never look at the status page again.
        self.end_before(self.finished.min(theirs.finished.get()), &Ok(()));
        self.recover(mine, theirs);
        let moved = self.attempt(|driver, mine, theirs| driver.set_up(mine, theirs, paths));
        pair.publish(true);
        moved || self.ended > ended
    }

    /// As [`Self::launch`], for the pair whose turn it is. With `overtakes`, that is only because a peer is silent.
    /// With `is_quiet`, the card has no transfer on it.
    pub fn launch_in_turn(&mut self, overtakes: bool, is_quiet: bool, paths: &mut Paths) -> bool {
        self.attempt(|driver, mine, theirs| {
            if overtakes && driver.phase() >= Some(Phase::Joined) {
                mine.expedited.set(driver.launched + 1);
            } else if is_quiet && driver.phase() == Some(Phase::Connecting) {
                mine.waiting.set(driver.epoch);
            }
            driver.issue(theirs, paths)
        })
    }

    /// Takes a step towards launching its next half. Says whether it could.
    pub fn launch(&mut self, paths: &mut Paths) -> bool {
        self.attempt(|driver, _, theirs| driver.issue(theirs, paths))
    }

    /// Takes a step for the sake of the next half, if both ends have admitted it: a kernel that waits for a frozen
    /// peer can hold up the whole card.
    fn attempt(&mut self, step: impl FnOnce(&mut Self, &SharedStatus, &SharedStatus) -> Result<bool>) -> bool {
        let pair = self.pair.clone();
        let Some((mine, theirs)) = pair.page.get().map(|page| page.statuses()) else { return false };
        if mine.posted.get().min(theirs.posted.get()) <= self.launched {
            return false;
        }
        step(self, mine, theirs).unwrap_or_else(|error| {
            self.give_up(mine, &pair.describe(&error));
            true
        })
    }

    fn set_up(&mut self, mine: &SharedStatus, theirs: &SharedStatus, paths: &mut Paths) -> Result<bool> {
        let pair = &*self.pair;
        match &mut self.state {
            State::Closed if !OPENING.load(Ordering::Relaxed) => {
                let card = pair.card.clone();
                self.begun = self.launched + 1;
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
                mine.id_epoch.set(self.epoch);
                pair.join(&id)?;
                *phase = Phase::Joining;
            }
            State::Open(_, phase @ Phase::Naming) if theirs.id_epoch.get() == self.epoch => {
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
                self.begun = self.launched + 1;
                match launcher.launch(pair, &self.halves[(self.launched - self.ended) as usize].1)? {
                    Launch::Waiting => return Ok(false),
                    Launch::Moved => {}
                    Launch::Done => self.launched += 1,
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// An event also fires after an error, or an abort at either end, so those are looked for after it.
    fn collect(&mut self, mine: &SharedStatus, theirs: &SharedStatus) -> Result<()> {
        let State::Open(launcher, Phase::Running) = &mut self.state else { return Ok(()) };
        let fired = launcher.fired()?;
        self.pair.with(Communicator::is_ready)?;
        mine.fired.set(mine.fired.get() + fired);
        // A mirror lags, so it must have answered what fired before its silence about an abort means anything.
        let sure = if self.pair.is_remote() { theirs.answered.get() } else { mine.fired.get() };
        if sure > self.finished && theirs.broken.get() < self.epoch {
            self.finished = sure;
            mine.finished.set(self.finished);
        }
        Ok(())
    }

    /// Follows a peer that has given up, and starts afresh when both have stopped.
    ///
    /// Waiting for the peer also keeps the error that a dying peer causes from hiding its loss.
    fn recover(&mut self, mine: &SharedStatus, theirs: &SharedStatus) {
        match &self.state {
            State::Stopping(stop) if stop.is_finished() => mine.stopped.set(self.epoch),
            State::Stopping(_) => return,
            _ if theirs.broken.get() >= self.epoch => return self.give_up(mine, ""),
            _ => return,
        }
        if theirs.stopped.get() >= self.epoch {
            let verdicts = [mine, theirs].map(|status| status.verdict(self.epoch));
            let causes = verdicts.map(|it| String::from_utf8_lossy(&it.cause.get()).trim_end_matches('\0').to_owned());
            let cause = Vec::from_iter(causes.into_iter().filter(|cause| !cause.is_empty())).join("; ");
            let resume = verdicts[0].begun.get().max(verdicts[1].begun.get());
            tracing::debug!(%self.pair.peer, self.epoch, cause, "a communicator was aborted");
            self.end_before(resume, &Err(Kind::Device.error(cause)));
            (self.finished, self.launched, self.begun) = (resume, resume, resume);
            mine.fired.set(resume);
            (self.state, self.epoch) = (State::Closed, self.epoch + 1);
        }
    }

    fn give_up(&mut self, mine: &SharedStatus, cause: &str) {
        let verdict = mine.verdict(self.epoch);
        verdict.begun.set(self.begun);
        verdict.cause.set(cause.as_bytes());
        mine.broken.set(self.epoch);
        self.stop();
    }

    /// An abort may wait for the kernels of other pairs, which may need aborts of their own. So each has a thread.
    fn stop(&mut self) {
        let (pair, state) = (self.pair.clone(), mem::replace(&mut self.state, State::Closed));
        self.state = State::Stopping(spawn("nccl-stop", move || {
            pair.abort();
            drop(state);
        }));
    }

    fn end_before(&mut self, number: u64, result: &Result<()>) {
        while self.ended < number {
            let (_, half) = self.halves.pop_front().expect("a transfer begins only when both ends have their halves");
            self.ended += 1;
            self.last_ended = Instant::now();
            (half.end)(result.clone());
        }
        self.launched = self.launched.max(self.ended);
    }
}
