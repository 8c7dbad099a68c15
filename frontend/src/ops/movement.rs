//! Operators that reorder, repeat or join elements.

use super::prelude::*;
use super::qdq;

pub const OPERATORS: &[Operator] = &[
    op("Transpose", 1, transpose),
    op("Concat", 4, concat),
    op("Expand", 8, expand),
    op("Tile", 6, tile),
    op("DepthToSpace", 1, depth_to_space),
    op("SpaceToDepth", 1, space_to_depth),
    op("ReverseSequence", 10, reverse_sequence),
];

fn transpose(g: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let order = n.get("perm", (0..x.rank() as i64).rev().collect_vec())?;
    ensure!(order.len() == x.rank(), "the permutation {order:?} must name every axis");
    Ok(qdq::transpose(g, x, &sizes::axes(&order, x.rank())?))
}

fn concat(g: &mut Builder, n: &Node) -> Result<Value> {
    let parts = n.variadic()?;
    g.concat(&parts, sizes::axis(n.required("axis")?, parts[0].rank())?)
}

fn expand(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, target) = (n.input(0)?, g.indices(n.input(1)?)?);
    g.require_shape(&target)?;
    let shape = g.broadcast_shape([x.shape(), &target]);
    g.require_broadcast(&target, &shape)?;
    let x = g.stretch(x, &shape)?;
    if x.shape() == shape { Ok(x) } else { g.checked(x.dtype(), &shape, |i| x.broadcast_at(i)) }
}

fn tile(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, repeats) = (n.input(0)?, g.indices(n.input(1)?)?);
    ensure!(repeats.len() == x.rank(), "it needs one repeat count for each axis");
    g.require_shape(&repeats)?;
    let shape = x.shape().iter().zip(&repeats).map(|(size, count)| size * count).collect_vec();
    g.checked(x.dtype(), &shape, |i| {
        x.at(&i.iter().zip(x.shape()).map(|(i, size)| i % size).collect_vec())
    })
}

/// The side of a block, and whether the channel changes faster than the place in the block.
fn blocks(n: &Node) -> Result<(Index, bool)> {
    let side = sizes::count("blocksize", n.required("blocksize")?)?;
    Ok((side.into(), n.choice("mode", &[("DCR", true), ("CRD", false)])?))
}

fn depth_to_space(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, (side, channel_last)) = (n.input(0)?, blocks(n)?);
    let [batch, depth, height, width] = dims(x)?;
    let channels = g.divide(depth, &(&side * &side))?;
    let (split, order) = match channel_last {
        true => ([batch, &side, &side, &channels, height, width], [0, 3, 4, 1, 5, 2]),
        false => ([batch, &channels, &side, &side, height, width], [0, 1, 4, 2, 5, 3]),
    };
    let shape = [batch.clone(), channels.clone(), height * &side, width * &side];
    shuffle(g, x, split, order, &shape)
}

fn space_to_depth(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, (side, channel_last)) = (n.input(0)?, blocks(n)?);
    let [batch, channels, height, width] = dims(x)?;
    let (rows, columns) = (g.divide(height, &side)?, g.divide(width, &side)?);
    let order = if channel_last { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
    let shape = [batch.clone(), channels * &side * &side, rows.clone(), columns.clone()];
    shuffle(g, x, [batch, channels, &rows, &side, &columns, &side], order, &shape)
}

fn shuffle(
    g: &mut Builder,
    x: &Value,
    split: [&Index; 6],
    order: [usize; 6],
    shape: &[Index],
) -> Result<Value> {
    g.require_shape(shape)?;
    let split = g.reshape(x, &split.map(Index::clone));
    let moved = g.transpose(&split, &order);
    Ok(g.reshape(&moved, shape))
}

fn reverse_sequence(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, lengths) = (n.input(0)?, n.integer_input(1)?);
    let axes = sizes::axes(&[n.get("time_axis", 0)?, n.get("batch_axis", 1)?], x.rank())?;
    let (time, batch) = (axes[0], axes[1]);
    g.same_shape(lengths.shape(), &x.shape()[batch..=batch])?;
    Ok(g.compute(x.dtype(), x.shape(), |i| {
        let (step, length) =
            (Expr::index(&i[time]), lengths.at(&i[batch..=batch]).cast(DType::I64));
        let source = step.lt(&length).select(&(&length - 1 - &step), &step);
        source.lookup(&x.shape()[time], |step| x.at(&replaced(i, time, step)))
    }))
}
