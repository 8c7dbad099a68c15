//! `DequantizePacked`: the block formats of GGUF files.

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[op("DequantizePacked", 29, dequantize_packed)];

#[derive(Clone, Copy)]
struct Format {
    elements: i64,
    bytes: i64,
    decode: fn(&Element) -> Expr,
}

const fn format(elements: i64, bytes: i64, decode: fn(&Element) -> Expr) -> Format {
    Format { elements, bytes, decode }
}

const FORMATS: &[(&str, Format)] = &[
    ("gguf:q4_0", format(32, 18, |e| e.half(0) * real(e.code(2, 4, 16) - 8))),
    ("gguf:q4_1", format(32, 20, |e| e.half(0) * real(e.code(4, 4, 16)) + e.half(2))),
    ("gguf:q5_0", format(32, 22, |e| e.half(0) * real(e.five_bits(2) - 16))),
    ("gguf:q5_1", format(32, 24, |e| e.half(0) * real(e.five_bits(4)) + e.half(2))),
    ("gguf:q8_0", format(32, 34, |e| e.half(0) * e.signed(&e.position + 2))),
    ("gguf:q8_1", format(32, 36, |e| e.half(0) * e.signed(&e.position + 4))),
    ("gguf:q2_k", format(256, 84, q2_k)),
    ("gguf:q4_k", format(256, 144, |e| e.with_six_bit_scales(e.code(16, 4, 32)))),
    (
        "gguf:q5_k",
        format(256, 176, |e| e.with_six_bit_scales(e.code(48, 4, 32) | (e.code(16, 1, 32) << 4))),
    ),
    ("gguf:q6_k", format(256, 210, q6_k)),
    ("gguf:iq4_nl", format(32, 18, |e| e.half(0) * level(&NON_LINEAR, &e.code(2, 4, 16)))),
    ("gguf:mxfp4", format(32, 17, mxfp4)),
];

const NON_LINEAR: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// Twice the value of each 4-bit float.
const DOUBLED_FLOATS: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// One element of one block.
struct Element<'a> {
    bytes: &'a Value,
    start: Index,
    position: Index,
}

impl Element<'_> {
    fn byte(&self, offset: impl Into<Index>) -> Expr {
        self.bytes.at(&[&self.start + offset])
    }

    fn signed(&self, offset: Index) -> Expr {
        real(self.byte(offset).cast(DType::I8))
    }

    /// A 16-bit float, whose fields are moved into place and whose exponent is then rebiased.
    fn half(&self, offset: i64) -> Expr {
        let bits = self.byte(offset) | (self.byte(offset + 1) << 8);
        let exponent = (&bits & 0x7c00).equals(0x7c00).select(&Scalar::from(0xff << 23).into(), 0);
        let moved = ((&bits & 0x8000) << 16) | exponent | ((bits & 0x7fff) << 13);
        moved.bitcast(DType::F32) * 2f64.powi(112)
    }

    /// This element's field of `width` bits. Each run of `run` bytes holds `run` elements in its
    /// lowest fields, then as many in the next.
    fn code(&self, offset: i64, width: i64, run: i64) -> Expr {
        let (fields, plane) = (8 / width, &self.position / run);
        let byte = self.byte(&plane / fields * run + &self.position % run + offset);
        (byte >> Expr::index(plane % fields * width).cast(DType::I32)) & ((1 << width) - 1)
    }

    /// Four bytes of high bits, then the low nibbles.
    fn five_bits(&self, offset: i64) -> Expr {
        self.code(offset + 4, 4, 16) | (self.code(offset, 1, 1) << 4)
    }

    /// `code` under the scale and minimum of its run of 32, which twelve bytes hold for eight runs.
    fn with_six_bit_scales(&self, code: Expr) -> Expr {
        let run = &self.position / 32;
        let [scale, minimum] = [0, 4].map(|skip| {
            let (early, late) = (self.byte(&run % 4 + 4 + skip), self.byte(&run % 4 + 12));
            real(Expr::guard([-&run + 3], &early & 63, ((late >> skip) & 15) | (&early >> 6 << 4)))
        });
        self.half(0) * scale * real(code) - self.half(2) * minimum
    }
}

fn real(code: Expr) -> Expr {
    code.cast(DType::F32)
}

fn level(levels: &[i8; 16], code: &Expr) -> Expr {
    let number = |level: &i8| Expr::number(DType::F32, f64::from(*level));
    let choose = |rest, (level, n): (Expr, i64)| code.equals(n).select(&level, rest);
    levels.iter().map(number).zip(0..).skip(1).fold(number(&levels[0]), choose)
}

fn q2_k(e: &Element) -> Expr {
    let scales = e.byte(&e.position / 16);
    e.half(80) * real(&scales & 15) * real(e.code(16, 2, 32)) - e.half(82) * real(scales >> 4)
}

fn q6_k(e: &Element) -> Expr {
    let code = e.code(0, 4, 64) | (e.code(128, 2, 32) << 4);
    e.half(208) * e.signed(&e.position / 16 + 192) * real(code - 32)
}

/// The first byte is an exponent with a bias of 127.
fn mxfp4(e: &Element) -> Expr {
    let exponent = e.byte(0);
    let subnormal = Expr::from(Scalar::from(1 << 21)) << &exponent;
    let half_scale = exponent.lt(2).select(&subnormal, (&exponent - 1) << 23).bitcast(DType::F32);
    half_scale * level(&DOUBLED_FLOATS, &e.code(1, 4, 16))
}

fn dequantize_packed(g: &mut Builder, n: &Node) -> Result<Value> {
    n.required::<&str>("format")?;
    let (bytes, format) = (n.input(0)?, n.choice("format", FORMATS)?);
    ensure!(bytes.dtype() == DType::U8, "the input must be bytes");
    let shape = n.required::<Vec<i64>>("shape")?.into_iter().map(Index::from).collect_vec();
    g.require_shape(&shape)?;
    g.divide(&shape[sizes::axis(-1, shape.len())?], &format.elements.into())?;
    let blocks = shape.iter().product::<Index>() / format.elements;
    g.same_shape(bytes.shape(), &[&blocks * format.bytes])?;
    let y = g.compute(n.get("output_dtype", DType::F32)?, &[blocks, format.elements.into()], |i| {
        (format.decode)(&Element { bytes, start: &i[0] * format.bytes, position: i[1].clone() })
    });
    Ok(g.reshape(&y, &shape))
}
