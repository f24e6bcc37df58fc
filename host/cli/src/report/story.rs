//! The steps that led to a simulated failure.

use maud::{Markup, Render, html};
use rdt_sim::{Observer, Outcome, Quiet, SimConfig, Step, StoryLength};

use super::data::PageData;
use super::sequence;
use super::words::{clipped, counted, time};
use crate::results::verdict::Verdict;

/// A story takes memory for each step of its run, and shrinking takes many runs.
const LONGEST_RUN: u64 = 200_000;
/// Of a full story, a page has only the end.
const MOST_STEPS: usize = 200;

pub struct Story {
    steps: Vec<Step>,
    /// The deviations of its run, if that is not the run of the page.
    shrunk_to: Option<usize>,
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
            steps: rdt_sim::tell(&sim_config, &shrunk, StoryLength::Short, observer),
        })
    }
}

impl Render for Story {
    fn render(&self) -> Markup {
        let skipped = self.steps.len().saturating_sub(MOST_STEPS);
        let steps = &self.steps[skipped..];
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
            @if skipped > 0 {
                p.summarised {
                    "These are the last " (MOST_STEPS) " of " (counted(self.steps.len() as u64, "step")) ". "
                    code { "--json" } " has all."
                }
            }
            (sequence::diagram(steps, skipped + 1))
            ol #story start=(skipped + 1) {
                @for Step { virtual_s, text, .. } in steps {
                    li { span.when { (time(virtual_s * 1e9)) } span.what { (clipped(text, 600)) } }
                }
            }
        }
    }
}
