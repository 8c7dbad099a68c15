//! Activation functions, each in a form that stays finite and accurate for large inputs.

use super::elementwise::{arithmetic, clamp, log1p, on_floats, on_numbers};
use super::prelude::*;
use super::random::Generator;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

pub const OPERATORS: &[Operator] = &[
    op("Relu", 1, |g, n| on_numbers(g, n, relu)),
    op("LeakyRelu", 1, |g, n| with_alpha(g, n, 0.01, |x, alpha| leaky(x, &x.like(alpha)))),
    op("PRelu", 7, |g, n| arithmetic(g, n, leaky)),
    op("ThresholdedRelu", 10, |g, n| with_alpha(g, n, 1.0, |x, alpha| x.gt(alpha).select(x, 0.0))),
    op("Elu", 1, |g, n| with_alpha(g, n, 1.0, elu)),
    op("Celu", 12, |g, n| with_alpha(g, n, 1.0, celu)),
    op("Selu", 6, selu),
    op("Sigmoid", 1, |g, n| on_floats(g, n, sigmoid)),
    op("HardSigmoid", 1, hard_sigmoid),
    op("HardSwish", 14, |g, n| on_floats(g, n, |x| x * clamp(&(x * (1.0 / 6.0) + 0.5), 0.0, 1.0))),
    op("Swish", 24, |g, n| with_alpha(g, n, 1.0, swish)),
    op("Softplus", 1, |g, n| on_floats(g, n, softplus)),
    op("Softsign", 1, |g, n| on_floats(g, n, |x| x / (x.abs() + 1.0))),
    op("Mish", 18, |g, n| on_floats(g, n, |x| x * softplus(x).tanh())),
    op("Shrink", 9, shrink),
    op("Gelu", 20, |g, n| on_floats(g, n, gelu_form(n)?)),
    op("GeGLU", 29, |g, n| gated(g, n, gelu_form(n)?)),
    op("SwiGLU", 28, |g, n| n.get("alpha", 1.0).and_then(|alpha| gated(g, n, |x| swish(x, alpha)))),
    multi("Dropout", 7, dropout),
];

fn with_alpha(
    g: &mut Builder,
    n: &Node,
    default: f64,
    element: fn(&Expr, f64) -> Expr,
) -> Result<Value> {
    let alpha = n.get("alpha", default)?;
    on_floats(g, n, |x| element(x, alpha))
}

pub fn relu(x: &Expr) -> Expr {
    x.like(0.0).larger(x)
}

pub fn leaky(x: &Expr, slope: &Expr) -> Expr {
    x.lt(0).select(&(x * slope), x)
}

pub fn elu(x: &Expr, alpha: f64) -> Expr {
    x.lt(0).select(&((x.exp() - 1.0) * alpha), x)
}

fn celu(x: &Expr, alpha: f64) -> Expr {
    x.lt(0).select(&(((x / alpha).exp() - 1.0) * alpha), x)
}

fn selu(g: &mut Builder, n: &Node) -> Result<Value> {
    let (alpha, gamma) =
        (n.get("alpha", 1.673_263_192_176_819)?, n.get("gamma", 1.050_701_022_148_132)?);
    on_floats(g, n, |x| elu(x, alpha) * gamma)
}

pub fn sigmoid(x: &Expr) -> Expr {
    ((-x).exp() + 1.0).reciprocal()
}

fn swish(x: &Expr, alpha: f64) -> Expr {
    x / ((x * -alpha).exp() + 1.0)
}

fn hard_sigmoid(g: &mut Builder, n: &Node) -> Result<Value> {
    let (alpha, beta) = (n.get("alpha", 0.2)?, n.get("beta", 0.5)?);
    on_floats(g, n, |x| clamp(&(x * alpha + beta), 0.0, 1.0))
}

pub fn softplus(x: &Expr) -> Expr {
    relu(x) + log1p(&(-x.abs()).exp())
}

fn shrink(g: &mut Builder, n: &Node) -> Result<Value> {
    let (bias, threshold) = (n.get("bias", 0.0)?, n.get("lambd", 0.5)?);
    on_numbers(g, n, |x| {
        let x = if x.dtype().is_float() { x.clone() } else { x.cast(DType::F64) };
        x.lt(-threshold).select(&(&x + bias), x.gt(threshold).select(&(&x - bias), 0.0))
    })
}

pub fn gelu(x: &Expr) -> Expr {
    x * 0.5 * ((x * FRAC_1_SQRT_2).erf() + 1.0)
}

/// `(1 + tanh(u)) / 2` is the sigmoid of `2u`, which is cheaper and does not cancel.
pub fn gelu_tanh(x: &Expr) -> Expr {
    let scale = -2.0 * FRAC_2_PI.sqrt();
    x / ((x * (x * x * (0.044715 * scale) + scale)).exp() + 1.0)
}

fn gelu_form(n: &Node) -> Result<fn(&Expr) -> Expr> {
    n.choice("approximate", &[("none", gelu as fn(&Expr) -> Expr), ("tanh", gelu_tanh)])
}

fn gated(g: &mut Builder, n: &Node, activation: impl FnOnce(&Expr) -> Expr) -> Result<Value> {
    g.same_shape(n.float_input(0)?.shape(), n.input(1)?.shape())?;
    arithmetic(g, n, |gate, value| activation(gate) * value)
}

fn dropout(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.float_input(0)?;
    let training = n.optional(2)?.map(|mode| g.contents(mode)).transpose()?;
    if !training.is_some_and(|mode| mode.scalars().any(Scalar::is_true)) {
        let mask = if n.opset < 10 { x.dtype() } else { DType::Bool };
        return Ok(vec![x.clone(), g.fill(mask, x.shape(), true.into())]);
    }
    let ratio =
        n.optional(1)?.map_or(Ok(Expr::number(DType::F32, 0.5)), |ratio| g.single(ratio))?;
    let seed = n.attribute::<i64>("seed")?.map(|seed| seed as f64);
    let draws = Generator::new(g, seed).draw(g, x.shape());
    let mask = g.map(DType::Bool, [&draws], |[draw]| draw.ge(ratio.cast(DType::F32)))?;
    let kept = |[x, keep]: [Expr; 2]| keep.select(&(&x / (-ratio.cast(x.dtype()) + 1.0)), 0.0);
    Ok(vec![g.map(x.dtype(), [x, &mask], kept)?, mask])
}
