//! Transposing copies, for nodes that are several times faster with one axis innermost in what they
//! read and what they write. A model's inputs and outputs seldom come that way.

use crate::graph::{Form, Graph, Node, Op};
use itertools::Itertools;
use tensor_ir::{Buffer, BufferId, Expr, Index, Kind, Stage, Var};

/// The shortest axis that is worth having in lanes.
const LEAST_LANES: i64 = 3;

/// About how many elements are transposed in the time of one read at a position from data.
const COPIES_PER_LOOKUP: i64 = 8;

/// What a node needs innermost.
pub(crate) struct Lanes {
    /// An axis of the node's stage.
    result: Var,
    operand: BufferId,
    /// A dimension of the operand.
    dim: usize,
}

impl Lanes {
    /// The channels of a convolution's result and of its input.
    pub(crate) fn of_convolution(stage: &Stage) -> Option<Self> {
        let (left, (operand, index)) =
            stage.contraction().and_then(|[left, _]| Some((left, left.as_load()?)))?;
        let is_channel =
            |i: &Index| i.as_var().is_some_and(|axis| stage.reduced_axes().contains(axis));
        let result = stage.axes.iter().find(|axis| !left.mentions(axis))?.clone();
        Some(Self { result, operand, dim: index.iter().position(is_channel)? })
    }

    /// The channels of an image that is sampled at the same points in each of them.
    pub(crate) fn of_sampling(graph: &Graph, stage: &Stage) -> Option<Self> {
        let lookups = stage.value.nodes().into_iter().filter_map(|node| match node.kind() {
            Kind::Lookup { var, position, .. } => Some((var, position)),
            _ => None,
        });
        let lookups = lookups.collect_vec();
        let is_found = |i: &&Index| lookups.iter().any(|(var, _)| i.mentions(var));
        let samples = stage.loads().filter(|(_, index)| index.iter().filter(is_found).count() > 1);
        let samples = samples.collect_vec();
        let &(operand, index) = samples.first()?;
        let is_channel = |axis: &&Var| {
            axis.extent().estimate() >= LEAST_LANES
                && stage.axes.contains(axis)
                && lookups.iter().all(|(_, position)| !position.mentions(axis))
        };
        let channel =
            |(dim, i): (usize, &Index)| Some((dim, i.as_var().filter(is_channel)?.clone()));
        let (dim, result) = index.iter().enumerate().rev().find_map(channel)?;
        let reads = stage.iterations().estimate().saturating_mul(samples.len() as i64);
        let pays = reads >= graph[operand].size() / COPIES_PER_LOOKUP;
        (pays && samples.len() + stage.reduced_axes().len() > 1).then_some(Self {
            result,
            operand,
            dim,
        })
    }

    /// Gives node `id` what it needs.
    pub(crate) fn provide(&self, graph: &mut Graph, id: BufferId, exposed: &[bool]) {
        put_innermost(graph, id, self.operand, self.dim, exposed);
        let stage = graph[id].stages()[0].clone();
        let Some(dim) = stage.store.iter().position(|i| i.as_var() == Some(&self.result)) else {
            return;
        };
        match order_ending_in(graph, id, dim) {
            Some(order) if exposed[id.0] => {
                let inner = add_like(graph, id, order, stage);
                let copy = copy_of(graph, inner, id);
                graph.set_stage(id, copy);
            }
            Some(order) => graph[id].result.order = order,
            None => {}
        }
    }
}

/// The order that moves `dim` innermost, unless it is there or is too short to matter.
fn order_ending_in(graph: &Graph, id: BufferId, dim: usize) -> Option<Vec<usize>> {
    let buffer = &graph[id].result;
    let mut inside = buffer.order.iter().skip_while(|&&other| other != dim).skip(1);
    let helps =
        buffer.shape[dim].estimate() >= LEAST_LANES && inside.any(|&n| buffer.shape[n] != 1);
    helps.then(|| buffer.order.iter().copied().filter(|&other| other != dim).chain([dim]).collect())
}

/// Makes `reader` find `dim` of `operand` innermost.
fn put_innermost(
    graph: &mut Graph,
    reader: BufferId,
    operand: BufferId,
    dim: usize,
    exposed: &[bool],
) {
    let Some(order) = order_ending_in(graph, operand, dim) else { return };
    let is_own = exposed.get(operand.0) == Some(&false) && graph.users(operand).count() == 1;
    if let Some((source, dim)) = padded(graph, operand, dim).filter(|_| is_own) {
        graph[operand].result.order = order;
        return put_innermost(graph, operand, source, dim, exposed);
    }
    let copy = copy_of(graph, operand, graph.next_id());
    let (copy, dtype) = (add_like(graph, operand, order, copy), graph[operand].result.dtype);
    let moved =
        |id, index: &[Index]| (id == operand).then(|| Expr::load(copy, dtype, index.into()));
    let mut stage = graph[reader].stages()[0].clone();
    stage.map_exprs(|expr| expr.replace_loads(moved));
    graph.set_stage(reader, stage);
}

/// What node `id` puts a border around, and the dimension of that which is the node's `dim`.
fn padded(graph: &Graph, id: BufferId, dim: usize) -> Option<(BufferId, usize)> {
    let stage = graph[id].pure_stage()?;
    let Kind::Guard { then, .. } = stage.value.kind() else { return None };
    let (source, index) = then.as_load()?;
    Some((source, index.iter().position(|i| *i == stage.store[dim])?))
}

fn copy_of(graph: &Graph, source: BufferId, target: BufferId) -> Stage {
    let buffer = &graph[source].result;
    Stage::pure(target, &buffer.shape, |index| Expr::load(source, buffer.dtype, index.into()))
}

/// Adds a node with the type and shape of `model`.
fn add_like(graph: &mut Graph, model: BufferId, order: Vec<usize>, stage: Stage) -> BufferId {
    let op = Op::Compute(vec![Stage { buffer: graph.next_id(), ..stage }], Form::General);
    let Node { labels, result, .. } = &graph[model];
    graph.add(Node {
        labels: labels.clone(),
        result: Buffer { order, ..result.clone() },
        op,
        slot: None,
    })
}
