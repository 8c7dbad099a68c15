//! Window functions and mel filter banks.

use super::interpolate::number;
use super::prelude::*;
use std::f64::consts::TAU;

pub const OPERATORS: &[Operator] = &[
    op("HannWindow", 17, |g, n| cosine_sum(g, n, &[0.5, -0.5])),
    op("HammingWindow", 17, |g, n| cosine_sum(g, n, &[25.0 / 46.0, -21.0 / 46.0])),
    op("HammingWindow", 29, |g, n| {
        cosine_sum(g, n, &[n.get("alpha", 0.54)?, -n.get("beta", 0.46)?])
    }),
    op("BlackmanWindow", 17, |g, n| cosine_sum(g, n, &[0.42, -0.5, 0.08])),
    op("MelWeightMatrix", 17, mel_weight_matrix),
];

/// The window with these amplitudes of each harmonic, from the constant one up.
fn cosine_sum(g: &mut Builder, n: &Node, amplitudes: &[f64]) -> Result<Value> {
    let shape = [g.pinned_index(n.input(0)?)?];
    g.require_shape(&shape)?;
    let period = number(DType::F64, &shape[0] - i64::from(!n.get("periodic", true)?));
    Ok(g.compute(n.get("output_datatype", DType::F32)?, &shape, |i| {
        let angle = number(DType::F64, &i[0]) * TAU / period;
        let harmonics = amplitudes.iter().zip(0..).skip(1);
        harmonics.fold(angle.like(amplitudes[0]), |sum, (&amplitude, harmonic)| {
            sum + (&angle * f64::from(harmonic)).cos() * amplitude
        })
    }))
}

/// Triangles whose corners are evenly spaced in mels, and rounded down to frequency bins.
fn mel_weight_matrix(g: &mut Builder, n: &Node) -> Result<Value> {
    const CORNER_HERTZ: f64 = 700.0;
    let (bands, length) = (g.pinned_index(n.input(0)?)?, g.pinned_index(n.input(1)?)?);
    let shape = [&length / 2 + 1, bands.clone()];
    g.require_shape(&shape)?;
    let mut real = |position| -> Result<_> { Ok(g.single(n.input(position)?)?.cast(DType::F64)) };
    let rate = real(2)?;
    let [low, high] = [real(3)?, real(4)?].map(|hertz| (hertz / CORNER_HERTZ + 1.0).log());
    let corners = g.compute(DType::F64, &[&bands + 2], |i| {
        let step = (high - &low) / number(DType::F64, &bands + 2);
        let hertz = ((step * number(DType::F64, &i[0]) + low).exp() - 1.0) * CORNER_HERTZ;
        (hertz * number(DType::F64, length + 1) / rate).floor()
    });
    Ok(g.compute(n.get("output_datatype", DType::F32)?, &shape, |i| {
        let [start, peak, end] = [0, 1, 2].map(|corner| corners.at(&[&i[1] + corner]));
        let bin = number(DType::F64, &i[0]);
        let (rising, falling) = ((&bin - &start) / (&peak - start), (&end - &bin) / (end - &peak));
        let slope = bin.lt(&peak).select(&rising, falling).larger(0.0);
        bin.equals(peak).select(&bin.like(1.0), slope)
    }))
}
