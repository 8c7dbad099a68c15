//! A loaded model, and the binding of its inputs for an import.

use crate::builder::Builder;
use crate::error::{Error, Result, ensure, invalid, unsupported};
use crate::proto::{Dimension, GraphProto, ModelProto, ValueInfoProto};
use crate::scope::{Item, Scope};
use crate::sizes::{TYPICAL_LENGTH, check_limits};
use crate::tensors::element_type;
use crate::{Custom, Metadata, external, ops, order};
use bytes::Bytes;
use graph::{Graph, Value};
use itertools::Itertools;
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::Path;
use tensor_ir::{DType, Index, Tensor, Var};

/// An ONNX model whose nodes are in order, and whose operators are all supported.
pub struct Model {
    proto: ModelProto,
    files: Vec<external::Mapping>,
    customs: Vec<Custom>,
    metadata: Box<Metadata>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
}

/// An input or output, as the model declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub name: String,
    pub dtype: DType,
    /// `None` if not even the rank is declared.
    pub dims: Option<Vec<Dim>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    Fixed(usize),
    /// Dimensions of one name have one size.
    Named(String),
    Unknown,
}

/// What an import may take for granted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bindings {
    /// The sizes of named dimensions.
    pub dims: BTreeMap<String, usize>,
    /// The shapes of inputs.
    pub shapes: BTreeMap<String, Vec<usize>>,
    /// The values of inputs, which remain inputs of the graph.
    pub values: BTreeMap<String, Tensor>,
    /// The tensors to give in place of the model's own outputs, unless there are none.
    pub outputs: Vec<String>,
    /// The caches that the caller keeps in place.
    pub caches: Vec<graph::Cache>,
}

impl Model {
    /// Maps a model and its external data. The files must not change while the model, or a graph
    /// imported from it, lives.
    pub fn load(path: &Path, customs: &[Custom]) -> Result<Self, Error> {
        let unreadable = |cause| Error::Read { path: path.into(), cause };
        let file = external::map_file(path).map_err(unreadable)?;
        let mut proto = parse(file.bytes())?;
        let mut files = external::attach(&mut proto, path.parent().unwrap_or(path))?;
        let metadata = Metadata::read(file.bytes());
        files.push(file);
        Ok(Self { files, ..Self::new(proto, metadata, customs)? })
    }

    /// Gives back the memory of weights that have been copied. They can still be read, from the file.
    pub fn evict(&self, weights: &[u8]) {
        self.files.iter().for_each(|file| file.evict(weights));
    }

    /// Reads a model that has no external data.
    pub fn from_bytes(bytes: Bytes, customs: &[Custom]) -> Result<Self, Error> {
        Self::new(parse(bytes.clone())?, Metadata::read(bytes), customs)
    }

    fn new(mut proto: ModelProto, metadata: Metadata, customs: &[Custom]) -> Result<Self, Error> {
        ops::check_supported(&proto, customs)?;
        order::sort(&mut proto)?;
        let graph = main_graph(&proto);
        // Old models list their weights among the inputs.
        let weights: FxHashSet<_> = graph.initializer.iter().map(|tensor| &tensor.name).collect();
        let inputs = graph.input.iter().filter(|input| !weights.contains(&input.name));
        if let Some(name) = inputs.clone().map(|input| &input.name).duplicates().next() {
            return Err(invalid!("it is declared twice").at(format!("input {name:?}")));
        }
        let port = |kind, info: &ValueInfoProto| {
            Port::declared(info).map_err(|fault| fault.at(format!("{kind} {:?}", info.name)))
        };
        let inputs = inputs.map(|info| port("input", info)).try_collect()?;
        let outputs = graph.output.iter().map(|info| port("output", info)).try_collect()?;
        let (customs, metadata) = (customs.to_vec(), Box::new(metadata));
        Ok(Self { proto, files: Vec::new(), customs, metadata, inputs, outputs })
    }

    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The model as a graph, in which every size that `bindings` leaves open is symbolic.
    pub fn import(&self, bindings: &Bindings) -> Result<Graph, Error> {
        self.files.iter().try_for_each(external::Mapping::check_unchanged)?;
        let mut g = Builder::default();
        let imported = Cell::new(0);
        let mut scope = Scope::new(&self.proto, &self.customs, &imported);
        let mut binder = Binder { bindings, named: FxHashMap::default() };
        for port in &self.inputs {
            let value = binder.input(&mut g, port);
            let value = value.map_err(|fault| fault.at(format!("input {:?}", port.name)))?;
            scope.define(&port.name, Item::Tensor(value));
        }
        scope.import_graph(&mut g, main_graph(&self.proto))?;
        let own =
            self.outputs.iter().map(|port| &port.name).filter(|_| bindings.outputs.is_empty());
        for name in own.chain(&bindings.outputs) {
            let value = scope.get(name).and_then(Item::tensor);
            g.output(name, value.map_err(|fault| fault.at(format!("output {name:?}")))?);
        }
        let mut graph = g.finish();
        graph.keep_caches(&bindings.caches);
        Ok(graph)
    }
}

fn parse(bytes: Bytes) -> Result<ModelProto, Error> {
    let complete = |proto: &ModelProto| proto.graph.is_some() && !proto.opset_import.is_empty();
    let proto = ModelProto::decode(bytes.clone()).ok().filter(complete);
    proto.ok_or_else(|| Error::unparsed("model", &bytes))
}

fn main_graph(proto: &ModelProto) -> &GraphProto {
    proto.graph.as_ref().expect("a parsed model has a graph")
}

impl Port {
    fn declared(info: &ValueInfoProto) -> Result<Self> {
        let declared = info.r#type.as_ref().ok_or_else(|| invalid!("it has no type"))?;
        let other = || unsupported!("a model's inputs and outputs must be tensors");
        let tensor = declared.tensor_type.as_ref().ok_or_else(other)?;
        let dims = tensor.shape.as_ref().map(|shape| shape.dim.iter().map(Dim::declared).collect());
        Ok(Self { name: info.name.clone(), dtype: element_type(tensor.elem_type.into())?, dims })
    }
}

impl Dim {
    fn declared(dim: &Dimension) -> Self {
        match (dim.dim_value.map(usize::try_from), dim.dim_param.as_deref()) {
            (Some(Ok(size)), _) => Self::Fixed(size),
            // Paddle and others write "?" for every unknown size.
            (_, None | Some("" | "?")) => Self::Unknown,
            (_, Some(name)) => Self::Named(name.into()),
        }
    }
}

/// Gives the inputs their shapes, with one variable for each name.
struct Binder<'a> {
    bindings: &'a Bindings,
    named: FxHashMap<&'a str, Index>,
}

impl<'a> Binder<'a> {
    fn input(&mut self, g: &mut Builder, port: &'a Port) -> Result<Value> {
        let value = self.bindings.values.get(&port.name);
        let shape = self.bindings.shapes.get(&port.name).map(Vec::as_slice);
        let shape = match (value.map(Tensor::shape).or(shape), &port.dims) {
            (Some(shape), _) => shape.iter().map(|&size| fixed(size)).collect_vec(),
            (None, Some(dims)) => {
                (0..dims.len()).map(|axis| self.size(g, port, dims, axis)).collect()
            }
            (None, None) => return Err(Error::NeedsShapes.into()),
        };
        check_limits(&shape)?;
        g.set_label(&port.name);
        let input = g.model_input(&port.name, port.dtype, &shape);
        let Some(value) = value else { return Ok(input) };
        ensure!(value.dtype() == port.dtype, "it takes {}, not {}", port.dtype, value.dtype());
        Ok(g.constant(value.clone()))
    }

    fn size(&mut self, g: &mut Builder, port: &Port, dims: &'a [Dim], axis: usize) -> Index {
        // The first axis is usually a batch, and any other a length.
        let typical = if axis == 0 { 1 } else { TYPICAL_LENGTH };
        let mut variable = |name: &str| g.input_size(Var::size(name, typical));
        match &dims[axis] {
            Dim::Fixed(size) => fixed(*size),
            Dim::Named(name) => match self.bindings.dims.get(name) {
                Some(size) => fixed(*size),
                None => self.named.entry(name).or_insert_with(|| variable(name)).clone(),
            },
            Dim::Unknown => variable(&format!("{}[{axis}]", port.name)),
        }
    }
}

fn fixed(size: usize) -> Index {
    i64::try_from(size).unwrap_or(i64::MAX).into()
}
