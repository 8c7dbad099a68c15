//! The graph under construction, with the steps that many operators share.

use crate::error::{Error, Fault, Result, ensure, unsupported};
use crate::ops::Origin;
use crate::sizes::{MAX_RANK, replaced};
use graph::{Graph, Value};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::{Deref, DerefMut};
use tensor_ir::{Binary, BufferId, DType, Expr, Index, Scalar, Tensor, Var};

/// The most elements of an input for whose value a model is compiled, and of a list of sizes or axes.
pub const SHORT: i64 = 1024;

#[derive(Default)]
pub struct Builder {
    pub graph: Graph,
    /// The iteration numbers of the loops around the nodes that are being added.
    pub counters: Vec<Value>,
    /// The conditions that the graph already checks.
    pub required: FxHashSet<Index>,
    /// What pairs of sizes from data broadcast to.
    pub broadcasts: FxHashMap<[Index; 2], Index>,
    /// The codes behind each tensor that was dequantised.
    pub origins: FxHashMap<BufferId, Origin>,
    /// For each mask, the positions of its true elements. Finding them again would give a count
    /// that is not provably the same.
    pub true_positions: FxHashMap<Value, Value>,
    /// For floats that were cast from integers, those integers.
    pub integer_sources: FxHashMap<Value, Value>,
    /// The sizes that the shapes of the model's inputs bind. All others come from data.
    input_sizes: FxHashSet<Var>,
    /// The model's inputs that are small enough to be pinned to a value.
    pinnable: FxHashSet<String>,
    /// Those of them that are no larger than a shape, and so are unlikely to be the model's data.
    settings: FxHashSet<String>,
}

impl Deref for Builder {
    type Target = Graph;
    fn deref(&self) -> &Graph {
        &self.graph
    }
}

impl DerefMut for Builder {
    fn deref_mut(&mut self) -> &mut Graph {
        &mut self.graph
    }
}

/// The model's inputs.
impl Builder {
    pub fn finish(self) -> Graph {
        self.graph
    }

    pub fn input_size(&mut self, size: Var) -> Index {
        self.bind(&size);
        self.input_sizes.insert(size.clone());
        Index::from(&size)
    }

    pub fn model_input(&mut self, name: &str, dtype: DType, shape: &[Index]) -> Value {
        let value = self.input(name, dtype, shape);
        if value.elements().estimate() <= SHORT {
            self.pinnable.insert(name.into());
        }
        if value.elements().as_constant().is_some_and(|count| count <= MAX_RANK as i64) {
            self.settings.insert(name.into());
        }
        value
    }

    /// A builder for a branch or a body, which knows what this one does about sizes.
    pub fn nested(&self) -> Self {
        let (required, input_sizes) = (self.required.clone(), self.input_sizes.clone());
        let (graph, settings) = (self.graph.nested(), self.settings.clone());
        Self { graph, required, input_sizes, settings, ..Self::default() }
    }

    /// An input that stands for a value of `outer`. If pinning one of the model's inputs would help
    /// to make that value a constant, it goes by that input's name.
    pub fn input_from(&mut self, outer: &Self, value: &Value) -> Value {
        match outer.not_constant(value) {
            Fault::Placed(Error::NeedsValue { input }) => {
                self.pinnable.insert(input.clone());
                self.input(&input, value.dtype(), value.shape())
            }
            _ => self.input("", value.dtype(), value.shape()),
        }
    }

    /// Whether `size` stays symbolic when the shapes of the model's inputs are pinned.
    pub fn is_from_data(&self, size: &Index) -> bool {
        size.any_var(&mut |var| !self.input_sizes.contains(var))
    }
}

/// Values that decide the graph's structure.
impl Builder {
    /// A size that must be a number.
    pub fn fixed(&self, size: &Index) -> Result<i64> {
        size.as_constant().ok_or_else(|| match self.is_from_data(size) {
            true => unsupported!("the size {size} comes from data, but must be known in advance"),
            false => Error::NeedsShapes.into(),
        })
    }

    /// The contents of a value that must be a constant.
    pub fn contents(&mut self, value: &Value) -> Result<Tensor> {
        self.tensor(value).ok_or_else(|| self.not_constant(value))
    }

    /// What it would take for `value` to be a constant.
    pub fn not_constant(&self, value: &Value) -> Fault {
        let sources = self.sources(value);
        match sources.first() {
            Some(&input) if sources.iter().all(|&input| self.pinnable.contains(input)) => {
                Error::NeedsValue { input: input.into() }.into()
            }
            _ if !self.input_sizes.is_empty() && !self.is_constant(value) => {
                Error::NeedsShapes.into()
            }
            _ => unsupported!("an input that must be known in advance is computed from data"),
        }
    }

    /// A short list of integers that must be constants, such as axes.
    pub fn ints(&mut self, value: &Value) -> Result<Vec<i64>> {
        self.check_list(value)?;
        Ok(self.contents(value)?.scalars().map(|x| x.to_i128() as i64).collect())
    }

    /// A short list of integers, such as a shape, in terms of sizes that may be read at run time.
    pub fn indices(&mut self, value: &Value) -> Result<Vec<Index>> {
        self.check_list(value)?;
        self.read(value).ok_or_else(|| self.not_constant(value))
    }

    /// As [`Self::indices`], for a value with one element.
    pub fn index(&mut self, value: &Value) -> Result<Index> {
        self.single(value)?;
        Ok(self.indices(value)?.remove(0))
    }

    /// As [`Self::indices`], but asks for the values of tiny inputs rather than read them.
    pub fn pinned_indices(&mut self, value: &Value) -> Result<Vec<Index>> {
        self.check_list(value)?;
        if self.known(value).is_none()
            && let sources @ [input, ..] = &self.sources(value)[..]
            && sources.iter().all(|&input| self.settings.contains(input))
        {
            return Err(Error::NeedsValue { input: (*input).into() }.into());
        }
        self.indices(value)
    }

    /// As [`Self::pinned_indices`], for a value with one element.
    pub fn pinned_index(&mut self, value: &Value) -> Result<Index> {
        self.single(value)?;
        Ok(self.pinned_indices(value)?.remove(0))
    }

    fn check_list(&self, value: &Value) -> Result<()> {
        ensure!(
            value.dtype().is_integer(),
            "sizes and axes must be integers, not {}",
            value.dtype()
        );
        let count = self.fixed(&value.elements())?;
        ensure!(count <= SHORT, "{count} sizes or axes are too many");
        Ok(())
    }
}

/// Nodes.
impl Builder {
    /// As [`Graph::compute`], for a shape that may be negative or over the limits.
    pub fn checked(
        &mut self,
        dtype: DType,
        shape: &[Index],
        element: impl FnOnce(&[Index]) -> Expr,
    ) -> Result<Value> {
        self.require_shape(shape)?;
        Ok(self.compute(dtype, shape, element))
    }

    /// A tensor that holds `value` everywhere.
    pub fn fill(&mut self, dtype: DType, shape: &[Index], value: Scalar) -> Value {
        self.compute(dtype, shape, |_| value.cast(dtype).into())
    }

    /// The only element of `value`.
    pub fn single(&mut self, value: &Value) -> Result<Expr> {
        self.same_size(&value.elements(), &1.into())?;
        Ok(value.at(&vec![0.into(); value.rank()]))
    }

    /// A function of each element, in the same type.
    pub fn unary(&mut self, x: &Value, element: impl FnOnce(Expr) -> Expr) -> Value {
        self.compute(x.dtype(), x.shape(), |i| element(x.at(i)))
    }

    pub fn cast(&mut self, x: &Value, dtype: DType) -> Value {
        if x.dtype() == dtype { x.clone() } else { self.compute(dtype, x.shape(), |i| x.at(i)) }
    }

    /// A function of the elements of `values`, which are broadcast together.
    pub fn map<const N: usize>(
        &mut self,
        dtype: DType,
        values: [&Value; N],
        element: impl FnOnce([Expr; N]) -> Expr,
    ) -> Result<Value> {
        let shape = self.broadcast_shape(values.map(Value::shape));
        let values: Vec<_> =
            values.iter().map(|value| self.stretch(value, &shape)).try_collect()?;
        Ok(self.compute(dtype, &shape, |i| {
            element(std::array::from_fn(|n| values[n].broadcast_at(i)))
        }))
    }

    /// Combines `term` of the elements along `axes`, which keep a size of one. The result has the
    /// term's type, so a sum of narrow floats is not rounded to them.
    pub fn reduce(
        &mut self,
        op: Binary,
        x: &Value,
        axes: &[usize],
        term: impl FnOnce(Expr) -> Expr,
    ) -> Value {
        let extents = axes.iter().map(|&axis| x.shape()[axis].clone()).collect_vec();
        let shape = axes.iter().fold(x.shape().to_vec(), |shape, &axis| replaced(&shape, axis, 1));
        self.compute(x.dtype().register(), &shape, |i| {
            Expr::reduce(op, &extents, |r| {
                let mut index = i.to_vec();
                axes.iter().zip(r).for_each(|(&axis, r)| index[axis] = r.clone());
                term(x.at(&index))
            })
        })
    }

    /// The `length` elements along `axis` from `start` on, which must exist.
    pub fn narrow(&mut self, x: &Value, axis: usize, start: &Index, length: &Index) -> Value {
        let shape = replaced(x.shape(), axis, length);
        self.compute(x.dtype(), &shape, |i| x.at(&replaced(i, axis, &i[axis] + start)))
    }

    /// Joins one or more values of one type.
    pub fn concat(&mut self, parts: &[&Value], axis: usize) -> Result<Value> {
        let total: Index = parts.iter().filter_map(|part| part.shape().get(axis)).sum();
        let mut shape = replaced(parts[0].shape(), axis, &total);
        for part in parts {
            ensure!(part.rank() == shape.len(), "the inputs must have the same rank");
            shape = self.same_shape(&shape, &replaced(part.shape(), axis, &total))?;
        }
        let filled = parts.iter().copied().filter(|part| part.shape()[axis] != 0).collect_vec();
        Ok(match filled[..] {
            [] => parts[0].clone(),
            [only] => only.clone(),
            _ => self.join(&filled, axis, &shape),
        })
    }

    /// A kernel takes milliseconds to compile for each part that it chooses from. So very many are
    /// first joined in groups, whose kernels are compiled once if they are alike.
    fn join(&mut self, parts: &[&Value], axis: usize, shape: &[Index]) -> Value {
        const MOST_PARTS: usize = 128;
        const GROUP: usize = 32;
        let dtype = parts[0].dtype();
        if parts.len() <= MOST_PARTS {
            return self.compute(dtype, shape, |i| joined(parts, axis, i));
        }
        let stored = |group: &[&Value]| {
            let length: Index = group.iter().map(|part| &part.shape()[axis]).sum();
            let blank = self.fill(dtype, &replaced(shape, axis, length), 0.into());
            // Unlike a map, an update is never fused into its reader.
            self.scatter(&blank, blank.shape(), |_, i| (i.to_vec(), joined(group, axis, i)))
        };
        let groups = parts.chunks(GROUP).map(stored).collect_vec();
        self.join(&groups.iter().collect_vec(), axis, shape)
    }
}

/// Chooses a part by bisection, so that many parts do not make a deep expression.
fn joined(parts: &[&Value], axis: usize, index: &[Index]) -> Expr {
    if let [part] = parts {
        return part.at(index);
    }
    let (front, back) = parts.split_at(parts.len() / 2);
    let boundary: Index = front.iter().map(|part| &part.shape()[axis]).sum();
    let beyond = replaced(index, axis, &index[axis] - &boundary);
    Expr::guard(
        [boundary - &index[axis] - 1],
        joined(front, axis, index),
        joined(back, axis, &beyond),
    )
}
