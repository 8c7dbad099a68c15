//! What a tuner says while it works, and when it has done. All times are in seconds.

use std::collections::BTreeMap;
use tilewright::records::{Notice, Records};
use tilewright::tuning::Specimen;

/// Where tuning stands.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub seconds: f64,
    /// How many have been measured.
    pub candidates: usize,
    /// How many times faster than untuned the model is expected to be.
    pub gain: Option<f64>,
    pub activity: String,
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub seconds: f64,
    /// Those from before, and the new ones.
    pub records: Records,
    /// The records from before that were skipped.
    pub notices: Vec<Notice>,
    /// One for the model as the options pin it, and if they pin any size, one for it left open.
    /// There are fewer if the budget ran out first.
    pub outcomes: Vec<Outcome>,
}

impl Report {
    pub fn candidates(&self) -> usize {
        self.outcomes.iter().map(|outcome| outcome.candidates).sum()
    }
}

/// The tuning of one form of a model.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// The sizes that were pinned.
    pub dims: BTreeMap<String, usize>,
    /// The time that a run spends in kernels: without any records, and with those that now stand.
    pub before: f64,
    pub after: f64,
    pub verdict: Verdict,
    pub candidates: usize,
    /// The time since the start, and what a run was then expected to take with the best so far,
    /// on a machine as fast as when `before` was measured.
    pub history: Vec<[f64; 2]>,
    pub algorithms: Vec<AlgorithmReport>,
    /// In the order of their first launches.
    pub kernels: Vec<KernelReport>,
}

/// What came of setting the whole tuned model against the untuned one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    /// Tuning stopped before that. Each record was checked alone, and the times after are estimates.
    #[default]
    Unchecked,
    /// It gives the same results, and is no slower.
    Kept,
    /// It was slower, so records were withdrawn.
    Slower,
    /// Its results differed by more than rounding usually does, so records were withdrawn.
    Different,
}

/// An algorithm that was changed, and the time of the kernels that this affects.
#[derive(Clone, Debug)]
pub struct AlgorithmReport {
    pub knob: String,
    pub option: i64,
    pub before: f64,
    pub after: f64,
}

#[derive(Clone, Debug)]
pub struct KernelReport {
    /// With the schedule that it now has.
    pub kernel: Specimen,
    /// For all its launches in the model. It has no time before if another algorithm brought it in.
    pub before: Option<f64>,
    pub after: f64,
    pub candidates: usize,
    /// How many times faster than the default the best candidate was, with the kernel alone.
    pub best_alone: Option<f64>,
}

impl KernelReport {
    /// For a kernel that has only been timed.
    pub fn untuned(kernel: &Specimen, seconds: f64) -> Self {
        Self {
            kernel: kernel.clone(),
            before: None,
            after: seconds,
            candidates: 0,
            best_alone: None,
        }
    }
}
