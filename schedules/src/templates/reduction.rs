//! Reductions that reuse no operand: sums and extremes of rows or columns, and dot products.

use super::sketch::{Axis, Sketch, div_ceil, iterations};
use super::{Context, map};
use crate::Action;

/// Independent accumulators, to hide the latency of adding to each.
const VECTORS: i64 = 4;

pub fn schedule(sketch: &mut Sketch, context: &Context) {
    let size = |buffer| sketch.kernel.buffer(buffer).elements().estimate();
    let largest = sketch.terms().max_by_key(|reference| size(reference.buffer));
    let address = largest.unwrap_or(sketch.store()).address.clone();
    let mut outer = Sketch::sorted(sketch.own(), &address);
    // Lanes that share their lookups make each only once.
    outer.sort_by_key(|axis| sketch.lookups_along(axis) == 0);
    let mut outer = sketch.merge(outer);
    let mut inner = sketch.merge(Sketch::sorted(sketch.reduced(), &address));

    let lanes = sketch.lanes();
    let contiguous = |axis: &Axis| {
        sketch.terms().all(|r| !r.uses(axis) || r.is_contiguous(axis) || sketch.is_packed(r))
    };
    let near = |axis: &Axis| sketch.terms().all(|r| sketch.is_near(r, axis) || sketch.is_packed(r));
    let worthwhile = |axis: &Axis| axis.typical >= lanes / 2;
    if let Some(row) = inner.pop_if(|axis| contiguous(axis) && worthwhile(axis)) {
        let vectors = if row.fixed && row.typical >= 2 * VECTORS * lanes { VECTORS } else { 2 };
        let vectors = sketch.choose("vectors", vectors, [1, 2, 4, 8]);
        let (tiles, vector) = sketch.tile(&row, vectors * lanes, Action::Vectorize);
        inner.extend(tiles.into_iter().chain([vector]));
        // Results that read the same row follow one another.
        outer.sort_by_key(|axis| !address.mentions(&axis.var));
    } else if let Some(columns) =
        outer.pop_if(|axis| near(axis) || worthwhile(axis) && sketch.weight > lanes)
    {
        // A few long tiles that the threads cannot share evenly would leave one of them idle.
        let tiles = iterations(&outer).saturating_mul(div_ceil(columns.typical, VECTORS * lanes));
        let threads = if context.shares { sketch.machine.threads as i64 } else { 1 };
        let is_uneven = threads < tiles && tiles < 2 * threads;
        let vectors = sketch.choose("vectors", if is_uneven { 2 } else { VECTORS }, [1, 2, 4, 8]);
        let (tiles, vector) = sketch.tile(&columns, vectors * lanes, Action::Vectorize);
        outer.extend(tiles);
        inner.push(vector);
    }
    if sketch.terms().any(|r| {
        sketch.is_packed(r)
            && inner.last().is_some_and(|axis| r.uses(axis) && !r.is_contiguous(axis))
    }) {
        sketch.push(Action::Pack(crate::Side::Right, None));
    }
    map::finish(sketch, context, outer, inner);
}
