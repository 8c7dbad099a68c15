//! Operators that take part of a tensor, or put a border round it.

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("Slice", 1, slice),
    multi("Split", 2, split),
    op("Pad", 2, pad),
    op("CenterCropPad", 18, center_crop_pad),
];

/// A constant bound this close to either end of an axis is taken to lie inside it.
const NEAR: i64 = 4;

/// Integers that old opsets give as an attribute, and new ones as an input.
fn given(g: &mut Builder, n: &Node, name: &str, position: usize) -> Result<Option<Vec<Index>>> {
    match n.optional(position)? {
        Some(input) => g.indices(input).map(Some),
        None => Ok(n.attribute(name)?.map(|list: Vec<i64>| list.into_iter().map_into().collect())),
    }
}

/// The axes that an input or the attribute names, or else the first `count`.
fn chosen_axes(g: &mut Builder, n: &Node, position: usize, count: usize) -> Result<Vec<usize>> {
    let axes = match n.optional(position)? {
        Some(axes) => g.ints(axes)?,
        None => n.get("axes", (0..count as i64).collect())?,
    };
    ensure!(axes.len() == count, "it names {} axes, but has sizes for {count}", axes.len());
    sizes::axes(&axes, n.input(0)?.rank())
}

fn slice(g: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let starts = given(g, n, "starts", 1)?.ok_or_else(|| invalid!("it has no starts"))?;
    let ends = given(g, n, "ends", 2)?.ok_or_else(|| invalid!("it has no ends"))?;
    let axes = chosen_axes(g, n, 3, starts.len())?;
    let steps = n.optional(4)?.map_or(Ok(vec![1; axes.len()]), |steps| g.ints(steps))?;
    ensure!(ends.len() == axes.len() && steps.len() == axes.len(), "its lists differ in length");

    let mut shape = x.shape().to_vec();
    let mut walks = vec![(Index::from(0), 1); x.rank()];
    for (axis, start, end, step) in itertools::izip!(axes, starts, ends, steps) {
        ensure!(step != 0, "a step is zero");
        let (size, step) = (&x.shape()[axis], step.clamp(-sizes::TAME, sizes::TAME));
        let (first, span) = if step > 0 {
            let first = position(g, start, size, [0, 0]);
            (first.clone(), position(g, end, size, [0, 0]) - first)
        } else {
            let first = position(g, start, size, [0, -1]);
            (first.clone(), first - position(g, end, size, [-1, -1]))
        };
        shape[axis] = g.at_least(span, 0.into()).div_ceil(step.abs());
        walks[axis] = (first, step);
    }
    if shape == x.shape() && walks.iter().all(|(first, step)| *first == 0 && *step == 1) {
        return Ok(x.clone());
    }
    Ok(g.compute(x.dtype(), &shape, |i| {
        x.at(&i.iter().zip(walks).map(|(i, (first, step))| i * step + first).collect_vec())
    }))
}

/// A bound that counts from the end if it is negative, held within `least..=size + most`.
fn position(g: &mut Builder, bound: Index, size: &Index, [least, most]: [i64; 2]) -> Index {
    let (least, most) = (Index::from(least), size + most);
    match bound.as_constant() {
        Some(sizes::TAME..) => return most,
        // Some exporters write "to the end" as the greatest 32-bit integer.
        Some(bound) if bound >= i32::MAX.into() && g.assume(-size + bound - 1) => return most,
        Some(bound) if bound <= -sizes::TAME => return least.lesser(most),
        Some(bound) if bound.abs() > NEAR => {
            return (if bound < 0 { size + bound } else { bound.into() })
                .greater(least)
                .lesser(most);
        }
        _ => {}
    }
    let bound = sizes::tamed(bound);
    let position = if g.assume(bound.clone()) {
        bound
    } else if g.assume(-&bound - 1) {
        g.at_least(bound + size, least)
    } else {
        ((-&bound).greater(0).lesser(1) * size + bound).greater(least)
    };
    g.at_most(position, most)
}

fn split(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (x, parts) = (n.input(0)?, n.proto.output.len());
    let axis = sizes::axis(n.get("axis", 0)?, x.rank())?;
    let size = &x.shape()[axis];
    ensure!(
        parts > 0 && n.get("num_outputs", parts as i64)? == parts as i64,
        "its outputs are miscounted"
    );
    let lengths = match given(g, n, "split", 1)?.filter(|lengths| !lengths.is_empty()) {
        Some(lengths) => lengths.into_iter().map(sizes::tamed).collect(),
        None if n.opset < 18 => vec![g.divide(size, &(parts as i64).into())?; parts],
        None => {
            let full = size.div_ceil(parts as i64);
            replaced(&vec![full.clone(); parts], parts - 1, size - full * (parts as i64 - 1))
        }
    };
    ensure!(lengths.len() == parts, "it has {parts} outputs, but {} lengths", lengths.len());
    lengths.iter().try_for_each(|length| g.require_shape(std::slice::from_ref(length)))?;
    g.require_equal(size, &lengths.iter().sum(), "the parts must add up to the whole")?;
    let mut end = Index::from(0);
    let part = |length| {
        end = &end + length;
        g.narrow(x, axis, &(&end - length), length)
    };
    Ok(lengths.iter().map(part).collect())
}

/// Where a border element at `place`, outside `0..size`, is copied from.
type Border = fn(place: &Index, size: &Index) -> Index;

fn pad(g: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let pads = given(g, n, "pads", 1)?.ok_or_else(|| invalid!("it has no pads"))?;
    ensure!(pads.len() % 2 == 0, "it needs two pads for each axis");
    let axes = chosen_axes(g, n, 3, pads.len() / 2)?;
    ensure!(n.optional(3)?.is_some() || axes.len() == x.rank(), "it needs two pads for each axis");
    let mut sides = vec![[Index::from(0), Index::from(0)]; x.rank()];
    for (k, &axis) in axes.iter().enumerate() {
        sides[axis] = [k, axes.len() + k].map(|k| sizes::tamed(pads[k].clone()));
    }
    let modes: [(_, Option<Border>); 4] = [
        ("constant", None),
        ("edge", Some(|place, size| place.greater(0).lesser(size - 1))),
        ("wrap", Some(|place, size| place % size)),
        ("reflect", Some(reflected)),
    ];
    if let Some(border) = n.choice("mode", &modes)? {
        return copy_border(g, x, &sides, border);
    }
    let fill = match n.optional(2)?.filter(|fill| fill.elements() != 0) {
        Some(fill) => same_type(&[x, fill]).and_then(|()| g.single(fill))?,
        None => Expr::number(x.dtype(), n.get("value", 0.0)?),
    };
    fill_border(g, x, &sides, fill)
}

fn reflected(place: &Index, size: &Index) -> Index {
    let period = size * 2 - 2;
    let phase = place % &period;
    phase.lesser(period - &phase)
}

fn padded_shape(x: &Value, sides: &[[Index; 2]]) -> Vec<Index> {
    x.shape().iter().zip(sides).map(|(size, [before, after])| size + before + after).collect()
}

/// `x` with so many elements of `fill` before and after each axis. A negative number crops.
pub fn fill_border(g: &mut Builder, x: &Value, sides: &[[Index; 2]], fill: Expr) -> Result<Value> {
    if sides.iter().flatten().all(|side| *side == 0) {
        return Ok(x.clone());
    }
    g.checked(x.dtype(), &padded_shape(x, sides), |i| {
        let source = i.iter().zip(sides).map(|(i, [before, _])| i - before).collect_vec();
        Expr::within(&source, x.shape(), x.at(&source), fill)
    })
}

/// Negative pads crop first, and the border is copied from what is left.
fn copy_border(g: &mut Builder, x: &Value, sides: &[[Index; 2]], border: Border) -> Result<Value> {
    let shape = padded_shape(x, sides);
    let mut kept = Vec::new();
    for ((size, sides), padded) in x.shape().iter().zip(sides).zip(&shape) {
        let [start, cut] = sides.each_ref().map(|side| (-side).greater(0));
        let length = size - &start - cut;
        let needed = if length == *padded { 0.into() } else { padded.lesser(1) };
        g.require(&length - needed, "there is nothing to copy a border from", x.shape())?;
        kept.push((start, length));
    }
    g.checked(x.dtype(), &shape, |i| {
        let source = itertools::izip!(i, sides, &kept).map(|(i, [before, _], (start, length))| {
            border(&(i - before - start), length).lesser(length - 1) + start
        });
        let source = source.collect_vec();
        // Between its borders, a row is a plain copy.
        let Some(last) = x.rank().checked_sub(1) else { return x.at(&source) };
        let (place, (start, length)) = (&i[last] - &sides[last][0], &kept[last]);
        let sides = [&place - start, start + length - &place - 1];
        let plain = x.at(&replaced(&source, last, place));
        sides.into_iter().fold(plain, |inner, side| Expr::guard([side], inner, x.at(&source)))
    })
}

fn center_crop_pad(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, target) = (n.input(0)?, g.indices(n.input(1)?)?);
    g.require_shape(&target)?;
    let mut sides = vec![[Index::from(0), Index::from(0)]; x.rank()];
    for (axis, target) in chosen_axes(g, n, 2, target.len())?.into_iter().zip(target) {
        let growth = target - &x.shape()[axis];
        let before = growth.greater(0) / 2 - (-&growth).greater(0) / 2;
        sides[axis] = [before.clone(), growth - before];
    }
    fill_border(g, x, &sides, Expr::number(x.dtype(), 0.0))
}
