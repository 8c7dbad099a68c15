//! Values that are held or multiplied in another width than the model's own.

use crate::*;
use tilewright::Precision;
use tilewright_tests::{fixtures::*, native_targets};

#[test]
fn a_half_float_equals_the_maximum_that_was_taken_from_it() {
    let cast = |from, to, dtype| {
        with_int(node("Cast", &[from], to), "to", frontend::element_code(dtype).into())
    };
    let nodes = [
        cast("x", "half", DType::F16),
        node("Mul", &["half", "half"], "square"),
        node("Where", &["always", "square", "half"], "masked"),
        node("ReduceMax", &["masked", "last"], "most"),
        node("Equal", &["square", "most"], "is_most"),
        cast("is_most", "y", DType::F32),
    ];
    let weights =
        [("always", Tensor::new(&[40], vec![true; 40]).unwrap()), ("last", integers(&[1]))];
    let model = model(&[floats("x", &["rows", "40"])], &weights, &nodes);
    let x = random(&mut StdRng::seed_from_u64(0), DType::F32, &[9, 40]);
    let want = run(&compile(&model, Target::Interpreter), &x);
    assert!(values(&want).iter().sum::<f64>() >= 9.0);
    native_targets().for_each(|target| assert_eq!(run(&compile(&model, target), &x), want));
}

#[test]
fn the_error_of_16_bit_multiplies_does_not_grow_with_a_long_sum() {
    let rng = &mut StdRng::seed_from_u64(1);
    let weights = [("w", random(rng, DType::F32, &[9001, 48]))];
    let model =
        model(&[floats("x", &["rows", "9001"])], &weights, &[node("MatMul", &["x", "w"], "y")]);
    let x = random(rng, DType::F32, &[5, 9001]);
    let [got, want] = [Precision::I16, Precision::F32].map(|precision| {
        values(&run(&model.compile(&Options { precision, ..options(Target::Host) }).unwrap(), &x))
    });
    let error: f64 = got.iter().zip(&want).map(|(got, want)| (got - want).powi(2)).sum();
    let error = (error / want.iter().map(|want| want * want).sum::<f64>()).sqrt();
    assert!(error < 4e-4, "{error}");
}
