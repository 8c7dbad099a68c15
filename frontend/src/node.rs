//! What an operator's importer is given: one node, with its inputs looked up.

use crate::error::{Result, ensure, invalid};
use crate::proto::NodeProto;
use crate::scope::{Item, Scope};
use graph::Value;
use itertools::Itertools;

pub struct Node<'a> {
    pub proto: &'a NodeProto,
    /// The version of the operator's domain that the model uses.
    pub opset: i64,
    /// `None` where an optional input is skipped.
    pub inputs: Vec<Option<Item>>,
    /// Where the node stands, for operators that have subgraphs.
    pub scope: &'a Scope<'a>,
}

impl Node<'_> {
    /// An input that need not be a tensor.
    pub fn item(&self, position: usize) -> Item {
        self.inputs.get(position).cloned().flatten().unwrap_or(Item::Absent)
    }

    pub fn optional(&self, position: usize) -> Result<Option<&Value>> {
        self.inputs.get(position).and_then(Option::as_ref).map(Item::tensor).transpose()
    }

    pub fn input(&self, position: usize) -> Result<&Value> {
        self.optional(position)?.ok_or_else(|| invalid!("input {position} is missing"))
    }

    /// An input that must hold floating-point numbers.
    pub fn float_input(&self, position: usize) -> Result<&Value> {
        let value = self.input(position)?;
        ensure!(value.dtype().is_float(), "input {position} must hold floating-point numbers");
        Ok(value)
    }

    /// An input that must hold integers.
    pub fn integer_input(&self, position: usize) -> Result<&Value> {
        let value = self.input(position)?;
        ensure!(value.dtype().is_integer(), "input {position} must hold integers");
        Ok(value)
    }

    /// The inputs of a variadic operator: at least one, all of one type.
    pub fn variadic(&self) -> Result<Vec<&Value>> {
        let values: Vec<_> = (0..self.inputs.len().max(1)).map(|n| self.input(n)).try_collect()?;
        same_type(&values)?;
        Ok(values)
    }

    /// Whether the model names this output.
    pub fn wants(&self, position: usize) -> bool {
        self.proto.output.get(position).is_some_and(|name| !name.is_empty())
    }
}

pub fn same_type(values: &[&Value]) -> Result<()> {
    let mut types = values.iter().map(|value| value.dtype());
    ensure!(types.clone().all_equal(), "the types {} must be the same", types.join(" and "));
    Ok(())
}
