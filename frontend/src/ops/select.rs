//! Operators that choose elements by their values. A host step finds the positions, and ordinary
//! kernels prepare its keys and gather its choice.

use super::gather::gather;
use super::prelude::*;
use tensor_ir::Var;
use tensor_ir::plan::{Call, Host};

pub const OPERATORS: &[Operator] = &[
    op("NonZero", 9, |g, n| Ok(non_zero(g, n.input(0)?))),
    op("Compress", 9, compress),
    multi("TopK", 1, top_k),
    multi("Unique", 11, unique),
    op("NonMaxSuppression", 10, non_max_suppression),
];

/// How many of `candidates` are chosen.
fn chosen_count(candidates: &Index) -> Var {
    Var::size("chosen", (candidates.estimate() / 2).max(2))
}

fn non_zero(g: &mut Builder, x: &Value) -> Value {
    let (mask, rank) = (g.cast(x, DType::Bool), Index::from(x.rank() as i64));
    // Older exporters spell a range as the positions in a list of ones.
    if x.rank() == 1 && mask.uniform().is_some_and(Scalar::is_true) {
        return g.compute(DType::I64, &[rank, x.elements()], |i| Expr::index(&i[1]));
    }
    if let Some(positions) = g.true_positions.get(x) {
        return positions.clone();
    }
    let count = chosen_count(&x.elements());
    let result = (DType::I64, vec![rank, Index::from(&count)]);
    let positions = g.call(Call::Host(Host::NonZero), &[mask], &[result], vec![count]).remove(0);
    g.true_positions.insert(x.clone(), positions.clone());
    positions
}

/// The input and its axis. With no axis, the input is flattened.
fn along_axis_or_flat(g: &mut Builder, n: &Node) -> Result<(Value, usize)> {
    let x = n.input(0)?;
    match n.attribute("axis")? {
        Some(axis) => Ok((x.clone(), sizes::axis(axis, x.rank())?)),
        None => Ok((g.reshape(x, &[x.elements()]), 0)),
    }
}

fn compress(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, axis) = along_axis_or_flat(g, n)?;
    let condition = n.input(1)?;
    dims::<1>(condition)?;
    let positions = non_zero(g, condition);
    let positions = g.reshape(&positions, &positions.shape()[1..]);
    gather(g, &x, &positions, axis)
}

/// A signed integer that sorts as `x` does. The zeros are equal, and NaN comes last.
fn sort_key(x: Expr) -> Expr {
    let signed = if x.dtype().bits() == 64 { DType::I64 } else { DType::I32 };
    let (least, most) = signed.integer_range();
    let [least, most] = [least, most].map(|extreme| Expr::from(Scalar::int(signed, extreme)));
    match x.dtype() {
        DType::U32 | DType::U64 => x.bitcast(signed) ^ least,
        DType::F32 | DType::F64 => {
            let bits = x.bitcast(signed);
            x.is_nan().select(&most, bits.lt(0).select(&(least - &bits), &bits))
        }
        _ => x.cast(signed),
    }
}

fn top_k(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let axis = sizes::axis(n.get("axis", -1)?, x.rank())?;
    let counts =
        if n.opset < 10 { vec![n.required::<i64>("k")?.into()] } else { g.indices(n.input(1)?)? };
    let [count] = &counts[..] else { return Err(invalid!("k must be one number")) };
    let length = &x.shape()[axis];
    let shown = [count.clone(), length.clone()];
    g.require(count.lesser(length - count), "k is negative or longer than the axis", &shown)?;

    let mut swap = (0..x.rank()).collect_vec();
    swap.swap(axis, x.rank() - 1);
    let (rows, largest) = (g.transpose(x, &swap), n.get("largest", true)?);
    let key_type = sort_key(Expr::number(x.dtype(), 0.0)).dtype();
    let keys = g.compute(key_type, rows.shape(), |i| {
        if largest { !sort_key(rows.at(i)) } else { sort_key(rows.at(i)) }
    });
    let result = (DType::I64, replaced(rows.shape(), x.rank() - 1, count));
    let inputs = [keys, g.sizes(DType::I64, &[], counts)];
    let positions = g.call(Call::Host(Host::Least), &inputs, &[result], Vec::new()).remove(0);
    let positions = g.transpose(&positions, &swap);
    let values = g.compute(x.dtype(), positions.shape(), |i| {
        positions.at(i).lookup(length, |at| x.at(&replaced(i, axis, at)))
    });
    Ok(vec![values, positions])
}

fn unique(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (x, axis) = along_axis_or_flat(g, n)?;
    let others = (0..x.rank()).filter(|&other| other != axis);
    let rows = g.transpose(&x, &[axis].into_iter().chain(others).collect_vec());
    let length = &x.shape()[axis];
    let rows = g.reshape(&rows, &[length.clone(), rows.shape()[1..].iter().product()]);
    let keys = g.compute(DType::I64, rows.shape(), |i| sort_key(rows.at(i)));
    let count = chosen_count(length);
    let groups = Index::from(&count);
    let results = [&groups, length, &groups].map(|size| (DType::I64, vec![size.clone()]));
    let host = Host::Unique { sorted: n.get("sorted", true)? };
    let mut outputs = g.call(Call::Host(host), &[keys], &results, vec![count]);
    outputs.insert(0, gather(g, &x, &outputs[0], axis)?);
    Ok(outputs)
}

fn non_max_suppression(g: &mut Builder, n: &Node) -> Result<Value> {
    let (boxes, scores) = (n.float_input(0)?, n.float_input(1)?);
    let [batches, _, candidates] = dims(scores)?;
    g.same_shape(boxes.shape(), &[batches.clone(), candidates.clone(), 4.into()])?;
    let mut inputs = vec![g.cast(boxes, DType::F32), g.cast(scores, DType::F32)];
    let settings = [(2, DType::I64, Some(0.0)), (3, DType::F32, Some(0.0)), (4, DType::F32, None)];
    for (position, dtype, default) in settings {
        let given = n.optional(position)?.filter(|value| value.elements() != 0);
        let given = given.map(|value| g.single(value)).transpose()?;
        let setting = given.or(default.map(|default| Expr::number(dtype, default)));
        inputs.extend(setting.map(|setting| g.compute(dtype, &[], |_| setting)));
    }
    let count = chosen_count(&candidates.lesser(256));
    let result = (DType::I64, vec![Index::from(&count), 3.into()]);
    let host = Host::Suppression { centred: n.get("center_point_box", false)? };
    Ok(g.call(Call::Host(host), &inputs, &[result], vec![count]).remove(0))
}
