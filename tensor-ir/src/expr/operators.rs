//! Arithmetic notation for expressions.

use super::{Expr, Operand};
use crate::{Binary, Scalar, Unary};
use std::ops;

impl Operand for Expr {
    fn beside(self, _: &Expr) -> Expr {
        self
    }
}

impl Operand for &Expr {
    fn beside(self, _: &Expr) -> Expr {
        self.clone()
    }
}

impl Operand for f64 {
    fn beside(self, first: &Expr) -> Expr {
        first.like(self)
    }
}

impl Operand for i64 {
    fn beside(self, first: &Expr) -> Expr {
        Scalar::int(first.dtype(), self.into()).into()
    }
}

macro_rules! infix {
    ($($trait:ident $method:ident $op:ident;)*) => {$(
        impl<T: Operand> ops::$trait<T> for &Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                self.binary(Binary::$op, &other.beside(self))
            }
        }
        impl<T: Operand> ops::$trait<T> for Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                (&self).$method(other)
            }
        }
    )*};
}
infix! {
    Add add Add; Sub sub Sub; Mul mul Mul; Div div Div; Rem rem Rem;
    BitAnd bitand And; BitOr bitor Or; BitXor bitxor Xor; Shl shl Shl; Shr shr Shr;
}

macro_rules! prefix {
    ($($trait:ident $method:ident;)*) => {$(
        impl ops::$trait for &Expr {
            type Output = Expr;
            fn $method(self) -> Expr {
                self.unary(Unary::$trait)
            }
        }
        impl ops::$trait for Expr {
            type Output = Expr;
            fn $method(self) -> Expr {
                self.unary(Unary::$trait)
            }
        }
    )*};
}
prefix! { Neg neg; Not not; }

macro_rules! methods {
    (unary: $($unary:ident $unary_op:ident),*; binary: $($binary:ident $binary_op:ident),*;) => {
        impl Expr {
            $(pub fn $unary(&self) -> Self {
                self.unary(Unary::$unary_op)
            })*
            $(pub fn $binary(&self, other: impl Operand) -> Self {
                self.binary(Binary::$binary_op, &other.beside(self))
            })*
        }
    };
}
methods! {
    unary: abs Abs, sqrt Sqrt, floor Floor, ceil Ceil, round Round, exp Exp, log Log, tanh Tanh,
        erf Erf, sin Sin, cos Cos, atan Atan;
    binary: max Max, min Min, larger Larger, smaller Smaller, pow Pow, equals Eq, lt Lt, le Le;
}

impl Binary {
    /// One step of a reduction. `Larger` and `Smaller` pass over a NaN, wherever it comes.
    pub fn accumulate(self, total: &Expr, term: &Expr) -> Expr {
        match self {
            Self::Larger | Self::Smaller if term.dtype().is_float() => term.binary(self, total),
            _ => total.binary(self, term),
        }
    }
}

impl Expr {
    pub fn gt(&self, other: impl Operand) -> Self {
        other.beside(self).lt(self)
    }

    pub fn ge(&self, other: impl Operand) -> Self {
        other.beside(self).le(self)
    }

    pub fn is_nan(&self) -> Self {
        !self.equals(self)
    }

    pub fn reciprocal(&self) -> Self {
        self.like(1.0) / self
    }
}
