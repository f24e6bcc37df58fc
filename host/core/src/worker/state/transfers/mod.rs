//! Every movement of bytes from one worker's pool to another's, whatever asked for it.
//!
//! The receiver owns a transfer, and takes it through these stages under one id:
//!
//! ```text
//! Waiting --> AwaitingSource --> AwaitingOrder --> Running --> Serving (if others want its copy) --> closed
//!             (if relayed)       (if two-sided)       |    `-> Casting (if it has formulas) -------> closed
//!    ^------------------------------------------------' (if its relay fails)
//! ```
//!
//! A front end makes the targets safe to write, [opens](Transfers::open) a transfer, and is told of its end as the
//! [`Owner`]. The other worker takes part only in a two-sided one, whose send it keeps here too.

mod losses;
mod relays;
mod turns;

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;

use relays::Relaying;
use turns::Turns;
pub use turns::{Orderer, Posting};

use crate::fabric::Fabric;
use crate::id::{IdSource, LaunchId, OpId, StreamKey, TransferId, WorkId, WorkerId};
use crate::id_map::IdMap;
use crate::message::{ChunkRequest, Source, ToCoordinator};
use crate::numeric::Formulas;
use crate::trace::Probe;
use crate::work::{StreamId, Transfer, TransportId, Work};
use crate::worker::Action;
use crate::worker::context::Context;
use crate::{Error, Result};

/// The front end that is told of a transfer's end.
#[derive(Clone, Copy, Debug)]
pub enum Owner {
    Fetch(OpId),
    /// The receive or remote read at the head of this manual stream.
    Stream(StreamKey),
    /// A peer's write into exposed memory.
    RemoteWrite,
    /// With its position in the launch's program. If the pair orders it, the launch asks for that.
    Launch(LaunchId, u32),
}

/// What a front end asks for.
pub struct NewTransfer {
    pub owner: Owner,
    pub source: Source,
    pub transfer: Transfer,
    /// The stream on which a one-sided read is to run.
    pub stream: StreamId,
    /// With this, another receiver of the same bytes may serve it in the source's place.
    pub relay_request: Option<ChunkRequest>,
    /// An actor's copy of its own object is no traffic.
    pub is_traffic: bool,
    pub cast: Option<Cast>,
}

/// What makes a transfer more than a copy.
#[derive(Debug)]
pub struct Cast {
    /// It only maps its source.
    pub borrows: bool,
    /// They run once the source has landed or been mapped. A launch has none here, and runs its own.
    pub formulas: Option<Arc<Formulas>>,
}

#[derive(Debug)]
enum Stage {
    /// For the work that is queued on its targets (rule 3).
    Waiting(Transfer),
    /// For the coordinator to choose between its source and a relay.
    AwaitingSource(Transfer),
    /// To be given its place in the pair's order (rule 1).
    AwaitingOrder(Transfer),
    /// On the device.
    Running,
    /// Its formulas are on the device.
    Casting,
    /// Its bytes have landed, and it stays open so that nobody changes them while other receivers read them. The uses
    /// are the coordinator's one, and one for each send.
    Serving { uses: u64 },
}

/// A transfer at its receiver.
#[derive(Debug)]
struct Incoming {
    owner: Owner,
    stage: Stage,
    /// What stands for it among the device's work, at any stage.
    work: WorkId,
    stream: StreamId,
    /// These three are a relay's, while it has one.
    source: Source,
    peer: WorkerId,
    transport: TransportId,
    bytes: u64,
    is_traffic: bool,
    /// The chunks of a fetch count as one transfer.
    is_counted: bool,
    relaying: Relaying,
    cast: Option<Cast>,
    /// Its owner wants the bytes no more.
    is_abandoned: bool,
    /// The device has been told to stop it.
    is_aborted: bool,
    /// Its peer was lost, so whatever the device says tells nothing of the bytes (rule 3).
    loss: Option<Error>,
}

/// Reserved work that the caller must hand to the device.
#[derive(Debug)]
#[must_use]
pub struct Submission {
    pub stream: StreamId,
    pub id: WorkId,
    pub work: Work,
}

/// What follows the end of a transfer's work.
pub enum Progress {
    /// The caller must reserve new work, and call [`Transfers::retry`].
    Retry(OpId),
    /// The caller must reserve new work, and call [`Transfers::serve`].
    Serve(OpId),
    /// The caller must reserve new work, and submit what [`Transfers::cast`] gives.
    Cast(Owner),
    Closed(Closed),
}

pub struct Closed {
    pub owner: Owner,
    pub peer: WorkerId,
    pub was_two_sided: bool,
    pub result: Result<()>,
}

#[derive(Debug)]
pub struct Transfers {
    own: WorkerId,
    fabric: Arc<Fabric>,
    ids: IdSource,
    incoming: IdMap<TransferId, Incoming>,
    /// The sending halves of two-sided transfers, with their receivers. Each holds its source.
    sends: BTreeMap<WorkId, (WorkerId, Source)>,
    /// The transports that hold something of a peer.
    linked: BTreeSet<(WorkerId, TransportId)>,
    turns: BTreeMap<WorkerId, Turns>,
}

impl Transfers {
    pub fn new(own: WorkerId, fabric: Arc<Fabric>) -> Self {
        Self {
            own,
            fabric,
            ids: IdSource::new(own),
            incoming: IdMap::default(),
            sends: BTreeMap::new(),
            linked: BTreeSet::new(),
            turns: BTreeMap::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.incoming.len() + self.sends.len()
    }

    /// The end that first speaks of a transfer names it: the receiver of a fetch, or the lender of a loan.
    pub fn new_id(&mut self) -> TransferId {
        TransferId(self.ids.next())
    }

    fn get_mut(&mut self, id: TransferId) -> &mut Incoming {
        self.incoming.get_mut(&id).expect("a transfer is open until its work has ended")
    }

    pub fn is_two_sided(&self, peer: WorkerId, transport: TransportId) -> bool {
        peer != self.own && self.fabric.transport(transport).two_sided
    }

    /// `work` has been reserved for it. It waits until [`Self::begin`].
    pub fn open(&mut self, new: NewTransfer, work: WorkId) {
        let NewTransfer { owner, source, transfer, stream, relay_request, is_traffic, cast } = new;
        let id = transfer.id;
        let incoming = Incoming {
            owner,
            work,
            stream,
            source,
            peer: transfer.peer,
            transport: transfer.transport,
            bytes: transfer.bytes(),
            is_traffic,
            is_counted: relay_request.as_ref().is_none_or(|request| request.chunk == 0),
            relaying: relay_request.map_or(Relaying::No, Relaying::Possible),
            cast,
            is_abandoned: false,
            is_aborted: false,
            loss: None,
            stage: Stage::Waiting(transfer),
        };
        self.incoming.insert(id, incoming);
    }

    /// Its targets are ready. This does nothing to one that was abandoned while it waited.
    pub fn begin(&mut self, id: TransferId, cx: &mut Context) -> Option<Submission> {
        let incoming = self.incoming.get_mut(&id)?;
        let transfer = incoming.leave_stage();
        if let Some(request) = incoming.relaying.ask() {
            incoming.stage = Stage::AwaitingSource(transfer);
            cx.send(ToCoordinator::RequestSource(id, request));
            return None;
        }
        self.start(transfer, cx)
    }

    /// Both ends are ready now, so a two-sided transfer cannot hold up the pair's later ones.
    fn start(&mut self, transfer: Transfer, cx: &mut Context) -> Option<Submission> {
        let Transfer { id, peer, transport, .. } = transfer;
        if peer != self.own {
            self.linked.insert((peer, transport));
        }
        let is_two_sided = self.is_two_sided(peer, transport);
        let needs_one_order = self.fabric.needs_one_order(transport);
        let incoming = self.get_mut(id);
        incoming.peer = peer;
        incoming.transport = transport;
        if is_two_sided {
            incoming.stage = Stage::AwaitingOrder(transfer.clone());
            if !matches!(incoming.owner, Owner::Launch(..)) {
                cx.send(ToCoordinator::Transfer(incoming.source, transfer));
            } else if needs_one_order {
                // The source has the copy plans in its program.
                cx.send(ToCoordinator::Transfer(
                    incoming.source,
                    Transfer { copy_plans: Default::default(), ..transfer },
                ));
            }
            return None;
        }
        let borrows = incoming.cast.as_ref().is_some_and(|cast| cast.borrows);
        let work = if borrows { Work::Borrow(transfer) } else { Work::Pull(transfer) };
        Some(Submission { stream: incoming.stream, id: incoming.work, work })
    }

    pub fn cast(&mut self, id: TransferId, work: WorkId) -> Submission {
        let incoming = self.get_mut(id);
        incoming.stage = Stage::Casting;
        incoming.work = work;
        let formulas = incoming.cast.take().and_then(|cast| cast.formulas).expect("its work ended with some left");
        Submission { stream: incoming.stream, id: work, work: Work::Evaluate(formulas) }
    }

    pub fn link_of(&self, id: TransferId) -> (WorkerId, TransportId) {
        (self.incoming[&id].peer, self.incoming[&id].transport)
    }

    /// A two-sided transfer has been given its place.
    pub fn receive(&mut self, id: TransferId) -> Submission {
        let incoming = self.get_mut(id);
        let transfer = incoming.leave_stage();
        let stream = StreamId::Link(transfer.peer, transfer.transport);
        Submission { stream, id: incoming.work, work: Work::Receive(transfer) }
    }

    /// The other half, at the source. The caller holds the source until [`Self::end_send`].
    pub fn send(&mut self, source: Source, transfer: Transfer, work: WorkId) -> Submission {
        self.linked.insert((transfer.peer, transfer.transport));
        self.sends.insert(work, (transfer.peer, source));
        Submission { stream: StreamId::Link(transfer.peer, transfer.transport), id: work, work: Work::Send(transfer) }
    }

    pub fn end_send(&mut self, work: WorkId) -> Source {
        self.sends.remove(&work).expect("a send ends once").1
    }

    /// The owner gives up (rule 4). If nothing can be moving, this returns the work for the caller to end at once.
    pub fn abandon(&mut self, id: TransferId, cx: &mut Context) -> Option<WorkId> {
        let Incoming { peer, transport, .. } = self.incoming[&id];
        let is_two_sided = self.is_two_sided(peer, transport);
        let incoming = self.get_mut(id);
        incoming.is_abandoned = true;
        match incoming.stage {
            Stage::Waiting(_) => {
                cx.probe(Probe::AbortBehindStream);
                return Some(incoming.work);
            }
            Stage::AwaitingSource(_) => {
                cx.probe(Probe::AbortAwaitingSource);
                return Some(incoming.work);
            }
            Stage::AwaitingOrder(_) | Stage::Running => {
                cx.probe(Probe::AbortInFlight);
                // Aborting a two-sided one would take down all of its pair's, so it runs to its end and is discarded.
                if !is_two_sided {
                    incoming.abort(cx);
                }
            }
            Stage::Casting => {}
            // Others depend on it, and it ends with their transfers.
            Stage::Serving { .. } => cx.probe(Probe::AbortWhileRelaying),
        }
        None
    }

    /// The transfer's work has ended, and touches no memory any more.
    pub fn end_work(&mut self, id: TransferId, reported: Result<()>, cx: &mut Context) -> Progress {
        let incoming = self.get_mut(id);
        if let Stage::Serving { .. } = incoming.stage {
            return self.close(id, Ok(()));
        }
        let was_reported_ok = reported.is_ok();
        let result = incoming.loss.take().map_or(reported, Err);
        let relay_progress = incoming.end_relaying(id, result.is_ok(), cx);
        if let Some(retry @ Progress::Retry(_)) = relay_progress {
            return retry;
        }
        if incoming.is_abandoned && was_reported_ok {
            cx.probe(Probe::AbandonedTransferSucceeded);
        }
        // What a device says of work that was cut short tells nothing of the bytes (rule 3).
        let is_complete = result.is_ok() && !incoming.is_abandoned;
        if is_complete && incoming.cast.as_ref().is_some_and(|cast| cast.formulas.is_some()) {
            return Progress::Cast(incoming.owner);
        }
        self.count(id, is_complete, cx);
        relay_progress.unwrap_or_else(|| self.close(id, result))
    }

    fn count(&self, id: TransferId, is_complete: bool, cx: &mut Context) {
        let Incoming { peer, transport, bytes, is_traffic, is_counted, .. } = self.incoming[&id];
        let usage = &mut cx.usage;
        if !is_complete {
            usage.failed_transfers += u64::from(is_counted);
        } else if is_traffic {
            let traffic =
                if peer == self.own { &mut usage.local } else { &mut usage.traffic[usize::from(transport.0)] };
            traffic.completed += u64::from(is_counted);
            traffic.bytes += bytes;
        }
    }

    fn close(&mut self, id: TransferId, result: Result<()>) -> Progress {
        let Incoming { owner, peer, transport, .. } = self.incoming.remove(&id).expect("a transfer closes once");
        Progress::Closed(Closed { owner, peer, was_two_sided: self.is_two_sided(peer, transport), result })
    }
}

impl Incoming {
    /// Gives what a stage before `Running` has kept. It is running, unless the caller sets another stage.
    fn leave_stage(&mut self) -> Transfer {
        match core::mem::replace(&mut self.stage, Stage::Running) {
            Stage::Waiting(transfer) | Stage::AwaitingSource(transfer) | Stage::AwaitingOrder(transfer) => transfer,
            Stage::Running | Stage::Casting | Stage::Serving { .. } => {
                unreachable!("a transfer passes each stage once")
            }
        }
    }

    fn abort(&mut self, cx: &mut Context) {
        if !self.is_aborted {
            self.is_aborted = true;
            cx.push(Action::Abort(self.work));
        }
    }
}
