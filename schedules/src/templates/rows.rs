//! Kernels whose stages all work on the same rows, such as normalisation, softmax and attention.
//! They go through a few rows at a time, so that what lies between the stages stays in cache.

use super::Block;
use super::sketch::{Axis, LEAST_TASK, Sketch, div_ceil, iterations};
use crate::Action;
use tensor_ir::{Index, Role};

/// Rows in a block come in multiples of this where contractions are among the stages.
const TILE_ROWS: i64 = 12;

/// Makes tasks and blocks of the last stage's rows, and leaves the sketch with the loops of one
/// block. Does nothing unless one of the `feeders` reduces along the rows.
pub fn block(sketch: &mut Sketch, feeders: &[usize]) -> Option<Block> {
    let kernel = sketch.kernel;
    let stages = || feeders.iter().map(|&n| &kernel.stages[n]);
    let last = kernel.stages.last()?;
    let internal = |buffer| kernel.buffer(buffer).role == Role::Internal;
    let reads: Vec<_> =
        last.loads().filter(|(buffer, _)| internal(*buffer)).map(|(_, index)| index).collect();
    let by_window = reads.iter().flat_map(|index| *index).any(|i| i.terms().len() > 1);
    if by_window || stages().all(|stage| stage.value.reduction().is_none()) {
        return None;
    }
    let is_row = |axis: &Axis| {
        !axis.reduces && reads.iter().all(|index| index.contains(&Index::from(&axis.var)))
    };
    let mut outer = sketch.select(is_row);
    let rows = outer.pop()?;
    let count = iterations(&outer) * rows.typical;
    let per_row = |total: i64| div_ceil(total, count).max(1);
    let bytes =
        per_row(stages().map(|stage| kernel.buffer(stage.buffer).elements().estimate() * 4).sum());
    let cost =
        |stage: &tensor_ir::Stage| stage.iterations().estimate().saturating_mul(stage.value.cost());
    let work = per_row(stages().chain([last]).map(cost).fold(0, i64::saturating_add));

    let machine = sketch.machine;
    let reuses = stages().chain([last]).any(|stage| stage.contraction().is_some());
    let across = sketch.store().is_contiguous(&rows);
    let size = match () {
        () if reuses => (machine.l1_bytes / bytes / TILE_ROWS).clamp(1, 4) * TILE_ROWS,
        () if across => 4 * sketch.lanes(),
        () => (LEAST_TASK / work).clamp(4, 64).min(div_ceil(machine.l1_bytes, bytes)),
    };
    let mut extents: Vec<_> = outer.iter().map(|axis| (axis.var.clone(), 1)).collect();
    extents.push((rows.var.clone(), size));
    let (mut blocks, block) = sketch.split(&rows, size);
    let mut serial = Vec::new();
    if reuses {
        // Each task packs the other factors again, so tasks are no smaller than the threads need.
        let pieces = div_ceil(2 * machine.threads as i64, iterations(&outer));
        let length = if pieces == 1 { 1 << 20 } else { div_ceil(blocks.typical, pieces) };
        let inner;
        (blocks, inner) = sketch.split(&blocks, length);
        serial.push(inner);
    }
    let pack_at = reuses.then(|| sketch.site(&blocks));
    outer.push(blocks);
    outer.iter().for_each(|axis| sketch.mark(Action::Parallel, axis));
    outer.extend(serial);

    let site = sketch.enter(&outer)?;
    sketch.axes.iter_mut().for_each(|axis| axis.partial = *axis == block);
    Some(Block { site, extents, pack_at })
}
