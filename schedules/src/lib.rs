//! How a kernel's work is ordered and placed, and its lowering to the loop IR.
//!
//! A [`Schedule`] is a list of steps, from a [`template`] or from anywhere else. [`lower`] checks
//! the steps (`arrange`), builds the loop nests that they describe (`nest`), and unrolls and
//! vectorises those (`expand`). A schedule changes speed and the rounding of sums, nothing else.

mod arrange;
mod expand;
mod nest;
mod step;
mod templates;

pub use step::{Action, Schedule, Side, Site, Step};
pub use templates::template;

use tensor_ir::{Buffer, BufferId, Kernel, Machine, loops};

/// Why a schedule cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot schedule `{subject}`: {reason}")]
pub struct Error {
    /// The step or the stage at fault.
    pub subject: String,
    pub reason: String,
}

/// A scheduled kernel.
pub struct Lowered {
    /// The kernel's buffers, under the same ids, then those that the schedule adds.
    pub buffers: Vec<Buffer>,
    pub phases: Vec<Phase>,
}

/// One parallel loop. Its parameters are `reads`, then `writes`.
pub struct Phase {
    pub function: loops::Function,
    pub reads: Vec<BufferId>,
    pub writes: BufferId,
}

/// The functions that compute `kernel` when they are run in order.
pub fn lower(kernel: &Kernel, schedule: &Schedule, machine: &Machine) -> Result<Lowered, Error> {
    let arrangement = arrange::arrange(kernel, schedule)?;
    let program = nest::build(kernel, &arrangement, machine)?;
    let expand = |root| expand::expand(root, &program.buffers, &kernel.sizes, machine);
    let phases = program.roots.iter().map(expand).collect();
    Ok(Lowered { buffers: program.buffers.into_iter().map(|slot| slot.buffer).collect(), phases })
}
