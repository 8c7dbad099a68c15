//! The check that a transformed convolution's inputs are even enough to be mixed.

use crate::graph::{Form, Graph};
use itertools::Itertools;

use tensor_ir::{Binary, BufferId, DType, Expr, Kind, Scalar};

/// How far an input may stand above the weakest pixel, or above one if that is more. At this ratio
/// it leaves errors of a few hundredths of a weight, times that pixel, in the rest of its tile.
const GREATEST_RATIO: f64 = 8192.0;

/// Below this no transform overflows.
const GREATEST_INPUT: f64 = 1e30;

/// The one tensor whose magnitudes bound those of `value`, give or take small constants.
pub fn bounded_by(graph: &Graph, value: &Expr) -> Option<BufferId> {
    let tame = |node: &&Expr| match node.kind() {
        Kind::Const(constant) => constant.to_f64().abs() <= 1.0,
        Kind::Binary(op, a, b) => {
            *op != Binary::Div
                && (a.as_constant().or(b.as_constant()).is_some() || *op != Binary::Mul)
        }
        Kind::Load(..) | Kind::Guard { .. } | Kind::Select(..) => true,
        _ => false,
    };
    let source = value.loads().map(|(id, _)| id).all_equal_value().ok()?;
    (value.nodes().iter().all(tame) && graph[source].result.dtype == DType::F32).then_some(source)
}

/// Adds nodes that stop the run if an element of `source` is too large, infinite or NaN, and
/// returns the last. Unless `channels_last`, pixels are not told apart and the limit is absolute.
pub fn watch(graph: &mut Graph, source: BufferId, channels_last: bool) -> BufferId {
    let (value, order) = (graph.value(source), graph[source].result.order.clone());
    let shape = order.iter().map(|&dim| value.shape()[dim].clone()).collect_vec();
    let (pixels, channels) = shape.split_at(shape.iter().rposition(|size| *size != 1).unwrap_or(0));
    // The bits of a magnitude order as it does, with NaN above all.
    let peaks = graph.compute_as(Form::Table, DType::I32, pixels, |pixel| {
        Expr::reduce(Binary::Larger, channels, |channel| {
            let stored = [pixel, channel].concat();
            let dims = (0..order.len()).sorted_by_key(|&n| order[n]);
            value.at(&dims.map(|n| stored[n].clone()).collect_vec()).abs().bitcast(DType::I32)
        })
    });
    let extreme = |op| Expr::reduce(op, pixels, |pixel| peaks.at(pixel));
    let weakest = if channels_last {
        let bits = graph.compute_as(Form::Table, DType::I32, &[], |_| extreme(Binary::Smaller));
        bits.at(&[]).bitcast(DType::F32)
    } else {
        Scalar::from(1f32).into()
    };
    let limit = (weakest.larger(1.0) * GREATEST_RATIO).smaller(GREATEST_INPUT);
    let safe = extreme(Binary::Larger).lt(limit.bitcast(DType::I32));
    let check = safe.vouch_for(Scalar::from(0).into());
    graph.compute_as(Form::Watch, DType::I32, &[], |_| check).id
}
