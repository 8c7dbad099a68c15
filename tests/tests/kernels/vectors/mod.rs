//! Random maps on inputs that fill their types, where narrow lanes, division by constants and
//! lookups by lane have to be exact.

mod registers;

use crate::{ISAS, Sample, hold, machine};
use itertools::Itertools;
use rand::prelude::*;
use tensor_ir::DType::{self, F32, I8, I16, I32, I64, U8, U16, U32};
use tensor_ir::interpret::{Environment, run_kernel};
use tensor_ir::{Binary, Buffer, Expr, Index, Kernel, Role, Scalar, Stage, Var};
use tilewright_tests::for_seeds;

/// An input is this many times as long as the output, and a few elements more.
const SLACK: i64 = 9;

const NUMBERS: [i64; 20] =
    [0, 1, 1, 2, 3, 3, 4, 5, 7, 8, 9, 16, 100, 127, 255, 256, 65535, -1, -7, -128];

/// Makes expressions for element `x` of an output.
struct Generator<'a> {
    rng: &'a mut StdRng,
    kernel: Kernel,
    x: Index,
    /// The types of the inputs.
    dtypes: Vec<DType>,
}

impl Generator<'_> {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(self.rng).unwrap()
    }

    fn size(&self) -> Index {
        Index::from(&self.kernel.sizes[0])
    }

    /// An element of a new input that has `length` of them.
    fn input(&mut self, at: Index, length: Index) -> Expr {
        let (name, dtype) =
            (format!("b{}", self.kernel.buffers.len()), *self.dtypes.choose(self.rng).unwrap());
        let id = self.kernel.add_buffer(Buffer::new(&name, dtype, vec![length], Role::Input));
        self.kernel.load(id, &[at])
    }

    fn element(&mut self) -> Expr {
        self.input(self.x.clone(), self.size()).cast(I32)
    }

    fn integer(&mut self, depth: u32) -> Expr {
        use Binary::*;
        if depth == 0 {
            return self.element();
        }
        let [first, second] = [(); 2].map(|()| self.rng.random_range(0..depth));
        let (a, number) = (self.integer(first), self.pick(&NUMBERS));
        let b =
            if self.rng.random_bool(0.3) { a.like(number as f64) } else { self.integer(second) };
        match self.rng.random_range(0..13) {
            0 => a.binary(self.pick(&[Add, Sub, Mul, And, Or, Xor, Max, Min]), &b),
            1 => a.binary(self.pick(&[Div, Rem]), &b.like(number as f64)),
            2 => a
                .cast(U32)
                .binary(self.pick(&[Div, Rem]), &Expr::from(Scalar::int(U32, number.into())))
                .cast(I32),
            3 => a.binary(
                self.pick(&[Shl, Shr, Shr]),
                &b.like(self.pick(&[1.0, 4.0, 8.0, 9.0, 16.0])),
            ),
            4 => a.cast(self.pick(&[I8, U8, I16, U16])),
            5 => {
                let (least, most) = self.pick(&[I8, U8, I16, U16]).integer_range();
                a.binary(self.pick(&[Add, Sub]), &b).min(most as i64).max(least as i64)
            }
            6 if self.rng.random_bool(0.5) => (a - b).abs(),
            6 => (a.cast(U32) - b.cast(U32)).min(self.pick(&[255, 65535])).cast(I32),
            7 => (a + b + 1) >> 1,
            8 => (a * b) >> self.pick(&[8, 16]),
            9 => {
                let test = a.binary(self.pick(&[Eq, Lt, Le]), &b) ^ !self.element().lt(number);
                test.select(&a, -b)
            }
            10 => (a + b + self.element()) / self.pick(&[3, 4, 9]),
            11 => (a * self.pick(&[2, 3, 6]) + (b << 2) + number) / self.pick(&[7, 16, 1000]),
            _ => !a,
        }
    }

    /// An index in `0..size * SLACK + 4` that is not linear in `x`.
    fn uneven(&mut self) -> Index {
        let (x, size, shift) = (self.x.clone(), self.size(), self.pick(&[0, 1, 3]));
        let moved = x * self.pick(&[1, 1, 2, 5])
            + if self.rng.random_bool(0.5) { &size % 3 } else { shift.into() };
        match self.rng.random_range(0..6) {
            0 => moved / self.pick(&[2, 2, 3]),
            1 => (moved - 2).lesser(size - 1).greater(0),
            2 => (size * 5 + 3 - moved) / 2,
            3 => moved % 4,
            4 => (&moved / 4) * 3 + moved % 2,
            _ => (moved - 4).greater(0) / 2,
        }
    }

    /// A load that vectors do not reach in one piece.
    fn scattered(&mut self) -> Expr {
        let (length, kind) = (self.size() * SLACK + 4, self.rng.random_range(0..6));
        let at = if self.rng.random_bool(0.6) { self.uneven() } else { self.x.clone() };
        if kind == 0 {
            return self.input(at, length).cast(I32);
        }
        let most = self.pick(&[3, 7, 20, 50, 300]);
        let extent =
            if self.rng.random_bool(0.3) { self.size() + most + 1 } else { (most + 1).into() };
        let least = self.pick(&[0, 0, 1, -most - 1]);
        let mut position = self.input(self.x.clone(), self.size()).cast(I32).min(most).max(least);
        if self.rng.random_bool(0.3) {
            // The product hides the range, so the lookup has to be checked.
            position = position
                * (Expr::index(self.size()).cast(I32) / Expr::index(self.size()).cast(I32));
        }
        position.lookup(&extent, |k| match kind {
            1 => self.input(k, extent.clone()).cast(I32),
            2 => self.input(k * &length + at, &extent * length).cast(I32),
            3 => self.input(at * &extent + k, &extent * length).cast(I32),
            4 => Expr::guard(
                [&k - 2],
                self.input(&k - 2, extent.clone()).cast(I32),
                Expr::index(k * 3).cast(I32),
            ),
            _ => (Expr::index(k).cast(F32) + Expr::index(at % 5).min(3).cast(F32))
                .cast(I64)
                .cast(I32),
        })
    }
}

/// Inputs whose bytes are often at the ends of their range.
fn sample(rng: &mut StdRng, kernel: &Kernel, size: i64) -> Sample {
    let mut env = Environment::default();
    env.bind(&kernel.sizes[0], size);
    let mut byte =
        |_| *[0, 0, 0xff, 0xff, 0x7f, 0x80, 2, rng.random(), rng.random()].choose(rng).unwrap();
    let given = kernel.buffers.iter().filter(|buffer| buffer.role == Role::Input);
    let inputs = given
        .map(|b| {
            (0..env.evaluate(&b.elements()) as usize * b.dtype.size()).map(&mut byte).collect_vec()
        })
        .collect_vec();
    let expected = run_kernel(kernel, &[size], &inputs.iter().map(Vec::as_slice).collect_vec());
    Sample { sizes: vec![size], expected: expected.unwrap(), inputs }
}

/// Holds `value`, stored as one of `dtypes`, to the interpreter.
fn check(seed: u64, choices: &[&[DType]], value: fn(&mut Generator) -> Expr) -> Result<(), String> {
    let rng = &mut StdRng::seed_from_u64(seed);
    let size = Var::size("n", 100);
    let (x, dtypes) = (Var::below("x", &size), choices.choose(rng).unwrap().to_vec());
    let kernel = Kernel { sizes: vec![size.clone()], ..Kernel::default() };
    let mut generator = Generator { rng, kernel, x: Index::from(&x), dtypes: dtypes.clone() };
    let (dtype, value) = (generator.pick(&dtypes), value(&mut generator));
    let (mut kernel, store) = (generator.kernel, vec![generator.x]);
    let buffer =
        kernel.add_buffer(Buffer::new("out", dtype, vec![Index::from(&size)], Role::Output));
    kernel.stages.push(Stage::new(buffer, vec![x], store, value.cast(dtype)));

    let samples =
        [rng.random_range(1..20), rng.random_range(64..200)].map(|size| sample(rng, &kernel, size));
    let schedule = format!(
        "out: split x by {} into xo xi\nout: vectorize xi",
        [16, 21, 32, 64, 64].choose(rng).unwrap()
    );
    ISAS.into_iter()
        .try_for_each(|isa| hold(&kernel, schedule.parse().unwrap(), &machine(rng, isa), &samples))
}

#[test]
fn narrow_lanes_and_constant_divisors_are_exact() {
    let dtypes: [&[_]; 8] =
        [&[U8], &[U8], &[I8], &[U16], &[U16], &[I16], &[U8, I8, U16, I16], &[I32, U32, U16]];
    for_seeds(200, |seed| {
        check(seed, &dtypes, |generator| {
            let depth = generator.pick(&[1, 1, 2, 3]);
            generator.integer(depth)
        })
    });
}

#[test]
fn uneven_loads_and_lookups_by_lane_are_exact() {
    for_seeds(100, |seed| {
        check(seed, &[&[I32], &[I32], &[I8, U16]], |generator| {
            let value = generator.scattered();
            let start = generator.pick(&[0, 0, 5, 40]);
            Expr::guard([&generator.x - start], value, 1)
        })
    });
}
