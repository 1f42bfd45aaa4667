//! Pictures, as SVG.

use std::path::Path;

use anyhow::{Context, Result};
use packrnn::models::{Event, Run, Translation};
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

/// The most points on the training curve. More are merged.
const POINTS: usize = 500;

/// Draws the folder's log as `loss.svg`.
pub fn loss_curve(folder: &Path) -> Result<()> {
    let (mut training, mut validation) = (Vec::new(), Vec::new());
    for line in std::fs::read_to_string(folder.join(Run::LOG))?.lines() {
        match serde_json::from_str(line) {
            Ok(Event::Step { step, loss, .. }) => training.push((step as f64, loss)),
            Ok(Event::Validation { step, loss, .. }) => validation.push((step as f64, loss)),
            _ => {}
        }
    }
    let mean = |run: &[(f64, f64)]| {
        (run[run.len() - 1].0, run.iter().map(|point| point.1).sum::<f64>() / run.len() as f64)
    };
    let training: Vec<_> =
        training.chunks(training.len().div_ceil(POINTS).max(1)).map(mean).collect();
    let (steps, top) = training
        .iter()
        .chain(&validation)
        .fold((1.0, 1e-3), |(x, y), point| (point.0.max(x), point.1.max(y)));
    let bottom = training.iter().chain(&validation).fold(top, |low, point| point.1.min(low));
    draw(&folder.join("loss.svg"), (800, 480), |area| {
        let mut chart = ChartBuilder::on(area)
            .margin(20)
            .x_label_area_size(40)
            .y_label_area_size(50)
            .build_cartesian_2d(0.0..steps * 1.02, bottom * 0.95..top * 1.05)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .x_desc("step")
            .y_desc("loss per token")
            .x_label_formatter(&|step| format!("{step:.0}"))
            .draw()?;
        for (name, points, colour, dot) in
            [("training", training, BLUE, 0), ("validation", validation, RED, 3)]
        {
            let series =
                chart.draw_series(LineSeries::new(points, colour.filled()).point_size(dot))?;
            series
                .label(name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour));
        }
        Ok(chart
            .configure_series_labels()
            .position(SeriesLabelPosition::UpperRight)
            .background_style(WHITE)
            .draw()?)
    })
}

/// Draws a grid with a row for each target token and a column for each source token.
pub fn attention(path: &Path, translation: &Translation) -> Result<()> {
    const CELL: i32 = 24;
    const MARGIN: i32 = 150;
    let edge = |index: usize| MARGIN + index as i32 * CELL;
    // XML has no way to write most control characters.
    let printable = |token: &str| {
        token.replace(|c: char| c.is_control() || c == '\u{fffe}' || c == '\u{ffff}', "\u{fffd}")
    };
    let size =
        (edge(translation.source.len() + 1) as u32, edge(translation.target.len() + 1) as u32);
    draw(path, size, |area| {
        let font = |side| TextStyle::from(("sans-serif", 16)).pos(Pos::new(side, VPos::Center));
        for (col, token) in translation.source.iter().enumerate() {
            area.draw_text(
                &printable(token),
                &font(HPos::Left).transform(FontTransform::Rotate270),
                (edge(col) + CELL / 2, MARGIN - 6),
            )?;
        }
        for (row, token) in translation.target.iter().enumerate() {
            area.draw_text(
                &printable(token),
                &font(HPos::Right),
                (MARGIN - 6, edge(row) + CELL / 2),
            )?;
        }
        for ((row, col), &weight) in translation.attention.indexed_iter() {
            area.draw(&Rectangle::new(
                [(edge(col), edge(row)), (edge(col + 1), edge(row + 1))],
                BLUE.mix(0.04 + 0.96 * f64::from(weight)).filled(),
            ))?;
        }
        Ok(())
    })
}

fn draw(
    path: &Path,
    size: (u32, u32),
    paint: impl FnOnce(&DrawingArea<SVGBackend, plotters::coord::Shift>) -> Result<()>,
) -> Result<()> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        area.fill(&WHITE)?;
        paint(&area)?;
        area.present()?;
    }
    std::fs::write(path, svg).with_context(|| path.display().to_string())
}
