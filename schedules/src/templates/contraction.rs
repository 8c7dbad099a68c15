//! Sums of products in which each factor is reused: matrix products and convolutions.
//!
//! Columns, which only the right factor depends on, lie in lanes, and that factor is packed into
//! panels. Rows, which only the left one depends on, are unrolled, and its elements are broadcast.

use super::register_tile::{self, Tile};
use super::sketch::{Axis, Sketch, Usage, div_ceil, iterations};
use super::{Block, Context};
use crate::{Action, Shares, Side};
use tensor_ir::{BufferId, DType, Expr, Kernel, Role, Stage, Var};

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

/// Whether a contraction makes floats of integer weights, which are better left small.
pub fn has_codes(kernel: &Kernel, stage: &Stage) -> bool {
    let is_word = |(id, _): (BufferId, _)| {
        kernel.buffer(id).role == Role::Constant && kernel.buffer(id).dtype == DType::I32
    };
    stage
        .contraction()
        .is_some_and(|[_, right]| right.dtype().is_float() && right.loads().any(is_word))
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
    let (stage, [_, right]) = contractions().next().filter(|_| {
        contractions().all(|(stage, [_, right])| !weighted(right) || has_codes(kernel, stage))
    })?;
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

    /// The tile for one of some `shares` of the rows, and whether it runs across the two innermost
    /// row axes. That costs some address arithmetic, but leaves no short tile at the end of each
    /// row of an image.
    fn tile(&self, sketch: &Sketch, shares: i64) -> (Tile, bool) {
        let best = |rows: Option<&Axis>, scattered| {
            register_tile::best(
                sketch.machine,
                rows,
                scattered,
                &self.columns,
                iterations(&self.depth),
            )
        };
        let share = |axis: &Axis| Axis { typical: div_ceil(axis.typical, shares), ..axis.clone() };
        let [.., outer, inner] = &self.rows[..] else {
            return (best(self.rows.last().map(share).as_ref(), false), false);
        };
        let (outer, straight) = (share(outer), best(Some(inner), false));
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

/// What a contraction reads, in bytes for each item of its batch.
struct Traffic {
    constant: bool,
    /// Of one element of the right factor.
    element: i64,
    right: i64,
    left: i64,
}

impl Traffic {
    fn of(sketch: &Sketch, loops: &Loops) -> Self {
        let factors = sketch.stage.factors().expect("it is a contraction");
        let element = factors[1].stored_type(|id| sketch.kernel.buffer(id).dtype).size() as i64;
        let left = sketch
            .used(Usage::Factor(Side::Left))
            .map(|r| sketch.kernel.buffer(r.buffer).elements().estimate());
        Self {
            constant: is_constant(sketch),
            element,
            right: iterations(&loops.depth).saturating_mul(loops.columns.typical * element),
            left: div_ceil(left.max().unwrap_or(0).saturating_mul(4), iterations(&loops.batch))
                .max(1),
        }
    }

    /// The rows over which a thread takes long enough to hide the fetching of all the weights.
    fn rows_to_hide(&self) -> i64 {
        8 * self.element
    }
}

pub fn schedule(sketch: &mut Sketch, context: &Context) -> Option<Block> {
    let original = sketch.own();
    let mut loops = Loops::of(sketch);
    let is_coded = sketch.has_codes;
    let traffic = Traffic::of(sketch, &loops);
    let (height, depth) = (iterations(&loops.rows), iterations(&loops.depth));
    let (threads, l2) = (sketch.machine.threads as i64, sketch.machine.l2_bytes);

    // Threads that take different rows pass nothing between their caches from one kernel to the
    // next, but each reads all the weights.
    let by_rows = traffic.constant
        && !is_coded
        && (traffic.right < traffic.left || height >= threads * traffic.rows_to_hide());
    let (tile, wraps) = loops.tile(sketch, if by_rows && context.shares { threads } else { 1 });
    let width = tile.vectors * sketch.lanes();
    let slab = l2 / 4 / (width * traffic.element);
    let deep = depth > slab && height > tile.rows;
    let (panels, lanes) = sketch.tile(&loops.columns, width, Action::Vectorize);
    let panels = Vec::from_iter(panels);
    let hosts = by_rows && context.is_fed;

    let mut blocks = Vec::new();
    let mut block_extent = None;
    let has_tasks = is_coded && iterations(&loops.batch) >= threads;
    if context.shares && !loops.rows.is_empty() && !has_tasks {
        let others = iterations(&loops.batch) * if hosts { 1 } else { iterations(&panels) };
        let streams = traffic.right > l2 / 2 || !traffic.constant;
        let wanted = threads * if deep || is_coded || streams && by_rows { 1 } else { 4 };
        let row_work = depth.saturating_mul(if hosts { loops.columns.typical } else { width });
        let least = div_ceil(LEAST_TASK, row_work);
        let cached = (l2 / 3).saturating_mul(height) / traffic.left;
        let cached = cached.max(if streams { 2 * traffic.rows_to_hide() } else { tile.rows });
        if let [rows] = &loops.rows.clone()[..]
            && !rows.fixed
        {
            let least =
                least.max(if traffic.right > l2 / 8 { traffic.rows_to_hide() } else { tile.rows });
            let most = cached.min(div_ceil(height * others, wanted)).max(2 * least);
            let (outer, inner) = sketch.divide(
                rows,
                Shares {
                    among: threads,
                    least,
                    most: if streams { cached.max(most) } else { most },
                },
            );
            block_extent = Some((rows.var.clone(), inner.typical));
            (blocks, loops.rows) = (vec![outer], vec![inner]);
        } else {
            let count = div_ceil(wanted, others).max(if by_rows { threads } else { 1 });
            let size =
                div_ceil(height, count).max(least).min(if by_rows { cached } else { i64::MAX });
            (blocks, block_extent) = block_rows(sketch, &mut loops.rows, size.max(1), tile, wraps);
        }
    }
    if wraps && let [.., outer, inner] = &loops.rows.clone()[..] {
        loops.rows.truncate(loops.rows.len() - 2);
        loops.rows.push(sketch.fuse(outer, inner));
    }
    let mut tile_loops = vec![lanes.clone()];
    if let Some(rows) = loops.rows.pop() {
        let (tiles, rows) = sketch.tile(&rows, tile.rows, Action::Unroll);
        loops.rows.extend(tiles);
        tile_loops.insert(0, rows);
    }

    // A panel that would crowd the cache is used a slab at a time.
    let slabs = if deep { slabs(sketch, &mut loops.depth, slab) } else { Vec::new() };
    let outer = match by_rows {
        true => [&loops.batch[..], &blocks, &panels].concat(),
        false => [&loops.batch[..], &panels, &blocks].concat(),
    };
    let shared = &outer[..outer.len() - if hosts { panels.len() } else { 0 }];
    let work = [height, depth, loops.columns.typical, iterations(&loops.batch)]
        .into_iter()
        .fold(1, i64::saturating_mul);
    if context.shares && (work > LEAST_TASK || shared.iter().any(|axis| !axis.fixed)) {
        shared.iter().for_each(|axis| sketch.mark(Action::Parallel, axis));
    }
    sketch.reorder(&[&outer[..], &slabs, &loops.rows, &loops.depth, &tile_loops].concat());

    if is_coded && height <= tile.rows {
        // Each weight is used once, so it is widened in registers, a word at a time.
        loops
            .depth
            .last()
            .into_iter()
            .filter(|axis| axis.typical <= 16)
            .for_each(|axis| sketch.mark(Action::Unroll, axis));
    } else if is_coded {
        let site = slabs.last().or(outer.last()).map(|axis| sketch.site(axis));
        site.into_iter().for_each(|site| sketch.push(Action::Pack(Side::Right, Some(site))));
    } else if traffic.constant {
        sketch.push(Action::Pack(Side::Right, None));
        let ahead = loops.batch.iter().chain(&panels).chain(&slabs).rfind(|axis| axis.typical > 1);
        if let Some(ahead) =
            ahead.filter(|_| traffic.right.saturating_mul(iterations(&loops.batch)) > l2 / 16)
        {
            sketch.push(Action::Prefetch {
                name: ahead.var.to_string(),
                rate: 2 * 64 / traffic.element,
            });
        }
    } else if height >= ROWS_TO_PACK
        || !sketch.used(Usage::Factor(Side::Right)).all(|r| r.is_contiguous(&lanes))
    {
        let own = shared.last().map(|axis| sketch.site(axis));
        sketch.push(Action::Pack(Side::Right, context.pack_at.clone().or(own)));
    }

    let last = blocks.last().filter(|_| hosts)?;
    let extents = covered(&original, &block_extent?, shared);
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
    let count = div_ceil(axis.typical * inside, size);
    let unit = if cut == innermost && count > sketch.machine.threads as i64 {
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
