//! The passes, in order, from an ONNX model or a kernel's text to something that runs.

use crate::Error;
use crate::device::CpuKernel;
use crate::kernels::{Author, Distinct, KernelId, deduplicate};
use crate::phases::{self, Emitted, Phased};
use crate::records::{Notice, Records};
use crate::setup::Setup;
use crate::source::Source;
use backends::Code;
use frontend::Bindings;
use graph::{Algorithms, Graph};
use itertools::multiunzip;
use rayon::prelude::*;
use runtime::{Executable, Pool, fold_constants};
use schedules::{Lowered, Schedule};
use std::panic::{self, AssertUnwindSafe};
use tensor_ir::{Kernel, Knob, Machine, Plan};

pub struct Program {
    pub executable: Executable,
    /// Whether a run may have to be repeated with [`graph::Algorithms::Direct`].
    pub watches_precision: bool,
    pub kernels: Vec<Distinct>,
    /// One for each kernel, unless they are interpreted.
    pub schedules: Vec<Schedule>,
    pub on_cpu: Vec<CpuKernel>,
    pub knobs: Vec<Knob>,
}

/// A model as kernels.
pub struct Front {
    pub plan: Plan<Kernel>,
    pub author: Author,
    /// The choices among algorithms that led to them.
    pub knobs: Vec<Knob>,
}

/// The front half: from either kind of source to kernels.
pub fn front(source: &Source, bindings: &Bindings, setup: &Setup) -> Result<Front, Error> {
    Ok(match source {
        Source::Onnx(model) => {
            let (plan, knobs) = fuse(model.import(bindings)?, setup);
            Front { plan, author: Author(None), knobs }
        }
        Source::Kernel(kernel) => {
            let program = kernel.program(bindings)?;
            let plan = program.plan(&kernel.constants);
            Front { plan, author: Author(Some(program)), knobs: Vec::new() }
        }
    })
}

fn fuse(graph: Graph, setup: &Setup) -> (Plan<Kernel>, Vec<Knob>) {
    match &setup.machine {
        Some(machine) => setup.records.with_algorithms(graph, machine, setup.algorithms),
        None => (graph.lower_unfused(), Vec::new()),
    }
}

pub fn compile(
    source: &Source,
    bindings: &Bindings,
    setup: &Setup,
    pool: &Pool,
) -> Result<Program, Error> {
    let attempt =
        |setup| Ok::<_, Error>(back(source, front(source, bindings, setup)?, setup, pool));
    let untuned = Setup { records: Records::default(), ..setup.clone() };
    match attempt(setup)? {
        // What follows from an empty input is computed now, and may be beyond a fast algorithm.
        Err(Error::Run(error))
            if error.is_imprecise() && setup.algorithms != Algorithms::Direct =>
        {
            let direct = Setup { algorithms: Algorithms::Direct, ..setup.clone() };
            compile(source, bindings, &direct, pool)
        }
        // A legal schedule can still fail here, as by packing into more memory than there is.
        Err(error) if !setup.records.is_empty() => {
            let program = attempt(&untuned)??;
            setup.records.note(Notice::Unusable { cause: error.to_string() });
            Ok(program)
        }
        outcome => outcome,
    }
}

/// The back half: from kernels to something that runs.
fn back(source: &Source, front: Front, setup: &Setup, pool: &Pool) -> Result<Program, Error> {
    let Front { plan, author, knobs } = front;
    let (plan, kernels) = pool.install(|| deduplicate(plan, &author));
    let watches_precision = kernels.iter().any(|distinct| distinct.kernel.watches_precision());
    let evict = |weights: &[u8]| {
        if let Source::Onnx(model) = source {
            model.evict(weights);
        }
    };
    let Generated { phased, schedules, on_cpu } = match &setup.machine {
        Some(machine) => {
            setup.records.note_misses(&kernels, &knobs, machine);
            pool.install(|| generate(&plan, &kernels, setup, machine))?
        }
        None => Generated { phased: phases::interpreted(&kernels), ..Generated::default() },
    };
    let plan = phases::expand(plan, &phased);
    let plan = pool.install(|| fold_constants(plan, &evict))?;
    let executable = Executable::new(plan, pool)?;
    Ok(Program { executable, watches_precision, kernels, schedules, on_cpu, knobs })
}

#[derive(Default)]
struct Generated {
    phased: Vec<Phased>,
    schedules: Vec<Schedule>,
    on_cpu: Vec<CpuKernel>,
}

/// Schedules, lowers, emits and loads each kernel.
fn generate(
    plan: &Plan<KernelId>,
    kernels: &[Distinct],
    setup: &Setup,
    machine: &Machine,
) -> Result<Generated, Error> {
    let placer = setup.placer(plan);
    let outcomes = each_scheduled(kernels, machine, &setup.records, |distinct, schedule| {
        let (emitted, on_cpu) = match &placer {
            Some(placer) => placer.emit(distinct, &schedule)?,
            None => (Emitted::on_cpu(&distinct.kernel, &schedule, machine)?, None),
        };
        Ok((emitted, schedule, on_cpu))
    });
    let (emitted, schedules, on_cpu): (_, _, Vec<_>) = multiunzip(outcomes?);
    let on_cpu = on_cpu.into_iter().flatten().collect();
    Ok(Generated { phased: phases::load(kernels, emitted)?, schedules, on_cpu })
}

/// What a pass over one kernel can fail with.
pub type Fault = Box<dyn std::error::Error + Send + Sync>;

/// Runs a pass over every kernel and its schedule, in parallel. That is the recorded one if the pass
/// accepts it, and else the default.
pub fn each_scheduled<T: Send>(
    kernels: &[Distinct],
    machine: &Machine,
    records: &Records,
    pass: impl Fn(&Distinct, Schedule) -> Result<T, Fault> + Sync,
) -> Result<Vec<T>, Error> {
    let outcomes = kernels.par_iter().with_max_len(1).map(|distinct| {
        let outcome = records.with_schedule(distinct, machine, |it| pass(distinct, it));
        outcome.map_err(|cause| distinct.blame(cause))
    });
    // Gathered first, so that the error is the first kernel's whatever the timing.
    outcomes.collect::<Vec<_>>().into_iter().collect()
}

/// Runs a pass on a schedule that the model can do without, so that not even a panic is fatal.
pub fn guarded<T>(pass: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    let outcome = panic::catch_unwind(AssertUnwindSafe(pass));
    outcome.unwrap_or_else(|_| Err("the compiler panicked".into()))
}

pub fn lower(kernel: &Kernel, schedule: &Schedule, machine: &Machine) -> Result<Lowered, Fault> {
    let lowered = schedules::lower(kernel, schedule, machine)?;
    if cfg!(debug_assertions) {
        lowered.phases.iter().try_for_each(|phase| phase.function.verify(machine))?;
    }
    Ok(lowered)
}

/// The code for each phase.
pub fn emit(lowered: Lowered, machine: &Machine) -> Result<(Lowered, Vec<Code>), Fault> {
    let code = lowered.phases.par_iter().map(|phase| backends::emit(&phase.function, machine.isa));
    let code = code.collect::<Result<Vec<_>, _>>()?;
    Ok((lowered, code))
}
