//! Keeps borders out of the interior. A tile whose loads are clamped, mirrored or guarded along its
//! lanes gets a second copy, for when it is whole and touches no border, with plain loads.

use super::assignment::Assignment;
use super::domain::Loop;
use super::statement::{Level, enclose_all};
use super::{Builder, Cuts, Nest};
use crate::affine::{in_the_middle, interior};
use crate::arrange::Mode;
use itertools::Itertools;
use tensor_ir::{Expr, Index, Kind, Substitution, Var};

/// The tiles that a row must have before its guards alone are worth a second copy.
const LEAST_TILES: i64 = 4;

/// What is taken to hold throughout a tile.
struct Assumptions {
    /// The tile's loops, and a bound on each extent.
    loops: Vec<(Var, Index)>,
    /// The variables that stand for positions from data.
    unknown: Vec<Var>,
    /// Non-negative, and in terms of the loops outside the tile.
    conditions: Vec<Index>,
}

impl Assumptions {
    /// The least value of `index` in a tile, if that is mostly non-negative.
    fn worst(&self, index: &Index) -> Option<Index> {
        let span = |var: &Var| {
            let (_, most) = self.loops.iter().find(|(own, _)| own == var)?;
            Some([0.into(), most - 1])
        };
        let is_known = !index.any_var(&mut |var| self.unknown.contains(var));
        let [least, _] = index.bounds(&span).filter(|_| is_known)?;
        (in_the_middle(&least) >= 0).then_some(least)
    }

    /// Takes on all of `conditions`, or none.
    fn assume(&mut self, conditions: &[Index]) -> bool {
        let worst: Option<Vec<_>> = conditions.iter().map(|it| self.worst(it)).collect();
        worst.map(|worst| worst.into_iter().for_each(|it| self.add(it))).is_some()
    }

    fn add(&mut self, condition: Index) {
        match self.conditions.iter_mut().find(|known| known.terms() == condition.terms()) {
            Some(known) if known.offset() <= condition.offset() => {}
            Some(known) => *known = condition,
            None => self.conditions.push(condition),
        }
    }

    /// Those of `conditions` that must still be tested.
    fn open(&mut self, conditions: &[Index]) -> Vec<Index> {
        conditions.iter().filter(|it| !self.assume(std::slice::from_ref(it))).cloned().collect()
    }

    fn straighten(&mut self, indices: &[Index], lane: &Var) -> Vec<Index> {
        let straight = |index| interior(index, &|var| var == lane, &mut |it| self.assume(it));
        indices.iter().map(straight).collect()
    }

    fn fold(&mut self, expr: &Expr, lane: &Var) -> Expr {
        expr.rewrite(|node| match node.kind() {
            Kind::Load(id, index) => Expr::load(*id, node.dtype(), self.straighten(index, lane)),
            Kind::Index(_) => Expr::index(self.straighten(node.indices(), lane).remove(0)),
            Kind::Guard { inside, then, otherwise } => {
                Expr::guard(self.open(inside), then.clone(), otherwise)
            }
            _ => node,
        })
    }
}

/// Whether an assignment has borders along `lane` that most of the `outer` iterations do not meet.
fn has_borders(assignment: &Assignment, lane: &Var, outer: &[Level]) -> bool {
    let is_long = |(l, _): &&Level| l.most.estimate() >= LEAST_TILES && !l.mode.is_expanded();
    let is_peeled = outer.iter().any(|(l, _)| l.mode == Mode::Peeled);
    let ends_row = |it: &Index| {
        let along_row = || outer.iter().filter(is_long).any(|(l, _)| it.mentions(&l.var));
        !is_peeled && it.mentions(lane) && along_row()
    };
    let bends =
        |it: &Index| it.mentions(lane) && interior(it, &|v| v == lane, &mut |_| true) != *it;
    let has_border = |node: &Expr| match node.kind() {
        Kind::Guard { inside, otherwise, .. } => {
            otherwise.as_constant().is_some() && inside.iter().any(ends_row)
        }
        _ => node.indices().iter().any(bends),
    };
    assignment.when.iter().any(ends_row) || assignment.exprs().flat_map(Expr::nodes).any(has_border)
}

/// The conditions under which a `tile` is whole and inside, and its assignment and loops there.
fn inside(assignment: &Assignment, tile: &[Level]) -> Option<(Vec<Index>, Assignment, Vec<Level>)> {
    let ((lanes, _), around) = tile.split_last()?;
    let binders = assignment.exprs().flat_map(Expr::nodes).flat_map(Expr::binders);
    let mut assumed = Assumptions {
        loops: tile.iter().map(|(l, _)| (l.var.clone(), l.most.clone())).collect(),
        unknown: assignment.lookups.iter().map(|(var, _)| var).chain(binders).cloned().collect(),
        conditions: Vec::new(),
    };
    let whole = Loop { var: Var::below(lanes.var.name(), &lanes.most), ..lanes.clone() };
    let mut renaming = Substitution::of([(lanes.var.clone(), Index::from(&whole.var))]);
    let mut plain = assignment.mapped(|expr| renaming.apply(&assumed.fold(expr, &lanes.var)));
    plain.when = renaming.indices(&assumed.open(&assignment.when));
    plain.index = renaming.indices(&assignment.index);
    let is_simpler = !assumed.conditions.is_empty();
    let is_whole = assumed.assume(&[lanes.var.extent() - &lanes.most]);
    let tile = around.iter().cloned().chain([(whole, Vec::new())]).collect();
    (is_simpler && is_whole).then_some((assumed.conditions, plain, tile))
}

impl Builder<'_> {
    /// The nest of an assignment with its interior apart, if it has borders.
    pub(super) fn partitioned(
        &mut self,
        assignment: &Assignment,
        levels: &[Level],
    ) -> Option<Vec<Nest>> {
        let (lanes, _) = levels.last().filter(|(l, _)| l.mode == Mode::Vector)?;
        let reduces = |l: &Loop| l.reduces && assignment.reduction.is_some();
        let in_tile =
            |(l, inserts): &&Level| inserts.is_empty() && (l.mode.is_expanded() || reduces(l));
        let (outer, tile) =
            levels.split_at(levels.len() - levels.iter().rev().take_while(in_tile).count());
        if outer.iter().any(|(l, _)| reduces(l)) || !has_borders(assignment, &lanes.var, outer) {
            return None;
        }
        let (inside, plain, whole) = inside(assignment, tile)?;
        let then = self.unpartitioned(&plain, &whole);
        let otherwise = self.unpartitioned(assignment, tile);
        // The last tile of a row needs no code but that for the borders.
        let mut outer = outer.iter().cloned().collect_vec();
        let over_tiles = |l: &Loop| l.mode == Mode::Serial && lanes.var.extent().mentions(&l.var);
        outer.iter_mut().filter(|(l, _)| over_tiles(l)).for_each(|(l, _)| l.cuts = Cuts::None);
        Some(enclose_all(&outer, vec![Nest::If { inside, then, otherwise }]))
    }
}
