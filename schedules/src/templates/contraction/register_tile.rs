//! The cost model of a contraction's innermost tile: rows by vectors of accumulators.

use crate::templates::sketch::{Axis, Sketch, div_ceil};
use itertools::Itertools;
use tensor_ir::{Expr, Isa, Kind};

#[derive(Clone, Copy)]
pub struct Tile {
    pub rows: i64,
    pub vectors: i64,
    /// For all the rows and columns.
    pub cycles: f64,
}

/// Cycles from one multiply-add to the next on the same accumulator.
const LATENCY: f64 = 4.0;

/// The elements that the second-level cache keeps up in each cycle.
const L2_LANES_PER_CYCLE: f64 = 6.4;

/// Cycles to enter and leave a tile.
const OVERHEAD: f64 = 25.0;

/// Rows whose number is unknown need code for every shorter tile.
const MOST_UNKNOWN_ROWS: i64 = 6;

/// Rows at unknown distances need a base register each.
const MOST_SCATTERED_ROWS: i64 = 8;

/// Cycles for one step of the reduction: two multiply-adds and two loads start in each, and the
/// panel comes from the second-level cache.
fn step_cycles(rows: i64, vectors: i64, lanes: i64) -> f64 {
    let (rows, vectors) = (rows as f64, vectors as f64);
    let bound = [
        rows * vectors / 2.0,
        (rows + vectors) / 2.0,
        vectors * lanes as f64 / L2_LANES_PER_CYCLE,
        LATENCY,
    ]
    .into_iter()
    .fold(0.0, f64::max);
    bound + (rows + vectors + 2.0) / 16.0
}

/// The sizes of the tiles that cover `extent`, with how many there are of each.
fn cover(extent: i64, size: i64) -> impl Iterator<Item = (i64, i64)> + Clone {
    [(size, extent / size), (extent % size, 1)].into_iter().filter(|&(size, _)| size > 0)
}

/// The registers that are left once the instructions of a step have those that they need.
fn free_registers(sketch: &Sketch, columns: &Axis) -> i64 {
    let machine = sketch.machine;
    let is_dot =
        |node: &&Expr| matches!(node.kind(), Kind::Binary(op, ..) if op.fields().is_some());
    let product = !machine.vnni && sketch.stage.value.nodes().iter().any(is_dot);
    let mask = machine.isa == Isa::Avx2 && columns.fixed && columns.typical % sketch.lanes() != 0;
    machine.registers() as i64 - i64::from(product) - i64::from(mask)
}

/// The fastest tile for `rows` by `columns` results, each a sum of `depth` products, whose panels
/// are shared among `sharers` threads.
pub fn best(
    sketch: &Sketch,
    rows: Option<&Axis>,
    scattered: bool,
    columns: &Axis,
    depth: i64,
    sharers: i64,
) -> Tile {
    let (height, most_rows) = match rows {
        None => (1, 1),
        Some(rows) if !rows.fixed => (rows.typical.max(4 * MOST_UNKNOWN_ROWS), MOST_UNKNOWN_ROWS),
        Some(rows) => {
            (rows.typical, rows.typical.min(if scattered { MOST_SCATTERED_ROWS } else { 14 }))
        }
    };
    let width = div_ceil(columns.typical, sketch.lanes());
    let most_vectors = if columns.fixed { width.min(8) } else { 4 };
    let registers = free_registers(sketch, columns);
    let fits = |&(rows, vectors): &(i64, i64)| (rows + 1) * vectors < registers;
    let tiles =
        (1..=most_rows).cartesian_product(1..=most_vectors).filter(fits).map(|(rows, vectors)| {
            let tiles = cover(height, rows).cartesian_product(cover(width, vectors));
            let cycles = tiles.map(|((rows, down), (vectors, across))| {
                let setup = OVERHEAD + if scattered { 4.0 * rows as f64 } else { 0.0 };
                (down as f64 * across as f64)
                    * (depth as f64 * step_cycles(rows, vectors, sketch.lanes()) + setup)
            });
            // The threads that share the panels all take as long as the one that has the most.
            let longest = (div_ceil(div_ceil(width, vectors), sharers) * vectors).min(width);
            let waiting =
                if width >= 2 * sharers { (longest * sharers) as f64 / width as f64 } else { 1.0 };
            Tile {
                rows,
                vectors,
                cycles: cycles.sum::<f64>() * if sharers > 1 { waiting } else { 1.0 },
            }
        });
    tiles.min_by(|a, b| a.cycles.total_cmp(&b.cycles)).expect("one accumulator fits")
}
