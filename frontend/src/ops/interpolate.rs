//! Reading a tensor between its elements. Each axis has its own small tables of neighbours and
//! weights, so the work per element is only lookups and multiplications.

use super::prelude::*;

/// The most terms of a weighted sum that are written out, rather than left to a reduction.
const UNROLLED: i64 = 16;

/// The type in which elements of `dtype` are interpolated.
pub fn precision(dtype: DType) -> DType {
    if dtype == DType::F64 { dtype } else { DType::F32 }
}

/// An index as a number of type `dtype`.
pub fn number(dtype: DType, index: impl Into<Index>) -> Expr {
    Expr::index(index).cast(dtype)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Filter {
    /// The one element at a coordinate that is already whole.
    Nearest,
    Linear,
    /// Keys's cubic, with its slope at a distance of one.
    Cubic(f64),
}

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Self::Nearest => 0.0,
            Self::Linear => 1.0,
            Self::Cubic(_) => 2.0,
        }
    }

    fn weight(self, distance: &Expr) -> Expr {
        let (x, one) = (distance.abs(), distance.like(1.0));
        match self {
            Self::Nearest => one,
            Self::Linear => (one - x).max(0.0),
            Self::Cubic(a) => {
                let near = (&x * (a + 2.0) - (a + 3.0)) * &x * &x + one;
                let far = (&x - 1.0) * (&x - 2.0) * (&x - 2.0) * a;
                x.ge(2.0).select(&x.like(0.0), x.le(1.0).select(&near, far))
            }
        }
    }
}

/// What lies beyond the ends of an axis.
#[derive(Clone, Copy, PartialEq)]
pub enum Beyond {
    Zeros,
    Edge,
    /// Its image in mirrors that stand this far outside the centres of the end elements.
    Mirror(f64),
}

/// How one axis of a tensor is read.
pub struct Sampler<'a> {
    pub size: &'a Index,
    pub filter: Filter,
    /// Below one, the filter is widened by its reciprocal, against aliasing.
    pub bandwidth: f64,
    pub beyond: Beyond,
}

/// The neighbours of some points and their weights, each with the shape `[taps, points..]`.
pub struct Neighbours {
    size: Index,
    sources: Value,
    weights: Value,
    /// Whether a weight of zero must hide an element that is not finite.
    hides: bool,
}

impl Sampler<'_> {
    pub fn taps(&self, g: &mut Builder, coordinates: &Value) -> Result<Neighbours> {
        let (dtype, reach) = (coordinates.dtype(), (self.filter.radius() / self.bandwidth).ceil());
        let count = Index::from((2.0 * reach).max(1.0) as i64);
        let shape = [&[count], coordinates.shape()].concat();
        sizes::check_limits(&shape)?;
        let last = number(dtype, self.size - 1);
        let neighbour = |i: &[Index]| {
            coordinates.at(&i[1..]).floor() + (number(dtype, &i[0]) - (reach - 1.0).max(0.0))
        };
        let sources = g.compute(DType::I32, &shape, |i| {
            let source = match self.beyond {
                Beyond::Mirror(margin) => mirrored(&neighbour(i), &last, margin),
                Beyond::Zeros | Beyond::Edge => neighbour(i),
            };
            source.larger(0.0).smaller(&last)
        });
        let hides = self.beyond == Beyond::Zeros;
        let weights = g.compute(dtype, &shape, |i| {
            let source = neighbour(i);
            let weight =
                self.filter.weight(&((&source - coordinates.at(&i[1..])) * self.bandwidth));
            if hides { (source.ge(0.0) & source.le(&last)).select(&weight, 0.0) } else { weight }
        });
        Ok(Neighbours { size: self.size.clone(), sources, weights, hides })
    }
}

fn mirrored(x: &Expr, last: &Expr, margin: f64) -> Expr {
    let span = last + 2.0 * margin;
    let (period, along) = (&span * 2.0, x + margin);
    let phase = &along - (&along / &period).floor() * period;
    &span - (phase - &span).abs() - margin
}

impl Neighbours {
    pub fn count(&self) -> &Index {
        &self.weights.shape()[0]
    }

    /// Multiplies the weights of each point by its `factor`.
    pub fn scaled(self, g: &mut Builder, factor: impl FnOnce(&[Index]) -> Expr) -> Self {
        let old = &self.weights;
        let weights = g.compute(old.dtype(), old.shape(), |i| old.at(i) * factor(&i[1..]));
        Self { weights, ..self }
    }

    /// Makes the weights of each point add up to one.
    pub fn normalized(self, g: &mut Builder) -> Self {
        let sums = g.reduce(Binary::Add, &self.weights, &[0], |weight| weight);
        self.scaled(g, |point| sums.at(&[&[0.into()], point].concat()).reciprocal())
    }

    /// `element` at one neighbour of a point.
    pub fn read(&self, tap: &Index, point: &[Index], element: impl FnOnce(Index) -> Expr) -> Expr {
        self.sources.at(&[std::slice::from_ref(tap), point].concat()).lookup(&self.size, element)
    }

    /// As [`Self::read`], times that neighbour's weight.
    pub fn term(&self, tap: &Index, point: &[Index], element: impl FnOnce(Index) -> Expr) -> Expr {
        let weight = self.weights.at(&[std::slice::from_ref(tap), point].concat());
        let term = self.read(tap, point, element).cast(weight.dtype()) * &weight;
        if self.hides { weight.equals(0.0).select(&weight, term) } else { term }
    }
}

/// The value of `element`, which takes an index along each of `axes`, at one point.
pub fn interpolated(
    axes: &[Neighbours],
    point: &[Index],
    element: impl Fn(&[Index]) -> Expr,
) -> Expr {
    let counts = axes.iter().map(|axis| axis.count().clone()).collect_vec();
    let term = |taps: &[Index]| weighted(axes, taps, point, Vec::new(), &element);
    match counts.iter().product::<Index>().as_constant() {
        Some(count @ ..=UNROLLED) => (0..count)
            .map(|position| term(&Index::from(position).unflatten(&counts)))
            .reduce(|sum, term| sum + term)
            .expect("every axis has a tap"),
        _ => Expr::sum(&counts, term),
    }
}

fn weighted(
    axes: &[Neighbours],
    taps: &[Index],
    point: &[Index],
    mut chosen: Vec<Index>,
    element: &dyn Fn(&[Index]) -> Expr,
) -> Expr {
    let Some(axis) = axes.get(chosen.len()) else { return element(&chosen) };
    axis.term(&taps[chosen.len()], point, |source| {
        chosen.push(source);
        weighted(axes, taps, point, chosen, element)
    })
}
