//! One member's call of a collective, and what can be checked with no word from the others.

use alloc::vec::Vec;
use core::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Role;
use crate::numeric::Reduction;
use crate::tensor::Layout;
use crate::{Error, Result, refuse};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CollectiveKind {
    AllReduce,
    Broadcast,
    Reduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Gather,
    Scatter,
    Barrier,
}

use CollectiveKind::*;

impl CollectiveKind {
    pub const ALL: [Self; 9] =
        [AllReduce, Broadcast, Reduce, AllGather, ReduceScatter, AllToAll, Gather, Scatter, Barrier];

    pub fn name(self) -> &'static str {
        match self {
            AllReduce => "all_reduce",
            Broadcast => "broadcast",
            Reduce => "reduce",
            AllGather => "all_gather",
            ReduceScatter => "reduce_scatter",
            AllToAll => "all_to_all",
            Gather => "gather",
            Scatter => "scatter",
            Barrier => "barrier",
        }
    }

    pub fn reduces(self) -> bool {
        matches!(self, AllReduce | Reduce | ReduceScatter)
    }

    pub fn has_root(self) -> bool {
        matches!(self, Broadcast | Reduce | Gather | Scatter)
    }
}

impl FromStr for CollectiveKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let Some(kind) = Self::ALL.into_iter().find(|kind| kind.name() == name) else {
            refuse!(Invalid, "there is no collective {name:?}; they are {}", Self::ALL.map(Self::name).join(", "));
        };
        Ok(kind)
    }
}

/// A call apart from its views.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Collective {
    pub kind: CollectiveKind,
    pub root: Option<u32>,
    pub reduction: Option<Reduction>,
    /// The rows of an all-to-all's `out` and `x` for each rank. With none, they are split evenly.
    pub out_splits: Option<Vec<u64>>,
    pub in_splits: Option<Vec<u64>>,
}

impl Collective {
    /// It leaves out the arguments that this kind does not have. `splits` are those of `out` and then those of `x`.
    pub fn new(kind: &str, root: u32, reduction: &str, splits: Vec<Vec<u64>>) -> Result<Self> {
        let kind: CollectiveKind = kind.parse()?;
        let reduction = kind.reduces().then(|| reduction.parse()).transpose()?;
        let mut splits = splits.into_iter().map(|list| Some(list).filter(|list| kind == AllToAll && !list.is_empty()));
        let [out_splits, in_splits] = [(); 2].map(|()| splits.next().flatten());
        Ok(Self { kind, root: kind.has_root().then_some(root), reduction, out_splits, in_splits })
    }

    /// What a member does with its `x` and with its `out`.
    pub fn roles(&self, rank: u32) -> [Option<Role>; 2] {
        let is_root = self.root == Some(rank);
        match self.kind {
            AllReduce => [Some(Role::InPlace), None],
            Broadcast => [Some(if is_root { Role::Input } else { Role::Output }), None],
            Reduce => [Some(if is_root { Role::InPlace } else { Role::Input }), None],
            AllGather | ReduceScatter | AllToAll => [Some(Role::Input), Some(Role::Output)],
            Gather => [Some(Role::Input), is_root.then_some(Role::Output)],
            Scatter => [is_root.then_some(Role::Input), Some(Role::Output)],
            Barrier => [None, None],
        }
    }

    /// The views are those that have [roles](Self::roles).
    pub fn check(&self, size: u32, x: Option<&Layout>, out: Option<&Layout>) -> Result<()> {
        let name = self.kind.name();
        if let Some(root) = self.root.filter(|&root| root >= size) {
            refuse!(OutOfBounds, "the group has no rank {root} to be the root of {name}; its size is {size}");
        }
        if let (Some(reduction), Some(x)) = (self.reduction, x) {
            reduction.check(x.dtype())?;
        }
        let (Some(x), Some(out)) = (x, out) else { return Ok(()) };
        if x.dtype() != out.dtype() {
            refuse!(Mismatch, "the out of {name} is a {out}, and its x is a {x}; they need one dtype");
        }
        if self.kind == AllToAll {
            split(x, self.in_splits.as_deref(), size).map_err(|error| error.about("in_splits"))?;
            split(out, self.out_splits.as_deref(), size).map_err(|error| error.about("out_splits"))?;
        }
        Ok(())
    }
}

/// The bytes of an all-to-all's view for each rank.
pub(super) fn split(view: &Layout, splits: Option<&[u64]>, size: u32) -> Result<Vec<u64>> {
    let Some(&rows) = view.shape().first() else {
        refuse!(Invalid, "a {view} has no rows to split");
    };
    let row = view.bytes().checked_div(rows).unwrap_or(0);
    if row * rows != view.bytes() {
        refuse!(Invalid, "a row of this {view} is not a whole number of bytes");
    }
    let Some(splits) = splits else {
        if !rows.is_multiple_of(size.into()) {
            refuse!(Mismatch, "the {rows} rows of this {view} cannot be split evenly among {size} members");
        }
        return Ok(alloc::vec![view.bytes() / u64::from(size); size as usize]);
    };
    if splits.len() != size as usize {
        refuse!(Mismatch, "there are {} splits for {size} members", splits.len());
    }
    let total: u128 = splits.iter().copied().map(u128::from).sum();
    if total != rows.into() {
        refuse!(Mismatch, "the splits add up to {total} rows, and this {view} has {rows}");
    }
    Ok(splits.iter().map(|rows| rows * row).collect())
}
