//! A run's time in a fixed number of cells, which widen as the run goes on.

/// Enough for a cell to be narrower than a few pixels.
const CELLS: u64 = 512;

pub trait Cell: Copy + Default {
    /// What two neighbours become.
    fn join(self, other: Self) -> Self;
}

/// The most of something.
impl Cell for u64 {
    fn join(self, other: Self) -> Self {
        self.max(other)
    }
}

/// A sum.
impl Cell for f64 {
    fn join(self, other: Self) -> Self {
        self + other
    }
}

#[derive(Debug, Default)]
pub struct Bins<T> {
    /// A cell is 2 to this power nanoseconds wide.
    shift: u32,
    cells: Vec<T>,
}

impl<T: Cell> Bins<T> {
    /// In nanoseconds.
    pub fn width(&self) -> u64 {
        1 << self.shift
    }

    /// From time 0. Those that nothing has reached are left out.
    pub fn cells(&self) -> &[T] {
        &self.cells
    }

    /// Widens the cells until no more than `most` of them reach `time`.
    pub fn fit(&mut self, time: u64, most: u64) {
        while time >> self.shift >= most.max(2) {
            self.shift += 1;
            self.cells = self.cells.chunks(2).map(|pair| pair.iter().copied().fold(T::default(), T::join)).collect();
        }
    }

    /// Gives `update` each cell that a span touches, with the nanoseconds that they share.
    pub(super) fn cover(&mut self, start: u64, end: u64, mut update: impl FnMut(&mut T, u64)) {
        let end = end.max(start);
        self.fit(end, CELLS);
        let first = start >> self.shift;
        let last = end.saturating_sub(1).max(start) >> self.shift;
        self.cells.resize(self.cells.len().max(last as usize + 1), T::default());
        for cell in first..=last {
            let from = cell << self.shift;
            let shared = end.min(from.saturating_add(self.width())) - start.max(from);
            update(&mut self.cells[cell as usize], shared);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[derive(Clone, Copy, Debug, Default)]
    struct Sum(u128);

    impl Cell for Sum {
        fn join(self, other: Self) -> Self {
            Self(self.0 + other.0)
        }
    }

    proptest! {
        #[test]
        fn each_cell_holds_its_share_of_every_span_however_often_it_has_widened(
            spans in prop::collection::vec((any::<u64>(), any::<u64>(), 0..64u32), 1..20),
        ) {
            let spans = Vec::from_iter(spans.iter().map(|(a, b, shift)| (a.min(b) >> shift, a.max(b) >> shift)));
            let mut bins = Bins::<Sum>::default();
            for &(start, end) in &spans {
                bins.cover(start, end, |cell, time| cell.0 += u128::from(time));
            }
            prop_assert!(bins.cells().len() as u64 <= CELLS);
            for place in 0..u128::from(CELLS) {
                let [from, to] = [place, place + 1].map(|edge| edge * u128::from(bins.width()));
                let shared = |&(start, end): &(u64, u64)| to.min(end.into()).saturating_sub(from.max(start.into()));
                let held = bins.cells().get(place as usize).map_or(0, |cell| cell.0);
                prop_assert_eq!(held, spans.iter().map(shared).sum::<u128>());
            }
        }
    }
}
