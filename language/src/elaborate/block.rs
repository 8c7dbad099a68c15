//! Explicit SIMD, as ordinary stages.
//!
//! Each assignment to a variable is a new pure stage, with the block's axes in front of its own.
//! A write to a buffer takes a copy of the stages that it needs, which it computes in registers.

use super::Elaborator;
use super::array::{Array, elementwise, indices, replacing};
use super::coverage::writes_once;
use super::forced::Part;
use super::inverse::Inverse;
use super::operators::apply;
use super::value::{Data, Value};
use super::views::fixed_shape;
use crate::diagnostic::{At, Result, Span};
use crate::syntax::{Assignment, Axis, Declaration, Form, Statement, Term};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use std::iter;
use tensor_ir::{Buffer, BufferId, DType, Expr, Index, Role, Stage, Var};

/// The loops over a variable's own axes, of which a vector has only the last.
const LANE_LOOPS: [&str; 2] = ["_row", "_lane"];

pub struct Block {
    axes: Vec<Var>,
    /// Every value that a variable has had.
    values: Vec<(Stage, Span)>,
    /// The variable whose present value each of those is.
    variables: FxHashMap<BufferId, String>,
    written: Vec<BufferId>,
    /// The names that outlast a `for`, but not the block.
    pub levelled: Vec<String>,
    span: Span,
}

fn lane_axes(shape: &[Index]) -> Vec<Var> {
    let names = &LANE_LOOPS[LANE_LOOPS.len() - shape.len()..];
    iter::zip(names, shape).map(|(name, size)| Var::below(name, size)).collect()
}

/// The element of `value` that goes to `at` in an array of this shape. A scalar goes everywhere.
fn spread(value: &Value, shape: &[Index], at: &[Index]) -> Result<Value> {
    let Value::Array(array) = value else { return Ok(value.clone()) };
    ensure!(array.shape()? == shape, "{} does not fit the shape {shape:?}", array.describe());
    Ok(Value::Data(array.get(at)))
}

impl Elaborator<'_> {
    pub(super) fn block(&mut self, axes: &[Axis], body: &[Statement], span: Span) -> Result {
        ensure!(!axes.is_empty(), "a block needs an axis");
        let axes = self.extents(axes)?;
        if let Some((axis, _)) = axes.iter().find(|(_, extent)| extent.is_none()) {
            let fault = fault!("say how many blocks there are: `{} < COUNT`", axis.text);
            return Err(fault.at(axis.span));
        }

        self.scoped(|this| {
            let (values, variables, written, levelled) = Default::default();
            let axes = this.open_axes(&axes)?;
            this.block = Some(Block { axes, values, variables, written, levelled, span });
            this.enclosed(|this| this.run(body))
        })?;
        let block = self.block.take().expect("the block was opened");
        block
            .levelled
            .iter()
            .chain(block.variables.values())
            .for_each(|name| drop(self.names.remove(name)));
        ensure!(!block.written.is_empty(), "the block writes to no buffer");
        Ok(())
    }

    fn open_block(&mut self) -> Result<&mut Block> {
        self.block.as_mut().ok_or_else(|| fault!("a vector or a matrix lives inside a `block`"))
    }

    pub(super) fn variable(
        &mut self,
        declared: &Declaration,
        value: Option<&Term>,
        span: Span,
    ) -> Result {
        self.open_block()?;
        let name = self.spell(&declared.name)?;
        let shape = fixed_shape(&self.evaluate_all(&declared.shape)?)?;
        let value = value.map_or(Ok(0.into()), |term| self.evaluate(term))?;
        let stored = declared.dtype;
        let element = |at: &[Index]| spread(&value, &shape, at)?.stored_as(stored);
        let (id, array) = self.keep(&name, stored, &shape, span, element)?;
        self.open_block()?.variables.insert(id, name);
        self.bind(&declared.name, array)
    }

    /// In a block, `value` as a stage of its own, so that it is computed once. Elsewhere itself.
    pub(super) fn held(&mut self, name: &str, value: Value) -> Result<Value> {
        let Some(Block { span, .. }) = self.block else { return Ok(value) };
        let (stored, shape) = match &value {
            Value::Array(array) => (array.element.stored, array.shape()?),
            scalar => (scalar.data()?.stored, Vec::new()),
        };
        let element = |at: &[Index]| spread(&value, &shape, at)?.stored_as(stored);
        Ok(self.keep(name, stored, &shape, span, element)?.1)
    }

    /// Adds a value of a variable, and gives the array that reads it.
    fn keep(
        &mut self,
        name: &str,
        stored: DType,
        shape: &[Index],
        span: Span,
        element: impl FnOnce(&[Index]) -> Result<Expr>,
    ) -> Result<(BufferId, Value)> {
        let (outer, lanes) = (self.open_block()?.axes.clone(), lane_axes(shape));
        let value = element(&indices(&lanes))?;
        self.budget.admit(&value)?;
        let axes = [outer, lanes.clone()].concat();
        let nodes = value.nodes();
        let is_bound = |var: &Var| {
            self.is_size(var)
                || axes.contains(var)
                || nodes.iter().any(|it| it.binders().contains(var))
        };
        ensure!(
            !nodes.iter().flat_map(|it| it.indices()).any(|i| i.any_var(&mut |var| !is_bound(var))),
            "this depends on the axis of a reduction around it; use a `for` statement"
        );
        let shape = axes.iter().map(|axis| axis.extent().clone()).collect_vec();
        let open = shape.iter().map(|_| None).collect();
        let buffer =
            self.add_function(Buffer::new(name, stored, shape, Role::Internal), open, span);
        let store = indices(&axes);
        let element = Data { expr: Expr::load(buffer, stored, store.clone()), stored };
        let stage = Stage::new(buffer, axes, store, value);
        self.open_block()?.values.push((stage, span));
        Ok((buffer, Array { axes: lanes, element, buffer: None, edge: None }.into()))
    }

    /// An assignment in a block: to a variable or a buffer, or to a view or an element of either.
    pub(super) fn assign_lanes(&mut self, assignment: &Assignment, span: Span) -> Result {
        let Assignment { is_output, target, operator, value, axes, lookups, conditions } =
            assignment;
        let is_plain = !is_output && axes.is_empty() && lookups.is_empty() && conditions.is_empty();
        ensure!(is_plain, "an assignment in a block has no `output`, `for`, `with` or `if`");
        let (view, mut value) = (self.place_named(target)?, self.evaluate(value)?);
        if let Some(operator) = operator {
            value = elementwise(&[view.clone(), value], |pair| apply(operator, pair))?;
        }
        let view = match view {
            Value::Array(array) => (*array).clone(),
            scalar => Array::tabulate(&[], |_| scalar.data())?,
        };
        let unwritable = || {
            fault!("only a variable, a buffer, or a strided view of one can be assigned to")
                .at(target.0.span)
        };
        let (id, index) = view.element.expr.as_load().ok_or_else(unwritable)?;
        let shape = view.shape()?;
        if !shape.is_empty() {
            fixed_shape(&shape.iter().cloned().map(Value::Index).collect_vec())?;
        }
        let block = self.open_block()?;
        let Some(name) = block.variables.remove(&id) else {
            if block.values.iter().any(|(value, _)| value.buffer == id) {
                return Err(unwritable());
            }
            return self.write(id, &view, &value, span);
        };
        let (outer, own) = index.split_at(block.axes.len());
        let Buffer { dtype, shape: whole, .. } = self.functions[id.0].buffer.clone();
        let whole = &whole[whole.len() - own.len()..];
        let inverse = Inverse::new(&view.axes, own, whole).ok_or_else(unwritable)?;

        spread(&value, &shape, &indices(&view.axes))?;
        let value = if inverse.is_whole() { value } else { self.held(&name, value)? };
        let (id, array) = self.keep(&name, dtype, whole, span, |at| {
            let old = Expr::load(id, dtype, [outer, at].concat());
            inverse.merge(at, old, |at| spread(&value, &shape, at)?.stored_as(dtype))
        })?;
        self.open_block()?.variables.insert(id, name.clone());
        self.names.insert(name, array);
        Ok(())
    }

    fn place_named(&mut self, target: &Term) -> Result<Value> {
        if let Form::Name(name) = &target.0.form {
            let name = self.spell(name)?;
            let hint = || fault!("`{name}` is not defined; declare it with `vector` or `matrix`");
            self.find(&name).ok_or_else(hint).at(target.0.span)?;
        }
        self.evaluate(target)
    }

    /// Stores `value` through a view of a buffer. What falls outside the buffer is dropped.
    fn write(&mut self, id: BufferId, view: &Array, value: &Value, span: Span) -> Result {
        let Buffer { name, dtype, shape: whole, .. } = self.writable(id)?;
        let (outer, shape) = (self.open_block()?.axes.clone(), view.shape()?);
        let lanes = lane_axes(&shape);
        let store = view.get(&indices(&lanes)).expr.indices().to_vec();
        let sides = iter::zip(&store, &whole).flat_map(|(i, size)| [i.clone(), size - i - 1]);
        let when = sides.filter(|side| !side.is_non_negative()).collect();
        let value = spread(value, &shape, &indices(&lanes))?.stored_as(dtype)?;
        let axes = [&outer[..], &lanes].concat();
        let mut stage = Stage { when, ..Stage::new(id, axes, store, value) };
        ensure!(writes_once(&stage), "two blocks, or two lanes, may write one element of `{name}`");
        self.open_block()?.written.push(id);
        let numbers = self.copy_values(&stage)?;
        stage.renumber(|id| numbers.get(&id).copied().unwrap_or(id));
        self.add_stage(stage.substituted(replacing([])), span, Part::Write(outer.len()))
    }

    /// Adds the stages that `write` needs, as new functions, and gives the ids of those.
    fn copy_values(&mut self, write: &Stage) -> Result<FxHashMap<BufferId, BufferId>> {
        let block = self.open_block()?;
        let mut reads: FxHashSet<_> = write.loads().map(|(id, _)| id).collect();
        let mut needed = Vec::new();
        for (stage, span) in block.values.iter().rev() {
            if reads.contains(&stage.buffer) {
                reads.extend(stage.loads().map(|(id, _)| id));
                needed.push((stage.substituted(replacing([])), *span));
            }
        }
        if let Some(id) = block.written.iter().copied().find(|id| reads.contains(id)) {
            let name = &self.functions[id.0].buffer.name;
            return Err(fault!("a block cannot read `{name}`, which it writes"));
        }
        let mut numbers = FxHashMap::default();
        for (mut stage, span) in needed.into_iter().rev() {
            let original = &self.functions[stage.buffer.0].buffer;
            let name = format!("_{}_{}", original.name, self.drafts.len());
            let buffer = Buffer { name, ..original.clone() };
            let open = buffer.shape.iter().map(|_| None).collect();
            numbers.insert(stage.buffer, self.add_function(buffer, open, span));
            stage.renumber(|id| numbers.get(&id).copied().unwrap_or(id));
            self.add_stage(stage, span, Part::Value).at(span)?;
        }
        Ok(numbers)
    }
}
