//! Follows a kernel's stages back from the weights of a softmax to its scores.
//!
//! In a row with a greatest score of ordinary size, the exponentials add up to at least one. So a weight
//! is zero wherever its score lies far below that one.

use super::reaches::GREATEST_BIAS;
use crate::graph::Graph;
use tensor_ir::{Binary, BufferId, Expr, Index, Kind, Stage, Unary, Var};

/// The stages of one kernel, but for its last.
pub struct Members<'a> {
    pub graph: &'a Graph,
    pub ids: &'a [BufferId],
}

/// An element of the scores.
#[derive(PartialEq)]
pub struct Score {
    pub node: BufferId,
    pub index: Vec<Index>,
}

impl Score {
    fn loaded_by(expr: &Expr) -> Option<Self> {
        expr.as_load().map(|(node, index)| Self { node, index: index.into() })
    }
}

impl<'a> Members<'a> {
    pub fn stage(&self, id: BufferId) -> Option<&'a Stage> {
        self.ids.contains(&id).then(|| self.graph[id].pure_stage())?
    }

    /// The definition of the member that `expr` loads, if it is such a load.
    fn behind(&self, expr: &Expr) -> Option<Expr> {
        let (id, at) = expr.as_load()?;
        Some(self.stage(id)?.at(at))
    }

    /// `expr` in terms of what lies outside the kernel, unless that takes a reduction.
    pub fn outside(&self, expr: &Expr) -> Option<Expr> {
        let expr = expr.replace_loads(|id, at| {
            self.outside(&self.stage(id).filter(|stage| !stage.reduces())?.at(at))
        });
        expr.loads().all(|(id, _)| !self.ids.contains(&id)).then(|| expr.clone())
    }

    /// The score of which `weight` is the softmax along `key`, normalised or not, or else zero.
    pub fn weighed(&self, weight: &Expr, key: &Var) -> Option<Score> {
        match weight.kind() {
            Kind::Load(..) => self.weighed(&self.behind(weight)?, key),
            Kind::Cast(to, wide) if to.is_float() => self.weighed(wide, key),
            Kind::Select(_, zero, weight) | Kind::Select(_, weight, zero) if is(zero, 0.0) => {
                self.weighed(weight, key)
            }
            Kind::Binary(Binary::Mul, weight, scale) => {
                self.weighed(weight, key).filter(|score| self.is_scale(scale, score, key))
            }
            Kind::Binary(Binary::Div, weight, sum) => {
                self.weighed(weight, key).filter(|score| self.is_sum(sum, score, key))
            }
            _ => self.raised(weight, key),
        }
    }

    /// The score of which `power` is the exponential, once the greatest of its row is taken off.
    fn raised(&self, power: &Expr, key: &Var) -> Option<Score> {
        let power = self.behind(power).unwrap_or_else(|| power.clone());
        let Kind::Unary(Unary::Exp, shifted) = power.kind() else { return None };
        let Kind::Binary(Binary::Sub, score, shift) = shifted.kind() else { return None };
        Score::loaded_by(score).filter(|score| self.is_greatest(shift, score, key))
    }

    fn is_greatest(&self, shift: &Expr, score: &Score, key: &Var) -> bool {
        let is_floor =
            |it: &Expr| it.as_constant().is_some_and(|it| it.to_f64() < -2.0 * GREATEST_BIAS);
        match shift.kind() {
            Kind::Load(..) => {
                self.behind(shift).is_some_and(|it| self.is_greatest(&it, score, key))
            }
            Kind::Binary(Binary::Larger | Binary::Max, shift, floor) if is_floor(floor) => {
                self.is_greatest(shift, score, key)
            }
            Kind::Reduce { op, .. } => *op != Binary::Add && self.runs_along(shift, score, key),
            _ => false,
        }
    }

    fn is_sum(&self, sum: &Expr, score: &Score, key: &Var) -> bool {
        let sum = self.behind(sum).unwrap_or_else(|| sum.clone());
        matches!(sum.kind(), Kind::Reduce { op: Binary::Add, .. })
            && self.runs_along(&sum, score, key)
    }

    /// Whether `scale` is the sum of the row's exponentials or its reciprocal, and therefore finite.
    fn is_scale(&self, scale: &Expr, score: &Score, key: &Var) -> bool {
        match scale.kind() {
            Kind::Load(..) => self.behind(scale).is_some_and(|it| self.is_scale(&it, score, key)),
            Kind::Select(_, a, b) => [a, b].iter().all(|it| self.is_scale(it, score, key)),
            Kind::Binary(Binary::Div, one, sum) => is(one, 1.0) && self.is_sum(sum, score, key),
            _ => self.is_sum(scale, score, key),
        }
    }

    /// Whether `total` is a [statistic](Self::statistic) of the row of `score`.
    fn runs_along(&self, total: &Expr, score: &Score, key: &Var) -> bool {
        self.statistic(total).is_some_and(|Score { node, index }| {
            let axis = &total.binders()[0];
            let index = index.iter().map(|i| i.with(axis, &key.into())).collect();
            axis.extent() == key.extent() && *score == Score { node, index }
        })
    }

    /// The score behind each term of `total`, if that is the greatest score or a sum of exponentials.
    pub fn statistic(&self, total: &Expr) -> Option<Score> {
        let Kind::Reduce { op, axes, term } = total.kind() else { return None };
        match (op, &axes[..]) {
            (Binary::Larger | Binary::Max, [_]) => Score::loaded_by(term),
            (Binary::Add, [key]) => self.raised(term, key),
            _ => None,
        }
    }
}

fn is(expr: &Expr, value: f64) -> bool {
    expr.as_constant().is_some_and(|constant| constant.to_f64() == value)
}
