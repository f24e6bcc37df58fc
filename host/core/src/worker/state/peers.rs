//! The other workers: which of them can be reached, and the messages that go straight to them.

use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
use alloc::vec::Vec;

use crate::Error;
use crate::id::WorkerId;
use crate::message::Death;
use crate::message::peer::ToPeer;
use crate::worker::Action;
use crate::worker::context::Context;

#[derive(Debug, Default)]
pub struct Peers {
    /// Those that are stalled or lost, and the error that their transfers get.
    unreachable: BTreeMap<WorkerId, Error>,
    lost: BTreeSet<WorkerId>,
    /// How many messages have gone to each, and come from it.
    exchanged: BTreeMap<WorkerId, [u64; 2]>,
    /// Messages from this worker to itself.
    loopback: VecDeque<ToPeer>,
    stop: Option<Stop>,
}

/// The end of the run, of which each peer must hear ahead of its consequences.
#[derive(Debug)]
struct Stop {
    explain: bool,
    told: BTreeSet<WorkerId>,
}

impl Peers {
    pub fn why_unreachable(&self, peer: WorkerId) -> Option<&Error> {
        self.unreachable.get(&peer)
    }

    pub fn suspect(&mut self, peer: WorkerId, cause: Error) {
        self.unreachable.insert(peer, cause);
    }

    pub fn resume(&mut self, peer: WorkerId) {
        self.unreachable.remove(&peer);
    }

    /// Nothing more goes to it, and what it had still to say is dropped.
    pub fn lose(&mut self, peer: WorkerId) {
        self.lost.insert(peer);
        self.exchanged.remove(&peer);
    }

    /// Returns whether the end of the run is news.
    pub fn note_stop(&mut self, explain: bool) -> bool {
        if self.stop.is_some() {
            return false;
        }
        self.stop = Some(Stop { explain, told: BTreeSet::new() });
        true
    }

    pub fn send_to_self(&mut self, message: ToPeer) {
        self.loopback.push_back(message);
    }

    /// Counts a message that the caller must send, unless this returns false because the peer is lost. `deaths` gives
    /// those that the peer has yet to hear of, which go first.
    pub fn prepare_send(&mut self, peer: WorkerId, deaths: impl FnOnce() -> Vec<Death>, cx: &mut Context) -> bool {
        if self.lost.contains(&peer) {
            return false;
        }
        let deaths = deaths();
        if !deaths.is_empty() {
            self.push(peer, ToPeer::Deaths(deaths), cx);
        }
        if let Some(Stop { explain, told }) = &mut self.stop
            && told.insert(peer)
        {
            let stop = ToPeer::Stop { explain: *explain };
            self.push(peer, stop, cx);
        }
        self.exchanged.entry(peer).or_default()[0] += 1;
        true
    }

    fn push(&mut self, peer: WorkerId, message: ToPeer, cx: &mut Context) {
        self.exchanged.entry(peer).or_default()[0] += 1;
        cx.push(Action::SendToPeer(peer, message));
    }

    /// Counts a message from a peer. Returns false if it is to be dropped.
    pub fn accept(&mut self, peer: WorkerId) -> bool {
        if self.lost.contains(&peer) {
            return false;
        }
        self.exchanged.entry(peer).or_default()[1] += 1;
        true
    }

    pub fn next_loopback(&mut self) -> Option<ToPeer> {
        self.loopback.pop_front()
    }

    pub fn exchanged(&self) -> Vec<(WorkerId, [u64; 2])> {
        self.exchanged.iter().map(|(&peer, &counts)| (peer, counts)).collect()
    }
}
