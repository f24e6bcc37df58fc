//! Starts and ends each of a launch's transfers, once it is ready.

use crate::Result;
use crate::id::{LaunchId, TransferId, WorkerId};
use crate::message::Source;
use crate::message::peer::Signal;
use crate::order::Clock;
use crate::plan::{Direction, FarEnd, Planned, Program, Task};
use crate::trace::{Note, Probe};
use crate::work::{Region, StreamId, Transfer, Work};
use crate::worker::Worker;
use crate::worker::state::launches::Launcher;
use crate::worker::state::streams::Purpose;
use crate::worker::state::transfers::{Cast, NewTransfer, Orderer, Owner, Posting};

impl Worker {
    pub(super) fn start_planned(&mut self, id: LaunchId, position: u32) {
        let launch = &mut self.launches[id];
        let program = launch.program.clone();
        let planned = &program.transfers[position as usize];
        let stream = match launch.launcher {
            Launcher::Op(_) => StreamId::Transfer(id.actor),
            Launcher::Stream(key) => StreamId::Manual(id.actor, key),
        };
        match (planned.direction, &planned.task) {
            (Direction::Outgoing(far), Task::Signal) => {
                launch.complete(position);
                if planned.prerequisites > 0 {
                    let mut known = launch.own_clock.clone();
                    known.join(&launch.peers_clock);
                    self.signal_peer(id, far.peer, Signal::Offer(far.transfer, known));
                }
            }
            (_, Task::Signal) | (Direction::Outgoing(_), Task::Eager) => launch.complete(position),
            (Direction::Incoming(far), Task::Eager) => {
                let bytes = launch.take_eager_bytes(far.peer);
                launch.complete(position);
                let transfer = transfer_of(planned, self.transfers.new_id(), program.peers[far.peer as usize].worker);
                self.land(stream, transfer, bytes);
            }
            (Direction::Outgoing(far), _) => {
                launch.offer(position, far.peer);
                if planned.prerequisites > 0 {
                    self.cx.probe(Probe::PassedOn);
                    self.signal_peer(id, far.peer, Signal::Offer(far.transfer, Clock::default()));
                }
            }
            (Direction::Incoming(far), _) => self.open_planned(id, &program, position, Some(far), stream),
            (Direction::Local, Task::Evaluate(formulas, borrows)) => {
                launch.run(position, None);
                let work = self.streams.reserve(Purpose::Local(id, position), None, &mut self.cx);
                let lenders =
                    borrows.iter().map(|far| LaunchId { actor: program.peers[far.peer as usize].actor, ..id });
                self.cx.note(|| Note::Evaluating { work, launches: lenders.chain([id]).collect() });
                self.streams.start(stream, work, Work::Evaluate(formulas.clone()), &mut self.cx);
            }
            (Direction::Local, Task::Nccl(collective)) => self.request_nccl(id, position, collective),
            (Direction::Local, _) if planned.from != planned.to => {
                launch.run(position, None);
                let copy_plan = &planned.copy_plans[0];
                let from = Region { memory: planned.from, gather: copy_plan.clone().source() };
                let to = Region { memory: planned.to, gather: copy_plan.reversed().source() };
                let work = Work::Cross { from, to, cast: None };
                self.streams.submit(stream, work, Purpose::Local(id, position), &mut self.cx);
            }
            (Direction::Local, _) => self.open_planned(id, &program, position, None, stream),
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
            source: Source::Launch(source, far.map_or(position, |far| far.transfer)),
            transfer: transfer_of(planned, transfer, worker),
            stream,
            relay_request: None,
            is_traffic: far.is_some(),
            cast: matches!(planned.task, Task::Borrow).then_some(Cast { borrows: true, formulas: None }),
        };
        self.open_transfer(new, None);

        let is_for_pair = self.transfers.is_two_sided(worker, planned.transport)
            && !self.config.fabric.needs_one_order(planned.transport);
        if !is_for_pair {
            return;
        }
        let Some(far) = far else { return };
        if self.transfers.orderer(worker, planned.transport) == Orderer::ThisWorker {
            self.post(Posting::Receive(transfer));
            self.signal_peer(id, far.peer, Signal::Turn(far.transfer, transfer));
        } else {
            self.signal_peer(id, far.peer, Signal::AskTurn(far.transfer, transfer));
        }
    }

    /// A transfer into the member's memory has ended, or some formulas have.
    pub(super) fn end_planned(&mut self, id: LaunchId, position: u32, result: Result<()>) {
        let launch = &mut self.launches[id];
        launch.end(position);
        let program = launch.program.clone();
        let planned = &program.transfers[position as usize];
        if let Err(error) = result {
            let transport = &self.config.fabric.transport(planned.transport).name;
            self.fail_launch(id, self.about_launch(id, error.about(format_args!("a transfer by {transport}"))));
        } else if launch.failure().is_none() && !matches!(planned.task, Task::Borrow) {
            for far in planned.sources() {
                self.signal_peer(id, far.peer, Signal::Taken(far.transfer));
            }
        }
        self.advance_launch(id);
    }

    /// Also gives the transfer's position at its receiver.
    pub(super) fn prepare_planned_send(
        &mut self,
        id: LaunchId,
        position: u32,
        name: TransferId,
        to: WorkerId,
    ) -> (Posting, u32) {
        let planned = &self.launches[id].program.transfers[position as usize];
        let Direction::Outgoing(far) = planned.direction else { unreachable!("only a source is asked to send") };
        (self.prepare_send(Source::Launch(id, position), transfer_of(planned, name, to)), far.transfer)
    }
}

fn transfer_of(planned: &Planned, id: TransferId, peer: WorkerId) -> Transfer {
    let &Planned { transport, from, to, ref copy_plans, .. } = planned;
    Transfer { id, peer, transport, from, to, copy_plans: copy_plans.clone() }
}
