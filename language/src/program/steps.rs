//! A program's schedule: the author's steps, and those that its blocks of explicit SIMD need.

use super::Program;
use crate::Error;
use crate::diagnostic::{At, Result, Span};
use itertools::Itertools;
use schedules::{Action, Schedule, Step};
use tensor_ir::{Knobs, Machine, Role};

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
    pub(super) fn parse(&self) -> Result<Option<Schedule>> {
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
}
