//! Cuts a loop of tiles along a concatenation where its parts meet, so that within each run of tiles the
//! guards fold away.

use super::Cuts;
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
    {
        let guards = assignment.value.nodes().into_iter().filter(|node| is_join(node));
        let seams = guards.flat_map(Expr::indices).flat_map(|it| seams(it, &l.var, tile));
        let starts = l.cuts.pieces(l.var.extent()).into_iter().map(|it| it.start.as_constant());
        if let Some(starts) = starts.collect::<Option<Vec<_>>>() {
            let cuts = seams.chain(starts).filter(|cut| (1..count).contains(cut));
            let cuts = cuts.sorted().dedup().collect_vec();
            if cuts.len() <= MOST_SEAMS {
                l.cuts = Cuts::At(cuts);
            }
        }
    }
    level
}

/// Whether a node chooses between two parts, rather than between a tensor and its border.
fn is_join(node: &Expr) -> bool {
    matches!(node.kind(), Kind::Guard { otherwise, .. } if otherwise.as_constant().is_none())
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
