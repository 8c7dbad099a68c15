//! Random models. Their values stay near one and every operator is continuous, so that rounding
//! errors stay small.

use crate::writer::{Size, Value, Writer, float, int};
use itertools::Itertools;
use rand::prelude::*;
use tilewright::{DType, Tensor};

pub const CHANNELS: [usize; 16] = [1, 2, 3, 4, 6, 8, 12, 16, 16, 17, 24, 32, 32, 48, 64, 96];
const LENGTHS: [usize; 14] = [1, 2, 3, 4, 5, 7, 8, 9, 13, 14, 16, 19, 28, 37];

/// An index in a model's input lies in `-INDEXED..INDEXED`.
pub const INDEXED: usize = 3;

/// Adds nodes that start from a value, if its shape suits them.
type Growth = fn(&mut Generator, &Value) -> Option<Value>;

/// Growths, with their weights.
pub type Style = &'static [(Growth, u32)];

pub const CONVOLUTIONAL: Style = &[
    (Generator::dense_convolution, 8),
    (Generator::convolution, 2),
    (Generator::inverted_bottleneck, 2),
    (Generator::activation, 2),
    (Generator::binary, 3),
    (Generator::normalization, 1),
    (Generator::pool, 1),
    (Generator::concat, 1),
    (Generator::pad, 1),
    (Generator::repeat, 1),
];

pub const MIXED: Style = &[
    (Generator::activation, 6),
    (Generator::binary, 8),
    (Generator::reduction, 3),
    (Generator::softmax, 2),
    (Generator::normalization, 3),
    (Generator::spelled_normalization, 2),
    (Generator::running_sum, 1),
    (Generator::convolution, 10),
    (Generator::inverted_bottleneck, 3),
    (Generator::transposed_convolution, 1),
    (Generator::pool, 3),
    (Generator::linear, 5),
    (Generator::product, 3),
    (Generator::attention, 3),
    (Generator::transpose, 4),
    (Generator::merge_axes, 3),
    (Generator::split_axis, 3),
    (Generator::slice, 3),
    (Generator::concat, 4),
    (Generator::pad, 2),
    (Generator::gather, 2),
    (Generator::repeat, 1),
    (Generator::overwrite, 1),
];

pub struct Generator {
    pub rng: StdRng,
    pub writer: Writer,
    /// The results of the growths so far.
    pub values: Vec<Value>,
    /// About how many multiply-adds one node may take.
    pub budget: usize,
    symbols: usize,
}

/// Elements from -1 to 1 times `scale` or, of an integer type, all that the type or an index may be.
pub fn random(rng: &mut StdRng, dtype: DType, shape: &[usize], scale: f32) -> Tensor {
    let (count, indexed) = (shape.iter().product(), INDEXED as i64);
    match dtype {
        DType::F32 => {
            Tensor::new(shape, (0..count).map(|_| scale * rng.random_range(-1.0..1.0)).collect())
        }
        DType::I64 => {
            Tensor::new(shape, (0..count).map(|_| rng.random_range(-indexed..indexed)).collect())
        }
        _ => Tensor::from_bytes(dtype, shape, rng.random_iter::<u8>().take(count).collect()),
    }
    .unwrap()
}

impl Generator {
    pub fn model(seed: u64, style: Style, budget: usize) -> Self {
        let (rng, writer) = (StdRng::seed_from_u64(seed), Writer::default());
        let mut this = Self { rng, writer, values: Vec::new(), budget, symbols: 0 };
        let first = this.start();
        this.values.push(first);
        let length = this.rng.random_range(2..10);
        while this.values.len() < length {
            let back = this.pick(&[0, 0, 0, 0, 0, 0, 1, 2]).min(this.values.len() - 1);
            let x = this.values[this.values.len() - 1 - back].clone();
            let (grow, _) = style.choose_weighted(&mut this.rng, |(_, weight)| *weight).unwrap();
            let grown = grow(&mut this, &x).filter(|y| y.elements() <= budget && y.rank() <= 6);
            this.values.extend(grown);
        }
        this
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.rng).unwrap().clone()
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }

    /// A factor for sizes, which is above one only where the budget is large.
    pub fn scale(&mut self) -> usize {
        self.rng.random_range(1..=1 + self.budget / 20_000_000)
    }

    pub fn axis(&mut self, x: &Value) -> Option<usize> {
        (0..x.rank()).choose(&mut self.rng)
    }

    /// A size that is symbolic if any of its `sources` is.
    pub fn derived(&mut self, most: usize, sources: &[Size]) -> Size {
        self.symbols += 1;
        Size { most, symbol: sources.iter().any(|s| s.symbol.is_some()).then_some(self.symbols) }
    }

    /// Images, signals, tokens or a matrix.
    fn start(&mut self) -> Value {
        let symbolic = self.pick(&[0.0, 0.0, 0.4, 0.9]);
        let shape = loop {
            let (batch, channels) = (self.pick(&[1, 1, 1, 2, 3]), self.pick(&CHANNELS));
            let (rows, columns) = (self.pick(&LENGTHS), self.pick(&LENGTHS) * self.scale());
            let (shape, fixed) = match self.rng.random_range(0..8) {
                0..4 => (vec![batch, channels, rows, columns], 1),
                4 => (vec![batch, channels, rows * columns], 1),
                5 | 6 => (vec![batch, rows * self.pick(&[1, 4]), channels * self.pick(&[1, 4])], 2),
                _ => (vec![rows * batch, channels * columns], 1),
            };
            if shape.iter().product::<usize>() * 16 <= self.budget {
                let size = |(axis, &most): (usize, &usize)| Size {
                    most,
                    symbol: (axis != fixed && self.chance(symbolic)).then_some(axis),
                };
                break shape.iter().enumerate().map(size).collect_vec();
            }
        };
        self.symbols = shape.len();
        let quantized = self.chance(0.12).then(|| self.quantized(&shape)).flatten();
        quantized.unwrap_or_else(|| self.writer.input(DType::F32, &shape))
    }

    /// Weights for sums of `terms` products.
    pub fn weights(&mut self, shape: &[usize], terms: usize) -> Value {
        let scale = (3.0 / terms as f32).sqrt();
        let exact = random(&mut self.rng, DType::F32, shape, scale);
        // Weights that were trained in 16 bits are kept in them.
        let trained = self.pick(&[DType::F32, DType::F32, DType::F32, DType::BF16, DType::F16]);
        let rounded = exact.scalars().map(|weight| weight.cast(trained));
        self.writer.constant(&Tensor::from_scalars(DType::F32, shape, rounded).unwrap())
    }

    pub fn number(&mut self, value: f32) -> Value {
        self.writer.constant(&Tensor::new(&[], vec![value]).unwrap())
    }

    /// A node whose result has the shape of its first input.
    pub fn map(&mut self, operator: &str, inputs: &[&Value]) -> Value {
        self.writer.node(operator, inputs, &[], &inputs[0].shape)
    }

    /// An earlier value other than `x` whose shape `suits`.
    pub fn earlier(&mut self, x: &Value, suits: impl Fn(&[Size]) -> bool) -> Option<Value> {
        let fitting = self.values.iter().filter(|y| y.name != x.name && suits(&y.shape));
        fitting.choose(&mut self.rng).cloned()
    }

    /// A new constant or input. An input has only the symbolic sizes that the first one has.
    pub fn given(&mut self, shape: &[Size]) -> Option<Value> {
        let fixed: Option<Vec<_>> = shape.iter().map(|size| size.fixed()).collect();
        if let Some(fixed) = fixed.filter(|_| self.chance(0.7)) {
            return Some(self.weights(&fixed, 3));
        }
        let first = &self.writer.inputs[0].0.shape;
        let known = shape.iter().all(|size| size.symbol.is_none() || first.contains(size));
        known.then(|| self.writer.input(DType::F32, shape))
    }

    /// Something that broadcasts to `x`.
    pub fn companion(&mut self, x: &Value) -> Option<Value> {
        let fits = |shape: &[Size]| {
            let mut pairs = shape.iter().rev().zip(x.shape.iter().rev());
            shape.len() <= x.rank() && pairs.all(|(a, b)| a == b || *a == 1.into())
        };
        self.earlier(x, fits).filter(|_| self.chance(0.8)).or_else(|| {
            let tail = &x.shape[self.rng.random_range(0..=x.rank()) / 2..];
            let shape = tail.iter().map(|&size| self.pick(&[size, 1.into()])).collect_vec();
            self.given(&shape)
        })
    }

    pub fn activation(&mut self, x: &Value) -> Option<Value> {
        let all = ["Relu", "Relu", "Sigmoid", "Tanh", "Neg", "Abs", "HardSwish", "Gelu", "Elu"];
        let operator = self.pick(&all);
        Some(self.map(operator, &[x]))
    }

    fn binary(&mut self, x: &Value) -> Option<Value> {
        let y = self.companion(x)?;
        let operator = self.pick(&["Add", "Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"]);
        let inputs = self.pick(&[[x, &y], [&y, x]]);
        Some(self.writer.node(operator, &inputs, &[], &x.shape))
    }

    fn some_axes(&mut self, x: &Value) -> Option<Vec<usize>> {
        let last = x.rank().checked_sub(1)?;
        let axes = [self.axis(x)?, self.axis(x)?];
        let choices = [vec![last], vec![axes[0]], axes.to_vec(), (axes[0]..=last).collect()];
        Some(self.pick(&choices).into_iter().unique().collect())
    }

    fn reduce(&mut self, operator: &str, x: &Value, axes: &[usize], keeps: bool) -> Value {
        let size = |(axis, &size): (usize, &Size)| match axes.contains(&axis) {
            true => keeps.then(|| 1.into()),
            false => Some(size),
        };
        let shape = x.shape.iter().enumerate().filter_map(size).collect_vec();
        let axes = self.writer.list(&axes.iter().map(|&axis| axis as i64).collect_vec());
        self.writer.node(operator, &[x, &axes], &[int("keepdims", keeps.into())], &shape)
    }

    fn reduction(&mut self, x: &Value) -> Option<Value> {
        let operator = self.pick(&["ReduceMean", "ReduceMean", "ReduceMax", "ReduceLogSumExp"]);
        let (axes, keeps) = (self.some_axes(x)?, self.chance(0.7));
        let total = self.reduce(operator, x, &axes, keeps);
        Some(if keeps && self.chance(0.5) { self.map("Sub", &[x, &total]) } else { total })
    }

    fn softmax(&mut self, x: &Value) -> Option<Value> {
        let (operator, axis) = (self.pick(&["Softmax", "LogSoftmax"]), self.some_axes(x)?[0]);
        Some(self.writer.node(operator, &[x], &[int("axis", axis)], &x.shape))
    }

    fn normalization(&mut self, x: &Value) -> Option<Value> {
        let (operator, axis) = self.pick(&[
            ("LayerNormalization", x.rank().checked_sub(1)?),
            ("InstanceNormalization", 1),
            ("BatchNormalization", 1),
        ]);
        let width = x.shape.get(axis)?.fixed().filter(|_| axis != 1 || x.rank() > 2)?;
        let [scale, bias, mean, root] = [(); 4].map(|()| self.weights(&[width], 3));
        let variance = self.map("Exp", &[&root]);
        let inputs = [x, &scale, &bias, &mean, &variance];
        let inputs = &inputs[..if operator == "BatchNormalization" { 5 } else { 3 }];
        Some(self.writer.node(operator, inputs, &[float("epsilon", 0.05)], &x.shape))
    }

    fn spelled_normalization(&mut self, x: &Value) -> Option<Value> {
        let axes = self.some_axes(x)?;
        let mean = self.reduce("ReduceMean", x, &axes, true);
        let centred = if self.chance(0.6) { self.map("Sub", &[x, &mean]) } else { x.clone() };
        let (two, epsilon) = (self.number(2.0), self.number(0.05));
        let squares = self.map("Pow", &[&centred, &two]);
        let variance = self.reduce("ReduceMean", &squares, &axes, true);
        let shifted = self.map("Add", &[&variance, &epsilon]);
        let deviation = self.map("Sqrt", &[&shifted]);
        Some(self.map("Div", &[&centred, &deviation]))
    }

    fn running_sum(&mut self, x: &Value) -> Option<Value> {
        let axis = self.axis(x)?;
        let share = self.number(1.0 / x.shape[axis].most as f32);
        let axis = self.writer.constant(&Tensor::new(&[], vec![axis as i64]).unwrap());
        let flags = ["reverse", "exclusive"].map(|name| int(name, self.pick(&[0, 0, 1])));
        let sums = self.writer.node("CumSum", &[x, &axis], &flags, &x.shape);
        Some(self.map("Mul", &[&sums, &share]))
    }
}
