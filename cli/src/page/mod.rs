//! The report as one page that needs no network and runs no script. `maud` escapes every name.

mod axis;
mod charts;

use crate::outcome::{changed_algorithms, summary};
use crate::text;
use itertools::Itertools;
use maud::{DOCTYPE, Html, html};
use models::Peaks;
use tuner::{KernelReport, Outcome, Report};

pub fn of_profile(model: &str, peaks: Peaks, kernels: &[KernelReport]) -> String {
    let total: f64 = kernels.iter().map(|it| it.after).sum();
    let flops = kernels.iter().map(|it| it.kernel.flops).sum();
    let launches: usize = kernels.iter().map(|it| it.kernel.launches).sum();
    let facts = facts(&[
        (text::milliseconds(total), "ms in kernels"),
        (text::rate(flops, total), "GFLOP/s"),
        (kernels.len().to_string(), "kernels"),
        (launches.to_string(), "launches"),
    ]);
    let body = html! {
        (facts)
        .charts { (charts::roofline(peaks, kernels)) }
        (table(kernels, false))
    };
    document(&format!("Profile of {model}"), body)
}

pub fn of_tuning(model: &str, peaks: Peaks, report: &Report) -> String {
    let body = html! { @for outcome in &report.outcomes { section { (tuning(peaks, outcome)) } } };
    document(&format!("Tuning of {model}"), body)
}

fn tuning(peaks: Peaks, outcome: &Outcome) -> Html {
    let Outcome { before, after, candidates, kernels, .. } = outcome;
    html! {
        h2 { (summary(outcome)) }
        (facts(&[
            (text::milliseconds(*before), "ms before"),
            (text::milliseconds(*after), "ms after"),
            (candidates.to_string(), "candidates measured"),
        ]))
        ul { @for change in changed_algorithms(outcome) { li { (change) } } }
        .charts { (charts::best_so_far(outcome)) (charts::roofline(peaks, kernels)) }
        (table(kernels, true))
    }
}

fn document(title: &str, body: Html) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (Html::from_already_escaped_const(include_str!("style.css"))) }
            }
            body { h1 { (title) } (body) }
        }
    };
    page.into_string()
}

fn facts(facts: &[(String, &str)]) -> Html {
    html! { .facts { @for (figure, meaning) in facts { div { b { (figure) } (meaning) } } } }
}

/// A row for each kernel, slowest first, that opens to show its schedule.
fn table(kernels: &[KernelReport], compares: bool) -> Html {
    let longest =
        kernels.iter().map(|it| it.after.max(it.before.unwrap_or(0.0))).fold(0.0, f64::max);
    let width = |seconds: f64| format!("width: {:.1}%", 100.0 * seconds / longest);
    let slowest_first = kernels.iter().sorted_by(|a, b| b.after.total_cmp(&a.after));
    html! {
        h3 { "Time per kernel" }
        table {
            tr {
                th { "kernel and schedule" }
                th.bars {
                    @if compares { span.key.before {} "before " span.key.after {} "after" }
                }
                @if compares { th { "ms before" } th { "ms after" } th { "gain" } } @else { th { "ms" } }
                th { "GFLOP/s" } th { "GB/s" } th { "launches" }
            }
            @for KernelReport { kernel, before, after, .. } in slowest_first {
                tr {
                    td { details {
                        summary { b { (kernel.name) } " " (kernel.label) }
                        p { (kernel.label) }
                        pre { (kernel.schedule) }
                    } }
                    td.bars {
                        @if let Some(before) = before { .bar.before style=(width(*before)) {} }
                        .bar.after style=(width(*after)) {}
                    }
                    @if compares { td { (text::cell(*before, text::milliseconds)) } }
                    td { (text::milliseconds(*after)) }
                    @if compares { td { (text::cell(before.map(|it| it / after), text::times)) } }
                    td { (text::rate(kernel.flops, *after)) }
                    td { (text::rate(kernel.bytes, *after)) }
                    td { (kernel.launches) }
                }
            }
        }
    }
}
