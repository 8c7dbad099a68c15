//! Applies a schedule's steps to a kernel's stages, and refuses those that could change the result.
//! Nothing here depends on sizes, so a schedule that passes is right for all of them.

mod gpu;
mod inline;
mod loops;
mod modes;
mod places;
mod rewrite;
mod rfactor;

pub use inline::{check_inlinable, inlined};
pub use loops::{Arranged, Factor, Mode, Reshape, TANGLED};
pub use places::{Place, Storage};
pub use rewrite::rewritten;
pub use rfactor::{accumulation, rfactor};

use crate::{Action, Error, Step};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::cmp::Reverse;
use std::fmt::Display;
use tensor_ir::{BufferId, Kernel, Machine};

/// The most names in a message's list.
const MOST_LISTED: usize = 24;

/// The outcome of a check, with the reason if it fails.
type Checked<T = ()> = Result<T, String>;

/// A step, and the position of the one in the schedule that it is or stands in for.
type Numbered<'a> = (usize, &'a Step);

fn ensure(holds: bool, reason: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(reason()) }
}

fn list(names: impl Iterator<Item = impl Display>) -> String {
    let mut names = names.fuse();
    let shown = names.by_ref().take(MOST_LISTED).join(", ");
    if names.next().is_some() { shown + " and more" } else { shown }
}

fn no_stage(name: &str, stages: impl Iterator<Item = impl Display>) -> String {
    format!("there is no stage {name}; the stages are: {}", list(stages))
}

pub fn arrange<'a>(
    kernel: &'a Kernel,
    steps: &'a [Step],
    machine: &Machine,
) -> Result<Arrangement<'a>, Error> {
    let is_gpu = machine.gpu.is_some();
    for (number, step) in steps.iter().enumerate() {
        gpu::check_target(&step.action, is_gpu)
            .map_err(|why| Error::in_step(steps, number, why))?;
    }
    let (kernel, implied) = rewritten(kernel, steps, is_gpu)?;
    let all = steps.iter().enumerate().chain(implied.iter().map(|(number, step)| (*number, step)));
    let all = all.collect_vec();
    let mut arrangement = Arrangement::new(kernel, steps, &all);
    arrangement.stages.iter_mut().for_each(|stage| stage.is_on_gpu = is_gpu);
    arrangement.apply(&all, Arrangement::shape)?;
    arrangement.substitute_inlined()?;
    arrangement.apply(&all, Arrangement::mark)?;
    // Whether a place is legal depends on where the later stages are.
    let later_first =
        |(_, step): &Numbered| Reverse(arrangement.positions.get(&step.stage).copied());
    let is_move = |(_, step): &Numbered| matches!(step.action, Action::ComputeAt(_));
    let moves = all.iter().copied().filter(is_move).sorted_by_key(later_first).collect_vec();
    arrangement.apply(
        &[moves, all.iter().copied().filter(|step| !is_move(step)).collect()].concat(),
        Arrangement::locate,
    )?;
    arrangement.apply(&all, Arrangement::shorten)?;
    if let Some(gpu) = &machine.gpu {
        arrangement.apply(&all, Arrangement::settle_on_gpu)?;
        arrangement.share_out(gpu)?;
    }
    for (_, stage) in arrangement.live() {
        stage.check_modes().map_err(|(step, reason)| arrangement.blame(step, reason))?;
    }
    Ok(arrangement)
}

/// A kernel's stages, as a schedule arranges them.
pub struct Arrangement<'a> {
    /// With the stages and buffers that steps add. The other buffers keep their ids.
    pub kernel: Cow<'a, Kernel>,
    pub stages: Vec<Arranged>,
    steps: &'a [Step],
    positions: FxHashMap<String, usize>,
}

impl<'a> Arrangement<'a> {
    fn new(kernel: Cow<'a, Kernel>, steps: &'a [Step], all: &[Numbered]) -> Self {
        let names = (0..kernel.stages.len()).map(|position| kernel.stage_name(position));
        let positions: FxHashMap<_, _> = names.clone().zip(0..).collect();
        let mut moved = vec![false; kernel.buffers.len()];
        let mut whole = vec![Vec::new(); kernel.stages.len()];
        for (_, step) in all {
            match (&step.action, positions.get(&step.stage)) {
                (Action::ComputeAt(_), Some(&n)) => moved[kernel.stages[n].buffer.0] = true,
                (Action::Whole(axis), Some(&n)) => whole[n].push(axis.as_str()),
                _ => {}
            }
        }
        let stages = itertools::izip!(names, &kernel.stages, &whole).map(|(name, stage, whole)| {
            Arranged::new(name, stage, &|axis| !moved[stage.buffer.0] || whole.contains(&axis))
        });
        Self { stages: stages.collect(), kernel, steps, positions }
    }

    pub fn blame(&self, step: usize, reason: String) -> Error {
        Error::in_step(self.steps, step, reason)
    }

    /// The stages that are not inlined, with their positions.
    pub fn live(&self) -> impl Iterator<Item = (usize, &Arranged)> {
        self.stages.iter().enumerate().filter(|(_, stage)| !stage.is_inlined())
    }

    /// The positions of the stages that define and update a buffer.
    pub fn writers(&self, buffer: BufferId) -> impl Iterator<Item = usize> {
        self.stages.iter().positions(move |arranged| arranged.stage.buffer == buffer)
    }

    /// The positions of the other stages that read it.
    pub fn readers(&self, buffer: BufferId) -> impl Iterator<Item = usize> {
        self.stages.iter().positions(move |it| it.reads(buffer) && it.stage.buffer != buffer)
    }

    fn find(&self, name: &str) -> Checked<usize> {
        let missing = || no_stage(name, self.live().map(|(_, stage)| &stage.name));
        let position = *self.positions.get(name).ok_or_else(missing)?;
        let inlined = self.stages[position].is_inlined();
        ensure(!inlined, || format!("{name} is inlined, so it has no loops or storage"))?;
        Ok(position)
    }

    fn apply(
        &mut self,
        steps: &[Numbered],
        pass: fn(&mut Self, Numbered) -> Checked,
    ) -> Result<(), Error> {
        steps.iter().try_for_each(|&step| pass(self, step).map_err(|why| self.blame(step.0, why)))
    }

    /// Applies a step that changes loops.
    fn shape(&mut self, (number, step): Numbered) -> Checked {
        let position = self.find(&step.stage)?;
        let stage = &mut self.stages[position];
        stage.last_step = Some(number);
        match &step.action {
            Action::Split { name, factor, outer, inner } => {
                stage.split(name, Factor::Fixed(*factor), outer, inner)
            }
            Action::Divide { name, shares, outer, inner } => {
                stage.split(name, Factor::Shares(*shares), outer, inner)
            }
            Action::Tile { names, factors, outer, inner } => {
                stage.tile(names, factors, outer, inner)
            }
            Action::Fuse { outer, inner, fused } => stage.fuse(outer, inner, fused),
            Action::Reorder(names) => stage.reorder(names),
            Action::Unroll(name) => stage.set_mode(name, Mode::Unrolled, number),
            Action::Vectorize(name) => stage.set_mode(name, Mode::Vector, number),
            Action::Parallel(name) | Action::Blocks(name) => {
                stage.set_mode(name, Mode::Parallel, number)
            }
            Action::Threads(name) => stage.bind_to_threads(name, number),
            Action::Matrix(names) => stage.bind_to_matrix(names, number),
            Action::ParallelOn(name, tasks) => stage.share_among(name, *tasks, number),
            Action::Peel(name) => stage.set_mode(name, Mode::Peeled, number),
            Action::Inline => self.inline(position, number),
            Action::Whole(name) => {
                let axes = || stage.stage.axes.iter().map(|axis| axis.name());
                ensure(axes().contains(name.as_str()), || {
                    format!("{} has no axis {name}; its axes are: {}", stage.name, list(axes()))
                })
            }
            _ => Ok(()),
        }
    }

    /// Applies a step that needs the final loops, and that others' places depend on.
    fn mark(&mut self, (_, step): Numbered) -> Checked {
        let Action::Pack(side, site) = &step.action else { return Ok(()) };
        self.pack(self.find(&step.stage)?, *side, site.as_ref())
    }

    /// Applies a step that depends on where stages are.
    fn locate(&mut self, (number, step): Numbered) -> Checked {
        let position = || self.find(&step.stage);
        match &step.action {
            Action::ComputeAt(site) => self.compute_at(position()?, site),
            Action::StoreAt(site) => self.store_at(position()?, site.as_ref()),
            Action::InRegisters => self.store_in_registers(position()?, number),
            Action::Pack(side, _) => self.check_pack(position()?, *side),
            Action::Spread { name, among } => {
                position().and_then(|position| self.stages[position].spread(name, *among))
            }
            Action::Prefetch { name, rate } => {
                position().and_then(|position| self.stages[position].prefetch_in(name, *rate))
            }
            _ => Ok(()),
        }
    }
}

/// Checks that a buffer may be computed later than the kernel says, and in parts: only the kernel
/// sees it, and what it is made from stays as it is.
fn check_movable(kernel: &Kernel, buffer: BufferId) -> Checked {
    ensure(kernel.buffer(buffer).role == tensor_ir::Role::Internal, || "it is an output".into())?;
    let writers = kernel.stages.iter().enumerate().filter(|(_, stage)| stage.buffer == buffer);
    for (position, stage) in writers {
        let read = stage.loads().map(|(id, _)| id).filter(|&id| id != buffer).collect_vec();
        if let Some(update) =
            kernel.stages[position..].iter().position(|s| read.contains(&s.buffer))
        {
            return Err(format!(
                "{} later updates what it reads",
                kernel.stage_name(position + update)
            ));
        }
    }
    Ok(())
}
