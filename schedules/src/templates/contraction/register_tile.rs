//! The cost model of a contraction's innermost tile: rows by vectors of accumulators.

use super::Right;
use crate::templates::sketch::{Axis, Sketch, div_ceil};
use itertools::Itertools;
use tensor_ir::{DType, Expr, Kind};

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

/// Further cycles to find each row of a tile whose rows lie at unknown distances.
const SCATTERED_OVERHEAD: f64 = 4.0;

/// The most rows and vectors that are tried.
const MOST_ROWS: i64 = 14;
const MOST_VECTORS: i64 = 8;

/// Columns whose number is unknown need code for every narrower tile.
const MOST_UNKNOWN_VECTORS: i64 = 4;

/// Rows whose number is unknown need code for every shorter tile.
const MOST_UNKNOWN_ROWS: i64 = 6;

/// Rows at unknown distances need a base register each.
const MOST_SCATTERED_ROWS: i64 = 8;

/// Cycles for one step of the reduction: two multiply-adds and two loads start in each, and the
/// panel comes from the second-level cache. A crossed step has three loads for two multiplies.
fn step_cycles(rows: i64, vectors: i64, lanes: i64, is_crossed: bool) -> f64 {
    let (rows, vectors) = (rows as f64, vectors as f64);
    let (multiplies, loads) = if is_crossed { (2.0, 3.0) } else { (1.0, 1.0) };
    let (multiplying, loading) = (rows * vectors / 2.0, loads * (rows + vectors) / 2.0);
    let fetching = loads * vectors * lanes as f64 / L2_LANES_PER_CYCLE;
    // Among tiles with one bound, this favours those with fewer other instructions.
    let issuing = (loads * (rows + vectors) + 2.0) / 16.0;
    (multiplies * multiplying.max(LATENCY)).max(loading).max(fetching) + issuing
}

fn is_crossed(sketch: &Sketch) -> bool {
    sketch.stage.factors().is_none()
}

/// The most rows of `vectors` whose accumulators fit in `registers`, beside a step's operands.
fn fitting_rows(registers: i64, vectors: i64, is_crossed: bool) -> i64 {
    (registers - if is_crossed { 2 * vectors + 4 } else { vectors + 1 }) / vectors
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
    let is_ragged = columns.fixed && columns.typical % sketch.lanes() != 0;
    let mask = is_ragged && machine.masks(DType::F32) && !machine.has_free_masks();
    // With fewer for the products, the allocator spills accumulators.
    let registers = machine.registers() as i64;
    registers - registers / 8 * i64::from(product) - i64::from(mask)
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
        Some(rows) if scattered => (rows.typical, rows.typical.min(MOST_SCATTERED_ROWS)),
        Some(rows) => (rows.typical, rows.typical.min(MOST_ROWS)),
    };
    let (lanes, registers) = (sketch.lanes(), free_registers(sketch, columns));
    let width = div_ceil(columns.typical, lanes);
    let most_vectors = if columns.fixed { width.min(MOST_VECTORS) } else { MOST_UNKNOWN_VECTORS };
    let is_crossed = is_crossed(sketch);
    let product = Product { height, width, depth, lanes, scattered, sharers, is_crossed };
    (1..=most_rows)
        .cartesian_product(1..=most_vectors)
        // Codes lie in panels, whose addresses would be divided again by a ragged last tile.
        .filter(|&(_, vectors)| sketch.right != Right::Codes || width % vectors == 0)
        // Unknown widths tend to be multiples of a power of two, and a ragged tile is masked throughout.
        .filter(|&(_, vectors)| columns.fixed || vectors.count_ones() == 1)
        .filter(|&(rows, vectors)| rows <= fitting_rows(registers, vectors, is_crossed))
        .map(|(rows, vectors)| Tile { rows, vectors, cycles: product.cycles(rows, vectors) })
        .min_by(|a, b| a.cycles.total_cmp(&b.cycles))
        .expect("one accumulator fits")
}

/// The `best` tile, unless knobs ask for another whose accumulators fit in the registers.
pub fn chosen(sketch: &Sketch, best: Tile, height: i64, columns: &Axis) -> Tile {
    let width = div_ceil(columns.typical, sketch.lanes());
    let vectors = sketch.choose("vectors", best.vectors, 1..=width.min(MOST_VECTORS));
    let most = fitting_rows(free_registers(sketch, columns), vectors, is_crossed(sketch));
    let most = most.clamp(1, MOST_ROWS);
    let rows = if vectors == best.vectors { best.rows } else { most.min(height) };
    Tile { rows: sketch.choose("rows", rows, 1..=most.min(height)), vectors, ..best }
}

/// What the tiles must cover: `height` rows of `width` vectors.
struct Product {
    height: i64,
    width: i64,
    depth: i64,
    lanes: i64,
    scattered: bool,
    sharers: i64,
    is_crossed: bool,
}

impl Product {
    fn cycles(&self, rows: i64, vectors: i64) -> f64 {
        let tiles = cover(self.height, rows).cartesian_product(cover(self.width, vectors));
        let cycles = tiles.map(|((rows, down), (vectors, across))| {
            down as f64 * across as f64 * self.tile_cycles(rows, vectors)
        });
        cycles.sum::<f64>() * self.imbalance(vectors)
    }

    fn tile_cycles(&self, rows: i64, vectors: i64) -> f64 {
        let setup = OVERHEAD + if self.scattered { SCATTERED_OVERHEAD * rows as f64 } else { 0.0 };
        self.depth as f64 * step_cycles(rows, vectors, self.lanes, self.is_crossed) + setup
    }

    /// The threads that share panels of `vectors` all take as long as the one that has the most.
    fn imbalance(&self, vectors: i64) -> f64 {
        let Self { width, sharers, .. } = *self;
        if sharers == 1 || width < 2 * sharers {
            return 1.0;
        }
        let longest = (div_ceil(div_ceil(width, vectors), sharers) * vectors).min(width);
        (longest * sharers) as f64 / width as f64
    }
}
