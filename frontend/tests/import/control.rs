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

#[test]
fn a_branch_that_does_not_fit_its_inputs_fails_only_when_it_is_taken() {
    let names = ["else_branch", "then_branch"];
    for broken in [false, true] {
        let model = sketch().input("x", DType::F32, "3").input("flags", DType::Bool, "2000");
        let compiled = model
            .nodes(&["flag ReduceMax flags", "y If flag"])
            .subgraph(names[usize::from(broken)], sketch().node("a Gather x 5").outputs("a"))
            .subgraph(names[usize::from(!broken)], sketch().node("b Abs x").outputs("b"))
            .compile();
        let (x, flags) = (counting(&[3]), |flag| Tensor::new(&[2000], vec![flag; 2000]).unwrap());
        assert_eq!(run(&compiled, &[&x, &flags(!broken)]), x);
        let error = compiled.run(&[("x", x.view()), ("flags", flags(broken).view())]).unwrap_err();
        assert!(error.to_string().contains("an index is out of range"), "{error}");
    }
}
