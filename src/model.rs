//! A model before it is compiled.

use crate::source::{Authored, Source};
use crate::{
    Compiled, Decoder, Error, Metadata, Operators, Options, Port, Stage, Tensor, inspect, ports,
};
use bytes::Bytes;
use frontend::Bindings;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

/// An ONNX model that has been read, or a kernel. Cloning it copies no weights.
#[derive(Clone)]
pub struct Model(pub(crate) Arc<Source>);

impl Model {
    /// Reads a kernel from `FILE.tw`, or the one of several that `FILE.tw#NAME` names. Any other
    /// file is taken to be ONNX, and is mapped into memory with any external data that it names.
    ///
    /// Mapped files must not be written to while the model is being compiled. If they are at any other
    /// time, what has been compiled still runs, and compiling anything more is an error. Deleting
    /// them, or renaming others over them, does no harm.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load_with(path, &Operators::default())
    }

    /// As [`Self::load`], for an ONNX model that uses custom operators.
    pub fn load_with(path: impl AsRef<Path>, operators: &Operators) -> Result<Self, Error> {
        let path = path.as_ref();
        if language::Source::is_named_by(path) {
            return Self::from_source(language::Source::load(path)?);
        }
        Ok(Self(Arc::new(Source::Onnx(frontend::Model::load(path, &operators.0)?))))
    }

    /// Reads the contents of an `.onnx` file that has no external data.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Self, Error> {
        Self::from_bytes_with(bytes, &Operators::default())
    }

    /// As [`Self::from_bytes`], for a model that uses custom operators.
    pub fn from_bytes_with(bytes: impl Into<Bytes>, operators: &Operators) -> Result<Self, Error> {
        Ok(Self(Arc::new(Source::Onnx(frontend::Model::from_bytes(bytes.into(), &operators.0)?))))
    }

    /// Reads the text of a `.tw` file that holds one kernel.
    pub fn from_text(text: &str) -> Result<Self, Error> {
        Self::from_source(language::Source::parse(text, None)?)
    }

    /// Checks a kernel that was built in Rust. See [`kernel`](crate::kernel).
    pub fn from_kernel(kernel: &crate::kernel::Kernel) -> Result<Self, Error> {
        Self::from_source(kernel.into())
    }

    fn from_source(source: language::Source) -> Result<Self, Error> {
        Ok(Self(Arc::new(Source::Kernel(Authored::new(source)?))))
    }

    /// A kernel with `value` in the place of one input. What depends only on such values, as the
    /// packing of a `constant` does, is then done when the kernel is compiled.
    pub fn with_constant(&self, input: &str, value: Tensor) -> Result<Self, Error> {
        let Source::Kernel(kernel) = &*self.0 else { return Err(Error::NotAKernel) };
        Ok(Self(Arc::new(Source::Kernel(kernel.with_constant(input, value)?))))
    }

    /// The inputs, as the model declares them.
    pub fn inputs(&self) -> &[Port] {
        match &*self.0 {
            Source::Onnx(model) => model.inputs(),
            Source::Kernel(kernel) => &kernel.inputs,
        }
    }

    /// The inputs, with the values of some of the named [`sizes`](Self::sizes) filled in.
    #[doc(hidden)]
    pub fn inputs_for(&self, sizes: &BTreeMap<String, usize>) -> Vec<Port> {
        match &*self.0 {
            Source::Onnx(model) => {
                model.inputs().iter().map(|it| ports::pinned(it, sizes)).collect()
            }
            Source::Kernel(kernel) => kernel.inputs_for(sizes),
        }
    }

    /// The names of the sizes that may differ from run to run.
    pub fn sizes(&self) -> Vec<String> {
        match &*self.0 {
            Source::Onnx(model) => ports::named_sizes(model.inputs()),
            Source::Kernel(kernel) => kernel.sizes(),
        }
    }

    /// The outputs, as the model declares them.
    pub fn outputs(&self) -> &[Port] {
        match &*self.0 {
            Source::Onnx(model) => model.outputs(),
            Source::Kernel(kernel) => &kernel.outputs,
        }
    }

    /// What an ONNX model says about itself. A kernel says nothing.
    pub fn metadata(&self) -> Metadata {
        match &*self.0 {
            Source::Onnx(model) => model.metadata().clone(),
            Source::Kernel(_) => Metadata::default(),
        }
    }

    /// Compiles the model once, for all sizes of its inputs.
    ///
    /// A model whose structure depends on an input, as when the axes of a reduction are one, is
    /// compiled when it first runs instead. See [`Compiled::versions`].
    pub fn compile(&self, options: &Options) -> Result<Compiled, Error> {
        Compiled::new(self, options, self.bindings(options)?)
    }

    /// Compiles a model that takes a cache and gives it back longer, so that it grows in place.
    pub fn decoder(&self, options: &Options) -> Result<Decoder, Error> {
        Decoder::new(self, options)
    }

    /// The model as text, at one stage of compilation.
    ///
    /// ```
    /// use tilewright::{Model, Options, Stage};
    ///
    /// let model = Model::from_text("input x: float32[n] \n output y[i] = exp(x[i])")?;
    /// let schedule = model.inspect(&Options::default(), Stage::Schedule)?;
    /// assert!(schedule.contains("vectorize"));
    /// # Ok::<(), tilewright::Error>(())
    /// ```
    pub fn inspect(&self, options: &Options, stage: Stage) -> Result<String, Error> {
        inspect::inspect(&self.0, &self.bindings(options)?, &options.cross_setup()?, stage)
    }

    pub(crate) fn bindings(&self, options: &Options) -> Result<Bindings, Error> {
        let known = self.sizes();
        if let Some(name) = options.dims.keys().find(|name| !known.contains(name)) {
            return Err(Error::UnknownDim { name: name.clone(), known });
        }
        let (dims, outputs) = (options.dims.clone(), options.outputs.clone());
        Ok(Bindings { dims, outputs, ..Bindings::default() })
    }
}
