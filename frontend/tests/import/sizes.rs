//! Symbolic sizes: what is proved, what is assumed and what is read from data.

use crate::sketch::{Sketch, counting, run, sketch};
use itertools::iproduct;
use tensor_ir::{DType, Tensor};
use tilewright_frontend::Error;

fn floats(tensor: &Tensor) -> Vec<f32> {
    tensor.elements().unwrap().to_vec()
}

/// A model with the inputs `x` and `data`, where `number` is a vector that only a run can tell.
fn with_number(dims: &str) -> Sketch {
    let model = sketch().input("x", DType::F32, dims).input("data", DType::I64, "2000");
    model.node("number ReduceMax data")
}

fn data(number: i64) -> Tensor {
    Tensor::new(&[2000], vec![number; 2000]).unwrap()
}

#[test]
fn shape_arithmetic_vanishes() {
    let model = sketch().input("x", DType::F32, "batch length 12").nodes(&[
        "shape Shape x",
        "front Slice shape [0] [2]",
        "width Gather shape 2",
        "third Div width 3",
        "last Unsqueeze third [0]",
        "target Concat front [-1] last axis=0",
        "y Reshape x target",
    ]);
    let plan = model.import().unwrap().lower_unfused();
    assert_eq!(format!("{:?}", plan.tensors[plan.outputs[0].0].shape), "[batch, length, 3, 4]");
    assert_eq!(plan.steps.len(), 1);
}

/// The specification's rule, spelled out.
fn sliced(size: i64, start: i64, end: i64, step: i64) -> Vec<f32> {
    let wrap = |bound: i64| if bound < 0 { bound + size } else { bound };
    let (first, end) = match step > 0 {
        true => (wrap(start).clamp(0, size), wrap(end).clamp(0, size)),
        false => (wrap(start).max(0).min(size - 1), wrap(end).clamp(-1, size - 1)),
    };
    let places = (0..).map(|n| first + n * step);
    places.take_while(|place| (end - place) * step > 0).map(|place| place as f32).collect()
}

const BOUNDS: [i64; 8] = [i64::MIN, -6, -1, 0, 2, 6, i32::MAX as i64, i64::MAX];

#[test]
fn slices_hold_at_every_size() {
    for (start, end, step) in iproduct!(BOUNDS, BOUNDS, [1, 3, -2]) {
        let model = sketch().input("x", DType::F32, "1 n");
        let compiled = model.node(&format!("y Slice x [{start}] [{end}] [1] [{step}]")).compile();
        for size in [9, 0, 1, 5] {
            let y = run(&compiled, &[&counting(&[1, size])]);
            assert_eq!(
                floats(&y),
                sliced(size as i64, start, end, step),
                "{size}: {start}:{end}:{step}"
            );
        }
    }
}

#[test]
fn slice_bounds_from_data_need_one_compilation() {
    for (end, step) in [(i64::MAX, 2), (-2, 1), (i64::MIN, -1)] {
        let compiled =
            with_number("7").node(&format!("y Slice x number [{end}] [0] [{step}]")).compile();
        for start in BOUNDS {
            assert_eq!(
                floats(&run(&compiled, &[&counting(&[7]), &data(start)])),
                sliced(7, start, end, step)
            );
        }
        assert_eq!(compiled.versions(), 1);
    }
}

#[test]
fn a_shape_from_data_may_hold_zero_and_minus_one() {
    let reshape = |rest| {
        with_number("2 6").node(&format!("to Concat number {rest} axis=0")).node("y Reshape x to")
    };
    let cases = [
        ("[-1]", 3, [3, 4]),
        ("[-1]", 0, [2, 6]),
        ("[6]", 0, [2, 6]),
        ("[3]", -1, [4, 3]),
        ("[3]", 4, [4, 3]),
    ];
    for (rest, number, shape) in cases {
        assert_eq!(
            run(&reshape(rest).compile(), &[&counting(&[2, 6]), &data(number)]),
            counting(&shape)
        );
    }
}

#[test]
fn a_size_from_data_broadcasts_when_it_is_one() {
    let model = with_number("3").nodes(&["front Slice x [1] number", "y Add x front"]);
    let compiled = model.compile();
    assert_eq!(floats(&run(&compiled, &[&counting(&[3]), &data(2)])), [1.0, 2.0, 3.0]);
    let misfit = compiled.run(&[("x", counting(&[3]).view()), ("data", data(3).view())]);
    assert!(misfit.unwrap_err().to_string().contains("sizes do not broadcast"));
}

#[test]
fn long_chains_of_clamped_sizes_stay_cheap() {
    let chain = |model: Sketch| {
        let shorten = |model: Sketch, n| model.node(&format!("v{} Slice v{n} [5] [-5]", n + 1));
        (0..60).fold(model, shorten).node("y Identity v60").compile()
    };
    let (x, expected) = (counting(&[602]), [300.0, 301.0]);
    assert_eq!(floats(&run(&chain(sketch().input("v0", DType::F32, "n")), &[&x])), expected);
    let from_data = chain(with_number("602").node("v0 Slice x [0] number"));
    assert_eq!(floats(&run(&from_data, &[&x, &data(602)])), expected);
}

#[test]
fn structure_from_an_input_is_asked_for() {
    let with_axes = |dims| sketch().input("x", DType::F32, "2 3").input("axes", DType::I64, dims);
    let fixed = with_axes("1").node("y ReduceSum x axes").import();
    assert!(matches!(fixed, Err(Error::NeedsValue { input }) if input == "axes"));
    assert!(matches!(with_axes("n").node("y ReduceSum x axes").import(), Err(Error::NeedsShapes)));
    assert!(
        with_number("2 3").node("y ReduceSum x number").refusal().contains("computed from data")
    );
}

#[test]
fn a_shape_computed_from_tokens_is_read_and_not_compiled_in() {
    let model = sketch().input("x", DType::F32, "12").input("tokens", DType::I64, "n");
    let nodes = ["rows ReduceSum tokens", "to Concat rows [-1] axis=0", "y Reshape x to"];
    let compiled = model.nodes(&nodes).compile();
    for rows in [2, 3] {
        let tokens = Tensor::new(&[rows], vec![1i64; rows]).unwrap();
        assert_eq!(run(&compiled, &[&counting(&[12]), &tokens]), counting(&[rows, 12 / rows]));
    }
    assert_eq!(compiled.versions(), 1);
}

#[test]
fn sizes_that_are_never_equal_broadcast_when_one_is_one() {
    let model =
        sketch().input("x", DType::F32, "n").nodes(&["longer Pad x [1,0]", "y Add longer x"]);
    let x = Tensor::new(&[1], vec![3f32]).unwrap();
    assert_eq!(floats(&run(&model.compile(), &[&x])), [3.0, 6.0]);
}

#[test]
fn an_empty_constant_may_have_a_long_axis() {
    let plan = sketch().node("y ConstantOfShape [60000000000,0]").import().unwrap().lower_unfused();
    assert_eq!(plan.tensors[0].constant.as_ref().unwrap().shape(), [60_000_000_000, 0]);
}

#[test]
fn a_symbolic_size_cannot_double_until_it_overflows() {
    let double = |model: Sketch, n| model.node(&format!("v{} Concat v{n} v{n} axis=0", n + 1));
    let model = (0..70).fold(sketch().input("v0", DType::F32, "n"), double).node("y Shape v70");
    let error = model.compile().run(&[("v0", counting(&[2]).view())]).unwrap_err();
    assert!(error.to_string().contains("over the limit"), "{error}");
}
