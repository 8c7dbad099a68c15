//! Tilewright compiles ONNX models to machine code, in-process and with no toolchain.
//!
//! Load a [`Model`], compile it once, and run the [`Compiled`] result on borrowed [`View`]s, at any
//! input sizes and from any number of threads.
//!
//! ```
//! use tilewright::{Model, Options, View};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let onnx = b"\x08\x08\x3a\x34\x0a\x0c\x0a\x01x\x12\x01y\x22\x04Relu\
//! #     \x5a\x14\x0a\x01x\x12\x0f\x0a\x0d\x08\x01\x12\x09\x0a\x03\x12\x01n\x0a\x02\x08\x02\
//! #     \x62\x09\x0a\x01y\x12\x04\x0a\x02\x08\x01\x12\x03net\x42\x02\x10\x11".as_slice();
//! // `onnx` holds a model for y = Relu(x), with x: float32[n, 2]. `Model::load` reads a file.
//! let model = Model::from_bytes(onnx)?;
//! let compiled = model.compile(&Options::default())?;
//!
//! let x = View::new(&[2, 2], &[1.0f32, -2.0, -3.0, 4.0])?;
//! let outputs = compiled.run(&[("x", x)])?;
//! assert_eq!(*outputs[0].elements::<f32>()?, [1.0, 0.0, 0.0, 4.0]);
//! # Ok(())
//! # }
//! ```
//!
//! | to | see |
//! | --- | --- |
//! | choose threads, precision and target, or pin sizes | [`Options`] |
//! | write results into memory of your own | [`Compiled::run_into`] |
//! | see where the time goes, or what the compiler did | [`Compiled::profile`], [`Model::inspect`] |
//! | write a kernel, as text or in Rust | [`Model::from_text`], [`kernel`] |
//! | give a model an operator of your own | [`Operators`] |
//! | use tuned schedules | [`Records`] |
//!
//! The crate has no default features. `wgpu` and `cuda` add the GPU targets of those names.
//!
//! Items that these pages hide serve Tilewright's tuner and command, and may change in any release.

pub mod ahead;
mod compiled;
mod decoder;
mod device;
mod error;
mod flops;
mod inspect;
pub mod kernel;
mod kernels;
mod model;
mod operators;
mod options;
mod phases;
mod pipeline;
mod ports;
#[doc(hidden)]
pub mod records;
mod setup;
mod source;
#[doc(hidden)]
pub mod tuning;
mod versions;

pub use compiled::Compiled;
pub use decoder::{Cache, Decoder};
pub use device::CpuKernel;
pub use error::Error;
pub use frontend::{Dim, Metadata, Port};
pub use model::Model;
pub use operators::Operators;
pub use options::{Options, Precision, Stage, Target};
pub use records::{Notice, Records};
pub use runtime::KernelTime;
pub use runtime::device::{Device, DeviceTensor};
pub use tensor_ir::{DType, Element, Tensor, TensorError, View, ViewMut};

/// The manual's Rust examples, as documentation tests.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/gpu.md")]
    struct Gpu;
    #[doc = include_str!("../docs/kernels.md")]
    struct Kernels;
    #[doc = include_str!("../docs/tuning.md")]
    struct Tuning;
}
