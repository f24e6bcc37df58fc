//! A worker's channels, and the rounds of its loop.
//!
//! A guest that is the only one able to run makes those rounds itself while it waits. Suspending it and waking it again
//! would take as long as a small transfer does.

use std::sync::Arc;

use parking_lot::Mutex;
use rdt_core::Kind;
use rdt_core::id::{ActorId, WorkerId};
use rdt_core::message::ToCoordinator;
use rdt_core::message::peer::ToPeer;
use rdt_guest::{EventLoop, Host};

use crate::dispatcher::{Dispatcher, GuestAction, Outbox, handle_time, time_to_deadline};
use crate::executor::Executor;
use crate::ipc::channel::ShmChannel;
use crate::ipc::polling::Polling;
use crate::ipc::waker::Waker;
use crate::peers::Peers;

/// Guests wait while this much has yet to reach the coordinator, so a flood costs bounded memory.
pub(crate) const MAX_BACKLOG: usize = 4 << 20;

pub(crate) struct Channels {
    pub coordinator: ShmChannel,
    pub peers: Peers,
}

impl Outbox for Channels {
    fn send(&mut self, message: ToCoordinator) {
        self.coordinator.send(&message);
    }

    fn open_peer(&mut self, peer: WorkerId) {
        if let Err(error) = self.peers.open_peer(peer) {
            self.send(ToCoordinator::Finished(Err(Kind::Device.error(format!("cannot link to {peer}: {error}")))));
        }
    }

    fn send_to_peer(&mut self, peer: WorkerId, message: &ToPeer) {
        self.peers.send_to_peer(peer, message);
    }

    fn close_peer(&mut self, peer: WorkerId) {
        self.peers.close_peer(peer);
    }
}

impl Channels {
    /// Gives the worker all that has come.
    fn receive(&mut self, host: &Host, dispatcher: &mut Dispatcher) {
        self.coordinator.fill();
        // Peers first, so that the last words of a member that has ended well go ahead of the news of its death.
        self.peers.receive_from_peers(|peer, message| dispatcher.receive_from_peer(host, peer, message));
        while let Some(message) = self.coordinator.receive() {
            tracing::trace!(?message, "received");
            dispatcher.receive(host, message);
        }
    }

    /// Returns whether guests may go on.
    fn flush(&mut self) -> bool {
        self.coordinator.flush();
        self.coordinator.backlog() <= MAX_BACKLOG
    }
}

/// Only the worker's own thread takes the locks.
pub(crate) struct WorkerLoop {
    pub channels: Mutex<Channels>,
    pub dispatcher: Arc<Mutex<Dispatcher>>,
    pub waker: Waker,
    /// How the worker waits while its device is idle.
    pub polling: Polling,
}

impl WorkerLoop {
    /// Serves the coordinator until it says to exit.
    pub fn run(&self, executor: &mut Executor) {
        // So that its start is known to be over, even if its first call computes for long.
        self.channels.lock().send(ToCoordinator::Pong);
        let has_mail = || self.channels.lock().peers.has_mail();
        loop {
            let mut channels = self.channels.lock();
            channels.receive(&executor.host, &mut self.dispatcher.lock());
            executor.run_actions(&mut *channels);
            let has_room = channels.flush();
            drop(channels);
            if executor.exited {
                return;
            }
            let has_run = has_room && executor.run_guest(&self.waker, &has_mail);
            if !has_run {
                executor.park(&self.waker, &has_mail, self.polling, None);
            }
        }
    }
}

impl EventLoop for WorkerLoop {
    fn flush(&self, host: &Host) {
        let mut dispatcher = self.dispatcher.lock();
        if dispatcher.postponed.is_empty() {
            let mut channels = self.channels.lock();
            let for_guests = dispatcher.run_actions(host, &mut *channels);
            dispatcher.postponed.extend(for_guests);
            channels.flush();
        }
    }

    fn wait(&self, host: &Host, actor: ActorId) -> bool {
        let dispatcher = &mut *self.dispatcher.lock();
        if !dispatcher.turn.is_alone || !dispatcher.postponed.is_empty() {
            return false;
        }
        dispatcher.turn.has_waited = true;
        self.waker.stop_interrupting();
        let channels = &mut *self.channels.lock();
        let wake = GuestAction::Wake(actor);
        // A guest whose waits all end here would otherwise keep messages waiting until its tick (rule 10).
        if self.waker.take_wake() || channels.peers.has_mail() {
            channels.receive(host, dispatcher);
        }
        loop {
            handle_time(host);
            let mut is_woken = false;
            let mut next = dispatcher.run(host, channels);
            while next == Some(wake) {
                is_woken = true;
                next = dispatcher.run(host, channels);
            }
            let has_room = channels.flush();
            if next.is_some() || !has_room {
                dispatcher.postponed.extend(next.into_iter().chain(is_woken.then_some(wake)));
                return false;
            }
            if is_woken {
                return true;
            }
            let polling = dispatcher.polling(self.polling);
            if !dispatcher.poller.poll(&self.waker, &|| channels.peers.has_mail(), polling, time_to_deadline(host)) {
                dispatcher.turn.has_polled_in_vain = true;
                return false;
            }
            channels.receive(host, dispatcher);
        }
    }
}
