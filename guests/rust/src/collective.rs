//! Collectives, which a [`Group`] launches at once and a [`Plan`] takes as steps.

use crate::bindings::plans;
use crate::{Group, Op, Plan, Result, Tensor, site};

/// How the members' elements are combined, in the order of their ranks. Floats of 16 and 8 bits accumulate in `F32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// Integers wrap.
    Sum,
    /// Integers wrap.
    Prod,
    /// A NaN wins.
    Min,
    /// A NaN wins.
    Max,
    /// The sum over the group's size, for floats.
    Avg,
}

#[derive(Default)]
struct Call<'a> {
    kind: &'a str,
    out: Option<&'a Tensor>,
    x: Option<&'a Tensor>,
    root: u32,
    op: Option<Reduction>,
    splits: &'a [Vec<u64>],
}

impl Call<'_> {
    fn reduction(&self) -> &'static str {
        self.op.map_or("", |op| ["sum", "prod", "min", "max", "avg"][op as usize])
    }
}

impl Group {
    #[track_caller]
    fn collective(&self, call: Call<'_>) -> Result<Op> {
        let [out, x] = [call.out, call.x].map(|view| view.map(|view| &*view.0));
        let (reduction, at) = (call.reduction(), site::caller());
        Ok(Op::plain(plans::begin_collective(self.id, call.kind, out, x, call.root, reduction, call.splits, at)?))
    }
}

impl Plan {
    #[track_caller]
    fn collective(&self, call: Call<'_>) -> Result<()> {
        let [out, x] = [call.out, call.x].map(|view| view.map(|view| &*view.0));
        Ok(self.0.collective(call.kind, out, x, call.root, call.reduction(), call.splits, site::caller())?)
    }
}

macro_rules! collectives {
    ($gives:ty) => {
        /// Replaces every member's `x` by the reduction of all.
        #[track_caller]
        pub fn all_reduce(&self, x: &Tensor, op: Reduction) -> Result<$gives> {
            self.collective(Call { kind: "all_reduce", x: Some(x), op: Some(op), ..Call::default() })
        }

        /// Replaces every other member's `x` by the root's.
        #[track_caller]
        pub fn broadcast(&self, x: &Tensor, root: u32) -> Result<$gives> {
            self.collective(Call { kind: "broadcast", x: Some(x), root, ..Call::default() })
        }

        /// Replaces the root's `x` by the reduction of all.
        #[track_caller]
        pub fn reduce(&self, x: &Tensor, root: u32, op: Reduction) -> Result<$gives> {
            self.collective(Call { kind: "reduce", x: Some(x), root, op: Some(op), ..Call::default() })
        }

        /// Joins the members' `x`, which may differ in size, in every `out`.
        #[track_caller]
        pub fn all_gather(&self, out: &Tensor, x: &Tensor) -> Result<$gives> {
            self.collective(Call { kind: "all_gather", out: Some(out), x: Some(x), ..Call::default() })
        }

        /// Deals the reduction of the members' `x` out among their `out`, which may differ in size.
        #[track_caller]
        pub fn reduce_scatter(&self, out: &Tensor, x: &Tensor, op: Reduction) -> Result<$gives> {
            self.collective(Call {
                kind: "reduce_scatter",
                out: Some(out),
                x: Some(x),
                op: Some(op),
                ..Call::default()
            })
        }

        /// Sends an equal share of the rows of `x` to each member, and joins what comes in `out`.
        #[track_caller]
        pub fn all_to_all(&self, out: &Tensor, x: &Tensor) -> Result<$gives> {
            self.collective(Call { kind: "all_to_all", out: Some(out), x: Some(x), ..Call::default() })
        }

        /// The same, with the rows of `out` that come from each rank, and the rows of `x` that go to each.
        #[track_caller]
        pub fn all_to_all_split(
            &self,
            out: &Tensor,
            x: &Tensor,
            out_splits: &[u64],
            in_splits: &[u64],
        ) -> Result<$gives> {
            let splits = &[out_splits.into(), in_splits.into()];
            self.collective(Call { kind: "all_to_all", out: Some(out), x: Some(x), splits, ..Call::default() })
        }

        /// Joins the members' `x` in the root's `out`. No other member needs one.
        #[track_caller]
        pub fn gather(&self, out: Option<&Tensor>, x: &Tensor, root: u32) -> Result<$gives> {
            self.collective(Call { kind: "gather", out, x: Some(x), root, ..Call::default() })
        }

        /// Deals the root's `x` out among the members' `out`. No other member needs one.
        #[track_caller]
        pub fn scatter(&self, out: &Tensor, x: Option<&Tensor>, root: u32) -> Result<$gives> {
            self.collective(Call { kind: "scatter", out: Some(out), x, root, ..Call::default() })
        }

        /// Ends once every member has come to it, after its queued work.
        #[track_caller]
        pub fn barrier(&self) -> Result<$gives> {
            self.collective(Call { kind: "barrier", ..Call::default() })
        }
    };
}

/// Each is a launch on the group, of managed tensors. Until its op is quiet, what it reads is `shared` and what it
/// writes is `busy`. Members whose calls differ all fail with `mismatch`, before any byte moves.
impl Group {
    collectives!(Op);
}

/// Each adds a step. This side's n-th collective meets every other side's n-th.
impl Plan {
    collectives!(());
}
