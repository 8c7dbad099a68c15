//! The built-in networks, as exporters write them: with batch normalisation folded into the weights.

use super::builder::{Builder, Value, Window, to};
use crate::{Result, Sizes};
use bytes::Bytes;
use tilewright::{DType, Dim};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Network {
    ResNet18,
    MobileNetV2,
    /// An encoder of MiniLM-L6's size, for any batch and any sequence of up to 512 tokens.
    Bert,
}

impl Network {
    pub const ALL: [Self; 3] = [Self::ResNet18, Self::MobileNetV2, Self::Bert];

    pub fn name(self) -> &'static str {
        match self {
            Self::ResNet18 => "resnet18",
            Self::MobileNetV2 => "mobilenetv2",
            Self::Bert => "bert",
        }
    }

    /// The contents of the network's `.onnx` file.
    pub fn generate(self) -> Result<Bytes> {
        let mut net = Builder::new();
        match self {
            Self::ResNet18 => resnet18(&mut net),
            Self::MobileNetV2 => mobilenet_v2(&mut net),
            Self::Bert => bert(&mut net),
        };
        net.finish(DType::F32)
    }

    pub(crate) fn usual_sizes(self) -> Sizes {
        match self {
            Self::ResNet18 | Self::MobileNetV2 => Sizes::new(),
            Self::Bert => [(BATCH.into(), 1), (SEQUENCE.into(), 128)].into(),
        }
    }
}

const PICTURE: [usize; 4] = [1, 3, 224, 224];
const BATCH: &str = "batch";
const SEQUENCE: &str = "sequence";

fn classifier(net: &mut Builder, x: Value, channels: usize) -> Value {
    let pooled = net.node("GlobalAveragePool", &[x]);
    let features = net.node("Flatten", &[pooled]);
    net.gemm(features, [channels, 1000])
}

fn resnet18(net: &mut Builder) -> Value {
    let mut channels = 64;
    let mut x = net.float_input("input", &PICTURE);
    x = net.convolution(x, [3, channels], Window::square(7, 2));
    x = net.node("Relu", &[x]);
    x = net.node_with("MaxPool", &[x], Window::square(3, 2).attributes());
    for width in [64, 64, 128, 128, 256, 256, 512, 512] {
        let stride = width / channels;
        let mut y = net.convolution(x, [channels, width], Window::square(3, stride));
        y = net.node("Relu", &[y]);
        y = net.convolution(y, [width, width], Window::square(3, 1));
        if stride > 1 {
            x = net.convolution(x, [channels, width], Window::square(1, stride));
        }
        x = net.node("Add", &[y, x]);
        x = net.node("Relu", &[x]);
        channels = width;
    }
    classifier(net, x, channels)
}

fn mobilenet_v2(net: &mut Builder) -> Value {
    /// Expansion, output channels, blocks, and the first block's stride.
    const STAGES: [[usize; 4]; 7] = [
        [1, 16, 1, 1],
        [6, 24, 2, 2],
        [6, 32, 3, 2],
        [6, 64, 4, 2],
        [6, 96, 3, 1],
        [6, 160, 3, 2],
        [6, 320, 1, 1],
    ];
    let (low, high) = (net.scalar(0f32), net.scalar(6f32));
    let clipped = |net: &mut Builder, x, channels, window| {
        let y = net.convolution(x, channels, window);
        net.node("Clip", &[y, low, high])
    };
    let point = Window::square(1, 1);
    let mut channels = 32;
    let mut x = net.float_input("input", &PICTURE);
    x = clipped(net, x, [3, channels], Window::square(3, 2));
    for [expansion, width, blocks, first_stride] in STAGES {
        for block in 0..blocks {
            let (inner, stride) = (channels * expansion, if block == 0 { first_stride } else { 1 });
            let mut y = if expansion > 1 { clipped(net, x, [channels, inner], point) } else { x };
            y = clipped(
                net,
                y,
                [inner, inner],
                Window { groups: inner, ..Window::square(3, stride) },
            );
            y = net.convolution(y, [inner, width], point);
            x = if block == 0 { y } else { net.node("Add", &[y, x]) };
            channels = width;
        }
    }
    x = clipped(net, x, [channels, 1280], point);
    classifier(net, x, 1280)
}

const LAYERS: usize = 6;
const WIDTH: usize = 384;
const HEADS: usize = 12;

fn bert(net: &mut Builder) -> Value {
    let dims = [BATCH, SEQUENCE].map(|name| Dim::Named(name.into()));
    let [ids, mask, types] = ["input_ids", "attention_mask", "token_type_ids"]
        .map(|name| net.input(name, DType::I64, &dims));

    let mut mask = net.with_list("Unsqueeze", mask, &[1, 2]);
    mask = net.node_with("Cast", &[mask], [to(DType::F32)]);
    mask = net.with_number("Sub", mask, 1.0);
    mask = net.with_number("Mul", mask, 1e4);

    let embedded = embeddings(net, ids, types);
    (0..LAYERS).fold(embedded, |x, _| encoder_layer(net, x, mask))
}

fn embeddings(net: &mut Builder, ids: Value, types: Value) -> Value {
    let (zero, one) = (net.scalar(0i64), net.scalar(1i64));
    let shape = net.node("Shape", &[ids]);
    let length = net.node("Gather", &[shape, one]);
    let positions = net.node("Range", &[zero, length, one]);
    let [words, kinds, places] =
        [(ids, 30522), (types, 2), (positions, 512)].map(|(indices, rows)| {
            let table = net.uniform(&[rows, WIDTH], -1.0..1.0);
            net.node("Gather", &[table, indices])
        });
    let sum = [kinds, places].into_iter().fold(words, |sum, term| net.node("Add", &[sum, term]));
    net.layer_norm(sum, WIDTH)
}

fn encoder_layer(net: &mut Builder, x: Value, mask: Value) -> Value {
    const DEPTH: usize = WIDTH / HEADS;
    let projections = [(); 3].map(|()| {
        let projected = net.linear(x, [WIDTH, WIDTH]);
        let heads = net.with_list("Reshape", projected, &[0, 0, HEADS as i64, DEPTH as i64]);
        net.transpose(heads, &[0, 2, 1, 3])
    });
    let mut y = net.attention(projections, DEPTH, Some(mask));
    y = net.transpose(y, &[0, 2, 1, 3]);
    y = net.with_list("Reshape", y, &[0, 0, WIDTH as i64]);
    y = net.linear(y, [WIDTH, WIDTH]);
    y = net.node("Add", &[y, x]);
    let attended = net.layer_norm(y, WIDTH);

    y = net.linear(attended, [WIDTH, 4 * WIDTH]);
    y = net.gelu(y);
    y = net.linear(y, [4 * WIDTH, WIDTH]);
    y = net.node("Add", &[y, attended]);
    net.layer_norm(y, WIDTH)
}
