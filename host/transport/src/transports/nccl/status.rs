//! A page of shared memory on which the two ends of a pair keep each other up to date, since NCCL tells neither of
//! the other's state. Each end writes only its own status.
//!
//! Both ends number the pair's transfers from 0, in rule 1's order, and its communicators, or *epochs*, from 1.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU64};

use super::communicator::Id;
use crate::os::mapping::Mapping;

/// A longer cause is cut short.
const CAUSE_BYTES: usize = 512;

#[repr(transparent)]
pub(super) struct Count(AtomicU64);

impl Count {
    pub fn get(&self) -> u64 {
        self.0.load(SeqCst)
    }

    pub fn set(&self, count: u64) {
        self.0.store(count, SeqCst);
    }
}

#[repr(transparent)]
pub(super) struct Bytes<const N: usize>([AtomicU8; N]);

impl<const N: usize> Bytes<N> {
    pub fn get(&self) -> [u8; N] {
        self.0.each_ref().map(|byte| byte.load(SeqCst))
    }

    /// Pads with zeros.
    pub fn set(&self, bytes: &[u8]) {
        self.0.iter().zip(bytes.iter().chain(&[0; N])).for_each(|(place, &byte)| place.store(byte, SeqCst));
    }
}

/// How an epoch ended at one end.
#[repr(C)]
pub(super) struct Verdict {
    /// The transfers that it had begun.
    pub begun: Count,
    pub cause: Bytes<CAUSE_BYTES>,
}

#[repr(C, align(64))]
pub(super) struct SharedStatus {
    /// Changes all the time while this end has halves, unless it is frozen.
    pub heartbeat: Count,
    /// The halves that it has admitted.
    pub posted: Count,
    /// The number after that of its last half that overtook an earlier one. The peer must not wait for its turn.
    pub expedited: Count,
    /// The epoch for which it waits to connect, with no transfer on its card.
    pub waiting: Count,
    /// One more than NVML's number for its card, once that is known. A mirror leaves it out.
    pub card: Count,
    /// The number after that of its last half whose event has fired.
    pub fired: Count,
    /// On [two nodes](super::mirror), the peer's `fired` as it was just before this status was read.
    pub answered: Count,
    /// The number after that of its last half whose work ran with no sign of an error or an abort.
    pub finished: Count,
    /// The epoch that `id` is for. Only the leader has one.
    pub id_epoch: Count,
    pub id: Bytes<{ size_of::<Id>() }>,
    /// The last epoch that it has given up. This is set before the abort, and after the verdict.
    pub broken: Count,
    /// The last epoch of which none of its work can still run.
    pub stopped: Count,
    /// An end may give up the next epoch before its peer has read about this one, but not the one after.
    verdicts: [Verdict; 2],
}

impl SharedStatus {
    pub fn verdict(&self, epoch: u64) -> &Verdict {
        &self.verdicts[epoch as usize % 2]
    }
}

pub(super) struct StatusPage {
    page: Mapping,
    leads: bool,
}

impl StatusPage {
    pub const BYTES: usize = size_of::<[SharedStatus; 2]>();

    /// The file has at least [`Self::BYTES`].
    pub fn map(file: impl AsFd, leads: bool) -> io::Result<Self> {
        Ok(Self { page: Mapping::new(file, Self::BYTES, true)?, leads })
    }

    /// This end's, and the peer's.
    pub fn statuses(&self) -> (&SharedStatus, &SharedStatus) {
        // SAFETY: the page is aligned and holds both, they are nothing but atomics, and any bytes are valid.
        let [leader, follower] = unsafe { &*self.page.start().cast::<[SharedStatus; 2]>() };
        if self.leads { (leader, follower) } else { (follower, leader) }
    }
}
