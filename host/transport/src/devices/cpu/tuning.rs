//! Choosing among ways to do one piece of work, by timing them as the work goes on.

/// How often each way is timed in a period.
const SAMPLES: usize = 15;
/// The ways are timed anew after this many pieces, since the first may have met page faults or a busy machine.
const PERIOD: usize = 1024;

pub(super) struct Tuner<const WAYS: usize> {
    /// Pieces since the period began.
    pieces: usize,
    costs: [[f32; SAMPLES]; WAYS],
    best: usize,
}

impl<const WAYS: usize> Tuner<WAYS> {
    pub const fn new() -> Self {
        Self { pieces: 0, costs: [[0.0; SAMPLES]; WAYS], best: 0 }
    }

    /// Has `work` do one piece in the way that it is given, and return what that cost.
    pub fn run(&mut self, work: impl FnOnce(usize) -> f32) {
        let piece = self.pieces;
        self.pieces = (piece + 1) % PERIOD;
        if piece >= WAYS * SAMPLES {
            work(self.best);
            return;
        }
        let way = piece % WAYS;
        self.costs[way][piece / WAYS] = work(way);
        if self.pieces == WAYS * SAMPLES {
            let medians = self.costs.map(|mut costs| *costs.select_nth_unstable_by(SAMPLES / 2, f32::total_cmp).1);
            self.best = (0..WAYS).min_by(|&a, &b| medians[a].total_cmp(&medians[b])).expect("there is a way");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often each way is taken in one period.
    fn uses(tuner: &mut Tuner<3>, cost: impl Fn(usize, usize) -> f32) -> [usize; 3] {
        let mut uses = [0; 3];
        for _ in 0..PERIOD {
            tuner.run(|way| {
                uses[way] += 1;
                cost(way, uses[way])
            });
        }
        uses
    }

    #[test]
    fn the_cheapest_way_is_kept_in_spite_of_some_slow_pieces_until_another_is_cheaper() {
        let mut tuner = Tuner::new();
        let rest = PERIOD - 2 * SAMPLES;
        let preempted = |way: usize, time: usize| if way == 1 && time < 5 { 1000.0 } else { [3.0, 1.0, 2.0][way] };
        assert_eq!(uses(&mut tuner, preempted), [SAMPLES, rest, SAMPLES]);
        assert_eq!(uses(&mut tuner, |way, _| [3.0, 2.0, 1.0][way]), [SAMPLES, SAMPLES, rest]);
    }
}
