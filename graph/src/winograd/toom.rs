//! The one-dimensional transforms of F(m, r), by Cook and Toom's construction: evaluate at
//! `m + r - 2` points and at infinity, multiply, and interpolate.

use std::iter;
use std::ops::RangeInclusive;
use tensor_ir::Expr;

/// For each size from the least, the positive points that keep the rounding error small, and that error.
const SIZES: [(&[f64], f64); 8] = [
    (&[1.0], 1.4),
    (&[1.0], 1.3),
    (&[0.75, 2.0], 2.0),
    (&[0.625, 1.5], 2.2),
    (&[0.875, 1.875, 0.375], 3.7),
    (&[0.5, 1.0, 2.0], 4.5),
    (&[0.875, 1.375, 0.5, 2.875], 8.4),
    (&[0.375, 0.875, 1.25, 2.5], 10.4),
];
const LEAST_SIZE: usize = 3;

/// F(`outputs`, `taps`). With one tap nothing is transformed.
#[derive(Clone, Copy)]
pub struct Toom {
    pub outputs: i64,
    pub taps: i64,
}

impl Toom {
    /// The numbers of outputs that so many `taps` can have.
    pub fn outputs(taps: i64) -> RangeInclusive<i64> {
        2..=(LEAST_SIZE + SIZES.len()) as i64 - taps
    }

    fn size(self) -> i64 {
        self.outputs + self.taps - 1
    }

    /// How many times the direct form's rounding error this one has, on random numbers.
    pub fn error(self) -> f64 {
        if self.taps == 1 { 1.0 } else { SIZES[self.size() as usize - LEAST_SIZE].1 }
    }

    /// Zero, then pairs of opposite points, whose rows share most of their sums.
    fn points(self) -> Vec<f64> {
        let (positive, _) = SIZES[self.size() as usize - LEAST_SIZE];
        let points = iter::once(0.0).chain(positive.iter().flat_map(|&point| [point, -point]));
        points.take(self.size() as usize - 1).collect()
    }

    /// The points but one. With `skipped` past the last, which stands for infinity, all of them.
    fn others(self, skipped: i64) -> impl Iterator<Item = f64> {
        (0..).zip(self.points()).filter(move |(n, _)| *n != skipped).map(|(_, point)| point)
    }

    /// What one tap of the filter contributes to element `row` of the transformed filter.
    pub fn filter(self, row: i64, tap: i64) -> f64 {
        if self.taps == 1 {
            return 1.0;
        }
        match self.points().get(row as usize) {
            Some(point) => {
                point.powi(tap as i32)
                    / self.others(row).map(|other| point - other).product::<f64>()
            }
            None => f64::from(tap == self.taps - 1),
        }
    }

    /// Element `row` of a transformed tile of inputs.
    pub fn input(self, row: i64, input: impl Fn(i64) -> Expr) -> Expr {
        if self.taps == 1 {
            return input(row);
        }
        let coefficients = self.others(row).fold(vec![1.0], times_root);
        // The even and the odd half, each scaled to end in one, are the same for opposite points.
        let halves = [0, 1].into_iter().filter_map(|parity| {
            let terms =
                (0..).zip(&coefficients).skip(parity).step_by(2).filter(|(_, c)| **c != 0.0);
            let scale = *terms.clone().last()?.1;
            Some((scale, sparse_sum(terms.map(|(n, c)| (c / scale, input(n))))))
        });
        sparse_sum(halves)
    }

    /// Output `row` of a tile, from its products.
    pub fn output(self, row: i64, product: impl Fn(i64) -> Expr) -> Expr {
        if self.taps == 1 {
            return product(row);
        }
        let infinity = self.size() - 1;
        let pairs = (0..).zip(self.points()).skip(1).step_by(2).map(|(n, point)| {
            let both = match row % 2 {
                _ if n + 1 == infinity => product(n),
                0 => product(n) + product(n + 1),
                _ => product(n) - product(n + 1),
            };
            (point.powi(row as i32), both)
        });
        let first = (row == 0).then(|| (1.0, product(0)));
        let last = (row == self.outputs - 1).then(|| (1.0, product(infinity)));
        sparse_sum(pairs.chain(first).chain(last))
    }
}

/// `polynomial * (x - root)`, with coefficients from the lowest power up.
fn times_root(polynomial: Vec<f64>, root: f64) -> Vec<f64> {
    let raised = iter::once(&0.0).chain(&polynomial);
    raised.zip(polynomial.iter().chain([&0.0])).map(|(raised, own)| raised - root * own).collect()
}

/// A weighted sum that starts from a term which needs no multiply, if there is one.
fn sparse_sum(terms: impl Iterator<Item = (f64, Expr)>) -> Expr {
    let mut terms: Vec<_> = terms.collect();
    terms.sort_by_key(|(weight, _)| *weight != 1.0);
    let (weight, first) = terms.remove(0);
    let first = if weight == 1.0 { first } else { first * weight };
    terms.into_iter().fold(first, |sum, (weight, term)| match weight {
        1.0 => sum + term,
        -1.0 => sum - term,
        _ => term.fma(weight, sum),
    })
}
