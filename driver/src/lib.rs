//! The driver of a model that is compiled ahead of time: its plan as loop IR, behind a C interface.
//!
//! The runtime walks a [`Program`] at each run. Here the same program is walked once, and what the
//! runtime would do is written down as procedures, which any emitter turns into an object or source.

mod abi;
mod control;
mod entry;
mod header;
mod launch;
mod memory;
mod report;
mod sizes;
mod walk;
mod weights;
mod writer;

pub use header::identifier;

use abi::MOST_AXES;
use runtime::Routine;
use runtime::program::Program;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use tensor_ir::Plan;
use tensor_ir::loops::{Function, Unit};
use tensor_ir::plan::{Call, Host, Step};
use writer::Writer;

/// Code reaches data by 32-bit distances, and the rest of a program needs room too.
const MOST_EMBEDDED: usize = 1 << 30;

/// Why a plan has no driver.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{operator} has no ahead-of-time form, and node {label:?} is one")]
    HostStep { operator: &'static str, label: String },
    #[error("{name:?} has {rank} axes, but the C interface has room for {MOST_AXES}")]
    Rank { name: String, rank: usize },
    #[error(
        "the weights take {0} bytes, of which {MOST_EMBEDDED} can be embedded: use a weights file"
    )]
    Embedding(usize),
    #[error(transparent)]
    Plan(#[from] runtime::Error),
}

/// What a C program sees of a model.
pub struct Interface {
    /// A C identifier, with which every symbol starts.
    pub name: String,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// What the kernels need of a processor, in words.
    pub processor: String,
    pub embeds_weights: bool,
    /// Whether the code is an object, whose calling convention is not the C compiler's to choose.
    pub is_object: bool,
}

/// A folded plan, and the function that the target runs in place of each routine.
pub struct Version {
    program: Program,
    /// By the address of the routine.
    functions: FxHashMap<usize, Function>,
}

impl Version {
    pub fn new<'a>(
        plan: Plan<Arc<Routine>>,
        functions: impl Iterator<Item = (&'a Arc<Routine>, Function)>,
    ) -> Result<Self, Error> {
        let functions =
            functions.map(|(routine, function)| (Arc::as_ptr(routine).addr(), function));
        Ok(Self { functions: functions.collect(), program: Program::new(plan, &[])? })
    }
}

/// All that is needed to write a model's files.
pub struct Driver {
    pub unit: Unit,
    pub header: String,
    /// The contents of the weights file, unless they are in the unit.
    pub weights: Option<Vec<u8>>,
}

/// Refuses what only the runtime can do.
pub fn check<K>(plan: &Plan<K>) -> Result<(), Error> {
    let mut ports = plan.inputs.iter().chain(&plan.outputs).map(|id| &plan.tensors[id.0]);
    match ports.find(|info| info.shape.len() > MOST_AXES) {
        Some(info) => Err(Error::Rank { name: info.name.clone(), rank: info.shape.len() }),
        None => check_steps(plan),
    }
}

fn check_steps<K>(plan: &Plan<K>) -> Result<(), Error> {
    plan.steps.iter().try_for_each(|step| match step {
        Step::Call { call: Call::Host(host), label, .. } => {
            Err(Error::HostStep { operator: operator(host), label: label.clone() })
        }
        Step::Call { call, .. } => call.programs().into_iter().try_for_each(check_steps),
        Step::Launch(_) | Step::Check(_) | Step::Read { .. } => Ok(()),
    })
}

fn operator(host: &Host) -> &'static str {
    match host {
        Host::NonZero => "NonZero or Compress",
        Host::Least => "TopK",
        Host::Unique { .. } => "Unique",
        Host::Suppression { .. } => "NonMaxSuppression",
        Host::Determinant => "Det",
        Host::Entropy => "a random operator with no seed",
    }
}

/// Writes the driver for plans that have passed [`check`]. A run that `first` finds imprecise is
/// repeated by `fallback`.
pub fn lower(
    interface: &Interface,
    first: &Version,
    fallback: Option<&Version>,
) -> Result<Driver, Error> {
    let mut w = Writer::new(&interface.name);
    let first_plan = entry::plan(&mut w, "plan", interface, first);
    let usual = w.weights.size();
    let fallback = fallback.map(|version| entry::plan(&mut w, "fallback", interface, version));
    let (weights, fingerprint) = std::mem::take(&mut w.weights).finish();
    let bytes = weights.len();
    if interface.embeds_weights && bytes > MOST_EMBEDDED {
        return Err(Error::Embedding(bytes));
    }
    entry::init(&mut w, interface, [usual, bytes], fingerprint);
    entry::run(&mut w, interface, fingerprint, first_plan, fallback);
    let (mut unit, header) = (w.unit, header::header(interface, &first.program, bytes));
    if !interface.embeds_weights {
        return Ok(Driver { unit, header, weights: Some(weights) });
    }
    unit.data.push(weights);
    Ok(Driver { unit, header, weights: None })
}
