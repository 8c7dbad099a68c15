//! The forms in which ONNX stores a tensor.

use prost::Message;
use tensor_ir::{DType, Scalar, Tensor};
use tilewright_frontend::proto::TensorProto;
use tilewright_frontend::{Error, element_code, read_tensor, write_tensor};

fn blank(dtype: DType, dims: &[i64]) -> TensorProto {
    TensorProto { data_type: element_code(dtype), dims: dims.into(), ..Default::default() }
}

fn read(proto: TensorProto) -> Result<Vec<f64>, Error> {
    Ok(read_tensor(&proto.encode_to_vec())?.1.scalars().map(Scalar::to_f64).collect())
}

#[test]
fn every_type_survives_writing_and_reading() {
    let empty = |data_type| TensorProto { data_type, dims: vec![0], ..Default::default() };
    let tensors = (1..=28).filter_map(|code| read_tensor(&empty(code).encode_to_vec()).ok());
    let dtypes: Vec<_> = tensors.map(|(_, tensor)| tensor.dtype()).collect();
    assert_eq!(dtypes.len(), 23);
    for dtype in dtypes {
        let tensor = Tensor::from_scalars(dtype, &[3, 3], (-4..5).map(Scalar::from)).unwrap();
        assert_eq!(read_tensor(&write_tensor("t", tensor.view())).unwrap(), ("t".into(), tensor));
    }
}

#[test]
fn typed_fields_hold_bits_and_packed_bytes() {
    let words = |dtype, count, words: &[i32]| TensorProto {
        int32_data: words.into(),
        ..blank(dtype, &[count])
    };
    let cases = [
        (words(DType::I8, 2, &[-3, 5]), vec![-3.0, 5.0]),
        (words(DType::F16, 1, &[0xc100]), vec![-2.5]),
        (words(DType::I4, 3, &[0x1f, 0x08]), vec![-1.0, 1.0, -8.0]),
        (words(DType::U2, 5, &[0b11_10_01_00, 0b10]), vec![0.0, 1.0, 2.0, 3.0, 2.0]),
        (TensorProto { uint64_data: vec![1 << 31], ..blank(DType::U32, &[]) }, vec![2f64.powi(31)]),
        (TensorProto { int64_data: vec![-7], ..blank(DType::I64, &[]) }, vec![-7.0]),
        (TensorProto { float_data: vec![0.5], ..blank(DType::F32, &[]) }, vec![0.5]),
        (TensorProto { double_data: vec![0.1], ..blank(DType::F64, &[]) }, vec![0.1]),
    ];
    for (proto, expected) in cases {
        assert_eq!(read(proto).unwrap(), expected);
    }
}

#[test]
fn impossible_tensors_are_refused() {
    let cases = [
        (blank(DType::I4, &[3]), "needs 2 bytes, but holds 0"),
        (blank(DType::F32, &[-1]), "negative size"),
        (blank(DType::F32, &[i64::MAX, i64::MAX, 0]), "over the limit"),
        (blank(DType::F32, &[1; 17]), "a rank of 17"),
        (
            TensorProto { data_type: 8, ..Default::default() },
            "not supported: elements of type string",
        ),
        (TensorProto { data_location: 1, ..blank(DType::F32, &[]) }, "in another file"),
    ];
    for (proto, message) in cases {
        let refusal = read(proto).unwrap_err().to_string();
        assert!(refusal.contains(message), "{refusal}");
    }
}
