//! Ten times the views cost little more than ten times the steps, and ten times the elements cost no more at all.

use std::cell::Cell;

use super::*;
use crate::id::OpId;

thread_local!(pub static STEPS: Cell<u64> = const { Cell::new(0) });

fn mix(word: u64) -> u64 {
    crate::pattern::mix(word, 0)
}

fn steps(work: impl FnOnce()) -> u64 {
    STEPS.set(0);
    work();
    STEPS.get()
}

fn bytes(shape: &[u64]) -> Layout {
    Layout::contiguous(Dtype::U8, shape).unwrap().moved(768)
}

fn part(layout: &Layout, axis: usize, range: std::ops::Range<u64>) -> Layout {
    layout.slice(axis, range.start, range.end, 1).unwrap()
}

/// The `i`-th of `n` views that share no byte.
type Family = fn(u64, u64) -> Layout;

const FAMILIES: [(&str, Family); 12] = [
    ("rows", |i, n| part(&bytes(&[n, 500]), 0, i..i + 1)),
    ("columns", |i, n| part(&bytes(&[5000, 3 * n]), 1, 3 * i..3 * i + 3)),
    ("ragged columns", |i, n| part(&part(&bytes(&[5000, n]), 1, i..i + 1), 0, mix(i) % 2000..5000 - mix(!i) % 2000)),
    ("strides", |i, n| bytes(&[n << 20]).slice(0, i, n << 20, n).unwrap()),
    ("strides that differ", |i, n| bytes(&[n << 20]).slice(0, i << 20, (i + 1) << 20, i + 2).unwrap()),
    ("tiles", |i, n| {
        let (side, matrix) = (n.isqrt() + 1, bytes(&[70 * (n.isqrt() + 1); 2]));
        part(&part(&matrix, 0, i / side * 70..(i / side + 1) * 70), 1, i % side * 70..(i % side + 1) * 70)
    }),
    ("heads", |i, n| part(&part(&bytes(&[300, 400, n, 16]), 1, 0..350), 2, i..i + 1)),
    ("rows beside columns", |i, n| {
        let matrix = bytes(&[n, 2 * n]);
        if i % 2 == 0 { part(&part(&matrix, 0, i..i + 1), 1, 0..n) } else { part(&matrix, 1, n + i..n + i + 1) }
    }),
    ("listed rows", |i, n| bytes(&[8 * n, 512]).take(&Vec::from_iter((0..8).map(|k| k * n + i))).unwrap()),
    ("scattered rows", |i, n| {
        bytes(&[8 * n, 512]).take(&Vec::from_iter((0..8).map(|k| (8 * i + k) * 7919 % (8 * n)))).unwrap()
    }),
    ("listed columns", |i, n| bytes(&[5000, 2 * n]).permute(&[1, 0]).unwrap().take(&[2 * n - 1 - i, i]).unwrap()),
    ("listed blocks of layers", |i, n| {
        bytes(&[300, 3 * n, 64]).permute(&[1, 0, 2]).unwrap().take(&[2 * n + i, i, n + i]).unwrap()
    }),
];

#[test]
fn strides_between_the_entries_of_one_long_list_cost_no_more_for_its_length() {
    let cost = |n: u64| {
        let buffer = bytes(&[2 * n * n]);
        let mut claims = Claims::default();
        claims.add(Footprint::of(&buffer.take(&Vec::from_iter((0..n).map(|i| 2 * n * i))).unwrap()));
        let stride = |i| Footprint::of(&buffer.slice(0, 2 * i + 1, 2 * n * n, 2).unwrap());
        steps(|| (0..n).for_each(|i| assert!(!claims.meets(&stride(i)))))
    };
    assert!(cost(3000) < 30 * cost(300));
}

/// Claims and watches each view, beside some watchers of the whole buffer, and ends the claims in the order of `rank`.
fn claim_and_free(family: Family, n: u64, rank: fn(u64) -> u64) {
    let mut claims = Claims::default();
    let mut watchers = Watchers::default();
    let mut held = Vec::new();
    for i in 0..n {
        let footprint = Footprint::of(&family(i, n));
        assert!(!claims.meets(&footprint));
        held.push((i, claims.add(footprint.clone())));
        assert!(watchers.add(OpId(i), footprint, &claims));
    }
    let everything = n..n + n / 10;
    for op in everything.clone() {
        assert!(watchers.add(OpId(op), Footprint::of(&bytes(&[1 << 50])), &claims));
    }
    held.sort_by_key(|&(i, _)| rank(i));
    for (i, claim) in held {
        claims.remove(claim);
        let expected = [i].into_iter().chain(everything.clone().filter(|_| claims.is_empty()));
        assert_eq!(watchers.take_freed(claim, &claims), Vec::from_iter(expected.map(OpId)));
    }
}

/// A search that was linear would take a hundred times as many.
#[test]
fn ten_times_the_views_take_under_thirty_times_the_steps() {
    for (name, family) in FAMILIES {
        for rank in [|i| i, |i: u64| !i, mix] {
            let [few, many] = [500, 5000].map(|n| steps(|| claim_and_free(family, n, rank)));
            assert!(many < 30 * few, "{name}: {few} steps, and then {many}");
        }
    }
}

#[test]
fn a_watcher_of_a_long_list_does_not_read_it_again_after_each_free() {
    let [few, many] = [500, 5000].map(|n| {
        let matrix = bytes(&[2 * n, 64]);
        let mut claims = Claims::default();
        let mut watchers = Watchers::default();
        let rows = Vec::from_iter((0..n).map(|i| 2 * i));
        let held = Vec::from_iter(rows.iter().map(|&row| claims.add(Footprint::of(&part(&matrix, 0, row..row + 1)))));
        steps(|| {
            assert!(watchers.add(OpId(1), Footprint::of(&matrix.take(&rows).unwrap()), &claims));
            for claim in held {
                claims.remove(claim);
                assert_eq!(watchers.take_freed(claim, &claims).len(), usize::from(claims.is_empty()));
            }
        })
    });
    assert!(many < 20 * few, "{few} steps, and then {many}");
}

#[test]
fn two_long_lists_are_compared_in_under_twenty_times_the_steps_at_ten_times_the_length() {
    for axes in [[0, 1], [1, 0]] {
        let [few, many] = [500, 5000].map(|n| {
            let matrix = bytes(&[n, n]).permute(&axes).unwrap();
            let half = |side| matrix.take(&Vec::from_iter((0..n).filter(|&i| mix(i) % 2 == side))).unwrap();
            steps(|| assert!(!half(0).overlaps(&half(1))))
        });
        assert!(many < 20 * few, "{few} steps, and then {many}");
    }
}

#[test]
fn one_overlap_test_takes_a_few_steps_however_many_elements_there_are() {
    for side in [1 << 10, 10 << 10, 1 << 25] {
        let flat = bytes(&[side * side]);
        let matrix = bytes(&[side, side]);
        let every = |step, from| flat.slice(0, from, side * side, step).unwrap();
        let grid = |rows: (u64, u64), columns: (u64, u64, u64)| {
            matrix.slice(0, rows.0, side, rows.1).unwrap().slice(1, columns.0, columns.1, columns.2).unwrap()
        };
        for (one, other, share) in [
            (every(2, 0), every(4, 1), false),
            (every(6, 0), every(10, 3), false),
            (every(1009, 0), every(1013, 1), true),
            (every(side + 1, 0), grid((0, 2), (1, side, 2)), false),
            (grid((0, 2), (0, side, 2)), grid((1, 4), (0, side, 3)), false),
            (grid((0, 2), (0, side / 2, 2)), grid((0, 3), (side / 2, side, 3)), false),
            (grid((0, 5), (0, side, 6)), grid((1, 3), (1, side, 4)), false),
            (grid((0, 5), (0, side, 7)), grid((1, 3), (1, side, 4)), true),
        ] {
            let taken = steps(|| assert_eq!(one.overlaps(&other), share, "{one:?} and {other:?}"));
            assert!(taken < 20, "{taken} steps for {one:?} and {other:?}");
        }
    }
}
