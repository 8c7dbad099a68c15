//! Linear quantisation: a number is `(code - zero) * scale`.

use super::cast::convert;
use super::prelude::*;
use super::qdq;

pub const OPERATORS: &[Operator] = &[
    op("QuantizeLinear", 10, quantize_linear),
    op("DequantizeLinear", 10, dequantize_linear),
    op("QuantizeLinear", 1, quantize_linear).domain(super::MICROSOFT),
    op("DequantizeLinear", 1, dequantize_linear).domain(super::MICROSOFT),
    multi("DynamicQuantizeLinear", 11, |g, n| {
        let (codes, Linear { scale, zero }) = quantize_dynamically(g, n.float_input(0)?)?;
        Ok(vec![codes, scale, zero])
    }),
];

/// A scale and a zero point, both of which broadcast against the codes.
#[derive(Clone)]
pub struct Linear {
    pub scale: Value,
    pub zero: Value,
}

/// Which elements share a scale or a zero point, where there is more than one.
#[derive(Clone, Copy)]
pub enum Sharing {
    Axis(i64),
    Blocks { axis: i64, size: i64 },
}

impl Sharing {
    fn of(n: &Node) -> Result<Self> {
        let (axis, size) = (n.get("axis", 1)?, n.get("block_size", 0)?);
        Ok(if size == 0 { Self::Axis(axis) } else { Self::Blocks { axis, size } })
    }

    /// `parameter`, arranged to broadcast against a tensor of this `shape`.
    pub fn spread(self, g: &mut Builder, parameter: &Value, shape: &[Index]) -> Result<Value> {
        if parameter.elements() == 1 {
            return Ok(g.reshape(parameter, &[]));
        }
        match self {
            Self::Axis(axis) => {
                let axis = sizes::axis(axis, shape.len())?;
                g.same_shape(parameter.shape(), &shape[axis..=axis])?;
                let ones = vec![1.into(); shape.len() - axis];
                Ok(g.reshape(parameter, &replaced(&ones, 0, &shape[axis])))
            }
            Self::Blocks { axis, size } => {
                ensure!((1..1 << 32).contains(&size), "a block cannot have {size} elements");
                let axis = sizes::axis(axis, shape.len())?;
                g.same_shape(
                    parameter.shape(),
                    &replaced(shape, axis, shape[axis].div_ceil(size)),
                )?;
                let element = |i: &[Index]| parameter.at(&replaced(i, axis, &i[axis] / size));
                Ok(g.compute(parameter.dtype(), shape, element))
            }
        }
    }
}

/// The zero point that is the node's input `position`, or else zero as a `dtype`.
pub fn zero_point(g: &mut Builder, n: &Node, position: usize, dtype: DType) -> Result<Value> {
    Ok(n.optional(position)?.cloned().unwrap_or_else(|| g.fill(dtype, &[], 0.into())))
}

impl Linear {
    /// The node's inputs `scale` and `scale + 1`. Codes have `dtype` unless the latter is given.
    pub fn inputs(g: &mut Builder, n: &Node, scale: usize, dtype: DType) -> Result<Self> {
        Ok(Self { scale: n.float_input(scale)?.clone(), zero: zero_point(g, n, scale + 1, dtype)? })
    }

    /// As [`Self::inputs`], where one scale and one zero point serve a whole tensor.
    pub fn per_tensor(g: &mut Builder, n: &Node, scale: usize, dtype: DType) -> Result<Self> {
        let Self { scale, zero } = Self::inputs(g, n, scale, dtype)?;
        Ok(Self { scale: scalar(g, &scale)?, zero: scalar(g, &zero)? })
    }

    pub fn spread(&self, g: &mut Builder, sharing: Sharing, shape: &[Index]) -> Result<Self> {
        let scale = sharing.spread(g, &self.scale, shape)?;
        Ok(Self { scale, zero: sharing.spread(g, &self.zero, shape)? })
    }

    pub fn dequantize(&self, g: &mut Builder, codes: &Value, dtype: DType) -> Result<Value> {
        g.map(dtype, [codes, &self.scale, &self.zero], |[code, scale, zero]| {
            decoded(&code, &scale, &zero)
        })
    }

    pub fn quantize(&self, g: &mut Builder, x: &Value) -> Result<Value> {
        let steps = self.divide(g, x, DType::F32)?;
        self.encode(g, &steps, true)
    }

    fn divide(&self, g: &mut Builder, x: &Value, precision: DType) -> Result<Value> {
        g.map(precision, [x, &self.scale], |[x, scale]| x.cast(precision) / scale.cast(precision))
    }

    /// The codes of numbers that are already divided by the scale.
    pub fn encode(&self, g: &mut Builder, steps: &Value, saturate: bool) -> Result<Value> {
        let dtype = self.zero.dtype();
        ensure!(dtype.bits() <= 16 && dtype != DType::Bool, "codes cannot have the type {dtype}");
        g.map(dtype, [steps, &self.zero], |[steps, zero]| {
            let zero = zero.cast(steps.dtype());
            if dtype.is_float() {
                // Adding a zero would lose the sign of a negative one.
                return convert(&(&steps - (steps.like(0.0) - zero)), dtype, saturate);
            }
            clamped(&(steps.round() + zero), dtype)
        })
    }
}

/// The only element of `value`, at rank zero.
pub fn scalar(g: &mut Builder, value: &Value) -> Result<Value> {
    g.single(value)?;
    Ok(g.reshape(value, &[]))
}

/// The number that `code` stands for.
pub fn decoded(code: &Expr, scale: &Expr, zero: &Expr) -> Expr {
    (code.cast(scale.dtype()) - zero.cast(scale.dtype())) * scale
}

/// A float held to the range of an integer type.
pub fn clamped(x: &Expr, dtype: DType) -> Expr {
    let (least, most) = dtype.integer_range();
    x.larger(least as f64).smaller(most as f64)
}

/// A type attribute, in which zero means that none is given.
fn type_attribute(n: &Node, name: &str, default: DType) -> Result<DType> {
    if n.get(name, 0)? == 0 { Ok(default) } else { n.required(name) }
}

fn quantize_linear(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, dtype) = (n.input(0)?, type_attribute(n, "output_dtype", DType::U8)?);
    let linear = Linear::inputs(g, n, 1, dtype)?.spread(g, Sharing::of(n)?, x.shape())?;
    let natural = if linear.scale.dtype() == x.dtype() { x.dtype() } else { DType::F32 };
    let precision = type_attribute(n, "precision", natural)?;
    ensure!(precision.is_float(), "the precision cannot be {precision}");
    let steps = linear.divide(g, x, precision)?;
    linear.encode(g, &steps, n.get("saturate", true)?)
}

fn dequantize_linear(g: &mut Builder, n: &Node) -> Result<Value> {
    let (codes, sharing) = (n.input(0)?, Sharing::of(n)?);
    let linear = Linear::inputs(g, n, 1, codes.dtype())?;
    same_type(&[codes, &linear.zero])?;
    let dtype = type_attribute(n, "output_dtype", linear.scale.dtype())?;
    let y = linear.spread(g, sharing, codes.shape())?.dequantize(g, codes, dtype)?;
    qdq::remember(g, &y, codes, linear, sharing)?;
    Ok(y)
}

/// Unsigned bytes that span the range of `x` and zero.
pub fn quantize_dynamically(g: &mut Builder, x: &Value) -> Result<(Value, Linear)> {
    let x = &g.cast(x, DType::F32);
    let (rows, row) = x.shape().split_at(x.rank().saturating_sub(1));
    // Threads share the rows, and find how far each reaches in both directions while it is in cache.
    let reaches = g.compute(DType::F32, &[rows, &[2.into()]].concat(), |i| {
        let (outer, sign) = (&i[..rows.len()], Expr::index(-&i[rows.len()] * 2 + 1));
        Expr::reduce(Binary::Larger, row, |r| x.at(&[outer, r].concat()) * sign.cast(DType::F32))
    });
    let [above, below] = [0, 1].map(|side| {
        let reach = |r: &[Index]| reaches.at(&[r, &[side.into()]].concat());
        g.compute(DType::F32, &[], |_| Expr::reduce(Binary::Larger, rows, reach))
            .at(&[])
            .larger(0.0)
    });
    let span = above + &below;
    let scale =
        g.compute(DType::F32, &[], |_| span.equals(0.0).select(&span.like(1.0), &span / 255.0));
    let zero = g.compute(DType::U8, &[], |_| clamped(&(below / scale.at(&[])), DType::U8).round());
    let linear = Linear { scale, zero };
    Ok((linear.quantize(g, x)?, linear))
}
