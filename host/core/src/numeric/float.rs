//! The floating-point formats, each to and from `f32`. They round to nearest even.
//!
//! A NaN stays a NaN. Its bits are those of torch's casts on x86-64, where torch agrees with itself.

const SIGN: u32 = 1 << 31;
const INFINITY: u32 = 0x7f80_0000;
const QUIET: u32 = 1 << 22;

/// A format whose values have `N` bytes.
pub(super) trait Float<const N: usize> {
    fn decode(bytes: [u8; N]) -> f32;
    fn encode(value: f32) -> [u8; N];
}

pub(super) struct F64;
pub(super) struct F32;
pub(super) struct F16;
pub(super) struct Bf16;
pub(super) struct E4m3;
pub(super) struct E5m2;

/// The bits of an `f32` for the magnitude of a finite value with this many bits of mantissa and this exponent bias.
#[inline(always)]
fn widen<const MANTISSA: u32, const BIAS: u32>(magnitude: u32) -> u32 {
    let least = f32::from_bits((128 - BIAS - MANTISSA) << 23);
    let subnormal = (magnitude as i32 as f32 * least).to_bits();
    let normal = (magnitude << (23 - MANTISSA)).wrapping_add((127 - BIAS) << 23);
    if magnitude >> MANTISSA == 0 { subnormal } else { normal }
}

/// The reverse. Values that are too large give `largest`.
#[inline(always)]
fn narrow<const MANTISSA: u32, const BIAS: u32>(magnitude: u32, largest: u32) -> u32 {
    let shift = 23 - MANTISSA;
    // Beside this number an f32's last bit is the format's least value, so the sum rounds as the format does.
    let anchor = (128 - BIAS + shift) << 23;
    let subnormal = (f32::from_bits(magnitude) + f32::from_bits(anchor)).to_bits().wrapping_sub(anchor);
    let normal = round_off(magnitude.wrapping_sub((127 - BIAS) << 23), shift).min(largest);
    if magnitude < (128 - BIAS) << 23 { subnormal } else { normal }
}

#[inline(always)]
fn round_off(bits: u32, shift: u32) -> u32 {
    bits.wrapping_add((1 << (shift - 1)) - 1).wrapping_add(bits >> shift & 1) >> shift
}

/// The sign bit and the rest.
#[inline(always)]
fn split(value: f32) -> (u32, u32) {
    (value.to_bits() & SIGN, value.to_bits() & !SIGN)
}

impl Float<8> for F64 {
    #[inline(always)]
    fn decode(bytes: [u8; 8]) -> f32 {
        f64::from_le_bytes(bytes) as f32
    }

    #[inline(always)]
    fn encode(value: f32) -> [u8; 8] {
        f64::from(value).to_le_bytes()
    }
}

impl Float<4> for F32 {
    #[inline(always)]
    fn decode(bytes: [u8; 4]) -> f32 {
        f32::from_le_bytes(bytes)
    }

    #[inline(always)]
    fn encode(value: f32) -> [u8; 4] {
        value.to_le_bytes()
    }
}

impl Float<2> for F16 {
    #[inline(always)]
    fn decode(bytes: [u8; 2]) -> f32 {
        let bits = u32::from(u16::from_le_bytes(bytes));
        let magnitude = bits & 0x7fff;
        let special = magnitude << 13 | INFINITY | if magnitude > 0x7c00 { QUIET } else { 0 };
        let wide = if magnitude >= 0x7c00 { special } else { widen::<10, 15>(magnitude) };
        f32::from_bits(bits << 16 & SIGN | wide)
    }

    #[inline(always)]
    fn encode(value: f32) -> [u8; 2] {
        let (sign, magnitude) = split(value);
        let nan = 0x7e00 | magnitude >> 13 & 0x3ff;
        let bits = if magnitude > INFINITY { nan } else { narrow::<10, 15>(magnitude, 0x7c00) };
        ((sign >> 16 | bits) as u16).to_le_bytes()
    }
}

impl Float<2> for Bf16 {
    #[inline(always)]
    fn decode(bytes: [u8; 2]) -> f32 {
        f32::from_bits(u32::from(u16::from_le_bytes(bytes)) << 16)
    }

    #[inline(always)]
    fn encode(value: f32) -> [u8; 2] {
        let bits = if value.is_nan() { 0x7fc0 } else { round_off(value.to_bits(), 16) };
        (bits as u16).to_le_bytes()
    }
}

/// It has no infinity, so it saturates at 448.
impl Float<1> for E4m3 {
    #[inline(always)]
    fn decode([byte]: [u8; 1]) -> f32 {
        let magnitude = u32::from(byte & 0x7f);
        let wide = if magnitude == 0x7f { 0x7ff0_0000 } else { widen::<3, 7>(magnitude) };
        f32::from_bits(u32::from(byte) << 24 & SIGN | wide)
    }

    #[inline(always)]
    fn encode(value: f32) -> [u8; 1] {
        let (sign, magnitude) = split(value);
        let bits = if magnitude > INFINITY { 0x7f } else { narrow::<3, 7>(magnitude, 0x7e) };
        [(sign >> 24 | bits) as u8]
    }
}

/// The upper byte of an `F16`.
impl Float<1> for E5m2 {
    #[inline(always)]
    fn decode([byte]: [u8; 1]) -> f32 {
        F16::decode([0, byte])
    }

    #[inline(always)]
    fn encode(value: f32) -> [u8; 1] {
        let (sign, magnitude) = split(value);
        let bits = if magnitude > INFINITY { 0x7f } else { narrow::<2, 15>(magnitude, 0x7c) };
        [(sign >> 24 | bits) as u8]
    }
}
