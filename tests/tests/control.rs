//! Loops, functions and random numbers, where no other runtime can say what to expect.

use frontend::proto::{
    AttributeProto, AttributeType, FunctionProto, GraphProto, ModelProto, NodeProto,
};
use prost::Message;
use tilewright::{Compiled, DType, Model, Options, Tensor};
use tilewright_tests::fixtures::*;

fn seeded(node: NodeProto) -> NodeProto {
    with(node, "seed", AttributeType::Float, AttributeProto { f: Some(0.0), ..Default::default() })
}

/// `outputs = Loop(trips, states)`. The body calls its number `i`, and the states `s0`, `s1` and so on.
fn repeat(states: &[&str], body: &[NodeProto], gives: &[&str], output: &str) -> NodeProto {
    let port = |name: &str| declare(name, DType::F32, None);
    let state_ports = (0..states.len()).map(|n| port(&format!("s{n}")));
    let graph = GraphProto {
        input: ["i", "go"].map(port).into_iter().chain(state_ports).collect(),
        output: ["go"].iter().chain(gives).map(|name| port(name)).collect(),
        node: body.to_vec(),
        ..Default::default()
    };
    let body = AttributeProto { g: Some(graph.into()), ..Default::default() };
    with(
        node("Loop", &[&["trips", ""], states].concat(), output),
        "body",
        AttributeType::Graph,
        body,
    )
}

/// A model of the inputs `x`, a list, and `trips`.
fn looping(nodes: &[NodeProto]) -> Model {
    model(&[floats("x", &["n"]), declare("trips", DType::I64, Some(&["1"]))], &[], nodes)
}

fn run(compiled: &Compiled, x: &Tensor, trips: i64) -> Tensor {
    compiled.run(&[("x", x.view()), ("trips", integers(&[trips]).view())]).unwrap().remove(0)
}

fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.scalars().map(|x| x.to_f64()).collect()
}

fn mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    values.sum::<f64>() / count
}

#[test]
fn a_state_may_grow_or_never_be_touched() {
    let grow = with_int(node("Concat", &["s0", "x"], "longer"), "axis", 0);
    on_each_target(&looping(&[repeat(&["x"], &[grow], &["longer"], "y")]), |compiled| {
        for (trips, copies) in [(3, 4), (0, 1), (-2, 1), (40, 41)] {
            assert_eq!(
                run(&compiled, &filled(&[3], |n| n), trips),
                filled(&[3 * copies], |n| n % 3)
            );
        }
    });
}

#[test]
fn rows_of_different_lengths_cannot_be_stacked() {
    let body = [node("Expand", &["one", "i"], "row")];
    let nodes = [node("ReduceSum", &["x"], "one"), repeat(&[], &body, &["row"], "y")];
    on_each_target(&looping(&nodes), |compiled| {
        let message =
            failure(&compiled, &[("x", &filled(&[2], |n| n)), ("trips", &integers(&[3]))]);
        assert!(message.contains("cannot stack"), "{message}");
    });
}

#[test]
fn a_sequence_that_stays_empty_cannot_be_joined() {
    let nodes = [
        node("SequenceEmpty", &[], "none"),
        repeat(&["none"], &[node("SequenceInsert", &["s0", "x"], "more")], &["more"], "all"),
        with_int(node("ConcatFromSequence", &["all"], "y"), "axis", 0),
    ];
    on_each_target(&looping(&nodes), |compiled| {
        let x = filled(&[2], |n| n);
        assert_eq!(run(&compiled, &x, 100), filled(&[200], |n| n % 2));
        let message = failure(&compiled, &[("x", &x), ("trips", &integers(&[0]))]);
        assert!(message.contains("is empty"), "{message}");
    });
}

#[test]
fn a_function_that_calls_itself_is_refused() {
    let call = node("Again", &["x"], "y");
    let function = FunctionProto {
        name: call.op_type.clone(),
        input: call.input.clone(),
        output: call.output.clone(),
        node: vec![call.clone()],
        ..Default::default()
    };
    let plain = ModelProto::decode(&*onnx(&[floats("x", &["1"])], &[], &[call])).unwrap();
    let model =
        Model::from_bytes(ModelProto { functions: vec![function], ..plain }.encode_to_vec());
    let message = model.unwrap().compile(&Options::default()).err().unwrap().to_string();
    assert!(message.contains("Again") && message.contains("nest more than"), "{message}");
}

#[test]
fn a_seed_repeats_between_runs_but_not_between_iterations() {
    let draw = seeded(node("RandomUniformLike", &["x"], "row"));
    on_each_target(&looping(&[repeat(&[], &[draw], &["row"], "y")]), |compiled| {
        let x = filled(&[4096], |_| 0);
        let rows = run(&compiled, &x, 2);
        assert_eq!(rows, run(&compiled, &x, 2));
        let all = numbers(&rows);
        assert!(all.iter().all(|x| (0.0..1.0).contains(x)));
        for lag in [1, 2, 4096] {
            let products = all.iter().zip(&all[lag..]).map(|(a, b)| (a - 0.5) * (b - 0.5));
            assert!(mean(products).abs() < 0.005, "numbers {lag} apart are correlated");
        }
    });
}

#[test]
fn without_a_seed_each_run_differs() {
    on_each_target(&looping(&[node("RandomNormalLike", &["x"], "y")]), |compiled| {
        let x = filled(&[16], |_| 0);
        assert_ne!(run(&compiled, &x, 0), run(&compiled, &x, 0));
    });
}

#[test]
fn normal_numbers_have_the_normal_moments() {
    on_each_target(&looping(&[seeded(node("RandomNormalLike", &["x"], "y"))]), |compiled| {
        let all = numbers(&run(&compiled, &filled(&[20_000], |_| 0), 0));
        for (power, moment, margin) in [(1, 0.0, 0.03), (2, 1.0, 0.04), (4, 3.0, 0.3)] {
            let found = mean(all.iter().map(|x| x.powi(power)));
            assert!((found - moment).abs() < margin, "moment {power} is {found}");
        }
    });
}

#[test]
fn classes_are_drawn_as_often_as_their_weights_say() {
    let weights = [1.0f32, 0.0, 3.0, 4.0, 0.0];
    let draw = with_int(seeded(node("Multinomial", &["logits"], "y")), "sample_size", 8000);
    let model = model(&[floats("x", &["1", "5"])], &[], &[node("Log", &["x"], "logits"), draw]);
    on_each_target(&model, |compiled| {
        let x = Tensor::new(&[1, 5], weights.to_vec()).unwrap();
        let classes = numbers(&compiled.run(&[("x", x.view())]).unwrap()[0]);
        for (class, weight) in (0..).map(f64::from).zip(weights.map(f64::from)) {
            let share = mean(classes.iter().map(|&drawn| f64::from(drawn == class)));
            assert!(
                (share - weight / 8.0).abs() <= 0.02 * weight.min(1.0),
                "class {class}: {share}"
            );
        }
    });
}
