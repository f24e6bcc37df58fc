//! A receiver's part in a broadcast: it asks the coordinator for a source, and may then be one itself.
//!
//! A relay's trouble can delay a transfer, which is then made again from the object's maker.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::mem;

use super::{Incoming, Owner, Progress, Stage, Submission, Transfers};
use crate::id::{OpId, TransferId, WorkId};
use crate::message::{ChunkRequest, Replica, Source, ToCoordinator};
use crate::work::Transfer;
use crate::worker::context::Context;

#[derive(Debug)]
pub(super) enum Relaying {
    No,
    /// It is to ask for a source once its targets are ready.
    Possible(ChunkRequest),
    /// It has asked, so the coordinator must hear of its end.
    Asked {
        /// Others wait for a copy.
        is_wanted: bool,
        /// The way from the maker, if a relay serves it instead.
        fallback: Option<Box<(Source, Transfer)>>,
    },
}

impl Relaying {
    /// Gives the request, if there is one to make.
    pub fn ask(&mut self) -> Option<ChunkRequest> {
        let Self::Possible(request) = mem::replace(self, Self::No) else { return None };
        *self = Self::Asked { is_wanted: false, fallback: None };
        Some(request)
    }
}

impl Incoming {
    /// Tells the coordinator that a transfer which it knows has ended, unless that is to come with a replica.
    pub(super) fn end_relaying(&mut self, id: TransferId, has_landed: bool, cx: &mut Context) -> Option<Progress> {
        let (Relaying::Asked { is_wanted, fallback }, Owner::Fetch(op)) =
            (mem::replace(&mut self.relaying, Relaying::No), self.owner)
        else {
            return None;
        };
        if is_wanted && has_landed && !self.is_abandoned {
            return Some(Progress::Serve(op));
        }
        cx.send(ToCoordinator::TransferEnded(id, None));
        if has_landed || self.is_abandoned {
            return None;
        }
        let (source, transfer) = *fallback?;
        self.source = source;
        self.peer = transfer.peer;
        self.transport = transfer.transport;
        self.is_aborted = false;
        self.stage = Stage::Waiting(transfer);
        Some(Progress::Retry(op))
    }
}

impl Transfers {
    /// The fetch of a transfer that waits for a source, and its way from the maker. `None` if it has been abandoned.
    pub fn awaiting_source(&self, id: TransferId) -> Option<(OpId, &Transfer)> {
        match self.incoming.get(&id)? {
            Incoming { owner: Owner::Fetch(op), stage: Stage::AwaitingSource(direct), .. } => Some((*op, direct)),
            _ => unreachable!("a transfer gets one source"),
        }
    }

    /// Starts such a transfer: from the replica that another transfer has left, or else from the maker.
    pub fn take_source(
        &mut self,
        id: TransferId,
        relayed: Option<(TransferId, Transfer)>,
        cx: &mut Context,
    ) -> Option<Submission> {
        let incoming = self.get_mut(id);
        let direct = incoming.leave_stage();
        let Some((replica, relayed)) = relayed else { return self.start(direct, cx) };
        let maker = mem::replace(&mut incoming.source, Source::Replica(replica));
        if let Relaying::Asked { fallback, .. } = &mut incoming.relaying {
            *fallback = Some(Box::new((maker, direct)));
        }
        self.start(relayed, cx)
    }

    /// Gives a transfer whose relay has failed the work for its next attempt. It waits until [`Self::begin`].
    pub fn retry(&mut self, id: TransferId, work: WorkId) {
        self.get_mut(id).work = work;
    }

    /// Others wait for this transfer's copy. It may have ended meanwhile.
    pub fn keep_replica(&mut self, id: TransferId) {
        if let Some(Incoming { relaying: Relaying::Asked { is_wanted, .. }, .. }) = self.incoming.get_mut(&id) {
            *is_wanted = true;
        }
    }

    /// Offers a transfer's copy to others. `work` stands for the time that they take.
    pub fn serve(&mut self, replica: Replica, work: WorkId, cx: &mut Context) {
        let id = replica.transfer;
        let incoming = self.get_mut(id);
        incoming.stage = Stage::Serving { uses: 1 };
        incoming.work = work;
        cx.send(ToCoordinator::TransferEnded(id, Some(Arc::new(replica))));
    }

    pub fn hold_replica(&mut self, id: TransferId) {
        *self.replica_uses(id) += 1;
    }

    /// After its last use, this returns the work for the caller to end.
    pub fn release_replica(&mut self, id: TransferId) -> Option<WorkId> {
        let uses = self.replica_uses(id);
        *uses -= 1;
        (*uses == 0).then(|| self.incoming[&id].work)
    }

    fn replica_uses(&mut self, id: TransferId) -> &mut u64 {
        let Stage::Serving { uses } = &mut self.get_mut(id).stage else { unreachable!("only a replica has readers") };
        uses
    }
}
