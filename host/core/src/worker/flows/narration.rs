//! Telling a story of what guests wait for. A worker that tells none pays only for the test of a flag.

use alloc::boxed::Box;

use crate::id::OpId;
use crate::narration::{Detail, OpKind};
use crate::trace::Note;
use crate::work::Output;
use crate::worker::Worker;
use crate::worker::state::ops::About;

impl Worker {
    /// From now on, a traced worker also hands out [`Note::Detail`].
    pub fn begin_narration(&mut self) {
        self.cx.is_narrated = true;
    }

    #[inline]
    pub(in crate::worker) fn narrate(&mut self, detail: impl FnOnce(&Self) -> Detail) {
        if self.cx.is_narrated {
            let detail = Box::new(detail(self));
            self.cx.note(|| Note::Detail(detail));
        }
    }

    #[inline]
    pub(super) fn narrate_look(&mut self, op: OpId) {
        if self.cx.is_narrated && self.op_done(op) {
            let verdict = if let Some(&Output::Flag(flag)) = self.ops[op].output() { Some(flag) } else { None };
            let end = self.op_status(op).map(|()| verdict);
            self.narrate(|worker| Detail::Saw { actor: worker.ops[op].actor, op, end });
        }
    }

    pub(in crate::worker) fn kind_of(&self, op: OpId) -> OpKind {
        match self.ops[op].about {
            About::Fetch => OpKind::Fetch,
            About::Timer(deadline) => OpKind::Timer(deadline),
            About::Stream => OpKind::ComputeStream,
            About::Event(stream) => OpKind::ManualStream(stream),
            About::Commit(_) => OpKind::Commit,
            About::Launch(_) => OpKind::Launch,
            About::Gate => OpKind::Gate,
            About::Notification => OpKind::Notification,
            About::Signal { key, value } => OpKind::Signal { key, value },
            About::Freed(_) => OpKind::Freed,
            About::Quiet(_) => OpKind::Quiet,
            _ => OpKind::Other,
        }
    }
}
