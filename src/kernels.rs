//! Finds the distinct kernels of a plan, so that the layers of a model are compiled once.

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::fmt;
use tensor_ir::plan::Launch;
use tensor_ir::{Kernel, Plan};

/// A position in the list of distinct kernels.
#[derive(Clone, Copy)]
pub struct KernelId(pub usize);

impl fmt::Display for KernelId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "k{}", self.0)
    }
}

pub struct Distinct {
    pub id: KernelId,
    pub kernel: Kernel,
    /// The label of the first launch.
    pub label: String,
    pub launches: usize,
}

/// Kernels that print alike are alike. They are listed in the order of their first launches.
pub fn deduplicate(plan: Plan<Kernel>) -> (Plan<KernelId>, Vec<Distinct>) {
    let texts: Vec<_> =
        plan.launches().par_iter().map(|launch| launch.kernel.to_string()).collect();
    let mut texts = texts.into_iter();
    let mut ids = FxHashMap::default();
    let mut kernels = Vec::new();
    let plan = plan.replace_launches(&mut |Launch { kernel, label, inputs, outputs, sizes }, _| {
        let id = *ids.entry(texts.next().expect("each launch was printed")).or_insert_with(|| {
            let id = KernelId(kernels.len());
            kernels.push(Distinct { id, kernel, label: label.clone(), launches: 0 });
            id
        });
        kernels[id.0].launches += 1;
        vec![Launch { kernel: id, label, inputs, outputs, sizes }]
    });
    (plan, kernels)
}
