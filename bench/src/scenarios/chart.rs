//! p99 against rate on the friends workload, as an SVG file.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use plotters::prelude::*;
use ringway_bench::Plan;

use crate::harness::{
    Bench, Value,
    measure::{PROBE, offer, warmed_up},
};

const CEILING: Duration = Duration::from_millis(500);
const STEP: f64 = 1.6;
/// Told apart by the colour-blind too.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(230, 159, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];

/// A server's name, and its p99 in milliseconds at each rate.
type Curve = (String, Vec<(f64, f64)>);

pub async fn run(bench: &Bench) -> Result<()> {
    let lowest = bench.options.rate.unwrap_or(25e3);
    let mut curves = Vec::new();
    for kind in bench.options.servers() {
        let server = bench.start(kind).await?;
        let load = warmed_up(Plan { rate: lowest, ..bench.plan(&server, bench.friends()) }).await?;
        let mut points = Vec::new();
        for rate in (0..20).map(|step| lowest * STEP.powi(step)) {
            let (report, _) = offer(&load, rate, bench.options.duration.unwrap_or(PROBE), CEILING).await;
            if !report.is_undisturbed() {
                break;
            }
            let p99 = report.latency.p99;
            bench.results.add(&server.name, &format!("p99 at {}", Value::PerSecond(rate)), p99);
            if report.generator_is_limit() {
                bench.results.note("the generator was the limit");
            }
            points.push((rate, p99.as_secs_f64() * 1e3));
            if p99 > CEILING / 2 {
                break;
            }
        }
        curves.push((server.name.clone(), points));
    }
    let path = &bench.options.chart;
    draw(path, &curves, lowest).with_context(|| format!("cannot write {}", path.display()))?;
    eprintln!("Wrote {}", path.display());
    Ok(())
}

fn draw(path: &Path, curves: &[Curve], lowest: f64) -> Result<()> {
    let points = || curves.iter().flat_map(|(_, points)| points);
    let highest = points().map(|point| point.0).fold(lowest, f64::max);
    let slowest = points().map(|point| point.1).fold(100.0, f64::max);
    let quickest = points().map(|point| point.1).fold(1.0, f64::min);

    let area = SVGBackend::new(path, (760, 440)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart =
        ChartBuilder::on(&area).margin(20).x_label_area_size(45).y_label_area_size(60).build_cartesian_2d(
            (lowest / 1.2..highest * 1.2).log_scale(),
            (quickest / 1.5..slowest * 1.5).log_scale(),
        )?;
    chart
        .configure_mesh()
        .label_style(("sans-serif", 16))
        .light_line_style(BLACK.mix(0.04))
        .x_desc("Deliveries a second on one core, friends workload")
        .y_desc("p99 latency (ms)")
        .x_label_formatter(&|&rate| Value::PerSecond(rate).to_string())
        .y_label_formatter(&|millis| format!("{}", *millis as f32))
        .draw()?;
    for ((name, points), colour) in curves.iter().zip(COLOURS.into_iter().cycle()) {
        let style = colour.filled().stroke_width(2);
        let line = chart.draw_series(LineSeries::new(points.clone(), style).point_size(3))?;
        line.label(name).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    legend
        .position(SeriesLabelPosition::LowerRight)
        .label_font(("sans-serif", 16))
        .background_style(WHITE)
        .draw()?;
    Ok(area.present()?)
}
