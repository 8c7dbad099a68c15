//! Weights quantised in blocks, with several codes to a byte and the first in its lowest bits.

use super::{op, plus, refuse};
use crate::ops::matmul::matmul;
use crate::ops::prelude::*;
use crate::ops::quantize::decoded;

pub const OPERATORS: &[Operator] =
    &[op("MatMulNBits", multiply), op("GatherBlockQuantized", gather)];

/// Codes of `bits` each, packed along the last axis of `store`. At eight bits any type serves.
struct Packed {
    store: Value,
    bits: i64,
}

impl Packed {
    /// Requires `store` to hold a tensor of this shape, with each row padded to whole bytes.
    fn new(g: &mut Builder, store: &Value, bits: i64, shape: &[Index]) -> Result<Self> {
        let bits = if store.dtype() == DType::U8 { bits } else { 8 };
        let last = shape.len() - 1;
        let shape = replaced(shape, last, shape[last].div_ceil(8 / bits));
        g.same_size(&store.elements(), &shape.iter().product())?;
        Ok(Self { store: g.reshape(store, &shape), bits })
    }

    fn at(&self, index: &[Index]) -> Expr {
        if self.bits == 8 {
            return self.store.at(index);
        }
        let (last, per_byte) = (index.len() - 1, 8 / self.bits);
        let byte = self.store.at(&replaced(index, last, &index[last] / per_byte));
        let shift = Expr::index(&index[last] % per_byte * self.bits).cast(DType::I32);
        (byte >> shift) & ((1 << self.bits) - 1)
    }
}

/// A tensor with a scale and a zero point for each block along one axis.
struct Blocks {
    codes: Packed,
    scales: Value,
    zeros: Option<Packed>,
    axis: usize,
    size: Index,
}

impl Blocks {
    fn at(&self, index: &[Index]) -> Expr {
        let block = replaced(index, self.axis, &index[self.axis] / &self.size);
        let scale = self.scales.broadcast_at(&block);
        let zero = match &self.zeros {
            Some(zeros) => zeros.at(&block),
            None if self.codes.store.dtype() == DType::U8 => {
                scale.like(f64::from(1 << (self.codes.bits - 1)))
            }
            None => scale.like(0.0),
        };
        decoded(&self.codes.at(index), &scale, &zero)
    }
}

fn bits(n: &Node) -> Result<i64> {
    match n.get("bits", 4)? {
        bits @ (2 | 4 | 8) => Ok(bits),
        bits => Err(unsupported!("codes of {bits} bits")),
    }
}

fn multiply(g: &mut Builder, n: &Node) -> Result<Value> {
    refuse(n, &[(4, "g_idx")], &["weight_prepacked"])?;
    let (a, codes, scales) = (n.float_input(0)?, n.input(1)?, n.float_input(2)?);
    ensure!(codes.dtype() == DType::U8, "the weights must be bytes");
    let (depth, columns, size) = (n.count("K")?, n.count("N")?, n.count("block_size")?);
    let (bits, grid) = (bits(n)?, [columns.into(), Index::from(depth).div_ceil(size)]);
    let blocks = Blocks {
        codes: Packed::new(g, codes, bits, &[columns.into(), &grid[1] * size])?,
        scales: Packed::new(g, scales, bits, &grid)?.store,
        zeros: n.optional(3)?.map(|zeros| Packed::new(g, zeros, bits, &grid)).transpose()?,
        axis: 1,
        size: size.into(),
    };
    let shape = [depth.into(), columns.into()];
    let weights = g.compute(a.dtype(), &shape, |i| blocks.at(&[i[1].clone(), i[0].clone()]));
    let y = matmul(g, a, &weights)?;
    plus(g, n, &y, 5)
}

/// Decodes only the slices that are asked for. An index out of range gives zeros.
fn gather(g: &mut Builder, n: &Node) -> Result<Value> {
    let (data, indices, scales) = (n.input(0)?, n.integer_input(1)?, n.float_input(2)?);
    let along = sizes::axis(n.get("gather_axis", 0)?, data.rank())?;
    let axis = sizes::axis(n.get("quantize_axis", 1)?, data.rank())?;
    let (bits, last) = (if data.dtype() == DType::U8 { bits(n)? } else { 8 }, data.rank() - 1);
    let shape = replaced(data.shape(), last, &data.shape()[last] * (8 / bits));
    let size = match n.get("block_size", 128)? {
        ..=0 => shape[axis].greater(1),
        size => size.min(1 << 40).into(),
    };
    let grid = replaced(&shape, axis, shape[axis].div_ceil(&size));
    let blocks = Blocks {
        codes: Packed::new(g, data, bits, &shape)?,
        scales: g.stretch(scales, &grid)?,
        zeros: n.optional(3)?.map(|zeros| Packed::new(g, zeros, bits, &grid)).transpose()?,
        axis,
        size,
    };
    let result = [&shape[..along], indices.shape(), &shape[along + 1..]].concat();
    Ok(g.compute(scales.dtype(), &result, |i| {
        let (front, (own, back)) = (&i[..along], i[along..].split_at(indices.rank()));
        let (position, count) = (indices.at(own).cast(DType::I64), Expr::index(&shape[along]));
        let valid = position.ge(-&count) & position.lt(count);
        let slice = |position| blocks.at(&[front, &[position], back].concat());
        valid.select(&valid.select(&position, 0).lookup(&shape[along], slice), 0.0)
    }))
}
