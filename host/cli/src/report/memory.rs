//! The memory of tensors over time, with the workers stacked node by node.

use maud::{Markup, html};
use rdt_core::error::Size;
use rdt_recording::overview::Overview;

use super::axis::Axis;
use super::chart::{COLOURS, Chart, Series, Stroke, legend};
use super::data::PageData;
use super::words::{actors, counted, numbered, time};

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

/// The name and the workers of each band of the chart, and what the page says if a band has several.
fn bands(overview: &Overview) -> (Vec<(String, Vec<u32>)>, Option<String>) {
    let nodes = Vec::from_iter(overview.nodes());
    let all = counted(overview.workers.len() as u64, "worker");
    let size = overview.workers.len().div_ceil(COLOURS.len());
    let mut bands = Vec::new();
    if size > 1 && nodes.len() > 1 {
        let size = nodes.len().div_ceil(COLOURS.len());
        for group in nodes.chunks(size) {
            let numbers = Vec::from_iter(group.iter().map(|(node, _)| *node));
            let workers = Vec::from_iter(group.iter().flat_map(|(_, workers)| workers).copied());
            let name = format!("{} ({})", numbered("node", &numbers), counted(workers.len() as u64, "worker"));
            bands.push((name, workers));
        }
        let how = if size > 1 { format!("in groups of {size} nodes") } else { "by node".into() };
        return (bands, Some(format!("{all} are shown {how}.")));
    }
    for (node, workers) in &nodes {
        let node = if nodes.len() > 1 { format!("node {node}, ") } else { String::new() };
        for group in workers.chunks(size) {
            let names = actors(overview, group);
            let names = if size > 1 || names.is_empty() { String::new() } else { format!(" ({names})") };
            bands.push((format!("{node}{}{names}", numbered("worker", group)), group.to_vec()));
        }
    }
    (bands, (size > 1).then(|| format!("{all} are shown in groups of {size}.")))
}

fn stack(overview: &Overview) -> Markup {
    let width = overview.workers.values().next().expect("a worker has held memory").memory.width();
    let (bands, summary) = bands(overview);
    let mut tops = vec![0u64; (overview.end / width) as usize + 1];
    let mut series = Vec::new();
    for ((name, workers), colour) in bands.into_iter().zip(COLOURS) {
        let mut held = vec![0u64; tops.len()];
        for worker in workers {
            add(&mut held, overview.workers[&worker].memory.cells());
        }
        add(&mut tops, &held);
        let name = format!("{name}: up to {}", Size(held.into_iter().fold(0, u64::max)));
        series.push(Series { name, colour, stroke: Stroke::Area, points: stairs(&tops, width as f64) });
    }
    let most = tops.into_iter().fold(0, u64::max) as f64;
    let chart = Chart { x: Axis::time(overview.end), y: Axis::bytes(1.05 * most), left: 76, height: 220, tall: false };
    html! {
        p.note { "The most that each worker's tensors took within each " (time(width as f64)) ", stacked." }
        @if let Some(summary) = summary { p.summarised { (summary) } }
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
