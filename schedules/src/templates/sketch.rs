//! A stage's loops and memory accesses, kept up to date as a template writes steps for it.

use super::contraction::{Right, right};
use crate::{Action, Shares, Side, Site, Step};
use itertools::Itertools;
use tensor_ir::{BufferId, Expr, Index, IndexOp, Kernel, Kind, Machine, Role, Stage, Var};

#[derive(Clone, PartialEq)]
pub struct Axis {
    pub var: Var,
    pub reduces: bool,
    /// The usual number of iterations.
    pub typical: i64,
    /// Whether the number is known, but for a shorter last block.
    pub fixed: bool,
    /// Whether only a block of the axis is computed at a time.
    pub partial: bool,
    /// For a fused axis, the outermost of its parts, and the iterations in each step of that.
    pub merged_from: Option<(Var, i64)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    Store,
    Factor(Side),
    /// In a reduction that is not a contraction.
    Term,
    Epilogue,
}

pub struct Reference {
    pub usage: Usage,
    pub buffer: BufferId,
    pub address: Index,
}

pub struct Sketch<'a> {
    pub kernel: &'a Kernel,
    pub stage: &'a Stage,
    pub machine: &'a Machine,
    pub name: String,
    /// Outermost first.
    pub axes: Vec<Axis>,
    pub references: Vec<Reference>,
    /// The conditions of guards.
    pub conditions: Vec<Index>,
    /// Indices that are used as numbers.
    numbers: Vec<Index>,
    /// For each lookup, the indices on which its position depends.
    positions: Vec<Vec<Index>>,
    /// About how many operations the innermost loop has.
    pub weight: i64,
    pub right: Right,
    pub steps: Vec<Step>,
}

impl Axis {
    /// Whether an enclosing block has fixed the axis at one value.
    pub fn is_single(&self) -> bool {
        self.partial && self.fixed && self.typical == 1
    }
}

impl Reference {
    pub fn uses(&self, axis: &Axis) -> bool {
        self.address.mentions(&axis.var)
    }

    pub fn is_contiguous(&self, axis: &Axis) -> bool {
        self.address.stride(&axis.var).is_some_and(|stride| stride == 1)
    }
}

impl<'a> Sketch<'a> {
    /// `block` is the usual extent of each of the stage's own axes, where only a part is computed.
    pub fn new(
        kernel: &'a Kernel,
        position: usize,
        block: &[Option<i64>],
        machine: &'a Machine,
    ) -> Self {
        let stage = &kernel.stages[position];
        let axis = |var: &Var, reduces, block: Option<i64>| Axis {
            var: var.clone(),
            reduces,
            typical: block.unwrap_or_else(|| var.extent().estimate()).max(1),
            fixed: var.extent().as_constant().is_some() || block == Some(1),
            partial: block.is_some(),
            merged_from: None,
        };
        let own = stage
            .axes
            .iter()
            .enumerate()
            .map(|(n, var)| axis(var, false, block.get(n).copied().flatten()));
        let axes =
            own.chain(stage.reduced_axes().iter().map(|var| axis(var, true, None))).collect();

        let reference = |usage, buffer, index: &[Index]| Reference {
            usage,
            buffer,
            address: kernel.buffer(buffer).address(index),
        };
        let mut references = vec![reference(Usage::Store, stage.buffer, &stage.store)];
        let parts = match (stage.factors(), stage.value.reduction()) {
            (Some([left, right]), _) => {
                vec![(Usage::Factor(Side::Left), left), (Usage::Factor(Side::Right), right)]
            }
            (None, reduction) => reduction.map(|total| (Usage::Term, total)).into_iter().collect(),
        };
        for (usage, part) in parts {
            references.extend(part.loads().map(|(buffer, index)| reference(usage, buffer, index)));
        }
        references.extend(
            stage
                .epilogue_loads()
                .iter()
                .map(|(buffer, index)| reference(Usage::Epilogue, *buffer, index)),
        );

        let nodes = stage.exprs().flat_map(Expr::nodes).collect_vec();
        let indices = |test: fn(&Kind) -> bool| {
            nodes.iter().filter(move |node| test(node.kind())).flat_map(|node| node.indices())
        };
        let sources = |node: &&Expr| {
            let Kind::Lookup { position, .. } = node.kind() else { return None };
            Some(position.nodes().into_iter().flat_map(Expr::indices).cloned().collect())
        };
        let positions = nodes.iter().filter_map(sources).collect();
        Self {
            positions,
            kernel,
            stage,
            machine,
            name: kernel.stage_name(position),
            axes,
            references,
            conditions: indices(|kind| matches!(kind, Kind::Guard { .. }))
                .chain(&stage.when)
                .cloned()
                .collect(),
            numbers: indices(|kind| matches!(kind, Kind::Index(_))).cloned().collect(),
            weight: stage.value.reduction().unwrap_or(&stage.value).cost(),
            right: right(kernel, stage),
            steps: Vec::new(),
        }
    }

    pub fn lanes(&self) -> i64 {
        self.machine.lanes() as i64
    }

    pub fn select(&self, test: impl Fn(&Axis) -> bool) -> Vec<Axis> {
        self.axes.iter().filter(|axis| test(axis)).cloned().collect()
    }

    pub fn own(&self) -> Vec<Axis> {
        self.select(|axis| !axis.reduces)
    }

    pub fn reduced(&self) -> Vec<Axis> {
        self.select(|axis| axis.reduces)
    }

    pub fn store(&self) -> &Reference {
        &self.references[0]
    }

    pub fn used(&self, usage: Usage) -> impl Iterator<Item = &Reference> {
        self.references.iter().filter(move |reference| reference.usage == usage)
    }

    /// The loads in the reduction.
    pub fn terms(&self) -> impl Iterator<Item = &Reference> {
        self.references.iter().filter(|r| matches!(r.usage, Usage::Factor(_) | Usage::Term))
    }

    /// How many lookups find another position at each step along `axis`.
    pub fn lookups_along(&self, axis: &Axis) -> i64 {
        let varies = |indices: &&Vec<Index>| indices.iter().any(|i| i.mentions(&axis.var));
        self.positions.iter().filter(varies).count() as i64
    }

    /// Whether a vector along `axis` can be picked from a few contiguous ones, always in one way.
    pub fn is_near(&self, reference: &Reference, axis: &Axis) -> bool {
        let (lanes, address) = (self.lanes(), &reference.address);
        if let Some(stride) = address.stride(&axis.var) {
            return stride.as_constant().is_some_and(|stride| stride.abs() <= (lanes / 4).max(2));
        }
        let mut repeats = self.machine.masks(self.kernel.buffer(reference.buffer).dtype);
        address.for_each_op(&mut |op, dividend, divisor| {
            let is_even = divisor.as_constant().is_some_and(|n| n > 0 && lanes / 2 % n == 0);
            let divides = op == IndexOp::Div && is_even && dividend.as_var().is_some();
            repeats &= divides || !dividend.mentions(&axis.var) && !divisor.mentions(&axis.var);
        });
        repeats && axis.fixed && !axis.partial && address.mean_stride(&axis.var) <= 2.0
    }

    pub fn role(&self, reference: &Reference) -> Role {
        self.kernel.buffer(reference.buffer).role
    }

    pub fn site(&self, axis: &Axis) -> Site {
        Site { stage: self.name.clone(), name: axis.var.name().into() }
    }

    pub fn push(&mut self, action: Action) {
        self.steps.push(Step { stage: self.name.clone(), action });
    }

    /// Writes a step that takes just the name of a loop.
    pub fn mark(&mut self, action: fn(String) -> Action, axis: &Axis) {
        self.push(action(axis.var.name().into()));
    }

    fn position(&self, axis: &Axis) -> usize {
        self.axes.iter().position(|other| other.var == axis.var).expect("the axis is current")
    }

    fn substitute(&mut self, value: &dyn Fn(&Var) -> Option<Index>) {
        let addresses = self.references.iter_mut().map(|reference| &mut reference.address);
        let others = self.numbers.iter_mut().chain(self.positions.iter_mut().flatten());
        for index in addresses.chain(&mut self.conditions).chain(others) {
            *index = index.substitute(value).recombined();
        }
    }

    pub fn split(&mut self, axis: &Axis, factor: i64) -> (Axis, Axis) {
        self.cut(axis, factor.into(), |name, outer, inner| Action::Split {
            name,
            factor,
            outer,
            inner,
        })
    }

    pub fn divide(&mut self, axis: &Axis, shares: Shares) -> (Axis, Axis) {
        let length = shares.length(axis.var.extent());
        self.cut(axis, length, |name, outer, inner| Action::Divide { name, shares, outer, inner })
    }

    fn cut(
        &mut self,
        axis: &Axis,
        length: Index,
        action: impl FnOnce(String, String, String) -> Action,
    ) -> (Axis, Axis) {
        let (name, extent) = (axis.var.name(), axis.var.extent());
        let part = |suffix, extent, typical| Axis {
            var: Var::below(&format!("{name}{suffix}"), extent),
            typical,
            ..axis.clone()
        };
        let outer = part("o", extent.div_ceil(&length), div_ceil(axis.typical, length.estimate()));
        let inner = part("i", length.clone(), axis.typical.min(length.estimate()));
        self.push(action(name.into(), outer.var.to_string(), inner.var.to_string()));
        let value = Index::from(&outer.var) * length + &inner.var;
        self.substitute(&|var| (*var == axis.var).then(|| value.clone()));
        let position = self.position(axis);
        self.axes.splice(position..=position, [outer.clone(), inner.clone()]);
        (outer, inner)
    }

    pub fn fuse(&mut self, outer: &Axis, inner: &Axis) -> Axis {
        let mut order = self.select(|axis| axis.var != inner.var);
        let position =
            order.iter().position(|axis| axis.var == outer.var).expect("the axis is current");
        order.insert(position + 1, inner.clone());
        self.reorder(&order);
        let name = format!("{}_{}", outer.var, inner.var);
        let (outermost, run) = outer.merged_from.clone().unwrap_or((outer.var.clone(), 1));
        let fused = Axis {
            merged_from: Some((outermost, run.saturating_mul(inner.typical))),
            var: Var::below(&name, outer.var.extent() * inner.var.extent()),
            reduces: inner.reduces,
            typical: outer.typical.saturating_mul(inner.typical),
            fixed: outer.fixed && inner.fixed,
            partial: outer.partial || inner.partial,
        };
        self.push(Action::Fuse {
            outer: outer.var.to_string(),
            inner: inner.var.to_string(),
            fused: name,
        });
        let (value, width) = (Index::from(&fused.var), inner.var.extent());
        self.substitute(&|var| match () {
            () if *var == outer.var => Some(&value / width),
            () => (*var == inner.var).then(|| &value % width),
        });
        self.axes.splice(position..=position + 1, [fused.clone()]);
        fused
    }

    /// Puts these axes, in this order, in the places that they hold between them.
    pub fn reorder(&mut self, order: &[Axis]) {
        let positions = order.iter().map(|axis| self.position(axis)).collect_vec();
        if !positions.is_sorted() {
            self.push(Action::Reorder(order.iter().map(|axis| axis.var.to_string()).collect()));
            positions
                .into_iter()
                .sorted()
                .zip(order)
                .for_each(|(n, axis)| self.axes[n] = axis.clone());
        }
    }

    /// Makes `outer` the outermost loops, leaves the sketch with just the loops inside them, and
    /// returns that place.
    pub fn enter(&mut self, outer: &[Axis]) -> Option<Site> {
        let rest = self.select(|axis| !outer.contains(axis));
        self.reorder(&[outer, &rest].concat());
        self.axes = rest;
        outer.last().map(|axis| self.site(axis))
    }

    /// Orders `axes` so that the longest steps through `address` are outermost.
    pub fn sorted(axes: Vec<Axis>, address: &Index) -> Vec<Axis> {
        let step = |axis: &Axis| {
            if address.mentions(&axis.var) { address.mean_stride(&axis.var) } else { f64::MAX }
        };
        axes.into_iter().sorted_by(|a, b| step(b).total_cmp(&step(a))).collect()
    }

    /// Whether one loop over `outer` and `inner` would need no division.
    pub fn can_merge(&self, outer: &Axis, inner: &Axis) -> bool {
        let width = inner.var.extent();
        let steps_evenly =
            |index: &Index| match (index.stride(&outer.var), index.stride(&inner.var)) {
                (Some(long), Some(short)) => long == short * width,
                _ => false,
            };
        // The rows of an internal buffer are padded to whole vectors.
        let unpadded = width
            .as_constant()
            .is_some_and(|width| width <= self.lanes() || width % self.lanes() == 0);
        let dense =
            |r: &Reference| unpadded || self.role(r) != Role::Internal || !r.is_contiguous(inner);
        !inner.partial
            && !outer.is_single()
            && self
                .references
                .iter()
                .all(|r| self.is_packed(r) || steps_evenly(&r.address) && dense(r))
            && self.conditions.iter().chain(&self.numbers).all(steps_evenly)
    }

    /// Whether a reference is to weights that will be laid out to suit the loops.
    pub fn is_packed(&self, reference: &Reference) -> bool {
        reference.usage == Usage::Factor(Side::Right) && self.right == Right::Weights
    }

    /// Fuses neighbours among `axes` wherever that is free, and returns what is left.
    pub fn merge(&mut self, axes: Vec<Axis>) -> Vec<Axis> {
        self.reorder(&axes);
        let mut merged: Vec<Axis> = Vec::new();
        for axis in axes {
            let alike =
                |outer: &Axis| self.references.iter().all(|r| r.uses(outer) == r.uses(&axis));
            let outer = merged.pop_if(|outer| alike(outer) && self.can_merge(outer, &axis));
            merged.push(outer.map_or(axis.clone(), |outer| self.fuse(&outer, &axis)));
        }
        merged
    }

    /// Splits each axis that an address divides by a constant, so that the division vanishes.
    pub fn remove_divisions(&mut self) {
        let axes = self.axes.clone();
        loop {
            let mut found = None;
            let mut note = |op, dividend: &Index, divisor: &Index| {
                let Some(divisor) =
                    divisor.as_constant().filter(|_| matches!(op, IndexOp::Div | IndexOp::Mod))
                else {
                    return;
                };
                let divides = |axis: &&Axis| {
                    let extent = axis.var.extent();
                    let exact = !axis.partial && extent % divisor == 0 && *extent != divisor;
                    exact && dividend.stride(&axis.var).is_some_and(|stride| stride == 1)
                };
                found = found
                    .take()
                    .or_else(|| Some((self.axes.iter().find(divides)?.clone(), divisor)));
            };
            self.references.iter().for_each(|reference| reference.address.for_each_op(&mut note));
            let Some((axis, divisor)) = found else { return };
            let moved = self.steps.iter().any(|step| matches!(step.action, Action::ComputeAt(_)));
            if moved && !axis.reduces && axes.contains(&axis) {
                self.mark(Action::Whole, &axis);
            }
            self.split(&axis, divisor);
        }
    }

    /// Splits off, unrolls or vectorises up to `size` iterations of `axis`. Returns the loop over
    /// the tiles, if there can be several, and the loop within one.
    pub fn tile(
        &mut self,
        axis: &Axis,
        size: i64,
        action: fn(String) -> Action,
    ) -> (Option<Axis>, Axis) {
        let whole = axis.var.extent().as_constant().is_some_and(|extent| extent <= size);
        let (outer, inner) = if whole {
            (None, axis.clone())
        } else {
            let (outer, inner) = self.split(axis, size);
            (Some(outer), inner)
        };
        self.mark(action, &inner);
        (outer, inner)
    }

    /// Makes tasks of the outermost of `axes`, given the `work` of one innermost iteration, and
    /// returns the loops, outermost first.
    pub fn share(&mut self, mut axes: Vec<Axis>, work: i64) -> Vec<Axis> {
        let total = work.saturating_mul(iterations(&axes));
        let grain = (total / (TASKS_PER_THREAD * self.machine.threads as i64))
            .clamp(LEAST_TASK, 16 * LEAST_TASK);
        if total < 2 * LEAST_TASK && axes.iter().all(|axis| axis.fixed) {
            return axes;
        }
        let work_from = |depth: usize| work.saturating_mul(iterations(&axes[depth..]));
        let depth = (0..axes.len()).rfind(|&depth| work_from(depth) >= grain).unwrap_or(0);
        let Some(last) = axes.get(depth).cloned() else { return axes };
        let factor = div_ceil(grain, work_from(depth + 1));
        if factor > 1 {
            let (outer, inner) = self.split(
                &last,
                if last.fixed { self.balanced(last.typical, factor) } else { factor },
            );
            axes.splice(depth..=depth, [outer, inner]);
        }
        axes[..=depth].iter().for_each(|axis| self.mark(Action::Parallel, axis));
        axes
    }

    /// A block size of about `size` that cuts `extent` into equal shares for the threads.
    pub fn balanced(&self, extent: i64, size: i64) -> i64 {
        let threads = self.machine.threads as i64;
        div_ceil(extent, div_ceil(div_ceil(extent, size), threads) * threads)
    }
}

/// Enough for a thread that was held up to have its tasks taken over.
pub const TASKS_PER_THREAD: i64 = 8;

/// The operations on single elements below which a task is not worth handing out.
pub const LEAST_TASK: i64 = 1 << 15;

pub fn div_ceil(a: i64, b: i64) -> i64 {
    (a - 1) / b.max(1) + 1
}

pub fn iterations(axes: &[Axis]) -> i64 {
    axes.iter().map(|axis| axis.typical).fold(1, i64::saturating_mul)
}
