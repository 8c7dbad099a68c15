//! Turns a nest into a loop-IR function by partial evaluation: unrolled loops are run now, serial
//! ones are left for later, and whatever their ranges decide is folded away.

mod abreast;
mod builder;
mod divide;
mod gathers;
mod guards;
mod lanes;
mod narrow;
mod offsets;
mod operations;
mod registers;
mod shuffles;
mod store;
mod together;
mod unrolled;
mod values;
mod vector;
mod words;

use crate::Phase;
use crate::nest::{Cuts, Nest, Piece, Root, Slot};
use builder::Builder;
use gathers::Position;
use itertools::Itertools;
use registers::Registers;
use rustc_hash::FxHashMap;
use tensor_ir::legalize::{self, Ranges};
use tensor_ir::loops::{Access, Stmt};
use tensor_ir::{BufferId, Index, Machine, Var};
use vector::Memo;

/// How many combinations of loop counters are tried to find the values that an extent takes.
const MOST_ENUMERATED: usize = 1024;

/// The most extents of a masked loop that each get code of their own.
const MOST_EXACT: usize = 4;

struct Expander<'a> {
    out: Builder<'a>,
    slots: &'a [Slot],
    machine: &'a Machine,
    /// What each variable of the nest is in the function.
    values: FxHashMap<Var, Index>,
    /// The extents that enclosing versions have settled.
    extents: FxHashMap<Var, Index>,
    /// The variables that enclosing lookups have bound to vectors.
    positions: Vec<Position>,
    registers: Registers,
    ranges: Ranges<'a>,
}

pub fn expand(
    root: &Root,
    enabled: &Index,
    slots: &[Slot],
    sizes: &[Var],
    machine: &Machine,
) -> Phase {
    let mut evicted = Vec::new();
    loop {
        let mut expander = Expander::new(slots, root.writes, machine, evicted);
        let task = expander.task(root, enabled);
        let thread = root.threads.as_ref().map(|(var, count)| expander.thread(var, *count));
        expander.block(&root.body);
        if expander.registers.misfits.is_empty() {
            return expander.out.finish(&root.name, sizes, task, thread);
        }
        evicted = [expander.registers.evicted, expander.registers.misfits].concat();
    }
}

impl<'a> Expander<'a> {
    fn new(
        slots: &'a [Slot],
        writes: BufferId,
        machine: &'a Machine,
        evicted: Vec<BufferId>,
    ) -> Self {
        let (out, registers) = (Builder::new(slots, writes, machine), Registers::without(evicted));
        let ranges = Ranges::new(|id| legalize::memory_type(slots[id.0].buffer.dtype, machine));
        let (values, extents, positions) = Default::default();
        Self { out, slots, machine, values, extents, positions, registers, ranges }
    }

    /// The task number, in terms of which this binds the parallel loops.
    fn task(&mut self, root: &Root, enabled: &Index) -> Var {
        let shape = root.parallel.iter().map(|var| var.extent().clone()).collect_vec();
        let task = Var::below("task", shape.iter().product::<Index>() * enabled);
        for (var, value) in root.parallel.iter().zip(Index::from(&task).unflatten(&shape)) {
            let is_simple = value == 0 || value.op_count() == 0 && *enabled == 1;
            let value = if is_simple { value } else { self.named(var, value) };
            self.values.insert(var.clone(), value);
        }
        task
    }

    /// Runs `work`, and takes back what it has emitted if it gives up.
    fn attempt<T>(
        &mut self,
        memo: &mut Memo,
        work: impl FnOnce(&mut Self, &mut Memo) -> Option<T>,
    ) -> Option<T> {
        let (checkpoint, mark) = (self.out.checkpoint(), memo.values.mark());
        let result = work(self, memo);
        if result.is_none() {
            self.out.restore(checkpoint);
            memo.values.rewind(mark);
        }
        result
    }

    fn resolve(&self, index: &Index) -> Index {
        index.substitute(&|var| self.values.get(var).cloned())
    }

    /// `value`, which lies in the range of `var`, as a variable of its own.
    fn named(&mut self, var: &Var, value: Index) -> Index {
        let name = Var::below(var.name(), self.resolve(var.extent()));
        self.out.push(Stmt::Define(name.clone(), value));
        Index::from(&name)
    }

    fn extent(&self, var: &Var) -> Index {
        self.extents.get(var).cloned().unwrap_or_else(|| self.resolve(var.extent()))
    }

    fn block(&mut self, nests: &[Nest]) {
        for nest in nests {
            match nest {
                Nest::Loop { var, cuts, body } => self.serial(var, cuts, body),
                Nest::Unrolled { var, most, body } => self.unroll(var, *most, body),
                Nest::Version { var, body, .. } if self.extents.contains_key(var) => {
                    self.block(body)
                }
                Nest::Version { var, most, masked, body } => {
                    let (extent, masked) =
                        (self.extent(var), *masked || self.masks_rows(var, body));
                    self.versions(var, &extent, &cases(&extent, *most, masked), body);
                    self.extents.remove(var);
                }
                Nest::If { inside, then, otherwise } => {
                    let inside = inside.iter().map(|index| self.resolve(index)).collect();
                    self.branch(inside, &mut |this, holds| {
                        this.block(if holds { then } else { otherwise })
                    });
                }
                Nest::Store(store) if self.machine.lanes() == 1 => self.store_unrolled(store),
                Nest::Store(store) => self.store(store),
                Nest::Bind(var, value) => self.look_up(var, value, &mut Memo::default()),
                Nest::Define { values, body } => self.define(values, body),
                Nest::Barrier => self.barrier(),
                Nest::Subgroup { op, operands, results } => self.subgroup(*op, operands, *results),
                Nest::Prefetch(buffer, at) => {
                    let access = Access {
                        buffer: self.out.memory(*buffer),
                        at: self.resolve(at),
                        mask: None,
                    };
                    self.out.push(Stmt::Prefetch(access));
                }
            }
        }
    }

    fn unroll(&mut self, var: &Var, most: i64, body: &[Nest]) {
        if self.crosswise(var, body).is_some_and(|store| self.store_crosswise(var, most, store)) {
            return;
        }
        let count = self.extent(var).as_constant().expect("it is versioned");
        if self.store_abreast(var, count, body).is_none() {
            for value in 0..count {
                self.values.insert(var.clone(), value.into());
                self.block(body);
            }
        }
    }

    fn serial(&mut self, var: &Var, cuts: &Cuts, body: &[Nest]) {
        let mut run = |this: &mut Self, value| {
            this.values.insert(var.clone(), value);
            this.block(body);
        };
        for Piece { start, end, is_single } in cuts.pieces(var.extent()) {
            let [start, end] = [start, end].map(|bound| self.resolve(&bound));
            if is_single || (&end - &start).is_at_most(&1.into()) {
                self.only_if(vec![end - &start - 1], &mut |this| run(this, start.clone()));
            } else {
                self.repeat(var.name(), start, end, &mut run);
            }
        }
    }

    /// Emits a loop, whose `body` gets the counter.
    fn repeat(
        &mut self,
        name: &str,
        start: Index,
        end: Index,
        body: &mut dyn FnMut(&mut Self, Index),
    ) {
        if end.is_at_most(&start) {
            return;
        }
        let var = Var::between(name, start.numeric_range().0.max(0), end.clone());
        self.out.forget_loads();
        let block = self.out.open();
        body(self, Index::from(&var));
        let body = self.out.close(block);
        self.out.forget_loads();
        self.out.push(Stmt::For { var, start, end, body });
    }

    /// Emits `arm` for each of the outcomes of `inside` that can happen.
    fn branch(&mut self, mut inside: Vec<Index>, arm: &mut dyn FnMut(&mut Self, bool)) {
        inside.retain(|condition| !condition.is_non_negative());
        if inside.is_empty() || inside.iter().any(Index::is_negative) {
            return arm(self, inside.is_empty());
        }
        let [then, otherwise] = [true, false].map(|holds| {
            let block = self.out.open();
            arm(self, holds);
            self.out.close(block)
        });
        self.out.push(Stmt::If { inside, then, otherwise });
    }

    fn only_if(&mut self, inside: Vec<Index>, then: &mut dyn FnMut(&mut Self)) {
        self.branch(inside, &mut |this, holds| {
            if holds {
                then(this);
            }
        });
    }

    /// A chain of tests that picks the first of `cases` whose least extent is reached.
    fn versions(&mut self, var: &Var, extent: &Index, cases: &[Case], body: &[Nest]) {
        let Some((case, smaller)) = cases.split_first() else { return };
        let test = if smaller.is_empty() { Vec::new() } else { vec![extent - case.least] };
        self.branch(test, &mut |this, reached| match () {
            () if !reached => this.versions(var, extent, smaller, body),
            () if case.least > 0 => {
                this.extents.insert(var.clone(), case.extent.clone());
                this.block(body);
            }
            () => {}
        });
    }
}

/// One copy of a versioned body.
struct Case {
    least: i64,
    extent: Index,
}

/// The copies that an extent of at most `most` needs, largest first.
fn cases(extent: &Index, most: i64, masked: bool) -> Vec<Case> {
    let exact = |least: i64| Case { least, extent: least.into() };
    let values = enumerate(extent).unwrap_or_else(|| {
        let possible = |&n: &i64| !extent.is_below(&n.into()) && !Index::from(n).is_below(extent);
        (1..=most)
            .rev()
            .filter(possible)
            .chain((!Index::from(0).is_below(extent)).then_some(0))
            .collect()
    });
    if !masked || values.len() <= MOST_EXACT {
        return values.into_iter().map(exact).collect();
    }
    let full = values.first().filter(|&&n| n == most).copied().map(exact);
    let empty = values.last().filter(|&&n| n == 0).copied().map(exact);
    full.into_iter().chain([Case { least: 1, extent: extent.clone() }]).chain(empty).collect()
}

/// Every value of `index` from zero up, largest first, if it depends only on a few short loops.
fn enumerate(index: &Index) -> Option<Vec<i64>> {
    let mut vars = Vec::new();
    let mut pending = vec![index.clone()];
    while let Some(next) = pending.pop() {
        let mut found = Vec::new();
        next.for_each_var(|var| found.push(var.clone()));
        for var in found {
            if !vars.contains(&var) {
                pending.push(var.end()?.clone());
                vars.push(var);
            }
        }
    }
    vars.sort();
    let at = |index: &Index, point: &[i64]| {
        index.evaluate(&|var| point[vars.partition_point(|v| v < var)])
    };
    let mut points = vec![Vec::new()];
    for var in &vars {
        let extend = |point: Vec<i64>| {
            (0..at(var.extent(), &point)).map(move |n| [&point[..], &[n]].concat())
        };
        points = points.into_iter().flat_map(extend).take(MOST_ENUMERATED).collect();
        if points.len() == MOST_ENUMERATED {
            return None;
        }
    }
    Some(points.iter().map(|point| at(index, point).max(0)).sorted().rev().dedup().collect())
}
