//! Products of tensors that `DequantizeLinear` made, computed on their codes instead.
//!
//! The integer sums are exact, so the result differs from the float one only by being rounded less.

use super::integer::{self, Codes};
use super::prelude::*;
use super::quantize::{Linear, Sharing};

/// The most products of two differences of bytes whose sum always fits in 32 bits.
const DEEPEST: i64 = i32::MAX as i64 / (255 * 255);

/// The bytes that a float tensor stands for.
#[derive(Clone)]
pub struct Origin {
    codes: Codes,
    scale: Value,
    /// The axis along which the scale or the zero point varies, if either does.
    axis: Option<usize>,
}

/// Notes that `value` is `codes`, dequantised.
pub fn remember(
    g: &mut Builder,
    value: &Value,
    codes: &Value,
    linear: Linear,
    sharing: Sharing,
) -> Result<()> {
    let Linear { scale, zero } = linear;
    let axis = match sharing {
        _ if codes.dtype().size() > 1 || !codes.dtype().is_integer() => return Ok(()),
        _ if scale.elements() == 1 && zero.elements() == 1 => None,
        Sharing::Axis(axis) => Some(sizes::axis(axis, codes.rank())?),
        Sharing::Blocks { .. } => return Ok(()),
    };
    let byte = if codes.dtype().is_signed() { DType::I8 } else { DType::U8 };
    let codes = Codes { values: g.cast(codes, byte), zero: g.cast(&zero, byte) };
    g.origins.insert(value.id(), Origin { codes, scale, axis });
    Ok(())
}

/// A transposition that keeps track of any codes.
pub fn transpose(g: &mut Builder, x: &Value, order: &[usize]) -> Value {
    let y = g.transpose(x, order);
    if let Some(mut origin) = g.origins.get(&x.id()).cloned() {
        origin.codes.values = g.transpose(&origin.codes.values, order);
        origin.axis = order.iter().position(|&axis| Some(axis) == origin.axis);
        g.origins.insert(y.id(), origin);
    }
    y
}

/// The origins of an activation and its weights, if no scale varies within a sum of `depth` terms.
fn origins(
    g: &Builder,
    x: &Value,
    weights: &Value,
    outputs: usize,
    depth: &Index,
) -> Option<[Origin; 2]> {
    let (activation, weight) = (g.origins.get(&x.id())?, g.origins.get(&weights.id())?);
    let shared = activation.axis.is_none() && weight.axis.is_none_or(|axis| axis == outputs);
    let suits = x.dtype().register() == DType::F32 && g.is_constant(weights);
    (shared && suits && depth.as_constant()? <= DEEPEST)
        .then(|| [activation.clone(), weight.clone()])
}

/// The matrix product as `float32`, if it can be done in integers.
pub fn matmul(g: &mut Builder, a: &Value, b: &Value) -> Result<Option<Value>> {
    let [.., depth, _] = b.shape() else { return Ok(None) };
    let Some([a, b]) = origins(g, a, b, b.rank() - 1, depth) else { return Ok(None) };
    integer::float_product(g, (&a.codes, &a.scale), (&b.codes, &b.scale)).map(Some)
}

/// The node's convolution as `float32`, without its bias, if it can be done in integers.
pub fn convolve(g: &mut Builder, n: &Node, x: &Value, weights: &Value) -> Result<Option<Value>> {
    let depth = weights.shape().iter().skip(1).product();
    let Some([x, w]) = origins(g, x, weights, 0, &depth) else { return Ok(None) };
    let total = integer::convolution(g, n, &x.codes, &w.codes)?;
    let filters = Sharing::Axis(1).spread(g, &w.scale, total.shape())?;
    let scale = integer::product_scale(g, &x.scale, &filters)?;
    integer::scaled(g, &total, &scale).map(Some)
}
