//! Casts and reductions over strings of little-endian elements.

use super::Reduction;
use super::float::{Bf16, E4m3, E5m2, F16, F32, F64, Float};
use crate::tensor::Dtype;

/// The elements that an [`Accumulator`] holds. It stays in a core's first cache.
pub const BLOCK: usize = 1024;

/// Calls a function whose first parameters are a [`Float`] and its size, for a dtype that can be cast.
macro_rules! with_float {
    ($dtype:expr, $function:ident $(::<$($more:ident),*>)? ($($argument:expr),*)) => {
        match $dtype {
            Dtype::F64 => $function::<F64, 8, $($($more),*)?>($($argument),*),
            Dtype::F32 => $function::<F32, 4, $($($more),*)?>($($argument),*),
            Dtype::F16 => $function::<F16, 2, $($($more),*)?>($($argument),*),
            Dtype::BF16 => $function::<Bf16, 2, $($($more),*)?>($($argument),*),
            Dtype::F8_E4M3 => $function::<E4m3, 1, $($($more),*)?>($($argument),*),
            Dtype::F8_E5M2 => $function::<E5m2, 1, $($($more),*)?>($($argument),*),
            other => unreachable!("{other} was checked to be a float"),
        }
    };
}

/// Replaces each element of `target` by what `make` gives for it and for that of `source`.
#[inline(always)]
fn update<const FROM: usize, const TO: usize>(
    source: &[u8],
    target: &mut [u8],
    make: impl Fn([u8; TO], [u8; FROM]) -> [u8; TO],
) {
    for (target, source) in target.as_chunks_mut().0.iter_mut().zip(source.as_chunks().0) {
        *target = make(*target, *source);
    }
}

/// Casts each element. As in torch, an `F64` becomes an `F32` on its way to a narrower dtype.
#[inline(always)]
pub fn convert(from: Dtype, source: &[u8], to: Dtype, target: &mut [u8]) {
    #[inline(always)]
    fn convert_from<S: Float<N>, const N: usize>(source: &[u8], to: Dtype, target: &mut [u8]) {
        with_float!(to, convert_between::<S, N>(source, target));
    }

    #[inline(always)]
    fn convert_between<T: Float<M>, const M: usize, S: Float<N>, const N: usize>(source: &[u8], target: &mut [u8]) {
        update(
            source,
            target,
            #[inline(always)]
            |_, bytes| T::encode(S::decode(bytes)),
        );
    }

    if from == to {
        target[..source.len()].copy_from_slice(source);
    } else {
        with_float!(from, convert_from(source, to, target));
    }
}

/// A NaN wins, and -0 is less than 0.
macro_rules! fold_floats {
    ($float:ty, $decode:expr, $reduction:expr, $source:expr, $sums:expr) => {
        match $reduction {
            Reduction::Sum | Reduction::Avg => fold!($float, $decode, $source, $sums, |a, b| a + b),
            Reduction::Prod => fold!($float, $decode, $source, $sums, |a, b| a * b),
            Reduction::Min => fold!($float, $decode, $source, $sums, |a, b| {
                let lesser = if a < b || a.is_nan() { a } else { b };
                if a == b { <$float>::from_bits(a.to_bits() | b.to_bits()) } else { lesser }
            }),
            Reduction::Max => fold!($float, $decode, $source, $sums, |a, b| {
                let greater = if a > b || a.is_nan() { a } else { b };
                if a == b { <$float>::from_bits(a.to_bits() & b.to_bits()) } else { greater }
            }),
        }
    };
}

macro_rules! fold_integers {
    ($integer:ty, $reduction:expr, $source:expr, $sums:expr) => {{
        let decode = <$integer>::from_le_bytes;
        match $reduction {
            Reduction::Sum | Reduction::Avg => fold!($integer, decode, $source, $sums, |a, b| a.wrapping_add(b)),
            Reduction::Prod => fold!($integer, decode, $source, $sums, |a, b| a.wrapping_mul(b)),
            Reduction::Min => fold!($integer, decode, $source, $sums, |a, b| a.min(b)),
            Reduction::Max => fold!($integer, decode, $source, $sums, |a, b| a.max(b)),
        }
    }};
}

macro_rules! fold {
    ($type:ty, $decode:expr, $source:expr, $sums:expr, |$a:ident, $b:ident| $result:expr) => {
        update(
            $source,
            $sums,
            #[inline(always)]
            |sum, next| {
                let $a = <$type>::from_le_bytes(sum);
                let $b = $decode(next);
                <$type>::to_le_bytes($result)
            },
        )
    };
}

#[inline(always)]
fn fold_as_f32<S: Float<N>, const N: usize>(reduction: Reduction, source: &[u8], sums: &mut [u8]) {
    fold_floats!(f32, S::decode, reduction, source, sums);
}

/// Processors differ in which NaN their arithmetic gives, so every one becomes the same.
#[inline(always)]
fn finish_as_f32<T: Float<N>, const N: usize>(sums: &[u8], target: &mut [u8]) {
    update(
        sums,
        target,
        #[inline(always)]
        |_, sum| {
            let sum = f32::from_le_bytes(sum);
            T::encode(if sum.is_nan() { f32::from_bits(0x7fc0_0000) } else { sum })
        },
    );
}

#[inline(always)]
fn finish_floats(sums: &mut [u8], divisor: u32, dtype: Dtype, target: &mut [u8]) {
    if divisor > 1 {
        for sum in sums.as_chunks_mut().0 {
            *sum = (f32::from_le_bytes(*sum) / divisor as f32).to_le_bytes();
        }
    }
    with_float!(dtype, finish_as_f32(sums, target));
}

/// A reduction of up to [`BLOCK`] elements, under way. They are held in [`Dtype::accumulator`].
#[repr(align(64))]
pub struct Accumulator([u8; 8 * BLOCK]);

impl Default for Accumulator {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Accumulator {
    /// Takes the first operand.
    #[inline(always)]
    pub fn start(&mut self, dtype: Dtype, source: &[u8]) {
        convert(dtype, source, dtype.accumulator(), &mut self.0);
    }

    /// Takes the next, which has the same accumulator.
    #[inline(always)]
    pub fn fold(&mut self, reduction: Reduction, dtype: Dtype, source: &[u8]) {
        let sums = &mut self.0[..];
        match dtype {
            Dtype::BOOL if matches!(reduction, Reduction::Prod | Reduction::Min) => {
                update(source, sums, |[a], [b]| [u8::from(a != 0 && b != 0)]);
            }
            Dtype::BOOL => update(source, sums, |[a], [b]| [u8::from(a | b != 0)]),
            Dtype::U8 => fold_integers!(u8, reduction, source, sums),
            Dtype::I8 => fold_integers!(i8, reduction, source, sums),
            Dtype::U16 => fold_integers!(u16, reduction, source, sums),
            Dtype::I16 => fold_integers!(i16, reduction, source, sums),
            Dtype::U32 => fold_integers!(u32, reduction, source, sums),
            Dtype::I32 => fold_integers!(i32, reduction, source, sums),
            Dtype::U64 => fold_integers!(u64, reduction, source, sums),
            Dtype::I64 => fold_integers!(i64, reduction, source, sums),
            Dtype::F64 => fold_floats!(f64, f64::from_le_bytes, reduction, source, sums),
            _ => with_float!(dtype, fold_as_f32(reduction, source, sums)),
        }
    }

    /// Writes the results, with floats divided by `divisor`.
    #[inline(always)]
    pub fn finish(&mut self, divisor: u32, dtype: Dtype, target: &mut [u8]) {
        let sums = &mut self.0[..target.len() / dtype.size() * dtype.accumulator().size()];
        match dtype.accumulator() {
            Dtype::F64 => update(sums, target, |_, sum| {
                let mean = f64::from_le_bytes(sum) / f64::from(divisor);
                if mean.is_nan() { 0x7ff8_0000_0000_0000_u64.to_le_bytes() } else { mean.to_le_bytes() }
            }),
            Dtype::F32 => finish_floats(sums, divisor, dtype, target),
            _ => target.copy_from_slice(sums),
        }
    }

    /// Multiplies the `F32` elements in this range.
    #[inline(always)]
    pub(super) fn multiply(&mut self, range: core::ops::Range<usize>, factor: f32) {
        for value in &mut self.0.as_chunks_mut().0[range] {
            *value = (f32::from_le_bytes(*value) * factor).to_le_bytes();
        }
    }

    /// The bits of the largest magnitude among them. A NaN's are larger than any number's.
    #[inline(always)]
    pub(super) fn largest(&self, range: core::ops::Range<usize>) -> u32 {
        let mut largest = 0;
        for value in &self.0.as_chunks().0[range] {
            largest = largest.max(u32::from_le_bytes(*value) & 0x7fff_ffff);
        }
        largest
    }
}

/// The elements that a [`Tile`] holds.
pub const TILE: usize = 32;

/// What an [`Accumulator`] does for a sum in `F32`, on so few elements that they stay in registers.
pub struct Tile([u8; 4 * TILE]);

impl Tile {
    #[inline(always)]
    pub fn of(dtype: Dtype, source: &[u8]) -> Self {
        let mut sums = [0; _];
        convert(dtype, source, Dtype::F32, &mut sums);
        Self(sums)
    }

    #[inline(always)]
    pub fn add(&mut self, dtype: Dtype, source: &[u8]) {
        with_float!(dtype, fold_as_f32(Reduction::Sum, source, &mut self.0));
    }

    #[inline(always)]
    pub fn finish(mut self, divisor: u32, dtype: Dtype, target: &mut [u8]) {
        finish_floats(&mut self.0, divisor, dtype, target);
    }
}
