//! Manual allocations: their life, and the check of each use of their bytes.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use smallvec::SmallVec;

use crate::id::{ActorId, BufferId, OpId, WorkId};
use crate::limits::Limit;
use crate::order::{Clock, Defect, Mode, Operation, Shadow, Verb};
use crate::tensor::{CopyPlan, Footprint, Layout};
use crate::trace::Note;
use crate::work::{Memory, Region, StreamId, Work};
use crate::worker::Worker;
use crate::worker::allocation::Need;
use crate::worker::handles::{Handle, Source, Tensor, Value};
use crate::worker::ops::Product;
use crate::worker::streams::Purpose;
use crate::{Result, refuse};

/// Until it is freed, it has one use of its buffer.
#[derive(Debug)]
pub(super) struct Allocation {
    /// Views, exposures and queued steps.
    holds: u64,
    pub start: u64,
    size: u64,
    pub freed: Option<Operation>,
    shadow: Shadow,
    /// Queued steps that the shadow does not have yet.
    pub unchecked: u64,
    pub keys: Vec<u64>,
    /// The one-sided writes that are landing, and their actors.
    pub inbound: Vec<(WorkId, ActorId)>,
    /// The actors that some use has taken to have stopped. Nothing more of theirs may land.
    pub stopped: Clock,
}

/// One use of one view. It keeps the allocation and its memory.
#[derive(Debug)]
pub(in crate::worker) struct Access {
    pub(super) buffer: BufferId,
    pub(super) memory: Memory,
    pub(super) layout: Layout,
    mode: Mode,
    /// From the allocation's start.
    runs: SmallVec<[Range<u64>; 1]>,
}

impl Access {
    pub(super) fn region(&self) -> Region {
        Region::of(self.memory, &self.layout)
    }

    /// From its first byte to its last.
    pub(super) fn span(&self) -> Range<u64> {
        self.runs.first().zip(self.runs.last()).map_or(0..0, |(first, last)| first.start..last.end)
    }

    pub(super) fn is_contiguous(&self) -> bool {
        self.region().gather.axes.is_empty()
    }
}

impl Worker {
    /// An op whose value holds the new tensor.
    pub fn allocate_manual(
        &mut self,
        actor: ActorId,
        dtype: &str,
        shape: &[u64],
        memory: Option<&str>,
    ) -> Result<OpId> {
        self.request_tensor(actor, dtype, shape, memory, Need::Manual)
    }

    /// Used memory is cleared even though a guest may not read it unwritten, since a transfer that fails counts
    /// as a write (rule 9).
    pub(in crate::worker) fn deliver_manual(&mut self, op: OpId, mut tensors: Vec<Tensor>, reused: bool) {
        let tensor = &mut tensors[0];
        let buffer = tensor.buffer().expect("it was just allocated");
        tensor.source = Source::Manual(buffer);
        let (start, size) = (tensor.layout.start(), tensor.layout.bytes());
        let (freed, shadow, keys, inbound, stopped) = Default::default();
        let allocation = Allocation { holds: 1, start, size, freed, shadow, unchecked: 0, keys, inbound, stopped };
        self.manual.allocations.insert(buffer, allocation);
        let zero = Work::Zero(Region { memory: tensor.memory, gather: CopyPlan::gather(&tensor.layout) });
        let value = Arc::new(Value { tensors, ..Value::default() });
        if reused {
            self.submit(StreamId::Pool, zero, Purpose::Scrub(op, value));
        } else {
            self.finish_op(op, Ok(Product::Value(value)));
        }
    }

    pub(super) fn allocation(&mut self, buffer: BufferId) -> &mut Allocation {
        self.manual.allocations.get_mut(&buffer).expect("an allocation lives while it is held")
    }

    pub(in crate::worker) fn hold_allocation(&mut self, buffer: BufferId) {
        self.allocation(buffer).holds += 1;
    }

    pub(in crate::worker) fn release_allocation(&mut self, buffer: BufferId) {
        let allocation = self.allocation(buffer);
        allocation.holds -= 1;
        if allocation.holds == 0 && self.manual.allocations.remove(&buffer).is_some_and(|it| it.freed.is_none()) {
            self.release_buffer(buffer);
        }
    }

    fn manual_buffer(&self, actor: ActorId, view: Handle) -> Result<(BufferId, &Tensor)> {
        match self.tensor(actor, view) {
            tensor @ &Tensor { source: Source::Manual(buffer), .. } => Ok((buffer, tensor)),
            tensor => refuse!(
                Invalid,
                "this {} is a managed tensor, and the manual level needs one of its own",
                tensor.layout
            ),
        }
    }

    /// A use of one of the guest's views. It holds nothing until [`Self::hold_touch`].
    pub(super) fn touch(&mut self, actor: ActorId, view: Handle, mode: Mode, act: &Operation) -> Result<Access> {
        let (buffer, tensor) = self.manual_buffer(actor, view)?;
        if mode == Mode::Write {
            tensor.check_distinct()?;
        }
        let touch = self.touch_of(buffer, tensor.memory, tensor.layout.clone(), mode)?;
        match self.allocation(buffer).freed.clone() {
            Some(free) => Err(self.report(Defect::UseAfterFree(free, act.clone(), touch.span()))),
            None => Ok(touch),
        }
    }

    pub(super) fn touch_of(&self, buffer: BufferId, memory: Memory, layout: Layout, mode: Mode) -> Result<Access> {
        self.check_not_stranded(buffer, &layout)?;
        let (footprint, start) = (Footprint::of(&layout), self.manual.allocations[&buffer].start);
        self.config.limits.check(Limit::Runs, "separate runs in one manual view", footprint.run_count())?;
        let mut runs = footprint.runs();
        runs.iter_mut().for_each(|run| *run = run.start - start..run.end - start);
        Ok(Access { buffer, memory, layout, mode, runs })
    }

    pub(super) fn hold_touch(&mut self, touch: &Access) {
        self.hold_allocation(touch.buffer);
        self.buffer_mut(touch.buffer).uses += 1;
    }

    pub(in crate::worker) fn release_touch(&mut self, touch: &Access) {
        self.release_buffer(touch.buffer);
        self.release_allocation(touch.buffer);
    }

    /// Whether a writer that the clock takes to have stopped still has bytes landing here. Its worker was lost,
    /// and this one has yet to see that transfer end (rule 4).
    pub(super) fn must_wait(&self, touch: &Access, clock: &Clock) -> bool {
        self.manual.allocations[&touch.buffer].inbound.iter().any(|&(_, writer)| clock.has_stopped(writer))
    }

    /// Checks the uses of one operation, and records all of them or none.
    pub(super) fn admit(&mut self, touches: &[Access], act: &Operation, clock: &Clock) -> Result<()> {
        let checked = touches.iter().try_for_each(|touch| {
            let shadow = &self.manual.allocations[&touch.buffer].shadow;
            touch.runs.iter().try_for_each(|run| shadow.check(run.clone(), touch.mode, act, clock))
        });
        checked.map_err(|defect| self.report(*defect))?;
        for touch in touches {
            let allocation = self.allocation(touch.buffer);
            allocation.stopped.join_stops(clock);
            touch.runs.iter().for_each(|run| allocation.shadow.record(run.clone(), touch.mode, act, clock));
        }
        Ok(())
    }

    pub fn free_now(&mut self, actor: ActorId, view: Handle, site: u32) -> Result<()> {
        let (act, (buffer, _)) = (self.act(actor, Verb::Free, site)?, self.manual_buffer(actor, view)?);
        self.note(|_| Note::Acted { act: act.clone(), peer: None });
        let (allocation, clock) = (&self.manual.allocations[&buffer], &self.actor(actor).manual.clock);
        let whole = 0..allocation.size;
        let defect = match &allocation.freed {
            Some(first) => Some(Defect::DoubleFree(first.clone(), act.clone(), whole)),
            None => {
                let queued = (allocation.unchecked > 0).then(|| self.unchecked_use(buffer)).flatten();
                let unordered = queued.or_else(|| allocation.shadow.unordered(whole, Mode::Write, clock));
                unordered.map(|(bytes, earlier)| Defect::FreeUnderUse(earlier.clone(), act.clone(), bytes))
            }
        };
        if let Some(defect) = defect {
            return Err(self.report(defect));
        }
        let allocation = self.allocation(buffer);
        (allocation.freed, allocation.shadow) = (Some(act.clone()), Shadow::default());
        for key in core::mem::take(&mut allocation.keys) {
            self.conceal(key, Some(act.clone()));
        }
        self.release_buffer(buffer);
        Ok(())
    }
}
