//! Branches and loops.

use crate::sketch::{counting, run, sketch};
use tensor_ir::{DType, Tensor};

#[test]
fn the_iteration_number_has_the_rank_that_the_body_declares() {
    for (dims, shape) in [("", &[3][..]), ("1", &[3, 1])] {
        let body = sketch().input("trip", DType::I64, dims).input("going", DType::Bool, dims);
        let body = body.node("row Cast trip to=1").outputs("going row");
        let model = sketch().input("start", DType::Bool, "").node("y Loop 3 start");
        let start = Tensor::new(&[], vec![true]).unwrap();
        assert_eq!(run(&model.subgraph("body", body).compile(), &[&start]), counting(shape));
    }
}
