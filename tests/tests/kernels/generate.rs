//! Random kernels. Their numbers are small and whole, so sums are exact in any order and results
//! can be compared with no tolerance.

use itertools::Itertools;
use rand::prelude::*;
use tensor_ir::{Binary, Buffer, BufferId, DType, Expr, Index, Kernel, Role, Scalar, Stage, Var};

const EXTENTS: [i64; 20] = [1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 13, 16, 17, 23, 32, 37, 64, 67];

const STORAGE: [DType; 20] = {
    use DType::*;
    [
        Bool, I2, U2, I4, U4, I8, U8, I16, U16, I32, U32, I64, U64, F4E2M1, F8E4M3, F8E5M2Fnuz,
        F16, BF16, F32, F64,
    ]
};

/// No element that a stage reads is larger than this, and every axis that data indexes is longer.
const LARGEST: i64 = 7;

/// A kernel, and what to run it on.
pub struct Case {
    pub kernel: Kernel,
    /// Several values for the kernel's sizes.
    pub sizes: Vec<Vec<i64>>,
    /// Whether the inputs may hold NaN.
    pub has_nan: bool,
}

/// An index, and the size of the axis that it ranges over.
type Dim = (Index, Index);

struct Generator<'a> {
    rng: &'a mut StdRng,
    kernel: Kernel,
    /// About how many iterations a stage may have.
    budget: i64,
    /// How many more buffers may be computed, not given.
    producers: usize,
    /// Whether all numbers are `F32`.
    plain: bool,
}

/// A kernel whose stages have about `budget` iterations at most.
pub fn case(rng: &mut StdRng, budget: i64) -> Case {
    let count = *[0, 0, 0, 1, 1, 2].choose(rng).unwrap();
    let typical = (0..count).map(|_| *EXTENTS[3..].choose(rng).unwrap()).collect_vec();
    let names = ["n", "m"].iter().zip(&typical);
    let sizes = names.map(|(name, &typical)| Var::size(name, typical)).collect();
    let (producers, plain) = (*[0, 0, 1, 1, 2, 3].choose(rng).unwrap(), rng.random_bool(0.5));
    let kernel = Kernel { sizes, ..Kernel::default() };
    let mut generator = Generator { rng, kernel, budget, producers, plain };
    let rank = generator.pick(&[0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4]);
    let room = budget / generator.pick(&[1, 4, 8]);
    let shape = generator.extents(rank, room);
    generator.computed(&shape, Role::Output);

    let kernel = parameters_first(generator.kernel);
    let mut sizes = vec![typical.clone()];
    for _ in 0..count {
        sizes.push(typical.iter().map(|&most| rng.random_range(0..=most)).collect());
    }
    sizes.extend((count > 0).then(|| vec![1; count]));
    Case { kernel, sizes, has_nan: plain && rng.random_bool(0.2) }
}

impl Case {
    /// The bytes of `count` elements of an input.
    pub fn elements(&self, rng: &mut StdRng, dtype: DType, count: usize) -> Vec<u8> {
        let least = if dtype.is_float() || dtype.is_signed() { -4 } else { 0 };
        let element = |_| match dtype {
            DType::F32 if self.has_nan && rng.random_bool(0.01) => Scalar::from(f32::NAN),
            DType::Bool => Scalar::from(rng.random_bool(0.5)),
            _ => Scalar::int(dtype, rng.random_range(least..=4)),
        };
        let bytes =
            |value: Scalar| value.encode(dtype).to_le_bytes().into_iter().take(dtype.size());
        (0..count).map(element).flat_map(bytes).collect()
    }
}

pub fn parameters_first(mut kernel: Kernel) -> Kernel {
    let rank = |&id: &usize| match kernel.buffers[id].role {
        Role::Input | Role::Constant => 0,
        Role::Output => 1,
        Role::Internal => 2,
    };
    let order = (0..kernel.buffers.len()).sorted_by_key(rank).collect_vec();
    let new = |id: BufferId| BufferId(order.iter().position(|&old| old == id.0).unwrap());
    for stage in &mut kernel.stages {
        stage.buffer = new(stage.buffer);
        let load = |id: BufferId, index: &[Index]| {
            Some(Expr::load(new(id), kernel.buffers[id.0].dtype, index.to_vec()))
        };
        stage.map_exprs(|expr| expr.replace_loads(load));
    }
    kernel.buffers = order.iter().map(|&old| kernel.buffers[old].clone()).collect();
    kernel
}

fn dims(index: &[Index], shape: &[Index]) -> Vec<Dim> {
    index.iter().cloned().zip(shape.iter().cloned()).collect()
}

/// A copy with its axes in another order, at times with a border and of symbolic sizes.
pub fn transpose(rng: &mut StdRng) -> Case {
    let size = Var::size("n", *EXTENTS[8..].choose(rng).unwrap());
    let sizes = [Index::from(&size).estimate(), 1, rng.random_range(0..40)].map(|n| vec![n]).into();
    let kernel = Kernel { sizes: vec![size], ..Kernel::default() };
    let plain = rng.random_bool(0.5);
    let mut generator = Generator { rng, kernel, budget: 6000, producers: 0, plain };
    let (rank, stored) = (generator.pick(&[2, 2, 3]), generator.storage());
    let shape = generator.extents(rank, 6000);
    let id = generator.buffer(stored, &shape, Role::Output);
    let stage = Stage::pure(id, &shape, |index| {
        let mut read = dims(index, &shape);
        read.rotate_right(1);
        let pads = read.iter().map(|_| generator.pick(&[0, 0, 0, 1])).collect_vec();
        let inner = read
            .iter()
            .zip(&pads)
            .map(|((_, size), pad)| (size - 2 * pad).greater(0))
            .collect_vec();
        let at = read.iter().zip(&pads).map(|((i, _), &pad)| i - pad).collect_vec();
        let source = generator.buffer(stored, &inner, Role::Input);
        Expr::within(&at, &inner, generator.kernel.load(source, &at), 0.0)
    });
    generator.kernel.stages.push(stage);
    Case { kernel: parameters_first(generator.kernel), sizes, has_nan: false }
}

/// Converts without meeting the cases that are up to the target.
pub fn convert(x: &Expr, dtype: DType) -> Expr {
    let through_integer = x.dtype().is_float() && dtype.is_integer();
    if through_integer { x.cast(DType::I32).cast(dtype) } else { x.cast(dtype) }
}

/// Wraps a number into `0..=LARGEST`, as an element of type `dtype`.
pub fn wrapped(x: &Expr, dtype: DType) -> Expr {
    let small = match x.dtype() {
        DType::Bool => x.clone(),
        float if float.is_float() => x - (x * 0.125).floor() * 8.0,
        _ => x & LARGEST,
    };
    convert(&small, dtype)
}

impl Generator<'_> {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(self.rng).unwrap().clone()
    }

    fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }

    /// Extents whose product is at most about `room`.
    fn extents(&mut self, rank: usize, mut room: i64) -> Vec<Index> {
        let mut extents = Vec::new();
        for _ in 0..rank {
            let mut choices = EXTENTS.map(Index::from).to_vec();
            choices.extend([96, 131, 256, 600].map(Index::from));
            for size in self.kernel.sizes.iter().map(Index::from) {
                choices.extend([&size + 1, &size * 2, (&size + 1) / 2]);
                choices.extend(vec![size; 7]);
            }
            choices.retain(|extent| extent.estimate() <= room.max(2));
            let extent = if self.chance(0.005) { 0.into() } else { self.pick(&choices) };
            room /= extent.estimate().max(1);
            extents.push(extent);
        }
        extents.shuffle(self.rng);
        extents
    }

    fn storage(&mut self) -> DType {
        if self.plain || self.chance(0.4) { DType::F32 } else { self.pick(&STORAGE) }
    }

    fn arithmetic(&mut self) -> DType {
        use DType::*;
        if self.plain {
            F32
        } else {
            self.pick(&[F32, F32, F32, I32, I32, I32, U32, I64, U64, F64])
        }
    }

    fn buffer(&mut self, dtype: DType, shape: &[Index], role: Role) -> BufferId {
        let name = format!("b{}", self.kernel.buffers.len());
        let mut buffer = Buffer::new(&name, dtype, shape.to_vec(), role);
        if self.chance(0.2) {
            buffer.order.shuffle(self.rng);
        }
        self.kernel.add_buffer(buffer)
    }

    /// A buffer to read, which is given or has stages of its own.
    fn operand(&mut self, shape: &[Index]) -> BufferId {
        let fits = shape.iter().product::<Index>().estimate() <= 2 * self.budget;
        if fits && self.producers > 0 && self.chance(0.7) {
            self.producers -= 1;
            let role = if self.chance(0.1) { Role::Output } else { Role::Internal };
            return self.computed(shape, role);
        }
        let (dtype, role) = (self.storage(), self.pick(&[Role::Input, Role::Constant]));
        self.buffer(dtype, shape, role)
    }

    /// Some of `dims`, mostly in order.
    fn some_of(&mut self, dims: &[Dim]) -> Vec<Dim> {
        let mut kept = dims.iter().filter(|_| self.chance(0.85)).cloned().collect_vec();
        if self.chance(0.2) {
            kept.shuffle(self.rng);
        }
        kept
    }

    /// An element of a new operand, whose axes are views of `dims`.
    fn element(&mut self, mut dims: Vec<Dim>, dtype: DType) -> Expr {
        if dims.is_empty() || self.chance(0.6) {
            let (index, shape): (Vec<_>, Vec<_>) = dims.into_iter().unzip();
            let id = self.operand(&shape);
            return convert(&self.kernel.load(id, &index), dtype);
        }
        let axis = self.rng.random_range(0..dims.len());
        let (i, size) = dims[axis].clone();
        let c = self.pick(&[1, 2, 2, 3, 4, 8]);
        match self.rng.random_range(0..10) {
            0 => dims[axis] = (&size - i - 1, size),
            1 => dims[axis] = (i + c, size + c + 1),
            2 => dims[axis] = (i * c, ((size - 1) * c + 1).greater(0)),
            3 => dims[axis] = (i / c, size.div_ceil(c)),
            4 => drop(dims.splice(axis..=axis, [(&i / c, size.div_ceil(c)), (i % c, c.into())])),
            5 if axis > 0 => {
                let (outer, length) = dims.remove(axis - 1);
                dims[axis - 1] = (outer * &size + i, length * size);
            }
            6 => dims[axis] = ((i + c - 2).greater(0).lesser(&size - 1), size),
            7 => {
                let (i, size) = (i - c, (size - c - self.pick(&[0, 1, 2])).greater(0));
                dims[axis] = (i.clone(), size.clone());
                let border = self.number(dtype);
                return Expr::within(&[i], &[size], self.element(dims, dtype), border);
            }
            8 => {
                let cut = size / self.pick(&[2, 3]);
                let mut second = dims.clone();
                second[axis] = (&i - &cut, &second[axis].1 - &cut);
                dims[axis].1 = cut.clone();
                let (first, second) = (self.element(dims, dtype), self.element(second, dtype));
                return Expr::guard([i - cut], second, first);
            }
            _ => {
                let extent = Index::from(LARGEST + c);
                return self.position(&dims[..=axis]).lookup(&extent, |x| {
                    dims[axis] = (x, extent.clone());
                    self.element(dims, dtype)
                });
            }
        }
        self.element(dims, dtype)
    }

    fn position(&mut self, dims: &[Dim]) -> Expr {
        let (index, shape): (Vec<_>, Vec<_>) = self.some_of(dims).into_iter().unzip();
        let dtype = self.pick(&[DType::I64, DType::I32]);
        let id = self.buffer(dtype, &shape, Role::Input);
        self.kernel.load(id, &index).cast(DType::I64)
    }

    /// An element of a buffer that another stage reads too, or a neighbour of it.
    fn shared(&mut self, dims: &[Dim], dtype: DType) -> Option<Expr> {
        let id = self.kernel.stages.choose(self.rng)?.buffer;
        let shape = self.kernel.buffer(id).shape.clone();
        let index = shape.iter().map(|size| {
            let alike = dims.iter().find(|(_, other)| other == size).or(dims.choose(self.rng));
            alike.map_or(0.into(), |(i, _)| i + self.pick(&[0, 0, 0, 0, 1, -1]))
        });
        let index = index.collect_vec();
        let element = convert(&self.kernel.load(id, &index), dtype);
        Some(Expr::within(&index, &shape, element, 1.0))
    }

    fn number(&mut self, dtype: DType) -> Expr {
        Expr::number(dtype, self.pick(&[0.0, 0.0, 1.0, 3.0]))
    }

    /// A value that is at most `LARGEST` in size.
    fn leaf(&mut self, dims: &[Dim], dtype: DType) -> Expr {
        let special = match self.rng.random_range(0..20) {
            0 => Some(self.number(dtype)),
            1 => dims.choose(self.rng).map(|(i, _)| Expr::index(i % 5).cast(dtype)),
            2 => dims.choose(self.rng).map(|(i, _)| {
                let index = i * self.pick(&[1, 1, -3]) + 2;
                wrapped(&Expr::index(index).cast(self.pick(&[DType::I32, DType::F32])), dtype)
            }),
            3..7 => self.shared(dims, dtype),
            _ => None,
        };
        special.unwrap_or_else(|| {
            let dims = self.some_of(dims);
            self.element(dims, dtype)
        })
    }

    /// A value that is at most `LARGEST` squared in size.
    fn map(&mut self, dims: &[Dim], dtype: DType) -> Expr {
        let a = self.leaf(dims, dtype);
        if self.chance(0.3) {
            return a;
        }
        let b = self.leaf(dims, dtype);
        match self.rng.random_range(0..9) {
            0 => a * b,
            1 => a.max(b),
            2 => a.min(b.abs()),
            3 => a.lt(&b).select(&(&a + &a), &b),
            4 => (a.le(&b) & !a.equals(0.0)).cast(dtype) - b,
            5 if dtype.is_integer() => &a / &b + a % b,
            6 if !dims.is_empty() => {
                let ((i, _), (j, _)) = (self.pick(dims), self.pick(dims));
                Expr::guard([i * self.pick(&[-2, 2, 3]) - j + self.pick(&[-3, 0, 5])], a, b)
            }
            _ => a + b,
        }
    }

    fn reduced_extents(&mut self, own: &[Dim]) -> Vec<Index> {
        let results = own.iter().map(|(_, size)| size).product::<Index>().estimate();
        let rank = self.pick(&[1, 1, 1, 2, 2, 3]);
        self.extents(rank, (self.budget / results.max(1)).min(1000))
    }

    fn reduction(&mut self, own: &[Dim], dtype: DType) -> Expr {
        use Binary::*;
        let all = [Add, Add, Max, Min, Mul, And, Or, Xor];
        let op = self.pick(&all[..if dtype.is_float() { 5 } else { 8 }]);
        let extents = self.reduced_extents(own);
        let total = Expr::reduce(op, &extents, |r| {
            let term = self.map(&[own, &dims(r, &extents)].concat(), dtype);
            match op {
                Mul => term.lt(0.0).select(&term.like(-1.0), 1.0),
                And | Or | Xor if self.chance(0.5) => term.lt(3.0),
                _ => term,
            }
        });
        // The extreme of nothing is infinite.
        if dtype.is_float() && matches!(op, Max | Min) {
            total.max(-99.0).min(99.0)
        } else {
            total.cast(dtype)
        }
    }

    fn contraction(&mut self, own: &[Dim], dtype: DType) -> Expr {
        let extents = self.reduced_extents(own);
        let columns = own.len().saturating_sub(self.pick(&[1, 1, 1, 2]));
        let batch = self.pick(&[0, 0, 1]).min(columns);
        Expr::sum(&extents, |r| {
            let depth = dims(r, &extents);
            let mut right = [&own[..batch], &depth, &own[columns..]].concat();
            if self.chance(0.3) {
                right[batch..].reverse();
            }
            let left = self.element([&own[..columns], &depth].concat(), dtype);
            let right = self.element(right, dtype);
            if dtype != DType::I32 {
                return left * right;
            }
            // Spread over the word, so that each field has something of its own.
            let op = self.pick(&[Binary::Mul, Binary::Dot2, Binary::Dot4]);
            (left * 0x3b7d_91f3).binary(op, &(right * 0x65c2_e70b))
        })
    }

    /// A convolution or a pooling, with the last axis as its channels.
    fn window(&mut self, own: &[Dim], dtype: DType) -> Expr {
        let Some((channel, places)) = own.split_last() else { return self.map(own, dtype) };
        let (weighted, mixing) = self.pick(&[(false, false), (true, false), (true, true)]);
        let sliding = places.len().min(self.pick(&[1, 2, 2]));
        let mut extents = (0..sliding).map(|_| self.pick(&[2, 3, 3, 5]).into()).collect_vec();
        extents.extend(mixing.then(|| Index::from(self.pick(&[2, 3, 8]))));
        let op = if weighted { Binary::Add } else { self.pick(&[Binary::Add, Binary::Max]) };
        Expr::reduce(op, &extents, |r| {
            let (taps, mut read, mut pads) = (dims(r, &extents), places.to_vec(), Vec::new());
            for ((i, size), (tap, width)) in read.iter_mut().rev().take(sliding).rev().zip(&taps) {
                let (stride, dilation) = (self.pick(&[1, 1, 2]), self.pick(&[1, 1, 1, 2]));
                *i = &*i * stride + tap * dilation;
                *size = ((&*size - 1) * stride + (width - 1) * dilation + 1).greater(0);
                pads.push(self.pick(&[0, 1, 1, 2]));
            }
            read.push(if mixing { taps[sliding].clone() } else { channel.clone() });
            let pads = [vec![0; places.len() - sliding], pads, vec![0]].concat();
            let element = self.padded(&read, &pads, dtype);
            let weights = [&taps[..], std::slice::from_ref(channel)].concat();
            if weighted { element * self.element(weights, dtype) } else { element }
        })
    }

    /// An element of an operand with a border, which may be a stage of its own.
    fn padded(&mut self, at: &[Dim], pads: &[i64], dtype: DType) -> Expr {
        let (index, shape): (Vec<_>, Vec<_>) = at.iter().cloned().unzip();
        let inner = shape.iter().zip(pads).map(|(size, pad)| (size - 2 * pad).greater(0));
        let inner = inner.collect_vec();
        let source = self.operand(&inner);
        let value = |kernel: &Kernel, index: &[Index]| {
            let index = index.iter().zip(pads).map(|(i, &pad)| i - pad).collect_vec();
            Expr::within(&index, &inner, kernel.load(source, &index), 0.0)
        };
        if self.chance(0.3) {
            return convert(&value(&self.kernel, &index), dtype);
        }
        let name = format!("b{}", self.kernel.buffers.len());
        let id = self.kernel.define(&name, Role::Internal, &shape, value);
        convert(&self.kernel.load(id, &index), dtype)
    }

    fn value(&mut self, own: &[Dim], dtype: DType) -> Expr {
        let total = match self.rng.random_range(0..10) {
            0..3 => return self.map(own, dtype),
            3..5 => self.reduction(own, dtype),
            5..8 => self.contraction(own, dtype),
            _ => self.window(own, dtype),
        };
        if self.chance(0.5) { total } else { total + self.leaf(own, dtype) }
    }

    /// A buffer, with the stages that define and update it.
    fn computed(&mut self, shape: &[Index], role: Role) -> BufferId {
        let (stored, dtype) = (self.storage(), self.arithmetic());
        let id = self.buffer(stored, shape, role);
        let updated = !shape.is_empty() && self.chance(0.15);
        let first = Stage::pure(id, shape, |index| {
            let value = self.value(&dims(index, shape), dtype);
            // Nothing reads the first buffer, so it can keep large values.
            if id.0 == 0 && stored == dtype && !updated { value } else { wrapped(&value, stored) }
        });
        let update = updated.then(|| self.update(id, dtype));
        self.kernel.stages.extend([first].into_iter().chain(update));
        id
    }

    /// A stage that overwrites a slice or a triangle of a buffer, scans it or scatters into it.
    fn update(&mut self, id: BufferId, dtype: DType) -> Stage {
        let Buffer { mut shape, dtype: stored, .. } = self.kernel.buffer(id).clone();
        let (axis, kind) = (self.rng.random_range(0..shape.len()), self.rng.random_range(0..4));
        let length = shape[axis].clone();
        let scatters = kind < 2 && Index::from(LARGEST).is_at_most(&length);
        if scatters {
            shape[axis] = self.pick(&[1, 3, 9]).into();
        } else if kind == 1 {
            shape[axis] = &length / 2;
        }
        let (axes, mut store) = Expr::axes("i", &shape);
        let own = dims(&store, &shape);
        let (mut lookups, mut when) = (Vec::new(), Vec::new());
        let mut value = self.value(&own, dtype);
        let old = |kernel: &Kernel, index: &[Index]| convert(&kernel.load(id, index), dtype);
        if scatters {
            let x = Var::below("x", length);
            store[axis] = Index::from(&x);
            lookups.push((x, self.position(&own)));
            value = if kind == 0 { value + old(&self.kernel, &store) } else { value };
        } else if kind == 1 {
            store[axis] = self.pick(&[&store[axis] * 2 + 1, &store[axis] + &shape[axis]]);
        } else if kind == 2 {
            when.push(&store[axis] * self.pick(&[-1, 2]) - self.pick(&own).0 + self.pick(&[-2, 5]));
        } else {
            let mut before = store.clone();
            before[axis] = &store[axis] - 1;
            value = value + Expr::guard([before[axis].clone()], old(&self.kernel, &before), 0.0);
        }
        Stage { lookups, when, ..Stage::new(id, axes, store, wrapped(&value, stored)) }
    }
}
