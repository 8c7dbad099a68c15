//! Reductions over axes. Each is worked out in the register type with its axes kept, and then
//! brought to the type and shape that the model wants.

use super::elementwise::numeric;
use super::prelude::*;
use super::shape::{given_axes, without_axes};

pub const OPERATORS: &[Operator] = &[
    op("ReduceSum", 1, |g, n| reduction(g, n, |g, x, axes| sum(g, x, axes, |x| x))),
    op("ReduceSumSquare", 1, |g, n| reduction(g, n, |g, x, axes| sum(g, x, axes, |x| &x * &x))),
    op("ReduceL1", 1, |g, n| reduction(g, n, |g, x, axes| sum(g, x, axes, |x| x.abs()))),
    op("ReduceL2", 1, |g, n| reduction(g, n, l2)),
    op("ReduceLogSum", 1, |g, n| reduction(g, n, log_sum)),
    op("ReduceLogSumExp", 1, |g, n| reduction(g, n, log_sum_exp)),
    op("ReduceMean", 1, |g, n| reduction(g, n, |g, x, axes| Ok(mean(g, numeric(x)?, axes, |x| x)))),
    op("ReduceProd", 1, |g, n| reduction(g, n, product)),
    op("ReduceMax", 1, |g, n| reduction(g, n, |g, x, axes| Ok(extreme(g, x, axes, Binary::Max)))),
    op("ReduceMin", 1, |g, n| reduction(g, n, |g, x, axes| Ok(extreme(g, x, axes, Binary::Min)))),
    op("ArgMax", 1, |g, n| arg(g, n, Binary::Max)),
    op("ArgMin", 1, |g, n| arg(g, n, Binary::Min)),
];

type Reduction = fn(&mut Builder, &Value, &[usize]) -> Result<Value>;

fn reduction(g: &mut Builder, n: &Node, reduce: Reduction) -> Result<Value> {
    let x = n.input(0)?;
    let mut axes = given_axes(g, n)?.unwrap_or_default();
    if axes.is_empty() && !n.get("noop_with_empty_axes", false)? {
        axes.extend(0..x.rank() as i64);
    }
    let axes: Vec<_> = axes.iter().map(|&axis| sizes::axis(axis, x.rank())).try_collect()?;
    let axes = axes.into_iter().sorted().dedup().collect_vec();
    let result = reduce(g, x, &axes)?;
    let result = g.cast(&result, x.dtype());
    Ok(if n.get("keepdims", true)? { result } else { without_axes(g, &result, &axes) })
}

fn sum(g: &mut Builder, x: &Value, axes: &[usize], term: fn(Expr) -> Expr) -> Result<Value> {
    Ok(g.reduce(Binary::Add, numeric(x)?, axes, term))
}

fn product(g: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    Ok(g.reduce(Binary::Mul, numeric(x)?, axes, |x| x))
}

/// The mean of `term` over `axes`, which are kept.
pub fn mean(g: &mut Builder, x: &Value, axes: &[usize], term: impl FnOnce(Expr) -> Expr) -> Value {
    let count = Expr::index(axes.iter().map(|&axis| &x.shape()[axis]).product::<Index>());
    let total = g.reduce(Binary::Add, x, axes, term);
    g.unary(&total, |total| &total / count.cast(total.dtype()))
}

fn as_floats(g: &mut Builder, x: &Value) -> Value {
    g.cast(x, if x.dtype().is_float() { x.dtype().register() } else { DType::F64 })
}

fn l2(g: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    let x = as_floats(g, x);
    let squares = sum(g, &x, axes, |x| &x * &x)?;
    Ok(g.unary(&squares, |squares| squares.sqrt()))
}

fn log_sum(g: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    let x = as_floats(g, x);
    let total = sum(g, &x, axes, |x| x)?;
    Ok(g.unary(&total, |total| total.log()))
}

fn log_sum_exp(g: &mut Builder, x: &Value, axes: &[usize]) -> Result<Value> {
    let x = as_floats(g, x);
    let greatest = g.reduce(Binary::Larger, &x, axes, |x| x);
    let shift =
        g.unary(&greatest, |greatest| greatest.abs().lt(f64::INFINITY).select(&greatest, 0.0));
    let powers = g.map(x.dtype(), [&x, &shift], |[x, shift]| (x - shift).exp())?;
    let logarithm = log_sum(g, &powers, axes)?;
    g.map(x.dtype(), [&logarithm, &shift], |[logarithm, shift]| logarithm + shift)
}

/// `op` is `Max` or `Min`.
fn extreme(g: &mut Builder, x: &Value, axes: &[usize], op: Binary) -> Value {
    let dtype = x.dtype();
    if dtype == DType::Bool {
        return g.reduce(if op == Binary::Max { Binary::Or } else { Binary::And }, x, axes, |x| x);
    }
    let result = g.reduce(op, x, axes, |x| x);
    match op.identity(dtype).filter(|_| dtype.is_integer() && dtype != result.dtype()) {
        // Over no elements, the result is the limit of the narrow type and not of its register.
        Some(limit) => g.unary(&result, |result| result.binary(op, &limit.into())),
        None => result,
    }
}

fn arg(g: &mut Builder, n: &Node, op: Binary) -> Result<Value> {
    let x = numeric(n.input(0)?)?;
    let axis = sizes::axis(n.get("axis", 0)?, x.rank())?;
    g.require(&x.shape()[axis] - 1, "an empty axis has no extreme", x.shape())?;
    let place = place_of_extreme(g, x, axis, op, n.get("select_last_index", false)?);
    Ok(if n.get("keepdims", true)? { place } else { without_axes(g, &place, &[axis]) })
}

/// The first or last place along `axis`, which is kept, that holds the extreme or a NaN.
pub fn place_of_extreme(g: &mut Builder, x: &Value, axis: usize, op: Binary, last: bool) -> Value {
    let best = g.reduce(op, x, &[axis], |x| x);
    // Places of 32 bits fit in vector lanes.
    let is_short = g.assume(-&x.shape()[axis] + i64::from(i32::MAX));
    let (pick, dtype) = (
        if last { Binary::Larger } else { Binary::Smaller },
        if is_short { DType::I32 } else { DType::I64 },
    );
    let never = Expr::from(pick.identity(dtype).expect("an extreme has an identity"));
    let places = g.compute(dtype, best.shape(), |i| {
        Expr::reduce(pick, &x.shape()[axis..=axis], |r| {
            attains(&x.at(&replaced(i, axis, &r[0])), &best.at(i))
                .select(&Expr::index(&r[0]).cast(dtype), never)
        })
    });
    g.cast(&places, DType::I64)
}

/// Whether `x` is the extreme `best`, which a NaN always is.
fn attains(x: &Expr, best: &Expr) -> Expr {
    if x.dtype().is_float() { x.equals(best) | x.is_nan() } else { x.equals(best) }
}
