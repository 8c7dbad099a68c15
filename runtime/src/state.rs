//! The sizes and the whereabouts of a program's tensors during a run.
//!
//! No launch starts until the shape of each of its tensors has been found to be what the plan says,
//! and memory has been found for it.

#![allow(unsafe_code)]

use crate::arena::Arena;
use crate::crew::Crew;
use crate::output::Destination;
use crate::program::{Home, Launch, Opening, Planned, Program, Segment};
use crate::queue::{Queue, Queued};
use crate::sizes::measure;
use crate::{Error, KernelTime, Shaped};
use itertools::Itertools;
use smallvec::SmallVec;
use std::time::{Duration, Instant};
use std::{iter, ptr, slice};
use tensor_ir::plan::{Check, TensorId};
use tensor_ir::{Index, Var, View};

pub struct State {
    /// The values of the variables, and of the formulas.
    pub bound: Vec<i64>,
    values: Vec<i64>,
    tensors: Vec<Placed>,
    pub arena: Arena,
    /// How many segments are prepared for the sizes that were last seen.
    prepared: usize,
}

#[derive(Default)]
struct Placed {
    shape: SmallVec<usize, 5>,
    bytes: usize,
    /// Unless the tensor is in the arena, which can move.
    address: usize,
}

impl Placed {
    fn of(view: View) -> Self {
        let (bytes, address) = (view.bytes().len(), view.bytes().as_ptr().expose_provenance());
        Self { shape: SmallVec::from(view.shape()), bytes, address }
    }

    fn if_constant(tensor: &Planned) -> Self {
        match (&tensor.info.constant, &tensor.uploaded) {
            (Some(value), _) => Self::of(value.view()),
            (None, Some(copy)) => {
                Self { shape: copy.shape().into(), bytes: copy.bytes(), address: 0 }
            }
            (None, None) => Self::default(),
        }
    }
}

impl State {
    pub fn new(program: &Program) -> Self {
        Self {
            bound: vec![0; program.sizes.vars.len()],
            values: vec![0; program.sizes.formulas.len()],
            tensors: program.tensors.iter().map(Placed::if_constant).collect(),
            arena: Arena::new(program.slots),
            prepared: 0,
        }
    }

    pub fn shape(&self, id: TensorId) -> &[usize] {
        &self.tensors[id.0].shape
    }

    pub fn bytes(&self, id: TensorId) -> usize {
        self.tensors[id.0].bytes
    }

    pub fn address(&self, program: &Program, id: TensorId) -> usize {
        match program.tensors[id.0].home {
            Home::Slot(slot) => self.arena.address(slot),
            Home::Unused | Home::Given | Home::Output(_) => self.tensors[id.0].address,
        }
    }

    /// A tensor that an earlier step of this run has made.
    pub fn view(&self, program: &Program, id: TensorId) -> View<'_> {
        let Placed { shape, bytes, .. } = &self.tensors[id.0];
        let start = ptr::with_exposed_provenance(self.address(program, id));
        // SAFETY: the memory outlasts the run, and no launch of this frame runs while it is viewed.
        let data = unsafe { slice::from_raw_parts(start, *bytes) };
        View::from_bytes(program.info(id).dtype, shape, data).expect("the tensor was measured")
    }

    pub fn bind(&mut self, segment: usize, var: usize, value: i64) {
        if self.bound[var] != value {
            self.bound[var] = value;
            self.prepared = self.prepared.min(segment);
        }
    }

    pub fn read(
        &mut self,
        program: &Program,
        segment: usize,
        id: TensorId,
        vars: &[Option<usize>],
    ) {
        for (position, var) in vars.iter().enumerate() {
            if let Some(var) = *var {
                let value = self.view(program, id).scalar(position).to_i128();
                self.bind(segment, var, value.try_into().unwrap_or(i64::MAX));
            }
        }
    }

    /// Takes in the tensors that open a segment. Their sizes are checked as it is prepared.
    pub fn receive<'a>(
        &mut self,
        program: &Program,
        number: usize,
        views: impl Iterator<Item = View<'a>>,
    ) -> Result<(), Error> {
        let segment = &program.segments[number];
        for (&id, view) in iter::zip(&segment.arrivals, views) {
            let info = program.info(id);
            if view.dtype() != info.dtype || view.shape().len() != info.shape.len() {
                return Err(mismatch(program, segment, id, view.into()));
            }
            if *self.tensors[id.0].shape != *view.shape() {
                self.prepared = self.prepared.min(number);
            }
            self.tensors[id.0] = Placed::of(view);
        }
        Ok(())
    }

    /// Readies a segment that has opened, and finds memory for the outputs that it writes.
    pub fn ready(
        &mut self,
        (program, number): (&Program, usize),
        crew: &mut Crew,
        outputs: &mut [impl Destination],
    ) -> Result<(), Error> {
        let segment = &program.segments[number];
        if self.prepared == number {
            self.prepare(program, segment, crew)?;
            self.prepared += 1;
        }
        for &(id, output) in &segment.results {
            let placed = &mut self.tensors[id.0];
            let memory = outputs[output].reserve(program.info(id), &placed.shape)?;
            placed.address = memory.as_mut_ptr().expose_provenance();
        }
        Ok(())
    }

    /// Settles all that depends on the sizes that a segment's opening gave.
    fn prepare(
        &mut self,
        program: &Program,
        segment: &Segment,
        crew: &mut Crew,
    ) -> Result<(), Error> {
        for bind in &segment.binds {
            self.bound[bind.var] = self.tensors[bind.tensor.0].shape[bind.axis] as i64;
        }
        for formula in segment.formulas.clone() {
            self.values[formula] = self.evaluate(program, &program.sizes.formulas[formula]);
        }
        segment.arrivals.iter().try_for_each(|&id| self.check_arrival(program, segment, id))?;
        if let Some((_, check)) = segment.checks.iter().find(|(holds, _)| self.values[*holds] < 0) {
            return Err(self.failed(program, check));
        }
        for (id, _) in segment.temporaries.iter().chain(&segment.results) {
            let (planned, placed) = (&program.tensors[id.0], &mut self.tensors[id.0]);
            let shape = planned.shape.iter().map(|&size| self.values[size]);
            placed.bytes = measure(&planned.info, shape.clone())?;
            placed.shape = shape.map(|size| size as usize).collect();
        }
        self.find_memory(program, segment, crew)
    }

    fn evaluate(&self, program: &Program, index: &Index) -> i64 {
        program.sizes.evaluate(index, &self.bound)
    }

    fn check_arrival(
        &self,
        program: &Program,
        segment: &Segment,
        id: TensorId,
    ) -> Result<(), Error> {
        let (planned, shape) = (&program.tensors[id.0], &self.tensors[id.0].shape);
        measure(&planned.info, shape.iter().map(|&size| size as i64))?;
        let differs = |&axis: &usize| self.values[planned.shape[axis]] != shape[axis] as i64;
        let Some(axis) = (0..shape.len()).find(differs) else { return Ok(()) };
        let named = |id: TensorId| {
            let info = program.info(id);
            (info.name.clone(), Shaped::new(info.dtype, &self.tensors[id.0].shape))
        };
        let size = &planned.info.shape[axis];
        let var = size.as_var().and_then(|var| program.sizes.position(var));
        Err(match segment.binds.iter().find(|bind| Some(bind.var) == var) {
            Some(first) => Error::Conflict {
                role: role(segment),
                size: size.to_string(),
                values: [self.bound[first.var] as usize, shape[axis]],
                tensors: Box::new([named(first.tensor), named(id)]),
            },
            None => mismatch(program, segment, id, named(id).1),
        })
    }

    fn failed(&self, program: &Program, Check { message, shown, .. }: &Check) -> Error {
        // The user knows only the names of the inputs, and those in their shapes.
        let is_known = |var: &Var| {
            let mut inputs = program.inputs().iter().map(|&id| program.info(id));
            inputs.any(|it| it.name == var.name() || it.shape.iter().any(|dim| dim.mentions(var)))
        };
        let show = |size: &Index| {
            let value = self.evaluate(program, size);
            let is_inner = size.any_var(&mut |var| !is_known(var));
            if is_inner || *size == value { value.to_string() } else { format!("{size} = {value}") }
        };
        Error::Check(match shown.as_slice() {
            [] => message.clone(),
            _ => format!("{message} ({})", shown.iter().map(show).format(", ")),
        })
    }

    fn find_memory(
        &mut self,
        program: &Program,
        segment: &Segment,
        crew: &mut Crew,
    ) -> Result<(), Error> {
        let bytes = |id: TensorId| self.tensors[id.0].bytes;
        let needs = segment.temporaries.iter().map(|&(id, slot)| (slot, bytes(id)));
        if self.arena.fit(needs, &segment.live).is_none() {
            let largest = segment.temporaries.iter().map(|&(id, _)| id).max_by_key(|&id| bytes(id));
            let id = largest.expect("only a tensor makes the arena grow");
            let info = program.info(id);
            return Err(Error::out_of_memory(&info.name, info.dtype, &self.tensors[id.0].shape));
        }
        segment.launches.iter().filter(|launch| self.has_work(launch)).try_for_each(|launch| {
            let bytes = self.values[launch.scratch];
            let refused = || Error::Scratch { label: launch.label.clone(), bytes };
            crew.reserve_scratch(bytes as usize).ok_or_else(refused)
        })
    }

    fn has_work(&self, launch: &Launch) -> bool {
        self.values[launch.tasks] > 0
            && launch.tensors[launch.first_output..].iter().any(|id| self.tensors[id.0].bytes > 0)
    }

    pub fn enqueue(&self, program: &Program, segment: &Segment, queue: &mut Queue) {
        queue.clear();
        for (position, launch) in segment.launches.iter().enumerate() {
            if self.has_work(launch) {
                let addresses = launch.tensors.iter().map(|&id| self.address(program, id) as i64);
                let sizes = launch.sizes.iter().map(|&size| self.values[size]);
                queue.push(position, self.values[launch.tasks] as usize, addresses.chain(sizes));
            }
        }
    }

    /// Runs on the host a launch that [`Self::enqueue`] has queued.
    pub fn launch(
        &self,
        Queued { launch, arguments, tasks }: Queued,
        crew: &mut Crew,
        times: &mut Option<Vec<KernelTime>>,
    ) -> Result<(), Error> {
        let start = times.is_some().then(Instant::now);
        // SAFETY: the segment is prepared, so each tensor is as large as the plan says, and the
        // routine's maker promised that this is enough.
        let outcome = unsafe { crew.run(&launch.routine, arguments, tasks) };
        if let (Some(times), Some(start)) = (times, start) {
            times.push(self.record(launch, start.elapsed()));
        }
        outcome.map_err(|fault| Error::Lookup { label: launch.label.clone(), fault })
    }

    pub fn record(&self, launch: &Launch, time: Duration) -> KernelTime {
        let sizes: Vec<Index> = launch.sizes.iter().map(|&size| self.values[size].into()).collect();
        KernelTime {
            label: launch.label.clone(),
            kernel: launch.routine.description.name.clone(),
            emitter: launch.routine.description.emitter,
            time,
            flops: launch.routine.flops(&sizes).estimate() as u64,
            bytes: launch.tensors.iter().map(|id| self.tensors[id.0].bytes as u64).sum(),
            sizes: launch.sizes.iter().map(|&size| self.values[size]).collect(),
        }
    }
}

fn role(segment: &Segment) -> &'static str {
    if matches!(segment.opening, Opening::Inputs) { "input" } else { "result" }
}

fn mismatch(program: &Program, segment: &Segment, id: TensorId, given: Shaped) -> Error {
    let info = program.info(id);
    let expected = Shaped::new(info.dtype, &info.shape);
    Error::Mismatch { role: role(segment), name: info.name.clone(), expected, given }
}
