//! Matrix products.

use super::elementwise::numeric;
use super::gather::gather;
use super::prelude::*;
use super::qdq;
use super::shape::without_axes;

pub const OPERATORS: &[Operator] =
    &[op("MatMul", 1, product), op("Gemm", 7, gemm), op("GroupedMatMul", 29, grouped)];

/// NumPy's `matmul`, in the register type that the operands must share.
pub fn matmul(g: &mut Builder, a: &Value, b: &Value) -> Result<Value> {
    let dtype = numeric(a)?.dtype().register();
    ensure!(b.dtype().register() == dtype, "{} and {} cannot be multiplied", a.dtype(), b.dtype());
    ensure!(a.rank() > 0 && b.rank() > 0, "a scalar is not a matrix");
    if let Some(product) = qdq::matmul(g, a, b)? {
        return Ok(product);
    }
    if a.rank() == 1 {
        let row = g.reshape(a, &[1.into(), a.elements()]);
        let product = matmul(g, &row, b)?;
        return Ok(without_axes(g, &product, &[b.rank().max(2) - 2]));
    }
    if b.rank() == 1 {
        let column = g.reshape(b, &[b.elements(), 1.into()]);
        let product = matmul(g, a, &column)?;
        return Ok(without_axes(g, &product, &[a.rank() - 1]));
    }
    let (a_batch, a_matrix) = a.shape().split_at(a.rank() - 2);
    let (b_batch, b_matrix) = b.shape().split_at(b.rank() - 2);
    let depth = g.same_size(&a_matrix[1], &b_matrix[0])?;
    let batch = g.broadcast_shape([a_batch, b_batch]);
    let a = g.stretch(a, &[&batch, a_matrix].concat())?;
    let b = g.stretch(b, &[&batch, b_matrix].concat())?;
    let (row, column) = (batch.len(), batch.len() + 1);
    g.checked(dtype, &[&batch, &a_matrix[..1], &b_matrix[1..]].concat(), |i| {
        Expr::sum(&[depth], |r| {
            a.broadcast_at(&replaced(i, column, &r[0])) * b.broadcast_at(&replaced(i, row, &r[0]))
        })
    })
}

fn product(g: &mut Builder, n: &Node) -> Result<Value> {
    let (a, b) = (n.input(0)?, n.input(1)?);
    same_type(&[a, b])?;
    let product = matmul(g, a, b)?;
    Ok(g.cast(&product, a.dtype()))
}

/// An input, with its last two axes swapped if it has them and the attribute says so.
fn operand(g: &mut Builder, n: &Node, position: usize, transposed: &str) -> Result<Value> {
    let x = n.input(position)?;
    same_type(&[n.input(0)?, x])?;
    if !n.get(transposed, false)? || x.rank() < 2 {
        return Ok(x.clone());
    }
    let mut order = (0..x.rank()).collect_vec();
    order.swap(x.rank() - 2, x.rank() - 1);
    Ok(qdq::transpose(g, x, &order))
}

pub fn gemm(g: &mut Builder, n: &Node) -> Result<Value> {
    let (a, b) = (operand(g, n, 0, "transA")?, operand(g, n, 1, "transB")?);
    dims::<2>(&b)?;
    let (alpha, beta) = (n.get("alpha", 1.0)?, n.get("beta", 1.0)?);
    let product = matmul(g, &a, &b)?;
    let product = scaled(g, &product, alpha);
    let Some(addend) = n.optional(2)?.filter(|_| beta != 0.0) else {
        return Ok(g.cast(&product, a.dtype()));
    };
    same_type(&[&a, addend])?;
    let addend = g.stretch(addend, product.shape())?;
    let addend = scaled(g, &addend, beta);
    Ok(g.compute(a.dtype(), product.shape(), |i| product.at(i) + addend.broadcast_at(i)))
}

pub fn scaled(g: &mut Builder, x: &Value, factor: f64) -> Value {
    let dtype = x.dtype().register();
    let exact = dtype.is_float() || factor.fract() == 0.0;
    match factor {
        1.0 => x.clone(),
        _ => g.compute(dtype, x.shape(), |i| {
            x.at(i).cast(if exact { dtype } else { DType::F64 }) * factor
        }),
    }
}

/// Each row times the matrices that its indices select.
fn grouped(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, weights, choices) =
        (n.float_input(0)?, operand(g, n, 1, "transB")?, n.integer_input(2)?);
    let ([rows, depth], [groups, _, columns]) = (dims(x)?, dims(&weights)?);
    g.same_size(rows, &dims::<2>(choices)?[0])?;
    let rows = g.reshape(x, &[rows.clone(), 1.into(), 1.into(), depth.clone()]);
    let chosen = gather(g, &weights, choices, 0)?;
    let product = matmul(g, &rows, &chosen)?;
    let product = without_axes(g, &product, &[2]);
    let Some(bias) = n.optional(3)? else { return Ok(g.cast(&product, x.dtype())) };
    same_type(&[x, bias])?;
    g.same_shape(bias.shape(), &[groups.clone(), columns.clone()])?;
    let bias = gather(g, bias, choices, 0)?;
    g.map(x.dtype(), [&product, &bias], |[product, bias]| product + bias)
}
