//! Named values, and the import of a list of nodes. Scopes nest, for subgraphs and functions.

use crate::builder::Builder;
use crate::error::{Error, Result, ensure, invalid};
use crate::node::Node;
use crate::proto::{GraphProto, ModelProto, NodeProto, OperatorSetIdProto};
use crate::sizes::check_limits;
use crate::{ops, tensors};
use graph::Value;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::fmt;

/// What a name stands for.
#[derive(Clone)]
pub enum Item {
    Tensor(Value),
}

impl Item {
    pub fn tensor(&self) -> Result<&Value> {
        match self {
            Self::Tensor(value) => Ok(value),
        }
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(value) => write!(f, "{} {:?}", value.dtype(), value.shape()),
        }
    }
}

pub struct Scope<'a> {
    opsets: &'a [OperatorSetIdProto],
    outer: Option<&'a Scope<'a>>,
    items: FxHashMap<&'a str, Item>,
}

impl<'a> Scope<'a> {
    pub fn new(model: &'a ModelProto) -> Self {
        Self { opsets: &model.opset_import, outer: None, items: FxHashMap::default() }
    }

    pub fn define(&mut self, name: &'a str, item: Item) {
        self.items.insert(name, item);
    }

    pub fn get(&self, name: &str) -> Result<&Item> {
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer);
        let item = scopes.find_map(|scope| scope.items.get(name));
        item.ok_or_else(|| invalid!("nothing defines {name:?}"))
    }

    /// Imports the weights and nodes of a graph whose inputs are defined.
    pub fn import_graph(&mut self, g: &mut Builder, graph: &'a GraphProto) -> Result<(), Error> {
        for proto in &graph.initializer {
            let tensor = tensors::decode(proto);
            let tensor = tensor.map_err(|fault| fault.at(format!("tensor {:?}", proto.name)))?;
            g.set_label(&proto.name);
            self.define(&proto.name, Item::Tensor(g.constant(tensor)));
        }
        self.import_nodes(g, &graph.node)
    }

    fn import_nodes(&mut self, g: &mut Builder, nodes: &'a [NodeProto]) -> Result<(), Error> {
        for node in nodes {
            let items = self.import_node(g, node).map_err(|fault| fault.at(self.describe(node)))?;
            node.output.iter().zip(items).for_each(|(name, item)| self.define(name, item));
        }
        Ok(())
    }

    fn import_node(&self, g: &mut Builder, proto: &NodeProto) -> Result<Vec<Item>> {
        let (operator, opset) = ops::find(proto, self.opsets)?;
        let input = |name: &String| (!name.is_empty()).then(|| self.get(name).cloned()).transpose();
        let inputs = proto.input.iter().map(input).try_collect()?;
        g.set_label(proto.label());
        let items = operator.import(g, &Node { proto, opset, inputs })?;
        let unmade = proto.output.iter().skip(items.len()).any(|name| !name.is_empty());
        ensure!(
            !unmade,
            "it has {} outputs, but the operator gives {}",
            proto.output.len(),
            items.len()
        );
        let mut tensors = items.iter().filter_map(|item| item.tensor().ok());
        tensors.try_for_each(|value| check_limits(value.shape()))?;
        Ok(items)
    }

    fn describe(&self, node: &NodeProto) -> String {
        let input = |name: &String| self.get(name).ok().filter(|_| !name.is_empty());
        let mut inputs =
            node.input.iter().map(|name| input(name).map_or("-".into(), Item::to_string));
        format!("node {:?}, {}({}),", node.label(), node.op_type.escape_debug(), inputs.join(", "))
    }
}
