//! What can go wrong. Names from a model are printed escaped, so that they stay text.

use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {path:?}: {cause}")]
    Read { path: PathBuf, cause: std::io::Error },
    #[error("{path:?} has changed since the model was loaded; load the model again")]
    Changed { path: PathBuf },
    #[error("the file is empty (0 bytes)")]
    Empty,
    #[error("not a complete ONNX {kind}: it has {size} bytes, and starts with \"{start}\"")]
    Unparsed { kind: &'static str, size: usize, start: String },
    /// The model breaks ONNX's rules, or the bindings do not fit it.
    #[error("{place} is invalid: {reason}")]
    Invalid { place: String, reason: String },
    /// The model may be valid, but it asks for something that Tilewright does not do.
    #[error("{place} is not supported: {reason}")]
    Unsupported { place: String, reason: String },
    #[error("the model uses operators that are not supported: {}", .0.join("; "))]
    UnsupportedOperators(Vec<String>),
    /// Import again with this input in [`crate::Bindings::values`].
    #[error("the model's structure depends on the value of its input {input:?}")]
    NeedsValue { input: String },
    /// Import again with every input in [`crate::Bindings::shapes`].
    #[error("the model's structure depends on the shapes of its inputs")]
    NeedsShapes,
}

impl Error {
    pub(crate) fn unparsed(kind: &'static str, bytes: &[u8]) -> Self {
        const SHOWN: usize = 48;
        if bytes.is_empty() {
            return Self::Empty;
        }
        let start = bytes[..bytes.len().min(SHOWN)].escape_ascii().to_string();
        Self::Unparsed { kind, size: bytes.len(), start }
    }
}

/// An error that has yet to be told which node or tensor it is about.
#[derive(Debug)]
pub enum Fault {
    Invalid(String),
    Unsupported(String),
    /// One that is complete, and passes through unchanged.
    Placed(Error),
}

pub type Result<T, E = Fault> = std::result::Result<T, E>;

impl Fault {
    pub fn at(self, place: String) -> Error {
        match self {
            Self::Invalid(reason) => Error::Invalid { place, reason },
            Self::Unsupported(reason) => Error::Unsupported { place, reason },
            Self::Placed(error) => error,
        }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Placed(error)
    }
}

impl From<tensor_ir::TensorError> for Fault {
    fn from(error: tensor_ir::TensorError) -> Self {
        Self::Invalid(error.to_string())
    }
}

/// A [`Fault::Invalid`] with a formatted reason.
macro_rules! invalid {
    ($($reason:tt)*) => { $crate::error::Fault::Invalid(format!($($reason)*)) };
}

/// A [`Fault::Unsupported`] with a formatted reason.
macro_rules! unsupported {
    ($($reason:tt)*) => { $crate::error::Fault::Unsupported(format!($($reason)*)) };
}

/// Returns a [`Fault::Invalid`] unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $($reason:tt)*) => {
        if !$holds {
            return Err($crate::error::invalid!($($reason)*));
        }
    };
}

pub(crate) use {ensure, invalid, unsupported};
