//! The order in which a node's lanes run in each phase.

use rdt::Result;

use crate::job::{Job, Phase};
use crate::lane::{Lane, Turn};

/// One measurement spans as many round trips as carry this many bytes each way, so that reading the clock is no
/// part of a short one.
const BATCH_BYTES: u64 = 64 << 10;
const LONGEST_BATCH: u64 = 100;

#[derive(Default)]
pub struct Schedule {
    /// As many as the depth.
    pub turns: Vec<Turn>,
    /// The way back, for round trips, on the streams of the first turn.
    pub echo: Turn,
}

impl Schedule {
    /// The end that `receives` holds the clock of a round trip.
    pub fn run(&mut self, job: &Job, phase: Phase, bytes: u64, receives: bool) -> Result<()> {
        match phase {
            Phase::Warmup => {
                self.pipeline(job.warmup.max(job.depth))?;
                if job.echoes() {
                    self.round_trips(job.warmup.max(1).into(), receives)?;
                }
                Ok(())
            }
            Phase::Latency => self.latencies(job, bytes, receives),
            Phase::Pipelined => self.pipeline(job.iterations),
            Phase::Single => self.pipeline(1),
        }
    }

    fn pipeline(&mut self, iterations: u32) -> Result<()> {
        if let [Turn(lanes)] = &self.turns[..]
            && let [Lane::Launch { plan, .. }] = &lanes[..]
        {
            return (0..iterations).try_for_each(|_| plan.run());
        }
        for turn in (0..self.turns.len()).cycle().take(iterations as usize) {
            self.turns[turn].start()?;
        }
        self.turns.iter_mut().try_for_each(Turn::finish)
    }

    fn latencies(&mut self, job: &Job, bytes: u64, receives: bool) -> Result<()> {
        let metric = format!("latency/{bytes}");
        let batch = (BATCH_BYTES / bytes / u64::from(job.aggregate)).clamp(1, LONGEST_BATCH);
        if job.echoes() && !receives {
            return self.round_trips(u64::from(job.iterations) * batch, false);
        }
        for turn in (0..self.turns.len()).cycle().take(job.iterations as usize) {
            if job.echoes() {
                let start = rdt::now();
                self.round_trips(batch, true)?;
                rdt::observe(&metric, "s", (rdt::now() - start).as_secs_f64() / (2 * batch) as f64)?;
            } else if !self.turns[turn].0.is_empty() {
                let turn = &mut self.turns[turn];
                rdt::timed(&metric, || turn.start().and_then(|()| turn.finish()))?;
            }
        }
        Ok(())
    }

    /// The receiver of the links asks, by the way back, and their sender answers.
    fn round_trips(&mut self, count: u64, asks: bool) -> Result<()> {
        let (question, answer) = (&mut self.echo, &mut self.turns[0]);
        if let ([Lane::Launch { plan: question, .. }], [Lane::Launch { plan: answer, .. }]) =
            (&question.0[..], &answer.0[..])
        {
            for _ in 0..count {
                question.run()?;
                answer.run()?;
            }
            return Ok(());
        }
        for _ in 0..count {
            question.queue()?;
            if asks {
                answer.queue()?;
                answer.finish()?;
            } else {
                question.finish()?;
                answer.queue()?;
            }
        }
        question.finish()?;
        answer.finish()
    }
}
