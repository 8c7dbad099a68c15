//! What is checked and arranged before any node is imported.

use crate::sketch::{Sketch, counting, run, sketch};
use bytes::Bytes;
use tensor_ir::{DType, Tensor};
use tilewright_frontend::proto::{AttributeProto, FunctionProto};
use tilewright_frontend::{Bindings, Dim, Model};

fn with_x() -> Sketch {
    sketch().input("x", DType::F32, "2")
}

fn branch(line: &str) -> Sketch {
    let mut body = sketch().node(line);
    body.graph.output[0].name = body.graph.node[0].output[0].clone();
    body
}

#[test]
fn nodes_are_sorted_by_what_they_and_their_subgraphs_read() {
    let model = with_x().input("flag", DType::Bool, "").node("y If flag");
    let model = model
        .subgraph("then_branch", branch("a Neg fourfold"))
        .subgraph("else_branch", branch("b Neg x"));
    let compiled = model.nodes(&["fourfold Add twice twice", "twice Add x x"]).compile();
    let y = run(&compiled, &[&counting(&[2]), &Tensor::new(&[], vec![true]).unwrap()]);
    assert_eq!(*y.elements::<f32>().unwrap(), [0.0, -4.0]);
}

#[test]
fn a_deep_graph_in_reverse_order_needs_no_deep_stack() {
    const DEPTH: usize = 50_000;
    let link = |model: Sketch, n| model.node(&format!("v{} Neg v{n}", n + 1));
    let model = (0..DEPTH).rev().fold(with_x().node(&format!("y Neg v{DEPTH}")), link);
    let text = model.node("v0 Neg x").import().unwrap().to_string();
    assert!(text.lines().count() > DEPTH);
}

#[test]
fn broken_wiring_is_named() {
    let cases: [(&[&str], _); 4] = [
        (&["y Add x y"], "node \"y\" is invalid: it is on a cycle"),
        (&["y Add x bais"], "it reads \"bais\", which nothing defines"),
        (&["y Neg x", "y Abs x"], "\"y\" is defined twice"),
        (&["z Neg x"], "it reads \"y\", which nothing defines"),
    ];
    for (nodes, message) in cases {
        let refusal = with_x().nodes(nodes).refusal();
        assert!(refusal.ends_with(message), "{refusal}");
    }
}

#[test]
fn every_unsupported_operator_is_in_one_message() {
    let mut model = with_x().nodes(&["a Swizzle x", "b Swizzle a", "c local.Wrapped b", "y If c"]);
    let node = sketch().node("y com.example.Hidden x").graph.node;
    model.functions.push(FunctionProto {
        name: "Wrapped".into(),
        domain: "local".into(),
        node,
        ..Default::default()
    });
    assert_eq!(
        model.subgraph("then_branch", branch("d Nested x")).refusal(),
        "the model uses operators that are not supported: \
         Swizzle (standard domain, opset 22, node \"a\"); Nested (standard domain, opset 22, node \"d\"); \
         Hidden (domain \"com.example\", opset 1, node \"y\")"
    );
}

#[test]
fn opsets_outside_the_table_are_refused() {
    let at = |opset| Sketch { opset, ..with_x().node("y Add x x") }.refusal();
    assert!(at(6).contains("Add (standard domain, opset 6"));
    assert!(at(1000).starts_with("opset 1000 is not supported"));
}

#[test]
fn an_error_shows_the_node_and_its_inputs() {
    assert_eq!(
        with_x().weight("w", &counting(&[4, 3])).node("y Add x w").refusal(),
        "node \"y\", Add(float32 [2], float32 [4, 3]), is invalid: sizes do not broadcast: 3, 2"
    );
}

#[test]
fn weights_are_not_copied() {
    let bytes = Bytes::from(with_x().weight("w", &counting(&[99, 2])).node("y Add x w").bytes());
    let graph =
        Model::from_bytes(bytes.clone(), &[]).unwrap().import(&Bindings::default()).unwrap();
    let weight =
        graph.lower_unfused().tensors.into_iter().find_map(|tensor| tensor.constant).unwrap();
    assert!(bytes.as_ptr_range().contains(&weight.bytes().as_ptr()));
}

#[test]
fn ports_tell_the_kinds_of_dimension_apart() {
    let bytes = sketch().input("y", DType::F32, "3 n -1 ?").bytes();
    let dims = vec![Dim::Fixed(3), Dim::Named("n".into()), Dim::Unknown, Dim::Unknown];
    assert_eq!(Model::from_bytes(bytes.into(), &[]).unwrap().inputs()[0].dims, Some(dims));
}

#[test]
fn a_subgraph_that_doubles_with_each_call_is_refused() {
    const CALLS: usize = 30;
    let mut twice = sketch().node(&format!("{} Identity x", "z".repeat(1000)));
    let reference = AttributeProto { ref_attr_name: "passed".into(), ..Default::default() };
    twice.graph.node[0].attribute = vec![reference; 2];
    let function = |depth| {
        let call = sketch().node(&format!("y local.f{} x", (depth + 1) % CALLS));
        FunctionProto {
            name: format!("f{depth}"),
            domain: "local".into(),
            input: vec!["x".into()],
            output: vec!["y".into()],
            node: call.subgraph("passed", twice.clone().outputs("x")).graph.node,
            ..Default::default()
        }
    };
    let model = Sketch { functions: (0..CALLS).map(function).collect(), ..with_x() };
    let refusal = model.node("y local.f0 x").refusal();
    assert!(refusal.contains("the model expands to more than"), "{refusal}");
}

#[test]
fn copies_of_a_sequence_count_as_nodes() {
    let model = sketch().input("x", DType::F32, "4096").node("list SplitToSequence x");
    let refusal = model.node(&format!("y Identity{}", " list".repeat(40_000))).refusal();
    assert!(refusal.contains("the model expands to more than"), "{refusal}");
}

#[test]
fn two_inputs_cannot_share_a_name() {
    let model = with_x().input("x", DType::I64, "3").node("y Neg x");
    assert_eq!(model.refusal(), "input \"x\" is invalid: it is declared twice");
}
