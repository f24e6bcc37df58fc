//! Transfers whose bytes go in a message. Simulated memory only describes its bytes, so the message has their number
//! among the contents on their way.

use rdt_core::coordinator::Ending;
use rdt_core::id::{ActorId, WorkId, WorkerId};
use rdt_core::message::peer::{EagerBytes, ToPeer};
use rdt_core::tensor::CopyPlan;
use rdt_core::work::{Memory, Region, StreamId, Transfer};

use super::{StepResult, World};
use crate::event::Event;
use crate::memory::Content;

impl World<'_> {
    pub(super) fn send_eagerly(
        &mut self,
        (from, actor): (WorkerId, ActorId),
        to: WorkerId,
        mut message: ToPeer,
        gathers: &[CopyPlan],
    ) -> StepResult {
        let mut content = Content::default();
        for gather in gathers {
            self.observe(from, Event::Touches(gather))?;
            match self.read(
                from,
                StreamId::Transfer(actor),
                &Region { memory: Memory::Host, gather: gather.clone() },
            )? {
                Ok(part) => content.append(part),
                Err(error) => {
                    self.coordinator.stop(Ending::Failed(error));
                    return Ok(());
                }
            }
        }
        let number = self.eager_contents.insert(content);
        message.attach(EagerBytes(number.to_le_bytes().into()));
        self.send_to_peer(from, to, message);
        Ok(())
    }

    pub(super) fn land_eagerly(
        &mut self,
        at: WorkerId,
        (stream, id): (StreamId, WorkId),
        transfer: Transfer,
        EagerBytes(number): EagerBytes,
    ) -> StepResult {
        let number = usize::from_le_bytes((*number).try_into().expect("the simulator attached it"));
        let content = self.eager_contents.remove(number);
        let mut cursor = content.cursor();
        for gather in &transfer.copy_plans {
            self.observe(at, Event::Touches(gather))?;
            self.observe(at, Event::Writes(Memory::Host, gather))?;
            if let Err(error) =
                self.processes[at].pool(Memory::Host).write(gather, cursor.take(gather.bytes()).collect())
            {
                self.coordinator.stop(Ending::Failed(error));
            }
        }
        self.processes[at].host.trace_landing(stream, id, transfer);
        Ok(())
    }
}
