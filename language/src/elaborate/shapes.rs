//! Bounds inference. Forwards, an axis reaches as far as its reads stay in range. Backwards, an
//! internal function covers what its consumers read, and is shifted to start at zero.

use super::array::replacing;
use super::limits::{check_index, check_shift};
use super::proof::{Side, has_exact_bounds, solve, whole_span};
use super::{Draft, Elaborator, Function};
use crate::diagnostic::{At, Result};
use itertools::Itertools;
use rustc_hash::FxHashSet;
use std::{iter, mem};
use tensor_ir::{BufferId, Expr, Index, Kind, Role, Stage, Var};

/// The first and the last index along each open dimension of a function.
type Region = Vec<Option<[Index; 2]>>;

impl Function {
    /// The first and last indices that may be read along a dimension, where there are any.
    pub(super) fn limits(&self, dim: usize) -> [Option<Index>; 2] {
        let whole = || [Some(0.into()), Some(&self.buffer.shape[dim] - 1)];
        self.open[dim].as_ref().map_or_else(whole, |open| open.limits.clone())
    }

    /// The part of a dimension that a read at `index` needs.
    fn needed(&self, dim: usize, index: &Index, is_guarded: bool) -> Result<[Index; 2]> {
        let bounds = index.bounds(&whole_span);
        if let Some(bounds) = bounds.clone().filter(|_| !is_guarded && has_exact_bounds(index)) {
            return Ok(bounds);
        }
        let ([first, last], [low, high]) =
            (self.limits(dim), bounds.map_or([None, None], |b| b.map(Some)));
        let low = low.into_iter().chain(first).reduce(|a, b| a.greater(b));
        let high = high.into_iter().chain(last).reduce(|a, b| a.lesser(b));
        let name = &self.buffer.name;
        let unknown =
            || fault!("it is not clear how much of `{name}` is read at {index}; declare its shape");
        let (low, high) = low.zip(high).ok_or_else(unknown)?;
        // All the reads may fall outside, and then nothing is needed.
        let high = high.greater(&low - 1);
        Ok([low, high])
    }
}

/// The loads that do not depend on a test of `axis`.
fn unguarded_loads<'e>(exprs: &[&'e Expr], axis: &Var) -> Vec<(BufferId, &'e [Index])> {
    let (mut pending, mut seen, mut loads) = (exprs.to_vec(), FxHashSet::default(), Vec::new());
    while let Some(node) = pending.pop() {
        match node.kind() {
            _ if !seen.insert(node.id()) => {}
            Kind::Guard { inside, .. } if inside.iter().any(|index| index.mentions(axis)) => {}
            Kind::Load(buffer, index) => loads.push((*buffer, &index[..])),
            _ => pending.extend(node.children()),
        }
    }
    loads
}

/// The stage over new `axes`, each of which starts where its old one has the value beside it.
pub fn close_axes(stage: &Stage, axes: Vec<(Var, Index)>) -> Result<Stage> {
    let changed = iter::zip(&stage.axes, &axes).filter(|(old, (new, _))| *old != new);
    let values = changed.map(|(old, (new, start))| (old.clone(), start + new)).collect_vec();
    if values.is_empty() {
        return Ok(stage.clone());
    }
    let indices = stage.exprs().flat_map(Expr::nodes).flat_map(Expr::indices);
    indices.chain(&stage.when).chain(&stage.store).try_for_each(|i| check_shift(i, &values))?;
    let mut substitution = replacing(values);
    let mut closed = Stage {
        axes: axes.into_iter().map(|(axis, _)| axis).collect(),
        when: substitution.indices(&stage.when),
        store: substitution.indices(&stage.store),
        ..stage.clone()
    };
    closed.map_exprs(|expr| substitution.apply(expr));
    Ok(closed)
}

impl Elaborator<'_> {
    /// The first and last values of `axis` for which `exprs` load, and `store` stores, in range.
    pub(super) fn limits_of(
        &self,
        axis: &Var,
        exprs: &[&Expr],
        store: Option<(BufferId, &[Index])>,
    ) -> [Option<Index>; 2] {
        let is_unknown = |var: &Var| var != axis && var.end().is_none() && !self.is_size(var);
        let accesses = unguarded_loads(exprs, axis).into_iter().chain(store);
        let slacks = accesses.flat_map(|(id, index)| {
            let usable =
                |(_, i): &(usize, &Index)| i.mentions(axis) && !i.any_var(&mut { is_unknown });
            index.iter().enumerate().filter(usable).flat_map(move |(dim, i)| {
                let [first, last] = self.functions[id.0].limits(dim);
                first.map(|first| i - first).into_iter().chain(last.map(|last| last - i))
            })
        });
        let mut limits = [None, None];
        for (side, limit) in slacks.unique().filter_map(|slack| solve(&slack, axis)) {
            let known: &mut Option<Index> = &mut limits[side as usize];
            let tighter = match (known.as_ref(), side) {
                (None, _) => limit,
                (Some(known), Side::First) => known.greater(limit),
                (Some(known), Side::Last) => known.lesser(limit),
            };
            // A limit that is left out is still enforced, by a check or a lookup.
            if check_index(&tighter).is_ok() {
                *known = Some(tighter);
            }
        }
        limits
    }

    /// `axis` with an end: its own, or the furthest that keeps the accesses in range.
    pub(super) fn closed(
        &self,
        axis: &Var,
        exprs: &[&Expr],
        store: Option<(BufferId, &[Index])>,
    ) -> Result<Var> {
        match axis.end() {
            Some(_) => Ok(axis.clone()),
            None => ended(axis, self.limits_of(axis, exprs, store)[Side::Last as usize].as_ref()),
        }
    }

    /// Gives a function the largest shape for which its definition reads in range.
    pub(super) fn settle(&mut self, id: BufferId) -> Result {
        let function = &mut self.functions[id.0];
        let Some(draft) = self.drafts.iter_mut().find(|draft| draft.stage.buffer == id) else {
            return Ok(());
        };
        let mut region = Vec::new();
        for open in &function.open {
            let closed = open.as_ref().map(|open| ended(&open.axis, open.limits[1].as_ref()));
            let closed = closed.transpose().at(draft.span)?;
            region.push(closed.map(|axis| [0.into(), axis.extent() - 1]));
        }
        cover(function, draft, &region)
    }

    /// Sizes the functions that are still open, and drops the stages that no output needs.
    pub(super) fn infer_shapes(&mut self) -> Result {
        let is_output = |function: &Function| function.buffer.role == Role::Output;
        let mut is_live = self.functions.iter().map(is_output).collect_vec();
        let mut regions = self.functions.iter().map(|f| vec![None; f.open.len()]).collect_vec();
        let mut live = Vec::new();
        for mut draft in mem::take(&mut self.drafts).into_iter().rev() {
            let id = draft.stage.buffer.0;
            if is_live[id] {
                cover(&mut self.functions[id], &mut draft, &regions[id])?;
                draft.stage.loads().for_each(|(read, _)| is_live[read.0] = true);
                self.add_needs(&draft.stage, &mut regions).at(draft.span)?;
                live.push(draft);
            }
        }
        live.reverse();
        live.iter_mut().for_each(|draft| shift(&mut draft.stage, &regions));
        self.drafts = live;
        Ok(())
    }

    fn add_needs(&self, stage: &Stage, regions: &mut [Region]) -> Result {
        let is_guard = |kind: &Kind| matches!(kind, Kind::Guard { .. });
        let always = stage.exprs().flat_map(|expr| expr.nodes_above(is_guard));
        let always: FxHashSet<_> = always.filter(|_| stage.when.is_empty()).map(Expr::id).collect();
        let mut seen = FxHashSet::default();
        for node in stage.exprs().flat_map(Expr::nodes) {
            let Some((id, index)) = node.as_load() else { continue };
            let (function, is_guarded) = (&self.functions[id.0], !always.contains(&node.id()));
            for (dim, i) in index.iter().enumerate() {
                if function.open[dim].is_some() && seen.insert((id, dim, i, is_guarded)) {
                    let [mut low, mut high] = function.needed(dim, i, is_guarded)?;
                    if let Some([first, last]) = &regions[id.0][dim] {
                        (low, high) = (low.lesser(first), high.greater(last));
                    }
                    check_index(&low).and(check_index(&high))?;
                    regions[id.0][dim] = Some([low, high]);
                }
            }
        }
        Ok(())
    }
}

fn ended(axis: &Var, last: Option<&Index>) -> Result<Var> {
    let endless = || fault!("no read says how far `{axis}` goes; write `{axis} < SIZE`");
    Ok(Var::below(axis.name(), last.ok_or_else(endless)? + 1))
}

/// Closes the open dimensions of a function, and the axes of its definition, over `region`.
fn cover(function: &mut Function, draft: &mut Draft, region: &Region) -> Result {
    if function.open.iter().all(Option::is_none) {
        return Ok(());
    }
    let axes = iter::zip(&draft.stage.axes, region).map(|(axis, bounds)| match bounds {
        Some([first, last]) => (Var::below(axis.name(), last - first + 1), first.clone()),
        None => (axis.clone(), 0.into()),
    });
    draft.stage = close_axes(&draft.stage, axes.collect()).at(draft.span)?;
    function.buffer.shape = draft.stage.axes.iter().map(|axis| axis.extent().clone()).collect();
    function.open.fill_with(|| None);
    Ok(())
}

/// Counts each index from the start of its function's region.
fn shift(stage: &mut Stage, regions: &[Region]) {
    let shifted = |id: BufferId, index: &[Index]| {
        let shift = |(i, bounds): (&Index, &Option<[Index; 2]>)| match bounds {
            Some([first, _]) => i - first,
            None => i.clone(),
        };
        iter::zip(index, &regions[id.0]).map(shift).collect_vec()
    };
    stage.store = shifted(stage.buffer, &stage.store);
    stage.map_exprs(|expr| {
        expr.rewrite(|node| match node.as_load() {
            Some((id, index)) if regions[id.0].iter().any(Option::is_some) => {
                Expr::load(id, node.dtype(), shifted(id, index))
            }
            _ => node,
        })
    });
}
