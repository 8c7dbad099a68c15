//! Lets attention skip the keys that a mask hides from a whole block of queries.
//!
//! Each reduction over the keys gets a [reach](Stage::reach), from a table that the layers share. A
//! hidden key has a weight of exactly zero, so nothing changes, provided that its row has a key that
//! is not hidden, that no product makes up for the mask, and that its value is finite. The table sees
//! to the first, and a look at each layer's factors to the others.

mod attention;
mod mask;
mod reaches;

use crate::build::Value;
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
        let table: &Reaches = tables
            .entry(attention.mask.key())
            .or_insert_with(|| Reaches::new(graph, &attention.mask));
        let least = least_reach(graph, &attention, table);
        for (stage, scores) in attention.reductions {
            let reach = table.at(&attention.mask.row(&scores)).larger(&least).cast(DType::I64);
            let all = Expr::index(attention.mask.keys());
            let reach = Some(Expr::guard([&table.skips - 1], reach, all));
            graph.set_stage(stage.buffer, Stage { reach, ..stage });
        }
    }
}

/// Adds nodes that look at the factors when keys are to be skipped. Their result reaches over all the
/// keys if a factor is too large, and else over none.
fn least_reach(graph: &mut Graph, attention: &Attention, table: &Reaches) -> Expr {
    let Attention { heads, factors, gain, .. } = attention;
    let limit = (GREATEST_PRODUCT / gain).sqrt() as f32;
    let extents = |axes: &[Var]| axes.iter().map(|axis| axis.extent().clone()).collect_vec();
    let shape = [slice::from_ref(&table.skips), &extents(heads)].concat();
    let mut before = None::<Value>;
    for ((factor, axes), limit) in factors.iter().zip([limit, limit, f32::INFINITY]) {
        let excess = graph.compute_as(Form::Table, DType::I32, &shape, |at| {
            // The bits of a magnitude order as it does, with NaN above all.
            let peak = Expr::reduce(Binary::Larger, &extents(axes), |inner| {
                let values = at[1..].iter().chain(inner).cloned();
                let mut placed = Substitution::of(heads.iter().chain(axes).cloned().zip(values));
                placed.apply(factor).abs().bitcast(DType::I32)
            });
            let is_tame = peak.lt(Expr::from(Scalar::from(limit)).bitcast(DType::I32));
            is_tame.select(&before.map_or(peak.like(0.0), |it| it.at(at)), i64::from(i32::MAX))
        });
        graph.precede(table.read, excess.id);
        before = Some(excess);
    }
    let excess = before.expect("there are factors");
    let least = graph.compute_as(Form::Table, DType::I32, &shape[..1], |at| {
        Expr::reduce(Binary::Larger, &shape[1..], |head| excess.at(&[at, head].concat()))
    });
    least.at(&[Index::from(0)])
}
