//! Keeps quantised weights as their codes, which a float contraction widens as it goes.
//!
//! Codes that follow one another along the summed axis share a 32-bit word. Words, scales and zero
//! points lie in panels of columns, so a thread reads each of them as one stream.

use crate::graph::{Form, Graph, Op};
use itertools::Itertools;
use tensor_ir::{Binary, BufferId, DType, Expr, Index, Kind, Machine, Stage, Substitution, Var};

/// The columns in a panel.
const PANEL: i64 = 64;

/// Gives a part of the weights at some step along the run that a table's element stands for.
type Reader<'a> = dyn Fn(&Expr, i64) -> Expr + 'a;

/// Weights of the form `(code - zero) * scale`, in terms of a contraction's axes.
struct Quantised {
    code: Expr,
    zero: Expr,
    scale: Expr,
    bits: i64,
    /// What makes every code non-negative.
    offset: i64,
    depth: Var,
    column: Var,
}

pub(crate) fn keep_codes(graph: &mut Graph, machine: &Machine) {
    for id in graph.prune() {
        let Some(mut stage) = graph[id].pure_stage().cloned() else { continue };
        let Some(weights) = Quantised::recognise(graph, &stage, machine) else { continue };
        let Some(block) = weights.block() else { continue };
        graph.label = graph[id].labels[0].clone();
        let (total, [left, _]) =
            stage.value.reduction().zip(stage.factors()).expect("it is a contraction");
        let widened = weights.repacked(graph, block);
        stage.value = stage
            .value
            .replace(total, &total.map_children(|term| term.with_factors(left, &widened)));
        graph.redefine(id, Op::Compute(vec![stage], Form::General));
    }
}

impl Quantised {
    fn recognise(graph: &Graph, stage: &Stage, machine: &Machine) -> Option<Self> {
        let [left, right] = stage.contraction()?;
        let (source, index) = right.as_load().filter(|(source, _)| graph[*source].is_constant())?;
        let column =
            stage.axes.iter().filter(|axis| right.mentions(axis)).exactly_one().ok()?.clone();
        let depth = stage.reduced_axes().iter().exactly_one().ok()?.clone();
        let is_large = graph[source].result.elements().estimate() * 4 > machine.l2_bytes / 4;
        if !is_large || left.mentions(&column) || column.extent() % PANEL != 0 {
            return None;
        }
        let value = graph[source].pure_stage()?.at(index);
        let Kind::Binary(Binary::Mul, steps, scale) = value.kind() else { return None };
        let Kind::Binary(Binary::Sub, code, zero) = steps.kind() else { return None };
        let Kind::Cast(DType::F32, code) = code.kind() else { return None };
        let (bits, offset) = width(code, |id| graph[id].result.dtype)?;
        let (code, zero, scale) = (code.clone(), zero.clone(), scale.clone());
        Some(Self { code, zero, scale, bits, offset, depth, column })
    }

    /// The longest run of whole words along which scale and zero point do not change.
    fn block(&self) -> Option<i64> {
        let length = self.depth.extent().as_constant()?;
        let powers = (4..12).rev().map(|power| 1 << power);
        [length].into_iter().chain(powers).find(|&block| {
            let (run, step) = (Var::below("run", length / block), Var::below("step", block));
            let mut within =
                Substitution::of([(self.depth.clone(), Index::from(&run) * block + &step)]);
            length % block == 0
                && block % (32 / self.bits) == 0
                && [&self.scale, &self.zero].iter().all(|part| !within.apply(part).mentions(&step))
        })
    }

    /// Adds the nodes that hold the weights, and returns the expression that widens one.
    fn repacked(&self, graph: &mut Graph, block: i64) -> Expr {
        let (depth, column) = (Index::from(&self.depth), Index::from(&self.column));
        let mut table = |dtype, run: i64, element: &dyn Fn(&Reader) -> Expr| {
            let shape = [self.column.extent() / PANEL, self.depth.extent() / run, PANEL.into()];
            let stage = Stage::pure(graph.next_id(), &shape, |at| {
                element(&|part, step| {
                    let axes = [self.column.clone(), self.depth.clone()];
                    Substitution::of(
                        axes.into_iter().zip([&at[0] * PANEL + &at[2], &at[1] * run + step]),
                    )
                    .apply(part)
                })
            });
            let table = graph.push(dtype, &shape, Op::Compute(vec![stage], Form::Table));
            table.at(&[&column / PANEL, &depth / run, &column % PANEL])
        };
        let per_word = 32 / self.bits;
        let word = table(DType::I32, per_word, &|at| {
            let fields = (0..per_word)
                .map(|step| (at(&self.code, step) + self.offset) << (step * self.bits));
            fields.reduce(|word, field| word | field).expect("a word has fields")
        });
        let zero = table(DType::F32, block, &|at| at(&self.zero, 0) + self.offset);
        let scale = table(DType::F32, block, &|at| at(&self.scale, 0));
        let shift = Expr::index(&depth % per_word * self.bits).cast(DType::I32);
        (((word >> shift) & ((1 << self.bits) - 1)).cast(DType::F32) - zero) * scale
    }
}

/// The bits of an integer expression, and what must be added to make it non-negative.
fn width(code: &Expr, stored: impl Fn(BufferId) -> DType) -> Option<(i64, i64)> {
    let dtype = match code.kind() {
        Kind::Binary(Binary::And, _, mask) => match mask.as_constant()?.bits() {
            3 => DType::U2,
            15 => DType::U4,
            _ => return None,
        },
        _ => code.stored_type(stored),
    };
    let is_narrow = code.dtype() == DType::I32 && dtype.bits() <= 8;
    is_narrow.then(|| (dtype.bits().into(), -dtype.integer_range().0 as i64))
}
