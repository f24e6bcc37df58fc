//! NCCL's own collectives. A worker runs one at a time, and each waits until it is the next at all its members.
//!
//! An abort or an error at one member leaves junk at those that have yet to end. Sums are in the order of the ranks,
//! which NCCL does not promise.

use std::ops::Range;

use rdt_core::id::{WorkId, WorkerId};
use rdt_core::numeric::{Formula, Operand, Reduction};
use rdt_core::plan::CollectiveKind;
use rdt_core::tensor::CopyPlan;
use rdt_core::work::{CommunicatorId, Memory, NcclCollective, Output, Region, StreamId, Work};
use rdt_core::{Kind, Result};

use super::World;
use super::process::{Job, Phase};
use crate::checks::Violation;
use crate::event_queue::EventSource;
use crate::memory::{Content, Source};

const STREAM: StreamId = StreamId::Collectives;

fn region(range: &Range<u64>) -> Region {
    Region { memory: Memory::Cuda, gather: CopyPlan::contiguous(range.start, 0, range.end - range.start) }
}

fn is_on(job: &Job, communicator: CommunicatorId) -> bool {
    matches!(job.work, Work::Collective(own, _) if own == communicator)
}

/// What every member's `out` is, or is a part of.
fn whole_result(collective: &NcclCollective, mut inputs: Vec<Content>) -> Result<Content> {
    let Some(reduction) = collective.reduction else {
        return Ok(inputs.drain(..).flat_map(|input| input.0).collect());
    };
    let view = Operand { lender: None, dtype: collective.dtype, gather: region(&collective.input).gather };
    let divisor = if reduction == Reduction::Avg { inputs.len() as u32 } else { 1 };
    let operands = vec![view.clone(); inputs.len()].into();
    Content::of_formula(&Formula { reduction: Some(reduction), divisor, operands, target: view }, inputs)
}

impl World<'_> {
    /// A collective has come to the head of a worker's stream.
    pub(super) fn meet(&mut self, communicator: CommunicatorId, collective: &NcclCollective) {
        let mut members = Vec::new();
        let mut waiters = Vec::new();
        for &worker in collective.workers.iter() {
            let process = &mut self.processes[worker];
            if process.is_dead() || process.collective_result.is_some() {
                return;
            }
            match process.head(STREAM) {
                Some(Job { id, work: Work::Collective(own, part), phase: Phase::Running, .. })
                    if *own == communicator =>
                {
                    members.push((worker, part.clone()));
                    waiters.push((worker, *id));
                }
                _ => return,
            }
        }
        let read = |(worker, part): &(WorkerId, std::sync::Arc<NcclCollective>)| {
            self.processes[*worker].pool(Memory::Cuda).read(&region(&part.input).gather)
        };
        let whole = members.iter().map(read).collect::<Result<_>>().and_then(|inputs| whole_result(collective, inputs));
        for (worker, part) in members {
            let len = part.output.end - part.output.start;
            let result = whole.clone().map(|whole| {
                let mut cursor = whole.cursor();
                let skip = if part.kind == CollectiveKind::ReduceScatter { u64::from(part.rank) * len } else { 0 };
                cursor.take(skip).for_each(drop);
                cursor.take(len).collect()
            });
            let process = &mut self.processes[worker];
            // Only an unreadable file can make it fail, and then so does the collective.
            _ = process.pool(Memory::Cuda).write(&region(&part.output).gather, Content::of(Source::Junk, len));
            process.collective_result = Some(result);
        }
        self.start_rings(collective, waiters.into());
    }

    pub(super) fn finish_collective(
        &mut self,
        worker: WorkerId,
        id: WorkId,
        work: &Work,
    ) -> Result<Result<Output>, Violation> {
        let Work::Collective(communicator, collective) = work else { unreachable!("only a collective meets others") };
        let result = self.processes[worker].collective_result.take().expect("it has met its members");
        if self.transfer_failure(worker, STREAM, id, work, &[((), "fails in NCCL")]).is_some() {
            self.spoil(*communicator, collective);
            return Ok(Err(Kind::Device.error("the simulated collective failed")));
        }
        self.write(worker, &region(&collective.output), result)
    }

    fn spoil(&mut self, communicator: CommunicatorId, collective: &NcclCollective) {
        for &worker in collective.workers.iter() {
            let process = &mut self.processes[worker];
            if process.head(STREAM).is_some_and(|job| is_on(job, communicator))
                && let Some(Ok(result)) = &mut process.collective_result
            {
                *result = Content::of(Source::Junk, result.size());
            }
        }
    }

    pub(super) fn close_communicator(&mut self, worker: WorkerId, communicator: CommunicatorId) {
        let process = &mut self.processes[worker];
        for job in process.streams.get_mut(&STREAM).into_iter().flatten().filter(|job| is_on(job, communicator)) {
            job.aborted = true;
        }
        let Some(job) = process.head(STREAM).filter(|job| is_on(job, communicator)) else { return };
        job.phase = Phase::Stopping;
        let id = job.id;
        let Work::Collective(_, collective) = job.work.clone() else { unreachable!("it is on a communicator") };
        process.collective_result = None;
        let event_source = EventSource::Stream(worker, STREAM);
        process.parked.retain(|parked| *parked != event_source);
        self.spoil(communicator, &collective);
        self.stop_rings((worker, id));
        self.schedule_in(event_source, self.setup.link.latency_ns);
    }
}
