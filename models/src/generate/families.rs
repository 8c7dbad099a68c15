//! The table of single-operator models: their parameters, their sizes in the sweep, and their graphs.

use super::Operator;
use super::builder::{Builder, Value, Window, int, string, to};
use crate::{Error, Result};
use rand::Rng;
use tilewright::DType;

type Parameters = &'static [(&'static str, usize)];
type Build = fn(&mut Builder, &Operator) -> Result<Value>;

/// Operators that take the same sizes and are built alike.
#[derive(Debug)]
pub(super) struct Family {
    /// ONNX's own names, where there is one.
    pub names: &'static [&'static str],
    /// With their defaults, which are typical of real models.
    pub parameters: Parameters,
    /// The sweep's other sizes: small and odd ones first.
    pub sweep: &'static [&'static str],
    pub build: Build,
    pub result: DType,
}

/// Parameters, and the sweep over them.
struct Sizing(Parameters, &'static [&'static str]);

const fn family(
    names: &'static [&'static str],
    build: Build,
    Sizing(parameters, sweep): Sizing,
) -> Family {
    Family { names, parameters, sweep, build, result: DType::F32 }
}

impl Family {
    const fn giving(self, result: DType) -> Self {
        Self { result, ..self }
    }
}

const PRODUCT: Sizing = Sizing(
    &[("m", 128), ("k", 384), ("n", 1536)],
    &["m=13,k=67,n=29", "m=1,k=2048,n=2048", "m=1021,k=1031,n=1009"],
);
const BATCHED_PRODUCT: Sizing = Sizing(
    &[("b", 12), ("m", 128), ("k", 64), ("n", 128)],
    &["b=3,m=7,k=19,n=11", "b=5,m=383,k=257,n=389"],
);
const ATTENTION: Sizing = Sizing(
    &[("b", 1), ("heads", 12), ("s", 128), ("d", 64)],
    &["heads=3,s=17,d=24", "heads=6,s=1499"],
);
const CONVOLUTION: Sizing = Sizing(
    &[
        ("n", 1),
        ("c", 64),
        ("h", 56),
        ("w", 56),
        ("m", 64),
        ("k", 3),
        ("stride", 1),
        ("dilation", 1),
        ("groups", 1),
    ],
    &[
        "c=5,h=13,w=17,m=7",
        "m=256,k=1",
        "c=3,h=224,w=224,k=7,stride=2",
        "m=128,stride=2",
        "c=512,h=7,w=7,m=512",
        "dilation=2",
        "c=128,m=128,groups=32",
        "n=3,c=67,h=61,w=59,m=93,k=5",
    ],
);
const LINE_CONVOLUTION: Sizing = Sizing(
    &[("n", 1), ("c", 128), ("w", 2000), ("m", 128), ("k", 7), ("stride", 1), ("dilation", 1)],
    &["c=7,w=101,m=11,k=3", "c=32,w=30011,m=32,k=5,dilation=3"],
);
const VOLUME_CONVOLUTION: Sizing =
    Sizing(&[("n", 1), ("c", 32), ("side", 24), ("m", 32), ("k", 3)], &["c=3,side=11,m=5"]);
const TRANSPOSED_CONVOLUTION: Sizing = Sizing(
    &[("n", 1), ("c", 128), ("h", 32), ("w", 32), ("m", 64), ("k", 4), ("stride", 2)],
    &["c=7,h=9,w=11,m=5,k=3"],
);
const STENCIL: Sizing = Sizing(
    &[("n", 1), ("c", 96), ("h", 112), ("w", 112), ("k", 3), ("stride", 2)],
    &["c=7,h=13,w=11,stride=1", "c=672,h=14,w=14,k=5,stride=1", "n=3,c=131,h=57,w=59,stride=1"],
);
const PICTURE: Sizing =
    Sizing(&[("n", 1), ("c", 64), ("h", 56), ("w", 56)], &["c=5,h=7,w=11", "n=2,c=67,h=127,w=131"]);
const MATRIX: Sizing = Sizing(&[("m", 128), ("n", 1536)], &["m=7,n=61", "m=2039,n=2053"]);
const ALONG_AN_AXIS: Sizing = Sizing(
    &[("m", 1536), ("n", 128), ("axis", 1)],
    &["m=7,n=61", "m=2039,n=2053", "m=1021,n=509,axis=0"],
);
const SELECTION: Sizing = Sizing(&[("m", 16), ("n", 32000), ("k", 40)], &["m=3,n=101,k=5"]);
const RECURRENCE: Sizing =
    Sizing(&[("s", 100), ("b", 1), ("k", 256), ("n", 256)], &["s=7,b=3,k=13,n=19", "s=50,b=32"]);

pub(super) static FAMILIES: &[Family] = &[
    family(&["MatMul"], matmul, PRODUCT),
    family(&["Gemm"], gemm, PRODUCT),
    family(&["MatMulInteger"], integer_matmul, PRODUCT).giving(DType::I32),
    family(&["bmm", "Einsum"], batched_matmul, BATCHED_PRODUCT),
    family(&["attention"], attention, ATTENTION),
    family(&["Conv"], convolution, CONVOLUTION),
    family(&["conv1d"], line_convolution, LINE_CONVOLUTION),
    family(&["conv3d"], volume_convolution, VOLUME_CONVOLUTION),
    family(&["ConvTranspose"], transposed_convolution, TRANSPOSED_CONVOLUTION),
    family(&["depthwise"], depthwise, STENCIL),
    family(&["MaxPool", "AveragePool"], pool, STENCIL),
    family(&["GlobalAveragePool"], global_pool, PICTURE),
    family(&["nearest", "linear", "cubic"], resize, PICTURE),
    family(&["GridSample"], grid_sample, PICTURE),
    family(&["Pad"], pad, PICTURE),
    family(&["batchnorm"], batch_norm, PICTURE),
    family(&["instancenorm"], instance_norm, PICTURE),
    family(&["layernorm"], layer_norm, MATRIX),
    family(&["rmsnorm"], rms_norm, MATRIX),
    family(&["Softmax", "LogSoftmax"], with_axis, ALONG_AN_AXIS),
    family(&["ReduceSum", "ReduceMean", "ReduceMax"], reduce, ALONG_AN_AXIS),
    family(&["ArgMax"], with_axis, ALONG_AN_AXIS).giving(DType::I64),
    family(&["CumSum"], cumulative_sum, ALONG_AN_AXIS),
    family(&["TopK"], top_k, SELECTION),
    family(&["Relu", "Sigmoid", "Tanh", "Exp", "Erf", "Softplus", "Sin"], unary, MATRIX),
    family(&["gelu"], gelu, MATRIX),
    family(&["Add", "Div"], binary, MATRIX),
    family(&["bias"], bias, MATRIX),
    family(&["Where"], select, MATRIX),
    family(&["Cast"], cast, MATRIX).giving(DType::F16),
    family(&["QuantizeLinear"], quantize, MATRIX).giving(DType::U8),
    family(&["Transpose"], unary, MATRIX),
    family(&["channelslast"], channels_last, PICTURE),
    family(&["Concat"], concat, ALONG_AN_AXIS),
    family(&["Slice"], slice, ALONG_AN_AXIS),
    family(&["Gather"], gather, ALONG_AN_AXIS),
    family(&["ScatterElements"], scatter, ALONG_AN_AXIS),
    family(&["LSTM", "GRU"], recurrent, RECURRENCE),
];

fn matmul(net: &mut Builder, op: &Operator) -> Result<Value> {
    let [m, k, n] = op.sizes();
    let inputs = [net.float_input("x", &[m, k]), net.weights(&[k, n], k)];
    Ok(net.node("MatMul", &inputs))
}

fn gemm(net: &mut Builder, op: &Operator) -> Result<Value> {
    let [m, k, n] = op.sizes();
    let x = net.float_input("x", &[m, k]);
    Ok(net.gemm(x, [k, n]))
}

fn integer_matmul(net: &mut Builder, op: &Operator) -> Result<Value> {
    let [m, k, n] = op.sizes();
    let inputs = [net.fixed_input("x", DType::U8, &[m, k]), net.seeded(&[k, n], Rng::random::<i8>)];
    Ok(net.node("MatMulInteger", &inputs))
}

fn batched_matmul(net: &mut Builder, op: &Operator) -> Result<Value> {
    let [b, m, k, n] = op.sizes();
    let inputs = [net.float_input("x", &[b, m, k]), net.float_input("y", &[b, k, n])];
    Ok(match op.name {
        "Einsum" => net.node_with("Einsum", &inputs, [string("equation", "bmk,bkn->bmn")]),
        _ => net.node("MatMul", &inputs),
    })
}

fn attention(net: &mut Builder, op: &Operator) -> Result<Value> {
    let shape @ [_, _, _, depth] = op.sizes();
    let inputs = ["queries", "keys", "values"].map(|name| net.float_input(name, &shape));
    Ok(net.attention(inputs, depth, None))
}

fn convolution(net: &mut Builder, op: &Operator) -> Result<Value> {
    let [n, c, h, w, m, size, stride, dilation, groups] = op.sizes();
    if c % groups != 0 || m % groups != 0 {
        return Err(Error::OperatorSizes("groups must divide both c and m"));
    }
    let x = net.float_input("x", &[n, c, h, w]);
    Ok(net.convolution(x, [c, m], Window { rank: 2, size, stride, dilation, groups }))
}

fn line_convolution(net: &mut Builder, op: &Operator) -> Result<Value> {
    let [n, c, w, m, size, stride, dilation] = op.sizes();
    let x = net.float_input("x", &[n, c, w]);
    Ok(net.convolution(x, [c, m], Window { rank: 1, size, stride, dilation, groups: 1 }))
}

fn volume_convolution(net: &mut Builder, op: &Operator) -> Result<Value> {
    let [n, c, side, m, size] = op.sizes();
    let x = net.float_input("x", &[n, c, side, side, side]);
    Ok(net.convolution(x, [c, m], Window { rank: 3, ..Window::square(size, 1) }))
}

fn transposed_convolution(net: &mut Builder, op: &Operator) -> Result<Value> {
    let [n, c, h, w, m, size, stride] = op.sizes();
    let inputs =
        [net.float_input("x", &[n, c, h, w]), net.weights(&[c, m, size, size], c), net.biases(m)];
    Ok(net.node_with("ConvTranspose", &inputs, Window::square(size, stride).attributes()))
}

fn depthwise(net: &mut Builder, op: &Operator) -> Result<Value> {
    let [n, c, h, w, size, stride] = op.sizes();
    let x = net.float_input("x", &[n, c, h, w]);
    Ok(net.convolution(x, [c, c], Window { groups: c, ..Window::square(size, stride) }))
}

fn pool(net: &mut Builder, op: &Operator) -> Result<Value> {
    let [n, c, h, w, size, stride] = op.sizes();
    let x = net.float_input("x", &[n, c, h, w]);
    Ok(net.node_with(op.name, &[x], Window::square(size, stride).attributes()))
}

fn picture(net: &mut Builder, op: &Operator) -> (Value, usize) {
    let shape @ [_, channels, _, _] = op.sizes();
    (net.float_input("x", &shape), channels)
}

fn global_pool(net: &mut Builder, op: &Operator) -> Result<Value> {
    let (x, _) = picture(net, op);
    Ok(net.node(op.name, &[x]))
}

fn resize(net: &mut Builder, op: &Operator) -> Result<Value> {
    let inputs = [picture(net, op).0, net.vector::<f32>(&[]), net.vector(&[1f32, 1., 2., 2.])];
    Ok(net.node_with("Resize", &inputs, [string("mode", op.name)]))
}

fn grid_sample(net: &mut Builder, op: &Operator) -> Result<Value> {
    let [n, _, h, w] = op.sizes();
    let inputs = [picture(net, op).0, net.float_input("grid", &[n, h, w, 2])];
    Ok(net.node("GridSample", &inputs))
}

fn pad(net: &mut Builder, op: &Operator) -> Result<Value> {
    let (x, _) = picture(net, op);
    Ok(net.with_list("Pad", x, &[0, 0, 1, 2, 0, 0, 2, 1]))
}

fn channels_last(net: &mut Builder, op: &Operator) -> Result<Value> {
    let (x, _) = picture(net, op);
    Ok(net.transpose(x, &[0, 2, 3, 1]))
}

fn batch_norm(net: &mut Builder, op: &Operator) -> Result<Value> {
    let (x, c) = picture(net, op);
    let inputs = [x, net.scales(c), net.biases(c), net.biases(c), net.scales(c)];
    Ok(net.node("BatchNormalization", &inputs))
}

fn instance_norm(net: &mut Builder, op: &Operator) -> Result<Value> {
    let (x, c) = picture(net, op);
    let inputs = [x, net.scales(c), net.biases(c)];
    Ok(net.node("InstanceNormalization", &inputs))
}

fn matrix(net: &mut Builder, op: &Operator) -> (Value, usize) {
    let shape @ [_, columns] = op.sizes();
    (net.float_input("x", &shape), columns)
}

fn layer_norm(net: &mut Builder, op: &Operator) -> Result<Value> {
    let (x, n) = matrix(net, op);
    Ok(net.layer_norm(x, n))
}

fn rms_norm(net: &mut Builder, op: &Operator) -> Result<Value> {
    let (x, n) = matrix(net, op);
    let mut norm = net.with_number("Pow", x, 2.0);
    norm = net.with_list("ReduceMean", norm, &[-1]);
    norm = net.with_number("Add", norm, 1e-6);
    norm = net.node("Sqrt", &[norm]);
    let inputs = [net.node("Div", &[x, norm]), net.scales(n)];
    Ok(net.node("Mul", &inputs))
}

fn unary(net: &mut Builder, op: &Operator) -> Result<Value> {
    let (x, _) = matrix(net, op);
    Ok(net.node(op.name, &[x]))
}

fn gelu(net: &mut Builder, op: &Operator) -> Result<Value> {
    let (x, _) = matrix(net, op);
    Ok(net.gelu(x))
}

fn binary(net: &mut Builder, op: &Operator) -> Result<Value> {
    let inputs = ["x", "y"].map(|name| net.float_input(name, &op.sizes::<2>()));
    Ok(net.node(op.name, &inputs))
}

fn bias(net: &mut Builder, op: &Operator) -> Result<Value> {
    let (x, n) = matrix(net, op);
    let inputs = [x, net.biases(n)];
    Ok(net.node("Add", &inputs))
}

fn select(net: &mut Builder, op: &Operator) -> Result<Value> {
    let inputs = [("condition", DType::Bool), ("x", DType::F32), ("y", DType::F32)];
    let inputs = inputs.map(|(name, dtype)| net.fixed_input(name, dtype, &op.sizes::<2>()));
    Ok(net.node("Where", &inputs))
}

fn cast(net: &mut Builder, op: &Operator) -> Result<Value> {
    let (x, _) = matrix(net, op);
    Ok(net.node_with("Cast", &[x], [to(DType::F16)]))
}

fn quantize(net: &mut Builder, op: &Operator) -> Result<Value> {
    let inputs = [matrix(net, op).0, net.scalar(1f32 / 128.0), net.scalar(128u8)];
    Ok(net.node("QuantizeLinear", &inputs))
}

/// The matrix, the axis, and the matrix's extent along it.
fn along_axis(net: &mut Builder, op: &Operator) -> (Value, usize, usize) {
    let [m, n, axis] = op.sizes();
    (net.float_input("x", &[m, n]), axis, [m, n][axis])
}

fn with_axis(net: &mut Builder, op: &Operator) -> Result<Value> {
    let (x, axis, _) = along_axis(net, op);
    Ok(net.node_with(op.name, &[x], [int("axis", axis)]))
}

fn reduce(net: &mut Builder, op: &Operator) -> Result<Value> {
    let (x, axis, _) = along_axis(net, op);
    Ok(net.with_list(op.name, x, &[axis as i64]))
}

fn cumulative_sum(net: &mut Builder, op: &Operator) -> Result<Value> {
    let (x, axis, _) = along_axis(net, op);
    let axis = net.scalar(axis as i64);
    Ok(net.node("CumSum", &[x, axis]))
}

fn concat(net: &mut Builder, op: &Operator) -> Result<Value> {
    let [m, n, axis] = op.sizes();
    let inputs = ["x", "y"].map(|name| net.float_input(name, &[m, n]));
    Ok(net.node_with("Concat", &inputs, [int("axis", axis)]))
}

/// Every other element along the axis.
fn slice(net: &mut Builder, op: &Operator) -> Result<Value> {
    let (x, axis, extent) = along_axis(net, op);
    let [start, end, axis, step] = [0, extent, axis, 2].map(|value| net.vector(&[value as i64]));
    Ok(net.node("Slice", &[x, start, end, axis, step]))
}

fn gather(net: &mut Builder, op: &Operator) -> Result<Value> {
    let (x, axis, extent) = along_axis(net, op);
    let indices = net.seeded(&[extent], |random| random.random_range(0..extent as i64));
    Ok(net.node_with("Gather", &[x, indices], [int("axis", axis)]))
}

/// Updates are added, so that the result does not depend on their order.
fn scatter(net: &mut Builder, op: &Operator) -> Result<Value> {
    let [m, n, _] = op.sizes();
    let (x, axis, extent) = along_axis(net, op);
    let indices = net.seeded(&[m, n], |random| random.random_range(0..extent as i64));
    let inputs = [x, indices, net.float_input("updates", &[m, n])];
    Ok(net.node_with("ScatterElements", &inputs, [int("axis", axis), string("reduction", "add")]))
}

fn top_k(net: &mut Builder, op: &Operator) -> Result<Value> {
    let [m, n, k] = op.sizes();
    let x = net.float_input("x", &[m, n]);
    let values = net.with_list("TopK", x, &[k as i64]);
    net.unused_result();
    Ok(values)
}

fn recurrent(net: &mut Builder, op: &Operator) -> Result<Value> {
    let [s, b, k, n] = op.sizes();
    let rows = n * if op.name == "LSTM" { 4 } else { 3 };
    let inputs = [
        net.float_input("x", &[s, b, k]),
        net.weights(&[1, rows, k], k),
        net.weights(&[1, rows, n], n),
    ];
    Ok(net.node_with(op.name, &inputs, [int("hidden_size", n)]))
}
