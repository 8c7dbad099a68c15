//! Random chains of small matrices in registers, which read each other through maps of lanes.

use super::sample;
use crate::{ISAS, hold, machine};
use rand::prelude::*;
use schedules::Schedule;
use tensor_ir::DType::{self, Bool, I32, I64};
use tensor_ir::loops::FAULT_BYTES;
use tensor_ir::{Binary, Buffer, BufferId, Expr, Index, Kernel, Role, Stage, Var};
use tilewright_tests::for_seeds;

/// A matrix for each block.
#[derive(Clone, Copy)]
struct Matrix {
    id: BufferId,
    rows: i64,
    columns: i64,
}

struct Generator<'a> {
    rng: &'a mut StdRng,
    kernel: Kernel,
    matrices: Vec<Matrix>,
    dtype: DType,
    schedule: String,
    /// Whether some lookup is the same in all lanes. Its matrix then moves to memory.
    evicts: bool,
}

impl Generator<'_> {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(self.rng).unwrap()
    }

    fn buffer(
        &mut self,
        name: &str,
        role: Role,
        dtype: DType,
        [rows, columns]: [i64; 2],
    ) -> Matrix {
        let shape = vec![Index::from(&self.kernel.sizes[0]), rows.into(), columns.into()];
        Matrix { id: self.kernel.add_buffer(Buffer::new(name, dtype, shape, role)), rows, columns }
    }

    /// Defines a matrix by `value` at `[b, i, j]`, with its rows unrolled.
    fn define(&mut self, matrix: Matrix, value: impl FnOnce(&mut Self, &[Index]) -> Expr) {
        let Buffer { name, shape, dtype, .. } = self.kernel.buffer(matrix.id).clone();
        let axes: Vec<_> =
            ["b", "i", "j"].iter().zip(&shape).map(|(name, size)| Var::below(name, size)).collect();
        let store: Vec<_> = axes.iter().map(Index::from).collect();
        let value = value(self, &store).cast(dtype);
        let lanes =
            if value.reduction().is_some() { "unroll j\nvectorize r0" } else { "vectorize j" };
        let place = if name == "out" {
            ""
        } else {
            "compute at out b\nwhole i\nwhole j\nstore in registers\n"
        };
        let steps = format!("{place}unroll i\n{lanes}");
        self.schedule.insert_str(
            0,
            &steps.lines().map(|step| format!("{name}: {step}\n")).collect::<String>(),
        );
        self.kernel.stages.push(Stage::new(matrix.id, axes, store, value));
    }

    /// An index below `extent`: a selection, a replication, a transpose or one element.
    fn view(&mut self, at: &[Index], extent: i64) -> Index {
        let steps = self.pick(&[[0, 1], [0, 1], [1, 0], [1, 0], [0, 2], [0, -1], [3, 1], [0, 0]]);
        ((&at[1] * steps[0] + &at[2] * steps[1]) / self.pick(&[1, 1, 1, 2]) + self.pick(&[0, 0, 1]))
            % extent
    }

    fn element(&mut self, Matrix { id, rows, columns }: Matrix, at: &[Index]) -> Expr {
        let index = [at[0].clone(), self.view(at, rows), self.view(at, columns)];
        self.kernel.load(id, &index).cast(self.dtype)
    }

    /// A value that reads the last matrix, and perhaps another.
    fn value(&mut self, at: &[Index]) -> Expr {
        let (last, other) =
            (self.matrices[self.matrices.len() - 1], *self.matrices.choose(self.rng).unwrap());
        let [a, b] = [last, other].map(|matrix| self.element(matrix, at));
        match self.rng.random_range(0..4) {
            0 => a,
            1 => a - b,
            2 => Expr::guard([-(&at[2] % self.pick(&[2, 3])), &at[2] - &at[1]], a, b),
            _ => {
                self.evicts |= !a.mentions(at[2].as_var().unwrap()) || at[2].numeric_range().1 == 0;
                let row = [at[0].clone(), &at[1] % other.rows];
                let pick =
                    |j| self.kernel.load(other.id, &[&row[..], &[j]].concat()).cast(self.dtype);
                (a & 63).min(other.columns - 1).lookup(&other.columns.into(), pick)
            }
        }
    }

    /// A reduction of each row of the last matrix.
    fn total(&mut self, at: &[Index]) -> Expr {
        let (last, is_mask) = (self.matrices[self.matrices.len() - 1], self.rng.random_bool(0.5));
        let op = self.pick(&[Binary::Add, Binary::Max, Binary::And, Binary::Or, Binary::Xor]);
        Expr::reduce(op, &[last.columns.max(2).into()], |r| {
            let term = self
                .kernel
                .load(last.id, &[at[0].clone(), &at[1] % last.rows, &r[0] % last.columns])
                .cast(self.dtype);
            if is_mask { term.lt(1) } else { term }
        })
    }

    fn shape(&mut self) -> [i64; 2] {
        [self.pick(&[1, 2, 4, 5, 8]), self.pick(&[1, 3, 4, 8, 16, 20])]
    }

    fn chain(&mut self) {
        let (dtype, shapes) = (self.dtype, [self.shape(), self.shape()]);
        let input = self.buffer("input", Role::Input, dtype, shapes[0]);
        let out = self.buffer("out", Role::Output, dtype, shapes[1]);
        let first = self.buffer("v0", Role::Internal, dtype, shapes[0]);
        self.define(first, |this, at| this.kernel.load(input.id, at));
        self.matrices.push(first);
        for number in 1..self.rng.random_range(2..5) {
            let ([rows, columns], reduces) = (self.shape(), self.rng.random_bool(0.2));
            let (stored, columns) =
                (self.pick(&[dtype, dtype, dtype, Bool]), if reduces { 1 } else { columns });
            let matrix =
                self.buffer(&format!("v{number}"), Role::Internal, stored, [rows, columns]);
            self.define(matrix, if reduces { Self::total } else { Self::value });
            self.matrices.push(matrix);
        }
        self.define(out, Self::value);
    }
}

#[test]
fn matrices_in_registers_are_exact_and_never_reach_memory() {
    for_seeds(60, |seed| {
        let rng = &mut StdRng::seed_from_u64(seed);
        let kernel = Kernel { sizes: vec![Var::size("n", 3)], ..Kernel::default() };
        let dtype = if seed % 8 == 0 { I64 } else { I32 };
        let mut generator = Generator {
            rng,
            kernel,
            matrices: vec![],
            dtype,
            schedule: String::new(),
            evicts: false,
        };
        generator.chain();
        let Generator { kernel, schedule, evicts, .. } = generator;
        let (schedule, samples) =
            (schedule.parse::<Schedule>().unwrap(), [sample(rng, &kernel, 3)]);
        ISAS.into_iter().try_for_each(|isa| {
            let machine = machine(rng, isa);
            hold(&kernel, schedule.clone(), &machine, &samples)?;
            let function =
                &schedules::lower(&kernel, &schedule, &machine).unwrap().phases[0].function;
            // Without masks the ends of rows pass through memory, and no vector has 64-bit lanes.
            let is_held =
                function.scratch == FAULT_BYTES || !machine.masks(I32) || dtype == I64 || evicts;
            is_held.then_some(()).ok_or(format!("memory is used in\n{kernel}{function}"))
        })
    });
}
