//! Runs a committed plan. `state/launches.rs` has the protocol, and `signals.rs` takes what peers say.

use alloc::format;
use alloc::sync::Arc;

use crate::id::{ActorId, LaunchId, OpId, PlanId, TransferId};
use crate::limits::Limit;
use crate::message::Source;
use crate::message::peer::{Signal, ToPeer};
use crate::order::Site;
use crate::plan::{Direction, FarEnd, Planned, Program};
use crate::trace::{Note, Probe};
use crate::work::{Region, StreamId, Transfer, Work};
use crate::worker::Worker;
use crate::worker::state::launches::{Launch, Launcher};
use crate::worker::state::ops::{About, Product};
use crate::worker::state::streams::{Next, Purpose};
use crate::worker::state::transfers::{NewTransfer, Orderer, Owner, Posting};
use crate::worker::value::{Handle, Tensor};
use crate::{Error, Result, refuse};

impl Worker {
    /// An op that ends once every step has. The launch begins after the actor's queued work.
    pub fn launch(&mut self, actor: ActorId, plan: Handle, site: u32) -> Result<OpId> {
        let plan = *self.plan_id(actor, plan);
        let id = self.next_launch(plan)?;
        if self.plans[plan].is_manual() {
            refuse!(Invalid, "the plan has manual tensors, so it must be launched on a stream");
        }
        let site = self.site(actor, site)?;
        if !self.pools.is_free_to_launch(plan) {
            self.check_steps(plan)?;
        }
        self.pools.launched.begin(plan);
        let op = self.new_op(actor, About::Launch(id));
        self.add_launch(id, plan, Launcher::Op(op), site);
        self.launches[id].own_clock.clone_from(self.actors.clock(actor));
        self.after(self.streams.last_of(actor), Next::BeginLaunch(id));
        if self.launches.get(id).is_some_and(|launch| launch.failure().is_some()) {
            // It need not wait for its turn to say so.
            self.advance_launch(id);
        }
        Ok(op)
    }

    pub(super) fn room_for_launch(&self) -> Result<()> {
        let unfinished = self.launches.len() + self.plans.commit_count();
        self.config.limits.check(Limit::PendingOps, "unfinished commits and launches on one worker", unfinished + 1)
    }

    /// The id that a launch of this plan would get now. One that is refused takes none.
    pub(in crate::worker) fn next_launch(&self, id: PlanId) -> Result<LaunchId> {
        let plan = &self.plans[id];
        plan.program()?;
        self.room_for_launch()?;
        let membership = self.membership(id);
        match &membership.failure {
            Some(failure) => Err(self.about_failure(id, failure)),
            None => Ok(LaunchId { actor: plan.actor, group: plan.group, number: membership.launches }),
        }
    }

    /// Names the first step whose bytes are not free.
    fn check_steps(&mut self, plan: PlanId) -> Result<()> {
        let side = self.plans[plan].side.clone();
        for (position, view) in side.views.iter().enumerate() {
            let storage = self.plans[plan].storages[position];
            let tensor = Tensor { storage, memory: view.memory, layout: view.layout.clone() };
            let checked =
                if view.role.writes() { self.prepare_write(&tensor) } else { self.pools.check_readable(&tensor) };
            checked.map_err(|error| error.about(side.step(position)))?;
        }
        Ok(())
    }

    /// The caller must [advance](Self::advance_launch) it.
    pub(in crate::worker) fn add_launch(&mut self, id: LaunchId, plan: PlanId, launcher: Launcher, site: Arc<Site>) {
        let program = self.plans[plan].program().expect("the plan was found to be committed").clone();
        let unreachable = program.peers.iter().find_map(|peer| self.peers.why_unreachable(peer.worker)).cloned();
        self.plans.retain(plan);
        self.streams.hold_actor(id.actor);
        self.launches.insert(id, Launch::new(plan, program, launcher, site));

        let membership = self.groups.get_mut(id.actor, id.group).expect("a living member stays in its groups");
        membership.launches += 1;
        for heard in membership.early.remove(&id.number).unwrap_or_default() {
            self.hear(id, heard);
        }
        if let Some(cause) = unreachable {
            self.fail_launch(id, self.about_launch(id, cause));
        }
    }

    /// The work before a launch has run, with `fault` if any of it failed.
    pub(in crate::worker) fn begin_launch(&mut self, id: LaunchId, fault: Option<Error>) {
        if self.launches.get(id).is_none() {
            return;
        }
        if let Some(fault) = fault {
            self.fail_launch(id, fault);
        }
        let launch = &mut self.launches[id];
        launch.begin();
        if launch.failure().is_none() {
            let side = &self.plans[launch.plan].side;
            self.cx.note(|| Note::Launched { launch: id, side: side.clone(), place: launch.site.place.clone() });
            let program = launch.program.clone();
            let clock = core::mem::take(&mut launch.own_clock);
            for peer in &program.peers {
                let signal = Signal::Begun(program.number, clock.clone(), None);
                let message = ToPeer::Signal { from: id.actor, to: LaunchId { actor: peer.actor, ..id }, signal };
                match peer.eager.map(|position| program.transfers[position as usize].copy_plans.clone()) {
                    Some(gathers) => self.send_eagerly(id.actor, peer.worker, message, gathers),
                    None => self.send_to_peer(peer.worker, message),
                }
            }
        }
        self.advance_launch(id);
    }

    /// Does all that a launch can do now, unless it has ended.
    pub(in crate::worker) fn advance_launch(&mut self, id: LaunchId) {
        if self.launches.get(id).is_none() {
            return;
        }
        while let Some(transfer) = self.launches[id].next_ready() {
            self.start_planned(id, transfer);
        }
        while let Some((peer, signal)) = self.launches[id].next_to_tell() {
            self.signal_peer(id, peer, signal);
        }
        if self.launches[id].is_quiet() {
            self.end_launch(id);
        }
    }

    fn start_planned(&mut self, id: LaunchId, position: u32) {
        let launch = &mut self.launches[id];
        let program = launch.program.clone();
        let planned = &program.transfers[position as usize];
        let stream = match launch.launcher {
            Launcher::Op(_) => StreamId::Transfer(id.actor),
            Launcher::Stream(key) => StreamId::Manual(id.actor, key),
        };
        match planned.direction {
            Direction::Outgoing(_) if planned.is_eager => launch.complete(position),
            Direction::Incoming(far) if planned.is_eager => {
                let bytes = launch.take_eager_bytes(far.peer);
                launch.complete(position);
                let transfer = transfer_of(planned, self.transfers.new_id(), program.peers[far.peer as usize].worker);
                self.land(stream, transfer, bytes);
            }
            Direction::Outgoing(far) => {
                launch.offer(position, far.peer);
                if planned.prerequisites > 0 {
                    self.cx.probe(Probe::PassedOn);
                    self.signal_peer(id, far.peer, Signal::Offer(far.transfer));
                }
            }
            Direction::Local if planned.from != planned.to => {
                launch.run(position, None);
                let copy_plan = &planned.copy_plans[0];
                let from = Region { memory: planned.from, gather: copy_plan.clone().source() };
                let to = Region { memory: planned.to, gather: copy_plan.reversed().source() };
                self.streams.submit(stream, Work::Cross { from, to }, Purpose::Copy(id, position), &mut self.cx);
            }
            Direction::Local => self.open_planned(id, &program, position, None, stream),
            Direction::Incoming(far) => self.open_planned(id, &program, position, Some(far), stream),
        }
    }

    fn open_planned(&mut self, id: LaunchId, program: &Program, position: u32, far: Option<FarEnd>, stream: StreamId) {
        let planned = &program.transfers[position as usize];
        let peer = far.map(|far| &program.peers[far.peer as usize]);
        let worker = peer.map_or(self.config.id, |peer| peer.worker);
        let source = LaunchId { actor: peer.map_or(id.actor, |peer| peer.actor), ..id };
        let transfer = self.transfers.new_id();
        self.launches[id].run(position, Some(transfer));
        self.cx.note(|| Note::Planned { transfer, source, target: id });
        let new = NewTransfer {
            owner: Owner::Launch(id, position),
            source: Source::Launch(source),
            transfer: transfer_of(planned, transfer, worker),
            stream,
            relay_request: None,
            is_traffic: far.is_some(),
        };
        self.open_transfer(new, None);

        let Some(far) = far.filter(|_| self.transfers.is_two_sided(worker, planned.transport)) else { return };
        if self.transfers.orderer(worker) == Orderer::ThisWorker {
            self.post(Posting::Receive(transfer));
            self.signal_peer(id, far.peer, Signal::Turn(far.transfer, transfer));
        } else {
            self.signal_peer(id, far.peer, Signal::AskTurn(far.transfer, transfer));
        }
    }

    /// A transfer into the member's memory has ended.
    pub(super) fn end_planned(&mut self, id: LaunchId, position: u32, result: Result<()>) {
        let launch = &mut self.launches[id];
        launch.end(position);
        let planned = &launch.program.transfers[position as usize];
        match (result, planned.direction) {
            (Err(error), _) => {
                let error =
                    error.about(format_args!("a transfer by {}", self.config.fabric.transport(planned.transport).name));
                self.fail_launch(id, self.about_launch(id, error));
            }
            (Ok(()), Direction::Incoming(far)) if launch.failure().is_none() => {
                self.signal_peer(id, far.peer, Signal::Taken(far.transfer));
            }
            (Ok(()), _) => {}
        }
        self.advance_launch(id);
    }

    /// Answers the launch's waiter at once, and stops what can be stopped (rule 4). The caller must advance it.
    pub(in crate::worker) fn fail_launch(&mut self, id: LaunchId, cause: Error) {
        let Some(launch) = self.launches.get(id).filter(|launch| launch.failure().is_none()) else { return };
        self.cx.note(|| Note::LaunchFailed { launch: id, cause: cause.clone() });
        if let Launcher::Op(op) = launch.launcher {
            self.cut_short(op, cause.clone());
        }
        for transfer in self.launches[id].fail(cause) {
            self.cx.probe(Probe::LaunchFailedInFlight);
            let unstarted = self.transfers.abandon(transfer, &mut self.cx);
            assert!(unstarted.is_none(), "a launch's transfer starts as it is opened");
        }
    }

    /// Puts the launch's name in front of an error.
    pub(super) fn about_launch(&self, id: LaunchId, error: Error) -> Error {
        error.about(name_of(&self.launches[id]))
    }

    pub(super) fn abort_launch(&mut self, id: LaunchId) {
        if let Some(launch) = self.launches.get(id) {
            let cause = crate::Kind::Aborted.error(format!("{} was aborted", name_of(launch)));
            self.fail_launch(id, cause);
            self.advance_launch(id);
        }
    }

    fn end_launch(&mut self, id: LaunchId) {
        let launch = self.launches.remove(id);
        self.cx.note(|| Note::LaunchQuiet(id));
        let outcome = launch.failure().cloned().map_or(Ok(()), Err);
        match launch.launcher {
            Launcher::Op(op) => {
                self.pools.launched.end(launch.plan);
                self.ops.join_clock(op, &launch.peers_clock);
                self.ops.set_active(op, false);
                self.finish_op(op, outcome.map(|()| Product::Nothing));
            }
            Launcher::Stream(key) => self.end_stream_launch(key, &launch.peers_clock, outcome),
        }
        self.release_plan(launch.plan);
        self.release_actor(id.actor);
        self.pass_barriers();
    }
}

pub(super) fn name_of(launch: &Launch) -> alloc::string::String {
    format!("{}'s launch ({})", launch.site.name, launch.site.place)
}

pub(super) fn transfer_of(planned: &Planned, id: TransferId, peer: crate::id::WorkerId) -> Transfer {
    let &Planned { transport, from, to, ref copy_plans, .. } = planned;
    Transfer { id, peer, transport, from, to, copy_plans: copy_plans.clone() }
}
