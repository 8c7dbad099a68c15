//! Stages with no reduction: elementwise work, copies and transposes, scans and scatters.

use super::Context;
use super::sketch::{Axis, Sketch, Usage, div_ceil, iterations};
use crate::Action;

/// The most iterations of an axis that is unrolled so that the guards on it fold away.
const MOST_CASES: i64 = 16;

/// The operations per element from which arithmetic outweighs gathering lanes one by one.
const HEAVY: i64 = 12;

/// The most operations per element whose code is repeated for several vectors.
const MOST_INTERLEAVED: i64 = 40;

/// The most lanes that go together along a row of unknown length.
const UNKNOWN_LANES: i64 = 32;

/// The most rows that a transpose works along at once. Their open lines stay in the first cache.
const RUN: i64 = 128;

/// The lanes in a cache line.
const LINE_LANES: i64 = 16;

/// The rows that scalar code works on side by side.
const JAMMED: i64 = 4;

/// The most vectors in a row that is written with no loop.
const MOST_VECTORS: i64 = 16;

/// The elements from which a scalar loop is worth unrolling.
const LONG_ROW: i64 = 256;

pub fn schedule(sketch: &mut Sketch, context: &Context) {
    let axes = Sketch::sorted(sketch.own(), &sketch.store().address);
    let mut axes = sketch.merge(axes);
    let Some(innermost) = axes.pop() else { return };
    let chooses_case = |axis: &Axis| {
        let alone = |condition: &&tensor_ir::Index| !condition.any_var(&mut |var| *var != axis.var);
        axis.var.extent().as_constant().is_some_and(|extent| extent <= MOST_CASES && !axis.partial)
            && sketch.conditions.iter().filter(alone).count() as i64 >= axis.typical - 1
    };
    let (mut inner, mut outer): (Vec<_>, Vec<_>) = axes.into_iter().partition(chooses_case);
    outer.extend(inner.drain(..inner.len().saturating_sub(2)));
    inner.iter().for_each(|axis| sketch.mark(Action::Unroll, axis));

    if sketch.weight < HEAVY * sketch.lookups_along(&innermost) {
        // Rows that look up the same positions go together, and check each only once.
        let alike = outer.iter().rposition(|axis| sketch.lookups_along(axis) == 0);
        inner.extend(alike.map(|position| jam(sketch, &mut outer, position)));
        outer.push(innermost);
        finish(sketch, context, outer, inner);
        return;
    }
    let is_light = sketch.weight < HEAVY && inner.is_empty();
    if is_light && let Some(position) = crossing(sketch, &outer, &innermost) {
        let across = outer.remove(position);
        let tile = transpose(sketch, &mut outer, across, innermost);
        finish(sketch, context, outer, tile);
        return;
    }
    // Vectors have no lanes of 64 bits.
    let is_wide = sketch.kernel.buffer(sketch.store().buffer).dtype.bits() > 32;
    let moving = || sketch.used(Usage::Epilogue).filter(|r| r.uses(&innermost));
    if is_light && moving().count() > 0 && !moving().any(|r| sketch.is_near(r, &innermost)) {
        outer.push(innermost);
    } else if is_light && is_wide && innermost.fixed && innermost.typical >= LONG_ROW {
        let last = outer.len();
        outer.push(innermost);
        inner.push(jam(sketch, &mut outer, last));
    } else {
        let vectors = sketch.choose("vectors", vectors(sketch, &innermost, is_light), [1, 2, 4, 8]);
        let width = (vectors * sketch.lanes()).max(narrowest_lanes(sketch));
        let (tiles, vector) = sketch.tile(&innermost, width, Action::Vectorize);
        outer.extend(tiles);
        inner.push(vector);
    }
    finish(sketch, context, outer, inner);
}

/// How many vectors along `innermost` make one iteration.
fn vectors(sketch: &Sketch, innermost: &Axis, is_light: bool) -> i64 {
    let all = div_ceil(innermost.typical, sketch.lanes());
    let is_guarded = sketch.conditions.iter().any(|condition| condition.mentions(&innermost.var));
    let shares_lookups = sketch.lookups_along(innermost) == 0
        && sketch.axes.iter().any(|axis| sketch.lookups_along(axis) > 0);
    // Neighbouring vectors share their constants and overlap their latencies, which is worth the code
    // in a long row.
    let interleaves = sketch.weight < MOST_INTERLEAVED && all >= 8;
    if !innermost.fixed {
        let is_worthwhile = interleaves && !is_light && !is_guarded;
        if is_worthwhile { (UNKNOWN_LANES / sketch.lanes()).min(4) } else { 1 }
    } else if is_light && is_guarded && all <= MOST_VECTORS {
        // In a whole row, the guards fold away.
        all
    } else if is_light || shares_lookups || interleaves {
        4
    } else {
        1
    }
}

/// The lanes of a vector that can hold the elements of every access.
pub fn narrowest_lanes(sketch: &Sketch) -> i64 {
    let dtypes = sketch.references.iter().map(|r| sketch.kernel.buffer(r.buffer).dtype);
    dtypes.map(|dtype| sketch.machine.lanes_of(dtype) as i64).min().unwrap_or(1)
}

/// Takes a few iterations of one of the `outer` axes, to be unrolled inside the others.
fn jam(sketch: &mut Sketch, outer: &mut Vec<Axis>, position: usize) -> Axis {
    let (tiles, rows) = sketch.tile(&outer[position], JAMMED, Action::Unroll);
    outer.splice(position..=position, tiles);
    rows
}

/// Which of the `outer` axes is better in lanes than the `innermost`, along which stores run.
fn crossing(sketch: &Sketch, outer: &[Axis], innermost: &Axis) -> Option<usize> {
    let (lanes, loads) = (sketch.lanes(), || sketch.used(Usage::Epilogue));
    let few = (lanes / 4).max(2);
    let suits = |axis: &Axis| {
        axis.typical >= few && sketch.lookups_along(axis) == 0 && loads().any(|r| r.uses(axis))
    };
    let is_near = |axis: &Axis| loads().all(|r| sketch.is_near(r, axis));
    let is_short = innermost.fixed && innermost.typical <= few;
    if is_short && outer.last().is_some_and(|axis| suits(axis) && is_near(axis)) {
        return Some(outer.len() - 1);
    }
    let is_contiguous = |axis: &Axis| loads().all(|r| !r.uses(axis) || r.is_contiguous(axis));
    outer
        .iter()
        .rposition(|axis| suits(axis) && is_contiguous(axis))
        .filter(|_| !is_near(innermost))
}

/// Adds to `outer` the loops over square tiles, which are read `across` and written `along`, and
/// returns the loops of one tile, or of a run of them.
fn transpose(
    sketch: &mut Sketch,
    outer: &mut Vec<Axis>,
    across: Axis,
    mut along: Axis,
) -> Vec<Axis> {
    let lanes = sketch.lanes();
    // A short axis that a division has split off goes back, or the stores would be as short.
    let address = sketch.store().address.clone();
    let is_short = along.typical < (lanes / 2).max(3) && along.fixed && !along.partial;
    let continues =
        |next: &mut Axis| address.stride(&next.var).as_ref() == Some(along.var.extent());
    if let Some(next) = outer.pop_if(|next| is_short && continues(next)) {
        along = sketch.fuse(&next, &along);
    }
    let mut axes = [(across, Action::Vectorize as fn(_) -> _), (along, Action::Unroll)];
    // Where a vector is only part of a cache line, a tile's neighbour must follow it along the reads.
    let is_narrow = lanes < LINE_LANES;
    let reads_on = sketch.flag("reads_on", is_narrow || axes[1].0.typical > axes[0].0.typical);
    let run = sketch.choose("run", if is_narrow { 4 * RUN } else { RUN }, (4..11).map(|n| 1 << n));
    let (inner, _) = &mut axes[usize::from(!reads_on)];
    let is_cut = inner.typical > run;
    if is_cut {
        let blocks;
        (blocks, *inner) = sketch.split(inner, run);
        outer.push(blocks);
    }
    let [(mut first, vector), (mut second, unrolled)] =
        axes.map(|(axis, action)| sketch.tile(&axis, lanes, action));
    if reads_on {
        std::mem::swap(&mut first, &mut second);
    }
    // The last run may be short, and a loop whose extent varies cannot make tasks.
    let along_run = second.take_if(|_| is_cut);
    outer.extend(first.into_iter().chain(second));
    along_run.into_iter().chain([unrolled, vector]).collect()
}

/// Orders the loops as `outer` then `inner`, with tasks made of the former if that is wanted. Returns
/// what has become of them.
pub fn finish(
    sketch: &mut Sketch,
    context: &Context,
    mut outer: Vec<Axis>,
    inner: Vec<Axis>,
) -> Vec<Axis> {
    if context.shares {
        outer = sketch.share(outer, sketch.weight.saturating_mul(iterations(&inner)));
    }
    sketch.reorder(&[&outer[..], &inner].concat());
    outer
}

/// A scan or a scatter: independent axes run in parallel if outermost, and in lanes if innermost.
pub fn ordered(sketch: &mut Sketch, is_independent: impl Fn(&Axis) -> bool) {
    if !sketch.reduced().is_empty() {
        return;
    }
    let mut inner = sketch.own();
    let mut outer: Vec<_> =
        inner.drain(..inner.iter().take_while(|axis| is_independent(axis)).count()).collect();
    let contiguous =
        |axis: &Axis| sketch.references.iter().all(|r| !r.uses(axis) || r.is_contiguous(axis));
    if let Some(innermost) = inner.pop_if(|axis| is_independent(axis) && contiguous(axis)) {
        let width = sketch.lanes() * if innermost.fixed { 4 } else { 1 };
        let (tiles, vector) = sketch.tile(&innermost, width, Action::Vectorize);
        inner.extend(tiles.into_iter().chain([vector]));
    } else if !outer.is_empty() && inner.last().is_some_and(|axis| !is_independent(axis)) {
        // Each step waits for the one before it, but not for those of other rows.
        let last = outer.len() - 1;
        inner.push(jam(sketch, &mut outer, last));
    }
    finish(sketch, &Context { shares: true, ..Context::default() }, outer, inner);
}
