//! Kernels: what is computed, with no word on the order or place of the work.

use crate::{Binary, DType, Expr, Index, Kind, Sides, Substitution, Var};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::fmt;

/// Names a buffer within a kernel or a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Input,
    /// An input that is known when the kernel is compiled, so work on it can be done once.
    Constant,
    Output,
    /// Written and read only by the kernel, which may store as little of it as it likes.
    Internal,
}

/// A dense array. Its axes lie in memory in `order`, outermost first.
#[derive(Clone, Debug)]
pub struct Buffer {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<Index>,
    pub order: Vec<usize>,
    pub role: Role,
}

impl Buffer {
    /// A row-major buffer.
    pub fn new(name: &str, dtype: DType, shape: Vec<Index>, role: Role) -> Self {
        Self { name: name.into(), dtype, order: (0..shape.len()).collect(), shape, role }
    }

    pub fn elements(&self) -> Index {
        self.shape.iter().product()
    }

    /// The dimension along which neighbours in memory lie, unless there is only one element.
    pub fn innermost(&self) -> Option<usize> {
        self.order.iter().copied().rfind(|&dim| self.shape[dim] != 1)
    }

    /// Where the element at `index` lies, in elements from the start.
    pub fn address(&self, index: &[Index]) -> Index {
        let sum = |sum: Index, &axis: &usize| sum * &self.shape[axis] + &index[axis];
        self.order.iter().fold(Index::default(), sum).recombined()
    }
}

/// One assignment: for each value of `axes` at which all of `when` is non-negative,
/// `buffer[store] = value`.
///
/// Unless the stage [is ordered](Stage::is_ordered), it writes no element twice. `value` holds at
/// most one reduction, under no guard or lookup, whose loads are in range even where `when` fails.
#[derive(Clone, Debug)]
pub struct Stage {
    pub buffer: BufferId,
    pub axes: Vec<Var>,
    /// Positions from data that `store` may use, bound as in [`Kind::Lookup`].
    pub lookups: Vec<(Var, Expr)>,
    pub when: Vec<Index>,
    pub store: Vec<Index>,
    pub value: Expr,
    /// For a reduction over one axis, an `I64` in terms of `axes`. It promises that the terms from
    /// there on make no difference, so a schedule may leave them out.
    pub reach: Option<Expr>,
}

impl Stage {
    /// An assignment that always happens, at a place that does not come from data.
    pub fn new(buffer: BufferId, axes: Vec<Var>, store: Vec<Index>, value: Expr) -> Self {
        Self { buffer, axes, lookups: Vec::new(), when: Vec::new(), store, value, reach: None }
    }

    /// Defines every element of a buffer of this `shape`.
    pub fn pure(buffer: BufferId, shape: &[Index], value: impl FnOnce(&[Index]) -> Expr) -> Self {
        let (axes, store) = Expr::axes("i", shape);
        let value = value(&store);
        Self::new(buffer, axes, store, value)
    }

    /// The positions, the value and the reach.
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.lookups.iter().map(|(_, position)| position).chain([&self.value]).chain(&self.reach)
    }

    pub fn loads(&self) -> impl Iterator<Item = (BufferId, &[Index])> {
        self.exprs().flat_map(Expr::loads)
    }

    /// The indices at which `buffer` is loaded.
    pub fn reads_of(&self, buffer: BufferId) -> impl Iterator<Item = &[Index]> {
        self.loads().filter(move |(read, _)| *read == buffer).map(|(_, index)| index)
    }

    pub fn reads(&self, buffer: BufferId) -> bool {
        self.exprs().any(|expr| expr.reads(buffer))
    }

    pub fn reduces(&self) -> bool {
        self.value.reduction().is_some()
    }

    /// The stage's own axes, then those of its reduction.
    pub fn all_axes(&self) -> impl Iterator<Item = &Var> {
        self.axes.iter().chain(self.reduced_axes())
    }

    /// The axes of the reduction, if there is one.
    pub fn reduced_axes(&self) -> &[Var] {
        self.value.reduction().map_or(&[], Expr::binders)
    }

    /// The factors on each side, if the reduction is a sum of products or of crossed ones.
    pub fn sides(&self) -> Option<Sides<'_>> {
        match self.value.reduction()?.kind() {
            Kind::Reduce { op: Binary::Add, term, .. } => term.sides(),
            _ => None,
        }
    }

    /// The two factors, if the reduction is a sum of plain products.
    pub fn factors(&self) -> Option<[&Expr; 2]> {
        let [left, right] = self.sides()?;
        (left.len() == 1).then(|| [left[0], right[0]])
    }

    /// Whether there are [sides](Self::sides), and one of them serves several results.
    pub fn reuses(&self) -> bool {
        self.sides().is_some_and(|[left, right]| {
            self.axes.iter().any(|axis| left[0].mentions(axis) != right[0].mentions(axis))
        })
    }

    /// The [factors](Self::factors), if the stage [reuses](Self::reuses) one.
    pub fn contraction(&self) -> Option<[&Expr; 2]> {
        self.factors().filter(|_| self.reuses())
    }

    /// The stage with `total` in the place of its reduction, which it must have.
    pub fn with_reduction(&self, total: &Expr) -> Self {
        let old = self.value.reduction().expect("the stage has a reduction");
        Self { value: self.value.replace(old, total), reach: None, ..self.clone() }
    }

    /// The stage with other [factors](Self::factors), which it must have.
    pub fn with_factors(&self, left: &Expr, right: &Expr) -> Self {
        let total = self.value.reduction().expect("the stage has a reduction");
        let [left, right] = [left, right].map(std::slice::from_ref);
        self.with_reduction(&total.map_children(|term| term.with_sides(left, right)))
    }

    /// The loads outside the reduction.
    pub fn epilogue_loads(&self) -> Vec<(BufferId, &[Index])> {
        let nodes = self
            .exprs()
            .flat_map(|expr| expr.nodes_above(|kind| matches!(kind, Kind::Reduce { .. })));
        nodes.filter_map(Expr::as_load).collect()
    }

    /// Replaces each load of the buffer that a pure `producer` defines by its value.
    pub fn inline(&mut self, producer: &Self) {
        let mut values = FxHashMap::<Vec<Index>, Expr>::default();
        let mut value =
            |at: &[Index]| values.entry(at.into()).or_insert_with(|| producer.at(at)).clone();
        self.map_exprs(|expr| {
            expr.replace_loads(|id, at| (id == producer.buffer).then(|| value(at)))
        });
    }

    /// How many times the innermost expression is evaluated.
    pub fn iterations(&self) -> Index {
        self.all_axes().map(Var::extent).product()
    }

    /// The variables that the stage uses but does not bind, in order of creation.
    pub fn sizes(&self) -> Vec<Var> {
        let nodes = self.exprs().flat_map(Expr::nodes).collect_vec();
        let lookups = self.lookups.iter().map(|(var, _)| var);
        let bound = self.axes.iter().chain(lookups).chain(nodes.iter().flat_map(|n| n.binders()));
        let indices = nodes.iter().flat_map(|node| node.indices()).chain(&self.store);
        let mut sizes = Vec::new();
        for index in indices.chain(&self.when).chain(bound.map(Var::extent)) {
            index.for_each_var(|var| sizes.extend(var.end().is_none().then(|| var.clone())));
        }
        sizes.into_iter().sorted().dedup().collect()
    }

    /// Whether this is a scan or a scatter, whose assignments happen in the order of its axes.
    pub fn is_ordered(&self) -> bool {
        !self.lookups.is_empty() || self.reads(self.buffer)
    }

    /// Whether each axis of the buffer is indexed by a variable of its own, or has one element.
    pub fn is_pure(&self) -> bool {
        let indexed = self.store.iter().filter(|&index| *index != 0).map(Index::as_var);
        !self.is_ordered() && self.when.is_empty() && indexed.eq(self.axes.iter().map(Some))
    }

    /// Whether different values of `axis` touch different elements of the stage's own buffer.
    pub fn is_independent(&self, axis: &Var) -> bool {
        let separates = |dim: usize| {
            self.store[dim].as_var() == Some(axis)
                && self.reads_of(self.buffer).all(|index| index[dim] == self.store[dim])
        };
        !self.is_ordered() || (0..self.store.len()).any(separates)
    }

    /// The value that a pure stage stores at `index`.
    pub fn at(&self, index: &[Index]) -> Expr {
        self.placed_at(index).apply(&self.value)
    }

    /// The substitution that moves a pure stage's store to `index`.
    fn placed_at(&self, index: &[Index]) -> Substitution {
        let pairs = self.store.iter().zip(index);
        Substitution::of(pairs.filter_map(|(axis, i)| Some((axis.as_var()?.clone(), i.clone()))))
    }

    pub fn map_exprs(&mut self, mut map: impl FnMut(&Expr) -> Expr) {
        self.lookups.iter_mut().for_each(|(_, position)| *position = map(position));
        self.value = map(&self.value);
        self.reach = self.reach.as_ref().map(map);
    }

    /// Points the store and every load at the buffer that `moved` names in place of its own.
    pub fn renumber(&mut self, moved: impl Fn(BufferId) -> BufferId) {
        let load = |node: Expr| match node.as_load() {
            Some((id, index)) => Expr::load(moved(id), node.dtype(), index.into()),
            None => node,
        };
        self.map_exprs(|expr| expr.rewrite(load));
        self.buffer = moved(self.buffer);
    }

    /// The same stage under `substitution`, with new axes, which that names.
    pub fn substituted(&self, mut substitution: Substitution) -> Self {
        let renew = |(n, axis)| substitution.renew(axis, &format!("i{n}"));
        let axes = self.axes.iter().enumerate().map(renew).collect();
        let lookups = self.lookups.iter().map(|(var, position)| {
            let position = substitution.apply(position);
            (substitution.renew_lookup(var), position)
        });
        Self {
            buffer: self.buffer,
            axes,
            lookups: lookups.collect(),
            when: substitution.indices(&self.when),
            store: substitution.indices(&self.store),
            value: substitution.apply(&self.value),
            reach: self.reach.as_ref().map(|reach| substitution.apply(reach)),
        }
    }

    /// The stage as text, with buffers called what `name` says.
    pub fn text(&self, name: &dyn Fn(BufferId) -> String) -> String {
        let mut text = format!("{}{:?} = {}", name(self.buffer), self.store, self.value.text(name));
        if !self.axes.is_empty() {
            text += &format!(" for {}", self.axes.iter().map(Var::declaration).format(", "));
        }
        for (var, position) in &self.lookups {
            text += &format!(" with {} = {}", var.declaration(), position.text(name));
        }
        for condition in &self.when {
            text += &format!(" if {condition} >= 0");
        }
        if let Some(reach) = &self.reach {
            text += &format!(" reaching {}", reach.text(name));
        }
        text
    }
}

/// Stages in an order in which each comes after those that it reads. Several stages may write one
/// buffer; the later ones update it.
///
/// The caller supplies `sizes`, and the buffers that are not internal, which come first.
/// Two kernels that print alike are alike.
#[derive(Clone, Debug, Default)]
pub struct Kernel {
    pub sizes: Vec<Var>,
    pub buffers: Vec<Buffer>,
    pub stages: Vec<Stage>,
}

impl Kernel {
    pub fn buffer(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.0]
    }

    pub fn add_buffer(&mut self, buffer: Buffer) -> BufferId {
        self.buffers.push(buffer);
        BufferId(self.buffers.len() - 1)
    }

    pub fn load(&self, id: BufferId, index: &[Index]) -> Expr {
        Expr::load(id, self.buffer(id).dtype, index.to_vec())
    }

    /// Adds a row-major buffer and the pure stage that defines it.
    pub fn define(
        &mut self,
        name: &str,
        role: Role,
        shape: &[Index],
        value: impl FnOnce(&Self, &[Index]) -> Expr,
    ) -> BufferId {
        let stage = Stage::pure(BufferId(self.buffers.len()), shape, |index| value(self, index));
        let buffer = self.add_buffer(Buffer::new(name, stage.value.dtype(), shape.to_vec(), role));
        self.stages.push(stage);
        buffer
    }

    /// The kernel for one value of a size, which it still takes.
    pub fn specialised(&self, size: &Var, value: i64) -> Self {
        self.with_sizes(&[(size.clone(), value.into())])
    }

    /// The kernel with these values in the place of some sizes, which it still takes.
    pub fn with_sizes(&self, values: &[(Var, Index)]) -> Self {
        let fixed = || Substitution::of(values.to_vec()).keeping_names();
        let buffer =
            |buffer: &Buffer| Buffer { shape: fixed().indices(&buffer.shape), ..buffer.clone() };
        Self {
            sizes: self.sizes.clone(),
            buffers: self.buffers.iter().map(buffer).collect(),
            stages: self.stages.iter().map(|stage| stage.substituted(fixed())).collect(),
        }
    }

    /// Whether the kernel can stop a run with [`crate::plan::IMPRECISE`].
    pub fn watches_precision(&self) -> bool {
        self.stages.iter().any(|stage| stage.value.can_be_imprecise())
    }

    /// A stage is called after its buffer, and an update `buffer.1`, `buffer.2` and so on.
    pub fn stage_name(&self, position: usize) -> String {
        let buffer = self.stages[position].buffer;
        let name = &self.buffer(buffer).name;
        match self.stages[..position].iter().filter(|stage| stage.buffer == buffer).count() {
            0 => name.clone(),
            update => format!("{name}.{update}"),
        }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.sizes.is_empty() {
            let declare = |size: &Var| match Index::from(size) {
                index if index.is_non_negative() => format!("{size} ~ {}", index.estimate()),
                _ => format!("{size} signed"),
            };
            writeln!(f, "sizes {}", self.sizes.iter().map(declare).format(", "))?;
        }
        for Buffer { name, dtype, shape, order, role } in &self.buffers {
            write!(f, "{} {name}: {dtype}{shape:?}", format!("{role:?}").to_lowercase())?;
            if !order.is_sorted() {
                write!(f, " order {order:?}")?;
            }
            writeln!(f)?;
        }
        let name = |id| self.buffer(id).name.clone();
        self.stages.iter().try_for_each(|stage| writeln!(f, "{}", stage.text(&name)))
    }
}
