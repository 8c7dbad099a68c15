//! Default schedules, chosen from a kernel's structure and the machine.
//!
//! Each stage gets the template for its own shape: map, reduction, stencil or contraction. The last
//! stage of a kernel also chooses a block, and the stages that feed it are computed block by block.
//! A general graph of stages is a pipeline, whose stages are placed by what they cost.

mod contraction;
mod gpu;
mod map;
mod pipeline;
mod reduction;
mod rows;
mod sandwich;
mod sketch;
mod stencil;

use crate::arrange::check_inlinable;
use crate::{Action, Schedule, Site, Step, Variant};
use rustc_hash::FxHashMap;
use sketch::{Axis, Sketch};
use tensor_ir::{BufferId, Index, Kernel, Knobs, Machine, Stage, Var};

/// Where a stage runs.
#[derive(Clone, Default)]
struct Context {
    /// Whether the stage has to make its own tasks.
    shares: bool,
    /// What other stages would like to make for it, block by block.
    feed: Feed,
    /// The loop in which factors that serve several blocks are best packed.
    pack_at: Option<Site>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Feed {
    #[default]
    Nothing,
    /// Elements that cost little to make twice.
    Maps,
    Reductions,
}

impl Feed {
    fn of(kernel: &Kernel, feeders: &[usize]) -> Self {
        match feeders {
            [] => Self::Nothing,
            _ if feeders.iter().any(|&n| kernel.stages[n].reduces()) => Self::Reductions,
            _ => Self::Maps,
        }
    }
}

impl Context {
    fn is_fed(&self) -> bool {
        self.feed != Feed::Nothing
    }

    /// For a stage that is computed inside `block`.
    fn inside(block: &Block) -> Self {
        Self { pack_at: block.pack_at.clone(), ..Self::default() }
    }
}

/// The loop in which the other stages are computed.
struct Block {
    site: Site,
    /// For each axis of the stages that host others, how much of it one iteration covers, if not all.
    extents: Vec<(Var, i64)>,
    pack_at: Option<Site>,
}

/// What every template is given beside its stage.
#[derive(Clone, Copy)]
struct Setting<'a> {
    machine: &'a Machine,
    knobs: &'a Knobs,
}

/// A schedule that is fast without tuning, as far as `knobs` leave it alone. A knob is called
/// `stage.choice`.
pub fn template(kernel: &Kernel, machine: &Machine, knobs: &Knobs) -> Schedule {
    if let Some(gpu) = machine.gpu {
        return gpu::template(kernel, gpu, Setting { machine, knobs });
    }
    let single = contraction::single_row_size(kernel, machine).map(|size| {
        let setting = Setting { machine, knobs: &Knobs::default() };
        Variant::when_one(&size, steps(&kernel.specialised(&size, 1), setting))
    });
    let steps = steps(kernel, Setting { machine, knobs });
    let variants = single.into_iter().chain(contraction::unwidened(kernel, &steps)).collect();
    Schedule { steps, variants }
}

fn steps(kernel: &Kernel, setting: Setting) -> Vec<Step> {
    if let Some(middle) = sandwich::filling(kernel) {
        return sandwich::schedule(kernel, middle, setting);
    }
    if pipeline::fits(kernel) {
        return pipeline::schedule(kernel, setting);
    }
    let (mut kernel, mut steps) = (kernel.clone(), Vec::new());
    let last = kernel.stages.len() - 1;
    let mut feeders = feeders(&kernel);
    let paddings = feeders.extract_if(.., |&mut padding| {
        let next = Sketch::new(&kernel, padding + 1, &[], setting);
        stencil::absorbs(&next, &kernel.stages[padding])
    });
    let paddings: Vec<_> = paddings.collect();
    for &padding in &paddings {
        let producer = kernel.stages[padding].clone();
        kernel.stages[padding + 1..].iter_mut().for_each(|stage| stage.inline(&producer));
        steps.push(Step { stage: kernel.stage_name(padding), action: Action::Inline });
    }

    let mut root = Sketch::new(&kernel, last, &[], setting);
    let mut block = schedule_last(&mut root, &feeders);
    steps.append(&mut root.steps);
    for position in (0..last).rev().filter(|position| !paddings.contains(position)) {
        let mut sketch;
        if let Some(outer) = block.as_mut().filter(|_| feeders.contains(&position)) {
            let extents = &block_extents(&kernel, &outer.extents)[position];
            sketch = Sketch::new(&kernel, position, extents, setting);
            let earlier = &feeders[..feeders.partition_point(|&n| n < position)];
            schedule_inside(&mut sketch, outer, earlier);
        } else {
            sketch = Sketch::new(&kernel, position, &[], setting);
            schedule_stage(&mut sketch, &Context { shares: true, ..Context::default() });
        }
        steps.append(&mut sketch.steps);
    }
    steps
}

/// Schedules a stage in `block`. A stencil that the `earlier` stages feed gives them a smaller one.
fn schedule_inside(sketch: &mut Sketch, block: &mut Block, earlier: &[usize]) {
    sketch.push(Action::ComputeAt(block.site.clone()));
    let mut context = Context::inside(block);
    if stencil::fits(sketch) && !contraction::fits(sketch) && feed_only(earlier, sketch) {
        context.feed = Feed::of(sketch.kernel, earlier);
    }
    if let Some(inner) = schedule_stage(sketch, &context).filter(|_| context.is_fed()) {
        block.site = inner.site;
        block.extents.extend(inner.extents);
    }
}

/// Whether the `earlier` stages serve nothing but one another and the stage of `sketch`.
fn feed_only(earlier: &[usize], sketch: &Sketch) -> bool {
    let stages = &sketch.kernel.stages;
    let mut later = stages.iter().skip_while(|it| it.buffer != sketch.stage.buffer).skip(1);
    !later.any(|reader| earlier.iter().any(|&n| reader.reads(stages[n].buffer)))
}

/// Schedules a kernel's last stage, and returns the block in which its `feeders` go, if it has one.
fn schedule_last(sketch: &mut Sketch, feeders: &[usize]) -> Option<Block> {
    let Some(block) = rows::block(sketch, feeders) else {
        let context =
            Context { shares: true, feed: Feed::of(sketch.kernel, feeders), pack_at: None };
        return schedule_stage(sketch, &context);
    };
    schedule_stage(sketch, &Context::inside(&block));
    Some(block)
}

/// The stages that can be computed inside the last one. What a contraction packs is not among them.
fn feeders(kernel: &Kernel) -> Vec<usize> {
    let last = kernel.stages.len() - 1;
    let mut feeders = Vec::new();
    for position in (0..last).rev().filter(|_| !kernel.stages[last].is_ordered()) {
        let buffer = kernel.stages[position].buffer;
        let allows = |(n, reader): (usize, &Stage)| {
            let is_inside = n == last || feeders.contains(&n);
            !reader.reads(buffer) || is_inside && !packs(reader, buffer)
        };
        if check_inlinable(kernel, position).is_ok() && kernel.stages.iter().enumerate().all(allows)
        {
            feeders.insert(0, position);
        }
    }
    feeders
}

fn packs(stage: &Stage, buffer: BufferId) -> bool {
    stage.reuses() && stage.sides().is_some_and(|[_, right]| right[0].reads(buffer))
}

/// Applies the template that fits a stage.
fn schedule_stage(sketch: &mut Sketch, context: &Context) -> Option<Block> {
    let stage = sketch.stage;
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
    let mut known: FxHashMap<_, _> = last.iter().cloned().collect();
    for stage in kernel.stages.iter().rev().skip(1) {
        let reads: Vec<_> = kernel.stages.iter().flat_map(|s| s.reads_of(stage.buffer)).collect();
        for (dim, own) in stage.store.iter().enumerate() {
            let mut lengths = reads.iter().map(|index| length_in_block(&index[dim], &known));
            if let Some(axis) = own.as_var()
                && let Some(longest) = lengths.try_fold(1, |most, length| Some(length?.max(most)))
            {
                known.entry(axis.clone()).or_insert(longest);
            }
        }
    }
    let extents = |stage: &Stage| stage.axes.iter().map(|axis| known.get(axis).copied()).collect();
    kernel.stages.iter().map(extents).collect()
}

/// About how many values `index` takes in a block, if it depends on one of the `blocked` axes.
fn length_in_block(index: &Index, blocked: &FxHashMap<Var, i64>) -> Option<i64> {
    let span = |var: &Var| {
        let end = blocked.get(var).map(|&extent| Index::from(extent)).or(var.end().cloned())?;
        Some([0.into(), end - 1])
    };
    let is_blocked = index.any_var(&mut |var| blocked.contains_key(var));
    let [first, last] = index.bounds(&span).filter(|_| is_blocked)?;
    Some((last - first + 1).estimate())
}
