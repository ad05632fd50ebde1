//! Draws lines on two axes as SVG.

use maud::{Markup, html};

use crate::display::scale::Scale;

/// In pixels at the page's full width. The charts of one row share `ROW_WIDTH`.
const ROW_WIDTH: f64 = 1110.0;
const LEFT: f64 = 60.0;
const RIGHT: f64 = 32.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = 42.0;

/// Okabe and Ito's hues, which colour-blind readers can tell apart: plain, darker and lighter.
const COLOURS: [[&str; 3]; 6] = [
    ["#0072b2", "#003f66", "#4aa3dc"],
    ["#d55e00", "#853a00", "#f0955a"],
    ["#009e73", "#005a42", "#4cc4a1"],
    ["#cc79a7", "#8a4068", "#e0a3c6"],
    ["#e69f00", "#946600", "#f0c050"],
    ["#4b5563", "#111827", "#9ca3af"],
];
const DASHES: [&str; 4] = ["none", "7 4", "2 3", "10 3 2 3"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pen {
    colour: &'static str,
    dashes: &'static str,
}

impl Pen {
    pub const HUES: usize = COLOURS.len();

    /// Shades and dashes cycle at different lengths, so each hue has twelve variants.
    pub fn new(hue: usize, variant: usize) -> Self {
        let shades = COLOURS[hue % Self::HUES];
        Self { colour: shades[variant % shades.len()], dashes: DASHES[variant % DASHES.len()] }
    }

    pub fn dashed(self) -> Self {
        Self { dashes: DASHES[1], ..self }
    }

    /// A sample of the line, for legends and tables.
    pub fn swatch(self) -> Markup {
        html! {
            svg.swatch viewBox="0 0 28 12" aria-hidden="true" {
                path d="M0 6H28" stroke=(self.colour) stroke-dasharray=(self.dashes) {}
            }
        }
    }

    /// A sample of the ring around a knee.
    pub fn ring_swatch(self) -> Markup {
        html! {
            svg.swatch viewBox="0 0 28 12" aria-hidden="true" {
                circle.ring cx="20" cy="6" r="5" stroke=(self.colour) {}
            }
        }
    }
}

pub struct Line {
    pub name: String,
    pub pen: Pen,
    pub points: Vec<(f64, f64)>,
    /// Whether each point is a measurement of its own, which gets a dot.
    pub dotted: bool,
    /// Points to ring, with a plumb line to the axis.
    pub knees: Vec<(f64, f64)>,
}

impl Line {
    /// Leaves out the points that cannot be drawn.
    pub fn new(name: &str, pen: Pen, points: impl Iterator<Item = (f64, f64)>) -> Self {
        let points: Vec<_> = points.filter(|(x, y)| x.is_finite() && y.is_finite()).collect();
        Self { name: name.into(), pen, dotted: points.len() == 1, points, knees: Vec::new() }
    }
}

pub struct Axes {
    pub x: Scale,
    pub x_title: &'static str,
    pub y: Scale,
    /// In pixels, labels included.
    pub height: f64,
}

/// One chart, which has a `columns`th of the row.
pub fn draw(title: &str, axes: &Axes, lines: &[Line], columns: usize) -> Markup {
    let canvas = Canvas { axes, width: ROW_WIDTH / columns as f64 };
    html! {
        figure {
            figcaption { (title) }
            svg viewBox={ "0 0 " (canvas.width) " " (axes.height) } role="img" aria-label=(title) {
                (canvas.grid())
                // The first run is the subject of a comparison, so it lies on top.
                @for line in lines.iter().rev() { (canvas.line(line)) }
            }
        }
    }
}

struct Canvas<'a> {
    axes: &'a Axes,
    width: f64,
}

impl Canvas<'_> {
    fn x(&self, value: f64) -> f64 {
        tenths(LEFT + self.axes.x.share(value) * (self.width - LEFT - RIGHT))
    }

    fn y(&self, value: f64) -> f64 {
        tenths(self.floor() - self.axes.y.share(value) * (self.floor() - TOP))
    }

    fn floor(&self) -> f64 {
        self.axes.height - BOTTOM
    }

    fn grid(&self) -> Markup {
        let (right, floor) = (self.width - RIGHT, self.floor());
        html! {
            @for (value, label) in self.axes.y.ticks() {
                @let y = self.y(value);
                line.grid x1=(LEFT) x2=(right) y1=(y) y2=(y) {}
                text x=(LEFT - 8.0) y=(y) dy="4" text-anchor="end" { (label) }
            }
            @for (value, label) in self.axes.x.ticks() {
                @let x = self.x(value);
                line.grid x1=(x) x2=(x) y1=(TOP) y2=(floor) {}
                text x=(x) y=(floor + 18.0) text-anchor="middle" { (label) }
            }
            line.axis x1=(LEFT) x2=(right) y1=(floor) y2=(floor) {}
            text x=((LEFT + right) / 2.0) y=(floor + 36.0) text-anchor="middle" {
                (self.axes.x_title)
            }
        }
    }

    fn line(&self, line: &Line) -> Markup {
        let place = |&(x, y): &(f64, f64)| (self.x(x), self.y(y));
        let points = || line.points.iter().map(place);
        let Pen { colour, dashes } = line.pen;
        html! {
            g.series stroke=(colour) {
                title { (line.name) }
                polyline stroke-dasharray=(dashes)
                    points={ @for (x, y) in points() { (x) "," (y) " " } } {}
                @if line.dotted {
                    @for (x, y) in points() { circle cx=(x) cy=(y) r="2" fill=(colour) {} }
                }
                @for (x, y) in line.knees.iter().map(place) {
                    line.plumb x1=(x) x2=(x) y1=(y) y2=(self.floor()) {}
                    circle.ring cx=(x) cy=(y) r="7" {}
                }
            }
        }
    }
}

fn tenths(pixels: f64) -> f64 {
    (pixels * 10.0).round() / 10.0
}
