//! Carries out a worker's actions on its device and its channels, and feeds it the time and its completions.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdt_core::id::{ActorId, WorkerId};
use rdt_core::message::peer::{EagerBytes, ToPeer};
use rdt_core::message::{ToCoordinator, ToWorker};
use rdt_core::report::Notice;
use rdt_core::work::{Memory, Region};
use rdt_core::worker::{Action, Handle};
use rdt_core::{Kind, Result};
use rdt_guest::{Host, PoolAccess, PoolSlab};
use rdt_transport::{Engine, EngineEvent};

use crate::ipc::polling::{Poller, Polling};

/// Where a worker's messages go.
pub(crate) trait Outbox {
    fn send(&mut self, message: ToCoordinator);

    fn open_peer(&mut self, _peer: WorkerId) {}

    fn send_to_peer(&mut self, _peer: WorkerId, _message: &ToPeer) {}

    fn close_peer(&mut self, _peer: WorkerId) {}
}

/// The actions that can be carried out only while no guest runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum GuestAction {
    Enter(ActorId, Handle),
    Wake(ActorId),
    Destroy(ActorId),
    Exit,
}

/// What the running guest may do with the thread, and has done.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TurnState {
    /// No other guest could run, so it may wait in place.
    pub is_alone: bool,
    pub has_waited: bool,
    /// It has polled for as long as the process should, and nothing has come.
    pub has_polled_in_vain: bool,
}

type OpenEngine = Box<dyn Fn() -> Result<Engine> + Send>;

#[derive(Default)]
pub(crate) struct Dispatcher {
    engine: Option<Engine>,
    /// Most drivers touch no tensor, so theirs is opened for its first work.
    open_engine: Option<OpenEngine>,
    /// Those that came up while a guest ran. All later actions wait behind them.
    pub postponed: VecDeque<GuestAction>,
    pub poller: Poller,
    pub turn: TurnState,
    /// Something has happened since the process last parked.
    pub is_dirty: bool,
    /// A guest has been interrupted since the journal was last flushed.
    pub is_journal_due: bool,
}

impl Dispatcher {
    pub fn new(engine: Engine) -> Self {
        Self { engine: Some(engine), is_dirty: true, ..Self::default() }
    }

    pub fn of_driver(open_engine: OpenEngine) -> Self {
        Self { open_engine: Some(open_engine), is_dirty: true, ..Self::default() }
    }

    pub fn receive(&mut self, host: &Host, message: ToWorker) {
        self.is_dirty |= !matches!(message, ToWorker::Ping);
        host.worker.lock().handle_message(message);
    }

    pub fn receive_from_peer(&mut self, host: &Host, peer: WorkerId, message: ToPeer) {
        self.is_dirty = true;
        host.worker.lock().handle_peer_message(peer, message);
    }

    /// Carries out actions, and takes in the device's events, up to an action that the caller must carry out.
    pub fn run(&mut self, host: &Host, outbox: &mut impl Outbox) -> Option<GuestAction> {
        loop {
            if let Some(action) = self.run_actions(host, outbox) {
                return Some(action);
            }
            match self.engine.as_mut().and_then(Engine::poll) {
                Some(EngineEvent::Path(transport, peer, path)) => host.worker.lock().handle_path(transport, peer, path),
                Some(EngineEvent::Failed(error)) => outbox.send(ToCoordinator::Finished(Err(error))),
                Some(EngineEvent::Ended(id, result)) => {
                    self.is_dirty = true;
                    host.trace(|journal, now| journal.finish(now, id.0, result.is_ok()));
                    host.worker.lock().handle_completion(id, result);
                }
                None => {
                    flush_journal(host, outbox, std::mem::take(&mut self.is_journal_due));
                    return None;
                }
            }
        }
    }

    /// The same without the device's events.
    pub fn run_actions(&mut self, host: &Host, outbox: &mut impl Outbox) -> Option<GuestAction> {
        loop {
            let action = host.worker.lock().poll_action()?;
            match (action, &mut self.engine) {
                (Action::Enter(actor, call), _) => return Some(GuestAction::Enter(actor, call)),
                (Action::Wake(actor), _) => return Some(GuestAction::Wake(actor)),
                (Action::Destroy(actor), _) => return Some(GuestAction::Destroy(actor)),
                (Action::Exit, _) => return Some(GuestAction::Exit),
                (Action::Send(message), _) => {
                    flush_journal(host, outbox, true);
                    outbox.send(message);
                }
                (Action::OpenLink(peer), _) => outbox.open_peer(peer),
                (Action::SendToPeer(peer, message), _) => outbox.send_to_peer(peer, &message),
                (Action::SendEagerly { peer, mut message, gathers, .. }, engine) => {
                    match worker_engine(engine).gather(&gathers) {
                        Ok(bytes) => {
                            message.attach(EagerBytes(bytes));
                            outbox.send_to_peer(peer, &message);
                        }
                        Err(error) => outbox.send(ToCoordinator::Finished(Err(error))),
                    }
                }
                (Action::Land(stream, id, transfer, bytes), engine) => {
                    if let Err(error) = worker_engine(engine).scatter(&transfer, &bytes.0) {
                        outbox.send(ToCoordinator::Finished(Err(error)));
                    }
                    host.trace_landing(stream, id, transfer);
                }
                (Action::CloseLink(peer), _) => outbox.close_peer(peer),
                (Action::Close(stream), Some(engine)) => engine.close(stream),
                (Action::Abort(id), Some(engine)) => engine.abort(id),
                (Action::CloseCommunicator(communicator), engine) => {
                    worker_engine(engine).close_communicator(communicator)
                }
                (Action::SkipBusyTime, Some(engine)) => engine.skip_busy_time(),
                (Action::Close(_) | Action::Abort(_) | Action::SkipBusyTime, None) | (Action::Note(_), _) => {}
                (Action::Submit(stream, id, work), Some(engine)) => {
                    host.trace_work(stream, id, &work);
                    engine.submit(stream, id, *work);
                }
                (Action::Submit(stream, id, work), unopened) => {
                    match self.open_engine.as_ref().expect("only the driver starts with no engine")() {
                        Ok(engine) => {
                            host.trace_work(stream, id, &work);
                            unopened.insert(engine).submit(stream, id, *work);
                        }
                        Err(error) => host.worker.lock().handle_completion(id, Err(error)),
                    }
                }
                (Action::SubmitBehind { leader, stream, id, work }, engine) => {
                    host.trace_work(stream, id, &work);
                    worker_engine(engine).submit_behind(leader, stream, id, *work);
                }
            }
        }
    }

    /// How to wait for the next message, given how an idle process does.
    pub fn polling(&self, idle: Polling) -> Polling {
        match self.engine.as_ref().filter(|engine| engine.is_busy()) {
            Some(engine) if engine.copies_with_cores() => Polling::Off,
            Some(_) if idle == Polling::Long => idle,
            Some(_) => Polling::Yield,
            None => idle,
        }
    }
}

/// The engine's pools, as the running guest can reach them.
pub(crate) struct Pools(pub Arc<Mutex<Dispatcher>>);

impl Pools {
    fn with_engine<T>(&self, call: impl FnOnce(&mut Engine) -> Result<T>) -> Result<T> {
        self.0.lock().engine.as_mut().map_or_else(|| Err(Kind::Invalid.error("the pool has no memory yet")), call)
    }
}

impl PoolAccess for Pools {
    fn slab(&self, memory: Memory, offset: u64) -> Result<PoolSlab> {
        let (capacity, len, descriptor) = self.with_engine(|engine| engine.export(memory, offset))?;
        Ok(PoolSlab { capacity, len, descriptor })
    }

    fn checksum(&self, region: &Region) -> Result<u64> {
        self.with_engine(|engine| engine.checksum(region))
    }
}

fn worker_engine(engine: &mut Option<Engine>) -> &mut Engine {
    engine.as_mut().expect("the driver has no plan, manual stream or GPU")
}

/// Tells the worker the time, if it has a timer.
pub(crate) fn handle_time(host: &Host) {
    let mut worker = host.worker.lock();
    if worker.next_deadline().is_some() {
        worker.handle_time((host.clock)());
    }
}

/// How long it is until the worker's next timer.
pub(crate) fn time_to_deadline(host: &Host) -> Option<Duration> {
    let deadline = host.worker.lock().next_deadline()?;
    Some(Duration::from_nanos(deadline.saturating_sub((host.clock)())))
}

/// Sends the journal if it is full, or if `force` is set. It goes ahead of each message, so that a recording has the
/// steps behind all that the coordinator has heard.
fn flush_journal(host: &Host, outbox: &mut impl Outbox, force: bool) {
    host.trace_memory();
    let Some(journal) = &host.journal else { return };
    let mut journal = journal.lock();
    let entries = if force || journal.is_full() { journal.take() } else { None };
    drop(journal);
    if let Some(entries) = entries {
        outbox.send(ToCoordinator::Notice(Notice::Journal(entries.into())));
    }
}
