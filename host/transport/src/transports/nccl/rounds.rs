//! Cuts a transfer into rounds, of one NCCL group each. NCCL checks no sizes, so both ends must cut alike: nothing
//! here depends on the side.

use std::ops::Range;

use rdt_core::tensor::CopyPlan;

use crate::devices::cuda::staging;
use crate::devices::cuda::table::Job;

/// The size of a pair's staging buffer.
pub(super) const STAGE_BYTES: u64 = 16 << 20;
/// A run of this length is a message of its own. Shorter ones cost less to pack than to send one by one.
const LONG_RUN: u64 = 1 << 20;
/// So few runs, of any length, are not worth the launch that would pack them.
const FEW_RUNS: u64 = 3;
/// Pieces start at multiples of the copy kernel's widest access, in their copy plans and in the stage.
const ALIGNMENT: u64 = 16;

/// Some logical bytes of a copy plan, and their place in the stage.
#[derive(Debug)]
pub(super) struct Piece {
    pub copy_plan: usize,
    pub range: Range<u64>,
    pub at: u64,
}

#[derive(Debug, Default)]
pub(super) struct Round {
    /// The copy plans whose runs go straight from tensor to tensor.
    pub direct: Vec<usize>,
    pub pieces: Vec<Piece>,
    /// How much of the stage is sent.
    pub staged: u64,
    /// What the copy kernel's table takes, at most.
    table: usize,
}

pub(super) fn rounds(copy_plans: &[CopyPlan]) -> Vec<Round> {
    let moving = || copy_plans.iter().enumerate().filter(|(_, copy_plan)| copy_plan.bytes() > 0);
    let few = moving().map(|(_, copy_plan)| copy_plan.bytes() / copy_plan.run).sum::<u64>() <= FEW_RUNS;
    let mut rounds = Vec::new();
    let mut round = Round::default();
    for (number, copy_plan) in moving() {
        if few || copy_plan.run >= LONG_RUN {
            round.direct.push(number);
            continue;
        }
        let mut rest = 0..copy_plan.bytes();
        while !rest.is_empty() {
            match round.stage(number, copy_plan, &rest) {
                Some(end) => rest.start = end,
                None => rounds.push(std::mem::take(&mut round)),
            }
        }
    }
    rounds.push(round);
    rounds
}

impl Round {
    /// Takes the start of `rest`, and says where that ends. An empty round always has room for some.
    ///
    /// A round's table must fit the smallest pinned buffer: the stream would wait for the card to free a second.
    fn stage(&mut self, number: usize, copy_plan: &CopyPlan, rest: &Range<u64>) -> Option<u64> {
        let at = self.staged.next_multiple_of(ALIGNMENT);
        let mut len = (rest.end - rest.start).min(STAGE_BYTES - at);
        while len > 0 {
            let range = rest.start..rest.start + len;
            let table = self.table + Job { copy_plan, from: 0, to: 0, range: range.clone() }.table_bytes();
            if table <= staging::SMALL {
                (self.staged, self.table) = (at + len, table);
                self.pieces.push(Piece { copy_plan: number, range, at });
                return Some(rest.start + len);
            }
            len = len / 2 / ALIGNMENT * ALIGNMENT;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use rdt_core::tensor::Axis;

    use super::*;

    fn rows(len: u64, run: u64) -> CopyPlan {
        CopyPlan { axes: [Axis { len, from: 2 * run, to: 3 * run }].into(), ..CopyPlan::contiguous(0, 0, run) }
    }

    #[test]
    fn long_runs_and_few_runs_are_not_staged() {
        for copy_plans in [vec![rows(100, LONG_RUN), CopyPlan::contiguous(0, 0, 1 << 40)], vec![rows(FEW_RUNS, 1)]] {
            let [round] = &rounds(&copy_plans)[..] else { panic!("more than one group") };
            assert_eq!((round.direct.len(), round.staged), (copy_plans.len(), 0));
        }
    }

    #[test]
    fn short_runs_are_staged_once_each_in_rounds_that_fit_the_stage_and_one_table() {
        let mut listed = rows(50_000, 3);
        listed.to.index = Some((0..50_000).collect());
        let mut copy_plans = vec![rows(7, 5), rows(1000, 40_001), listed];
        copy_plans.extend((1..2000).map(|run| CopyPlan::contiguous(0, 0, run)));
        let mut sent = vec![0; copy_plans.len()];
        for round in rounds(&copy_plans) {
            let mut end = 0;
            let mut table = 0;
            for Piece { copy_plan, range, at } in round.pieces {
                assert!(range.start == sent[copy_plan] && at >= end);
                (sent[copy_plan], end) = (range.end, at + range.end - range.start);
                table += Job { copy_plan: &copy_plans[copy_plan], from: 0, to: 0, range }.table_bytes();
            }
            assert!(end == round.staged && end <= STAGE_BYTES && table <= staging::SMALL);
        }
        assert_eq!(sent, Vec::from_iter(copy_plans.iter().map(CopyPlan::bytes)));
    }
}
