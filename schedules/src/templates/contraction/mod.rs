//! Sums of products in which each factor is reused: matrix products and convolutions.
//!
//! Columns, which only the right factor depends on, lie in lanes, and that factor is packed into
//! panels. Rows, which only the left one depends on, are unrolled, and its elements are broadcast.

mod loops;
mod register_tile;
mod sharing;

use super::sketch::{Axis, Sketch, Usage, div_ceil, iterations};
use super::{Block, Context};
use crate::{Action, Side, SizeRange, Step, Variant};
use loops::{Loops, exclusive};
use sharing::{LEAST_PRODUCTS, ROWS_TO_WIDEN, RowBlocks, Sharing};
use tensor_ir::{DType, Index, Kernel, Machine, Role, Stage, Var};

/// The rows from which a packed copy of activations pays for itself.
const ROWS_TO_PACK: i64 = 12;

/// With fewer rows or columns than this, a factor is hardly reused.
const LEAST_REUSE: i64 = 4;

/// The most codes in a word.
const MOST_CODES: i64 = 16;

/// The most cache lines that are fetched ahead for each product in a step of the reduction.
const MOST_PREFETCHES: i64 = 2;
const LINE_BYTES: i64 = 64;

/// The rows for each lane beside which it takes little time to read weights once with no prefetching.
const ROWS_TO_HIDE_MISSES: i64 = 16;

/// What a right factor is made of, which decides when it is packed.
#[derive(Clone, Copy, PartialEq)]
pub enum Right {
    /// Packed at compile time.
    Weights,
    /// Constant integers that stand for floats. They are widened in each run, and so stay small.
    Codes,
    Activations,
}

pub fn right(kernel: &Kernel, stage: &Stage) -> Right {
    let Some([_, factors]) = stage.sides() else { return Right::Activations };
    let sources =
        || factors.iter().flat_map(|factor| factor.loads()).map(|(id, _)| kernel.buffer(id));
    if sources().any(|source| source.role != Role::Constant) {
        Right::Activations
    } else if factors[0].dtype().is_float() && sources().any(|source| source.dtype == DType::I32) {
        Right::Codes
    } else {
        Right::Weights
    }
}

/// Whether there are columns, and dot products along the reduction would not do better.
pub fn fits(sketch: &Sketch) -> bool {
    let Some(columns) = exclusive(sketch, Side::Right).pop() else { return false };
    let along = |axis: &Axis| {
        axis.typical >= sketch.lanes() && sketch.terms().all(|r| r.is_contiguous(axis))
    };
    let few_rows = iterations(&exclusive(sketch, Side::Left)) < LEAST_REUSE
        && sketch.right == Right::Activations;
    !((columns.typical < LEAST_REUSE || few_rows) && sketch.reduced().iter().any(along))
}

/// A size that counts the rows of a contraction, if a single row is worth a schedule of its own. It
/// wastes a packing that is done in every run. And it needs wider panels of weights to hide the latency
/// of its sums, which is worth a second copy if it is the usual case and they stay in cache.
pub fn single_row_size(kernel: &Kernel, machine: &Machine) -> Option<Var> {
    let contractions = || kernel.stages.iter().filter(|stage| stage.reuses());
    let size = row_size(contractions().next()?)?;
    let suits = |stage: &Stage| {
        let weights = stage.iterations().estimate().saturating_mul(4);
        right(kernel, stage) != Right::Weights
            || Index::from(&size).estimate() == 1 && weights <= machine.l2_bytes * 2
    };
    contractions().all(suits).then_some(size)
}

fn row_size(stage: &Stage) -> Option<Var> {
    let factor = stage.sides()?[1][0];
    let (columns, rows): (Vec<_>, Vec<_>) = stage.axes.iter().partition(|a| factor.mentions(a));
    let size = rows.last()?.extent().as_var()?;
    columns.iter().all(|axis| axis.extent().as_var() != Some(size)).then(|| size.clone())
}

pub fn schedule(sketch: &mut Sketch, context: &Context) -> Option<Block> {
    let original = sketch.own();
    let mut loops = Loops::of(sketch, context.is_fed());
    let sharing = Sharing::of(sketch, &loops, context);
    let (height, work) = (iterations(&loops.rows), iterations(&sketch.axes));

    let width = sharing.tile.vectors * sketch.lanes();
    let (panels, lanes) = sketch.tile(&loops.columns, width, Action::Vectorize);
    let panels = Vec::from_iter(panels);
    let blocks = if context.shares {
        sharing.take_blocks(sketch, &mut loops, iterations(&panels))
    } else {
        RowBlocks::default()
    };
    let mut tile = Vec::from_iter(loops.unroll_rows(sketch, sharing.tile, sharing.wraps));
    tile.push(lanes.clone());
    let [slabs, strips] = [sharing.slab, sharing.strip]
        .map(|size| size.map(|size| loops.take_slabs(sketch, size)).unwrap_or_default());

    let outer = if sharing.by_rows || sharing.hosts {
        [&loops.batch[..], &blocks.loops, &panels].concat()
    } else {
        [&loops.batch[..], &panels, &blocks.loops].concat()
    };
    let tasks = &outer[..outer.len() - if sharing.hosts { panels.len() } else { 0 }];
    if context.shares && (work > LEAST_PRODUCTS || tasks.iter().any(|axis| !axis.fixed)) {
        tasks.iter().for_each(|axis| sketch.mark(Action::Parallel, axis));
        let among = sketch.machine.threads as i64;
        let may_be_few = iterations(tasks) < among || tasks.iter().any(|axis| !axis.fixed);
        for axis in outer[tasks.len()..].iter().filter(|_| may_be_few && among > 1) {
            sketch.push(Action::Spread { name: axis.var.to_string(), among });
        }
    }
    // In a task that has all the panels, one slab of the left factor serves them all from cache.
    let (before, after) = outer.split_at(tasks.len());
    sketch.reorder(&[before, &slabs, after, &strips, &loops.rows, &loops.depth, &tile].concat());

    let in_lanes = sketch.used(Usage::Factor(Side::Right)).all(|r| r.is_contiguous(&lanes));
    let site = |axis: Option<&Axis>| axis.map(|axis| sketch.site(axis));
    let (task, slab) = (site(tasks.last()), site(slabs.last().or(outer.last())));
    match sharing.right {
        Right::Weights => {
            let piece = site([before, &slabs, after, &strips].concat().last());
            let pieces =
                if after.is_empty() { [panels, slabs, strips] } else { [slabs, panels, strips] };
            pack_weights(sketch, &sharing, &loops, &pieces.concat());
            if piece.is_some() && sharing.widens {
                sketch.push(Action::Pack(Side::Right, piece));
            }
        }
        // With one tile of rows each weight is used once, and is widened in registers.
        Right::Codes if height <= sharing.tile.rows || slab.is_none() => {
            let codes = loops.depth.last().filter(|axis| axis.fixed && axis.typical <= MOST_CODES);
            codes.into_iter().for_each(|axis| sketch.mark(Action::Unroll, axis));
        }
        Right::Codes => sketch.push(Action::Pack(Side::Right, slab)),
        Right::Activations if in_lanes && !sketch.flag("pack", height >= ROWS_TO_PACK) => {}
        Right::Activations => {
            sketch.push(Action::Pack(Side::Right, context.pack_at.clone().or(task)))
        }
    }

    if sharing.hosts { block(sketch, &original, tasks, blocks) } else { None }
}

/// One of the `blocks` of rows as a place for other stages, in terms of the `original` axes.
fn block(sketch: &Sketch, original: &[Axis], tasks: &[Axis], blocks: RowBlocks) -> Option<Block> {
    let (last, (cut, length)) = blocks.loops.last().zip(blocks.cut)?;
    let (outermost, run) = cut.merged_from.unwrap_or((cut.var, 1));
    let covered = |axis: &Axis| {
        if axis.var == outermost {
            Some(div_ceil(length + run - 1, run))
        } else {
            tasks.contains(axis).then_some(1)
        }
    };
    let extents = original.iter().filter_map(|axis| Some((axis.var.clone(), covered(axis)?)));
    Some(Block { site: sketch.site(last), extents: extents.collect(), pack_at: None })
}

/// The same `steps` with no widened copy of weights, for when a size leaves too few rows for one.
pub fn unwidened(kernel: &Kernel, steps: &[Step]) -> Option<Variant> {
    let is_whole = |step: &&Step| step.action == Action::Pack(Side::Right, None);
    let stage = &steps.iter().find(is_whole)?.stage;
    let is_copy = |step: &Step| {
        step.stage == *stage && matches!(step.action, Action::Pack(Side::Right, Some(_)))
    };
    let mut steps = steps.to_vec();
    steps.remove(steps.iter().position(is_copy)?);
    let size = kernel.stages.iter().filter(|stage| stage.reuses()).find_map(row_size)?;
    let few = SizeRange { size: size.name().into(), least: 0, most: ROWS_TO_WIDEN - 1 };
    Some(Variant { ranges: vec![few], steps })
}

/// Packs constant weights, and fetches them one of the `pieces` ahead unless they are few, stay in
/// cache for many rows, or are just read straight through.
fn pack_weights(sketch: &mut Sketch, sharing: &Sharing, loops: &Loops, pieces: &[Axis]) {
    sketch.push(Action::Pack(Side::Right, None));
    let bytes = sharing.right_bytes.saturating_mul(iterations(&loops.batch));
    let (l2, threads) = (sketch.machine.l2_bytes, sketch.machine.threads as i64);
    let rows = sketch.stage.iterations().estimate() / (bytes / sharing.element).max(1);
    let stay = bytes <= l2 / 2 && rows >= threads * ROWS_TO_HIDE_MISSES * sketch.lanes();
    let is_once = sharing.element == 4 && loops.rows.is_empty();
    let are_many = bytes > l2 / 16 && !stay && !is_once;
    let ahead = loops.batch.iter().chain(pieces).rfind(|axis| axis.typical > 1);
    if let Some(ahead) = ahead.filter(|_| sketch.flag("prefetch", are_many)) {
        // Each line takes an instruction in every step, and two passes can share what a step reads. A single
        // pass over 16-bit weights needs as many.
        let width = sharing.tile.vectors * sketch.lanes();
        let lines = div_ceil(width, 2 * LINE_BYTES / 4).min(MOST_PREFETCHES);
        let rate = lines * LINE_BYTES * sharing.products / sharing.element;
        let rate = sketch.choose("rate", rate, [rate / 3, rate / 2, 2 * rate]);
        sketch.push(Action::Prefetch { name: ahead.var.to_string(), rate });
    }
}
