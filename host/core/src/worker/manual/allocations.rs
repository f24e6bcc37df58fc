//! Manual allocations: their life, and the check of each use of their bytes.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use smallvec::SmallVec;

use crate::id::{ActorId, BufferId, OpId, TransferId};
use crate::limits::Limit;
use crate::narration::View;
use crate::order::{Clock, Defect, Mode, Operation, Shadow, Verb};
use crate::tensor::{Footprint, Layout};
use crate::work::{Memory, Region, StreamId, Work};
use crate::worker::Worker;
use crate::worker::state::ops::Product;
use crate::worker::state::pools::RequestKind;
use crate::worker::state::streams::Purpose;
use crate::worker::value::{Handle, Storage, Tensor, Value};
use crate::{Result, refuse};

/// Until it is freed, it has one use of its buffer.
#[derive(Debug)]
pub(super) struct Allocation {
    /// Views, exposures and queued steps.
    holds: u64,
    pub start: u64,
    size: u64,
    pub freed: Option<Operation>,
    pub shadow: Shadow,
    /// It has had a speculative read, so writes must look for those too.
    pub is_speculated: bool,
    /// Queued steps that the shadow does not have yet.
    pub unchecked: u64,
    pub keys: Vec<u64>,
    /// The one-sided writes that are landing, and their actors.
    pub inbound: Vec<(TransferId, ActorId)>,
    /// The actors that some use has taken to have stopped. Nothing more of theirs may land.
    pub stopped: Clock,
}

/// One use of one view. It keeps the allocation and its memory.
#[derive(Clone, Debug)]
pub(super) struct Access {
    pub(super) buffer: BufferId,
    pub(super) memory: Memory,
    pub(super) layout: Layout,
    pub(super) mode: Mode,
    /// From the allocation's start.
    pub(super) runs: SmallVec<[Range<u64>; 1]>,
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
        self.request_tensor(actor, dtype, shape, memory, RequestKind::Manual)
    }

    /// Used memory is cleared even though a guest may not read it unwritten, since a transfer that fails counts
    /// as a write (rule 9).
    pub(in crate::worker) fn deliver_manual(&mut self, op: OpId, mut tensors: Vec<Tensor>, reused: bool) {
        let tensor = &mut tensors[0];
        let buffer = tensor.buffer().expect("it was just allocated");
        tensor.storage = Storage::Manual(buffer);
        let allocation = Allocation {
            holds: 1,
            start: tensor.layout.start(),
            size: tensor.layout.bytes(),
            freed: None,
            shadow: Shadow::default(),
            is_speculated: false,
            unchecked: 0,
            keys: Vec::new(),
            inbound: Vec::new(),
            stopped: Clock::default(),
        };
        self.manual.allocations.insert(buffer, allocation);
        let zero = Work::Zero(tensor.region());
        let value = Arc::new(Value { tensors, ..Value::default() });
        if reused {
            self.streams.submit(StreamId::Pool, zero, Purpose::Clear(op, value), &mut self.cx);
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
        if allocation.holds > 0 {
            return;
        }
        let has_buffer = allocation.freed.is_none();
        self.manual.allocations.remove(&buffer);
        self.unmark_all(buffer);
        if has_buffer {
            self.release_buffer(buffer);
        }
    }

    fn manual_buffer(&self, actor: ActorId, view: Handle) -> Result<(BufferId, &Tensor)> {
        match self.tensor(actor, view) {
            tensor @ &Tensor { storage: Storage::Manual(buffer), .. } => Ok((buffer, tensor)),
            tensor => refuse!(
                Invalid,
                "this {} is a managed tensor, and the manual level needs one of its own",
                tensor.layout
            ),
        }
    }

    /// A use of one of the guest's views. It holds nothing until [`Self::hold_access`].
    pub(super) fn access(&mut self, actor: ActorId, view: Handle, mode: Mode, operation: &Operation) -> Result<Access> {
        let (buffer, tensor) = self.manual_buffer(actor, view)?;
        if mode == Mode::Write {
            tensor.check_distinct()?;
        }
        let access = self.access_of(buffer, tensor.memory, tensor.layout.clone(), mode)?;
        match self.allocation(buffer).freed.clone() {
            Some(free) => Err(self.report_defect(Defect::UseAfterFree(free, operation.clone(), access.span()))),
            None => Ok(access),
        }
    }

    pub(super) fn access_of(&self, buffer: BufferId, memory: Memory, layout: Layout, mode: Mode) -> Result<Access> {
        self.pools.check_not_stranded(buffer, &layout)?;
        let footprint = Footprint::of(&layout);
        self.config.limits.check(Limit::Runs, "separate runs in one manual view", footprint.run_count())?;
        let mut runs = footprint.runs();
        let start = self.manual.allocations[&buffer].start;
        for run in &mut runs {
            *run = run.start - start..run.end - start;
        }
        Ok(Access { buffer, memory, layout, mode, runs })
    }

    pub(super) fn hold_access(&mut self, access: &Access) {
        self.hold_allocation(access.buffer);
        self.pools.retain(access.buffer);
    }

    pub(super) fn release_access(&mut self, access: &Access) {
        self.release_buffer(access.buffer);
        self.release_allocation(access.buffer);
    }

    /// Whether a writer that the clock takes to have stopped still has bytes landing here. Its worker was lost,
    /// and this one has yet to see that transfer end (rule 4).
    pub(super) fn must_wait(&self, access: &Access, clock: &Clock) -> bool {
        self.manual.allocations[&access.buffer].inbound.iter().any(|&(_, writer)| clock.has_stopped(writer))
    }

    /// Checks the uses of one operation, and records all of them or none.
    pub(super) fn check_and_record(&mut self, accesses: &[Access], operation: &Operation, clock: &Clock) -> Result<()> {
        for access in accesses {
            let Allocation { shadow, is_speculated, .. } = &self.manual.allocations[&access.buffer];
            let checked =
                access.runs.iter().try_for_each(|run| shadow.check(run.clone(), access.mode, operation, clock));
            if let Err(defect) = checked {
                return Err(self.report_defect(*defect));
            }
            if *is_speculated && access.mode == Mode::Write {
                let race = |run: &Range<u64>| self.race_with_used(access.buffer, run.clone(), operation, clock);
                if let Some(defect) = access.runs.iter().find_map(race) {
                    return Err(self.report_defect(defect));
                }
            }
        }
        for access in accesses {
            if access.mode == Mode::Write && !self.manual.speculations.is_empty() {
                for run in &access.runs {
                    self.note_races_with_unused(access.buffer, run.clone(), operation, clock);
                }
            }
            let allocation = self.allocation(access.buffer);
            allocation.stopped.join_stops(clock);
            for run in &access.runs {
                allocation.shadow.record(run.clone(), access.mode, operation, clock);
            }
        }
        Ok(())
    }

    pub(super) fn view_of(&self, access: &Access) -> View {
        let bytes = access.span();
        let is_whole = bytes == (0..self.manual.allocations[&access.buffer].size);
        View { buffer: access.buffer, bytes, is_whole, is_written: access.mode == Mode::Write }
    }

    pub fn free_now(&mut self, actor: ActorId, view: Handle, site: u32) -> Result<()> {
        let free = self.operation(actor, Verb::Free, site)?;
        let (buffer, _) = self.manual_buffer(actor, view)?;
        self.narrate_use(&free, |worker| {
            let bytes = 0..worker.manual.allocations[&buffer].size;
            View { buffer, bytes, is_whole: true, is_written: true }
        });
        if let Some(defect) = self.defect_of_free(buffer, &free) {
            return Err(self.report_defect(defect));
        }
        let allocation = &self.manual.allocations[&buffer];
        if allocation.is_speculated {
            self.note_races_with_unused(buffer, 0..allocation.size, &free, &self.actors.clock(actor).clone());
        }
        self.unmark_all(buffer);
        let allocation = self.allocation(buffer);
        allocation.freed = Some(free.clone());
        allocation.shadow = Shadow::default();
        for key in core::mem::take(&mut allocation.keys) {
            self.end_exposure(key, Some(free.clone()));
        }
        self.release_buffer(buffer);
        Ok(())
    }

    fn defect_of_free(&self, buffer: BufferId, free: &Operation) -> Option<Defect> {
        let allocation = &self.manual.allocations[&buffer];
        let whole = 0..allocation.size;
        if let Some(first) = &allocation.freed {
            return Some(Defect::DoubleFree(first.clone(), free.clone(), whole));
        }
        let queued = if allocation.unchecked > 0 { self.manual.unchecked_use(buffer) } else { None };
        let clock = self.actors.clock(free.site.actor);
        match queued.or_else(|| allocation.shadow.unordered(whole.clone(), Mode::Write, clock)) {
            Some((bytes, earlier)) => Some(Defect::FreeUnderUse(earlier.clone(), free.clone(), bytes)),
            None if allocation.is_speculated => self.race_with_used(buffer, whole, free, clock),
            None => None,
        }
    }
}
