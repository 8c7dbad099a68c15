//! Greedy non-maximum suppression.

use itertools::Itertools;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use tensor_ir::{Tensor, View};

struct Rectangle {
    low: [f32; 2],
    high: [f32; 2],
    area: f32,
}

impl Rectangle {
    fn new(&[a, b, c, d]: &[f32; 4], centred: bool) -> Self {
        let (low, high) = match centred {
            true => ([a - c / 2.0, b - d / 2.0], [a + c / 2.0, b + d / 2.0]),
            false => ([a.min(c), b.min(d)], [a.max(c), b.max(d)]),
        };
        Self { low, high, area: (high[0] - low[0]) * (high[1] - low[1]) }
    }

    /// Whether the intersection over the union is above `limit`.
    fn overlaps(&self, other: &Self, limit: f32) -> bool {
        let side = |n: usize| self.high[n].min(other.high[n]) - self.low[n].max(other.low[n]);
        let shared = side(0).max(0.0) * side(1).max(0.0);
        shared > 0.0 && shared / (self.area + other.area - shared) > limit
    }
}

pub fn run(inputs: &[View], centred: bool) -> Result<Vec<Tensor>, String> {
    let (classes, count) = (inputs[1].shape()[1], inputs[1].shape()[2]);
    let (boxes, scores) = (super::elements::<f32>(inputs[0])?, super::elements::<f32>(inputs[1])?);
    let most = inputs[2].scalar(0).to_i128().max(0) as usize;
    let overlap = inputs[3].scalar(0).to_f64() as f32;
    let least_score = inputs.get(4).map(|least| least.scalar(0).to_f64() as f32);
    if !(0.0..=1.0).contains(&overlap) {
        return Err(format!("the overlap threshold is {overlap}, but must be from 0 to 1"));
    }
    let boxes = boxes.as_chunks().0.iter().map(|b| Rectangle::new(b, centred)).collect_vec();
    let mut selected = Vec::new();
    for (row, scores) in scores.chunks_exact(count.max(1)).enumerate() {
        let (batch, class) = (row / classes, row % classes);
        let boxes = &boxes[batch * count..][..count];
        let mut kept = Vec::<&Rectangle>::new();
        for position in best_first(scores, least_score) {
            if kept.len() == most {
                break;
            }
            if !kept.iter().any(|other| other.overlaps(&boxes[position], overlap)) {
                kept.push(&boxes[position]);
                selected.extend([batch, class, position].map(|n| n as i64));
            }
        }
    }
    Ok(vec![super::tensor(&[selected.len() / 3, 3], selected)?])
}

/// The positions of the scores above `least`, from a heap because few are usually asked for.
fn best_first(scores: &[f32], least: Option<f32>) -> impl Iterator<Item = usize> {
    let rank = |score: f32| match score.to_bits().cast_signed() {
        negative @ ..0 => i32::MIN - negative,
        positive => positive,
    };
    let eligible = scores.iter().positions(|&score| least.is_none_or(|least| score > least));
    let mut heap: BinaryHeap<_> = eligible.map(|n| (rank(scores[n]), Reverse(n))).collect();
    std::iter::from_fn(move || heap.pop().map(|(_, Reverse(position))| position))
}
