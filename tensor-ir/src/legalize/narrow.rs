//! Types that no register has: how they are loaded, stored and rounded to, in bit arithmetic.
//! Everything here agrees with [`Scalar::decode`], [`Scalar::encode`] and [`Scalar::cast`].

use super::math::{bits, copy_sign};
use crate::minifloat::{Format, Specials};
use crate::{BufferId, DType, Expr, Index, Machine, Scalar};

const MANTISSA_BITS: i64 = 23;
const BIAS: i64 = 127;
const EXPONENT_MASK: i64 = 0xff << MANTISSA_BITS;

/// The type of the [`crate::loops::Memory`] that holds elements of type `dtype`.
pub fn memory_type(dtype: DType, machine: &Machine) -> DType {
    match dtype {
        DType::F16 if machine.converts_f16() => dtype,
        DType::F16 | DType::BF16 => DType::U16,
        DType::I8 | DType::I16 | DType::U16 => dtype,
        _ if dtype == dtype.register() => dtype,
        _ => DType::U8,
    }
}

/// What to store to the [`memory_type`] of `dtype` so that it holds `value`, which is legal.
pub fn stored(value: &Expr, dtype: DType, machine: &Machine) -> Expr {
    if !dtype.is_float() || memory_type(dtype, machine) == dtype {
        return value.clone();
    }
    match Format::of(dtype) {
        Some(format) => encode(value, format),
        None if dtype == DType::BF16 => round_to_bfloat(value) >> 16,
        None => bits(value) >> MANTISSA_BITS,
    }
}

pub(super) fn load(buffer: BufferId, dtype: DType, index: &[Index], machine: &Machine) -> Expr {
    let memory = memory_type(dtype, machine);
    let code = Expr::load(buffer, memory, index.to_vec());
    match Format::of(dtype) {
        _ if memory == dtype => code,
        _ if dtype.is_integer() => wrap(&code, dtype),
        Some(format) => decode(&code, format),
        None if dtype == DType::BF16 => single(&(code << 16)),
        None => bare_exponent(&(code << MANTISSA_BITS)),
    }
}

pub(super) fn cast(value: &Expr, dtype: DType) -> Expr {
    if value.dtype() == DType::Bool {
        let [then, otherwise] = [true, false].map(|b| Expr::from(Scalar::from(b).cast(dtype)));
        return value.select(&then, otherwise);
    }
    if dtype == DType::Bool {
        return !value.equals(0);
    }
    let wide = value.cast(dtype.register());
    match Format::of(dtype) {
        _ if dtype == dtype.register() => wide,
        _ if dtype.is_integer() => wrap(&wide, dtype),
        Some(format) => round(&wide, format),
        None if dtype == DType::BF16 => single(&(round_to_bfloat(&wide) & !0xffff)),
        None => bare_exponent(&(bits(&wide) & EXPONENT_MASK)),
    }
}

fn single(bits: &Expr) -> Expr {
    bits.bitcast(DType::F32)
}

/// Keeps as many low bits as the narrow integer type has, and extends them.
fn wrap(value: &Expr, dtype: DType) -> Expr {
    let spare = i64::from(32 - dtype.bits());
    if dtype.is_signed() { (value << spare) >> spare } else { value & ((1 << dtype.bits()) - 1) }
}

/// An integer whose upper half is the nearest `BF16`.
fn round_to_bfloat(value: &Expr) -> Expr {
    let raw = bits(value);
    let ties_to_even = &raw + 0x7fff + ((&raw >> 16) & 1);
    value.equals(value).select(&ties_to_even, raw | 0x40_0000)
}

/// The `F8E8M0` whose code is in the exponent field of `field`. It has no zero and no infinity.
fn bare_exponent(field: &Expr) -> Expr {
    let is_end = field.equals(0) | field.equals(EXPONENT_MASK);
    single(&is_end.select(&(field | 0x40_0000), field))
}

/// How a format's codes relate to the bits of an `f32`.
impl Format {
    fn dropped_bits(self) -> i64 {
        MANTISSA_BITS - i64::from(self.mantissa_bits)
    }

    /// What the bits of a normal number have over its code, once that is shifted into place.
    fn rebias(self) -> i64 {
        (BIAS - i64::from(self.bias)) << MANTISSA_BITS
    }

    /// The distance from the format's sign bit to that of an `f32`.
    fn sign_shift(self) -> i64 {
        self.sign_bit().leading_zeros().into()
    }

    fn least_normal(self) -> f64 {
        2f64.powi(1 - self.bias)
    }

    fn least_subnormal(self) -> f64 {
        self.least_normal() / f64::from(1 << self.mantissa_bits)
    }

    fn greatest_value(self) -> f64 {
        let bits = (i64::from(self.greatest()) << self.dropped_bits()) + self.rebias();
        f32::from_bits(bits as u32).into()
    }
}

fn decode(code: &Expr, format: Format) -> Expr {
    let (sign_bit, greatest) = (i64::from(format.sign_bit()), i64::from(format.greatest()));
    let magnitude = code & (sign_bit - 1);
    let shifted = &magnitude << format.dropped_bits();
    let subnormal = magnitude.cast(DType::F32) * format.least_subnormal();
    let normal = single(&(&shifted + format.rebias()));
    let finite = magnitude.lt(1 << format.mantissa_bits).select(&subnormal, normal);
    let nan = finite.like(f64::NAN);
    let value = match format.specials {
        Specials::None => finite,
        Specials::Ieee => {
            magnitude.le(greatest).select(&finite, single(&(shifted | EXPONENT_MASK)))
        }
        Specials::TopIsNan => magnitude.le(greatest).select(&finite, nan),
        Specials::NegativeZeroIsNan => code.equals(sign_bit).select(&nan, finite),
    };
    single(&(bits(&value) | ((code & sign_bit) << format.sign_shift())))
}

/// Rounds a magnitude to the format's precision. One that is too great stays too great.
fn round_magnitude(magnitude: &Expr, format: Format) -> Expr {
    let binade = single(&(bits(magnitude) & EXPONENT_MASK));
    let binade = binade.larger(format.least_normal()).smaller(format.greatest_value());
    // Beside this number, an `f32` has just the format's spacing.
    let ballast = binade * 2f64.powi(format.dropped_bits() as i32);
    (magnitude + &ballast) - ballast
}

fn round(value: &Expr, format: Format) -> Expr {
    let magnitude = round_magnitude(&value.abs(), format);
    let overflow = match format.specials {
        Specials::None => return copy_sign(&magnitude.smaller(format.greatest_value()), value),
        Specials::Ieee => f64::INFINITY,
        Specials::TopIsNan | Specials::NegativeZeroIsNan => f64::NAN,
    };
    let limited = magnitude.gt(format.greatest_value()).select(&value.like(overflow), magnitude);
    let signed = copy_sign(&limited, value);
    // Adding zero makes a negative zero positive.
    if format.specials == Specials::NegativeZeroIsNan { signed + 0.0 } else { signed }
}

fn encode(value: &Expr, format: Format) -> Expr {
    let (sign_bit, greatest) = (i64::from(format.sign_bit()), i64::from(format.greatest()));
    let rounded = round_magnitude(&value.abs(), format);
    let subnormal = (&rounded * format.least_subnormal().recip()).cast(DType::I32);
    let normal = (bits(&rounded.abs()) - format.rebias()) >> format.dropped_bits();
    let magnitude = rounded.lt(format.least_normal()).select(&subnormal, normal);
    let sign = (bits(value) >> format.sign_shift()) & sign_bit;
    match format.specials {
        Specials::None => magnitude.smaller(greatest) | sign,
        Specials::TopIsNan => magnitude.smaller(greatest + 1) | sign,
        Specials::Ieee => {
            value.equals(value).select(&magnitude.smaller(greatest + 1), sign_bit - 1) | sign
        }
        Specials::NegativeZeroIsNan => {
            let signed = magnitude.equals(0).select(&magnitude, &magnitude | sign);
            magnitude.le(greatest).select(&signed, sign_bit)
        }
    }
}
