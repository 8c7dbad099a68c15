//! Cuts a stage's outer loops into tasks for the threads.

use super::{Axis, Sketch, div_ceil, iterations};
use crate::Action;

/// Enough for a thread that was held up to have its tasks taken over.
const TASKS_PER_THREAD: i64 = 8;

/// The operations on single elements below which a task is not worth handing out.
pub const LEAST_TASK: i64 = 1 << 15;

/// The operations beyond which a longer task saves nothing more.
const MOST_TASK: i64 = 16 * LEAST_TASK;

/// The threads may stand idle for one part in so many of a loop.
const IDLE_SHARE: i64 = 16;

impl Sketch<'_> {
    /// Makes tasks of the outermost of `axes`, given the `work` of one innermost iteration, and
    /// returns the loops, outermost first.
    pub fn share(&mut self, mut axes: Vec<Axis>, work: i64) -> Vec<Axis> {
        let total = work.saturating_mul(iterations(&axes));
        let grain =
            (total / (TASKS_PER_THREAD * self.machine.threads as i64)).clamp(LEAST_TASK, MOST_TASK);
        let grain = self.choose("grain", grain, (10..22).map(|n| 1 << n));
        if total < 2 * grain.min(LEAST_TASK) && axes.iter().all(|axis| axis.fixed) {
            return axes;
        }
        let work_from = |depth: usize| work.saturating_mul(iterations(&axes[depth..]));
        let depth = (0..axes.len()).rfind(|&depth| work_from(depth) >= grain).unwrap_or(0);
        let Some(last) = axes.get(depth).cloned() else { return axes };
        let factor = div_ceil(grain, work_from(depth + 1));
        if factor > 1 {
            let length = if last.fixed { self.balanced(last.typical, factor) } else { factor };
            let (outer, inner) = self.split(&last, length);
            axes.splice(depth..=depth, [outer, inner]);
        }
        axes[..=depth].iter().for_each(|axis| self.mark(Action::Parallel, axis));
        axes
    }

    /// A block size of about `size` that cuts `extent` into equal shares for the threads.
    pub fn balanced(&self, extent: i64, size: i64) -> i64 {
        let threads = self.machine.threads as i64;
        let each = div_ceil(div_ceil(extent, size), threads);
        let length = |each: i64| div_ceil(extent, each * threads);
        // A short last block leaves its thread idle, which one block more or fewer may mend.
        let idle = |each: &i64| {
            let longest = length(*each) * div_ceil(div_ceil(extent, length(*each)), threads);
            (longest * threads - extent).max(extent / IDLE_SHARE)
        };
        let counts = [each, each + 1, (each - 1).max(1)];
        length(counts.into_iter().min_by_key(idle).unwrap_or(each))
    }
}
