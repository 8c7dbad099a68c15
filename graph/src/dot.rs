//! Contractions on integer dot products: those of 8-bit tensors and, if the user allows it, those
//! of floats, scaled and rounded to 16 bits.
//!
//! Two or four elements of each factor share a 32-bit word, and the contraction sums over words.
//! A word's elements lie a half or a quarter of the axis apart, so that making it takes only
//! contiguous loads.

use crate::build::Value;
use crate::graph::{Form, Graph, Op};
use crate::{Algorithms, winograd};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensor_ir::plan::IMPRECISE;
use tensor_ir::{Binary, BufferId, DType, Expr, Index, Machine, Scalar, Stage, Substitution, Var};

/// The norm to which a row is scaled, so that each element fits 16 bits. With a column of at most
/// twice this norm, no dot product can leave 32 bits.
const NORM: f64 = 32_700.0;

/// The length that a symbolic sum is allowed for. Beyond it, overflow would need all rounding errors
/// to line up.
const LONGEST_UNKNOWN: i64 = 1 << 24;

/// With fewer columns or channels than this, rounding costs what the multiplies would save.
const LEAST_WIDTH: i64 = 24;

/// A factor as a plain load, whose dimension `channel` is indexed by just the summed axis.
struct Factor {
    source: Value,
    index: Vec<Index>,
    channel: usize,
}

/// A factor's words, and what one unit in them is worth.
#[derive(Clone)]
struct Words {
    words: Value,
    unit: Option<Value>,
}

/// What is summed over in each dimension of a factor.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Summed {
    Nothing,
    All,
    /// This many elements, at any place.
    Window(i64),
}

/// Returns whether anything changed.
pub(crate) fn rewrite(graph: &mut Graph, machine: &Machine, algorithms: Algorithms) -> bool {
    let mut made = FxHashMap::default();
    for id in graph.prune().into_iter().filter(|_| machine.has_dot(Binary::Dot2)) {
        let Some(stage) = graph[id].pure_stage().filter(|_| !graph[id].is_constant()) else {
            continue;
        };
        let Some(channel) = channel(stage) else {
            continue;
        };
        let Some(op) = instruction(graph, id, stage, channel, machine, algorithms) else {
            continue;
        };
        let (mut stage, channel) = (stage.clone(), channel.clone());
        graph.label = graph[id].labels[0].clone();
        let factors = stage
            .factors()
            .expect("it is a contraction")
            .map(|factor| Factor::of(graph, &stage, factor, &channel));
        let [Some(left), Some(right)] = factors else { continue };

        let word = Var::below(channel.name(), channel.extent().div_ceil(elements(op)));
        let [(a, a_unit), (b, b_unit)] =
            [(left, false), (right, true)].map(|(factor, is_right)| {
                let summed = factor.summed(stage.reduced_axes());
                let key = (factor.source.id, factor.channel, summed.clone(), op, is_right);
                let made: &Words =
                    made.entry(key).or_insert_with(|| factor.words(graph, op, &summed, is_right));
                let mut index = factor.index.clone();
                index[factor.channel] = Index::from(&word);
                (made.words.at(&index), made.unit.as_ref().map(|unit| unit.broadcast_at(&index)))
            });
        let axes = stage
            .reduced_axes()
            .iter()
            .map(|axis| if *axis == channel { word.clone() } else { axis.clone() });
        let mut total = Expr::reduce_over(Binary::Add, axes.collect(), a.binary(op, &b));
        if let (Some(a_unit), Some(b_unit)) = (a_unit, b_unit) {
            total = total.cast(DType::F32) * b_unit * a_unit;
        }
        stage.value =
            stage.value.replace(stage.value.reduction().expect("it is a contraction"), &total);
        graph.redefine(id, Op::Compute(vec![stage], Form::General));
    }
    !made.is_empty()
}

/// The summed axis to make words along: the longest that is not a window's.
fn channel(stage: &Stage) -> Option<&Var> {
    let index = stage.factors()?[0].as_load().map_or(&[][..], |(_, index)| index);
    let is_plain = |axis: &Var| index.iter().any(|i| i.as_var() == Some(axis));
    stage.reduced_axes().iter().max_by_key(|axis| (is_plain(axis), axis.extent().estimate()))
}

fn elements(op: Binary) -> i64 {
    if op == Binary::Dot4 { 4 } else { 2 }
}

/// The dot product that suits a stage, if any does.
fn instruction(
    graph: &Graph,
    id: BufferId,
    stage: &Stage,
    channel: &Var,
    machine: &Machine,
    algorithms: Algorithms,
) -> Option<Binary> {
    let [left, right] = stage.contraction()?;
    let columns = stage.axes.iter().filter(|axis| right.mentions(axis) && !left.mentions(axis));
    let width = columns.map(Var::extent).product::<Index>().estimate();
    let stored = |factor: &Expr| factor.as_load().map(|(id, _)| graph[id].result.dtype);
    match (stored(left), stored(right)) {
        _ if width == 1 || channel.extent().estimate() == 1 => None,
        (Some(DType::U8), Some(DType::I8)) if machine.has_dot(Binary::Dot4) => Some(Binary::Dot4),
        (Some(DType::U8 | DType::I8), Some(DType::U8 | DType::I8)) => Some(Binary::Dot2),
        _ => {
            let wide = width.min(channel.extent().estimate()) >= LEAST_WIDTH;
            let allowed = algorithms == Algorithms::I16
                && left.dtype() == DType::F32
                && right.loads().count() == 1;
            (allowed && wide && !winograd::suits(graph, id, machine, algorithms))
                .then_some(Binary::Dot2)
        }
    }
}

impl Factor {
    fn of(graph: &mut Graph, stage: &Stage, factor: &Expr, channel: &Var) -> Option<Self> {
        let summed = |i: &Index| stage.reduced_axes().iter().any(|axis| i.mentions(axis));
        let slides = |i: &Index| summed(i) && i.as_var().is_none();
        if let Some((id, index)) = factor.as_load()
            && let Ok(dim) = index.iter().positions(|i| i.mentions(channel)).exactly_one()
            && index[dim].as_var().is_some()
            && graph[id].result.shape[dim] == *channel.extent()
        {
            return Some(Self { source: graph.value(id), index: index.to_vec(), channel: dim });
        }
        // Anything else gets a dimension for each axis, unless that would unfold windows.
        let taps = stage.reduced_axes().len() > 1
            && factor.loads().any(|(_, index)| index.iter().any(slides));
        let axes = stage
            .axes
            .iter()
            .chain(stage.reduced_axes())
            .filter(|axis| factor.mentions(axis))
            .collect_vec();
        let dim = axes.iter().position(|&axis| axis == channel).filter(|_| !taps)?;
        let shape = axes.iter().map(|axis| axis.extent().clone()).collect_vec();
        let dtype = factor.as_load().map_or(factor.dtype(), |(id, _)| graph[id].result.dtype);
        let moved = |at: &[Index]| {
            Substitution::of(axes.iter().copied().cloned().zip(at.iter().cloned())).apply(factor)
        };
        Some(Self {
            source: graph.compute(dtype, &shape, moved),
            index: axes.into_iter().map(Index::from).collect(),
            channel: dim,
        })
    }

    fn summed(&self, axes: &[Var]) -> Vec<Summed> {
        let summed = |(i, size): (&Index, &Index)| {
            let taps = axes.iter().filter(|axis| i.mentions(axis)).map(Var::extent).collect_vec();
            match taps.iter().copied().product::<Index>().as_constant() {
                _ if taps.is_empty() => Summed::Nothing,
                Some(count) if *size != count => Summed::Window(count),
                _ => Summed::All,
            }
        };
        self.index.iter().zip(self.source.shape()).map(summed).collect()
    }

    fn words(&self, graph: &mut Graph, op: Binary, summed: &[Summed], is_right: bool) -> Words {
        let unit = self.source.dtype().is_float().then(|| self.unit(graph, summed, is_right));
        let scale = unit
            .as_ref()
            .map(|unit| graph.compute(DType::F32, unit.shape(), |at| unit.at(at).reciprocal()));
        let (count, mut shape) = (elements(op), self.source.shape().to_vec());
        let (length, bits) = (shape[self.channel].clone(), 32 / count);
        shape[self.channel] = length.div_ceil(count);
        let words = graph.compute(DType::I32, &shape, |at| {
            let scale = scale.as_ref().map(|scale| scale.broadcast_at(at));
            let fields = (0..count).map(|n| {
                let mut index = at.to_vec();
                index[self.channel] = &at[self.channel] + &shape[self.channel] * n;
                let element =
                    Expr::guard([&length - &index[self.channel] - 1], self.source.at(&index), 0);
                // Adding this leaves the nearest whole number in the low bits.
                let whole = scale.as_ref().map_or(element.clone(), |scale| {
                    element.fma(scale, 12_582_912.0).bitcast(DType::I32)
                });
                let field = if n + 1 < count && self.source.dtype() != DType::U8 {
                    whole & ((1 << bits) - 1)
                } else {
                    whole
                };
                if n == 0 { field } else { field << (n * bits) }
            });
            fields.reduce(|word, field| word | field).expect("a word has fields")
        });
        Words { words, unit }
    }

    /// For each row, what it is divided by so that whatever one result sums over has a norm within
    /// [`NORM`], or twice that for the right factor. It has size one where something is summed.
    fn unit(&self, graph: &mut Graph, summed: &[Summed], is_right: bool) -> Value {
        let all = summed.iter().map(|&summed| summed == Summed::All).collect_vec();
        let windows = summed.iter().map(|summed| matches!(summed, Summed::Window(_))).collect_vec();
        let taps = summed
            .iter()
            .map(|summed| if let Summed::Window(taps) = summed { *taps } else { 1 })
            .product::<i64>();
        let mut squares = reduced(graph, Binary::Add, &self.source, &all, |x| &x * &x);
        if windows.contains(&true) {
            squares = reduced(graph, Binary::Max, &squares, &windows, |x| x * taps);
        }
        let peak = is_right.then(|| {
            reduced(
                graph,
                Binary::Larger,
                &self.source,
                &summed.iter().map(|&s| s != Summed::Nothing).collect_vec(),
                |x| x.abs(),
            )
        });
        let depth = summed
            .iter()
            .zip(self.source.shape())
            .filter(|(summed, _)| **summed == Summed::All)
            .map(|(_, size)| size);
        // Rounding can lengthen a vector by half the root of its number of elements.
        let depth = depth.product::<Index>().as_constant().unwrap_or(LONGEST_UNKNOWN);
        let slack = (depth as f64 * taps as f64).sqrt() / 2.0;
        // Weights that are not finite spoil their column in any arithmetic.
        let is_known = graph.is_constant(&self.source);
        graph.compute(DType::F32, squares.shape(), |at| {
            let norm = squares.at(at).sqrt();
            let longest = f64::from(i32::MAX) / (NORM + 1.0 + slack) - slack - 8.0;
            let unit = match &peak {
                Some(peak) => (peak.at(at) / NORM).larger(&norm / longest),
                None => &norm / NORM,
            };
            let is_finite = norm.lt(f64::INFINITY) | Expr::from(Scalar::from(is_known));
            is_finite
                .select(&Expr::index(0), IMPRECISE)
                .lookup(&1.into(), |_| unit.like(1e-30).larger(&unit))
        })
    }
}

/// Reduces `term` of each element along the dimensions that are `chosen`, which keep size one.
fn reduced(
    graph: &mut Graph,
    op: Binary,
    x: &Value,
    chosen: &[bool],
    term: impl Fn(Expr) -> Expr,
) -> Value {
    let part = |wanted: bool| {
        x.shape()
            .iter()
            .zip(chosen)
            .map(|(size, &is)| if is == wanted { size.clone() } else { 1.into() })
            .collect_vec()
    };
    let element = |kept: &[Index], along: &[Index]| {
        x.at(&kept.iter().zip(along).map(|(a, b)| a + b).collect_vec())
    };
    graph.compute(DType::F32, &part(false), |kept| {
        Expr::reduce(op, &part(true), |along| term(element(kept, along)))
    })
}
