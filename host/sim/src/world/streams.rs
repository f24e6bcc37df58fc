//! When simulated work runs: streams in order, links with a latency and a bandwidth, and aborts.
//!
//! A one-sided read needs its source's process once, to map it. [Two-sided transfers](super::two_sided) do not wait
//! in streams.

use rdt_core::fabric::Crossing;
use rdt_core::id::{WorkId, WorkerId};
use rdt_core::tensor::CopyPlan;
use rdt_core::transports::lost;
use rdt_core::work::{Output, StreamId, Transfer, Work};
use rdt_core::{Kind, Result};

use super::machine::{Job, Phase};
use super::two_sided::Half;
use super::{Flow, World};
use crate::agenda::{Agent, site};
use crate::event::Event;
use crate::hardware::{Link, TRANSPORTS, Transport, device_link};
use crate::schedule::{Choice, Site};

fn bytes(copy_plans: &[CopyPlan]) -> u64 {
    copy_plans.iter().map(CopyPlan::bytes).sum()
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
    ) -> Flow {
        if behind.is_none() {
            self.see(worker, Event::Submitted(stream, id, &work))?;
        }
        let machine = &mut self.machines[worker];
        machine.host.trace_work(stream, id, &work);
        match work {
            Work::Send(_) | Work::Receive(_) => return self.post_half(worker, Half { id, stream, work }),
            Work::Pull(_) => _ = machine.transfers.insert(id, stream),
            _ => {}
        }
        let jobs = machine.streams.entry(stream).or_default();
        jobs.push_back(Job { id, work, phase: Phase::Waiting, aborted: false, behind });
        if jobs.len() == 1 { self.begin_job(worker, stream) } else { Ok(()) }
    }

    /// Lets an actor's fetches go on that waited for this work of its compute stream.
    fn release_followers(&mut self, worker: WorkerId, leader: StreamId, ended: WorkId) -> Flow {
        let StreamId::Compute(actor) = leader else { return Ok(()) };
        let stream = StreamId::Transfer(actor);
        let mut released = Vec::new();
        for (place, job) in self.machines[worker].streams.get_mut(&stream).into_iter().flatten().enumerate() {
            if job.behind == Some(ended) {
                job.behind = None;
                released.push((place, job.id, job.work.clone()));
            }
        }
        for (place, id, work) in released {
            self.see(worker, Event::Submitted(stream, id, &work))?;
            if place == 0 {
                self.begin_job(worker, stream)?;
            }
        }
        Ok(())
    }

    /// Starts the work at the head of a stream, if there is any.
    fn begin_job(&mut self, worker: WorkerId, stream: StreamId) -> Flow {
        let machine = &mut self.machines[worker];
        let skips_busy_time = machine.skips_busy_time;
        let Some(job) = machine.head(stream).filter(|job| job.behind.is_none()) else { return Ok(()) };
        job.phase = Phase::Running;
        let time = match &job.work {
            _ if job.aborted => {
                job.phase = Phase::Stopping;
                0
            }
            Work::Send(_) | Work::Receive(_) => unreachable!("halves go to their pairs"),
            Work::Pull(transfer) => {
                let transfer = transfer.clone();
                let end = self.begin_transfer(worker, &transfer, 0);
                self.plan(Agent::Stream(worker, stream), end);
                return Ok(());
            }
            Work::Busy { .. } if skips_busy_time => 0,
            Work::Busy { nanoseconds } => *nanoseconds,
            Work::Grow { .. } | Work::Unmap { .. } => 50_000,
            Work::Copy(memory, copy_plans) => device_link(*memory).time_for(bytes(copy_plans)),
            Work::Zero(region)
            | Work::Fill(region, _)
            | Work::Matches(region, _)
            | Work::Checksum(region)
            | Work::Read(region)
            | Work::Write(region, _)
            | Work::Load(region, _)
            | Work::Save(region, _)
            | Work::Cross { to: region, .. } => device_link(region.memory).time_for(region.gather.bytes()),
        };
        self.after(
            Agent::Stream(worker, stream),
            time.saturating_add(device_link(self.setup.transport.memory).latency_ns),
        );
        Ok(())
    }

    /// Takes the sender's outgoing link and the receiver's incoming link for as long as the bytes need, from `ready`
    /// on or later. Gives the time at which the last byte arrives.
    pub(super) fn begin_transfer(&mut self, receiver: WorkerId, transfer: &Transfer, ready: u64) -> u64 {
        self.scribble(receiver, transfer);
        let ready = ready.max(self.agenda.now());
        if transfer.peer == receiver {
            return ready + device_link(transfer.to).time_for(transfer.bytes());
        }
        let (way, link) = self.inner_link(transfer).map_or((0, self.setup.link), |link| (1, link));
        let start =
            ready.max(self.machines[transfer.peer].free_at[way][0]).max(self.machines[receiver].free_at[way][1]);
        let end = start.saturating_add(link.time_for(transfer.bytes()));
        self.machines[transfer.peer].free_at[way][0] = end;
        self.machines[receiver].free_at[way][1] = end;
        end.saturating_add(link.latency_ns)
    }

    /// With several nodes, the run's link is the one between them, and a transport within a node has its own.
    fn inner_link(&self, transfer: &Transfer) -> Option<Link> {
        let name = &self.setup.fabric.transport(transfer.transport).name;
        let inner = |it: &&Transport| self.plan.nodes > 1 && it.name == name && it.crossing == Crossing::None;
        TRANSPORTS.iter().find(inner).map(|transport| transport.link)
    }

    pub(super) fn abort(&mut self, worker: WorkerId, id: WorkId) -> Flow {
        let machine = &mut self.machines[worker];
        if let Some(half) = machine.halves.get(&id).cloned() {
            return self.abort_half(worker, &half);
        }
        let stream = machine.transfers[&id];
        let jobs = machine.streams.get_mut(&stream).expect("the transfer is on its stream");
        let (place, job) = jobs.iter_mut().enumerate().find(|(_, job)| job.id == id).expect("as above");
        let was_aborted = std::mem::replace(&mut job.aborted, true);
        if was_aborted || place > 0 || job.behind.is_some() {
            return Ok(());
        }
        let work = job.work.clone();
        let late = self.late_bytes(worker, stream, site(id), &work);
        let job = self.machines[worker].head(stream).expect("it is at the head");
        job.phase = if late.is_some() { Phase::Straggling } else { Phase::Stopping };
        let agent = Agent::Stream(worker, stream);
        if let Work::Pull(Transfer { peer, .. }) = work {
            self.machines[peer].parked.retain(|parked| *parked != agent);
            for node in &mut self.nodes {
                node.parked.retain(|parked| *parked != agent);
            }
        }
        self.after(agent, late.unwrap_or(self.setup.link.latency_ns));
        Ok(())
    }

    /// For how long an aborted transfer goes on, if that fault strikes.
    pub(super) fn late_bytes(&mut self, worker: WorkerId, stream: StreamId, site: Site, work: &Work) -> Option<u64> {
        let late = self.agenda.chooser.fault(Choice::LateBytes, site, 1_000..=100_000_000)?;
        if let Some(story) = &mut self.story {
            let subject = story.of_work(worker, stream, work);
            story.deviate(self.agenda.now(), subject, "is aborted, and yet goes on for", late);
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
        let value = self.agenda.chooser.fault(Choice::FailedTransfer, site(id), 1..=ways.len() as u64)?;
        let (way, words) = ways[(value - 1) as usize % ways.len()];
        if let Some(story) = &mut self.story {
            let subject = story.of_work(receiver, stream, work);
            story.fail(self.agenda.now(), subject, words);
        }
        Some(way)
    }

    /// Whether a partition keeps two workers apart. If so, the agent's event comes again when it heals.
    pub(super) fn park_at_partition(&mut self, agent: Agent, one: WorkerId, other: WorkerId) -> bool {
        let Some(node) = self.barrier(one, other) else { return false };
        if !node.parked.contains(&agent) {
            node.parked.push(agent);
        }
        true
    }

    /// Cuts busy time short.
    pub(super) fn skip_busy_time(&mut self, worker: WorkerId) {
        let machine = &mut self.machines[worker];
        machine.skips_busy_time = true;
        let busy = machine.streams.iter().filter(|(_, jobs)| matches!(jobs[0].work, Work::Busy { .. }));
        for stream in Vec::from_iter(busy.map(|(&stream, _)| stream)) {
            self.after(Agent::Stream(worker, stream), 0);
        }
    }

    /// The work at the head of a stream has had its time.
    pub(super) fn finish_job(&mut self, worker: WorkerId, stream: StreamId, site: Site) -> Flow {
        let job = self.machines[worker].head(stream).expect("the event is for the stream's head");
        let (id, phase, work) = (job.id, job.phase, job.work.clone());
        let result = match (phase, &work) {
            (Phase::Stopping, _) => Err(Kind::Aborted.error("the transfer was aborted")),
            (Phase::Straggling, Work::Pull(transfer)) => {
                self.scribble(worker, transfer);
                Ok(Output::Nothing)
            }
            (_, Work::Pull(transfer)) => {
                if self.wait_for_source(worker, stream, transfer.peer) {
                    return Ok(());
                }
                self.land(worker, stream, id, &work).map(|()| Output::Nothing)
            }
            _ => self.apply(worker, stream, work, site)?,
        };
        let machine = &mut self.machines[worker];
        machine.host.trace(|journal, now| journal.finish(now, id.0, result.is_ok()));
        machine.transfers.remove(&id);
        machine.streams.entry(stream).or_default().pop_front();
        if machine.streams[&stream].is_empty() {
            machine.streams.remove(&stream);
        }
        self.see(worker, Event::Completed(id))?;
        self.release_followers(worker, stream, id)?;
        self.machines[worker].core().handle_completion(id, result);
        self.begin_job(worker, stream)
    }

    /// Whether a read cannot end yet. If so, its event comes again when it may.
    fn wait_for_source(&mut self, worker: WorkerId, stream: StreamId, peer: WorkerId) -> bool {
        let agent = Agent::Stream(worker, stream);
        if self.park_at_partition(agent, worker, peer) {
            return true;
        }
        let must_wait = self.needs_source(worker, peer) && self.machines[peer].frozen.is_some();
        if must_wait {
            self.machines[peer].parked.push(agent);
        }
        must_wait
    }

    fn needs_source(&self, worker: WorkerId, peer: WorkerId) -> bool {
        peer != worker && !self.machines[worker].mapped.contains(&peer)
    }

    /// Moves the bytes of a one-sided read.
    fn land(&mut self, worker: WorkerId, stream: StreamId, id: WorkId, work: &Work) -> Result<()> {
        let Work::Pull(transfer) = work else { unreachable!("only a read lands by itself") };
        let peer = transfer.peer;
        if self.needs_source(worker, peer) && self.machines[peer].is_dead() {
            return Err(lost(peer));
        }
        self.machines[worker].mapped.insert(peer);
        let can_fail = peer != worker && !transfer.copy_plans.is_empty();
        if can_fail && self.transfer_failure(worker, stream, id, work, &[((), "fails in its read")]).is_some() {
            return Err(Kind::Device.error("the simulated read failed"));
        }
        self.carry(peer, &transfer.copy_plans, worker, transfer)
    }
}
