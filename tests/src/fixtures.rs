//! Small ONNX models, written node by node, and ways to run them.

use frontend::proto::{
    AttributeProto, AttributeType, Dimension, GraphProto, ModelProto, NodeProto,
    OperatorSetIdProto, TensorProto, TensorShapeProto, TensorTypeProto, TypeProto, ValueInfoProto,
};
use prost::Message;
use std::num::NonZeroUsize;
use tilewright::{Compiled, DType, Model, Options, Target, Tensor};

/// A size in `dims` is a number or a name.
pub fn declare(name: &str, dtype: DType, dims: Option<&[&str]>) -> ValueInfoProto {
    let dim = |dim: &&str| match dim.parse() {
        Ok(size) => Dimension { dim_value: Some(size), dim_param: None },
        Err(_) => Dimension { dim_value: None, dim_param: Some((*dim).into()) },
    };
    let shape = dims.map(|dims| TensorShapeProto { dim: dims.iter().map(dim).collect() });
    let tensor_type = Some(TensorTypeProto { elem_type: frontend::element_code(dtype), shape });
    ValueInfoProto {
        name: name.into(),
        r#type: Some(TypeProto { tensor_type, ..Default::default() }),
    }
}

pub fn floats(name: &str, dims: &[&str]) -> ValueInfoProto {
    declare(name, DType::F32, Some(dims))
}

pub fn node(op: &str, inputs: &[&str], output: &str) -> NodeProto {
    let input = inputs.iter().map(|&name| name.into()).collect();
    NodeProto { op_type: op.into(), input, output: vec![output.into()], ..Default::default() }
}

pub fn with(
    mut node: NodeProto,
    name: &str,
    kind: AttributeType,
    value: AttributeProto,
) -> NodeProto {
    node.attribute.push(AttributeProto { name: name.into(), r#type: kind.into(), ..value });
    node
}

pub fn with_int(node: NodeProto, name: &str, value: i64) -> NodeProto {
    with(node, name, AttributeType::Int, AttributeProto { i: Some(value), ..Default::default() })
}

pub fn with_ints(node: NodeProto, name: &str, values: &[usize]) -> NodeProto {
    let ints = values.iter().map(|&value| value as i64).collect();
    with(node, name, AttributeType::Ints, AttributeProto { ints, ..Default::default() })
}

/// The model's output is `y`.
pub fn onnx(inputs: &[ValueInfoProto], weights: &[(&str, Tensor)], nodes: &[NodeProto]) -> Vec<u8> {
    let weight = |(name, value): &(&str, Tensor)| {
        TensorProto::decode(&*frontend::write_tensor(name, value.view())).unwrap()
    };
    let graph = GraphProto {
        node: nodes.to_vec(),
        initializer: weights.iter().map(weight).collect(),
        input: inputs.to_vec(),
        output: vec![declare("y", DType::F32, None)],
        ..Default::default()
    };
    let opset =
        |(domain, version): (&str, _)| OperatorSetIdProto { domain: domain.into(), version };
    let opset_import = [("", 23), ("com.microsoft", 1)].map(opset).into();
    ModelProto { graph: Some(graph), opset_import, ..Default::default() }.encode_to_vec()
}

pub fn model(inputs: &[ValueInfoProto], weights: &[(&str, Tensor)], nodes: &[NodeProto]) -> Model {
    Model::from_bytes(onnx(inputs, weights, nodes)).unwrap()
}

pub fn filled(shape: &[usize], element: impl Fn(usize) -> usize) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|n| element(n) as f32).collect()).unwrap()
}

pub fn integers(values: &[i64]) -> Tensor {
    Tensor::new(&[values.len()], values.to_vec()).unwrap()
}

pub fn on_each_target(model: &Model, test: impl Fn(Compiled)) {
    for target in [Target::Host, Target::Portable, Target::Interpreter] {
        let options = Options { target, threads: NonZeroUsize::new(3), ..Options::default() };
        test(model.compile(&options).unwrap());
    }
}

pub fn failure(compiled: &Compiled, inputs: &[(&str, &Tensor)]) -> String {
    let inputs: Vec<_> = inputs.iter().map(|(name, value)| (*name, value.view())).collect();
    compiled.run(&inputs).unwrap_err().to_string()
}
