//! Chooses a convolution's transforms by an estimate of the cycles that they take.

use super::convolution::{Convolution, Window};
use super::toom::Toom;
use super::transform::Transform;
use crate::Goal;
use itertools::Itertools;
use std::iter;
use tensor_ir::{Index, Machine};

/// A form's rounding error may be so many times the direct one's. Each time beyond the usual must save
/// this share of the cycles, since some models amplify the error a hundredfold.
const USUAL_ERROR: f64 = 5.0;
const MOST_ERROR: f64 = 11.0;
const ERROR_PRICE: f64 = 0.03;

/// How many of the best forms the tuner may try.
const MOST_OFFERED: usize = 3;

/// The most elements in a tile. The weights grow with it.
const MOST_POINTS: i64 = 96;

/// The most along one window. Their transform is unrolled.
const MOST_SIZE: i64 = 16;

/// The bytes of weights that one core gets from memory in a cycle.
const BYTES_PER_CYCLE: f64 = 9.0;

/// The multiply-adds of vectors that start in a cycle.
const MULTIPLIES_PER_CYCLE: f64 = 2.0;

/// The same for dot products of words, where each needs an addition of its own.
const DOT_PRODUCTS_PER_CYCLE: f64 = 1.2;

/// The cycles for which one vector of a tile is gathered or put back, and again for each transform.
const CYCLES_PER_PASS: f64 = 2.5;

/// The share of multiplying or fetching, whichever is shorter, that the other does not hide.
const UNHIDDEN: f64 = 0.3;

/// The best transform for each window, if they take less than `share` of the direct form's time.
pub fn best_transforms(
    convolution: &Convolution,
    Goal { machine, knobs, .. }: Goal,
    share: f64,
) -> Option<Vec<Transform>> {
    let windows = convolution.windows.iter();
    let direct = windows.clone().map(|window| window.transform(1)).collect_vec();
    let fits = |form: &Vec<Transform>| points(form) <= MOST_POINTS && error(form) <= MOST_ERROR;
    let fitting = windows.map(|window| options(convolution, window)).multi_cartesian_product();
    let mut forms = iter::once(direct).chain(fitting.filter(fits)).collect_vec();
    let cost = |n: usize| {
        let factor = if n == 0 {
            share
        } else {
            1.0 + ERROR_PRICE * (error(&forms[n]) - USUAL_ERROR).max(0.0)
        };
        cycles(convolution, &forms[n], machine) * factor
    };
    let ranked =
        (0..forms.len()).map(|n| (n as i64, cost(n))).sorted_by(|a, b| a.1.total_cmp(&b.1));
    let best = ranked.map(|(n, _)| n).take(MOST_OFFERED).collect_vec();
    let chosen = knobs.choose(convolution, best[0], best.iter().copied().chain([0]));
    (chosen > 0).then(|| forms.swap_remove(chosen as usize))
}

/// The transforms that a window may have.
fn options(convolution: &Convolution, window: &Window) -> Vec<Transform> {
    // Only one size of transform has coefficients that doubling makes whole.
    let suits =
        |it: &Transform| if convolution.is_exact { it.size() == 4 } else { it.size() <= MOST_SIZE };
    let outputs = Toom::outputs(window.transform(1).phase(0).taps);
    outputs.map(|outputs| window.transform(outputs)).filter(suits).collect()
}

fn error(transforms: &[Transform]) -> f64 {
    transforms.iter().map(|transform| transform.phase(0).error()).product()
}

/// The elements in a tile.
fn points(transforms: &[Transform]) -> i64 {
    transforms.iter().map(|transform| transform.size()).product()
}

fn cycles(convolution: &Convolution, transforms: &[Transform], machine: &Machine) -> f64 {
    let (channel, column) = (&convolution.depth(), convolution.column.extent());
    let count = |extent: &Index| extent.estimate() as f64;
    let vectors = |extent: &Index| extent.div_ceil(machine.lanes() as i64).estimate() as f64;
    let tiles: Index = convolution.grid(transforms).iter().product();
    let (tiles, points) = (tiles.estimate() as f64, points(transforms) as f64);

    let rate = if convolution.is_exact { DOT_PRODUCTS_PER_CYCLE } else { MULTIPLIES_PER_CYCLE };
    let multiplying = tiles * points * count(channel) * vectors(column) / rate;
    // Threads cannot share out the weights of only a few columns.
    let readers = if vectors(column) <= 2.0 { machine.threads.min(2) as f64 } else { 1.0 };
    let fetching = readers * points * count(channel) * count(column) * 4.0 / BYTES_PER_CYCLE;
    let per_vector = match transforms.iter().filter(|transform| transform.outputs > 1).count() {
        0 => 0.0,
        passes => CYCLES_PER_PASS * (1 + passes) as f64,
    };
    let transforming = tiles * points * (vectors(channel) + vectors(column)) * per_vector;
    multiplying.max(fetching) + UNHIDDEN * multiplying.min(fetching) + transforming
}
