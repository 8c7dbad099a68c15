//! Chains of standard operators under one name.

use super::{multi, op, plus};
use crate::ops::activation::{gelu, gelu_tanh, leaky, relu, sigmoid};
use crate::ops::conv::conv;
use crate::ops::elementwise::{clamp, on_floats};
use crate::ops::gather::gather;
use crate::ops::matmul::{gemm, matmul, scaled};
use crate::ops::normalization::{affine, standardize, trailing_axes, unit_rms};
use crate::ops::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("Gelu", |g, n| on_floats(g, n, gelu)),
    op("BiasGelu", |g, n| after_bias(g, n, gelu)),
    op("FastGelu", |g, n| after_bias(g, n, gelu_tanh)),
    op("QuickGelu", |g, n| {
        let alpha = n.get("alpha", 1.702)?;
        on_floats(g, n, |x| x * sigmoid(&(x * alpha)))
    }),
    op("FusedMatMul", fused_matmul),
    op("FusedGemm", fused_gemm),
    op("FusedConv", fused_conv),
    multi("SkipLayerNormalization", skip_layer),
    multi("SkipSimplifiedLayerNormalization", skip_simplified),
    multi("EmbedLayerNormalization", embed),
    // ONNX Runtime puts this one in the standard domain.
    crate::ops::multi("SimplifiedLayerNormalization", 1, |g, n| {
        let (x, scale) = (n.float_input(0)?, n.float_input(1)?);
        let (unit, factor) = unit_rms(g, x, &trailing_axes(n)?, n.get("epsilon", 1e-5)?);
        Ok(vec![affine(g, scale.dtype(), &unit, scale, None)?, factor])
    }),
];

/// The default `epsilon` of the normalisations that come from BERT.
const EPSILON: f64 = 1e-12;

fn after_bias(g: &mut Builder, n: &Node, activation: fn(&Expr) -> Expr) -> Result<Value> {
    let x = plus(g, n, n.float_input(0)?, 1)?;
    Ok(g.unary(&x, |x| activation(&x)))
}

fn fused_matmul(g: &mut Builder, n: &Node) -> Result<Value> {
    let [a, b] =
        [(0, "transA", "transBatchA"), (1, "transB", "transBatchB")].map(|(input, swap, roll)| {
            let x = n.float_input(input)?;
            let Some(rows) = x.rank().checked_sub(2) else { return Ok(x.clone()) };
            let x = g.move_axis(x, if n.get(roll, false)? { 0 } else { rows }, rows);
            n.get(swap, false).map(|swapped| g.move_axis(&x, rows, rows + usize::from(swapped)))
        });
    let product = matmul(g, &a?, &b?)?;
    let product = scaled(g, &product, n.get("alpha", 1.0)?);
    Ok(g.cast(&product, n.input(0)?.dtype()))
}

fn activated(g: &mut Builder, n: &Node, x: &Value, parameters: &[f64]) -> Result<Value> {
    let activation: &dyn Fn(&Expr) -> Expr = match (n.get("activation", "")?, parameters) {
        ("", _) => return Ok(x.clone()),
        ("Relu", _) => &relu,
        ("Tanh", _) => &Expr::tanh,
        ("Sigmoid", _) => &sigmoid,
        ("LeakyRelu", &[slope, ..]) => &move |x| leaky(x, &x.like(slope)),
        ("Clip", &[least, most]) => &move |x| clamp(x, least, most),
        ("HardSigmoid", &[alpha, beta]) => &move |x| clamp(&(x * alpha + beta), 0.0, 1.0),
        (name, _) => return Err(unsupported!("the activation {name:?} with {parameters:?}")),
    };
    Ok(g.unary(x, |x| activation(&x)))
}

fn fused_gemm(g: &mut Builder, n: &Node) -> Result<Value> {
    n.float_input(0)?;
    let parameters = [n.attribute("activation_alpha")?, n.attribute("activation_beta")?];
    let y = gemm(g, n)?;
    activated(g, n, &y, &parameters.into_iter().flatten().collect_vec())
}

fn fused_conv(g: &mut Builder, n: &Node) -> Result<Value> {
    let y = conv(g, n)?;
    let y = plus(g, n, &y, 3)?;
    activated(g, n, &y, &n.get("activation_params", Vec::new())?)
}

/// The input, its bias and the skip connection, added up, and the axis to normalise.
fn residual(g: &mut Builder, n: &Node, bias: usize) -> Result<(Value, [usize; 1])> {
    let x = plus(g, n, n.float_input(0)?, bias)?;
    same_type(&[&x, n.input(1)?])?;
    Ok((plus(g, n, &x, 1)?, [sizes::axis(-1, x.rank())?]))
}

fn skip_layer(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (sum, axes) = residual(g, n, 4)?;
    let standard = standardize(g, &sum, &axes, n.get("epsilon", EPSILON)?);
    let y = affine(g, sum.dtype(), &standard.value, n.input(2)?, n.optional(3)?)?;
    Ok(vec![y, standard.mean, standard.inverse_deviation, sum])
}

fn skip_simplified(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (sum, axes) = residual(g, n, 3)?;
    let (unit, factor) = unit_rms(g, &sum, &axes, n.get("epsilon", EPSILON)?);
    let y = affine(g, sum.dtype(), &unit, n.input(2)?, None)?;
    Ok(vec![y, g.fill(factor.dtype(), factor.shape(), 0.into()), factor, sum])
}

fn embed(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (words, table) = (n.integer_input(0)?, n.float_input(2)?);
    let ([batch, sequence], [_, _]) = (dims(words)?, dims(table)?);
    let in_order = g.compute(DType::I64, std::slice::from_ref(sequence), |i| Expr::index(&i[0]));
    let mut sum = gather(g, table, words, 0)?;
    for (ids, position) in [(n.optional(8)?.or(Some(&in_order)), 3), (n.optional(1)?, 4)] {
        let Some(ids) = ids else { continue };
        same_type(&[table, n.input(position)?])?;
        dims::<2>(n.input(position)?)?;
        let rows = gather(g, n.input(position)?, ids, 0)?;
        let rows = g.stretch(&rows, sum.shape())?;
        sum = g.map(sum.dtype(), [&sum, &rows], |[sum, row]| sum + row)?;
    }
    let standard = standardize(g, &sum, &[2], n.get("epsilon", EPSILON)?);
    let y = affine(g, sum.dtype(), &standard.value, n.input(5)?, n.optional(6)?)?;
    let lengths = match n.optional(7)? {
        None => g.fill(DType::I32, std::slice::from_ref(batch), 0.into()),
        Some(mask) => {
            let shape = g.same_shape(mask.shape(), words.shape())?;
            g.compute(DType::I32, &shape[..1], |i| {
                Expr::sum(&shape[1..], |r| mask.at(&[i, r].concat()).equals(1).cast(DType::I32))
            })
        }
    };
    Ok(vec![y, lengths, sum])
}
