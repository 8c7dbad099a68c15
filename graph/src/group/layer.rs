//! Tells what kind of layer a stage is from how it reads its input.

use crate::graph::Graph;
use tensor_ir::{Index, Stage, Var};

/// A reduction with constant weights or over windows.
#[derive(Clone, Copy, PartialEq)]
pub enum Layer {
    /// Mixes the channels of each pixel, or the features of each token.
    Pointwise,
    /// Mixes the channels of each window.
    Convolution,
    /// Keeps the channels of each window apart, as a depthwise convolution or a pooling does.
    PerChannel,
}

/// An axis of a stage along which windows slide.
pub struct Window<'a> {
    pub axis: &'a Var,
    pub step: i64,
    pub length: i64,
}

impl Layer {
    pub fn of(graph: &Graph, stage: &Stage) -> Option<Self> {
        let spreads = stage.contraction().is_some_and(|[left, right]| {
            stage.axes.iter().any(|axis| right.mentions(axis) && !left.mentions(axis))
        });
        match windows(stage).next() {
            Some(_) if !spreads => Some(Self::PerChannel),
            _ if !is_weighted(graph, stage) => None,
            Some(_) => Some(Self::Convolution),
            None => Some(Self::Pointwise),
        }
    }
}

/// Whether a stage is a contraction with constant weights.
pub fn is_weighted(graph: &Graph, stage: &Stage) -> bool {
    stage.contraction().is_some_and(|[_, right]| graph.reads_only_constants(right))
}

/// Whether a stage reduces over windows that overlap.
pub fn overlaps(stage: &Stage) -> bool {
    windows(stage).any(|window| window.step < window.length)
}

/// The terms in each result.
pub fn depth(stage: &Stage) -> i64 {
    stage.reduced_axes().iter().map(Var::extent).product::<Index>().estimate()
}

/// The windows of a stage's reduction that leave no gaps, outermost first.
pub fn windows(stage: &Stage) -> impl Iterator<Item = Window<'_>> {
    let loads = stage.value.reduction().into_iter().flat_map(|total| total.loads());
    loads.flat_map(|(_, index)| index).flat_map(|index| {
        let stride = |axis| Some(index.stride(axis)?.estimate().abs()).filter(|&it| it != 0);
        let span = |tap| Some(stride(tap)? * (tap.extent().estimate() - 1));
        let length = 1 + stage.reduced_axes().iter().filter_map(span).sum::<i64>();
        let window = move |axis| Some(Window { axis, step: stride(axis)?, length });
        stage.axes.iter().filter_map(window).filter(move |it| length > 1 && it.step <= length)
    })
}
