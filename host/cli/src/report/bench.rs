//! Bandwidth and latency against size, and the table behind them.

use maud::{Markup, html};
use rdt_core::error::Size;

use super::axis::Axis;
use super::chart::{COLOURS, Chart, Series, Stroke, hex, legend};
use super::data::{PageData, Row};
use super::layout::section;
use super::tables::numbers;
use super::verdict::tile;
use super::words::{figure, grouped, time};

fn rate(gb_per_s: f64) -> String {
    format!("{} GB/s", figure(gb_per_s))
}

fn micros(microseconds: f64) -> String {
    time(microseconds * 1e3)
}

pub fn figures(PageData { rows, .. }: &PageData) -> Markup {
    let each = |figure: fn(&Row) -> Option<f64>| rows.iter().filter_map(move |row| Some((figure(row)?, row)));
    let best = each(|row| row.gb_per_s).max_by(|a, b| a.0.total_cmp(&b.0));
    let quickest = each(|row| row.p50_us).min_by(|a, b| a.0.total_cmp(&b.0));
    let at = |row: &Row| format!("at {}", Size(row.bytes));
    html! {
        @if !rows.is_empty() {
            dl #figures {
                @if let Some((most, row)) = best {
                    (tile("Best bandwidth", &rate(most), &at(row)))
                    @if let Some(baseline) = row.baseline_gb_per_s { (tile("Baseline", &rate(baseline), &at(row))) }
                }
                @if let Some((least, row)) = quickest { (tile("Least median latency", &micros(least), &at(row))) }
                @match rows.iter().map(|row| row.wrong).sum() {
                    Some(wrong) => (tile("Wrong", &grouped(wrong), "targets with wrong bytes")),
                    None => (tile("Wrong", "–", "the bytes were not checked")),
                }
            }
        }
    }
}

pub fn sections(data: &PageData) -> Markup {
    let rows = &data.rows;
    if rows.is_empty() {
        return section("sizes", "Sizes", data, html! { p.note { "The run ended before it had a figure to give." } });
    }
    let series = |name: &str, colour: usize, stroke, figure: fn(&Row) -> Option<f64>| {
        let points = rows.iter().filter_map(|row| Some((row.bytes as f64, figure(row).filter(|&it| it > 0.0)?)));
        Series { name: name.into(), colour: COLOURS[colour], stroke, points: points.collect() }
    };
    let bandwidth = [
        series("transfers", 0, Stroke::Solid, |row| row.gb_per_s),
        series("baseline", 7, Stroke::Dashed, |row| row.baseline_gb_per_s),
    ];
    let latency = [
        series("median", 0, Stroke::Solid, |row| row.p50_us),
        series("p99", 1, Stroke::Solid, |row| row.p99_us),
        series("baseline", 7, Stroke::Dashed, |row| Some(row.bytes as f64 / row.baseline_gb_per_s? / 1e3)),
    ];
    let rates = Axis::linear(1.05 * heights(&bandwidth).fold(0.0, f64::max), ("GB/s", 1.0));
    html! {
        (section("bandwidth", "Bandwidth", data, html! {
            p.note { "The total of all links. The baseline is the best plain copy of that size, in the same run." }
            (chart("Bandwidth against size", rows, rates, &bandwidth, rate))
        }))
        (section("latency", "Latency", data, html! {
            p.note { "One way, and one at a time on each link. The baseline is the time of one plain copy." }
            (chart("Latency against size", rows, Axis::decades(heights(&latency), micros), &latency, micros))
        }))
        (section("sizes", "Sizes", data, table(rows)))
    }
}

fn heights(series: &[Series]) -> impl Iterator<Item = f64> + Clone {
    series.iter().flat_map(|series| &series.points).map(|point| point.1)
}

fn chart(title: &str, rows: &[Row], y: Axis, series: &[Series], label: fn(f64) -> String) -> Markup {
    let x = Axis::sizes(&Vec::from_iter(rows.iter().map(|row| row.bytes)));
    let chart = Chart { x, y, left: 76, height: 280, tall: false };
    let dots = html! {
        @for Series { name, colour, points, .. } in series.iter().rev() {
            @for &(x, y) in points {
                circle.dot cx=(chart.across(x)) cy=(chart.down(y)) r="3" fill=(hex(*colour)) {
                    title { (name) ", " (Size(x as u64)) ": " (label(y)) }
                }
            }
        }
    };
    html! { (legend(series)) (chart.draw(title, series, dots)) }
}

fn table(rows: &[Row]) -> Markup {
    let columns = [
        "Size",
        "p50 µs",
        "p99 µs",
        "Transfers/s",
        "algbw GB/s",
        "busbw GB/s",
        "Total GB/s",
        "Baseline GB/s",
        "Ratio",
        "Wrong",
    ];
    let cells = |row: &Row| {
        let ratio = row.gb_per_s.zip(row.baseline_gb_per_s).map(|(ours, baseline)| ours / baseline);
        let fixed = |figure: Option<f64>, places: usize| figure.map(|figure| format!("{figure:.places$}"));
        let rates = [row.algbw_gb_per_s, row.busbw_gb_per_s, row.gb_per_s, row.baseline_gb_per_s, ratio];
        [fixed(row.p50_us, 2), fixed(row.p99_us, 2), row.transfers_per_s.map(|rate| grouped(rate.round() as u64))]
            .into_iter()
            .chain(rates.map(|rate| fixed(rate, 3)))
    };
    numbers(
        &columns,
        html! {
            @for row in rows {
                tr {
                    th { @if row.bytes.is_power_of_two() { (Size(row.bytes)) } @else { (grouped(row.bytes)) " B" } }
                    @for cell in cells(row) { td { (cell.as_deref().unwrap_or("–")) } }
                    td.bad[row.wrong > Some(0)] { (row.wrong.map_or("–".into(), grouped)) }
                }
            }
        },
    )
}
