//! Float products whose quantised weights stay as codes.

use crate::*;
use frontend::proto::NodeProto;
use itertools::{Itertools, iproduct};
use tilewright_tests::{fixtures::*, native_targets};

const DEPTH: usize = 256;
const COLUMNS: usize = 320;
const BLOCK: usize = 32;

/// Holds the model to the product of `x` and the matrix that `weight` gives by row and column.
fn check(model: &Model, weight: impl Fn(usize, usize) -> f64, context: &str) {
    let rng = &mut StdRng::seed_from_u64(0);
    let weights = iproduct!(0..COLUMNS, 0..DEPTH).map(|(n, k)| weight(k, n)).collect_vec();
    let cases = [1, 0, 2, 13].map(|rows| {
        let x = random(rng, DType::F32, &[rows, DEPTH]);
        let left = values(&x);
        let pairs = iproduct!(left.chunks(DEPTH), weights.chunks(DEPTH));
        let products = pairs.map(|(a, b)| a.iter().zip(b).map(|(a, b)| a * b).sum());
        (x, rounded(&[rows, COLUMNS], products))
    });
    for target in native_targets() {
        let context = format!("{context} on {target}");
        let plan = listing(model, target, Stage::Fused);
        assert!(plan.contains(&format!("int32[{}, ", COLUMNS / 64)), "{context}:\n{plan}");
        let compiled = compile(model, target);
        cases.iter().for_each(|(x, want)| assert_close(&run(&compiled, x), want, &context));
    }
}

fn product(weights: &[(&str, Tensor)], nodes: &[NodeProto]) -> Model {
    model(&[floats("x", &["rows", &DEPTH.to_string()])], weights, nodes)
}

#[test]
fn matmul_n_bits() {
    let rng = &mut StdRng::seed_from_u64(1);
    for (bits, zeros) in iproduct!([2, 4, 8], ["", "zeros"]) {
        let blocks = DEPTH / BLOCK;
        let weights = [
            ("codes", random(rng, DType::U8, &[COLUMNS, blocks, BLOCK * bits / 8])),
            ("scales", random(rng, DType::F32, &[COLUMNS * blocks])),
            ("zeros", random(rng, DType::U8, &[COLUMNS * blocks * bits / 8])),
        ];
        let mut multiply = node("MatMulNBits", &["x", "codes", "scales", zeros], "y");
        multiply.domain = "com.microsoft".into();
        for (name, size) in [("K", DEPTH), ("N", COLUMNS), ("bits", bits), ("block_size", BLOCK)] {
            multiply = with_int(multiply, name, size as i64);
        }
        let field = |tensor: &Tensor, n: usize| {
            (usize::from(tensor.bytes()[n * bits / 8]) >> (n * bits % 8)) % (1 << bits)
        };
        let scales = values(&weights[1].1);
        let weight = |k, n| {
            let block = n * blocks + k / BLOCK;
            let zero = if zeros.is_empty() { 1 << (bits - 1) } else { field(&weights[2].1, block) };
            (field(&weights[0].1, n * DEPTH + k) as f64 - zero as f64) * scales[block]
        };
        check(&product(&weights, &[multiply]), weight, &format!("{bits} bits {zeros}"));
    }
}

#[test]
fn dequantize_linear() {
    use DType::*;
    let rng = &mut StdRng::seed_from_u64(2);
    for (dtype, block) in iproduct!([U2, I2, U4, I4, U8, I8], [BLOCK, DEPTH]) {
        let blocks = [DEPTH / block, COLUMNS];
        let weights = [
            ("codes", random(rng, dtype, &[DEPTH, COLUMNS])),
            ("scales", random(rng, F32, &blocks)),
            ("zeros", random(rng, dtype, &blocks)),
        ];
        let decode = node("DequantizeLinear", &["codes", "scales", "zeros"], "w");
        let decode = with_int(with_int(decode, "axis", 0), "block_size", block as i64);
        let model = product(&weights, &[decode, node("MatMul", &["x", "w"], "y")]);
        let [codes, scales, zeros] = weights.map(|(_, tensor)| values(&tensor));
        let weight = |k, n| {
            let shared = k / block * COLUMNS + n;
            (codes[k * COLUMNS + n] - zeros[shared]) * scales[shared]
        };
        check(&model, weight, &format!("{dtype} in blocks of {block}"));
    }
}
