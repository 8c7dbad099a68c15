//! Group normalisation after a convolution, where a group's elements lie apart in memory.

use crate::*;
use itertools::iproduct;
use tilewright_tests::{fixtures::*, native_targets};

#[test]
fn both_spellings_of_group_normalisation_agree_at_any_size() {
    let rng = &mut StdRng::seed_from_u64(0);
    for groups in [1, 3, 8, 24] {
        let weights = [
            ("w", random(rng, DType::F32, &[24, 8, 1, 1])),
            ("scale", filled(&[24], |n| n + 1)),
            ("bias", filled(&[24], |n| n % 5)),
            ("grouped", integers(&[0, groups as i64, -1])),
            ("ones", filled(&[groups], |_| 1)),
            ("zeros", filled(&[groups], |_| 0)),
            ("scales", filled(&[24, 1, 1], |n| n + 1)),
            ("biases", filled(&[24, 1, 1], |n| n % 5)),
        ];
        let whole = node("GroupNormalization", &["c", "scale", "bias"], "y");
        let whole = [with_int(whole, "num_groups", groups as i64)];
        let exported = [
            node("Reshape", &["c", "grouped"], "rows"),
            node("InstanceNormalization", &["rows", "ones", "zeros"], "standard"),
            node("Shape", &["c"], "shape"),
            node("Reshape", &["standard", "shape"], "image"),
            node("Mul", &["image", "scales"], "scaled"),
            node("Add", &["scaled", "biases"], "y"),
        ];
        let models = [&whole[..], &exported].map(|nodes| {
            let nodes = [&[node("Conv", &["x", "w"], "c")], nodes].concat();
            model(&[floats("x", &["n", "8", "h", "w"])], &weights, &nodes)
        });
        let oracle = compile(&models[0], Target::Interpreter);
        let cases = [[1, 8, 1, 5], [3, 8, 7, 3], [1, 8, 16, 19]].map(|shape| {
            let x = random(rng, DType::F32, &shape);
            (run(&oracle, &x), x)
        });
        for (target, model) in iproduct!(native_targets(), &models) {
            let (compiled, context) =
                (compile(model, target), format!("{groups} groups on {target}"));
            cases.iter().for_each(|(want, x)| assert_close(&run(&compiled, x), want, &context));
            assert_eq!(compiled.versions(), 1, "{context}");
        }
    }
}

#[test]
fn a_long_signal_is_normalised_in_linear_time() {
    // This is also how a group of a million channels is spelled.
    let weights = [("axes", integers(&[1])), ("one", filled(&[1], |_| 1))];
    let nodes = [
        node("Unsqueeze", &["x", "axes"], "signal"),
        node("InstanceNormalization", &["signal", "one", "one"], "y"),
    ];
    let model = model(&[floats("x", &["1", "1000000"])], &weights, &nodes);
    let graph = listing(&model, Target::Host, Stage::Graph);
    let is_quadratic = |line: &str| line.contains("sum(") && line.matches("< 1000000").count() > 1;
    assert!(!graph.lines().any(is_quadratic), "{graph}");
    let y = run(&compile(&model, Target::Host), &filled(&[1, 1_000_000], |n| n % 2 * 8));
    assert_close(&y, &filled(&[1, 1, 1_000_000], |n| n % 2 * 2), "host");
}
