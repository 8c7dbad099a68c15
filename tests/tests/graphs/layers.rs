//! Growths that multiply or slide a window: convolutions, pools, matrix products and attention.

use crate::generate::{CHANNELS, Generator, random};
use crate::writer::{Size, Value, int, ints};
use frontend::element_code;
use frontend::proto::AttributeProto;
use itertools::Itertools;
use tilewright::DType;

struct Window {
    taps: Vec<usize>,
    attributes: Vec<AttributeProto>,
    /// The result's sizes after its channels.
    places: Vec<Size>,
}

impl Window {
    fn shape(&self, x: &Value, channels: impl Into<Size>) -> Vec<Size> {
        [&[x.shape[0], channels.into()], &self.places[..]].concat()
    }
}

/// The channels of something that a window can slide over.
fn channels(x: &Value) -> Option<usize> {
    (3..=5).contains(&x.rank()).then(|| x.shape[1].fixed())?
}

impl Generator {
    /// A window with one of `widths`, which is mostly square and padded to keep sizes.
    fn window(&mut self, x: &Value, widths: &[usize], dilates: bool) -> Window {
        let (mut taps, mut strides, mut dilations, mut pads, mut places): (
            Vec<_>,
            Vec<_>,
            Vec<_>,
            Vec<[usize; 2]>,
            Vec<_>,
        ) = Default::default();
        let mut choice = None;
        for &size in &x.shape[2..] {
            choice = choice.filter(|_| self.chance(0.85));
            let (width, stride, dilation) = *choice.get_or_insert_with(|| {
                let dilation = if dilates { self.pick(&[1, 1, 1, 1, 1, 2, 3]) } else { 1 };
                (self.pick(widths), self.pick(&[1, 1, 1, 1, 1, 2, 2, 3]), dilation)
            });
            let reach = (width - 1) * dilation;
            let mut pad = [reach / 2, reach - reach / 2];
            if size.fixed().is_some_and(|size| size > reach) && self.chance(0.25) {
                pad = pad.map(|full| self.pick(&[0, 0, full]));
            }
            let most = (size.most + pad[0] + pad[1] - reach - 1) / stride + 1;
            let keeps = stride == 1 && most == size.most;
            places.push(if keeps { size } else { self.derived(most, &[size]) });
            taps.push(width);
            strides.push(stride);
            dilations.push(dilation);
            pads.push(pad);
        }
        let pads = (0..2).flat_map(|side| pads.iter().map(move |pad| pad[side])).collect_vec();
        let lists = [
            ("kernel_shape", &taps),
            ("strides", &strides),
            ("dilations", &dilations),
            ("pads", &pads),
        ];
        Window { attributes: lists.map(|(name, list)| ints(name, list)).into(), taps, places }
    }

    fn convolve(&mut self, x: &Value, to: usize, groups: usize, widths: &[usize]) -> Option<Value> {
        let (from, mut window) = (channels(x)? / groups, self.window(x, widths, true));
        let (shape, terms) = (window.shape(x, to), from * window.taps.iter().product::<usize>());
        (shape.iter().map(|size| size.most).product::<usize>() * terms <= self.budget)
            .then_some(())?;
        let filters = [&[to, from], &window.taps[..]].concat();
        let weights = match self.chance(0.05) {
            true => {
                let raw = self.given(&filters.into_iter().map(Size::from).collect_vec())?;
                let scale = self.number((terms as f32).sqrt().recip());
                self.map("Mul", &[&raw, &scale])
            }
            false => self.weights(&filters, terms),
        };
        let inputs = [x, &weights, &self.weights(&[to], 10)];
        window.attributes.push(int("group", groups));
        let count = self.pick(&[2, 3, 3]);
        let y = self.writer.node("Conv", &inputs[..count], &window.attributes, &shape);
        if self.chance(0.4) { self.activation(&y) } else { Some(y) }
    }

    pub fn convolution(&mut self, x: &Value) -> Option<Value> {
        let from = channels(x)?;
        let groups = self.pick(&[1, 1, 1, 1, 1, 2, 4, from, from]);
        let each = match self.pick(&CHANNELS) {
            _ if groups == from && from > 1 => self.pick(&[1, 1, 1, 2]),
            to => self.pick(&[to, from]).div_ceil(groups),
        };
        (from % groups == 0).then_some(())?;
        self.convolve(x, each * groups, groups, &[1, 1, 2, 3, 3, 3, 3, 5, 7])
    }

    /// One that Winograd's algorithm suits, if it is not strided.
    pub fn dense_convolution(&mut self, x: &Value) -> Option<Value> {
        let to = self.pick(&[8, 16, 17, 24, 32, 40, 64]) * self.scale();
        let to = self.pick(&[to, to, channels(x)?]);
        self.convolve(x, to, 1, &[2, 3, 3, 3, 3, 3, 5, 7])
    }

    pub fn inverted_bottleneck(&mut self, x: &Value) -> Option<Value> {
        let (from, wide) = (channels(x)?, self.pick(&[8, 24, 40, 72, 96, 144]));
        let expanded = self.convolve(x, wide, 1, &[1])?;
        let filtered = self.convolve(&expanded, wide, wide, &[3, 3, 5])?;
        let y = self.convolve(&filtered, from, 1, &[1])?;
        Some(if y.shape == x.shape { self.map("Add", &[&y, x]) } else { y })
    }

    pub fn transposed_convolution(&mut self, x: &Value) -> Option<Value> {
        let (from, to) = (channels(x)?, self.pick(&CHANNELS));
        let (width, stride, pad) =
            self.pick(&[(2, 2, 0), (4, 2, 1), (3, 2, 1), (3, 1, 1), (2, 3, 0)]);
        let taps = vec![width; x.rank() - 2];
        (x.elements() * to * taps.iter().product::<usize>() <= self.budget).then_some(())?;
        let weights = self.weights(&[&[from, to], &taps[..]].concat(), from * width);
        let mut shape = x.resized(1, to);
        for size in &mut shape[2..] {
            *size = self.derived((size.most - 1) * stride + width - 2 * pad, &[*size]);
        }
        let attributes =
            [ints("strides", &vec![stride; taps.len()]), ints("pads", &vec![pad; 2 * taps.len()])];
        Some(self.writer.node("ConvTranspose", &[x, &weights], &attributes, &shape))
    }

    pub fn pool(&mut self, x: &Value) -> Option<Value> {
        channels(x).filter(|_| x.elements() * 9 <= self.budget)?;
        let mut window = self.window(x, &[2, 3, 3], false);
        let operator = self.pick(&["MaxPool", "AveragePool", "GlobalAveragePool"]);
        match operator {
            "AveragePool" => window.attributes.push(int("count_include_pad", self.pick(&[0, 1]))),
            "GlobalAveragePool" => {
                window.attributes.clear();
                window.places.fill(1.into());
            }
            _ => {}
        }
        Some(self.writer.node(operator, &[x], &window.attributes, &window.shape(x, x.shape[1])))
    }

    fn project(&mut self, x: &Value, to: usize) -> Option<Value> {
        let from = x.shape.last()?.fixed().filter(|_| x.elements() * to <= self.budget)?;
        let (shape, bias) = (x.resized(x.rank() - 1, to), self.weights(&[to], 10));
        if x.rank() == 2 && self.chance(0.5) {
            let weights = self.weights(&[to, from], from);
            return Some(self.writer.node(
                "Gemm",
                &[x, &weights, &bias],
                &[int("transB", 1)],
                &shape,
            ));
        }
        let weights = self.weights(&[from, to], from);
        let y = self.writer.node("MatMul", &[x, &weights], &[], &shape);
        Some(if self.chance(0.6) { self.map("Add", &[&y, &bias]) } else { y })
    }

    pub fn linear(&mut self, x: &Value) -> Option<Value> {
        let to = self.pick(&CHANNELS) * self.pick(&[1, 1, 1, 5]) * self.scale();
        let to = self.pick(&[to, to, x.shape.last()?.most]);
        self.project(x, to)
    }

    /// `a` times `b`, scaled to stay near one.
    fn multiply(&mut self, a: &Value, b: &Value) -> Option<Value> {
        let (depth, columns) = (*a.shape.last()?, *b.shape.last()?);
        (a.elements() * columns.most <= self.budget).then_some(())?;
        let y = self.writer.node("MatMul", &[a, b], &[], &a.resized(a.rank() - 1, columns));
        let scale = self.number((depth.most as f32).sqrt());
        Some(self.map("Div", &[&y, &scale]))
    }

    fn flipped(&mut self, x: &Value) -> Value {
        let mut order = (0..x.rank()).collect_vec();
        order[x.rank() - 2..].reverse();
        self.permuted(x, &order)
    }

    /// A product of two matrices, of which the left one is computed.
    pub fn product(&mut self, x: &Value) -> Option<Value> {
        let rows = x.rank().checked_sub(2)?;
        let other = self.earlier(x, |shape| shape == x.shape).unwrap_or(x.clone());
        let (a, b) = match self.pick(&[0, 1, 2]) {
            0 => (x.clone(), self.flipped(&other)),
            1 => (self.flipped(x), other),
            _ => {
                let columns = self.pick(&CHANNELS).into();
                let batch = &x.shape[self.pick(&[0, rows])..rows];
                (x.clone(), self.given(&[batch, &[x.shape[rows + 1], columns]].concat())?)
            }
        };
        self.multiply(&a, &b)
    }

    pub fn attention(&mut self, x: &Value) -> Option<Value> {
        let &[batch, length, _] = &x.shape[..] else { return None };
        let (heads, depth) = (self.pick(&[1, 2, 3]), self.pick(&[4, 8, 20, 32, 64]));
        let mut split = |order: &[usize]| {
            let whole = self.project(x, heads * depth)?;
            let shape = [batch, length, heads.into(), depth.into()];
            let parts = self.reshaped(&whole, &[0, 0, heads as i64, depth as i64], &shape);
            Some(self.permuted(&parts, order))
        };
        let (queries, keys, values) =
            (split(&[0, 2, 1, 3])?, split(&[0, 2, 3, 1])?, split(&[0, 2, 1, 3])?);
        let mut scores = self.multiply(&queries, &keys)?;
        if let Some(mask) = self.chance(0.5).then(|| self.companion(&scores)).flatten() {
            scores = self.map("Add", &[&scores, &mask]);
        }
        let shares = self.map("Softmax", &[&scores]);
        let mixed = self.writer.node("MatMul", &[&shares, &values], &[], &queries.shape);
        let joined = self.permuted(&mixed, &[0, 2, 1, 3]);
        Some(self.reshaped(&joined, &[0, 0, -1], &x.resized(2, heads * depth)))
    }

    /// A convolution or a matrix product on an 8-bit input of this shape, as floats.
    pub fn quantized(&mut self, shape: &[Size]) -> Option<Value> {
        let types =
            [self.pick(&[DType::U8, DType::U8, DType::I8]), self.pick(&[DType::I8, DType::U8])];
        let (to, like) =
            (self.pick(&CHANNELS), Value { name: String::new(), shape: shape.to_vec() });
        let (operator, filters, attributes, result) = match channels(&like) {
            Some(from) if shape.len() == 4 => {
                let window = self.window(&like, &[1, 3], true);
                let result = window.shape(&like, to);
                ("ConvInteger", [&[to, from], &window.taps[..]].concat(), window.attributes, result)
            }
            _ => {
                let filters = vec![shape.last()?.fixed()?, to];
                ("MatMulInteger", filters, Vec::new(), like.resized(shape.len() - 1, to))
            }
        };
        let terms = filters.iter().product::<usize>() / to;
        (result.iter().map(|size| size.most).product::<usize>() * terms <= self.budget)
            .then_some(())?;
        let x = self.writer.input(types[0], shape);
        let [weights, zero, weights_zero] =
            [(1, &filters[..]), (0, &[]), (1, &[])].map(|(side, shape)| {
                self.writer.constant(&random(&mut self.rng, types[side], shape, 1.0))
            });
        let inputs = &[&x, &weights, &zero, &weights_zero][..self.pick(&[2, 3, 4])];
        let sums = self.writer.node(operator, inputs, &attributes, &result);
        let cast = [int("to", element_code(DType::F32) as usize)];
        let floats = self.writer.node("Cast", &[&sums], &cast, &result);
        let scale = self.number(1e-4 / terms as f32);
        Some(self.map("Mul", &[&floats, &scale]))
    }
}
