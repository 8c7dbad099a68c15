//! Arithmetic, element by element.

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("Add", 7, |g, n| arithmetic(g, n, |a, b| a + b)),
    op("Sub", 7, |g, n| arithmetic(g, n, |a, b| a - b)),
    op("Mul", 7, |g, n| arithmetic(g, n, |a, b| a * b)),
    op("Div", 7, |g, n| arithmetic(g, n, |a, b| a / b)),
];

fn arithmetic(g: &mut Builder, n: &Node, element: fn(Expr, Expr) -> Expr) -> Result<Value> {
    let (a, b) = (n.input(0)?, n.input(1)?);
    same_type(&[a, b])?;
    g.map(a.dtype(), [a, b], |[a, b]| element(a, b))
}
