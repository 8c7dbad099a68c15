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
