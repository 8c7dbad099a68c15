//! A benchmark's figures. Times are in seconds, and a ratio above one is in Tilewright's favour.

use super::{Runtime, Workload};
use crate::Deviation;
use itertools::Itertools;
use serde::Serialize;
use std::num::NonZeroUsize;

/// All runtimes on one workload.
#[derive(Debug, Serialize)]
pub struct Report {
    pub workload: String,
    pub inputs: Vec<(String, Vec<usize>)>,
    pub threads: NonZeroUsize,
    /// Tilewright's row, then the peers'.
    pub runtimes: Vec<Row>,
    pub fastest_peer: Option<Runtime>,
    /// The fastest peer's median over Tilewright's.
    pub ratio: Option<f64>,
    /// ONNX Runtime's time to its first result over Tilewright's.
    pub first_result_ratio: Option<f64>,
    /// ONNX Runtime's peak memory over Tilewright's.
    pub memory_ratio: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Row {
    pub runtime: Runtime,
    pub timing: Option<Timing>,
    pub error: Option<Deviation>,
    /// Why there is no timing, or what to know about it.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Timing {
    pub runs: usize,
    pub median: f64,
    /// The interquartile range, as a share of the median.
    pub spread: f64,
    /// From opening the model's file.
    pub first_result: f64,
    /// The most bytes that the process held, where the system tells.
    pub peak_memory: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub ratio: Option<Ratios>,
    pub first_result_ratio: Option<Ratios>,
    pub memory_ratio: Option<Ratios>,
}

/// One ratio, over the workloads that have it.
#[derive(Debug, PartialEq, Serialize)]
pub struct Ratios {
    pub workloads: usize,
    pub geometric_mean: f64,
    pub minimum: f64,
}

/// The value that this share of the samples lie below, interpolated. NaN if there are none.
pub fn quantile(samples: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let sorted = samples.into_iter().sorted_by(f64::total_cmp).collect_vec();
    let Some(last) = sorted.len().checked_sub(1) else { return f64::NAN };
    let position = share * last as f64;
    let (below, above) = (sorted[position as usize], sorted[position.ceil() as usize]);
    below + (above - below) * position.fract()
}

impl Timing {
    pub(super) fn new(runs: &[f64], first_results: &[f64], peak_memory: Option<u64>) -> Self {
        let [low, median, high] =
            [0.25, 0.5, 0.75].map(|share| quantile(runs.iter().copied(), share));
        let first_result = quantile(first_results.iter().copied(), 0.5);
        Self { runs: runs.len(), median, spread: (high - low) / median, first_result, peak_memory }
    }
}

impl Report {
    pub(super) fn new(workload: &Workload, threads: NonZeroUsize, runtimes: Vec<Row>) -> Self {
        let timed = runtimes.iter().filter_map(|row| Some((row.runtime, row.timing?)));
        let timing = |wanted| {
            timed.clone().find(|(runtime, _)| *runtime == wanted).map(|(_, timing)| timing)
        };
        let peers = timed.clone().filter(|(runtime, _)| *runtime != Runtime::Tilewright);
        let fastest = peers.min_by(|(_, a), (_, b)| a.median.total_cmp(&b.median));
        let (ours, ort) = (timing(Runtime::Tilewright), timing(Runtime::Ort));
        Self {
            workload: workload.name.clone(),
            inputs: workload
                .inputs
                .iter()
                .map(|(name, tensor)| (name.clone(), tensor.shape().into()))
                .collect(),
            threads,
            fastest_peer: fastest.map(|(runtime, _)| runtime),
            ratio: ours.zip(fastest).map(|(ours, (_, peer))| peer.median / ours.median),
            first_result_ratio: ours
                .zip(ort)
                .map(|(ours, ort)| ort.first_result / ours.first_result),
            memory_ratio: ours
                .zip(ort)
                .and_then(|(ours, ort)| Some(ort.peak_memory? as f64 / ours.peak_memory? as f64)),
            runtimes,
        }
    }

    pub fn timing(&self, runtime: Runtime) -> Option<Timing> {
        self.runtimes.iter().find(|row| row.runtime == runtime)?.timing
    }
}

impl Summary {
    pub fn new(reports: &[Report]) -> Self {
        let over = |ratio: fn(&Report) -> Option<f64>| {
            Ratios::new(&reports.iter().filter_map(ratio).collect_vec())
        };
        Self {
            ratio: over(|report| report.ratio),
            first_result_ratio: over(|report| report.first_result_ratio),
            memory_ratio: over(|report| report.memory_ratio),
        }
    }
}

impl Ratios {
    fn new(ratios: &[f64]) -> Option<Self> {
        let minimum = ratios.iter().copied().reduce(f64::min)?;
        let mean_logarithm =
            ratios.iter().map(|ratio| ratio.ln()).sum::<f64>() / ratios.len() as f64;
        Some(Self { workloads: ratios.len(), geometric_mean: mean_logarithm.exp(), minimum })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Feed;

    fn report(times: &[(Runtime, Option<f64>)]) -> Report {
        let row = |&(runtime, time): &(Runtime, Option<f64>)| {
            let timing = time.map(|time| Timing::new(&[time], &[10.0 * time], None));
            Row { runtime, timing, error: None, notes: Vec::new() }
        };
        let workload = Workload {
            name: "w".into(),
            inputs: Feed::default(),
            expected: None,
            stream: Vec::new(),
        };
        Report::new(&workload, NonZeroUsize::MIN, times.iter().map(row).collect())
    }

    #[test]
    fn quantiles_interpolate() {
        assert_eq!(quantile([4.0, 1.0, 2.0, 3.0], 0.5), 2.5);
        assert_eq!(Timing::new(&[1.0, 2.0, 4.0, 5.0, 9.0], &[1.0], None).spread, 0.75);
    }

    #[test]
    fn ratios_are_against_the_fastest_peer_that_ran() {
        use Runtime::{OpenVino, Ort, Tilewright, Tract};
        let reports = [
            report(&[
                (Tilewright, Some(1.0)),
                (Ort, Some(16.0)),
                (OpenVino, Some(8.0)),
                (Tract, None),
            ]),
            report(&[(Tilewright, Some(2.0)), (Tract, Some(1.0))]),
            report(&[(Tilewright, None), (Ort, Some(1.0))]),
        ];
        assert_eq!(reports[0].fastest_peer, Some(OpenVino));
        assert_eq!(reports[0].first_result_ratio, Some(16.0));
        let ratios = Summary::new(&reports).ratio.unwrap();
        assert_eq!((ratios.workloads, ratios.minimum), (2, 0.5));
        assert!((ratios.geometric_mean - 2.0).abs() < 1e-12);
    }
}
