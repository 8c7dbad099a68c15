use super::*;
use crate::{Binary, DType, Index, Kind, Scalar};
use DType::*;

fn input(position: usize, dtype: DType) -> Expr {
    Expr::load(BufferId(position), dtype, vec![])
}

fn awkward(dtype: DType) -> Vec<Scalar> {
    let sizes = [0.0, 1e-42, 0.5, 1.0, 2.0, 3.0, 16777217.0, 2f64.powi(31), 3e38, f64::INFINITY];
    let values = sizes.into_iter().flat_map(|x| [x, -x]).chain([f64::NAN]);
    values.map(|x| Scalar::float(dtype, x)).unique().collect()
}

/// A rule's shape with operands of this type, but for conditions, if that is a valid expression.
fn instance(shape: &Expr, dtype: DType, operands: &mut [Option<Expr>]) -> Option<Expr> {
    let mut child = |shape, dtype| instance(shape, dtype, operands);
    Some(match shape.kind() {
        Kind::Load(BufferId(n), _) => operands[*n].insert(input(*n, dtype)).clone(),
        Kind::Select(c, a, b) => child(c, Bool)?.select(&child(a, dtype)?, child(b, dtype)?),
        Kind::Unary(op, a) => child(a, dtype)?.unary(*op),
        Kind::Cast(to, a) => child(a, dtype)?.cast(*to),
        Kind::Binary(op, a, b) => {
            use Binary::{And, Or, Pow, Shl, Shr, Xor};
            let is_bitwise = matches!(op, And | Or | Xor | Shl | Shr);
            if if dtype.is_float() { is_bitwise } else { *op == Pow } {
                return None;
            }
            child(a, dtype)?.binary(*op, &child(b, dtype)?)
        }
        _ => unreachable!(),
    })
}

#[test]
fn every_rule_keeps_every_value() {
    for rule in RULES.iter() {
        let mut checked = 0;
        for dtype in [Bool, I32, U32, I64, U64, F32, F64] {
            let mut operands = [None, None, None];
            let Some(before) = instance(&rule.shape, dtype, &mut operands) else { continue };
            let values = operands.iter().flatten().map(|operand| awkward(operand.dtype()));
            for values in values.multi_cartesian_product() {
                let values = values.into_iter().map(Expr::from).collect_vec();
                let Some(after) = (rule.rewrite)(&values) else { continue };
                let before = before.replace_loads(|buffer, _| Some(values[buffer.0].clone()));
                let [before, after] = [before, after].map(|expr| expr.as_constant().unwrap());
                let may_round = rule.rounds && before.to_f64().is_finite();
                let same = before.bits().abs_diff(after.bits()) <= may_round.into()
                    || (before.to_f64().is_nan() && after.to_f64().is_nan());
                assert!(same && before.dtype() == after.dtype(), "{:?} of {values:?}", rule.shape);
                checked += 1;
            }
        }
        assert!(checked > 0, "{:?} never applies", rule.shape);
    }
}

#[test]
fn bodies_become_simpler() {
    let (x, y, i, c) = (input(0, F32), input(1, F32), input(2, I32), input(3, Bool));
    let cases = [
        (x.like(1.0) * -(-&x) / 1.0 - 0.0 + -0.0, "b0[]"),
        ((&x * 1.0).pow(2.0) / 4.0, "((b0[] * b0[]) * 0.25)"),
        (x.max(0.0).max(2.0).max(1.0), "max(b0[], 2.0)"),
        ((!&c).select(&x, &y), "select(b3[], b1[], b0[])"),
        (c.select(&(&x * 1.0), input(0, F32)), "b0[]"),
        (((i.cast(I64) + 0).cast(I32) << 0) & -1, "b2[]"),
        (c.cast(I64).cast(F32).cast(Bool).equals(0), "not(b3[])"),
    ];
    for (before, after) in cases {
        assert_eq!(format!("{:?}", simplify(&before)), after);
    }
}

#[test]
fn what_is_not_exact_stays() {
    let (x, y) = (input(0, F32), input(1, F32));
    let quotients = [&x / &x, &x / 0.0, &x / 3e38, &x * y.reciprocal(), input(2, I32) / 3];
    let others = [&x * 0.0, &x - &x, &x + 0.0, &x + 1.0 + 2.0, x.cast(I32).cast(F32)];
    for expr in quotients.into_iter().chain(others) {
        assert_eq!(format!("{:?}", simplify(&(&expr * 1))), format!("{expr:?}"));
    }
}

#[test]
fn equal_parts_are_shared_within_reductions_guards_and_lookups() {
    let extent = Index::from(8);
    for (factor, nodes) in [(1.0, 7), (2.0, 9)] {
        let sum = Expr::sum(std::slice::from_ref(&extent), |r| {
            let looked_up = input(1, I64).lookup(&extent, |at| {
                let part = || Expr::load(BufferId(0), F32, vec![&at + &r[0]]) * factor;
                part() + part()
            });
            Expr::guard([&r[0] - 1], looked_up, 0.0)
        });
        assert_eq!(simplify(&sum).nodes().len(), nodes, "{sum:?}");
    }
}

#[test]
fn much_sharing_is_no_obstacle() {
    let doubled = (0..200).fold(input(0, F32), |x, _| (&x + &x) * 1.0);
    assert_eq!(simplify(&doubled).nodes().len(), 201);
}

#[test]
fn a_quotient_that_is_rounded_stays_exact() {
    let whole_part = (input(0, F32) / 41.0).floor();
    let at_41 = simplify(&whole_part).replace_loads(|_, _| Some(whole_part.like(41.0)));
    assert_eq!(at_41.as_constant(), Some(1f32.into()));
}
