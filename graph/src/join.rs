//! Concatenation in place: the kernels that make its parts write them straight into the whole.
//!
//! The parts stay ordinary nodes. Only as kernels are cut does each become a [`Slot`] of the whole.

use crate::graph::{Form, Graph, Node, Op};
use itertools::Itertools;
use std::ops::Range;
use tensor_ir::{BufferId, Expr, Index, Kind, Stage};

/// The fewest neighbours in memory that a part may have, so that its readers use whole cache lines.
const LEAST_RUN: i64 = 16;

/// Where a node's elements lie in those of a larger one.
#[derive(Clone)]
pub struct Slot {
    pub whole: BufferId,
    pub origin: Vec<i64>,
}

impl Slot {
    pub fn index(&self, index: &[Index]) -> Vec<Index> {
        index.iter().zip(&self.origin).map(|(i, &start)| i + start).collect()
    }
}

/// A stage that is cut along one dimension, with its value in each range.
struct Concatenation {
    stage: Stage,
    dim: usize,
    parts: Vec<(Range<i64>, Expr)>,
}

pub(crate) fn join_in_place(graph: &mut Graph) {
    let (order, exposed) = (graph.prune(), graph.exposed());
    for &id in &order {
        if let Some(concatenation) = Concatenation::recognise(graph, id) {
            concatenation.join(graph, &exposed);
        }
    }
    // A whole may be a part in its turn.
    for id in graph.live().into_iter().rev() {
        if let Some(inner) = &graph[id].slot
            && let Some(outer) = &graph[inner.whole].slot
        {
            let origin = inner.origin.iter().zip(&outer.origin).map(|(a, b)| a + b).collect();
            graph[id].slot = Some(Slot { whole: outer.whole, origin });
        }
    }
}

impl Concatenation {
    fn recognise(graph: &Graph, id: BufferId) -> Option<Self> {
        let stage = graph[id].pure_stage().filter(|_| !graph[id].is_constant())?;
        let Kind::Guard { inside, .. } = stage.value.kind() else { return None };
        let is_cut = |i: &Index| i.as_var().is_some_and(|axis| inside[0].mentions(axis));
        let dim = stage.store.iter().position(is_cut)?;
        let mut found = Self { stage: stage.clone(), dim, parts: Vec::new() };
        found.cut(0..graph[id].result.shape[dim].as_constant()?, &stage.value);
        (found.parts.len() > 1).then_some(found)
    }

    /// Adds the parts of `value` in a `range`. Neighbours that are slices of one tensor become one.
    fn cut(&mut self, range: Range<i64>, value: &Expr) {
        if let Kind::Guard { inside, then, otherwise } = value.kind()
            && let [condition] = &inside[..]
            && let Some(last) = (condition + &self.stage.store[self.dim]).as_constant()
        {
            let seam = (last + 1).clamp(range.start, range.end);
            self.cut(range.start..seam, then);
            self.cut(seam..range.end, otherwise);
        } else if let Some((before, load)) = self.parts.last_mut()
            && load.as_load().is_some_and(|load| Some(load) == value.as_load())
        {
            before.end = range.end;
        } else if !range.is_empty() {
            self.parts.push((range, value.clone()));
        }
    }

    /// Joins the parts if at least half of the elements are then in place, and one launch at most
    /// makes the rest.
    fn join(&self, graph: &mut Graph, exposed: &[bool]) {
        let id = self.stage.buffer;
        let nodes = self.parts.iter().map(|part| self.node_of(graph, part, exposed)).collect_vec();
        let rest = self.parts.iter().zip(&nodes).filter(|(_, node)| node.is_none());
        let Ok(rest) = rest.map(|((range, _), _)| range.end - range.start).at_most_one() else {
            return;
        };
        let is_mostly_placed = 2 * rest.unwrap_or(0) <= graph[id].result.shape[self.dim].estimate();
        let is_constant = self.parts.iter().any(|(_, value)| graph.reads_only_constants(value));
        if !is_mostly_placed || is_constant || !nodes.iter().flatten().all_unique() {
            return;
        }
        let parts = self.parts.iter().zip(nodes).map(|(part, node)| {
            let node = node.unwrap_or_else(|| self.add_node(graph, part));
            graph[node].slot = Some(self.slot(&part.0));
            node
        });
        let parts = parts.collect();
        graph.redefine(id, Op::Joined { parts });
    }

    fn slot(&self, range: &Range<i64>) -> Slot {
        let mut origin = vec![0; self.stage.store.len()];
        origin[self.dim] = range.start;
        Slot { whole: self.stage.buffer, origin }
    }

    fn shape(&self, graph: &Graph, range: &Range<i64>) -> Vec<Index> {
        let mut shape = graph[self.stage.buffer].result.shape.clone();
        shape[self.dim] = (range.end - range.start).into();
        shape
    }

    /// The node that a part copies whole, if that can be made in place instead.
    fn node_of(
        &self,
        graph: &Graph,
        (range, value): &(Range<i64>, Expr),
        exposed: &[bool],
    ) -> Option<BufferId> {
        let (id, index) = value.as_load()?;
        let (node, whole) = (&graph[id], &graph[self.stage.buffer].result);
        let shape = self.shape(graph, range);
        let [own, wanted] = [&node.result, whole].map(|buffer| {
            buffer.order.iter().filter(|&&dim| shape.get(dim).is_none_or(|it| *it != 1))
        });
        let inside = whole.order.iter().skip_while(|&&dim| dim != self.dim);
        let fits = node.result.shape == shape
            && node.result.dtype == whole.dtype
            && self.slot(range).index(index) == self.stage.store
            && own.eq(wanted)
            && inside.map(|&dim| &shape[dim]).product::<Index>().estimate() >= LEAST_RUN;
        let is_made = node.pure_stage().is_some() || matches!(node.op, Op::Joined { .. });
        let is_free = !exposed[id.0] && !node.is_constant() && node.slot.is_none();
        (fits && is_made && is_free).then_some(id)
    }

    /// Adds a node that computes a part.
    fn add_node(&self, graph: &mut Graph, (range, value): &(Range<i64>, Expr)) -> BufferId {
        let Node { labels, mut result, .. } = graph[self.stage.buffer].clone();
        result.shape = self.shape(graph, range);
        let part = Stage { value: value.clone(), ..self.stage.clone() };
        let at = |index: &[Index]| part.at(&self.slot(range).index(index));
        let op = Op::Compute(vec![Stage::pure(graph.next_id(), &result.shape, at)], Form::General);
        graph.add(Node { labels, result, op, slot: None })
    }
}
