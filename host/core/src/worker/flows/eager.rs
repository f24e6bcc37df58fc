//! Small transfers whose bytes go in the message that offers them.
//!
//! Both ends are over as soon as their actions are queued. Actions are carried out in order, so no later work, message
//! or free can come between.

use crate::id::{ActorId, WorkId, WorkerId};
use crate::message::peer::{EagerBytes, ToPeer};
use crate::tensor::CopyPlans;
use crate::work::{StreamId, Transfer};
use crate::worker::{Action, Worker};

impl Worker {
    /// All work on the bytes has ended.
    pub(in crate::worker) fn send_eagerly(
        &mut self,
        actor: ActorId,
        peer: WorkerId,
        message: ToPeer,
        gathers: CopyPlans,
    ) {
        if self.prepare_to_send(peer) {
            self.cx.push(Action::SendEagerly { actor, peer, message, gathers });
        }
    }

    /// All work on the targets has ended. The transfer's copy plans gather from them.
    pub(in crate::worker) fn land(&mut self, stream: StreamId, transfer: Transfer, bytes: EagerBytes) {
        let traffic = &mut self.cx.usage.traffic[usize::from(transfer.transport.0)];
        traffic.completed += 1;
        traffic.bytes += transfer.bytes();
        let id = WorkId(self.cx.new_id());
        self.cx.push(Action::Land(stream, id, transfer, bytes));
    }
}
