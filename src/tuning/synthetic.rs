//! Made-up tensors for a kernel that is timed alone.

use std::iter;
use tensor_ir::{DType, Scalar, Tensor};

/// Values repeat after this many. It is prime, so that no two rows are alike.
const PERIOD: usize = 4093;

/// Floats between -1 and 1, or integers whose bits lie in `mask`. They follow from `seed`.
pub fn tensor(dtype: DType, shape: &[usize], mask: u64, seed: u64) -> Tensor {
    let length = shape.iter().product::<usize>();
    let values = (0..length.min(PERIOD) as u64).map(|position| {
        let bits = scrambled(seed << 32 | position);
        match dtype {
            DType::Bool => Scalar::int(DType::I64, (bits & 1).into()),
            _ if dtype.is_float() => {
                Scalar::float(DType::F64, bits as i64 as f64 / i64::MAX as f64)
            }
            _ => Scalar::int(DType::I64, ((bits & mask) as i64).into()),
        }
    });
    let period = Tensor::from_scalars(dtype, &[length.min(PERIOD)], values).expect("one for each");
    let mut bytes = period.bytes().repeat(length.div_ceil(PERIOD));
    bytes.truncate(length * dtype.size());
    Tensor::from_bytes(dtype, shape, bytes.into()).expect("it was cut to size")
}

/// Reaches that leave out no term, since made-up terms all count.
pub fn furthest(dtype: DType, shape: &[usize]) -> Tensor {
    let reaches = iter::repeat_n(Scalar::from(i32::MAX), shape.iter().product());
    Tensor::from_scalars(dtype, shape, reaches).expect("one for each")
}

/// The output function of SplitMix64.
fn scrambled(number: u64) -> u64 {
    let mix = |x: u64, shift: u32, factor: u64| (x ^ x >> shift).wrapping_mul(factor);
    let start = number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mix(mix(mix(start, 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb), 31, 1)
}
