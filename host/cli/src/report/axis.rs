//! The scales of charts. One type serves for all, so that the chart library's generic code is built once.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use plotters::coord::types::RangedCoordf64;
use rdt_core::error::Size;

use super::words::{figure, time_unit};

const MOST_TICKS: usize = 11;
/// How much of an axis the label of a size needs.
const LABEL_SHARE: f64 = 0.075;

#[derive(Clone, Debug)]
pub struct Axis {
    range: Range<f64>,
    logarithmic: bool,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    /// From 0, with round ticks in a unit that is worth `scale`.
    pub fn linear(most: f64, (unit, scale): (&str, f64)) -> Self {
        let most = if most > 0.0 && most.is_finite() { most } else { scale };
        let ticks = RangedCoordf64::from(0.0..most / scale).key_points(MOST_TICKS);
        let ticks = ticks.into_iter().map(|tick| (tick * scale, format!("{} {unit}", figure(tick)))).collect();
        Self { range: 0.0..most, logarithmic: false, ticks }
    }

    pub fn time(nanoseconds: u64) -> Self {
        Self::linear(nanoseconds as f64, time_unit(nanoseconds as f64))
    }

    pub fn bytes(most: f64) -> Self {
        let power = (most as u64).max(1).ilog(1024);
        let unit = Size(1024u64.pow(power)).to_string();
        Self::linear(most, (unit.trim_start_matches("1 "), 1024f64.powi(power as i32)))
    }

    /// Logarithmic, with ticks at some of these sizes, which ascend.
    pub fn sizes(sizes: &[u64]) -> Self {
        let [least, most] = [sizes.first(), sizes.last()].map(|size| size.map_or(1.0, |&size| size.max(1) as f64));
        let mut axis = Self::bare(least / 1.3..most * 1.3, true);
        for &size in sizes {
            let room = axis.ticks.last().map_or(1.0, |last| axis.share(size as f64) - axis.share(last.0));
            if room >= LABEL_SHARE {
                axis.ticks.push((size as f64, Size(size).to_string()));
            }
        }
        axis
    }

    /// Logarithmic, over the whole powers of ten around some positive values.
    pub fn decades(values: impl Iterator<Item = f64> + Clone, label: fn(f64) -> String) -> Self {
        let least = values.clone().reduce(f64::min).unwrap_or(1.0).log10().floor() as i32;
        let most = (values.reduce(f64::max).unwrap_or(1.0).log10().ceil() as i32).max(least + 1);
        let steps: &[f64] = if most - least > 3 { &[1.0] } else { &[1.0, 2.0, 5.0] };
        let range = 10f64.powi(least)..10f64.powi(most);
        let ticks = (least..most).flat_map(|power| steps.iter().map(move |step| step * 10f64.powi(power)));
        Self { ticks: ticks.chain([range.end]).map(|tick| (tick, label(tick))).collect(), range, logarithmic: true }
    }

    /// With no ticks.
    pub fn bare(range: Range<f64>, logarithmic: bool) -> Self {
        Self { range, logarithmic, ticks: Vec::new() }
    }

    /// How far along a value lies, from 0 to 1.
    pub fn share(&self, value: f64) -> f64 {
        let [value, start, end] =
            [value, self.range.start, self.range.end].map(|it| if self.logarithmic { it.ln() } else { it });
        let share = (value - start) / (end - start);
        if share.is_nan() { 0.5 } else { share.clamp(0.0, 1.0) }
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (start, end): (i32, i32)) -> i32 {
        start + (self.share(*value) * f64::from(end - start)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        self.ticks.iter().filter(|_| !hint.weight().allow_light_points()).map(|tick| tick.0).collect()
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        self.ticks.iter().find(|tick| tick.0 == *value).map(|tick| tick.1.clone()).unwrap_or_default()
    }
}
