//! Buffers that their actor has dropped while its queued work still uses them.
//!
//! They cannot go back to the pool yet (rule 2). But the same actor's next tensor can take one at once, since all its
//! work comes later on the same stream. So a loop that runs ahead of its device needs no more memory than one that waits.

use super::Worker;
use super::handles::{Source, Tensor};
use super::pool::Pool;
use super::streams::Next;
use crate::id::{ActorId, BufferId, WorkId};
use crate::tensor::Layout;
use crate::trace::Note;
use crate::work::Memory;

/// A dropped buffer, as its actor files it: by its kind of memory, and then by its size.
pub(super) type Temporary = (Memory, u64, BufferId);

impl Worker {
    /// Files a buffer among its owner's temporaries or takes it out, whichever its uses now call for.
    pub(super) fn review_temporary(&mut self, id: BufferId) {
        let buffer = self.buffers.get_mut(&id).expect("a buffer lives while it has uses");
        let is_temporary = buffer.uses > 0 && buffer.uses == buffer.queued_uses && buffer.stranded.is_empty();
        if core::mem::replace(&mut buffer.is_temporary, is_temporary) == is_temporary {
            return;
        }
        let Some(owner) = self.actors.get_mut(&buffer.owner) else { return };
        let entry = (buffer.memory, buffer.range.end - buffer.range.start, id);
        if is_temporary {
            owner.temporaries.insert(entry);
            self.unpark_buffer(id);
        } else {
            owner.temporaries.remove(&entry);
        }
    }

    /// A tensor in the smallest temporary that holds it. One of more than twice its size is left for a better use.
    pub(super) fn reuse_temporary(&mut self, actor: ActorId, memory: Memory, layout: &Layout) -> Option<Tensor> {
        let room = Pool::room(layout.bytes());
        let fitting = (memory, room, BufferId(0))..=(memory, 2 * room, BufferId(u64::MAX));
        let &(_, _, id) = self.actor(actor).temporaries.range(fitting).next()?;
        let buffer = self.buffer_mut(id);
        let (start, last_work) = (buffer.range.start, buffer.last_work.expect("work is queued on a temporary"));
        buffer.uses += 1;
        buffer.trim = (start + room < buffer.range.end).then_some((last_work, start + room));
        if buffer.trim.is_some() {
            self.after(Some(last_work), Next::Trim(id, last_work));
        }
        self.review_temporary(id);
        Some(Tensor { source: Source::Buffer(id), memory, layout: layout.clone().moved(start) })
    }

    /// Gives back the end of a reused buffer, now that the last work on its earlier tensor has run.
    pub(super) fn trim(&mut self, id: BufferId, work: WorkId) {
        let Some(buffer) = self.buffers.get_mut(&id) else { return };
        let Some((_, end)) = buffer.trim.take_if(|trim| trim.0 == work) else { return };
        let (memory, start, range) = (buffer.memory, buffer.range.start, end..buffer.range.end);
        buffer.range.end = end;
        if let Some(owner) = self.actors.get_mut(&buffer.owner)
            && owner.temporaries.remove(&(memory, range.end - start, id))
        {
            owner.temporaries.insert((memory, end - start, id));
        }
        self.note(|_| Note::Trimmed { memory, range: range.clone() });
        self.pool_mut(memory).give_back(range);
        self.allocator.note_free();
    }
}
