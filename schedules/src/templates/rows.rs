//! Kernels whose stages all work on the same rows, such as normalisation, softmax and attention.
//! They go through a few rows at a time, so that what lies between the stages stays in cache.

use super::Block;
use super::contraction::Right;
use super::sketch::{Axis, LEAST_TASK, Sketch, div_ceil, iterations};
use crate::Action;
use tensor_ir::{Index, Role, Stage};

/// Rows in a block come in multiples of this where contractions are among the stages.
const TILE_ROWS: i64 = 12;

/// The most tiles of rows in a block.
const MOST_TILES: i64 = 4;

/// The vectors in a block whose rows lie side by side in lanes.
const VECTORS_ACROSS: i64 = 4;

/// The least and the most rows in any other block, if the cache holds them.
const LEAST_ROWS: i64 = 4;
const MOST_ROWS: i64 = 64;

/// So many blocks that a task of this length takes them all.
const ALL_BLOCKS: i64 = 1 << 20;

/// Makes tasks and blocks of the last stage's rows, and leaves the sketch with the loops of one
/// block. Does nothing unless one of the `feeders` reduces along the rows.
pub fn block(sketch: &mut Sketch, feeders: &[usize]) -> Option<Block> {
    let feeders: Vec<_> = feeders.iter().map(|&n| &sketch.kernel.stages[n]).collect();
    let has_own_blocks = sketch.stage.reuses() && sketch.right == Right::Weights;
    if has_own_blocks || !feeders.iter().any(|stage| stage.reduces()) {
        return None;
    }
    let mut outer = row_axes(sketch)?;
    let rows = outer.pop()?;
    let stages = [&feeders[..], &[sketch.stage]].concat();
    let reuses = stages.iter().any(|stage| stage.reuses());
    let per_row = |total: i64| div_ceil(total, iterations(&outer) * rows.typical).max(1);
    let stored = |stage: &&Stage| sketch.kernel.buffer(stage.buffer).elements().estimate() * 4;
    let bytes = per_row(feeders.iter().map(stored).sum());

    let machine = sketch.machine;
    let size = if reuses {
        (machine.l1_bytes / bytes / TILE_ROWS).clamp(1, MOST_TILES) * TILE_ROWS
    } else if sketch.store().is_contiguous(&rows) {
        VECTORS_ACROSS * sketch.lanes()
    } else {
        let worthwhile = (LEAST_TASK / per_row(work(&stages))).clamp(LEAST_ROWS, MOST_ROWS);
        worthwhile.min(div_ceil(machine.l1_bytes, bytes))
    };
    // The other stages go by this, and must not pack a factor for rows that do not exist.
    let size = if rows.fixed { size.min(rows.typical) } else { size };
    let size = sketch.size("block", size, rows.typical);
    let mut extents: Vec<_> = outer.iter().map(|axis| (axis.var.clone(), 1)).collect();
    extents.push((rows.var.clone(), size));
    let (mut blocks, block) = sketch.split(&rows, size);
    let mut serial = Vec::new();
    if reuses {
        // Each task packs the other factors again, so tasks are no smaller than the threads need.
        let pieces = div_ceil(2 * machine.threads as i64, iterations(&outer));
        let length = if pieces == 1 { ALL_BLOCKS } else { div_ceil(blocks.typical, pieces) };
        let inner;
        (blocks, inner) = sketch.split(&blocks, length);
        serial.push(inner);
    }
    let pack_at = reuses.then(|| sketch.site(&blocks));
    outer.push(blocks);
    outer.iter().for_each(|axis| sketch.mark(Action::Parallel, axis));
    outer.extend(serial);

    let site = sketch.enter(&outer)?;
    if sketch.stage.reach.is_some() && !(rows.fixed && rows.typical == 1) {
        sketch.push(Action::Shorten(site.name.clone()));
    }
    sketch.axes.iter_mut().for_each(|axis| axis.partial = *axis == block);
    Some(Block { site, extents, pack_at })
}

/// The axes that index every read of another stage directly, unless those reads are windows.
fn row_axes(sketch: &Sketch) -> Option<Vec<Axis>> {
    let internal = |buffer| sketch.kernel.buffer(buffer).role == Role::Internal;
    let reads = sketch.stage.loads().filter(|(buffer, _)| internal(*buffer));
    let reads: Vec<_> = reads.map(|(_, index)| index).collect();
    let by_window = reads.iter().flat_map(|index| *index).any(|i| i.terms().len() > 1);
    let is_row = |axis: &Axis| {
        !axis.reduces && reads.iter().all(|index| index.contains(&Index::from(&axis.var)))
    };
    (!by_window).then(|| sketch.select(is_row))
}

/// About how many operations the stages take in all.
fn work(stages: &[&Stage]) -> i64 {
    let cost = |stage: &&Stage| stage.iterations().estimate().saturating_mul(stage.value.cost());
    stages.iter().map(cost).fold(0, i64::saturating_add)
}
