//! Maps files, and gives tensors that are stored outside the model their raw data.
#![allow(unsafe_code)]

use crate::error::{Error, Result, ensure, invalid};
use crate::proto::{AttributeProto, DataLocation, GraphProto, ModelProto, TensorProto};
use crate::tensors::layout;
use bytes::Bytes;
use rustc_hash::FxHashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

/// A file in memory.
#[derive(Clone)]
pub struct Mapping(Arc<Mapped>);

struct Mapped {
    pages: memmap2::Mmap,
    path: PathBuf,
    /// Kept open, because a file that takes over the path does no harm to this one.
    file: File,
    stamp: (u64, SystemTime),
}

fn stamp(file: &File) -> io::Result<(u64, SystemTime)> {
    let metadata = file.metadata()?;
    Ok((metadata.len(), metadata.modified()?))
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0.pages
    }
}

impl Mapping {
    pub fn bytes(&self) -> Bytes {
        Bytes::from_owner(self.clone())
    }

    /// Fails if the file has been written to, after which its pages hold other bytes or are gone.
    pub fn check_unchanged(&self) -> Result<(), Error> {
        let Mapped { path, file, stamp: original, .. } = &*self.0;
        match stamp(file) {
            Ok(stamp) if stamp == *original => Ok(()),
            _ => Err(Error::Changed { path: path.clone() }),
        }
    }

    /// Takes `bytes` out of the process's resident memory, if they are part of this file.
    pub fn evict(&self, bytes: &[u8]) {
        #[cfg(unix)]
        if let Some(offset) = bytes.first().and_then(|first| self.0.pages.element_offset(first)) {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: the mapping is shared and read-only, so the pages come back as they were.
            _ = unsafe { self.0.pages.unchecked_advise_range(advice, offset, bytes.len()) };
        }
    }
}

pub fn map_file(path: &Path) -> io::Result<Mapping> {
    // Opening a named pipe would wait for a writer.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let file = File::open(path)?;
    let stamp = stamp(&file)?;
    // SAFETY: the mapping is read-only, and `Model::load` says that the files must not be changed
    // while the model lives.
    let pages = unsafe { memmap2::Mmap::map(&file) }?;
    Ok(Mapping(Arc::new(Mapped { pages, path: path.into(), file, stamp })))
}

/// Fills in the raw data of every external tensor, from files in `folder`, and gives those files.
pub fn attach(model: &mut ModelProto, folder: &Path) -> Result<Vec<Mapping>, Error> {
    let mut files = Files { folder, mapped: FxHashMap::default() };
    for function in &mut model.functions {
        let of_nodes = function.node.iter_mut().flat_map(|node| &mut node.attribute);
        files.attributes(of_nodes.chain(&mut function.attribute_proto))?;
    }
    model.graph.iter_mut().try_for_each(|graph| files.graph(graph))?;
    Ok(files.mapped.into_values().collect())
}

struct Files<'a> {
    folder: &'a Path,
    mapped: FxHashMap<String, Mapping>,
}

impl Files<'_> {
    fn graph(&mut self, graph: &mut GraphProto) -> Result<(), Error> {
        graph.initializer.iter_mut().try_for_each(|tensor| self.tensor(tensor))?;
        self.attributes(graph.node.iter_mut().flat_map(|node| &mut node.attribute))
    }

    fn attributes<'p>(
        &mut self,
        attributes: impl Iterator<Item = &'p mut AttributeProto>,
    ) -> Result<(), Error> {
        for attribute in attributes {
            attribute.t.iter_mut().try_for_each(|tensor| self.tensor(tensor))?;
            attribute.g.iter_mut().try_for_each(|graph| self.graph(graph))?;
        }
        Ok(())
    }

    fn tensor(&mut self, tensor: &mut TensorProto) -> Result<(), Error> {
        if tensor.data_location() == DataLocation::External {
            let data = self.data(tensor);
            tensor.raw_data =
                data.map_err(|fault| fault.at(format!("tensor {:?}", tensor.name)))?;
            tensor.set_data_location(DataLocation::Default);
        }
        Ok(())
    }

    fn data(&mut self, tensor: &TensorProto) -> Result<Bytes> {
        let entry = |key| tensor.external_data.iter().find(|entry| entry.key == key);
        let number = |key, default: usize| {
            let Some(text) = entry(key).map(|entry| &entry.value) else { return Ok(default) };
            text.parse().map_err(|_| invalid!("the {key} of its data, {text:?}, is not a size"))
        };
        let location =
            &entry("location").ok_or_else(|| invalid!("its data has no location"))?.value;
        let (offset, length) = (number("offset", 0)?, number("length", layout(tensor)?.2)?);
        let file = self.file(location)?.bytes();
        let (held, end) = (file.len(), offset.saturating_add(length));
        ensure!(
            end <= held,
            "{location:?} has {held} bytes, but it needs {length} from byte {offset}"
        );
        Ok(file.slice(offset..end))
    }

    /// Symbolic links are followed, because the Hugging Face cache is made of them.
    fn file(&mut self, location: &str) -> Result<&Mapping> {
        if !self.mapped.contains_key(location) {
            let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
            let inside = Path::new(location).components().all(descends);
            ensure!(inside, "the path of its data, {location:?}, leaves the model's folder");
            let path = self.folder.join(location);
            let unreadable = |cause| invalid!("its data should be in {path:?}: {cause}");
            self.mapped.insert(location.into(), map_file(&path).map_err(unreadable)?);
        }
        Ok(&self.mapped[location])
    }
}
