//! The floating-point formats of eight bits and fewer.

use crate::DType;

/// Which codes are not finite numbers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Specials {
    None,
    /// The top exponent holds infinity and NaN.
    Ieee,
    /// Only the greatest magnitude code is NaN.
    TopIsNan,
    /// The code of negative zero is NaN.
    NegativeZeroIsNan,
}

#[derive(Clone, Copy)]
pub(crate) struct Format {
    pub exponent_bits: u32,
    pub mantissa_bits: u32,
    pub bias: i32,
    pub specials: Specials,
}

impl Format {
    /// The layout of a signed narrow float. `F8E8M0`, a bare exponent, has none.
    pub fn of(dtype: DType) -> Option<Self> {
        let (exponent_bits, mantissa_bits, bias, specials) = match dtype {
            DType::F4E2M1 => (2, 1, 1, Specials::None),
            DType::F8E4M3 => (4, 3, 7, Specials::TopIsNan),
            DType::F8E4M3Fnuz => (4, 3, 8, Specials::NegativeZeroIsNan),
            DType::F8E5M2 => (5, 2, 15, Specials::Ieee),
            DType::F8E5M2Fnuz => (5, 2, 16, Specials::NegativeZeroIsNan),
            DType::F16 => (5, 10, 15, Specials::Ieee),
            _ => return None,
        };
        Some(Self { exponent_bits, mantissa_bits, bias, specials })
    }

    pub fn sign_bit(self) -> u32 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    /// The code of the greatest finite value.
    pub fn greatest(self) -> u32 {
        match self.specials {
            Specials::None | Specials::NegativeZeroIsNan => self.sign_bit() - 1,
            Specials::TopIsNan => self.sign_bit() - 2,
            Specials::Ieee => self.sign_bit() - (1 << self.mantissa_bits) - 1,
        }
    }
}

pub(crate) fn decode(dtype: DType, code: u8) -> f32 {
    let Some(format) = Format::of(dtype) else {
        return if code == u8::MAX { f32::NAN } else { libm::ldexpf(1.0, i32::from(code) - 127) };
    };
    let magnitude = u32::from(code) & (format.sign_bit() - 1);
    let negative = u32::from(code) & format.sign_bit() != 0;
    let exponent = (magnitude >> format.mantissa_bits).max(1);
    let significand = magnitude - ((exponent - 1) << format.mantissa_bits);
    let scale = exponent as i32 - format.bias - format.mantissa_bits as i32;
    let value = match format.specials {
        Specials::NegativeZeroIsNan if negative && magnitude == 0 => f32::NAN,
        Specials::Ieee if magnitude == format.greatest() + 1 => f32::INFINITY,
        _ if magnitude > format.greatest() => f32::NAN,
        _ => libm::ldexpf(significand as f32, scale),
    };
    if negative { -value } else { value }
}

/// Rounds to the nearest code, ties to even. Overflow gives infinity where the format has it, else
/// NaN where it has that, else the greatest value. `F8E8M0` keeps the exponent field as it is.
pub(crate) fn encode(dtype: DType, value: f32) -> u8 {
    let field = (value.to_bits() >> 23) as u8;
    let Some(format) = Format::of(dtype) else { return field };
    let exponent = (i32::from(field) - 127).max(1 - format.bias);
    let significand = libm::ldexpf(value.abs(), format.mantissa_bits as i32 - exponent);
    let binade = ((exponent + format.bias - 1) as u32) << format.mantissa_bits;
    let magnitude = binade.saturating_add(significand.round_ties_even() as u32);
    let sign = if value.is_sign_negative() { format.sign_bit() } else { 0 };
    let code = match format.specials {
        Specials::NegativeZeroIsNan if magnitude > format.greatest() => format.sign_bit(),
        Specials::NegativeZeroIsNan if magnitude == 0 => 0,
        Specials::None => sign | magnitude.min(format.greatest()),
        _ if value.is_nan() => sign | (format.sign_bit() - 1),
        _ => sign | magnitude.min(format.greatest() + 1),
    };
    code as u8
}
