//! Values at the edges of what the specification allows.

use crate::sketch::{Sketch, counting, run, sketch};
use tensor_ir::{DType, Tensor};

#[test]
fn a_short_attention_mask_broadcasts_in_opset_23_and_is_padded_later() {
    for (opset, expected) in [(23, 0.5), (24, 0.0)] {
        let model = Sketch { opset, ..sketch() }.input("pairs", DType::F32, "1 1 2 1");
        let model = model.weight("query", &counting(&[1; 4])).weight("mask", &counting(&[1, 1]));
        let compiled = model.node("y Attention query pairs pairs mask").compile();
        let y = run(&compiled, &[&counting(&[1, 1, 2, 1])]);
        assert_eq!(*y.elements::<f32>().unwrap(), [expected]);
    }
}

fn range(numbers: [i64; 3]) -> Result<Vec<Tensor>, tilewright::Error> {
    let (names, numbers) =
        (["start", "limit", "step"], numbers.map(|x| Tensor::new(&[], vec![x]).unwrap()));
    let model = names.iter().fold(sketch(), |model, name| model.input(name, DType::I64, ""));
    let compiled = model.node("y Range start limit step").compile();
    compiled.run(&[0, 1, 2].map(|input| (names[input], numbers[input].view())))
}

#[test]
fn a_range_of_huge_integers_is_counted_exactly() {
    const HUGE: i64 = 1 << 62;
    let cases: [(_, &[i64]); 4] = [
        ([0, i64::MAX, HUGE], &[0, HUGE]),
        ([0, HUGE + 1, HUGE], &[0, HUGE]),
        ([HUGE, -HUGE - 1, -HUGE], &[HUGE, 0, -HUGE]),
        ([i64::MAX, i64::MIN, 1], &[]),
    ];
    for (numbers @ [start, limit, step], expected) in cases {
        let constant = sketch().node(&format!("y Range {start} {limit} {step}")).compile();
        assert_eq!(*run(&constant, &[]).elements::<i64>().unwrap(), *expected);
        assert_eq!(*range(numbers).unwrap()[0].elements::<i64>().unwrap(), *expected);
    }
}

#[test]
fn a_range_needs_a_step() {
    assert!(sketch().node("y Range 0 5 0").refusal().ends_with("the step of a range is zero"));
    assert!(range([0, 5, 0]).unwrap_err().to_string().contains("the step of a range is zero"));
}

#[test]
fn a_large_odd_power_keeps_its_sign() {
    let model = sketch().input("x", DType::F32, "").node("y Pow x [16777217,16777218,-3]");
    let y = run(&model.compile(), &[&Tensor::new(&[], vec![-1f32]).unwrap()]);
    assert_eq!(*y.elements::<f32>().unwrap(), [-1.0, 1.0, -1.0]);
}

#[test]
fn the_index_of_a_pooled_maximum_passes_over_nan_too() {
    let model = sketch().input("x", DType::F32, "1 1 4");
    let compiled = model.node("greatest,y MaxPool x kernel_shape=[2] strides=[2]").compile();
    let x = Tensor::new(&[1, 1, 4], vec![f32::NAN, 1.0, f32::NAN, f32::NAN]).unwrap();
    assert_eq!(*run(&compiled, &[&x]).elements::<i64>().unwrap(), [1, 2]);
}

#[test]
fn an_axis_can_be_resized_to_nothing_but_not_from_nothing() {
    let resize = |dims, to| {
        let model = sketch().input("x", DType::F32, dims).weight("none", &counting(&[0]));
        model.node(&format!("y Resize x none none [{to}] mode=linear antialias=1"))
    };
    assert_eq!(run(&resize("4", 0).compile(), &[&counting(&[4])]), counting(&[0]));
    assert!(resize("0", 3).refusal().ends_with("an empty axis has no elements to stretch"));
}

#[test]
fn very_many_parts_are_joined_in_order() {
    const PARTS: usize = 193;
    let names: Vec<_> = (0..PARTS).map(|part| format!("part{part}")).collect();
    let model = sketch().input("x", DType::F32, &format!("n {}", 2 * PARTS));
    let model = model.node(&format!("{} Split x axis=1", names.join(",")));
    let compiled = model.node(&format!("y Concat {} axis=1", names.join(" "))).compile();
    let x = counting(&[3, 2 * PARTS]);
    assert_eq!(run(&compiled, &[&x]), x);
}
