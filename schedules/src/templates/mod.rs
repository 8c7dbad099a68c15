//! Default schedules, chosen from a kernel's structure and the machine.
//!
//! Each stage gets the template for its own shape: map, reduction, stencil or contraction. The last
//! stage of a kernel also chooses a block, and the stages that feed it are computed block by block.

mod contraction;
mod map;
mod reduction;
mod rows;
mod sandwich;
mod sketch;
mod stencil;

use crate::arrange::check_movable;
use crate::{Action, Schedule, Site, Step, Variant};
use sketch::{Axis, Sketch};
use tensor_ir::{Index, Kernel, Machine, Stage, Var};

/// Where a stage runs.
#[derive(Clone, Default)]
struct Context {
    /// Whether the stage has to make its own tasks.
    shares: bool,
    /// Whether other stages feed it, and would like to do so block by block.
    is_fed: bool,
    /// The loop in which factors that serve several blocks are best packed.
    pack_at: Option<Site>,
}

/// The loop of the last stage in which the other stages are computed.
struct Block {
    site: Site,
    /// For each axis of the last stage, how much of it one iteration covers, if not all.
    extents: Vec<(Var, i64)>,
    pack_at: Option<Site>,
}

/// A schedule that is fast without tuning.
pub fn template(kernel: &Kernel, machine: &Machine) -> Schedule {
    let variant = contraction::single_row_size(kernel).map(|size| Variant {
        size: size.name().into(),
        steps: steps(&kernel.specialised(&size, 1), machine),
    });
    Schedule { steps: steps(kernel, machine), variant }
}

fn steps(kernel: &Kernel, machine: &Machine) -> Vec<Step> {
    if let Some(middle) = sandwich::filling(kernel) {
        return sandwich::schedule(kernel, middle, machine);
    }
    let mut kernel = kernel.clone();
    let mut steps = Vec::new();
    let last = kernel.stages.len() - 1;
    let mut feeders = feeders(&kernel);
    let mut others: Vec<_> = (0..last).collect();

    if let Some(&padding) = feeders.last()
        && stencil::absorbs(&Sketch::new(&kernel, last, &[], machine), &kernel.stages[padding])
    {
        let producer = kernel.stages[padding].clone();
        kernel.stages[padding + 1..].iter_mut().for_each(|stage| stage.inline(&producer));
        steps.push(Step { stage: kernel.stage_name(padding), action: Action::Inline });
        feeders.pop();
        others.remove(padding);
    }

    let mut root = Sketch::new(&kernel, last, &[], machine);
    let context = Context { shares: true, is_fed: !feeders.is_empty(), pack_at: None };
    let block = match rows::block(&mut root, &feeders) {
        Some(block) => {
            schedule_stage(
                &mut root,
                last,
                &Context { pack_at: block.pack_at.clone(), ..Context::default() },
            );
            Some(block)
        }
        None => schedule_stage(&mut root, last, &context),
    };
    steps.append(&mut root.steps);

    let extents = block.as_ref().map(|block| block_extents(&kernel, &block.extents));
    for position in others.into_iter().rev() {
        let placed = block.as_ref().zip(extents.as_ref()).filter(|_| feeders.contains(&position));
        let mut sketch =
            Sketch::new(&kernel, position, placed.map_or(&[], |(_, e)| &e[position]), machine);
        let mut context = Context { shares: true, ..Context::default() };
        if let Some((block, _)) = placed {
            sketch.push(Action::ComputeAt(block.site.clone()));
            context = Context { pack_at: block.pack_at.clone(), ..Context::default() };
        }
        schedule_stage(&mut sketch, position, &context);
        steps.append(&mut sketch.steps);
    }
    steps
}

/// The stages that can be computed inside the last one. What a contraction packs is not among them.
fn feeders(kernel: &Kernel) -> Vec<usize> {
    let last = kernel.stages.len() - 1;
    let mut feeders = Vec::new();
    for position in (0..last).rev().filter(|_| !kernel.stages[last].is_ordered()) {
        let is_read = |(buffer, _): (_, &[Index])| buffer == kernel.stages[position].buffer;
        let allows = |(n, reader): (usize, &Stage)| match n == last || feeders.contains(&n) {
            true => reader.contraction().is_none_or(|[_, right]| !right.loads().any(is_read)),
            false => !reader.loads().any(is_read),
        };
        if check_movable(kernel, position).is_ok() && kernel.stages.iter().enumerate().all(allows) {
            feeders.insert(0, position);
        }
    }
    feeders
}

/// Applies the template that fits a stage.
fn schedule_stage(sketch: &mut Sketch, position: usize, context: &Context) -> Option<Block> {
    let stage = &sketch.kernel.stages[position];
    if stage.is_ordered() {
        map::ordered(sketch, |axis: &Axis| stage.is_independent(&axis.var));
        return None;
    }
    if contraction::fits(sketch) || !stencil::fits(sketch) {
        sketch.remove_divisions();
    }
    if sketch.reduced().is_empty() {
        map::schedule(sketch, context);
        None
    } else if contraction::fits(sketch) {
        contraction::schedule(sketch, context)
    } else if stencil::fits(sketch) {
        stencil::schedule(sketch, context)
    } else {
        reduction::schedule(sketch, context);
        None
    }
}

/// For each axis of each stage, about how much of it a block of the last stage needs, if not all.
fn block_extents(kernel: &Kernel, last: &[(Var, i64)]) -> Vec<Vec<Option<i64>>> {
    let mut known = last.to_vec();
    for stage in kernel.stages.iter().rev().skip(1) {
        let loads = kernel.stages.iter().flat_map(|reader| reader.loads());
        let reads: Vec<_> =
            loads.filter(|(buffer, _)| *buffer == stage.buffer).map(|(_, index)| index).collect();
        for (dim, axis) in
            stage.store.iter().enumerate().filter_map(|(dim, i)| Some((dim, i.as_var()?)))
        {
            let span = |var: &Var| {
                let block =
                    known.iter().find(|(blocked, _)| blocked == var).map(|(_, extent)| *extent);
                Some([0.into(), block.map(Index::from).or_else(|| var.end().cloned())? - 1])
            };
            let length = |index: &&[Index]| {
                let blocked =
                    index[dim].any_var(&mut |var| known.iter().any(|(blocked, _)| blocked == var));
                index[dim]
                    .bounds(&span)
                    .filter(|_| blocked)
                    .map(|[first, last]| (last - first + 1).estimate())
            };
            let longest =
                reads.iter().map(length).try_fold(1, |longest, length| Some(length?.max(longest)));
            known.extend(longest.map(|extent| (axis.clone(), extent)));
        }
    }
    let extent =
        |axis: &Var| known.iter().find(|(blocked, _)| blocked == axis).map(|(_, extent)| *extent);
    kernel.stages.iter().map(|stage| stage.axes.iter().map(extent).collect()).collect()
}
