//! ONNX test folders: a `model.onnx`, perhaps a `data.json` with its tolerance, and
//! `test_data_set_N` folders of `input_K.pb` and `output_K.pb`.

use crate::error::InFile;
use crate::staging::write_whole;
use crate::{Error, Feed, Result, Tolerance};
use itertools::Itertools;
use std::path::{Path, PathBuf};
use std::{fs, io};
use tilewright::{Port, Tensor};

const MODEL: &str = "model.onnx";

#[derive(Clone, Debug)]
pub struct TestFolder {
    path: PathBuf,
    /// Set when the user named one data set, not the whole folder.
    chosen: Option<DataSet>,
}

/// A folder of `input_K.pb` and `output_K.pb` files.
#[derive(Clone, Debug)]
pub struct DataSet(pub PathBuf);

impl TestFolder {
    /// The test folder at `path`, or the one that `path` is a data set of.
    pub fn at(path: &Path) -> Option<Self> {
        if path.join(MODEL).exists() {
            return Some(Self { path: path.to_owned(), chosen: None });
        }
        let is_data_set = path.is_dir() && number_in(path, "test_data_set_", "").is_some();
        let parent = path.parent().filter(|parent| is_data_set && parent.join(MODEL).exists())?;
        Some(Self { path: parent.to_owned(), chosen: Some(DataSet(path.to_owned())) })
    }

    /// The test folder at `path`, or else those directly inside it, by name. There is at least one.
    pub fn all_at(path: &Path) -> Result<Vec<Self>> {
        if let Some(folder) = Self::at(path) {
            return Ok(vec![folder]);
        }
        let folders =
            entries(path)?.iter().sorted().filter_map(|path| Self::at(path)).collect_vec();
        if folders.is_empty() {
            return Err(Error::file(path, "holds no model.onnx, and no folder that has one"));
        }
        Ok(folders)
    }

    pub fn name(&self) -> String {
        last_component(&std::path::absolute(self.path.join(".")).unwrap_or_default())
    }

    pub fn model(&self) -> PathBuf {
        self.path.join(MODEL)
    }

    pub fn data_sets(&self) -> Result<Vec<DataSet>> {
        Ok(match &self.chosen {
            Some(chosen) => vec![chosen.clone()],
            None => {
                numbered(&self.path, "test_data_set_", "")?.map(|(_, path)| DataSet(path)).collect()
            }
        })
    }

    pub fn tolerance(&self) -> Result<Tolerance> {
        let path = self.path.join("data.json");
        let text = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Tolerance::default());
            }
            text => text.in_file(&path)?,
        };
        serde_json::from_slice(&text).map(Tolerance::within).in_file(&path)
    }
}

impl DataSet {
    pub fn name(&self) -> String {
        last_component(&self.0)
    }

    pub fn inputs(&self, ports: &[Port]) -> Result<Feed> {
        self.read("input_", ports)
    }

    pub fn outputs(&self, ports: &[Port]) -> Result<Feed> {
        self.read("output_", ports)
    }

    /// The inputs, under the names that their files give them.
    pub(crate) fn named_inputs(&self) -> Result<Feed> {
        numbered(&self.0, "input_", ".pb")?
            .map(|(_, path)| read_tensor(&path))
            .try_collect()
            .map(Feed)
    }

    pub(crate) fn write_inputs(&self, feed: &Feed) -> Result<()> {
        self.write("input_", feed)
    }

    pub fn write_outputs(&self, feed: &Feed) -> Result<()> {
        self.write("output_", feed)
    }

    /// Each tensor goes to the port that has its name, else to the port at its position. The result
    /// is in the ports' order.
    fn read(&self, prefix: &str, ports: &[Port]) -> Result<Feed> {
        let mut slots = vec![None; ports.len()];
        for (number, path) in numbered(&self.0, prefix, ".pb")? {
            let (name, tensor) = read_tensor(&path)?;
            let free = |slot: &usize| slots.get(*slot).is_some_and(Option::is_none);
            let mut named = ports.iter().positions(|port| port.name == name);
            let Some(slot) = named.find(free).or(Some(number).filter(free)) else {
                let names = ports.iter().map(|port| format!("`{}`", port.name)).join(", ");
                return Err(Error::file(
                    &path,
                    format!("the model has no place for it among {names}"),
                ));
            };
            slots[slot] = Some((ports[slot].name.clone(), tensor));
        }
        Ok(Feed(slots.into_iter().flatten().collect()))
    }

    fn write(&self, prefix: &str, feed: &Feed) -> Result<()> {
        fs::create_dir_all(&self.0).in_file(&self.0)?;
        let files = feed.iter().enumerate().map(|(number, (name, tensor))| {
            (
                self.0.join(format!("{prefix}{number}.pb")),
                frontend::write_tensor(name, tensor.view()),
            )
        });
        write_whole(&files.collect_vec())
    }
}

fn read_tensor(path: &Path) -> Result<(String, Tensor)> {
    frontend::read_tensor(&fs::read(path).in_file(path)?).in_file(path)
}

fn last_component(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

pub(crate) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder).in_file(folder)?.map_ok(|entry| entry.path());
    paths.collect::<io::Result<_>>().in_file(folder)
}

fn number_in(path: &Path, prefix: &str, suffix: &str) -> Option<usize> {
    path.file_name()?.to_str()?.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok()
}

/// The entries named by a prefix, a number and a suffix, in numerical order.
fn numbered(
    folder: &Path,
    prefix: &str,
    suffix: &str,
) -> Result<std::vec::IntoIter<(usize, PathBuf)>> {
    let with_number = |path: PathBuf| Some((number_in(&path, prefix, suffix)?, path));
    Ok(entries(folder)?.into_iter().filter_map(with_number).sorted())
}
