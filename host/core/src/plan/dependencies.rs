//! Which of a member's steps touch the same bytes.
//!
//! A step that reads what an earlier one writes follows it. Any other meeting of a write is refused: had a receive to
//! wait for an earlier send of its bytes, a ring of such members would never start. Whether a collective's own two views
//! may meet depends on the other members, so that is left to `collectives`.

use alloc::vec::Vec;

use super::{Role, Side};
use crate::limits::{Limit, Limits};
use crate::tensor::{Claims, Footprint};
use crate::{Result, refuse};

/// Footprints, each with the position of its view. None is removed, so their numbers count up.
#[derive(Default)]
struct Touched {
    claims: Claims,
    positions: Vec<u32>,
}

impl Touched {
    fn add(&mut self, footprint: Footprint, position: u32) {
        self.claims.add(footprint);
        self.positions.push(position);
    }

    /// The positions of those that share a byte with it, in the order in which they were added.
    fn meeting(&self, footprint: &Footprint) -> Vec<u32> {
        self.claims.find_all(footprint).into_iter().map(|claim| self.positions[claim.0 as usize]).collect()
    }
}

impl Side {
    /// Fills in [`Self::dependencies`]. Only views whose spans reach into each other are compared.
    pub fn find_dependencies(&mut self, limits: &Limits) -> Result<()> {
        if !self.views.iter().any(|view| view.role.writes()) {
            return Ok(());
        }
        let mut spans = Vec::with_capacity(self.views.len());
        for (position, view) in (0u32..).zip(&self.views) {
            let span = view.layout.span();
            if !span.is_empty() {
                spans.push((view.memory, span.start, span.end, position));
            }
        }
        spans.sort_unstable();
        let mut cluster = Vec::new();
        let mut reach = None;
        for (memory, start, end, position) in spans {
            if reach <= Some((memory, start)) {
                self.compare(&mut cluster, limits)?;
                cluster.clear();
            }
            cluster.push(position);
            reach = reach.max(Some((memory, end)));
        }
        self.compare(&mut cluster, limits)
    }

    fn compare(&mut self, cluster: &mut [u32], limits: &Limits) -> Result<()> {
        if cluster.len() < 2 || !cluster.iter().any(|&position| self.views[position as usize].role.writes()) {
            return Ok(());
        }
        // So every list of positions from here on is sorted too.
        cluster.sort_unstable();
        let mut read = Touched::default();
        let mut written = Touched::default();
        for &position in &*cluster {
            let view = &self.views[position as usize];
            let footprint = Footprint::of(&view.layout);
            let writers = written.meeting(&footprint);
            if view.role.writes() {
                let readers = read.meeting(&footprint);
                self.check_write(position, &readers, &writers, &written)?;
                written.add(footprint, position);
            } else {
                read.add(footprint, position);
            }
            self.dependencies.extend(writers.into_iter().map(|writer| (position, writer)));
            limits.check(Limit::PlanSteps, "pairs of steps that follow each other", self.dependencies.len())?;
        }
        Ok(())
    }

    /// A step may write over an earlier one's target only if it is a collective that reads that too.
    fn check_write(&self, position: u32, readers: &[u32], writers: &[u32], written: &Touched) -> Result<()> {
        let view = &self.views[position as usize];
        let step = |position: u32| self.step(position as usize);
        let is_own_input = |&other: &u32| view.role == Role::Output && self.views[other as usize].step == view.step;
        let followed = match readers.iter().find(|reader| is_own_input(reader)) {
            Some(&input) => written.meeting(&Footprint::of(&self.views[input as usize].layout)),
            None => Vec::new(),
        };
        if !view.role.reads()
            && let Some(&earlier) = writers.iter().find(|writer| followed.binary_search(writer).is_err())
        {
            refuse!(Overlap, "{} writes bytes that {} writes too", step(position), step(earlier));
        }
        if let Some(&earlier) = readers.iter().find(|reader| !is_own_input(reader)) {
            let (writer, reader) = (step(position), step(earlier));
            refuse!(Overlap, "{writer} writes bytes that {reader} reads, so the two need a plan each");
        }
        Ok(())
    }
}
