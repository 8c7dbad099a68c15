//! What a model is made from: an ONNX file, or a kernel in Tilewright's own language.

use crate::ports::Inputs;
use crate::{Dim, Error, Port, Tensor};
use frontend::Bindings;
use language::{Program, Settings};
use std::collections::BTreeMap;
use std::sync::Arc;
use tensor_ir::Index;
use tensor_ir::plan::TensorInfo;

pub enum Source {
    Onnx(frontend::Model),
    Kernel(Authored),
}

/// A kernel that somebody wrote.
pub struct Authored {
    source: language::Source,
    /// The inputs whose values are known, and the sizes that those fix.
    pub constants: BTreeMap<String, Tensor>,
    settings: Settings,
    program: Arc<Program>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
}

impl Authored {
    pub fn new(source: language::Source) -> Result<Self, Error> {
        Self::with(source, Settings::default(), BTreeMap::new())
    }

    fn with(
        source: language::Source,
        settings: Settings,
        constants: BTreeMap<String, Tensor>,
    ) -> Result<Self, Error> {
        let program = Arc::new(source.elaborate(&settings)?);
        let inputs = passed(&program, &constants, &BTreeMap::new());
        let outputs = program.outputs().into_iter().map(|it| port(it, &BTreeMap::new())).collect();
        Ok(Self { source, constants, settings, program, inputs, outputs })
    }

    /// The same kernel, with one input fewer.
    pub fn with_constant(&self, name: &str, value: Tensor) -> Result<Self, Error> {
        let position = Inputs::new(self.inputs.clone()).position(name)?;
        let (declared, mut settings) = (&self.inputs[position], self.settings.clone());
        for (dim, &size) in declared.dims.iter().flatten().zip(value.shape()) {
            if let Dim::Named(name) = dim {
                settings.sizes.entry(name.clone()).or_insert(size);
            }
        }
        let fixed = self.inputs_for(&settings.sizes).swap_remove(position);
        if fixed.dims.iter().flatten().any(|dim| *dim == Dim::Unknown) {
            return Err(Error::OpenConstant(name.into()));
        }
        Inputs::new(vec![fixed]).arrange(&[(name, value.view())])?;
        let mut constants = self.constants.clone();
        constants.insert(name.into(), value);
        Self::with(self.source.clone(), settings, constants)
    }

    /// The sizes that are still open.
    pub fn sizes(&self) -> Vec<String> {
        let names = self.program.kernel().sizes.iter().map(|size| size.name().to_owned());
        names.filter(|name| !self.settings.sizes.contains_key(name)).collect()
    }

    pub fn inputs_for(&self, sizes: &BTreeMap<String, usize>) -> Vec<Port> {
        passed(&self.program, &self.constants, sizes)
    }

    /// The program for the sizes and the outputs that `bindings` chooses.
    pub fn program(&self, bindings: &Bindings) -> Result<Arc<Program>, Error> {
        if bindings.dims.is_empty() && bindings.outputs.is_empty() {
            return Ok(Arc::clone(&self.program));
        }
        let sizes = bindings.dims.clone().into_iter().chain(self.settings.sizes.clone()).collect();
        let settings = Settings { sizes, outputs: bindings.outputs.clone() };
        Ok(Arc::new(self.source.elaborate(&settings)?))
    }
}

/// The inputs that a run must be given.
fn passed(
    program: &Program,
    constants: &BTreeMap<String, Tensor>,
    sizes: &BTreeMap<String, usize>,
) -> Vec<Port> {
    let inputs = program.inputs().into_iter().filter(|info| !constants.contains_key(&info.name));
    inputs.map(|info| port(info, sizes)).collect()
}

fn port(
    TensorInfo { name, dtype, shape, .. }: TensorInfo,
    sizes: &BTreeMap<String, usize>,
) -> Port {
    let dim = |size: &Index| {
        let size =
            size.substitute(&|var| Some(i64::try_from(*sizes.get(var.name())?).ok()?.into()));
        match (size.as_constant().map(usize::try_from), size.as_var()) {
            (Some(Ok(size)), _) => Dim::Fixed(size),
            (_, Some(var)) => Dim::Named(var.name().into()),
            _ => Dim::Unknown,
        }
    };
    Port { name, dtype, dims: Some(shape.iter().map(dim).collect()) }
}
