//! Arithmetic and elementary functions, element by element.

use super::prelude::*;
use std::f64::consts::LN_2;

pub const OPERATORS: &[Operator] = &[
    op("Add", 7, |g, n| arithmetic(g, n, |a, b| a + b)),
    op("Sub", 7, |g, n| arithmetic(g, n, |a, b| a - b)),
    op("Mul", 7, |g, n| arithmetic(g, n, |a, b| a * b)),
    op("Div", 7, |g, n| arithmetic(g, n, |a, b| a / b)),
    op("Mod", 10, modulo),
    op("Pow", 7, pow),
    op("Sum", 1, |g, n| combine(g, n, Binary::Add)),
    op("Max", 1, |g, n| combine(g, n, Binary::Max)),
    op("Min", 1, |g, n| combine(g, n, Binary::Min)),
    op("Mean", 1, mean),
    op("Clip", 1, clip),
    op("Neg", 1, |g, n| on_numbers(g, n, |x| -x)),
    op("Abs", 1, |g, n| on_numbers(g, n, Expr::abs)),
    op("Sign", 9, |g, n| on_numbers(g, n, sign)),
    op("Floor", 1, |g, n| on_floats(g, n, Expr::floor)),
    op("Ceil", 1, |g, n| on_floats(g, n, Expr::ceil)),
    op("Round", 11, |g, n| on_floats(g, n, Expr::round)),
    op("Reciprocal", 1, |g, n| on_floats(g, n, Expr::reciprocal)),
    op("Sqrt", 1, |g, n| on_floats(g, n, Expr::sqrt)),
    op("Exp", 1, |g, n| on_floats(g, n, Expr::exp)),
    op("Expm1", 29, |g, n| on_floats(g, n, |x| (x * 0.5).tanh() * (x.exp() + 1.0))),
    op("Log", 1, |g, n| on_floats(g, n, Expr::log)),
    op("Log1p", 29, |g, n| on_floats(g, n, log1p)),
    op("Erf", 9, |g, n| on_floats(g, n, Expr::erf)),
    op("Sin", 7, |g, n| on_floats(g, n, Expr::sin)),
    op("Cos", 7, |g, n| on_floats(g, n, Expr::cos)),
    op("Tan", 7, |g, n| on_floats(g, n, |x| x.sin() / x.cos())),
    op("Asin", 7, |g, n| on_floats(g, n, |x| (x / ((-x + 1.0) * (x + 1.0)).sqrt()).atan())),
    op("Acos", 7, |g, n| on_floats(g, n, |x| ((-x + 1.0) / (x + 1.0)).sqrt().atan() * 2.0)),
    op("Atan", 7, |g, n| on_floats(g, n, Expr::atan)),
    op("Sinh", 9, |g, n| on_floats(g, n, |x| x.tanh() * cosh(x))),
    op("Cosh", 9, |g, n| on_floats(g, n, cosh)),
    op("Tanh", 1, |g, n| on_floats(g, n, Expr::tanh)),
    op("Asinh", 9, |g, n| on_floats(g, n, asinh)),
    op("Acosh", 9, |g, n| on_floats(g, n, acosh)),
    op("Atanh", 9, |g, n| on_floats(g, n, |x| (log1p(x) - log1p(&-x)) * 0.5)),
];

/// From here on, `x * x + 1` is `x * x` even in double precision.
const HUGE: f64 = 1e9;

pub fn on_floats(g: &mut Builder, n: &Node, element: impl FnOnce(&Expr) -> Expr) -> Result<Value> {
    Ok(g.unary(n.float_input(0)?, |x| element(&x)))
}

pub fn on_numbers(g: &mut Builder, n: &Node, element: impl FnOnce(&Expr) -> Expr) -> Result<Value> {
    Ok(g.unary(numeric(n.input(0)?)?, |x| element(&x)))
}

pub fn numeric(value: &Value) -> Result<&Value> {
    ensure!(value.dtype() != DType::Bool, "it takes numbers, not booleans");
    Ok(value)
}

pub fn arithmetic(
    g: &mut Builder,
    n: &Node,
    element: impl FnOnce(&Expr, &Expr) -> Expr,
) -> Result<Value> {
    let (a, b) = (numeric(n.input(0)?)?, n.input(1)?);
    same_type(&[a, b])?;
    g.map(a.dtype(), [a, b], |[a, b]| element(&a, &b))
}

fn modulo(g: &mut Builder, n: &Node) -> Result<Value> {
    if n.get("fmod", false)? {
        return arithmetic(g, n, |a, b| a % b);
    }
    arithmetic(g, n, |a, b| {
        let rest = a % b;
        let floored = (rest.lt(0) ^ b.lt(0)).select(&(&rest + b), &rest);
        // A zero takes the divisor's sign too.
        rest.equals(0).select(&b.lt(0).select(&b.like(-0.0), 0), floored)
    })
}

fn pow(g: &mut Builder, n: &Node) -> Result<Value> {
    let (base, exponent) = (numeric(n.input(0)?)?, numeric(n.input(1)?)?);
    g.map(base.dtype(), [base, exponent], |[x, y]| power(&x, &y))
}

pub fn power(base: &Expr, exponent: &Expr) -> Expr {
    match exponent.as_constant().map(Scalar::to_f64) {
        Some(1.0) => base.clone(),
        Some(2.0) => base * base,
        Some(3.0) => base * base * base,
        _ if base.dtype().is_float() => float_power(base, exponent),
        _ => integer_power(base, exponent),
    }
}

/// A large odd exponent rounds to an even float, which would lose the sign.
fn float_power(base: &Expr, exponent: &Expr) -> Expr {
    let power = base.pow(exponent.cast(base.dtype()));
    if exponent.dtype().is_float() {
        return power;
    }
    (base.lt(0) & (exponent & 1).equals(1)).select(&-power.abs(), power)
}

/// Doubles cannot hold every 64-bit integer, so the powers that can fit are found by squaring.
fn integer_power(base: &Expr, exponent: &Expr) -> Expr {
    let rounded = base.cast(DType::F64).pow(exponent.cast(DType::F64)).cast(base.dtype());
    if exponent.dtype().is_float() {
        return rounded;
    }
    let (mut product, mut square) = (base.like(1.0), base.clone());
    for bit in [1, 2, 4, 8, 16, 32] {
        product = (exponent & bit).equals(0).select(&product, &product * &square);
        square = &square * &square;
    }
    (exponent >> 6).equals(0).select(&product, rounded)
}

fn combine(g: &mut Builder, n: &Node, op: Binary) -> Result<Value> {
    let inputs = n.variadic()?;
    inputs[1..].iter().try_fold(numeric(inputs[0])?.clone(), |total, next| {
        g.map(total.dtype(), [&total, next], |[a, b]| a.binary(op, &b))
    })
}

fn mean(g: &mut Builder, n: &Node) -> Result<Value> {
    let sum = combine(g, n, Binary::Add)?;
    Ok(g.unary(&sum, |sum| sum / n.inputs.len() as f64))
}

fn clip(g: &mut Builder, n: &Node) -> Result<Value> {
    let x = numeric(n.input(0)?)?;
    let mut bound = |name, position| match n.optional(position)? {
        Some(bound) => same_type(&[x, bound]).and_then(|()| g.single(bound).map(Some)),
        None => Ok(n.attribute(name)?.map(|bound| Expr::number(x.dtype(), bound))),
    };
    let (least, most) = (bound("min", 1)?, bound("max", 2)?);
    Ok(g.unary(x, |x| {
        let raised = least.map_or(x.clone(), |least| least.larger(&x));
        most.map_or(raised.clone(), |most| most.smaller(&raised))
    }))
}

/// `x` held between two numbers. NaN stays NaN.
pub fn clamp(x: &Expr, least: f64, most: f64) -> Expr {
    x.like(most).smaller(x.like(least).larger(x))
}

fn sign(x: &Expr) -> Expr {
    x.gt(0).select(&x.like(1.0), x.lt(0).select(&x.like(-1.0), x))
}

/// The factor after the logarithm undoes the rounding of `1 + x`.
pub fn log1p(x: &Expr) -> Expr {
    let sum = x + 1.0;
    let exact = sum.equals(1.0) | x.equals(f64::INFINITY);
    exact.select(x, sum.log() * (x / (&sum - 1.0)))
}

/// Halving inside the exponential keeps it finite wherever the result is.
fn cosh(x: &Expr) -> Expr {
    let half = (x.abs() - LN_2).exp();
    x.like(0.25) / &half + half
}

fn asinh(x: &Expr) -> Expr {
    let (size, square) = (x.abs(), x * x);
    let moderate = log1p(&(&square / ((&square + 1.0).sqrt() + 1.0) + &size));
    size.gt(HUGE).select(&(size.log() + LN_2), moderate) * sign(x)
}

fn acosh(x: &Expr) -> Expr {
    let excess = x - 1.0;
    x.gt(HUGE).select(&(x.log() + LN_2), log1p(&(excess.sqrt() * (x + 1.0).sqrt() + excess)))
}
