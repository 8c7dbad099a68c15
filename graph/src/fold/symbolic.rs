//! Evaluates integer expressions in terms of the sizes, which is how a model's shape arithmetic
//! vanishes.

use super::SMALL;
use crate::graph::{Form, Graph, Op};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensor_ir::{Binary, BufferId, DType, Expr, Index, Kind, Scalar, Substitution, Unary};

/// Integers beyond this are not sizes, and are kept out of index arithmetic, which saturates.
const SIZE_LIMIT: i64 = 1 << 40;

/// The most factors in one term of a size.
const MOST_FACTORS: usize = 8;

impl Graph {
    /// One element of an integer tensor whose others may come from data, such as the -1 in a shape.
    pub(crate) fn known_element(&self, id: BufferId, position: i64) -> Option<Index> {
        // A shape is joined from its parts, and then perhaps cast or reshaped.
        const STEPS: usize = 3;
        let node = &self[id];
        let mut element =
            node.pure_stage()?.at(&Index::from(position).unflatten(&node.result.shape));
        for _ in 0..STEPS {
            element = element.replace_loads(|id, index| {
                let stage = self[id].pure_stage().filter(|stage| !stage.reduces())?;
                Some(stage.at(index))
            });
        }
        self.symbolic(&element, &mut FxHashMap::default())
    }

    /// The elements of a small integer node whose operands are all known.
    pub(super) fn symbolic_elements(&self, id: BufferId) -> Option<Vec<Index>> {
        let node = &self[id];
        let known =
            |operand| matches!(self[operand].op, Op::Constant(_) | Op::Compute(_, Form::Sizes(_)));
        if node.result.dtype.is_float() || !self.operands(id).all(known) {
            return None;
        }
        let stage = node.pure_stage()?;
        let element =
            |index: Vec<Index>| self.symbolic(&stage.at(&index), &mut FxHashMap::default());
        points(&node.result.shape)?.map(element).collect()
    }

    /// An integer expression as an index, with booleans as 0 and 1.
    fn symbolic(&self, expr: &Expr, done: &mut FxHashMap<usize, (Expr, Index)>) -> Option<Index> {
        if let Some((_, index)) = done.get(&expr.id()) {
            return Some(index.clone());
        }
        let mut of = |expr: &Expr| self.symbolic(expr, done);
        let bound = |body: &Expr, pairs: Vec<_>| Substitution::of(pairs).apply(body);
        let index = match expr.kind() {
            Kind::Const(value) => integer(*value)?,
            Kind::Index(index) => index.clone(),
            Kind::Load(id, index) => {
                let position = self[*id].result.address(index).as_constant()?.try_into().ok()?;
                match &self[*id].op {
                    Op::Constant(tensor) => integer(tensor.view().scalars().nth(position)?)?,
                    Op::Compute(_, Form::Sizes(elements)) => elements.get(position)?.clone(),
                    _ => return None,
                }
            }
            Kind::Unary(Unary::Neg, a) => -size(of(a)?)?,
            Kind::Unary(Unary::Abs, a) => magnitude(&size(of(a)?)?),
            Kind::Unary(Unary::Not, a) if a.dtype() == DType::Bool => -of(a)? + 1,
            Kind::Binary(op, a, b) => combine(*op, a.dtype(), &of(a)?, &of(b)?)?,
            Kind::Select(condition, a, b) => match of(condition)? {
                condition if condition == 0 => of(b)?,
                condition if condition == 1 => of(a)?,
                condition => size(of(b)?)? + condition * (size(of(a)?)? - of(b)?),
            },
            Kind::Cast(DType::Bool, a) => magnitude(&size(of(a)?)?).lesser(1),
            Kind::Cast(DType::I64, a) => of(a)?,
            Kind::Cast(DType::I32, a) => of(a).filter(|a| i32::try_from(a.offset()).is_ok())?,
            Kind::Lookup { var, position, body } => {
                let (position, extent) =
                    (of(position)?.as_constant()?, var.extent().as_constant()?);
                (-extent..extent).contains(&position).then_some(())?;
                of(&bound(body, vec![(var.clone(), position.rem_euclid(extent).into())]))?
            }
            Kind::Reduce { op, axes, term } => {
                let extents = axes.iter().map(|axis| axis.extent().clone()).collect_vec();
                let mut terms = points(&extents)?
                    .map(|at| of(&bound(term, axes.iter().cloned().zip(at).collect())));
                let first = terms.next()??;
                terms.try_fold(first, |total, next| combine(*op, term.dtype(), &total, &next?))?
            }
            _ => return None,
        };
        done.insert(expr.id(), (expr.clone(), index.clone()));
        Some(index)
    }
}

/// Every index into a small, fixed shape.
fn points(shape: &[Index]) -> Option<impl Iterator<Item = Vec<Index>>> {
    let count = shape.iter().product::<Index>().as_constant().filter(|&count| count <= SMALL)?;
    Some((0..count).map(|position| Index::from(position).unflatten(shape)))
}

pub fn integer(value: Scalar) -> Option<Index> {
    let value = (!value.dtype().is_float()).then(|| value.to_i128())?;
    i64::try_from(value).ok().map(Index::from)
}

/// `index`, if it is tame enough to compute with.
fn size(index: Index) -> Option<Index> {
    let coefficients = index.terms().iter().map(|term| term.coefficient).chain([index.offset()]);
    let small = coefficients.map(i64::saturating_abs).all(|magnitude| magnitude < SIZE_LIMIT);
    let simple = index.terms().len() + index.op_count() <= SMALL as usize
        && index.terms().iter().all(|term| term.factors.len() <= MOST_FACTORS);
    (small && simple).then_some(index)
}

fn magnitude(index: &Index) -> Index {
    index.greater(-index)
}

fn combine(op: Binary, dtype: DType, a: &Index, b: &Index) -> Option<Index> {
    let (a, b) = (&size(a.clone())?, &size(b.clone())?);
    let at_most = |a: &Index, b: &Index| (b - a + 1).greater(0).lesser(1);
    let truncated = || b.is_non_negative().then(|| a.greater(0) / b - (-a).greater(0) / b);
    let signed = dtype.is_signed();
    size(match op {
        Binary::Add if signed => a + b,
        Binary::Sub if signed => a - b,
        Binary::Mul if signed => a * b,
        Binary::Div if *b != 0 => truncated()?,
        Binary::Rem if *b != 0 && a.is_non_negative() && b.is_non_negative() => a % b,
        Binary::Rem if *b != 0 => a - truncated()? * b,
        Binary::Max | Binary::Larger => a.greater(b),
        Binary::Min | Binary::Smaller => a.lesser(b),
        Binary::And if dtype == DType::Bool => a.lesser(b),
        Binary::Or if dtype == DType::Bool => a.greater(b),
        Binary::Xor if dtype == DType::Bool => magnitude(&(a - b)),
        Binary::Eq => at_most(a, b).lesser(at_most(b, a)),
        Binary::Lt => at_most(&(a + 1), b),
        Binary::Le => at_most(a, b),
        _ => return None,
    })
}
