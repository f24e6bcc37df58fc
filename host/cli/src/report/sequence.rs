//! A story as a sequence diagram: a lane for each actor, and a row for each step.

use maud::{Markup, html};
use rdt_sim::{Step, StepKind};

use super::chart::{WIDTH, pixels};
use super::words::{clipped, time};

/// Further actors share one more.
const MOST_LANES: usize = 9;
/// In pixels: the room for each step's number and time, and for the names of the lanes.
const LEFT: f64 = 100.0;
const TOP: f64 = 28.0;
const ROW: f64 = 26.0;
/// What a call's row gains if it also has the result.
const REPLY: f64 = 18.0;
/// About the width of a letter.
const LETTER: f64 = 6.3;
const RIGHT_EDGE: f64 = WIDTH as f64;

const LEGEND: [(&str, &str); 6] = [
    ("call", "call, or dashed, its result"),
    ("transfer", "transfer"),
    ("work", "an actor's own step"),
    ("noted", "note"),
    ("held", "held up"),
    ("unsuccessful", "fault or failure"),
];

/// The actors, in the order in which the story comes to them.
struct Lanes<'a> {
    names: Vec<&'a str>,
    has_others: bool,
}

impl<'a> Lanes<'a> {
    fn of(steps: &'a [Step]) -> Self {
        let mut names = Vec::new();
        for name in steps.iter().flat_map(|step| [&step.actor, &step.to]).flatten() {
            if !names.contains(&name.as_str()) {
                names.push(name.as_str());
            }
        }
        let has_others = names.len() > MOST_LANES;
        names.truncate(MOST_LANES);
        Self { names, has_others }
    }

    fn width(&self) -> f64 {
        (RIGHT_EDGE - LEFT) / (self.names.len() + usize::from(self.has_others)) as f64
    }

    fn middle(&self, lane: usize) -> f64 {
        pixels(LEFT + self.width() * (lane as f64 + 0.5))
    }

    fn across(&self, name: &str) -> f64 {
        self.middle(self.names.iter().position(|&it| it == name).unwrap_or(self.names.len()))
    }
}

/// `first` is the number of the first step. A story from a recording of 0.1.0 names no actors, and has no diagram.
pub fn diagram(steps: &[Step], first: usize) -> Markup {
    let lanes = Lanes::of(steps);
    if lanes.names.is_empty() {
        return html! {};
    }
    let mut bottom = TOP;
    let mut rows = Vec::new();
    for (number, step) in (first..).zip(steps) {
        rows.push(row(&lanes, step, number, bottom + ROW - 6.0));
        bottom += if step.reply.is_some() { ROW + REPLY } else { ROW };
    }
    let height = bottom + 8.0;
    let names = lanes.names.iter().copied().chain(lanes.has_others.then_some("all others"));
    html! {
        ul.legend { @for (class, name) in LEGEND { li { i.(class) {} (name) } } }
        div.scrolls {
            svg #sequence .chart viewBox={ "0 0 " (WIDTH) " " (height) } role="img" aria-label="The story's steps" {
                @for (lane, name) in names.enumerate() {
                    @let x = lanes.middle(lane);
                    line.rule x1=(x) y1=(TOP - 6.0) x2=(x) y2=(height) {}
                    text.heading x=(x) y="14" text-anchor="middle" { (fitted(name, lanes.width() * 0.85)) }
                }
                @for row in rows { (row) }
            }
        }
    }
}

fn class(kind: StepKind) -> &'static str {
    match kind {
        StepKind::Call | StepKind::Result => "call",
        StepKind::Transfer => "transfer",
        StepKind::Action => "work",
        StepKind::Note => "noted",
        StepKind::Hold => "held",
        StepKind::Fault => "unsuccessful",
        StepKind::Failure => "unsuccessful failure",
    }
}

fn fitted(text: &str, room: f64) -> String {
    clipped(text, (room / LETTER) as usize)
}

fn row(lanes: &Lanes<'_>, step: &Step, number: usize, y: f64) -> Markup {
    let kind = step.kind.unwrap_or(StepKind::Action);
    let [from, to] = [&step.actor, &step.to].map(|name| name.as_deref().map(|name| lanes.across(name)));
    html! {
        g class={ "step " (class(kind)) } {
            title { (clipped(&step.text, 600)) }
            text x="24" y=(y + 4.0) text-anchor="end" { (number) }
            text x=(LEFT - 14.0) y=(y + 4.0) text-anchor="end" { (time(step.virtual_s * 1e9)) }
            @match (from, to) {
                (Some(from), Some(to)) if from != to => {
                    (arrow(from, to, y, step.label.as_deref().unwrap_or_default(), kind == StepKind::Result))
                    @if let Some(reply) = &step.reply { (arrow(to, from, y + REPLY, reply, true)) }
                }
                (Some(x), _) => (mark(x, y, step, kind)),
                (None, _) => (band(y, &step.text)),
            }
        }
    }
}

fn arrow(from: f64, to: f64, y: f64, label: &str, is_dashed: bool) -> Markup {
    let base = pixels(to - 8.0 * (to - from).signum());
    let middle = pixels((from + to) / 2.0);
    // A label may reach past its arrow, as far as the nearer edge.
    let room = 2.0 * (middle - LEFT).min(RIGHT_EDGE - middle);
    html! {
        line.arrow.reply[is_dashed] x1=(from) y1=(y) x2=(base) y2=(y) {}
        path.mark d={ "M" (to) " " (y) "L" (base) " " (y - 4.0) "v8z" } {}
        text.label x=(middle) y=(y - 5.0) text-anchor="middle" { (fitted(label, room)) }
    }
}

/// A step on one lane. Its words go to the right, unless they fit better on the left.
fn mark(x: f64, y: f64, step: &Step, kind: StepKind) -> Markup {
    let name = step.actor.as_deref().unwrap_or_default();
    let words = step.text.strip_prefix(name).and_then(|rest| rest.strip_prefix([' ', '.'])).unwrap_or(&step.text);
    let right = RIGHT_EDGE - x - 16.0;
    let left = x - LEFT - 16.0;
    let goes_left = left > right && words.chars().count() as f64 * LETTER > right;
    html! {
        @match kind {
            StepKind::Fault | StepKind::Failure => path.cross d={ "M" (x) " " (y) "m-5-5l10 10m0-10l-10 10" } {},
            StepKind::Hold => path.mark d={ "M" (x) " " (y) "m-6-6h12l-12 12h12z" } {},
            StepKind::Note => path.mark d={ "M" (x) " " (y) "m-5-5h10v10h-10z" } {},
            _ => circle.mark cx=(x) cy=(y) r="4" {},
        }
        @if goes_left {
            text.label x=(pixels(x - 12.0)) y=(y + 4.0) text-anchor="end" { (fitted(words, left)) }
        } @else {
            text.label x=(pixels(x + 12.0)) y=(y + 4.0) { (fitted(words, right)) }
        }
    }
}

/// A step that is no one actor's.
fn band(y: f64, text: &str) -> Markup {
    let width = RIGHT_EDGE - LEFT;
    html! {
        rect.band x=(LEFT) y=(y - 10.0) width=(width) height="20" rx="3" {}
        text.words x=(LEFT + 8.0) y=(y + 4.0) { (fitted(text, width - 24.0)) }
    }
}
