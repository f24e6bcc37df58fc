//! A cast or a reduction, as work for a device.

use alloc::vec::Vec;
use core::fmt;
use core::str::FromStr;

use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use crate::id::WorkerId;
use crate::tensor::{CopyPlan, Dtype, Layout};
use crate::work::{Memory, TransportId};
use crate::{Error, Result, refuse};

/// The GPU's kernels have the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reduction {
    Sum = 1,
    Prod,
    Min,
    Max,
    /// A sum, which the last [`Formula::divisor`] divides.
    Avg,
}

impl Reduction {
    pub const ALL: [Self; 5] = [Self::Sum, Self::Prod, Self::Min, Self::Max, Self::Avg];

    pub fn name(self) -> &'static str {
        ["sum", "prod", "min", "max", "avg"][self as usize - 1]
    }

    pub fn check(self, dtype: Dtype) -> Result<()> {
        if !dtype.can_cast() && !dtype.is_integer() {
            refuse!(Invalid, "{dtype} cannot be reduced; BOOL, the integers and {} can", Dtype::CASTABLE);
        }
        if self == Self::Avg && dtype.is_integer() {
            refuse!(Invalid, "the avg of {dtype} values is no {dtype}; take their sum");
        }
        Ok(())
    }

    /// Whether the order of its operands cannot change a bit of the result.
    pub fn is_exact(self, dtype: Dtype) -> bool {
        dtype.is_integer() || matches!(self, Self::Min | Self::Max)
    }
}

impl FromStr for Reduction {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let Some(reduction) = Self::ALL.into_iter().find(|reduction| reduction.name() == name) else {
            refuse!(Invalid, "there is no reduction {name:?}; they are {}", Self::ALL.map(Self::name).join(", "));
        };
        Ok(reduction)
    }
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Refuses two different dtypes unless both can be cast.
pub fn check_cast(from: Dtype, to: Dtype) -> Result<()> {
    if from != to && !(from.can_cast() && to.can_cast()) {
        refuse!(Mismatch, "{from} cannot be cast to {to}; casts are among {}", Dtype::CASTABLE);
    }
    Ok(())
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Operand {
    /// A position in [`Formulas::lenders`], unless it lies in this worker's pool.
    pub lender: Option<u32>,
    pub dtype: Dtype,
    pub gather: CopyPlan,
}

impl Operand {
    pub fn of(lender: Option<u32>, layout: &Layout) -> Self {
        Self { lender, dtype: layout.dtype(), gather: CopyPlan::gather(layout) }
    }

    pub fn elements(&self) -> u64 {
        self.gather.bytes() / self.dtype.size() as u64
    }
}

/// Makes each element of a target from those at the same position of the operands, in their order.
///
/// The target is the very same view as an operand, or shares no byte with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Formula {
    /// With none it is a cast, and has one operand.
    pub reduction: Option<Reduction>,
    pub divisor: u32,
    pub operands: SmallVec<[Operand; 1]>,
    pub target: Operand,
}

impl Formula {
    pub fn cast(lender: Option<u32>, source: &Layout, target: &Layout) -> Self {
        let operands = smallvec![Operand::of(lender, source)];
        Self { reduction: None, divisor: 1, operands, target: Operand::of(None, target) }
    }
}

/// Formulas in one kind of memory, of which none reads what another writes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Formulas {
    pub memory: Memory,
    /// The other workers whose pools they read, each of which a [`Borrow`](crate::work::Work::Borrow) has mapped.
    pub lenders: Vec<(WorkerId, TransportId)>,
    pub list: Vec<Formula>,
    /// Those of all the operands.
    pub bytes_read: u64,
    /// Those of all the views.
    pub runs: u64,
    /// As for [copies](crate::tensor::CopyPlans::busy_workers).
    pub busy_workers: u32,
}

impl Formulas {
    pub fn new(memory: Memory, lenders: Vec<(WorkerId, TransportId)>, mut list: Vec<Formula>) -> Self {
        list.retain(|formula| formula.target.gather.bytes() > 0);
        let operands = list.iter().flat_map(|formula| &formula.operands);
        let bytes_read = operands.map(|operand| operand.gather.bytes()).fold(0, u64::saturating_add);
        let views = list.iter().flat_map(|formula| formula.operands.iter().chain([&formula.target]));
        let runs = views.map(|view| view.gather.runs()).fold(0, u64::saturating_add);
        Self { memory, lenders, list, bytes_read, runs, busy_workers: 1 }
    }

    /// The worker in whose pool an operand lies, for formulas that run on `own`.
    pub fn worker_of(&self, operand: &Operand, own: WorkerId) -> WorkerId {
        operand.lender.map_or(own, |lender| self.lenders[lender as usize].0)
    }
}
