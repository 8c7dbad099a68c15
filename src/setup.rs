//! What a user's options come to on this machine.

use crate::device::{self, Placer};
use crate::kernels::KernelId;
use crate::options::Platform;
use crate::{Error, Options, Precision, Records, Target};
use graph::Algorithms;
use runtime::device::Device;
use std::num::NonZeroUsize;
use std::thread;
use tensor_ir::{Machine, Plan};

/// All that decides how a model is compiled.
#[derive(Clone)]
pub struct Setup {
    /// Without one, kernels are left to the interpreter.
    pub machine: Option<Machine>,
    /// The GPU that the machine describes, if it is one.
    pub device: Option<Device>,
    /// On the host.
    pub threads: usize,
    pub algorithms: Algorithms,
    pub records: Records,
}

impl Setup {
    pub fn placer(&self, plan: &Plan<KernelId>) -> Option<Placer<'_>> {
        Some(Placer::new(plan, self.device?, self.machine.as_ref()?, self.threads))
    }
}

impl Options {
    pub(crate) fn threads(&self) -> NonZeroUsize {
        self.threads.or_else(|| thread::available_parallelism().ok()).unwrap_or(NonZeroUsize::MIN)
    }

    /// For code that runs in this process.
    pub(crate) fn setup(&self) -> Result<Setup, Error> {
        let setup = self.cross_setup()?;
        if setup.device.is_none()
            && setup.machine.is_some_and(|machine| !machine.isa.is_available())
        {
            return Err(Error::UnavailableTarget(self.target));
        }
        Ok(setup)
    }

    /// For code that this processor need not be able to run.
    pub(crate) fn cross_setup(&self) -> Result<Setup, Error> {
        let Self { target, precision, .. } = *self;
        let algorithms = match precision {
            Precision::F32 => Algorithms::Fastest,
            Precision::I16 if !target.is_gpu() => Algorithms::I16,
            Precision::Tf32 | Precision::F16 | Precision::Bf16 if target == Target::Cuda => {
                Algorithms::Fastest
            }
            _ => return Err(Error::UnavailablePrecision { precision, target }),
        };
        let (threads, records) = (self.threads().get(), self.records.clone());
        let (machine, device) = match target.platform() {
            Platform::Host => (Some(Machine::host(threads)), None),
            Platform::Processor(isa) => (Some(Machine::host_with(isa, threads)), None),
            Platform::Gpu(interface) => {
                let device = interface.open()?;
                (Some(device::machine(device, target, precision)?), Some(device))
            }
            Platform::Interpreter => (None, None),
        };
        Ok(Setup { machine, device, threads, algorithms, records })
    }
}
