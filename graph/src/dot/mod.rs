//! Contractions on integer dot products: those of 8-bit tensors and, if the user allows it, those
//! of floats, scaled and rounded to 16 bits.
//!
//! Two or four elements of each factor share a 32-bit word, and the contraction sums over words.

mod choice;
mod factor;
mod scale;

use crate::Goal;
use crate::build::Table;
use crate::graph::Graph;
use choice::channel;
use factor::{Factor, Packing, Words};
use rustc_hash::FxHashMap;
use tensor_ir::{Binary, BufferId, DType, Expr, Index, Stage, Substitution, Var};

/// The most floats that share a scale. The error of rounding them grows as the root of their number.
const MOST_SCALED: i64 = 1024;

/// The length of each piece but the last is a multiple of this, so that its words fill vectors.
const PIECE_UNIT: i64 = 32;

/// Returns whether anything changed.
pub(crate) fn rewrite(graph: &mut Graph, goal: Goal) -> bool {
    if !goal.machine.has_dot(Binary::Dot2) {
        return false;
    }
    // Contractions that read one tensor in the same way share its words.
    let mut made = FxHashMap::default();
    for (id, op) in choice::chosen(graph, goal) {
        graph.label_as(id);
        for id in pieces(graph, id).unwrap_or_else(|| vec![id]) {
            let Some(stage) = graph[id].pure_stage().cloned() else { continue };
            let Some(channel) = channel(&stage) else { continue };
            if let Some(total) = sum_over_words(graph, &stage, channel, op, &mut made) {
                graph.set_stage(id, stage.with_reduction(&total));
            }
        }
    }
    for id in graph.prune() {
        multiply_halves(graph, id);
    }
    !made.is_empty()
}

/// Bytes that are left unpacked, as in a depthwise convolution, still multiply faster as words. The high
/// half of an unsigned one is zero, so their dot product is their product.
fn multiply_halves(graph: &mut Graph, id: BufferId) -> Option<()> {
    let stage = graph[id].pure_stage()?;
    let [left, right] = stage.factors()?;
    let stored = [left, right].map(|factor| graph.stored_type(factor));
    matches!(stored, [DType::U8, DType::U8 | DType::I8]).then_some(())?;
    let axes = stage.reduced_axes().to_vec();
    let total = Expr::reduce_over(Binary::Add, axes, left.binary(Binary::Dot2, right));
    graph.set_stage(id, stage.with_reduction(&total));
    Some(())
}

/// Cuts a long sum of floats into a chain of nodes, of which each adds a piece to the one before.
fn pieces(graph: &mut Graph, id: BufferId) -> Option<Vec<BufferId>> {
    let stage = graph[id].pure_stage()?.clone();
    let ([channel], [left, right]) = (stage.reduced_axes(), stage.factors()?) else { return None };
    let depth = channel.extent().as_constant()?;
    if depth <= MOST_SCALED || !left.dtype().is_float() {
        return None;
    }
    let units = (depth - 1) / PIECE_UNIT + 1;
    let length = ((units - 1) / ((depth - 1) / MOST_SCALED + 1) + 1) * PIECE_UNIT;
    let piece = |start: i64| {
        let term = Var::below(channel.name(), length.min(depth - start));
        let mut moved = Substitution::of([(channel.clone(), Index::from(&term) + start)]);
        Expr::reduce_over(Binary::Add, vec![term], moved.apply(&(left * right)))
    };
    let (mut total, mut nodes) = (piece(0), Vec::new());
    for start in (length..depth).step_by(length as usize) {
        let before = Table::new(graph, &stage.axes, &total);
        total = piece(start) + before.at;
        nodes.push(before.id);
    }
    graph.set_stage(id, stage.with_reduction(&total));
    nodes.push(id);
    Some(nodes)
}

/// A contraction's sum by the dot product `op`, with words along `channel`.
fn sum_over_words(
    graph: &mut Graph,
    stage: &Stage,
    channel: &Var,
    op: Binary,
    made: &mut FxHashMap<Packing, Words>,
) -> Option<Expr> {
    let factors = stage.factors()?.map(|factor| Factor::of(graph, stage, factor, channel));
    let [Some(left), Some(right)] = factors else { return None };
    let per_word = if op == Binary::Dot4 { 4 } else { 2 };
    let word = Var::below(channel.name(), channel.extent().div_ceil(per_word));
    let [(a, a_unit), (b, b_unit)] = [(left, false), (right, true)].map(|(factor, is_right)| {
        let packing = factor.packing(stage.reduced_axes(), per_word, is_right);
        let words = made.entry(packing).or_insert_with_key(|packing| packing.words(graph));
        words.at(&factor.index_of(&word))
    });
    let axes = stage.reduced_axes().iter().map(|axis| if axis == channel { &word } else { axis });
    let total = Expr::reduce_over(Binary::Add, axes.cloned().collect(), a.binary(op, &b));
    Some(match a_unit.zip(b_unit) {
        Some((a_unit, b_unit)) => total.cast(DType::F32) * b_unit * a_unit,
        None => total,
    })
}
