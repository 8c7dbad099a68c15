//! Writes an ONNX model node by node, and keeps track of shapes.

use frontend::element_code;
use frontend::proto::{
    AttributeProto, AttributeType, GraphProto, ModelProto, NodeProto, OperatorSetIdProto,
    TensorProto,
};
use itertools::Itertools;
use prost::Message;
use tilewright::{DType, Tensor};
use tilewright_tests::fixtures::declare;

#[derive(Clone, Copy, PartialEq)]
pub struct Size {
    /// The size, or about the most that a symbolic one is.
    pub most: usize,
    /// Symbolic sizes with the same number are equal. None is ever zero.
    pub symbol: Option<usize>,
}

impl Size {
    pub fn fixed(self) -> Option<usize> {
        self.symbol.is_none().then_some(self.most)
    }
}

impl From<usize> for Size {
    fn from(most: usize) -> Self {
        Self { most, symbol: None }
    }
}

#[derive(Clone)]
pub struct Value {
    pub name: String,
    pub shape: Vec<Size>,
}

impl Value {
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().map(|size| size.most).product()
    }

    /// The shape with another size on one axis.
    pub fn resized(&self, axis: usize, size: impl Into<Size>) -> Vec<Size> {
        let mut shape = self.shape.clone();
        shape[axis] = size.into();
        shape
    }
}

#[derive(Default)]
pub struct Writer {
    graph: GraphProto,
    pub inputs: Vec<(Value, DType)>,
    /// A line for each node.
    pub listing: String,
}

impl Writer {
    fn note(&mut self, name: String, shape: &[Size], definition: &str) -> Value {
        let size = |size: &Size| format!("{}{}", size.most, size.symbol.map_or("", |_| "?"));
        self.listing += &format!("{name}[{}] = {definition}\n", shape.iter().map(size).join(", "));
        Value { name, shape: shape.to_vec() }
    }

    pub fn input(&mut self, dtype: DType, shape: &[Size]) -> Value {
        let value = self.note(format!("x{}", self.inputs.len()), shape, &format!("input {dtype}"));
        let dim = |size: &Size| size.symbol.map_or(size.most.to_string(), |n| format!("n{n}"));
        let dims = shape.iter().map(dim).collect_vec();
        let dims = dims.iter().map(String::as_str).collect_vec();
        self.graph.input.push(declare(&value.name, dtype, Some(&dims)));
        self.inputs.push((value.clone(), dtype));
        value
    }

    pub fn constant(&mut self, tensor: &Tensor) -> Value {
        let name = format!("c{}", self.graph.initializer.len());
        self.graph.initializer.push(TensorProto {
            name: name.clone(),
            dims: tensor.shape().iter().map(|&size| size as i64).collect(),
            data_type: element_code(tensor.dtype()),
            raw_data: tensor.bytes().clone(),
            ..Default::default()
        });
        Value { name, shape: tensor.shape().iter().map(|&size| size.into()).collect() }
    }

    pub fn list(&mut self, list: &[i64]) -> Value {
        self.constant(&Tensor::new(&[list.len()], list.to_vec()).unwrap())
    }

    pub fn node(
        &mut self,
        operator: &str,
        inputs: &[&Value],
        attributes: &[AttributeProto],
        shape: &[Size],
    ) -> Value {
        let input = inputs.iter().map(|input| input.name.clone()).collect_vec();
        let name = format!("t{}", self.graph.node.len());
        let value = self.note(name, shape, &format!("{operator}({})", input.join(", ")));
        self.graph.node.push(NodeProto {
            input,
            output: vec![value.name.clone()],
            op_type: operator.into(),
            attribute: attributes.to_vec(),
            ..Default::default()
        });
        value
    }

    /// The model's file, with these `F32` values as its outputs.
    pub fn encode(&self, outputs: &[Value]) -> Vec<u8> {
        let output = outputs.iter().map(|value| declare(&value.name, DType::F32, None)).collect();
        let model = ModelProto {
            ir_version: 9,
            graph: Some(GraphProto { output, ..self.graph.clone() }),
            opset_import: vec![OperatorSetIdProto { domain: String::new(), version: 20 }],
            ..Default::default()
        };
        model.encode_to_vec()
    }
}

fn attribute(name: &str, kind: AttributeType) -> AttributeProto {
    AttributeProto { name: name.into(), r#type: kind.into(), ..Default::default() }
}

pub fn int(name: &str, value: usize) -> AttributeProto {
    AttributeProto { i: Some(value as i64), ..attribute(name, AttributeType::Int) }
}

pub fn ints(name: &str, values: &[usize]) -> AttributeProto {
    let ints = values.iter().map(|&value| value as i64).collect();
    AttributeProto { ints, ..attribute(name, AttributeType::Ints) }
}

pub fn float(name: &str, value: f32) -> AttributeProto {
    AttributeProto { f: Some(value), ..attribute(name, AttributeType::Float) }
}

pub fn string(name: &str, value: &'static str) -> AttributeProto {
    AttributeProto { s: value.into(), ..attribute(name, AttributeType::String) }
}
