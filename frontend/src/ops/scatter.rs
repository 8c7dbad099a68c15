//! Copies of a tensor with some elements replaced, at positions that come from data.

use super::prelude::*;
use graph::Scatter;

pub const OPERATORS: &[Operator] = &[
    op("Scatter", 9, scatter_elements),
    op("ScatterElements", 11, scatter_elements),
    op("ScatterND", 11, scatter_nd),
    op("TensorScatter", 24, tensor_scatter),
];

/// How an update meets what is already in its place.
#[derive(Clone, Copy)]
enum Reduction {
    Replace,
    Combine(Binary),
    Mean,
}

/// Where the update at an index goes.
type Place<'a> = &'a dyn Fn(&mut Scatter, &[Index]) -> Vec<Index>;

fn scatter_elements(g: &mut Builder, n: &Node) -> Result<Value> {
    let (data, indices, updates) = (n.input(0)?, n.integer_input(1)?, n.input(2)?);
    let axis = sizes::axis(n.get("axis", 0)?, data.rank())?;
    ensure!(indices.rank() == data.rank(), "the indices must have the rank of the data");
    g.same_shape(indices.shape(), updates.shape())?;
    for other in (0..data.rank()).filter(|&other| other != axis) {
        let shown = [updates.shape()[other].clone(), data.shape()[other].clone()];
        g.require(&shown[1] - &shown[0], "the updates are larger than the data", &shown)?;
    }
    update(g, n, &|scatter, i| {
        replaced(i, axis, scatter.position(&indices.at(i), &data.shape()[axis]))
    })
}

fn scatter_nd(g: &mut Builder, n: &Node) -> Result<Value> {
    let (data, indices, updates) = (n.input(0)?, n.integer_input(1)?, n.input(2)?);
    let (depth, tuples) =
        indices.shape().split_last().ok_or_else(|| invalid!("the indices are a scalar"))?;
    let depth = g.fixed(depth)? as usize;
    ensure!(depth <= data.rank(), "{depth} coordinates are too many for the data");
    let (indexed, slice) = data.shape().split_at(depth);
    g.same_shape(updates.shape(), &[tuples, slice].concat())?;
    update(g, n, &|scatter, i| {
        let (tuple, within) = i.split_at(tuples.len());
        let coordinate = |axis: i64| indices.at(&[tuple, &[axis.into()]].concat());
        let place =
            (0..).zip(indexed).map(|(axis, size)| scatter.position(&coordinate(axis), size));
        place.chain(within.iter().cloned()).collect()
    })
}

fn tensor_scatter(g: &mut Builder, n: &Node) -> Result<Value> {
    let (cache, updates) = (n.input(0)?, n.input(1)?);
    same_type(&[cache, updates])?;
    let axis = sizes::axis(n.get("axis", -2)?, cache.rank())?;
    ensure!(
        axis > 0 && updates.rank() == cache.rank(),
        "both inputs need a batch and a sequence axis"
    );
    let (capacity, length) = (&cache.shape()[axis], &updates.shape()[axis]);
    g.same_shape(updates.shape(), &replaced(cache.shape(), axis, length))?;
    g.require(
        capacity - length,
        "the update is longer than the cache",
        &[length.clone(), capacity.clone()],
    )?;
    let circular = n.choice("mode", &[("linear", false), ("circular", true)])?;
    let Some(starts) = n.optional(2)? else {
        return Ok(g.scatter(cache, updates.shape(), |_, i| (i.to_vec(), updates.at(i))));
    };
    g.same_shape(starts.shape(), &cache.shape()[..1])?;
    Ok(g.scatter(cache, updates.shape(), |scatter, i| {
        let position = starts.at(&i[..1]).cast(DType::I64) + Expr::index(&i[axis]);
        let position = if circular { position % Expr::index(capacity) } else { position };
        (replaced(i, axis, scatter.position(&position, capacity)), updates.at(i))
    }))
}

/// Applies the node's updates to its data, under its reduction.
fn update(g: &mut Builder, n: &Node, place: Place) -> Result<Value> {
    use Reduction::{Combine, Mean, Replace};
    let (data, updates) = (n.input(0)?, n.input(2)?);
    same_type(&[data, updates])?;
    let logical = data.dtype() == DType::Bool;
    let combine = |numeric, on_booleans| Combine(if logical { on_booleans } else { numeric });
    let reductions = [
        ("none", Replace),
        ("add", combine(Binary::Add, Binary::Or)),
        ("mul", combine(Binary::Mul, Binary::And)),
        ("max", combine(Binary::Max, Binary::Or)),
        ("min", combine(Binary::Min, Binary::And)),
        ("mean", Mean),
    ];
    match n.choice("reduction", &reductions)? {
        Replace => {
            Ok(g.scatter(data, updates.shape(), |scatter, i| (place(scatter, i), updates.at(i))))
        }
        Combine(op) => Ok(accumulate(g, op, data, updates, place)),
        Mean if logical => Err(invalid!("booleans have no mean")),
        Mean => Ok(mean(g, data, updates, place)),
    }
}

fn accumulate(g: &mut Builder, op: Binary, data: &Value, updates: &Value, place: Place) -> Value {
    g.scatter(data, updates.shape(), |scatter, i| {
        let place = place(scatter, i);
        let earlier = scatter.result.at(&place);
        (place, earlier.binary(op, &updates.at(i).cast(earlier.dtype())))
    })
}

/// The data counts as one of the values, and integers round down.
fn mean(g: &mut Builder, data: &Value, updates: &Value, place: Place) -> Value {
    let wide = match data.dtype() {
        DType::U64 => DType::U64,
        dtype if dtype.is_float() => dtype.register(),
        _ => DType::I64,
    };
    let widened = g.cast(data, wide);
    let sums = accumulate(g, Binary::Add, &widened, updates, place);
    let [own, each] = [data, updates].map(|x| g.fill(DType::I32, x.shape(), 1.into()));
    let counts = accumulate(g, Binary::Add, &own, &each, place);
    g.compute(data.dtype(), data.shape(), |i| {
        let (sum, count) = (sums.at(i), counts.at(i).cast(wide));
        match wide.is_signed() {
            true => &sum / &count - (&sum % &count).lt(0).cast(wide),
            false => sum / count,
        }
    })
}
