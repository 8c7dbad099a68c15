//! The table of single-operator models: their parameters, and their sizes in the sweep.

use super::Operator;
use super::builder::{Builder, Value};
use super::graphs::*;
use crate::Result;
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
const QUANTIZED_CONVOLUTION: Sizing = Sizing(
    &[("n", 1), ("c", 64), ("h", 56), ("w", 56), ("m", 64), ("k", 3)],
    &["c=5,h=13,w=17,m=7", "c=256,h=14,w=14,m=1024,k=1"],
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
/// At longer prime lengths, ONNX Runtime's error exceeds the tolerance, so nothing could be compared.
const SIGNALS: Sizing = Sizing(&[("m", 64), ("n", 1024)], &["m=3,n=61", "m=127,n=131"]);
const FRAMES: Sizing = Sizing(
    &[("s", 48000), ("n", 400), ("stride", 160)],
    &["s=301,n=20,stride=5", "n=1024,stride=256"],
);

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
    family(&["QLinearConv"], quantized_convolution, QUANTIZED_CONVOLUTION).giving(DType::U8),
    family(&["depthwise"], depthwise, STENCIL),
    family(&["MaxPool", "AveragePool"], pool, STENCIL),
    family(&["GlobalAveragePool"], global_pool, PICTURE),
    family(&["nearest", "linear", "cubic"], resize, PICTURE),
    family(&["shrink"], shrink, PICTURE),
    family(&["GridSample"], grid_sample, PICTURE),
    family(&["RoiAlign"], regions, PICTURE),
    family(&["Pad"], pad, PICTURE),
    family(&["reflect"], reflect, PICTURE),
    family(&["batchnorm"], batch_norm, PICTURE),
    family(&["instancenorm"], instance_norm, PICTURE),
    family(&["LRN"], local_response_norm, PICTURE),
    family(&["layernorm"], layer_norm, MATRIX),
    family(&["rmsnorm"], rms_norm, MATRIX),
    family(&["Softmax", "LogSoftmax", "LpNormalization"], with_axis, ALONG_AN_AXIS),
    family(&["ReduceSum", "ReduceMean", "ReduceMax"], reduce, ALONG_AN_AXIS),
    family(&["total"], total, MATRIX),
    family(&["ArgMax"], with_axis, ALONG_AN_AXIS).giving(DType::I64),
    family(&["CumSum"], cumulative_sum, ALONG_AN_AXIS),
    family(&["TopK"], top_k, SELECTION),
    family(&["NonZero"], non_zero, MATRIX).giving(DType::I64),
    family(&["Relu", "Sigmoid", "Tanh", "Exp", "Erf", "Softplus", "Sin"], unary, MATRIX),
    family(&["gelu"], gelu, MATRIX),
    family(&["Sqrt", "Log", "Pow"], of_magnitude, MATRIX),
    family(&["Add", "Div"], binary, MATRIX),
    family(&["Less"], binary, MATRIX).giving(DType::Bool),
    family(&["addf16"], typed_sum, MATRIX).giving(DType::F16),
    family(&["addi64"], typed_sum, MATRIX).giving(DType::I64),
    family(&["bias"], bias, MATRIX),
    family(&["Where"], select, MATRIX),
    family(&["Cast"], cast, MATRIX).giving(DType::F16),
    family(&["widen"], widen, MATRIX),
    family(&["QuantizeLinear"], quantize, MATRIX).giving(DType::U8),
    family(&["DynamicQuantizeLinear"], quantize_dynamically, MATRIX).giving(DType::U8),
    family(&["DequantizeLinear"], dequantize, MATRIX),
    family(&["Transpose", "Trilu"], unary, MATRIX),
    family(&["channelslast"], channels_last, PICTURE),
    family(&["channelsfirst"], channels_first, PICTURE),
    family(&["DepthToSpace"], depth_to_space, PICTURE),
    family(&["Tile"], tile, MATRIX),
    family(&["Concat"], concat, ALONG_AN_AXIS),
    family(&["Slice"], slice, ALONG_AN_AXIS),
    family(&["Gather"], gather, ALONG_AN_AXIS),
    family(&["GatherElements"], gather_elements, ALONG_AN_AXIS),
    family(&["ScatterElements"], scatter, ALONG_AN_AXIS),
    family(&["GatherND", "ScatterND"], by_rows, MATRIX),
    family(&["LSTM", "GRU", "RNN"], recurrent, RECURRENCE),
    family(&["DFT"], fourier, SIGNALS),
    family(&["STFT"], short_time_fourier, FRAMES),
];
