//! Products between `DequantizeLinear` nodes, which are computed on the codes and so are exact.

use crate::*;
use itertools::iproduct;
use tilewright_tests::{fixtures::*, native_targets};

const COLUMNS: usize = 21;

#[test]
fn products_of_codes_are_exact() {
    let rng = &mut StdRng::seed_from_u64(0);
    let conv = with_ints(node("Conv", &["a", "w"], "y"), "pads", &[1; 4]);
    let gemm = with_int(node("Gemm", &["a", "w"], "y"), "transB", 1);
    let products: [(_, &[usize], &[usize], _); 3] = [
        (conv, &[2, 7, 5, 6], &[COLUMNS, 7, 3, 3], 0),
        (gemm, &[1, 64], &[COLUMNS, 64], 0),
        (node("MatMul", &["a", "w"], "y"), &[9, 67], &[67, COLUMNS], 1),
    ];
    let bytes = [DType::U8, DType::I8];
    for ((product, x, w, axis), left, right) in iproduct!(&products, bytes, bytes) {
        // Scales are powers of two and sums are below 2^24, so floats hold every result exactly.
        let weights = [
            ("step", Tensor::new(&[], vec![1f32 / 256.0]).unwrap()),
            ("zero", random(rng, left, &[])),
            ("codes", random(rng, right, w)),
            ("scales", filled(&[COLUMNS], |n| 1 << (n % 3))),
            ("zeros", random(rng, right, &[COLUMNS])),
        ];
        let model = |decoded: &str| {
            let nodes = [
                node("QuantizeLinear", &["x", "step", "zero"], "q"),
                node("DequantizeLinear", &["q", "step", "zero"], decoded),
                with_int(
                    node("DequantizeLinear", &["codes", "scales", "zeros"], "w"),
                    "axis",
                    *axis,
                ),
                node("Add", &[decoded, "nothing"], if decoded == "a" { "unused" } else { "a" }),
                product.clone(),
            ];
            let weights = [&weights[..], &[("nothing", filled(&[], |_| 0))]].concat();
            let depth = x[1].to_string();
            model(&[floats("x", &["n", &depth, "h", "v"][..x.len()])], &weights, &nodes)
        };
        // An operator between the codes and the product keeps it in floats.
        let (integers, floats) = (model("a"), model("decoded"));
        let x = random(rng, DType::F32, x);
        let want = run(&compile(&floats, Target::Interpreter), &x);
        for target in native_targets() {
            let got = run(&compile(&integers, target), &x);
            assert_eq!(
                values(&got),
                values(&want),
                "{left} by {right} {} on {target}",
                product.op_type
            );
        }
    }
}
