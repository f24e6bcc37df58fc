//! Holding threads, and the programs that they start, to cores.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::Result;

/// Those that this thread may use. There is at least one.
pub fn allowed() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect())
}

pub fn pin(cores: &[usize]) -> std::io::Result<()> {
    let mut only = CpuSet::new();
    for &core in cores {
        only.set(core);
    }
    Ok(sched_setaffinity(None, &only)?)
}

/// Pins this thread only for the work, since later runs inherit its cores.
pub fn held_to<T>(cores: &[usize], work: impl FnOnce() -> Result<T>) -> Result<T> {
    let before = allowed()?;
    pin(cores)?;
    let outcome = work();
    pin(&before)?;
    outcome
}

/// The first two that this thread may use.
pub fn first_two() -> Result<Option<[usize; 2]>> {
    Ok(allowed()?.first_chunk().copied())
}
