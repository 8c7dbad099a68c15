//! Holds random ONNX models, compiled for each processor, to the interpreter of unfused nodes.
//! Set `TILEWRIGHT_SEEDS` to try more of them.

mod damage;
mod generate;
mod layers;
mod movement;
mod writer;

use generate::{CONVOLUTIONAL, Generator, MIXED, Style, random};
use itertools::Itertools;
use rand::prelude::*;
use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;
use tilewright::{Model, Options, Precision, Target, Tensor};
use tilewright_tests::{catch, for_seeds, native_targets};
use writer::{Size, Value, Writer};

type Feed = Vec<(String, Tensor)>;

/// Inputs whose symbolic sizes are the most that they may be or, if `smaller`, anything up to that.
fn feed(rng: &mut StdRng, writer: &Writer, smaller: bool) -> Feed {
    let mut chosen = BTreeMap::new();
    let input = |(value, dtype): &(Value, _)| {
        let size = |size: &Size| match size.symbol.filter(|_| smaller) {
            Some(symbol) => *chosen.entry(symbol).or_insert_with(|| {
                if rng.random_bool(0.25) { 1 } else { rng.random_range(1..=size.most) }
            }),
            None => size.most,
        };
        let shape = value.shape.iter().map(size).collect_vec();
        (value.name.clone(), random(rng, *dtype, &shape, 1.0))
    };
    writer.inputs.iter().map(input).collect()
}

/// The same inputs, but with one NaN, which must reach just the results that depend on it.
fn with_nan(rng: &mut StdRng, mut feed: Feed) -> Option<Feed> {
    let first = &mut feed[0].1;
    let mut elements = first.elements::<f32>().ok()?.into_owned();
    *elements.choose_mut(rng)? = f32::NAN;
    *first = Tensor::new(first.shape(), elements).ok()?;
    Some(feed)
}

/// The same inputs, but with nothing along one of the symbolic sizes.
fn emptied(rng: &mut StdRng, writer: &Writer, mut feed: Feed) -> Option<Feed> {
    let symbol = writer.inputs[0].0.shape.iter().filter_map(|size| size.symbol).choose(rng)?;
    for ((value, dtype), (_, tensor)) in writer.inputs.iter().zip(&mut feed) {
        let size = |size: &Size| if size.symbol == Some(symbol) { 0 } else { size.most };
        *tensor = random(rng, *dtype, &value.shape.iter().map(size).collect_vec(), 1.0);
    }
    Some(feed)
}

/// The outputs for each feed.
fn run(file: &[u8], options: &Options, feeds: &[Feed]) -> Result<Vec<Tensor>, tilewright::Error> {
    let compiled = Model::from_bytes(file.to_vec())?.compile(options)?;
    let run = |feed: &Feed| {
        compiled.run(&feed.iter().map(|(name, tensor)| (&**name, tensor.view())).collect_vec())
    };
    feeds.iter().map(run).flatten_ok().collect()
}

fn compare(found: &Tensor, expected: &Tensor, tolerance: f32) -> Result<(), String> {
    if found.shape() != expected.shape() {
        return Err(format!("the shape is {:?}, not {:?}", found.shape(), expected.shape()));
    }
    let [got, want] = [found, expected].map(|tensor| tensor.elements::<f32>().unwrap());
    let finite = want.iter().filter(|x| x.is_finite());
    let allowed = tolerance * finite.fold(1.0, |most, x| x.abs().max(most));
    let agree =
        |(a, b): (&f32, &f32)| a == b || (a - b).abs() <= allowed || a.is_nan() && b.is_nan();
    match got.iter().zip(&*want).position(|pair| !agree(pair)) {
        Some(at) => Err(format!("{} for {} at {at} of {:?}", got[at], want[at], found.shape())),
        None => Ok(()),
    }
}

fn check(file: &[u8], oracle: Target, options: &Options, feeds: &[Feed]) -> Result<(), String> {
    let on = |target, precision| {
        let options = Options { target, precision, ..options.clone() };
        run(file, &options, feeds).map_err(|error| format!("{target}: {error}"))
    };
    let expected = on(oracle, Precision::F32)?;
    let tolerance = if options.precision == Precision::F32 { 2e-4 } else { 5e-3 };
    for target in native_targets().filter(|&target| target != oracle) {
        for (found, expected) in on(target, options.precision)?.iter().zip(&expected) {
            compare(found, expected, tolerance).map_err(|fault| format!("{target}: {fault}"))?;
        }
    }
    Ok(())
}

/// A model whose nodes take about `budget` multiply-adds at most, with its outputs and some inputs.
fn case(seed: u64, style: Style, budget: usize) -> (StdRng, Writer, Vec<Value>, Vec<Feed>) {
    let Generator { mut rng, writer, mut values, .. } = Generator::model(seed, style, budget);
    let mut outputs = Vec::from_iter(values.pop());
    outputs.extend(values.into_iter().filter(|_| rng.random_bool(0.15)));
    let symbolic = writer.inputs[0].0.shape.iter().any(|size| size.symbol.is_some());
    let feeds = (0..=u8::from(symbolic)).map(|n| feed(&mut rng, &writer, n > 0)).collect_vec();
    (rng, writer, outputs, feeds)
}

/// Checks a [`case`]. One that fails is saved.
fn hold(seed: u64, style: Style, budget: usize, oracle: Target) -> Result<(), String> {
    let (mut rng, writer, outputs, mut feeds) = case(seed, style, budget);
    let (file, threads) = (writer.encode(&outputs), *[1, 2, 2, 3].choose(&mut rng).unwrap());
    // What MaxPool makes of NaN depends on the order in which it meets its elements.
    let spoiled = with_nan(&mut rng, feeds[0].clone()).filter(|_| rng.random_bool(0.3));
    feeds.extend(spoiled.filter(|_| !writer.listing.contains("MaxPool")));
    // Many models have no meaning for an empty input, and say so.
    let reference = Options { target: oracle, ..Options::default() };
    let is_valid = |feed: &Feed| run(&file, &reference, std::slice::from_ref(feed)).is_ok();
    feeds.extend(emptied(&mut rng, &writer, feeds[0].clone()).filter(is_valid));
    let precision = if rng.random_bool(0.3) { Precision::I16 } else { Precision::F32 };
    let options = Options { threads: NonZeroUsize::new(threads), precision, ..Options::default() };
    catch(|| check(&file, oracle, &options, &feeds)).map_err(|fault| {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{budget}-{seed}.onnx"));
        std::fs::write(&path, file).unwrap();
        let outputs = outputs.iter().map(|value| &value.name).join(", ");
        format!(
            "{fault}\n{}, {precision} on {threads} threads\n{}outputs {outputs}",
            path.display(),
            writer.listing
        )
    })
}

#[test]
fn small_models_agree_with_the_interpreter() {
    for_seeds(80, |seed| hold(seed, MIXED, 40_000, Target::Interpreter));
}

/// A transpose whose last run is short, and a 16-bit product of what an empty input reduces to.
#[test]
fn rare_models_agree_with_the_interpreter() {
    for seed in [4911, 12662] {
        hold(seed, MIXED, 40_000, Target::Interpreter).unwrap();
    }
}

#[test]
fn convolutional_models_agree_with_the_interpreter() {
    for_seeds(12, |seed| hold(seed, CONVOLUTIONAL, 500_000, Target::Interpreter));
}

/// These are too large to interpret, but each target tiles and blocks them in its own way.
#[test]
fn large_models_agree_between_targets() {
    for_seeds(12, |seed| {
        hold(seed, [MIXED, CONVOLUTIONAL][seed as usize % 2], 100_000_000, Target::Portable)
    });
}

#[test]
#[ignore = "writes test folders, whose expected outputs `models/zoo/expect.py` then adds"]
fn write_models_for_a_peer() {
    for seed in tilewright_tests::seeds(2000) {
        let style = if seed % 8 == 0 { CONVOLUTIONAL } else { MIXED };
        let (_, writer, outputs, feeds) = case(seed, style, 400_000);
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("random/{seed}"));
        for (number, feed) in feeds.iter().enumerate() {
            let data = folder.join(format!("test_data_set_{number}"));
            std::fs::create_dir_all(&data).unwrap();
            for (position, (name, tensor)) in feed.iter().enumerate() {
                let file = frontend::write_tensor(name, tensor.view());
                std::fs::write(data.join(format!("input_{position}.pb")), file).unwrap();
            }
        }
        std::fs::write(folder.join("model.onnx"), writer.encode(&outputs)).unwrap();
    }
}
