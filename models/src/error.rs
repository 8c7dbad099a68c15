//! What can go wrong around a model. Each message is complete without its cause.

use std::path::{Path, PathBuf};
use tilewright::DType;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from another library, or a plain message.
pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Compiler(#[from] tilewright::Error),
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: Cause },
    #[error("{}: no such file, folder or built-in model ({names})", path.display())]
    NoSuchModel { path: PathBuf, names: String },
    #[error("a hub file is written hf:OWNER/REPO/PATH")]
    HubSyntax,
    #[error("cannot download {file} from {repository}: {cause}")]
    Download { repository: String, file: String, cause: Cause },
    #[error("this build leaves out the `{0}` feature")]
    Feature(&'static str),
    #[error("there is no operator `{name}`; there are:\n{choices}")]
    NoSuchOperator { name: String, choices: String },
    #[error("`{given}` {problem}; with its defaults, the operator is {usage}")]
    Parameter { given: String, problem: String, usage: String },
    #[error("the operator's sizes do not fit: {0}")]
    OperatorSizes(&'static str),
    #[error("a tensor of shape {0:?} is too large to generate")]
    TooLarge(Vec<usize>),
    #[error("the inputs' sizes are not all known: add {}", dim_options(.0))]
    NeedsSizes(Vec<String>),
    #[error("the model's inputs have no size called `{0}`")]
    NoSuchSize(String),
    #[error("the model does not give or name every size of input `{0}`: supply it with -i")]
    NeedsInput(String),
    #[error("`{name}` holds {dtype}, which NumPy has no type for: write to a folder instead")]
    NotNumpy { name: String, dtype: DType },
}

fn dim_options(names: &[String]) -> String {
    names.iter().map(|name| format!("--dim {name}=N")).collect::<Vec<_>>().join(" ")
}

impl Error {
    pub(crate) fn file(path: &Path, cause: impl Into<Cause>) -> Self {
        Self::File { path: path.to_owned(), cause: cause.into() }
    }
}

/// Attaches the file that a failure concerns.
pub(crate) trait InFile<T> {
    fn in_file(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<Cause>> InFile<T> for Result<T, E> {
    fn in_file(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::file(path, cause))
    }
}
