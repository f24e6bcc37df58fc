//! What each actor and stream did, and when: slice by slice, or for a long run as the share of time that it was busy.

use std::collections::HashMap;

use maud::{Markup, html};
use rdt_core::error::Size;
use rdt_recording::overview::{
    Activity, Bins, Busy, Kind, LaneKey, Lanes, MOST_SLICES, Outcome, Overview, Slice, Track,
};

use super::axis::Axis;
use super::chart::{Chart, LABELS, pixels};
use super::data::PageData;
use super::words::{clipped, counted, grouped, time};

const ROW: u32 = 19;
const BAR: u32 = 15;
const LEFT: u32 = 210;
/// The cells of all lanes together, which bounds the page of a long run.
const MOST_CELLS: u64 = 12_000;
const SHADES: f64 = 7.0;
/// A narrower slice is drawn this wide.
const NARROWEST: f64 = 1.0;
/// About the width of a letter on a slice.
const LETTER: f64 = 6.5;

/// Where the rows of the chart are.
#[derive(Default)]
struct Rows {
    /// The text of each, and whether it is a heading.
    labels: Vec<(String, bool)>,
    /// By lane, from the top of the chart.
    tops: HashMap<usize, u32>,
    /// The first row and the number of rows of each process.
    processes: HashMap<u64, (u32, u32)>,
}

fn top(row: u32) -> u32 {
    LABELS + 3 + row * ROW
}

pub fn class(activity: Activity) -> &'static str {
    match activity {
        Activity::Call => "call",
        Activity::Work => "work",
        Activity::Transfer => "transfer",
    }
}

fn plural(activity: Activity) -> &'static str {
    match activity {
        Activity::Call => "calls",
        Activity::Work => "device work",
        Activity::Transfer => "transfers",
    }
}

fn process_name(overview: &Overview, process: u64) -> String {
    match overview.worker_of(process) {
        None => "coordinator".into(),
        Some(worker) if overview.restarts.contains_key(&process) => format!("worker {worker}, restarted"),
        Some(worker) => format!("worker {worker}"),
    }
}

impl Rows {
    fn of(overview: &Overview) -> Self {
        let mut rows = Self::default();
        let mut group = None;
        let mut streams = HashMap::<u64, u32>::new();
        for (key, &lane) in &overview.lanes.by_key {
            let process = if let LaneKey::Process(process, _) = key { Some(*process) } else { None };
            if group != Some(process) {
                group = Some(process);
                rows.labels.push((process.map_or("all other workers".into(), |it| process_name(overview, it)), true));
            }
            let row = rows.labels.len() as u32;
            rows.tops.insert(lane, top(row));
            if let Some(process) = process {
                rows.processes.entry(process).or_insert((row, 0)).1 += 1;
            }
            let label = match key {
                LaneKey::Others(activity) => plural(*activity).into(),
                LaneKey::Process(_, Err(())) => "all its other tracks".into(),
                LaneKey::Process(_, Ok(Track { owner, kind, .. })) => match (owner, kind.name()) {
                    (Ok(actor), what) => {
                        let name = clipped(&overview.lanes.names[actor], 18);
                        match kind {
                            Kind::Calls => name,
                            Kind::ManualStream => {
                                format!(
                                    "{name}: stream {}",
                                    streams.entry(*actor).and_modify(|it| *it += 1).or_insert(1)
                                )
                            }
                            _ => format!("{name}: {what}"),
                        }
                    }
                    (Err(Some(peer)), what) => format!("{what} {}", process_name(overview, *peer)),
                    (Err(None), what) => what.into(),
                },
            };
            rows.labels.push((label, false));
        }
        rows
    }
}

pub fn section(overview: &mut Overview, data: &PageData) -> Markup {
    if overview.slice_count == 0 {
        return super::layout::section("timeline", "Timeline", data, html! { p.note { "No call began." } });
    }
    let end = overview.end;
    let cells = MOST_CELLS / overview.lanes.busy.len() as u64;
    for bins in &mut overview.lanes.busy {
        bins.fit(end, cells.min(256));
    }
    let rows = Rows::of(overview);
    let is_whole = overview.slice_count <= MOST_SLICES;
    let height = rows.labels.len() as u32 * ROW + 6;
    let chart = Chart { x: Axis::time(end), y: Axis::bare(0.0..1.0, false), left: LEFT, height, tall: true };
    let marks = html! {
        @for (row, (label, is_heading)) in (0..).zip(&rows.labels) {
            @if *is_heading && row > 0 { line.rule x1="0" x2=(chart.across(end as f64)) y1=(top(row)) y2=(top(row)) {} }
            svg x=(if *is_heading { 0 } else { 12 }) y=(top(row)) width=(LEFT - 16) height=(ROW) {
                text.heading[*is_heading].lane[!*is_heading] y=(if *is_heading { 15 } else { 12 }) { (label) }
            }
        }
        @if is_whole {
            @for it in &overview.slices { (slice(&chart, rows.tops[&it.lane], it)) }
        } @else {
            @for (lane, bins) in overview.lanes.busy.iter().enumerate() { (shades(&chart, rows.tops[&lane], bins)) }
        }
        @for (process, &lost) in &overview.losses {
            @if let Some(&(first, count)) = rows.processes.get(process) {
                @let x = chart.across(lost as f64);
                line.loss x1=(x) x2=(x) y1=(top(first - 1) + 4) y2=(top(first + count)) {
                    title { (process_name(overview, *process)) " was lost at " (time(lost as f64)) }
                }
            }
        }
    };
    let body = html! {
        (notes(overview, is_whole))
        ul.legend {
            @for activity in Activity::ALL { li { i.(class(activity)) {} (plural(activity)) } }
            li { i.unsuccessful {} "failed, or never ended" }
            @if !overview.losses.is_empty() { li { i.loss {} "a worker is lost" } }
        }
        (chart.draw("The timeline of the run", &[], marks))
    };
    super::layout::section("timeline", "Timeline", data, body)
}

fn notes(overview: &Overview, is_whole: bool) -> Markup {
    let by_key = || overview.lanes.by_key.keys();
    let others = overview.workers.keys().filter(|&&worker| !Lanes::is_detailed(u64::from(worker) + 1)).count() as u64
        + overview.restarts.keys().filter(|&&process| !Lanes::is_detailed(process)).count() as u64;
    html! {
        @if is_whole {
            p.note {
                (counted(overview.slice_count, "slice")) ", each a call or a piece of work. Point at one for details."
            }
        } @else {
            p.summarised {
                (grouped(overview.slice_count)) " calls and pieces of work are too many to draw. "
                "The stronger the colour, the more of each " (time(overview.lanes.busy[0].width() as f64))
                " a lane was busy. " code { "--trace" } " writes every one."
            }
        }
        @if by_key().any(|key| matches!(key, LaneKey::Others(_))) {
            p.summarised { "The last lanes are shared by " (counted(others, "more worker")) "." }
        }
        @if by_key().any(|key| matches!(key, LaneKey::Process(_, Err(())))) {
            p.summarised { "Where a worker has many actors and streams, the later ones share a lane." }
        }
    }
}

fn slice(chart: &Chart, top: u32, Slice { activity, name, start, end, bytes, source, outcome, .. }: &Slice) -> Markup {
    let x = chart.across(*start as f64);
    let name = clipped(name, 40);
    let width = pixels(chart.across(*end as f64) - x).max(NARROWEST);
    let paint = if *outcome == Outcome::Succeeded { class(*activity) } else { "unsuccessful" };
    html! {
        rect.slice.(paint).wide[width > 4.0] x=(x) y=(top) width=(width) height=(BAR) {
            title {
                (name)
                @if *bytes > 0 { ", " (Size(*bytes)) }
                @if let Some(worker) = source { " from worker " (worker) }
                ": " (time((end - start) as f64)) " at " (time(*start as f64))
                @match outcome {
                    Outcome::Succeeded => {},
                    Outcome::Failed => ", failed",
                    Outcome::Unfinished => ", never ended",
                }
            }
        }
        // An SVG of its own clips the name to the slice.
        @if width >= LETTER * (name.chars().count() + 1) as f64 {
            svg.name x=(x) y=(top) width=(width) height=(BAR) { text x="4" y="11" { (name) } }
        }
    }
}

/// Neighbours that look the same are one rectangle.
fn shades(chart: &Chart, top: u32, bins: &Bins<Busy>) -> Markup {
    let width = bins.width() as f64;
    let total = |cell: &Busy| cell.time.iter().sum::<f64>();
    // A lane that many share is busy several times over, and is shaded against its busiest cell.
    let full = bins.cells().iter().map(total).fold(width, f64::max);
    let look = |cell: &Busy| {
        let most = Activity::ALL.into_iter().max_by(|a, b| cell.time[*a as usize].total_cmp(&cell.time[*b as usize]));
        match (total(cell) / full * SHADES).ceil() {
            _ if cell.failed => Some(("unsuccessful", 1.0)),
            0.0 => None,
            shade => most.map(|activity| (class(activity), 0.3 + 0.7 * shade / SHADES)),
        }
    };
    let looks = Vec::from_iter(bins.cells().iter().map(look).enumerate());
    html! {
        @for run in looks.chunk_by(|a, b| a.1 == b.1) {
            @if let (first, Some((paint, strength))) = run[0] {
                @let [x, end] = [first, first + run.len()].map(|cell| chart.across(cell as f64 * width));
                rect.shade.(paint) x=(x) y=(top) width=(pixels(end - x).max(NARROWEST)) height=(BAR)
                    opacity=(format!("{strength:.1}")) {}
            }
        }
    }
}
