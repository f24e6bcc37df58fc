//! How the two ends of an `nccl` pair agree on which transfers have succeeded. NCCL tells neither of the other's state.
//!
//! Both ends number the pair's transfers from 0, in rule 1's order, and its communicators, or *epochs*, from 1. Each
//! publishes a [`Status`].
//!
//! - **Commit.** A kernel's event also fires after an abort at either end, over junk. So an end counts a transfer as
//!   finished only if it has seen no abort since the event, and the transfer succeeds once both ends have finished it.
//! - **Abort.** When either end fails, both abort. Once both have stopped, every transfer that either had begun fails
//!   at both, and the next one starts a new epoch.
//! - **Eviction** is an abort with no transfer begun.

#[cfg(test)]
mod tests;

use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::{Error, Kind};

/// What one end tells the other: through shared memory on one host, and in messages that lag between two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// How many halves it has admitted.
    pub posted: u64,
    /// The number after that of its last half whose event has fired.
    pub fired: u64,
    /// Between two hosts, the peer's `fired` as it was just before the rest of this status was read.
    pub answered: u64,
    /// The number after that of its last half that ran with no sign of an error or an abort.
    pub finished: u64,
    /// The last epoch that it has given up. The peer must be able to read this before the abort begins.
    pub aborted: u64,
    /// The last epoch of which none of its work can still run.
    pub stopped: u64,
    /// How many transfers it had begun as it gave an epoch up, by [`slot`].
    pub begun: [u64; 2],
}

impl Status {
    /// The message for a peer on another host. One is sent whenever this changes.
    pub fn answering(self, peer_fired: u64) -> Self {
        Self { answered: peer_fired, ..self }
    }
}

/// Where the facts of an epoch's abort are kept. An end may give up the next epoch before its peer has read about
/// this one, but not the one after.
pub fn slot(epoch: u64) -> usize {
    (epoch % 2) as usize
}

/// The error of the transfers that an abort has failed, from the cause that each end has given.
pub fn abort_error(causes: [&str; 2]) -> Error {
    Kind::Device.error(Vec::from_iter(causes.into_iter().filter(|cause| !cause.is_empty())).join("; "))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Succeeded,
    /// The error is [`abort_error`] of the two ends' causes for this epoch.
    Aborted {
        epoch: u64,
    },
    PeerLost,
}

/// To be carried out after [`Protocol::status`] has been published.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// Ends this many of the oldest halves.
    End { count: u64, outcome: Outcome },
    /// Publishes the cause, which may be empty, and aborts the communicator. Answer with [`Protocol::handle_stopped`].
    Abort { epoch: u64, cause: String },
    /// Has the peer call [`Protocol::handle_eviction`]. A peer that does not get this follows at its next half.
    NotifyEviction { epoch: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// It has no communicator.
    Closed,
    /// It has one, or is making one.
    Open,
    /// Work of the epoch may still run here.
    Stopping,
    /// It waits for the peer to stop too. That also keeps the error that a dying peer causes from hiding its loss.
    Stopped,
}

/// One end of a pair.
#[derive(Debug)]
pub struct Protocol {
    is_remote: bool,
    state: State,
    epoch: u64,
    status: Status,
    peer_posted: u64,
    is_peer_lost: bool,
    /// The last epoch that the peer has said it has evicted.
    evicted: u64,
    /// These count the pair's transfers that have reached each step.
    queued: u64,
    admitted: u64,
    /// Includes the one for whose sake a communicator is being made, so that a failure that lasts still ends them all.
    begun: u64,
    launched: u64,
    /// Unlike the published count, it skips the transfers that an abort has failed.
    finished: u64,
    ended: u64,
    actions: VecDeque<Action>,
}

impl Protocol {
    /// With `is_remote`, the peer is on another host.
    pub fn new(is_remote: bool) -> Self {
        Self {
            is_remote,
            state: State::Closed,
            epoch: 1,
            status: Status::default(),
            peer_posted: 0,
            is_peer_lost: false,
            evicted: 0,
            queued: 0,
            admitted: 0,
            begun: 0,
            launched: 0,
            finished: 0,
            ended: 0,
            actions: VecDeque::new(),
        }
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn status(&self) -> Status {
        self.status
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// The number of the next half to launch.
    pub fn launched(&self) -> u64 {
        self.launched
    }

    /// How many of the halves that have not ended have been launched.
    pub fn in_flight(&self) -> usize {
        (self.launched - self.ended) as usize
    }

    /// Whether the kernel of a transfer may be on the card.
    pub fn has_unfinished_launches(&self) -> bool {
        self.launched > self.finished
    }

    pub fn has_admitted_halves(&self) -> bool {
        self.admitted > self.ended
    }

    pub fn is_aborting(&self) -> bool {
        matches!(self.state, State::Stopping | State::Stopped)
    }

    /// Whether it must be told of changes on the card and in the peer's status. An idle end need not.
    pub fn needs_polling(&self) -> bool {
        self.queued > self.ended || self.evicted >= self.epoch || self.is_aborting()
    }

    /// Whether it will never do anything again.
    pub fn is_over(&self) -> bool {
        self.is_peer_lost && self.state == State::Closed
    }

    /// Whether both ends have admitted the next half. A kernel that waits for a frozen peer can hold up the whole card.
    pub fn can_launch(&self) -> bool {
        !self.is_aborting() && !self.is_peer_lost && self.status.posted.min(self.peer_posted) > self.launched
    }

    /// The worker has posted a half.
    pub fn post(&mut self) {
        self.queued += 1;
        if self.is_over() {
            self.end_before(self.queued, Outcome::PeerLost);
        }
    }

    /// The card has room for the oldest half that had none. The peer hears only of such halves.
    pub fn admit(&mut self) {
        self.admitted += 1;
    }

    /// Comes before any call to NCCL for the sake of the next half, which [`Self::can_launch`] must allow.
    pub fn begin(&mut self) {
        self.state = State::Open;
        self.begun = self.launched + 1;
    }

    /// All of the next half is on the stream.
    pub fn handle_launched(&mut self) {
        self.launched += 1;
    }

    /// The events of this many more halves have fired, and the communicator has shown no error since.
    pub fn handle_fired(&mut self, count: u64) {
        self.status.fired += count;
    }

    /// A call has failed, or the communicator has.
    pub fn handle_error(&mut self, cause: String) {
        self.abort(cause);
    }

    /// The status must have been read after the events of [`Self::handle_fired`] were.
    pub fn handle_peer_status(&mut self, peer: &Status) {
        if self.is_peer_lost {
            return;
        }
        self.peer_posted = peer.posted;
        if self.state == State::Open {
            self.finish_fired(peer);
        }
        // Even after a failure, because a peer that has ended these may never look at this status again.
        self.end_before(self.finished.min(peer.finished), Outcome::Succeeded);
        if self.state == State::Stopped && peer.stopped >= self.epoch {
            self.start_next_epoch(peer);
        }
        if peer.aborted >= self.epoch {
            self.abort(String::new());
        }
        // Not during an abort, or a peer that has yet to see an eviction would begin a half on the old communicator.
        if !self.is_aborting() {
            self.status.posted = self.admitted;
        }
    }

    /// None of the epoch's work can still run here.
    pub fn handle_stopped(&mut self) {
        self.state = State::Stopped;
        self.status.stopped = self.epoch;
        if self.is_peer_lost {
            self.close();
        }
    }

    /// Frees the communicator, unless it has a half to move.
    pub fn evict(&mut self) {
        if self.state == State::Open && !self.has_admitted_halves() {
            self.abort(String::new());
            self.actions.push_back(Action::NotifyEviction { epoch: self.epoch });
        }
    }

    pub fn handle_eviction(&mut self, epoch: u64) {
        self.evicted = self.evicted.max(epoch);
    }

    /// The peer's process is gone for certain.
    pub fn handle_peer_loss(&mut self) {
        self.is_peer_lost = true;
        match self.state {
            State::Open => self.abort(String::new()),
            State::Stopping => {}
            State::Closed | State::Stopped => self.close(),
        }
    }

    fn finish_fired(&mut self, peer: &Status) {
        // A status from another host lags, so its silence about an abort covers only the events that it answers.
        let covered = if self.is_remote { peer.answered } else { self.status.fired };
        if covered > self.finished && peer.aborted < self.epoch {
            self.finished = covered;
            self.status.finished = covered;
        }
    }

    fn abort(&mut self, cause: String) {
        if self.is_aborting() {
            return;
        }
        self.state = State::Stopping;
        self.status.begun[slot(self.epoch)] = self.begun;
        self.status.aborted = self.epoch;
        self.actions.push_back(Action::Abort { epoch: self.epoch, cause });
    }

    fn start_next_epoch(&mut self, peer: &Status) {
        let resume = self.begun.max(peer.begun[slot(self.epoch)]);
        self.end_before(resume, Outcome::Aborted { epoch: self.epoch });
        self.begun = resume;
        self.finished = resume;
        self.status.fired = resume;
        self.state = State::Closed;
        self.epoch += 1;
    }

    fn close(&mut self) {
        self.state = State::Closed;
        self.end_before(self.queued, Outcome::PeerLost);
    }

    fn end_before(&mut self, number: u64, outcome: Outcome) {
        if number > self.ended {
            self.actions.push_back(Action::End { count: number - self.ended, outcome });
            self.ended = number;
            self.launched = self.launched.max(number);
        }
    }
}
