//! What tuning came to, in the sentences that the terminal and the page share.

use crate::text;
use itertools::Itertools;
use tuner::{Outcome, Verdict};

pub fn changed_algorithms(outcome: &Outcome) -> impl Iterator<Item = String> {
    outcome.algorithms.iter().map(|change| {
        let times = before_and_after(change.before, change.after);
        format!("{}, option {}: {times}", change.knob, change.option)
    })
}

/// A sentence on what was gained, and on how sure that is.
pub fn summary(Outcome { dims, before, after, verdict, .. }: &Outcome) -> String {
    let pinned = dims.iter().map(|(name, size)| format!(" --dim {name}={size}")).join("");
    let form = if dims.is_empty() { "total".into() } else { format!("total with{pinned}") };
    let remark = match verdict {
        Verdict::Kept => "",
        Verdict::Unchecked => "; an estimate, as there was no time to check the whole model",
        Verdict::Slower => "; records were withdrawn that made the whole model no faster",
        Verdict::Different => "; records were withdrawn that changed the model's results",
    };
    format!("{form}: {}{remark}", before_and_after(*before, *after))
}

fn before_and_after(before: f64, after: f64) -> String {
    let gain = text::times(if before == after { 1.0 } else { before / after });
    let [before, after] = [before, after].map(text::milliseconds);
    format!("{before} ms before, {after} ms after, {gain}")
}
