//! The idle agents of one role. A transfer has one to itself, so that it can destroy it and harm no other.
//! There are as many as there have been transfers at once, however many peers there are.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use rdt_core::Result;
use rdt_core::id::WorkerId;

use super::agent::Agent;
use super::settings::{Role, Setup};

/// An agent keeps its connections to inboxes that were given up, so one with this many for each peer is replaced.
const MOST_CONNECTIONS: usize = 8;

pub(super) struct Lease {
    pub agent: Agent,
    /// Those that it is connected to.
    peers: BTreeSet<WorkerId>,
}

pub(super) struct Agents {
    role: Role,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    idle: Vec<Lease>,
    dead: BTreeSet<WorkerId>,
}

impl Agents {
    pub fn new(role: Role) -> Self {
        Self { role, state: Mutex::default() }
    }

    pub fn take(&self, peer: WorkerId, setup: &Setup) -> Result<Lease> {
        let found = {
            let idle = &mut self.state.lock().idle;
            idle.iter().rposition(|it| it.peers.contains(&peer)).map(|at| idle.remove(at)).or_else(|| idle.pop())
        };
        let mut lease = match found {
            Some(lease) => lease,
            None => Lease { agent: Agent::start(self.role, setup)?, peers: BTreeSet::new() },
        };
        lease.agent.enter()?;
        if lease.peers.insert(peer) {
            super::require_descriptors(0)?;
        }
        Ok(lease)
    }

    pub fn give_back(&self, lease: Lease) {
        let mut state = self.state.lock();
        if lease.peers.is_disjoint(&state.dead) && lease.agent.connections() <= MOST_CONNECTIONS * lease.peers.len() {
            state.idle.push(lease);
        }
    }

    /// Destroys those that know the peer. Closing one connection would take further calls on an idle agent.
    pub fn forget(&self, peer: WorkerId) {
        let mut state = self.state.lock();
        state.dead.insert(peer);
        let dropped = Vec::from_iter(state.idle.extract_if(.., |lease| lease.peers.contains(&peer)));
        drop(state);
        drop(dropped);
    }
}
