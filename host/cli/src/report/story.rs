//! The steps that led to a simulated failure.

use maud::{Markup, Render, html};
use rdt_core::coordinator::Ending;
use rdt_sim::{Observer, Outcome, SimConfig};

use super::data::{PageData, Step};
use super::words::{clipped, counted, time};
use crate::results::verdict::Verdict;

/// A story takes memory for each step of its run, and shrinking takes many runs.
const LONGEST_RUN: u64 = 200_000;
/// The simulator tells fewer, but a recording may hold anything.
const MOST_STEPS: usize = 50;

pub struct Story {
    steps: Vec<Step>,
    /// The deviations of its run, if that is not the run of the page.
    shrunk_to: Option<usize>,
}

/// Hears of a signal or a timeout, and of nothing else.
struct Quiet<'a>(&'a dyn Observer);

impl Observer for Quiet<'_> {
    fn cut_short(&self) -> Option<Ending> {
        self.0.cut_short()
    }
}

impl Story {
    pub(super) fn told(data: &PageData) -> Option<Self> {
        (!data.story.is_empty()).then(|| Self { steps: data.story.clone(), shrunk_to: None })
    }

    /// Shrinks a failure as `explore` does, since a seed's own deviations would crowd all else out of its story.
    pub fn find(sim_config: &SimConfig, failure: &Outcome, observer: &dyn Observer) -> Option<Self> {
        if Verdict::of(&failure.ending).status != "failed" || failure.steps > LONGEST_RUN {
            return None;
        }
        // Without one of the deviations, the run may never end.
        let sim_config = SimConfig {
            max_steps: Some(sim_config.max_steps.unwrap_or(u64::MAX).min(2 * LONGEST_RUN)),
            ..sim_config.clone()
        };
        let shrunk = rdt_sim::shrink(&sim_config, failure, &Quiet(observer));
        let is_same_run = (shrunk.transcript, shrunk.virtual_time) == (failure.transcript, failure.virtual_time);
        (shrunk.failure_signature() == failure.failure_signature()).then(|| Self {
            shrunk_to: (!is_same_run).then(|| shrunk.schedule.deviations()),
            steps: shrunk.story.into_iter().map(|step| Step { virtual_s: step.virtual_s, text: step.text }).collect(),
        })
    }
}

impl Render for Story {
    fn render(&self) -> Markup {
        html! {
            h4 { "The story" }
            @if let Some(deviations) = self.shrunk_to {
                p.note {
                    @if deviations == 0 {
                        "The undisturbed schedule fails in the same way."
                    } @else {
                        "Shrunk to " (counted(deviations as u64, "deviation")) " from the undisturbed schedule."
                    }
                    " These are the steps of that simpler run, so their times are not the timeline's."
                }
            }
            ol #story {
                @for Step { virtual_s, text } in self.steps.iter().take(MOST_STEPS) {
                    li { span.when { (time(virtual_s * 1e9)) } span.what { (clipped(text, 600)) } }
                }
            }
        }
    }
}
