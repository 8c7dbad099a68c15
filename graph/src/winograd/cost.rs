//! Chooses a convolution's transforms by an estimate of the cycles that they take.

use super::convolution::{Convolution, Window};
use super::transform::Transform;
use crate::Goal;
use itertools::Itertools;
use std::iter;
use tensor_ir::{Index, Machine};

/// The most elements in a tile. Rounding errors and the weights both grow with it.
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
    let fitting = windows.map(|window| options(convolution, window)).multi_cartesian_product();
    let fitting = fitting.filter(|transforms| points(transforms) <= MOST_POINTS);
    let mut forms = iter::once(direct).chain(fitting).collect_vec();
    let cost = |(n, form): (usize, &Vec<_>)| {
        cycles(convolution, form, machine) * if n == 0 { share } else { 1.0 }
    };
    let best = forms.iter().enumerate().map(cost).position_min_by(f64::total_cmp)?;
    let chosen = knobs.choose(convolution, best as i64, 0..forms.len() as i64);
    (chosen > 0).then(|| forms.swap_remove(chosen as usize))
}

/// The transforms that a window may have.
fn options(convolution: &Convolution, window: &Window) -> Vec<Transform> {
    // Those of the longest phase. Even ones have the cheapest transforms for their size.
    let sizes: &[i64] = match (convolution.windows.len(), window.stride) {
        // Only the smallest transforms have whole coefficients.
        _ if convolution.is_exact => &[4],
        (1, _) => &[4, 6, 8],
        (_, 1) => &[4, 6],
        _ => &[3, 4, 5],
    };
    let taps = window.transform(1).phase(0).taps;
    let outputs = sizes.iter().map(|size| size + 1 - taps).filter(|&outputs| outputs > 1);
    outputs.map(|outputs| window.transform(outputs)).filter(|it| it.size() <= MOST_SIZE).collect()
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
