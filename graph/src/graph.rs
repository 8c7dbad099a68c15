//! Nodes and edges. An edge runs from each operand to its user, and a stage names a node's result
//! by the node's index.

use crate::join::Slot;
use itertools::Itertools;
use petgraph::Direction::{Incoming, Outgoing};
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::{Dfs, DfsPostOrder, Reversed};
use rustc_hash::FxHashMap;
use std::sync::Arc;
use tensor_ir::plan::{Call, Check};
use tensor_ir::{Buffer, BufferId, DType, Expr, Index, Role, Stage, Tensor, Var};

/// A program over tensors whose sizes may be symbolic.
#[derive(Clone, Default)]
pub struct Graph {
    pub(crate) dag: DiGraph<Node, ()>,
    pub(crate) inputs: Vec<BufferId>,
    pub(crate) outputs: Vec<(String, BufferId)>,
    pub(crate) binds: Vec<Var>,
    /// What new nodes are labelled with.
    pub(crate) label: Arc<str>,
}

#[derive(Clone)]
pub struct Node {
    /// The model's nodes whose work this does.
    pub labels: Vec<Arc<str>>,
    /// The result. Its role is `Constant` if it is known before the model runs, else `Internal`.
    pub result: Buffer,
    pub op: Op,
    /// Where the result lies, if not in memory of its own.
    pub slot: Option<Slot>,
}

#[derive(Clone)]
pub enum Op {
    Input,
    Constant(Tensor),
    /// A definition, then any updates.
    Compute(Vec<Stage>, Form),
    Check(Check),
    Read {
        tensor: BufferId,
        binds: Vec<Var>,
    },
    /// Its results are the nodes that follow it.
    Call {
        call: Call<Graph>,
        inputs: Vec<BufferId>,
        results: usize,
        binds: Vec<Var>,
    },
    Result {
        call: BufferId,
    },
    /// A concatenation that is complete once its parts are made, each in its [`Slot`].
    Joined {
        parts: Vec<BufferId>,
    },
}

/// What is known of a computed node beyond its stages.
#[derive(Clone)]
pub enum Form {
    General,
    Reshape,
    Transpose(Vec<usize>),
    /// A small integer tensor whose elements are known in terms of the sizes.
    Sizes(Vec<Index>),
    /// Made to be read as it lies, so it is stored whole and row-major.
    Table,
    /// Runs only for the sake of the lookup in it, which may fail.
    Watch,
}

impl Node {
    pub fn new(label: &Arc<str>, dtype: DType, shape: &[Index], op: Op) -> Self {
        let result = Buffer::new("", dtype, shape.to_vec(), Role::Internal);
        Self { labels: vec![label.clone()], result, op, slot: None }
    }

    pub fn is_constant(&self) -> bool {
        self.result.role == Role::Constant
    }

    pub fn stages(&self) -> &[Stage] {
        match &self.op {
            Op::Compute(stages, _) => stages,
            _ => &[],
        }
    }

    /// The stage of a node that is defined by one pure stage.
    pub fn pure_stage(&self) -> Option<&Stage> {
        self.stages().iter().exactly_one().ok().filter(|stage| stage.is_pure())
    }

    /// The number of elements, at typical sizes.
    pub fn size(&self) -> i64 {
        self.result.elements().estimate()
    }

    /// The shape, if it is not symbolic.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.result.shape.iter().map(|size| size.as_constant()?.try_into().ok()).collect()
    }

    fn operands(&self) -> Vec<BufferId> {
        match &self.op {
            Op::Input | Op::Constant(_) | Op::Check(_) => Vec::new(),
            Op::Compute(stages, _) => {
                let loaded = stages.iter().flat_map(Stage::loads).map(|(id, _)| id);
                loaded.filter(|&id| id != stages[0].buffer).unique().collect()
            }
            Op::Read { tensor: id, .. } | Op::Result { call: id } => vec![*id],
            Op::Call { inputs, .. } => inputs.iter().copied().unique().collect(),
            Op::Joined { parts } => parts.clone(),
        }
    }

    /// Whether the node must run even if nothing uses its result.
    fn has_effect(&self) -> bool {
        match &self.op {
            Op::Input | Op::Check(_) | Op::Read { .. } | Op::Compute(_, Form::Watch) => true,
            Op::Call { binds, .. } => !binds.is_empty(),
            Op::Constant(_) | Op::Compute(..) | Op::Result { .. } | Op::Joined { .. } => false,
        }
    }
}

fn vertex(id: BufferId) -> NodeIndex {
    NodeIndex::new(id.0)
}

impl std::ops::Index<BufferId> for Graph {
    type Output = Node;
    fn index(&self, id: BufferId) -> &Node {
        &self.dag[vertex(id)]
    }
}

impl std::ops::IndexMut<BufferId> for Graph {
    fn index_mut(&mut self, id: BufferId) -> &mut Node {
        &mut self.dag[vertex(id)]
    }
}

impl Graph {
    pub(crate) fn next_id(&self) -> BufferId {
        BufferId(self.dag.node_count())
    }

    pub(crate) fn add(&mut self, node: Node) -> BufferId {
        let id = BufferId(self.dag.add_node(node).index());
        self.connect(id);
        id
    }

    /// Changes what a node does.
    pub(crate) fn redefine(&mut self, id: BufferId, op: Op) {
        while let Some(edge) = self.dag.first_edge(vertex(id), Incoming) {
            self.dag.remove_edge(edge);
        }
        self[id].op = op;
        self.connect(id);
    }

    /// Makes `stage` the whole definition of a node.
    pub(crate) fn set_stage(&mut self, id: BufferId, stage: Stage) {
        self.redefine(id, Op::Compute(vec![stage], Form::General));
    }

    /// Labels the nodes added from now on as work done for node `id`.
    pub(crate) fn label_as(&mut self, id: BufferId) {
        self.label = self[id].labels[0].clone();
    }

    /// The type of the node that `expr` loads, or else its own.
    pub(crate) fn stored_type(&self, expr: &Expr) -> DType {
        expr.as_load().map_or(expr.dtype(), |(id, _)| self[id].result.dtype)
    }

    pub(crate) fn reads_only_constants(&self, expr: &Expr) -> bool {
        expr.loads().all(|(id, _)| self[id].is_constant())
    }

    /// A stage of this graph, for a place where its nodes have the ids that `ids` gives.
    pub(crate) fn renumbered(
        &self,
        mut stage: Stage,
        ids: &FxHashMap<BufferId, BufferId>,
    ) -> Stage {
        let moved = |id, at: &[Index]| Some(Expr::load(ids[&id], self[id].result.dtype, at.into()));
        stage.map_exprs(|expr| expr.replace_loads(moved));
        Stage { buffer: ids[&stage.buffer], ..stage }
    }

    /// Makes `later` run after `earlier`, though it does not read it.
    pub(crate) fn precede(&mut self, earlier: BufferId, later: BufferId) {
        self.dag.add_edge(vertex(earlier), vertex(later), ());
    }

    fn connect(&mut self, id: BufferId) {
        let operands = self[id].operands();
        // Neighbours are listed newest first.
        for &operand in operands.iter().rev() {
            self.dag.add_edge(vertex(operand), vertex(id), ());
        }
        let constant = match &self[id].op {
            Op::Constant(_) => true,
            Op::Compute(stages, _) => {
                operands.iter().all(|&operand| self[operand].is_constant())
                    && self[id].fixed_shape().is_some()
                    && stages.iter().all(|stage| stage.sizes().is_empty())
            }
            _ => false,
        };
        self[id].result.role = if constant { Role::Constant } else { Role::Internal };
    }

    pub(crate) fn operands(&self, id: BufferId) -> impl Iterator<Item = BufferId> {
        self.dag.neighbors_directed(vertex(id), Incoming).map(|node| BufferId(node.index()))
    }

    /// The users of a node, dead ones included until [`Self::prune`] is called.
    pub(crate) fn users(&self, id: BufferId) -> impl Iterator<Item = BufferId> {
        self.dag.neighbors_directed(vertex(id), Outgoing).map(|node| BufferId(node.index()))
    }

    /// The stages of a node's users.
    pub(crate) fn readers(&self, id: BufferId) -> impl Iterator<Item = &Stage> {
        self.users(id).flat_map(|user| self[user].stages())
    }

    /// The nodes that `roots` need, each after its operands, and otherwise in order of creation.
    pub(crate) fn needed_by(&self, roots: impl IntoIterator<Item = BufferId>) -> Vec<BufferId> {
        let backwards = Reversed(&self.dag);
        let mut reach = Dfs::empty(backwards);
        reach.stack.extend(roots.into_iter().map(vertex));
        while reach.next(backwards).is_some() {}
        let mut walk = DfsPostOrder::empty(backwards);
        let mut order = Vec::new();
        for node in reach.discovered.ones() {
            walk.move_to(NodeIndex::new(node));
            order.extend(std::iter::from_fn(|| walk.next(backwards)).map(|n| BufferId(n.index())));
        }
        order
    }

    /// The nodes that matter, in the order in which they run.
    pub(crate) fn live(&self) -> Vec<BufferId> {
        let effects = (0..self.dag.node_count()).map(BufferId).filter(|&id| self[id].has_effect());
        self.needed_by(effects.chain(self.outputs.iter().map(|(_, id)| *id)))
    }

    /// Disconnects the nodes that do not matter, and returns the others as [`Self::live`] does.
    pub(crate) fn prune(&mut self) -> Vec<BufferId> {
        let live = self.live();
        let mut alive = vec![false; self.dag.node_count()];
        live.iter().for_each(|id| alive[id.0] = true);
        let kept = |edge: &petgraph::graph::Edge<()>| {
            alive[edge.target().index()].then(|| (edge.source(), edge.target()))
        };
        let edges: Vec<_> = self.dag.raw_edges().iter().filter_map(kept).collect();
        self.dag.clear_edges();
        for (operand, user) in edges {
            self.dag.add_edge(operand, user, ());
        }
        live
    }

    /// For each node, whether it must be stored whole and row-major, as it must if something
    /// other than a kernel sees it.
    pub(crate) fn exposed(&self) -> Vec<bool> {
        let computed = |id| matches!(self[id].op, Op::Compute(..));
        let is_table = |id| matches!(self[id].op, Op::Compute(_, Form::Table));
        let ids = (0..self.dag.node_count()).map(BufferId);
        let mut exposed: Vec<_> =
            ids.map(|id| !computed(id) || is_table(id) || !self.users(id).all(computed)).collect();
        self.outputs.iter().for_each(|(_, id)| exposed[id.0] = true);
        exposed
    }
}
