//! Who holds which part of each weight, and so which pieces move. Every actor works this out for itself.

use std::collections::BTreeSet;
use std::ops::Range;

use clap::ValueEnum;
use rdt::{Dtype, Result, Tensor};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ValueEnum)]
pub enum Split {
    /// Each gets the whole tensor
    None,
    /// Each gets a part of the first axis
    Rows,
    /// Each gets a part of the last axis
    Columns,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sharding {
    pub trainers: u32,
    pub rollouts: u32,
    pub split: Split,
}

pub struct Weight {
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<u64>,
}

impl Weight {
    /// The bits from one position on the first axis to the next.
    pub fn row_bits(&self) -> u64 {
        self.shape.iter().skip(1).product::<u64>() * self.dtype.bits()
    }

    fn whole(&self) -> Region {
        Region(self.shape.iter().map(|&length| 0..length).collect())
    }
}

/// A box within a weight: a range of each axis.
pub struct Region(SmallVec<[Range<u64>; 2]>);

impl Region {
    pub fn shape(&self) -> Vec<u64> {
        self.0.iter().map(|range| range.end - range.start).collect()
    }

    pub fn elements(&self) -> u64 {
        self.0.iter().map(|range| range.end - range.start).product()
    }

    pub fn first_row(&self) -> u64 {
        self.0.first().map_or(0, |rows| rows.start)
    }

    pub fn columns(&self) -> Range<u64> {
        self.0.last().map_or(0..1, Range::clone)
    }

    /// The elements that are in both, if there are any.
    fn overlap(&self, other: &Self) -> Option<Self> {
        let ranges = self.0.iter().zip(&other.0).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end));
        ranges.map(|range| (!range.is_empty()).then_some(range)).collect::<Option<_>>().map(Self)
    }

    /// Where this lies in a tensor that holds `outer`.
    fn within(&self, outer: &Self) -> Cut {
        let narrower = (0..).zip(self.0.iter().zip(&outer.0)).filter(|(_, (inner, outer))| inner != outer);
        Cut(narrower.map(|(axis, (inner, outer))| (axis, inner.start - outer.start..inner.end - outer.start)).collect())
    }
}

/// The slices that make a view. Axes that stay whole are left out.
pub struct Cut(SmallVec<[(u32, Range<u64>); 2]>);

/// The view that each cut makes of its tensor, with a call to the host for each axis and not for each tensor.
pub fn views<'a>(cuts: impl Iterator<Item = (&'a Tensor, &'a Cut)>) -> Result<Vec<Tensor>> {
    let (mut views, cuts): (Vec<_>, Vec<_>) = cuts.map(|(tensor, cut)| (tensor.clone(), cut)).unzip();
    for depth in 0..cuts.iter().map(|cut| cut.0.len()).max().unwrap_or(0) {
        let positions = Vec::from_iter((0..cuts.len()).filter(|&position| depth < cuts[position].0.len()));
        let slices = positions.iter().map(|&position| {
            let (axis, range) = cuts[position].0[depth].clone();
            (&views[position], axis, range)
        });
        let sliced = rdt::slice_each(slices)?;
        for (position, view) in positions.into_iter().zip(sliced) {
            views[position] = view;
        }
    }
    Ok(views)
}

/// What one rollout takes from one trainer's share of one weight.
pub struct Piece {
    /// The weight's index in the model.
    pub weight: usize,
    pub source: Cut,
    pub target: Cut,
}

impl Sharding {
    /// What a trainer holds of a weight. Each has its own copy of those with under two axes.
    pub fn held(self, weight: &Weight, trainer: u32) -> Region {
        let mut region = weight.whole();
        if let [rows, _, ..] = weight.shape[..] {
            region.0[0] = array_split(rows, self.trainers, trainer);
        }
        region
    }

    /// What a rollout holds of a weight.
    pub fn wanted(self, weight: &Weight, rollout: u32) -> Region {
        let mut region = weight.whole();
        let axis = match (self.split, weight.shape.len()) {
            (Split::None, _) | (_, 0 | 1) => return region,
            (Split::Rows, _) => 0,
            (Split::Columns, rank) => rank - 1,
        };
        region.0[axis] = array_split(weight.shape[axis], self.rollouts, rollout);
        region
    }

    /// What a rollout takes of some weights from one trainer. `first` is the index of the first of them.
    pub fn pieces(self, weights: &[Weight], first: usize, trainer: u32, rollout: u32) -> Vec<Piece> {
        let mut pieces = Vec::new();
        for (index, weight) in (first..).zip(weights) {
            let wanted = self.wanted(weight, rollout);
            if !self.senders(weight, &wanted, rollout).contains(&trainer) {
                continue;
            }
            let held = self.held(weight, trainer);
            if let Some(moved) = held.overlap(&wanted) {
                pieces.push(Piece { weight: index, source: moved.within(&held), target: moved.within(&wanted) });
            }
        }
        pieces
    }

    /// The trainers that a rollout takes anything from, in order.
    pub fn sources(self, weights: &[Weight], rollout: u32) -> BTreeSet<u32> {
        weights.iter().flat_map(|weight| self.senders(weight, &self.wanted(weight, rollout), rollout)).collect()
    }

    /// The trainers that a rollout takes its part of one weight from.
    fn senders(self, weight: &Weight, wanted: &Region, rollout: u32) -> Range<u32> {
        match &wanted.0[..] {
            ranges if ranges.iter().any(Range::is_empty) => 0..0,
            [rows, _, ..] => {
                let holder = |row| part_with(weight.shape[0], self.trainers, row);
                holder(rows.start)..holder(rows.end - 1) + 1
            }
            // Any would do. With a split by rows, this one also holds rows that the rollout wants.
            _ => {
                let nearest = rollout * self.trainers / self.rollouts;
                nearest..nearest + 1
            }
        }
    }

    /// Whether some byte of a weight has elements of two trainers, or of two rollouts.
    pub fn cuts_a_byte(self, weight: &Weight) -> bool {
        let [rows, .., columns] = weight.shape[..] else { return false };
        let (bits, row_bits) = (weight.dtype.bits(), weight.row_bits());
        if bits % 8 == 0 || weight.shape.contains(&0) {
            return false;
        }
        let cuts_rows = |parts| borders(rows, parts).any(|row| row * row_bits % 8 != 0);
        cuts_rows(self.trainers)
            || match self.split {
                Split::None => false,
                Split::Rows => cuts_rows(self.rollouts),
                // The first and last rollouts also meet where one row ends and the next begins.
                Split::Columns => {
                    borders(columns, self.rollouts).any(|column| column * bits % 8 != 0 || columns * bits % 8 != 0)
                }
            }
    }
}

/// One of the ranges that `numpy.array_split` makes: the first `length % parts` of them are longer by one.
fn array_split(length: u64, parts: u32, part: u32) -> Range<u64> {
    let (least, longer) = (length / u64::from(parts), length % u64::from(parts));
    let start = |part: u64| part * least + part.min(longer);
    start(part.into())..start(u64::from(part) + 1)
}

/// Which of those ranges holds a position below `length`.
fn part_with(length: u64, parts: u32, position: u64) -> u32 {
    let (least, longer) = (length / u64::from(parts), length % u64::from(parts));
    (if position < longer * (least + 1) { position / (least + 1) } else { (position - longer) / least }) as u32
}

/// The positions at which one of those ranges ends and another that is not empty begins.
fn borders(length: u64, parts: u32) -> impl Iterator<Item = u64> {
    (1..parts).map(move |part| array_split(length, parts, part).start).take_while(move |&start| start < length)
}
