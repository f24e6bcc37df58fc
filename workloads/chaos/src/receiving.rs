//! The ways to fetch an object, and to give up on a fetch.

use std::time::Duration;

use rdt::faults::Gate;
use rdt::{Ref, Result, Tensor};
use serde::{Deserialize, Serialize};

use crate::contents::{Contents, JUNK, Layout};
use crate::node::{Micros, micros};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Target {
    Fresh,
    InPlace(Layout),
    /// In place, with a fill of the target queued behind a gate. The fetched bytes must win.
    Gated(Layout),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Wait,
    /// Wait with a timeout, and then without.
    WaitTwice,
    /// Get with a timeout a few times, with pauses between, and then without.
    Poll,
    /// Abort, wait until the fetch is quiet, and fill its target.
    AbortAndRefill,
    /// Abort, drop the target, and fill a new tensor of its size.
    AbortAndReplace,
    /// The same with no abort.
    Abandon,
}

/// Where the bytes go, how long the fetch is left alone, and what follows.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Way(pub Target, pub Micros, pub Ending);

fn poll(object: &Ref<Tensor>, target: Option<&Tensor>, pause: Duration) -> Result<Tensor> {
    for _ in 0..3 {
        let timeout = pause / 8;
        match target.map_or_else(|| object.get_timeout(timeout), |target| object.get_into_timeout(target, timeout)) {
            Err(error) if error.kind() == "timeout" => rdt::sleep(pause / 4)?,
            outcome => return outcome,
        }
    }
    target.map_or_else(|| object.get(), |target| object.get_into(target))
}

impl Way {
    /// Returns a tensor to check later, and what it must hold: the object's contents, or else the pattern of `spare`.
    pub fn receive(self, object: Ref<Tensor>, contents: Contents, spare: u64) -> Result<(Tensor, Contents)> {
        let Self(place, pause, ending) = self;
        let (target, gate) = match place {
            Target::Fresh => (None, None),
            Target::InPlace(layout) => (Some(layout.allocate(contents.width)?), None),
            Target::Gated(layout) => {
                let (target, gate) = (layout.allocate(contents.width)?, Gate::close()?);
                target.fill(JUNK, 0)?;
                (Some(target), Some(gate))
            }
        };
        if ending == Ending::Poll {
            drop(gate);
            let tensor = poll(&object, target.as_ref(), micros(pause))?;
            contents.check(&tensor)?;
            return Ok((tensor, contents));
        }
        let fetch = target.as_ref().map_or_else(|| object.fetch(), |target| object.fetch_into(target))?;
        drop(object);

        // The timeout bounds this wait, so the gate opens whatever the fetch is waiting for.
        if gate.is_some() || ending != Ending::Wait {
            // A timer that the wait does not list must not end it.
            let _bystander = (ending == Ending::WaitTwice).then(|| rdt::after(micros(pause / 2))).transpose()?;
            match fetch.wait_timeout(micros(pause)) {
                Err(error) if error.kind() != "timeout" => return Err(error),
                _ => {}
            }
        }
        let aborted = matches!(ending, Ending::AbortAndRefill | Ending::AbortAndReplace) && {
            fetch.abort();
            assert!(fetch.done(), "an op went on after it was aborted");
            fetch.status().is_err_and(|error| error.kind() == "aborted")
        };
        drop(gate);
        if !aborted && ending != Ending::Abandon {
            let tensor = fetch.get()?;
            contents.check(&tensor)?;
            return Ok((tensor, contents));
        }

        if ending == Ending::AbortAndRefill {
            fetch.quiet()?.wait()?;
        }
        drop(fetch);
        let filled = Contents { seed: spare, ..contents };
        if let Some(target) = target.filter(|_| ending == Ending::AbortAndRefill) {
            match target.fill(spare, 0) {
                // What a lost node was writing stays withheld.
                Err(error) if error.kind() == "busy" && rdt::node_count() > 1 => {}
                outcome => return outcome.map(|()| (target, filled)),
            }
        }
        let tensor = match place {
            Target::InPlace(layout) | Target::Gated(layout) => layout.allocate(contents.width)?,
            Target::Fresh => Layout::Plain.allocate(contents.width)?,
        };
        tensor.fill(spare, 0)?;
        Ok((tensor, filled))
    }
}
