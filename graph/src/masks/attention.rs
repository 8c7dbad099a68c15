//! Recognises masked attention in a kernel: a sum of values, weighted by the softmax of scores that
//! are products plus a bias.

use super::mask::Mask;
use super::softmax::{Members, Score};
use crate::graph::Graph;
use itertools::Itertools;
use tensor_ir::{Binary, BufferId, DType, Expr, Index, Kind, Stage, Unary, Var};

/// With fewer queries or keys, there is too little to skip.
const LEAST_QUERIES: i64 = 32;
const LEAST_KEYS: i64 = 96;

pub struct Attention {
    pub mask: Mask,
    /// The stages that reduce over the keys, each with the row of the mask that applies.
    pub reductions: Vec<(Stage, Vec<Index>)>,
    /// The axes of the result that choose a head.
    pub heads: Vec<Var>,
    /// The queries, keys and values, in terms of the `heads` and of these further axes.
    pub factors: [(Expr, Vec<Var>); 3],
    /// A score lies no further from its bias than this, times the greatest query and key.
    pub gain: f64,
}

/// The last stage of a kernel, as a weighted sum over keys.
struct Mixture<'a> {
    members: Members<'a>,
    stage: &'a Stage,
    weight: &'a Expr,
    value: &'a Expr,
    key: &'a Var,
    /// The stage of the scores, and the element that gives the `weight`.
    scores: &'a Stage,
    score: Score,
}

impl Attention {
    pub fn recognise(graph: &Graph, root: BufferId, ids: &[BufferId]) -> Option<Self> {
        let mixture = Mixture::recognise(Members { graph, ids }, graph[root].pure_stage()?)?;
        let Mixture { stage, weight, value, scores, .. } = mixture;
        let (heads, others): (Vec<_>, Vec<_>) =
            stage.axes.iter().cloned().partition(|it| weight.mentions(it) && value.mentions(it));
        let queries = others.iter().filter(|it| weight.mentions(it)).map(Var::extent).product();
        let mask = mixture.mask(&queries)?;
        let depth = scores.reduced_axes().iter().map(Var::extent).product::<Index>();
        let gain = gain(&scores.value)? * depth.as_constant()? as f64;
        let (reductions, factors) = (mixture.reductions(&mask)?, mixture.factors(&others)?);
        Some(Self { mask, reductions, heads, factors, gain })
    }
}

impl<'a> Mixture<'a> {
    fn recognise(members: Members<'a>, stage: &'a Stage) -> Option<Self> {
        let ([weight, value], [key]) = (stage.contraction()?, stage.reduced_axes()) else {
            return None;
        };
        let score = members.weighed(weight, key)?;
        let scores = members.stage(score.node)?;
        let is_single = [weight, scores.factors()?[0]].iter().all(|it| it.dtype() == DType::F32);
        is_single.then_some(Self { members, stage, weight, value, key, scores, score })
    }

    fn mask(&self, queries: &Index) -> Option<Mask> {
        let Self { members, key, scores, score, .. } = self;
        let (graph, total) = (members.graph, scores.value.reduction()?);
        let bias = members.outside(&scores.value.replace(total, &total.like(0.0)))?;
        // One that has every head's scores over again, and for this layer alone, is dear to look through.
        let is_dear = |(id, _): (BufferId, _)| {
            graph[id].size() >= graph[score.node].size()
                && graph.users(id).count() == 1
                && !graph[id].is_constant()
        };
        let pays = (queries / LEAST_QUERIES).lesser(key.extent() / LEAST_KEYS).lesser(1);
        let keys = score.index.iter().position(|i| i.mentions(key))?;
        (pays != 0 && !bias.loads().any(is_dear)).then(|| Mask::new(scores, &bias, keys, pays))?
    }

    fn reductions(&self, mask: &Mask) -> Option<Vec<(Stage, Vec<Index>)>> {
        let statistic = |&id: &BufferId| {
            let stage = self.members.stage(id)?;
            let Score { node, index } = self.members.statistic(stage.value.reduction()?)?;
            (node == self.score.node).then_some((stage, index))
        };
        let all = self.members.ids.iter().filter_map(statistic);
        let with_row = |(stage, index): (&Stage, Vec<Index>)| {
            Some((stage.clone(), mask.row(&index, &stage.reduced_axes()[0])?))
        };
        all.chain([(self.stage, self.score.index.clone())]).map(with_row).collect()
    }

    /// `others` are the axes of the result that do not choose a head.
    fn factors(&self, others: &[Var]) -> Option<[(Expr, Vec<Var>); 3]> {
        let score = self.scores.at(&self.score.index);
        let Kind::Reduce { axes, term, .. } = score.reduction()?.kind() else { return None };
        let factor = |factor: &Expr| {
            let axes = others.iter().chain([self.key]).chain(axes).filter(|it| factor.mentions(it));
            let factor = self.members.outside(factor)?;
            (!self.members.graph.reads_only_constants(&factor))
                .then(|| (factor, axes.cloned().collect()))
        };
        let [query, key] = term.factors()?;
        Some([factor(query)?, factor(key)?, factor(self.value)?])
    }
}

/// By how much `value` moves, at most, as its reduction moves by one.
fn gain(value: &Expr) -> Option<f64> {
    let has_total = |expr: &Expr| expr.reduction().is_some();
    let scale = |expr: &Expr| Some(expr.as_constant()?.to_f64().abs()).filter(|it| it.is_normal());
    match value.kind() {
        Kind::Reduce { .. } => Some(1.0),
        Kind::Binary(Binary::Mul, a, b) if has_total(b) => Some(scale(a)? * gain(b)?),
        Kind::Binary(Binary::Mul, a, b) => Some(gain(a)? * scale(b)?),
        Kind::Binary(Binary::Div, a, b) => Some(gain(a)? / scale(b)?),
        Kind::Select(choice, ..) if has_total(choice) => None,
        Kind::Binary(Binary::Add | Binary::Sub | Binary::Max | Binary::Larger, ..)
        | Kind::Unary(Unary::Tanh, _)
        | Kind::Select(..)
        | Kind::Guard { .. } => {
            gain(value.children().into_iter().filter(|it| has_total(it)).exactly_one().ok()?)
        }
        _ => None,
    }
}
