//! What a user's options come to on this machine.

use crate::device::{self, Placer};
use crate::kernels::KernelId;
use crate::{Error, Options, Precision, Records, Target};
use graph::Algorithms;
use runtime::device::{Device, Interface};
use std::num::NonZeroUsize;
use std::thread;
use tensor_ir::{Isa, Machine, Plan};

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
            Precision::I16 if target.interface().is_none() => Algorithms::I16,
            Precision::Tf32 | Precision::F16 | Precision::Bf16 if target == Target::Cuda => {
                Algorithms::Fastest
            }
            _ => return Err(Error::UnavailablePrecision { precision, target }),
        };
        let (threads, records) = (self.threads().get(), self.records.clone());
        let device = target.interface().map(Interface::open).transpose()?;
        let gpu = device.map(|device| device::machine(device, target, precision)).transpose()?;
        Ok(Setup {
            machine: gpu.or(target.processor(threads)),
            device,
            threads,
            algorithms,
            records,
        })
    }
}

impl Target {
    pub(crate) fn interface(self) -> Option<Interface> {
        match self {
            Self::Wgpu => Some(Interface::Wgpu),
            Self::Cuda => Some(Interface::Cuda),
            _ => None,
        }
    }

    /// The processor to write code for, if it is one.
    fn processor(self, threads: usize) -> Option<Machine> {
        let isa = match self {
            Self::Host => return Some(Machine::host(threads)),
            Self::X86V3 => Isa::Avx2,
            Self::X86V4 => Isa::Avx512,
            Self::Aarch64 => Isa::Neon,
            Self::Portable => Isa::Portable,
            Self::Interpreter | Self::Wgpu | Self::Cuda => return None,
        };
        Some(Machine::host_with(isa, threads))
    }
}
