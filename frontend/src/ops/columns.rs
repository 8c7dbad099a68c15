//! `Col2Im`, in which each pixel adds up the windows that cover it.

use super::elementwise::numeric;
use super::prelude::*;
use super::window::{Slide, Window};

pub const OPERATORS: &[Operator] = &[op("Col2Im", 18, fold)];

fn fold(g: &mut Builder, n: &Node) -> Result<Value> {
    let x = numeric(n.input(0)?)?;
    let (spatial, kernel) = (g.pinned_indices(n.input(1)?)?, g.ints(n.input(2)?)?);
    let [batch, depth, blocks] = dims(x)?;
    let shape = [&[batch.clone(), depth.clone()], &spatial[..]].concat();
    let image = g.checked(x.dtype(), &shape, |_| Expr::number(x.dtype(), 0.0))?;
    let window = Window::of(g, n, &image, &kernel)?;
    let (kernel, positions) = (window.kernel(), &window.shape(batch, depth)[2..]);
    g.same_size(blocks, &positions.iter().product())?;
    let channels = g.divide(depth, &kernel.iter().product())?;
    let x = g.reshape(x, &[&[batch.clone(), channels.clone()], &kernel[..], positions].concat());
    Ok(g.compute(x.dtype(), &replaced(&shape, 1, channels), |i| {
        Expr::sum(&kernel, |tap| {
            let (mut source, mut inside) = ([&i[..2], tap].concat(), Vec::new());
            for (Slide { taps, positions, .. }, i, tap) in itertools::izip!(&window.0, &i[2..], tap)
            {
                let start = i + &taps.pads[0] - tap * taps.dilation;
                let position = &start / taps.stride;
                inside.extend([-(&start % taps.stride), start, positions - &position - 1]);
                source.push(position);
            }
            Expr::guard(inside, x.at(&source), 0)
        })
    }))
}
