//! Softmax and its relatives, and the losses that go with them.

use super::elementwise::log1p;
use super::prelude::*;
use super::reduce::place_of_extreme;
use super::shape::as_matrix;

pub const OPERATORS: &[Operator] = &[
    op("Softmax", 1, |g, n| Ok(softmax(g, n.float_input(0)?, &axes(n)?))),
    op("LogSoftmax", 1, |g, n| Ok(log_softmax(g, n.float_input(0)?, &axes(n)?))),
    op("Hardmax", 1, hardmax),
    op("NegativeLogLikelihoodLoss", 12, |g, n| likelihood_loss(g, n, n.float_input(0)?)),
    multi("SoftmaxCrossEntropyLoss", 12, cross_entropy_loss),
];

/// Before opset 13, an axis brings all later ones with it.
fn axes(n: &Node) -> Result<Vec<usize>> {
    let (rank, old) = (n.input(0)?.rank(), n.opset < 13);
    let axis = sizes::axis(n.get("axis", if old { 1 } else { -1 })?, rank)?;
    Ok((axis..if old { rank } else { axis + 1 }).collect())
}

pub fn softmax(g: &mut Builder, x: &Value, axes: &[usize]) -> Value {
    let greatest = g.reduce(Binary::Larger, x, axes, |x| x);
    let powers =
        g.compute(greatest.dtype(), x.shape(), |i| (x.at(i) - greatest.broadcast_at(i)).exp());
    let total = g.reduce(Binary::Add, &powers, axes, |power| power);
    let scale = g.unary(&total, |total| total.reciprocal());
    g.compute(x.dtype(), x.shape(), |i| powers.at(i) * scale.broadcast_at(i))
}

fn log_softmax(g: &mut Builder, x: &Value, axes: &[usize]) -> Value {
    let greatest = g.reduce(Binary::Larger, x, axes, |x| x);
    let shifted = |i: &[Index]| x.at(i) - greatest.broadcast_at(i);
    let mut sum = |term: fn(Expr) -> Expr| {
        let terms = g.compute(greatest.dtype(), x.shape(), |i| term(shifted(i)));
        g.reduce(Binary::Add, &terms, axes, |term| term)
    };
    // The greatest element adds one to the sum, which would swamp the others if it is far ahead.
    let ties = sum(|x| x.equals(0.0).cast(x.dtype()));
    let rest = sum(|x| (!x.equals(0.0)).select(&x.exp(), 0.0));
    let logarithm =
        g.compute(rest.dtype(), rest.shape(), |i| log1p(&(ties.at(i) - 1.0 + rest.at(i))));
    g.compute(x.dtype(), x.shape(), |i| shifted(i) - logarithm.broadcast_at(i))
}

fn hardmax(g: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.float_input(0)?;
    let (rows, axis) = match axes(n)?[..] {
        [axis] => (x.clone(), axis),
        ref axes => (as_matrix(g, x, axes[0]), 1),
    };
    let place = place_of_extreme(g, &rows, axis, Binary::Max, false);
    let hot =
        g.compute(x.dtype(), rows.shape(), |i| place.broadcast_at(i).equals(Expr::index(&i[axis])));
    Ok(g.reshape(&hot, x.shape()))
}

#[derive(Clone, Copy)]
enum Total {
    Mean,
    Sum,
    None,
}

/// `scores` has the classes on axis 1, and the node's inputs 1 and 2 are the labels and weights.
fn likelihood_loss(g: &mut Builder, n: &Node, scores: &Value) -> Result<Value> {
    let (labels, weights) = (n.integer_input(1)?, n.optional(2)?);
    let classes = &scores.shape()[sizes::axis(1, scores.rank())?];
    let shape =
        g.same_shape(labels.shape(), &[&scores.shape()[..1], &scores.shape()[2..]].concat())?;
    if let Some(weights) = weights {
        same_type(&[scores, weights])?;
        g.same_shape(weights.shape(), std::slice::from_ref(classes))?;
    }
    let (dtype, ignored) = (scores.dtype().register(), n.attribute::<i64>("ignore_index")?);
    // `term` of each label's class, and zero for an ignored label, which need not be a class.
    let mut per_label = |term: &dyn Fn(&[Index], Index) -> Expr| {
        g.compute(dtype, &shape, |i| {
            let label = labels.at(i).cast(DType::I64);
            let counts =
                ignored.map_or(Scalar::from(true).into(), |ignored| !label.equals(ignored));
            counts.select(&counts.select(&label, 0).lookup(classes, |class| term(i, class)), 0.0)
        })
    };
    let weight = |class| weights.map_or(Expr::number(dtype, 1.0), |weights| weights.at(&[class]));
    let shares = per_label(&|_, class| weight(class));
    let losses = per_label(&|i, class| {
        -scores.at(&[&i[..1], std::slice::from_ref(&class), &i[1..]].concat()) * weight(class)
    });

    let totals = [("mean", Total::Mean), ("sum", Total::Sum), ("none", Total::None)];
    let mut sum = |x: &Value| g.compute(dtype, &[], |_| Expr::sum(&shape, |i| x.at(i))).at(&[]);
    let total = match n.choice("reduction", &totals)? {
        Total::Mean => sum(&losses) / sum(&shares),
        Total::Sum => sum(&losses),
        Total::None => return Ok(g.cast(&losses, scores.dtype())),
    };
    Ok(g.compute(scores.dtype(), &[], |_| total))
}

fn cross_entropy_loss(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let scores = n.float_input(0)?;
    let logarithms = log_softmax(g, scores, &[sizes::axis(1, scores.rank())?]);
    Ok(vec![likelihood_loss(g, n, &logarithms)?, logarithms])
}
