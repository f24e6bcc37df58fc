//! Things that end later, and waiting for them.

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use crate::bindings::{objects, ops};
use crate::payload::Keys;
use crate::{Error, Result};

/// Something that ends later, with a `T` or an error. It outlives the call that began it.
///
/// Dropping it does not stop it. An op that has fetched tensors keeps them alive.
#[must_use = "an op reports its error only when it is waited for"]
pub struct Op<T = ()> {
    pub(crate) handle: Rc<objects::Op>,
    /// Reads the outcome once the op has ended.
    outcome: fn(&objects::Op) -> Result<T>,
    /// Those of a fetch's targets. It began before the object's were known, so it ends well only once they agree.
    keys: Option<Keys>,
}

impl Op {
    pub(crate) fn plain(handle: objects::Op) -> Self {
        Self::new(handle, status)
    }
}

impl<T> Op<T> {
    pub(crate) fn new(handle: objects::Op, outcome: fn(&objects::Op) -> Result<T>) -> Self {
        Self { handle: Rc::new(handle), outcome, keys: None }
    }

    pub(crate) fn expecting(self, keys: Option<Keys>) -> Self {
        Self { keys, ..self }
    }

    /// Whether it has ended. Never waits.
    pub fn done(&self) -> bool {
        self.handle.done()
    }

    /// How it ended, or a `pending` error. Never waits.
    pub fn status(&self) -> Result<()> {
        status(&self.handle)?;
        self.compare_keys()
    }

    /// Waits for the end, without reading the value.
    pub fn wait(&self) -> Result<()> {
        self.handle.wait()?;
        self.compare_keys()
    }

    /// Like [`wait`](Self::wait), but fails with `timeout` after a time. The op goes on.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        self.await_end(Some(timeout))?;
        self.status()
    }

    /// Waits for the end and returns the value.
    pub fn get(self) -> Result<T> {
        self.await_end(None)?;
        self.into_outcome()
    }

    /// Ends the op at once with `aborted`, unless it has ended. Bytes that are moving may still land, so a fetch's
    /// targets stay `busy`, and their memory is withheld from the pool, until [`quiet`](Self::quiet) ends.
    pub fn abort(&self) {
        self.handle.abort();
    }

    /// An op that ends when this one has ended and none of its bytes can still move.
    /// That can be later than its end after `aborted`, `stalled` or `peer-lost`.
    pub fn quiet(&self) -> Result<Op> {
        Ok(Op::plain(self.handle.quiet()?))
    }

    /// The same op without its value, so that ops of several types fit in one list to wait for.
    pub fn untyped(&self) -> Op {
        Op { handle: self.handle.clone(), outcome: status, keys: self.keys.clone() }
    }

    /// Fails only if the wait does, whatever becomes of the op.
    pub(crate) fn await_end(&self, timeout: Option<Duration>) -> Result<()> {
        ops::wait(&[&self.handle], 1, timeout.map(nanoseconds))?;
        Ok(())
    }

    /// For the fetch of a get whose wait has failed, since its caller has no op. After a timeout it may well ask again.
    pub(crate) fn give_up(&self, error: &Error) {
        if error.kind() == "timeout" { self.handle.park() } else { self.abort() }
    }

    pub(crate) fn into_outcome(self) -> Result<T> {
        self.compare_keys()?;
        (self.outcome)(&self.handle)
    }

    fn compare_keys(&self) -> Result<()> {
        self.keys.as_ref().map_or(Ok(()), |keys| keys.require_in(&self.handle.value()?.payload()))
    }
}

impl<T> fmt::Debug for Op<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Op").field("done", &self.done()).finish()
    }
}

fn status(handle: &objects::Op) -> Result<()> {
    Ok(handle.status()?)
}

/// Waits until at least `count` of the ops have ended, well or badly, and returns the positions of all that have.
/// After `timeout` it fails with `timeout`, and the ops go on.
pub fn wait<'a, T: 'a>(
    ops: impl IntoIterator<Item = &'a Op<T>>,
    count: usize,
    timeout: Option<Duration>,
) -> Result<Vec<usize>> {
    let handles: Vec<_> = ops.into_iter().map(|op| &*op.handle).collect();
    let ended = ops::wait(&handles, count.try_into().unwrap_or(u32::MAX), timeout.map(nanoseconds))?;
    Ok(ended.into_iter().map(|position| position as usize).collect())
}

/// Waits until one of the ops has ended, well or badly, and returns its position.
pub fn wait_any<'a, T: 'a>(ops: impl IntoIterator<Item = &'a Op<T>>) -> Result<usize> {
    Ok(wait(ops, 1, None)?[0])
}

/// Like [`wait_any`], but after this time it fails with `timeout`, and the ops go on.
pub fn wait_any_timeout<'a, T: 'a>(ops: impl IntoIterator<Item = &'a Op<T>>, timeout: Duration) -> Result<usize> {
    Ok(wait(ops, 1, Some(timeout))?[0])
}

/// Waits until all the ops have ended, and then fails with the first error among them, if there is one.
pub fn wait_all<'a, T: 'a>(ops: impl IntoIterator<Item = &'a Op<T>>) -> Result<()> {
    wait_all_within(ops, None)
}

/// Like [`wait_all`], but after this time it fails with `timeout`, and the ops go on.
pub fn wait_all_timeout<'a, T: 'a>(ops: impl IntoIterator<Item = &'a Op<T>>, timeout: Duration) -> Result<()> {
    wait_all_within(ops, Some(timeout))
}

fn wait_all_within<'a, T: 'a>(ops: impl IntoIterator<Item = &'a Op<T>>, timeout: Option<Duration>) -> Result<()> {
    let ops: Vec<_> = ops.into_iter().collect();
    wait(ops.iter().copied(), ops.len(), timeout)?;
    ops.into_iter().try_for_each(Op::status)
}

/// An op that ends after a time.
pub fn after(duration: Duration) -> Result<Op> {
    Ok(Op::plain(ops::timer(nanoseconds(duration))?))
}

/// Waits for a time. Queued work and transfers go on.
pub fn sleep(duration: Duration) -> Result<()> {
    after(duration)?.wait()
}

/// An op that ends when the work queued so far on this actor's stream has finished.
pub fn record() -> Result<Op> {
    Ok(Op::plain(ops::synchronize()?))
}

/// Waits until the work queued so far on this actor's stream has finished.
pub fn synchronize() -> Result<()> {
    record()?.wait()
}

/// The time on a clock that never goes back. Only differences within one actor have a meaning.
pub fn now() -> Duration {
    Duration::from_nanos(ops::now())
}

pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
