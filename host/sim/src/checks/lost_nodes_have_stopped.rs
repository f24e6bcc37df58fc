//! Rule 4, for leases: by the time that node 0 declares a node lost for its silence, that node has ended its workers.

use rdt_core::cluster::Loss;

use super::{Scene, Verdict, require};
use crate::event::Event;

#[derive(Debug, Default)]
pub(super) struct Checker;

impl Checker {
    #[inline]
    pub fn see(&mut self, scene: &mut Scene<'_>, event: Event<'_>) -> Verdict {
        let Event::NodeLost(node, Loss::Silent) = event else { return Ok(()) };
        for machine in scene.machines.iter().filter(|machine| !machine.is_dead()) {
            let home = machine.core().fabric().node(machine.id);
            require!(home != node, "node {node} was declared lost for its silence while {} still ran", machine.id);
        }
        Ok(())
    }
}
