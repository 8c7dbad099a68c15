//! Named values, and the import of a list of nodes. Scopes nest, for subgraphs and functions.

use crate::builder::Builder;
use crate::error::{Error, Result, ensure, invalid, unsupported};
use crate::node::Node;
use crate::proto::{FunctionProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto};
use crate::sequence::{Members, Sequence};
use crate::{Custom, function, ops, tensors};
use graph::Value;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::fmt;

/// How deep subgraphs and calls of functions may nest.
pub const MAX_DEPTH: usize = 32;

/// The most nodes that a model may come to, once functions are inlined and loops unrolled.
pub const MAX_NODES: usize = 1 << 20;

/// Each reader of a sequence copies its list, in which so many members count as a node.
const MEMBERS_PER_NODE: usize = 128;

/// What a name stands for.
#[derive(Clone)]
pub enum Item {
    Tensor(Value),
    Sequence(Sequence),
    /// An empty optional, or a skipped input. An optional that holds something is just that thing.
    Absent,
}

impl Item {
    pub fn tensor(&self) -> Result<&Value> {
        match self {
            Self::Tensor(value) => Ok(value),
            other => Err(invalid!("a tensor is needed, not {other}")),
        }
    }

    pub fn tensors(items: &[Self]) -> Result<Vec<Value>> {
        items.iter().map(|item| item.tensor().cloned()).collect()
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(value) => write!(f, "{} {:?}", value.dtype(), value.shape()),
            Self::Sequence(sequence) => write!(f, "a sequence of {}", sequence.dtype),
            Self::Absent => write!(f, "nothing"),
        }
    }
}

pub struct Scope<'a> {
    functions: &'a [FunctionProto],
    customs: &'a [Custom],
    opsets: &'a [OperatorSetIdProto],
    /// How many nodes all the scopes have imported.
    imported: &'a Cell<usize>,
    depth: usize,
    items: FxHashMap<&'a str, Item>,
}

impl<'a> Scope<'a> {
    pub fn new(model: &'a ModelProto, customs: &'a [Custom], imported: &'a Cell<usize>) -> Self {
        let (functions, opsets) = (&model.functions, &model.opset_import);
        Self { functions, customs, opsets, imported, depth: 0, items: FxHashMap::default() }
    }

    /// A scope one level down, in which only `items` are defined.
    fn inner(&self, items: impl IntoIterator<Item = (&'a str, Item)>) -> Result<Self> {
        if self.depth == MAX_DEPTH {
            return Err(unsupported!("subgraphs and functions nest more than {MAX_DEPTH} deep"));
        }
        Ok(Self { depth: self.depth + 1, items: items.into_iter().collect(), ..*self })
    }

    /// Counts work towards the limit on nodes.
    pub fn spend(&self, nodes: usize) -> Result<()> {
        self.imported.update(|imported| imported + nodes);
        if self.imported.get() > MAX_NODES {
            return Err(unsupported!("the model expands to more than {MAX_NODES} nodes"));
        }
        Ok(())
    }

    pub fn define(&mut self, name: &'a str, item: Item) {
        self.items.insert(name, item);
    }

    pub fn get(&self, name: &str) -> Result<&Item> {
        match name {
            "" => Ok(&Item::Absent),
            _ => self.items.get(name).ok_or_else(|| invalid!("nothing defines {name:?}")),
        }
    }

    /// The names in this scope that a node's subgraphs read, at any depth, and what they stand for.
    pub fn captures(&self, node: &'a NodeProto) -> (Vec<&'a str>, Vec<Item>) {
        let mut pending = node.subgraphs().collect_vec();
        let mut names = Vec::new();
        while let Some(graph) = pending.pop() {
            pending.extend(graph.node.iter().flat_map(NodeProto::subgraphs));
            names.extend(graph.node.iter().flat_map(|node| &node.input));
            names.extend(graph.output.iter().map(|output| &output.name));
        }
        let known =
            |name: &'a String| Some((name.as_str(), self.items.get(name.as_str())?.clone()));
        names.into_iter().unique().filter_map(known).unzip()
    }

    /// Imports a subgraph into `g`, to which its `inputs` and `captures` belong, and gives its outputs.
    pub fn import_subgraph(
        &self,
        g: &mut Builder,
        graph: &'a GraphProto,
        inputs: Vec<Item>,
        captures: (&[&'a str], &[Item]),
    ) -> Result<Vec<Item>> {
        let (takes, given) = (graph.input.len(), inputs.len());
        ensure!(takes == given, "its subgraph takes {takes} inputs, but is given {given}");
        let inputs = graph.input.iter().map(|input| input.name.as_str()).zip(inputs);
        let captures = captures.0.iter().copied().zip(captures.1.iter().cloned());
        let mut scope = self.inner(captures.chain(inputs))?;
        scope.import_graph(g, graph)?;
        graph.output.iter().map(|output| scope.get(&output.name).cloned()).collect()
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
        let inputs: Vec<_> = proto.input.iter().map(|name| self.get(name)).try_collect()?;
        let members = |item: &&Item| match item {
            Item::Sequence(Sequence { members: Members::Listed(list), .. }) => list.len(),
            _ => 0,
        };
        self.spend(1 + inputs.iter().map(members).sum::<usize>() / MEMBERS_PER_NODE)?;
        let inputs = inputs.into_iter().cloned().collect_vec();
        let node = |opset| {
            let present =
                |item: &Item| Some(item.clone()).filter(|item| !matches!(item, Item::Absent));
            Node { proto, opset, inputs: inputs.iter().map(present).collect(), scope: self }
        };
        g.set_label(proto.label());
        let custom = self.customs.iter().find(|custom| custom.serves(proto));
        let items = match (custom, ops::find(proto, self.opsets)) {
            (Some(custom), _) => {
                custom.import(g, &node(1))?.into_iter().map(Item::Tensor).collect()
            }
            (None, Ok((operator, opset))) => operator.import(g, &node(opset))?,
            (None, Err(unknown)) => {
                let function = self.functions.iter().find(|function| function.is_called_by(proto));
                self.inline(g, function.ok_or(unknown)?, proto, inputs)?
            }
        };
        let unmade = proto.output.iter().skip(items.len()).any(|name| !name.is_empty());
        ensure!(
            !unmade,
            "it has {} outputs, but the operator gives {}",
            proto.output.len(),
            items.len()
        );
        let settle = |item| match item {
            Item::Tensor(value) => g.within_limits(value).map(Item::Tensor),
            other => Ok(other),
        };
        items.into_iter().map(settle).collect()
    }

    fn inline(
        &self,
        g: &mut Builder,
        function: &FunctionProto,
        call: &NodeProto,
        mut inputs: Vec<Item>,
    ) -> Result<Vec<Item>> {
        let takes = function.input.len();
        ensure!(inputs.len() <= takes, "the function takes only {takes} inputs");
        inputs.resize(takes, Item::Absent);
        let nodes = function::specialise(self, function, call)?;
        let inner = self.inner(function.input.iter().map(String::as_str).zip(inputs))?;
        let mut scope = Scope { opsets: &function.opset_import, ..inner };
        scope.import_nodes(g, &nodes)?;
        function.output.iter().map(|name| scope.get(name).cloned()).collect()
    }

    fn describe(&self, node: &NodeProto) -> String {
        let input = |name: &String| self.get(name).ok().filter(|_| !name.is_empty());
        let mut inputs =
            node.input.iter().map(|name| input(name).map_or("-".into(), Item::to_string));
        format!("node {:?}, {}({}),", node.label(), node.op_type.escape_debug(), inputs.join(", "))
    }
}
