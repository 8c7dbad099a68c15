//! Finds the device behind each interface, once for the process.

use super::{Api, Device, Opened, Properties};
use crate::Error;
use std::process;
use std::sync::OnceLock;

/// A way to reach a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interface {
    Wgpu,
    Cuda,
}

/// A device, or what is missing for one.
pub(super) type Found = Result<(Box<dyn Api>, Properties), String>;

impl Interface {
    /// Also that of its Cargo feature.
    pub fn name(self) -> &'static str {
        match self {
            Self::Wgpu => "wgpu",
            Self::Cuda => "cuda",
        }
    }

    pub fn open(self) -> Result<Device, Error> {
        static WGPU: OnceLock<Result<Opened, String>> = OnceLock::new();
        static CUDA: OnceLock<Result<Opened, String>> = OnceLock::new();
        let once = match self {
            Self::Wgpu => &WGPU,
            Self::Cuda => &CUDA,
        };
        let opened = once.get_or_init(|| {
            let (api, properties) = self.find()?;
            Ok(Opened { interface: self, api, properties, process: process::id() })
        });
        let absent =
            |reason: &String| Error::NoDevice { target: self.name(), reason: reason.clone() };
        opened.as_ref().map(Device).map_err(absent)
    }

    fn find(self) -> Found {
        match self {
            #[cfg(feature = "wgpu")]
            Self::Wgpu => super::wgpu::find(),
            #[cfg(feature = "cuda")]
            Self::Cuda => super::cuda::find(),
            #[cfg(not(all(feature = "cuda", feature = "wgpu")))]
            _ => Err(format!("Tilewright was built without the Cargo feature `{}`", self.name())),
        }
    }
}
