//! How much of each simulated link was in use over time.

use std::collections::BTreeMap;

use rdt_core::Result;
use rdt_core::limits::Limit;

use super::bins::Bins;
use crate::entry::Entry;
use crate::link::{LinkKind, LinkName};

const CELLS_OF_A_LINK: u64 = 256;
/// Past 4,096 links, each has fewer cells.
const CELLS_OF_ALL: u64 = 4096 * CELLS_OF_A_LINK;
/// Each way, within its node and to other nodes.
const LINKS_OF_A_WORKER: u64 = 4;

/// Times are in nanoseconds at the link's full rate.
#[derive(Debug, Default)]
pub struct LinkUse {
    pub busy: f64,
    pub over_time: Bins<f64>,
    /// Since when so many thousandths have been in use.
    using: (u64, u16),
}

#[derive(Debug, Default)]
pub struct Links {
    pub by_name: BTreeMap<LinkName, LinkUse>,
}

impl LinkUse {
    fn change(&mut self, time: u64, thousandths: u16, cells: u64) {
        let (since, used) = self.using;
        let time = time.max(since);
        self.over_time.fit(time, cells);
        if used > 0 {
            let share = f64::from(used) / 1000.0;
            self.over_time.cover(since, time, |cell, shared| *cell += shared as f64 * share);
            self.busy += (time - since) as f64 * share;
        }
        self.using = (time, thousandths);
    }
}

impl Links {
    /// Takes a `Usage` entry, and gives its time.
    pub(super) fn add(&mut self, entry: Entry<'_>) -> Result<u64> {
        let (time, node, kind, number, is_incoming, thousandths): (u64, u32, u8, u32, bool, u16) = entry.decode()?;
        let kind = LinkKind::of(kind).ok_or_else(|| entry.malformed(format!("no link is of kind {kind}")))?;
        if thousandths > 1000 {
            return Err(entry.malformed(format!("{thousandths} thousandths of a link are in use")));
        }
        let cells = self.cells();
        self.by_name.entry(LinkName { node, kind, number, is_incoming }).or_default().change(time, thousandths, cells);
        let most = LINKS_OF_A_WORKER * Limit::Workers.most();
        if self.by_name.len() as u64 > most {
            return Err(entry.malformed(format!("there are more than {most} links")));
        }
        Ok(time)
    }

    fn cells(&self) -> u64 {
        CELLS_OF_A_LINK.min(CELLS_OF_ALL / self.by_name.len().max(1) as u64)
    }

    /// Afterwards, the cells of all links are equally wide.
    pub(super) fn close(&mut self, end: u64) {
        let cells = self.cells();
        for link in self.by_name.values_mut() {
            link.change(end, 0, cells);
        }
    }
}
