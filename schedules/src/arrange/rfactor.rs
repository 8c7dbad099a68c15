//! Cuts a reduction, or an update that only accumulates, into pieces with results of their own.
//! A new stage makes those, in any order, and the old one combines them.

use super::rewrite::axes_over;
use super::{Checked, ensure, list};
use crate::Pieces;
use itertools::Itertools;
use std::iter::once;
use tensor_ir::{Binary, Buffer, DType, Expr, Index, Kernel, Kind, Role, Stage, Substitution, Var};

/// Each piece has a copy of the result, so there may be no more than threads could ever use.
const MOST_PIECES: i64 = 1 << 12;

/// An axis as a number of pieces and a position in one.
struct Cut<'a> {
    axis: &'a Var,
    piece: Var,
    within: Var,
    value: Index,
}

impl<'a> Cut<'a> {
    fn new(axis: &'a Var, pieces: Pieces, piece: &str) -> Checked<Self> {
        let extent = axis.extent();
        let (count, step) = match pieces {
            Pieces::Of(length @ 1..0x8000_0000) => (extent.div_ceil(length), length.into()),
            Pieces::Among(count @ 1..=MOST_PIECES) => (count.into(), extent.div_ceil(count)),
            Pieces::Of(_) => return Err("the length must be from 1 to 2^31 - 1".into()),
            Pieces::Among(_) => return Err(format!("the number must be from 1 to {MOST_PIECES}")),
        };
        ensure(!crate::affine::is_intricate(&step), || format!("{axis} is cut too often"))?;
        let (piece, within) =
            (Var::below(piece, count), Var::below(axis.name(), step.lesser(extent)));
        let value = Index::from(&piece) * step + &within;
        Ok(Self { axis, piece, within, value })
    }

    /// Non-negative unless the position lies beyond the end of the axis.
    fn inside(&self) -> Index {
        self.axis.extent() - &self.value - 1
    }

    fn replace_in(&self, axes: &[Var]) -> Vec<Var> {
        axes.iter().map(|it| if it == self.axis { &self.within } else { it }.clone()).collect()
    }

    fn check_name(&self, mut others: impl Iterator<Item = &'a Var>) -> Checked {
        let name = self.piece.name();
        ensure(others.all(|it| it.name() != name), || {
            format!("there is already a loop called {name}")
        })
    }

    /// Adds a buffer with a part of this `shape` for each piece.
    fn add_buffer(
        &self,
        kernel: &mut Kernel,
        name: &str,
        dtype: DType,
        shape: &[Index],
    ) -> Partial {
        let shape = [std::slice::from_ref(self.piece.extent()), shape].concat();
        let id = kernel.add_buffer(Buffer::new(name, dtype, shape, Role::Internal));
        Partial { id, dtype, piece: self.piece.clone() }
    }
}

/// The pieces' results.
struct Partial {
    id: tensor_ir::BufferId,
    dtype: DType,
    piece: Var,
}

impl Partial {
    fn at(piece: &Var, index: &[Index]) -> Vec<Index> {
        once(piece.into()).chain(index.iter().cloned()).collect()
    }

    /// The stage that sets each piece's element at `index`.
    fn assign(&self, axes: &[Var], index: &[Index], value: Expr) -> Stage {
        let axes = once(&self.piece).chain(axes).cloned().collect();
        Stage::new(self.id, axes, Self::at(&self.piece, index), value)
    }

    fn combined(&self, op: Binary, index: &[Index]) -> Expr {
        let piece = self.piece.renamed(self.piece.name());
        let element = Expr::load(self.id, self.dtype, Self::at(&piece, index));
        Expr::reduce_over(op, vec![piece], element)
    }
}

/// Cuts `axis` of the stage at `position` into `pieces`, whose results go in a buffer called `name`.
pub fn rfactor(
    kernel: &mut Kernel,
    position: usize,
    axis: &str,
    pieces: Pieces,
    name: &str,
    piece: &str,
) -> Checked {
    let stage = &kernel.stages[position].clone();
    let own = if stage.is_ordered() { &stage.axes[..] } else { &[] };
    let axes = || own.iter().chain(stage.reduced_axes());
    let axis = axes().find(|it| it.name() == axis).ok_or_else(|| match list(axes()) {
        none if none.is_empty() => {
            "it is neither a reduction nor an update that accumulates".into()
        }
        axes => format!("it does not accumulate along {axis}, but along: {axes}"),
    })?;
    let cut = Cut::new(axis, pieces, piece)?;
    cut.check_name(stage.all_axes())?;
    let rewrite = if own.contains(axis) { of_update } else { of_reduction };
    let stages = rewrite(kernel, stage, &cut, name)?;
    kernel.stages.splice(position..=position, stages);
    Ok(())
}

fn of_reduction(kernel: &mut Kernel, stage: &Stage, cut: &Cut, name: &str) -> Checked<Vec<Stage>> {
    let Some(Kind::Reduce { op, axes, term }) = stage.value.reduction().map(Expr::kind) else {
        unreachable!("the axis is a reduction's")
    };
    let is_apart =
        !term.reads(stage.buffer) && !stage.lookups.iter().any(|(x, _)| term.mentions(x));
    ensure(is_apart, || "the reduction depends on the elements that the stage writes".into())?;
    let shape = stage.axes.iter().map(|axis| axis.extent().clone()).collect_vec();
    let partial = cut.add_buffer(kernel, name, term.dtype(), &shape);

    // The parts lie in memory as the result does.
    let layout = kernel.buffer(stage.buffer).order.clone();
    let rank = |axis: &Var| layout.iter().rposition(|&dim| stage.store[dim].mentions(axis));
    kernel.buffers[partial.id.0].order[1..].sort_by_key(|&dim| rank(&stage.axes[dim - 1]));

    let mut renewal = Substitution::of([(cut.axis.clone(), cut.value.clone())]);
    let own = stage.axes.iter().map(|axis| renewal.renew(axis, axis.name())).collect_vec();
    let term = Expr::guard([cut.inside()], renewal.apply(term), identity(*op, term.dtype()));
    let index = |axes: &[Var]| axes.iter().map(Index::from).collect_vec();
    let pieces = Expr::reduce_over(*op, cut.replace_in(axes), term);
    let combination = stage.with_reduction(&partial.combined(*op, &index(&stage.axes)));
    Ok(vec![partial.assign(&own, &index(&own), pieces), combination])
}

fn of_update(kernel: &mut Kernel, stage: &Stage, cut: &Cut, name: &str) -> Checked<Vec<Stage>> {
    let Buffer { dtype, shape, .. } = kernel.buffer(stage.buffer).clone();
    let (op, term) = accumulation(kernel, stage).ok_or(
        "it must combine the element that it writes with a term that does not depend on the buffer, \
         by a sum, a product, a bitwise operation, or an extreme in the buffer's own type",
    )?;
    let partial = cut.add_buffer(kernel, name, term.dtype(), &shape);
    let (axes, index) = axes_over(kernel, stage.buffer);
    cut.check_name(axes.iter())?;
    let clear = partial.assign(&axes, &index, identity(op, term.dtype()));

    // A reduction is evaluated even where the assignment is skipped.
    let last = cut.axis.extent() - 1;
    let position = if stage.reduces() { cut.value.lesser(last) } else { cut.value.clone() };
    let mut moved = Substitution::of([(cut.axis.clone(), position)]);
    let mut add =
        partial.assign(&cut.replace_in(&stage.axes), &moved.indices(&stage.store), term.clone());
    add.value = op.accumulate(&kernel.load(partial.id, &add.store), &moved.apply(term));
    add.lookups = stage.lookups.iter().map(|(x, at)| (x.clone(), moved.apply(at))).collect();
    add.when = moved.indices(&stage.when);
    add.when.extend(Some(cut.inside()).filter(|inside| !inside.is_non_negative()));

    let (axes, store) = axes_over(kernel, stage.buffer);
    let value = op.accumulate(&kernel.load(stage.buffer, &store), &partial.combined(op, &store));
    Ok(vec![clear, add, Stage::new(stage.buffer, axes, store, value.cast(dtype))])
}

fn identity(op: Binary, dtype: DType) -> Expr {
    op.identity(dtype).expect("a reduction has an identity").into()
}

/// The operation and the term of an update whose assignments give the same result in any order.
pub fn accumulation<'s>(kernel: &Kernel, stage: &'s Stage) -> Option<(Binary, &'s Expr)> {
    let dtype = kernel.buffer(stage.buffer).dtype;
    let value = match stage.value.kind() {
        Kind::Cast(to, wide) if *to == dtype => wide,
        _ => &stage.value,
    };
    let Kind::Binary(op, a, b) = value.kind() else { return None };
    let is_old = |it: &Expr| it.as_load() == Some((stage.buffer, &stage.store[..]));
    let term = if is_old(a) { b } else { is_old(b).then_some(a)? };
    // Wrapping around does not keep the order of integers.
    let wraps = dtype.is_integer()
        && dtype != dtype.register()
        && term.stored_type(|id| kernel.buffer(id).dtype) != dtype;
    let commutes = match op {
        Binary::Add | Binary::Mul | Binary::And | Binary::Or | Binary::Xor => true,
        Binary::Min | Binary::Max => !wraps,
        _ => false,
    };
    let mut others = stage.lookups.iter().map(|(_, position)| position).chain([term]);
    (commutes && others.all(|expr| !expr.reads(stage.buffer))).then_some((*op, term))
}
