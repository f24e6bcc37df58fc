//! Numbers and names as a page writes them.

use maud::{Markup, html};
use rdt_recording::overview::Overview;

pub use crate::terminal::escape::clipped;

/// The units of time, with their nanoseconds.
const TIMES: [(&str, f64); 7] =
    [("ns", 1.0), ("µs", 1e3), ("ms", 1e6), ("s", 1e9), ("min", 6e10), ("h", 3.6e12), ("days", 8.64e13)];

pub fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

pub fn counted(number: u64, thing: &str) -> String {
    format!("{} {thing}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// To three significant digits, or to its whole part.
pub fn figure(number: f64) -> String {
    match number.abs() {
        0.0 => "0".into(),
        size @ 1e-6..1e9 => {
            let text = format!("{number:.*}", (2.0 - size.log10().floor()).max(0.0) as usize);
            if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').into() } else { text }
        }
        _ => format!("{number:.2e}"),
    }
}

/// Seconds go on to 1,000, since people think of few times in minutes.
pub fn time_unit(nanoseconds: f64) -> (&'static str, f64) {
    let fits = |unit: &(&str, f64)| nanoseconds.abs() >= if unit.1 > 1e9 { (3.0 * unit.1).max(1e12) } else { unit.1 };
    TIMES.into_iter().rfind(fits).unwrap_or(TIMES[0])
}

pub fn time(nanoseconds: f64) -> String {
    let (unit, scale) = time_unit(nanoseconds);
    format!("{} {unit}", figure(nanoseconds / scale))
}

/// A share of 1.
pub fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.005 { "<1%".into() } else { format!("{:.0}%", 100.0 * share) }
}

/// Names things by their numbers, which ascend.
pub fn numbered(thing: &str, numbers: &[u32]) -> String {
    let has_step = |step: u32| numbers.windows(2).all(|pair| pair[1] - pair[0] == step);
    match *numbers {
        [] => format!("no {thing}"),
        [only] => format!("{thing} {only}"),
        [first, .., last] if has_step(1) => format!("{thing}s {first}–{last}"),
        [first, last] => format!("{thing}s {first}, {last}"),
        [first, second, last] => format!("{thing}s {first}, {second}, {last}"),
        [first, second, .., last] if has_step(second - first) => format!("{thing}s {first}, {second}, …, {last}"),
        [first, .., last] => format!("{thing}s {first}–{last} ({} of them)", numbers.len()),
    }
}

/// The first actors on these workers, and how many others they have had.
pub fn actors(overview: &Overview, workers: &[u32]) -> String {
    let each = || workers.iter().filter_map(|worker| overview.workers.get(worker));
    let names = Vec::from_iter(each().flat_map(|worker| &worker.names).take(2).map(|name| clipped(name, 24)));
    match each().map(|worker| worker.actors).sum::<u64>() - names.len() as u64 {
        0 => names.join(", "),
        more => format!("{} and {} more", names.join(", "), grouped(more)),
    }
}

/// Says what a list that stops at `most` has left out.
pub fn left_out(total: usize, most: usize, things: &str) -> Markup {
    html! {
        @if total > most {
            p.summarised {
                "These are the first " (most) " of " (grouped(total as u64)) " " (things) ". "
                code { "--json" } " has all."
            }
        }
    }
}
