//! What happens to the transfers of a `tcp` connection when it breaks, and how it is made again.
//!
//! A pair has a connection for each direction and [`Class`], and each end has a [`Queue`] for it. Both ends queue the
//! same transfers, so both number them alike. A transfer is never repeated: one that has left a queue has been
//! *passed*, however it ended. The receiver makes the connection. The two then compare their counts, go on from the
//! greater, and fail the transfers before that.

#[cfg(test)]
mod tests;

use alloc::collections::VecDeque;
use alloc::format;

use super::{Side, lost};
use crate::id::WorkerId;
use crate::{Error, Kind};

/// A listener drops a caller that is slow to speak, as one is that was frozen at that moment. So a dropped call is
/// repeated this many times before it fails any transfer.
const MOST_REDIALS: u32 = 3;
/// The run fails after more failures in a row than this, unless they say that the peer is gone.
const MOST_FAILURES: u32 = 20;

/// Both ends know a transfer's size, so they agree on its class. A transfer waits only behind those of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Class {
    Small,
    Medium,
    Large,
}

impl Class {
    pub const ALL: [Self; 3] = [Self::Small, Self::Medium, Self::Large];
    pub const MOST_SMALL: u64 = 128 << 10;
    pub const MOST_MEDIUM: u64 = 8 << 20;

    pub fn of(bytes: u64) -> Self {
        match bytes {
            0..=Self::MOST_SMALL => Self::Small,
            _ if bytes <= Self::MOST_MEDIUM => Self::Medium,
            _ => Self::Large,
        }
    }
}

/// `H` is a half of a transfer, in whatever form the caller keeps it.
#[derive(Debug, PartialEq, Eq)]
pub enum Action<H> {
    /// Calls the sender with this count, after a pause if `pauses`. Answer with [`Queue::handle_connected`],
    /// [`Queue::handle_dropped_call`] or [`Queue::handle_connect_failure`].
    Connect {
        passed: u64,
        pauses: bool,
    },
    /// Sends or receives the half, and ends it. Answer with [`Queue::handle_moved`] or [`Queue::handle_break`].
    Move(H),
    Fail(H, Error),
    /// The sender cannot be told that its transfers have failed here, and would wait for ever (rule 7).
    FailRun(Error),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// A sender waits for the receiver's next call.
    Listening,
    /// A receiver calls even with nothing queued, because only a call tells the sender which transfers have failed.
    Disconnected {
        pauses: bool,
    },
    Connecting,
    Connected,
    Moving,
    PeerLost,
}

/// One end of one connection.
#[derive(Debug)]
pub struct Queue<H> {
    peer: WorkerId,
    side: Side,
    state: State,
    halves: VecDeque<H>,
    /// How many have left `halves`.
    passed: u64,
    /// The number of the connection's first transfer.
    first: u64,
    /// The halves before this number have waited for a connection that could not be made.
    refused: Option<(u64, Error)>,
    redials: u32,
    failures: u32,
    run_failure: Option<Error>,
}

impl<H> Queue<H> {
    pub fn new(peer: WorkerId, side: Side) -> Self {
        Self {
            peer,
            side,
            state: Self::disconnected(side),
            halves: VecDeque::new(),
            passed: 0,
            first: 0,
            refused: None,
            redials: 0,
            failures: 0,
            run_failure: None,
        }
    }

    fn disconnected(side: Side) -> State {
        match side {
            Side::Send => State::Listening,
            Side::Receive => State::Disconnected { pauses: false },
        }
    }

    pub fn is_peer_lost(&self) -> bool {
        self.state == State::PeerLost
    }

    pub fn post(&mut self, half: H) {
        self.halves.push_back(half);
    }

    pub fn poll_action(&mut self) -> Option<Action<H>> {
        if let Some((end, error)) = &self.refused
            && self.passed < *end
        {
            let error = error.clone();
            return Some(Action::Fail(self.pass()?, error));
        }
        if let Some(error) = self.run_failure.take() {
            return Some(Action::FailRun(error));
        }
        match self.state {
            State::Listening | State::Connecting | State::Moving => None,
            State::Disconnected { pauses } => {
                self.state = State::Connecting;
                Some(Action::Connect { passed: self.passed, pauses })
            }
            State::Connected if self.passed < self.first => {
                let half = self.pass()?;
                let message = format!("it was cut off from {} before it could end", self.peer);
                Some(Action::Fail(half, Kind::Device.error(message)))
            }
            State::Connected => {
                let half = self.pass()?;
                self.state = State::Moving;
                Some(Action::Move(half))
            }
            State::PeerLost => Some(Action::Fail(self.pass()?, lost(self.peer))),
        }
    }

    /// The receiver has called with its count, so it has given up any earlier connection. The caller must have closed
    /// that one, and failed the half that was on it. Gives the answer: the number of the first transfer.
    pub fn handle_call(&mut self, peer_passed: u64) -> u64 {
        let first = self.passed.max(peer_passed);
        self.handle_connected(first);
        first
    }

    pub fn handle_connected(&mut self, first: u64) {
        self.first = first;
        self.redials = 0;
        self.failures = 0;
        self.enter(State::Connected);
    }

    /// The sender's port was found, and the call to it has failed at once.
    pub fn handle_dropped_call(&mut self, error: Error) {
        if self.redials == MOST_REDIALS {
            return self.handle_connect_failure(error);
        }
        self.redials += 1;
        self.enter(State::Disconnected { pauses: false });
    }

    pub fn handle_connect_failure(&mut self, error: Error) {
        self.redials = 0;
        // If the peer is gone, the coordinator will say so.
        if !error.is(Kind::PeerLost) {
            self.failures += 1;
        }
        if self.failures > MOST_FAILURES {
            self.failures = 0;
            self.run_failure = Some(error.clone());
        }
        self.refused = Some((self.passed + self.halves.len() as u64, error));
        self.enter(State::Disconnected { pauses: true });
    }

    /// A half has ended, well or not, and the connection is at the start of the next.
    pub fn handle_moved(&mut self) {
        self.enter(State::Connected);
    }

    /// The connection has broken. A half that was on it has failed.
    pub fn handle_break(&mut self) {
        self.enter(Self::disconnected(self.side));
    }

    /// The peer's process is gone for certain. The caller closes the connection, and fails the half that is on it.
    pub fn handle_peer_loss(&mut self) {
        self.state = State::PeerLost;
    }

    fn enter(&mut self, state: State) {
        if !self.is_peer_lost() {
            self.state = state;
        }
    }

    fn pass(&mut self) -> Option<H> {
        let half = self.halves.pop_front()?;
        self.passed += 1;
        Some(half)
    }
}
