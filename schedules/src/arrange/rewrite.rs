//! The steps that add stages to the kernel. They come first, so that the others can schedule those.

use super::rfactor::rfactor;
use super::{Checked, ensure, list, no_stage};
use crate::{Action, Error, Site, Step};
use itertools::Itertools;
use std::borrow::Cow;
use tensor_ir::{Buffer, BufferId, Expr, Index, Kernel, Role, Stage, Var};

/// The most stages that a schedule may add.
const MOST_ADDED: usize = 1024;

/// The elements that a copy with no steps of its own moves at a time.
const COPIED_AT_ONCE: i64 = 64;

/// Steps that others imply, each with the position of its cause.
type Implied = Vec<(usize, Step)>;

/// The kernel with the stages that `steps` add, and the further steps that those bring.
pub fn rewritten<'a>(
    original: &'a Kernel,
    steps: &[Step],
    is_gpu: bool,
) -> Result<(Cow<'a, Kernel>, Implied), Error> {
    let (mut kernel, mut implied) = (Cow::Borrowed(original), Implied::new());
    for (number, step) in steps.iter().enumerate() {
        let locate = |kernel: &Kernel, added| {
            let has_room = kernel.stages.len() < original.stages.len() + MOST_ADDED;
            ensure(has_room, || format!("a schedule may add at most {MOST_ADDED} stages"))?;
            check_unused(kernel, added)?;
            let names = (0..kernel.stages.len()).map(|position| kernel.stage_name(position));
            names
                .clone()
                .position(|it| it == step.stage)
                .ok_or_else(|| no_stage(&step.stage, names))
        };
        let done = match &step.action {
            Action::Rfactor { axis, pieces, stage, piece } => {
                locate(&kernel, stage).and_then(|position| {
                    rfactor(kernel.to_mut(), position, axis, *pieces, stage, piece)
                })
            }
            Action::Stage { buffer, site, name } => locate(&kernel, name).and_then(|position| {
                add_copy(kernel.to_mut(), position, buffer, name)?;
                let actions = if is_gpu {
                    vec![Action::ComputeAt(site.clone())]
                } else {
                    copy_actions(&kernel, position, site, steps)
                }
                .into_iter();
                implied
                    .extend(actions.map(|action| (number, Step { stage: name.clone(), action })));
                Ok(())
            }),
            _ => Ok(()),
        };
        done.map_err(|reason| Error::in_step(steps, number, reason))?;
    }
    Ok((kernel, implied))
}

fn check_unused(kernel: &Kernel, name: &str) -> Checked {
    ensure(!name.contains('.'), || "only updates have a dot in their names".into())?;
    let is_new = kernel.buffers.iter().all(|buffer| buffer.name != name);
    ensure(is_new, || format!("there is already a buffer called {name}"))
}

/// New axes over all of a buffer, and the index that they spell. They have the names that the
/// buffer's definition gives them, or else `i0`, `i1` and so on.
pub fn axes_over(kernel: &Kernel, id: BufferId) -> (Vec<Var>, Vec<Index>) {
    let definition = kernel.stages.iter().find(|stage| stage.buffer == id);
    let Some(stage) = definition.filter(|stage| stage.is_pure()) else {
        return Expr::axes("i", &kernel.buffer(id).shape);
    };
    let renew = |(index, size): (&Index, _)| Some(Var::below(index.as_var()?.name(), size));
    let axes = stage.store.iter().zip(&kernel.buffer(id).shape).map(renew).collect_vec();
    let index = axes.iter().map(|axis| axis.as_ref().map_or(0.into(), Index::from)).collect();
    (axes.into_iter().flatten().collect(), index)
}

/// Makes the stage at `position` read a copy of `buffer`, whose stage takes that position.
fn add_copy(kernel: &mut Kernel, position: usize, buffer: &str, name: &str) -> Checked {
    let reader = &kernel.stages[position];
    let read = reader.loads().map(|(id, _)| id).filter(|&id| id != reader.buffer).unique();
    let read = read.collect_vec();
    let names = || read.iter().map(|&id| &kernel.buffer(id).name);
    let missing = || format!("it can copy only what it reads of other buffers: {}", list(names()));
    let source = read[names().position(|it| it == buffer).ok_or_else(missing)?];

    let copy = Buffer { name: name.into(), role: Role::Internal, ..kernel.buffer(source).clone() };
    let (dtype, copy) = (copy.dtype, kernel.add_buffer(copy));
    let redirect =
        |id, index: &[Index]| (id == source).then(|| Expr::load(copy, dtype, index.into()));
    kernel.stages[position].map_exprs(|expr| expr.replace_loads(redirect));
    let (axes, store) = axes_over(kernel, source);
    let value = kernel.load(source, &store);
    kernel.stages.insert(position, Stage::new(copy, axes, store, value));
    Ok(())
}

/// Places the copy at `position` and, unless the schedule arranges its loops, vectorises it.
fn copy_actions(kernel: &Kernel, position: usize, site: &Site, steps: &[Step]) -> Vec<Action> {
    let copy = &kernel.stages[position];
    let buffer = kernel.buffer(copy.buffer);
    let arranges = |it: &Step| it.stage == buffer.name && !matches!(it.action, Action::StoreAt(_));
    let order = buffer.order.iter().filter_map(|&dim| copy.store[dim].as_var());
    let order = order.map(Var::to_string).collect_vec();
    let mut actions = vec![Action::ComputeAt(site.clone())];
    if let Some(name) = order.last().cloned().filter(|_| !steps.iter().any(arranges)) {
        let (outer, inner) = (format!("{name}.run"), format!("{name}.lane"));
        let split = Action::Split { name, factor: COPIED_AT_ONCE, outer, inner: inner.clone() };
        actions.extend([Action::Reorder(order), split, Action::Vectorize(inner)]);
    }
    actions
}
