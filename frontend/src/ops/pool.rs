//! Pooling over windows and over whole images, and the operators that undo it.

use super::elementwise::{numeric, power};
use super::prelude::*;
use super::reduce::mean;
use super::window::{Taps, Window};

pub const OPERATORS: &[Operator] = &[
    multi("MaxPool", 1, max_pool),
    op("AveragePool", 1, |g, n| average_pool(g, n, n.float_input(0)?)),
    op("LpPool", 2, lp_pool),
    op("GlobalMaxPool", 1, |g, n| {
        global(g, n, |g, x, axes| g.reduce(Binary::Larger, x, axes, |x| x))
    }),
    op("GlobalAveragePool", 1, |g, n| global(g, n, |g, x, axes| mean(g, x, axes, |x| x))),
    op("GlobalLpPool", 2, global_lp_pool),
    op("MaxUnpool", 9, max_unpool),
];

fn window(g: &mut Builder, n: &Node, x: &Value) -> Result<Window> {
    Window::of(g, n, x, &n.required::<Vec<i64>>("kernel_shape")?)
}

/// Combines the elements under each window, in the register type. Padding has no effect.
fn pool(g: &mut Builder, window: &Window, x: &Value, op: Binary) -> Result<Value> {
    let identity = op.identity(x.dtype()).expect("pooling is a reduction");
    let padded = window.pad(g, x, identity.into())?;
    g.checked(x.dtype().register(), &window.shape(&x.shape()[0], &x.shape()[1]), |i| {
        Expr::reduce(op, &window.kernel(), |tap| padded.at(&window.source(i, tap)))
    })
}

fn max_pool(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let x = numeric(n.input(0)?)?;
    let window = window(g, n, x)?;
    let greatest = pool(g, &window, x, Binary::Larger)?;
    let mut outputs = vec![g.cast(&greatest, x.dtype())];
    if n.wants(1) {
        let least = Binary::Larger.identity(greatest.dtype()).expect("pooling is a reduction");
        let places = g.compute(DType::I64, greatest.shape(), |i| {
            Expr::reduce(Binary::Smaller, &window.kernel(), |tap| {
                let source = window.unpadded_source(i, tap);
                let place = Expr::index(Index::flatten(&source, x.shape()));
                // NaN is passed over, as minus infinity would be.
                let element = x.at(&source).larger(Expr::from(least));
                let candidate = element.equals(greatest.at(i)).select(&place, i64::MAX);
                Expr::within(&source, x.shape(), candidate, i64::MAX)
            })
        });
        outputs.push(match n.get("storage_order", false)? {
            true => g.unary(&places, |place| column_major(place, &x.shape()[2..])),
            false => places,
        });
    }
    Ok(outputs)
}

/// A row-major place, renumbered so that the first axis of each image changes fastest.
fn column_major(place: Expr, image: &[Index]) -> Expr {
    let area = Expr::index(image.iter().product::<Index>());
    let (mut rest, mut renumbered) = (place.clone(), place / area);
    for size in image.iter().rev().map(Expr::index) {
        (rest, renumbered) = (&rest / &size, renumbered * &size + &rest % &size);
    }
    renumbered
}

pub fn average_pool(g: &mut Builder, n: &Node, x: &Value) -> Result<Value> {
    let (window, count_padding) = (window(g, n, x)?, n.get("count_include_pad", false)?);
    let sums = pool(g, &window, x, Binary::Add)?;
    // The overhang that `ceil_mode` adds is never counted.
    let counted = |i: &[Index], tap: &[Index]| {
        let source = window.unpadded_source(i, tap);
        let axes = itertools::izip!(&window.0, &source[2..], &x.shape()[2..]);
        let inside = axes.flat_map(|(slide, place, size)| {
            let [before, after] =
                if count_padding { slide.taps.pads.clone() } else { Default::default() };
            [place + before, size + after - place - 1]
        });
        Expr::guard(inside, Expr::number(sums.dtype(), 1.0), 0.0)
    };
    let is_whole = window.0.iter().all(|slide| {
        slide.overhang == 0 && (count_padding || slide.taps.pads.iter().all(|pad| *pad == 0))
    });
    let counts = g.compute(sums.dtype(), &window.shape(&1.into(), &1.into()), |i| match is_whole {
        true => Expr::index(window.kernel().iter().product::<Index>()),
        false => Expr::sum(&window.kernel(), |tap| counted(i, tap)),
    });
    g.map(x.dtype(), [&sums, &counts], |[sum, count]| sum / count)
}

/// The p-norm, with `sum` adding up the powers.
fn norm(
    g: &mut Builder,
    n: &Node,
    sum: impl FnOnce(&mut Builder, &Value) -> Result<Value>,
) -> Result<Value> {
    let (x, p) = (n.float_input(0)?, sizes::count("p", n.get("p", 2)?)? as f64);
    let powers = g.map(x.dtype().register(), [x], |[x]| power(&x.abs(), &x.like(p)))?;
    let sums = sum(g, &powers)?;
    g.map(
        x.dtype(),
        [&sums],
        |[sum]| if p == 2.0 { sum.sqrt() } else { power(&sum, &sum.like(1.0 / p)) },
    )
}

fn lp_pool(g: &mut Builder, n: &Node) -> Result<Value> {
    let window = window(g, n, n.input(0)?)?;
    norm(g, n, |g, powers| pool(g, &window, powers, Binary::Add))
}

fn global_lp_pool(g: &mut Builder, n: &Node) -> Result<Value> {
    norm(g, n, |g, powers| Ok(g.reduce(Binary::Add, powers, &image_axes(powers), |x| x)))
}

fn image_axes(x: &Value) -> Vec<usize> {
    (2..x.rank()).collect()
}

fn global(
    g: &mut Builder,
    n: &Node,
    reduce: fn(&mut Builder, &Value, &[usize]) -> Value,
) -> Result<Value> {
    let x = n.float_input(0)?;
    let pooled = reduce(g, x, &image_axes(x));
    Ok(g.cast(&pooled, x.dtype()))
}

fn max_unpool(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, places) = (n.input(0)?, n.integer_input(1)?);
    g.same_shape(x.shape(), places.shape())?;
    let taps = Taps::of(n, x, &n.required::<Vec<i64>>("kernel_shape")?)?;
    let image = taps
        .iter()
        .zip(&x.shape()[2..])
        .map(|(taps, size)| taps.reach(size) - &taps.pads[0] - &taps.pads[1]);
    let shape = match n.optional(2)? {
        Some(shape) => g.pinned_indices(shape)?,
        None => x.shape()[..2].iter().cloned().chain(image).collect(),
    };
    g.require_shape(&shape)?;
    let count = shape.iter().product::<Index>();
    let zeros = g.fill(x.dtype(), std::slice::from_ref(&count), 0.into());
    let flat = g.scatter(&zeros, x.shape(), |scatter, i| {
        (vec![scatter.position(&places.at(i), &count)], x.at(i))
    });
    Ok(g.reshape(&flat, &shape))
}
