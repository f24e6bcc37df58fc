//! The claims of launches. While a plan is launched, its sources are shared and its targets are busy.
//!
//! A launch claims its plan as a whole, so that its cost does not follow the steps. The bytes of a plan's views are
//! entered in a tree of claims only when something else first comes near them.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::OnceCell;
use core::ops::Range;

use smallvec::SmallVec;

use crate::id::{BufferId, PlanId};
use crate::id_map::IdMap;
use crate::plan::{Side, View};
use crate::tensor::{ClaimId, Claims, Footprint, Layout};
use crate::work::Memory;

/// Two plans are compared again at each launch if one has no more views than this, which is as cheap as remembering.
const FEW_VIEWS: usize = 4;
const FEW_SPANS: usize = 8;

/// Each plan has four spans: what it reads and what it writes, in each kind of memory.
fn span_index(memory: Memory, writes: bool) -> usize {
    2 * memory as usize + usize::from(writes)
}

/// The bytes of a plan's views in one pool.
#[derive(Debug, Default)]
struct Footprints {
    read: Claims,
    written: Claims,
}

#[derive(Debug)]
struct PlanClaims {
    side: Arc<Side>,
    /// All different.
    buffers: Vec<BufferId>,
    has_targets: bool,
    spans: [Range<u64>; 4],
    span_claims: [Option<ClaimId>; 4],
    /// For each kind of memory.
    footprints: OnceCell<[Footprints; 2]>,
    launches: u64,
    /// The plans that it has been found not to conflict with.
    compatible: BTreeSet<PlanId>,
}

impl PlanClaims {
    fn footprints(&self, memory: Memory) -> &Footprints {
        let build = || {
            let mut all = <[Footprints; 2]>::default();
            for view in &self.side.views {
                let Footprints { read, written } = &mut all[view.memory as usize];
                let claims = if view.role.writes() { written } else { read };
                claims.add(Footprint::of(&view.layout));
            }
            all
        };
        &self.footprints.get_or_init(build)[memory as usize]
    }

    fn conflicts(&self, memory: Memory, footprint: &Footprint, writes: bool) -> bool {
        let Footprints { read, written } = self.footprints(memory);
        written.meets(footprint) || writes && read.meets(footprint)
    }
}

/// One of the spans of each plan that is launched.
#[derive(Debug, Default)]
struct Spans {
    /// The first few, which are quicker to read through than to enter in the tree.
    listed: SmallVec<[(Range<u64>, PlanId); FEW_SPANS]>,
    claims: Claims,
    /// By the number of its claim.
    plans: Vec<PlanId>,
}

impl Spans {
    fn is_empty(&self) -> bool {
        self.listed.is_empty() && self.claims.is_empty()
    }

    /// Gives the span's claim, unless it is listed.
    fn add(&mut self, span: Range<u64>, plan: PlanId) -> Option<ClaimId> {
        if self.listed.len() < FEW_SPANS {
            self.listed.push((span, plan));
            return None;
        }
        let claim = self.claims.add(Footprint::of_range(span));
        self.plans.resize(self.plans.len().max(claim.0 as usize + 1), plan);
        self.plans[claim.0 as usize] = plan;
        Some(claim)
    }

    fn remove(&mut self, plan: PlanId, claim: Option<ClaimId>) {
        if let Some(claim) = claim {
            self.claims.remove(claim);
        } else if let Some(position) = self.listed.iter().position(|listed| listed.1 == plan) {
            self.listed.swap_remove(position);
        }
    }

    fn near(&self, span: Range<u64>) -> impl Iterator<Item = PlanId> {
        let mut in_tree = Vec::new();
        if !self.claims.is_empty() {
            in_tree = self.claims.find_all(&Footprint::of_range(span.clone()));
        }
        let listed = self.listed.iter().filter(move |(other, _)| other.start < span.end && span.start < other.end);
        listed.map(|listed| listed.1).chain(in_tree.into_iter().map(|claim| self.plans[claim.0 as usize]))
    }
}

/// The committed plans of managed tensors.
#[derive(Debug, Default)]
pub struct Launched {
    plans: IdMap<PlanId, PlanClaims>,
    spans: [Spans; 4],
}

impl Launched {
    pub fn add_plan(&mut self, id: PlanId, side: Arc<Side>, mut buffers: Vec<BufferId>) {
        buffers.sort_unstable();
        buffers.dedup();
        buffers.shrink_to_fit();
        let mut spans = [0..0, 0..0, 0..0, 0..0];
        for view in &side.views {
            let (span, all) = (view.layout.span(), &mut spans[span_index(view.memory, view.role.writes())]);
            if Range::is_empty(all) {
                *all = span;
            } else if !span.is_empty() {
                *all = all.start.min(span.start)..all.end.max(span.end);
            }
        }
        let claims = PlanClaims {
            has_targets: side.views.iter().any(|view| view.role.writes() && view.layout.bytes() > 0),
            side,
            buffers,
            spans,
            footprints: OnceCell::new(),
            span_claims: [None; 4],
            launches: 0,
            compatible: BTreeSet::new(),
        };
        self.plans.insert(id, claims);
    }

    pub fn remove_plan(&mut self, id: PlanId) {
        let Some(removed) = self.plans.remove(&id) else { return };
        for other in removed.compatible {
            self.get_mut(other).compatible.remove(&id);
        }
    }

    fn get_mut(&mut self, id: PlanId) -> &mut PlanClaims {
        self.plans.get_mut(&id).expect("a plan's claims last as long as it does")
    }

    pub fn begin(&mut self, id: PlanId) {
        let plan = self.plans.get_mut(&id).expect("a plan's claims last as long as it does");
        plan.launches += 1;
        for (index, spans) in self.spans.iter_mut().enumerate() {
            if plan.launches == 1 && !plan.spans[index].is_empty() {
                plan.span_claims[index] = spans.add(plan.spans[index].clone(), id);
            }
        }
    }

    pub fn end(&mut self, id: PlanId) {
        let plan = self.plans.get_mut(&id).expect("a plan's claims last as long as it does");
        plan.launches -= 1;
        if plan.launches == 0 {
            for (spans, claim) in self.spans.iter_mut().zip(&mut plan.span_claims) {
                spans.remove(id, claim.take());
            }
        }
    }

    /// The step of a launch that writes bytes of the view or, if the caller `writes` it, reads any.
    pub(super) fn step_in_the_way(&self, memory: Memory, layout: &Layout, writes: bool) -> Option<String> {
        self.conflicting_spans(memory, writes).next()?;
        let footprint = Footprint::of(layout);
        let mut near = self.conflicting_spans(memory, writes).flat_map(|spans| spans.near(layout.span()));
        let side = &self.plans[&near.find(|plan| self.plans[plan].conflicts(memory, &footprint, writes))?].side;
        let meets =
            |view: &View| view.memory == memory && (writes || view.role.writes()) && view.layout.overlaps(layout);
        side.views.iter().position(meets).map(|position| side.step(position))
    }

    /// The spans that a read or a write must not meet, unless no plan has one.
    fn conflicting_spans(&self, memory: Memory, writes: bool) -> impl Iterator<Item = &Spans> {
        let first = span_index(memory, !writes);
        self.spans[first..=span_index(memory, true)].iter().filter(|spans| !spans.is_empty())
    }

    /// Whether a launch of this plan would meet one that is under way.
    pub(super) fn meets_launches(&mut self, id: PlanId) -> bool {
        let plan = &self.plans[&id];
        if plan.launches > 0 {
            return plan.has_targets;
        }
        let mut unknown = SmallVec::<[PlanId; 2]>::new();
        for (memory, writes) in [Memory::Host, Memory::Cuda].into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let span = &plan.spans[span_index(memory, writes)];
            if span.is_empty() {
                continue;
            }
            for spans in self.conflicting_spans(memory, writes) {
                unknown.extend(spans.near(span.clone()).filter(|other| !plan.compatible.contains(other)));
            }
        }
        for other in unknown {
            if self.conflict(id, other) {
                return true;
            }
            if [id, other].iter().all(|plan| self.plans[plan].side.views.len() > FEW_VIEWS) {
                self.get_mut(id).compatible.insert(other);
                self.get_mut(other).compatible.insert(id);
            }
        }
        false
    }

    fn conflict(&self, one: PlanId, other: PlanId) -> bool {
        let mut both = [&self.plans[&one], &self.plans[&other]];
        both.sort_by_key(|plan| plan.side.views.len());
        let [smaller, larger] = both;
        let mut views = smaller.side.views.iter();
        (smaller.has_targets || larger.has_targets)
            && views.any(|view| larger.conflicts(view.memory, &Footprint::of(&view.layout), view.role.writes()))
    }

    pub(super) fn buffers(&self, id: PlanId) -> &[BufferId] {
        &self.plans[&id].buffers
    }

    /// Whether a launch of this plan would meet any of these claims, whose holders read their bytes or write them.
    pub(super) fn meets_claims(&self, id: PlanId, memory: Memory, claims: &Claims, writes: bool) -> bool {
        let plan = &self.plans[&id];
        (writes || plan.has_targets) && claims.footprints().any(|footprint| plan.conflicts(memory, footprint, writes))
    }
}
