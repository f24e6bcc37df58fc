//! How large a worker's kernels may be, and how many may be live at once.
//!
//! A kernel waits for its peer's with its blocks resident, one on each multiprocessor, and the card promises no order
//! among streams. If live kernels did not all fit, each card could fill up with some whose peers' find no room.

use super::environment::User;
use crate::topology::placement::Placement;

/// As many as NCCL takes by itself between two cards on NVLink.
const MOST_BLOCKS: u32 = 32;
/// Kernels shrink to let this many peers move at once: the other cards of an eight-way host.
const MOST_PEERS: u32 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sizing {
    /// A communicator's `maxCTAs`. It is the same on every worker, since NCCL needs that and does not check it.
    pub blocks: u32,
    /// The pairs whose kernels fit on the card together.
    pub slots: usize,
}

impl Sizing {
    pub fn of(placement: &Placement, user: &User) -> Self {
        let multiprocessors = placement.gpus().map(|gpu| gpu.multiprocessors).min().unwrap_or(1);
        let peers = placement.gpus().count().saturating_sub(1) as u32;
        Self::for_card(multiprocessors, peers, |name| user.value(name)?.parse().ok())
    }

    /// The slots that a collective's kernel takes: up to half, and no more than NCCL would use.
    pub fn collective_slots(self) -> usize {
        1 << (self.slots / 2).min((MOST_BLOCKS / self.blocks) as usize).ilog2()
    }

    fn for_card(multiprocessors: u32, peers: u32, setting: impl Fn(&str) -> Option<u32>) -> Self {
        let share = multiprocessors / (peers.min(MOST_PEERS) + 1);
        // NCCL would round up to a power of two.
        let blocks = 1 << share.clamp(1, MOST_BLOCKS).ilog2();
        // These win over the communicator's own setting.
        let floors = ["NCCL_MIN_NCHANNELS", "NCCL_MIN_NRINGS", "NCCL_MIN_P2P_NCHANNELS"].map(&setting);
        let taken = floors.into_iter().flatten().fold(setting("NCCL_MAX_CTAS").unwrap_or(blocks), u32::max);
        let slots = multiprocessors / taken.clamp(1, u16::MAX.into()).next_power_of_two();
        Self { blocks, slots: slots.max(2) as usize }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_kernels_of_seven_peers_and_a_spare_fit_on_an_h100() {
        let on_h100 = |peers| Sizing::for_card(132, peers, |_| None);
        assert_eq!([1, 3].map(on_h100), [Sizing { blocks: 32, slots: 4 }; 2]);
        assert_eq!([4, 7, 511].map(on_h100), [Sizing { blocks: 16, slots: 8 }; 3]);
    }

    #[test]
    fn a_site_that_asks_for_larger_kernels_gets_fewer_at_once() {
        let with = |variable, value| Sizing::for_card(132, 7, |name| (name == variable).then_some(value));
        assert_eq!(with("NCCL_MIN_NCHANNELS", 24), Sizing { blocks: 16, slots: 4 });
        assert_eq!(with("NCCL_MAX_CTAS", 4), Sizing { blocks: 16, slots: 33 });
    }

    proptest! {
        #[test]
        fn fuzz_any_settings_leave_a_slot_for_a_pair_beside_a_collective(
            multiprocessors in 0..1000u32,
            peers: u32,
            setting in prop::option::of(prop_oneof![0..100u32, any::<u32>()]),
            name in "NCCL_(MAX_CTAS|MIN_NCHANNELS|MIN_NRINGS|MIN_P2P_NCHANNELS)",
        ) {
            let sizing = Sizing::for_card(multiprocessors, peers, |asked| setting.filter(|_| asked == name));
            prop_assert!(sizing.blocks.is_power_of_two() && sizing.blocks <= MOST_BLOCKS);
            prop_assert!(sizing.collective_slots() < sizing.slots);
        }
    }
}
