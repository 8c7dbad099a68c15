//! Conversions between element types.

use super::elementwise::clamp;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("Cast", 6, |g, n| cast(g, n, n.required("to")?)),
    op("CastLike", 15, |g, n| cast(g, n, n.input(1)?.dtype())),
    op("BitCast", 26, bit_cast),
];

#[derive(Clone, Copy)]
enum Rounding {
    Up,
    Down,
    Nearest,
}

fn cast(g: &mut Builder, n: &Node, to: DType) -> Result<Value> {
    let (x, saturate) = (n.input(0)?, n.get("saturate", true)?);
    let modes = [("up", Rounding::Up), ("down", Rounding::Down), ("nearest", Rounding::Nearest)];
    let rounding = n.choice("round_mode", &modes)?;
    if x.dtype() == to {
        return Ok(x.clone());
    }
    let result = g.map(to, [x], |[x]| match to {
        DType::F8E8M0 => power_of_two(&x.cast(DType::F32).abs(), rounding, saturate),
        DType::I2 | DType::U2 | DType::I4 | DType::U4 if x.dtype().is_float() => {
            tiny_integer(&x, to)
        }
        _ => convert(&x, to, saturate),
    })?;
    if x.dtype().is_integer() && matches!(to, DType::F32 | DType::F64) {
        g.integer_sources.insert(result.clone(), x.clone());
    }
    Ok(result)
}

/// The specification leaves open what a float out of range gives. ONNX's reference gives zero.
fn tiny_integer(x: &Expr, to: DType) -> Expr {
    let (least, most) = to.integer_range();
    (x.gt(least as f64 - 1.0) & x.lt(most as f64 + 1.0)).select(x, 0.0).cast(DType::I32)
}

/// `x` as a `to`. With `saturate`, what overflows an 8-bit float becomes its greatest value.
pub fn convert(x: &Expr, to: DType, saturate: bool) -> Expr {
    let greatest = match to {
        DType::F8E4M3 if saturate => 448.0,
        DType::F8E4M3Fnuz if saturate => 240.0,
        DType::F8E5M2 | DType::F8E5M2Fnuz if saturate => 57344.0,
        // By way of the register type, a float wraps into a narrow integer on every target.
        _ => return x.cast(to.register()).cast(to),
    };
    clamp(&x.cast(DType::F32), -greatest, greatest).cast(to)
}

/// A float with the exponent field of a non-negative `x` that is rounded to a power of two.
fn power_of_two(x: &Expr, rounding: Rounding, saturate: bool) -> Expr {
    const MANTISSA: i64 = (1 << 23) - 1;
    // The least power, 2^-127, is subnormal: its mantissa is half full.
    let (carry, first_to_rise) = match rounding {
        Rounding::Up => (MANTISSA, (1 << 22) + 1),
        Rounding::Down => (0, 1 << 23),
        Rounding::Nearest => (1 << 22, 3 << 21),
    };
    let bits = if saturate { clamp(x, 0.0, 2f64.powi(127)) } else { x.clone() }.bitcast(DType::I32);
    let rounded = bits.ge(first_to_rise).select(&((&bits + carry) & !MANTISSA), 0);
    x.is_nan().select(x, rounded.bitcast(DType::F32))
}

fn bit_cast(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, to) = (n.input(0)?, n.required::<DType>("to")?);
    let from = x.dtype();
    let width = |dtype: DType| if dtype == DType::Bool { 8 } else { dtype.bits() };
    ensure!(width(from) == width(to), "{from} and {to} differ in width");
    match () {
        () if width(to) >= 32 => g.map(to, [x], |[x]| x.bitcast(to)),
        () if from == to || !from.is_float() && !to.is_float() => Ok(g.cast(x, to)),
        () => Err(unsupported!("reinterpreting {from} as {to}")),
    }
}
