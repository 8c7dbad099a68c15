//! Turns kernels into routines, and each launch of a kernel into launches of its routines.

#![allow(unsafe_code)]

use crate::device::{self, Printed};
use crate::kernels::{Distinct, KernelId};
use crate::pipeline::{Fault, emit, lower};
use crate::{Error, flops};
use backends::{Code, Module};
use itertools::{Itertools, izip};
use runtime::device::{Device, Shader};
use runtime::{Description, Routine};
use rustc_hash::FxHashMap;
use schedules::{Lowered, Schedule};
use std::iter;
use std::sync::Arc;
use tensor_ir::plan::{Check, Launch, TensorId, TensorInfo};
use tensor_ir::{Buffer, BufferId, Index, Kernel, Machine, Plan, Role, Substitution, Var};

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
    /// Whether the routine depends on any of the kernel's sizes.
    uses_sizes: bool,
}

/// A kernel as code that has yet to be made into routines.
pub struct Emitted {
    buffers: Vec<Buffer>,
    phases: Vec<EmittedPhase>,
}

struct EmittedPhase {
    /// Its function has lost its body, which is many times larger than the code.
    outline: schedules::Phase,
    code: Form,
    flops: Index,
    uses_sizes: bool,
}

enum Form {
    Native(Code),
    Device { shader: Shader, limits: Vec<Check>, language: &'static str },
}

impl Emitted {
    pub fn on_cpu(kernel: &Kernel, schedule: &Schedule, machine: &Machine) -> Result<Self, Fault> {
        Self::from_loops(kernel, lower(kernel, schedule, machine)?, machine, None)
    }

    /// Compiles for a `machine`, which is either a processor or the `device`.
    pub fn from_loops(
        kernel: &Kernel,
        lowered: Lowered,
        machine: &Machine,
        device: Option<Device>,
    ) -> Result<Self, Fault> {
        if let Some(device) = device {
            let printed = device::print(&lowered, device)?;
            return Self::on_device(kernel, (lowered, printed), device);
        }
        Ok(Self::native(kernel, emit(lowered, machine)?))
    }

    pub fn native(kernel: &Kernel, (lowered, code): (Lowered, Vec<Code>)) -> Self {
        Self::new(kernel, lowered, code.into_iter().map(Form::Native).collect())
    }

    pub fn on_device(
        kernel: &Kernel,
        (lowered, printed): (Lowered, Vec<Printed>),
        device: Device,
    ) -> Result<Self, Fault> {
        let language = device::language(device);
        let forms = printed.into_iter().map(|Printed { source, limits }| {
            device.compile(&source).map(|shader| Form::Device { shader, limits, language })
        });
        Ok(Self::new(kernel, lowered, forms.try_collect()?))
    }

    fn new(kernel: &Kernel, lowered: Lowered, code: Vec<Form>) -> Self {
        let flops = flops::of_phases(kernel, &lowered);
        let phases = izip!(lowered.phases, code, flops).map(|(mut outline, code, flops)| {
            let function = &mut outline.function;
            let uses_sizes = function.sizes.iter().any(|size| function.mentions(size));
            (function.body, function.values) = Default::default();
            EmittedPhase { outline, code, flops, uses_sizes }
        });
        Self { buffers: lowered.buffers, phases: phases.collect() }
    }

    /// Has each phase run no more than its first `most(tasks)` tasks, which leaves it unfinished.
    pub fn limit_tasks(&mut self, most: impl Fn(&Index) -> Index) {
        for task in self.phases.iter_mut().map(|phase| &mut phase.outline.function.task) {
            *task = Var::below(task.name(), task.extent().lesser(most(task.extent())));
        }
    }
}

/// Loads the machine code of all the kernels as one module.
pub fn load(kernels: &[Distinct], emitted: Vec<Emitted>) -> Result<Vec<Phased>, Error> {
    let phases = emitted.iter().flat_map(|kernel| &kernel.phases);
    let native = phases
        .filter_map(|phase| if let Form::Native(code) = &phase.code { Some(code) } else { None });
    let module = Arc::new(Module::load(&native.collect_vec())?);
    let mut entries = (0..).map(|n| module.entry(n));
    let phased = iter::zip(kernels, emitted).map(|(distinct, Emitted { buffers, phases })| {
        let phases = phases.into_iter().map(|EmittedPhase { outline, code, flops, uses_sizes }| {
            let schedules::Phase { function, reads, writes } = outline;
            let name = format!("{}.{}", distinct.id, function.name);
            let describe = |emitter| Description { name, emitter, flops };
            let (sizes, tasks) = (function.sizes, function.task.extent().clone());
            // SAFETY: the code is this function's, which stays within the kernel's buffers, and
            // `expand` gives it tensors of their shapes.
            let routine = unsafe {
                match code {
                    Form::Native(Code { emitter, .. }) => {
                        let entry = entries.next().expect("the entries never end");
                        let code = (entry, module.clone() as _);
                        Routine::native(
                            describe(emitter.name()),
                            code,
                            sizes,
                            tasks,
                            function.scratch,
                        )
                    }
                    Form::Device { shader, limits, language } => {
                        Routine::on_device(describe(language), (shader, limits), sizes, tasks)
                    }
                }
            };
            Phase { routine: Arc::new(routine), reads, writes: vec![writes], uses_sizes }
        });
        Phased { phases: phases.collect(), sizes: distinct.kernel.sizes.clone(), buffers }
    });
    Ok(phased.collect())
}

/// One phase for each kernel.
pub fn interpreted(kernels: &[Distinct]) -> Vec<Phased> {
    let phased = kernels.iter().map(|Distinct { id, kernel, .. }| {
        let (sizes, buffers) = (kernel.sizes.clone(), kernel.buffers.clone());
        let parameters = (0..buffers.len()).filter(|&n| buffers[n].role != Role::Internal);
        let (writes, reads) =
            parameters.map(BufferId).partition(|id| buffers[id.0].role == Role::Output);
        let flops = kernel.stages.iter().map(flops::of_stage).sum();
        let description = Description { name: id.to_string(), emitter: "interpreter", flops };
        // SAFETY: a launch's tensors have the shapes of its kernel's buffers.
        let routine = Arc::new(unsafe { Routine::interpreted(description, kernel.clone()) });
        let phases = vec![Phase { routine, reads, writes, uses_sizes: true }];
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
    /// One for each phase.
    pub fn routines(&self) -> impl Iterator<Item = &Arc<Routine>> {
        self.phases.iter().map(|phase| &phase.routine)
    }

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
        let zeros = vec![Index::default(); launch.sizes.len()];
        let launches = self.phases.iter().map(|phase| Launch {
            kernel: Arc::clone(&phase.routine),
            label: launch.label.clone(),
            inputs: phase.reads.iter().map(&mut tensor).collect(),
            outputs: phase.writes.iter().map(&mut tensor).collect(),
            sizes: if phase.uses_sizes { &launch.sizes } else { &zeros }.clone(),
        });
        launches.collect()
    }
}
