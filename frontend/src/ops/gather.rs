//! Reading at positions that come from data. A position out of range fails the run.

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("Gather", 1, |g, n| gather(g, n.input(0)?, n.integer_input(1)?, axis(n)?)),
    op("GatherElements", 11, gather_elements),
    op("GatherND", 11, gather_nd),
];

fn axis(n: &Node) -> Result<usize> {
    sizes::axis(n.get("axis", 0)?, n.input(0)?.rank())
}

pub fn gather(g: &mut Builder, x: &Value, indices: &Value, axis: usize) -> Result<Value> {
    let size = &x.shape()[axis];
    let shape = [&x.shape()[..axis], indices.shape(), &x.shape()[axis + 1..]].concat();
    let picked = axis..axis + indices.rank();
    let element = |i: &[Index], place| x.at(&[&i[..axis], &[place], &i[picked.end..]].concat());
    match sole_position(g, indices, size)? {
        Some(place) => g.checked(x.dtype(), &shape, |i| element(i, place)),
        None => g.checked(x.dtype(), &shape, |i| {
            indices.at(&i[picked.clone()]).lookup(size, |place| element(i, place))
        }),
    }
}

/// The position, if there is only one and it is known. The gather is then a view.
fn sole_position(g: &mut Builder, indices: &Value, size: &Index) -> Result<Option<Index>> {
    let known = (indices.elements() == 1).then(|| g.known(indices)?.pop()).flatten();
    let Some(given) = known.map(sizes::tamed) else { return Ok(None) };
    let place = match () {
        () if given.is_negative() => &given + size,
        () if g.assume(given.clone()) => given.clone(),
        () => return Ok(None),
    };
    let inside = place.lesser(size - &place - 1);
    g.require(inside, "an index is out of range for its axis", &[given, size.clone()])?;
    Ok(Some(place))
}

fn gather_elements(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, indices, axis) = (n.input(0)?, n.integer_input(1)?, axis(n)?);
    ensure!(x.rank() == indices.rank(), "the data and the indices must have the same rank");
    for other in (0..x.rank()).filter(|&other| other != axis) {
        let pair = [indices.shape()[other].clone(), x.shape()[other].clone()];
        g.require(&pair[1] - &pair[0], "the indices are larger than the data", &pair)?;
    }
    Ok(g.compute(x.dtype(), indices.shape(), |i| {
        indices.at(i).lookup(&x.shape()[axis], |place| x.at(&replaced(i, axis, place)))
    }))
}

fn gather_nd(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, indices) = (n.input(0)?, n.integer_input(1)?);
    let (depth, tuples) =
        indices.shape().split_last().ok_or_else(|| invalid!("its indices have rank 0"))?;
    let batch = usize::try_from(n.get("batch_dims", 0)?).unwrap_or(usize::MAX);
    let depth = g.fixed(depth)? as usize;
    ensure!(batch <= tuples.len() && batch + depth <= x.rank(), "its indices name too many axes");
    g.same_shape(&x.shape()[..batch], &tuples[..batch])?;
    g.checked(x.dtype(), &[tuples, &x.shape()[batch + depth..]].concat(), |i| {
        let (tuple, rest) = i.split_at(tuples.len());
        let component = |k: i64| indices.at(&[tuple, &[k.into()]].concat());
        look_up_all(x, &tuple[..batch], &(0..depth as i64).map(component).collect_vec(), rest)
    })
}

/// The element of `x` at `front`, then `positions`, then `rest`.
fn look_up_all(x: &Value, front: &[Index], positions: &[Expr], rest: &[Index]) -> Expr {
    let Some((position, later)) = positions.split_first() else {
        return x.at(&[front, rest].concat());
    };
    position.lookup(&x.shape()[front.len()], |place| {
        look_up_all(x, &[front, &[place]].concat(), later, rest)
    })
}
