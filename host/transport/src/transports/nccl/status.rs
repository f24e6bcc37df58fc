//! A page of shared memory on which the two ends of a pair publish their [`Status`], and what setup and the order of
//! launches need. Each end writes only its own part.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU64};

use rdt_core::transports::nccl::{Status, slot};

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
        for (place, &byte) in self.0.iter().zip(bytes.iter().chain(&[0; N])) {
            place.store(byte, SeqCst);
        }
    }
}

#[repr(C, align(64))]
pub(super) struct SharedStatus {
    /// Changes all the time while this end has halves, unless it is frozen.
    pub heartbeat: Count,
    /// The fields of [`Status`].
    posted: Count,
    pub fired: Count,
    answered: Count,
    finished: Count,
    aborted: Count,
    stopped: Count,
    begun: [Count; 2],
    /// The number after that of its last half that overtook another or is overdue. The peer must not wait for its turn.
    pub expedited: Count,
    /// The epoch for which it waits to connect, with no transfer on its card.
    pub waiting: Count,
    /// One more than NVML's number for its card, once that is known. A mirror leaves it out.
    pub card: Count,
    /// The epoch that `id` is for. Only the leader has one.
    pub id_epoch: Count,
    pub id: Bytes<{ size_of::<Id>() }>,
    /// Why it has given an epoch up, by [`slot`]. Each is written before its epoch counts as stopped.
    pub causes: [Bytes<CAUSE_BYTES>; 2],
}

impl SharedStatus {
    /// A field that vouches for another is read before it, and [`Self::store`] writes it after it.
    pub fn load(&self) -> Status {
        Status {
            answered: self.answered.get(),
            stopped: self.stopped.get(),
            aborted: self.aborted.get(),
            begun: self.begun.each_ref().map(Count::get),
            fired: self.fired.get(),
            finished: self.finished.get(),
            posted: self.posted.get(),
        }
    }

    pub fn store(&self, status: &Status) {
        let fields = [
            (&self.posted, status.posted),
            (&self.finished, status.finished),
            (&self.fired, status.fired),
            (&self.begun[0], status.begun[0]),
            (&self.begun[1], status.begun[1]),
            (&self.aborted, status.aborted),
            (&self.stopped, status.stopped),
            (&self.answered, status.answered),
        ];
        for (field, value) in fields {
            // A store would take the cache line from the peer, which polls it.
            if field.get() != value {
                field.set(value);
            }
        }
    }

    pub fn cause(&self, epoch: u64) -> String {
        String::from_utf8_lossy(&self.causes[slot(epoch)].get()).trim_end_matches('\0').to_owned()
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
