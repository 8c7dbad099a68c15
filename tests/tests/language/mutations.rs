//! Damaged text gives an error or a kernel, never a panic. A kernel then stays in range, which the
//! interpreter asserts, and on integers its machine code gives the same results.

use super::*;
use models::{Feed, Sizes};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use std::cell::Cell;
use tensor_ir::Kernel;
use tilewright_tests::{catch, for_seeds};

/// More would keep the interpreter too long.
const MOST_ITERATIONS: i64 = 20_000;

const NUMBERS: [&str; 10] =
    ["0", "1", "2", "7", "-1", "257", "2147483648", "9223372036854775806", "0.5", "1e39"];
const STRAYS: [&str; 8] = ["\n", "é", "\u{feff}", "\0", "{", "]", "\t", "界"];

fn class(c: char) -> u32 {
    if c.is_alphanumeric() || c == '_' { 0 } else { c.into() }
}

/// Words and single symbols, with no comments.
fn pieces(text: &str) -> Vec<String> {
    let code = text.lines().map(|line| line.split('#').next().unwrap()).join("\n");
    code.chars().chunk_by(|&c| class(c)).into_iter().map(|(_, piece)| piece.collect()).collect()
}

fn mutate(pieces: &mut Vec<String>, rng: &mut StdRng) {
    let kind = |piece: &str| piece.chars().next().map(|c| (c.is_numeric(), class(c) == 0));
    let solid = pieces.iter().positions(|piece| !piece.trim().is_empty()).collect_vec();
    let at = *solid.choose(rng).unwrap();
    let alike = solid.iter().filter(|&&n| kind(&pieces[n]) == kind(&pieces[at])).collect_vec();
    let other = pieces[**alike.choose(rng).unwrap()].clone();
    let is_number = pieces[at].starts_with(char::is_numeric);
    match rng.random_range(0..10) {
        0 => drop(pieces.remove(at)),
        1 => pieces.insert(at, STRAYS.choose(rng).unwrap().to_string()),
        2 | 3 => pieces[at] += [" + 1", " - 1", " * 2", " / 2", " % 3"].choose(rng).unwrap(),
        4..8 if is_number => pieces[at] = NUMBERS.choose(rng).unwrap().to_string(),
        _ => pieces[at] = other,
    }
}

fn elaborated(text: &str) -> Kernel {
    let source = language::Source::parse(text, None).unwrap();
    source.elaborate(&Default::default()).unwrap().kernel().clone()
}

fn is_small(Kernel { buffers, stages, .. }: &Kernel, sizes: &Sizes) -> bool {
    let axes = stages.iter().flat_map(|stage| stage.all_axes()).map(|axis| axis.extent().clone());
    let work =
        stages.iter().map(|it| it.iterations()).chain(buffers.iter().map(|it| it.elements()));
    work.chain(axes).all(|it| it.evaluate(&|var| sizes[var.name()] as i64) <= MOST_ITERATIONS)
}

/// Damage makes floats overflow their casts, and what that gives is up to the target.
fn is_exact(kernel: &Kernel) -> bool {
    let mut nodes = kernel.stages.iter().flat_map(|stage| stage.exprs()).flat_map(|it| it.nodes());
    nodes.all(|node| !node.dtype().is_float())
}

/// Whether the text was fit to run.
fn try_out(text: &str, rng: &mut StdRng) -> Result<bool, String> {
    let Ok(model) = Model::from_text(text) else { return Ok(false) };
    let size = |name| (name, *[0, 1, 3, 5, 18].choose(rng).unwrap());
    let (kernel, sizes) = (elaborated(text), model.sizes().into_iter().map(size).collect());
    let feed = is_small(&kernel, &sizes).then(|| Feed::seeded(&model.inputs_for(&sizes), &sizes));
    let (Some(Ok(feed)), Ok(compiled)) = (feed, model.compile(&Options::default())) else {
        return Ok(false);
    };
    let inputs = feed.iter().map(|(name, value)| (&**name, value.clone())).collect_vec();
    let is_filled = |output: &Tensor| !output.bytes().is_empty();
    match (compiled.run(&feed.views()), run_on(Target::Interpreter, &model, &inputs)) {
        // A launch with an empty output is skipped, which for the interpreter is all of the stages.
        (Err(error), Ok(outputs)) if is_exact(&kernel) && outputs.iter().all(is_filled) => {
            Err(format!("at {sizes:?}: {error}"))
        }
        (Ok(found), Ok(expected)) if is_exact(&kernel) && found != expected => {
            Err(format!("at {sizes:?}, the results differ"))
        }
        _ => Ok(true),
    }
}

#[test]
fn mutated_text_never_panics() {
    let simd = example("simd.tw");
    let written =
        ["blur.tw", "histogram.tw", "matmul.tw", "matmul_crossed.tw"].map(example).into_iter();
    let pyramid = example("laplacian.tw").replace("levels = 8", "levels = 2");
    let texts = written
        .chain(documented())
        .chain(simd.split("\nkernel ").skip(1).map(|it| format!("kernel {it}")));
    let corpus = texts.chain([pyramid]).map(|text| pieces(&text)).collect_vec();
    let [ran, tried] = [Cell::new(0), Cell::new(0)];
    for_seeds(1500, |seed| {
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut pieces = corpus.choose(rng).unwrap().clone();
        (0..rng.random_range(1..3)).for_each(|_| mutate(&mut pieces, rng));
        let text = pieces.concat();
        let has_run =
            catch(|| try_out(&text, rng)).map_err(|report| format!("{report}\n{text}"))?;
        ran.update(|count| count + u32::from(has_run));
        tried.update(|count| count + 1);
        Ok(())
    });
    assert!(ran.get() >= tried.get() / 20, "only {ran:?} of {tried:?} were fit to run");
}
