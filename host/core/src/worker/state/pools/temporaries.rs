//! Buffers that their actor has dropped while its queued work still uses them.
//!
//! They cannot go back to the pool yet (rule 2). But the same actor's next tensor can take one at once, since all its
//! work comes later on the same stream. So a loop that runs ahead of its device needs no more memory than one that waits.

use super::Pools;
use super::ranges::Ranges;
use crate::id::{ActorId, BufferId, WorkId};
use crate::tensor::Layout;
use crate::trace::Note;
use crate::work::Memory;
use crate::worker::context::Context;
use crate::worker::value::{Storage, Tensor};

/// A dropped buffer, by its owner, its kind of memory and its size.
pub(super) type Temporary = (ActorId, Memory, u64, BufferId);

impl Pools {
    /// Adds a buffer to the temporaries or takes it out, whichever its uses now call for.
    pub(super) fn review_temporary(&mut self, id: BufferId) {
        let buffer = self.buffer_mut(id);
        let is_temporary = buffer.uses > 0 && buffer.uses == buffer.queued_uses && buffer.stranded.is_empty();
        if buffer.is_temporary == is_temporary {
            return;
        }
        buffer.is_temporary = is_temporary;
        let entry = (buffer.owner, buffer.memory, buffer.size(), id);
        if is_temporary {
            self.temporaries.insert(entry);
        } else {
            self.temporaries.remove(&entry);
        }
    }

    /// A tensor in the smallest temporary that holds it. One of more than twice its size is left for a better use.
    ///
    /// If the temporary is larger, this also gives the work after which it is to be [trimmed](Self::trim).
    pub fn reuse_temporary(
        &mut self,
        actor: ActorId,
        memory: Memory,
        layout: &Layout,
    ) -> Option<(Tensor, Option<(BufferId, WorkId)>)> {
        let room = Ranges::room(layout.bytes());
        let fitting = (actor, memory, room, BufferId(0))..=(actor, memory, 2 * room, BufferId(u64::MAX));
        let &(.., id) = self.temporaries.range(fitting).next()?;
        let buffer = self.buffer_mut(id);
        let start = buffer.range.start;
        let last_work = buffer.last_work.expect("work is queued on a temporary");
        let is_larger = room < buffer.size();
        buffer.uses += 1;
        buffer.trim = is_larger.then_some((last_work, start + room));
        self.review_temporary(id);
        let tensor = Tensor { storage: Storage::Buffer(id), memory, layout: layout.clone().moved(start) };
        Some((tensor, is_larger.then_some((id, last_work))))
    }

    /// Gives back the end of a reused buffer, now that the last work on its earlier tensor has run.
    pub fn trim(&mut self, id: BufferId, work: WorkId, cx: &mut Context) {
        let Some(buffer) = self.buffers.get_mut(&id) else { return };
        let Some((_, end)) = buffer.trim.take_if(|trim| trim.0 == work) else { return };
        let memory = buffer.memory;
        let range = end..buffer.range.end;
        let was_temporary = self.temporaries.remove(&(buffer.owner, memory, buffer.size(), id));
        buffer.range.end = end;
        if was_temporary {
            self.temporaries.insert((buffer.owner, memory, buffer.size(), id));
        }
        cx.note(|| Note::Trimmed { memory, range: range.clone() });
        self.give_back(memory, range);
    }
}
