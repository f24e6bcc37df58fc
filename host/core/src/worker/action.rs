//! What a worker asks of whoever runs it.

use alloc::boxed::Box;

use super::Handle;
use crate::id::{ActorId, WorkId, WorkerId};
use crate::message::ToCoordinator;
use crate::message::peer::{EagerBytes, ToPeer};
use crate::tensor::CopyPlans;
use crate::trace::Note;
use crate::work::{CommunicatorId, StreamId, Transfer, Work};

#[derive(Debug)]
pub enum Action {
    Send(ToCoordinator),
    /// Open a link to a peer, and give what comes over it to [`super::Worker::handle_peer_message`].
    OpenLink(WorkerId),
    SendToPeer(WorkerId, ToPeer),
    /// The same with the bytes that each of `gathers` has in host memory now, [attached](ToPeer::attach).
    SendEagerly {
        actor: ActorId,
        peer: WorkerId,
        message: ToPeer,
        gathers: CopyPlans,
    },
    /// Write such bytes before any later action, to where the transfer's copy plans would gather them from. No
    /// completion is reported.
    Land(StreamId, WorkId, Transfer, EagerBytes),
    /// Close any link to a lost peer.
    CloseLink(WorkerId),
    /// Queue work on the device, and report its end to [`super::Worker::handle_completion`].
    Submit(StreamId, WorkId, Box<Work>),
    /// The same, but the device must first have run all that has been submitted on `leader`.
    SubmitBehind {
        leader: StreamId,
        stream: StreamId,
        id: WorkId,
        work: Box<Work>,
    },
    /// Run a call in the actor's guest, and report its end to [`super::Worker::finish_call`] or
    /// [`super::Worker::handle_trap`].
    Enter(ActorId, Handle),
    /// Let the actor's guest go on.
    Wake(ActorId),
    /// Destroy the actor's guest without running it again.
    Destroy(ActorId),
    /// The stream will have no more work than it has.
    Close(StreamId),
    /// The run is ending, so all busy time may be cut short.
    SkipBusyTime,
    /// Cut a transfer short if that can be done. It is still reported, once it touches no memory any more.
    /// A two-sided one is aborted only if its peer is lost, and that peer's `Unmap` follows.
    Abort(WorkId),
    /// Abort a group's communicator. Its collectives end once they touch no memory any more.
    CloseCommunicator(CommunicatorId),
    Note(Note),
    Exit,
}
