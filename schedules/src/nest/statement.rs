//! The nest of one assignment: its loops, its accumulator, and its guards, tested as far out as
//! they can be.

use super::domain::Loop;
use super::{Builder, Nest, Scope, Store};
use crate::Side;
use crate::arrange::Mode;
use tensor_ir::{
    Binary, BufferId, DType, Expr, Index, Kind, Stage, Substitution, Var, legalize, simplify,
};

/// How many guards one nest may be duplicated for.
const MOST_BRANCHES: u32 = 8;

/// A stage in terms of its loops.
#[derive(Clone)]
pub struct Assignment {
    buffer: BufferId,
    index: Vec<Index>,
    lookups: Vec<(Var, Expr)>,
    when: Vec<Index>,
    /// Reads the reduction's result as `TOTAL`.
    value: Expr,
    reduction: Option<(Binary, Expr)>,
}

/// Stands for a reduction's result until its accumulator exists.
const TOTAL: BufferId = BufferId(usize::MAX);

/// A loop, and what runs in it before the assignment.
type Level = (Loop, Vec<Nest>);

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

    fn assign(&self, value: Expr) -> Assignment {
        Assignment::copy(self.buffer, self.index(), value)
    }
}

impl Assignment {
    pub fn new(stage: &Stage, mut loops: Substitution) -> Self {
        let lookups = stage.lookups.iter().map(|(var, position)| {
            let position = loops.apply(position);
            (loops.renew_lookup(var), position)
        });
        let lookups = lookups.collect();
        let (mut value, mut reduction) = (stage.value.clone(), None);
        if let Some(total) = stage.value.reduction()
            && let Kind::Reduce { op, term, .. } = total.kind()
        {
            value = value.replace(total, &Expr::load(TOTAL, total.dtype(), Vec::new()));
            // A product stays one, so that either factor can still be packed.
            let term = loops.apply(term);
            let term = if term.factors().is_some() {
                term.map_children(simplify)
            } else {
                simplify(&term)
            };
            reduction = Some((*op, term));
        }
        let (index, when) = (loops.indices(&stage.store), loops.indices(&stage.when));
        Self {
            buffer: stage.buffer,
            index,
            lookups,
            when,
            value: simplify(&loops.apply(&value)),
            reduction,
        }
    }

    pub fn copy(buffer: BufferId, index: Vec<Index>, value: Expr) -> Self {
        Self { buffer, index, lookups: Vec::new(), when: Vec::new(), value, reduction: None }
    }

    pub fn factor(&self, side: Side) -> Option<Expr> {
        Some(self.reduction.as_ref()?.1.factors()?[side as usize].clone())
    }

    pub fn set_factor(&mut self, side: Side, factor: Expr) {
        if let Some((_, term)) = &mut self.reduction
            && let Some(mut factors) = term.factors()
        {
            factors[side as usize] = &factor;
            *term = term.with_factors(factors[0], factors[1]);
        }
    }

    /// Whether vectors can hold what the assignment stores and accumulates along a loop.
    pub fn fits_lanes(&self, lanes: &Loop) -> bool {
        let narrow = |expr: &Expr| expr.dtype().bits() <= 32;
        match &self.reduction {
            Some((op, term)) if lanes.reduces => {
                term.dtype().bits() == 32 && !matches!(op, Binary::And | Binary::Or | Binary::Xor)
            }
            reduction => {
                let linear =
                    |i: &Index| i.stride(&lanes.var).is_some_and(|s| s.as_constant().is_some());
                narrow(reduction.as_ref().map_or(&self.value, |(_, term)| term))
                    && self.when.iter().all(linear)
                    && self.lookups.iter().all(|(_, position)| !position.mentions(&lanes.var))
            }
        }
    }

    /// The conditions of some guard that `varies` is false for, if there are any.
    fn invariant_guard(&self, varies: &dyn Fn(&Var) -> bool) -> Option<Vec<Index>> {
        let nodes = self.value.nodes();
        let bound = |var: &Var| {
            self.lookups.iter().any(|(own, _)| own == var)
                || nodes.iter().any(|n| n.binders().contains(var))
        };
        let invariant = |i: &&Index| !i.any_var(&mut |var| varies(var) || bound(var));
        let guards = nodes.iter().rev().filter(|node| matches!(node.kind(), Kind::Guard { .. }));
        let conditions =
            guards.map(|guard| guard.indices().iter().filter(invariant).cloned().collect());
        conditions.into_iter().find(|inside: &Vec<_>| !inside.is_empty())
    }

    /// The assignment where `conditions` are known all to hold, or known not to.
    fn given(&self, conditions: &[Index], hold: bool) -> Self {
        let value = self.value.rewrite(|node| match node.kind() {
            Kind::Guard { inside, then, otherwise } if hold => {
                let open = inside.iter().filter(|i| !conditions.contains(i)).cloned();
                Expr::guard(open, then.clone(), otherwise)
            }
            Kind::Guard { inside, otherwise, .. }
                if conditions.iter().all(|i| inside.contains(i)) =>
            {
                otherwise.clone()
            }
            _ => node,
        });
        Self { value, ..self.clone() }
    }
}

fn bare<'a>(loops: impl IntoIterator<Item = &'a Loop>) -> Vec<Level> {
    loops.into_iter().map(|l| (l.clone(), Vec::new())).collect()
}

fn versioned(l: &Loop, body: Vec<Nest>) -> Vec<Nest> {
    if !l.mode.is_expanded() || l.var.extent().as_constant().is_some() {
        return body;
    }
    vec![Nest::Version {
        var: l.var.clone(),
        most: l.most.numeric_range().1,
        masked: l.mode == Mode::Vector,
        body,
    }]
}

/// `body` inside a loop. Parallel loops belong to the root, and vector loops to the store.
fn enclose((l, inserts): &Level, body: Vec<Nest>) -> Vec<Nest> {
    let (var, body) = (l.var.clone(), inserts.iter().cloned().chain(body).collect());
    // Cutting off the tail is not worth a second copy of other stages.
    let light =
        inserts.iter().all(|nest| matches!(nest, Nest::Prefetch(..))) || l.mode == Mode::Peeled;
    let cuts = if light { l.cuts.clone() } else { Vec::new() };
    match l.mode {
        Mode::Parallel => body,
        Mode::Vector => versioned(l, body),
        Mode::Unrolled => versioned(l, vec![unrolled(var, l.most.numeric_range().1, body)]),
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

fn enclose_all(levels: &[Level], body: Vec<Nest>) -> Vec<Nest> {
    levels.iter().rev().fold(body, |body, level| enclose(level, body))
}

impl Builder<'_> {
    pub(super) fn statement(&mut self, assignment: &Assignment, levels: Vec<Level>) -> Vec<Nest> {
        let Some((op, term)) = &assignment.reduction else {
            return self.plain(assignment, &levels);
        };
        let first = levels.iter().position(|(l, _)| l.reduces).unwrap_or(levels.len());
        let (outer, inner) = levels.split_at(first);
        let total = self.accumulator(term.dtype(), inner);
        let identity = op.identity(term.dtype()).expect("a reduction has an identity").into();
        let mut body = self.fill(&total, identity, inner);

        // Where the accumulator is too large for registers, a tile of it is held in them.
        let last_serial = inner.iter().rposition(|(l, _)| !l.reduces && !l.mode.is_expanded());
        let tile = last_serial
            .map(|depth| depth + 1)
            .filter(|&depth| inner[depth..].iter().any(|(l, _)| l.reduces));
        body.extend(match tile {
            None => self.plain(&total.assign(op.accumulate(&total.load(), term)), inner),
            Some(depth) => {
                let (middle, inner) = inner.split_at(depth);
                let held = self.accumulator(term.dtype(), inner);
                let mut body = self.fill(&held, total.load(), inner);
                body.extend(self.plain(&held.assign(op.accumulate(&held.load(), term)), inner));
                body.extend(self.fill_from(&total, &held, held.load(), inner));
                enclose_all(middle, versions_outside(inner, body))
            }
        });

        let result = self.result(*op, &total);
        let value = assignment.value.replace_loads(|id, _| (id == TOTAL).then(|| result.clone()));
        let finish = Assignment { value, reduction: None, ..assignment.clone() };
        body.extend(self.plain(&finish, &bare(total.loops.iter().filter(|l| !l.reduces))));
        enclose_all(outer, if last_serial.is_none() { versions_outside(inner, body) } else { body })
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
        let scope = if loops.iter().all(|l| l.mode.is_expanded()) {
            Scope::Registers
        } else {
            Scope::Thread
        };
        let buffer =
            self.add_buffer("total", dtype, loops.iter().map(|l| l.most.clone()).collect(), scope);
        Accumulator { buffer, dtype, loops }
    }

    fn fill(&self, accumulator: &Accumulator, value: Expr, inner: &[Level]) -> Vec<Nest> {
        self.fill_from(accumulator, accumulator, value, inner)
    }

    /// Sets the elements of `target` that the loops of `over` reach. A loop that is not versioned
    /// outside the `inner` ones runs to its bound, so that every register is set on every path.
    fn fill_from(
        &self,
        target: &Accumulator,
        over: &Accumulator,
        value: Expr,
        inner: &[Level],
    ) -> Vec<Nest> {
        let widen = |l: &Loop| match is_versioned_outside(l, inner) {
            true => l.clone(),
            false => Loop {
                var: Var::below(l.var.name(), &l.most),
                cuts: Vec::new(),
                reduces: false,
                ..l.clone()
            },
        };
        let loops: Vec<_> = over.loops.iter().map(widen).collect();
        let renamed = over
            .loops
            .iter()
            .zip(&loops)
            .map(|(old, new)| (old.var.clone(), Index::from(&new.var)));
        let mut renaming = Substitution::of(renamed);
        let assignment = Assignment::copy(
            target.buffer,
            renaming.indices(&target.index()),
            renaming.apply(&value),
        );
        self.plain(&assignment, &bare(&loops))
    }

    /// The reduction's result: an element of the accumulator, or all the lanes of some of its
    /// vectors. A reduction node stands for the fold across one vector.
    fn result(&self, op: Binary, total: &Accumulator) -> Expr {
        let Some(spread) = total.loops.last().filter(|l| l.reduces) else { return total.load() };
        let lanes = self.machine.lanes();
        let lane = Var::below("lane", lanes as i64);
        let vector = |first| {
            Substitution::of([(spread.var.clone(), Index::from(&lane) + first)])
                .apply(&total.load())
        };
        let vectors = (0..spread.most.numeric_range().1).step_by(lanes).map(vector);
        let vector = vectors.reduce(|a, b| a.binary(op, &b)).expect("there is a vector");
        let fold = |op, term| Expr::reduce_over(op, vec![lane.clone()], term);
        let extreme = match op {
            Binary::Max => fold(Binary::Larger, vector.clone()),
            Binary::Min => fold(Binary::Smaller, vector.clone()),
            _ => return fold(op, vector),
        };
        // Adding the NaN lanes brings back what the fold may have dropped.
        if total.dtype.is_float() {
            extreme + fold(Binary::Add, vector.is_nan().select(&vector, 0.0))
        } else {
            extreme
        }
    }

    /// The nest of an assignment that has no reduction.
    fn plain(&self, assignment: &Assignment, levels: &[Level]) -> Vec<Nest> {
        let lanes = levels.last().map(|(l, _)| l).filter(|l| l.mode == Mode::Vector);
        self.unswitched(assignment, levels, lanes, &mut MOST_BRANCHES.clone())
    }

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

    fn store(&self, assignment: &Assignment, lanes: Option<&Loop>) -> Nest {
        let flat = |expr: &Expr| {
            let address = |id, index: &[Index]| {
                Some(Expr::load(id, self.dtype(id), vec![self.address(id, index)]))
            };
            legalize::value(&expr.replace_loads(address), &|id| self.dtype(id), self.machine)
        };
        let (buffer, dtype) = (assignment.buffer, self.dtype(assignment.buffer));
        // A store that narrows needs no cast before it.
        let in_registers = self.program.buffers[buffer.0].scope == Scope::Registers;
        let narrows = !in_registers
            && dtype != DType::Bool
            && legalize::memory_type(dtype, self.machine) == dtype;
        let value = match assignment.value.kind() {
            Kind::Cast(to, wide) if narrows && *to == dtype && wide.dtype().bits() == 32 => {
                wide.cast(dtype.register())
            }
            _ => assignment.value.clone(),
        };
        Nest::Store(Store {
            lanes: lanes.map(|l| (l.var.clone(), l.most.numeric_range().1)),
            lookups: assignment
                .lookups
                .iter()
                .map(|(var, position)| (var.clone(), flat(position)))
                .collect(),
            when: assignment.when.clone(),
            buffer,
            at: self.address(buffer, &assignment.index),
            value: legalize::stored(&flat(&value), dtype, self.machine),
            keeps_lanes: lanes.is_some_and(|l| l.reduces),
        })
    }
}

/// What `value` chooses between as `lane` grows, and the conditions, beyond `inside`, under which
/// each is chosen for all of the lane's extent.
fn parts<'e>(value: &'e Expr, lane: &Var, inside: Vec<Index>) -> Vec<(Vec<Index>, &'e Expr)> {
    let is_even = |i: &Index| i.stride(lane).is_some_and(|step| step == 1 || step == -1);
    match value.kind() {
        Kind::Guard { inside: own, then, otherwise } if own.len() == 1 && is_even(&own[0]) => {
            let sides = [(own[0].clone(), then), (-&own[0] - 1, otherwise)];
            let side = |(holds, side): (Index, _)| {
                let ends = [0.into(), lane.extent() - 1].map(|end| holds.with(lane, &end));
                parts(side, lane, [&inside[..], &ends].concat())
            };
            sides.into_iter().flat_map(side).collect()
        }
        _ => vec![(inside, value)],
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
