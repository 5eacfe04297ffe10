//! A run's cards and values over time.

use maud::{Html, html};
use runward_core::{Curve, Result, Series, text};
use runward_daemon::Client;

use super::Query;
use super::parts::OFTEN;

struct Line {
    label: String,
    points: Vec<Option<f64>>,
}

fn number(value: f64) -> String {
    match value.abs() {
        size if size != 0.0 && !(1e-3..1e6).contains(&size) => format!("{value:.1e}"),
        100.0.. => format!("{value:.0}"),
        _ => format!("{value:.3}").trim_end_matches('0').trim_end_matches('.').into(),
    }
}

/// The line in a box of 100 by 100, with gaps where it has no value.
fn path(points: &[Option<f64>], (least, most): (f64, f64)) -> String {
    let step = |(index, point): (usize, &Option<f64>)| {
        let x = index as f64 * 100.0 / (points.len() - 1).max(1) as f64;
        let y = 97.0 - ((*point)? - least) / (most - least).max(f64::MIN_POSITIVE) * 94.0;
        let is_first = index == 0 || points[index - 1].is_none();
        Some(if is_first { format!("M{x:.1} {y:.1}h0") } else { format!("L{x:.1} {y:.1}") })
    };
    points.iter().enumerate().filter_map(step).collect()
}

fn figure(title: &str, last: &str, lines: &[Line], range: (f64, f64), scale: impl Fn(f64) -> String) -> Html {
    html! {
        figure.card.plot {
            figcaption { span { (title) } strong { (last) } }
            div.scale { span { (scale(range.1)) } span { (scale(range.0)) } }
            svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label={ (title) " from " (scale(range.0)) " to " (scale(range.1)) } {
                path.grid d="M0 3H100M0 50H100M0 97H100" {}
                @for (index, line) in lines.iter().enumerate() { path class={ "curve s" (index % 8) } d=(path(&line.points, range)) {} }
            }
            @if lines.len() > 1 { p.legend { @for (index, line) in lines.iter().enumerate() { span class={ "s" (index % 8) } { (line.label) } } } }
        }
    }
}

fn value(Series { name, points, last, is_sampled }: Series) -> Html {
    let range = points
        .iter()
        .flatten()
        .fold((f64::MAX, f64::MIN), |(least, most), point| (least.min(*point), most.max(*point)));
    let title = if is_sampled { format!("{name} (sampled)") } else { name.clone() };
    figure(
        &title,
        &last,
        &[Line { label: name, points }],
        if range.0 > range.1 { (0.0, 1.0) } else { range },
        number,
    )
}

fn cards(
    title: &str,
    gpus: &[Curve],
    of: fn(&Curve) -> &Vec<u32>,
    least_top: u32,
    scale: fn(f64) -> String,
) -> Html {
    let line = |gpu: &Curve| Line {
        label: format!("GPU {}", gpu.index),
        points: of(gpu).iter().map(|point| Some(f64::from(*point))).collect(),
    };
    let lasts: Vec<_> = gpus.iter().filter_map(|gpu| of(gpu).last()).map(|last| f64::from(*last)).collect();
    let top = gpus.iter().flat_map(of).fold(least_top, |top, point| top.max(*point));
    html! {
        @if !lasts.is_empty() {
            (figure(title, &scale(lasts.iter().sum::<f64>() / lasts.len() as f64), &gpus.iter().map(line).collect::<Vec<_>>(), (0.0, top.into()), scale))
        }
    }
}

pub(super) async fn region(client: &Client, id: &str, query: &Query) -> Result<Html> {
    let plots = client.plots(id.into()).await?;
    Ok(html! {
        div data-again=[query.get("live").map(|_| 2 * OFTEN)] {
            @if !plots.gpus.is_empty() || !plots.series.is_empty() {
                section.plots aria-label="Plots" {
                    @for series in plots.series { (value(series)) }
                    (cards("GPU use", &plots.gpus, |gpu| &gpu.use_percent, 100, |percent| format!("{percent:.0}%")))
                    (cards("GPU memory", &plots.gpus, |gpu| &gpu.used_mib, 1, |mib| text::memory((mib as u64) << 20)))
                }
            }
        }
    })
}
