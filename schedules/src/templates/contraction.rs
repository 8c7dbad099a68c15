//! Sums of products in which each factor is reused: matrix products and convolutions.
//!
//! Columns, which only the right factor depends on, lie in lanes, and that factor is packed into
//! panels. Rows, which only the left one depends on, are unrolled, and its elements are broadcast.

use super::register_tile::{self, Tile};
use super::sketch::{Axis, Sketch, TASKS_PER_THREAD, Usage, div_ceil, iterations};
use super::{Block, Context};
use crate::{Action, Side};
use tensor_ir::{Expr, Kernel, Role, Var};

/// The multiply-adds below which a task is not worth handing out.
const LEAST_TASK: i64 = 1 << 16;

/// The rows from which a packed copy of a factor that is not constant pays for itself.
const ROWS_TO_PACK: i64 = 12;

fn uses(sketch: &Sketch, side: Side, axis: &Axis) -> bool {
    sketch.used(Usage::Factor(side)).any(|reference| reference.uses(axis))
}

/// The stage's own axes that `side` alone depends on, longest stride first.
fn exclusive(sketch: &Sketch, side: Side) -> Vec<Axis> {
    let other = if side == Side::Left { Side::Right } else { Side::Left };
    let axes = sketch.select(|axis| {
        !axis.reduces && !axis.is_single() && uses(sketch, side, axis) && !uses(sketch, other, axis)
    });
    Sketch::sorted(axes, &sketch.store().address)
}

fn is_constant(sketch: &Sketch) -> bool {
    sketch
        .used(Usage::Factor(Side::Right))
        .all(|reference| sketch.role(reference) == Role::Constant)
}

/// Whether there are columns, and dot products along the reduction would not do better.
pub fn fits(sketch: &Sketch) -> bool {
    let Some(columns) = exclusive(sketch, Side::Right).pop() else { return false };
    let along = |axis: &Axis| {
        axis.typical >= sketch.lanes() && sketch.terms().all(|r| r.is_contiguous(axis))
    };
    let few_rows = iterations(&exclusive(sketch, Side::Left)) < 4 && !is_constant(sketch);
    !((columns.typical < 4 || few_rows) && sketch.reduced().iter().any(along))
}

/// A size that counts the rows of a contraction whose right factor is packed in every run. With a
/// single row that packing is wasted, so the case is worth a schedule of its own.
pub fn single_row_size(kernel: &Kernel) -> Option<Var> {
    let contractions =
        || kernel.stages.iter().filter_map(|stage| Some((stage, stage.contraction()?)));
    let weighted =
        |right: &Expr| right.loads().all(|(id, _)| kernel.buffer(id).role == Role::Constant);
    let (stage, [_, right]) =
        contractions().next().filter(|_| contractions().all(|(_, [_, right])| !weighted(right)))?;
    let size = stage.axes.iter().rfind(|axis| !right.mentions(axis))?.extent().as_var()?;
    let is_small_too = |axis: &Var| right.mentions(axis) && axis.extent().as_var() == Some(size);
    (!stage.axes.iter().any(is_small_too)).then(|| size.clone())
}

/// The loops of a contraction, by their part in it. Each list is outermost first.
struct Loops {
    batch: Vec<Axis>,
    rows: Vec<Axis>,
    columns: Axis,
    depth: Vec<Axis>,
}

impl Loops {
    fn of(sketch: &mut Sketch) -> Self {
        let left = sketch.used(Usage::Factor(Side::Left)).next().unwrap_or(sketch.store());
        let depth = sketch.merge(Sketch::sorted(sketch.reduced(), &left.address));
        let rows = sketch.merge(exclusive(sketch, Side::Left));
        let columns = sketch.merge(exclusive(sketch, Side::Right)).pop().expect("it has columns");
        let batch = sketch.select(|axis| !axis.reduces && !rows.contains(axis) && *axis != columns);
        Self { batch, rows, columns, depth }
    }

    /// The tile, and whether its rows run across the two innermost row axes. That costs some
    /// address arithmetic, but leaves no short tile at the end of each row of an image.
    fn tile(&self, sketch: &Sketch) -> (Tile, bool) {
        let best = |rows, scattered| {
            register_tile::best(
                sketch.machine,
                rows,
                scattered,
                &self.columns,
                iterations(&self.depth),
            )
        };
        let straight = best(self.rows.last(), false);
        let [.., outer, inner] = &self.rows[..] else { return (straight, false) };
        let both = Axis {
            typical: outer.typical * inner.typical,
            fixed: outer.fixed && inner.fixed,
            ..inner.clone()
        };
        let wrapped = best(Some(&both), true);
        let better = inner.fixed
            && !inner.partial
            && wrapped.cycles * 1.03 < straight.cycles * outer.typical as f64;
        if better { (wrapped, true) } else { (straight, false) }
    }
}

pub fn schedule(sketch: &mut Sketch, context: &Context) -> Option<Block> {
    let original = sketch.own();
    let mut loops = Loops::of(sketch);
    let (tile, wraps) = loops.tile(sketch);
    let (height, depth) = (iterations(&loops.rows), iterations(&loops.depth));
    let (width, l2) = (tile.vectors * sketch.lanes(), sketch.machine.l2_bytes);
    let constant = is_constant(sketch);
    let element = sketch
        .used(Usage::Factor(Side::Right))
        .map(|r| sketch.kernel.buffer(r.buffer).dtype.size() as i64)
        .max()
        .unwrap_or(4);
    let weights = depth.saturating_mul(loops.columns.typical * element);
    let left = sketch
        .used(Usage::Factor(Side::Left))
        .map(|r| sketch.kernel.buffer(r.buffer).elements().estimate());
    let activations = left.max().unwrap_or(0).saturating_mul(4) / iterations(&loops.batch);

    // Threads take different rows or different panels, whichever leaves less for all to read.
    let by_rows = constant && weights < activations;
    let deep = depth.saturating_mul(width * element) > l2 / 4 && height > tile.rows;
    let (panels, lanes) = sketch.tile(&loops.columns, width, Action::Vectorize);
    let panel_count = panels.as_ref().map_or(1, |panels| panels.typical);

    let mut blocks = Vec::new();
    let mut block_extent = None;
    if context.shares && !loops.rows.is_empty() {
        let others = iterations(&loops.batch) * if by_rows { 1 } else { panel_count };
        let wanted =
            if deep || !constant { 2 } else { TASKS_PER_THREAD } * sketch.machine.threads as i64;
        let row_work = depth.saturating_mul(if by_rows { loops.columns.typical } else { width });
        let rows = div_ceil(height, div_ceil(wanted, others)).max(LEAST_TASK / row_work);
        let cached = if by_rows { (l2 / 4).saturating_mul(height) / activations } else { i64::MAX };
        let most = if loops.rows.iter().all(|axis| axis.fixed) { i64::MAX } else { 64 * tile.rows };
        (blocks, block_extent) =
            block_rows(sketch, &mut loops.rows, rows.min(cached).min(most).max(1), tile, wraps);
    }
    if wraps && let [.., outer, inner] = &loops.rows.clone()[..] {
        loops.rows.truncate(loops.rows.len() - 2);
        loops.rows.push(sketch.fuse(outer, inner));
    }
    let mut tile_loops = vec![lanes];
    if let Some(rows) = loops.rows.pop() {
        let (tiles, rows) = sketch.tile(&rows, tile.rows, Action::Unroll);
        loops.rows.extend(tiles);
        tile_loops.insert(0, rows);
    }

    // A panel that would crowd the cache is used a slab at a time.
    let slabs =
        if deep { slabs(sketch, &mut loops.depth, l2 / 4 / (width * element)) } else { Vec::new() };
    let ahead = slabs
        .last()
        .or(panels.as_ref().filter(|_| panel_count > 1))
        .or(loops.batch.last())
        .cloned();
    let panels = Vec::from_iter(panels);
    let (shared, serial) = match by_rows {
        true => ([&loops.batch[..], &blocks].concat(), panels.clone()),
        false => ([&loops.batch[..], &panels, &blocks].concat(), Vec::new()),
    };
    let work = [height, depth, loops.columns.typical, iterations(&loops.batch)]
        .into_iter()
        .fold(1, i64::saturating_mul);
    let is_shared = context.shares && (work > LEAST_TASK || shared.iter().any(|axis| !axis.fixed));
    if is_shared {
        shared.iter().for_each(|axis| sketch.mark(Action::Parallel, axis));
    }
    sketch
        .reorder(&[&shared[..], &serial, &slabs, &loops.rows, &loops.depth, &tile_loops].concat());

    let in_lanes = sketch
        .used(Usage::Factor(Side::Right))
        .all(|r| r.is_contiguous(&tile_loops[tile_loops.len() - 1]));
    if constant {
        sketch.push(Action::Pack(Side::Right, None));
        if let Some(ahead) = ahead.filter(|_| weights > l2 / 16) {
            let line = 64 / element;
            let known = loops.rows.iter().chain(&blocks).all(|axis| axis.fixed);
            let passes =
                iterations(&loops.rows) * if by_rows || deep { 1 } else { iterations(&blocks) };
            let rate = if known { div_ceil(width, passes) } else { line };
            sketch.push(Action::Prefetch { name: ahead.var.to_string(), rate });
        }
    } else if height >= ROWS_TO_PACK || !in_lanes {
        let own = shared.last().map(|axis| sketch.site(axis));
        sketch.push(Action::Pack(Side::Right, context.pack_at.clone().or(own)));
    }

    let last = blocks.last().filter(|_| by_rows && context.is_fed)?;
    let extents = covered(&original, &block_extent?, &shared);
    Some(Block { site: sketch.site(last), extents, pack_at: None })
}

/// Takes from `rows` the loops over blocks of about `size` rows. Also returns the axis that was cut
/// and the length of its pieces.
fn block_rows(
    sketch: &mut Sketch,
    rows: &mut Vec<Axis>,
    size: i64,
    tile: Tile,
    wraps: bool,
) -> (Vec<Axis>, Option<(Var, i64)>) {
    let innermost = rows.len() - 1 - usize::from(wraps);
    let cut =
        (0..=innermost).rfind(|&n| iterations(&rows[n..]) > size || !rows[n].fixed).unwrap_or(0);
    let (axis, inside) = (rows[cut].clone(), iterations(&rows[cut + 1..]));
    // Blocks hold whole tiles where they can.
    let unit = if cut == innermost {
        (1..=tile.rows).find(|n| n * inside % tile.rows == 0).unwrap_or(1)
    } else {
        1
    };
    let units = div_ceil(size, inside * unit);
    let all = div_ceil(axis.typical, unit);
    let length = unit * if axis.fixed && units < all { sketch.balanced(all, units) } else { units };
    let mut blocks: Vec<_> = rows.drain(..cut).collect();
    if !axis.fixed || length < axis.typical {
        let (outer, inner) = sketch.split(&axis, length);
        blocks.push(outer);
        rows[0] = inner;
    }
    (blocks, Some((axis.var, length)))
}

/// Takes from `depth` the loops over slabs of at most `size` steps.
fn slabs(sketch: &mut Sketch, depth: &mut Vec<Axis>, size: i64) -> Vec<Axis> {
    let cut = (0..depth.len()).rfind(|&n| iterations(&depth[n..]) > size).unwrap_or(0);
    let mut slabs: Vec<_> = depth.drain(..=cut).collect();
    let length = size / iterations(depth);
    if let Some(axis) = slabs.pop_if(|_| length > 1) {
        let (outer, inner) =
            sketch.split(&axis, div_ceil(axis.typical, div_ceil(axis.typical, length)));
        slabs.push(outer);
        depth.insert(0, inner);
    }
    slabs
}

/// How much of each of the `original` axes lies in one iteration of the `shared` loops.
fn covered(original: &[Axis], (cut, length): &(Var, i64), shared: &[Axis]) -> Vec<(Var, i64)> {
    let extent = |axis: &Axis| match () {
        () if axis.var == *cut => Some(*length),
        () => shared.contains(axis).then_some(1),
    };
    original.iter().filter_map(|axis| Some((axis.var.clone(), extent(axis)?))).collect()
}
