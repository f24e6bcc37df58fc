//! Another worker is silent, lost or cut off (rule 4).

use alloc::format;
use alloc::vec::Vec;

use crate::error::Size;
use crate::id::{BufferId, LaunchId, OpId, WorkerId};
use crate::plan::Task;
use crate::tensor::{Claims, Footprint, Layout};
use crate::trace::{Note, Probe};
use crate::work::{StreamId, Work};
use crate::worker::state::streams::Purpose;
use crate::worker::state::transfers::Owner;
use crate::worker::value::Tensor;
use crate::worker::{Action, Worker};
use crate::{Error, Kind};

impl Worker {
    /// Gives up every fetch from a peer and every launch with it, and begins no more.
    pub(in crate::worker) fn suspect_peer(&mut self, peer: WorkerId, cause: Error, probe: Probe) {
        for op in self.fetches.select(|fetch| fetch.object.as_ref().is_some_and(|object| object.maker.worker == peer)) {
            self.cx.probe(probe);
            if cause.is(Kind::PeerLost) && self.fetches.get(op).is_some() && self.outlasts_maker(op) {
                self.interrupt_fetch(op, self.about_transfer(op, cause.clone()));
            } else {
                self.fail_fetch(op, &cause);
            }
        }
        self.fail_launches_with(peer, &cause);
        self.peers.suspect(peer, cause);
    }

    pub(in crate::worker) fn lose_peer(&mut self, peer: WorkerId, cause: Error) {
        self.suspect_peer(peer, cause.clone(), Probe::PeerLostInFlight);
        self.peers.lose(peer);
        self.release_launches_from(peer);
        self.lose_manual_peer(peer, &cause);
        let halves = self.transfers.lose(peer, &cause, &mut self.cx);
        self.cx.push(Action::CloseLink(peer));
        for half in halves {
            if half.is_on_device {
                self.cx.push(Action::Abort(half.work));
            } else {
                self.handle_completion(half.work, Err(cause.clone()));
            }
        }
        for transport in self.transfers.unlink(peer) {
            let link = StreamId::Link(peer, transport);
            self.streams.submit(link, Work::Unmap { peer, transport }, Purpose::Unmap(peer), &mut self.cx);
            self.cx.push(Action::Close(link));
            self.cx.push(Action::Close(StreamId::Inbound(peer)));
        }
    }

    /// Nobody has seen a cut-off worker's process end, so what it could write is withheld for the rest of the run.
    pub(in crate::worker) fn strand_targets(&mut self, lost: WorkerId, cause: &Error) {
        let mut targets = Vec::new();
        let mut relayed = Vec::new();
        for (transfer, owner) in self.transfers.pushed_by(lost) {
            match owner {
                Owner::Fetch(op) => {
                    self.fetches.mark_stranded(op);
                    let fetch = &self.fetches[op];
                    for target in fetch.target_tensors().chain(&fetch.staging) {
                        targets.push((target.buffer().expect("only local tensors are claimed"), target.layout.clone()));
                        self.cx.note(|| Note::Withheld {
                            transfer,
                            memory: target.memory,
                            range: target.layout.span(),
                        });
                    }
                    if fetch.made().maker.worker != lost {
                        relayed.push(op);
                    }
                }
                Owner::Stream(stream) => targets.push(self.manual.target_of_stream(stream)),
                Owner::RemoteWrite => targets.push(self.manual.target_of_write(transfer)),
                Owner::Launch(launch, position) => targets.extend(self.targets_of_planned(launch, position)),
            }
        }
        for (launch, position) in self.launches.on_nccl_with(lost) {
            targets.extend(self.targets_of_planned(launch, position));
        }
        targets.retain(|(_, layout)| layout.bytes() > 0);
        if targets.is_empty() {
            return;
        }
        let mut bytes = 0;
        for (buffer, layout) in targets {
            self.pools.strand(buffer, &layout);
            bytes += layout.bytes();
        }
        self.cx.usage.stranded_bytes += bytes;
        let own = self.config.id;
        let message =
            format!("{own} withholds {} for good, because {lost} was writing there and may still live", Size(bytes));
        self.cx.warn("withheld-memory", message);
        // The maker could still serve these, but into targets that nobody may use.
        for op in relayed {
            self.fail_fetch(op, cause);
        }
    }

    /// The end of an earlier fetch may have ended this one, if it was parked.
    fn fail_fetch(&mut self, op: OpId, cause: &Error) {
        if self.fetches.get(op).is_some_and(|fetch| fetch.object.is_some()) {
            self.abandon_fetch(op, &self.about_transfer(op, cause.clone()));
        }
    }

    /// Fails the launches that still need a worker which is silent or lost.
    fn fail_launches_with(&mut self, worker: WorkerId, cause: &Error) {
        for id in self.launches.ids() {
            let launch = &self.launches[id];
            if launch.peers_on(worker).into_iter().any(|peer| launch.needs(peer)) {
                self.fail_launch(id, self.about_launch(id, cause.clone()));
                self.advance_launch(id);
            }
        }
    }

    /// Only a worker that is lost is known to read no more (rule 4).
    fn release_launches_from(&mut self, lost: WorkerId) {
        for id in self.launches.ids() {
            for peer in self.launches[id].peers_on(lost) {
                self.launches[id].release_peer(peer);
            }
            self.advance_launch(id);
        }
    }

    /// The views that one of a launch's transfers writes.
    fn targets_of_planned(&self, id: LaunchId, position: u32) -> Vec<(BufferId, Layout)> {
        let launch = &self.launches[id];
        let planned = &launch.program.transfers[position as usize];
        let mut written = Claims::default();
        if let Task::Nccl(collective) = &planned.task {
            written.add(Footprint::of_range(collective.output.clone()));
        }
        for copy_plan in &planned.copy_plans {
            written.add(Footprint::of_source(&copy_plan.reversed()));
        }
        let is_written = |it: &&Tensor| it.memory == planned.to && written.meets(&Footprint::of(&it.layout));
        let mut targets = Vec::new();
        for scratch in self.plans[launch.plan].scratch.iter().filter(is_written) {
            targets.push((scratch.buffer().expect("scratch is local"), scratch.layout.clone()));
        }
        for (buffer, view) in self.plans[launch.plan].views() {
            if view.role.writes() && view.memory == planned.to && written.meets(&Footprint::of(&view.layout)) {
                targets.push((buffer, view.layout.clone()));
            }
        }
        targets
    }
}
