//! A model under load. There is one test, since it looks at the whole process.

#![cfg(target_os = "linux")]

use std::num::NonZeroUsize;
use std::{fs, thread};
use tilewright::{Compiled, Model, Options, Tensor};
use tilewright_tests::fixtures::*;

/// A convolution, then a softmax and a product along any width.
fn network() -> Model {
    let weights = [("w", filled(&[32, 32, 3, 3], |n| n % 3))];
    let nodes = [
        with_ints(node("Conv", &["x", "w"], "features"), "pads", &[1; 4]),
        node("Softmax", &["features"], "shares"),
        with_ints(node("Transpose", &["x"], "turned"), "perm", &[0, 1, 3, 2]),
        node("MatMul", &["shares", "turned"], "y"),
    ];
    model(&[floats("x", &["1", "32", "12", "width"])], &weights, &nodes)
}

fn run(compiled: &Compiled, width: usize) -> Vec<Tensor> {
    compiled.run(&[("x", filled(&[1, 32, 12, width], |n| n % 11).view())]).unwrap()
}

/// The process's mappings of code, and its open files.
fn holdings() -> [usize; 2] {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    [maps.matches(" r-xp ").count(), fs::read_dir("/proc/self/fd").unwrap().count()]
}

#[test]
fn threads_get_the_same_bits_and_dropped_models_leave_nothing() {
    let options = Options { threads: NonZeroUsize::new(3), ..Options::default() };
    let before = holdings();
    for _ in 0..3 {
        let compiled = network().compile(&options).unwrap();
        let alone: Vec<_> = (1..40).map(|width| (width, run(&compiled, width))).collect();
        thread::scope(|scope| {
            for first in 0..8 {
                let cases = alone.iter().cycle().skip(5 * first).take(60);
                scope.spawn(|| cases.for_each(|(width, y)| assert!(run(&compiled, *width) == *y)));
            }
        });
    }
    assert_eq!(holdings(), before);
}
