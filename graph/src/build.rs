//! Building a graph. The caller checks shapes: every load must be in range, provably or because of
//! a guard, a lookup or an earlier [`Graph::require`].

use crate::graph::{Form, Graph, Node, Op};
use std::sync::Arc;
use tensor_ir::plan::{Call, Check};
use tensor_ir::{BufferId, DType, Expr, Index, Scalar, Stage, Substitution, Tensor, Var};

/// A node's result. Two of one graph are equal if they are the same node's.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub(crate) id: BufferId,
    dtype: DType,
    shape: Arc<[Index]>,
    uniform: Option<Scalar>,
}

impl Value {
    /// Tells this value from the others of its graph.
    pub fn id(&self) -> BufferId {
        self.id
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[Index] {
        &self.shape
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn elements(&self) -> Index {
        self.shape.iter().product()
    }

    /// The value of every element, if that is one known constant.
    pub fn uniform(&self) -> Option<Scalar> {
        self.uniform
    }

    /// One element, in its register type.
    pub fn at(&self, index: &[Index]) -> Expr {
        debug_assert_eq!(index.len(), self.rank());
        self.uniform.map_or_else(|| Expr::load(self.id, self.dtype, index.to_vec()), Expr::from)
    }

    /// The element that broadcasting puts at `index`: leading axes and those of size one are ignored.
    pub fn broadcast_at(&self, index: &[Index]) -> Expr {
        let own = index[index.len() - self.rank()..].iter().zip(self.shape());
        let index = own.map(|(i, size)| if *size == 1 { 0.into() } else { i.clone() });
        self.at(&index.collect::<Vec<_>>())
    }
}

/// A node that holds the values of a float expression.
pub(crate) struct Table {
    pub id: BufferId,
    /// Loads the value, in terms of the expression's own axes.
    pub at: Expr,
}

impl Table {
    pub fn new(graph: &mut Graph, axes: &[Var], expr: &Expr) -> Self {
        let value = graph.tabulate(DType::F32, axes, expr);
        Self { id: value.id, at: value.at(&axes.iter().map(Index::from).collect::<Vec<_>>()) }
    }
}

/// One assignment of [`Graph::scatter`] in the making.
pub struct Scatter {
    /// The tensor as earlier assignments left it.
    pub result: Value,
    lookups: Vec<(Var, Expr)>,
    when: Vec<Index>,
}

impl Scatter {
    /// Uses an integer from data as an index, as [`Expr::lookup`] does.
    pub fn position(&mut self, position: &Expr, extent: &Index) -> Index {
        let var = Var::below("x", extent);
        self.lookups.push((var.clone(), position.cast(DType::I64)));
        Index::from(&var)
    }

    /// Skips the assignment unless `condition`, which may not use a position, is non-negative.
    pub fn only_if(&mut self, condition: Index) {
        self.when.push(condition);
    }
}

impl Graph {
    /// Sets what the nodes added from now on are called in profiles and errors.
    pub fn set_label(&mut self, label: &str) {
        self.label = label.into();
    }

    pub(crate) fn value(&self, id: BufferId) -> Value {
        let node = &self[id];
        let uniform = match &node.op {
            Op::Constant(tensor) if tensor.scalars().len() == 1 => tensor.scalars().next(),
            _ => node.pure_stage().and_then(|stage| stage.value.as_constant()),
        };
        Value { id, dtype: node.result.dtype, shape: node.result.shape[..].into(), uniform }
    }

    pub(crate) fn push(&mut self, dtype: DType, shape: &[Index], op: Op) -> Value {
        let id = self.add(Node::new(&self.label, dtype, shape, op));
        self.fold(id);
        self.value(id)
    }

    /// The node that is about to be added, for a stage that reads its own results.
    fn next_value(&self, dtype: DType, shape: &[Index]) -> Value {
        Value { id: self.next_id(), dtype, shape: shape.into(), uniform: None }
    }

    /// Declares a size that is bound by being a whole dimension of an input.
    pub fn bind(&mut self, size: &Var) {
        self.binds.push(size.clone());
    }

    pub fn input(&mut self, name: &str, dtype: DType, shape: &[Index]) -> Value {
        let value = self.push(dtype, shape, Op::Input);
        self[value.id].result.name = name.into();
        self.inputs.push(value.id);
        value
    }

    pub fn output(&mut self, name: &str, value: &Value) {
        self.outputs.push((name.into(), value.id));
    }

    pub fn constant(&mut self, tensor: Tensor) -> Value {
        let shape: Vec<_> = tensor.shape().iter().map(|&size| Index::from(size as i64)).collect();
        self.push(tensor.dtype(), &shape, Op::Constant(tensor))
    }

    /// A small integer tensor with these elements, in row-major order.
    pub fn sizes(&mut self, dtype: DType, shape: &[Index], elements: Vec<Index>) -> Value {
        let op = Op::sizes(self.next_id(), dtype, shape, elements);
        self.push(dtype, shape, op)
    }

    /// The tensor whose element at each index is `element`, cast to `dtype`.
    ///
    /// The expression may hold one reduction, under no guard or lookup, whose extents depend only
    /// on sizes. Write many small nodes rather than one large one: fusion puts them together.
    pub fn compute(
        &mut self,
        dtype: DType,
        shape: &[Index],
        element: impl FnOnce(&[Index]) -> Expr,
    ) -> Value {
        self.scan(dtype, shape, |_, index| element(index))
    }

    /// As [`Self::compute`], for a node of another form whose elements need no cast.
    pub(crate) fn compute_as(
        &mut self,
        form: Form,
        dtype: DType,
        shape: &[Index],
        element: impl FnOnce(&[Index]) -> Expr,
    ) -> Value {
        let stage = Stage::pure(self.next_id(), shape, element);
        self.push(dtype, shape, Op::Compute(vec![stage], form))
    }

    /// The values of `expr`, with a dimension for each of `axes`.
    pub(crate) fn tabulate(&mut self, dtype: DType, axes: &[Var], expr: &Expr) -> Value {
        let shape: Vec<_> = axes.iter().map(|axis| axis.extent().clone()).collect();
        self.compute(dtype, &shape, |at| {
            Substitution::of(axes.iter().cloned().zip(at.iter().cloned())).apply(expr)
        })
    }

    /// As [`Self::compute`], in row-major order: `element` may read earlier elements of the result.
    pub fn scan(
        &mut self,
        dtype: DType,
        shape: &[Index],
        element: impl FnOnce(&Value, &[Index]) -> Expr,
    ) -> Value {
        let result = self.next_value(dtype, shape);
        let stage =
            Stage::pure(result.id, shape, |index| stored(element(&result, index), dtype, self));
        self.push(dtype, shape, Op::Compute(vec![stage], Form::General))
    }

    /// A copy of `base`, with one assignment for each index into `extents`, in row-major order.
    /// `assign` gives the place and the value. Without a position, no place may be given twice.
    pub fn scatter(
        &mut self,
        base: &Value,
        extents: &[Index],
        assign: impl FnOnce(&mut Scatter, &[Index]) -> (Vec<Index>, Expr),
    ) -> Value {
        let result = self.next_value(base.dtype, base.shape());
        let buffer = result.id;
        let mut scatter = Scatter { result, lookups: Vec::new(), when: Vec::new() };
        let (axes, index) = Expr::axes("i", extents);
        let (store, value) = assign(&mut scatter, &index);
        let (Scatter { lookups, when, .. }, value) = (scatter, stored(value, base.dtype, self));
        let copy = Stage::pure(buffer, base.shape(), |index| base.at(index));
        let stages = vec![copy, Stage { lookups, when, ..Stage::new(buffer, axes, store, value) }];
        self.push(base.dtype, base.shape(), Op::Compute(stages, Form::General))
    }

    /// The same elements in the same order. `shape` must have as many.
    pub fn reshape(&mut self, value: &Value, shape: &[Index]) -> Value {
        if shape == value.shape() {
            return value.clone();
        }
        self.push(value.dtype, shape, Op::reshape(self.next_id(), value, shape))
    }

    /// The tensor that `value` is a reshape of, if it is one.
    pub fn reshaped_from(&self, value: &Value) -> Option<Value> {
        let is_reshape = matches!(self[value.id].op, Op::Compute(_, Form::Reshape));
        self.operands(value.id).next().filter(|_| is_reshape).map(|id| self.value(id))
    }

    /// Axis `n` of the result is axis `axes[n]` of `value`.
    pub fn transpose(&mut self, value: &Value, axes: &[usize]) -> Value {
        let shape: Vec<_> = axes.iter().map(|&axis| value.shape[axis].clone()).collect();
        self.push(value.dtype, &shape, Op::transpose(self.next_id(), value, axes))
    }

    /// Makes the run fail with `message` and the values of `shown` unless `holds` is non-negative.
    pub fn require(&mut self, holds: Index, message: &str, shown: &[Index]) {
        if !holds.is_non_negative() {
            let message = format!("{message}, in {}", self.label);
            let check = Check { holds, message, shown: shown.to_vec() };
            self.push(DType::Bool, &[], Op::Check(check));
        }
    }

    /// The elements of an integer tensor of fixed shape, as indices. Those that are not
    /// [known](Self::known) are variables that are bound when the model runs.
    pub fn read(&mut self, value: &Value) -> Option<Vec<Index>> {
        if let Some(known) = self.known(value) {
            return Some(known);
        }
        // A tensor is read only once, so that sizes from the same data are provably equal.
        let earlier = self.users(value.id).find_map(|user| match &self[user].op {
            Op::Read { binds, .. } => Some(binds.clone()),
            _ => None,
        });
        let count = value.elements().as_constant()?;
        let binds = earlier.unwrap_or_else(|| {
            let name = |n| Var::signed(&format!("read{}_{n}", value.id.0));
            let binds: Vec<_> = (0..count).map(name).collect();
            self.push(DType::Bool, &[], Op::Read { tensor: value.id, binds: binds.clone() });
            binds
        });
        let element =
            |(n, var)| self.known_element(value.id, n).unwrap_or_else(|| Index::from(var));
        Some((0..).zip(&binds).map(element).collect())
    }

    /// A new size that is bound to an `int64` scalar, which must not be negative.
    pub fn read_size(&mut self, value: &Value, typical: i64) -> Index {
        let size = Var::size(&format!("size{}", value.id.0), typical);
        self.push(DType::Bool, &[], Op::Read { tensor: value.id, binds: vec![size.clone()] });
        Index::from(&size)
    }

    /// Control flow or a host step. Each of `binds` is a whole dimension of one of the `results`.
    pub fn call(
        &mut self,
        call: Call<Self>,
        inputs: &[Value],
        results: &[(DType, Vec<Index>)],
        binds: Vec<Var>,
    ) -> Vec<Value> {
        let inputs = inputs.iter().map(|input| input.id).collect();
        let op = Op::Call { call, inputs, results: results.len(), binds };
        let call = self.push(DType::Bool, &[], op).id;
        results.iter().map(|(dtype, shape)| self.push(*dtype, shape, Op::Result { call })).collect()
    }
}

/// `element` as a value of `dtype`. An element of another such tensor already is one.
fn stored(element: Expr, dtype: DType, graph: &Graph) -> Expr {
    fn is_exact(expr: &Expr, dtype: DType, graph: &Graph) -> bool {
        use tensor_ir::Kind;
        match expr.kind() {
            Kind::Load(id, _) => *id == graph.next_id() || graph[*id].result.dtype == dtype,
            Kind::Const(value) => value.cast(dtype) == *value,
            Kind::Lookup { body, .. } => is_exact(body, dtype, graph),
            Kind::Guard { then, otherwise, .. } => {
                is_exact(then, dtype, graph) && is_exact(otherwise, dtype, graph)
            }
            _ => false,
        }
    }
    if is_exact(&element, dtype, graph) { element } else { element.cast(dtype) }
}

impl Op {
    pub(crate) fn reshape(id: BufferId, value: &Value, shape: &[Index]) -> Self {
        let element = |index: &[Index]| value.at(&reshaped_index(index, shape, value.shape()));
        Self::Compute(vec![Stage::pure(id, shape, element)], Form::Reshape)
    }

    pub(crate) fn transpose(id: BufferId, value: &Value, axes: &[usize]) -> Self {
        let shape: Vec<_> = axes.iter().map(|&axis| value.shape[axis].clone()).collect();
        let stage = Stage::pure(id, &shape, |index| {
            let mut source = index.to_vec();
            axes.iter().zip(index).for_each(|(&axis, i)| source[axis] = i.clone());
            value.at(&source)
        });
        Self::Compute(vec![stage], Form::Transpose(axes.to_vec()))
    }

    pub(crate) fn sizes(id: BufferId, dtype: DType, shape: &[Index], elements: Vec<Index>) -> Self {
        let stage = Stage::pure(id, shape, |index| {
            let position = Index::flatten(index, shape);
            let mut choices = (0..elements.len() as i64).rev().zip(elements.iter().rev());
            let last = Expr::index(choices.next().map_or(0.into(), |(_, last)| last.clone()));
            let choose =
                |rest, (n, element)| Expr::guard([-&position + n], Expr::index(element), rest);
            choices.fold(last, choose).cast(dtype)
        });
        Self::Compute(vec![stage], Form::Sizes(elements))
    }
}

/// Where the element at `index` into `shape` lies in `source`. Axes that the two shapes share at
/// either end are kept as they are, which spares the simplifier a division by each.
fn reshaped_index(index: &[Index], shape: &[Index], source: &[Index]) -> Vec<Index> {
    let front = shape.iter().zip(source).take_while(|(a, b)| a == b).count();
    let tails = shape[front..].iter().rev().zip(source[front..].iter().rev());
    let back = tails.take_while(|(a, b)| a == b).count();
    let middle = front..shape.len() - back;
    let flat = Index::flatten(&index[middle.clone()], &shape[middle.clone()]);
    [&index[..front], &flat.unflatten(&source[front..source.len() - back]), &index[middle.end..]]
        .concat()
}
