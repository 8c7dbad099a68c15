//! Inputs, outputs, sizes and errors.

use crate::builder::*;
use tensor_ir::DType::I64;
use tensor_ir::plan::{Check, Step};
use tensor_ir::{Expr, Index, Tensor, Var, ViewMut};
use tilewright_runtime::Executable;

/// `16 * (a + b) + a`, through a chain of temporaries.
fn chain() -> Executable {
    let (var, n) = size("n");
    let mut plan = Builder::new(&[&var]);
    let [a, b] = ["a", "b"].map(|name| plan.input(name, I64, &[&n]));
    let sum = plan.add(a, b);
    let multiple = (0..4).fold(sum, |x, _| plan.add(x, x));
    let result = plan.add(multiple, a);
    executable(plan.finish(&[result]))
}

fn check_chain(chain: &Executable, n: i64) {
    let ramp = |step| vector(&(0..n).map(|i| i * step).collect::<Vec<_>>());
    let outputs = run(chain, &[ramp(1), ramp(2)]).unwrap();
    assert_eq!(outputs, [ramp(49)]);
    assert!(n == 0 || outputs[0].bytes().as_ptr().addr().is_multiple_of(64));
}

#[test]
fn sizes_may_change_from_run_to_run() {
    let chain = chain();
    [3, 3, 0, 100, 1, 101, 0].into_iter().for_each(|n| check_chain(&chain, n));
}

#[test]
fn threads_run_one_executable_at_once() {
    let chain = &chain();
    std::thread::scope(|scope| {
        for thread in 1..=4 {
            scope.spawn(move || (0..40).for_each(|n| check_chain(chain, n * thread)));
        }
    });
}

#[test]
fn wrong_inputs_are_named_and_do_no_harm() {
    let chain = chain();
    let (good, floats) = (vector(&[1, 2]), Tensor::new(&[2], vec![0f32; 2]).unwrap());
    let cases = [
        (floats, r#"input "b" must be int64[n], but is float32[2]"#),
        (scalar(1i64), r#"input "b" must be int64[n], but is int64[]"#),
        (vector(&[1]), r#"size "n" is 2 in input "a" (int64[2]), but 1 in input "b" (int64[1])"#),
    ];
    for (bad, message) in cases {
        for _ in 0..2 {
            assert_eq!(failure(&chain, &[good.clone(), bad.clone()]), message);
        }
        check_chain(&chain, 2);
    }
    assert_eq!(failure(&chain, &[good]), "expected 2 inputs, but got 1");
}

#[test]
fn outputs_may_be_inputs_constants_or_each_other() {
    let mut plan = Builder::new(&[]);
    let (x, c) = (plan.input("x", I64, &[&2.into()]), plan.constant(vector(&[10, 20])));
    let sum = plan.add(x, c);
    let twice = plan.add(sum, sum);
    let executable = executable(plan.finish(&[sum, x, c, sum, twice]));
    let expected = [[11, 22], [1, 2], [10, 20], [11, 22], [22, 44]];
    assert_eq!(run(&executable, &[vector(&[1, 2])]).unwrap(), expected.map(|row| vector(&row)));

    let mut buffers = [[0i64; 2]; 5];
    let mut outputs = buffers.each_mut().map(|buffer| ViewMut::new(&[2], buffer).unwrap());
    executable.run_into(&[vector(&[1, 2]).view()], &mut outputs).unwrap();
    assert_eq!(buffers, expected);
}

#[test]
fn a_wrong_output_buffer_is_refused() {
    let (x, mut short) = (vector(&[1, 2]), [0i64]);
    let outcome = chain().run_into(&[x.view(); 2], &mut [ViewMut::new(&[1], &mut short).unwrap()]);
    let message = r#"the buffer for output "sum" must be int64[2], but is int64[1]"#;
    assert_eq!(outcome.unwrap_err().to_string(), message);
}

#[test]
fn a_failed_lookup_names_the_launch() {
    let mut plan = Builder::new(&[]);
    let (ids, table) = (plan.input("ids", I64, &[&2.into()]), plan.constant(vector(&[5, 6, 7])));
    let rows = plan.gather(table, ids);
    let executable = executable(plan.finish(&[rows]));
    let message = "index 3 is out of range for an axis of 3 elements, in gather";
    assert_eq!(failure(&executable, &[vector(&[0, 3])]), message);
    assert_eq!(run(&executable, &[vector(&[-1, 0])]).unwrap(), [vector(&[7, 5])]);
}

#[test]
fn sizes_from_data_are_checked_and_grow_the_arena() {
    let var = Var::signed("count");
    let (count, mut plan) = (Index::from(&var), Builder::new(&[]));
    let x = plan.input("x", I64, &[]);
    let twice = plan.add(x, x);
    plan.0.steps.push(Step::Read { tensor: x, binds: vec![var] });
    let (holds, shown) = (&count + 5, vec![count.clone()]);
    plan.0.steps.push(Step::Check(Check { holds, message: "far too few".into(), shown }));
    let ramp = plan.compute("ramp", &[], &[&count], |at| Expr::index(&at[0]));
    let result = plan.compute("y", &[ramp, twice], &[&count], |at| load(0, at) + load(1, &[]));
    let executable = executable(plan.finish(&[result]));

    let cases = [
        (-6, "far too few (-6)"),
        (-1, r#"tensor "ramp" would be int64[-1], which has a negative size"#),
        (
            1 << 40,
            r#"tensor "ramp" would be int64[1099511627776], over the limit of 68719476736 elements"#,
        ),
    ];
    for ((bad, message), n) in cases.into_iter().zip([2, 300, 0]) {
        assert_eq!(failure(&executable, &[scalar::<i64>(bad)]), message);
        let expected: Vec<i64> = (2 * n..3 * n).collect();
        assert_eq!(run(&executable, &[scalar(n)]).unwrap(), [vector(&expected)]);
    }
}

#[test]
fn a_profile_lists_each_launch() {
    let x = vector(&[1, 2, 3]);
    let times = chain().profile(&[x.view(); 2]).unwrap();
    assert_eq!(times.iter().map(|time| time.bytes).collect::<Vec<_>>(), [72; 6]);
}
