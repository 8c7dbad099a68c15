//! Refuses a schedule whose code would be too large, before any of it is written.

use super::assignment::Assignment;
use super::domain::Loop;
use super::{Builder, MOST_EXPANDED};
use crate::Error;
use crate::arrange::{Arranged, Mode};

/// So many copies of a stage's code are in proportion to the kernel, however large that is.
const FREE_COPIES: i64 = 96;

/// The most operations in all the stages that have more copies.
const MOST_OPERATIONS: i64 = 1 << 16;

impl Builder<'_> {
    /// How many copies of its body a loop's code has. A short last tile has code for each length.
    pub(super) fn copies(&self, l: &Loop) -> i64 {
        let (most, is_fixed) = (l.limit().max(1), l.var.extent().as_constant().is_some());
        match l.mode {
            Mode::Unrolled if is_fixed => most,
            Mode::Unrolled => most.saturating_mul(most.saturating_add(1)) / 2,
            Mode::Vector => ((most - 1) / self.machine.lanes() as i64 + 1)
                .saturating_mul(if is_fixed { 1 } else { 2 }),
            Mode::Peeled => 3,
            Mode::Serial | Mode::Parallel | Mode::Threads | Mode::Matrix => 1,
        }
    }

    /// Counts the code of an assignment in `loops`, which are themselves copied `outside` times.
    pub(super) fn count_code(
        &mut self,
        arranged: &Arranged,
        assignment: &Assignment,
        loops: &[Loop],
        outside: i64,
    ) -> Result<(), Error> {
        let marks = || loops.iter().zip(arranged.nest().map(|l| l.marked_by));
        let is_long = |(l, _): &(&Loop, _)| l.mode.is_expanded() && l.limit() > MOST_EXPANDED;
        if let Some((long, step)) = marks().find(is_long) {
            let reason =
                format!("{} may have over {MOST_EXPANDED} iterations; split it first", long.var);
            return Err(self.arrangement.blame(step, reason));
        }
        let copies = |reducing: bool| {
            let around = loops.iter().filter(|l| reducing || !l.reduces);
            around.map(|l| self.copies(l)).fold(outside, i64::saturating_mul)
        };
        let (all, outer) = (copies(true), copies(false));
        if all > FREE_COPIES {
            let terms = assignment.reduction.as_ref().map_or(0, |(_, term)| term.cost());
            let count = all
                .saturating_mul(terms)
                .saturating_add(outer.saturating_mul(assignment.value.cost()));
            self.operations = self.operations.saturating_add(count);
        }
        if self.operations <= MOST_OPERATIONS {
            return Ok(());
        }
        let reason = format!(
            "{all} copies of {} bring the code to over {MOST_OPERATIONS} operations; unroll less",
            arranged.name
        );
        let worst = marks().filter(|(l, _)| self.copies(l) > 1).max_by_key(|(l, _)| self.copies(l));
        Err(self.refusal(arranged, worst.map(|(_, step)| step), reason))
    }

    /// An error in `step`, or else in the stage's last step.
    pub(super) fn refusal(
        &self,
        arranged: &Arranged,
        step: Option<usize>,
        reason: String,
    ) -> Error {
        match step.or(arranged.last_step) {
            Some(step) => self.arrangement.blame(step, reason),
            None => Error::about(&arranged.name, reason),
        }
    }
}
