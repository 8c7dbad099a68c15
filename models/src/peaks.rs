//! The machine's limits, as the best rates of two kernels that each run into just one of them.

use crate::{Feed, Result, Sizes, Source};
use tilewright::{KernelTime, Options};

/// Its weights stay in cache, and it has rows for many threads.
const COMPUTE_BOUND: &str = "op:matmul,m=6144,k=512,n=192";

/// It uses each of 256 MB of weights once.
const MEMORY_BOUND: &str = "op:matmul,m=1,k=4096,n=16384";

const RUNS: usize = 12;

#[derive(Clone, Copy, Debug)]
pub struct Peaks {
    pub flops_per_second: f64,
    pub bytes_per_second: f64,
}

impl Peaks {
    /// In `float32`, on the threads and the target of `options`.
    pub fn measure(options: &Options) -> Result<Self> {
        let options =
            Options { threads: options.threads, target: options.target, ..Options::default() };
        Ok(Self {
            flops_per_second: best_rate(COMPUTE_BOUND, &options, |launch| launch.flops)?,
            bytes_per_second: best_rate(MEMORY_BOUND, &options, |launch| launch.bytes)?,
        })
    }

    /// The seconds that this much work takes at whichever limit is the tighter.
    pub fn floor(self, flops: u64, bytes: u64) -> f64 {
        (flops as f64 / self.flops_per_second).max(bytes as f64 / self.bytes_per_second)
    }
}

fn best_rate(name: &str, options: &Options, work: fn(&KernelTime) -> u64) -> Result<f64> {
    let subject = name.parse::<Source>()?.open()?;
    let compiled = subject.blame(subject.model.compile(options))?;
    let inputs = Feed::seeded(compiled.inputs(), &Sizes::default())?;
    (0..RUNS).try_fold(0.0, |best, _| {
        let launches = subject.blame(compiled.profile(&inputs.views()))?;
        let rates = launches.iter().map(|launch| work(launch) as f64 / launch.time.as_secs_f64());
        Ok(rates.fold(best, f64::max))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tighter_limit_sets_the_floor() {
        let peaks = Peaks { flops_per_second: 100.0, bytes_per_second: 10.0 };
        assert_eq!([peaks.floor(200, 10), peaks.floor(200, 50)], [2.0, 5.0]);
    }
}
