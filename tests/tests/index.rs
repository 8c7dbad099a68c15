//! Holds the index algebra to brute force: simplification keeps every value, and whatever is proved
//! or bounded is true at every point.

use itertools::Itertools;
use rand::prelude::*;
use tensor_ir::{Index, Var};
use tilewright_tests::for_seeds;

/// Variables of each kind, and every way to give them values, with sizes kept small.
struct Space {
    vars: Vec<Var>,
    points: Vec<Vec<i64>>,
}

/// An index, and its value at each point as plain integers give it.
struct Sample {
    index: Index,
    values: Vec<i64>,
}

impl Space {
    fn new(rng: &mut StdRng) -> Self {
        let n = Var::size("n", 3);
        let i = Var::below("i", rng.random_range(1..7));
        let j = Var::below("j", Index::from(&n) + rng.random_range(0..2));
        let tail = (Index::from(11) - Index::from(&i) * 2).lesser(4);
        let k = Var::between("k", rng.random_range(0..2), tail);
        let least = Index::from(&k).numeric_range().0;
        let mut space = Self { vars: vec![n, i, j, k, Var::signed("z")], points: vec![vec![]] };
        for (var, least) in space.vars.iter().zip([0, 0, 0, least, -1]) {
            let extend = |point: &Vec<i64>| {
                let end = var.end().map_or(4 + 2 * least, |end| space.at(end, point));
                (least..end).map(|value| [&point[..], &[value]].concat()).collect_vec()
            };
            space.points = space.points.iter().flat_map(extend).collect();
        }
        space
    }

    fn at(&self, index: &Index, point: &[i64]) -> i64 {
        index.evaluate(&|var| point[self.vars.iter().position(|other| other == var).unwrap()])
    }

    fn values(&self, index: &Index) -> Vec<i64> {
        self.points.iter().map(|point| self.at(index, point)).collect()
    }

    fn known(&self, index: Index) -> Sample {
        Sample { values: self.values(&index), index }
    }

    /// A constant or a multiple of a size, which is positive at every point.
    fn divisor(&self, rng: &mut StdRng) -> Index {
        let constant = *[1, 2, 2, 3, 4, 6, 8, 12].choose(rng).unwrap();
        let size = self.vars[2].extent();
        [constant.into(), constant.into(), size.clone(), size * constant]
            .choose(rng)
            .unwrap()
            .clone()
    }

    fn sample(&self, rng: &mut StdRng, depth: u32) -> Sample {
        if depth == 0 || rng.random_bool(0.1) {
            return self.known(match rng.random_range(0..4) {
                0 => rng.random_range(-6..10).into(),
                _ => self.vars.choose(rng).unwrap().into(),
            });
        }
        let (a, mut b) = (self.sample(rng, depth - 1), self.sample(rng, depth - 1));
        let op = rng.random_range(0..12);
        if op >= 6 {
            b = self.known(self.divisor(rng));
        }
        let (x, y) = (&a.index, &b.index);
        let (index, plain): (_, fn(i64, i64) -> i64) = match op {
            0 | 1 => (x + y, |x, y| x + y),
            2 => (x - y, |x, y| x - y),
            3 => (x.lesser(y), i64::min),
            4 => (x.greater(y), i64::max),
            5..8 => (x * y, |x, y| x * y),
            8 | 9 => (x / y, i64::div_euclid),
            10 => (x % y, i64::rem_euclid),
            _ => (x.div_ceil(y), |x, y| -(-x).div_euclid(y)),
        };
        Sample { index, values: a.values.iter().zip(b.values).map(|(&x, y)| plain(x, y)).collect() }
    }
}

fn for_samples(property: impl Fn(&Space, &Sample, &mut StdRng) -> bool) {
    for_seeds(1500, |seed| {
        let rng = &mut StdRng::seed_from_u64(seed);
        let (space, depth) = (Space::new(rng), rng.random_range(1..5));
        let sample = space.sample(rng, depth);
        let declarations = || space.vars[1..4].iter().map(Var::declaration).join(", ");
        let holds = property(&space, &sample, rng);
        holds.then_some(()).ok_or_else(|| format!("{} for {}", sample.index, declarations()))
    });
}

#[test]
fn simplification_keeps_every_value() {
    for_samples(|space, Sample { index, values }, _| {
        space.values(index) == *values && space.values(&index.recombined()) == *values
    });
}

#[test]
fn nothing_false_is_proved() {
    for_samples(|_, Sample { index, values }, _| {
        let (least, most) = (*values.iter().min().unwrap(), *values.iter().max().unwrap());
        let range = index.numeric_range();
        let overstated = Index::from(least).is_below(index) || index.is_below(&most.into());
        range.0 <= least && most <= range.1 && !overstated
    });
}

#[test]
fn no_false_order_is_proved() {
    for_samples(|space, sample, rng| {
        let other = space.sample(rng, 2);
        let gap = other.values.iter().zip(&sample.values).map(|(b, a)| b - a).min().unwrap();
        !(&sample.index + gap).is_below(&other.index)
    });
}

#[test]
fn bounds_enclose_every_value() {
    for_samples(|space, Sample { index, values }, rng| {
        let free = space.vars[1..4].choose(rng).unwrap();
        let span = |var: &Var| (var == free).then(|| [0.into(), var.extent() - 1]);
        index.bounds(&span).is_none_or(|[low, high]| {
            let mut points = itertools::izip!(space.values(&low), values, space.values(&high));
            points.all(|(low, value, high)| (low..=high).contains(value))
        })
    });
}

#[test]
fn substitution_and_strides_agree_with_evaluation() {
    for_samples(|space, Sample { index, values }, _| {
        let (i, z) = (&space.vars[1], &space.vars[4]);
        let (moved, stride) = (index.with(z, &(Index::from(i) - z)), index.stride(z));
        space.points.iter().zip(values).all(|(point, value)| {
            let with = |z: i64| space.at(index, &[&point[..4], &[z]].concat());
            space.at(&moved, point) == with(point[1] - point[4])
                && stride.iter().all(|stride| with(point[4] + 1) - value == space.at(stride, point))
        })
    });
}

#[test]
fn a_chain_of_reshapes_is_a_plain_address() {
    let n = Index::from(&Var::size("n", 8));
    let shapes =
        [[n.clone(), 6.into(), 4.into()], [&n * 2, 3.into(), 4.into()], [4.into(), n, 6.into()]];
    for (from, to) in shapes.iter().cartesian_product(&shapes) {
        let index = from.iter().map(|size| Index::from(&Var::below("i", size))).collect_vec();
        let address = Index::flatten(&index, from);
        assert_eq!(Index::flatten(&address.unflatten(to), to), address, "{from:?} as {to:?}");
    }
}
