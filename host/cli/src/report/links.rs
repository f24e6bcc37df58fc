//! How much of each simulated link was in use over time, node by node, and which link was the busiest.

use std::fmt::Write;

use maud::{Markup, html};
use rdt_recording::overview::{LinkUse, Overview};
use rdt_recording::{LinkKind, LinkName};

use super::chart::{Chart, WIDTH};
use super::data::PageData;
use super::rows::{BAR, Level, Rows, top};
use super::words::{clipped, grouped, percent, time};

const MOST_LINKS: usize = 64;
/// Where not all links fit, one is left out whose busy time is less than this part of the busiest's.
const LEAST_SHARE: f64 = 0.01;

/// Nothing for a run that used no simulated link.
pub fn section(overview: &Overview, data: &PageData) -> Markup {
    let mut links = Vec::from_iter(overview.links.by_name.iter().map(|(&name, link)| (name, link)));
    links.sort_by(|a, b| b.1.busy.total_cmp(&a.1.busy));
    let Some(&(first, most_used)) = links.first() else { return html! {} };
    // The simulator's own figure is not rounded, and is the one in the summary. A partial recording lacks it.
    let (busiest, floor) = match data.simulation.as_ref().and_then(|it| it.busiest_link.as_ref()) {
        Some(link) => (clipped(&link.name, 80), link.busy_s * 1e9),
        None => (first.to_string(), most_used.busy),
    };
    links.sort_by_cached_key(|(name, _)| name.to_string() != busiest);
    let count = links.len();
    let mut left_out = Vec::new();
    if count > MOST_LINKS {
        let busy = links[1..MOST_LINKS].iter().take_while(|(_, link)| link.busy >= LEAST_SHARE * most_used.busy);
        left_out = links.split_off(1 + busy.count());
    }
    // The links to other nodes come first, since they are the likelier bottleneck.
    links.sort_by_key(|&(name, _)| (name.node, name.kind == LinkKind::Inner, name));

    let run = overview.end.max(1) as f64;
    let mut rows = Rows::default();
    let mut placed = Vec::new();
    for own in links.chunk_by(|a, b| a.0.node == b.0.node) {
        if own[0].0.kind != LinkKind::Only {
            rows.add(Level::Node, format!("node {}", own[0].0.node));
        }
        placed.extend(own.iter().map(|&(name, link)| (rows.add(Level::Lane, label(name)), name, link)));
    }
    let chart = rows.chart(overview.end);
    let marks = html! {
        (rows.labels(&chart))
        @for (row, name, link) in placed {
            @let share = percent(link.busy / run);
            g.link.busiest[name.to_string() == busiest] {
                title { (name) ": busy for " (time(link.busy)) ", " (share) " of the run" }
                rect x=(chart.left) y=(top(row)) width=(chart.across(run) - f64::from(chart.left)) height=(BAR) {}
                path d=(outline(&chart, top(row), link, overview.end)) {}
                text x=(WIDTH) y=(top(row) + 12) { (share) }
            }
        }
    };
    let body = html! {
        p #busiest {
            "The busiest link is " strong { (busiest) } ", for " (time(floor)) ", which is " (percent(floor / run))
            " of the run. That is the floor: no order of these transfers takes less."
        }
        p.note {
            "Each row is one direction of a link. Its height is the part of the link's rate that was in use within each "
            (time(most_used.over_time.width() as f64)) ". On the right is the part that was used over the whole run."
        }
        @if let Some((_, next)) = left_out.first() {
            p.summarised {
                "This shows the busiest " (links.len()) " of the " (grouped(count as u64)) " links that were used. "
                "None of the others was busy for more than " (time(next.busy)) "."
            }
        }
        (chart.draw("The use of each link over time", &[], marks))
    };
    super::layout::section("links", "Links over time", data, body)
}

/// The heading above it names the node.
fn label(LinkName { kind, number, is_incoming, .. }: LinkName) -> String {
    let way = if is_incoming { "in" } else { "out" };
    match kind {
        LinkKind::Only => format!("worker {number} {way}"),
        LinkKind::Inner => format!("worker {number} {way}, within node"),
        LinkKind::Outer => format!("worker {number} {way}, network"),
        LinkKind::Nic => format!("NIC {number} {way}"),
    }
}

/// An SVG path with a step for each level stretch. Any use at all is a pixel high.
fn outline(chart: &Chart, top: u32, link: &LinkUse, end: u64) -> String {
    let width = link.over_time.width();
    let height = |(cell, &busy): (u64, &f64)| {
        // The run may end within the last cell.
        let share = busy / width.min(end.saturating_sub(cell * width)).max(1) as f64;
        if busy > 0.0 { (share.min(1.0) * f64::from(BAR)).round().max(1.0) as u32 } else { 0 }
    };
    let heights = Vec::from_iter((0..).zip(link.over_time.cells()).map(height));
    let bottom = top + BAR;
    let mut path = format!("M{} {bottom}", chart.left);
    let mut cells = 0;
    for level in heights.chunk_by(u32::eq) {
        cells += level.len();
        let _ = write!(path, "V{}H{}", bottom - level[0], chart.across(cells as f64 * width as f64));
    }
    format!("{path}V{bottom}Z")
}
