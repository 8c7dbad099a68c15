//! Assignments outside blocks: the definition of a new function, and stores to a known buffer.

use super::array::{indices, position};
use super::coverage::writes_once;
use super::forced::Part;
use super::operators::infix;
use super::shapes::close_axes;
use super::value::{Data, Value};
use super::{Elaborator, Open};
use crate::diagnostic::{At, Result, Span};
use crate::syntax::{Assignment, Form, Name, Term};
use itertools::Itertools;
use rustc_hash::FxHashSet;
use std::iter;
use std::sync::Arc;
use tensor_ir::{Binary, Buffer, BufferId, DType, Expr, Index, Kind, Role, Stage, Var};

/// An axis, and its extent unless that is to be inferred.
type Axes = Vec<(Name, Option<Index>)>;

impl Elaborator<'_> {
    pub(super) fn assign(&mut self, assignment: &Assignment, span: Span) -> Result {
        let target = &assignment.target;
        let (array, index) = match &target.0.form {
            Form::Subscript(array, index) => (array, &index[..]),
            _ => (target, &[][..]),
        };
        let stray = || fault!("expected a name and indices; views are assigned to in a `block`");
        let name = array.as_name().ok_or_else(stray).at(target.0.span)?;
        let text = self.spell(name)?;
        let axes = self.axes_of(assignment, index)?;
        match self.names.get(&text) {
            None => self.define(name, index, &axes, assignment, span),
            Some(Value::Array(array)) if let Some(id) = array.buffer => {
                let is_marked = assignment.is_output && self.functions[id.0].is_written;
                ensure!(!is_marked, "`{text}` is already defined; an update has no `output`");
                self.store(id, index, axes, assignment, span)
            }
            Some(other) => Err(fault!("`{text}` is {}, not a buffer", other.describe())),
        }
    }

    /// The loops of an assignment, outermost first: those of `for`, and the new names in `index`.
    fn axes_of(&mut self, assignment: &Assignment, index: &[Term]) -> Result<Axes> {
        let listed = self.extents(&assignment.axes)?;
        let position = |name: &Name| listed.iter().position(|(axis, _)| axis.text == name.text);
        let is_position =
            |name: &Name| assignment.lookups.iter().any(|it| it.name.text == name.text);
        let is_new = |name: &Name| self.find(&name.text).is_none() && !is_position(name);
        let is_axis = |name: &&Name| position(name).is_some() || is_new(name);
        let names = plain_names(index).into_iter().filter(is_axis).unique_by(|name| &name.text);
        let names = names.collect_vec();
        if names.iter().all(|name| position(name).is_some()) {
            return Ok(listed);
        }
        let axis =
            |&name: &&Name| position(name).map_or((name.clone(), None), |n| listed[n].clone());
        let others = listed.iter().filter(|(axis, _)| names.iter().all(|n| n.text != axis.text));
        Ok(names.iter().map(axis).chain(others.cloned()).collect())
    }

    fn define(
        &mut self,
        name: &Name,
        index: &[Term],
        axes: &Axes,
        assignment: &Assignment,
        span: Span,
    ) -> Result {
        let text = self.fresh(name)?;
        let Assignment { is_output, operator, lookups, conditions, .. } = assignment;
        let axis_at = |term: &Term| {
            let name = term.as_name().filter(|name| name.level.is_none())?;
            axes.iter().position(|(axis, _)| axis.text == name.text)
        };
        let order = index.iter().map(axis_at).collect::<Option<Vec<_>>>();
        let is_plain = operator.is_none() && lookups.is_empty() && conditions.is_empty();
        let Some(order) = order.filter(|order| is_plain && order.iter().all_unique()) else {
            return Err(fault!(
                "`{text}` is not defined yet. Its first definition has a new variable for each \
                 index, unless a line such as `internal {text}: int32[256]` declares it"
            ));
        };
        if let Some(((extra, _), _)) = axes.iter().zip(0..).find(|(_, n)| !order.contains(n)) {
            let name = &extra.text;
            let fault =
                fault!("`{name}` is no index of `{text}`; to add over it, use `sum({name}: …)`");
            return Err(fault.at(extra.span));
        }
        let (vars, Data { expr: value, stored }) = self.scoped(|this| {
            let vars = this.open_axes(axes)?;
            Ok((vars, this.evaluate(&assignment.value)?.data().at(assignment.value.0.span)?))
        })?;
        let axes = order.into_iter().map(|n| vars[n].clone()).collect_vec();
        let open = axes.iter().map(|axis| {
            let limits = || self.limits_of(axis, &[&value], None);
            axis.end().is_none().then(|| Open { axis: axis.clone(), limits: limits() })
        });
        let open = open.collect();
        let shape = axes.iter().map(|axis| axis.end().cloned().unwrap_or_default()).collect();
        let role = self.role_of(&text, *is_output);
        let buffer = self.add_function(Buffer::new(&text, stored, shape, role), open, span);
        let (store, lookups, when) = (indices(&axes), Vec::new(), Vec::new());
        self.add_stage(
            Stage { lookups, when, ..Stage::new(buffer, axes, store, value) },
            span,
            Part::Outside,
        )?;
        if role == Role::Output {
            self.settle(buffer)?;
        }
        self.publish(buffer);
        Ok(())
    }

    /// A store to a declared buffer, or an update.
    fn store(
        &mut self,
        id: BufferId,
        index: &[Term],
        mut axes: Axes,
        assignment: &Assignment,
        span: Span,
    ) -> Result {
        let buffer = self.writable(id)?;
        let (name, rank, given) = (&buffer.name, buffer.shape.len(), index.len());
        ensure!(rank == given, "`{name}` takes {rank} indices, not {given}");
        for (term, size) in iter::zip(index, &buffer.shape) {
            let is_whole = |axis: &Name| term.as_name().is_some_and(|name| name.text == axis.text);
            let whole = axes.iter_mut().filter(|(axis, _)| is_whole(axis));
            whole.for_each(|(_, extent)| *extent = extent.take().or_else(|| Some(size.clone())));
        }
        let (mut stage, value) = self.scoped(|this| {
            let stage = this.place(id, index, &axes, assignment)?;
            Ok((stage, this.evaluate(&assignment.value)?))
        })?;
        stage.value = value.data().at(assignment.value.0.span)?.expr;
        let exprs = stage.exprs().collect_vec();
        let closed = |axis| self.closed(axis, &exprs, Some((id, &stage.store)));
        let closed: Vec<_> = stage.axes.iter().map(closed).try_collect()?;
        stage.value = combined(&buffer, &stage, assignment.operator.as_deref(), &value)?;
        let stage = close_axes(&stage, closed.into_iter().map(|axis| (axis, 0.into())).collect())?;
        self.add_stage(ordered(summed(stage)), span, Part::Outside)
    }

    /// The buffer of a function that may be stored to, whose shape is settled from now on.
    pub(super) fn writable(&mut self, id: BufferId) -> Result<Buffer> {
        self.settle(id)?;
        let buffer = &self.functions[id.0].buffer;
        let is_given = matches!(buffer.role, Role::Input | Role::Constant);
        ensure!(!is_given, "`{}` is an input, which a kernel only borrows", buffer.name);
        Ok(buffer.clone())
    }

    /// Brings an assignment's variables into scope, and gives all of its stage but the value.
    fn place(
        &mut self,
        buffer: BufferId,
        index: &[Term],
        axes: &Axes,
        assignment: &Assignment,
    ) -> Result<Stage> {
        let axes = self.open_axes(axes)?;
        let mut when = Vec::new();
        for term in &assignment.conditions {
            let Value::Condition(condition) = self.evaluate(term)? else {
                let fault = fault!("this `if` can compare only indices; for data, use `select`");
                return Err(fault.at(term.0.span));
            };
            when.extend(condition.conjuncts());
        }
        let lookups = assignment.lookups.iter().map(|lookup| self.look_up(lookup));
        let mut lookups: Vec<_> = lookups.try_collect()?;
        let mut store = Vec::new();
        for (dim, term) in index.iter().enumerate() {
            store.push(match self.evaluate(term)? {
                Value::Index(index) => index,
                data => {
                    let size = &self.functions[buffer.0].buffer.shape[dim];
                    let var = Var::below(&format!("_at{dim}"), size);
                    lookups.push((var.clone(), position(&data).at(term.0.span)?));
                    Index::from(&var)
                }
            });
        }
        Ok(Stage { lookups, when, ..Stage::new(buffer, axes, store, Expr::index(0)) })
    }
}

/// The names without a level in `terms`, from left to right, but for those that a term binds.
fn plain_names(terms: &[Term]) -> Vec<&Name> {
    let mut seen = FxHashSet::default();
    let (mut names, mut pending) = (Vec::new(), terms.iter().rev().collect_vec());
    while let Some(term) = pending.pop() {
        match &term.0.form {
            _ if !seen.insert(Arc::as_ptr(&term.0)) => {}
            Form::Name(name) => names.extend(name.level.is_none().then_some(name)),
            Form::Subscript(_, index) => pending.extend(index.iter().rev()),
            Form::Let(..) | Form::With(..) | Form::Reduce(..) => {}
            form => pending.extend(form.parts().into_iter().rev()),
        }
    }
    names
}

/// What `buffer[store] operator= value` stores.
fn combined(buffer: &Buffer, stage: &Stage, operator: Option<&str>, value: &Value) -> Result<Expr> {
    let stored = buffer.dtype;
    let old = Data { expr: Expr::load(stage.buffer, stored, stage.store.clone()), stored };
    let value = match operator {
        Some(operator) => infix(operator, &Value::Data(old), value)?,
        None => value.clone(),
    };
    // A store narrows by itself. But an internal stage may be inlined, and so never be stored.
    let narrows = buffer.role == Role::Output && stored.bits() >= 8;
    match value {
        Value::Data(data) if narrows && data.expr.dtype() == stored.register() => Ok(data.expr),
        value => value.stored_as(stored),
    }
}

/// `f[i] = f[i] + term for i, k` as a reduction over `k`, which a schedule is free to reorder.
fn summed(stage: Stage) -> Stage {
    let Kind::Binary(Binary::Add, old, term) = stage.value.kind() else { return stage };
    let is_placed = |axis: &&Var| stage.store.iter().chain(&stage.when).any(|i| i.mentions(axis));
    let (axes, extra): (Vec<_>, Vec<_>) = stage.axes.iter().partition(is_placed);
    let accumulates = old.as_load() == Some((stage.buffer, &stage.store[..]));
    let is_plain = stage.lookups.is_empty() && stage.when.is_empty() && !stage.reduces();
    if !accumulates || !is_plain || term.reads(stage.buffer) || term.dtype() == DType::Bool {
        return stage;
    }
    let total = Expr::reduce_over(Binary::Add, extra.into_iter().cloned().collect(), term.clone());
    Stage { value: old + total, axes: axes.into_iter().cloned().collect(), ..stage.clone() }
}

/// A stage that may write an element twice must run in order, as one with a lookup does.
fn ordered(mut stage: Stage) -> Stage {
    if !stage.is_ordered() && !writes_once(&stage) {
        stage.lookups.push((Var::below("_in_order", 1), Expr::index(0)));
    }
    stage
}
