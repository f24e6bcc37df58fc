//! A strided set of bytes that holds all those of many pieces, and few others.

use smallvec::{SmallVec, smallvec};

use super::layout::Dim;
use super::overlap::{Piece, gcd};

/// Where pieces lie along one axis, counted in its strides.
#[derive(Clone, Copy, Debug)]
struct Axis {
    stride: u64,
    /// The least and the greatest position at which a piece starts.
    first: u64,
    last: u64,
    /// Those positions differ by multiples of this. It is 0 if they are all equal.
    gap: u64,
    /// The length of the longest piece.
    len: u64,
}

/// The axes are the pieces' own, and then one for bytes. Pieces whose strides differ have only that last one in common.
#[derive(Clone, Debug)]
pub(super) struct Hull(SmallVec<[Axis; 1]>);

impl Hull {
    pub fn of(piece: Piece<'_>) -> Self {
        let mut left = piece.start;
        let dims = piece.dims.iter().copied().chain([Dim { len: piece.run, stride: 1 }]);
        let axes = dims.map(|Dim { len, stride }| {
            let position = left / stride;
            left %= stride;
            Axis { stride, first: position, last: position, gap: 0, len }
        });
        Self(axes.collect())
    }

    pub fn include(&mut self, other: &Self) {
        if !self.0.iter().map(|axis| axis.stride).eq(other.0.iter().map(|axis| axis.stride)) {
            *self = self.flattened();
            return self.include(&other.flattened());
        }
        for (ours, theirs) in self.0.iter_mut().zip(&other.0) {
            ours.gap = gcd(ours.first.abs_diff(theirs.first), gcd(ours.gap, theirs.gap));
            ours.first = ours.first.min(theirs.first);
            ours.last = ours.last.max(theirs.last);
            ours.len = ours.len.max(theirs.len);
        }
    }

    /// Takes each piece for one run, from its first byte to its last.
    fn flattened(&self) -> Self {
        let mut flat = Axis { stride: 1, first: 0, last: 0, gap: 0, len: 1 };
        for axis in &self.0 {
            flat.first += axis.first * axis.stride;
            flat.last += axis.last * axis.stride;
            flat.gap = gcd(flat.gap, axis.gap * axis.stride);
            flat.len += (axis.len - 1) * axis.stride;
        }
        Self(smallvec![flat])
    }

    pub fn meets(&self, piece: Piece<'_>) -> bool {
        let (mut start, mut run, mut dims) = (0, 1, SmallVec::<[Dim; 6]>::new());
        for axis in &self.0 {
            start += axis.first * axis.stride;
            let mut len = axis.len;
            if axis.gap > len {
                dims.push(Dim { len: (axis.last - axis.first) / axis.gap + 1, stride: axis.gap * axis.stride });
            } else {
                len += axis.last - axis.first;
            }
            if axis.stride == 1 {
                run += len - 1;
            } else {
                dims.push(Dim { len, stride: axis.stride });
            }
        }
        Piece { start, run, dims: &dims }.meets(piece)
    }
}
