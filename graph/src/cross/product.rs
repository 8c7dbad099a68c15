//! Recognises a product with dense constant weights, cuts its sum in three, and weighs the cost.

use crate::graph::{Graph, Op};
use itertools::Itertools;
use std::fmt;
use tensor_ir::{BufferId, DType, Expr, Index, Kind, Machine, Stage, Substitution, Tensor, Var};

/// How many weights are looked at to tell whether most are zero.
const SAMPLES: usize = 256;

/// The cycles that a crossed step takes for one vector of results, against 1.5 for three multiplies.
const CYCLES_PER_STEP: f64 = 1.08;

/// The cycles to prepare one vector of inputs, to finish one of results, and to scale one row.
const CYCLES_PER_INPUT: f64 = 4.0;
const CYCLES_PER_RESULT: f64 = 2.0;
const CYCLES_PER_ROW: f64 = 40.0;

/// The share of the direct form's time that the crossed one must beat.
const SHARE: f64 = 0.9;

/// With fewer rows than this, the time goes on fetching the weights.
const LEAST_ROWS: i64 = 12;

/// The rows that a thread needs to take a block of its own.
const BLOCK_ROWS: i64 = 32;

/// Widening 16-bit weights takes the adders' time. With this many rows they are kept wide instead.
const ROWS_FOR_WIDE_WEIGHTS: i64 = 192;

/// A contraction with one axis for its rows, whose channels are `third` and `step`.
pub struct Product {
    pub stage: Stage,
    pub left: Expr,
    pub right: Expr,
    is_narrow: bool,
    pub row: Var,
    pub columns: Vec<Var>,
    /// The other axes of the sum.
    pub taps: Vec<Var>,
    pub third: Var,
    pub step: Var,
    /// How many channels the last third repeats of the one before it.
    overlap: i64,
}

impl Product {
    pub fn recognise(graph: &Graph, id: BufferId) -> Option<Self> {
        let stage = graph[id].pure_stage().filter(|_| !graph[id].is_constant())?;
        let [left, right] = stage.contraction().filter(|[_, right]| is_dense(graph, right))?;
        let in_memory = graph[id].result.order.iter().filter_map(|&dim| stage.store[dim].as_var());
        let (columns, rows): (Vec<_>, Vec<_>) = in_memory.cloned().partition(|a| right.mentions(a));
        let address = left.as_load().map(|(id, index)| graph[id].result.address(index))?;
        let mut taps = stage.reduced_axes().to_vec();
        taps.sort_by(|a, b| address.mean_stride(b).total_cmp(&address.mean_stride(a)));
        let is_fixed = |axis: &Var| axis.extent().as_constant().is_some_and(|extent| extent > 0);
        let is_regular = taps.iter().chain(&columns).all(is_fixed)
            && !columns.iter().any(|axis| left.mentions(axis))
            && !(rows.is_empty() || columns.is_empty());
        let channel = taps.pop().filter(|it| is_regular && address.stride(it) == Some(1.into()))?;

        let heights = rows.iter().map(|axis| axis.extent().clone()).collect_vec();
        let row = Var::below("row", heights.iter().product::<Index>());
        let (channels, steps) = (channel.extent(), channel.extent().div_ceil(3));
        let (third, step) = (Var::below("third", 3), Var::below("step", &steps));
        let start = (Index::from(&third) * &steps).lesser(channels - &steps);
        let placed = rows.into_iter().zip(Index::from(&row).unflatten(&heights)).collect_vec();
        let mut cut =
            Substitution::of(placed.iter().cloned().chain([(channel.clone(), start + &step)]));
        let [left, right] = [left, right].map(|side| cut.apply(side));
        let mut placed = Substitution::of(placed);
        let axes = [std::slice::from_ref(&row), &columns].concat();
        let (store, value) = (placed.indices(&stage.store), placed.apply(&stage.value));
        let is_narrow = right.stored_type(|id| graph[id].result.dtype) != DType::F32;
        let (stage, overlap) =
            (Stage { axes, store, value, ..stage.clone() }, steps * 3 - channels);
        let overlap = overlap.as_constant()?;
        Some(Self { stage, left, right, is_narrow, row, columns, taps, third, step, overlap })
    }

    /// The terms in each sum.
    pub fn depth(&self) -> i64 {
        3 * count(&self.taps) * self.step.extent().estimate()
    }

    /// A factor for each `third` and `step`. Zeros take out the channels that are repeated, and
    /// changes of sign keep the excess of inputs that are all positive from building up.
    pub fn signs(&self) -> Tensor {
        let steps = self.step.extent().estimate();
        let signs = (0..3).cartesian_product(0..steps).map(|channel| match channel {
            (0, step) if step % 2 == 1 => -1f32,
            (2, step) if step < self.overlap => 0.0,
            _ => 1.0,
        });
        Tensor::new(&[3, steps as usize], signs.collect()).expect("there is a sign for each")
    }

    pub fn pays(&self, machine: &Machine) -> bool {
        let (lanes, steps) = (machine.lanes() as f64, self.step.extent().estimate() as f64);
        let rows = self.row.extent().as_constant();
        // Threads that share the columns of a few rows each prepare them all.
        let blocks = rows.map_or(i64::MAX, |rows| (rows / BLOCK_ROWS).max(1));
        let sharers = machine.threads.div_ceil(blocks as usize) as f64;
        let (taps, vectors) =
            (count(&self.taps) as f64, (count(&self.columns) as f64 / lanes / sharers).ceil());
        let direct = taps * (3.0 * steps - self.overlap as f64) * vectors / 2.0;
        let crossed = (taps * steps * CYCLES_PER_STEP + CYCLES_PER_RESULT) * vectors
            + taps * 3.0 * (steps / lanes).ceil() * CYCLES_PER_INPUT
            + CYCLES_PER_ROW;
        let has_rows = match self.is_narrow {
            true => self.row.extent().estimate() >= ROWS_FOR_WIDE_WEIGHTS,
            false => rows.is_none_or(|rows| rows >= LEAST_ROWS),
        };
        machine.can_cross() && has_rows && crossed < SHARE * direct
    }
}

/// The name of the knob that chooses this form.
impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rows, columns) = (self.row.extent().estimate(), count(&self.columns));
        write!(f, "cross {rows} rows from {} to {columns}", self.depth())
    }
}

fn count(axes: &[Var]) -> i64 {
    axes.iter().map(Var::extent).product::<Index>().estimate()
}

/// Whether a factor is float weights, few of which are zero. Those that select or add up inputs
/// are expected to do so exactly.
fn is_dense(graph: &Graph, factor: &Expr) -> bool {
    let load = if let Kind::Cast(_, wide) = factor.kind() { wide } else { factor };
    let is_weights = |id: &BufferId| graph[*id].is_constant() && graph[*id].result.dtype.is_float();
    let weights = load.as_load().map(|(id, _)| id).filter(is_weights);
    let Some(weights) = weights.filter(|_| factor.dtype() == DType::F32) else { return false };
    let largest_operand = |&id: &BufferId| graph.operands(id).max_by_key(|&id| graph[id].size());
    std::iter::successors(Some(weights), largest_operand).any(|id| {
        let Op::Constant(tensor) = &graph[id].op else { return false };
        let (view, size) = (tensor.view(), graph[id].size() as usize);
        // A large prime step falls in with no pattern of rows and columns.
        let zeros = (0..SAMPLES).filter(|n| view.scalar(n * 1_000_003 % size).to_f64() == 0.0);
        // It may be just one of several that were merged.
        8 * size as i64 >= graph[weights].size().max(1) && zeros.count() < SAMPLES / 4
    })
}
