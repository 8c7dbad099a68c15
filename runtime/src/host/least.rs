//! The positions of each row's least keys.

use tensor_ir::{DType, Element, Tensor, View};

/// How many candidates beyond twice the count are gathered between two selections.
const SLACK: usize = 16;

/// How many keys are ruled out at once.
const RUN: usize = 32;

pub fn run(keys: View, count: View) -> Result<Vec<Tensor>, String> {
    let count = count.scalar(0).to_i128() as usize;
    let mut shape = keys.shape().to_vec();
    let length = shape.pop().expect("the keys have an axis");
    shape.push(count);
    let mut positions = super::with_capacity(shape.iter().product())?;
    match keys.dtype() {
        _ if count == 0 => {}
        DType::I32 => select::<i32>(&super::elements(keys)?, length, count, &mut positions),
        _ => select::<i64>(&super::elements(keys)?, length, count, &mut positions),
    }
    Ok(vec![super::tensor(&shape, positions)?])
}

/// Takes linear time: a key is a candidate only if it beats the worst that the last selection kept.
fn select<T: Element + Ord>(keys: &[T], length: usize, count: usize, positions: &mut Vec<i64>) {
    let mut candidates = Vec::new();
    for row in keys.chunks_exact(length) {
        let mut bound = None;
        for (run, first) in row.chunks(RUN).zip((0..).step_by(RUN)) {
            // With no branch for each key, this test is vectorised.
            if bound.is_some_and(|bound| !run.iter().fold(false, |any, &key| any | (key < bound))) {
                continue;
            }
            let numbered = run.iter().copied().zip(first..);
            candidates.extend(numbered.filter(|&(key, _)| bound.is_none_or(|bound| key < bound)));
            if candidates.len() >= 2 * count + SLACK {
                bound = Some(candidates.select_nth_unstable(count - 1).1.0);
                candidates.truncate(count);
            }
        }
        candidates.sort_unstable();
        positions.extend(candidates.drain(..).take(count).map(|(_, position)| position));
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    #[test]
    fn selection_agrees_with_a_stable_sort() {
        let keys = (0..1000).map(|n| n * 7919 % 101).collect_vec();
        for count in [1, 3, 40, 500] {
            let mut positions = Vec::new();
            super::select::<i32>(&keys, 500, count, &mut positions);
            let least = |row: &[i32]| (0..500).sorted_by_key(|&n| row[n as usize]).take(count);
            assert_eq!(positions, keys.chunks(500).flat_map(least).collect_vec());
        }
    }
}
