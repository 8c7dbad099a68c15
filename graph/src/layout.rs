//! Chooses the order in which each stored tensor's axes lie in memory.
//!
//! A contraction puts innermost the axis along which its weights vary, which for a convolution is
//! channels-last. Other nodes follow their largest operand. Then readers have their say.

use crate::graph::Graph;
use crate::transpose::Lanes;
use itertools::Itertools;
use tensor_ir::{Buffer, BufferId, Index, Stage, Var};

/// `is_transformed` tells the convolutions that will work on their input with the channels in lanes.
pub(crate) fn choose(graph: &mut Graph, is_transformed: &dyn Fn(&Graph, BufferId) -> bool) {
    let order = graph.prune();
    let exposed = graph.exposed();
    for &id in &order {
        put_weights_right(graph, id);
    }
    for id in order {
        let Some(stage) = graph[id].pure_stage() else { continue };
        let needed = Lanes::of_convolution(stage).filter(|_| is_transformed(graph, id));
        let needed = needed.or_else(|| Lanes::of_sampling(graph, stage));
        if !exposed[id.0] {
            graph[id].result.order = arranged(stage, &natural_order(graph, stage));
            if let Some(wanted) = wanted_order(graph, id, &exposed) {
                graph[id].result.order = wanted;
            }
        }
        if let Some(lanes) = needed {
            lanes.provide(graph, id, &exposed);
        }
    }
}

/// Makes the right factor of a contraction the one to vectorise along.
fn put_weights_right(graph: &mut Graph, id: BufferId) {
    let Some(stage) = graph[id].pure_stage() else { return };
    let Some([left, right]) = stage.contraction() else { return };
    let has_columns = stage.axes.iter().any(|axis| left.mentions(axis) && !right.mentions(axis));
    if has_columns && graph.reads_only_constants(left) && !graph.reads_only_constants(right) {
        graph.set_stage(id, stage.with_factors(right, left));
    }
}

/// The dimensions of a pure stage's buffer, with its axes in this order. Those of size one lead.
fn arranged(stage: &Stage, axes: &[&Var]) -> Vec<usize> {
    let rank = |dim: &usize| axes.iter().position(|&axis| stage.store[*dim].as_var() == Some(axis));
    (0..stage.store.len()).sorted_by_key(rank).collect()
}

/// The axis that a reduction over constant weights keeps in vector lanes.
fn lane_axis<'a>(graph: &Graph, stage: &'a Stage) -> Option<&'a Var> {
    let [left, right] = stage.contraction()?;
    let weighted = || stage.axes.iter().filter(|axis| right.mentions(axis));
    let column = weighted().rfind(|axis| !left.mentions(axis));
    column.or_else(|| weighted().next().filter(|_| graph.reads_only_constants(right)))
}

fn natural_order<'a>(graph: &Graph, stage: &'a Stage) -> Vec<&'a Var> {
    if let Some(([left, right], lanes)) = stage.contraction().zip(lane_axis(graph, stage)) {
        let class = |axis: &&Var| (*axis == lanes, !left.mentions(axis), !right.mentions(axis));
        return stage.axes.iter().sorted_by_key(class).collect();
    }
    // Among operands of one size, a layout that was chosen counts for more than the default.
    let importance = |(id, _): &(BufferId, _)| {
        let Buffer { order, .. } = &graph[*id].result;
        (!graph[*id].is_constant(), graph[*id].size(), !order.is_sorted())
    };
    let mut axes = stage.axes.iter().collect_vec();
    if let Some((id, index)) = stage.loads().max_by_key(importance) {
        let address = graph[id].result.address(index);
        let places = axes.iter().positions(|axis| address.mentions(axis)).collect_vec();
        let longest_first =
            |a: &&Var, b: &&Var| address.mean_stride(b).total_cmp(&address.mean_stride(a));
        let sorted = places.iter().map(|&place| axes[place]).sorted_by(longest_first).collect_vec();
        places.into_iter().zip(sorted).for_each(|(place, axis)| axes[place] = axis);
    }
    axes
}

/// A better order for the node's readers, if there is one.
fn wanted_order(graph: &Graph, id: BufferId, exposed: &[bool]) -> Option<Vec<usize>> {
    let buffer = &graph[id].result;
    let reads =
        || graph.readers(id).flat_map(|stage| stage.reads_of(id).map(move |index| (stage, index)));
    let (reader, index) = reads().next()?;

    // A window over each channel needs the channels in lanes. A map can transpose on the way,
    // which does not pay if the reader has to transpose back.
    if let Some(lanes) = lane_axis(graph, reader)
        && let Some(dim) = index.iter().position(|i| i.mentions(lanes))
        && !(exposed[reader.buffer.0] && index[dim].as_var().is_some())
        && !graph[id].pure_stage()?.reduces()
    {
        return Some(
            buffer.order.iter().copied().filter(|&other| other != dim).chain([dim]).collect(),
        );
    }

    // A reader that merges axes avoids dividing if they lie together, in its own order.
    let divisions =
        |buffer: &Buffer| reads().map(|(_, index)| buffer.address(index).op_count()).sum::<usize>();
    let before = divisions(buffer);
    if before == 0 {
        return None;
    }
    let axes = reader.all_axes().collect_vec();
    let last_axis = |i: &Index| axes.iter().rposition(|axis| i.mentions(axis));
    let order = (0..index.len()).sorted_by_key(|&dim| last_axis(&index[dim])).collect_vec();
    let keeps_lanes = order.last() == buffer.order.last();
    let candidate = Buffer { order, ..buffer.clone() };
    (keeps_lanes && divisions(&candidate) < before).then_some(candidate.order)
}
