//! The nest of one assignment: its loops, and its guards, tested as far out as they can be.

use super::assignment::{Assignment, parts};
use super::domain::Loop;
use super::seams::with_seams;
use super::{Builder, Cuts, Nest, Scope, Store};
use crate::arrange::Mode;
use tensor_ir::{DType, Expr, Index, Kind, Var, legalize};

/// How many guards one nest may be duplicated for.
const MOST_BRANCHES: u32 = 8;

/// A loop, and what runs in it before the assignment.
pub type Level = (Loop, Vec<Nest>);

/// Loops in which nothing else runs.
pub fn bare<'a>(loops: impl IntoIterator<Item = &'a Loop>) -> Vec<Level> {
    loops.into_iter().map(|l| (l.clone(), Vec::new())).collect()
}

/// `body` with a copy for each extent of an expanded loop, unless it has just one.
pub fn versioned(l: &Loop, body: Vec<Nest>) -> Vec<Nest> {
    if !l.mode.is_expanded() || l.var.extent().as_constant().is_some() {
        return body;
    }
    vec![Nest::Version {
        var: l.var.clone(),
        most: l.limit(),
        masked: l.mode == Mode::Vector,
        body,
    }]
}

/// `body` inside a loop. Parallel and thread loops belong to the root, and vector loops to the store.
fn enclose((l, inserts): &Level, body: Vec<Nest>) -> Vec<Nest> {
    let (var, body) = (l.var.clone(), inserts.iter().cloned().chain(body).collect());
    // Cutting off the tail is not worth a second copy of other stages.
    let light =
        inserts.iter().all(|nest| matches!(nest, Nest::Prefetch(..))) || l.mode == Mode::Peeled;
    let cuts = if light { l.cuts.clone() } else { Cuts::None };
    match l.mode {
        Mode::Parallel | Mode::Threads | Mode::Matrix => body,
        Mode::Vector => versioned(l, body),
        Mode::Unrolled => versioned(l, vec![unrolled(var, l.limit(), body)]),
        Mode::Serial if l.repeat.is_some() => {
            let body = vec![Nest::If { inside: l.share(), then: body, otherwise: Vec::new() }];
            vec![Nest::Loop { var, cuts, body }]
        }
        Mode::Serial | Mode::Peeled => vec![Nest::Loop { var, cuts, body }],
    }
}

/// An unrolled loop. If its iterations would all choose the same version, that is done outside it.
fn unrolled(var: Var, most: i64, mut body: Vec<Nest>) -> Nest {
    if let [Nest::Version { var: versioned, body: inner, .. }] = &mut body[..]
        && !versioned.extent().mentions(&var)
    {
        *inner = vec![unrolled(var, most, std::mem::take(inner))];
        return body.remove(0);
    }
    Nest::Unrolled { var, most, body }
}

pub fn enclose_all(levels: &[Level], body: Vec<Nest>) -> Vec<Nest> {
    levels.iter().rev().fold(body, |body, level| enclose(level, body))
}

impl Builder<'_> {
    pub(super) fn statement(&mut self, assignment: &Assignment, levels: &[Level]) -> Vec<Nest> {
        self.partitioned(assignment, levels)
            .unwrap_or_else(|| self.unpartitioned(assignment, levels))
    }

    pub(super) fn unpartitioned(&mut self, assignment: &Assignment, levels: &[Level]) -> Vec<Nest> {
        match &assignment.reduction {
            Some((op, term)) => self.reduction(assignment, *op, term, levels),
            None => self.plain(assignment, levels),
        }
    }

    /// The nest of an assignment that has no reduction.
    pub(super) fn plain(&self, assignment: &Assignment, levels: &[Level]) -> Vec<Nest> {
        let lanes = levels.last().map(|(l, _)| l).filter(|l| l.mode == Mode::Vector);
        let mut branches = MOST_BRANCHES;
        self.unswitched(assignment, levels, lanes, &mut branches)
    }

    /// Tests each guard outside the loops that it does not depend on, while `branches` last.
    fn unswitched(
        &self,
        assignment: &Assignment,
        levels: &[Level],
        lanes: Option<&Loop>,
        branches: &mut u32,
    ) -> Vec<Nest> {
        let Some((level, inner)) = levels.split_first() else {
            return vec![self.store(assignment, lanes)];
        };
        if inner.is_empty()
            && level.0.mode == Mode::Vector
            && let Some(nests) = self.by_part(assignment, level)
        {
            return nests;
        }
        let varies = |var: &Var| levels.iter().any(|(l, _)| l.var == *var);
        let light =
            levels.iter().all(|(l, inserts)| inserts.is_empty() && l.mode != Mode::Parallel);
        if *branches > 0
            && light
            && let Some(inside) = assignment.invariant_guard(&varies)
        {
            *branches -= 1;
            let [then, otherwise] = [true, false].map(|hold| {
                self.unswitched(&assignment.given(&inside, hold), levels, lanes, branches)
            });
            return vec![Nest::If { inside, then, otherwise }];
        }
        let level = &with_seams(assignment, level, inner);
        enclose(level, self.unswitched(assignment, inner, lanes, branches))
    }

    /// The nest of a vector loop over a concatenation, with a plain copy for each part that may
    /// fill all the lanes.
    fn by_part(&self, assignment: &Assignment, level: &Level) -> Option<Vec<Nest>> {
        let (lanes, inserts) = level;
        let parts = parts(&assignment.value, &lanes.var, Vec::new());
        let is_copy = |(_, part): &(_, &Expr)| part.as_load().is_some();
        let nest = |value: &Expr| {
            let assignment = Assignment { value: value.clone(), ..assignment.clone() };
            enclose(level, vec![self.store(&assignment, Some(lanes))])
        };
        let is_plain = inserts.is_empty() && assignment.lookups.is_empty();
        (is_plain && parts.len() > 1 && parts.iter().all(is_copy)).then(|| {
            parts.into_iter().rfold(nest(&assignment.value), |otherwise, (inside, part)| {
                vec![Nest::If { inside, then: nest(part), otherwise }]
            })
        })
    }

    /// `expr` with flat addresses, and with only operations that the machine has.
    pub(super) fn flattened(&self, expr: &Expr) -> Expr {
        let flat =
            |id, at: &[Index]| Some(Expr::load(id, self.dtype(id), vec![self.address(id, at)]));
        legalize::value(&expr.replace_loads(flat), &|id| self.dtype(id), self.machine)
    }

    pub(super) fn store(&self, assignment: &Assignment, lanes: Option<&Loop>) -> Nest {
        let (buffer, dtype) = (assignment.buffer, self.dtype(assignment.buffer));
        // A store that narrows needs no cast before it.
        let in_registers = self.program.buffers[buffer.0].scope == Scope::Registers;
        let narrows = !in_registers
            && dtype != DType::Bool
            && legalize::memory_type(dtype, self.machine) == dtype;
        let declared = self.kernel.buffers.get(buffer.0).map_or(dtype, |it| it.dtype);
        let value = match assignment.value.kind() {
            _ if declared != dtype => assignment.value.cast(declared),
            Kind::Cast(to, wide) if narrows && *to == dtype && wide.dtype().bits() == 32 => {
                wide.cast(dtype.register())
            }

            _ => assignment.value.clone(),
        };
        Nest::Store(Store {
            lanes: lanes.map(|l| (l.var.clone(), l.limit())),
            lookups: assignment
                .lookups
                .iter()
                .map(|(var, position)| (var.clone(), self.flattened(position)))
                .collect(),
            when: assignment.when.clone(),
            buffer,
            at: self.address(buffer, &assignment.index),
            value: legalize::stored(&self.flattened(&value), dtype, self.machine),
            keeps_lanes: self.is_held(buffer) || lanes.is_some_and(|l| l.reduces),
        })
    }
}
