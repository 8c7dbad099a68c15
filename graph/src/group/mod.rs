//! Fusion, second half: which stored nodes share a kernel, and so never leave the cache.
//!
//! A node joins the kernel of its readers if they can all work through it slice by slice: if some
//! axes of the kernel's result index it directly in every read. Layers with weights or windows
//! make [chains](chain) instead.

mod chain;
mod layer;

use crate::Goal;
use crate::graph::Graph;
use crate::plan::Groups;
use chain::Chains;
use itertools::Itertools;
use layer::{Layer, is_weighted, overlaps};
use rustc_hash::FxHashMap;
use tensor_ir::{BufferId, Index, Machine, Stage, Var};

const MOST_STAGES: usize = 12;

/// The bytes of second-level cache for each element of a slice: room for four slices of floats.
const CACHE_PER_ELEMENT: i64 = 16;

/// The slices that each thread needs if they lie side by side in lanes, and so go together.
const LEAST_SLICES_IN_LANES: i64 = 256;

struct Group {
    form: Form,
    members: usize,
}

enum Form {
    /// These axes of the result slice every member.
    Sliced(Vec<Var>),
    Chain,
}

struct Grouper<'a> {
    graph: &'a Graph,
    machine: &'a Machine,
    chains: Chains<'a>,
    roots: Groups,
    groups: FxHashMap<BufferId, Group>,
    /// For each axis of a member, the axis of the result that it runs with.
    ties: FxHashMap<Var, Var>,
}

/// Extends `closed`, whose kernels take no more nodes.
pub(crate) fn group(graph: &mut Graph, closed: Groups, goal: Goal) -> Groups {
    let order = graph.prune();
    let exposed = graph.exposed();
    let full = |&root| (root, Group { form: Form::Chain, members: MOST_STAGES });
    let groups = closed.values().map(full).collect();
    let (machine, chains, ties) = (goal.machine, Chains { graph, goal }, FxHashMap::default());
    let mut grouper = Grouper { graph, machine, chains, roots: closed, groups, ties };
    for id in order.into_iter().rev().filter(|id| !exposed[id.0]) {
        grouper.try_to_join(id);
    }
    grouper.roots
}

impl Grouper<'_> {
    fn try_to_join(&mut self, id: BufferId) -> Option<()> {
        let graph = self.graph;
        let stage = graph[id].pure_stage()?;
        let root_of = |user| self.roots.get(&user).copied().unwrap_or(user);
        let root = graph.users(id).map(root_of).all_equal_value().ok()?;
        let [result] = graph[root].stages() else { return None };
        let members = self.groups.get(&root).map_or(0, |group| group.members);
        let transposes = result.value.as_load().is_some() && !graph[id].result.order.is_sorted();
        if graph[id].is_constant() != graph[root].is_constant()
            || result.is_ordered()
            || transposes
            || members == MOST_STAGES
        {
            return None;
        }
        let ties = self.ties_of(stage, result);
        let slicing = ties.iter().map(|(_, axis)| axis.clone()).collect();
        let form = match self.groups.get(&root).map(|group| &group.form) {
            Some(Form::Sliced(before)) => self.shares_rows(stage, result, slicing, Some(before))?,
            None if !self.starts_chain(stage, result) => {
                self.shares_rows(stage, result, slicing, None)?
            }
            _ => self.chains.takes(stage, result, members).then_some(Form::Chain)?,
        };
        self.ties.extend(ties);
        self.roots.insert(id, root);
        self.groups.insert(root, Group { form, members: members + 1 });
        Some(())
    }

    /// Whether the kernel of `result` would be a chain with `stage` as its first member.
    fn starts_chain(&self, stage: &Stage, result: &Stage) -> bool {
        let pools = || Layer::of(self.graph, result).is_some() && is_weighted(self.graph, stage);
        is_weighted(self.graph, result) || overlaps(result) || pools()
    }

    /// Each axis of `stage` that every read indexes by one axis of `result`, with that axis.
    fn ties_of(&self, stage: &Stage, result: &Stage) -> Vec<(Var, Var)> {
        let readers = self.graph.readers(stage.buffer);
        let reads = readers.flat_map(|reader| reader.reads_of(stage.buffer)).collect_vec();
        let tied = |i: &Index| i.as_var().map(|axis| self.ties.get(axis).unwrap_or(axis).clone());
        let tie = |(dim, own): (usize, &Index)| {
            let axis = reads.iter().map(|index| tied(&index[dim])).all_equal_value().ok()??;
            result.axes.contains(&axis).then_some((own.as_var()?.clone(), axis))
        };
        stage.store.iter().enumerate().filter_map(tie).collect()
    }

    /// Whether a node is in the right factor of a contraction, which is packed whole.
    fn is_packed(&self, id: BufferId) -> bool {
        self.graph.users(id).any(|user| {
            self.graph[user].stages()[0].contraction().is_some_and(|[_, right]| right.reads(id))
        })
    }

    /// How the group of `result` is sliced once `stage` has joined, if it may. `slicing` are the axes by
    /// which `stage` can be, and `before` those by which any earlier members are.
    fn shares_rows(
        &self,
        stage: &Stage,
        result: &Stage,
        slicing: Vec<Var>,
        before: Option<&[Var]>,
    ) -> Option<Form> {
        if is_weighted(self.graph, stage) || overlaps(stage) || self.is_packed(stage.buffer) {
            return None;
        }
        let shared = match before {
            Some(before) => before.iter().filter(|axis| slicing.contains(axis)).cloned().collect(),
            None => slicing,
        };
        // Only the first reduction along the rows may make the slices larger.
        let fits = before.is_none_or(|before| {
            shared.len() == before.len() || stage.reduces() && is_elementwise(before, result)
        });
        (fits && self.are_good_slices(&shared, stage, result)).then_some(Form::Sliced(shared))
    }

    /// Whether slices along `shared` stay in cache, suit `stage`, and make enough tasks.
    fn are_good_slices(&self, shared: &[Var], stage: &Stage, result: &Stage) -> bool {
        let (node, root) = (&self.graph[stage.buffer], &self.graph[result.buffer]);
        let slices = shared.iter().map(Var::extent).product::<Index>().estimate();
        let elements = node.size().max(root.size()) / slices.max(1);
        if shared.is_empty() || elements > self.machine.l2_bytes / CACHE_PER_ELEMENT {
            return false;
        }
        if is_elementwise(shared, result) {
            // A contraction needs whole rows, which only a reduction along them ensures.
            return stage.contraction().is_none();
        }
        let innermost = root.result.order.iter().rev().find_map(|&dim| result.store[dim].as_var());
        let in_lanes = innermost.is_some_and(|axis| shared.contains(axis));
        !in_lanes || slices >= LEAST_SLICES_IN_LANES * self.machine.threads as i64
    }
}

/// Whether slices along `shared` are single elements of `result`.
fn is_elementwise(shared: &[Var], result: &Stage) -> bool {
    shared.len() == result.axes.len()
}
