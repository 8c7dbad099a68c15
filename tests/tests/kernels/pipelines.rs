//! Random image pipelines: stencils with every kind of border, resampling, tables, scans and
//! histograms, in chains and diamonds.

use crate::generate::{Case, convert, parameters_first, wrapped};
use itertools::Itertools;
use rand::prelude::*;
use tensor_ir::{Binary, Buffer, BufferId, DType, Expr, Index, Kernel, Role, Stage, Var};

/// Every element lies below this, in size.
const LEVELS: i64 = 8;

#[derive(Clone, Copy)]
enum Border {
    Clamp,
    Mirror,
    Wrap,
    Constant,
}

struct Generator<'a> {
    rng: &'a mut StdRng,
    kernel: Kernel,
    /// The buffers whose first two dimensions are rows and columns.
    images: Vec<BufferId>,
    dtype: DType,
}

pub fn case(rng: &mut StdRng) -> Case {
    let typical = [[5, 9, 14, 21], [7, 19, 40, 150]].map(|it| *it.choose(rng).unwrap());
    let is_symbolic = rng.random_bool(0.6);
    let sizes = ["h", "w"].iter().zip(typical).map(|(name, typical)| Var::size(name, typical));
    let sizes = sizes.filter(|_| is_symbolic).collect_vec();
    let mut shape = typical.map(Index::from).to_vec();
    shape.splice(..sizes.len(), sizes.iter().map(Index::from));
    shape.extend((typical[1] < 50 && rng.random_bool(0.2)).then(|| 3.into()));
    let dtype = *[DType::I32, DType::F32].choose(rng).unwrap();
    let kernel = Kernel { sizes, ..Kernel::default() };
    let mut generator = Generator { rng, kernel, images: Vec::new(), dtype };
    let input = generator.buffer(&shape, Role::Input);
    generator.images.push(input);
    let count = generator.pick(&[2, 2, 3, 3, 4, 5, 7]);
    for number in 1..=count {
        let is_output = number == count || generator.rng.random_bool(0.05);
        generator.add_image(if is_output { Role::Output } else { Role::Internal });
    }
    let kernel = parameters_first(generator.kernel);
    let mut some = |most: [i64; 2]| most.map(|most| rng.random_range(0..=most)).to_vec();
    let sizes = vec![typical.to_vec(), some(typical), some([2, 3])];
    Case { kernel, sizes: if is_symbolic { sizes } else { vec![Vec::new()] }, has_nan: false }
}

impl Generator<'_> {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(self.rng).unwrap().clone()
    }

    fn shape(&self, id: BufferId) -> Vec<Index> {
        self.kernel.buffer(id).shape.clone()
    }

    fn buffer(&mut self, shape: &[Index], role: Role) -> BufferId {
        let dtype = self.pick(&[self.dtype, self.dtype, DType::U8, DType::U16]);
        let name = format!("b{}", self.kernel.buffers.len());
        self.kernel.add_buffer(Buffer::new(&name, dtype, shape.to_vec(), role))
    }

    fn define(
        &mut self,
        shape: &[Index],
        role: Role,
        value: impl FnOnce(&mut Self, &[Index]) -> Expr,
    ) -> BufferId {
        let id = self.buffer(shape, role);
        let stored = self.kernel.buffer(id).dtype;
        let stage = Stage::pure(id, shape, |index| wrapped(&value(self, index), stored));
        self.kernel.stages.push(stage);
        id
    }

    fn load(&self, id: BufferId, index: &[Index]) -> Expr {
        convert(&self.kernel.load(id, index), self.dtype)
    }

    /// An element of an image that, unless the border is constant, must not be empty.
    fn sample(&self, id: BufferId, index: &[Index], border: Border) -> Expr {
        let shape = self.shape(id);
        let inside = |(i, size): (&Index, &Index)| match border {
            Border::Clamp => i.lesser(size - 1).greater(0),
            Border::Mirror => {
                let reflected = i.greater(-i);
                reflected.lesser(size * 2 - 2 - &reflected).greater(0)
            }
            Border::Wrap => i % size,
            Border::Constant => i.clone(),
        };
        let element = self.load(id, &index.iter().zip(&shape).map(inside).collect_vec());
        match border {
            Border::Constant => Expr::within(index, &shape, element, 1.0),
            _ => element,
        }
    }

    /// A sum of some neighbours of `centre`, spelled out or as a reduction.
    fn stencil(&mut self, id: BufferId, centre: &[Index]) -> Expr {
        use Border::*;
        let border = self.pick(&[Clamp, Clamp, Clamp, Mirror, Wrap, Constant]);
        let moved = |by: [Index; 2]| {
            centre.iter().zip(by.into_iter().chain([0.into()])).map(|(i, by)| i + by).collect_vec()
        };
        if self.rng.random_bool(0.25) {
            let extents = self.pick(&[[1, 3], [3, 1], [2, 3], [5, 1]]).map(Index::from);
            let op = self.pick(&[Binary::Add, Binary::Max]);
            return Expr::reduce(op, &extents, |r| {
                self.sample(id, &moved([&r[0] - 1, &r[1] - 1]), border)
            });
        }
        let reach = self.pick(&[[0, 0], [0, 1], [1, 0], [2, 0], [1, 2]]);
        let taps = (0..self.pick(&[1, 2, 3])).map(|_| {
            let by = reach.map(|reach| self.rng.random_range(-reach..=reach).into());
            self.sample(id, &moved(by), border)
        });
        taps.reduce(|sum, tap| &sum + &sum + tap).unwrap()
    }

    fn add_image(&mut self, role: Role) {
        let recent = self.images.len().saturating_sub(self.pick(&[1, 1, 1, 3]));
        let (source, other) = (self.images[recent], self.pick(&self.images.clone()));
        let (mut shape, dim) = (self.shape(source), self.pick(&[0, 1]));
        let size = shape[dim].clone();
        let resample: Box<dyn Fn(&Index) -> Index>;
        (shape[dim], resample) = match self.rng.random_range(0..12) {
            0 | 1 => {
                (size.div_ceil(2), Box::new(|i: &Index| i * 2) as Box<dyn Fn(&Index) -> Index>)
            }
            2 if size.estimate() < 80 => (size * 2, Box::new(|i: &Index| i / 2) as _),
            3 if size.estimate() < 80 => {
                (size * 2, Box::new(|i: &Index| i / 2 + i % 2 * 2 - 1) as _)
            }
            4 => ((size - 2).greater(0), Box::new(|i: &Index| i + 1) as _),
            5 => (size.clone(), Box::new(move |i: &Index| &size - i - 1) as _),
            _ => (size, Box::new(Index::clone) as _),
        };
        let table = self.rng.random_bool(0.15).then(|| self.table(other));
        let id = self.define(&shape.clone(), role, |this, index| {
            let mut centre = index.to_vec();
            centre[dim] = resample(&index[dim]);
            let mut value = this.stencil(source, &centre);
            if this.rng.random_bool(0.4) {
                value = value + this.sample(other, index, Border::Constant);
            }
            let Some(table) = table else { return value };
            let position = wrapped(&this.sample(other, index, Border::Constant), DType::I32);
            value + position.lookup(&LEVELS.into(), |level| this.load(table, &[level]))
        });
        if self.rng.random_bool(0.15) {
            self.update(id);
        }
        self.images.push(id);
    }

    /// A table of levels: a formula, or the histogram or the extremes of an image.
    fn table(&mut self, image: BufferId) -> BufferId {
        let (levels, dtype) = (Index::from(LEVELS), self.dtype);
        let formula = |_: &mut Self, i: &[Index]| Expr::index(&i[0] * 3).cast(dtype);
        let id = self.define(std::slice::from_ref(&levels), Role::Internal, formula);
        if self.rng.random_bool(0.7) {
            let (axes, index) = Expr::axes("i", &self.shape(image));
            let (level, stored) = (Var::below("x", levels), self.kernel.buffer(id).dtype);
            let position = wrapped(&self.load(image, &index), DType::I32).cast(DType::I64);
            let store = vec![Index::from(&level)];
            let term = wrapped(&Expr::index(index.iter().sum::<Index>()), stored);
            let op = self.pick(&[Binary::Add, Binary::Max]);
            let value = self.kernel.load(id, &store).binary(op, &term).cast(stored);
            let (lookups, when) = (vec![(level, position)], Vec::new());
            self.kernel.stages.push(Stage { lookups, when, ..Stage::new(id, axes, store, value) });
        }
        id
    }

    /// Scans an image along one dimension, or changes every other line of it.
    fn update(&mut self, id: BufferId) {
        let (mut shape, dim, scans) =
            (self.shape(id), self.pick(&[0, 1]), self.rng.random_bool(0.5));
        shape[dim] = if scans { (&shape[dim] - 1).greater(0) } else { &shape[dim] / 2 };
        let (axes, mut before) = Expr::axes("i", &shape);
        before[dim] = &before[dim] * if scans { 1 } else { 2 };
        let mut store = before.clone();
        store[dim] = &before[dim] + 1;
        let value = wrapped(
            &(self.load(id, &store) + self.load(id, &before)),
            self.kernel.buffer(id).dtype,
        );
        let (lookups, when) = Default::default();
        self.kernel.stages.push(Stage { lookups, when, ..Stage::new(id, axes, store, value) });
    }
}
