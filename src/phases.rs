//! Turns kernels into routines, and each launch of a kernel into launches of its routines.

#![allow(unsafe_code)]

use crate::kernels::{Distinct, KernelId};
use crate::{Error, flops};
use backends::{Code, Module};
use runtime::{Description, Routine};
use rustc_hash::FxHashMap;
use schedules::Lowered;
use std::iter;
use std::sync::Arc;
use tensor_ir::plan::{Launch, TensorId, TensorInfo};
use tensor_ir::{Buffer, BufferId, Index, Plan, Role, Substitution, Var};

/// A kernel as routines that run in order.
pub struct Phased {
    sizes: Vec<Var>,
    /// The kernel's parameters, then buffers of which those that a phase names are temporaries.
    buffers: Vec<Buffer>,
    phases: Vec<Phase>,
}

struct Phase {
    routine: Arc<Routine>,
    reads: Vec<BufferId>,
    writes: Vec<BufferId>,
    /// For each of the kernel's sizes, whether the routine depends on it.
    uses: Vec<bool>,
}

/// Loads the code of all the kernels as one module.
pub fn native(
    kernels: &[Distinct],
    compiled: Vec<(Lowered, Vec<Code>)>,
) -> Result<Vec<Phased>, Error> {
    let code: Vec<&Code> = compiled.iter().flat_map(|(_, code)| code).collect();
    let module = Arc::new(Module::load(&code)?);
    let mut entries = (0..).map(|n| module.entry(n));
    let phased = iter::zip(kernels, compiled).map(|(distinct, (lowered, code))| {
        let flops = flops::of_phases(&distinct.kernel, &lowered.phases);
        let phases = itertools::izip!(lowered.phases, code, flops).map(|(phase, code, flops)| {
            let function = phase.function;
            let uses = function.sizes.iter().map(|size| function.mentions(size)).collect();
            let name = format!("{}.{}", distinct.id, function.name);
            let description = Description { name, emitter: code.emitter.name(), flops };
            let entry = (entries.next().expect("the entries never end"), module.clone() as _);
            let (sizes, tasks) = (function.sizes, function.task.extent().clone());
            // SAFETY: the code is this function's, which stays within the kernel's buffers, and
            // `expand` gives it tensors of their shapes.
            let routine =
                unsafe { Routine::native(description, entry, sizes, tasks, function.scratch) };
            Phase {
                routine: Arc::new(routine),
                reads: phase.reads,
                writes: vec![phase.writes],
                uses,
            }
        });
        Phased {
            sizes: distinct.kernel.sizes.clone(),
            buffers: lowered.buffers,
            phases: phases.collect(),
        }
    });
    Ok(phased.collect())
}

/// One phase for each kernel.
pub fn interpreted(kernels: Vec<Distinct>) -> Vec<Phased> {
    let phased = kernels.into_iter().map(|Distinct { id, kernel, .. }| {
        let (sizes, buffers) = (kernel.sizes.clone(), kernel.buffers.clone());
        let parameters = (0..buffers.len()).filter(|&n| buffers[n].role != Role::Internal);
        let (writes, reads) =
            parameters.map(BufferId).partition(|id| buffers[id.0].role == Role::Output);
        let flops = kernel.stages.iter().map(flops::of_stage).sum();
        let description = Description { name: id.to_string(), emitter: "interpreter", flops };
        // SAFETY: a launch's tensors have the shapes of its kernel's buffers.
        let routine = Arc::new(unsafe { Routine::interpreted(description, kernel) });
        let phases = vec![Phase { routine, reads, writes, uses: vec![true; sizes.len()] }];
        Phased { sizes, buffers, phases }
    });
    phased.collect()
}

pub fn expand(plan: Plan<KernelId>, kernels: &[Phased]) -> Plan<Arc<Routine>> {
    plan.replace_launches(&mut |launch, tensors| {
        kernels[launch.kernel.0].launches(&launch, tensors)
    })
}

impl Phased {
    /// The launches that do the work of `launch`. Their temporaries are added to `tensors`.
    fn launches(
        &self,
        launch: &Launch<KernelId>,
        tensors: &mut Vec<TensorInfo>,
    ) -> Vec<Launch<Arc<Routine>>> {
        let sizes = Substitution::of(iter::zip(self.sizes.clone(), launch.sizes.clone()));
        let mut known: FxHashMap<_, _> = (0..).map(BufferId).zip(launch.tensors()).collect();
        let mut tensor = |&id: &BufferId| {
            *known.entry(id).or_insert_with(|| {
                let Buffer { name, dtype, shape, .. } = &self.buffers[id.0];
                let (name, shape) = (format!("{name} of {}", launch.label), sizes.indices(shape));
                tensors.push(TensorInfo { name, dtype: *dtype, shape, constant: None });
                TensorId(tensors.len() - 1)
            })
        };
        // A phase that packs weights can be folded only if it is seen to need no symbolic size.
        let if_used = |(size, &used): (&Index, _)| if used { size.clone() } else { 0.into() };
        let launches = self.phases.iter().map(|phase| Launch {
            kernel: Arc::clone(&phase.routine),
            label: launch.label.clone(),
            inputs: phase.reads.iter().map(&mut tensor).collect(),
            outputs: phase.writes.iter().map(&mut tensor).collect(),
            sizes: iter::zip(&launch.sizes, &phase.uses).map(if_used).collect(),
        });
        launches.collect()
    }
}
