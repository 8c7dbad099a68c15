//! The rewrites. Each holds for every value, so `x * 0`, `x - x`, `x / x` and `x + 0.0` all stay,
//! and nothing is reassociated.

use super::language::{Node, Operator};
use crate::{Binary, BufferId, DType, Expr, Kind, Scalar};
use egg::{ENodeOrVar, Id, Pattern, PatternAst};
use itertools::{Itertools, iproduct};
use std::sync::LazyLock;

/// Gives what a match equals, if the condition holds. Of its operands, it may ask only their types
/// and whether they are constants.
type Rewrite = dyn Fn(&[Expr]) -> Option<Expr> + Send + Sync;

pub struct Rule {
    /// What the rule looks for. Each load stands for an operand, numbered by its buffer.
    pub shape: Expr,
    pub pattern: Pattern<Node>,
    /// The pattern's variable for each operand.
    pub vars: Vec<egg::Var>,
    pub rewrite: Box<Rewrite>,
    /// Whether it may move the last bit of a result.
    pub rounds: bool,
}

pub static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    use Binary::*;
    let [x, y, z] = [0, 1, 2].map(|n| operand(n, DType::I32));
    let condition = operand(2, DType::Bool);
    let mut rules = vec![
        rule(-(-&x), |[x]| Some(x.clone())),
        rule(!(!&x), |[x]| Some(x.clone())),
        rule(x.abs().abs(), |[x]| Some(x.abs())),
        rule(&x - -&y, |[x, y]| (x.dtype() != DType::Bool).then(|| x + y)),
        Rule { rounds: true, ..rule(&x / &y, |[x, c]| Some(x * reciprocal(c)?)) },
        Rule { rounds: true, ..rule(x.pow(&y), |[x, c]| cube(x, c)) },
        rule(x.pow(&y), |[x, c]| small_power(x, c.as_constant()?.to_f64())),
        rule(&x & &y, |[_, c]| is(c, 0).then(|| c.clone())),
        rule(&x | &y, |[_, c]| is(c, -1).then(|| c.clone())),
        rule(&x ^ &y, |[x, c]| is(c, -1).then(|| !x)),
        rule(x.equals(&y), |[x, c]| (c.dtype() == DType::Bool).then(|| literal(x, c))?),
        rule(operand(1, DType::Bool).select(&x, &x), |[x, _]| Some(x.clone())),
        rule((!&condition).select(&x, &y), |[x, y, c]| Some(c.select(y, x))),
        rule(condition.select(&x, &y), |[x, y, c]| {
            let differ = x.dtype() == DType::Bool && x.as_constant()? != y.as_constant()?;
            differ.then(|| literal(c, x))?
        }),
    ];
    for op in [Add, Mul, And, Or, Xor, Eq, Max, Min] {
        // The other rules look for constants on the right. Of two zeros, Max and Min give that one.
        rules.push(rule(x.binary(op, &y), move |[c, x]| {
            let is_float_zero = c.as_constant()?.to_f64() == 0.0 && c.dtype().is_float();
            (!(is_float_zero && matches!(op, Max | Min))).then(|| x.binary(op, c))
        }));
    }
    for op in [Add, Sub, Mul, Div, And, Or, Xor, Shl, Shr, Max, Min] {
        rules.push(rule(x.binary(op, &y), move |[x, c]| {
            (c.as_constant()? == right_identity(op, c.dtype())).then(|| x.clone())
        }));
    }
    for op in [And, Or, Max, Min] {
        rules.push(rule(x.binary(op, &x), |[x]| Some(x.clone())));
        rules.push(rule(x.binary(op, &y).binary(op, &z), move |[x, a, b]| {
            Some(x.binary(op, &a.as_constant()?.binary(op, b.as_constant()?).into()))
        }));
    }
    let wide = [DType::I32, DType::I64, DType::F32, DType::F64];
    for (via, to) in iproduct!(wide, wide.into_iter().chain([DType::Bool, DType::U32])) {
        if via != to {
            let shape = operand(0, DType::Bool).cast(via).cast(to);
            rules.push(rule(shape, move |[x]| holds(via, x.dtype()).then(|| x.cast(to))));
        }
    }
    rules
});

/// Whether this is the given integer or, for 0 and -1, boolean.
fn is(c: &Expr, value: i128) -> bool {
    !c.dtype().is_float() && c.as_constant() == Some(Scalar::int(c.dtype(), value))
}

/// `x` for a constant true, and its negation for a constant false.
fn literal(x: &Expr, sense: &Expr) -> Option<Expr> {
    Some(if sense.as_constant()?.is_true() { x.clone() } else { !x })
}

/// The `c` for which `x op c` is always `x`.
fn right_identity(op: Binary, dtype: DType) -> Scalar {
    match op {
        Binary::Add => Scalar::float(dtype, -0.0),
        Binary::Div => Scalar::int(dtype, 1),
        _ => op.identity(dtype).unwrap_or(Scalar::int(dtype, 0)),
    }
}

/// The reciprocal of a float constant, if both are normal numbers. Multiplying by it may move the
/// last bit of a quotient, and is several times faster.
fn reciprocal(c: &Expr) -> Option<Expr> {
    let is_normal = |value: Scalar| match value.dtype() {
        DType::F32 => (value.to_f64() as f32).is_normal(),
        dtype => dtype == DType::F64 && value.to_f64().is_normal(),
    };
    let reciprocal = is_normal(c.as_constant()?).then(|| c.reciprocal())?;
    is_normal(reciprocal.as_constant()?).then_some(reciprocal)
}

/// Two products round twice, which is still closer than a compiled `pow` promises to be.
fn cube(x: &Expr, exponent: &Expr) -> Option<Expr> {
    (exponent.as_constant()?.to_f64() == 3.0).then(|| x * x * x)
}

fn small_power(x: &Expr, exponent: f64) -> Option<Expr> {
    Some(match exponent {
        -1.0 => x.reciprocal(),
        0.0 => x.like(1.0),
        // Unlike the root, this power of a negative zero or infinity is positive.
        0.5 => x.equals(f64::NEG_INFINITY).select(&x.like(f64::INFINITY), (x + 0.0).sqrt()),
        1.0 => x.clone(),
        2.0 => x * x,
        _ => return None,
    })
}

/// Whether every value of the register type `narrow` is a value of `wide`.
fn holds(wide: DType, narrow: DType) -> bool {
    narrow == DType::Bool
        || (wide.bits() > narrow.bits() && (wide.is_float() || !narrow.is_float()))
}

fn operand(number: usize, dtype: DType) -> Expr {
    Expr::load(BufferId(number), dtype, Vec::new())
}

fn rule<const N: usize>(
    shape: Expr,
    rewrite: impl Fn(&[Expr; N]) -> Option<Expr> + Send + Sync + 'static,
) -> Rule {
    let vars = (0..N as u32).map(egg::Var::from_u32).collect_vec();
    let mut ast = PatternAst::default();
    spell(&shape, &vars, &mut ast);
    let rewrite = Box::new(move |operands: &[Expr]| rewrite(operands.try_into().ok()?));
    Rule { shape, pattern: Pattern::new(ast), vars, rewrite, rounds: false }
}

fn spell(shape: &Expr, vars: &[egg::Var], ast: &mut PatternAst<Node>) -> Id {
    if let Kind::Load(BufferId(number), _) = shape.kind() {
        return ast.add(ENodeOrVar::Var(vars[*number]));
    }
    let children = shape.children().into_iter().map(|child| spell(child, vars, ast)).collect();
    ast.add(ENodeOrVar::ENode(Node {
        operator: Operator::of(shape),
        children,
        dtype: shape.dtype(),
    }))
}

impl Rule {
    /// Whether this rule rewrites `expr`, whose equal nodes are shared, as it stands.
    pub fn applies_to(&self, expr: &Expr) -> bool {
        let mut operands = [None; 3];
        bind(&self.shape, expr, &mut operands)
            && (self.rewrite)(&operands.into_iter().flatten().cloned().collect_vec()).is_some()
    }
}

fn bind<'a>(shape: &Expr, expr: &'a Expr, operands: &mut [Option<&'a Expr>]) -> bool {
    if let Kind::Load(BufferId(number), _) = shape.kind() {
        return operands[*number].get_or_insert(expr).id() == expr.id();
    }
    std::mem::discriminant(shape.kind()) == std::mem::discriminant(expr.kind())
        && Operator::of(shape) == Operator::of(expr)
        && shape.children().into_iter().zip(expr.children()).all(|(s, e)| bind(s, e, operands))
}
