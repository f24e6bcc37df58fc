//! Copies and reductions of spans, as nodes that follow whatever else has used their bytes.

use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use super::hazards::Hazards;
use crate::fabric::End;
use crate::numeric::Reduction;
use crate::plan::graph::{ALIGNMENT, Evaluation, Graph, NodeId, Step, ViewId};
use crate::tensor::{Dtype, Layout};
use crate::work::{Memory, NcclCollective};

/// A run of bytes in a member's pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub rank: u32,
    pub start: u64,
    pub len: u64,
}

impl Span {
    pub fn cut(self, range: Range<u64>) -> Self {
        Self { start: self.start + range.start, len: range.end - range.start, ..self }
    }
}

/// One of `count` nearly even parts of a range. They begin at multiples of the alignment from its start, and none is
/// longer than the first.
pub fn share(range: Range<u64>, number: u64, count: u64) -> Range<u64> {
    let len = (range.end - range.start).div_ceil(count).next_multiple_of(ALIGNMENT);
    range.end.min(range.start + number * len)..range.end.min(range.start + (number + 1) * len)
}

pub struct Builder<'a, 'b> {
    pub graph: &'a mut Graph<'b>,
    pub dtype: Dtype,
    /// These two are by rank.
    memories: Vec<Memory>,
    hazards: Vec<Hazards>,
    slots: BTreeMap<(u32, Slot), Span>,
}

/// What names some scratch that later waves use again.
pub type Slot = [u32; 3];

impl<'a, 'b> Builder<'a, 'b> {
    pub fn new(graph: &'a mut Graph<'b>, memories: Vec<Memory>, dtype: Dtype) -> Self {
        Self { hazards: vec![Hazards::default(); memories.len()], graph, dtype, memories, slots: BTreeMap::new() }
    }

    pub fn size(&self) -> u32 {
        self.graph.size()
    }

    pub fn end(&self, rank: u32) -> End {
        (self.graph.workers[rank as usize], self.memories[rank as usize])
    }

    /// Whether one member's formulas can read another's bytes where they lie.
    pub fn can_borrow(&self, source: u32, target: u32) -> bool {
        let (from, to) = (self.end(source), self.end(target));
        self.graph.fabric.can_borrow(from, to, self.graph.fabric.best(from, to))
    }

    /// The bytes of a member's view as one span. A view that has gaps is packed into scratch.
    pub fn open(&mut self, rank: u32, view: Option<ViewId>, is_read: bool) -> Span {
        let Some(view) = view else { return Span { rank, start: 0, len: 0 } };
        let layout = self.graph.layout(view);
        if layout.is_contiguous() {
            return Span { rank, start: layout.start(), len: layout.bytes() };
        }
        let span = self.scratch(rank, layout.bytes());
        if is_read {
            let target = self.packed(view, span);
            let node = self.graph.add(Step::Copy { source: view, target });
            self.note(node, span, true);
        }
        span
    }

    /// Unpacks what [`Self::open`] gave for a view that is written.
    pub fn close(&mut self, view: Option<ViewId>, span: Span) {
        if let Some(view) = view.filter(|&view| !self.graph.layout(view).is_contiguous()) {
            let source = self.packed(view, span);
            let node = self.graph.add(Step::Copy { source, target: view });
            self.note(node, span, false);
        }
    }

    fn packed(&mut self, view: ViewId, span: Span) -> ViewId {
        let layout = self.graph.layout(view).packed().moved(span.start);
        self.graph.make_view(span.rank, self.memories[span.rank as usize], layout)
    }

    fn scratch(&mut self, rank: u32, len: u64) -> Span {
        Span { rank, start: self.graph.reserve(rank, self.memories[rank as usize], len), len }
    }

    /// Its first use must be its longest.
    pub fn slot(&mut self, rank: u32, slot: Slot, len: u64) -> Span {
        if let Some(span) = self.slots.get(&(rank, slot)) {
            assert!(len <= span.len, "no wave is longer than the first");
            return span.cut(0..len);
        }
        let span = self.scratch(rank, len);
        self.slots.insert((rank, slot), span);
        span
    }

    fn view(&mut self, span: Span, dtype: Dtype) -> ViewId {
        let layout = Layout::contiguous(dtype, &[span.len / dtype.size() as u64]).expect("a span lies in a pool");
        self.graph.make_view(span.rank, self.memories[span.rank as usize], layout.moved(span.start))
    }

    fn note(&mut self, node: NodeId, span: Span, writes: bool) {
        for earlier in self.hazards[span.rank as usize].add(node, span.start..span.start + span.len, writes) {
            self.graph.order(earlier, node, span.rank);
        }
    }

    /// Gives no node if there is nothing to do.
    pub fn copy(&mut self, source: Span, target: Span) -> Option<NodeId> {
        if source.len == 0 || source == target {
            return None;
        }
        let step = Step::Copy { source: self.view(source, Dtype::U8), target: self.view(target, Dtype::U8) };
        let node = self.graph.add(step);
        self.note(node, source, false);
        self.note(node, target, true);
        Some(node)
    }

    pub fn leave_to_nccl(&mut self, collective: NcclCollective, input: Span, output: Span) -> NodeId {
        let node = self.graph.add(Step::Nccl(collective.into()));
        self.note(node, input, false);
        self.note(node, output, true);
        node
    }

    /// The target's member must have each operand, or be able to borrow it.
    pub fn reduce(&mut self, reduction: Reduction, divisor: u32, operands: &[(Span, Dtype)], target: (Span, Dtype)) {
        let evaluation = Evaluation {
            reduction: Some(reduction),
            divisor,
            operands: operands.iter().map(|&(span, dtype)| self.view(span, dtype)).collect(),
            target: self.view(target.0, target.1),
        };
        let node = self.graph.add(Step::Evaluate(evaluation));
        for &(span, _) in operands {
            self.note(node, span, false);
        }
        self.note(node, target.0, true);
    }
}
