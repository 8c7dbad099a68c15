//! Keeps quantised weights as their codes, which a float contraction widens as it goes.
//!
//! Codes that follow one another along the summed axis share a 32-bit word. Words, scales and zero
//! points lie in panels of columns, so a thread reads each of them as one stream.

use crate::graph::{Form, Graph};
use itertools::Itertools;
use tensor_ir::{Binary, BufferId, DType, Expr, Index, Kind, Machine, Stage, Substitution, Var};

/// The columns in a panel.
const PANEL: i64 = 64;

/// The lengths of a block with one scale that are tried after the whole axis, as powers of two.
const BLOCK_POWERS: std::ops::Range<u32> = 4..12;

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
        let Some(stage) = graph[id].pure_stage().cloned() else { continue };
        let Some(weights) = Quantised::recognise(graph, &stage, machine) else { continue };
        let Some(block) = weights.block() else { continue };
        graph.label_as(id);
        let [left, _] = stage.factors().expect("it is a contraction");
        let widened = weights.repacked(graph, block);
        graph.set_stage(id, stage.with_factors(left, &widened));
    }
}

impl Quantised {
    fn recognise(graph: &Graph, stage: &Stage, machine: &Machine) -> Option<Self> {
        let [left, right] = stage.contraction()?;
        let (source, index) = right.as_load().filter(|(source, _)| graph[*source].is_constant())?;
        let column =
            stage.axes.iter().filter(|axis| right.mentions(axis)).exactly_one().ok()?.clone();
        let depth = stage.reduced_axes().iter().exactly_one().ok()?.clone();
        let is_large = graph[source].size() * 4 > machine.l2_bytes / 4;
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

    fn per_word(&self) -> i64 {
        32 / self.bits
    }

    /// The longest run of whole words along which scale and zero point do not change.
    fn block(&self) -> Option<i64> {
        let length = self.depth.extent().as_constant()?;
        let powers = BLOCK_POWERS.rev().map(|power| 1 << power);
        [length].into_iter().chain(powers).find(|&block| {
            let (run, step) = (Var::below("run", length / block), Var::below("step", block));
            let mut within =
                Substitution::of([(self.depth.clone(), Index::from(&run) * block + &step)]);
            length % block == 0
                && block % self.per_word() == 0
                && [&self.scale, &self.zero].iter().all(|part| !within.apply(part).mentions(&step))
        })
    }

    /// Adds the nodes that hold the weights, and returns the expression that widens one.
    fn repacked(&self, graph: &mut Graph, block: i64) -> Expr {
        let per_word = self.per_word();
        let word = self.table(graph, DType::I32, per_word, |column, first| {
            let code = |n| self.at(&self.code, column, &(first + n)) + self.offset;
            let fields = (0..per_word).map(|n| code(n) << (n * self.bits));
            fields.reduce(|word, field| word | field).expect("a word has fields")
        });
        let zero = self.table(graph, DType::F32, block, |column, first| {
            self.at(&self.zero, column, first) + self.offset
        });
        let scale = self
            .table(graph, DType::F32, block, |column, first| self.at(&self.scale, column, first));
        let shift = Expr::index(Index::from(&self.depth) % per_word * self.bits).cast(DType::I32);
        (((word >> shift) & ((1 << self.bits) - 1)).cast(DType::F32) - zero) * scale
    }

    /// Adds a node, in panels, that has an `element` for each column and each `run` of the depth,
    /// given where that run starts. Returns the load of the one that the contraction needs.
    fn table(
        &self,
        graph: &mut Graph,
        dtype: DType,
        run: i64,
        element: impl Fn(&Index, &Index) -> Expr,
    ) -> Expr {
        let shape = [self.column.extent() / PANEL, self.depth.extent() / run, PANEL.into()];
        let table = graph.compute_as(Form::Table, dtype, &shape, |at| {
            element(&(&at[0] * PANEL + &at[2]), &(&at[1] * run))
        });
        let (depth, column) = (Index::from(&self.depth), Index::from(&self.column));
        table.at(&[&column / PANEL, &depth / run, &column % PANEL])
    }

    /// The code, the zero point or the scale of one weight.
    fn at(&self, part: &Expr, column: &Index, depth: &Index) -> Expr {
        let place = [(self.column.clone(), column.clone()), (self.depth.clone(), depth.clone())];
        Substitution::of(place).apply(part)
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
