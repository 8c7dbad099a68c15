//! Recognises masked attention in a kernel: a sum of values, weighted by the softmax of scores that
//! are products plus a bias.

use super::mask::Mask;
use crate::graph::Graph;
use itertools::Itertools;
use tensor_ir::{Binary, BufferId, DType, Expr, Index, Kind, Stage, Unary, Var};

/// With fewer queries or keys, there is too little to skip.
const LEAST_QUERIES: i64 = 32;
const LEAST_KEYS: i64 = 96;

pub struct Attention {
    pub mask: Mask,
    /// The stages that reduce over the keys, each with the score that its term follows from.
    pub reductions: Vec<(Stage, Vec<Index>)>,
    /// The axes of the result that choose a head.
    pub heads: Vec<Var>,
    /// The queries, keys and values, in terms of the `heads` and of these further axes.
    pub factors: [(Expr, Vec<Var>); 3],
    /// A product moves its score by no more than this, times the greatest query and key.
    pub gain: f64,
}

/// The stages of one kernel, but for its last.
struct Members<'a> {
    graph: &'a Graph,
    ids: &'a [BufferId],
}

/// An element of the scores.
type Score = (BufferId, Vec<Index>);

impl Attention {
    pub fn recognise(graph: &Graph, root: BufferId, ids: &[BufferId]) -> Option<Self> {
        let (members, result) = (Members { graph, ids }, graph[root].pure_stage()?);
        let ([weight, value], [key]) = (result.contraction()?, result.reduced_axes()) else {
            return None;
        };
        let (id, at) = members.weighed(weight, key).filter(|_| weight.dtype() == DType::F32)?;
        let scores = members.stage(id)?;
        let dim = at.iter().positions(|i| i.mentions(key)).exactly_one().ok()?;
        let total = scores.value.reduction().filter(|total| total.dtype() == DType::F32)?;
        let bias = members.outside(&scores.value.replace(total, &total.like(0.0)))?;
        let depth = total.binders().iter().map(Var::extent).product::<Index>().as_constant()?;

        let (heads, others): (Vec<_>, Vec<_>) =
            result.axes.iter().cloned().partition(|it| weight.mentions(it) && value.mentions(it));
        let queries = others.iter().filter(|it| weight.mentions(it)).map(Var::extent);
        let pays = (queries.product::<Index>() / LEAST_QUERIES).lesser(key.extent() / LEAST_KEYS);
        let mask = Mask::new(scores, &bias, dim, pays.lesser(1)).filter(|_| pays != 0)?;

        let score = scores.at(&at);
        let Kind::Reduce { op: Binary::Add, axes, term } = score.reduction()?.kind() else {
            return None;
        };
        let [query, other] = term.factors()?;
        let factor = |factor: &Expr| {
            let axes = others.iter().chain([key]).chain(axes).filter(|it| factor.mentions(it));
            let factor = members.outside(factor).filter(|it| !graph.reads_only_constants(it))?;
            Some((factor, axes.cloned().collect()))
        };
        let factors = [factor(query)?, factor(other)?, factor(value)?];

        let is_along_keys =
            |(stage, at): &(Stage, Vec<_>)| mask.is_along_keys(at, &stage.reduced_axes()[0]);
        let statistics = ids.iter().filter_map(|&member| members.statistic(member));
        let statistics = statistics.filter(|(_, (scores, _))| *scores == id);
        let reductions = statistics.map(|(stage, (_, at))| (stage.clone(), at));
        let reductions = reductions.chain([(result.clone(), at)]).collect_vec();
        let gain = gain(&scores.value)? * depth as f64;
        reductions.iter().all(is_along_keys).then_some(Self {
            mask,
            reductions,
            heads,
            factors,
            gain,
        })
    }
}

impl<'a> Members<'a> {
    fn stage(&self, id: BufferId) -> Option<&'a Stage> {
        self.ids.contains(&id).then(|| self.graph[id].pure_stage())?
    }

    /// The definition of the member that `expr` loads, if it is such a load.
    fn behind(&self, expr: &Expr) -> Option<Expr> {
        let (id, at) = expr.as_load()?;
        Some(self.stage(id)?.at(at))
    }

    /// `expr` in terms of what lies outside the kernel, unless that takes a reduction.
    fn outside(&self, expr: &Expr) -> Option<Expr> {
        let expr = expr.replace_loads(|id, at| {
            self.outside(&self.stage(id).filter(|stage| !stage.reduces())?.at(at))
        });
        expr.loads().all(|(id, _)| !self.ids.contains(&id)).then(|| expr.clone())
    }

    /// The score of which `weight` is the exponential or the softmax along `key`. It is therefore zero
    /// if that lies far below another score of its row.
    fn weighed(&self, weight: &Expr, key: &Var) -> Option<Score> {
        match weight.kind() {
            Kind::Load(..) => self.weighed(&self.behind(weight)?, key),
            Kind::Cast(to, wide) if to.is_float() => self.weighed(wide, key),
            Kind::Select(_, zero, weight) | Kind::Select(_, weight, zero) if is_zero(zero) => {
                self.weighed(weight, key)
            }
            Kind::Binary(Binary::Mul, weight, scale) => {
                let Kind::Binary(Binary::Div, one, sum) = self.behind(scale)?.kind().clone() else {
                    return None;
                };
                let is_one = one.as_constant().is_some_and(|one| one.to_f64() == 1.0);
                self.normalised(weight, &sum, key).filter(|_| is_one)
            }
            Kind::Binary(Binary::Div, weight, sum) => {
                self.normalised(weight, &self.behind(sum)?, key)
            }
            Kind::Unary(Unary::Exp, shifted) => {
                let Kind::Binary(Binary::Sub, score, shift) = shifted.kind() else { return None };
                let (id, at) = score.as_load()?;
                self.in_row_of((id, at.into()), &self.behind(shift)?, false, key)
            }
            _ => None,
        }
    }

    /// [`Self::weighed`], if `sum` adds up such weights along the row. It is then at least one.
    fn normalised(&self, weight: &Expr, sum: &Expr, key: &Var) -> Option<Score> {
        self.in_row_of(self.weighed(weight, key)?, sum, true, key)
    }

    /// `score`, if `total` is the greatest score of its row, or else the row's sum of weights.
    fn in_row_of(&self, score: Score, total: &Expr, is_sum: bool, key: &Var) -> Option<Score> {
        let Kind::Reduce { op, axes, .. } = total.kind() else { return None };
        let (id, at) = self.reduced(total).filter(|_| is_sum == (*op == Binary::Add))?;
        let at = at.iter().map(|i| i.with(&axes[0], &key.into())).collect();
        (axes[0].extent() == key.extent() && score == (id, at)).then_some(score)
    }

    /// The score behind each term of `total`, if it is the greatest score or a sum of weights.
    fn reduced(&self, total: &Expr) -> Option<Score> {
        let Kind::Reduce { op, axes, term } = total.kind() else { return None };
        match (op, &axes[..]) {
            (Binary::Larger | Binary::Max, [_]) => term.as_load().map(|(id, at)| (id, at.into())),
            (Binary::Add, [key]) => self.weighed(term, key),
            _ => None,
        }
    }

    fn statistic(&self, id: BufferId) -> Option<(&'a Stage, Score)> {
        let stage = self.stage(id)?;
        Some((stage, self.reduced(stage.value.reduction()?)?))
    }
}

fn is_zero(expr: &Expr) -> bool {
    expr.as_constant().is_some_and(|value| value.to_f64() == 0.0)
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
        Kind::Binary(Binary::Add | Binary::Sub, ..) | Kind::Select(..) | Kind::Guard { .. } => {
            gain(value.children().into_iter().filter(|it| has_total(it)).exactly_one().ok()?)
        }
        _ => None,
    }
}
