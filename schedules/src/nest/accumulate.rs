//! The nest of a reduction: set an accumulator, add each term to it, and finish the assignment.
//! The accumulator has an element for each iteration of the other loops inside the reduction's.

use super::assignment::Assignment;
use super::domain::Loop;
use super::statement::{Level, bare, enclose_all, versioned};
use super::{Builder, Cuts, Nest, Scope};
use crate::arrange::Mode;
use tensor_ir::{Binary, BufferId, DType, Expr, Index, Substitution, Var};

/// A buffer with a dimension for each of some loops.
struct Accumulator {
    buffer: BufferId,
    dtype: DType,
    loops: Vec<Loop>,
}

impl Accumulator {
    fn index(&self) -> Vec<Index> {
        self.loops.iter().map(|l| Index::from(&l.var)).collect()
    }

    fn load(&self) -> Expr {
        Expr::load(self.buffer, self.dtype, self.index())
    }

    fn add(&self, op: Binary, term: &Expr) -> Assignment {
        Assignment::copy(self.buffer, self.index(), op.accumulate(&self.load(), term))
    }
}

impl Builder<'_> {
    /// The nest of an assignment that combines each `term` by `op`.
    pub(super) fn reduction(
        &mut self,
        assignment: &Assignment,
        op: Binary,
        term: &Expr,
        levels: &[Level],
    ) -> Vec<Nest> {
        let first = levels.iter().position(|(l, _)| l.reduces).unwrap_or(levels.len());
        let (outer, inner) = levels.split_at(first);
        let total = self.accumulator(term.dtype(), inner);
        let identity = op.identity(term.dtype()).expect("a reduction has an identity").into();
        let mut body = self.fill(&total, &total.loops, identity, inner);

        // Where the accumulator is too large for registers, a tile of it is held in them.
        let last_serial = inner.iter().rposition(|(l, _)| !l.reduces && !l.mode.is_expanded());
        let is_rowwise = last_serial.is_some() || total.loops.iter().any(|l| l.reduces);
        body.extend(match last_serial.map(|depth| inner.split_at(depth + 1)) {
            Some((middle, tile)) if tile.iter().any(|(l, _)| l.reduces) => {
                enclose_all(middle, self.add_in_registers(&total, op, term, tile))
            }
            // These loops run along a row, whose borders only they can set apart.
            _ if is_rowwise && term.products().len() == 1 => {
                self.statement(&total.add(op, term), inner)
            }
            _ => self.add_terms(&total, op, term, inner),
        });

        let finish = assignment.finished(&self.result(op, &total));
        body.extend(self.plain(&finish, &bare(total.loops.iter().filter(|l| !l.reduces))));
        enclose_all(outer, if last_serial.is_none() { versions_outside(inner, body) } else { body })
    }

    /// Loads a `tile` of `total` into registers, adds its terms there, and stores it.
    fn add_in_registers(
        &mut self,
        total: &Accumulator,
        op: Binary,
        term: &Expr,
        tile: &[Level],
    ) -> Vec<Nest> {
        let held = self.accumulator(term.dtype(), tile);
        let mut body = self.fill(&held, &held.loops, total.load(), tile);
        body.extend(self.add_terms(&held, op, term, tile));
        body.extend(self.fill(total, &held.loops, held.load(), tile));
        versions_outside(tile, body)
    }

    /// The products of a crossed term take a pass over the tile each, which needs fewer registers.
    fn add_terms(
        &self,
        total: &Accumulator,
        op: Binary,
        term: &Expr,
        levels: &[Level],
    ) -> Vec<Nest> {
        let products = term.products();
        if op != Binary::Add || products.len() == 1 {
            return self.plain(&total.add(op, term), levels);
        }
        let is_outside = |(l, inserts): &Level| !l.mode.is_expanded() || !inserts.is_empty();
        let (outer, tile) =
            levels.split_at(levels.iter().rposition(is_outside).map_or(0, |n| n + 1));
        let passes = products.iter().flat_map(|product| self.plain(&total.add(op, product), tile));
        enclose_all(outer, passes.collect())
    }

    /// An accumulator for the reduction that the `inner` loops carry out.
    fn accumulator(&mut self, dtype: DType, inner: &[Level]) -> Accumulator {
        let loops = inner.iter().map(|(l, _)| l).filter(|l| !l.reduces || l.mode == Mode::Vector);
        let lanes = self.machine.lanes() as i64;
        let whole_vectors = |l: &Loop| match l.mode {
            Mode::Vector => Loop { most: l.most.div_ceil(lanes).greater(1) * lanes, ..l.clone() },
            _ => l.clone(),
        };
        let loops: Vec<_> = loops.map(whole_vectors).collect();
        let in_registers = loops.iter().all(|l| l.mode.is_expanded());
        let scope = if in_registers { Scope::Registers } else { Scope::Thread };
        let shape = loops.iter().map(|l| l.most.clone()).collect();
        Accumulator { buffer: self.add_buffer("total", dtype, shape, scope), dtype, loops }
    }

    /// Sets the elements of `target` that `loops` reach. A loop that is not versioned outside the
    /// `inner` ones runs to its bound, so that every register is set on every path.
    fn fill(
        &self,
        target: &Accumulator,
        loops: &[Loop],
        value: Expr,
        inner: &[Level],
    ) -> Vec<Nest> {
        let widen = |l: &Loop| if is_versioned_outside(l, inner) { l.clone() } else { to_bound(l) };
        let widened: Vec<_> = loops.iter().map(widen).collect();
        let pairs = loops.iter().zip(&widened);
        let mut renaming =
            Substitution::of(pairs.map(|(old, new)| (old.var.clone(), Index::from(&new.var))));
        let (index, value) = (renaming.indices(&target.index()), renaming.apply(&value));
        self.plain(&Assignment::copy(target.buffer, index, value), &bare(&widened))
    }

    /// The reduction's result: an element of the accumulator, or all the lanes of some of its
    /// vectors.
    fn result(&self, op: Binary, total: &Accumulator) -> Expr {
        let Some(spread) = total.loops.last().filter(|l| l.reduces) else { return total.load() };
        let lanes = self.machine.lanes();
        let lane = Var::below("lane", lanes as i64);
        let vectors = (0..spread.limit()).step_by(lanes).map(|first| {
            let place = (spread.var.clone(), Index::from(&lane) + first);
            Substitution::of([place]).apply(&total.load())
        });
        let vector = vectors.reduce(|a, b| a.binary(op, &b)).expect("there is a vector");
        across_lanes(op, &lane, vector)
    }
}

/// Combines the lanes of one vector. A reduction node stands for that fold.
fn across_lanes(op: Binary, lane: &Var, vector: Expr) -> Expr {
    if *lane.extent() == 1 {
        return Substitution::of([(lane.clone(), 0.into())]).apply(&vector);
    }
    let fold = |op, term| Expr::reduce_over(op, vec![lane.clone()], term);
    let extreme = match op {
        Binary::Max => fold(Binary::Larger, vector.clone()),
        Binary::Min => fold(Binary::Smaller, vector.clone()),
        _ => return fold(op, vector),
    };
    // Adding the NaN lanes brings back what the fold may have dropped.
    if vector.dtype().is_float() {
        extreme + fold(Binary::Add, vector.is_nan().select(&vector, 0.0))
    } else {
        extreme
    }
}

/// A loop like `l` that always runs to its bound.
fn to_bound(l: &Loop) -> Loop {
    Loop {
        var: Var::below(l.var.name(), &l.most),
        cuts: Cuts::None,
        reduces: false,
        repeat: None,
        ..l.clone()
    }
}

/// Whether the extent of an accumulator's loop is settled before the `inner` loops start.
fn is_versioned_outside(l: &Loop, inner: &[Level]) -> bool {
    !l.reduces && !inner.iter().any(|(other, _)| l.var.extent().mentions(&other.var))
}

fn versions_outside(inner: &[Level], body: Vec<Nest>) -> Vec<Nest> {
    let settled = inner.iter().map(|(l, _)| l).filter(|l| is_versioned_outside(l, inner));
    settled.fold(body, |body, l| versioned(l, body))
}
