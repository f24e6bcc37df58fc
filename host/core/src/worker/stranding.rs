//! Memory that a worker on a lost node may yet write. Nobody has seen its process end, so there is no proof that it
//! has stopped, and its targets are withheld for the rest of the run (rule 4).

use alloc::format;
use alloc::vec::Vec;

use super::Worker;
use super::streams::{Progress, Purpose};
use crate::error::Size;
use crate::fabric::Crossing;
use crate::id::{BufferId, WorkerId};
use crate::message::ToCoordinator;
use crate::report::Report;
use crate::tensor::{Footprint, Layout};
use crate::{Error, Result, refuse};

impl Worker {
    pub(super) fn strand_targets(&mut self, lost: WorkerId, cause: &Error) {
        let pushes = |peer, transport| peer == lost && self.fabric().transport(transport).crossing == Crossing::Pushed;
        let (mut targets, mut relayed) = (Vec::new(), Vec::new());
        for queued in self.works.values().filter(|queued| matches!(queued.progress, Progress::Submitted)) {
            match &queued.purpose {
                Purpose::Fetch { op, peer, transport, .. } if pushes(*peer, *transport) => {
                    let tensors = self.fetches[op].targets.iter().map(|claim| &claim.tensor);
                    targets.extend(tensors.flat_map(|it| it.buffer().map(|buffer| (buffer, it.layout.clone()))));
                    relayed.extend((self.fetches[op].made().maker.worker != lost).then_some(*op));
                }
                Purpose::Borrow(borrowing) if pushes(borrowing.peer, borrowing.transport) => {
                    targets.push(self.target_of(borrowing));
                }
                _ => {}
            }
        }
        targets.retain(|(_, layout)| layout.bytes() > 0);
        if targets.is_empty() {
            return;
        }
        let bytes: u64 = targets.iter().map(|(_, layout)| layout.bytes()).sum();
        for (buffer, layout) in targets {
            self.buffer_mut(buffer).stranded.add(Footprint::of(&layout));
        }
        self.usage.stranded_bytes += bytes;
        let (own, size) = (self.config.id, Size(bytes));
        let message = format!("{own} withholds {size} for good, because {lost} was writing there and may still live");
        self.send(ToCoordinator::Report(Report::Warning { kind: "withheld-memory".into(), message }));
        // The maker could still serve these, but into targets that nobody may use.
        for op in relayed {
            self.abandon_fetch(op, &self.about_transfer(op, cause.clone()));
        }
    }

    pub(super) fn check_not_stranded(&self, buffer: BufferId, layout: &Layout) -> Result<()> {
        let stranded = self.buffers.get(&buffer).map(|buffer| &buffer.stranded);
        if stranded.is_some_and(|claims| !claims.is_empty() && claims.meets(&Footprint::of(layout))) {
            refuse!(Busy, "a worker on a lost node may yet write bytes of this {layout}; allocate another");
        }
        Ok(())
    }
}
