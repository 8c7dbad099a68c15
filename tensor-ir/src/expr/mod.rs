//! Tensor expressions: the scalar body of a stage, as an immutable DAG.
//!
//! Every expression has a register type (see [`DType::register`]). The constructors fold constants
//! and decided guards, and change nothing else.

mod operators;
mod print;
mod product;
mod traverse;

pub use product::Sides;
pub use traverse::Substitution;

use crate::plan::IMPRECISE;
use crate::{Binary, BufferId, DType, Index, Scalar, Unary, Var};
use std::sync::Arc;

/// A shared, typed expression node.
#[derive(Clone)]
pub struct Expr(Arc<(DType, Kind)>);

#[derive(Clone)]
pub enum Kind {
    Const(Scalar),
    /// An index as a 64-bit integer.
    Index(Index),
    /// One element. The index must be in range wherever the load is evaluated.
    Load(BufferId, Vec<Index>),
    Unary(Unary, Expr),
    Binary(Binary, Expr, Expr),
    /// `a * b + c` on floats, rounded once.
    Fma(Expr, Expr, Expr),
    /// Chooses by a boolean. Both sides may be evaluated.
    Select(Expr, Expr, Expr),
    /// Converts to a type that may be narrow, and holds the result in its register type.
    Cast(DType, Expr),
    /// The same bits as another register type of the same width.
    Bitcast(Expr),
    /// `then` where every index of `inside` is non-negative. Only the chosen side is evaluated.
    Guard {
        inside: Vec<Index>,
        then: Expr,
        otherwise: Expr,
    },
    /// Binds `var` in `body` to `position`, an integer from data. A negative one counts from the
    /// end of `var`'s extent, and one outside the extent fails the run.
    Lookup {
        var: Var,
        position: Expr,
        body: Expr,
    },
    /// Combines `term` over all values of `axes`, in any order.
    Reduce {
        op: Binary,
        axes: Vec<Var>,
        term: Expr,
    },
}

impl Expr {
    fn new(dtype: DType, kind: Kind) -> Self {
        Self(Arc::new((dtype, kind)))
    }

    pub fn dtype(&self) -> DType {
        self.0.0
    }

    pub fn kind(&self) -> &Kind {
        &self.0.1
    }

    /// Identifies this node, for as long as it lives.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Whether anything else holds this node. If not, a walk meets it only once.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    pub fn as_constant(&self) -> Option<Scalar> {
        match self.kind() {
            Kind::Const(value) => Some(*value),
            _ => None,
        }
    }

    /// The number `value` in the register type of `dtype`.
    pub fn number(dtype: DType, value: f64) -> Self {
        Scalar::float(dtype.register(), value).into()
    }

    /// The number `value` in this expression's type.
    pub fn like(&self, value: f64) -> Self {
        Self::number(self.dtype(), value)
    }

    pub fn index(index: impl Into<Index>) -> Self {
        let index = index.into();
        match index.as_constant() {
            Some(value) => Scalar::from(value).into(),
            None => Self::new(DType::I64, Kind::Index(index)),
        }
    }

    /// An element of `buffer`, whose elements are stored as `dtype`.
    pub fn load(buffer: BufferId, dtype: DType, index: Vec<Index>) -> Self {
        Self::new(dtype.register(), Kind::Load(buffer, index))
    }

    pub fn unary(&self, op: Unary) -> Self {
        match self.as_constant() {
            Some(value) => value.unary(op).into(),
            None => Self::new(self.dtype(), Kind::Unary(op, self.clone())),
        }
    }

    pub fn binary(&self, op: Binary, other: &Self) -> Self {
        debug_assert_eq!(self.dtype(), other.dtype(), "operands of {op:?}");
        if let (Some(a), Some(b)) = (self.as_constant(), other.as_constant()) {
            return a.binary(op, b).into();
        }
        let dtype = if op.is_comparison() { DType::Bool } else { self.dtype() };
        Self::new(dtype, Kind::Binary(op, self.clone(), other.clone()))
    }

    /// `self * factor + addend` on floats, rounded once.
    pub fn fma(&self, factor: impl Operand, addend: impl Operand) -> Self {
        let (factor, addend) = (factor.beside(self), addend.beside(self));
        match [self, &factor, &addend].map(Self::as_constant) {
            [Some(a), Some(b), Some(c)] => a.fma(b, c).into(),
            _ => Self::new(self.dtype(), Kind::Fma(self.clone(), factor, addend)),
        }
    }

    /// `then` where `self` is true, else `otherwise`.
    pub fn select(&self, then: &Self, otherwise: impl Operand) -> Self {
        let otherwise = otherwise.beside(then);
        debug_assert_eq!((self.dtype(), then.dtype()), (DType::Bool, otherwise.dtype()));
        match self.as_constant().map(Scalar::is_true) {
            Some(true) => then.clone(),
            Some(false) => otherwise,
            None => Self::new(then.dtype(), Kind::Select(self.clone(), then.clone(), otherwise)),
        }
    }

    pub fn cast(&self, dtype: DType) -> Self {
        match self.kind() {
            _ if self.dtype() == dtype => self.clone(),
            Kind::Cast(already, _) if *already == dtype => self.clone(),
            Kind::Const(value) => value.cast(dtype).into(),
            _ => Self::new(dtype.register(), Kind::Cast(dtype, self.clone())),
        }
    }

    pub fn bitcast(&self, dtype: DType) -> Self {
        debug_assert_eq!(self.dtype().bits(), dtype.bits());
        match self.kind() {
            _ if self.dtype() == dtype => self.clone(),
            Kind::Const(value) => Scalar::from_bits(dtype, value.bits()).into(),
            _ => Self::new(dtype, Kind::Bitcast(self.clone())),
        }
    }

    /// See [`Kind::Guard`].
    pub fn guard(
        inside: impl IntoIterator<Item = Index>,
        then: Self,
        otherwise: impl Operand,
    ) -> Self {
        let otherwise = otherwise.beside(&then);
        debug_assert_eq!(then.dtype(), otherwise.dtype());
        let inside: Vec<_> = inside.into_iter().filter(|i| !i.is_non_negative()).collect();
        if inside.is_empty() {
            then
        } else if inside.iter().any(Index::is_negative) {
            otherwise
        } else {
            Self::new(then.dtype(), Kind::Guard { inside, then, otherwise })
        }
    }

    /// `case(n)` where `index` is `n`. The guards fold away when the index's loop is unrolled.
    pub fn cases(index: &Index, count: i64, case: impl Fn(i64) -> Self) -> Self {
        (0..count - 1).rfold(case(count - 1), |later, n| Self::guard([-index + n], case(n), later))
    }

    /// `then` where each `index` is in `0..size`, else `otherwise`.
    pub fn within(index: &[Index], shape: &[Index], then: Self, otherwise: impl Operand) -> Self {
        let sides = index.iter().zip(shape).flat_map(|(i, size)| [i.clone(), size - i - 1]);
        Self::guard(sides, then, otherwise)
    }

    /// Uses this integer as an index into an axis of `extent` elements. See [`Kind::Lookup`].
    pub fn lookup(&self, extent: &Index, body: impl FnOnce(Index) -> Self) -> Self {
        let var = Var::below("x", extent);
        let body = body(Index::from(&var));
        Self::bind(var, self.cast(DType::I64), body)
    }

    /// `value`, but the run stops with [`IMPRECISE`] unless this boolean holds.
    pub fn vouch_for(&self, value: Self) -> Self {
        self.select(&Self::index(0), IMPRECISE).lookup(&1.into(), |_| value)
    }

    /// Whether there is a [voucher](Self::vouch_for) in this expression.
    pub(crate) fn can_be_imprecise(&self) -> bool {
        self.nodes().iter().any(|node| node.as_constant() == Some(IMPRECISE.into()))
    }

    /// See [`Kind::Lookup`]. A position that is known to be in range needs none.
    pub fn bind(var: Var, position: Self, body: Self) -> Self {
        let known = match position.kind() {
            Kind::Const(value) => Some(Index::from(value.to_i128() as i64)),
            Kind::Index(index) => Some(index.clone()),
            _ => None,
        };
        let wrapped = known.map(|i| if i.is_negative() { i + var.extent() } else { i });
        match wrapped.filter(|i| i.is_non_negative() && i.is_below(var.extent())) {
            Some(index) => Substitution::of([(var, index)]).apply(&body),
            None => Self::new(body.dtype(), Kind::Lookup { var, position, body }),
        }
    }

    /// Combines `term` over every index into `extents`. `op` must have an identity.
    pub fn reduce(op: Binary, extents: &[Index], term: impl FnOnce(&[Index]) -> Self) -> Self {
        let (axes, index) = Self::axes("r", extents);
        Self::reduce_over(op, axes, term(&index))
    }

    /// The sum of `term` over every index into `extents`.
    pub fn sum(extents: &[Index], term: impl FnOnce(&[Index]) -> Self) -> Self {
        Self::reduce(Binary::Add, extents, term)
    }

    pub fn reduce_over(op: Binary, axes: Vec<Var>, term: Self) -> Self {
        if axes.is_empty() {
            term
        } else {
            Self::new(term.dtype(), Kind::Reduce { op, axes, term })
        }
    }

    /// Variables that run over `shape`, and the index that they spell. Axes of size one get none.
    pub fn axes(prefix: &str, shape: &[Index]) -> (Vec<Var>, Vec<Index>) {
        let mut axes = Vec::new();
        let index = shape.iter().map(|size| {
            if *size == 1 {
                return 0.into();
            }
            let axis = Var::below(&format!("{prefix}{}", axes.len()), size);
            axes.push(axis.clone());
            Index::from(&axis)
        });
        let index = index.collect();
        (axes, index)
    }
}

impl From<Scalar> for Expr {
    fn from(value: Scalar) -> Self {
        Self::new(value.dtype(), Kind::Const(value))
    }
}

/// The second operand of an operation: an expression, or a number that takes the first's type.
pub trait Operand {
    fn beside(self, first: &Expr) -> Expr;
}
