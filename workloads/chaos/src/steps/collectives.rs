//! The step that has a group of actors call collectives.

use rdt::Result;

use super::Stepper;
use crate::cluster::Seat;
use crate::collecting::{Kind, Round, Script, Twist};
use crate::launching::Rank;

const MOST_ROUNDS: usize = 4;

impl Stepper<'_> {
    /// Some groups lose a member meanwhile, and the survivors then form a smaller one.
    pub(super) fn call_collectives(&mut self) -> Result<()> {
        let (mut seats, is_disturbed) = self.any_members()?;
        self.collect_in(&seats)?;
        if is_disturbed && let Some(dead) = self.disturb(&seats)? {
            seats.retain(|&seat| seat != dead);
            self.collect_in(&seats)?;
        }
        Ok(())
    }

    fn collect_in(&mut self, seats: &[Seat]) -> Result<()> {
        let group = self.group_of(seats)?;
        // A member holds three tensors, and scratch for two calls.
        let width = self.any_contents().width.min(self.widest / 4);
        let count = self.rng.usize(2..=MOST_ROUNDS);
        let rounds = (0..count).map(|_| self.any_call(group.size())).collect();
        let script = Script { group, width, planned: self.any_kind(), direct: self.any_kind(), rounds };
        for (&seat, (input, part)) in seats.iter().zip(self.any_parts(seats, width)?) {
            self.cluster.call(seat, input, |node, ticket| node.collect(ticket, &script, part))?;
        }
        Ok(())
    }

    fn any_kind(&mut self) -> Kind {
        use Kind::{AllGather, AllReduce, AllToAll, Barrier, Broadcast, Gather, Reduce, ReduceScatter, Scatter};
        self.pick([
            AllReduce,
            AllReduce,
            Broadcast,
            Reduce,
            AllGather,
            ReduceScatter,
            AllToAll,
            Gather,
            Scatter,
            Barrier,
            Barrier,
        ])
    }

    fn any_call(&mut self, size: Rank) -> Round {
        let seed = self.seeds + 1;
        self.seeds += u64::from(size);
        let is_planned = self.rng.u32(..3) == 0;
        let twist = match self.rng.u32(..8) {
            0 | 1 => Some(Twist::Abort(self.any_time())),
            2 | 3 if !is_planned => Some(Twist::OtherTensor),
            4 => Some(Twist::OtherCall),
            _ => None,
        };
        Round {
            is_planned,
            seed,
            delays: (0..size).map(|_| self.any_delay()).collect(),
            twist: twist.map(|twist| (self.rng.u32(..size), twist)),
        }
    }
}
