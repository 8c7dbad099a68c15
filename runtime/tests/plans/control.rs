//! Branches, loops and host steps.

use crate::builder::*;
use tensor_ir::DType::{Bool, I64};
use tensor_ir::plan::{Call, Host};
use tensor_ir::{Expr, Tensor};

#[test]
fn branches_see_outer_sizes_and_bind_their_own() {
    let ((outer, n), (own, m)) = (size("n"), size("m"));
    let branch = |len| {
        let mut plan = Builder::new(&[]);
        let x = plan.input("x", I64, &[&n]);
        let y = plan.compute("y", &[x], &[&len], |at| load(0, &[&at[0] % &n]));
        Box::new(plan.finish(&[y]))
    };
    let mut plan = Builder::new(&[&outer]);
    let inputs = [plan.input("repeat", Bool, &[]), plan.input("x", I64, &[&n])];
    let chosen = plan.tensor("chosen", I64, &[&m]);
    plan.call(
        Call::If { then: branch(&n * 2), otherwise: branch(&n / 2) },
        &inputs,
        &[chosen],
        &[&own],
    );
    let twice = plan.add(chosen, chosen);
    let executable = executable(plan.finish(&[twice]));
    let cases: [(bool, &[i64], &[i64]); 3] =
        [(true, &[1, 2], &[2, 4, 2, 4]), (false, &[1, 2], &[2]), (true, &[3], &[6, 6])];
    for (repeat, x, expected) in cases {
        assert_eq!(run(&executable, &[scalar(repeat), vector(x)]).unwrap(), [vector(expected)]);
    }
}

#[test]
fn loops_carry_states_and_stack_rows() {
    let ((outer, n), (trips, t)) = (size("n"), size("t"));
    let mut body = Builder::new(&[]);
    let (i, going) = (body.input("i", I64, &[]), body.input("going", Bool, &[]));
    let [state, step] = ["state", "step"].map(|name| body.input(name, I64, &[&n]));
    let next = body.add(state, step);
    let row = body.compute("row", &[next, i], &[&n], |at| load(0, at) * load(1, &[]));
    let body = Box::new(body.finish(&[going, next, row]));

    let mut plan = Builder::new(&[&outer]);
    let (limit, go) = (plan.input("limit", I64, &[]), plan.input("go", Bool, &[]));
    let x = plan.input("x", I64, &[&n]);
    let results = [plan.tensor("last", I64, &[&n]), plan.tensor("rows", I64, &[&t, &n])];
    plan.call(Call::Loop { body, carried: 1 }, &[limit, go, x, x], &results, &[&trips]);
    let executable = executable(plan.finish(&results));

    for (limit, go, trips) in [(3i64, true, 3), (0, true, 0), (40, true, 40), (5, false, 0)] {
        let rows = (0..trips).flat_map(|i| [i * (i + 2), 10 * i * (i + 2)]).collect::<Vec<i64>>();
        let rows = Tensor::new(&[trips as usize, 2], rows).unwrap();
        let outputs = run(&executable, &[scalar(limit), scalar(go), vector(&[1, 10])]).unwrap();
        assert_eq!(outputs, [vector(&[trips + 1, 10 * (trips + 1)]), rows]);
    }
}

#[test]
fn rows_of_different_shapes_do_not_stack() {
    let ((len, n), (trips, t), (width, w)) = (size("n"), size("t"), size("w"));
    let mut body = Builder::new(&[&len]);
    let (_, going) = (body.input("i", I64, &[]), body.input("going", Bool, &[]));
    let state = body.input("state", I64, &[&n]);
    let longer = body.compute("longer", &[], &[&(&n + 1)], |at| Expr::index(&at[0]));
    let body = Box::new(body.finish(&[going, longer, state]));

    let mut plan = Builder::new(&[]);
    let inputs = [scalar(2i64), scalar(true), vector(&[7])].map(|value| plan.constant(value));
    let results = [plan.tensor("last", I64, &[&n]), plan.tensor("rows", I64, &[&t, &w])];
    plan.call(Call::Loop { body, carried: 1 }, &inputs, &results, &[&trips, &width, &len]);
    let message = r#"call: "rows" cannot stack int64[2] on int64[1]"#;
    assert_eq!(failure(&executable(plan.finish(&results)), &[]), message);
}

#[test]
fn non_zero_binds_its_count() {
    let ((rows, r), (count, c)) = (size("r"), size("c"));
    let mut plan = Builder::new(&[&rows]);
    let mask = plan.input("mask", Bool, &[&r, &2.into()]);
    let found = plan.tensor("found", I64, &[&2.into(), &c]);
    plan.call(Call::Host(Host::NonZero), &[mask], &[found], &[&count]);
    let executable = executable(plan.finish(&[found]));
    let cases: [(&[bool], &[i64]); 3] =
        [(&[false, true, true, true], &[0, 1, 1, 1, 0, 1]), (&[false; 2], &[]), (&[], &[])];
    for (mask, expected) in cases {
        let mask = Tensor::new(&[mask.len() / 2, 2], mask.to_vec()).unwrap();
        let expected = Tensor::new(&[2, expected.len() / 2], expected.to_vec()).unwrap();
        assert_eq!(run(&executable, &[mask]).unwrap(), [expected]);
    }
}
