//! Fetching the next panel of a packed factor during this one.
//!
//! The loops between the one that is fetched ahead and the reduction pass over one panel many
//! times. Each pass fetches the next share of the following panel. A single pass has no time to
//! spare for that. It fetches a little way ahead of itself if widening keeps it too busy to run ahead
//! unaided, and else would only get in the processor's own way.

use super::assignment::Assignment;
use super::domain::Loop;
use super::{Builder, Nest};
use crate::Side;
use tensor_ir::{Index, Var};

const CACHE_LINE: usize = 64;

/// How many bytes ahead a single pass fetches: about those that are on their way from memory at once.
const NEAR: usize = 2048;

impl Builder<'_> {
    /// The prefetches of a stage, and the depth of the loop that they go in.
    pub(super) fn prefetches(
        &self,
        position: usize,
        assignment: &Assignment,
    ) -> Option<(usize, Vec<Nest>)> {
        let (ahead, rate) = self.arrangement.stages[position].prefetch?;
        let loops = &self.program.domains[&position].loops;
        let innermost =
            loops.iter().rposition(|l| !l.mode.is_expanded()).filter(|&depth| depth > ahead)?;
        let factors = assignment.factors(Side::Right)?;
        let (buffer, index) = factors[0].as_load()?;
        let (serial, tile) = loops[ahead + 1..].split_at(innermost - ahead);
        let address = self.address(buffer, index);
        let lanes = tile.iter().filter(|l| address.mentions(&l.var)).map(|l| &l.most);
        let width = lanes.product::<Index>() * factors.len() as i64;
        let size = self.program.buffers[buffer.0].buffer.elements();
        let [line, near] = [CACHE_LINE, NEAR].map(|bytes| bytes / self.dtype(buffer).size());
        let near = (self.dtype(buffer).size() < 4).then_some(near as i64);
        let (first, length) = share(&address, &size, serial, tile, width, (rate, near));
        let offsets = (0..length.numeric_range().1).step_by(line);
        Some((innermost, offsets.map(|offset| Nest::Prefetch(buffer, &first + offset)).collect()))
    }
}

/// Where the elements start that one iteration of the `serial` loops fetches, and how many there
/// are. Those loops and the `tile` inside them read one panel at `address`, `width` at a step,
/// in a buffer of this `size`. An iteration fetches `rate` elements at most, and a single pass
/// keeps `near` so many ahead, or fetches nothing.
fn share(
    address: &Index,
    size: &Index,
    serial: &[Loop],
    tile: &[Loop],
    width: Index,
    (rate, near): (i64, Option<i64>),
) -> (Index, Index) {
    let reads = |l: &&Loop| address.mentions(&l.var);
    let (reading, passing): (Vec<_>, Vec<_>) = serial.iter().partition(reads);
    let steps: Index = reading.iter().map(|l| &l.most).product();

    let is_settled = |l: &Loop| !serial.iter().any(|other| l.var.extent().mentions(&other.var));
    let passes: Index =
        passing.iter().map(|l| if is_settled(l) { l.var.extent() } else { &l.most }).product();
    let length = width.div_ceil(&passes).lesser(rate);

    let is_inside = |var: &Var| serial.iter().chain(tile).any(|l| l.var == *var);
    let panel = address.substitute(&|var| is_inside(var).then(|| 0.into()));
    let are_several = (passes - 1).greater(0).lesser(1);
    let next_panel = &steps * width;
    let ahead =
        panel + near.map_or(next_panel.clone(), |near| (next_panel - near) * &are_several + near);
    // Beyond the buffer there may be no page, and then each prefetch walks the page tables in vain.
    let per_pass = steps * &length;
    let start = (ahead + iteration(&passing) * &per_pass).lesser(size - per_pass);
    let first = start + iteration(&reading) * &length;
    (if near.is_some() { first } else { first * are_several }, length)
}

/// The counters of nested loops as one number.
fn iteration(loops: &[&Loop]) -> Index {
    loops.iter().fold(Index::from(0), |sum, l| sum * &l.most + &l.var)
}
