//! Runs the launches that are folded. Those that share no computed tensor form separate jobs, so
//! threads fill distant parts of the block, and few intermediate tensors exist at a time.

#![allow(unsafe_code)]

use super::{Copied, Launch, bytes, refused, shape};
use crate::Error;
use crate::block::Block;
use crate::device::run_once;
use crate::pages::{self, HUGE_PAGE};
use itertools::Itertools;
use petgraph::unionfind::UnionFind;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::{iter, ptr, slice};
use tensor_ir::plan::{TensorId, TensorInfo};
use tensor_ir::{Index, Tensor};

enum Memory<'a> {
    Source(Tensor),
    Kept(&'a mut [u8]),
    Intermediate(Block),
}

impl Memory<'_> {
    fn populate(&mut self) {
        let bytes: &mut [u8] = match self {
            Self::Source(_) => return,
            Self::Kept(bytes) => bytes,
            Self::Intermediate(block) => block,
        };
        bytes.par_chunks_mut(HUGE_PAGE).for_each(pages::populate);
    }

    fn address(&mut self) -> usize {
        match self {
            Self::Source(tensor) => tensor.bytes().as_ptr().expose_provenance(),
            Self::Kept(bytes) => bytes.as_mut_ptr().expose_provenance(),
            Self::Intermediate(block) => block.address(),
        }
    }
}

/// Work that depends on no other job. It holds each tensor only for as long as it needs it.
#[derive(Default)]
pub struct Job<'a> {
    copy: Option<(Tensor, &'a mut [u8])>,
    launches: Vec<Launch>,
    memory: FxHashMap<TensorId, Memory<'a>>,
}

/// Divides the work into jobs, in the order of `destinations`, and moves the sources into them.
pub fn jobs<'a>(
    tensors: &mut [TensorInfo],
    launches: Vec<Launch>,
    destinations: impl Iterator<Item = (TensorId, &'a mut [u8])>,
) -> Vec<Job<'a>> {
    let sources: Vec<Option<Tensor>> =
        tensors.iter_mut().map(|info| info.constant.take()).collect();
    let mut related = UnionFind::new(tensors.len());
    for launch in &launches {
        for id in launch.tensors().filter(|id| sources[id.0].is_none()) {
            related.union(launch.outputs[0].0, id.0);
        }
    }
    let mut jobs: Vec<Job> = Vec::new();
    let mut positions = FxHashMap::default();
    for (id, destination) in destinations {
        let position = *positions.entry(related.find(id.0)).or_insert_with(|| {
            jobs.push(Job::default());
            jobs.len() - 1
        });
        match &sources[id.0] {
            Some(source) => jobs[position].copy = Some((source.clone(), destination)),
            None => drop(jobs[position].memory.insert(id, Memory::Kept(destination))),
        }
    }
    for launch in launches {
        let Some(&position) = positions.get(&related.find(launch.outputs[0].0)) else { continue };
        let source = |&id: &TensorId| Some((id, Memory::Source(sources[id.0].clone()?)));
        jobs[position].memory.extend(launch.inputs.iter().filter_map(source));
        jobs[position].launches.push(launch);
    }
    jobs
}

impl Job<'_> {
    pub fn run(mut self, tensors: &[TensorInfo], copied: &Copied) -> Result<(), Error> {
        if let Some((source, destination)) = self.copy {
            let pieces = destination.par_chunks_mut(HUGE_PAGE);
            pieces.zip(source.bytes().par_chunks(HUGE_PAGE)).for_each(|(to, from)| {
                pages::populate(to);
                to.copy_from_slice(from);
                copied(from);
            });
        }
        let mut uses = self.launches.iter().flat_map(Launch::tensors).counts();
        for launch in &self.launches {
            let mut arguments = Vec::new();
            for id in launch.tensors() {
                let mut memory = match self.memory.remove(&id) {
                    Some(memory) => memory,
                    None => intermediate(&tensors[id.0])?,
                };
                if launch.outputs.contains(&id) {
                    memory.populate();
                }
                arguments.push(memory.address() as i64);
                self.memory.insert(id, memory);
            }
            arguments.extend(launch.sizes.iter().map(Index::estimate));
            if launch.outputs.iter().any(|id| !shape(&tensors[id.0]).contains(&0)) {
                // SAFETY: each tensor has as much memory as its static shape needs.
                unsafe { run(launch, tensors, &arguments)? };
            }
            for id in launch.tensors() {
                if *uses.entry(id).and_modify(|count| *count -= 1).or_default() == 0
                    && let Some(Memory::Source(source)) = self.memory.remove(&id)
                {
                    copied(source.bytes());
                }
            }
        }
        Ok(())
    }
}

fn intermediate(info: &TensorInfo) -> Result<Memory<'static>, Error> {
    Block::passing(bytes(info)?).map(Memory::Intermediate).ok_or_else(|| refused(info))
}

/// # Safety
/// `arguments` must be the addresses of the launch's tensors, then its sizes.
unsafe fn run(launch: &Launch, tensors: &[TensorInfo], arguments: &[i64]) -> Result<(), Error> {
    let Launch { kernel: routine, label, sizes, .. } = launch;
    if let Some(check) = routine.checks(label, sizes).pop() {
        return Err(Error::Check(check.message));
    }
    let tasks = routine.tasks(sizes).estimate().max(0) as usize;
    if let Some(shader) = routine.shader() {
        let (addresses, sizes) = arguments.split_at(arguments.len() - sizes.len());
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for (id, &address) in iter::zip(launch.tensors(), addresses) {
            let (start, len) =
                (ptr::with_exposed_provenance_mut(address as usize), bytes(&tensors[id.0])?);
            // SAFETY: the caller vouches for the memory, and no other tensor overlaps an output.
            unsafe {
                match inputs.len() < launch.inputs.len() {
                    true => inputs.push(slice::from_raw_parts(start, len)),
                    false => outputs.push(slice::from_raw_parts_mut(start, len)),
                }
            }
        }
        // SAFETY: the caller's promise, and the sizes keep to the routine's limits.
        return unsafe { run_once((shader, label), (&inputs, &mut outputs), sizes, tasks) };
    }
    let bytes = routine.scratch(sizes).estimate();
    (0..tasks).into_par_iter().try_for_each_init(
        || Block::passing(bytes as usize),
        |scratch, task| {
            let refused = || Error::Scratch { label: label.clone(), bytes };
            let scratch = scratch.as_ref().ok_or_else(refused)?.address();
            // SAFETY: the caller vouches for the arguments, and the scratch is this thread's own.
            let outcome = unsafe { routine.run(arguments, task, scratch) };
            outcome.map_err(|fault| Error::Lookup { label: label.clone(), fault })
        },
    )
}
