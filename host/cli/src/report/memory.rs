//! The memory of tensors over time, with the workers stacked.

use maud::{Markup, html};
use rdt_core::error::Size;
use rdt_recording::overview::Overview;

use super::axis::Axis;
use super::chart::{COLOURS, Chart, Series, Stroke, legend};
use super::data::PageData;
use super::words::{actors, counted, time, workers};

const CELLS: u64 = 512;

pub fn section(overview: &mut Overview, data: &PageData) -> Markup {
    let end = overview.end;
    for worker in overview.workers.values_mut() {
        worker.memory.fit(end, CELLS);
    }
    let has_any = overview.workers.values().any(|worker| worker.memory.cells().iter().any(|&bytes| bytes > 0));
    let body = if has_any {
        stack(overview)
    } else if data.memory.peak_bytes > 0 {
        html! { p.note { "This recording does not say when memory was held." } }
    } else {
        html! { p.note { "No worker held a tensor." } }
    };
    super::layout::section("memory", "Memory over time", data, body)
}

fn stack(overview: &Overview) -> Markup {
    let (last, worker) = overview.workers.last_key_value().expect("a worker has held memory");
    let count = last + 1;
    let width = worker.memory.width();
    let size = count.div_ceil(COLOURS.len() as u32);
    let mut tops = vec![0u64; (overview.end / width) as usize + 1];
    let mut series = Vec::new();
    for (first, colour) in (0..count).step_by(size as usize).zip(COLOURS) {
        let group = first..count.min(first + size);
        let mut held = vec![0u64; tops.len()];
        for (_, worker) in overview.workers.range(group.clone()) {
            add(&mut held, worker.memory.cells());
        }
        add(&mut tops, &held);
        let names = actors(overview, &group);
        let peak = Size(held.into_iter().fold(0, u64::max));
        let names = if size > 1 || names.is_empty() { String::new() } else { format!(" ({names})") };
        let name = format!("{}{names}: up to {peak}", workers(&group));
        series.push(Series { name, colour, stroke: Stroke::Area, points: stairs(&tops, width as f64) });
    }
    let most = tops.into_iter().fold(0, u64::max) as f64;
    let chart = Chart { x: Axis::time(overview.end), y: Axis::bytes(1.05 * most), left: 76, height: 220, tall: false };
    html! {
        p.note { "The most that each worker's tensors took within each " (time(width as f64)) ", stacked." }
        @if size > 1 { p.summarised { (counted(count.into(), "worker")) " are shown in groups of " (size) "." } }
        (legend(&series))
        (chart.draw("Memory over time", &series, html! {}))
    }
}

fn add(sums: &mut [u64], cells: &[u64]) {
    for (sum, cell) in sums.iter_mut().zip(cells) {
        *sum = sum.saturating_add(*cell);
    }
}

/// The two corners of each level stretch.
fn stairs(cells: &[u64], width: f64) -> Vec<(f64, f64)> {
    let mut points = Vec::new();
    let mut time = 0.0;
    for level in cells.chunk_by(u64::eq) {
        points.push((time, level[0] as f64));
        time += level.len() as f64 * width;
        points.push((time, level[0] as f64));
    }
    points
}
