//! Views, copy plans and footprints against a model that lists every element's address.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::layout::Dim;
use super::overlap::Piece;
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
    fn a_copy_plan_visits_the_logical_bytes_in_order_however_it_is_cut((layout, model) in views(), cut: u64) {
        let copy_plan = CopyPlan::gather(&layout);
        let cut = cut % (layout.bytes() + 1);
        let mut sources = Vec::new();
        let mut targets = Vec::new();
        for range in [0..cut, cut..copy_plan.bytes()] {
            copy_plan.for_each(range, |from, to, len| {
                sources.extend(from..from + len);
                targets.extend(to..to + len);
            });
        }
        prop_assert_eq!(copy_plan.reach().0, sources.iter().max().map_or(0, |last| last + 1));
        prop_assert_eq!(layout.repeats(), sources.iter().collect::<BTreeSet<_>>().len() < sources.len());
        prop_assert_eq!(sources, model.bytes());
        prop_assert!(targets.into_iter().eq(0..layout.bytes()));
    }

    #[test]
    fn two_views_overlap_exactly_if_they_share_a_byte((a, in_a) in views(), (b, in_b) in views()) {
        let covered: BTreeSet<u64> = in_a.bytes().into_iter().collect();
        prop_assert_eq!(a.overlaps(&b), in_b.bytes().iter().any(|byte| covered.contains(byte)));
    }

    #[test]
    fn pieces_of_any_strides_meet_exactly_if_they_share_a_byte(one in strided(), other in strided()) {
        let [one, other] = [&one, &other].map(|(start, run, dims)| Piece { start: *start, run: *run, dims });
        prop_assert_eq!(one.meets(other), !bytes_of(one).is_disjoint(&bytes_of(other)));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_search_finds_a_claim_exactly_if_one_shares_a_byte(
        steps in prop::collection::vec((views(), 0..3000u64, any::<prop::sample::Index>(), 0..4), 1..60),
    ) {
        let (mut claims, mut held) = (Claims::default(), Vec::<(ClaimId, BTreeSet<u64>)>::new());
        for ((view, model), shift, victim, action) in steps {
            let footprint = Footprint::of(&view.moved(shift));
            let bytes = BTreeSet::from_iter(model.bytes().into_iter().map(|byte| byte + shift));
            let sharing = Vec::from_iter(held.iter().filter(|it| !it.1.is_disjoint(&bytes)).map(|it| it.0));
            let found = claims.find(&footprint, &mut 0);
            prop_assert!(found.map_or(sharing.is_empty(), |claim| sharing.contains(&claim)));
            if action == 0 && !held.is_empty() {
                claims.remove(held.swap_remove(victim.index(held.len())).0);
            } else {
                held.push((claims.add(footprint), bytes));
            }
        }
        held.into_iter().for_each(|(claim, _)| claims.remove(claim));
        prop_assert!(claims.is_empty());
    }
}

/// A start, a run and some axes, which need not be those of any view.
fn strided() -> impl Strategy<Value = (u64, u64, Vec<Dim>)> {
    let dim = (1..7u64, 1..90u64).prop_map(|(len, stride)| Dim { len, stride });
    (0..200u64, 1..4u64, prop::collection::vec(dim, 0..4))
}

fn bytes_of(piece: Piece<'_>) -> BTreeSet<u64> {
    let mut bytes = BTreeSet::from_iter(piece.start..piece.start + piece.run);
    for dim in piece.dims {
        bytes = bytes.iter().flat_map(|byte| (0..dim.len).map(move |at| byte + at * dim.stride)).collect();
    }
    bytes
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
