//! Operators that read an image at coordinates that come from data.

use super::interpolate::{Beyond, Filter, Neighbours, Sampler, interpolated, number, precision};
use super::prelude::*;
use super::window::Window;

pub const OPERATORS: &[Operator] = &[
    op("GridSample", 16, grid_sample),
    op("AffineGrid", 20, affine_grid),
    op("DeformConv", 19, deform_conv),
];

const FILTERS: &[(&str, Filter)] = &[
    ("linear", Filter::Linear),
    ("bilinear", Filter::Linear),
    ("nearest", Filter::Nearest),
    ("cubic", Filter::Cubic(-0.75)),
    ("bicubic", Filter::Cubic(-0.75)),
];

fn grid_sample(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, grid) = (n.input(0)?, n.float_input(1)?);
    ensure!(x.rank() > 2 && grid.rank() == x.rank(), "the ranks must be equal, and over two");
    let (real, spatial) = (precision(x.dtype()), &x.shape()[2..]);
    let (points, components) = grid.shape().split_at(grid.rank() - 1);
    g.same_size(&components[0], &(spatial.len() as i64).into())?;
    let batch = g.same_size(&x.shape()[0], &points[0])?;
    let (filter, corners) = (n.choice("mode", FILTERS)?, n.get("align_corners", false)?);
    let margin = if corners { 0.0 } else { 0.5 };
    let paddings = [
        ("zeros", Beyond::Zeros),
        ("border", Beyond::Edge),
        ("reflection", Beyond::Mirror(margin)),
    ];
    let beyond = n.choice("padding_mode", &paddings)?;
    let mut axes = Vec::new();
    for (component, size) in (0..spatial.len() as i64).rev().zip(spatial) {
        let coordinates = g.compute(real, points, |i| {
            let along = grid.at(&[i, &[component.into()]].concat()).cast(real) + 1.0;
            let (size, last) = (number(real, size), number(real, size - 1));
            let x = if corners { along / 2.0 * &last } else { (along * size - 1.0) / 2.0 };
            let x = if filter == Filter::Nearest { x.round() } else { x };
            if beyond != Beyond::Edge {
                return x;
            }
            (x.ge(-margin) & x.le(&last + margin)).select(&x, x.larger(0.0).smaller(last))
        });
        axes.push(Sampler { size, filter, bandwidth: 1.0, beyond }.taps(g, &coordinates)?);
    }
    Ok(g.compute(x.dtype(), &[&[batch, x.shape()[1].clone()], &points[1..]].concat(), |i| {
        interpolated(&axes, &[&i[..1], &i[2..]].concat(), |at| x.at(&[&i[..2], at].concat()))
    }))
}

fn affine_grid(g: &mut Builder, n: &Node) -> Result<Value> {
    let (theta, size) = (n.float_input(0)?, g.pinned_indices(n.input(1)?)?);
    ensure!(matches!(size.len(), 4 | 5), "the size must have four or five entries");
    let (real, spatial) = (theta.dtype().register(), &size[2..]);
    let rank = spatial.len() as i64;
    let matrices =
        g.same_shape(theta.shape(), &[size[0].clone(), rank.into(), (rank + 1).into()])?;
    let shape = [&matrices[..1], spatial, &[rank.into()]].concat();
    g.require_shape(&shape)?;
    let corners = n.get("align_corners", false)?;
    let ruler = |size: &Index| {
        g.compute(real, std::slice::from_ref(size), |i| match corners {
            true => number(real, &i[0] * 2) / number(real, (size - 1).greater(1)) - 1.0,
            false => number(real, &i[0] * 2 + 1 - size) / number(real, size),
        })
    };
    let rulers = spatial.iter().map(ruler).collect_vec();
    Ok(g.compute(theta.dtype(), &shape, |i| {
        let entry = |column: i64| theta.at(&[i[0].clone(), i[i.len() - 1].clone(), column.into()]);
        let point = rulers.iter().zip(i[1..].chunks(1)).map(|(ruler, i)| ruler.at(i));
        point.zip((0..rank).rev()).fold(entry(rank), |sum, (x, column)| sum + entry(column) * x)
    }))
}

/// Samples every tap of every window, and then contracts as a plain convolution does.
fn deform_conv(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, w, offsets) = (n.float_input(0)?, n.input(1)?, n.input(2)?);
    same_type(&[x, w, offsets])?;
    let ranks = [x, w, offsets].map(Value::rank);
    ensure!(x.rank() > 2 && ranks.iter().all_equal(), "the ranks must be equal, and over two");
    let (groups, offset_groups) = (
        sizes::count("group", n.get("group", 1)?)?,
        sizes::count("offset_group", n.get("offset_group", 1)?)?,
    );
    let (filters, depth, kernel) = (&w.shape()[0], &w.shape()[1], &w.shape()[2..]);
    let (channels, taps) =
        (g.same_size(&x.shape()[1], &(depth * groups))?, kernel.iter().product());
    let (per_group, per_offset) =
        (g.divide(filters, &groups.into())?, g.divide(&channels, &offset_groups.into())?);
    let points =
        [&[x.shape()[0].clone(), Index::from(offset_groups) * &taps], &offsets.shape()[2..]];
    let points = points.concat();
    let axes = displaced_windows(g, n, &points)?;
    let mask = n.optional(4)?;
    if let Some(mask) = mask {
        same_type(&[x, mask])?;
        g.same_shape(mask.shape(), &points)?;
    }
    let shape = [&[points[0].clone(), channels, taps], &points[2..]].concat();
    let columns = g.compute(x.dtype(), &shape, |i| {
        let point = [&[i[0].clone(), &i[1] / &per_offset * &shape[2] + &i[2]], &i[3..]].concat();
        let sample = interpolated(&axes, &point, |at| x.at(&[&i[..2], at].concat()));
        mask.map_or(sample.clone(), |mask| sample * mask.at(&point))
    });
    let w = g.reshape(w, &[filters.clone(), depth.clone(), shape[2].clone()]);
    let y = g.compute(x.dtype(), &replaced(&points, 1, filters), |i| {
        Expr::sum(&w.shape()[1..], |r| {
            let channel = &i[1] / &per_group * depth + &r[0];
            columns.at(&[&[i[0].clone(), channel, r[1].clone()], &i[2..]].concat())
                * w.at(&[&i[1..2], r].concat())
        })
    });
    let Some(bias) = n.optional(3)? else { return Ok(y) };
    same_type(&[x, bias])?;
    g.same_shape(bias.shape(), &y.shape()[1..2])?;
    Ok(g.compute(y.dtype(), y.shape(), |i| y.at(i) + bias.at(&i[1..2])))
}

/// The taps of each spatial axis at `points`: `[batch, offset groups * kernel, outputs..]`.
fn displaced_windows(g: &mut Builder, n: &Node, points: &[Index]) -> Result<Vec<Neighbours>> {
    let (x, kernel, offsets) = (n.input(0)?, &n.input(1)?.shape()[2..], n.input(2)?);
    let (real, rank) = (precision(x.dtype()), kernel.len() as i64);
    let counts: Vec<_> = kernel.iter().map(|size| g.fixed(size)).try_collect()?;
    let window = Window::of(g, n, x, &counts)?;
    g.same_shape(offsets.shape(), &window.shape(&points[0], &(&points[1] * rank)))?;
    let taps = |axis: usize| {
        let coordinates = g.compute(real, points, |i| {
            let tap = (&i[1] % kernel.iter().product::<Index>()).unflatten(kernel);
            let source = &window.unpadded_source(i, &tap)[2 + axis];
            number(real, source) + offsets.at(&replaced(i, 1, &i[1] * rank + axis as i64))
        });
        let size = &x.shape()[2 + axis];
        Sampler { size, filter: Filter::Linear, bandwidth: 1.0, beyond: Beyond::Zeros }
            .taps(g, &coordinates)
    };
    (0..kernel.len()).map(taps).collect()
}
