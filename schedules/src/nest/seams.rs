//! Cuts a loop of tiles along a concatenation where its parts meet, so that within each run of tiles the
//! guards fold away.

use super::assignment::Assignment;
use super::statement::Level;
use crate::arrange::Mode;
use itertools::Itertools;
use tensor_ir::{Expr, Index, Kind, Var};

/// Each gets a copy of the tile's code.
const MOST_SEAMS: usize = 64;

/// The loop around a `tile`, with a cut wherever one of the guards starts or stops being decided.
pub fn with_seams(assignment: &Assignment, level: &Level, tile: &[Level]) -> Level {
    let mut level = level.clone();
    let is_tile = tile.iter().all(|(l, inserts)| l.mode.is_expanded() && inserts.is_empty());
    let (l, inserts) = &mut level;
    if let Some(count) = l.var.extent().as_constant()
        && is_tile
        && !tile.is_empty()
        && l.mode == Mode::Serial
        && inserts.is_empty()
        && l.cuts.iter().all(|cut| cut.as_constant().is_some())
    {
        let is_join = |node: &&Expr| matches!(node.kind(), Kind::Guard { otherwise, .. } if otherwise.as_constant().is_none());
        let guards = assignment.value.nodes().into_iter().filter(is_join);
        let seams = guards.flat_map(Expr::indices).flat_map(|it| seams(it, &l.var, tile));
        let cuts = seams.filter(|seam| (1..count).contains(seam));
        let cuts = cuts.chain(l.cuts.iter().map(Index::offset)).sorted().dedup().collect_vec();
        if cuts.len() <= MOST_SEAMS {
            l.cuts = cuts.into_iter().map(Index::from).collect();
        }
    }
    level
}

/// The values of `counter` at which `condition` changes for the first of a tile's elements, and for the
/// last.
fn seams(condition: &Index, counter: &Var, tile: &[Level]) -> impl Iterator<Item = i64> + use<> {
    let span = |var: &Var| {
        let (l, _) = tile.iter().find(|(l, _)| l.var == *var)?;
        Some([0.into(), &l.most - 1])
    };
    let seam = |bound: Index| {
        let step = bound.stride(counter)?.as_constant().filter(|&step| step != 0)?;
        let first = bound.with(counter, &0.into()).as_constant()?;
        Some(if step < 0 { first } else { -first - 1 }.div_euclid(step.abs()) + 1)
    };
    let seams = condition.bounds(&span).map(|bounds| bounds.map(seam));
    seams.into_iter().flatten().flatten()
}
