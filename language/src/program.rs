//! A kernel that is ready to compile, and the plan that launches it.

use crate::diagnostic::{At, File, Result, Span};
use crate::{Error, Source};
use itertools::Itertools;
use schedules::{Action, Schedule, Step};
use std::collections::BTreeMap;
use std::sync::Arc;
use tensor_ir::plan::{self, Check, Launch, TensorId, TensorInfo};
use tensor_ir::{Buffer, DType, Index, Kernel, Knobs, Machine, Plan, Role, Tensor, Var};

/// An elaborated kernel. It stays within its buffers whenever its checks hold.
pub struct Program {
    name: String,
    file: Arc<File>,
    kernel: Kernel,
    /// One for each of the kernel's.
    sizes: Vec<Size>,
    checks: Vec<Check>,
    written: Option<Schedule>,
    steps: Steps,
}

pub(crate) struct Size {
    pub var: Var,
    /// The variable, or the number that it is fixed at.
    pub value: Index,
    /// Whether the caller passes it as an integer, since it is no dimension of an input.
    pub is_argument: bool,
}

/// What a kernel's text says of its schedule.
#[derive(Default)]
pub(crate) struct Steps {
    /// The line `schedule`, if there is one.
    pub opening: Option<Span>,
    pub lines: Vec<(String, Span)>,
    pub blocks: Blocks,
}

/// The schedule of the blocks of explicit SIMD.
#[derive(Default)]
pub(crate) struct Blocks {
    /// The positions of their stages.
    pub stages: Vec<usize>,
    /// What keeps their variables in registers, under any schedule.
    pub steps: Vec<Step>,
    /// What shares them among threads, unless the author writes the schedule.
    pub sharing: Vec<Step>,
    /// The same for a GPU.
    pub binding: Vec<Step>,
}

impl Steps {
    fn parse(&self) -> Result<Option<Schedule>> {
        let Some(opening) = self.opening else { return Ok(None) };
        let parse = |text: &str| text.parse::<Schedule>().map_err(|error| fault!("{error}"));
        for (line, span) in &self.lines {
            parse(line).at(*span)?;
        }
        parse(&self.lines.iter().map(|(line, _)| line).join("\n")).at(opening).map(Some)
    }

    /// The line of the step at fault, or else of the size that the error is about.
    fn blame(&self, error: &schedules::Error) -> Option<Span> {
        let opens_variant = |line: &str| line.split_whitespace().next() == Some("when");
        // The steps of the blocks end each variant.
        let mut steps = self.lines.iter().flat_map(|(line, span)| match opens_variant(line) {
            true => vec![self.opening; self.blocks.steps.len()],
            false => vec![Some(*span)],
        });
        let names_it = |line: &str| line.split([' ', ',', '=']).contains(&&*error.subject);
        let mut variants = self.lines.iter().filter(|(line, _)| opens_variant(line));
        let found = match error.step {
            Some(step) => steps.nth(step).flatten(),
            None => variants.find(|(line, _)| names_it(line)).map(|(_, span)| *span),
        };
        found.or(self.opening)
    }
}

impl Program {
    /// `needs` are what the sizes must satisfy, each with what is wrong if they do not.
    pub(crate) fn new(
        source: &Source,
        kernel: Kernel,
        sizes: Vec<Size>,
        needs: Vec<(Index, String)>,
        steps: Steps,
    ) -> Result<Self> {
        let (name, file, written) = (source.name.clone(), source.file.clone(), steps.parse()?);
        let mut program = Self { name, file, kernel, sizes, checks: Vec::new(), written, steps };
        let open = needs.into_iter().filter(|(holds, _)| !holds.is_non_negative());
        program.checks = open.map(|(holds, complaint)| program.check(holds, &complaint)).collect();
        Ok(program)
    }

    /// A check whose message names the arguments that its sizes come from.
    fn check(&self, holds: Index, complaint: &str) -> Check {
        let sizes = self.sizes.iter().filter(|size| holds.mentions(&size.var)).collect_vec();
        let has_one = |buffer: &&Buffer| {
            buffer.shape.iter().any(|extent| sizes.iter().any(|size| extent.mentions(&size.var)))
        };
        let integers = sizes.iter().filter(|size| size.is_argument).map(|size| size.var.name());
        let names = self.given().filter(has_one).map(|buffer| &*buffer.name).chain(integers);
        let names = names.map(|name| format!("{name:?}")).join(" and ");
        let message = format!("the kernel cannot take {names}: {complaint}");
        Check { shown: sizes.iter().map(|size| Index::from(&size.var)).collect(), holds, message }
    }

    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// What the sizes must satisfy, beyond giving each input its shape.
    pub fn checks(&self) -> &[Check] {
        &self.checks
    }

    fn given(&self) -> impl Iterator<Item = &Buffer> {
        self.kernel.buffers.iter().filter(|it| matches!(it.role, Role::Input | Role::Constant))
    }

    fn integers(&self) -> impl Iterator<Item = &Size> {
        self.sizes.iter().filter(|size| size.is_argument)
    }

    /// The buffers that a caller passes, then the sizes that are passed as `int64` scalars.
    pub fn inputs(&self) -> Vec<TensorInfo> {
        let integer = |size: &Size| Buffer::new(size.var.name(), DType::I64, vec![], Role::Input);
        self.given().map(tensor).chain(self.integers().map(|size| tensor(&integer(size)))).collect()
    }

    pub fn outputs(&self) -> Vec<TensorInfo> {
        self.kernel.buffers.iter().filter(|it| it.role == Role::Output).map(tensor).collect()
    }

    /// The author's schedule, if there is one. Explicit SIMD always has one.
    pub fn schedule(&self, machine: &Machine) -> Option<Schedule> {
        let Blocks { stages, steps, .. } = &self.steps.blocks;
        let mut schedule = match &self.written {
            None if stages.is_empty() => return None,
            None => self.around_blocks(machine),
            Some(written) => written.clone(),
        };
        let variants = schedule.variants.iter_mut().map(|variant| &mut variant.steps);
        // A GPU's thread has all the lanes of its block, one after another.
        let on_machine = |step: &Step| match &step.action {
            Action::Vectorize(lanes) if machine.gpu.is_some() => {
                Step { action: Action::Unroll(lanes.clone()), ..step.clone() }
            }
            _ => step.clone(),
        };
        variants
            .chain([&mut schedule.steps])
            .for_each(|own| own.extend(steps.iter().map(on_machine)));
        Some(schedule)
    }

    /// The template's steps for the ordinary stages, which it may not move into or out of blocks.
    fn around_blocks(&self, machine: &Machine) -> Schedule {
        let Blocks { stages, sharing, binding, .. } = &self.steps.blocks;
        let mut kernel = self.kernel.clone();
        for stage in stages.iter().map(|&position| &self.kernel.stages[position]) {
            for id in stage.loads().map(|(id, _)| id).chain([stage.buffer]) {
                let role = &mut kernel.buffers[id.0].role;
                *role = if *role == Role::Internal { Role::Output } else { *role };
            }
        }
        let mut names = stages.iter().map(|&position| kernel.stage_name(position)).collect_vec();
        let mut steps = schedules::template(&kernel, machine, &Knobs::default()).steps;
        for step in &steps {
            if let Action::Rfactor { stage, .. } = &step.action
                && names.contains(&step.stage)
            {
                names.extend([stage.clone(), format!("{stage}.1")]);
            }
        }
        steps.retain(|step| !names.contains(&step.stage));
        [steps, if machine.gpu.is_some() { binding } else { sharing }.clone()].concat().into()
    }

    /// Points at the line of the step that is refused, if the author wrote the schedule.
    pub fn explain(&self, error: &schedules::Error) -> Error {
        let fault = fault!("{error}");
        self.file.explain(match self.steps.blame(error) {
            Some(span) => fault.at(span),
            None => fault,
        })
    }

    /// Checks and one launch. The inputs that `constants` names are known, and are not passed.
    pub fn plan(&self, constants: &BTreeMap<String, Tensor>) -> Plan<Kernel> {
        let (mut tensors, given) = (self.inputs(), self.given().count());
        let taken = self.sizes.iter().filter(|size| !size.is_argument);
        let mut binds = taken.filter_map(|size| size.value.as_var().cloned()).collect_vec();
        let (mut steps, mut checks) = (Vec::new(), Vec::new());
        for (Size { var, value, .. }, tensor) in self.integers().zip((given..).map(TensorId)) {
            steps.push(plan::Step::Read { tensor, binds: vec![var.clone()] });
            let passed = Index::from(var);
            if passed != *value {
                checks.extend(equal(
                    &passed,
                    value,
                    format!("input {:?} must be {value}", var.name()),
                ));
            } else if passed.is_non_negative() {
                let message = format!("input {:?} is a size, so it cannot be negative", var.name());
                checks.push(Check { holds: passed.clone(), message, shown: vec![passed] });
            }
        }
        for info in &mut tensors {
            info.constant = constants.get(&info.name).cloned();
            checks.extend(take_any_sizes(info, &mut binds));
        }
        steps.extend(checks.into_iter().chain(self.checks.clone()).map(plan::Step::Check));
        let passed = tensors.iter().positions(|info| info.constant.is_none());
        let (inputs, first_output) = (passed.map(TensorId).collect(), tensors.len());
        tensors.extend(self.outputs());
        let outputs = (first_output..tensors.len()).map(TensorId).collect_vec();
        steps.push(plan::Step::Launch(Launch {
            kernel: self.kernel.clone(),
            label: self.name.clone(),
            inputs: (0..given).map(TensorId).collect(),
            outputs: outputs.clone(),
            sizes: self.sizes.iter().map(|size| size.value.clone()).collect(),
        }));
        Plan { tensors, inputs, binds, steps, outputs }
    }
}

/// A buffer as its caller sees it: row-major, with its axes in the order in which they are stored.
fn tensor(buffer: &Buffer) -> TensorInfo {
    let shape = buffer.order.iter().map(|&dim| buffer.shape[dim].clone()).collect();
    TensorInfo { name: buffer.name.clone(), dtype: buffer.dtype, shape, constant: None }
}

fn equal(given: &Index, wanted: &Index, message: String) -> [Check; 2] {
    let shown = [given, wanted].into_iter().filter(|size| size.as_constant().is_none());
    let check =
        |holds| Check { holds, message: message.clone(), shown: shown.clone().cloned().collect() };
    [check(given - wanted), check(wanted - given)]
}

/// Lets an input arrive with any size where it declares a formula, which may use integers that are
/// read only later. Gives the checks that then hold it to the formula.
fn take_any_sizes(info: &mut TensorInfo, binds: &mut Vec<Var>) -> Vec<Check> {
    let mut checks = Vec::new();
    for (axis, size) in info.shape.iter_mut().enumerate() {
        if size.as_constant().is_none() && size.as_var().is_none_or(|var| !binds.contains(var)) {
            let given = Var::size(&format!("{}[{axis}]", info.name), size.estimate().max(0));
            let message = format!("axis {axis} of input {:?} must have the size {size}", info.name);
            let wanted = std::mem::replace(size, Index::from(&given));
            checks.extend(equal(size, &wanted, message));
            binds.push(given);
        }
    }
    checks
}
