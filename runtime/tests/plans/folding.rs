//! Constant folding.

use crate::builder::*;
use std::sync::atomic::{AtomicUsize, Ordering};
use tensor_ir::DType::{Bool, I64};
use tensor_ir::plan::{Call, Launch, Step};
use tilewright_runtime::{Error, fold_constants};

fn fold(plan: Plan) -> Result<Plan, Error> {
    fold_constants(plan, &|_| {})
}

#[test]
fn large_sources_are_given_back() {
    let mut plan = Builder::new(&[]);
    let [packed, copied, small] =
        [40_000, 50_000, 9].map(|len| plan.constant(vector(&vec![1; len])));
    let sum = plan.add(packed, packed);
    let total = AtomicUsize::new(0);
    let count = |bytes: &[u8]| _ = total.fetch_add(bytes.len(), Ordering::Relaxed);
    fold_constants(plan.finish(&[sum, copied, small]), &count).unwrap();
    assert_eq!(total.into_inner(), 90_000 * 8);
}

#[test]
fn constants_are_computed_placed_in_order_and_cut_from_their_sources() {
    let mut plan = Builder::new(&[]);
    let sources = [vector(&[100, 200]), vector(&[1, 2])];
    let [bias, weights] = sources.clone().map(|source| plan.constant(source));
    let x = plan.input("x", I64, &[&2.into()]);
    let doubled = plan.add(weights, weights);
    let packed = plan.add(doubled, weights);
    let product = plan.add(x, packed);
    let result = plan.add(product, bias);
    let folded = fold(plan.finish(&[result])).unwrap();

    assert_eq!(folded.steps.len(), 2);
    let address = |id: usize| Some(folded.tensors[id].constant.as_ref()?.bytes().as_ptr().addr());
    assert_eq!(address(bias.0), address(packed.0).map(|first| first + 64));
    assert_eq!([address(weights.0), address(doubled.0)], [None, None]);
    assert_ne!(address(bias.0), Some(sources[0].bytes().as_ptr().addr()));
    assert_eq!(run(&executable(folded), &[vector(&[10, 20])]).unwrap(), [vector(&[113, 226])]);
}

#[test]
fn a_tensor_that_a_run_updates_is_not_constant() {
    let mut plan = Builder::new(&[]);
    let (x, c) = (plan.input("x", I64, &[&1.into()]), plan.constant(vector(&[1])));
    let updated = plan.add(c, c);
    plan.add(x, c);
    let Some(Step::Launch(update)) = plan.0.steps.last_mut() else { unreachable!() };
    update.outputs = vec![updated];
    let result = plan.add(updated, c);
    let folded = fold(plan.finish(&[result])).unwrap();
    assert_eq!(folded.steps.len(), 3);
    assert_eq!(run(&executable(folded), &[vector(&[5])]).unwrap(), [vector(&[7])]);
}

#[test]
fn repeated_work_gives_one_constant() {
    let mut plan = Builder::new(&[]);
    let (x, c) = (plan.input("x", I64, &[&1.into()]), plan.constant(vector(&[1])));
    let (first, second) = (plan.add(c, c), plan.tensor("again", I64, &[&1.into()]));
    let again = Launch { outputs: vec![second], ..plan.0.launches()[0].clone() };
    plan.0.steps.push(Step::Launch(again));
    let partial = plan.add(x, first);
    let result = plan.add(partial, second);
    let folded = fold(plan.finish(&[result])).unwrap();
    assert_eq!(folded.tensors.iter().filter(|info| info.constant.is_some()).count(), 1);
    assert_eq!(run(&executable(folded), &[vector(&[5])]).unwrap(), [vector(&[9])]);
}

#[test]
fn a_fault_in_a_branch_waits_until_the_branch_is_taken() {
    let branch = |position| {
        let mut plan = Builder::new(&[]);
        let [table, at] = [7, position].map(|value| plan.constant(vector(&[value])));
        let row = plan.gather(table, at);
        Box::new(plan.finish(&[row]))
    };
    assert!(fold(*branch(1)).is_err());
    let mut plan = Builder::new(&[]);
    let (condition, row) = (plan.input("bad", Bool, &[]), plan.tensor("row", I64, &[&1.into()]));
    plan.call(Call::If { then: branch(1), otherwise: branch(0) }, &[condition], &[row], &[]);
    let folded = fold(plan.finish(&[row])).unwrap();
    assert_eq!(folded.launches().len(), 1);
    let executable = executable(folded);
    assert_eq!(run(&executable, &[scalar(false)]).unwrap(), [vector(&[7])]);
    assert!(failure(&executable, &[scalar(true)]).starts_with("index 1 "));
}
