//! Checking that the members' calls of a collective fit each other, and saying who differs if they do not.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use crate::limits::{Limit, Limits};
use crate::numeric::Reduction;
use crate::plan::collective::split;
use crate::plan::graph::{Graph, ViewId};
use crate::plan::{CollectiveKind, CollectiveStep, Side, name_ranks};
use crate::tensor::{Dtype, Layout};
use crate::work::Memory;
use crate::{Error, Kind, Result, refuse};

/// A message tells this many different calls apart.
const MOST_GROUPS: usize = 6;

/// One collective of all members. Its lists are by rank.
pub struct Call {
    /// Its place among the plan's collectives.
    pub number: u32,
    pub kind: CollectiveKind,
    pub root: u32,
    reduction: Option<Reduction>,
    pub dtype: Dtype,
    pub memories: Vec<Memory>,
    /// The one that each reads, and the one that it writes.
    pub views: Vec<[Option<ViewId>; 2]>,
    /// For an all-to-all, the bytes that each sends to each.
    pub amounts: Vec<Vec<u64>>,
}

/// The members' collectives of one number.
struct Calls<'a> {
    graph: &'a Graph<'a>,
    number: usize,
}

impl Call {
    pub fn agree(graph: &Graph<'_>, number: usize, limits: &Limits) -> Result<Self> {
        let calls = Calls { graph, number };
        let signature = |side: &Side| {
            let step = side.collectives.get(number)?;
            let collective = &step.collective;
            let dtype = side.layout(step.input.or(step.output)).map(Layout::dtype);
            Some((collective.kind, collective.root, collective.reduction, dtype))
        };
        let first = signature(&graph.sides[0]);
        let Some((kind, root, reduction, dtype)) =
            first.filter(|_| graph.sides.iter().all(|it| signature(it) == first))
        else {
            return Err(calls.mismatch("the members call different collectives"));
        };
        // In these two, every member has a piece for every member.
        if matches!(kind, CollectiveKind::AllToAll | CollectiveKind::ReduceScatter) {
            let what = format!("pieces of one {} among {} members", kind.name(), graph.size());
            limits.check(Limit::ShardPieces, &what, u64::from(graph.size()).pow(2))?;
        }

        let mut call = Self {
            number: number as u32,
            kind,
            root: root.unwrap_or(0),
            reduction,
            dtype: dtype.unwrap_or(Dtype::U8),
            memories: Vec::new(),
            views: Vec::new(),
            amounts: Vec::new(),
        };
        for (rank, side) in (0..).zip(graph.sides) {
            let step = &side.collectives[number];
            call.views.push([step.input, step.output].map(|position| Some(ViewId { rank, position: position? })));
        }
        if kind != CollectiveKind::Barrier {
            call.memories = calls.memories(&call)?;
            calls.check_sizes(&mut call)?;
            calls.check_overlaps(&call)?;
        }
        Ok(call)
    }

    pub fn reduction(&self) -> Reduction {
        self.reduction.expect("a collective that reduces has a reduction")
    }
}

impl Calls<'_> {
    fn step(&self, rank: usize) -> &CollectiveStep {
        &self.graph.sides[rank].collectives[self.number]
    }

    fn bytes(&self, view: Option<ViewId>) -> u64 {
        view.map_or(0, |view| self.graph.layout(view).bytes())
    }

    fn memories(&self, call: &Call) -> Result<Vec<Memory>> {
        let ends = Vec::from_iter(call.views.iter().map(|[input, output]| {
            self.graph.end(input.or(*output).expect("each member has a view in all but a barrier"))
        }));
        let are_alike = ends.iter().all(|end| end.1 == ends[0].1);
        if !are_alike && ends.iter().any(|&(worker, memory)| memory != self.graph.fabric.device(worker)) {
            return Err(self.mismatch("the tensors must all be in one kind of memory, or each in its worker's own"));
        }
        Ok(ends.into_iter().map(|end| end.1).collect())
    }

    fn check_sizes(&self, call: &mut Call) -> Result<()> {
        let sizes = |side: usize| call.views.iter().map(move |views| self.bytes(views[side]));
        let total = |side: usize| sizes(side).fold(0, u64::saturating_add);
        let root = call.views[call.root as usize].map(|view| self.bytes(view));
        let (fits, rule) = match call.kind {
            CollectiveKind::AllReduce | CollectiveKind::Reduce | CollectiveKind::Broadcast => {
                let fits = sizes(0).zip(sizes(1)).all(|(input, output)| input.max(output) == root[0]);
                (fits, "the members' tensors differ in size")
            }
            CollectiveKind::AllGather => {
                let joined = total(0);
                (sizes(1).all(|out| out == joined), "each out must be as large as all the members' x")
            }
            CollectiveKind::ReduceScatter => {
                let joined = total(1);
                (sizes(0).all(|x| x == joined), "each x must be as large as all the members' out")
            }
            CollectiveKind::Gather => (root[1] == total(0), "the root's out must be as large as all the members' x"),
            CollectiveKind::Scatter => (root[0] == total(1), "the root's x must be as large as all the members' out"),
            CollectiveKind::AllToAll => {
                call.amounts = self.amounts(call)?;
                return Ok(());
            }
            CollectiveKind::Barrier => return Ok(()),
        };
        if fits { Ok(()) } else { Err(self.mismatch(rule)) }
    }

    fn amounts(&self, call: &Call) -> Result<Vec<Vec<u64>>> {
        let splits = |rank: usize, side: usize| {
            let collective = &self.step(rank).collective;
            let splits = [&collective.in_splits, &collective.out_splits][side];
            let view = call.views[rank][side].expect("an all-to-all has both views");
            split(self.graph.layout(view), splits.as_deref(), self.graph.size())
        };
        let sent = (0..call.views.len()).map(|rank| splits(rank, 0)).collect::<Result<Vec<_>>>()?;
        for receiver in 0..sent.len() {
            let expected = splits(receiver, 1)?;
            if let Some(sender) = (0..sent.len()).find(|&sender| sent[sender][receiver] != expected[sender]) {
                let elements = |bytes: u64| u128::from(bytes) * 8 / u128::from(call.dtype.bits());
                return Err(self.mismatch(&format!(
                    "rank {sender} sends {} elements to rank {receiver}, which expects {}",
                    elements(sent[sender][receiver]),
                    elements(expected[sender])
                )));
            }
        }
        Ok(sent)
    }

    /// A member's two views may share bytes only if the smaller is its own part of the larger.
    fn check_overlaps(&self, call: &Call) -> Result<()> {
        let gathers = matches!(call.kind, CollectiveKind::AllGather | CollectiveKind::Gather);
        let mut offset = 0;
        for &[input, output] in &call.views {
            let (part, whole) = if gathers { (input, output) } else { (output, input) };
            if let (Some(part), Some(whole)) = (part, whole)
                && part != whole
            {
                let (small, large) = (self.graph.layout(part), self.graph.layout(whole));
                let is_in_place = call.kind != CollectiveKind::AllToAll
                    && small.is_contiguous()
                    && large.is_contiguous()
                    && small.start() == large.start() + offset;
                if !is_in_place && small.overlaps(large) {
                    let step = self.graph.step(part);
                    refuse!(
                        Overlap,
                        "the out and the x of {step} share bytes, and are not a contiguous whole and this rank's part of it"
                    );
                }
            }
            offset += self.bytes(part);
        }
        Ok(())
    }

    /// Lists the calls, the rarest first, so that the odd one stands out.
    fn mismatch(&self, rule: &str) -> Error {
        let sides = self.graph.sides;
        let mut groups = BTreeMap::<String, Vec<u32>>::new();
        for (rank, side) in (0..).zip(sides) {
            groups.entry(self.describe(side)).or_default().push(rank);
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, ranks)| (ranks.len(), ranks[0]));
        let mut lines = Vec::new();
        for (call, ranks) in &groups {
            lines.push(format!("{}: {call}", name_ranks(ranks, |rank| &sides[rank as usize].name)));
        }
        if lines.len() > MOST_GROUPS {
            // The commonest call is what the others are to be compared with.
            let others = format!("{} other calls", lines.len() - MOST_GROUPS + 1);
            lines.splice(MOST_GROUPS - 2..lines.len() - 1, [others]);
        }
        Kind::Mismatch.error(format!("{rule}; {}", lines.join("; ")))
    }

    fn describe(&self, side: &Side) -> String {
        let Some(step) = side.collectives.get(self.number) else {
            return format!("a plan with only {} collectives ({})", side.collectives.len(), side.committed_at);
        };
        let mut arguments = Vec::new();
        for position in [step.output.filter(|_| step.output != step.input), step.input].into_iter().flatten() {
            let view = &side.views[position as usize];
            let is_own = view.memory == self.graph.fabric.device(self.graph.workers[side.rank as usize]);
            arguments.push(if is_own {
                view.layout.to_string()
            } else {
                format!("{} in {} memory", view.layout, view.memory)
            });
        }
        arguments.extend(step.collective.root.map(|root| format!("root={root}")));
        arguments.extend(step.collective.reduction.map(|reduction| format!("op={reduction}")));
        format!("{}({}) at {}", step.collective.kind.name(), arguments.join(", "), side.places[step.place as usize])
    }
}
