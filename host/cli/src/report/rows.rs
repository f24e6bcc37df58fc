//! A chart of labelled rows over the time of a run, which the timeline and the links share so that they line up.

use maud::{Markup, html};

use super::axis::Axis;
use super::chart::{Chart, LABELS};

const ROW: u32 = 19;
/// The height of what a row shows.
pub const BAR: u32 = 15;
const LEFT: u32 = 210;

#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Node,
    Heading,
    Lane,
}

#[derive(Default)]
pub struct Rows {
    labels: Vec<(Level, String)>,
}

/// In pixels from the top of the chart.
pub fn top(row: u32) -> u32 {
    LABELS + 3 + row * ROW
}

impl Rows {
    /// Gives the number of the new row.
    pub fn add(&mut self, level: Level, label: String) -> u32 {
        self.labels.push((level, label));
        self.labels.len() as u32 - 1
    }

    pub fn chart(&self, end: u64) -> Chart {
        let height = self.labels.len() as u32 * ROW + 6;
        Chart { x: Axis::time(end), y: Axis::bare(0.0..1.0, false), left: LEFT, height, tall: true }
    }

    pub fn labels(&self, chart: &Chart) -> Markup {
        let right = chart.across(f64::INFINITY);
        html! {
            @for (row, (level, label)) in (0..).zip(&self.labels) {
                @match level {
                    Level::Node => rect.node-row x="0" y=(top(row)) width=(right) height=(ROW - 1) {},
                    Level::Heading if row > 0 => line.rule x1="0" x2=(right) y1=(top(row)) y2=(top(row)) {},
                    _ => {},
                }
                svg x=(if *level == Level::Lane { 12 } else { 0 }) y=(top(row)) width=(LEFT - 16) height=(ROW) {
                    @match level {
                        Level::Node => text.node x="4" y="13" { (label) },
                        Level::Heading => text.heading y="15" { (label) },
                        Level::Lane => text.lane y="12" { (label) },
                    }
                }
            }
        }
    }
}
