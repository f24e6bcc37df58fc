//! A chart as inline SVG. Plotters draws the axes and the series. Marks that carry text go on top, through maud.

use std::error::Error;

use maud::{Markup, PreEscaped, html};
use plotters::prelude::*;

use super::axis::Axis;

pub const WIDTH: u32 = 1040;
const RIGHT: u32 = 36;
/// The room for an axis's labels, above or below the plot.
pub const LABELS: u32 = 26;

/// Each is clear on a light and on a dark page.
pub const COLOURS: [RGBColor; 8] = [
    RGBColor(66, 135, 214),
    RGBColor(232, 146, 58),
    RGBColor(62, 168, 120),
    RGBColor(163, 120, 210),
    RGBColor(217, 102, 140),
    RGBColor(64, 180, 194),
    RGBColor(186, 166, 58),
    RGBColor(138, 143, 153),
];
const RULE: RGBColor = COLOURS[7];

#[derive(Clone, Copy, PartialEq)]
pub enum Stroke {
    Solid,
    Dashed,
    /// Filled down to 0.
    Area,
}

pub struct Series {
    pub name: String,
    pub colour: RGBColor,
    pub stroke: Stroke,
    pub points: Vec<(f64, f64)>,
}

pub struct Chart {
    pub x: Axis,
    pub y: Axis,
    /// In pixels: the room for the labels of `y`, and the height of the plot.
    pub left: u32,
    pub height: u32,
    /// The labels of `x` are above the plot as well.
    pub tall: bool,
}

pub fn hex(RGBColor(red, green, blue): RGBColor) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// To a tenth, which keeps the page small.
pub fn pixels(length: f64) -> f64 {
    (length * 10.0).round() / 10.0
}

impl Chart {
    pub fn across(&self, x: f64) -> f64 {
        pixels(f64::from(self.left) + self.x.share(x) * f64::from(WIDTH - RIGHT - self.left - 1))
    }

    pub fn down(&self, y: f64) -> f64 {
        pixels(f64::from(LABELS) + (1.0 - self.y.share(y)) * f64::from(self.height - 1))
    }

    /// The first series is drawn last, so that it is on top.
    pub fn draw(&self, title: &str, series: &[Series], marks: Markup) -> Markup {
        let mut drawing = String::new();
        let height = self.height + 2 * LABELS;
        self.plot(SVGBackend::with_string(&mut drawing, (WIDTH, height)), series).expect("a string takes any drawing");
        html! {
            div.scrolls {
                svg.chart viewBox={ "0 0 " (WIDTH) " " (height) } role="img" aria-label=(title) {
                    g.plot { (PreEscaped(drawing)) }
                    (marks)
                }
            }
        }
    }

    fn plot(&self, backend: SVGBackend<'_>, series: &[Series]) -> Result<(), Box<dyn Error>> {
        let area = backend.into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin_top(if self.tall { 0 } else { LABELS })
            .margin_right(RIGHT)
            .top_x_label_area_size(if self.tall { LABELS } else { 0 })
            .x_label_area_size(LABELS)
            .y_label_area_size(self.left)
            .build_cartesian_2d(self.x.clone(), self.y.clone())?;
        chart.configure_mesh().bold_line_style(RULE.mix(0.22)).axis_style(RULE.mix(0.7)).draw()?;
        for Series { colour, stroke, points, .. } in series.iter().rev() {
            let points = points.iter().copied();
            let line = colour.stroke_width(2);
            match stroke {
                Stroke::Solid => chart.draw_series(LineSeries::new(points, line))?,
                Stroke::Dashed => chart.draw_series(DashedLineSeries::new(points, 6, 4, line))?,
                Stroke::Area => chart.draw_series(AreaSeries::new(points, 0.0, colour))?,
            };
        }
        Ok(area.present()?)
    }
}

pub fn legend(series: &[Series]) -> Markup {
    html! {
        ul.legend {
            @for Series { name, colour, stroke, .. } in series {
                li {
                    svg width="20" height="12" aria-hidden="true" {
                        line x1="0" y1="6" x2="20" y2="6" stroke=(hex(*colour))
                            stroke-width=(if *stroke == Stroke::Area { 12 } else { 2 })
                            stroke-dasharray=[(*stroke == Stroke::Dashed).then_some("6 3")] {}
                    }
                    (name)
                }
            }
        }
    }
}
