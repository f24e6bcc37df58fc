//! A line of the table, and how samples become one.

use comfy_table::{Table, presets};

use crate::Result;

/// A bound on the measured figure divided by its baseline.
#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
    Below(f64),
    /// No further than this from 1.
    Within(f64),
}

/// A figure, and its baseline from just before or after.
#[derive(Clone, Copy)]
pub struct Sample {
    pub measured: f64,
    pub baseline: f64,
}

impl Sample {
    fn ratio(&self) -> f64 {
        self.measured / self.baseline
    }
}

/// What, target, measured, baseline, ratio, range of the ratio, verdict.
pub struct Row([String; 7]);

impl Row {
    /// Shows and judges the sample with the median ratio.
    pub fn judged(what: &str, target: Target, unit: &str, mut samples: Vec<Sample>) -> Self {
        samples.sort_by(|a, b| a.ratio().total_cmp(&b.ratio()));
        let (least, median, most) = (samples[0], samples[samples.len() / 2], samples[samples.len() - 1]);
        let (bound, met) = match target {
            Target::AtLeast(bound) => (format!(">= {bound}"), median.ratio() >= bound),
            Target::AtMost(bound) => (format!("<= {bound}"), median.ratio() <= bound),
            Target::Within(bound) => (format!("1 ± {bound}"), (median.ratio() - 1.0).abs() <= bound),
            Target::Below(bound) => (format!("< {bound}"), median.ratio() < bound),
        };
        Self([
            what.into(),
            bound,
            format!("{:.1} {unit}", median.measured),
            format!("{:.1} {unit}", median.baseline),
            format!("{:.2}", median.ratio()),
            if samples.len() > 1 { format!("{:.2}-{:.2}", least.ratio(), most.ratio()) } else { String::new() },
            if met { "met" } else { "MISSED" }.into(),
        ])
    }

    /// A figure that has no target.
    pub fn figure(what: &str, measured: &str) -> Self {
        Self([what, "", measured, "", "", "", "no target"].map(String::from))
    }

    pub fn unmeasured(what: &str, cause: &str) -> Self {
        Self([what, "", "", "", "", "", &format!("not measured: {cause}")].map(String::from))
    }
}

pub fn repeat<T>(times: u32, mut sample: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
    (0..times).map(|_| sample()).collect()
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// In Markdown, for the docs.
pub fn table(rows: &[Row]) -> Table {
    let mut table = Table::new();
    table.load_preset(presets::ASCII_MARKDOWN);
    table.set_header(["What", "Target", "Measured", "Baseline", "Ratio", "Range", "Verdict"]);
    table.add_rows(rows.iter().map(|row| &row.0));
    table
}
