//! Rules 3 and 4 for launches: the sources of one stand still, and it lets go of its views only when no transfer
//! reads or writes them.

use std::collections::{BTreeMap, BTreeSet};

use rdt_core::id::{LaunchId, TransferId, WorkId, WorkerId};
use rdt_core::message::ToWorker;
use rdt_core::tensor::Footprint;
use rdt_core::trace::Note;
use rdt_core::work::Work;

use super::holds::Holds;
use super::{CheckResult, Context, require};
use crate::event::Event;

#[derive(Debug, Default)]
pub(super) struct Checker {
    sources: Holds<LaunchId>,
    /// The source and the target of each transfer.
    transfers: BTreeMap<TransferId, (LaunchId, LaunchId)>,
    /// The work that touches each launch's views, with its worker.
    users: BTreeMap<LaunchId, Vec<(WorkerId, WorkId)>>,
    /// Nobody waits for the reads of these.
    cut_off: BTreeSet<WorkerId>,
}

impl Checker {
    #[inline]
    pub fn observe(&mut self, context: &mut Context<'_>, event: Event<'_>) -> CheckResult {
        let at = context.at;
        match event {
            Event::Traced(Note::Launched { launch, side, .. }) => {
                let mut written = BTreeSet::from_iter(side.dependencies.iter().map(|&(reader, _)| reader));
                for step in &side.collectives {
                    if let (Some(input), Some(output)) = (side.layout(step.input), side.layout(step.output))
                        && input.overlaps(output)
                    {
                        written.extend(step.input);
                    }
                }
                let views = (0..).zip(&side.views).filter(|(it, view)| !view.role.writes() && !written.contains(it));
                self.sources.add(at, *launch, views.map(|(_, view)| (view.memory, Footprint::of(&view.layout))));
            }
            Event::Writes(memory, copy_plan) => require!(
                !self.sources.meet(at, memory, copy_plan),
                "work on {at} wrote the source of a launch under way"
            ),
            Event::Traced(&Note::Planned { transfer, source, target }) => {
                self.transfers.insert(transfer, (source, target));
            }
            Event::Traced(Note::Evaluating { work, launches }) => {
                for &launch in launches {
                    self.users.entry(launch).or_default().push((at, *work));
                }
            }
            Event::Submitted(_, id, work) if let Some(transfer) = work.transfer() => {
                let Some(&(source, target)) = self.transfers.get(&transfer.id) else { return Ok(()) };
                if !matches!(work, Work::Receive(_)) {
                    self.users.entry(source).or_default().push((at, id));
                }
                if !matches!(work, Work::Send(_)) {
                    self.users.entry(target).or_default().push((at, id));
                }
            }
            Event::Received(&ToWorker::CutOff(peer, _)) => _ = self.cut_off.insert(peer),
            Event::Traced(&Note::LaunchQuiet(launch)) => {
                self.sources.remove(at, launch);
                for (worker, work) in self.users.remove(&launch).unwrap_or_default() {
                    require!(
                        !context.ledger.is_pending(work) || self.cut_off.contains(&worker),
                        "a launch of {} let go of its views while {worker} still moved their bytes",
                        context.ledger.name(launch.actor)
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }
}
