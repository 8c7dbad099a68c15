//! A contraction with constant weights between two chains of maps, all on the same rows, as in a
//! Winograd convolution. The contraction takes a block of rows, and the maps take one at a time.

use super::contraction::{Right, right};
use super::sketch::{Axis, Sketch, div_ceil};
use super::{Context, Setting, block_extents, feeders, schedule_stage};
use crate::{Action, Shares, Site, Step};
use itertools::Itertools;
use tensor_ir::{Index, Kernel, Machine, Role, Stage, Var};

/// The rows that a thread must have before they are worth reading all the weights for.
const ROWS_PER_THREAD: i64 = 18;

/// Rows in a block come in multiples of this, the height of the usual register tile.
const TILE_ROWS: i64 = 6;

/// The most tiles of rows in a block.
const MOST_TILES: i64 = 8;

/// The contraction's position, if the kernel is of this kind.
pub fn filling(kernel: &Kernel) -> Option<usize> {
    let position = kernel.stages.iter().position(Stage::reduces)?;
    let stage = &kernel.stages[position];
    let weighted = stage.reuses() && right(kernel, stage) == Right::Weights;
    let after = &kernel.stages[position + 1..];
    let between = position > 0 && !after.is_empty() && !after.iter().any(Stage::reduces);
    (weighted && between && is_chain(kernel, row_axes(stage))).then_some(position)
}

/// The leading axes of a contraction, along which its weights stay the same.
fn row_axes(contraction: &Stage) -> &[Var] {
    let weights = contraction.sides().expect("it is a contraction")[1][0];
    &contraction.axes[..contraction.axes.iter().take_while(|axis| !weights.mentions(axis)).count()]
}

/// Whether each stage has these `rows` and some columns, and feeds only the next.
fn is_chain(kernel: &Kernel, rows: &[Var]) -> bool {
    let has_rows = |stage: &Stage| {
        let alike = |(own, row): (&Var, &Var)| own.extent() == row.extent();
        stage.axes.len() > rows.len() && stage.axes.iter().zip(rows).all(alike)
    };
    let follows = |(before, stage): (&Stage, &Stage)| {
        stage.loads().all(|(id, _)| id == before.buffer || kernel.buffer(id).role != Role::Internal)
    };
    feeders(kernel).len() + 1 == kernel.stages.len()
        && kernel.stages.iter().all(has_rows)
        && kernel.stages.iter().tuple_windows().all(follows)
}

/// Where in the last stage's loops the other stages go.
struct Sites {
    task: Option<Site>,
    /// A block of rows and of columns.
    block: Option<Site>,
    row: Option<Site>,
    /// How much of each of the last stage's axes a block covers.
    extents: Vec<(Var, i64)>,
}

pub fn schedule(kernel: &Kernel, middle: usize, setting: Setting) -> Vec<Step> {
    let (leading, last) = (row_axes(&kernel.stages[middle]).len(), kernel.stages.len() - 1);
    let mut root = Sketch::new(kernel, last, &[], setting);
    let Sites { task, block, mut row, extents } = make_blocks(&mut root, middle, leading);
    schedule_stage(&mut root, &Context::default());
    let mut steps = root.steps;

    let mut extents = block_extents(kernel, &extents);
    for position in (0..last).rev() {
        // The contraction's own input is a block too, and hosts the maps before it. Threads that
        // share a block's columns each make it, which is cheaper than passing it between caches.
        let is_host = position + 1 == middle;
        let site = if position == middle {
            block.clone()
        } else if is_host {
            task.clone()
        } else {
            row.clone()
        };
        match &site {
            None => extents[position].clear(),
            Some(_) if position == middle || is_host => {}
            Some(_) => extents[position][..leading].fill(Some(1)),
        }
        let mut sketch = Sketch::new(kernel, position, &extents[position], setting);
        let context = Context { shares: site.is_none(), ..Context::default() };
        if let Some(site) = site {
            sketch.push(Action::ComputeAt(site));
        }
        if is_host {
            let rows = sketch.own()[..leading].to_vec();
            row = sketch.enter(&rows);
        }
        schedule_stage(&mut sketch, &context);
        steps.append(&mut sketch.steps);
    }
    steps
}

/// The rows that are enough for a thread to take rows of its own, and the most in a block.
fn row_limits(kernel: &Kernel, middle: usize, leading: usize, machine: &Machine) -> (i64, i64) {
    let (input, product, l2) =
        (&kernel.stages[middle - 1], &kernel.stages[middle], machine.l2_bytes);
    let bytes = |stage: &Stage| {
        stage.axes[leading..].iter().map(Var::extent).product::<Index>().estimate().max(1) * 4
    };
    let row_bytes = bytes(product) + bytes(input);
    let weights = bytes(product) * product.reduced_axes()[0].extent().estimate();
    // Weights that not even the last cache holds take more rows to hide.
    let enough = ROWS_PER_THREAD * if weights > 8 * l2 { 2 } else { 1 };
    // Weights that do not stay in cache are read again for each block, so blocks are larger.
    let fitting = if weights < l2 * 2 / 3 {
        (l2 / 4 / row_bytes).max(2 * TILE_ROWS)
    } else {
        (l2 / row_bytes).max(enough)
    };
    (enough, ((fitting + TILE_ROWS / 2) / TILE_ROWS).min(MOST_TILES) * TILE_ROWS)
}

/// The width of a panel where threads share out the `columns`: an even number of vectors.
fn panel_width(sketch: &Sketch, columns: &Axis) -> i64 {
    let (lanes, machine) = (sketch.lanes(), sketch.machine);
    let widest = machine.registers() as i64 / 8 + 1;
    let vectors = div_ceil(columns.typical, lanes * machine.threads as i64).clamp(2, widest);
    sketch.choose("panel", vectors / 2 * 2, 1..=2 * widest) * lanes
}

/// Cuts the last stage into blocks, and leaves the sketch with the loops of one row.
fn make_blocks(root: &mut Sketch, middle: usize, leading: usize) -> Sites {
    let threads = root.machine.threads as i64;
    let (enough, most) = row_limits(root.kernel, middle, leading, root.machine);
    let mut outer = root.own()[..leading].to_vec();
    let columns = root.own().pop().expect("there are columns");
    let rows = outer.last().map_or(1, |rows| rows.typical);
    let by_rows = rows >= enough * threads || columns.typical <= 2 * root.lanes();
    let by_rows = root.flag("by_rows", by_rows);

    let mut extents: Vec<_> = outer.iter().map(|axis| (axis.var.clone(), 1)).collect();
    let (mut serial, mut within) = (Vec::new(), Vec::new());
    if let Some(axis) = outer.pop() {
        let length = if !by_rows {
            most.max(rows)
        } else if axis.fixed && rows <= 4 * most * threads {
            // With very few blocks, equal shares matter more than whole tiles.
            let unit = if rows <= 2 * most * threads { 1 } else { TILE_ROWS };
            (root.balanced(rows, most + 1) / unit).max(1) * unit
        } else {
            most
        };
        let length = root.size("block", length, rows);
        extents[leading - 1].1 = length.min(rows);
        let (blocks, block) = if by_rows && !axis.fixed {
            root.divide(&axis, Shares { among: threads, least: div_ceil(length, 2), most: length })
        } else {
            root.split(&axis, length)
        };
        outer.push(blocks);
        within.push(block);
    }
    if !by_rows {
        let (panels, panel) = root.split(&columns, panel_width(root, &columns));
        extents.push((columns.var, panel.typical));
        let (shares, share) = root.split(&panels, div_ceil(panels.typical, threads));
        outer.insert(0, shares);
        serial.push(share);
    }
    outer.iter().for_each(|axis| root.mark(Action::Parallel, axis));
    let site = |axis: &Axis| root.site(axis);
    let (task, block) = (outer.last().map(site), serial.last().or(outer.last()).map(site));
    Sites { task, block, row: root.enter(&[outer, serial, within].concat()), extents }
}
