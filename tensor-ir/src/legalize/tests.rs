use super::*;
use crate::Isa;
use itertools::{Itertools, iproduct};
use {Binary::*, DType::*, Unary::*};

const REGISTERS: [DType; 7] = [Bool, I32, U32, I64, U64, F32, F64];
const NARROW_INTEGERS: [DType; 8] = [I2, U2, I4, U4, I8, U8, I16, U16];
const NARROW_FLOATS: [DType; 8] =
    [F4E2M1, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F8E8M0, F16, BF16];

fn portable() -> Machine {
    Machine::new(Isa::Portable, 1)
}

fn input(position: usize, dtype: DType) -> Expr {
    Expr::load(BufferId(position), dtype, vec![])
}

/// Legalises an expression whose inputs are all of one type, and checks that it is legal.
fn legal(expr: &Expr, dtype: DType) -> Expr {
    let legal = value(expr, &|_| dtype, &portable());
    for node in legal.nodes() {
        let is_numeric = node.dtype() != Bool;
        let allowed = match node.kind() {
            Kind::Unary(op, a) => op.is_primitive(a.dtype()),
            Kind::Binary(op, a, _) => op.is_primitive(a.dtype()),
            Kind::Cast(to, a) => is_numeric && a.dtype() != Bool && *to == to.register(),
            Kind::Select(..) => is_numeric,
            _ => true,
        };
        assert!(allowed, "{node:?}");
    }
    legal
}

fn evaluate(expr: &Expr, inputs: &[Scalar]) -> Scalar {
    expr.replace_loads(|buffer, _| Some(inputs[buffer.0].into())).as_constant().unwrap()
}

fn same(a: Scalar, b: Scalar) -> bool {
    a == b || (a.to_f64().is_nan() && b.to_f64().is_nan())
}

/// Well-spread 64-bit patterns.
fn patterns(count: u64) -> impl Iterator<Item = u64> {
    (1..=count).map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

fn spread(dtype: DType, count: u64, limit: f64) -> impl Iterator<Item = Scalar> {
    patterns(count)
        .map(move |bits| Scalar::float(dtype, bits as i64 as f64 / 2f64.powi(63) * limit))
}

/// The values at which operations tend to go wrong, and `count` arbitrary ones.
fn awkward(dtype: DType, count: u64) -> Vec<Scalar> {
    let small = [0.0, 1e-310, 1e-42, 1e-30, 0.5, 1.0, 2.0, 2.5, 3.0, 8.0, 89.0, 710.0, 65520.0];
    let large = [2f64.powi(31), 2f64.powi(63), 1e30, 3.4e38, 1.7e308, f64::INFINITY, f64::NAN];
    let signed = small.into_iter().chain(large).flat_map(|x| [x, -x]);
    let arbitrary =
        patterns(count).map(|bits| Scalar::from_bits(dtype, bits >> (64 - dtype.bits())));
    signed.map(|x| Scalar::float(dtype, x)).chain(arbitrary).unique().collect()
}

fn assert_close(found: Scalar, wanted: Scalar, tolerance: f64, case: impl std::fmt::Debug) {
    let tiny = if found.dtype() == F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
    let (x, y) = (found.to_f64(), wanted.to_f64());
    let near = y.is_finite() && y != 0.0 && (x - y).abs() <= tolerance * y.abs();
    let underflowed = y != 0.0 && y.abs() < 1.5 * tiny && (x - y).abs() < 1.5 * tiny;
    assert!(same(found, wanted) || near || underflowed, "{case:?} gives {found}, not {wanted}");
}

#[test]
fn elementary_functions_are_accurate() {
    for ((dtype, tolerance), op) in
        iproduct!([(F32, 5e-7), (F64, 2e-15)], [Exp, Log, Tanh, Erf, Sin, Cos, Atan])
    {
        let function = legal(&input(0, dtype).unary(op), dtype);
        let ranges = [0.1, 2.0, 7.0, 90.0, 720.0, 4e6].map(|limit| spread(dtype, 500, limit));
        for x in ranges.into_iter().flatten().chain(awkward(dtype, 500)) {
            let found = evaluate(&function, &[x]);
            let reach = if dtype == F32 { 4e6 } else { 1e15 };
            if matches!(op, Sin | Cos) && x.to_f64().is_finite() && x.to_f64().abs() > reach {
                let error = (found.to_f64() - x.unary(op).to_f64()).abs();
                assert!(found.to_f64().abs() <= 1.0, "{op:?} of {x} gives {found}");
                assert!(dtype == F64 || error < 2e-6, "{op:?} of {x} is off by {error}");
            } else {
                assert_close(found, x.unary(op), tolerance, (op, x));
            }
        }
    }
}

#[test]
fn limits_are_exact() {
    let cases =
        [(Exp, 0.0, 1.0), (Exp, -1e30, 0.0), (Cos, 0.0, 1.0), (Erf, -7.0, -1.0), (Tanh, 30.0, 1.0)];
    for (dtype, (op, x, wanted)) in iproduct!([F32, F64], cases) {
        let function = legal(&input(0, dtype).unary(op), dtype);
        assert_eq!(evaluate(&function, &[Scalar::float(dtype, x)]).to_f64(), wanted, "{op:?}");
    }
}

#[test]
fn hot_functions_are_short() {
    for (op, most) in [(Exp, 12), (Tanh, 13), (Erf, 15)] {
        let function = legal(&input(0, F32).unary(op), F32);
        let works = |node: &&Expr| matches!(node.kind(), Kind::Binary(..) | Kind::Fma(..));
        assert_eq!(function.nodes().into_iter().filter(works).count(), most, "{op:?}");
    }
}

#[test]
fn powers_are_accurate() {
    for (dtype, tolerance) in [(F32, 5e-7), (F64, 1e-14)] {
        let power = legal(&input(0, dtype).pow(input(1, dtype)), dtype);
        let bases = spread(dtype, 40, 1.5).chain(spread(dtype, 20, 1e4)).chain(awkward(dtype, 4));
        let exponents = spread(dtype, 20, 200.0).chain(awkward(dtype, 0)).collect_vec();
        for (x, &y) in iproduct!(bases, &exponents) {
            assert_close(evaluate(&power, &[x, y]), x.binary(Pow, y), tolerance, (x, y));
        }
    }
}

#[test]
fn other_operations_are_exact() {
    let arithmetic = [Add, Sub, Mul, Div, Rem, Larger, Smaller, Eq, Lt, Le, Max, Min];
    for dtype in REGISTERS {
        let (a, b, values) = (input(0, dtype), input(1, dtype), awkward(dtype, 6));
        let bitwise = [And, Or, Xor, Shl, Shr].into_iter().filter(|_| !dtype.is_float());
        for (op, &y) in iproduct!(arithmetic.into_iter().chain(bitwise), &values) {
            let forms = [a.binary(op, &b), a.binary(op, &y.into())].map(|form| legal(&form, dtype));
            for (form, &x) in iproduct!(&forms, &values) {
                let (found, wanted) = (evaluate(form, &[x, y]), x.binary(op, y));
                // Either zero is a maximum of both.
                let zeros = matches!(op, Max | Min) && found.to_f64() == wanted.to_f64();
                assert!(same(found, wanted) || zeros, "{op:?} of {x} and {y} gives {found}");
            }
        }
        for (op, &x) in iproduct!([Neg, Abs, Not, Sqrt, Floor, Ceil, Round], &values) {
            assert!(same(evaluate(&legal(&a.unary(op), dtype), &[x]), x.unary(op)), "{op:?} {x}");
        }
    }
}

#[test]
fn casts_agree_with_scalars() {
    let targets = REGISTERS.into_iter().chain(NARROW_INTEGERS).chain(NARROW_FLOATS);
    for (to, from) in iproduct!(targets, REGISTERS) {
        let cast = legal(&input(0, from).cast(to), from);
        for x in awkward(from, 50).into_iter().chain(spread(from, 50, 500.0)) {
            let unspecified = from.is_float() && to.is_integer() && x.to_f64().abs() > 1e9;
            assert!(unspecified || same(evaluate(&cast, &[x]), x.cast(to)), "{x} as {to}");
        }
    }
}

#[test]
fn narrow_codes_are_decoded_encoded_and_rounded_to() {
    for dtype in NARROW_INTEGERS.into_iter().chain(NARROW_FLOATS) {
        let (memory, wide) = (memory_type(dtype, &portable()), dtype.register());
        let load = legal(&input(0, dtype), dtype);
        let round = legal(&input(0, wide).cast(dtype), wide);
        let store = stored(&input(0, wide), dtype, &portable());
        let sampled = (0..1 << memory.bits()).filter(|code| (code + 2) % 128 < 4 || *code < 256);
        for code in sampled {
            let x = Scalar::decode(dtype, code);
            assert!(same(evaluate(&load, &[Scalar::decode(memory, code)]), x), "{dtype} {code}");
            let next = Scalar::decode(dtype, code + 1);
            let tie = Scalar::float(wide, x.to_f64().midpoint(next.to_f64()));
            let beside = [1, u64::MAX].map(|d| Scalar::from_bits(wide, tie.bits().wrapping_add(d)));
            let rare = if code == 0 { awkward(wide, 200) } else { vec![] };
            for x in [x, tie].into_iter().chain(beside).chain(rare) {
                assert!(same(evaluate(&round, &[x]), x.cast(dtype)), "{x} as {dtype}");
                let code = evaluate(&store, &[x]).cast(memory).bits();
                assert!(same(Scalar::decode(dtype, code), x.cast(dtype)), "{x} to {dtype}");
            }
        }
    }
}

#[test]
fn only_products_with_one_use_are_fused() {
    let [a, b, c] = [0, 1, 2].map(|position| input(position, F32));
    let text = |expr: Expr| format!("{:?}", legal(&expr, F32));
    assert_eq!(text(&a * &b + &c), "fma(b0[], b1[], b2[])");
    assert_eq!(text(&c - &a * 2.0), "fma(b0[], -2.0, b2[])");
    assert_eq!(text(&a * &b - 2.0), "fma(b0[], b1[], -2.0)");
    let product = a * b;
    assert!(!text((&product + c) / &product).contains("fma"));
}
