//! When a product of dequantised tensors is computed on their codes.

use crate::sketch::{Sketch, run, sketch};
use tensor_ir::{DType, Tensor};

/// `x` times a square matrix that has a scale for each index along `axis`.
fn product(axis: usize) -> Sketch {
    let model = sketch()
        .input("x", DType::U8, "rows 2")
        .weight("step", &Tensor::new(&[], vec![0.5f32]).unwrap())
        .weight("zero", &Tensor::new(&[], vec![3u8]).unwrap())
        .weight("codes", &Tensor::new(&[2, 2], vec![1i8, -2, 3, 4]).unwrap())
        .weight("steps", &Tensor::new(&[2], vec![1f32, 10.0]).unwrap());
    model.nodes(&[
        "a DequantizeLinear x step zero",
        &format!("stored DequantizeLinear codes steps axis={axis}"),
        "b Transpose stored",
        "y MatMul a b",
    ])
}

#[test]
fn only_scales_outside_the_sum_allow_integers() {
    let x = Tensor::new(&[1, 2], vec![5u8, 1]).unwrap();
    for (axis, in_integers, expected) in [(0, true, [3f32, -10.0]), (1, false, [21.0, -37.0])] {
        let plan = product(axis).import().unwrap().lower_unfused();
        assert_eq!(plan.tensors.iter().any(|tensor| tensor.dtype == DType::I32), in_integers);
        let y = run(&product(axis).compile(), &[&x]);
        assert_eq!(*y.elements::<f32>().unwrap(), expected);
    }
}
