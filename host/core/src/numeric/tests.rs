use super::*;
use crate::tensor::{Dtype, Layout};

/// Each narrow format, with its bits of mantissa, its bias and its largest finite magnitude.
const NARROW: [(Dtype, u32, i32, u32); 4] = [
    (Dtype::F16, 10, 15, 0x7bff),
    (Dtype::BF16, 7, 127, 0x7f7f),
    (Dtype::F8_E4M3, 3, 7, 0x7e),
    (Dtype::F8_E5M2, 2, 15, 0x7b),
];

fn cast(from: Dtype, bits: u64, to: Dtype) -> u64 {
    let mut target = [0; 8];
    convert(from, &bits.to_le_bytes()[..from.size()], to, &mut target[..to.size()]);
    u64::from_le_bytes(target)
}

fn from_f32(value: f32, to: Dtype) -> u64 {
    cast(Dtype::F32, value.to_bits().into(), to)
}

fn by_definition(magnitude: u32, mantissa: u32, bias: i32) -> f64 {
    let exponent = (magnitude >> mantissa) as i32;
    let fraction = f64::from(magnitude % (1 << mantissa)) / f64::from(1 << mantissa);
    if exponent == 0 { fraction * 2f64.powi(1 - bias) } else { (1.0 + fraction) * 2f64.powi(exponent - bias) }
}

#[test]
fn every_narrow_value_widens_exactly_and_every_midpoint_rounds_to_even() {
    for (dtype, mantissa, bias, largest) in NARROW {
        let sign = 1 << (dtype.bits() - 1);
        for magnitude in 0..=largest {
            let value = by_definition(magnitude, mantissa, bias);
            let bits = u64::from(magnitude);
            assert_eq!(f64::from_bits(cast(dtype, bits, Dtype::F64)), value, "{dtype} {bits:#x}");
            assert_eq!(from_f32(-value as f32, dtype), sign | bits, "{dtype} {bits:#x}");
            if magnitude < largest {
                let middle = ((value + by_definition(magnitude + 1, mantissa, bias)) / 2.0) as f32;
                let rounded = [middle.next_down(), middle, middle.next_up()].map(|it| from_f32(it, dtype));
                assert_eq!(rounded, [bits, bits + bits % 2, bits + 1], "{dtype} {bits:#x}");
            }
        }
    }
}

#[test]
fn too_large_a_value_is_infinite_except_in_e4m3() {
    for value in [f32::MAX, f32::INFINITY] {
        assert_eq!(NARROW.map(|(dtype, ..)| from_f32(value, dtype)), [0x7c00, 0x7f80, 0x7e, 0x7c]);
    }
    assert_eq!(NARROW.map(|(dtype, ..)| from_f32(f32::from_bits(0xffd2_a000), dtype)), [0xfe95, 0x7fc0, 0xff, 0xff]);
}

fn reduce(reduction: Reduction, dtype: Dtype, operands: &[u64]) -> u64 {
    let mut accumulator = Accumulator::default();
    accumulator.start(dtype, &operands[0].to_le_bytes()[..dtype.size()]);
    for operand in &operands[1..] {
        accumulator.fold(reduction, dtype, &operand.to_le_bytes()[..dtype.size()]);
    }
    let mut target = [0; 8];
    let divisor = if reduction == Reduction::Avg { operands.len() as u32 } else { 1 };
    accumulator.finish(divisor, dtype, &mut target[..dtype.size()]);
    u64::from_le_bytes(target)
}

#[test]
fn narrow_floats_accumulate_in_f32() {
    let bf16 = |value| from_f32(value, Dtype::BF16);
    // In BF16 itself, 256 + 1 is 256.
    assert_eq!(reduce(Reduction::Sum, Dtype::BF16, &[256.0, 1.0, 1.0].map(bf16)), bf16(258.0));
    assert_eq!(reduce(Reduction::Avg, Dtype::BF16, &[256.0, 1.0, 1.0].map(bf16)), bf16(86.0));
}

#[test]
fn min_and_max_do_not_depend_on_the_order_of_nans_and_zeros() {
    for (pair, least, most) in [([0, 0x8000_0000], 0x8000_0000, 0), ([0xffff_0000, 1], 0x7fc0_0000, 0x7fc0_0000)] {
        for operands in [pair, [pair[1], pair[0]]] {
            assert_eq!(reduce(Reduction::Min, Dtype::F32, &operands), least);
            assert_eq!(reduce(Reduction::Max, Dtype::F32, &operands), most);
        }
    }
}

#[test]
fn integers_wrap_and_keep_their_sign() {
    assert_eq!(reduce(Reduction::Sum, Dtype::U8, &[200, 100]), 44);
    assert_eq!(reduce(Reduction::Min, Dtype::I8, &[200, 100]), 200);
    assert_eq!(reduce(Reduction::Min, Dtype::U8, &[200, 100]), 100);
    assert_eq!(reduce(Reduction::Sum, Dtype::BOOL, &[1, 1]), 1);
    assert_eq!(reduce(Reduction::Prod, Dtype::BOOL, &[1, 0]), 0);
}

#[test]
fn each_block_is_scaled_by_its_own_largest_magnitude() {
    let layout = |dtype, shape: [u64; 2]| Layout::contiguous(dtype, &shape).unwrap();
    let wide = layout(Dtype::F32, [3, 3]);
    let blocks = Blocks::new(&wide, &layout(Dtype::F8_E4M3, [3, 3]), &layout(Dtype::F32, [2, 2]), (2, 2)).unwrap();
    let source = [224f32, -896.0, 448.0, 2.0, 4.0, 1.0, 0.0, 0.0, 7.0].map(f32::to_le_bytes).concat();
    let read = |at: u64, into: &mut [u8]| {
        into.copy_from_slice(&source[at as usize..][..into.len()]);
        Ok(())
    };
    let scales = [0, 1].map(|band| blocks.scales(band, Dtype::F32, read).unwrap());
    assert_eq!(scales.concat(), [2.0, 1.0, 1e-4 / 448.0, 1f32 / 64.0].map(f32::to_le_bytes).concat());

    let mut narrow = [0; 6];
    blocks.rescale(0, &scales[0], (Dtype::F32, &source[..24]), (Dtype::F8_E4M3, &mut narrow));
    assert_eq!(narrow, [112.0, -448.0, 448.0, 1.0, 2.0, 1.0].map(|it| from_f32(it, Dtype::F8_E4M3) as u8));
    let mut back = [0; 24];
    blocks.rescale(0, &scales[0], (Dtype::F8_E4M3, &narrow), (Dtype::F32, &mut back));
    assert_eq!(back, source[..24]);
}
