//! The `-i` option: a model's inputs, from the user's files.

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use models::{DataSet, Feed, Subject, numpy};
use std::path::Path;
use tilewright::{Options, Port};

#[derive(clap::Args)]
pub struct Inputs {
    /// NAME=FILE.npy, FILE.npz, or a folder of input_K.pb [default: the test folder's, else seeded]
    #[arg(short, long = "input", value_name = "INPUT", num_args = 1..)]
    inputs: Vec<String>,
}

impl Inputs {
    /// The inputs that the user gave, if any.
    pub fn given(&self, subject: &Subject) -> Result<Option<Feed>> {
        let mut tensors = Vec::new();
        for argument in &self.inputs {
            tensors.extend(read(argument, subject.model.inputs())?.0);
        }
        Ok((!self.inputs.is_empty()).then_some(Feed(tensors)))
    }

    pub fn or_sample(&self, subject: &Subject, options: &Options) -> Result<Feed> {
        match self.given(subject)? {
            Some(feed) => Ok(feed),
            None => Ok(subject.sample(&options.dims)?),
        }
    }
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

fn read(argument: &str, ports: &[Port]) -> Result<Feed> {
    let array =
        |name: &str, file: &str| Ok(Feed(vec![(name.into(), numpy::read_array(file.as_ref())?)]));
    // Both names and paths may hold `=`, so prefer a split that leaves one of the model's names.
    let splits = argument.match_indices('=').map(|(at, _)| (&argument[..at], &argument[at + 1..]));
    let named = splits.clone().rfind(|(name, _)| ports.iter().any(|port| port.name == *name));
    let path = Path::new(argument);
    if let Some((name, file)) = named.or(splits.clone().next().filter(|_| !path.exists())) {
        return array(name, file);
    }
    if path.is_dir() {
        let feed = DataSet(path.to_owned()).inputs(ports)?;
        ensure!(ports.is_empty() || !feed.is_empty(), "{argument}: the folder holds no input_K.pb");
        return Ok(feed);
    }
    match ports {
        _ if has_extension(path, "npz") => Ok(numpy::read_archive(path)?),
        [only] => array(&only.name, argument),
        _ => {
            let names = ports.iter().map(|port| format!("`{}`", port.name)).join(", ");
            bail!("{argument}: say which input it is, with NAME=FILE.npy; the model takes {names}")
        }
    }
}
