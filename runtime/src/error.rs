//! Why a run can fail. None of these leaves an executable unusable.

use crate::device::{Device, Failure};
use itertools::Itertools;
use std::fmt::{self, Display};
use tensor_ir::interpret::OutOfRange;
use tensor_ir::plan::{IMPRECISE, MAX_ELEMENTS, TensorInfo};
use tensor_ir::{DType, View};

/// A type and a shape, as an error shows them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shaped(String);

impl Shaped {
    pub fn new(dtype: DType, shape: impl IntoIterator<Item = impl Display>) -> Self {
        Self(format!("{dtype}[{}]", shape.into_iter().format(", ")))
    }
}

impl From<View<'_>> for Shaped {
    fn from(view: View) -> Self {
        Self::new(view.dtype(), view.shape())
    }
}

impl Display for Shaped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("expected {expected} {what}, but got {given}")]
    Count { what: &'static str, expected: usize, given: usize },
    #[error("{role} {name:?} must be {expected}, but is {given}")]
    Mismatch { role: &'static str, name: String, expected: Shaped, given: Shaped },
    #[error(
        "size {size:?} is {} in {role} {:?} ({}), but {} in {role} {:?} ({})",
        .values[0], .tensors[0].0, .tensors[0].1, .values[1], .tensors[1].0, .tensors[1].1
    )]
    Conflict {
        role: &'static str,
        size: String,
        values: [usize; 2],
        tensors: Box<[(String, Shaped); 2]>,
    },
    /// A [`tensor_ir::plan::Check`] failed.
    #[error("{0}")]
    Check(String),
    #[error("tensor {name:?} would be {shaped}, which has a negative size")]
    Negative { name: String, shaped: Shaped },
    #[error("tensor {name:?} would be {shaped}, over the limit of {MAX_ELEMENTS} elements")]
    TooLarge { name: String, shaped: Shaped },
    #[error("there is not enough memory for tensor {name:?}, which is {shaped}")]
    OutOfMemory { name: String, shaped: Shaped },
    #[error("{label}: there is not enough memory for {bytes} bytes of scratch space")]
    Scratch { label: String, bytes: i64 },
    /// The cause comes first, because a fused kernel's label names many nodes.
    #[error("{fault}, in {label}")]
    Lookup { label: String, fault: OutOfRange },
    /// A host step or a loop was given values that it cannot work on.
    #[error("{label}: {reason}")]
    Call { label: String, reason: String },
    #[error("the plan uses the size {0:?} before anything binds it")]
    Unbound(String),
    #[error("target {target} is not available: {reason}")]
    NoDevice { target: &'static str, reason: String },
    #[error("{device}: {failure}")]
    Device { device: &'static str, failure: Failure },
    #[error("there is not enough memory on {device} for tensor {name:?}, which is {shaped}")]
    OutOfDeviceMemory { device: &'static str, name: String, shaped: Shaped },
    #[error("input {name:?} is on {found:?}, but the model is on {expected:?}")]
    OtherDevice { name: String, found: Device, expected: Device },
    #[error("cannot start threads: {0}")]
    Threads(#[from] rayon::ThreadPoolBuildError),
}

impl Error {
    /// Whether the data was beyond a fast algorithm, so that the direct one should be tried.
    pub fn is_imprecise(&self) -> bool {
        matches!(self, Self::Lookup { fault, .. } if fault.position == IMPRECISE)
    }

    /// Fails unless there are as many of `what` as expected.
    pub(crate) fn count(what: &'static str, expected: usize, given: usize) -> Result<(), Self> {
        if expected == given { Ok(()) } else { Err(Self::Count { what, expected, given }) }
    }

    /// Names the tensor that a device had no memory for, if that is what happened.
    pub(crate) fn for_tensor(self, tensor: &TensorInfo, shape: &[usize]) -> Self {
        let Self::Device { device, failure: Failure::Memory } = self else { return self };
        let (name, shaped) = (tensor.name.clone(), Shaped::new(tensor.dtype, shape));
        Self::OutOfDeviceMemory { device, name, shaped }
    }

    pub(crate) fn out_of_memory(name: &str, dtype: DType, shape: &[usize]) -> Self {
        Self::OutOfMemory { name: name.into(), shaped: Shaped::new(dtype, shape) }
    }
}
