//! One vector of a vectorised loop, and what is remembered while a store is expanded.

use super::builder::Scoped;
use rustc_hash::{FxHashMap, FxHashSet};
use tensor_ir::loops::{Access, Lanes, Value};
use tensor_ir::{Binary, DType, Expr, Index, Kind, Var};

/// One vector of a vectorised loop.
#[derive(Clone)]
pub struct Vector<'a> {
    pub var: &'a Var,
    /// The expression nodes that depend on `var`.
    pub varying: &'a FxHashSet<usize>,
    /// The value of `var` in lane zero.
    pub first: i64,
    pub active: Lanes,
}

/// What one execution of a store has worked out so far.
#[derive(Default)]
pub struct Memo {
    pub values: Scoped<(usize, Option<i64>), Value>,
    pub addresses: Scoped<usize, Index>,
    /// Where vectors in registers have been put, for code that runs lane by lane, and which lane.
    pub spilled: FxHashMap<usize, Access>,
}

pub fn varying(expr: &Expr, var: &Var) -> FxHashSet<usize> {
    let mut varying = FxHashSet::default();
    for node in expr.nodes() {
        let inherits = node.children().iter().any(|child| varying.contains(&child.id()));
        if inherits || node.indices().iter().any(|index| index.mentions(var)) {
            varying.insert(node.id());
        }
    }
    varying
}

impl Vector<'_> {
    pub fn has(&self, expr: &Expr) -> bool {
        self.varying.contains(&expr.id())
    }

    /// Whether no vector instruction computes this node from its children.
    pub fn is_scalar_work(&self, expr: &Expr) -> bool {
        let wide = |child: &&Expr| self.has(child) && child.dtype().bits() > 32;
        match expr.kind() {
            Kind::Binary(Binary::Div | Binary::Rem, a, _) if !a.dtype().is_float() => true,
            Kind::Cast(to, a)
                if [[DType::U32, DType::F32], [DType::F32, DType::U32]]
                    .contains(&[*to, a.dtype()]) =>
            {
                true
            }
            Kind::Lookup { position, .. } => self.has(position),
            _ => expr.children().iter().any(wide),
        }
    }

    /// The lanes in which `condition` is non-negative, and the others.
    pub fn split(&self, condition: &Index) -> Option<[Self; 2]> {
        let slope = condition.stride(self.var)?.as_constant()?;
        let base = condition.with(self.var, &self.first.into());
        let Lanes { start, end } = &self.active;
        let boundary = if slope > 0 { (-base).div_ceil(slope) } else { base / -slope + 1 };
        let before = Lanes { start: start.clone(), end: end.lesser(&boundary) };
        let after = Lanes { start: start.greater(boundary), end: end.clone() };
        let halves = if slope > 0 { [after, before] } else { [before, after] };
        Some(halves.map(|active| Self { active, ..self.clone() }))
    }

    pub fn is_some_lane(&self) -> Index {
        &self.active.end - &self.active.start - 1
    }
}
