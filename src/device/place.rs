//! Decides which of a model's kernels run on its device, and which are left to the CPU.

use super::{Printed, Unfit, print};
use crate::kernels::{Distinct, KernelId};
use crate::phases::Emitted;
use crate::pipeline::{Fault, lower};
use runtime::device::Device;
use runtime::foldable;
use rustc_hash::FxHashSet;
use schedules::{Lowered, Schedule};
use std::iter;
use tensor_ir::plan::Step;
use tensor_ir::{Kernel, Knobs, Machine, Plan};

/// A kernel of a model for a GPU that runs on the CPU, since the device cannot run it.
#[derive(Clone, Debug)]
pub struct CpuKernel {
    /// The model's nodes whose work its first launch does.
    pub label: String,
    pub reason: String,
    /// Whether any of its values is a float.
    #[doc(hidden)]
    pub has_floats: bool,
}

pub enum Site {
    Device(Lowered, Vec<Printed>),
    /// It reads only constants, so it runs once, on the CPU, as the model is compiled.
    Folded,
    Cpu(Unfit),
}

impl Site {
    /// What to say of a kernel that is not on the device.
    pub fn remark(&self) -> Option<String> {
        match self {
            Self::Device(..) => None,
            Self::Folded => Some("runs once on the CPU, as the model is compiled".into()),
            Self::Cpu(reason) => Some(format!("runs on the CPU: {reason}")),
        }
    }
}

pub struct Placer<'a> {
    device: Device,
    machine: &'a Machine,
    pub host: Machine,
    /// The kernels that have a launch which cannot be folded.
    varying: FxHashSet<usize>,
}

impl<'a> Placer<'a> {
    pub fn new(
        plan: &Plan<KernelId>,
        device: Device,
        machine: &'a Machine,
        threads: usize,
    ) -> Self {
        let mut varying = FxHashSet::default();
        find_varying(plan, &mut varying);
        Self { device, machine, host: Machine::host(threads), varying }
    }

    pub fn site(&self, distinct: &Distinct, schedule: &Schedule) -> Result<Site, Fault> {
        if !self.varying.contains(&distinct.id.0) {
            return Ok(Site::Folded);
        }
        let lowered = lower(&distinct.kernel, schedule, self.machine)?;
        Ok(print(&lowered, self.device).map_or_else(Site::Cpu, |it| Site::Device(lowered, it)))
    }

    /// Any other schedule that a kernel has was written for the device.
    pub fn host_schedule(&self, kernel: &Kernel) -> Schedule {
        schedules::template(kernel, &self.host, &Knobs::default())
    }

    /// Compiles a kernel for wherever it runs.
    pub fn emit(
        &self,
        distinct: &Distinct,
        schedule: &Schedule,
    ) -> Result<(Emitted, Option<CpuKernel>), Fault> {
        let kernel = &distinct.kernel;
        let left = match self.site(distinct, schedule)? {
            Site::Device(lowered, printed) => {
                return Ok((Emitted::on_device(kernel, (lowered, printed), self.device)?, None));
            }
            Site::Folded => None,
            Site::Cpu(Unfit(reason)) => Some(CpuKernel {
                label: distinct.label.clone(),
                reason,
                has_floats: has_floats(kernel),
            }),
        };
        Ok((Emitted::on_cpu(kernel, &self.host_schedule(kernel), &self.host)?, left))
    }
}

fn find_varying(plan: &Plan<KernelId>, varying: &mut FxHashSet<usize>) {
    for (step, is_foldable) in iter::zip(&plan.steps, foldable(plan)) {
        match step {
            Step::Launch(launch) if !is_foldable => _ = varying.insert(launch.kernel.0),
            Step::Call { call, .. } => {
                call.programs().into_iter().for_each(|nested| find_varying(nested, varying));
            }
            Step::Launch(_) | Step::Check(_) | Step::Read { .. } => {}
        }
    }
}

fn has_floats(kernel: &Kernel) -> bool {
    let mut values = kernel.stages.iter().flat_map(|stage| stage.value.nodes());
    values.any(|value| value.dtype().is_float())
}
