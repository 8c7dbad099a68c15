//! Tensors and element types, to and from their ONNX form.

use crate::error::{Error, Result, ensure, invalid, unsupported};
use crate::proto::{DataLocation, TensorProto};
use crate::sizes::check_limits;
use bytes::Bytes;
use prost::Message;
use tensor_ir::{DType, Index, Scalar, Tensor, View};

/// ONNX's element types from code 1 on. Those that Tilewright lacks have only a name.
const ELEMENT_TYPES: [Result<DType, &str>; 28] = [
    Ok(DType::F32),
    Ok(DType::U8),
    Ok(DType::I8),
    Ok(DType::U16),
    Ok(DType::I16),
    Ok(DType::I32),
    Ok(DType::I64),
    Err("string"),
    Ok(DType::Bool),
    Ok(DType::F16),
    Ok(DType::F64),
    Ok(DType::U32),
    Ok(DType::U64),
    Err("complex64"),
    Err("complex128"),
    Ok(DType::BF16),
    Ok(DType::F8E4M3),
    Ok(DType::F8E4M3Fnuz),
    Ok(DType::F8E5M2),
    Ok(DType::F8E5M2Fnuz),
    Ok(DType::U4),
    Ok(DType::I4),
    Ok(DType::F4E2M1),
    Ok(DType::F8E8M0),
    Ok(DType::U2),
    Ok(DType::I2),
    Err("float6e2m3"),
    Err("float6e3m2"),
];

/// The element type with this code in `TensorProto.DataType`.
pub fn element_type(code: i64) -> Result<DType> {
    let row = (1..).zip(ELEMENT_TYPES).find(|(known, _)| *known == code);
    let (_, row) = row.ok_or_else(|| invalid!("{code} is not the code of an element type"))?;
    row.map_err(|name| unsupported!("elements of type {name}"))
}

/// The code of `dtype` in ONNX's `TensorProto.DataType`.
pub fn element_code(dtype: DType) -> i32 {
    let position = ELEMENT_TYPES.iter().position(|row| *row == Ok(dtype));
    position.expect("ONNX has every element type") as i32 + 1
}

/// How many elements ONNX packs into a byte, the first in the lowest bits.
fn per_byte(dtype: DType) -> usize {
    if dtype == DType::Bool { 1 } else { 8_usize.div_ceil(dtype.bits() as usize) }
}

/// A tensor's type and shape, and the number of bytes that its raw data takes.
pub fn layout(proto: &TensorProto) -> Result<(DType, Vec<usize>, usize)> {
    let dtype = element_type(proto.data_type.into())?;
    check_limits(&proto.dims.iter().map(|&size| Index::from(size)).collect::<Vec<_>>())?;
    let shape: Vec<_> = proto.dims.iter().map(|&size| size as usize).collect();
    let bytes = shape.iter().product::<usize>().div_ceil(per_byte(dtype)) * dtype.size();
    Ok((dtype, shape, bytes))
}

/// The tensor, which shares the raw data unless that is packed.
pub fn decode(proto: &TensorProto) -> Result<Tensor> {
    let (dtype, shape, needed) = layout(proto)?;
    let external = proto.data_location() == DataLocation::External;
    ensure!(!external, "its data is in another file, which only a model on disk can name");
    let raw =
        if proto.raw_data.is_empty() { typed_data(proto, dtype) } else { proto.raw_data.clone() };
    let held = raw.len();
    ensure!(
        held == needed,
        "it is {dtype} {shape:?}, which needs {needed} bytes, but holds {held}"
    );
    let data = if per_byte(dtype) == 1 { raw } else { unpack(&raw, dtype, shape.iter().product()) };
    Ok(Tensor::from_bytes(dtype, &shape, data)?)
}

/// The field that holds this type when there is no raw data, as raw data.
fn typed_data(proto: &TensorProto, dtype: DType) -> Bytes {
    fn narrowed<const N: usize>(words: impl Iterator<Item = [u8; N]>, dtype: DType) -> Bytes {
        let size = dtype.size();
        words.flat_map(|word| word.into_iter().take(size)).collect()
    }
    match dtype {
        DType::F32 => proto.float_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::F64 => proto.double_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::I64 => proto.int64_data.iter().flat_map(|x| x.to_le_bytes()).collect(),
        DType::U32 | DType::U64 => {
            narrowed(proto.uint64_data.iter().map(|x| x.to_le_bytes()), dtype)
        }
        _ => narrowed(proto.int32_data.iter().map(|x| x.to_le_bytes()), dtype),
    }
}

/// Gives each of `count` packed elements a byte.
fn unpack(packed: &[u8], dtype: DType, count: usize) -> Bytes {
    let bits = dtype.bits() as usize;
    let byte = |code| Scalar::decode(dtype, code).encode(dtype) as u8;
    let widened: Vec<_> = (0..1 << bits).map(byte).collect();
    let code = |n: usize| usize::from(packed[n * bits / 8] >> (n * bits % 8)) & ((1 << bits) - 1);
    (0..count).map(|n| widened[code(n)]).collect()
}

/// The name and contents of a serialised `TensorProto`.
pub fn read_tensor(bytes: &[u8]) -> Result<(String, Tensor), Error> {
    let proto = TensorProto::decode(bytes).map_err(|_| Error::unparsed("tensor", bytes))?;
    let tensor = decode(&proto).map_err(|fault| fault.at(format!("tensor {:?}", proto.name)))?;
    Ok((proto.name, tensor))
}

/// A serialised `TensorProto`.
pub fn write_tensor(name: &str, tensor: View) -> Vec<u8> {
    let (dtype, bits) = (tensor.dtype(), tensor.dtype().bits());
    let pack = |elements: &[u8]| {
        elements.iter().rfold(0, |byte, element| byte << bits | element & ((1 << bits) - 1))
    };
    let raw_data = match per_byte(dtype) {
        1 => Bytes::copy_from_slice(tensor.bytes()),
        count => tensor.bytes().chunks(count).map(pack).collect(),
    };
    let dims = tensor.shape().iter().map(|&size| size as i64).collect();
    let data_type = element_code(dtype);
    TensorProto { name: name.into(), dims, data_type, raw_data, ..Default::default() }
        .encode_to_vec()
}
