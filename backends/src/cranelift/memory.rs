//! Loads and stores, which touch exactly the bytes of their elements, and widen or narrow them.

use super::{LANES, integer_type};
use cranelift_codegen::ir::{self, Endianness, InstBuilder, MemFlagsData, types};
use cranelift_frontend::FunctionBuilder;
use tensor_ir::DType;

/// Every access is in range, and may be unaligned.
const FLAGS: MemFlagsData = MemFlagsData::new().with_notrap();

/// Where an element of type `dtype` lies.
pub struct Address {
    pub dtype: DType,
    pub pointer: ir::Value,
    pub displacement: i32,
}

pub fn reinterpret(b: &mut FunctionBuilder, value: ir::Value, to: ir::Type) -> ir::Value {
    if b.func.dfg.value_type(value) == to {
        return value;
    }
    b.ins().bitcast(to, MemFlagsData::new().with_endianness(Endianness::Little), value)
}

pub fn load(b: &mut FunctionBuilder, from: &Address, to: ir::Type) -> ir::Value {
    let &Address { dtype, pointer, displacement } = from;
    if dtype.size() >= 4 {
        return b.ins().load(to, FLAGS, pointer, displacement);
    }
    let packed = b.ins().load(packed_type(dtype, to), FLAGS, pointer, displacement);
    let value = match dtype {
        _ if to.is_vector() => unpack(b, packed, dtype),
        DType::Bool => packed,
        _ if dtype.is_signed() => b.ins().sextend(to, packed),
        _ => b.ins().uextend(to, packed),
    };
    if dtype != DType::Bool {
        return value;
    }
    let zero = b.ins().bxor(value, value);
    b.ins().icmp(ir::condcodes::IntCC::NotEqual, value, zero)
}

pub fn store(b: &mut FunctionBuilder, to: &Address, value: ir::Value) {
    let from = b.func.dfg.value_type(value);
    let packed = match to.dtype {
        dtype if dtype.size() >= 4 => value,
        DType::Bool if from.is_vector() => {
            let ones = b.ins().ineg(value);
            pack(b, ones, DType::Bool)
        }
        DType::Bool => value,
        dtype if from.is_vector() => pack(b, value, dtype),
        dtype => b.ins().ireduce(integer_type(dtype), value),
    };
    b.ins().store(FLAGS, packed, to.pointer, to.displacement);
}

/// The integer type that holds a narrow element for each lane of `register`.
fn packed_type(dtype: DType, register: ir::Type) -> ir::Type {
    let bytes = dtype.size() as u16 * register.lane_count() as u16;
    ir::Type::int_with_byte_size(bytes).expect("four narrow elements fit a word")
}

/// The 128-bit vector with lanes of this type.
fn vector_of(lane: ir::Type) -> ir::Type {
    lane.by(128 / lane.bits()).expect("a lane divides a vector")
}

fn unpack(b: &mut FunctionBuilder, packed: ir::Value, dtype: DType) -> ir::Value {
    let vector = b.ins().scalar_to_vector(vector_of(packed_type(dtype, types::I32X4)), packed);
    let mut vector = reinterpret(b, vector, vector_of(integer_type(dtype)));
    while b.func.dfg.value_type(vector) != types::I32X4 {
        let at = b.ins();
        vector = if dtype.is_signed() { at.swiden_low(vector) } else { at.uwiden_low(vector) };
    }
    vector
}

/// The low bytes of each lane, side by side in an integer.
fn pack(b: &mut FunctionBuilder, vector: ir::Value, dtype: DType) -> ir::Value {
    let size = dtype.size() as u8;
    let sources: Vec<u8> = (0..16).map(|byte| byte / size % LANES * 4 + byte % size).collect();
    let sources = b.func.dfg.immediates.push(sources.into());
    let bytes = reinterpret(b, vector, types::I8X16);
    let bytes = b.ins().shuffle(bytes, bytes, sources);
    let words = reinterpret(b, bytes, vector_of(packed_type(dtype, types::I32X4)));
    b.ins().extractlane(words, 0)
}
