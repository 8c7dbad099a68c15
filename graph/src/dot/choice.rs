//! Which contractions go on dot products.
//!
//! Each product that is rounded to 16 bits adds about the same error, and saves time in proportion to
//! its work. So those that are small for their model stay as they are.

use crate::graph::{Graph, Op};
use crate::{Algorithms, Goal, winograd};
use itertools::Itertools;
use rustc_hash::FxHashSet;
use tensor_ir::{Binary, BufferId, DType, Expr, Index, Stage, Var};

/// With fewer columns or channels than this, rounding costs what the multiplies would save.
const LEAST_WIDTH: i64 = 24;

/// A product is rounded only if it has this share of the work of the product that a typical multiply
/// of the model is in.
const LEAST_SHARE: f64 = 1.0 / 32.0;

/// With fewer rows than this, a product takes as long as its weights take to arrive.
const LEAST_ROWS: f64 = 16.0;

/// Each contraction that a dot product suits, with that instruction.
pub fn chosen(graph: &mut Graph, goal: Goal) -> Vec<(BufferId, Binary)> {
    let order = graph.prune();
    let (graph, sensitive) = (&*graph, sensitive(graph, &order));
    let running = order.iter().filter(|&&id| !graph[id].is_constant());
    let products = running.filter_map(|&id| Product::of(graph[id].pure_stage()?)).collect_vec();
    let moment = |n| products.iter().map(|product| product.work().powi(n)).sum::<f64>();
    let least = LEAST_SHARE * moment(2) / moment(1);

    let choose = |product: &Product| {
        let (id, [left, right]) = (product.stage.buffer, product.factors);
        let op = match [left, right].map(|factor| graph.stored_type(factor)) {
            _ if product.width == 1 || product.channels == 1 => return None,
            [DType::U8, DType::I8] if goal.machine.has_dot(Binary::Dot4) => Binary::Dot4,
            [DType::U8 | DType::I8, DType::U8 | DType::I8] => {
                (!winograd::suits(graph, id, goal)).then_some(Binary::Dot2)?
            }
            _ => {
                let is_allowed = goal.algorithms == Algorithms::I16
                    && left.dtype() == DType::F32
                    && right.loads().count() == 1
                    && !graph.operands(id).chain([id]).any(|it| sensitive.contains(&it));
                let pays = || {
                    product.width.min(product.channels) >= LEAST_WIDTH
                        && product.work() >= least
                        && !winograd::suits(graph, id, goal)
                };
                (is_allowed && goal.knobs.flag(product.name(), pays())).then_some(Binary::Dot2)?
            }
        };
        Some((id, op))
    };
    products.iter().filter_map(choose).collect()
}

/// The summed axis to make words along: the longest that is not a window's.
pub fn channel(stage: &Stage) -> Option<&Var> {
    let index = stage.factors()?[0].as_load().map_or(&[][..], |(_, index)| index);
    let is_plain = |axis: &Var| index.iter().any(|i| i.as_var() == Some(axis));
    stage.reduced_axes().iter().max_by_key(|axis| (is_plain(axis), axis.extent().estimate()))
}

/// A contraction, at typical sizes.
struct Product<'a> {
    stage: &'a Stage,
    factors: [&'a Expr; 2],
    width: i64,
    channels: i64,
}

impl<'a> Product<'a> {
    fn of(stage: &'a Stage) -> Option<Self> {
        let factors @ [left, right] = stage.contraction()?;
        let columns = stage.axes.iter().filter(|axis| right.mentions(axis) && !left.mentions(axis));
        let width = columns.map(Var::extent).product::<Index>().estimate();
        Some(Self { stage, factors, width, channels: channel(stage)?.extent().estimate() })
    }

    /// The name of its knob.
    fn name(&self) -> String {
        let [results, depth] = [&self.stage.axes, self.stage.reduced_axes()]
            .map(|axes| axes.iter().map(|axis| axis.extent().estimate()).format("x"));
        format!("i16 {depth} to {results}")
    }

    fn work(&self) -> f64 {
        let weights = self.stage.all_axes().filter(|axis| self.factors[1].mentions(axis));
        let weights = weights.map(Var::extent).product::<Index>().estimate() as f64;
        (self.stage.iterations().estimate() as f64).max(weights * LEAST_ROWS)
    }
}

/// The nodes from which a size is worked out, or the input of an 8-bit product. Rounding to whole
/// numbers would turn a small error in them into a large one. Their other readers stay exact with them.
fn sensitive(graph: &Graph, order: &[BufferId]) -> FxHashSet<BufferId> {
    let is_quantised =
        |stage: &Stage| stage.contraction().is_some_and(|[left, _]| left.dtype().is_integer());
    let rounds = |id: &BufferId| {
        matches!(graph[*id].op, Op::Read { .. }) || graph[*id].stages().iter().any(is_quantised)
    };
    let needed = graph.needed_by(order.iter().copied().filter(rounds));
    let is_computed = |id: &BufferId| !graph[*id].is_constant() && !graph[*id].stages().is_empty();
    needed.into_iter().filter(is_computed).collect()
}
