//! Every documented operator, with inputs and attributes drawn at random. Most such nodes are
//! invalid. None may panic, and the interpreter asserts that the others read nothing out of range.

use crate::sketch::{Sketch, sketch};
use itertools::Itertools;
use rand::prelude::*;
use std::panic::{AssertUnwindSafe, catch_unwind};
use tensor_ir::{DType, Scalar, Tensor};
use tilewright::{Model, Options, Target};

const TRIALS: usize = 100;

const NUMBERS: [i64; 14] = [0, 0, 1, 1, 1, 1, 2, 2, 3, -1, -2, 1 << 40, i64::MAX, i64::MIN];

const COUNTS: &str = "axis batch_dims blocksize block_size ceil_mode group hidden_size k keepdims \
                      kv_num_heads num_groups num_heads num_outputs q_num_heads size to";

const LISTS: &str = "axes dilations kernel_shape output_shape pads perm pooled_shape shape strides";

/// Each operator in the documentation's tables, with its domain in front.
fn operators() -> Vec<String> {
    let sections = include_str!("../../../docs/operators.md").split("## Domain `").skip(1);
    let names = |section: &'static str| {
        let mut quoted = section.split('`').step_by(2);
        let domain = quoted.next().unwrap();
        quoted.map(move |name| format!("{domain}.{name}"))
    };
    sections.flat_map(names).collect()
}

fn numbers(random: &mut SmallRng) -> String {
    format!(
        "[{}]",
        (0..random.random_range(0..5)).map(|_| NUMBERS.choose(random).unwrap()).join(",")
    )
}

fn tensor(random: &mut SmallRng, usual: DType, rank: usize) -> Tensor {
    let rank = if random.random_bool(0.6) { rank } else { random.random_range(0..5) };
    let shape = (0..rank).map(|_| *[0, 1, 1, 2, 2, 2, 2, 3].choose(random).unwrap()).collect_vec();
    let dtype = *[usual, usual, usual, usual, DType::I64, DType::F32].choose(random).unwrap();
    let elements =
        (0..shape.iter().product()).map(|_: usize| Scalar::from(random.random_range(-1..3)));
    Tensor::from_scalars(dtype, &shape, elements).unwrap()
}

/// A node's line, and the tensors that it names.
fn draw(random: &mut SmallRng, operator: &str) -> (String, Vec<(String, Tensor)>) {
    use DType::{Bool, F16, F32, F64, I32, U8};
    let (usual, rank) = (
        *[F32, F32, F32, F16, F64, I32, U8, Bool].choose(random).unwrap(),
        random.random_range(0..5),
    );
    let (mut line, mut tensors) = (format!("y {operator}"), Vec::new());
    for position in 0..*[1, 1, 2, 2, 2, 3, 3, 4, 5].choose(random).unwrap() {
        if position > 0 && random.random_bool(0.3) {
            line += &format!(" {}", numbers(random));
        } else {
            line += &format!(" x{position}");
            tensors.push((format!("x{position}"), tensor(random, usual, rank)));
        }
    }
    for name in COUNTS.split(' ').filter(|_| random.random()).collect_vec() {
        line += &format!(" {name}={}", NUMBERS.choose(random).unwrap());
    }
    for name in LISTS.split(' ').filter(|_| random.random_bool(0.2)).collect_vec() {
        line += &format!(" {name}={}", numbers(random));
    }
    (line, tensors)
}

fn runs(line: &str, tensors: &[(String, Tensor)], opset: i64) -> Result<(), tilewright::Error> {
    let declare = |model: Sketch, (name, tensor): &(String, Tensor)| {
        model.input(name, tensor.dtype(), &tensor.shape().iter().join(" "))
    };
    let model = tensors.iter().fold(Sketch { opset, ..sketch() }, declare).node(line);
    let options =
        Options { target: Target::Interpreter, threads: 1.try_into().ok(), ..Options::default() };
    let inputs = tensors.iter().map(|(name, tensor)| (name.as_str(), tensor.view())).collect_vec();
    Model::from_bytes(model.bytes())?.compile(&options)?.run(&inputs).map(drop)
}

#[test]
fn random_nodes_run_or_are_refused() {
    let (mut random, mut ran, mut panics) = (SmallRng::seed_from_u64(1), 0, Vec::new());
    for operator in operators() {
        for _ in 0..TRIALS {
            let (line, tensors) = draw(&mut random, &operator);
            let opset = *[10, 12, 18, 29, 29].choose(&mut random).unwrap();
            match catch_unwind(AssertUnwindSafe(|| runs(&line, &tensors, opset))) {
                Ok(outcome) => ran += usize::from(outcome.is_ok()),
                Err(_) => panics.push(format!("opset {opset}: {line} on {tensors:?}")),
            }
        }
    }
    assert!(panics.is_empty(), "{}", panics.join("\n"));
    assert!(ran > 10 * TRIALS, "only {ran} nodes were valid");
}
