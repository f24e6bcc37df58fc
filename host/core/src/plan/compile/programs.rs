//! Dealing batches out to the members: each gets its ends of them, and what each end follows.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use smallvec::SmallVec;

use crate::id::{ActorId, WorkerId};
use crate::numeric::{Formula, Formulas, Operand};
use crate::plan::batches::{Batch, Contents};
use crate::plan::graph::{Evaluation, Graph, NodeId, Step, ViewId};
use crate::plan::{Direction, FarEnd, Peer, Planned, Program, Task};
use crate::tensor::{CopyPlan, CopyPlans};
use crate::work::{NcclCollective, TransportId};

/// Where a batch is in one member's program.
#[derive(Clone, Copy)]
struct Position {
    rank: u32,
    /// What waits for its prerequisites, and what its followers wait for.
    transfer: u32,
}

/// Its lists are by rank.
pub struct Programs<'a> {
    graph: &'a Graph<'a>,
    actors: &'a [(ActorId, WorkerId)],
    eager_bytes: u64,
    peers: Vec<BTreeSet<(ActorId, WorkerId)>>,
    programs: Vec<Program>,
    /// By host, the workers to which collectives bring bytes.
    busy: BTreeMap<u32, BTreeSet<WorkerId>>,
}

impl<'a> Programs<'a> {
    pub fn new(graph: &'a Graph<'a>, actors: &'a [(ActorId, WorkerId)], eager_bytes: u64) -> Self {
        let peers = vec![BTreeSet::new(); actors.len()];
        Self { graph, actors, eager_bytes, peers, programs: Vec::new(), busy: BTreeMap::new() }
    }

    fn evaluation(&self, node: NodeId) -> &'a Evaluation {
        let Step::Evaluate(evaluation) = &self.graph.nodes[node as usize].step else {
            unreachable!("a batch has one kind of node");
        };
        evaluation
    }

    pub fn add_peers(&mut self, batches: &[Batch]) {
        for batch in batches {
            self.add_pair(batch.source, batch.target);
            let Contents::Evaluations(nodes) = &batch.contents else { continue };
            for &node in nodes {
                for operand in &self.evaluation(node).operands {
                    self.add_pair(operand.rank, batch.target);
                }
            }
        }
    }

    pub fn add_pair(&mut self, one: u32, other: u32) {
        if one != other {
            self.peers[one as usize].insert(self.actors[other as usize]);
            self.peers[other as usize].insert(self.actors[one as usize]);
        }
    }

    pub fn finish(mut self, number: u64, batches: &[Batch]) -> Vec<Program> {
        let peer = |&(actor, worker): &_| Peer { actor, worker, first: Vec::new(), eager: None };
        let program =
            |peers: &BTreeSet<_>| Program { number, peers: peers.iter().map(peer).collect(), transfers: vec![] };
        self.programs = self.peers.iter().map(program).collect();

        // Sends and receives may be uneven, so that a worker which ends early leaves its cores to the others.
        if !self.graph.sides[0].collectives.is_empty() {
            for batch in batches.iter().filter(|batch| !matches!(batch.contents, Contents::Signal)) {
                let worker = self.graph.workers[batch.target as usize];
                self.busy.entry(self.graph.fabric.host(worker)).or_default().insert(worker);
            }
        }

        let mut positions = Vec::with_capacity(batches.len());
        for batch in batches {
            positions.push(match &batch.contents {
                Contents::Copies(copies) => self.add_copies(batch, copies),
                Contents::Evaluations(nodes) => self.add_evaluations(batch, nodes),
                Contents::Nccl(collective) => self.add_nccl(batch, collective),
                Contents::Signal => self.add_signal(batch),
            });
        }
        for (batch, own) in batches.iter().zip(&positions) {
            for &(rank, earlier) in &batch.after {
                // Of a member's several parts in a batch, the last ends last.
                let earlier = at_rank(&positions[earlier], rank).last().expect("an edge's rank has a part in both");
                for later in at_rank(own, rank) {
                    self.order(rank, earlier.transfer, later.transfer);
                }
            }
        }
        self.programs
    }

    fn busy_workers(&self, batch: &Batch) -> u32 {
        let host = self.graph.host(batch.target);
        self.busy.get(&host).map_or(1, |workers| workers.len() as u32)
    }

    fn order(&mut self, rank: u32, earlier: u32, later: u32) {
        let transfers = &mut self.programs[rank as usize].transfers;
        transfers[earlier as usize].followers.push(later);
        transfers[later as usize].prerequisites += 1;
    }

    fn transport(&self, batch: &Batch, source: u32) -> TransportId {
        let end = |rank: u32, memory| (self.graph.workers[rank as usize], memory);
        self.graph.fabric.best(end(source, batch.from), end(batch.target, batch.to))
    }

    fn push(
        &mut self,
        rank: u32,
        batch: &Batch,
        source: u32,
        direction: Direction,
        (task, copy_plans): Load,
    ) -> Position {
        let planned = Planned {
            direction,
            task,
            transport: self.transport(batch, source),
            from: batch.from,
            to: batch.to,
            copy_plans,
            prerequisites: 0,
            followers: Vec::new(),
        };
        let transfers = &mut self.programs[rank as usize].transfers;
        transfers.push(planned);
        Position { rank, transfer: transfers.len() as u32 - 1 }
    }

    fn add_local(&mut self, batch: &Batch, load: Load) -> Position {
        self.push(batch.target, batch, batch.target, Direction::Local, load)
    }

    /// The transfer that is to be added next at `other`, as the member of rank `own` knows it.
    fn far_end(&self, own: u32, other: u32) -> FarEnd {
        let peer = self.programs[own as usize].position_of(self.actors[other as usize].0);
        let transfer = self.programs[other as usize].transfers.len() as u32;
        FarEnd { peer: peer.expect("each end is a peer of the other"), transfer }
    }

    /// Adds both ends of a transfer from `source` to the batch's target.
    fn add_ends(&mut self, batch: &Batch, source: u32, outgoing: Load, incoming: Load) -> [Position; 2] {
        let (receiver, sender) = (self.far_end(source, batch.target), self.far_end(batch.target, source));
        if is_first(batch, source) {
            self.programs[batch.target as usize].peers[sender.peer as usize].first.push(receiver.transfer);
        }
        [
            self.push(source, batch, source, Direction::Outgoing(receiver), outgoing),
            self.push(batch.target, batch, source, Direction::Incoming(sender), incoming),
        ]
    }

    fn add_nccl(&mut self, batch: &Batch, collective: &Arc<NcclCollective>) -> Positions {
        let position = self.add_local(batch, (Task::Nccl(collective.clone()), CopyPlans::default()));
        self.programs[position.rank as usize].transfers[position.transfer as usize].transport = collective.transport;
        sorted([position])
    }

    fn add_signal(&mut self, batch: &Batch) -> Positions {
        let signal = || (Task::Signal, CopyPlans::default());
        if batch.source == batch.target {
            return sorted([self.add_local(batch, signal())]);
        }
        sorted(self.add_ends(batch, batch.source, signal(), signal()))
    }

    fn add_copies(&mut self, batch: &Batch, copies: &[(ViewId, ViewId)]) -> Positions {
        let copy_plans = copy_plans(self.graph, copies).planned(self.busy_workers(batch));
        if batch.source == batch.target {
            return sorted([self.add_local(batch, (Task::Copy, copy_plans))]);
        }
        let (from, to) = (self.graph.end(copies[0].0), self.graph.end(copies[0].1));
        let receiver = self.far_end(batch.source, batch.target).peer as usize;
        let program = &mut self.programs[batch.source as usize];
        let is_eager = (1..=self.eager_bytes).contains(&copy_plans.bytes())
            && is_first(batch, batch.source)
            && program.peers[receiver].eager.is_none()
            && self.graph.fabric.eager_transport(from, to).is_some();
        if is_eager {
            program.peers[receiver].eager = Some(program.transfers.len() as u32);
            let gathers = copy_plans.iter().map(|copy_plan| copy_plan.clone().source()).collect();
            let scatters = copy_plans.iter().map(|copy_plan| copy_plan.reversed().source()).collect();
            return sorted(self.add_ends(batch, batch.source, (Task::Eager, gathers), (Task::Eager, scatters)));
        }
        let is_two_sided = from.0 != to.0 && self.graph.fabric.transport(self.transport(batch, batch.source)).two_sided;
        let to_send = if is_two_sided { copy_plans.clone() } else { CopyPlans::default() };
        sorted(self.add_ends(batch, batch.source, (Task::Copy, to_send), (Task::Copy, copy_plans)))
    }

    /// One borrow from each member that has operands, and then the formulas.
    fn add_evaluations(&mut self, batch: &Batch, nodes: &[NodeId]) -> Positions {
        let graph = self.graph;
        let mut lenders = BTreeMap::new();
        let mut borrowed = BTreeMap::<u32, Vec<CopyPlan>>::new();
        let mut list = Vec::with_capacity(nodes.len());
        for &node in nodes {
            let &Evaluation { reduction, divisor, ref operands, target } = self.evaluation(node);
            let mut formula = Formula {
                reduction,
                divisor,
                operands: SmallVec::new(),
                target: Operand::of(None, graph.layout(target)),
            };
            for &view in operands {
                let lender = (graph.end(view).0, self.transport(batch, view.rank));
                let next = lenders.len() as u32;
                let number = (lender.0 != graph.end(target).0).then(|| *lenders.entry(lender).or_insert(next));
                let operand = Operand::of(number, graph.layout(view));
                if view.rank != batch.target {
                    borrowed.entry(view.rank).or_default().push(operand.gather.clone());
                }
                formula.operands.push(operand);
            }
            list.push(formula);
        }

        let mut positions = Vec::new();
        let mut far_ends = Vec::new();
        for (rank, gathers) in borrowed {
            far_ends.push(self.far_end(batch.target, rank));
            let outgoing = (Task::Borrow, CopyPlans::default());
            positions.extend(self.add_ends(batch, rank, outgoing, (Task::Borrow, gathers.into())));
        }
        let mut lenders = Vec::from_iter(lenders);
        lenders.sort_by_key(|&(_, number)| number);
        let formulas = Formulas::new(batch.to, lenders.into_iter().map(|(lender, _)| lender).collect(), list);
        let formulas = Formulas { busy_workers: self.busy_workers(batch), ..formulas };
        let evaluation = self.add_local(batch, (Task::Evaluate(Arc::new(formulas), far_ends), CopyPlans::default()));
        for borrow in positions.iter().filter(|position| position.rank == batch.target) {
            self.order(batch.target, borrow.transfer, evaluation.transfer);
        }
        positions.push(evaluation);
        sorted(positions)
    }
}

type Load = (Task, CopyPlans);

/// All the parts of a batch, by rank and then in their order.
type Positions = SmallVec<[Position; 2]>;

fn sorted(positions: impl IntoIterator<Item = Position>) -> Positions {
    let mut positions = Positions::from_iter(positions);
    positions.sort_by_key(|position| position.rank);
    positions
}

fn at_rank(positions: &[Position], rank: u32) -> &[Position] {
    let start = positions.partition_point(|position| position.rank < rank);
    &positions[start..positions.partition_point(|position| position.rank <= rank)]
}

/// Whether it follows nothing at this rank.
fn is_first(batch: &Batch, rank: u32) -> bool {
    batch.after.range((rank, 0)..=(rank, usize::MAX)).next().is_none()
}

fn copy_plans(graph: &Graph<'_>, copies: &[(ViewId, ViewId)]) -> CopyPlans {
    CopyPlan::merged(copies.iter().map(|&(source, target)| {
        let (source, target) = (graph.layout(source), graph.layout(target));
        if source.fits(target) {
            return CopyPlan::between(source, target);
        }
        let (source, target) = source.aligned(target).expect("the views were compared");
        CopyPlan::between(&source, &target)
    }))
}
