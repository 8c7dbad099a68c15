//! On a CPU, 16-bit floats between operators are held in 32 bits. Arithmetic is done in those anyway,
//! and converting each element as often as a contraction loads it costs more than its bytes do.

use crate::graph::{Graph, Op};
use tensor_ir::{BufferId, DType, Expr, Kind};

/// Arithmetic on 16-bit floats is done in `F32`, and rounded only where it is stored or cast.
pub(crate) fn unrounded(graph: &Graph, value: Expr) -> Expr {
    let Kind::Cast(dtype @ (DType::F16 | DType::BF16), exact) = value.kind() else { return value };
    let is_narrow = |id: BufferId| graph[id].result.dtype == *dtype;
    let sums_narrow = |id: BufferId| {
        graph[id].stages().iter().any(|stage| stage.reduces()) && graph.operands(id).all(is_narrow)
    };
    let is_arithmetic = exact.dtype() == DType::F32
        && exact.loads().all(|(id, _)| is_narrow(id) || sums_narrow(id));
    if is_arithmetic { exact.clone() } else { value }
}

pub(crate) fn intermediates(graph: &mut Graph) {
    let order = graph.prune();
    let exposed = graph.exposed();
    // Users go first, since they are judged by their operands' own types.
    for id in order.into_iter().rev() {
        let (dtype, op) = (graph[id].result.dtype, &graph[id].op);
        let Op::Compute(stages, form) = op else { continue };
        if !is_narrow_activation(graph, id) {
            continue;
        }
        let (mut stages, form) = (stages.clone(), form.clone());
        if !exposed[id.0] && graph[id].pure_stage().is_some() {
            // The other side of a comparison may have been rounded.
            let is_compared = graph.users(id).any(|user| graph[user].result.dtype == DType::Bool);
            let value = stages[0].value.clone();
            stages[0].value = if is_compared { value.cast(dtype) } else { unrounded(graph, value) };
            graph[id].result.dtype = DType::F32;
        } else {
            // What it copies may no longer be rounded.
            stages.iter_mut().for_each(|stage| stage.value = stage.value.cast(dtype));
        }
        graph[id].op = Op::Compute(stages, form);
    }
}

/// Gives a wide copy to each left factor that is still narrow, as a model's input is.
pub(crate) fn left_factors(graph: &mut Graph) {
    for id in graph.prune() {
        let Some(stage) = graph[id].pure_stage().cloned() else { continue };
        let Some([left, right]) = stage.contraction() else { continue };
        let narrow = left.as_load().filter(|(source, _)| is_narrow_activation(graph, *source));
        let Some((source, index)) = narrow else { continue };
        graph.label_as(id);
        let source = graph.value(source);
        let copy = graph.compute(DType::F32, source.shape(), |at| source.at(at));
        graph.set_stage(id, stage.with_factors(&copy.at(index), right));
    }
}

fn is_narrow_activation(graph: &Graph, id: BufferId) -> bool {
    matches!(graph[id].result.dtype, DType::F16 | DType::BF16) && !graph[id].is_constant()
}
