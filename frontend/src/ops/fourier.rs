//! Discrete Fourier transforms along the last axis but one. The last holds the real part of each
//! number and, if its size is two, the imaginary part.
//!
//! A short transform is a matrix product. A long one splits into short ones (Cooley and Tukey) or,
//! at a prime length, becomes a convolution (Bluestein).

use super::interpolate::number;
use super::matmul::matmul;
use super::prelude::*;
use std::f64::consts::{FRAC_PI_2, TAU};

pub const OPERATORS: &[Operator] = &[op("DFT", 17, dft), op("STFT", 17, stft)];

/// The longest transform that is done as one matrix product.
const DIRECT: i64 = 128;

/// A turn, in radians, far below single precision. The first and middle bins of a real signal are
/// real, and where one is negative, exporters' `atan2` gives π only if its imaginary part is above
/// zero. This leaves the rounding residue on that side, so a model sees the phase it was trained on.
const LAG: f64 = 1e-13;

/// The sign of the exponent.
#[derive(Clone, Copy)]
enum Direction {
    Forward = -1,
    Inverse = 1,
}

fn dft(g: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.float_input(0)?;
    let axis = match n.optional(2)? {
        _ if n.opset < 20 => n.get("axis", 1)?,
        Some(axis) => g.single(axis).and_then(|_| g.ints(axis))?[0],
        None => -2,
    };
    let (axis, rank) = (sizes::axis(axis, x.rank())?, x.rank());
    ensure!(axis + 1 < rank, "the last axis holds the parts of each number");
    let (inverse, onesided) = (n.get("inverse", false)?, n.get("onesided", false)?);
    let mut order = (0..rank).collect_vec();
    order.swap(axis, rank - 2);
    let x = g.transpose(x, &order);
    let (dtype, given) = (x.dtype(), &x.shape()[rank - 2]);
    let natural = if inverse && onesided { given * 2 - 2 } else { given.clone() };
    let length = n.optional(1)?.map_or(Ok(natural), |length| g.pinned_index(length))?;
    g.require(&length - 1, "a transform needs a positive length", std::slice::from_ref(&length))?;
    let half = &length / 2 + 1;
    let y = if inverse {
        let x = resized(g, &x, if onesided { &half } else { &length })?;
        let x = if onesided { hermitian(g, &x, &length) } else { x };
        let y = transform(g, &x, &length, Direction::Inverse)?;
        let shape = replaced(y.shape(), rank - 1, if onesided { 1 } else { 2 });
        g.compute(dtype, &shape, |i| y.at(i) / number(y.dtype(), &length))
    } else {
        let x = resized(g, &x, &length)?;
        let y = transform(g, &x, if onesided { &half } else { &length }, Direction::Forward)?;
        g.cast(&y, dtype)
    };
    Ok(g.transpose(&y, &order))
}

fn stft(g: &mut Builder, n: &Node) -> Result<Value> {
    let (signal, step, window) = (n.float_input(0)?, g.pinned_index(n.input(1)?)?, n.optional(2)?);
    let signal = match signal.shape() {
        [batch, samples] => g.reshape(signal, &[batch.clone(), samples.clone(), 1.into()]),
        _ => signal.clone(),
    };
    let [batch, samples, parts] = dims(&signal)?;
    let length = match (n.optional(3)?, window) {
        (Some(length), _) => g.pinned_index(length)?,
        (None, Some(window)) => window.elements(),
        (None, None) => samples.clone(),
    };
    if let Some(window) = window {
        same_type(&[&signal, window])?;
        g.same_shape(window.shape(), std::slice::from_ref(&length))?;
    }
    g.require(step.lesser(&length) - 1, "frames need a positive step and length", &[])?;
    g.require(
        samples - &length,
        "the signal is shorter than a frame",
        std::slice::from_ref(samples),
    )?;
    let shape = [batch.clone(), (samples - &length) / &step + 1, length.clone(), parts.clone()];
    let frames = g.compute(signal.dtype().register(), &shape, |i| {
        let sample = signal.at(&[i[0].clone(), &i[1] * step + &i[2], i[3].clone()]);
        window.map_or(sample.clone(), |window| sample * window.at(&i[2..3]))
    });
    let bins = if n.get("onesided", true)? { length / 2 + 1 } else { length };
    let y = transform(g, &frames, &bins, Direction::Forward)?;
    Ok(g.cast(&y, signal.dtype()))
}

/// Signals cut or extended with zeros to `length`, in their register type.
fn resized(g: &mut Builder, x: &Value, length: &Index) -> Result<Value> {
    let axis = x.rank() - 2;
    let shape = replaced(x.shape(), axis, length);
    g.require_shape(&shape)?;
    Ok(g.compute(x.dtype().register(), &shape, |i| Expr::within(i, x.shape(), x.at(i), 0.0)))
}

/// The whole spectra of real signals of this `length`, from their first halves.
fn hermitian(g: &mut Builder, x: &Value, length: &Index) -> Value {
    let axis = x.rank() - 2;
    g.compute(x.dtype(), &replaced(x.shape(), axis, length), |i| {
        let mirrored = x.at(&replaced(i, axis, length - &i[axis]));
        let conjugate = Expr::guard([-&i[axis + 1]], mirrored.clone(), -mirrored);
        Expr::guard([length / 2 - &i[axis]], x.at(i), conjugate)
    })
}

impl Direction {
    /// The angle of `steps / length` of a turn, plus `quarters` of one. Its cosine is the real part
    /// of a root of unity or, a quarter back, the imaginary part.
    fn angle(self, steps: Index, length: &Index, quarters: Index) -> Expr {
        let [steps, length, quarters] =
            [&(steps % length), length, &quarters].map(|index| number(DType::F64, index));
        steps / length * (TAU * f64::from(self as i8)) + quarters * FRAC_PI_2
    }

    fn reversed(self) -> Self {
        match self {
            Self::Forward => Self::Inverse,
            Self::Inverse => Self::Forward,
        }
    }
}

/// The first `bins` frequencies of each signal, not normalised.
fn transform(g: &mut Builder, x: &Value, bins: &Index, direction: Direction) -> Result<Value> {
    let (outer, [length, parts]) = x.shape().split_last_chunk().expect("signals have two axes");
    ensure!(matches!(g.fixed(parts)?, 1 | 2), "the last axis must have a size of one or two");
    let x = &g.reshape(x, &[outer.iter().product(), length.clone(), parts.clone()]);
    let fixed = if g.is_from_data(length) { None } else { Some(g.fixed(length)?) };
    let y = match fixed.filter(|&length| length > DIRECT) {
        None => direct(g, x, bins, direction)?,
        Some(length) => match (2..=length.isqrt()).rev().find(|factor| length % factor == 0) {
            Some(factor) => factored(g, x, factor, length / factor, direction)?,
            None => chirped(g, x, length, direction)?,
        },
    };
    let y = g.narrow(&y, 1, &0.into(), bins);
    Ok(g.reshape(&y, &[outer, &[bins.clone(), 2.into()]].concat()))
}

fn direct(g: &mut Builder, x: &Value, bins: &Index, direction: Direction) -> Result<Value> {
    let [rows, length, parts] = dims(x)?;
    let lag = if x.dtype() == DType::F32 && *parts == 1 { LAG } else { 0.0 };
    let shape = [length.clone(), parts.clone(), bins.clone(), 2.into()];
    let roots = g.compute(x.dtype(), &shape, |i| {
        (direction.angle(&i[0] * &i[2], length, &i[1] - &i[3]) - lag).cos()
    });
    let roots = g.reshape(&roots, &[length * parts, bins * 2]);
    let x = g.reshape(x, &[rows.clone(), length * parts]);
    let y = matmul(g, &x, &roots)?;
    Ok(g.reshape(&y, &[rows.clone(), bins.clone(), 2.into()]))
}

/// Transforms of length `first`, a twiddle, and transforms of length `second`.
fn factored(
    g: &mut Builder,
    x: &Value,
    first: i64,
    second: i64,
    direction: Direction,
) -> Result<Value> {
    const SWAPPED: [usize; 4] = [0, 2, 1, 3];
    let [rows, length, parts] = dims(x)?;
    let x = g.reshape(x, &[rows.clone(), first.into(), second.into(), parts.clone()]);
    let x = g.transpose(&x, &SWAPPED);
    let y = transform(g, &x, &first.into(), direction)?;
    let y = g.transpose(&y, &SWAPPED);
    let twiddles = g.compute(y.dtype(), &y.shape()[1..], |i| {
        direction.angle(&i[0] * &i[1], length, -&i[2]).cos()
    });
    let y = multiplied(g, &y, &twiddles);
    let y = transform(g, &y, &second.into(), direction)?;
    let y = g.transpose(&y, &SWAPPED);
    Ok(g.reshape(&y, &[rows.clone(), length.clone(), 2.into()]))
}

/// Since `2nk = n² + k² - (k - n)²`, a transform is a convolution between two chirps.
fn chirped(g: &mut Builder, x: &Value, length: i64, direction: Direction) -> Result<Value> {
    let padded = Index::from((2 * length as u64).next_power_of_two() as i64);
    let chirp = |direction: Direction, n: &Index, part: &Index| {
        direction.angle(n * n, &(2 * length).into(), -part).cos()
    };
    let rising =
        g.compute(x.dtype(), &[length.into(), 2.into()], |i| chirp(direction, &i[0], &i[1]));
    let falling = g.compute(x.dtype(), &[padded.clone(), 2.into()], |i| {
        let distance = i[0].lesser(&padded - &i[0]);
        chirp(direction.reversed(), &distance, &i[1]) / number(DType::F64, &padded)
    });
    let x = multiplied(g, x, &rising);
    let x = resized(g, &x, &padded)?;
    let spectrum = transform(g, &x, &padded, Direction::Forward)?;
    let response = transform(g, &falling, &padded, Direction::Forward)?;
    let spectrum = multiplied(g, &spectrum, &response);
    let y = transform(g, &spectrum, &length.into(), Direction::Inverse)?;
    Ok(multiplied(g, &y, &rising))
}

/// `x`, real or complex, times complex `factors` that broadcast to it.
fn multiplied(g: &mut Builder, x: &Value, factors: &Value) -> Value {
    let last = x.rank() - 1;
    g.compute(x.dtype(), &replaced(x.shape(), last, 2), |i| {
        let part = |value: &Value, part: i64| value.broadcast_at(&replaced(i, last, part));
        let from_real = part(x, 0) * factors.broadcast_at(i);
        if x.shape()[last] == 1 {
            return from_real;
        }
        from_real + part(x, 1) * Expr::guard([-&i[last]], -part(factors, 1), part(factors, 0))
    })
}
