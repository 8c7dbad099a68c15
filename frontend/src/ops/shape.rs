//! Operators that report a shape, or change it and leave the elements in order.

use super::general;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    general("Identity", 1, |_, n| Ok(vec![n.item(0)])),
    op("Shape", 1, shape),
    op("Size", 1, |g, n| Ok(g.sizes(DType::I64, &[], vec![n.input(0)?.elements()]))),
    op("Reshape", 5, reshape),
    op("Flatten", 1, flatten),
    op("Squeeze", 1, squeeze),
    op("Unsqueeze", 1, unsqueeze),
];

fn shape(g: &mut Builder, n: &Node) -> Result<Value> {
    let shape = n.input(0)?.shape();
    let rank = shape.len() as i64;
    let bound = |given: i64| (if given < 0 { given + rank } else { given }).clamp(0, rank) as usize;
    let sizes =
        shape.get(bound(n.get("start", 0)?)..bound(n.get("end", rank)?)).unwrap_or_default();
    Ok(g.sizes(DType::I64, &[(sizes.len() as i64).into()], sizes.to_vec()))
}

/// One entry of a target shape. Where `open` is one, the entry is what the others leave over, and
/// its `factor` is one.
struct Entry {
    factor: Index,
    open: Index,
}

fn reshape(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, target) = (n.input(0)?, g.pinned_indices(n.input(1)?)?);
    let allow_zero = n.get("allowzero", false)?;
    let open = target.iter().filter(|&size| *size == -1).count();
    ensure!(open <= 1, "the shape {target:?} has more than one -1");
    let entry = |(axis, given)| {
        let copied = x.shape().get(axis).filter(|_| !allow_zero);
        reshape_entry(g, given, copied, open == 0, &x.elements())
    };
    let entries: Vec<_> = target.iter().enumerate().map(entry).try_collect()?;
    let factors = entries.iter().map(|entry| entry.factor.clone()).collect_vec();
    sizes::check_limits(&factors)?;
    let left = x.elements() / factors.iter().product::<Index>();
    let size = |Entry { factor, open }| match open.as_constant() {
        Some(0) => factor,
        Some(_) => left.clone(),
        None => g.data_size(Expr::guard([open - 1], Expr::index(&left), Expr::index(factor))),
    };
    let shape = entries.into_iter().map(size).collect_vec();
    g.require_shape(&shape)?;
    let message = "a reshape changes the number of elements";
    g.require_equal(&x.elements(), &shape.iter().product(), message)?;
    Ok(g.reshape(x, &shape))
}

/// `copied` is what a zero stands for.
fn reshape_entry(
    g: &mut Builder,
    given: &Index,
    copied: Option<&Index>,
    may_be_open: bool,
    elements: &Index,
) -> Result<Entry> {
    let closed = |size: &Index| Ok(Entry { factor: size.clone(), open: 0.into() });
    // A factor of the elements is zero only if there are none. Kept as it is, it cancels in the -1.
    let may_copy = || copied.is_some() && elements % given != 0;
    match copied {
        _ if *given == -1 => Ok(Entry { factor: 1.into(), open: 1.into() }),
        Some(copied) if *given == 0 || given == copied => closed(copied),
        _ if g.is_from_data(given) && !given.is_non_negative() && (may_be_open || may_copy()) => {
            let (given, least) = (sizes::tamed(given.clone()), -i64::from(may_be_open));
            g.require(&given - least, "a size is negative", std::slice::from_ref(&given))?;
            let (number, zero) =
                (Expr::index(&given), Expr::index(copied.cloned().unwrap_or_default()));
            let factor = g.data_size(number.equals(0).select(&zero, number.abs()));
            Ok(Entry { factor, open: if may_be_open { (-given).greater(0) } else { 0.into() } })
        }
        // A computed zero copies too, which an import with pinned shapes gets right.
        Some(_) if !g.is_from_data(given) => {
            g.require(given - 1, "a size is not positive", std::slice::from_ref(given))?;
            closed(given)
        }
        _ => closed(given),
    }
}

fn flatten(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, axis) = (n.input(0)?, n.get("axis", 1)?);
    let axis = if axis == x.rank() as i64 { x.rank() } else { sizes::axis(axis, x.rank())? };
    Ok(as_matrix(g, x, axis))
}

/// The axes before `axis` become the rows, and the others the columns.
pub fn as_matrix(g: &mut Builder, x: &Value, axis: usize) -> Value {
    let (rows, columns) = x.shape().split_at(axis);
    g.reshape(x, &[rows.iter().product(), columns.iter().product()])
}

/// The axes that old opsets give as an attribute, and new ones as input 1.
pub fn given_axes(g: &mut Builder, n: &Node) -> Result<Option<Vec<i64>>> {
    n.optional(1)?.map_or_else(|| n.attribute("axes"), |axes| g.ints(axes).map(Some))
}

fn squeeze(g: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let mut axes = sizes::axes(&given_axes(g, n)?.unwrap_or_default(), x.rank())?;
    if axes.is_empty() {
        for (axis, size) in x.shape().iter().enumerate() {
            if g.is_from_data(size) {
                let message = "a size that comes from data cannot be squeezed away";
                g.require((size - 2).greater(-size), message, std::slice::from_ref(size))?;
            } else if !g.assume(size - 2) && g.fixed(size)? == 1 {
                axes.push(axis);
            }
        }
    }
    for &axis in &axes {
        g.require_equal(&x.shape()[axis], &1.into(), "a squeezed axis must have size one")?;
    }
    Ok(without_axes(g, x, &axes))
}

/// Drops axes of size one.
pub fn without_axes(g: &mut Builder, x: &Value, axes: &[usize]) -> Value {
    let kept = (0..x.rank()).filter(|axis| !axes.contains(axis));
    g.reshape(x, &kept.map(|axis| x.shape()[axis].clone()).collect_vec())
}

fn unsqueeze(g: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let axes = given_axes(g, n)?.ok_or_else(|| invalid!("it has no axes"))?;
    let mut shape = x.shape().to_vec();
    for axis in sizes::axes(&axes, x.rank() + axes.len())?.into_iter().sorted() {
        shape.insert(axis, 1.into());
    }
    g.require_shape(&shape)?;
    Ok(g.reshape(x, &shape))
}
