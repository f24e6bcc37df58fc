//! A simulated pool against real memory.

use proptest::prelude::*;
use rdt_core::numeric::{Blocks, Operand, Scaling};
use rdt_core::pattern::{self, Pattern};
use rdt_core::tensor::{Dtype, Layout};
use rdt_core::work::Memory;

use super::*;

const ROWS: u64 = 130;
const COLUMNS: u64 = 150;

/// A view of one matrix. Few choices of edges make equal and adjacent blocks likely.
fn view() -> impl Strategy<Value = CopyPlan> {
    let edges =
        |choices: &'static [u64]| proptest::sample::subsequence(choices, 2).prop_map(|edges| edges[0]..edges[1]);
    let listed = proptest::sample::subsequence(Vec::from_iter(0..60), 1..50).prop_shuffle();
    (edges(&[0, 3, 66, ROWS]), edges(&[0, 1, 70, 80, COLUMNS]), 0..6, listed).prop_map(
        |(rows, columns, twist, listed)| {
            let matrix = Layout::contiguous("U8".parse().unwrap(), &[ROWS, COLUMNS]).unwrap().moved(256);
            let block = matrix.slice(1, columns.start, columns.end, if twist == 0 { 2 } else { 1 }).unwrap();
            CopyPlan::gather(&match twist {
                1 => block.permute(&[1, 0]).unwrap(),
                2 => block.take(&listed).unwrap(),
                _ => block.slice(0, rows.start, rows.end, 1).unwrap(),
            })
        },
    )
}

proptest! {
    #[test]
    fn a_pool_holds_what_real_memory_would(steps in proptest::collection::vec((view(), 0..5u64), 1..14)) {
        let mut pool = Pool::default();
        let mut real = vec![0; (256 + ROWS * COLUMNS) as usize];
        for (number, (copy_plan, action)) in (0..).zip(steps) {
            let pattern = Pattern { seed: number, offset: number * 3 };
            let mut bytes = vec![0; copy_plan.bytes() as usize];
            if action < 3 {
                pattern.write(0, &mut bytes);
                let content = if action == 0 { Content::bytes(bytes.clone()) } else { Content::pattern(pattern, copy_plan.bytes()) };
                pool.write(&copy_plan, content).unwrap();
                copy_plan.for_each(0..copy_plan.bytes(), |from, to, len| {
                    real[from as usize..][..len as usize].copy_from_slice(&bytes[to as usize..][..len as usize]);
                });
            } else {
                copy_plan.for_each(0..copy_plan.bytes(), |from, to, len| {
                    bytes[to as usize..][..len as usize].copy_from_slice(&real[from as usize..][..len as usize]);
                });
                let content = pool.read(&copy_plan).unwrap();
                prop_assert_eq!(content.checksum(|| Ok(())).unwrap(), pattern::checksum(pattern::checksum_part(0, &bytes), copy_plan.bytes()));
                prop_assert!(content.equals(&Content::bytes(bytes.clone())).unwrap());
                *bytes.last_mut().unwrap() ^= 1;
                prop_assert!(!content.equals(&Content::bytes(bytes)).unwrap());
            }
        }
        let whole = pool.read(&CopyPlan::contiguous(0, 0, real.len() as u64)).unwrap();
        prop_assert!(whole.to_vec().unwrap() == real);
    }
}

#[test]
fn the_column_blocks_of_a_terabyte_take_one_entry_each() {
    let matrix = Layout::contiguous("U8".parse().unwrap(), &[1 << 30, 1 << 10]).unwrap();
    let block = |number: u64| CopyPlan::gather(&matrix.slice(1, number * 16, (number + 1) * 16, 1).unwrap());
    let filling = |number| Content::pattern(Pattern { seed: number, offset: 0 }, 16 << 30);
    let mut pool = Pool::default();
    (0..64).for_each(|number| pool.write(&block(number), filling(number)).unwrap());
    assert!(pool.read(&block(5)).unwrap().equals(&filling(5)).unwrap());
    assert!(!pool.read(&block(6)).unwrap().equals(&filling(5)).unwrap());
    pool.write(&CopyPlan::gather(&matrix), Content::of(Source::Stale, 1 << 40)).unwrap();
    assert_eq!((pool.bands.len(), pool.extents.len()), (0, 1));
}

/// The quantised bytes and the scales of a matrix whose bytes are a pattern.
fn quantised(blocks: Blocks) -> (Content, Content) {
    let operand = |dtype, count| Operand::of(None, &Layout::contiguous(dtype, &[count]).unwrap());
    let count = blocks.matrices * blocks.rows * blocks.columns;
    let scaling = Scaling {
        memory: Memory::Host,
        blocks,
        quantizes: true,
        source: operand(Dtype::BF16, count),
        scales: operand(Dtype::F32, blocks.bands() * blocks.per_band()),
        target: operand(Dtype::F8_E4M3, count),
    };
    let source = Content::pattern(Pattern { seed: 1, offset: 0 }, 2 * count);
    let scales = Content::of_scales(&scaling, source.clone()).unwrap();
    (Content::rescaled(&scaling, source, scales.clone()).unwrap(), scales)
}

#[test]
fn a_wide_matrix_is_quantised_in_strips_as_it_is_in_bands() {
    for (height, width) in [(1, 1), (2, 50), (3, 128), (2, 5000), (1, 9001)] {
        let blocks = Blocks { matrices: 2, rows: 3, columns: 9001, height, width };
        let source = Content::pattern(Pattern { seed: 1, offset: 0 }, 12 * 9001);
        let wide = source.to_vec().unwrap();
        let (mut narrow, mut scales) = (vec![0; 6 * 9001], Vec::new());
        for band in 0..blocks.bands() {
            let of_band = blocks.scales(band, Dtype::BF16, |at, into| source.read(at, into)).unwrap();
            let elements = blocks.elements_of(band);
            let (start, end) = (elements.start as usize, elements.end as usize);
            let target = (Dtype::F8_E4M3, &mut narrow[start..end]);
            blocks.rescale(elements.start, &of_band, (Dtype::BF16, &wide[2 * start..2 * end]), target);
            scales.extend(of_band);
        }
        let found = quantised(blocks);
        assert!(found.0.to_vec().unwrap() == narrow && found.1.to_vec().unwrap() == scales, "{blocks:?}");
    }
}

#[test]
fn a_read_of_a_row_of_terabytes_works_out_only_its_own_blocks() {
    let first_bytes = |columns| {
        let mut bytes = [0; 64];
        quantised(Blocks { matrices: 1, rows: 1, columns, height: 1, width: 4 }).0.read(0, &mut bytes).unwrap();
        bytes
    };
    assert_eq!(first_bytes(1 << 44), first_bytes(64));
}
