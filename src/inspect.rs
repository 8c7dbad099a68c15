//! Each stage of the pipeline as text.

use crate::device::{Placer, Printed, Site};
use crate::kernels::{Distinct, KernelId, deduplicate};
use crate::pipeline::{Fault, Front, each_scheduled, emit, front, lower};
use crate::setup::Setup;
use crate::source::Source;
use crate::{Error, Stage};
use frontend::Bindings;
use itertools::Itertools;
use schedules::{Lowered, Schedule, loop_nest};
use std::iter;
use tensor_ir::plan::{Call, Step};
use tensor_ir::{Index, Kernel, Machine, Plan};

/// The most assignments in a trace.
const TRACE_LINES: usize = 256;

type Show = fn(&Kernel, &Schedule, &Machine) -> Result<String, Fault>;

pub fn inspect(
    source: &Source,
    bindings: &Bindings,
    setup: &Setup,
    stage: Stage,
) -> Result<String, Error> {
    match (source, stage) {
        (Source::Onnx(model), Stage::Graph) => return Ok(model.import(bindings)?.to_string()),
        (Source::Onnx(model), Stage::Dot) => return Ok(model.import(bindings)?.dot()),
        _ => {}
    }
    let Front { plan, author, knobs } = front(source, bindings, setup)?;
    let (plan, kernels) = deduplicate(plan, &author);
    let placer = setup.placer(&plan);
    let each = |show: &(dyn Fn(&Distinct, &Schedule, &Machine) -> Result<String, Fault> + Sync)| {
        let machine = setup.machine.as_ref().ok_or(Error::NotCompiled(stage))?;
        setup.records.note_misses(&kernels, &knobs, machine);
        each_scheduled(&kernels, machine, &setup.records, |it, schedule| {
            show(it, &schedule, machine)
        })
    };
    let compiled = |show: Show| {
        let texts = each(&|distinct, schedule, machine| {
            let Some(placer) = &placer else { return show(&distinct.kernel, schedule, machine) };
            match placer.site(distinct, schedule)? {
                Site::Device(lowered, printed) if stage == Stage::Code => {
                    Ok(sources(&lowered, &printed))
                }
                Site::Device(..) => show(&distinct.kernel, schedule, machine),
                site => on_host(&distinct.kernel, &site, placer, show),
            }
        });
        Ok(list(&kernels, texts?))
    };
    match stage {
        Stage::Dot => Ok(kernels.iter().map(|distinct| dot(&distinct.kernel)).collect()),
        Stage::Fused if let Some(placer) = &placer => {
            let notes = each(&|distinct, schedule, _| {
                let remark = placer.site(distinct, schedule)?.remark();
                Ok(remark.map(|remark| format!("# {} {remark}\n", distinct.id)).unwrap_or_default())
            });
            Ok(plan.to_string() + &notes?.concat() + &host_steps(&plan))
        }
        Stage::Fused => Ok(plan.to_string()),
        Stage::Graph | Stage::Compute => {
            Ok(list(&kernels, kernels.iter().map(|distinct| distinct.kernel.to_string())))
        }
        Stage::Schedule => compiled(schedule),
        Stage::Nest => compiled(|kernel, steps, machine| Ok(loop_nest(kernel, steps, machine)?)),
        Stage::Trace => compiled(trace),
        Stage::Loops => compiled(loops),
        Stage::Code => compiled(code),
    }
}

/// A kernel of a model for a GPU, as the CPU has it.
fn on_host(kernel: &Kernel, site: &Site, placer: &Placer, show: Show) -> Result<String, Fault> {
    let text = show(kernel, &placer.host_schedule(kernel), &placer.host)?;
    Ok(format!("# {}\n{text}", site.remark().unwrap_or_default()))
}

/// A line for each step that is plain Rust.
fn host_steps(plan: &Plan<KernelId>) -> String {
    let lines = plan.steps.iter().map(|step| match step {
        Step::Call { call: call @ Call::Host(_), label, .. } => {
            format!("# {call} runs on the CPU, for {label:?}\n")
        }
        Step::Call { call, .. } => call.programs().into_iter().map(host_steps).collect(),
        _ => String::new(),
    });
    lines.collect()
}

fn sources(lowered: &Lowered, printed: &[Printed]) -> String {
    let names = lowered.phases.iter().map(|phase| &phase.function.name);
    iter::zip(names, printed)
        .map(|(name, it)| format!("// {name:?}\n{}", it.source.text))
        .join("\n")
}

/// A text for each kernel, under a heading.
fn list(kernels: &[Distinct], texts: impl IntoIterator<Item = String>) -> String {
    let entry = |(Distinct { id, label, launches, .. }, text): (&Distinct, String)| {
        let others =
            if *launches > 1 { format!(" and {} more", launches - 1) } else { String::new() };
        format!("kernel {id}  # {label:?}{others}\n{}\n", text.trim_end())
    };
    iter::zip(kernels, texts).map(entry).join("\n")
}

/// Which of a kernel's buffers is computed from which, in Graphviz's language.
fn dot(kernel: &Kernel) -> String {
    let edges = kernel.stages.iter().flat_map(|it| it.loads().map(|(read, _)| (read, it.buffer)));
    let name = |id| &kernel.buffer(id).name;
    let edges =
        edges.unique().map(|(from, to)| format!("    \"{}\" -> \"{}\"\n", name(from), name(to)));
    format!("digraph {{\n{}}}\n", edges.format(""))
}

fn schedule(kernel: &Kernel, schedule: &Schedule, machine: &Machine) -> Result<String, Fault> {
    // A record that is illegal would not be used, so it must not be shown.
    lower(kernel, schedule, machine)?;
    Ok(format!("{kernel}schedule\n{schedule}"))
}

fn trace(kernel: &Kernel, schedule: &Schedule, machine: &Machine) -> Result<String, Fault> {
    let sizes = kernel.sizes.iter().map(|size| Index::from(size).estimate()).collect_vec();
    Ok(schedules::trace(kernel, schedule, machine, &sizes, TRACE_LINES)?)
}

fn loops(kernel: &Kernel, schedule: &Schedule, machine: &Machine) -> Result<String, Fault> {
    Ok(lower(kernel, schedule, machine)?.phases.iter().map(|phase| &phase.function).join("\n"))
}

fn code(kernel: &Kernel, schedule: &Schedule, machine: &Machine) -> Result<String, Fault> {
    let (lowered, code) = emit(lower(kernel, schedule, machine)?, machine)?;
    let listings = iter::zip(lowered.phases, code).map(|(phase, code)| {
        format!("{}:  # {}\n{}", phase.function.name, code.emitter.name(), code.disassembly())
    });
    Ok(listings.format("\n").to_string())
}
