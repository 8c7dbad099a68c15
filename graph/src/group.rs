//! Fusion, second half: which stored nodes share a kernel, and so never leave the cache.
//!
//! A node joins the kernel of its readers if they can all work through it slice by slice: if some
//! axes of the kernel's result index it directly in every read.

use crate::graph::Graph;
use crate::plan::Groups;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensor_ir::{BufferId, Index, Machine, Stage, Var};

const MOST_STAGES: usize = 12;

/// The multiply-adds for each result of a contraction beyond which making some results twice, where
/// blocks of a window overlap, costs more than a trip through memory.
const MOST_REPEATED_DEPTH: i64 = 256;

struct Group {
    /// The axes of the result that slice every member, once there is one.
    shared: Option<Vec<Var>>,
    members: usize,
}

struct Grouper<'a> {
    graph: &'a Graph,
    machine: &'a Machine,
    roots: Groups,
    groups: FxHashMap<BufferId, Group>,
    /// For each axis of a member, the axis of the result that it runs with.
    ties: FxHashMap<Var, Var>,
}

/// Extends `closed`, whose kernels take no more nodes.
pub(crate) fn group(graph: &mut Graph, closed: Groups, machine: &Machine) -> Groups {
    let order = graph.prune();
    let exposed = graph.exposed();
    let groups =
        closed.values().map(|&root| (root, Group { shared: None, members: MOST_STAGES })).collect();
    let mut grouper = Grouper { graph, machine, roots: closed, groups, ties: FxHashMap::default() };
    for id in order.into_iter().rev().filter(|id| !exposed[id.0]) {
        grouper.try_to_join(id);
    }
    grouper.roots
}

impl Grouper<'_> {
    fn try_to_join(&mut self, id: BufferId) -> Option<()> {
        let graph = self.graph;
        let stage = graph[id].pure_stage()?;
        let root = graph
            .users(id)
            .map(|user| self.roots.get(&user).copied().unwrap_or(user))
            .all_equal_value()
            .ok()?;
        let [result] = graph[root].stages() else { return None };
        let members = self.groups.get(&root).map_or(0, |group| group.members);
        if graph[id].is_constant() != graph[root].is_constant()
            || result.is_ordered()
            || result.value.as_load().is_some() && !graph[id].result.order.is_sorted()
            || members == MOST_STAGES
        {
            return None;
        }
        let readers = graph.users(id).flat_map(|user| graph[user].stages());
        let reads = readers
            .flat_map(Stage::loads)
            .filter(|(read, _)| *read == id)
            .map(|(_, i)| i)
            .collect_vec();
        let tied = |i: &Index| i.as_var().map(|axis| self.ties.get(axis).unwrap_or(axis).clone());
        let tie = |dim: usize| {
            let axis = reads.iter().map(|index| tied(&index[dim])).all_equal_value().ok()??;
            Some((stage.store[dim].as_var()?.clone(), result.axes.contains(&axis).then_some(axis)?))
        };
        let ties = (0..stage.store.len()).filter_map(tie).collect_vec();
        let slicing = ties.iter().map(|(_, axis)| axis.clone()).collect_vec();

        let shared = if self.is_weighted(result) || is_window(result) {
            self.feeds(id, stage, root, members).then(Vec::new)?
        } else {
            self.shares_rows(id, stage, root, slicing)?
        };
        self.ties.extend(ties);
        self.roots.insert(id, root);
        self.groups.insert(root, Group { shared: Some(shared), members: members + 1 });
        Some(())
    }

    /// Whether a stage is a contraction with constant weights.
    fn is_weighted(&self, stage: &Stage) -> bool {
        stage
            .contraction()
            .is_some_and(|[_, right]| right.loads().all(|(id, _)| self.graph[id].is_constant()))
    }

    /// Whether a node prepares the input of a convolution, a pooling or a weighted contraction.
    fn feeds(&self, id: BufferId, stage: &Stage, root: BufferId, members: usize) -> bool {
        let result = &self.graph[root].stages()[0];
        let in_epilogue = result.epilogue_loads().iter().any(|(read, _)| *read == id);
        let normalises = |operand: BufferId| {
            let reduces =
                |stage: &Stage| stage.value.reduction().is_some() && stage.contraction().is_none();
            self.graph[operand].stages().iter().any(reduces)
                && self.graph[operand].result.elements().estimate()
                    < self.graph[id].result.elements().estimate()
        };
        if stage.value.reduction().is_none() {
            return members == 0 && !in_epilogue && !self.graph.operands(id).any(normalises);
        }
        // A window over each channel can have its channels made a few at a time.
        let per_channel = result.contraction().is_none_or(|[left, right]| {
            result.axes.iter().all(|axis| left.mentions(axis) || !right.mentions(axis))
        });
        let depth: Index = stage.reduced_axes().iter().map(Var::extent).product();
        let only_window = self.graph.users(id).count() == 1 && members <= 1 && !in_epilogue;
        let pointwise =
            self.is_weighted(stage) && !is_window(stage) && depth.estimate() <= MOST_REPEATED_DEPTH;
        is_window(result) && per_channel && only_window && pointwise
    }

    /// The axes by which the group is sliced once the node has joined, if it may.
    fn shares_rows(
        &self,
        id: BufferId,
        stage: &Stage,
        root: BufferId,
        slicing: Vec<Var>,
    ) -> Option<Vec<Var>> {
        let in_right = |user: BufferId| {
            let factors = self.graph[user].stages()[0].contraction();
            factors.is_some_and(|[_, right]| right.loads().any(|(read, _)| read == id))
        };
        if self.is_weighted(stage) || is_window(stage) || self.graph.users(id).any(in_right) {
            return None;
        }
        // A contraction needs whole rows, which only a reduction along them ensures.
        let is_sliced_finely =
            |shared: &[Var]| shared.len() == self.graph[root].stages()[0].axes.len();
        let before = self.groups.get(&root).and_then(|group| group.shared.as_ref());
        let shared = before.map_or_else(
            || slicing.clone(),
            |before| before.iter().filter(|axis| slicing.contains(axis)).cloned().collect(),
        );
        let slices: Index = shared.iter().map(Var::extent).product();
        let slice =
            |id: BufferId| self.graph[id].result.elements().estimate() / slices.estimate().max(1);
        let cached = slice(id).max(slice(root)) <= self.machine.l2_bytes / 16;
        // Only a reduction along the rows may make the slices larger.
        let narrows = before.is_some_and(|before| shared.len() < before.len());
        let is_first_reduction = stage.value.reduction().is_some()
            && before.is_none_or(|before| is_sliced_finely(before));
        let has_rows = stage.contraction().is_none() || !is_sliced_finely(&shared);
        // Slices that lie side by side in lanes go together, so they make few tasks.
        let (buffer, result) = (&self.graph[root].result, &self.graph[root].stages()[0]);
        let innermost = buffer.order.iter().rev().find_map(|&dim| result.store[dim].as_var());
        let in_lanes =
            innermost.is_some_and(|axis| shared.contains(axis)) && !is_sliced_finely(&shared);
        let has_rows =
            has_rows && !(in_lanes && slices.estimate() < 256 * self.machine.threads as i64);
        (cached && has_rows && !shared.is_empty() && (!narrows || is_first_reduction))
            .then_some(shared)
    }
}

/// Whether a stage reduces over windows that overlap.
fn is_window(stage: &Stage) -> bool {
    let overlaps = |i: &Index| {
        let stride = |axis| {
            i.stride(axis).map(|stride| stride.estimate().abs()).filter(|&stride| stride != 0)
        };
        let reach: i64 = stage
            .reduced_axes()
            .iter()
            .filter_map(|tap| Some(stride(tap)? * (tap.extent().estimate() - 1)))
            .sum();
        stage.axes.iter().filter_map(stride).any(|step| step <= reach)
    };
    stage
        .value
        .reduction()
        .is_some_and(|total| total.loads().any(|(_, index)| index.iter().any(overlaps)))
}
