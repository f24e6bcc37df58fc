//! Views, walks and footprints against a model that lists every element's address.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// A view as the bit address of each element, in logical order.
#[derive(Clone, Debug)]
struct Model {
    shape: Vec<u64>,
    bits: u64,
    addresses: Vec<u64>,
}

impl Model {
    fn gather(&self, shape: Vec<u64>, source: impl Fn(&mut Vec<u64>)) -> Self {
        let addresses = (0..shape.iter().product())
            .map(|mut flat: u64| {
                let mut at = vec![0; shape.len()];
                for axis in (0..shape.len()).rev() {
                    (at[axis], flat) = (flat % shape[axis], flat / shape[axis]);
                }
                source(&mut at);
                self.addresses[at.iter().zip(&self.shape).fold(0, |flat, (at, len)| flat * len + at) as usize]
            })
            .collect();
        Self { shape, bits: self.bits, addresses }
    }

    fn bytes(&self) -> Vec<u64> {
        let bits: Vec<u64> = self.addresses.iter().flat_map(|&start| start..start + self.bits).collect();
        bits.chunks(8)
            .map(|byte| {
                assert!(byte.iter().copied().eq(byte[0] / 8 * 8..byte[0] / 8 * 8 + 8), "a view splits a byte");
                byte[0] / 8
            })
            .collect()
    }
}

/// Applies the change that `dice` picks to both. A change that the layout refuses is skipped.
fn change(layout: &Layout, model: &Model, dice: [u64; 5]) -> Option<(Layout, Model)> {
    let rank = model.shape.len() as u64;
    let axis = (dice[1] % rank) as usize;
    let mut shape = model.shape.clone();
    Some(match dice[0] % 6 {
        0 | 1 => {
            let start = dice[2] % (shape[axis] / 2 + 1);
            let stop = shape[axis] - dice[3] % ((shape[axis] - start) / 2 + 1);
            let step = 1 + dice[4] % 5 / 2;
            shape[axis] = (stop - start).div_ceil(step);
            (layout.slice(axis, start, stop, step).ok()?, model.gather(shape, |at| at[axis] = start + at[axis] * step))
        }
        2 => {
            let indices: Vec<u64> = dice[1..].iter().map(|die| die % shape[0].max(1)).collect();
            shape[0] = indices.len() as u64;
            (layout.take(&indices).ok()?, model.gather(shape, |at| at[0] = indices[at[0] as usize]))
        }
        3 => {
            let other = (dice[2] % rank) as usize;
            let mut axes: Vec<u32> = (0..rank as u32).collect();
            axes.swap(axis, other);
            shape.swap(axis, other);
            (layout.permute(&axes).ok()?, model.gather(shape, |at| at.swap(axis, other)))
        }
        4 => {
            if dice[2].is_multiple_of(2) && axis > 0 {
                shape[axis - 1] *= shape.remove(axis);
            } else {
                let factor = 1 + dice[3] % 3;
                shape[axis] /= factor;
                shape.insert(axis + 1, factor);
            }
            (layout.reshape(&shape).ok()?, Model { shape, ..model.clone() })
        }
        _ => {
            let view =
                layout.reinterpret(["U8", "F16", "F4", "F6_E2M3"][dice[2] as usize % 4].parse().unwrap()).ok()?;
            let bits: Vec<u64> = model.addresses.iter().flat_map(|&start| start..start + model.bits).collect();
            let width = view.dtype().bits();
            let addresses = bits.chunks(width as usize).map(|element| element[0]).collect();
            let shape = view.shape().to_vec();
            (view, Model { shape, bits: width, addresses })
        }
    })
}

fn views() -> impl Strategy<Value = (Layout, Model)> {
    prop::collection::vec(any::<[u64; 5]>(), 0..7).prop_map(|changes| {
        let layout = Layout::contiguous("F16".parse().unwrap(), &[6, 4, 6]).unwrap().moved(3);
        let model = Model { shape: vec![6, 4, 6], bits: 16, addresses: (0..144).map(|at| 24 + at * 16).collect() };
        changes.into_iter().fold((layout, model), |view, dice| change(&view.0, &view.1, dice).unwrap_or(view))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 20_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_walk_visits_the_logical_bytes_in_order_however_it_is_cut((layout, model) in views(), cut: u64) {
        let walk = Walk::gather(&layout);
        let cut = cut % (layout.bytes() + 1);
        let (mut sources, mut targets) = (Vec::new(), Vec::new());
        for range in [0..cut, cut..walk.bytes()] {
            walk.for_each(range, |from, to, len| {
                sources.extend(from..from + len);
                targets.extend(to..to + len);
            });
        }
        prop_assert_eq!(walk.reach().0, sources.iter().max().map_or(0, |last| last + 1));
        prop_assert_eq!(layout.repeats(), sources.iter().collect::<BTreeSet<_>>().len() < sources.len());
        prop_assert_eq!(sources, model.bytes());
        prop_assert!(targets.into_iter().eq(0..layout.bytes()));
    }

    #[test]
    fn a_claim_meets_exactly_the_views_that_share_a_byte_with_it(
        (a, in_a) in views(),
        (b, in_b) in views(),
        // The first few claims are kept whole, and later ones piece by piece.
        earlier in 0..8,
    ) {
        let claimed: BTreeSet<u64> = in_a.bytes().into_iter().collect();
        let mut claims = Claims::default();
        (0..earlier).for_each(|_| claims.add(&Footprint::of(&b)));
        claims.add(&Footprint::of(&a));
        claims.add(&Footprint::of(&b));
        (0..=earlier).for_each(|_| claims.remove(&Footprint::of(&b)));
        let share = in_b.bytes().iter().any(|byte| claimed.contains(byte));
        prop_assert_eq!(claims.meets(&Footprint::of(&b)), share);
        prop_assert_eq!(Footprint::of(&a).meets(&Footprint::of(&b)), share);
        let [first, second] = [&a, &b].map(|view| Footprint::of(view).span());
        prop_assert!(!share || first.start < second.end && second.start < first.end);
        claims.remove(&Footprint::of(&a));
        prop_assert!(claims.is_empty());
    }
}

#[test]
fn interleaved_views_of_a_huge_tensor_are_told_apart_without_listing_their_runs() {
    let whole = Layout::contiguous(Dtype::U8, &[1 << 40]).unwrap();
    let mut claims = Claims::default();
    claims.add(&Footprint::of(&whole.slice(0, 0, 1 << 40, 2).unwrap()));
    assert!(!claims.meets(&Footprint::of(&whole.slice(0, 1, 1 << 40, 2).unwrap())));
    assert!(claims.meets(&Footprint::of(&whole.slice(0, 1 << 39, 1 << 40, 2).unwrap())));
}

#[test]
fn shapes_and_steps_that_would_overflow_are_refused_or_harmless() {
    assert_eq!(Layout::contiguous(Dtype::U8, &[0, u64::MAX, 2]).unwrap_err().kind(), "limit");
    let row = Layout::contiguous(Dtype::U8, &[1, 1 << 56]).unwrap();
    assert_eq!(row.take(&[0; 4]).unwrap_err().kind(), "limit");
    assert_eq!(row.slice(1, 5, 9, u64::MAX).unwrap().bytes(), 1);
}

#[test]
fn a_view_that_splits_a_byte_is_refused() {
    let nibbles = Layout::contiguous("F4".parse().unwrap(), &[4, 6]).unwrap();
    assert_eq!(nibbles.slice(1, 2, 6, 1).unwrap().bytes(), 8);
    assert_eq!(nibbles.slice(1, 1, 5, 1).unwrap_err().kind(), "invalid");
    assert_eq!(nibbles.permute(&[1, 0]).unwrap_err().kind(), "invalid");
}
