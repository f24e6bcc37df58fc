//! The metrics with their percentiles, the totals of calls and work, and the results.

use maud::{Markup, html};
use rdt_recording::overview::{Activity, Overview};

use super::axis::Axis;
use super::chart::pixels;
use super::data::{Metric, PageData};
use super::layout::section;
use super::timeline;
use super::words::{clipped, figure, grouped, left_out, time};
use crate::terminal::escape::sanitize;
use crate::terminal::text::in_natural_order;

const MOST_ROWS: usize = 200;
const MOST_TOTALS: usize = 15;
const LONGEST_NAME: usize = 120;
const LONGEST_VALUE: usize = 400;
const BOX_WIDTH: f64 = 160.0;

/// A table whose first column names each row.
pub fn numbers(columns: &[&str], rows: Markup) -> Markup {
    html! {
        div.scrolls {
            table.numbers {
                thead { tr { @for name in columns { th { (name) } } } }
                tbody { (rows) }
            }
        }
    }
}

pub fn metrics(data: &PageData) -> Markup {
    if data.metrics.is_empty() {
        return section("metrics", "Metrics", data, html! { p.note { "The workload measured nothing." } });
    }
    let rows = html! {
        @for (name, it) in in_natural_order(&data.metrics).into_iter().take(MOST_ROWS) {
            tr {
                th { (clipped(name, LONGEST_NAME)) }
                td { (grouped(it.count)) }
                @for value in [Some(it.min), it.p25, Some(it.p50), it.p75, Some(it.p99), Some(it.max)] {
                    td { (value.map_or("–".into(), |value| amount(value, &it.unit))) }
                }
                // Percentiles are only good to a thousandth.
                td { @if it.max - it.min > it.max.abs() / 200.0 { (spread(it)) } }
            }
        }
    };
    let body = html! {
        p.note {
            "Each box spans p25 to p75 on a line from min to max, with a stroke at the median and a dot at p99. "
            "Its scale is logarithmic if min is above 0."
        }
        (numbers(&["Metric", "Count", "min", "p25", "p50", "p75", "p99", "max", ""], rows))
        (left_out(data.metrics.len(), MOST_ROWS, "metrics"))
    };
    section("metrics", "Metrics", data, body)
}

fn amount(value: f64, unit: &str) -> String {
    if unit == "s" { time(value * 1e9) } else { format!("{} {}", figure(value), clipped(unit, 16)) }
}

fn spread(&Metric { min, p25, p50, p75, p99, max, .. }: &Metric) -> Markup {
    let axis = Axis::bare(min..max, min > 0.0);
    let [min, p25, p50, p75, p99, max] = [min, p25.unwrap_or(p50), p50, p75.unwrap_or(p50), p99, max]
        .map(|value| pixels(4.0 + axis.share(value) * (BOX_WIDTH - 8.0)));
    html! {
        svg.spread width=(BOX_WIDTH) height="16" aria-hidden="true" {
            line x1=(min) x2=(max) y1="8" y2="8" {}
            rect x=(p25) y="3" width=(pixels(p75 - p25).max(0.0)) height="10" {}
            circle cx=(p99) cy="8" r="3" {}
            line.median x1=(p50) x2=(p50) y1="1" y2="15" {}
        }
    }
}

pub fn totals(overview: &Overview, data: &PageData) -> Markup {
    let each = Activity::ALL.into_iter().zip(&overview.totals);
    let mut totals = Vec::from_iter(each.flat_map(|(kind, all)| all.iter().map(move |(name, it)| (kind, name, it))));
    if totals.is_empty() {
        return html! {};
    }
    totals.sort_by(|a, b| b.2.nanoseconds.total_cmp(&a.2.nanoseconds));
    let rows = html! {
        @for (activity, name, total) in totals.iter().take(MOST_TOTALS) {
            tr {
                th { i.(timeline::class(*activity)) {} (name.as_deref().map_or("all later names".into(), sanitize)) }
                td { (grouped(total.count)) }
                td.bad[total.unsuccessful > 0] { (grouped(total.unsuccessful)) }
                @for it in [total.nanoseconds, total.nanoseconds / total.count as f64, total.longest as f64] {
                    td { (time(it)) }
                }
            }
        }
    };
    let body = html! {
        p.note { "The slices of the timeline by name, over all workers. A call's time includes its waits." }
        (numbers(&["Name", "Count", "Failed or never ended", "Total", "Mean", "Longest"], rows))
        @if totals.len() > MOST_TOTALS {
            p.summarised { "These are the " (MOST_TOTALS) " of " (totals.len()) " names that took longest." }
        }
    };
    section("totals", "Where the time went", data, body)
}

pub fn results(data: &PageData) -> Markup {
    if data.results.is_empty() {
        return section("results", "Results", data, html! { p.note { "The workload set no result." } });
    }
    let body = html! {
        table.pairs { tbody {
            @for (key, value) in in_natural_order(&data.results).into_iter().take(MOST_ROWS) {
                @let text = value.as_str().map_or_else(|| value.to_string(), String::from);
                tr { th { (clipped(key, LONGEST_NAME)) } td { code { (clipped(&text, LONGEST_VALUE)) } } }
            }
        } }
        (left_out(data.results.len(), MOST_ROWS, "results"))
        p.note { "Their digest is " code #digest { (clipped(&data.digest, 64)) } "." }
    };
    section("results", "Results", data, body)
}
