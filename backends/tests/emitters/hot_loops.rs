//! Speed without a clock: what the x86 emitter puts in the innermost loop.

use crate::builder::{Builder, at, masked};
use itertools::{Itertools, iproduct};
use tensor_ir::DType::F32;
use tensor_ir::loops::{Op, Stmt};
use tensor_ir::{Binary, Index, Isa, Machine, Scalar, Var};

/// The instructions of the loop that holds the first multiply-add.
fn hot_loop(b: &Builder) -> Vec<String> {
    let listing = b.emit().disassembly();
    let lines = listing.lines().map(|line| line.trim().split_once("  ").unwrap()).collect_vec();
    let inside = lines.iter().position(|(_, text)| text.starts_with("vfmadd")).unwrap();
    let last = (inside..).find(|&n| lines[n].1.starts_with('j')).unwrap();
    let target = lines[last].1.rsplit("0x").next().unwrap();
    let first = lines.iter().position(|(offset, _)| *offset == target).unwrap();
    assert!(first <= inside && u32::from_str_radix(target, 16).unwrap() % 32 == 0, "{listing}");
    lines[first..=last].iter().map(|(_, text)| text.to_string()).collect()
}

fn count(instructions: &[String], pattern: &str) -> usize {
    instructions.iter().filter(|text| text.contains(pattern)).count()
}

fn numbers(count: usize) -> impl Iterator<Item = Scalar> {
    (0..count).map(|n| Scalar::from((n * 37 % 101) as f32 / 50.0 - 1.0))
}

/// `relu(a * b + bias)` in tiles of six rows, with the last vector of each row masked.
fn matmul(machine: Machine, vectors: i64, fixed_depth: Option<i64>) -> Builder {
    let (mut b, lanes) = (Builder::new(machine), machine.lanes());
    let [blocks, panels, depth, columns] = ["m", "n", "k", "c"].map(|n| b.size(Var::size(n, 8)));
    let (depth, width) = (fixed_depth.map_or(depth, Index::from), vectors * lanes as i64);
    let [left, right, bias, output] = [(); 4].map(|()| b.input(F32, numbers(2048)));
    b.repeat(panels, |b, j| {
        b.repeat(blocks, |b, i| {
            let zero = b.value(F32, lanes, Op::Const(0f32.into()));
            let tile =
                iproduct!(0..6, 0..vectors).map(|place| (place, b.local(zero))).collect_vec();
            b.repeat(&depth, |b, k| {
                let panel = (&j * &depth + &k) * width;
                b.push(Stmt::Prefetch(at(right, &panel + 512)));
                let weights =
                    (0..vectors).map(|v| b.load(lanes, at(right, &panel + v * lanes as i64)));
                let weights = weights.collect_vec();
                for (row, sums) in (0..).zip(tile.chunks(vectors as usize)) {
                    let x = b.load(1, at(left, (&i * 6 + row) * &depth + &k));
                    let x = b.value(F32, lanes, Op::Splat(x));
                    for (&(_, local), &weight) in sums.iter().zip(&weights) {
                        let sum = b.get(local);
                        let sum = b.value(F32, lanes, Op::Fma(x, weight, sum));
                        b.push(Stmt::Set(local, sum));
                    }
                }
            });
            for ((row, v), local) in tile {
                let column = &j * width + v * lanes as i64;
                let (sum, bias) = (b.get(local), b.load(lanes, at(bias, &column)));
                let sum = b.value(F32, lanes, Op::Binary(Binary::Add, sum, bias));
                let sum = b.value(F32, lanes, Op::Binary(Binary::Larger, sum, zero));
                let whole = at(output, (&i * 6 + row) * &columns + &column);
                let to = if v + 1 == vectors { masked(whole, 0, &columns - column) } else { whole };
                b.push(Stmt::Store(to, sum));
            }
        });
    });
    b
}

#[test]
fn a_matmul_tile_is_loads_and_multiply_adds() {
    for ((isa, vectors), depth) in iproduct!([(Isa::Avx512, 4), (Isa::Avx2, 2)], [None, Some(7)]) {
        let machine = Machine::new(isa, 1);
        let b = matmul(machine, vectors as i64, depth);
        let hot = hot_loop(&b);
        let expected = [
            ("vfmadd231ps", 6 * vectors),
            ("vbroadcastss", 6),
            ("vmovups", vectors),
            ("prefetch", 1),
            ("add r", 2),
            ("cmp", 1),
            ("jl", 1),
        ];
        assert_eq!(expected.map(|(name, _)| (name, count(&hot, name))), expected, "{hot:#?}");
        assert_eq!(hot.len(), expected.iter().map(|(_, count)| count).sum(), "{hot:#?}");
        assert_eq!(count(&hot, "rsp"), 0, "{hot:#?}");
        for depth in [0, 7].into_iter().filter(|_| isa.is_available()) {
            b.check(&[2, 2, depth, (2 * vectors * machine.lanes()) as i64 - 3]).unwrap();
        }
    }
}

#[test]
fn a_polynomial_takes_its_coefficients_from_memory() {
    for machine in [Isa::Avx512, Isa::Avx2].map(|isa| Machine::new(isa, 1)) {
        let (mut b, lanes) = (Builder::new(machine), machine.lanes());
        let data = b.input(F32, numbers(64));
        let coefficients = numbers(6).map(|c| b.value(F32, lanes, Op::Const(c))).collect_vec();
        b.repeat(4, |b, i| {
            let place = at(data, i * lanes as i64);
            let x = b.load(lanes, place.clone());
            b.value(F32, lanes, Op::Binary(Binary::Div, x, x));
            let step = |sum, c| b.value(F32, lanes, Op::Fma(sum, x, c));
            let sum = coefficients.into_iter().reduce(step).unwrap();
            b.push(Stmt::Store(place, sum));
        });
        let hot = hot_loop(&b);
        assert_eq!((count(&hot, "vfmadd"), count(&hot, "vdiv")), (5, 0), "{hot:#?}");
        assert_eq!(hot.len(), 5 + 3 + 3, "two loads, a store and the loop itself: {hot:#?}");
    }
}

#[test]
fn a_tile_that_spills_keeps_nothing_below_the_stack_pointer() {
    let listing = matmul(Machine::new(Isa::Avx2, 1), 4, None).emit().disassembly();
    assert!(listing.contains("[rsp+") && !listing.contains("[rsp-"), "{listing}");
}
