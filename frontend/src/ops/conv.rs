//! Convolutions, in any number of dimensions.

use super::normalization::per_channel;
use super::prelude::*;
use super::qdq;
use super::window::{self, AutoPad, Slide, Taps, Window};

pub const OPERATORS: &[Operator] = &[op("Conv", 1, conv), op("ConvTranspose", 1, conv_transpose)];

pub fn conv(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, weights) = (n.float_input(0)?, n.input(1)?);
    same_type(&[x, weights])?;
    let sums = convolve(g, n, x, weights, Expr::number(x.dtype(), 0.0))?;
    with_bias(g, n, &sums)
}

/// The convolution that the node's attributes describe, in the register type of `x` and `weights`.
pub fn convolve(
    g: &mut Builder,
    n: &Node,
    x: &Value,
    weights: &Value,
    padding: Expr,
) -> Result<Value> {
    if let Some(sums) = qdq::convolve(g, n, x, weights)? {
        return Ok(sums);
    }
    let kernel = kernel(g, n, weights)?;
    let window = Window::of(g, n, x, &kernel)?;
    let padded = window.pad(g, x, padding)?;
    contract(g, &window, &padded, weights, groups(n)?)
}

fn groups(n: &Node) -> Result<i64> {
    sizes::count("group", n.get("group", 1)?)
}

fn kernel(g: &Builder, n: &Node, weights: &Value) -> Result<Vec<i64>> {
    ensure!(weights.rank() > 2, "the weights must have a rank of 3 or more");
    let kernel: Vec<_> = weights.shape()[2..].iter().map(|size| g.fixed(size)).try_collect()?;
    let declared = n.get("kernel_shape", kernel.clone())?;
    ensure!(
        declared == kernel,
        "kernel_shape is {declared:?}, but that of the weights is {kernel:?}"
    );
    Ok(kernel)
}

fn contract(
    g: &mut Builder,
    window: &Window,
    padded: &Value,
    weights: &Value,
    groups: i64,
) -> Result<Value> {
    let (filters, depth) = (&weights.shape()[0], &weights.shape()[1]);
    g.require_equal(
        &padded.shape()[1],
        &(depth * groups),
        "the input's channels must fit the weights",
    )?;
    let per_group = g.divide(filters, &groups.into())?;
    let extents = [window.kernel(), vec![depth.clone()]].concat();
    g.checked(padded.dtype().register(), &window.shape(&padded.shape()[0], filters), |i| {
        Expr::sum(&extents, |r| {
            let (tap, channel) = r.split_at(r.len() - 1);
            let source =
                replaced(&window.source(i, tap), 1, &i[1] / per_group * depth + &channel[0]);
            padded.at(&source) * weights.at(&[&i[1..2], channel, tap].concat())
        })
    })
}

fn with_bias(g: &mut Builder, n: &Node, sums: &Value) -> Result<Value> {
    let x = n.input(0)?;
    let Some(bias) = n.optional(2)? else { return Ok(g.cast(sums, x.dtype())) };
    same_type(&[x, bias])?;
    let bias = per_channel(g, sums, bias)?;
    g.map(x.dtype(), [sums, &bias], |[sum, bias]| sum + bias)
}

/// One spatial axis of a transposed convolution.
///
/// The outputs whose positions are equal modulo the stride are a *phase*, and use the same taps.
/// So the whole is an ordinary convolution with one filter for each phase, and then an interleaving.
struct Phases {
    taps: Taps,
    /// How many elements of the full result are dropped at the start.
    crop: Index,
    size: Index,
}

impl Phases {
    fn of(n: &Node, x: &Value, kernel: &[i64]) -> Result<Vec<Self>> {
        let (taps, auto) = (Taps::of(n, x, kernel)?, AutoPad::of(n)?);
        let extra = window::list(n, "output_padding", kernel.len(), 0)?;
        // Some exporters put the batch and the channels in front.
        let wanted = n.get("output_shape", Vec::<i64>::new())?;
        ensure!(
            [0, kernel.len(), x.rank()].contains(&wanted.len()),
            "output_shape has the wrong rank"
        );
        let wanted = &wanted[wanted.len().saturating_sub(kernel.len())..];
        let phases = taps.into_iter().enumerate().map(|(axis, taps)| {
            let input = &x.shape()[2 + axis];
            let full = taps.reach(input) + extra[axis];
            let size = match (wanted.get(axis), auto) {
                (Some(&size), _) => sizes::tamed(size.into()),
                (None, AutoPad::Upper | AutoPad::Lower) => input * taps.stride,
                (None, _) => {
                    let [before, after] = taps.pads.clone();
                    return Self { size: full - &before - after, crop: before, taps };
                }
            };
            let [crop, _] = auto.share(&(full - &size).greater(0));
            Self { taps, crop, size }
        });
        Ok(phases.collect())
    }

    /// The number of taps in each phase.
    fn count(&self) -> i64 {
        (self.taps.span() - 1) / self.taps.stride + 1
    }

    /// The ordinary convolution over an axis of `input` elements.
    fn slide(&self, input: &Index) -> Slide {
        let (count, stride) = (self.count(), self.taps.stride);
        let positions = (&self.crop % stride + &self.size).div_ceil(stride);
        let before = -(&self.crop / stride) + (count - 1);
        let after = &positions + (count - 1) - &before - input;
        let taps = Taps { count, stride: 1, dilation: 1, pads: [before, after] };
        Slide { taps, positions, overhang: 0.into() }
    }
}

fn conv_transpose(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, weights, groups) = (n.float_input(0)?, n.input(1)?, groups(n)?);
    same_type(&[x, weights])?;
    let axes = Phases::of(n, x, &kernel(g, n, weights)?)?;
    let (batch, per_group) = (&x.shape()[0], &weights.shape()[1]);
    let sizes = axes.iter().map(|axis| axis.size.clone());
    let shape = [batch.clone(), per_group * groups].into_iter().chain(sizes).collect_vec();
    g.require_shape(&shape)?;

    // A filter is numbered by its group, its phases and its channel in the group.
    let strides = axes.iter().map(|axis| axis.taps.stride.into());
    let filters = itertools::chain!([groups.into()], strides, [per_group.clone()]).collect_vec();
    g.require_shape(&filters)?;
    let weights = weights_by_phase(g, weights, &axes, &filters)?;
    let window =
        Window(axes.iter().zip(&x.shape()[2..]).map(|(axis, size)| axis.slide(size)).collect());
    let padded = window.pad(g, x, Expr::number(x.dtype(), 0.0))?;
    let sums = contract(g, &window, &padded, &weights, groups)?;

    let interleaved = g.compute(sums.dtype(), &shape, |i| {
        let (positions, phases): (Vec<_>, Vec<_>) = axes
            .iter()
            .zip(&i[2..])
            .map(|(axis, i)| {
                let place = &axis.crop % axis.taps.stride + i;
                (&place / axis.taps.stride, place % axis.taps.stride)
            })
            .unzip();
        let filter = [vec![&i[1] / per_group], phases, vec![&i[1] % per_group]].concat();
        sums.at(&[vec![i[0].clone(), Index::flatten(&filter, &filters)], positions].concat())
    });
    with_bias(g, n, &interleaved)
}

/// The weights of the ordinary convolution, with zeros where a phase lacks a tap.
fn weights_by_phase(
    g: &mut Builder,
    weights: &Value,
    axes: &[Phases],
    filters: &[Index],
) -> Result<Value> {
    let depth = g.divide(&weights.shape()[0], &filters[0])?;
    let counts = axes.iter().map(|axis| axis.count().into());
    let shape = [filters.iter().product(), depth.clone()].into_iter().chain(counts).collect_vec();
    g.checked(weights.dtype(), &shape, |i| {
        let filter = i[0].unflatten(filters);
        let mut source = vec![&filter[0] * depth + &i[1], filter[filters.len() - 1].clone()];
        let mut inside = Vec::new();
        for (axis, phase, tap) in itertools::izip!(axes, &filter[1..], &i[2..]) {
            let offset = (-tap + (axis.count() - 1)) * axis.taps.stride + phase;
            inside.extend([-&offset + (axis.taps.span() - 1), -(&offset % axis.taps.dilation)]);
            source.push(offset / axis.taps.dilation);
        }
        Expr::guard(inside, weights.at(&source), 0.0)
    })
}
