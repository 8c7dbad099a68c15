//! An index out of range fails the run, wherever in a fused, parallel or vectorised kernel it is met.

use crate::*;
use itertools::iproduct;
use tilewright_tests::{fixtures::*, native_targets};

#[test]
fn a_bad_index_is_reported_from_any_task_and_lane() {
    const COUNT: usize = 4099;
    let rng = &mut StdRng::seed_from_u64(0);
    let readers: [(&str, &[usize], _); 6] = [
        ("Gather", &[50], node("Relu", &["rows"], "y")),
        ("GatherElements", &[50], node("Exp", &["rows"], "y")),
        ("Gather", &[50], node("ReduceSum", &["rows"], "y")),
        ("Gather", &[50, 40], node("Softmax", &["rows"], "y")),
        ("Gather", &[50, 40], node("LayerNormalization", &["rows", "scale"], "y")),
        ("Gather", &[50, 40], node("MatMul", &["rows", "w"], "y")),
    ];
    for (op, table, reader) in readers {
        let weights = [("table", table), ("scale", &[40]), ("w", &[40, 24])]
            .map(|(name, shape)| (name, random(rng, DType::F32, shape)));
        let mut lookup = node(op, &["table", "x"], "rows");
        lookup.name = "embed".into();
        let model = model(&[declare("x", DType::I64, Some(&["n"]))], &weights, &[lookup, reader]);
        let good: Vec<i64> = (0..COUNT).map(|_| rng.random_range(-50..50)).collect();
        let want = run(&compile(&model, Target::Interpreter), &integers(&good));
        for target in native_targets() {
            let compiled = compile(&model, target);
            for (at, index) in
                iproduct!([0, 2053, COUNT - 1], [50, -51, 1 << 32, i64::MIN, i64::MAX])
            {
                let mut bad = good.clone();
                bad[at] = index;
                let message =
                    format!("index {index} is out of range for an axis of 50 elements, in embed");
                let error = failure(&compiled, &[("x", &integers(&bad))]);
                assert!(error.starts_with(&message), "{op} on {target}: {error}");
            }
            assert_close(&run(&compiled, &integers(&good)), &want, &format!("{op} on {target}"));
        }
    }
}
