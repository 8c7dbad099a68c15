//! Small files for the command to read.

use crate::shell::Shell;
use frontend::proto::{
    Dimension, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorShapeProto,
    TensorTypeProto, TypeProto, ValueInfoProto,
};
use prost::Message;
use tilewright::{DType, Element, Tensor};

/// A model of nodes written as `["Sub", "x", "y", "result"]`. Its inputs have the named sizes, and
/// its output is the last node's.
pub fn model(dtype: DType, sizes: &[&str], inputs: &[&str], nodes: &[&[&str]]) -> ModelProto {
    let port = |name: &&str| {
        let dim =
            sizes.iter().map(|&size| Dimension { dim_param: Some(size.into()), dim_value: None });
        let shape = Some(TensorShapeProto { dim: dim.collect() });
        let tensor_type = Some(TensorTypeProto { elem_type: frontend::element_code(dtype), shape });
        ValueInfoProto {
            name: (*name).into(),
            r#type: Some(TypeProto { tensor_type, ..Default::default() }),
        }
    };
    let node = |words: &&[&str]| {
        let mut input: Vec<String> = words.iter().map(|&word| word.into()).collect();
        let (op_type, output) = (input.remove(0), input.pop().into_iter().collect());
        NodeProto { op_type, input, output, ..Default::default() }
    };
    let graph = GraphProto {
        name: "fixture".into(),
        node: nodes.iter().map(node).collect(),
        input: inputs.iter().map(port).collect(),
        output: nodes.concat().last().map(port).into_iter().collect(),
        ..Default::default()
    };
    let opset_import = vec![OperatorSetIdProto { domain: String::new(), version: 18 }];
    ModelProto { ir_version: 8, graph: Some(graph), opset_import, ..Default::default() }
}

/// `result = (x - y) * x`, on vectors of `n` floats.
pub fn arithmetic() -> Vec<u8> {
    let nodes: [&[_]; 2] =
        [&["Sub", "x", "y", "difference"], &["Mul", "difference", "x", "result"]];
    model(DType::F32, &["n"], &["x", "y"], &nodes).encode_to_vec()
}

pub fn vector<T: Element>(values: &[T]) -> Tensor {
    Tensor::new(&[values.len()], values.to_vec()).unwrap()
}

pub fn pb(name: &str, values: &[f32]) -> Vec<u8> {
    frontend::write_tensor(name, vector(values).view())
}

/// A test folder for [`arithmetic`] whose first data set is right, and whose second expects `want`
/// where 15 is right.
pub fn test_folder(shell: &Shell, folder: &str, want: f32) {
    shell.write(&format!("{folder}/model.onnx"), arithmetic());
    let data_sets: [[&[f32]; 3]; 2] = [[&[1., 2.], &[0., 5.], &[1., -6.]], [&[5.], &[2.], &[want]]];
    for (number, tensors) in data_sets.into_iter().enumerate() {
        for (file, values) in ["input_0", "input_1", "output_0"].into_iter().zip(tensors) {
            shell.write(&format!("{folder}/test_data_set_{number}/{file}.pb"), pb("", values));
        }
    }
}

/// An `.npy` file, byte for byte as NumPy writes one: with its header padded to 128 bytes.
pub fn npy(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': {shape}, }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:<117}\n").as_bytes(), data].concat()
}

pub fn float_npy(values: &[f32]) -> Vec<u8> {
    npy("<f4", "False", &format!("({},)", values.len()), vector(values).bytes())
}
