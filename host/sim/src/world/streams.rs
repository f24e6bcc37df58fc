//! When simulated work runs: streams in order, and aborts.
//!
//! A one-sided read needs its source's process once, to map it. [Two-sided transfers](super::two_sided) do not wait
//! in streams.

use rdt_core::id::{WorkId, WorkerId};
use rdt_core::tensor::CopyPlan;
use rdt_core::transports::lost;
use rdt_core::work::{Output, StreamId, Transfer, Work};
use rdt_core::{Kind, Result};

use super::links::Waiter;
use super::process::{Job, Phase};
use super::two_sided::Half;
use super::{StepResult, World};
use crate::event::Event;
use crate::event_queue::{EventSource, site};
use crate::hardware::device_link;
use crate::schedule::{Choice, Site};

fn bytes(copy_plans: &[CopyPlan]) -> u64 {
    copy_plans.iter().map(CopyPlan::bytes).sum()
}

/// How long work within one worker takes.
fn time_for(work: &Work) -> u64 {
    match work {
        Work::Busy { nanoseconds } => *nanoseconds,
        Work::Grow { .. } | Work::Unmap { .. } => 50_000,
        Work::Copy(memory, copy_plans) => device_link(*memory).time_for(bytes(copy_plans)),
        Work::Cross { to, .. } => device_link(to.memory).time_for(to.gather.bytes()),
        Work::Evaluate(formulas) => {
            // What it borrows has taken its link's time, and a copy's rate counts a read and a write.
            let own = formulas.list.iter().flat_map(|formula| formula.operands.iter().chain([&formula.target]));
            let touched = own.filter(|view| view.lender.is_none()).map(|view| view.gather.bytes());
            device_link(formulas.memory).time_for(touched.fold(0, u64::saturating_add) / 2)
        }
        Work::Scale(scaling) => device_link(scaling.memory).time_for(scaling.source.gather.bytes()),
        Work::List(list) => list.iter().map(time_for).fold(0, u64::saturating_add),
        work => {
            let region = work.region().expect("a transfer takes its link's time");
            device_link(region.memory).time_for(region.gather.bytes())
        }
    }
}

impl World<'_> {
    /// The checkers see work that is `behind` other work only once that has ended.
    pub(super) fn submit(
        &mut self,
        worker: WorkerId,
        stream: StreamId,
        id: WorkId,
        work: Work,
        behind: Option<WorkId>,
    ) -> StepResult {
        if behind.is_none() {
            self.observe(worker, Event::Submitted(stream, id, &work))?;
        }
        let process = &mut self.processes[worker];
        process.host.trace_work(stream, id, &work);
        match work {
            Work::Send(_) | Work::Receive(_) => return self.post_half(worker, Half { id, stream, work }),
            Work::Borrow(_) | Work::Pull(_) => _ = process.transfers.insert(id, stream),
            _ => {}
        }
        let jobs = process.streams.entry(stream).or_default();
        jobs.push_back(Job { id, work, phase: Phase::Waiting, aborted: false, behind, flow: None });
        if jobs.len() == 1 { self.begin_job(worker, stream) } else { Ok(()) }
    }

    /// Lets an actor's fetches go on that waited for this work of its compute stream.
    fn release_followers(&mut self, worker: WorkerId, leader: StreamId, ended: WorkId) -> StepResult {
        let StreamId::Compute(actor) = leader else { return Ok(()) };
        let stream = StreamId::Transfer(actor);
        let mut released = Vec::new();
        for (place, job) in self.processes[worker].streams.get_mut(&stream).into_iter().flatten().enumerate() {
            if job.behind == Some(ended) {
                job.behind = None;
                released.push((place, job.id, job.work.clone()));
            }
        }
        for (place, id, work) in released {
            self.observe(worker, Event::Submitted(stream, id, &work))?;
            if place == 0 {
                self.begin_job(worker, stream)?;
            }
        }
        Ok(())
    }

    /// Starts the work at the head of a stream, if there is any.
    fn begin_job(&mut self, worker: WorkerId, stream: StreamId) -> StepResult {
        let process = &mut self.processes[worker];
        let skips_busy_time = process.skips_busy_time;
        let Some(job) = process.head(stream).filter(|job| job.behind.is_none()) else { return Ok(()) };
        job.phase = Phase::Running;
        let time = match &job.work {
            _ if job.aborted => {
                job.phase = Phase::Stopping;
                0
            }
            Work::Borrow(transfer) | Work::Pull(transfer) => {
                let (id, transfer) = (job.id, transfer.clone());
                if matches!(job.work, Work::Pull(_)) {
                    self.write_junk(worker, &transfer);
                }
                self.begin_read(worker, stream, id, &transfer);
                return Ok(());
            }
            Work::Collective(communicator, collective) => {
                let (communicator, collective) = (*communicator, collective.clone());
                self.meet(communicator, &collective);
                return Ok(());
            }
            Work::Busy { .. } if skips_busy_time => 0,
            work => time_for(work),
        };
        self.schedule_in(
            EventSource::Stream(worker, stream),
            time.saturating_add(device_link(self.setup.transport.memory).latency_ns),
        );
        Ok(())
    }

    fn begin_read(&mut self, worker: WorkerId, stream: StreamId, id: WorkId, transfer: &Transfer) {
        if transfer.peer == worker {
            self.schedule_in(EventSource::Stream(worker, stream), device_link(transfer.to).time_for(transfer.bytes()));
        } else {
            let flow = self.start_flow((worker, id), transfer, Waiter::Stream(worker, stream));
            self.processes[worker].head(stream).expect("it is at the head").flow = Some(flow);
        }
    }

    pub(super) fn abort(&mut self, worker: WorkerId, id: WorkId) -> StepResult {
        let process = &mut self.processes[worker];
        if let Some(half) = process.halves.get(&id).cloned() {
            return self.abort_half(worker, &half);
        }
        let stream = process.transfers[&id];
        let jobs = process.streams.get_mut(&stream).expect("the transfer is on its stream");
        let (place, job) = jobs.iter_mut().enumerate().find(|(_, job)| job.id == id).expect("as above");
        let was_aborted = std::mem::replace(&mut job.aborted, true);
        if was_aborted || place > 0 || job.behind.is_some() {
            return Ok(());
        }
        let work = job.work.clone();
        let late = self.late_bytes(worker, stream, site(id), &work);
        let job = self.processes[worker].head(stream).expect("it is at the head");
        job.phase = if late.is_some() { Phase::Straggling } else { Phase::Stopping };
        if let Some(flow) = job.flow.take() {
            self.stop_flow(flow);
        }
        let event_source = EventSource::Stream(worker, stream);
        if let Some(&Transfer { peer, .. }) = work.transfer() {
            self.processes[peer].parked.retain(|parked| *parked != event_source);
            for node in &mut self.nodes {
                node.parked.retain(|parked| *parked != event_source);
            }
        }
        self.schedule_in(event_source, late.unwrap_or(self.setup.link.latency_ns));
        Ok(())
    }

    /// For how long an aborted transfer goes on, if that fault occurs.
    pub(super) fn late_bytes(&mut self, worker: WorkerId, stream: StreamId, site: Site, work: &Work) -> Option<u64> {
        let late = self.events.chooser.fault(Choice::LateBytes, site, 1_000..=100_000_000)?;
        if let Some(story) = &mut self.story {
            let subject = story.of_work(worker, stream, work);
            story.deviate(self.events.now(), subject, "is aborted, and yet goes on for", late);
        }
        Some(late)
    }

    /// Whether a transfer between two living workers fails, and if so in which of these ways, each with its words.
    pub(super) fn transfer_failure<T: Copy>(
        &mut self,
        receiver: WorkerId,
        stream: StreamId,
        id: WorkId,
        work: &Work,
        ways: &[(T, &str)],
    ) -> Option<T> {
        let value = self.events.chooser.fault(Choice::FailedTransfer, site(id), 1..=ways.len() as u64)?;
        let (way, words) = ways[(value - 1) as usize % ways.len()];
        if let Some(story) = &mut self.story {
            let subject = story.of_work(receiver, stream, work);
            story.fail(self.events.now(), subject, words);
        }
        Some(way)
    }

    /// Whether a partition keeps two workers apart. If so, the source's event comes again when it heals.
    pub(super) fn park_at_partition(&mut self, event_source: EventSource, one: WorkerId, other: WorkerId) -> bool {
        let Some(node) = self.blocking_node(one, other) else { return false };
        if !node.parked.contains(&event_source) {
            node.parked.push(event_source);
        }
        true
    }

    /// Cuts busy time short.
    pub(super) fn skip_busy_time(&mut self, worker: WorkerId) {
        let process = &mut self.processes[worker];
        process.skips_busy_time = true;
        let busy = process.streams.iter().filter(|(_, jobs)| matches!(jobs[0].work, Work::Busy { .. }));
        for stream in Vec::from_iter(busy.map(|(&stream, _)| stream)) {
            self.schedule_in(EventSource::Stream(worker, stream), 0);
        }
    }

    /// The work at the head of a stream has had its time.
    pub(super) fn finish_job(&mut self, worker: WorkerId, stream: StreamId, site: Site) -> StepResult {
        let job = self.processes[worker].head(stream).expect("the event is for the stream's head");
        let (id, phase, work) = (job.id, job.phase, job.work.clone());
        let result = match (phase, &work) {
            (Phase::Stopping, _) => Err(Kind::Aborted.error("the transfer was aborted")),
            (Phase::Straggling, Work::Pull(transfer)) => {
                self.write_junk(worker, transfer);
                Ok(Output::Nothing)
            }
            (Phase::Straggling, Work::Borrow(_)) => Ok(Output::Nothing),
            (_, Work::Borrow(transfer) | Work::Pull(transfer)) => {
                if self.wait_for_source(worker, stream, transfer.peer) {
                    return Ok(());
                }
                self.land(worker, stream, id, &work).map(|()| Output::Nothing)
            }
            (_, Work::Collective(..)) => self.finish_collective(worker, id, &work)?,
            _ => self.apply(worker, stream, work, site)?,
        };
        let process = &mut self.processes[worker];
        process.host.trace(|journal, now| journal.finish(now, id.0, result.is_ok()));
        process.transfers.remove(&id);
        process.streams.entry(stream).or_default().pop_front();
        if process.streams[&stream].is_empty() {
            process.streams.remove(&stream);
        }
        self.observe(worker, Event::Completed(id))?;
        self.release_followers(worker, stream, id)?;
        self.processes[worker].core().handle_completion(id, result);
        self.begin_job(worker, stream)
    }

    /// Whether a read cannot end yet. If so, its event comes again when it may.
    fn wait_for_source(&mut self, worker: WorkerId, stream: StreamId, peer: WorkerId) -> bool {
        let event_source = EventSource::Stream(worker, stream);
        if self.park_at_partition(event_source, worker, peer) {
            return true;
        }
        let must_wait = self.needs_source(worker, peer) && self.processes[peer].frozen.is_some();
        if must_wait {
            self.processes[peer].parked.push(event_source);
        }
        must_wait
    }

    fn needs_source(&self, worker: WorkerId, peer: WorkerId) -> bool {
        peer != worker && !self.processes[worker].mapped.contains(&peer)
    }

    /// Moves the bytes of a one-sided read.
    fn land(&mut self, worker: WorkerId, stream: StreamId, id: WorkId, work: &Work) -> Result<()> {
        let transfer = work.transfer().expect("only a read lands by itself");
        let peer = transfer.peer;
        if self.needs_source(worker, peer) && self.processes[peer].is_dead() {
            return Err(lost(peer));
        }
        self.processes[worker].mapped.insert(peer);
        let can_fail = peer != worker && !transfer.copy_plans.is_empty();
        if can_fail && self.transfer_failure(worker, stream, id, work, &[((), "fails in its read")]).is_some() {
            return Err(Kind::Device.error("the simulated read failed"));
        }
        if let Work::Borrow(_) = work {
            return Ok(());
        }
        self.carry(peer, &transfer.copy_plans, worker, transfer)
    }
}
