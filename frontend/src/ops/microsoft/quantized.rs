//! Quantised operators. Products stay in integers; the rest compute on the decoded numbers.

use super::{multi, op, plus};
use crate::ops::activation::{leaky, sigmoid};
use crate::ops::integer::{self, Codes, float_product};
use crate::ops::pool::average_pool;
use crate::ops::prelude::*;
use crate::ops::quantize::{Linear, quantize_dynamically};
use crate::ops::recurrent::lstm_with;
use crate::ops::reduce::mean;
use crate::ops::shape::without_axes;
use crate::ops::softmax::softmax;

pub const OPERATORS: &[Operator] = &[
    op("MatMulIntegerToFloat", |g, n| {
        let (a, b) = (Codes::inputs(g, n, 0, 4)?, Codes::inputs(g, n, 1, 5)?);
        let y = float_product(g, (&a, n.float_input(2)?), (&b, n.float_input(3)?))?;
        let y = plus(g, n, &y, 6)?;
        Ok(g.cast(&y, n.input(2)?.dtype()))
    }),
    op("DynamicQuantizeMatMul", |g, n| {
        let b = Codes::inputs(g, n, 1, 3)?;
        let y = dynamic_product(g, n.float_input(0)?, (&b, n.float_input(2)?))?;
        plus(g, n, &y, 4)
    }),
    multi("DynamicQuantizeLSTM", dynamic_lstm),
    op("QGemm", gemm),
    op("QLinearConv", |g, n| channels_first(g, n, n.input(0)?, integer::linear_convolution)),
    op("QLinearAdd", |g, n| binary(g, n, Binary::Add)),
    op("QLinearMul", |g, n| binary(g, n, Binary::Mul)),
    op("QLinearSigmoid", |g, n| unary(g, n, |g, x| Ok(g.unary(x, |x| sigmoid(&x))))),
    op("QLinearLeakyRelu", |g, n| {
        let slope = n.get("alpha", 0.01)?;
        unary(g, n, |g, x| Ok(g.unary(x, |x| leaky(&x, &x.like(slope)))))
    }),
    op("QLinearAveragePool", |g, n| unary(g, n, |g, x| channels_first(g, n, x, average_pool))),
    op("QLinearGlobalAveragePool", |g, n| {
        let pool = |g: &mut Builder, _: &Node, x: &Value| {
            Ok(mean(g, x, &(2..x.rank()).collect_vec(), |x| x))
        };
        unary(g, n, |g, x| channels_first(g, n, x, pool))
    }),
    op("QLinearReduceMean", |g, n| unary(g, n, |g, x| reduce_mean(g, n, x))),
    op("QLinearSoftmax", |g, n| {
        unary(g, n, |g, x| {
            let axis = sizes::axis(n.get("axis", -1)?, x.rank())?;
            let end = if n.required::<i64>("opset")? < 13 { x.rank() } else { axis + 1 };
            Ok(softmax(g, x, &(axis..end).collect_vec()))
        })
    }),
    op("QLinearWhere", choose),
    op("QLinearConcat", concat),
];

fn dynamic_product(g: &mut Builder, a: &Value, b: (&Codes, &Value)) -> Result<Value> {
    let (values, Linear { scale, zero }) = quantize_dynamically(g, a)?;
    float_product(g, (&Codes { values, zero }, &scale), b)
}

fn dynamic_lstm(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    ensure!(n.input(0)?.dtype() == DType::F32, "the input must be float32");
    let input = [n.input(1)?, n.input(9)?, n.input(8)?];
    let recurrent = [n.input(2)?, n.input(11)?, n.input(10)?];
    lstm_with(g, n, &dims::<3>(recurrent[0])?[1], [&input, &recurrent], &|g, x, weights| {
        let codes = Codes { values: weights[0].clone(), zero: weights[1].clone() };
        dynamic_product(g, x, (&codes, &weights[2]))
    })
}

fn gemm(g: &mut Builder, n: &Node) -> Result<Value> {
    let [a, b] = [(0, "transA"), (3, "transB")].map(|(first, transposed)| {
        let Codes { values, zero } = Codes::inputs(g, n, first, first + 2)?;
        dims::<2>(&values)?;
        n.get(transposed, false)
            .map(|swap| Codes { values: g.move_axis(&values, 0, swap.into()), zero })
    });
    let mut total = integer::product(g, &a?, &b?)?;
    if let Some(bias) = n.optional(6)? {
        total = integer::biased(g, &total, bias)?;
    }
    let (scale, alpha) =
        (integer::product_scale(g, n.input(1)?, n.input(4)?)?, n.get("alpha", 1.0)?);
    let scale = g.unary(&scale, |scale| scale * alpha);
    if n.optional(7)?.is_none() {
        return integer::scaled(g, &total, &scale);
    }
    let output = Linear::per_tensor(g, n, 7, n.input(0)?.dtype())?;
    integer::requantize(g, &total, &scale, &output)
}

/// `operator` of `x`, whose channels may come last.
fn channels_first(
    g: &mut Builder,
    n: &Node,
    x: &Value,
    operator: impl FnOnce(&mut Builder, &Node, &Value) -> Result<Value>,
) -> Result<Value> {
    ensure!(x.rank() > 2, "the input must have a rank of 3 or more");
    let channels = if n.get("channels_last", false)? { x.rank() - 1 } else { 1 };
    let x = g.move_axis(x, channels, 1);
    let y = operator(g, n, &x)?;
    Ok(g.move_axis(&y, 1, channels))
}

/// The numbers in the input at `position`, whose scale and zero point follow it.
fn operand(g: &mut Builder, n: &Node, position: usize) -> Result<Value> {
    let codes = n.integer_input(position)?;
    Linear::per_tensor(g, n, position + 1, codes.dtype())?.dequantize(g, codes, DType::F32)
}

/// The codes of `y` under the input at `scale`, in the type of the input at `like` by default.
fn result(g: &mut Builder, n: &Node, y: &Value, scale: usize, like: usize) -> Result<Value> {
    Linear::per_tensor(g, n, scale, n.input(like)?.dtype())?.quantize(g, y)
}

fn unary(
    g: &mut Builder,
    n: &Node,
    operator: impl FnOnce(&mut Builder, &Value) -> Result<Value>,
) -> Result<Value> {
    let x = operand(g, n, 0)?;
    let y = operator(g, &x)?;
    result(g, n, &y, 3, 0)
}

fn binary(g: &mut Builder, n: &Node, op: Binary) -> Result<Value> {
    let (a, b) = (operand(g, n, 0)?, operand(g, n, 3)?);
    let y = g.map(DType::F32, [&a, &b], |[a, b]| a.binary(op, &b))?;
    result(g, n, &y, 6, 0)
}

fn reduce_mean(g: &mut Builder, n: &Node, x: &Value) -> Result<Value> {
    let axes = sizes::axes(&n.get("axes", (0..x.rank() as i64).collect_vec())?, x.rank())?;
    let y = mean(g, x, &axes, |x| x);
    Ok(if n.get("keepdims", true)? { y } else { without_axes(g, &y, &axes) })
}

fn choose(g: &mut Builder, n: &Node) -> Result<Value> {
    let (then, otherwise) = (operand(g, n, 1)?, operand(g, n, 4)?);
    let y =
        g.map(DType::F32, [n.input(0)?, &then, &otherwise], |[condition, then, otherwise]| {
            condition.cast(DType::Bool).select(&then, otherwise)
        })?;
    result(g, n, &y, 7, 1)
}

fn concat(g: &mut Builder, n: &Node) -> Result<Value> {
    let axis = sizes::axis(n.required("axis")?, n.input(2)?.rank())?;
    let part = |position| operand(g, n, position).and_then(|part| result(g, n, &part, 0, 2));
    let parts: Vec<_> = (2..n.inputs.len()).step_by(3).map(part).try_collect()?;
    ensure!(parts.iter().map(Value::rank).all_equal(), "the inputs must have the same rank");
    g.concat(&parts.iter().collect_vec(), axis)
}
