//! Lets attention skip the keys that a mask hides from a whole block of queries.
//!
//! Each reduction over the keys gets a [reach](Stage::reach), from a table that the layers share. A
//! hidden key has a weight of exactly zero, so nothing changes, provided that its row has a key that
//! is not hidden, that no product makes up for the mask, and that its value is finite. The table sees
//! to the first, and a look at each layer's factors to the others.

mod attention;
mod mask;
mod reaches;
mod softmax;

use crate::graph::{Form, Graph};
use crate::plan::Groups;
use attention::Attention;
use itertools::Itertools;
use reaches::{GAP, Reaches};
use rustc_hash::FxHashMap;
use std::slice;
use tensor_ir::{Binary, DType, Expr, Index, Scalar, Stage, Substitution, Var};

/// The greatest product that cannot close the gap, with room for rounding.
const GREATEST_PRODUCT: f64 = GAP / 8.0;

pub(crate) fn skip_hidden_keys(graph: &mut Graph, groups: &Groups) {
    let kernels = groups.iter().map(|(&member, &root)| (root, member)).sorted().into_group_map();
    let mut tables = FxHashMap::default();
    for (root, members) in kernels.into_iter().sorted() {
        let Some(attention) = Attention::recognise(graph, root, &members) else { continue };
        graph.label_as(root);
        let mask = &attention.mask;
        let reaches = &*tables.entry(mask.key()).or_insert_with(|| Reaches::new(graph, mask));
        let least = least_reach(graph, &attention, reaches);
        for (stage, row) in attention.reductions {
            let reach = reaches.at(&row).larger(&least).cast(DType::I64);
            let reach = Expr::guard([&reaches.skips - 1], reach, Expr::index(mask.keys()));
            graph.set_stage(stage.buffer, Stage { reach: Some(reach), ..stage });
        }
    }
}

/// A reach over all the keys if a factor is too large, and else over none. The nodes behind it are empty
/// unless keys are to be skipped.
fn least_reach(graph: &mut Graph, attention: &Attention, reaches: &Reaches) -> Expr {
    let Attention { heads, factors, gain, .. } = attention;
    let limit = (GREATEST_PRODUCT / gain).sqrt() as f32;
    let extents = |axes: &[Var]| axes.iter().map(|axis| axis.extent().clone()).collect_vec();
    let shape = [slice::from_ref(&reaches.skips), &extents(heads)].concat();
    // For each head, the least reach that the factors so far allow.
    let mut by_head = graph.compute(DType::I32, &shape, |_| Scalar::from(0).into());
    for ((factor, axes), limit) in factors.iter().zip([limit, limit, f32::INFINITY]) {
        by_head = graph.compute_as(Form::Table, DType::I32, &shape, |at| {
            // The bits of a magnitude order as it does, with NaN above all.
            let peak = Expr::reduce(Binary::Larger, &extents(axes), |inner| {
                let values = at[1..].iter().chain(inner).cloned();
                let mut placed = Substitution::of(heads.iter().chain(axes).cloned().zip(values));
                placed.apply(factor).abs().bitcast(DType::I32)
            });
            let is_tame = peak.lt(Expr::from(Scalar::from(limit)).bitcast(DType::I32));
            is_tame.select(&by_head.at(at), i64::from(i32::MAX))
        });
        graph.precede(reaches.read, by_head.id);
    }
    let least = graph.compute_as(Form::Table, DType::I32, &shape[..1], |at| {
        Expr::reduce(Binary::Larger, &shape[1..], |head| by_head.at(&[at, head].concat()))
    });
    least.at(&[Index::from(0)])
}
