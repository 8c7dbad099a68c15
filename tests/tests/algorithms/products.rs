//! Products with constant weights: crossed, narrow, and merged with their
//! siblings. They must be as good as the direct form, whatever the sizes of their values.

use crate::*;
use itertools::{Itertools, iproduct};
use tensor_ir::Machine;
use tilewright_tests::{fixtures::*, native_targets};

const COLUMNS: usize = 200;

fn product(weights: &Tensor) -> Model {
    let x = floats("x", &["rows", &weights.shape()[0].to_string()]);
    model(&[x], &[("w", weights.clone())], &[node("MatMul", &["x", "w"], "y")])
}

fn direct(x: &Tensor, weights: &Tensor) -> Tensor {
    let (&[depth, width], [left, right]) = (weights.shape(), [x, weights].map(values)) else {
        unreachable!("the weights are a matrix")
    };
    let sums = iproduct!(left.chunks(depth), 0..width).map(|(row, column)| {
        row.iter().zip(right[column..].iter().step_by(width)).map(|(a, b)| a * b).sum()
    });
    rounded(&[x.shape()[0], width], sums)
}

/// Random numbers, each times the `scale` of its row and column.
fn scaled(rng: &mut StdRng, shape: [usize; 2], scale: impl Fn(usize, usize) -> f64) -> Tensor {
    let places = iproduct!(0..shape[0], 0..shape[1]);
    rounded(&shape, places.map(|(row, column)| rng.random_range(-1.0..1.0) * scale(row, column)))
}

/// The product with these `weights`, crossed whether or not this processor gains by it.
fn crossed(weights: &Tensor, target: Target) -> Compiled {
    let (model, x) = (product(weights), filled(&[1, weights.shape()[0]], |_| 0));
    let options = forcing(&model, target, &x, "cross", true);
    assert!(model.inspect(&options, Stage::Compute).unwrap().contains("sqrt"));
    model.compile(&options).unwrap()
}

#[test]
fn any_size_gives_the_direct_result() {
    let rng = &mut StdRng::seed_from_u64(0);
    for (depth, target) in iproduct!([382, 383, 384, 3100], native_targets().collect_vec()) {
        let weights = random(rng, DType::F32, &[depth, COLUMNS]);
        let is_crossed = listing(&product(&weights), target, Stage::Compute).contains("sqrt");
        assert_eq!(is_crossed, target == Target::Host && Machine::host(1).can_cross());
        let compiled = crossed(&weights, target);
        for rows in [0, 1, 7, 40, 71] {
            let x = random(rng, DType::F32, &[rows, depth]);
            assert_close(&run(&compiled, &x), &direct(&x, &weights), &format!("{rows} by {depth}"));
        }
        assert_eq!(compiled.versions(), 1);
    }
}

#[test]
fn weights_that_fit_16_bits_give_the_direct_result_for_few_rows_and_many() {
    let rng = &mut StdRng::seed_from_u64(3);
    for (steps, target) in iproduct!([64.0, 1024.0], native_targets().collect_vec()) {
        let weights = values(&random(rng, DType::F32, &[500, COLUMNS])).into_iter();
        let weights = rounded(&[500, COLUMNS], weights.map(|w| (w * steps).round() / steps));
        let (x, nodes) = (floats("x", &["1", "tokens", "500"]), [node("MatMul", &["x", "w"], "y")]);
        let model = model(&[x], &[("w", weights.clone())], &nodes);
        let schedule = listing(&model, target, Stage::Schedule);
        let widens = target != Target::Portable && !Machine::host(1).can_cross();
        assert!(!widens || schedule.contains("pack right at"), "{schedule}");
        let compiled = compile(&model, target);
        for rows in [0, 1, 15, 16, 71] {
            let x = random(rng, DType::F32, &[rows, 500]);
            let batch = |it: &Tensor| rounded(&[1, rows, it.shape()[1]], values(it).into_iter());
            let want = batch(&direct(&x, &weights));
            assert_close(&run(&compiled, &batch(&x)), &want, &format!("{rows} rows"));
        }
    }
}

#[test]
fn rows_channels_and_columns_of_any_size_are_each_accurate() {
    const ROWS: [f64; 5] = [1.0, 1e-12, 0.0, 1e3, 1e-4];
    const CHANNELS: [f64; 3] = [1.0, 1e6, 1e-5];
    let column = |n: usize| if n == 9 { 0.0 } else { [1.0, 1e-7][n % 2] };
    let rng = &mut StdRng::seed_from_u64(1);
    let weights = scaled(rng, [384, COLUMNS], |k, n| column(n) / CHANNELS[k % 3]);
    let x = scaled(rng, [ROWS.len(), 384], |row, k| ROWS[row] * CHANNELS[k % 3]);
    let positive = rounded(x.shape(), values(&x).into_iter().map(f64::abs));
    let compiled = crossed(&weights, Target::Host);
    for x in [x, positive] {
        let pairs = values(&run(&compiled, &x)).into_iter().zip(values(&direct(&x, &weights)));
        for ((row, n), (got, want)) in iproduct!(ROWS, 0..COLUMNS).zip(pairs) {
            assert!((got - want).abs() <= 1e-4 * row * column(n), "{got} for {want} in column {n}");
        }
    }
    assert_eq!(compiled.versions(), 1);
}

#[test]
fn a_huge_input_reaches_only_the_outputs_that_depend_on_it() {
    let rng = &mut StdRng::seed_from_u64(2);
    let weights = scaled(rng, [384, COLUMNS], |k, n| f64::from(k != 5 || n % 2 == 0));
    let ordinary = |y: &Tensor| {
        let small =
            values(y).into_iter().map(|v| if v.is_finite() && v.abs() > 1e2 { 0.0 } else { v });
        rounded(y.shape(), small)
    };
    for huge in [1e8, -1e8, f64::INFINITY, f64::NAN] {
        let x = scaled(rng, [3, 384], |row, k| if (row, k) == (1, 5) { huge } else { 1.0 });
        let got = run(&crossed(&weights, Target::Host), &x);
        assert_close(&got, &direct(&x, &weights), &huge.to_string());
        assert_close(&ordinary(&got), &ordinary(&direct(&x, &weights)), &huge.to_string());
    }
}

#[test]
fn weights_that_select_inputs_do_so_exactly() {
    let rng = &mut StdRng::seed_from_u64(3);
    let identity = filled(&[384, 384], |n| usize::from(n % 385 == 0));
    let x = random(rng, DType::F32, &[20, 384]);
    assert_eq!(values(&run(&compile(&product(&identity), Target::Host), &x)), values(&x));
}

#[test]
fn siblings_become_one_product() {
    let rng = &mut StdRng::seed_from_u64(4);
    let shapes: [(_, &[usize]); 5] =
        [("a", &[96, 40]), ("b", &[96, 40]), ("c", &[96, 1]), ("bias", &[40]), ("gain", &[])];
    let weights = shapes.map(|(name, shape)| (name, random(rng, DType::F32, shape)));
    let nodes = [
        node("MatMul", &["x", "a"], "p"),
        node("Add", &["p", "bias"], "shifted"),
        node("Mul", &["shifted", "gain"], "q"),
        node("MatMul", &["x", "b"], "k"),
        with_ints(node("Transpose", &["k"], "across"), "perm", &[0, 2, 1]),
        node("MatMul", &["q", "across"], "scores"),
        node("MatMul", &["scores", "k"], "mixed"),
        node("MatMul", &["x", "c"], "one"),
        node("Mul", &["mixed", "one"], "y"),
    ];
    let model = model(&[floats("x", &["batch", "rows", "96"])], &weights, &nodes);
    let x = random(rng, DType::F32, &[2, 13, 96]);
    let want = run(&compile(&model, Target::Interpreter), &x);
    for target in native_targets() {
        assert!(listing(&model, target, Stage::Fused).contains("[batch, rows, 81]"));
        assert_close(&run(&compile(&model, target), &x), &want, &target.to_string());
    }
}
