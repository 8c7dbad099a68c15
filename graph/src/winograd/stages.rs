//! The nodes of a transformed convolution. Their dimensions are the tile, counted over the whole
//! batch, a position in the tile for each window, and the channel.

use super::convolution::{Convolution, Window};
use super::transform::Transform;
use crate::build::Value;
use crate::graph::Graph;
use itertools::{Itertools, izip};
use tensor_ir::{Binary, BufferId, Expr, Index, Scalar, Stage, Substitution, Tensor, Var};

/// The sign bit of a word's low half.
const LOW_SIGN: i64 = 0x8000;

/// A convolution that is cut into tiles.
pub struct Tiling<'a> {
    convolution: &'a Convolution,
    transforms: &'a [Transform],
    /// The number of tiles along each axis of the batch and each window.
    grid: Vec<Index>,
}

impl<'a> Tiling<'a> {
    pub fn new(convolution: &'a Convolution, transforms: &'a [Transform]) -> Self {
        Self { convolution, transforms, grid: convolution.grid(transforms) }
    }

    /// Redefines the convolution's node, and returns the new nodes that belong in its kernel.
    pub fn rewrite(&self, graph: &mut Graph, padding: Option<&Stage>) -> Vec<BufferId> {
        let mut tiles = self.gather(graph, padding);
        let mut members = vec![tiles.id];
        for window in 0..self.transforms.len() {
            tiles = self.transform_inputs(graph, &tiles, window);
            members.push(tiles.id);
        }
        tiles = self.multiply(graph, &tiles);
        members.push(tiles.id);
        for window in 1..self.transforms.len() {
            let shape = self.output_shape(&tiles, window);
            tiles = graph.compute(tiles.dtype(), &shape, |at| self.output(&tiles, window, at));
            members.push(tiles.id);
        }
        graph.set_stage(self.convolution.stage.buffer, self.scatter(&tiles));
        members
    }

    /// The shape of whole tiles of so many `channels`.
    fn shape(&self, channels: &Index) -> Vec<Index> {
        let tile = self.transforms.iter().map(|transform| transform.size().into());
        let count = self.grid.iter().product();
        [count].into_iter().chain(tile).chain([channels.clone()]).collect()
    }

    /// What the convolution's own axes are at an index into tiles of `channels`.
    fn axes_at(&self, at: &[Index], channels: &Var) -> Vec<(Var, Index)> {
        let Convolution { batch, windows, .. } = self.convolution;
        let tile = at[0].unflatten(&self.grid);
        let (items, corners) = tile.split_at(batch.len());
        let mut axes = batch.iter().cloned().zip(items.iter().cloned()).collect_vec();
        for (window, transform, corner, offset) in
            izip!(windows, self.transforms, corners, &at[dim(0)..])
        {
            let step = corner / window.dilation * transform.outputs + offset;
            axes.push((window.output.clone(), step * window.dilation + corner % window.dilation));
        }
        axes.push((channels.clone(), at[at.len() - 1].clone()));
        axes
    }

    /// The tiles of the input, with zeros where the last ones reach beyond it.
    fn gather(&self, graph: &mut Graph, padding: Option<&Stage>) -> Value {
        let Convolution { source, index, windows, channel, .. } = self.convolution;
        let source = graph.value(*source);
        let element = |at: &[Index]| {
            // A tile is what its first output would read, if that had more taps.
            let (mut first, places) = (at.to_vec(), dim(0)..dim(windows.len()));
            first[places.clone()].fill(0.into());
            let taps = windows.iter().map(|window| window.tap.clone()).zip(at[places].to_vec());
            let axes = self.axes_at(&first, channel).into_iter().chain(taps);
            let index = Substitution::of(axes).indices(index);
            let element = padding.map_or_else(|| source.at(&index), |padding| padding.at(&index));
            Expr::within(&index, source.shape(), element, 0.0)
        };
        graph.compute(self.convolution.dtype(), &self.shape(&self.convolution.depth()), |at| {
            let (channel, front) = at.split_last().expect("there is a channel");
            self.paired(channel, |channel| element(&[front, &[channel]].concat()))
        })
    }

    /// The `element` of a channel or, of bytes, the sum that has it in its low half and a later
    /// channel's in its high half. Transforms are linear, so they work on both at once.
    fn paired(&self, channel: &Index, element: impl Fn(Index) -> Expr) -> Expr {
        let first = element(channel.clone());
        match self.convolution.is_exact {
            true => first + (element(channel + self.convolution.depth()) << 16),
            false => first,
        }
    }

    /// A [pair](Self::paired) as a factor: the high half gets back what a negative low one borrowed.
    fn settled(&self, pair: Expr) -> Expr {
        if self.convolution.is_exact { (pair + LOW_SIGN) ^ LOW_SIGN } else { pair }
    }

    fn transform_inputs(&self, graph: &mut Graph, tiles: &Value, window: usize) -> Value {
        let dim = dim(window);
        graph.compute(tiles.dtype(), tiles.shape(), |at| {
            let element = self.transforms[window].input(&at[dim], |n| along(tiles, at, dim, n));
            if window + 1 == self.transforms.len() { self.settled(element) } else { element }
        })
    }

    /// For each position in a tile, the product of the transformed inputs and weights.
    fn multiply(&self, graph: &mut Graph, inputs: &Value) -> Value {
        let filter = Filter::new(graph, self.convolution, self.transforms);
        let Convolution { column, is_exact, .. } = self.convolution;
        let op = if *is_exact { Binary::Dot2 } else { Binary::Mul };
        graph.compute(inputs.dtype(), &self.shape(column.extent()), |at| {
            let (column, front) = at.split_last().expect("there is a column");
            Expr::sum(&[self.convolution.depth()], |channel| {
                let weights =
                    self.paired(&channel[0], |it| filter.at(&front[dim(0)..], &it, column));
                inputs.at(&[front, channel].concat()).binary(op, &self.settled(weights))
            })
        })
    }

    /// The shape of `products` once they are transformed back along a window.
    fn output_shape(&self, products: &Value, window: usize) -> Vec<Index> {
        let mut shape = products.shape().to_vec();
        shape[dim(window)] = self.transforms[window].outputs.into();
        shape
    }

    fn output(&self, products: &Value, window: usize, at: &[Index]) -> Expr {
        let dim = dim(window);
        self.transforms[window].output(&at[dim], |n| along(products, at, dim, n))
    }

    /// The stage that transforms back along the first window, runs the convolution's epilogue, and
    /// stores those results that exist.
    fn scatter(&self, products: &Value) -> Stage {
        let Convolution { stage, windows, column, .. } = self.convolution;
        let (axes, at) = Expr::axes("i", &self.output_shape(products, 0));
        let mut total = self.output(products, 0, &at);
        if self.convolution.is_exact {
            total = total >> windows.len() as i64;
        }
        let finished = stage.with_reduction(&total);
        let mut placed = Substitution::of(self.axes_at(&at, column));
        let value = placed.apply(&finished.value);
        let exists = |Window { output, .. }: &Window| placed.index(&(output.extent() - output - 1));
        let when = windows.iter().map(exists).filter(|test| !test.is_non_negative()).collect();
        Stage { axes, when, store: placed.indices(&stage.store), value, ..finished }
    }
}

/// The dimension that holds the position in a tile along a window.
fn dim(window: usize) -> usize {
    1 + window
}

/// The element of `value` at `at`, but at `n` in dimension `dim`.
fn along(value: &Value, at: &[Index], dim: usize, n: i64) -> Expr {
    value.at(&[&at[..dim], &[n.into()], &at[dim + 1..]].concat())
}

/// The transformed weights. They are an expression rather than a node, so that they are worked out
/// as they are packed.
struct Filter {
    /// Each place in the filter.
    taps: Vec<Vec<i64>>,
    /// What each of the `taps` contributes to each position in a tile.
    factors: Value,
    /// By tap, channel and column.
    weights: Value,
}

impl Filter {
    fn new(graph: &mut Graph, convolution: &Convolution, transforms: &[Transform]) -> Self {
        let taps = transforms.iter().map(|t| 0..t.taps).multi_cartesian_product().collect_vec();
        let factors = graph.constant(Self::factors(convolution, transforms, &taps));
        let Convolution { windows, channel, column, weights, .. } = convolution;
        let axes = windows.iter().map(|window| &window.tap).chain([channel, column]);
        let weights = graph.tabulate(convolution.dtype(), &axes.cloned().collect_vec(), weights);
        Self { taps, factors, weights }
    }

    /// For integers, those of each window are doubled, which makes them whole.
    fn factors(convolution: &Convolution, transforms: &[Transform], taps: &[Vec<i64>]) -> Tensor {
        let (dtype, scale) = (convolution.dtype(), if convolution.is_exact { 2.0 } else { 1.0 });
        let sizes = || transforms.iter().map(|transform| transform.size());
        let positions = sizes().map(|size| 0..size).multi_cartesian_product();
        let factors = positions.cartesian_product(taps).map(|(rows, taps)| {
            let parts = izip!(transforms, rows, taps).map(|(t, row, &tap)| t.filter(row, tap));
            Scalar::from(parts.map(|part| part * scale).product::<f64>())
        });
        let shape = sizes().map(|size| size as usize).chain([taps.len()]).collect_vec();
        Tensor::from_scalars(dtype, &shape, factors).expect("there is a factor for each pair")
    }

    fn at(&self, position: &[Index], channel: &Index, column: &Index) -> Expr {
        let terms = (0..).zip(&self.taps).map(|(n, tap)| {
            let at = tap.iter().map(|&i| Index::from(i)).chain([channel.clone(), column.clone()]);
            self.weights.at(&at.collect_vec()) * self.factors.at(&[position, &[n.into()]].concat())
        });
        terms.reduce(|sum, term| sum + term).expect("there is a tap")
    }
}
