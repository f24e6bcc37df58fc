//! The matrix of who sent what to whom.

use std::collections::BTreeSet;
use std::ops::Range;

use maud::{Markup, html};
use rdt_core::error::Size;
use rdt_recording::overview::{Moved, Overview};

use super::data::PageData;
use super::words::{actors, counted, workers};

/// As many as `page.css` has.
const HEATS: f64 = 5.0;

pub fn section(overview: &Overview, data: &PageData) -> Markup {
    let body = if overview.traffic.cells().is_empty() {
        html! { p.note { "No transfer was completed." } }
    } else {
        matrix(overview, data)
    };
    super::layout::section("traffic", "Who sent what", data, body)
}

fn matrix(overview: &Overview, data: &PageData) -> Markup {
    let traffic = &overview.traffic;
    let cells = overview.traffic.cells();
    let (senders, receivers): (BTreeSet<u32>, BTreeSet<u32>) = cells.keys().copied().unzip();
    let most = cells.values().map(|moved| moved.bytes).fold(1, u64::max) as f64;
    let transfers: u64 = cells.values().map(|moved| moved.transfers).sum();
    let count = overview.workers.last_key_value().map_or(0, |(last, _)| last + 1);
    let members = |group: u32| {
        let Range { start, end } = traffic.workers_of(group);
        start..end.min(count).max(start + 1)
    };
    let is_wide = receivers.len() > 8;
    let heading = |group: u32| {
        let numbers = workers(&members(group));
        let names = actors(overview, &members(group));
        html! {
            @match numbers.split_once(' ').filter(|_| is_wide) {
                Some((_, numbers)) => th title=(names) { (numbers) },
                None => th { (numbers) small { (names) } },
            }
        }
    };
    html! {
        p.note {
            "The bytes that arrived, from each row's worker to each column's. "
            "A receiver that passes a copy on is the sender of that copy."
            @if data.device.is_some() && transfers > data.transfers.completed {
                " Unlike the figures at the top, this counts transfers that were aborted too late to stop, "
                "and an actor's fetches of its own objects."
            }
        }
        @if let size @ 2.. = traffic.workers_of(0).len() {
            p.summarised { (counted(count.into(), "worker")) " are shown in groups of " (size) "." }
        }
        div.scrolls { table.matrix.wide[is_wide] {
            thead { tr {
                th.corner { "from ↓ to →" }
                @for &to in &receivers { (heading(to)) }
            } }
            tbody {
                @for &from in &senders {
                    tr {
                        (heading(from))
                        @for &to in &receivers {
                            @match cells.get(&(from, to)) {
                                None => td {},
                                Some(&Moved { transfers, bytes }) => td
                                    class={ "heat-" ((bytes as f64 / most * HEATS).ceil().max(1.0)) }
                                    title={
                                        (workers(&members(from))) " to " (workers(&members(to))) ": "
                                        (counted(bytes, "byte")) " in " (counted(transfers, "transfer"))
                                    }
                                {
                                    (Size(bytes)) @if !is_wide { small { (counted(transfers, "transfer")) } }
                                },
                            }
                        }
                    }
                }
            }
        } }
    }
}
