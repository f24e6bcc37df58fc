//! How the time of a simulated transfer divides into waiting and moving.

use std::ops::Range;

use rdt_core::Result;

use crate::entry::Entry;

/// In the order of drawing. A transfer that shares a link in fact moves slowly all along. The time that it loses so is
/// drawn first, and then the time that it would have needed alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Until it comes to its links.
    PeerWait,
    LinkWait,
    Moving,
    /// From when its last byte has left until its worker hears of its end.
    Latency,
}

impl Phase {
    pub const ALL: [Self; 4] = [Self::PeerWait, Self::LinkWait, Self::Moving, Self::Latency];

    pub fn name(self) -> &'static str {
        match self {
            Self::PeerWait => "waiting for its peer or turn",
            Self::LinkWait => "waiting for a shared link",
            Self::Moving => "moving",
            Self::Latency => "latency",
        }
    }
}

/// What the `Moved` entries of one piece of work say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Phases {
    /// When it came to its links, and when it left them.
    came: u64,
    left: u64,
    alone: u64,
}

impl Phases {
    /// With the id of the work.
    pub(crate) fn decode(entry: Entry<'_>) -> Result<(u64, Self)> {
        let (left, id, came, alone) = entry.decode()?;
        if came > left {
            return Err(entry.malformed("a transfer leaves its links before it comes to them"));
        }
        Ok((id, Self { came, left, alone }))
    }

    /// The flows of a collective start together and run side by side. One that starts later is another attempt.
    pub(crate) fn after(self, earlier: Option<Self>) -> Self {
        match earlier {
            Some(Self { came, left, alone }) if came == self.came => {
                Self { came, left: left.max(self.left), alone: alone.max(self.alone) }
            }
            _ => self,
        }
    }

    /// Divides a slice, and leaves out the phases that have no part in it.
    pub fn within(self, start: u64, end: u64) -> impl Iterator<Item = (Phase, Range<u64>)> {
        let lost = (self.left - self.came).saturating_sub(self.alone);
        // The simulator rounds the end of a flow up, and the time that it needs down.
        let lost = if lost > 1 { lost } else { 0 };
        let edges = [start, self.came, self.came + lost, self.left, end].map(|edge| edge.min(end).max(start));
        let all = Phase::ALL.map(|phase| (phase, edges[phase as usize]..edges[phase as usize + 1]));
        all.into_iter().filter(|(_, time)| !time.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::Phase::{Latency, LinkWait, Moving, PeerWait};
    use super::*;

    #[test]
    fn the_time_on_the_links_beyond_what_is_needed_alone_is_a_wait() {
        let phases = Phases { came: 30, left: 130, alone: 25 };
        let whole = [(PeerWait, 10..30), (LinkWait, 30..105), (Moving, 105..130), (Latency, 130..135)];
        assert_eq!(Vec::from_iter(phases.within(10, 135)), whole);
        assert_eq!(Vec::from_iter(phases.within(100, 130)), [(LinkWait, 100..105), (Moving, 105..130)]);
        assert_eq!(Vec::from_iter(Phases { alone: 99, ..phases }.within(30, 130)), [(Moving, 30..130)]);
    }

    #[test]
    fn flows_that_start_together_count_as_one_and_a_later_attempt_replaces_them() {
        let first = Phases { came: 10, left: 50, alone: 40 };
        let both = Phases { came: 10, left: 90, alone: 20 }.after(Some(first));
        assert_eq!(both, Phases { came: 10, left: 90, alone: 40 });
        let again = Phases { came: 200, left: 210, alone: 10 };
        assert_eq!(again.after(Some(both)), again);
    }

    proptest! {
        #[test]
        fn the_phases_fill_their_slice_whatever_an_entry_says([a, b, c, d, alone] in any::<[u64; 5]>()) {
            let mut reached = c.min(d);
            for (_, time) in (Phases { came: a.min(b), left: a.max(b), alone }).within(reached, c.max(d)) {
                prop_assert_eq!(time.start, reached);
                reached = time.end;
            }
            prop_assert_eq!(reached, c.max(d));
        }
    }
}
