//! Finds the distinct kernels of a plan, so that the layers of a model are compiled once.

use crate::pipeline::Fault;
use crate::records::stable_hash;
use crate::{Error, KernelTime};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use schedules::Schedule;
use std::fmt;
use std::sync::Arc;
use tensor_ir::plan::Launch;
use tensor_ir::{Kernel, Knobs, Machine, Plan};

/// A position in the list of distinct kernels.
#[derive(Clone, Copy)]
pub struct KernelId(pub usize);

impl KernelId {
    /// The kernel that a routine is a phase of. A routine's name starts with its kernel's.
    pub fn of(launch: &KernelTime) -> Self {
        let name = launch.kernel.split('.').next().and_then(|name| name.strip_prefix('k'));
        Self(name.and_then(|number| number.parse().ok()).expect("it is a model's launch"))
    }
}

impl fmt::Display for KernelId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "k{}", self.0)
    }
}

/// What an author has said of the one kernel in a plan. Of an ONNX model's kernels, nothing.
#[derive(Clone, Default)]
pub struct Author(pub Option<Arc<language::Program>>);

#[derive(Clone)]
pub struct Distinct {
    pub id: KernelId,
    pub kernel: Kernel,
    /// The label of the first launch.
    pub label: String,
    pub launches: usize,
    /// Of the kernel's text, by which records know it.
    pub hash: String,
    pub author: Author,
}

impl Distinct {
    /// The schedule that it has without records: the author's, or else the template's.
    pub fn default_schedule(&self, machine: &Machine) -> Schedule {
        let written = self.author.0.as_ref().and_then(|program| program.schedule(machine));
        written.unwrap_or_else(|| schedules::template(&self.kernel, machine, &Knobs::default()))
    }

    /// An error in the author's schedule points at its line, and any other names the kernel.
    pub fn blame(&self, cause: Fault) -> Error {
        match (&self.author.0, cause.downcast_ref()) {
            (Some(program), Some(refusal)) => program.explain(refusal).into(),
            _ => Error::Kernel { label: self.label.clone(), cause },
        }
    }
}

/// Kernels that print alike are alike. They are listed in the order of their first launches.
pub fn deduplicate(plan: Plan<Kernel>, author: &Author) -> (Plan<KernelId>, Vec<Distinct>) {
    let texts: Vec<_> =
        plan.launches().par_iter().map(|launch| launch.kernel.to_string()).collect();
    let mut texts = texts.into_iter();
    let mut ids = FxHashMap::default();
    let mut kernels = Vec::new();
    let plan = plan.replace_launches(&mut |Launch { kernel, label, inputs, outputs, sizes }, _| {
        let text = texts.next().expect("each launch was printed");
        let id = *ids.entry(text).or_insert_with_key(|text| {
            let (id, hash) = (KernelId(kernels.len()), stable_hash(text));
            let (label, author) = (label.clone(), author.clone());
            kernels.push(Distinct { id, kernel, label, launches: 0, hash, author });
            id
        });
        kernels[id.0].launches += 1;
        vec![Launch { kernel: id, label, inputs, outputs, sizes }]
    });
    (plan, kernels)
}
