//! The elementary functions, as branch-free arithmetic on floats and integers of one width.
//!
//! Each is good to a few units in the last place, and follows C at zero, infinity and NaN. There
//! are two limits: `exp` and `pow` give zero for results below 1.5 times the least normal number,
//! since subnormal arithmetic is very slow; and `sin` and `cos` of an `f64` need it to tell quarter
//! turns apart (see [`sine`]).

use super::coefficients as table;
use crate::{DType, Expr};
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_PI_2, LN_2, LOG2_E, TAU};

/// A polynomial for each precision. Its constant term is exactly one.
pub(super) struct Series {
    pub single: &'static [f64],
    pub double: &'static [f64],
}

/// An odd `f32` function as `x above(x^2) / below(x^2)`, which is exactly one at `limit`.
pub(super) struct Sigmoid {
    pub limit: f64,
    pub above: &'static [f64],
    pub below: &'static [f64],
}

/// What the algorithms need to know of a float type.
struct Precision {
    integer: DType,
    mantissa_bits: i64,
    bias: i64,
    /// Parts of ln 2, the first so short that its product with any exponent is exact.
    ln_2: [f64; 2],
    /// Parts of pi / 2, all positive so that reducing a negative zero keeps its sign.
    quarter_turn: [f64; 3],
}

const SINGLE: Precision = Precision {
    integer: DType::I32,
    mantissa_bits: 23,
    bias: 127,
    ln_2: [0.693145751953125, 1.4286068203094173e-6],
    quarter_turn: [1.570796251296997, 7.549789415861596e-8, 5.390302858158119e-15],
};

const DOUBLE: Precision = Precision {
    integer: DType::I64,
    mantissa_bits: 52,
    bias: 1023,
    ln_2: [0.6931471803691238, 1.9082149292705877e-10],
    quarter_turn: [FRAC_PI_2, 6.123233995736765e-17, 1.082856673921914e-32],
};

impl Precision {
    fn of(x: &Expr) -> &'static Self {
        if is_single(x) { &SINGLE } else { &DOUBLE }
    }

    /// The least number whose neighbours are whole.
    fn whole(&self) -> f64 {
        2f64.powi(self.mantissa_bits as i32)
    }

    /// The whole number nearest `x * factor`, and an integer whose low bits are that plus `offset`.
    fn nearest(&self, x: &Expr, factor: f64, offset: i64) -> (Expr, Expr) {
        let ballast = 1.5 * self.whole() + offset as f64;
        let sum = x.fma(factor, ballast);
        (&sum - ballast, bits(&sum))
    }
}

impl Series {
    fn beside(&self, x: &Expr) -> &'static [f64] {
        if is_single(x) { self.single } else { self.double }
    }

    fn at(&self, x: &Expr) -> Expr {
        polynomial(self.beside(x), x)
    }
}

impl Sigmoid {
    fn at(&self, x: &Expr) -> Expr {
        let x = clamp(x, -self.limit, self.limit);
        let square = &x * &x;
        x * polynomial(self.above, &square) / polynomial(self.below, &square)
    }
}

fn is_single(x: &Expr) -> bool {
    x.dtype() == DType::F32
}

/// The representation of a float, as a signed integer.
pub(super) fn bits(x: &Expr) -> Expr {
    x.bitcast(Precision::of(x).integer)
}

/// `magnitude`, whose sign bit is clear, with the sign of `like`.
pub(super) fn copy_sign(magnitude: &Expr, like: &Expr) -> Expr {
    (bits(magnitude) | (bits(like) & bits(&like.like(-0.0)))).bitcast(like.dtype())
}

/// A NaN stays one.
fn clamp(x: &Expr, least: f64, most: f64) -> Expr {
    x.like(least).larger(x.like(most).smaller(x))
}

fn polynomial(coefficients: &[f64], x: &Expr) -> Expr {
    let highest_first = coefficients.iter().rev().map(|&c| x.like(c));
    highest_first.reduce(|sum, c| sum.fma(x, c)).expect("a polynomial has a term")
}

pub(super) fn exp(x: &Expr) -> Expr {
    if is_single(x) {
        // The `f32` nearest ln 2 is good to 28 bits, which is enough for any exponent.
        exponential(x, table::QUICK_EXP, |x, n| n.fma(-LN_2, x))
    } else {
        exp_of_sum(x, x.like(0.0))
    }
}

/// `exp(high + low)`, where `low` is a rounding error.
fn exp_of_sum(high: &Expr, low: Expr) -> Expr {
    let [ln_2, rest] = Precision::of(high).ln_2;
    exponential(high, table::EXP.beside(high), |x, n| n.fma(-ln_2, x) + n.fma(-rest, low))
}

/// `2^n exp(r)`, where `remainder` finds `r = x - n ln 2`.
///
/// It is computed as `2^(n - 1)` times `2 exp(r)`. Then the greatest `n` still has an exponent
/// field, and the least has the field of zero, so neither end needs a test.
fn exponential(x: &Expr, series: &[f64], remainder: impl FnOnce(&Expr, &Expr) -> Expr) -> Expr {
    let precision = Precision::of(x);
    let bias = precision.bias as f64;
    let x = clamp(x, (1.0 - bias) * LN_2, (bias + 1.25) * LN_2);
    let (n, field) = precision.nearest(&x, LOG2_E, precision.bias - 1);
    let doubled: Vec<_> = series.iter().map(|c| 2.0 * c).collect();
    polynomial(&doubled, &remainder(&x, &n)) * (field << precision.mantissa_bits).bitcast(x.dtype())
}

/// Splits a positive finite `x` into `m 2^e`, with `m` between `sqrt(1/2)` and `sqrt(2)`.
fn split_exponent(x: &Expr) -> (Expr, Expr) {
    let precision = Precision::of(x);
    let shift = precision.mantissa_bits;
    let is_subnormal = x.lt(2f64.powi(1 - precision.bias as i32));
    let raw = bits(&(x * is_subnormal.select(&x.like(precision.whole()), 1.0)));
    let exponent = (&raw - bits(&x.like(FRAC_1_SQRT_2))) >> shift;
    let mantissa = (raw - (&exponent << shift)).bitcast(x.dtype());
    (mantissa, exponent.cast(x.dtype()) - is_subnormal.select(&x.like(shift as f64), 0.0))
}

/// `2 atanh(s) - 2 s`. With `s = (m - 1) / (m + 1)`, `2 atanh(s)` is `ln m`.
fn log_tail(s: &Expr) -> Expr {
    let square = s * s;
    (s + s) * &square * polynomial(&table::ATANH.beside(s)[1..], &square)
}

/// `ordinary` where `x` is positive and finite, else the logarithm of `x`.
fn with_log_limits(x: &Expr, ordinary: &Expr) -> Expr {
    let not_positive = x.equals(0.0).select(&x.like(f64::NEG_INFINITY), f64::NAN);
    x.gt(0.0).select(&x.lt(f64::INFINITY).select(ordinary, x), not_positive)
}

pub(super) fn log(x: &Expr) -> Expr {
    let (m, e) = split_exponent(x);
    let s = (&m - 1.0) / (m + 1.0);
    with_log_limits(x, &e.fma(LN_2, s.fma(2.0, log_tail(&s))))
}

/// The rounded sum and its error, where `a` is zero or the greater in magnitude.
fn exact_sum(a: &Expr, b: &Expr) -> (Expr, Expr) {
    let sum = a + b;
    let error = b - (&sum - a);
    (sum, error)
}

/// The logarithm as a sum of two floats, since `pow` multiplies its error by hundreds.
fn long_log(x: &Expr) -> (Expr, Expr) {
    let [ln_2, rest] = Precision::of(x).ln_2;
    let (m, e) = split_exponent(x);
    let (above, (below, below_error)) = (&m - 1.0, exact_sum(&x.like(1.0), &m));
    let s = &above / &below;
    let residual = (-&s).fma(below_error, (-&s).fma(&below, above));
    // The slope of `2 atanh(s)` carries the error of `s` over.
    let correction = residual / below * (&s * &s).fma(2.0, 2.0);
    let (head, error) = exact_sum(&(&e * ln_2), &(&s + &s));
    let (high, low) = exact_sum(&head, &(log_tail(&s) + e.fma(rest, error + correction)));
    (with_log_limits(x, &high), low)
}

pub(super) fn pow(x: &Expr, y: &Expr) -> Expr {
    let base = x.abs();
    let (high, low) = long_log(&base);
    let product = y * &high;
    let error = y.fma(low, y.fma(high, -&product));
    let in_range = product.abs().lt(Precision::of(x).bias as f64);
    let magnitude = exp_of_sum(&product, in_range.select(&error, 0.0));
    let magnitude = (base.equals(1.0) | y.equals(0.0)).select(&x.like(1.0), magnitude);

    let is_whole = |y: &Expr| y.floor().equals(y);
    let signed = is_whole(&(y * 0.5)).select(&magnitude, copy_sign(&magnitude, x));
    let has_no_root = x.lt(0.0) & x.gt(f64::NEG_INFINITY);
    is_whole(y).select(&signed, has_no_root.select(&x.like(f64::NAN), magnitude))
}

pub(super) fn tanh(x: &Expr) -> Expr {
    if is_single(x) {
        return table::TANH.at(x);
    }
    let small = x * polynomial(table::SMALL_TANH, &(x * x));
    let large = x.like(1.0) - x.like(2.0) / (exp(&(x.abs() * 2.0)) + 1.0);
    x.abs().gt(0.5).select(&copy_sign(&large, x), small)
}

pub(super) fn erf(x: &Expr) -> Expr {
    if is_single(x) {
        return table::ERF.at(x);
    }
    let small = x * polynomial(table::SMALL_ERF, &(x * x));
    let a = x.abs().smaller(6.0);
    let scaled = polynomial(table::LARGE_ERFC, &((&a - 2.5) / (&a + 2.5)));
    let large = x.like(1.0) - exp(&-(&a * &a)) * scaled;
    x.abs().gt(1.0).select(&copy_sign(&large, x), small)
}

/// An `f32` angle, less its whole turns if it is too large to count quarter turns in.
fn unwound(x: &Expr) -> Expr {
    // The parts of 1 / 2 pi. Those that are too small for an `f32` are scaled by 2^64.
    const PARTS: [f64; 3] = [0.15915493667125702, 6.4206382432985265e-9, 7.342738699078887e-17];
    const SCALED_PARTS: [f64; 3] =
        [2.801150367304217e-5, -6.35166398643694e-13, 1.1614150559585827e-20];
    let is_large = x.abs().gt(4e6);
    let large = is_large.select(x, 0.0);
    let scaled = &large * 2f64.powi(-64);
    let parts = PARTS
        .map(|part| (&large, part))
        .into_iter()
        .chain(SCALED_PARTS.map(|part| (&scaled, part)));
    let fraction = |turns: Expr| &turns - turns.round();
    let turns = parts.fold(x.like(0.0), |turns, (x, part)| {
        // The product and its rounding error are both exact, so their whole turns can be dropped.
        let product = x * part;
        let error = x.fma(part, -&product);
        fraction(turns + (fraction(product) + fraction(error)))
    });
    is_large.select(&(turns * TAU), x)
}

/// The sine of `x` plus `ahead` quarter turns.
///
/// In `f64` it is accurate up to 1e15. Further out, where neighbouring arguments are a good part of
/// a turn apart, it only stays between -1 and 1.
pub(super) fn sine(x: &Expr, ahead: i64) -> Expr {
    let (precision, x) = (Precision::of(x), &if is_single(x) { unwound(x) } else { x.clone() });
    let (n, quadrant) = precision.nearest(x, FRAC_2_PI, ahead);
    let r = precision.quarter_turn.iter().fold(x.clone(), |r, part| n.fma(-part, r));
    let r = clamp(&r, -1.0, 1.0);
    let square = &r * &r;
    let is_even = (&quadrant & 1).equals(0);
    let value = is_even.select(&(r * table::SIN.at(&square)), table::COS.at(&square));
    let sign = (quadrant & 2) << i64::from(x.dtype().bits() - 2);
    (bits(&value) ^ sign).bitcast(x.dtype())
}

pub(super) fn atan(x: &Expr) -> Expr {
    let (a, one) = (x.abs(), x.like(1.0));
    let t = one.smaller(&a) / one.larger(&a);
    let angle = &t * table::ATAN.at(&(&t * &t));
    copy_sign(&a.gt(1.0).select(&(x.like(FRAC_PI_2) - &angle), &angle), x)
}

/// The exact remainder, by long division whose digits are as wide as the mantissa.
pub(super) fn fmod(x: &Expr, y: &Expr) -> Expr {
    let precision = Precision::of(x);
    let digits = (2 * precision.bias + precision.mantissa_bits) / precision.mantissa_bits + 1;
    let scaled = std::iter::successors(Some(y.abs()), |divisor| Some(divisor * precision.whole()));
    let divisors: Vec<_> = scaled.take(digits as usize).collect();
    let remainder = divisors.iter().rev().fold(x.abs(), |r, divisor| {
        // Rounding can make the digit one too great, but never too small.
        let rest = (-(&r / divisor).floor()).fma(divisor, &r);
        r.lt(divisor).select(&r, rest.lt(0.0).select(&(&rest + divisor), &rest))
    });
    copy_sign(&remainder, x)
}
