//! Runs a program. A frame is the state of one run, and is kept for the next.
//!
//! No launch starts until the shape of each of its tensors has been found to be what the plan says,
//! and memory has been found for it.

#![allow(unsafe_code)]

use crate::arena::Arena;
use crate::block::Block;
use crate::control::CallState;
use crate::crew::Crew;
use crate::output::Destination;
use crate::program::{Home, Launch, Opening, Program, Segment};
use crate::sizes::measure;
use crate::{Error, KernelTime, Shaped};
use itertools::Itertools;
use smallvec::SmallVec;
use std::ops::Range;
use std::time::{Duration, Instant};
use std::{iter, ptr, slice};
use tensor_ir::plan::{Check, TensorId};
use tensor_ir::{Index, View};

pub type Views<'a> = SmallVec<[View<'a>; 12]>;

/// What a run shares with the plans nested in it.
pub struct Context {
    pub crew: Crew,
    pub queue: Queue,
    /// Present while profiling.
    pub times: Option<Vec<KernelTime>>,
}

/// The launches of a segment that have work. They are all looked up before the first runs, since
/// between launches each lookup would wait for memory by itself, with every thread idle.
#[derive(Default)]
pub struct Queue {
    launches: Vec<Queued>,
    arguments: Vec<i64>,
}

struct Queued {
    /// Among the segment's launches.
    position: usize,
    tasks: usize,
    arguments: Range<usize>,
}

pub struct Frame {
    state: State,
    /// One for each segment that a call opens.
    calls: Vec<CallState>,
}

/// The sizes and the whereabouts of the tensors.
struct State {
    /// The values of the variables, and of the formulas.
    bound: Vec<i64>,
    values: Vec<i64>,
    tensors: Vec<Placed>,
    arena: Arena,
    /// How many segments are prepared for the sizes that were last seen.
    prepared: usize,
}

#[derive(Default)]
struct Placed {
    shape: SmallVec<[usize; 5]>,
    bytes: usize,
    /// Unless the tensor is in the arena, which can move.
    address: usize,
}

impl Placed {
    fn of(view: View) -> Self {
        let (bytes, address) = (view.bytes().len(), view.bytes().as_ptr().expose_provenance());
        Self { shape: SmallVec::from_slice(view.shape()), bytes, address }
    }
}

impl Frame {
    pub fn new(program: &Program) -> Self {
        let constants = program.tensors.iter().map(|tensor| tensor.info.constant.as_ref());
        let tensors =
            constants.map(|value| value.map(|v| Placed::of(v.view())).unwrap_or_default());
        let state = State {
            bound: vec![0; program.sizes.vars.len()],
            values: vec![0; program.sizes.formulas.len()],
            tensors: tensors.collect(),
            arena: Arena::new(program.slots),
            prepared: 0,
        };
        let calls = program.segments.iter().filter_map(|segment| match &segment.opening {
            Opening::Call(site) => Some(CallState::new(site, segment.arrivals.len())),
            Opening::Inputs | Opening::Read(..) => None,
        });
        Self { state, calls: calls.collect() }
    }

    pub fn arena(&self) -> &Block {
        self.state.arena.block()
    }

    /// Runs `program`, for which this frame was made, always in the same `context`.
    /// `outer` is the values of the sizes of the plans around it.
    pub fn run(
        &mut self,
        program: &Program,
        context: &mut Context,
        outer: &[i64],
        inputs: &[View],
        outputs: &mut [impl Destination],
    ) -> Result<(), Error> {
        Error::count("inputs", program.inputs().len(), inputs.len())?;
        Error::count("outputs", program.outputs.len(), outputs.len())?;
        let (state, mut calls) = (&mut self.state, self.calls.iter_mut());
        for (number, segment) in program.segments.iter().enumerate() {
            match &segment.opening {
                Opening::Inputs => {
                    outer.iter().enumerate().for_each(|(var, &value)| state.bind(0, var, value));
                    state.receive(program, number, inputs.iter().copied())?;
                }
                Opening::Read(tensor, vars) => state.read(program, number, *tensor, vars),
                Opening::Call(site) => {
                    let call = calls.next().expect("each call has a state");
                    let inputs: Views =
                        site.inputs.iter().map(|&id| state.view(program, id)).collect();
                    let outer = &state.bound[..site.scope];
                    call.run(program, site, &segment.arrivals, context, outer, &inputs)?;
                    drop(inputs);
                    state.receive(program, number, call.results())?;
                }
            }
            if state.prepared == number {
                state.prepare(program, segment, &mut context.crew)?;
                state.prepared += 1;
            }
            for &(id, output) in &segment.results {
                let placed = &mut state.tensors[id.0];
                let memory = outputs[output].reserve(program.info(id), &placed.shape)?;
                placed.address = memory.as_mut_ptr().expose_provenance();
            }
            state.enqueue(program, segment, &mut context.queue);
            state.launch(segment, context)?;
        }
        for (position, (&id, output)) in iter::zip(&program.outputs, outputs).enumerate() {
            if program.tensors[id.0].home != Home::Output(position) {
                output.assign(program.info(id), state.view(program, id))?;
            }
        }
        Ok(())
    }
}

impl State {
    fn address(&self, program: &Program, id: TensorId) -> usize {
        match program.tensors[id.0].home {
            Home::Slot(slot) => self.arena.address(slot),
            Home::Unused | Home::Given | Home::Output(_) => self.tensors[id.0].address,
        }
    }

    /// A tensor that an earlier step of this run has made.
    fn view(&self, program: &Program, id: TensorId) -> View<'_> {
        let Placed { shape, bytes, .. } = &self.tensors[id.0];
        let start = ptr::with_exposed_provenance(self.address(program, id));
        // SAFETY: the memory outlasts the run, and no launch of this frame runs while it is viewed.
        let data = unsafe { slice::from_raw_parts(start, *bytes) };
        View::from_bytes(program.info(id).dtype, shape, data).expect("the tensor was measured")
    }

    fn bind(&mut self, segment: usize, var: usize, value: i64) {
        if self.bound[var] != value {
            self.bound[var] = value;
            self.prepared = self.prepared.min(segment);
        }
    }

    fn read(&mut self, program: &Program, segment: usize, id: TensorId, vars: &[Option<usize>]) {
        for (position, var) in vars.iter().enumerate() {
            if let Some(var) = *var {
                let value = self.view(program, id).scalar(position).to_i128();
                self.bind(segment, var, value.try_into().unwrap_or(i64::MAX));
            }
        }
    }

    /// Takes in the tensors that open a segment. Their sizes are checked as it is prepared.
    fn receive<'a>(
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
        let show = |size: &Index| match size.as_constant() {
            Some(value) => value.to_string(),
            None => format!("{size} = {}", self.evaluate(program, size)),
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

    fn enqueue(&self, program: &Program, segment: &Segment, queue: &mut Queue) {
        let Queue { launches, arguments } = queue;
        launches.clear();
        arguments.clear();
        for (position, launch) in segment.launches.iter().enumerate() {
            if self.has_work(launch) {
                let (start, tasks) = (arguments.len(), self.values[launch.tasks] as usize);
                arguments.extend(launch.tensors.iter().map(|&id| self.address(program, id) as i64));
                arguments.extend(launch.sizes.iter().map(|&size| self.values[size]));
                launches.push(Queued { position, tasks, arguments: start..arguments.len() });
            }
        }
    }

    /// Runs what has been queued for `segment`.
    fn launch(&self, segment: &Segment, context: &mut Context) -> Result<(), Error> {
        let Context { crew, queue, times } = context;
        for Queued { position, tasks, arguments } in &queue.launches {
            let (launch, arguments) =
                (&segment.launches[*position], &queue.arguments[arguments.clone()]);
            let start = times.is_some().then(Instant::now);
            // SAFETY: the segment is prepared, so each tensor is as large as the plan says, and the
            // routine's maker promised that this is enough.
            let outcome = unsafe { crew.run(&launch.routine, arguments, *tasks) };
            if let (Some(times), Some(start)) = (times.as_mut(), start) {
                times.push(self.record(launch, start.elapsed()));
            }
            outcome.map_err(|fault| Error::Lookup { label: launch.label.clone(), fault })?;
        }
        Ok(())
    }

    fn record(&self, launch: &Launch, time: Duration) -> KernelTime {
        let sizes: Vec<Index> = launch.sizes.iter().map(|&size| self.values[size].into()).collect();
        KernelTime {
            label: launch.label.clone(),
            kernel: launch.routine.description.name.clone(),
            emitter: launch.routine.description.emitter,
            time,
            flops: launch.routine.flops(&sizes).estimate() as u64,
            bytes: launch.tensors.iter().map(|id| self.tensors[id.0].bytes as u64).sum(),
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
