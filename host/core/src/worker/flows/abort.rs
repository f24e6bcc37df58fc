//! Giving up on an op, in two steps (rule 4): its waiter is answered at once, and its memory is let go only when
//! the device has said that no byte can still move.

use crate::id::{ActorId, OpId};
use crate::trace::{Note, Probe};
use crate::worker::Worker;
use crate::worker::state::ops::{About, Product};
use crate::{Error, Kind};

impl Worker {
    pub fn abort(&mut self, op: OpId) {
        if let About::Launch(launch) = self.ops[op].about {
            return self.abort_launch(launch);
        }
        let cause = Kind::Aborted.error("the op was aborted");
        self.abandon_fetch(op, &cause);
        self.cut_short(op, cause);
    }

    /// An op that ends when `op` has ended and none of its bytes can still move.
    pub fn quiet(&mut self, actor: ActorId, op: OpId) -> OpId {
        let quiet = self.ops.begin_quiet(actor, op, &mut self.cx);
        if self.ops[op].is_quiet() {
            self.finish_op(quiet, Ok(Product::Nothing));
        }
        quiet
    }

    /// Ends a fetch's op with `cause`, and the fetch itself as soon as that is safe. Other ops are left alone.
    pub(super) fn abandon_fetch(&mut self, op: OpId, cause: &Error) {
        let Some(fetch) = self.fetches.get(op).filter(|fetch| !fetch.abandoned) else { return };
        self.cx.note(|| Note::Abandoned { actor: fetch.actor, object: fetch.id, cause: cause.clone() });
        if fetch.transfers.is_empty() {
            self.cx.probe(if fetch.object.is_none() { Probe::AbortBeforeObject } else { Probe::AbortBeforeMemory });
            self.pools.retry_requests();
            return self.end_fetch(op, Err(cause.clone()));
        }
        let transfers = fetch.transfers.clone();
        let usage = &mut self.cx.usage;
        usage.withheld_bytes += fetch.bytes();
        usage.peak_withheld_bytes = usage.peak_withheld_bytes.max(usage.withheld_bytes);
        self.fetches.mark_abandoned(op);
        self.parking.fail(op, cause);
        self.cut_short(op, cause.clone());
        for transfer in transfers {
            if let Some(work) = self.transfers.abandon(transfer, &mut self.cx) {
                self.handle_completion(work, Err(cause.clone()));
            }
        }
    }
}
