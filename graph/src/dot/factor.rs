//! A contraction's factor, and the words that are made of it.
//!
//! A word's elements lie a half or a quarter of the axis apart, so that making it takes only
//! contiguous loads.

use super::scale::{self, Summed};
use crate::build::Value;
use crate::graph::Graph;
use itertools::Itertools;
use tensor_ir::{DType, Expr, Index, Stage, Var};

/// Adding this, 1.5 * 2^23, to a float leaves the nearest whole number in its low bits.
const ROUNDER: f64 = 12_582_912.0;

/// A factor as a plain load, whose dimension `channel` is indexed by just the summed axis.
pub struct Factor {
    source: Value,
    index: Vec<Index>,
    channel: usize,
}

/// All that a factor's words depend on.
#[derive(PartialEq, Eq, Hash)]
pub struct Packing {
    source: Value,
    channel: usize,
    summed: Vec<Summed>,
    per_word: i64,
    is_right: bool,
}

/// A factor's words and, if they were floats, what one unit in them is worth.
pub struct Words {
    words: Value,
    unit: Option<Value>,
}

impl Factor {
    /// Adds a node for `factor` if it is not such a load already, unless that would unfold windows.
    pub fn of(graph: &mut Graph, stage: &Stage, factor: &Expr, channel: &Var) -> Option<Self> {
        if let Some((id, index)) = factor.as_load()
            && let Ok(dim) = index.iter().positions(|i| i.mentions(channel)).exactly_one()
            && index[dim].as_var().is_some()
            && graph[id].result.shape[dim] == *channel.extent()
        {
            return Some(Self { source: graph.value(id), index: index.to_vec(), channel: dim });
        }
        if has_windows(factor, stage.reduced_axes()) {
            return None;
        }
        let axes = stage.all_axes().filter(|axis| factor.mentions(axis)).cloned().collect_vec();
        let channel = axes.iter().position(|axis| axis == channel)?;
        let dtype = factor.as_load().map_or(factor.dtype(), |(id, _)| graph[id].result.dtype);
        let source = graph.tabulate(dtype, &axes, factor);
        Some(Self { source, index: axes.iter().map(Index::from).collect(), channel })
    }

    pub fn packing(&self, reduced: &[Var], per_word: i64, is_right: bool) -> Packing {
        let dims = self.index.iter().zip(self.source.shape());
        let summed = dims.map(|(i, size)| Summed::of(i, size, reduced)).collect();
        Packing { source: self.source.clone(), channel: self.channel, summed, per_word, is_right }
    }

    /// Where the contraction reads the factor's words.
    pub fn index_of(&self, word: &Var) -> Vec<Index> {
        let mut index = self.index.clone();
        index[self.channel] = Index::from(word);
        index
    }
}

fn has_windows(factor: &Expr, reduced: &[Var]) -> bool {
    let slides = |i: &Index| i.as_var().is_none() && reduced.iter().any(|axis| i.mentions(axis));
    reduced.len() > 1 && factor.loads().any(|(_, index)| index.iter().any(slides))
}

impl Packing {
    pub fn words(&self, graph: &mut Graph) -> Words {
        let is_float = self.source.dtype().is_float();
        let unit = is_float.then(|| scale::unit(graph, &self.source, &self.summed, self.is_right));
        let scale = unit
            .as_ref()
            .map(|unit| graph.compute(DType::F32, unit.shape(), |at| unit.at(at).reciprocal()));
        let mut shape = self.source.shape().to_vec();
        shape[self.channel] = shape[self.channel].div_ceil(self.per_word);
        let words = graph.compute(DType::I32, &shape, |at| {
            let scale = scale.as_ref().map(|scale| scale.broadcast_at(at));
            let fields = (0..self.per_word).map(|n| self.field(at, n, scale.as_ref()));
            fields.reduce(|word, field| word | field).expect("a word has fields")
        });
        Words { words, unit }
    }

    /// Element `n` of the word at `at`, in its place among the bits. Past the end it is zero.
    fn field(&self, at: &[Index], n: i64, scale: Option<&Expr>) -> Expr {
        let (length, bits) = (&self.source.shape()[self.channel], 32 / self.per_word);
        let mut index = at.to_vec();
        index[self.channel] = &at[self.channel] + length.div_ceil(self.per_word) * n;
        let mut field = Expr::guard([length - &index[self.channel] - 1], self.source.at(&index), 0);
        if let Some(scale) = scale {
            field = field.fma(scale, ROUNDER).bitcast(DType::I32);
        }
        if n + 1 < self.per_word && self.source.dtype() != DType::U8 {
            field = field & ((1 << bits) - 1);
        }
        if n == 0 { field } else { field << (n * bits) }
    }
}

impl Words {
    /// A word and its unit.
    pub fn at(&self, index: &[Index]) -> (Expr, Option<Expr>) {
        (self.words.at(index), self.unit.as_ref().map(|unit| unit.broadcast_at(index)))
    }
}
