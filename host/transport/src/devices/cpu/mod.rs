//! The `cpu` device: a pool of host memory that is one sparse file in memory, which peers map once.

#![allow(unsafe_code)]

pub(crate) mod arithmetic;
mod budget;
mod copy;
pub(crate) mod cores;
mod stream;
#[cfg(test)]
mod tests;
mod tuning;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use budget::Gauges;
pub use budget::host_memory_bytes;
use parking_lot::Mutex;
use rdt_core::error::Size;
use rdt_core::{Error, Kind, Result, refuse};
use rustix::mm::{Advice, madvise};

use crate::devices::{Device, Pinned, Slab, Stream, Window};
use crate::os::mapping::{HUGE_PAGE, Mapping, memory_file, resize};
use crate::os::ulimit;

/// Linux 6.1 has it. The `libc` crate names it only for glibc.
const MADV_COLLAPSE: libc::c_int = 25;
/// A pool takes at most this share of the spare memory between two looks at it, so that so many can grow at once.
const MOST_GROWING: u64 = 128;

#[derive(Debug)]
struct Pool {
    file: OwnedFd,
    mapping: Mapping,
    backed: AtomicU64,
    gauges: Mutex<Gauges>,
}

#[derive(Debug)]
pub(crate) struct Cpu(Arc<Pool>);

impl Cpu {
    pub fn open(capacity: u64) -> Result<Self> {
        let gauges = Mutex::new(Gauges::open().map_err(|error| cannot_gauge(&error))?);
        let open = || {
            let file = memory_file("rdt-pool", 0)?;
            Ok(Pool { mapping: Mapping::new(&file, capacity as usize, true)?, file, backed: AtomicU64::new(0), gauges })
        };
        open().map(|pool| Self(Arc::new(pool))).map_err(|error| cannot_map(capacity, &error))
    }
}

fn cannot_gauge(error: &io::Error) -> Error {
    ulimit::failed("cannot read how much host memory is in use", error)
}

fn cannot_map(capacity: u64, error: &io::Error) -> Error {
    Kind::Device.error(format!("cannot reserve addresses for a pool of {} ({error}); lower --memory", Size(capacity)))
}

impl Pool {
    /// Faults in the pages from `from` to `to`, for as long as the budget has room for all that are left.
    fn back(&self, from: u64, to: u64) -> Result<()> {
        let mut at = from;
        while at < to {
            let budget = self.gauges.lock().budget().map_err(|error| cannot_gauge(&error))?;
            if budget.spare() < to - at {
                refuse!(
                    OutOfMemory,
                    "the pool needs {} more host memory, and {} can spare only {} of its {}, for all its workers together. \
                     Drop tensors or refs, or give the run more memory",
                    Size(to - from),
                    budget.owner,
                    Size(budget.spare() + (at - from)),
                    Size(budget.limit)
                );
            }
            let step = (budget.spare() / MOST_GROWING).max(1).next_multiple_of(HUGE_PAGE as u64).min(to - at);
            let failure = OnceLock::new();
            cores::share(step, HUGE_PAGE as u64, |range| {
                self.prefault((at + range.start) as usize).unwrap_or_else(|error| drop(failure.set(error)));
            });
            if let Some(error) = failure.get() {
                refuse!(OutOfMemory, "the pool cannot get {} more host memory: {error}", Size(to - from));
            }
            at += step;
        }
        Ok(())
    }

    /// Faults in the huge page at `offset`.
    fn prefault(&self, offset: usize) -> io::Result<()> {
        let page = self.mapping.start().wrapping_add(offset).cast();
        // Shared memory gets huge pages only by a collapse, which needs one small page to be there.
        // That is nine times as fast as faulting in small pages, and makes copies faster too.
        // SAFETY: the range is in the mapping, and neither call changes what it holds.
        let collapsed = unsafe {
            madvise(page, 1, Advice::LinuxPopulateWrite).is_ok() && libc::madvise(page, HUGE_PAGE, MADV_COLLAPSE) == 0
        };
        if collapsed {
            return Ok(());
        }
        // SAFETY: as above.
        match unsafe { madvise(page, HUGE_PAGE, Advice::LinuxPopulateWrite) } {
            // Before Linux 5.14, pages come at first use.
            Ok(()) | Err(rustix::io::Errno::INVAL) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

impl Device for Cpu {
    fn capacity(&self) -> u64 {
        self.0.mapping.size() as u64
    }

    fn address(&self) -> u64 {
        self.0.mapping.start().expose_provenance() as u64
    }

    fn backed(&self) -> u64 {
        self.0.backed.load(Ordering::Acquire)
    }

    fn grow(&self, to: u64) -> Result<()> {
        let from = self.0.backed.load(Ordering::Acquire);
        let more = to.saturating_sub(from);
        assert!(to <= self.capacity(), "a pool grows within its capacity");
        if more == 0 {
            return Ok(());
        }
        resize(&self.0.file, to).map_err(|error| Kind::Device.error(format!("the pool cannot grow: {error}")))?;
        if let Err(error) = self.0.back(from, to) {
            // What it got so far is of more use to the others. If it cannot be given back, it goes with the run.
            let _ = resize(&self.0.file, from);
            return Err(error);
        }
        self.0.backed.store(to, Ordering::Release);
        Ok(())
    }

    fn export(&self, _offset: u64) -> Result<Slab> {
        let descriptor =
            self.0.file.try_clone().map_err(|error| Kind::Device.error(format!("cannot share the pool: {error}")))?;
        Ok(Slab { offset: 0, len: self.capacity(), descriptor })
    }

    fn window(&self, _capacity: u64) -> Result<Arc<dyn Window>> {
        Ok(Arc::new(Peer::default()))
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(stream::Immediate(self.0.clone())))
    }

    fn pin(&self, mapping: Arc<Mapping>) -> Result<Arc<dyn Pinned>> {
        Ok(mapping)
    }

    fn sibling(&self, capacity: u64) -> Result<Arc<dyn Device>> {
        Ok(Arc::new(Self::open(capacity)?))
    }

    fn card(&self) -> Option<&str> {
        None
    }
}

/// A core reaches any mapping as it is.
impl Pinned for Mapping {
    fn mapping(&self) -> &Mapping {
        self
    }
}

/// A peer's pool, mapped whole and read-only.
#[derive(Debug, Default)]
struct Peer(OnceLock<Mapping>);

impl Window for Peer {
    fn mapped(&self) -> u64 {
        self.0.get().map_or(0, |mapping| mapping.size() as u64)
    }

    fn attach(&self, slab: Slab) -> Result<()> {
        let mapping =
            Mapping::new(&slab.descriptor, slab.len as usize, false).map_err(|error| cannot_map(slab.len, &error))?;
        self.0.set(mapping).map_err(|_| Kind::Device.error("a transfer reaches past the end of its source's pool"))
    }
}
