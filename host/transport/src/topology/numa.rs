//! Keeps a worker's threads and host memory beside its GPU.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_ulong};
use std::{io, ptr};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::pci;

/// A worker's loop and its streams' threads poll, so they would starve each other on fewer.
const FEWEST_CPUS: u32 = 4;

/// For the calling thread, and those that it starts afterwards. What a launcher or `numactl` has chosen is only ever
/// narrowed. A kernel that refuses, as in many containers, costs nothing but speed.
pub fn stay_on(numa_node: u32) {
    for outcome in [keep_threads_on(numa_node), prefer_memory_of(numa_node)] {
        if let Err(error) = outcome {
            tracing::info!(%error, numa_node, "cannot keep to the GPU's NUMA node");
        }
    }
}

fn keep_threads_on(numa_node: u32) -> io::Result<()> {
    let allowed = sched_getaffinity(None)?;
    let mut near = CpuSet::new();
    for cpu in pci::cpus_of(numa_node, CpuSet::MAX_CPU) {
        if allowed.is_set(cpu) {
            near.set(cpu);
        }
    }
    if near.count() >= FEWEST_CPUS.min(allowed.count().div_ceil(2)) {
        sched_setaffinity(None, &near)?;
    }
    Ok(())
}

/// A preference, so that a host pool larger than the node spills over.
fn prefer_memory_of(numa_node: u32) -> io::Result<()> {
    let mut mode: c_int = 0;
    // SAFETY: the pointer is to a local, and no mask is asked for.
    if unsafe {
        libc::syscall(libc::SYS_get_mempolicy, &raw mut mode, ptr::null_mut::<c_ulong>(), 0usize, 0usize, 0usize)
    } < 0
    {
        return Err(io::Error::last_os_error());
    }
    if mode != libc::MPOL_DEFAULT {
        return Ok(());
    }
    let mut mask: Vec<c_ulong> = vec![0; (numa_node / c_ulong::BITS) as usize];
    mask.push(1 << (numa_node % c_ulong::BITS));
    // The kernel reads one bit fewer than it is told.
    let bits = mask.len() * c_ulong::BITS as usize + 1;
    // SAFETY: the mask has as many bits as the kernel reads.
    if unsafe { libc::syscall(libc::SYS_set_mempolicy, libc::MPOL_PREFERRED, mask.as_ptr(), bits) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}
