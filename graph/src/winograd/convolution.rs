//! Recognises a convolution with constant weights by how it reads its input.

use super::transform::Transform;
use crate::graph::Graph;
use itertools::Itertools;
use std::fmt;
use tensor_ir::{BufferId, DType, Expr, Index, Stage, Var};

const MOST_WINDOWS: usize = 3;

/// An axis along which a window slides. It has a stride or a dilation, but not both.
pub struct Window {
    pub output: Var,
    pub tap: Var,
    pub stride: i64,
    pub dilation: i64,
}

impl Window {
    /// The window that reads at `index`, unless it is strided and its neighbours share no inputs.
    fn new(index: &Index, output: &Var, tap: &Var) -> Option<Self> {
        let [stride, dilation] =
            [output, tap].map(|axis| index.stride(axis)?.as_constant().filter(|&step| step > 0));
        let (stride, dilation) = (stride?, dilation?);
        let is_dense = stride == 1 || dilation == 1 && stride < tap.extent().estimate();
        is_dense.then(|| Self { output: output.clone(), tap: tap.clone(), stride, dilation })
    }

    /// The transform for so many `outputs`. That for one is the direct form.
    pub fn transform(&self, outputs: i64) -> Transform {
        Transform { outputs, taps: self.tap.extent().estimate(), stride: self.stride }
    }
}

/// A contraction, with each of its axes given a part.
pub struct Convolution {
    pub stage: Stage,
    pub source: BufferId,
    /// Where `source` is read.
    pub index: Vec<Index>,
    pub weights: Expr,
    pub batch: Vec<Var>,
    pub windows: Vec<Window>,
    /// The channel of the input.
    pub channel: Var,
    /// The channel of the result.
    pub column: Var,
    /// Whether the factors are bytes, which are transformed as integers.
    pub is_exact: bool,
}

impl Convolution {
    pub fn recognise(graph: &Graph, id: BufferId) -> Option<Self> {
        let stage = graph[id].pure_stage().filter(|_| !graph[id].is_constant())?;
        let [left, weights] = stage.contraction()?;
        let (source, index) = left.as_load()?;
        let filter = weights.as_load()?.0;
        let is_byte = |id: &BufferId| matches!(graph[*id].result.dtype, DType::U8 | DType::I8);
        let is_exact = [source, filter].iter().all(is_byte);
        if !graph[filter].is_constant() || !is_exact && left.dtype() != DType::F32 {
            return None;
        }
        let (mut batch, mut windows, mut channels) = (Vec::new(), Vec::new(), Vec::new());
        for i in index {
            let among =
                |axes: &[Var]| axes.iter().filter(|axis| i.mentions(axis)).cloned().collect_vec();
            match (&among(&stage.axes)[..], &among(stage.reduced_axes())[..]) {
                ([], []) => {}
                ([axis], []) if !weights.mentions(axis) && i.as_var().is_some() => {
                    batch.push(axis.clone())
                }
                ([], [axis]) => channels.push(axis.clone()),
                ([output], [tap]) if !weights.mentions(output) => {
                    windows.push(Window::new(i, output, tap)?)
                }
                _ => return None,
            }
        }
        let columns = stage.axes.iter().filter(|axis| !left.mentions(axis));
        let column = columns.exactly_one().ok()?.clone();
        let channel = channels.into_iter().exactly_one().ok()?;
        let (stage, index, weights) = (stage.clone(), index.to_vec(), weights.clone());
        let found =
            Self { stage, source, index, weights, batch, windows, channel, column, is_exact };
        found.is_regular().then_some(found)
    }

    /// Whether every axis has its part, and the weights have a fixed shape.
    fn is_regular(&self) -> bool {
        let (windows, reduced) = (self.windows.len(), self.stage.reduced_axes());
        let is_fixed = |axis: &Var| axis.extent().as_constant().is_some();
        (1..=MOST_WINDOWS).contains(&windows)
            && self.stage.axes.len() == self.batch.len() + windows + 1
            && reduced.len() == windows + 1
            && reduced.iter().chain([&self.column]).all(is_fixed)
            && (!self.is_exact || self.fits_words() && !self.is_strided())
    }

    fn is_strided(&self) -> bool {
        self.windows.iter().any(|window| window.stride > 1)
    }

    /// Whether the channels pair up, and any sum fits 32 bits though each window doubles it.
    fn fits_words(&self) -> bool {
        let depth: Index = self.stage.reduced_axes().iter().map(Var::extent).product();
        let deepest = i64::from(i32::MAX >> self.windows.len()) / (255 * 255);
        self.channel.extent() % 2 == 0 && depth.estimate() <= deepest
    }

    /// The type of tiles and products.
    pub fn dtype(&self) -> DType {
        if self.is_exact { DType::I32 } else { DType::F32 }
    }

    /// The elements that a tile has for each position: channels, or words of two.
    pub fn depth(&self) -> Index {
        self.channel.extent() / if self.is_exact { 2 } else { 1 }
    }

    /// Whether each innermost row of the tensor behind the `padding` is one pixel's channels.
    pub fn reads_channels_last(&self, graph: &Graph, padding: Option<&Stage>) -> bool {
        let load = || Expr::load(self.source, self.dtype(), self.index.clone());
        padding.map_or_else(load, |padding| padding.at(&self.index)).loads().all(|(id, index)| {
            let buffer = &graph[id].result;
            buffer.innermost().is_some_and(|dim| {
                index[dim].as_var() == Some(&self.channel)
                    && buffer.shape[dim] == *self.channel.extent()
            })
        })
    }

    /// The number of tiles along each axis of the batch and each window. Those of a dilated window
    /// interleave.
    pub fn grid(&self, transforms: &[Transform]) -> Vec<Index> {
        let count = |(window, transform): (&Window, &Transform)| {
            window.output.extent().div_ceil(transform.outputs * window.dilation) * window.dilation
        };
        let batch = self.batch.iter().map(|axis| axis.extent().clone());
        batch.chain(self.windows.iter().zip(transforms).map(count)).collect()
    }
}

/// The name of the knob that chooses the transforms.
impl fmt::Display for Convolution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { batch, windows, channel, column, .. } = self;
        let outputs = batch.iter().chain(windows.iter().map(|window| &window.output));
        let pixels = outputs.map(|axis| axis.extent().estimate()).format("x");
        let taps = windows.iter().map(|window| window.tap.extent()).format("x");
        let kind = match self.is_exact {
            true => "integer ",
            false if self.is_strided() => "strided ",
            false => "",
        };
        write!(
            f,
            "{kind}winograd {pixels} by {taps} from {} to {}",
            channel.extent(),
            column.extent()
        )
    }
}
