//! How a contraction's work is cut up for the threads and the caches.
//!
//! Threads that take different rows pass nothing between their caches from one kernel to the next,
//! but each reads all the weights. So they take rows if they have enough to hide that, else panels.

use super::loops::Loops;
use super::register_tile::{self, Tile};
use super::{Right, right};
use crate::templates::sketch::{Axis, Sketch, Usage, div_ceil, iterations};
use crate::templates::{Context, Feed};
use crate::{Shares, Side};

/// The multiply-adds below which a task is not worth handing out.
pub const LEAST_PRODUCTS: i64 = 1 << 16;

/// The rows over which a core takes as long to multiply one byte of weights as to fetch it twice.
const ROWS_PER_BYTE: i64 = 8;

/// The rows from which 16-bit weights are better widened once than by each tile, and those beside
/// which that takes little time.
pub const ROWS_TO_WIDEN: i64 = 16;
const ROWS_TO_HIDE_WIDENING: i64 = 64;

/// Tasks for each thread where more cost no extra traffic, so that a late thread can be helped.
const BLOCKS_PER_THREAD: i64 = 4;

pub struct Sharing {
    pub right: Right,
    /// The bytes of one element of the right factor.
    pub element: i64,
    /// Whether a piece of 16-bit weights is widened into a copy for its tiles.
    pub widens: bool,
    /// The products in one step of the reduction.
    pub products: i64,
    /// The bytes of each factor, for one item of the batch.
    pub right_bytes: i64,
    left_bytes: i64,
    /// Whether threads take different rows, rather than different panels.
    pub by_rows: bool,
    /// Whether a task starts from a block of rows, which other stages produce in it. Threads that
    /// share its panels each produce it, which is cheaper than passing it between caches.
    pub hosts: bool,
    /// Whether those stages cost so much that no two blocks should share a row of an image.
    keeps_runs: bool,
    pub tile: Tile,
    /// Whether the tile runs across the two innermost row axes.
    pub wraps: bool,
    /// The depth of a slab, if a whole panel would crowd the cache.
    pub slab: Option<i64>,
    /// The depth of a strip, if the panel is read too fast for the second-level cache.
    pub strip: Option<i64>,
}

/// The loops over blocks of rows.
#[derive(Default)]
pub struct RowBlocks {
    pub loops: Vec<Axis>,
    /// The axis that was cut, and the length of its pieces.
    pub cut: Option<(Axis, i64)>,
}

impl Sharing {
    pub fn of(sketch: &Sketch, loops: &Loops, context: &Context) -> Self {
        let (kernel, threads) = (sketch.kernel, sketch.machine.threads as i64);
        let (height, depth) = (iterations(&loops.rows), iterations(&loops.depth));
        let [_, factors] = sketch.stage.sides().expect("it is a contraction");
        let element = factors[0].stored_type(|id| kernel.buffer(id).dtype).size() as i64;
        let (products, step_bytes) = (factors.len() as i64, factors.len() as i64 * element);
        let right_bytes = depth.saturating_mul(loops.columns.typical * step_bytes);
        let left = sketch.used(Usage::Factor(Side::Left));
        let left = left.map(|r| kernel.buffer(r.buffer).elements().estimate()).fold(1, i64::max);
        let left_bytes = div_ceil(left.saturating_mul(4), iterations(&loops.batch));

        let right = right(kernel, sketch.stage);
        // Widening in registers is free only beside spare adders, and in a tile as tall as theirs.
        let is_narrow = right == Right::Weights && element == 2 && factors[0].dtype().is_float();
        let widens = !sketch.machine.can_cross() && height >= ROWS_TO_WIDEN;
        let widens = is_narrow && sketch.flag("widen", widens);
        let hidden = right_bytes < left_bytes || height >= threads * ROWS_PER_BYTE * element;
        let by_rows = right == Right::Weights && sketch.flag("by_rows", hidden);
        let cuts = if !context.shares || iterations(&loops.batch) > 1 && !by_rows {
            [1, 1]
        } else if by_rows {
            [threads, 1]
        } else {
            [1, threads]
        };
        let (tile, wraps) = loops.tile(sketch, cuts);
        let tile = register_tile::chosen(sketch, tile, height, &loops.columns);
        let steps_in =
            |bytes: i64| (bytes / (tile.vectors * sketch.lanes() * step_bytes)).min(depth);
        let l2 = sketch.machine.l2_bytes;
        let slab = if steps_in(l2 / 3) == depth { depth } else { steps_in(l2 / 4) };
        let slab = sketch.size("slab", slab, depth);
        let strip = if products > 1 { steps_in(sketch.machine.l1_bytes * 4 / 5) } else { depth };
        let strip = sketch.size("strip", strip, depth);
        let is_reused = height > tile.rows;
        let strip = (strip < slab && is_reused).then_some(strip);
        let slab = (slab < depth && is_reused).then_some(slab);
        let hosts =
            right == Right::Weights && context.is_fed() && loops.can_host && !loops.rows.is_empty();
        Self {
            right,
            element,
            widens,
            products,
            right_bytes,
            left_bytes,
            by_rows,
            hosts,
            keeps_runs: hosts && context.feed == Feed::Reductions,
            tile,
            wraps,
            slab,
            strip,
        }
    }

    /// Takes from the rows the loops that, with the batch and these many `panels`, make the tasks.
    pub fn take_blocks(&self, sketch: &mut Sketch, loops: &mut Loops, panels: i64) -> RowBlocks {
        let (threads, l2) = (sketch.machine.threads as i64, sketch.machine.l2_bytes);
        let (height, batch) = (iterations(&loops.rows), iterations(&loops.batch));
        if loops.rows.is_empty() || self.right == Right::Codes && batch >= threads {
            return RowBlocks::default();
        }
        let panels_apart = if self.hosts { 1 } else { panels };
        let row_work =
            iterations(&loops.depth).saturating_mul(loops.columns.typical) / panels_apart;
        let least = div_ceil(LEAST_PRODUCTS, row_work);

        // Each block reads the right factor again, from memory if that does not stay in cache.
        let streams = self.right_bytes > l2 / 2 || self.right == Right::Activations;
        let costly = self.slab.is_some() || self.right == Right::Codes || streams && self.by_rows;
        let each = if costly { 1 } else { BLOCKS_PER_THREAD };
        let tasks = threads * sketch.choose("tasks", each, [1, 2, 3, 4, 6, 8, 16]);
        let count = div_ceil(tasks, batch.saturating_mul(panels_apart));
        let hiding = ROWS_PER_BYTE * self.element * (self.products + 1) / 2;
        let hiding = if self.widens { ROWS_TO_HIDE_WIDENING } else { hiding };
        let slabs = self
            .slab
            .filter(|_| self.hosts)
            .map_or(1, |slab| div_ceil(iterations(&loops.depth), slab));
        let cached = (l2 / 3).saturating_mul(height).saturating_mul(slabs) / self.left_bytes;
        let cached =
            cached.max(if streams { 2 * ROWS_PER_BYTE * self.element } else { self.tile.rows });
        let cached = sketch.size("block", cached, height);

        match &loops.rows.clone()[..] {
            [rows] if !rows.fixed => {
                let least =
                    least.max(if self.right_bytes > l2 / 8 { hiding } else { self.tile.rows });
                let least = sketch.size("least", least, 128);
                let most = if streams { cached } else { cached.min(div_ceil(height, count)) };
                let shares = Shares { among: threads, least, most: most.max(2 * least) };
                let (outer, inner) = sketch.divide(rows, shares);
                let cut = Some((rows.clone(), inner.typical));
                loops.rows = vec![inner];
                RowBlocks { loops: vec![outer], cut }
            }
            _ if self.hosts && !self.by_rows => self.split_rows(sketch, &mut loops.rows, height),
            _ if self.by_rows => {
                let size = div_ceil(height, count.max(threads)).max(least).min(cached);
                self.split_rows(sketch, &mut loops.rows, size)
            }
            _ => self.split_rows(sketch, &mut loops.rows, div_ceil(height, count).max(least)),
        }
    }

    /// Blocks of about `size` rows, which hold whole tiles if there are more than threads.
    fn split_rows(&self, sketch: &mut Sketch, rows: &mut Vec<Axis>, size: i64) -> RowBlocks {
        let innermost = rows.len() - 1 - usize::from(self.wraps);
        let is_too_long = |n: &usize| iterations(&rows[*n..]) > size || !rows[*n].fixed;
        let cut = (0..=innermost).rfind(is_too_long).unwrap_or(0);
        let (axis, inside) = (rows[cut].clone(), iterations(&rows[cut + 1..]));
        let is_fine = div_ceil(axis.typical * inside, size) > sketch.machine.threads as i64;
        let whole_tiles = (1..=self.tile.rows).find(|n| n * inside % self.tile.rows == 0);
        let unit = match &axis.merged_from {
            Some((_, run)) if self.keeps_runs && *run <= size => *run,
            _ => whole_tiles.filter(|_| cut == innermost && is_fine).unwrap_or(1),
        };
        let (units, all) = (div_ceil(size, inside * unit), div_ceil(axis.typical, unit));
        let length =
            unit * if axis.fixed && units < all { sketch.balanced(all, units) } else { units };
        let mut loops: Vec<_> = rows.drain(..cut).collect();
        if !axis.fixed || length < axis.typical || self.hosts {
            let (outer, inner) = sketch.split(&axis, length);
            loops.push(outer);
            rows[0] = inner;
        }
        RowBlocks { loops, cut: Some((axis, length)) }
    }
}
