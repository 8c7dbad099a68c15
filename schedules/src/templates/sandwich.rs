//! A contraction with constant weights between two chains of maps, all on the same rows, as in a
//! Winograd convolution. The contraction takes a block of rows, and the maps take one at a time.

use super::contraction::{Right, right};
use super::sketch::{Axis, Sketch, div_ceil};
use super::{Context, block_extents, feeders, schedule_stage};
use crate::{Action, Site, Step};
use itertools::Itertools;
use tensor_ir::{Index, Kernel, Machine, Role, Stage, Var};

/// The rows that a thread must have before they are worth reading all the weights for.
const ROWS_PER_THREAD: i64 = 18;

/// Rows in a block come in multiples of this, the height of the usual register tile.
const TILE_ROWS: i64 = 6;

/// The contraction's position, if the kernel is of this kind.
pub fn filling(kernel: &Kernel) -> Option<usize> {
    let reduces = |stage: &Stage| stage.value.reduction().is_some();
    let position = kernel.stages.iter().position(reduces)?;
    let stage = &kernel.stages[position];
    let weighted = stage.contraction().is_some() && right(kernel, stage) == Right::Weights;
    let after = &kernel.stages[position + 1..];
    let between = position > 0 && !after.is_empty() && !after.iter().any(reduces);
    (weighted && between && is_chain(kernel, row_axes(&kernel.stages[position])))
        .then_some(position)
}

/// The leading axes of a contraction, along which its weights stay the same.
fn row_axes(contraction: &Stage) -> &[Var] {
    let weights = contraction.factors().expect("it is a contraction")[1];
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

pub fn schedule(kernel: &Kernel, middle: usize, machine: &Machine) -> Vec<Step> {
    let (leading, last) = (row_axes(&kernel.stages[middle]).len(), kernel.stages.len() - 1);
    let mut root = Sketch::new(kernel, last, &[], machine);
    let Sites { task, block, mut row, extents } = make_blocks(&mut root, middle, leading);
    schedule_stage(&mut root, last, &Context::default());
    let mut steps = root.steps;

    let mut extents = block_extents(kernel, &extents);
    for position in (0..last).rev() {
        // The contraction's own input is a block too, and hosts the maps before it. Threads that
        // share a block's columns each make it, which is cheaper than passing it between caches.
        let is_host = position + 1 == middle;
        let site = match () {
            () if position == middle => block.clone(),
            () if is_host => task.clone(),
            () => row.clone(),
        };
        match &site {
            None => extents[position].clear(),
            Some(_) if position == middle || is_host => {}
            Some(_) => extents[position][..leading].fill(Some(1)),
        }
        let mut sketch = Sketch::new(kernel, position, &extents[position], machine);
        let context = Context { shares: site.is_none(), ..Context::default() };
        site.into_iter().for_each(|site| sketch.push(Action::ComputeAt(site)));
        if is_host {
            let rows = sketch.own()[..leading].to_vec();
            row = sketch.enter(&rows);
        }
        schedule_stage(&mut sketch, position, &context);
        steps.append(&mut sketch.steps);
    }
    steps
}

/// Cuts the last stage into blocks, and leaves the sketch with the loops of one row.
fn make_blocks(root: &mut Sketch, middle: usize, leading: usize) -> Sites {
    let (stages, machine) = (&root.kernel.stages, root.machine);
    let (threads, l2) = (machine.threads as i64, machine.l2_bytes);
    let bytes = |stage: &Stage| {
        stage.axes[leading..].iter().map(Var::extent).product::<Index>().estimate().max(1) * 4
    };
    let row_bytes = bytes(&stages[middle]) + bytes(&stages[middle - 1]);
    let weights = bytes(&stages[middle]) * stages[middle].reduced_axes()[0].extent().estimate();

    let (mut outer, columns) =
        (root.own()[..leading].to_vec(), root.own().pop().expect("there are columns"));
    let rows = outer.last().map_or(1, |rows| rows.typical);
    // Weights that not even the last cache holds take more rows to hide.
    let enough = ROWS_PER_THREAD * if weights > 8 * l2 { 2 } else { 1 };
    let by_rows = rows >= enough * threads || columns.typical <= 2 * root.lanes();

    let mut extents: Vec<_> = outer.iter().map(|axis| (axis.var.clone(), 1)).collect();
    let (mut serial, mut within) = (Vec::new(), Vec::new());
    if let Some(axis) = outer.pop() {
        // Weights that do not stay in cache are read again for each block, so blocks are larger.
        let fitting = match weights < l2 * 2 / 3 {
            true => (l2 / 4 / row_bytes).max(2 * TILE_ROWS),
            false => (l2 / row_bytes).max(enough),
        };
        let most = ((fitting + TILE_ROWS / 2) / TILE_ROWS).min(8) * TILE_ROWS;
        let length = match () {
            () if !by_rows => most.max(rows),
            () if axis.fixed && rows <= 2 * most * threads => root.balanced(rows, most + 1),
            () => most,
        };
        extents[leading - 1].1 = length.min(rows);
        let (blocks, block) = root.split(&axis, length);
        outer.push(blocks);
        within.push(block);
    }
    if !by_rows {
        let widest = machine.registers() as i64 / 8 + 1;
        let pairs = div_ceil(columns.typical, root.lanes() * threads).clamp(2, widest) / 2;
        let (panels, panel) = root.split(&columns, 2 * pairs * root.lanes());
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
