//! Scalar values and the meaning of every operation on them.
//!
//! Constant folding and both interpreters call these definitions, and emitters must agree with
//! them. No operation traps: integers wrap, and division by zero gives zero.

use crate::DType;
use std::fmt;

/// A value of a register type. Equality is that of the bits, so a NaN equals itself.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Scalar {
    dtype: DType,
    bits: u64,
}

/// Operations whose result has the operand's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Unary {
    Neg,
    Abs,
    /// Logical on booleans, bitwise on integers.
    Not,
    Sqrt,
    Floor,
    Ceil,
    /// To the nearest whole number, ties to even.
    Round,
    // The rest are expanded into arithmetic before an emitter sees them.
    Exp,
    Log,
    Tanh,
    Erf,
    Sin,
    Cos,
    Atan,
}

/// Operations on two values of one type. Comparisons give booleans, the rest that type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers round towards zero.
    Div,
    /// The remainder has the dividend's sign. On floats it is expanded before an emitter sees it.
    Rem,
    /// `if a > b { a } else { b }`, so a NaN on either side gives `b`.
    Larger,
    /// `if a < b { a } else { b }`.
    Smaller,
    And,
    Or,
    Xor,
    /// Shift counts are taken modulo the width.
    Shl,
    /// Arithmetic on signed types, logical on unsigned ones.
    Shr,
    /// On `I32` words: the sum of the products of their two signed halves.
    Dot2,
    /// On `I32` words: the sum of the products of `a`'s four unsigned bytes and `b`'s signed ones.
    Dot4,
    Eq,
    Lt,
    Le,
    // The rest are expanded into the above before an emitter sees them.
    /// A NaN on either side gives NaN.
    Max,
    Min,
    /// Floats only, as C's `pow`.
    Pow,
}

impl Binary {
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Eq | Self::Lt | Self::Le)
    }

    /// The types of the elements that a dot product finds in each operand.
    pub fn fields(self) -> Option<[DType; 2]> {
        match self {
            Self::Dot2 => Some([DType::I16, DType::I16]),
            Self::Dot4 => Some([DType::U8, DType::I8]),
            _ => None,
        }
    }

    /// The value from which a reduction starts, if the operation can be one.
    pub fn identity(self, dtype: DType) -> Option<Scalar> {
        let extreme = |greatest: bool| match dtype.integer_range() {
            _ if dtype.is_float() => {
                Scalar::float(dtype, if greatest { f64::INFINITY } else { f64::NEG_INFINITY })
            }
            (least, most) => Scalar::int(dtype, if greatest { most } else { least }),
        };
        Some(match self {
            Self::Add | Self::Or | Self::Xor => Scalar::int(dtype, 0),
            Self::Mul => Scalar::int(dtype, 1),
            Self::And => Scalar::int(dtype, -1),
            Self::Max | Self::Larger => extreme(false),
            Self::Min | Self::Smaller => extreme(true),
            _ => return None,
        })
    }
}

impl Scalar {
    /// The value of register type `dtype` whose representation is the low bits of `bits`.
    pub fn from_bits(dtype: DType, bits: u64) -> Self {
        debug_assert_eq!(dtype, dtype.register());
        Self { dtype, bits: bits & (u64::MAX >> (64 - dtype.bits())) }
    }

    /// `value` converted to `dtype`, and held in that type's register type. Integers wrap.
    pub fn int(dtype: DType, value: i128) -> Self {
        match dtype {
            DType::Bool => Self::from(value != 0),
            DType::F32 => Self::from(value as f32),
            _ if dtype.is_float() => Self::float(dtype, value as f64),
            _ => {
                let (least, most) = dtype.integer_range();
                let wrapped = (value.wrapping_sub(least) & (most - least)) + least;
                Self::from_bits(dtype.register(), wrapped as u64)
            }
        }
    }

    /// `value` converted to `dtype`, and held in that type's register type. Conversion to an
    /// integer drops the fraction; what it gives out of range is up to the target.
    pub fn float(dtype: DType, value: f64) -> Self {
        match dtype {
            DType::Bool => Self::from(value != 0.0),
            DType::F32 => Self::from(value as f32),
            DType::F64 => Self::from(value),
            _ if dtype.is_float() => Self::decode(dtype, Self::from(value as f32).encode(dtype)),
            _ => Self::int(dtype, value as i128),
        }
    }

    /// The value of an element of type `dtype` that is stored as `bits`.
    pub fn decode(dtype: DType, bits: u64) -> Self {
        match dtype {
            DType::F32 | DType::F64 => Self::from_bits(dtype, bits),
            DType::F16 => Self::from(half::f16::from_bits(bits as u16).to_f32()),
            DType::BF16 => Self::from(half::bf16::from_bits(bits as u16).to_f32()),
            _ if dtype.is_float() => Self::from(crate::minifloat::decode(dtype, bits as u8)),
            _ => Self::int(dtype, bits.into()),
        }
    }

    /// How this value, which has the register type of `dtype`, is stored as a `dtype`.
    pub fn encode(self, dtype: DType) -> u64 {
        let single = f32::from_bits(self.bits as u32);
        match dtype {
            DType::F32 | DType::F64 => self.bits,
            DType::F16 => half::f16::from_f32(single).to_bits().into(),
            DType::BF16 => half::bf16::from_f32(single).to_bits().into(),
            _ if dtype.is_float() => crate::minifloat::encode(dtype, single).into(),
            _ => self.bits,
        }
    }

    pub fn dtype(self) -> DType {
        self.dtype
    }

    pub fn bits(self) -> u64 {
        self.bits
    }

    pub fn to_f64(self) -> f64 {
        match self.dtype {
            DType::F32 => f32::from_bits(self.bits as u32).into(),
            DType::F64 => f64::from_bits(self.bits),
            _ => self.to_i128() as f64,
        }
    }

    pub fn to_i128(self) -> i128 {
        match self.dtype {
            DType::F32 | DType::F64 => self.to_f64() as i128,
            DType::I32 => (self.bits as i32).into(),
            DType::I64 => (self.bits as i64).into(),
            _ => self.bits.into(),
        }
    }

    pub fn is_true(self) -> bool {
        self.bits != 0
    }

    /// Converts to `dtype`, and holds the result in that type's register type.
    pub fn cast(self, dtype: DType) -> Self {
        if self.dtype.is_float() {
            Self::float(dtype, self.to_f64())
        } else {
            Self::int(dtype, self.to_i128())
        }
    }

    pub fn unary(self, op: Unary) -> Self {
        if !self.dtype.is_float() {
            let x = self.to_i128();
            return match op {
                Unary::Neg => Self::int(self.dtype, -x),
                Unary::Abs => Self::int(self.dtype, x.abs()),
                Unary::Not => Self::from_bits(self.dtype, !self.bits),
                _ => self,
            };
        }
        let function: fn(f64) -> f64 = match op {
            Unary::Neg => |x| -x,
            Unary::Abs => f64::abs,
            Unary::Not => |x| x,
            Unary::Sqrt => f64::sqrt,
            Unary::Floor => f64::floor,
            Unary::Ceil => f64::ceil,
            Unary::Round => f64::round_ties_even,
            Unary::Exp => libm::exp,
            Unary::Log => libm::log,
            Unary::Tanh => libm::tanh,
            Unary::Erf => libm::erf,
            Unary::Sin => libm::sin,
            Unary::Cos => libm::cos,
            Unary::Atan => libm::atan,
        };
        Self::float(self.dtype, function(self.to_f64()))
    }

    pub fn binary(self, op: Binary, other: Self) -> Self {
        use std::cmp::Ordering::{Equal, Greater, Less};
        let dtype = self.dtype;
        let (x, y, i, j) = (self.to_f64(), other.to_f64(), self.to_i128(), other.to_i128());
        let order = if dtype.is_float() { x.partial_cmp(&y) } else { Some(i.cmp(&j)) };
        let arithmetic = |float: fn(f64, f64) -> f64, int: fn(i128, i128) -> i128| {
            if dtype.is_float() {
                Self::float(dtype, float(x, y))
            } else {
                Self::int(dtype, int(i, j))
            }
        };
        let shift = other.bits % u64::from(dtype.bits());
        match op {
            Binary::Add => arithmetic(|x, y| x + y, |i, j| i + j),
            Binary::Sub => arithmetic(|x, y| x - y, |i, j| i - j),
            Binary::Mul => arithmetic(|x, y| x * y, i128::wrapping_mul),
            Binary::Div => arithmetic(|x, y| x / y, |i, j| i.checked_div(j).unwrap_or(0)),
            Binary::Rem => arithmetic(|x, y| x % y, |i, j| i.checked_rem(j).unwrap_or(0)),
            Binary::Pow => Self::float(dtype, libm::pow(x, y)),
            Binary::Max | Binary::Min if x.is_nan() => self,
            Binary::Larger | Binary::Max if order == Some(Greater) => self,
            Binary::Smaller | Binary::Min if order == Some(Less) => self,
            Binary::Larger | Binary::Max | Binary::Smaller | Binary::Min => other,
            Binary::And => Self::from_bits(dtype, self.bits & other.bits),
            Binary::Or => Self::from_bits(dtype, self.bits | other.bits),
            Binary::Xor => Self::from_bits(dtype, self.bits ^ other.bits),
            Binary::Shl => Self::from_bits(dtype, self.bits << shift),
            Binary::Shr => Self::int(dtype, i >> shift),
            Binary::Dot2 | Binary::Dot4 => {
                let [a, b] = op.fields().expect("it is a dot product");
                let shifts = (0..32).step_by(a.bits() as usize);
                let field =
                    |word: i128, dtype, shift: u32| Self::int(dtype, word >> shift).to_i128();
                Self::int(dtype, shifts.map(|n| field(i, a, n) * field(j, b, n)).sum())
            }
            Binary::Eq => Self::from(order == Some(Equal)),
            Binary::Lt => Self::from(order == Some(Less)),
            Binary::Le => Self::from(matches!(order, Some(Less | Equal))),
        }
    }

    /// `self * factor + addend` on floats, rounded once.
    pub fn fma(self, factor: Self, addend: Self) -> Self {
        let [x, y, z] = [self, factor, addend].map(Self::to_f64);
        match self.dtype {
            DType::F32 => Self::from((x as f32).mul_add(y as f32, z as f32)),
            _ => Self::from(x.mul_add(y, z)),
        }
    }
}

macro_rules! scalar_from {
    ($($type:ty => $dtype:ident, $bits:expr;)*) => {$(
        impl From<$type> for Scalar {
            fn from(value: $type) -> Self {
                Self::from_bits(DType::$dtype, $bits(value) as u64)
            }
        }
    )*};
}
scalar_from! {
    bool => Bool, u8::from;
    i32 => I32, i32::cast_unsigned;
    i64 => I64, i64::cast_unsigned;
    f32 => F32, f32::to_bits;
    f64 => F64, f64::to_bits;
}

/// A literal with a suffix for its type, unless that is the usual one. `{:#}` gives only the value.
impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dtype {
            DType::Bool => write!(f, "{}", self.is_true()),
            DType::F32 => write!(f, "{:?}", self.to_f64() as f32),
            DType::F64 => write!(f, "{:?}", self.to_f64()),
            _ => write!(f, "{}", self.to_i128()),
        }?;
        match self.dtype {
            _ if f.alternate() => Ok(()),
            DType::Bool | DType::F32 | DType::I32 => Ok(()),
            DType::F64 => f.write_str("f64"),
            DType::I64 => f.write_str("i64"),
            dtype => write!(f, "u{}", dtype.bits()),
        }
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
