//! Our protobuf structs against those generated from ONNX's schema. A model with every field set
//! goes through theirs and back, and must hold each value under the field of the same name.

use onnx_protobuf as onnx;
use prost::Message as _;
use protobuf::Message as _;
use tilewright_frontend::proto::*;

fn strings(name: &str) -> Vec<String> {
    vec![name.into()]
}

fn tensor() -> TensorProto {
    TensorProto {
        dims: vec![2, 3],
        data_type: 7,
        float_data: vec![0.5],
        int32_data: vec![-32],
        int64_data: vec![-64],
        name: "tensor".into(),
        raw_data: "raw".into(),
        double_data: vec![0.25],
        uint64_data: vec![64],
        external_data: vec![StringStringEntryProto { key: "k".into(), value: "v".into() }],
        data_location: DataLocation::External.into(),
    }
}

/// An optional sequence of tensors.
fn nested_type() -> TypeProto {
    let dim = vec![
        Dimension { dim_value: Some(4), dim_param: None },
        Dimension { dim_value: None, dim_param: Some("n".into()) },
    ];
    let tensor_type = Some(TensorTypeProto { elem_type: 6, shape: Some(TensorShapeProto { dim }) });
    let holding = |inner| Some(Box::new(ContainerTypeProto { elem_type: Some(inner) }));
    let sequence_type = holding(TypeProto { tensor_type, ..Default::default() });
    TypeProto {
        optional_type: holding(TypeProto { sequence_type, ..Default::default() }),
        ..Default::default()
    }
}

fn attribute() -> AttributeProto {
    AttributeProto {
        name: "attribute".into(),
        f: Some(1.5),
        i: Some(-2),
        s: "text".into(),
        t: Some(tensor().into()),
        g: Some(GraphProto { name: "body".into(), ..Default::default() }.into()),
        floats: vec![2.5],
        ints: vec![3],
        strings: vec!["texts".into()],
        tp: Some(nested_type()),
        r#type: AttributeType::Ints.into(),
        ref_attr_name: "outer".into(),
    }
}

fn node() -> NodeProto {
    NodeProto {
        input: strings("in"),
        output: strings("out"),
        name: "node".into(),
        op_type: "Op".into(),
        attribute: vec![attribute()],
        domain: "d".into(),
        overload: "o".into(),
    }
}

fn model() -> ModelProto {
    let opset_import = vec![OperatorSetIdProto { domain: "d".into(), version: 21 }];
    let port = |name: &str| vec![ValueInfoProto { name: name.into(), r#type: Some(nested_type()) }];
    let graph = GraphProto {
        node: vec![node()],
        name: "graph".into(),
        initializer: vec![tensor()],
        input: port("in"),
        output: port("out"),
        sparse_initializer: vec![Default::default()],
    };
    let function = FunctionProto {
        name: "function".into(),
        input: strings("in"),
        output: strings("out"),
        node: vec![node()],
        opset_import: opset_import.clone(),
        domain: "d".into(),
        attribute_proto: vec![attribute()],
        overload: "o".into(),
    };
    ModelProto { ir_version: 10, graph: Some(graph), opset_import, functions: vec![function] }
}

/// Asserts that the two structs agree in each of these fields.
macro_rules! same {
    ($ours:expr, $theirs:expr, $($field:ident)*) => { $(assert_eq!($ours.$field, $theirs.$field);)* };
}

fn check_tensor(theirs: &onnx::TensorProto) {
    same!(tensor(), theirs, dims data_type name raw_data);
    same!(tensor(), theirs, float_data int32_data int64_data double_data uint64_data);
    same!(tensor().external_data[0], theirs.external_data[0], key value);
    assert_eq!(theirs.data_location, onnx::tensor_proto::DataLocation::EXTERNAL.into());
}

fn check_type(theirs: &onnx::TypeProto) {
    let tensor = theirs.optional_type().elem_type.sequence_type().elem_type.tensor_type();
    let dims = &tensor.shape.dim;
    assert_eq!((tensor.elem_type, dims[0].dim_value(), dims[1].dim_param()), (6, 4, "n"));
}

fn check_attribute(theirs: &onnx::AttributeProto) {
    let ours = attribute();
    same!(ours, theirs, name s floats ints strings ref_attr_name);
    assert_eq!((ours.f(), ours.i(), ours.r#type), (theirs.f, theirs.i, theirs.type_.value()));
    assert_eq!(theirs.g.name, "body");
    check_tensor(&theirs.t);
    check_type(&theirs.tp);
}

fn check_node(theirs: &onnx::NodeProto) {
    same!(node(), theirs, input output name op_type domain overload);
    check_attribute(&theirs.attribute[0]);
}

#[test]
fn every_field_has_the_schemas_number_and_type() {
    let ours = model();
    let theirs = onnx::ModelProto::parse_from_bytes(&ours.encode_to_vec()).unwrap();
    assert_eq!(ModelProto::decode(&*theirs.write_to_bytes().unwrap()).unwrap(), ours);
    same!(ours, theirs, ir_version);
    same!(ours.opset_import[0], theirs.opset_import[0], domain version);

    let graph = &theirs.graph;
    assert_eq!([&graph.name, &graph.input[0].name, &graph.output[0].name], ["graph", "in", "out"]);
    assert_eq!(graph.sparse_initializer.len(), 1);
    check_type(&graph.input[0].type_);
    check_tensor(&graph.initializer[0]);
    check_node(&graph.node[0]);

    let function = &theirs.functions[0];
    same!(ours.functions[0], function, name input output domain overload);
    assert_eq!(function.opset_import, theirs.opset_import);
    check_attribute(&function.attribute_proto[0]);
    check_node(&function.node[0]);
}

#[test]
fn attribute_types_have_the_schemas_codes() {
    for ours in (0..32).filter_map(|code| AttributeType::try_from(code).ok()) {
        let theirs: onnx::attribute_proto::AttributeType =
            protobuf::Enum::from_i32(ours as i32).unwrap();
        assert_eq!(format!("{theirs:?}").replace('_', ""), format!("{ours:?}").to_uppercase());
    }
}
