//! Index arithmetic, lookups, narrow elements and masks.

use crate::builder::{Builder, at, masked};
use crate::machines;
use crate::operations::edges;
use itertools::iproduct;
use tensor_ir::DType::{Bool, F16, F32, I8, I16, I32, I64, U8, U16};
use tensor_ir::interpret::OutOfRange;
use tensor_ir::loops::{Op, Place, Stmt};
use tensor_ir::{Index, Scalar, Var};

#[test]
fn index_division_rounds_down_and_never_traps() {
    for machine in machines() {
        let mut b = Builder::new(machine);
        let (x, y) = (b.size(Var::signed("x")), b.size(Var::signed("y")));
        let divisors = [2, 3, 7, 64, 641, (1 << 40) + 1, i64::MAX].map(Index::from);
        let pairs = iproduct!([x.clone(), x.greater(0)], divisors.iter().chain([&y]));
        let indices: Vec<_> = pairs.flat_map(|(a, d)| [&a / d, &a % d]).collect();
        let output = b.output(I64, indices.len());
        for (position, index) in (0..).zip(indices) {
            let value = b.value(I64, 1, Op::Index(index));
            b.push(Stmt::Store(at(output, position), value));
        }
        for (x, y) in iproduct!([i64::MIN, -641, -1, 0, 6, 641 << 50, i64::MAX], [-1, 0, 5]) {
            b.check(&[x, y]).unwrap();
        }
    }
}

#[test]
fn a_lookup_counts_from_the_end_or_reports_its_position() {
    for machine in machines() {
        let mut b = Builder::new(machine);
        let (position, extent) = (b.size(Var::signed("p")), b.size(Var::size("n", 5)));
        let table = b.input(I32, (10..15).map(Scalar::from));
        let (output, var) = (b.output(I32, 1), Var::below("row", &extent));
        let position = b.value(I64, 1, Op::Index(position));
        b.push(Stmt::Lookup { var: var.clone(), position, extent });
        let found = b.load(1, at(table, &var));
        b.push(Stmt::Store(at(output, 0), found));
        for position in [-5, -1, 0, 4] {
            b.check(&[position, 5]).unwrap();
        }
        for (position, extent) in [(5, 5), (-6, 5), (0, 0), (i64::MIN, 5), (i64::MAX, 5)] {
            assert_eq!(b.check(&[position, extent]), Err(OutOfRange { position, extent }));
        }
    }
}

#[test]
fn narrow_elements_widen_and_narrow() {
    for (machine, dtype) in iproduct!(machines(), [I8, U8, I16, U16, F16]) {
        if dtype == F16 && !machine.converts_f16() {
            continue;
        }
        for lanes in [1, machine.lanes()] {
            let mut b = Builder::new(machine);
            let wide = b.input(dtype.register(), edges(dtype.register()));
            let (narrow, widened) = (b.output(dtype, 16), b.output(dtype.register(), 16));
            for (from, to) in [(wide, narrow), (narrow, widened)] {
                b.repeat(16 / lanes as i64, |b, i| {
                    let value = b.load(lanes, at(from, &i * lanes as i64));
                    b.push(Stmt::Store(at(to, i * lanes as i64), value));
                });
            }
            b.check(&[]).unwrap();
        }
    }
}

#[test]
fn any_byte_but_zero_is_true() {
    for machine in machines() {
        let mut b = Builder::new(machine);
        b.input(U8, edges(U8));
        let (bytes, output) = (b.memory(Bool, Place::Parameter(0)), b.output(Bool, 32));
        for (position, lanes) in (0..16).map(|n| (n, 1)).chain([(16, machine.lanes())]) {
            let value = b.load(lanes, at(bytes, position % 16));
            b.push(Stmt::Store(at(output, position), value));
        }
        b.check(&[]).unwrap();
    }
}

#[test]
fn masked_accesses_stop_at_the_guard_page() {
    for (machine, dtype) in iproduct!(machines(), [Bool, I8, U16, F16, I32, F32]) {
        let lanes = machine.lanes();
        for count in (0..=lanes).filter(|_| machine.masks(dtype)) {
            let mut b = Builder::new(machine);
            let (start, end) = (b.size(Var::signed("start")), b.size(Var::signed("end")));
            let input = b.input(dtype, edges(dtype).into_iter().rev().take(count));
            let fixed = Index::from(count as i64);
            for (start, end) in iproduct!([0.into(), 1.into(), start], [fixed, end]) {
                let (whole, part) = (b.output(dtype, lanes), b.output(dtype, count));
                let value = b.load(lanes, masked(at(input, 0), &start, &end));
                b.push(Stmt::Store(at(whole, 0), value));
                b.push(Stmt::Store(masked(at(part, 0), start, end), value));
            }
            let end = if count == lanes { 256 } else { count as i64 };
            for sizes in [[-3, end], [2, end], [1 << 32, end], [0, -1]] {
                b.check(&sizes).unwrap();
            }
        }
    }
}

#[test]
fn offsets_beyond_a_displacement() {
    for machine in machines() {
        let mut b = Builder::new(machine);
        let far = b.size(Var::size("far", 1));
        let (input, output) = (b.input(I32, edges(I32)), b.output(I32, 16));
        b.repeat(16, |b, i| {
            b.push(Stmt::Prefetch(at(input, &i * (1 << 40))));
            let value = b.load(1, at(input, &i + &far - (1 << 33)));
            b.push(Stmt::Store(at(output, -i + 15), value));
        });
        b.check(&[1 << 33]).unwrap();
    }
}

#[test]
fn frames_of_several_pages() {
    for machine in machines() {
        let (mut b, lanes, count) = (Builder::new(machine), machine.lanes(), 600);
        let data = b.input(I32, (0..(count * lanes) as i32).map(Scalar::from));
        let places = (0..count).map(|n| at(data, (n * lanes) as i64));
        let values: Vec<_> = places.clone().map(|place| b.load(lanes, place)).collect();
        places.rev().zip(values).for_each(|(place, value)| b.push(Stmt::Store(place, value)));
        b.check(&[]).unwrap();
    }
}
