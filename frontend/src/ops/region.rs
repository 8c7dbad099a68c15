//! Pooling over regions of interest. A region's bins differ in size, so each reduction runs over
//! the largest bin, whose size is read when the model runs.

use super::interpolate::{Beyond, Filter, Neighbours, Sampler, number, precision};
use super::prelude::*;

pub const OPERATORS: &[Operator] =
    &[op("RoiAlign", 10, roi_align), op("MaxRoiPool", 1, max_roi_pool)];

/// The greatest of some whole numbers, or one if that is greater.
fn greatest(g: &mut Builder, counts: &Value) -> Result<Index> {
    let most = g.reduce(Binary::Larger, counts, &(0..counts.rank()).collect_vec(), |count| count);
    let most = g.compute(DType::I64, most.shape(), |i| most.at(i).larger(1.0).smaller(1e9));
    Ok(g.index(&most)?.greater(1))
}

fn roi_align(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, boxes, owners) = (n.float_input(0)?, n.float_input(1)?, n.integer_input(2)?);
    let ([batch, channels, height, width], [regions]) = (dims(x)?, dims(owners)?);
    g.same_shape(boxes.shape(), &[regions.clone(), 4.into()])?;
    let op = n.choice("mode", &[("avg", Binary::Add), ("max", Binary::Max)])?;
    let bins = [n.get("output_height", 1)?, n.get("output_width", 1)?].map(Index::from);
    let shape = [regions.clone(), channels.clone(), bins[0].clone(), bins[1].clone()];
    g.require_shape(&shape)?;
    let (rows, down) = bin_samples(g, n, 1, height, &bins[0], op)?;
    let (columns, across) = bin_samples(g, n, 0, width, &bins[1], op)?;
    let extents = [down, across, rows.count().clone(), columns.count().clone()];
    Ok(g.compute(x.dtype(), &shape, |i| {
        let point = |axis: usize, r: &[Index]| [&i[0], &i[2 + axis], &r[axis]].map(Index::clone);
        Expr::reduce(op, &extents, |r| {
            owners.at(&i[..1]).lookup(batch, |image| {
                rows.term(&r[2], &point(0, r), |row| {
                    columns.term(&r[3], &point(1, r), |column| {
                        x.at(&[image, i[1].clone(), row, column])
                    })
                })
            })
        })
    }))
}

/// The taps of `[regions, bins, samples]` along one axis, and the number of samples.
fn bin_samples(
    g: &mut Builder,
    n: &Node,
    component: i64,
    size: &Index,
    bins: &Index,
    op: Binary,
) -> Result<(Neighbours, Index)> {
    let (real, boxes) = (precision(n.input(0)?.dtype()), n.input(1)?);
    let (scale, ratio) = (n.get("spatial_scale", 1.0)?, n.get("sampling_ratio", 0)?);
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let centred = n.opset >= 16 && n.choice("coordinate_transformation_mode", &modes)?;
    let edge = |i: &[Index], column: i64| {
        boxes.at(&[i[0].clone(), column.into()]).cast(real) * scale
            - if centred { 0.5 } else { 0.0 }
    };
    let regions = &boxes.shape()[..1];
    let steps = g.compute(real, regions, |i| {
        let length = edge(i, component + 2) - edge(i, component);
        (if centred { length } else { length.larger(1.0) }) / number(real, bins)
    });
    let counts = g.unary(&steps, |step| if ratio > 0 { number(real, ratio) } else { step.ceil() });
    let samples = if ratio > 0 { ratio.into() } else { greatest(g, &counts)? };
    let shape = [regions[0].clone(), bins.clone(), samples.clone()];
    sizes::check_limits(&shape)?;
    // A bin with fewer samples repeats its last, which cannot change a maximum.
    let exact = g.compute(real, &shape, |i| {
        let (step, count) = (steps.at(&i[..1]), counts.at(&i[..1]));
        let sample = number(real, &i[2]).smaller(&count - 1.0) + 0.5;
        edge(i, component) + number(real, &i[1]) * &step + sample * step / count
    });
    let coordinates = g.unary(&exact, |x| x.larger(0.0).smaller(number(real, size - 1)));
    let sampler = Sampler { size, filter: Filter::Linear, bandwidth: 1.0, beyond: Beyond::Edge };
    let taps = sampler.taps(g, &coordinates)?.scaled(g, |i| {
        let (x, count) = (exact.at(i), counts.at(&i[..1]));
        let (counted, share) = match op {
            Binary::Add => (count.gt(number(real, &i[2])), count.reciprocal()),
            _ => (count.gt(0.0), x.like(1.0)),
        };
        (counted & x.ge(-1.0) & x.le(number(real, size))).select(&share, 0.0)
    });
    Ok((taps, samples))
}

/// The cells of `[regions, bins]` along one axis.
struct Cells {
    starts: Value,
    counts: Value,
    most: Index,
}

impl Cells {
    fn along(g: &mut Builder, n: &Node, column: i64, size: &Index, bins: &Index) -> Result<Self> {
        let (boxes, scale, real) = (n.input(1)?, n.get("spatial_scale", 1.0)?, DType::F32);
        let edge = |i: &[Index], column: i64| {
            let x = boxes.at(&[i[0].clone(), column.into()]).cast(real) * scale;
            x.lt(0.0).select(&(&x - 0.5).ceil(), (&x + 0.5).floor())
        };
        let boundary = |i: &[Index], bin: Index, round: fn(&Expr) -> Expr| {
            let length = (edge(i, column + 2) - edge(i, column) + 1.0).larger(1.0);
            let offset = round(&(length / number(real, bins) * number(real, bin)));
            (offset + edge(i, column)).larger(0.0).smaller(number(real, size))
        };
        let shape = [boxes.shape()[0].clone(), bins.clone()];
        let starts = g.compute(real, &shape, |i| boundary(i, i[1].clone(), Expr::floor));
        let counts = g.compute(real, &shape, |i| boundary(i, &i[1] + 1, Expr::ceil) - starts.at(i));
        Ok(Self { most: greatest(g, &counts)?, starts, counts })
    }

    /// A cell of one bin, or its last if it has too few.
    fn cell(&self, bin: &[Index], position: &Index) -> Expr {
        let offset = number(DType::F32, position).smaller(self.counts.at(bin) - 1.0);
        (self.starts.at(bin) + offset).larger(0.0).cast(DType::I32)
    }
}

fn max_roi_pool(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, boxes) = (n.float_input(0)?, n.float_input(1)?);
    let ([batch, channels, height, width], [regions, columns]) = (dims(x)?, dims(boxes)?);
    g.same_size(columns, &5.into())?;
    let [down, across] = n.required::<Vec<i64>>("pooled_shape")?[..] else {
        return Err(invalid!("the pooled shape must have two entries"));
    };
    let shape = [regions.clone(), channels.clone(), down.into(), across.into()];
    g.require_shape(&shape)?;
    let rows = Cells::along(g, n, 2, height, &shape[2])?;
    let columns = Cells::along(g, n, 1, width, &shape[3])?;
    let bin = |i: &[Index], axis: usize| [i[0].clone(), i[axis].clone()];
    let pooled = g.compute(x.dtype(), &shape, |i| {
        Expr::reduce(Binary::Max, &[rows.most.clone(), columns.most.clone()], |r| {
            boxes.at(&[i[0].clone(), 0.into()]).lookup(batch, |image| {
                rows.cell(&bin(i, 2), &r[0]).lookup(height, |row| {
                    let column = columns.cell(&bin(i, 3), &r[1]);
                    column.lookup(width, |column| x.at(&[image, i[1].clone(), row, column]))
                })
            })
        })
    });
    Ok(g.compute(x.dtype(), &shape, |i| {
        let filled = rows.counts.at(&bin(i, 2)).gt(0.0) & columns.counts.at(&bin(i, 3)).gt(0.0);
        filled.select(&pooled.at(i), 0.0)
    }))
}
