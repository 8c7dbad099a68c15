//! Running totals along an axis.

use super::elementwise::log1p;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("CumSum", 11, |g, n| cumulative(g, n, Binary::Add)),
    op("CumProd", 26, |g, n| cumulative(g, n, Binary::Mul)),
    op("LogCumSumExp", 29, log_cum_sum_exp),
];

/// Combines each element along `axis` with the result before it, in the register type.
pub fn running(
    g: &mut Builder,
    x: &Value,
    axis: usize,
    combine: impl FnOnce(Expr, Expr) -> Expr,
) -> Value {
    g.scan(x.dtype().register(), x.shape(), |totals, i| {
        let before = &i[axis] - 1;
        Expr::guard(
            [before.clone()],
            combine(totals.at(&replaced(i, axis, before)), x.at(i)),
            x.at(i),
        )
    })
}

/// `x` backwards along `axis` if `reverse` is set, else as it is.
pub fn directed(g: &mut Builder, x: &Value, axis: usize, reverse: bool) -> Value {
    if !reverse {
        return x.clone();
    }
    g.compute(x.dtype(), x.shape(), |i| x.at(&replaced(i, axis, &x.shape()[axis] - &i[axis] - 1)))
}

fn cumulative(g: &mut Builder, n: &Node, op: Binary) -> Result<Value> {
    let x = n.input(0)?;
    ensure!(x.dtype() != DType::Bool, "the input must hold numbers");
    let [axis] = g.ints(n.input(1)?)?[..] else { return Err(invalid!("there must be one axis")) };
    let (axis, reverse) = (sizes::axis(axis, x.rank())?, n.get("reverse", false)?);
    let terms = directed(g, x, axis, reverse);
    let mut totals = running(g, &terms, axis, |total, term| total.binary(op, &term));
    if n.get("exclusive", false)? {
        let identity = op.identity(totals.dtype()).expect("sums and products have an identity");
        totals = g.compute(totals.dtype(), x.shape(), |i| {
            let before = &i[axis] - 1;
            Expr::guard(
                [before.clone()],
                totals.at(&replaced(i, axis, before)),
                Expr::from(identity),
            )
        });
    }
    let totals = directed(g, &totals, axis, reverse);
    Ok(g.cast(&totals, x.dtype()))
}

fn log_cum_sum_exp(g: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.float_input(0)?;
    let totals = running(g, x, sizes::axis(n.get("axis", 0)?, x.rank())?, |a, b| {
        let (high, low) = (a.max(&b), a.min(&b));
        // Two equal infinities have no difference, but their sum is plain.
        let gap = high.equals(&low).select(&high.like(0.0), low - &high);
        high + log1p(&gap.exp())
    });
    Ok(g.cast(&totals, x.dtype()))
}
