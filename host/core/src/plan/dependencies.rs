//! Which of a member's steps touch the same bytes.
//!
//! A step that reads what an earlier one writes follows it. Any other meeting of a write is refused: had a receive to
//! wait for an earlier send of its bytes, a ring of such members would never start.

use alloc::vec::Vec;

use super::Side;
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

    fn find(&self, footprint: &Footprint) -> Option<usize> {
        self.claims.find(footprint, &mut 0).map(|claim| self.positions[claim.0 as usize] as usize)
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
        cluster.sort_unstable();
        let mut read = Touched::default();
        let mut written = Touched::default();
        for &position in &*cluster {
            let view = &self.views[position as usize];
            let footprint = Footprint::of(&view.layout);
            if !view.role.writes() {
                for claim in written.claims.find_all(&footprint) {
                    self.dependencies.push((position, written.positions[claim.0 as usize]));
                }
                limits.check(Limit::PlanSteps, "pairs of steps that follow each other", self.dependencies.len())?;
                read.add(footprint, position);
                continue;
            }
            let step = || self.step(position as usize);
            if let Some(earlier) = written.find(&footprint) {
                refuse!(Overlap, "{} writes bytes that {} writes too", step(), self.step(earlier));
            }
            if let Some(earlier) = read.find(&footprint) {
                refuse!(Overlap, "{} writes bytes that {} reads, and the two run together", step(), self.step(earlier));
            }
            written.add(footprint, position);
        }
        Ok(())
    }
}
