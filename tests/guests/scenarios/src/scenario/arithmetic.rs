//! The bits of casts, reductions and block scaling, which no memory, view or transport may change.
//!
//! Each fixed digest is that of the results in host memory, whose code `.ci/slow numerics` holds against torch.

use rdt::{Checksum, Dtype, Group, Reduction, Result, Tensor};

use crate::expect::fails;
use crate::peer::Role::{A, B};
use crate::placement::{Placement, device_memory, memories};
use crate::ring::{next, previous, rank};

const FLOATS: [Dtype; 6] = [Dtype::F64, Dtype::F32, Dtype::F16, Dtype::BF16, Dtype::F8E4M3, Dtype::F8E5M2];
const INTEGERS: [Dtype; 9] =
    [Dtype::Bool, Dtype::U8, Dtype::I8, Dtype::U16, Dtype::I16, Dtype::U32, Dtype::I32, Dtype::U64, Dtype::I64];

/// It has room for every 16-bit value, and is no multiple of a vector's length.
const SHAPE: [u64; 2] = [63, 1041];

#[track_caller]
fn has_digest(checksums: &[Checksum], expected: u64) {
    let digest = checksums.iter().fold(0, |hash: u64, next| hash.wrapping_mul(0x100_0000_01b3).wrapping_add(next.0));
    assert_eq!(Checksum(digest), Checksum(expected));
}

/// Every value of a narrow dtype. A wide one has every upper half of an `F32`, with lower halves at and beside ties.
fn sample(dtype: Dtype) -> Result<Tensor> {
    const LOWER_HALVES: [u64; 7] = [0, 1, 0xfff, 0x1000, 0x7fff, 0x8000, 0x8001];
    let mut bytes = Vec::new();
    for index in 0..SHAPE[0] * SHAPE[1] {
        let single = (index & 0xffff) << 16 | LOWER_HALVES[index as usize % LOWER_HALVES.len()];
        let exponent = single >> 23 & 0xff;
        let rebiased = if exponent == 0xff { 0x7ff } else { exponent + 896 };
        let double = single >> 31 << 63 | rebiased << 52 | (single & 0x7f_ffff) << 29 | (index % 3) << 27;
        let bits = match dtype {
            Dtype::F64 => double,
            Dtype::F32 => single,
            _ => index,
        };
        bytes.extend(&bits.to_le_bytes()[..dtype.bits() as usize / 8]);
    }
    let tensor = Tensor::zeros_in(dtype, &SHAPE, "host")?;
    tensor.write_bytes(&bytes)?;
    Ok(tensor)
}

fn placed(tensor: &Tensor, placement: Placement, memory: &str) -> Result<Tensor> {
    let copy = placement.zeros(tensor.dtype(), &tensor.shape(), memory)?;
    copy.copy_from(tensor)?;
    Ok(copy)
}

fn cast_in_host(source: &Tensor, dtype: Dtype) -> Result<Checksum> {
    let target = Tensor::zeros_in(dtype, &source.shape(), "host")?;
    target.cast_from(source)?;
    target.checksum()
}

pub fn every_narrow_value_casts_to_the_same_bits_in_any_memory_and_view() -> Result<()> {
    let mut checksums = Vec::new();
    for from in FLOATS {
        let values = sample(from)?;
        for to in FLOATS.into_iter().filter(|&to| to != from) {
            let expected = cast_in_host(&values, to)?;
            let first = Placement::nth(checksums.len());
            let second = Placement::nth(checksums.len() / Placement::ALL.len());
            let mut cases = vec![[(Placement::Aligned, device_memory()); 2]];
            for source in memories() {
                cases.extend(memories().into_iter().map(|target| [(first, source), (second, target)]));
            }
            for [source, target] in cases {
                let result = target.0.zeros(to, &SHAPE, target.1)?;
                result.cast_from(&placed(&values, source.0, source.1)?)?;
                assert_eq!(result.checksum()?, expected, "from {from} {source:?} to {to} {target:?}");
            }
            checksums.push(expected);
        }
    }
    has_digest(&checksums, 0x425b_7078_5f86_4693);
    Ok(())
}

/// The checksums of one plan that has every reduction of every dtype.
fn reduce_all(group: Group, shape: [u64; 2], placement: Placement, memory: &str) -> Result<Vec<Checksum>> {
    let plan = group.plan()?;
    let mut results = Vec::new();
    for dtype in FLOATS.into_iter().chain(INTEGERS) {
        let average = FLOATS.contains(&dtype).then_some(Reduction::Avg);
        for reduction in [Reduction::Sum, Reduction::Prod, Reduction::Min, Reduction::Max].into_iter().chain(average) {
            let x = placement.zeros(dtype, &shape, memory)?;
            if dtype == Dtype::Bool {
                x.write_bytes(&Vec::from_iter((0..x.byte_size()).map(|index| (index >> rank(group)) as u8 & 1)))?;
            } else {
                x.fill(rank(group).into(), 0)?;
            }
            plan.all_reduce(&x, reduction)?;
            results.push(x);
        }
    }
    plan.commit()?;
    plan.run()?;
    rdt::checksum_each(&results)
}

/// At this size the dtypes of one and two bytes are reduced in one hop, and the others in parts.
pub fn every_reduction_of_every_dtype_gives_the_same_bits_in_any_memory_and_view(group: Group) -> Result<()> {
    const SHAPE: [u64; 2] = [13, 211];
    let expected = reduce_all(group, SHAPE, Placement::Aligned, "host")?;
    for placement in [Placement::Aligned, Placement::nth(1 + rank(group) as usize)] {
        assert_eq!(reduce_all(group, SHAPE, placement, device_memory())?, expected, "{placement:?}");
    }
    has_digest(&expected, 0x8d47_4af1_3d9f_3765);
    rdt::result("named", &[rdt::transport_between(A.worker(), B.worker())])
}

/// The checksums of the quantised values, of their scales, and of what they dequantise to.
fn round_trip(values: &Tensor, block: [u64; 2], placement: Placement, memory: &str) -> Result<Vec<Checksum>> {
    let shape = values.shape();
    let blocks = [shape[0], shape[1].div_ceil(block[0]), shape[2].div_ceil(block[1])];
    let narrow = placement.zeros(Dtype::F8E4M3, &shape, memory)?;
    // The host refuses scales at odd addresses.
    let of_scales = if placement == Placement::Odd { Placement::Shifted } else { placement };
    let scales = of_scales.zeros(Dtype::F32, &blocks, memory)?;
    let restored = placement.zeros(values.dtype(), &shape, memory)?;
    narrow.quantize_from(&placed(values, placement, memory)?, &scales, block)?;
    restored.dequantize_from(&narrow, &scales, block)?;
    rdt::checksum_each([&narrow, &scales, &restored])
}

pub fn ragged_blocks_quantise_to_the_same_bits_in_any_memory_and_view() -> Result<()> {
    const SHAPE: [u64; 3] = [2, 131, 141];
    let mut random = fastrand::Rng::with_seed(1);
    let mut numbers = Vec::new();
    for row in 0..SHAPE[0] * SHAPE[1] {
        // Some rows are below the least scale.
        let unit = 1.0 / (1u64 << (10 + row % 31)) as f32;
        numbers.extend((0..SHAPE[2]).map(|_| random.i32(-1 << 20..1 << 20) as f32 * unit));
    }
    numbers[140] = f32::NAN;
    numbers[130 * 141] = f32::NEG_INFINITY;
    let numbers = Tensor::from_slice(&numbers)?.reshape(&SHAPE)?;

    let mut checksums = Vec::new();
    for dtype in [Dtype::F32, Dtype::BF16, Dtype::F16] {
        let values = Tensor::zeros_in(dtype, &SHAPE, "host")?;
        values.cast_from(&numbers)?;
        for block in [[128, 128], [1, 128], [7, 50]] {
            let expected = round_trip(&values, block, Placement::Aligned, "host")?;
            for placement in [Placement::Aligned, Placement::nth(1 + checksums.len() / 3 % 4)] {
                let found = round_trip(&values, block, placement, device_memory())?;
                assert_eq!(found, expected, "{dtype} in blocks of {block:?}, {placement:?}");
            }
            checksums.extend(expected);
        }
    }
    has_digest(&checksums, 0x23a3_9f95_2066_355d);
    Ok(())
}

/// One that narrows, one that widens, and one that keeps the width.
const CASTS: [(Dtype, Dtype); 3] = [(Dtype::F32, Dtype::BF16), (Dtype::F8E4M3, Dtype::F32), (Dtype::BF16, Dtype::F16)];

#[derive(Default)]
struct Sampler;

#[rdt::actor]
impl Sampler {
    pub fn make(&self, dtype: Dtype, placement: usize, memory: String) -> Result<Tensor> {
        placed(&sample(dtype)?, Placement::nth(placement), &memory)
    }
}

pub fn a_fetch_casts_in_either_memory_only_if_it_is_asked_to() -> Result<()> {
    let maker = Sampler::spawn_with(A.options())?;
    for ((from, to), [source, target]) in CASTS.into_iter().zip([[0, 0], [3, 1], [2, 3]]) {
        let expected = cast_in_host(&sample(from)?, to)?;
        for memory in [device_memory(), "host"] {
            let object = maker.make(from, source, memory)?;
            let target = Placement::nth(target).zeros(to, &SHAPE, memory)?;
            fails("mismatch", object.get_into(&target));
            object.get_cast(&target)?;
            assert_eq!(target.checksum()?, expected, "from {from} to {to} in {memory} memory");
        }
    }
    rdt::result("named", &[rdt::transport_between(A.worker(), B.worker())])
}

/// Each member casts what it has received once more, into host memory.
pub fn a_plan_casts_in_its_receives_and_its_copies(group: Group) -> Result<()> {
    let plan = group.plan()?;
    let mut ends = Vec::new();
    for (number, (from, to)) in CASTS.into_iter().enumerate() {
        let placement = Placement::nth(number * rank(group) as usize % 4);
        let values = sample(from)?;
        let inbox = placement.zeros(to, &SHAPE, device_memory())?;
        let kept = placement.zeros(Dtype::F8E5M2, &SHAPE, "host")?;
        plan.send(&placed(&values, placement, device_memory())?, next(group))?;
        plan.recv_cast(&inbox, previous(group))?;
        plan.cast(&kept, &inbox)?;
        ends.push((cast_in_host(&values, to)?, inbox, kept));
    }
    plan.commit()?;
    for _ in 0..2 {
        plan.run()?;
        for (expected, inbox, kept) in &ends {
            assert_eq!(inbox.checksum()?, *expected, "{inbox:?}");
            assert_eq!(kept.checksum()?, cast_in_host(inbox, Dtype::F8E5M2)?, "from {inbox:?}");
            inbox.fill(1, 0)?;
            kept.fill(1, 0)?;
        }
    }
    Ok(())
}
