//! Matrix products and convolutions of 8-bit codes, exact in 32-bit integers.
//!
//! The contraction itself always multiplies unsigned activations by signed weights, as dot-product
//! instructions do. Zero points are taken out afterwards, through the sums of each operand.

use super::conv::convolve;
use super::matmul::matmul;
use super::prelude::*;
use super::quantize::{Linear, Sharing, scalar, zero_point};

pub const OPERATORS: &[Operator] = &[
    op("MatMulInteger", 10, |g, n| {
        let (a, b) = (Codes::inputs(g, n, 0, 2)?, Codes::inputs(g, n, 1, 3)?);
        product(g, &a, &b)
    }),
    op("ConvInteger", 10, |g, n| {
        let (x, w) = (Codes::inputs(g, n, 0, 2)?, Codes::inputs(g, n, 1, 3)?);
        convolution(g, n, &x, &w)
    }),
    op("QLinearMatMul", 10, linear_product),
    op("QLinearConv", 10, |g, n| linear_convolution(g, n, n.input(0)?)),
];

/// Bytes, and the zero point or points that they are measured from.
#[derive(Clone)]
pub struct Codes {
    pub values: Value,
    pub zero: Value,
}

impl Codes {
    pub fn inputs(g: &mut Builder, n: &Node, values: usize, zero: usize) -> Result<Self> {
        let values = n.input(values)?.clone();
        Ok(Self { zero: zero_point(g, n, zero, values.dtype())?, values })
    }

    /// The same differences, in bytes of the given signedness.
    fn recoded(&self, g: &mut Builder, dtype: DType) -> Result<Self> {
        let own = self.values.dtype();
        if !matches!(own, DType::U8 | DType::I8) {
            return Err(unsupported!("a quantised product of {own}"));
        }
        same_type(&[&self.values, &self.zero])?;
        if own == dtype {
            return Ok(self.clone());
        }
        let shift = (dtype.integer_range().0 - own.integer_range().0) as i64;
        let [values, zero] =
            [&self.values, &self.zero].map(|x| g.compute(dtype, x.shape(), |i| x.at(i) + shift));
        Ok(Self { values, zero })
    }

    fn is_symmetric(&self, g: &mut Builder) -> bool {
        g.tensor(&self.zero).is_some_and(|zero| zero.scalars().all(|zero| !zero.is_true()))
    }
}

/// A parameter of a left operand, of which a vector has an entry for each row.
fn per_row(g: &mut Builder, parameter: &Value) -> Value {
    match parameter.shape() {
        _ if parameter.elements() == 1 => g.reshape(parameter, &[]),
        [rows] => g.reshape(parameter, &[rows.clone(), 1.into()]),
        _ => parameter.clone(),
    }
}

/// A parameter of a right operand.
fn per_column(g: &mut Builder, parameter: &Value) -> Value {
    if parameter.elements() == 1 { g.reshape(parameter, &[]) } else { parameter.clone() }
}

/// `total - zero * sums`, in the shape of `total`.
fn without(g: &mut Builder, total: &Value, zero: &Value, sums: &Value) -> Result<Value> {
    let excess = g.map(DType::I32, [zero, sums], |[zero, sum]| zero * sum)?;
    let excess = g.stretch(&excess, total.shape())?;
    g.map(DType::I32, [total, &excess], |[total, excess]| total - excess)
}

/// The matrix product of two operands, less their zero points.
pub fn product(g: &mut Builder, a: &Codes, b: &Codes) -> Result<Value> {
    let (a, b) = (a.recoded(g, DType::U8)?, b.recoded(g, DType::I8)?);
    let mut total = matmul(g, &a.values, &b.values)?;
    let (left, right) = (a.values.rank(), b.values.rank());
    // A vector has no axis of rows or columns, and neither has its product.
    let sums = |g: &mut Builder, x: &Value, axis: usize| {
        let sums = g.reduce(Binary::Add, x, &[axis], |code| code);
        let mut shape = sums.shape().to_vec();
        if left.min(right) == 1 {
            shape.remove(axis);
        }
        g.reshape(&sums, &shape)
    };
    let (a_zero, b_zero) = (per_row(g, &a.zero), per_column(g, &b.zero));
    if !b.is_symmetric(g) {
        let rows = sums(g, &a.values, left - 1);
        total = without(g, &total, &b_zero, &rows)?;
    }
    if !a.is_symmetric(g) {
        let columns = sums(g, &b.values, right.saturating_sub(2));
        let columns = centred(g, &columns, &b_zero, &a.values.shape()[left - 1])?;
        total = without(g, &total, &a_zero, &columns)?;
    }
    Ok(total)
}

/// Sums of `count` codes each, less their zero points.
fn centred(g: &mut Builder, sums: &Value, zero: &Value, count: &Index) -> Result<Value> {
    g.map(DType::I32, [sums, zero], |[sum, zero]| sum - zero * Expr::index(count).cast(DType::I32))
}

/// The convolution of two operands, less their zero points.
pub fn convolution(g: &mut Builder, n: &Node, x: &Codes, w: &Codes) -> Result<Value> {
    let (x, w) = (x.recoded(g, DType::U8)?, w.recoded(g, DType::I8)?);
    let x_zero = scalar(g, &x.zero)?;
    let mut total = convolve(g, n, &x.values, &w.values, x_zero.at(&[]))?;
    let (shape, filters) = (total.shape().to_vec(), w.values.shape());
    let w_zero = Sharing::Axis(1).spread(g, &w.zero, &shape)?;
    if !w.is_symmetric(g) {
        let groups = n.get("group", 1)?;
        let ones = g.fill(DType::I8, &replaced(filters, 0, groups), 1.into());
        let windows = convolve(g, n, &x.values, &ones, x_zero.at(&[]))?;
        let group = |i: &[Index]| if groups == 1 { 0.into() } else { &i[1] / (&shape[1] / groups) };
        total = g.compute(DType::I32, &shape, |i| {
            total.at(i) - w_zero.broadcast_at(i) * windows.at(&replaced(i, 1, group(i)))
        });
    }
    if !x.is_symmetric(g) {
        let sums = g.reduce(Binary::Add, &w.values, &(1..filters.len()).collect_vec(), |code| code);
        let sums = g.reshape(&sums, &sums.shape()[..filters.len() - 1]);
        let sums = centred(g, &sums, &w_zero, &filters[1..].iter().product())?;
        total = without(g, &total, &x_zero, &sums)?;
    }
    Ok(total)
}

/// The scale of a matrix product, from those of its operands.
pub fn product_scale(g: &mut Builder, a: &Value, b: &Value) -> Result<Value> {
    let (a, b) = (per_row(g, a), per_column(g, b));
    g.map(DType::F32, [&a, &b], |[a, b]| a.cast(DType::F32) * b.cast(DType::F32))
}

/// The numbers that integer totals stand for.
pub fn scaled(g: &mut Builder, total: &Value, scale: &Value) -> Result<Value> {
    let scale = g.stretch(scale, total.shape())?;
    g.map(DType::F32, [total, &scale], |[total, scale]| total.cast(DType::F32) * scale)
}

/// The matrix product of two operands, each with its scale.
pub fn float_product(g: &mut Builder, a: (&Codes, &Value), b: (&Codes, &Value)) -> Result<Value> {
    let total = product(g, a.0, b.0)?;
    let scale = product_scale(g, a.1, b.1)?;
    scaled(g, &total, &scale)
}

/// The codes under `output` of integer totals of the given scale.
pub fn requantize(g: &mut Builder, total: &Value, scale: &Value, output: &Linear) -> Result<Value> {
    let ratio =
        g.map(DType::F32, [scale, &output.scale], |[from, to]| from / to.cast(DType::F32))?;
    let steps = scaled(g, total, &ratio)?;
    output.encode(g, &steps, true)
}

/// `total` plus an integer bias that broadcasts to it.
pub fn biased(g: &mut Builder, total: &Value, bias: &Value) -> Result<Value> {
    same_type(&[total, bias])?;
    let bias = g.stretch(bias, total.shape())?;
    g.map(DType::I32, [total, &bias], |[total, bias]| total + bias)
}

fn linear_product(g: &mut Builder, n: &Node) -> Result<Value> {
    let (a, b) = (Codes::inputs(g, n, 0, 2)?, Codes::inputs(g, n, 3, 5)?);
    let total = product(g, &a, &b)?;
    let scale = product_scale(g, n.float_input(1)?, n.float_input(4)?)?;
    let Linear { scale: step, zero } = Linear::inputs(g, n, 6, a.values.dtype())?;
    let output = Linear { scale: per_row(g, &step), zero: per_row(g, &zero) };
    requantize(g, &total, &scale, &output)
}

/// `QLinearConv` of `x`, which stands in for the node's first input.
pub fn linear_convolution(g: &mut Builder, n: &Node, x: &Value) -> Result<Value> {
    let input = Linear::per_tensor(g, n, 1, x.dtype())?;
    let (x, w) = (Codes { values: x.clone(), zero: input.zero }, Codes::inputs(g, n, 3, 5)?);
    let mut total = convolution(g, n, &x, &w)?;
    if let Some(bias) = n.optional(8)? {
        let bias = Sharing::Axis(1).spread(g, bias, total.shape())?;
        total = biased(g, &total, &bias)?;
    }
    let filters = Sharing::Axis(1).spread(g, n.float_input(4)?, total.shape())?;
    let scale = product_scale(g, &input.scale, &filters)?;
    let output = Linear::per_tensor(g, n, 6, x.values.dtype())?;
    requantize(g, &total, &scale, &output)
}
