//! Comparisons, logic, and operations on bits.

use super::elementwise::{arithmetic, numeric};
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("Equal", 7, |g, n| compare(g, n, |a, b| a.equals(b))),
    op("Less", 7, |g, n| order(g, n, |a, b| a.lt(b))),
    op("LessOrEqual", 12, |g, n| order(g, n, |a, b| a.le(b))),
    op("Greater", 7, |g, n| order(g, n, |a, b| a.gt(b))),
    op("GreaterOrEqual", 12, |g, n| order(g, n, |a, b| a.ge(b))),
    op("IsNaN", 9, |g, n| g.map(DType::Bool, [n.float_input(0)?], |[x]| x.is_nan())),
    op("IsInf", 10, is_inf),
    op("Not", 1, |g, n| Ok(g.unary(boolean(n.input(0)?)?, |x| !x))),
    op("And", 7, |g, n| logical(g, n, |a, b| a & b)),
    op("Or", 7, |g, n| logical(g, n, |a, b| a | b)),
    op("Xor", 7, |g, n| logical(g, n, |a, b| a ^ b)),
    op("Where", 9, choose),
    op("BitwiseNot", 18, |g, n| Ok(g.unary(n.integer_input(0)?, |x| !x))),
    op("BitwiseAnd", 18, |g, n| bitwise(g, n, |a, b| a & b)),
    op("BitwiseOr", 18, |g, n| bitwise(g, n, |a, b| a | b)),
    op("BitwiseXor", 18, |g, n| bitwise(g, n, |a, b| a ^ b)),
    op("BitShift", 11, shift),
];

type Element = fn(&Expr, &Expr) -> Expr;

fn boolean(value: &Value) -> Result<&Value> {
    ensure!(value.dtype() == DType::Bool, "it takes booleans, not {}", value.dtype());
    Ok(value)
}

fn compare(g: &mut Builder, n: &Node, element: Element) -> Result<Value> {
    let (a, b) = (n.input(0)?, n.input(1)?);
    same_type(&[a, b])?;
    g.map(DType::Bool, [a, b], |[a, b]| element(&a, &b))
}

fn order(g: &mut Builder, n: &Node, element: Element) -> Result<Value> {
    numeric(n.input(0)?)?;
    compare(g, n, element)
}

fn logical(g: &mut Builder, n: &Node, element: Element) -> Result<Value> {
    boolean(n.input(0)?)?;
    compare(g, n, element)
}

fn bitwise(g: &mut Builder, n: &Node, element: Element) -> Result<Value> {
    n.integer_input(0)?;
    arithmetic(g, n, element)
}

fn is_inf(g: &mut Builder, n: &Node) -> Result<Value> {
    let sought = |name, infinity| n.get(name, true).map(|on| if on { infinity } else { f64::NAN });
    let above = sought("detect_positive", f64::INFINITY)?;
    let below = sought("detect_negative", f64::NEG_INFINITY)?;
    g.map(DType::Bool, [n.float_input(0)?], |[x]| x.equals(above) | x.equals(below))
}

fn choose(g: &mut Builder, n: &Node) -> Result<Value> {
    let (condition, a, b) = (boolean(n.input(0)?)?, n.input(1)?, n.input(2)?);
    same_type(&[a, b])?;
    g.map(a.dtype(), [condition, a, b], |[condition, a, b]| condition.select(&a, b))
}

/// A count outside the type's width shifts every bit out.
fn shift(g: &mut Builder, n: &Node) -> Result<Value> {
    let width = i64::from(n.integer_input(0)?.dtype().bits());
    n.required::<&str>("direction")?;
    let left = n.choice("direction", &[("LEFT", true), ("RIGHT", false)])?;
    arithmetic(g, n, |x, count| {
        let within = (count & -width).equals(0);
        match left {
            true => within.select(&(x << count), 0),
            false => within.select(&(x >> count), x >> (width - 1) >> 1),
        }
    })
}
