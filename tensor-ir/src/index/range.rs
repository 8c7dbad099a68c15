//! What can be proved from the variables' ranges. A `false` answer means "not proved".

use super::{Atom, Index, IndexOp, Var};
use std::cell::Cell;

/// Inclusive bounds, in which the extreme values stand for the infinities.
type Range = (i64, i64);

/// How many variables a proof may eliminate before it gives up.
const PROOF_DEPTH: u32 = 8;

/// A size that leaves one over when it is cut into tiles of any common width.
const AWKWARD_SIZE: i64 = 6721;

impl Var {
    /// The first or the last value when each size is awkward. Clears `valid` if there is none.
    fn corner(&self, last: bool, valid: &Cell<bool>) -> i64 {
        let Some(end) = self.end() else { return AWKWARD_SIZE };
        let end = end.evaluate(&|var| var.corner(last, valid));
        valid.set(valid.get() && self.0.least < end && end < i64::MAX);
        if last { end.saturating_sub(1) } else { self.0.least }
    }
}

impl Atom {
    fn numeric_range(&self) -> Range {
        let (op, operands) = match self {
            Self::Var(var) => return (var.0.least, var.0.most),
            Self::Op(op, operands) => (op, operands),
        };
        let (a, b) = (operands[0].numeric_range(), operands[1].numeric_range());
        let divide = |x: i64, by: [i64; 2]| match x {
            i64::MIN | i64::MAX => x,
            _ => IndexOp::Div.evaluate(x, by[usize::from(x < 0)]),
        };
        match op {
            IndexOp::Div => (divide(a.0, [b.1, b.0]), divide(a.1, [b.0, b.1])),
            IndexOp::Mod => (0, if b.1 == i64::MAX { b.1 } else { b.1.max(1) - 1 }),
            IndexOp::Min => (a.0.min(b.0), a.1.min(b.1)),
            IndexOp::Max => (a.0.max(b.0), a.1.max(b.1)),
        }
    }

    /// Orders atoms so that each comes after those in terms of which it is bounded.
    fn rank(&self) -> (u64, usize) {
        match self {
            Self::Var(var) => (var.0.id, 0),
            Self::Op(_, operands) => {
                let inner = operands.iter().flat_map(Index::atoms).map(Self::rank);
                inner.fold((0, 1), |(newest, ops), (id, more)| (newest.max(id), ops + more))
            }
        }
    }
}

fn multiply(a: Range, b: Range) -> Range {
    let product = |x: i64, y: i64| match x.saturating_mul(y) {
        product if product == -i64::MAX => i64::MIN,
        product => product,
    };
    if a.0 >= 0 && b.0 >= 0 {
        return (a.0.saturating_mul(b.0), a.1.saturating_mul(b.1));
    }
    let corners = [product(a.0, b.0), product(a.0, b.1), product(a.1, b.0), product(a.1, b.1)];
    corners.iter().fold((i64::MAX, i64::MIN), |(low, high), &x| (low.min(x), high.max(x)))
}

impl Index {
    /// Inclusive constant bounds. `i64::MIN` and `i64::MAX` mean that there is none.
    pub fn numeric_range(&self) -> (i64, i64) {
        let add = |a: i64, b: i64, infinity: i64| {
            if a == infinity || b == infinity { infinity } else { a.saturating_add(b) }
        };
        self.terms().iter().fold((self.offset, self.offset), |sum, term| {
            let ranges = term.factors.iter().map(Atom::numeric_range);
            let range = ranges.fold((term.coefficient, term.coefficient), multiply);
            (add(sum.0, range.0, i64::MIN), add(sum.1, range.1, i64::MAX))
        })
    }

    pub fn is_non_negative(&self) -> bool {
        let (least, most) = self.numeric_range();
        least >= 0
            || most >= 0 && !self.has_negative_corner() && self.prove_non_negative(PROOF_DEPTH)
    }

    /// Most claims that ranges do not settle are false, and an example is far cheaper than a proof.
    fn has_negative_corner(&self) -> bool {
        [false, true].into_iter().any(|last| {
            let valid = Cell::new(true);
            self.evaluate(&|var| var.corner(last, &valid)) < 0 && valid.get()
        })
    }

    pub fn is_negative(&self) -> bool {
        self.numeric_range().0 < 0 && (-self - 1).is_non_negative()
    }

    pub fn is_at_most(&self, other: &Self) -> bool {
        (other - self).is_non_negative()
    }

    pub fn is_below(&self, other: &Self) -> bool {
        (other - self - 1).is_non_negative()
    }

    /// Replaces the innermost atom by its worst case, until constant bounds settle the matter.
    fn prove_non_negative(&self, depth: u32) -> bool {
        let (least, most) = self.numeric_range();
        if least >= 0 || most < 0 || depth == 0 {
            return least >= 0;
        }
        let bounded = |atom: &&Atom| !matches!(atom, Atom::Var(var) if var.end().is_none());
        let Some(atom) = self.atoms().filter(bounded).max_by_key(|atom| atom.rank()) else {
            return false;
        };
        let Some(slope) = self.cofactor(atom) else { return false };
        let holds = |index: Self| index.prove_non_negative(depth - 1);
        let rising = holds(slope.clone());
        if !rising && !holds(-&slope) {
            return false;
        }
        let others = self.terms().iter().filter(|term| !term.factors.contains(atom));
        let rest = Self::from_terms(others.cloned(), self.offset);
        let holds_at = |value: &Self| holds(&rest + &slope * value);
        match atom {
            Atom::Var(var) if rising => holds_at(&var.0.least.into()),
            Atom::Var(var) => holds_at(&(var.extent() - 1)),
            Atom::Op(op, operands) => {
                let [a, b] = &**operands;
                match (op, rising) {
                    (IndexOp::Mod, true) => holds(rest.clone()),
                    (IndexOp::Mod, false) => holds_at(&(b - 1)),
                    (IndexOp::Div, true) => holds(&rest * b + &slope * (a - b + 1) + b - 1),
                    (IndexOp::Div, false) => holds(&rest * b + &slope * a + b - 1),
                    (IndexOp::Min, true) | (IndexOp::Max, false) => holds_at(a) && holds_at(b),
                    (IndexOp::Min, false) | (IndexOp::Max, true) => holds_at(a) || holds_at(b),
                }
            }
        }
    }

    /// The minimum. (`min` and `max` are taken by the canonical order, which is not numeric.)
    pub fn lesser(&self, other: impl Into<Self>) -> Self {
        self.extreme(IndexOp::Min, other.into())
    }

    /// The maximum.
    pub fn greater(&self, other: impl Into<Self>) -> Self {
        self.extreme(IndexOp::Max, other.into())
    }

    fn extreme(&self, op: IndexOp, other: Self) -> Self {
        let (low, high) = if self.is_at_most(&other) {
            (self.clone(), other)
        } else if other.is_at_most(self) {
            (other, self.clone())
        } else if *self < other {
            return Self::opaque(op, self.clone(), other);
        } else {
            return Self::opaque(op, other, self.clone());
        };
        if op == IndexOp::Min { low } else { high }
    }

    /// Inclusive bounds over all values of the variables for which `span` gives inclusive bounds,
    /// in terms of the other variables. `None` where a sign that matters is unknown.
    pub fn bounds(&self, span: &dyn Fn(&Var) -> Option<[Self; 2]>) -> Option<[Self; 2]> {
        let varies = |atom: &Atom| atom.any_var(&mut |var| span(var).is_some());
        let mut sum = [Self::from(self.offset), Self::from(self.offset)];
        for term in self.terms() {
            let (varying, fixed): (Vec<_>, Vec<_>) = term.factors.iter().cloned().partition(varies);
            let scale = Self::monomial(term.coefficient, fixed.into());
            let [low, high] = match &varying[..] {
                [] => [1.into(), 1.into()],
                [atom] => atom.bounds(span)?,
                _ => return None,
            };
            let [low, high] = match () {
                () if varying.is_empty() || scale.is_non_negative() => [low, high],
                () if (-&scale).is_non_negative() => [high, low],
                () => return None,
            };
            sum = [&sum[0] + low * &scale, &sum[1] + high * &scale];
        }
        Some(sum)
    }
}

impl Atom {
    fn bounds(&self, span: &dyn Fn(&Var) -> Option<[Index; 2]>) -> Option<[Index; 2]> {
        let (op, operands) = match self {
            Self::Var(var) => return span(var),
            Self::Op(op, operands) => (op, operands),
        };
        let (a, b) = (operands[0].bounds(span)?, operands[1].bounds(span)?);
        match op {
            IndexOp::Div | IndexOp::Mod if b[0] != b[1] => None,
            IndexOp::Mod if &a[0] / &b[0] != &a[1] / &b[0] => Some([0.into(), &b[0] - 1]),
            _ => Some([op.apply(&a[0], &b[0]), op.apply(&a[1], &b[1])]),
        }
    }
}
