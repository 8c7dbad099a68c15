//! Tells a contraction's loops apart by which factors depend on them.

use super::register_tile::{self, Tile};
use crate::templates::sketch::{Axis, Sketch, Usage, div_ceil, iterations};
use crate::{Action, Side};

/// The longest run of rows that is merged with outer ones where other stages feed the contraction.
const MOST_RUN: i64 = 160;

/// How much faster a tile that runs across row axes must look before it is chosen.
const WRAP_MARGIN: f64 = 1.03;

/// The stage's own axes that `side` alone depends on, longest stride first.
pub fn exclusive(sketch: &Sketch, side: Side) -> Vec<Axis> {
    let uses = |side, axis: &Axis| sketch.used(Usage::Factor(side)).any(|r| r.uses(axis));
    let alone = |axis: &Axis| uses(side, axis) && uses(Side::Left, axis) != uses(Side::Right, axis);
    let axes = sketch.select(|axis| !axis.reduces && !axis.is_single() && alone(axis));
    Sketch::sorted(axes, &sketch.store().address)
}

/// Each list is outermost first.
pub struct Loops {
    /// Those that are neither rows nor columns, as when both factors depend on them.
    pub batch: Vec<Axis>,
    pub rows: Vec<Axis>,
    pub columns: Axis,
    pub depth: Vec<Axis>,
    /// Whether what a block of rows reads can be bounded closely.
    pub can_host: bool,
}

impl Loops {
    pub fn of(sketch: &mut Sketch, is_fed: bool) -> Self {
        let left = sketch.used(Usage::Factor(Side::Left)).next().unwrap_or(sketch.store());
        let depth = sketch.merge(Sketch::sorted(sketch.reduced(), &left.address));
        let mut rows = exclusive(sketch, Side::Left);
        // A block of merged rows makes other stages produce whole runs of all but the outermost.
        let is_short = |n: &usize| {
            rows[*n..].iter().all(|axis| axis.fixed) && iterations(&rows[*n..]) <= MOST_RUN
        };
        let short = (0..rows.len()).find(is_short).unwrap_or(rows.len());
        let apart = if is_fed && rows.last().is_some_and(|axis| axis.fixed) {
            short.saturating_sub(1)
        } else {
            0
        };
        let count = rows.len() - apart;
        let merged = sketch.merge(rows.split_off(apart));
        let can_host = merged.len() == count || short <= apart + 1;
        rows.extend(merged);
        // An axis that usually has one row would make poor tiles.
        rows.sort_by_key(|axis| is_fed || axis.typical > 1);
        let columns = sketch.merge(exclusive(sketch, Side::Right)).pop().expect("it has columns");
        let batch = sketch.select(|axis| !axis.reduces && !rows.contains(axis) && *axis != columns);
        Self { batch, rows, columns, depth, can_host }
    }

    /// The tile for one of some `shares` of the rows and `sharers` of the panels, and whether it
    /// runs across the two innermost row axes. That costs some address arithmetic, but leaves no
    /// short tile at the end of each row of an image.
    pub fn tile(&self, sketch: &Sketch, [shares, sharers]: [i64; 2]) -> (Tile, bool) {
        let depth = iterations(&self.depth);
        let best = |rows: Option<&Axis>, scattered| {
            register_tile::best(sketch, rows, scattered, &self.columns, depth, sharers)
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
        let better = wrapped.cycles * WRAP_MARGIN < straight.cycles * outer.typical as f64;
        let wraps = inner.fixed && !inner.partial && sketch.flag("wraps", better);
        (if wraps { wrapped } else { straight }, wraps)
    }

    /// Takes from the rows the loop within a tile.
    pub fn unroll_rows(&mut self, sketch: &mut Sketch, tile: Tile, wraps: bool) -> Option<Axis> {
        let mut rows = self.rows.pop()?;
        if let Some(outer) = self.rows.pop_if(|_| wraps) {
            rows = sketch.fuse(&outer, &rows);
        }
        let (tiles, within) = sketch.tile(&rows, tile.rows, Action::Unroll);
        self.rows.extend(tiles);
        Some(within)
    }

    /// Takes from the depth the loops over slabs of at most `size` steps.
    pub fn take_slabs(&mut self, sketch: &mut Sketch, size: i64) -> Vec<Axis> {
        let depth = &mut self.depth;
        let cut = (0..depth.len()).rfind(|&n| iterations(&depth[n..]) > size).unwrap_or(0);
        let mut slabs: Vec<_> = depth.drain(..=cut).collect();
        let length = size / iterations(depth);
        if let Some(axis) = slabs.pop_if(|_| length > 1) {
            let even = div_ceil(axis.typical, div_ceil(axis.typical, length));
            let (outer, inner) = sketch.split(&axis, even);
            slabs.push(outer);
            depth.insert(0, inner);
        }
        slabs
    }
}
