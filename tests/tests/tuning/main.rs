//! Records, and the tuner that writes them. Nothing here depends on how fast a good schedule is.

mod applying;
mod damage;
mod format;
mod searching;

use std::num::NonZeroUsize;
use tilewright::records::{Choice, Key};
use tilewright::tuning::{Build, Workload};
use tilewright::{Model, Options, Records, Stage, Tensor};
use tilewright_tests::fixtures::{filled, floats, model, node};

const DEPTH: usize = 40;
const COLUMNS: usize = 72;

fn options(records: &Records) -> Options {
    Options { threads: NonZeroUsize::new(2), records: records.clone(), ..Options::default() }
}

/// Any number of rows times constant weights. All sums are exact, in any order.
fn product() -> Model {
    let weights = filled(&[DEPTH, COLUMNS], |n| n % 7);
    model(&[floats("x", &["rows", "40"])], &[("w", weights)], &[node("MatMul", &["x", "w"], "y")])
}

fn rows(count: usize) -> Tensor {
    filled(&[count, DEPTH], |n| n % 5)
}

fn build(model: &Model, options: &Options, x: &Tensor) -> Build {
    Workload::new(model, options, &[("x", x.view())]).unwrap().build(&options.records).unwrap()
}

/// The key of the product's kernel at this many rows.
fn key(count: usize) -> Key {
    build(&product(), &options(&Records::default()), &rows(count)).kernels[0].key.clone()
}

fn choice(schedule: &str) -> Option<Choice> {
    let schedule = schedule.replace("; ", "\n");
    Some(Choice { schedule, settings: Default::default(), seconds: 1.0, default_seconds: 2.0 })
}

fn records(entries: &[(Key, &str)]) -> Records {
    let mut records = Records::default();
    for (key, schedule) in entries {
        records.overrule(key.clone(), "the product", choice(schedule));
    }
    records
}

fn listing(options: &Options, stage: Stage) -> String {
    product().inspect(options, stage).unwrap()
}

#[track_caller]
fn assert_computes_the_product(options: &Options, counts: &[usize]) {
    let compiled = product().compile(options).unwrap();
    for &count in counts {
        let term =
            |n: usize, k: usize| (n / COLUMNS * DEPTH + k) % 5 * ((k * COLUMNS + n % COLUMNS) % 7);
        let want = filled(&[count, COLUMNS], |n| (0..DEPTH).map(|k| term(n, k)).sum());
        assert_eq!(compiled.run(&[("x", rows(count).view())]).unwrap(), [want], "{count} rows");
    }
}
