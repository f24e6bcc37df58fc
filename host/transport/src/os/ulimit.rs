//! Running into `ulimit -n` or `ulimit -f`. It fails a transfer, or else the run, with an error of kind `device`.

use std::time::Duration;
use std::{fmt, io};

use rdt_core::{Error, Kind, Result, refuse};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

/// Descriptors come free as requests are answered, so what lacks one is tried this many times, a pause apart.
const RETRIES: usize = 20;
pub(crate) const PAUSE: Duration = Duration::from_millis(100);

pub fn lacks_descriptors(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::TOOMANYREFS))
}

/// The error of an attempt, as in `cannot open a port`, with the limit to raise if one was the cause.
pub(crate) fn failed(attempt: impl fmt::Display, error: &io::Error) -> Error {
    let remedy = match Errno::from_io_error(error) {
        _ if lacks_descriptors(error) => "; raise `ulimit -n`",
        Some(Errno::FBIG) => "; raise `ulimit -f`",
        _ => "",
    };
    Kind::Device.error(format!("{attempt}: {error}{remedy}"))
}

/// Counts failures in a row.
#[derive(Debug, Default)]
pub struct Retries(usize);

impl Retries {
    /// Pauses, or gives false at once if there have been too many.
    pub async fn pause(&mut self) -> bool {
        self.0 += 1;
        if self.0 > RETRIES {
            return false;
        }
        tokio::time::sleep(PAUSE).await;
        true
    }
}

/// Counts up to `enough`, and takes none to do so. It begins at the highest numbers, which are given out last.
#[allow(unsafe_code)]
fn free_descriptors(limit: usize, enough: usize) -> usize {
    let mut free = 0;
    let mut end = limit;
    while free < enough && end > 0 {
        let start = end.saturating_sub(enough);
        let mut asked = Vec::from_iter((start..end).map(|fd| libc::pollfd { fd: fd as _, events: 0, revents: 0 }));
        // SAFETY: the pointer and the length are the vector's. With no events and no time, it only looks.
        unsafe { libc::poll(asked.as_mut_ptr(), asked.len() as _, 0) };
        free += asked.iter().filter(|it| it.revents & libc::POLLNVAL != 0).count();
        end = start;
    }
    free
}

/// Refuses unless this many descriptors are free, for a library that does not survive running out.
pub(crate) fn require_descriptors(library: &str, needed: usize) -> Result<()> {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(i32::MAX as u64) as usize;
    let free = free_descriptors(limit, needed);
    if free < needed {
        refuse!(Device, "too few descriptors for {library}: {free} are free, and it needs {needed}; raise `ulimit -n`");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_standard_streams_are_not_free_and_high_numbers_are() {
        assert_eq!(free_descriptors(3, 2), 0);
        assert_eq!(free_descriptors(1 << 30, 5), 5);
    }

    #[test]
    fn an_error_names_the_limit_that_caused_it() {
        for (cause, ending) in [(Errno::MFILE, "`ulimit -n`"), (Errno::FBIG, "`ulimit -f`"), (Errno::PERM, "error 1)")]
        {
            let error = failed("cannot", &cause.into());
            assert!(error.is(Kind::Device) && error.message().ends_with(ending), "{error}");
        }
    }
}
