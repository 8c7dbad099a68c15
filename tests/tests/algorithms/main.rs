//! The forms that the compiler chooses only for large tensors, on each native target.

mod cache;
mod codes;
mod layers;
mod lookups;
mod masks;
mod normalization;
mod products;
mod qdq;
mod widths;
mod winograd;

use models::Tolerance;
use rand::prelude::*;
use std::num::NonZeroUsize;
use tensor_ir::Scalar;
use tilewright::records::Choice;
use tilewright::tuning::Workload;
use tilewright::{Compiled, DType, Model, Options, Stage, Target, Tensor};

fn options(target: Target) -> Options {
    Options { target, threads: NonZeroUsize::new(3), ..Options::default() }
}

/// Options whose records take, or refuse, each algorithm of one `kind` that is on offer.
fn forcing(model: &Model, target: Target, x: &Tensor, kind: &str, is_taken: bool) -> Options {
    let mut options = options(target);
    let workload = Workload::new(model, &options, &[("x", x.view())]).unwrap();
    // One choice may put another on offer.
    for _ in 0..2 {
        let offered = workload.build(&options.records).unwrap().algorithms;
        for (key, knob) in offered.into_iter().filter(|(_, knob)| knob.name.starts_with(kind)) {
            let (schedule, settings) =
                (String::new(), [(knob.name.clone(), is_taken.into())].into());
            let choice = Choice { schedule, settings, seconds: 1.0, default_seconds: 2.0 };
            options.records.overrule(key, &knob.name, Some(choice));
        }
    }
    options
}

fn compile(model: &Model, target: Target) -> Compiled {
    model.compile(&options(target)).unwrap()
}

fn listing(model: &Model, target: Target, stage: Stage) -> String {
    model.inspect(&options(target), stage).unwrap()
}

/// Floats between -1 and 1, or any values of an integer type.
fn random(rng: &mut StdRng, dtype: DType, shape: &[usize]) -> Tensor {
    let element = |_| match dtype {
        DType::F32 => Scalar::from(rng.random_range(-1f32..1.0)),
        _ => {
            let (least, most) = dtype.integer_range();
            Scalar::from(rng.random_range(least..=most) as i32)
        }
    };
    Tensor::from_scalars(dtype, shape, (0..shape.iter().product()).map(element)).unwrap()
}

fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.scalars().map(Scalar::to_f64).collect()
}

fn rounded(shape: &[usize], values: impl Iterator<Item = f64>) -> Tensor {
    Tensor::new(shape, values.map(|value| value as f32).collect()).unwrap()
}

fn run(compiled: &Compiled, x: &Tensor) -> Tensor {
    compiled.run(&[("x", x.view())]).unwrap().remove(0)
}

fn assert_close(got: &Tensor, want: &Tensor, context: &str) {
    Tolerance::default().check("y", got, want).unwrap_or_else(|error| panic!("{context}: {error}"));
}
