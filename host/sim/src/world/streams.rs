//! When simulated work runs: streams in order, links with a latency and a bandwidth, and aborts.
//!
//! The transports are as unhelpful as real ones may be. A one-sided read needs its source's process once, to map
//! it. Two-sided halves match by order alone, and wait for ever on a peer that is dead.

use rdt_core::fabric::Crossing;
use rdt_core::id::{WorkId, WorkerId};
use rdt_core::tensor::CopyPlan;
use rdt_core::work::{Output, StreamId, Transfer, Work};
use rdt_core::{Kind, Result};

use super::machine::{Job, Phase};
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
        if let Work::Pull(_) | Work::Send(_) | Work::Receive(_) = work {
            machine.transfers.insert(id, stream);
        }
        let jobs = machine.streams.entry(stream).or_default();
        jobs.push_back(Job { id, work, phase: Phase::Waiting, aborted: false, behind });
        if jobs.len() == 1 { self.begin_job(worker, stream) } else { Ok(()) }
    }

    /// Lets an actor's fetches go on that waited for this work of its compute stream.
    fn release_followers(&mut self, worker: WorkerId, leader: StreamId, ended: WorkId) -> Flow {
        let StreamId::Compute(actor) = leader else { return Ok(()) };
        let (stream, mut released) = (StreamId::Transfer(actor), Vec::new());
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
        let (machine, own) = (&mut self.machines[worker], device_link(self.setup.transport.memory));
        let skips_busy_time = machine.skips_busy_time;
        let Some(job) = machine.head(stream).filter(|job| job.behind.is_none()) else { return Ok(()) };
        job.phase = Phase::Running;
        let time = match &job.work {
            _ if job.aborted => {
                job.phase = Phase::Stopping;
                0
            }
            Work::Send(transfer) | Work::Receive(transfer) if transfer.copy_plans.is_empty() => 0,
            Work::Send(transfer) | Work::Receive(transfer) => {
                job.phase = Phase::Waiting;
                let (peer, theirs) = (transfer.peer, StreamId::Link(worker, transfer.transport));
                return self.meet((worker, stream), (peer, theirs));
            }
            Work::Pull(transfer) => {
                let transfer = transfer.clone();
                self.begin_transfer(worker, stream, &transfer);
                return Ok(());
            }
            Work::Busy { nanoseconds } => {
                if skips_busy_time {
                    0
                } else {
                    *nanoseconds
                }
            }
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
        self.after(Agent::Stream(worker, stream), time.saturating_add(own.latency_ns));
        Ok(())
    }

    /// Begins a two-sided transfer if both its halves have come to the heads of their streams.
    fn meet(&mut self, one: (WorkerId, StreamId), other: (WorkerId, StreamId)) -> Flow {
        let mut waiting = |(worker, stream): (WorkerId, StreamId)| {
            self.machines[worker].head(stream).filter(|job| job.phase == Phase::Waiting).map(|job| job.work.clone())
        };
        let (Some(ours), Some(theirs)) = (waiting(one), waiting(other)) else { return Ok(()) };
        self.see(one.0, Event::Met(&ours, &theirs))?;
        for ((worker, stream), work) in [(one, ours), (other, theirs)] {
            if let Work::Receive(transfer) = work {
                self.machines[worker].head(stream).into_iter().for_each(|job| job.phase = Phase::Running);
                self.begin_transfer(worker, stream, &transfer);
            }
        }
        Ok(())
    }

    /// Takes the source's way out and the receiver's way in for as long as the bytes need.
    fn begin_transfer(&mut self, worker: WorkerId, stream: StreamId, transfer: &Transfer) {
        self.scribble(worker, transfer);
        let (now, size) = (self.agenda.now(), bytes(&transfer.copy_plans));
        let end = if transfer.peer == worker {
            now + device_link(transfer.to).time_for(size)
        } else {
            let (way, link) = self.inner_link(transfer).map_or((0, self.setup.link), |link| (1, link));
            let start =
                now.max(self.machines[transfer.peer].free_at[way][0]).max(self.machines[worker].free_at[way][1]);
            let end = start.saturating_add(link.time_for(size));
            (self.machines[transfer.peer].free_at[way][0], self.machines[worker].free_at[way][1]) = (end, end);
            end.saturating_add(link.latency_ns)
        };
        self.plan(Agent::Stream(worker, stream), end);
    }

    /// With several nodes, the run's link is the one between them, and a transport within a node has its own.
    fn inner_link(&self, transfer: &Transfer) -> Option<Link> {
        let name = &self.setup.fabric.transport(transfer.transport).name;
        let inner = |it: &&Transport| self.plan.nodes > 1 && it.name == name && it.crossing == Crossing::None;
        TRANSPORTS.iter().find(inner).map(|transport| transport.link)
    }

    pub(super) fn abort(&mut self, worker: WorkerId, id: WorkId) -> Flow {
        let machine = &mut self.machines[worker];
        let stream = machine.transfers[&id];
        let jobs = machine.streams.get_mut(&stream).expect("the transfer is on its stream");
        let (place, job) = jobs.iter_mut().enumerate().find(|(_, job)| job.id == id).expect("as above");
        if std::mem::replace(&mut job.aborted, true) || place > 0 || job.behind.is_some() || job.phase == Phase::Sent {
            return Ok(());
        }
        let late = self.agenda.chooser.fault(Choice::LateBytes, site(id), 1_000..=100_000_000);
        job.phase = if late.is_some() { Phase::Straggling } else { Phase::Stopping };
        if let Some((story, late)) = self.story.as_mut().zip(late) {
            let subject = story.of_work(worker, stream, &job.work);
            story.straggle(self.agenda.now(), subject, late);
        }
        let agent = Agent::Stream(worker, stream);
        if let Work::Pull(Transfer { peer, .. }) | Work::Receive(Transfer { peer, .. }) = job.work {
            self.machines[peer].parked.retain(|parked| *parked != agent);
            self.nodes.iter_mut().for_each(|node| node.parked.retain(|parked| *parked != agent));
        }
        self.after(agent, late.unwrap_or(self.setup.link.latency_ns));
        Ok(())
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
            (Phase::Straggling, Work::Pull(transfer) | Work::Receive(transfer)) => {
                self.scribble(worker, transfer);
                Ok(Output::Nothing)
            }
            (_, Work::Send(_)) => Ok(Output::Nothing),
            (_, Work::Receive(transfer)) if transfer.copy_plans.is_empty() => Ok(Output::Nothing),
            (_, Work::Pull(transfer) | Work::Receive(transfer)) => {
                match self.land(worker, stream, transfer, matches!(work, Work::Receive(_))) {
                    Some(landed) => landed.map(|()| Output::Nothing),
                    None => return Ok(()),
                }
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

    /// Moves a transfer's bytes. Returns `None` if it cannot end yet.
    fn land(&mut self, worker: WorkerId, stream: StreamId, transfer: &Transfer, two_sided: bool) -> Option<Result<()>> {
        let (peer, theirs) = (transfer.peer, StreamId::Link(worker, transfer.transport));
        if let Some(node) = self.barrier(worker, peer) {
            node.parked.push(Agent::Stream(worker, stream));
            return None;
        }
        let needs_peer = two_sided || peer != worker && !self.machines[worker].mapped.contains(&peer);
        let source = &mut self.machines[peer];
        if needs_peer && source.is_dead() {
            return (!two_sided).then(|| Err(Kind::PeerLost.error(format!("{peer} was lost"))));
        }
        if needs_peer && source.frozen.is_some() {
            source.parked.push(Agent::Stream(worker, stream));
            return None;
        }
        if !two_sided {
            self.machines[worker].mapped.insert(peer);
            return Some(self.carry(peer, &transfer.copy_plans, worker, transfer));
        }
        let send = source.head(theirs).expect("a send stays until its bytes have gone");
        send.phase = Phase::Sent;
        let Work::Send(sent) = send.work.clone() else { unreachable!("a receive runs only against a send") };
        self.after(Agent::Stream(peer, theirs), self.setup.link.latency_ns);
        Some(self.carry(peer, &sent.copy_plans, worker, transfer))
    }
}
