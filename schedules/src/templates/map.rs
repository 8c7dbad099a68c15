//! Stages with no reduction: elementwise work, copies and transposes, scans and scatters.

use super::Context;
use super::sketch::{Axis, Sketch, Usage, iterations};
use crate::Action;

/// The most iterations of an axis that is unrolled so that the guards on it fold away.
const MOST_CASES: i64 = 8;

/// The operations per element from which arithmetic outweighs gathering lanes one by one.
const HEAVY: i64 = 12;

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

    let strided =
        sketch.used(Usage::Epilogue).find(|r| r.uses(&innermost) && !r.is_contiguous(&innermost));
    let across =
        strided.map(|reference| outer.iter().position(|axis| reference.is_contiguous(axis)));
    let lanes = sketch.lanes();
    match across {
        // A transpose goes by square tiles, so that each cache line is used whole on both sides.
        Some(Some(position)) if sketch.weight < HEAVY && inner.is_empty() => {
            let (row_tiles, rows) = sketch.split(&outer[position], 16);
            let (column_tiles, columns) = sketch.split(&innermost, 64);
            outer[position] = row_tiles;
            outer.push(column_tiles);
            inner = vec![rows, columns];
        }
        Some(_) if sketch.weight < HEAVY && inner.is_empty() => outer.push(innermost),
        _ => {
            let vectors =
                if sketch.weight < HEAVY && inner.is_empty() && innermost.fixed { 4 } else { 1 };
            let (tiles, vector) = sketch.tile(&innermost, vectors * lanes, Action::Vectorize);
            outer.extend(tiles);
            inner.push(vector);
        }
    }
    finish(sketch, context, outer, inner);
}

/// Orders the loops as `outer` then `inner`, with tasks made of the former if that is wanted.
pub fn finish(sketch: &mut Sketch, context: &Context, mut outer: Vec<Axis>, inner: Vec<Axis>) {
    if context.shares {
        outer = sketch.share(outer, sketch.weight.saturating_mul(iterations(&inner)));
    }
    sketch.reorder(&[outer, inner].concat());
}

/// A scan or a scatter: independent axes run in parallel if outermost, and in lanes if innermost.
pub fn ordered(sketch: &mut Sketch, is_independent: impl Fn(&Axis) -> bool) {
    if !sketch.reduced().is_empty() {
        return;
    }
    let mut inner = sketch.own();
    let outer =
        inner.drain(..inner.iter().take_while(|axis| is_independent(axis)).count()).collect();
    let contiguous =
        |axis: &Axis| sketch.references.iter().all(|r| !r.uses(axis) || r.is_contiguous(axis));
    if let Some(innermost) = inner.pop_if(|axis| is_independent(axis) && contiguous(axis)) {
        let (tiles, vector) = sketch.tile(&innermost, sketch.lanes(), Action::Vectorize);
        inner.extend(tiles.into_iter().chain([vector]));
    }
    finish(sketch, &Context { shares: true, ..Context::default() }, outer, inner);
}
