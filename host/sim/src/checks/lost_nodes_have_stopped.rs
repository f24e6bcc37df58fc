//! Rule 4, for leases: by the time that node 0 declares a node lost for its silence, that node has ended its workers.

use rdt_core::cluster::Loss;

use super::{CheckResult, Context, require};
use crate::event::Event;

#[derive(Debug, Default)]
pub(super) struct Checker;

impl Checker {
    #[inline]
    pub fn observe(&mut self, context: &mut Context<'_>, event: Event<'_>) -> CheckResult {
        let Event::NodeLost(node, Loss::Silent) = event else { return Ok(()) };
        for process in context.processes.iter().filter(|process| !process.is_dead()) {
            let home = process.core().fabric().node(process.id);
            require!(home != node, "node {node} was declared lost for its silence while {} still ran", process.id);
        }
        Ok(())
    }
}
