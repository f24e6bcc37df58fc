//! Whether two strided sets of bytes share one, by arithmetic on their strides and never by listing their runs.
//!
//! The question is whether a sum of strides, each taken a bounded number of times, can fall in a range. That is hard in
//! general. But the views of one tensor have strides that divide each other or differ widely, and then the sum comes
//! apart into sums of one or two terms, which take logarithmic time.

use core::cmp::Reverse;
use core::ops::RangeInclusive;

use smallvec::SmallVec;

use super::layout::Dim;

/// Runs of `run` bytes, stepped by `dims` (in bytes, widest first) from a start.
#[derive(Clone, Copy, Debug)]
pub(super) struct Piece<'a> {
    pub start: u64,
    pub run: u64,
    pub dims: &'a [Dim],
}

impl Piece<'_> {
    pub fn span(self) -> u64 {
        self.run + self.dims.iter().map(|dim| (dim.len - 1) * dim.stride).sum::<u64>()
    }

    pub fn end(self) -> u64 {
        self.start + self.span()
    }

    pub fn meets(self, other: Self) -> bool {
        count_step();
        if self.end() <= other.start || other.end() <= self.start {
            return false;
        }
        if self.dims.is_empty() && other.dims.is_empty() {
            return true;
        }
        // Steps forward from this one's first run and back from the other's last must cover the distance between them.
        let distance = (other.end() - other.run) as i64 - self.start as i64;
        let dims = self.dims.iter().chain(other.dims).filter(|dim| dim.len > 1);
        let terms = dims.map(|dim| Term { step: dim.stride as i64, most: dim.len as i64 - 1 }).collect();
        can_sum(terms, distance - (self.run as i64 - 1), distance + (other.run as i64 - 1))
    }
}

/// Tests of growth count steps, since times would depend on the machine.
pub(super) fn count_step() {
    #[cfg(test)]
    super::growth::STEPS.with(|steps| steps.set(steps.get() + 1));
}

pub(super) fn gcd(mut one: u64, mut other: u64) -> u64 {
    while other > 0 {
        (one, other) = (other, one % other);
    }
    one
}

/// A step that can be taken from 0 to `most` times.
#[derive(Clone, Copy, Debug)]
struct Term {
    step: i64,
    most: i64,
}

type Terms = SmallVec<[Term; 6]>;

fn largest_sum(terms: &[Term]) -> i64 {
    terms.iter().map(|term| term.step * term.most).sum()
}

fn common_step(terms: &[Term]) -> i64 {
    terms.iter().fold(0, |common, term| gcd(term.step as u64, common)) as i64
}

/// The whole numbers whose product with `step` lies from `low` to `high`.
fn multiples(step: i64, low: i64, high: i64) -> RangeInclusive<i64> {
    (low + step - 1).div_euclid(step)..=high.div_euclid(step)
}

/// Whether some sum of the terms lies from `low` to `high`.
fn can_sum(mut terms: Terms, low: i64, high: i64) -> bool {
    count_step();
    let unit = common_step(&terms).max(1);
    let (mut low, high) = multiples(unit, low, high).into_inner();
    if low > high {
        return false;
    }
    for term in terms.iter_mut() {
        term.step /= unit;
    }
    terms.sort_unstable_by_key(|term| Reverse(term.step));
    // A term that fills the gaps of a wider one makes one term with it.
    terms.dedup_by(|narrow, wide| {
        let fills = wide.step % narrow.step == 0 && wide.step / narrow.step <= narrow.most + 1;
        if fills {
            *wide = Term { step: narrow.step, most: narrow.most + wide.step / narrow.step * wide.most };
        }
        fills
    });
    // A step no longer than the range cannot jump over it, so it only widens the range.
    while let Some(&narrow) = terms.last().filter(|narrow| narrow.step <= high - low + 1) {
        terms.pop();
        low -= narrow.step * narrow.most;
    }
    if high < 0 || low > largest_sum(&terms) {
        return false;
    }
    match terms[..] {
        _ if low <= 0 => true,
        [only] => !multiples(only.step, low, high).is_empty(),
        [wide, narrow] => two_can_sum(wide, narrow, low, high),
        _ => several_can_sum(&terms, low, high),
    }
}

/// Goes through the cases of whichever way to simplify the sum has the fewest.
fn several_can_sum(terms: &[Term], low: i64, high: i64) -> bool {
    let split = Split::with_fewest_cases(terms, low, high);
    if let Some((odd, period)) = odd_one_out(terms)
        && period <= split.counts.end() - split.counts.start()
    {
        let Term { step, most } = terms[odd];
        return (0..period).any(|first| {
            let mut terms = Terms::from(terms);
            terms[odd] = Term { step: step * period, most: (most - first) / period };
            can_sum(terms, low - first * step, high - first * step)
        });
    }
    let mut sums = split.counts.map(|count| count * split.step);
    sums.any(|sum| can_sum(split.rest.clone(), low - sum, high - sum) && can_sum(split.group.clone(), sum, sum))
}

/// A term that lacks a factor of all the others, as a diagonal's does, and the fewest of its steps that have it.
fn odd_one_out(terms: &[Term]) -> Option<(usize, i64)> {
    let periods = (0..terms.len()).map(|odd| {
        let mut others = Terms::from(terms);
        others.remove(odd);
        (odd, common_step(&others) / common_step(terms))
    });
    periods.filter(|&(odd, period)| 1 < period && period <= terms[odd].most).min_by_key(|&(_, period)| period)
}

/// Terms in two parts. The sum of the group can only be `step` times one of `counts`.
struct Split {
    group: Terms,
    rest: Terms,
    step: i64,
    counts: RangeInclusive<i64>,
}

impl Split {
    /// The group is one of the terms, or several of the widest.
    fn with_fewest_cases(terms: &[Term], low: i64, high: i64) -> Self {
        let groups = (0..terms.len()).map(|at| at..at + 1).chain((2..terms.len()).map(|end| 0..end));
        let splits = groups.map(|places| {
            let mut rest = Terms::from(terms);
            let group: Terms = rest.drain(places).collect();
            let step = common_step(&group);
            let counts = multiples(step, (low - largest_sum(&rest)).max(0), high.min(largest_sum(&group)));
            Self { group, rest, step, counts }
        });
        splits.min_by_key(|split| split.counts.end() - split.counts.start()).expect("there are several terms")
    }
}

/// Counts the multiples of the narrow step that fall in the range, for all counts of the wide step at once.
fn two_can_sum(wide: Term, narrow: Term, low: i64, high: i64) -> bool {
    let counts = multiples(wide.step, (low - narrow.step * narrow.most).max(0), high.min(wide.step * wide.most));
    if counts.is_empty() {
        return false;
    }
    let cases = counts.end() - counts.start() + 1;
    let left = high - wide.step * counts.end() + narrow.step;
    let up_to = |first: i64| sum_of_quotients(cases as u128, first as u128, wide.step as u128, narrow.step as u128);
    up_to(left) > up_to(left - (high - low + 1))
}

/// The sum of `(first + i * step) / divisor`, each rounded down, for `i` below `count`. It goes as Euclid's algorithm does.
fn sum_of_quotients(mut count: u128, mut first: u128, mut step: u128, mut divisor: u128) -> u128 {
    let mut sum = 0;
    while count > 0 {
        sum += count * (count - 1) / 2 * (step / divisor) + count * (first / divisor);
        let top = step % divisor * count + first % divisor;
        // The points under the line are now counted along the other axis.
        (count, first, step, divisor) = (top / divisor, top % divisor, divisor, step % divisor);
    }
    sum
}
