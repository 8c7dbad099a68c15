//! Constant folding: runs, once, the launches that no input affects, weight packing among them.
//!
//! The constants that remain in use are written straight to their places in one block, in the order
//! in which a run reads them.

mod job;

use crate::arena::lay_out;
use crate::block::{Block, CACHE_LINE};
use crate::sizes::measure;
use crate::{Error, Routine, Shaped};
use bytes::Bytes;
use itertools::{Either, Itertools};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use tensor_ir::plan::{self, Step, TensorId, TensorInfo};
use tensor_ir::{Index, Tensor};

type Plan = tensor_ir::Plan<Arc<Routine>>;
type Launch = plan::Launch<Arc<Routine>>;
type Copied<'a> = dyn Fn(&[u8]) + Sync + 'a;

/// Giving back less memory than this is not worth a system call.
const LARGE: usize = 256 << 10;

/// Runs and removes each launch whose inputs are constant and whose sizes and outputs are static.
/// The result shares no memory with the constants of `plan`. Works on the current rayon pool, and
/// tells `copied` of each large constant as soon as it has done with it.
pub fn fold_constants(plan: Plan, copied: &Copied) -> Result<Plan, Error> {
    let foldable = foldable(&plan);
    let Plan { mut tensors, inputs, binds, steps, outputs } = plan;
    let (mut launches, mut steps): (Vec<_>, Vec<_>) =
        steps.into_iter().zip(foldable).partition_map(|pair| match pair {
            (Step::Launch(launch), true) => Either::Left(launch),
            (step, _) => Either::Right(fold_nested(step, copied)),
        });
    share_results(&mut launches, &mut steps, &outputs);
    let mut is_constant: Vec<bool> = tensors.iter().map(|info| info.constant.is_some()).collect();
    launches.iter().flat_map(|launch| &launch.outputs).for_each(|id| is_constant[id.0] = true);
    let used = steps.iter().flat_map(Step::inputs).chain(&outputs).copied();
    let kept: Vec<TensorId> = used.filter(|id| is_constant[id.0]).unique().collect();

    let sizes: Vec<usize> = kept.iter().map(|id| bytes(&tensors[id.0])).try_collect()?;
    let (places, total) = lay_out(sizes.iter().copied());
    // Packing skips the padding, and constants may be written to a file.
    let mut block = Block::zeroed(total).ok_or_else(|| {
        refused(&tensors[kept[sizes.iter().position_max().unwrap_or_default()].0])
    })?;
    let mut rest = &mut *block;
    let destinations = kept.iter().zip(&sizes).map(|(&id, &size)| {
        let piece = rest.split_off_mut(..size.next_multiple_of(CACHE_LINE));
        (id, &mut piece.expect("the block holds every piece")[..size])
    });
    let jobs = job::jobs(&mut tensors, launches, destinations);
    let if_large = |bytes: &[u8]| {
        if bytes.len() >= LARGE {
            copied(bytes);
        }
    };
    jobs.into_par_iter().try_for_each(|job| job.run(&tensors, &if_large))?;

    let block = Bytes::from_owner(block);
    for (id, place) in kept.into_iter().zip(places) {
        let info = &mut tensors[id.0];
        let shape = shape(info).map(|size| size as usize).collect_vec();
        let tensor = Tensor::from_bytes(info.dtype, &shape, block.slice(place));
        info.constant = Some(tensor.expect("the tensor was measured"));
    }
    Ok(Plan { tensors, inputs, binds, steps, outputs })
}

/// A nested plan may never run, so one whose folding fails is left to fail when it does.
fn fold_nested(step: Step<Arc<Routine>>, copied: &Copied) -> Step<Arc<Routine>> {
    let Step::Call { label, call, inputs, outputs, binds } = step else { return step };
    let call = call.map(|plan| fold_constants(plan.clone(), copied).unwrap_or(plan));
    Step::Call { label, call, inputs, outputs, binds }
}

/// Which steps can run now. A tensor is constant only if all the launches that write it can.
pub fn foldable<K>(plan: &tensor_ir::Plan<K>) -> Vec<bool> {
    let is_static = |sizes: &[Index]| sizes.iter().all(|size| size.as_constant().is_some());
    let mut varies: Vec<bool> = plan.tensors.iter().map(|info| !is_static(&info.shape)).collect();
    plan.inputs.iter().for_each(|id| varies[id.0] = true);
    let mut doomed = false;
    let candidates = plan.steps.iter().map(|step| {
        doomed |= matches!(step, Step::Check(check) if check.holds.is_negative());
        !doomed && matches!(step, Step::Launch(launch) if is_static(&launch.sizes))
    });
    let mut foldable: Vec<bool> = candidates.collect();
    loop {
        let mut changed = false;
        for (step, foldable) in plan.steps.iter().zip(&mut foldable) {
            *foldable &= !step.tensors().any(|id| varies[id.0]);
            for id in step.outputs().iter().filter(|_| !*foldable) {
                changed |= !std::mem::replace(&mut varies[id.0], true);
            }
        }
        if !changed {
            return foldable;
        }
    }
}

/// Drops each launch that repeats an earlier one, so that weights that layers share are packed once.
fn share_results(
    launches: &mut Vec<Launch>,
    steps: &mut [Step<Arc<Routine>>],
    outputs: &[TensorId],
) {
    let writers =
        launches.iter().flat_map(|launch| &launch.outputs).chain(outputs).copied().counts();
    let mut earlier = FxHashMap::default();
    let mut renamed = FxHashMap::default();
    let rename = |ids: &mut [TensorId], renamed: &FxHashMap<_, TensorId>| {
        ids.iter_mut().for_each(|id| *id = *renamed.get(id).unwrap_or(id));
    };
    launches.retain_mut(|launch| {
        rename(&mut launch.inputs, &renamed);
        let &[result] = launch.outputs.as_slice() else { return true };
        if launch.tensors().any(|id| writers.get(&id).is_some_and(|&count| count > 1)) {
            return true;
        }
        let work = (Arc::as_ptr(&launch.kernel), launch.inputs.clone(), launch.sizes.clone());
        let first = *earlier.entry(work).or_insert(result);
        renamed.insert(result, first);
        first == result
    });
    steps.iter_mut().for_each(|step| rename(step.inputs_mut(), &renamed));
}

/// The shape of a static tensor.
fn shape(info: &TensorInfo) -> impl Iterator<Item = i64> + Clone {
    info.shape.iter().map(Index::estimate)
}

fn bytes(info: &TensorInfo) -> Result<usize, Error> {
    measure(info, shape(info))
}

fn refused(info: &TensorInfo) -> Error {
    Error::OutOfMemory { name: info.name.clone(), shaped: Shaped::new(info.dtype, shape(info)) }
}
