//! A model before it is compiled.

use crate::{Compiled, Error, Options, Port, Stage, inspect, ports};
use bytes::Bytes;
use frontend::Bindings;
use std::path::Path;
use std::sync::Arc;

/// An ONNX model that has been read. Cloning it copies no weights.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<frontend::Model>);

impl Model {
    /// Maps a file, and any external data that it names, into memory.
    ///
    /// The files must not be written to while the model is being compiled. If they are at any other
    /// time, what has been compiled still runs, and compiling anything more is an error. Deleting
    /// them, or renaming others over them, does no harm.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Ok(Self(Arc::new(frontend::Model::load(path.as_ref())?)))
    }

    /// Reads the contents of an `.onnx` file that has no external data.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Self, Error> {
        Ok(Self(Arc::new(frontend::Model::from_bytes(bytes.into())?)))
    }

    /// The inputs, as the model declares them.
    pub fn inputs(&self) -> &[Port] {
        self.0.inputs()
    }

    /// The outputs, as the model declares them.
    pub fn outputs(&self) -> &[Port] {
        self.0.outputs()
    }

    /// Compiles the model once, for all sizes of its inputs.
    ///
    /// A model whose structure depends on an input, as when the axes of a reduction are one, is
    /// compiled when it first runs instead. See [`Compiled::versions`].
    pub fn compile(&self, options: &Options) -> Result<Compiled, Error> {
        Compiled::new(self, options)
    }

    /// The model as text, at one stage of compilation.
    pub fn inspect(&self, options: &Options, stage: Stage) -> Result<String, Error> {
        let machine = options.machine(options.threads().get())?;
        inspect::inspect(
            self.0.import(&self.bindings(options)?)?,
            machine.as_ref(),
            options.algorithms(),
            stage,
        )
    }

    pub(crate) fn bindings(&self, options: &Options) -> Result<Bindings, Error> {
        let known = ports::named_sizes(self.inputs());
        if let Some(name) = options.dims.keys().find(|name| !known.contains(name)) {
            return Err(Error::UnknownDim { name: name.clone(), known });
        }
        let (dims, outputs) = (options.dims.clone(), options.outputs.clone());
        Ok(Bindings { dims, outputs, ..Bindings::default() })
    }
}
