//! A contraction with constant weights between two chains of maps, all on the same rows, as in a
//! Winograd convolution. The contraction takes a block of rows, and the maps take one at a time.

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
    let [_, right] = kernel.stages[position].contraction()?;
    let weighted = right.loads().all(|(id, _)| kernel.buffer(id).role == Role::Constant);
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

pub fn schedule(kernel: &Kernel, middle: usize, machine: &Machine) -> Vec<Step> {
    let (contraction, last) = (&kernel.stages[middle], kernel.stages.len() - 1);
    let leading = row_axes(contraction).len();
    let mut root = Sketch::new(kernel, last, &[], machine);
    let mut outer = root.own()[..leading].to_vec();
    let columns = root.own().pop().expect("there are columns");

    let threads = machine.threads as i64;
    let bytes = |stage: &Stage| {
        stage.axes[leading..].iter().map(|axis| axis.extent()).product::<Index>().estimate() * 4
    };
    let row_bytes = bytes(contraction) + bytes(&kernel.stages[middle - 1]);
    let weight_bytes = bytes(contraction) * contraction.reduced_axes()[0].extent().estimate();
    let rows = outer.last().map_or(1, |rows| rows.typical);
    // Weights that not even the last cache holds take more rows to hide.
    let enough =
        if weight_bytes > 8 * machine.l2_bytes { 2 * ROWS_PER_THREAD } else { ROWS_PER_THREAD };
    let by_rows = rows >= enough * threads || columns.typical <= 2 * root.lanes();

    let mut extents: Vec<_> = outer.iter().map(|axis| (axis.var.clone(), 1)).collect();
    let mut within = Vec::new();
    if let Some(axis) = outer.pop() {
        // Weights that do not stay in cache are read again for each block, so blocks are larger.
        let most = match () {
            () if weight_bytes < machine.l2_bytes * 2 / 3 => {
                (machine.l2_bytes / 4 / row_bytes).max(12)
            }
            () => (machine.l2_bytes / row_bytes).max(enough),
        };
        let most = div_ceil(most - 2, TILE_ROWS).min(8) * TILE_ROWS;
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
    let mut serial = Vec::new();
    if !by_rows {
        let widest = machine.registers() as i64 / 8 + 1;
        let width = div_ceil(columns.typical, root.lanes() * threads).clamp(2, widest) / 2
            * 2
            * root.lanes();
        extents.push((columns.var.clone(), width));
        let (panels, _) = root.split(&columns, width);
        let (shares, share) = root.split(&panels, div_ceil(panels.typical, threads));
        outer.insert(0, shares);
        serial.push(share);
    }
    outer.iter().for_each(|axis| root.mark(Action::Parallel, axis));
    // Threads that share a block's columns each prepare its rows, which is cheaper than passing
    // them from cache to cache.
    let task = outer.last().map(|axis| root.site(axis));
    outer.extend(serial);
    let block = outer.last().map(|axis| root.site(axis));
    outer.extend(within);
    let mut row = enter(&mut root, outer);
    schedule_stage(&mut root, last, &Context::default());
    let mut steps = root.steps;

    let mut extents = block_extents(kernel, &extents);
    for position in (0..last).rev() {
        let is_host = position + 1 == middle;
        let site = match () {
            () if position == middle => block.clone(),
            () if is_host => task.clone(),
            () => row.clone(),
        };
        match &site {
            None => extents[position].clear(),
            Some(_) if position != middle && !is_host => extents[position][..leading].fill(Some(1)),
            Some(_) => {}
        }
        let mut sketch = Sketch::new(kernel, position, &extents[position], machine);
        site.iter().for_each(|site| sketch.push(Action::ComputeAt(site.clone())));
        if is_host {
            let outer = sketch.own()[..leading].to_vec();
            outer
                .iter()
                .filter(|_| site.is_none())
                .for_each(|axis| sketch.mark(Action::Parallel, axis));
            row = enter(&mut sketch, outer);
        }
        let shares = site.is_none() && (!is_host || leading == 0);
        schedule_stage(&mut sketch, position, &Context { shares, ..Context::default() });
        steps.append(&mut sketch.steps);
    }
    steps
}

fn enter(sketch: &mut Sketch, outer: Vec<Axis>) -> Option<Site> {
    sketch.enter(&outer);
    outer.last().map(|axis| sketch.site(axis))
}
