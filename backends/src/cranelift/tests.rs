#![allow(unsafe_code)]

use super::*;
use crate::Module;
use itertools::{Itertools, iproduct};
use tensor_ir::loops::{Access, Local, Memory, Op, Place, Stmt, Value};
use tensor_ir::{BufferId, Index, Scalar, Var};

fn processor(features: &[&str]) -> OwnedTargetIsa {
    let mut builder = isa::lookup(cranelift_native::builder().unwrap().triple().clone()).unwrap();
    features.iter().for_each(|feature| builder.enable(feature).unwrap());
    configure(&builder).unwrap()
}

/// A function of one task with no body yet, whose buffers are all its first parameter.
fn blank(dtype: DType) -> Function {
    Function {
        name: "test".into(),
        buffers: vec![Memory { name: "data".into(), dtype, place: Place::Parameter(0) }],
        parameters: 1,
        sizes: vec![],
        task: Var::below("task", 1),
        scratch: 64.into(),
        values: vec![],
        locals: vec![],
        body: vec![],
    }
}

fn element(at: impl Into<Index>) -> Access {
    Access { buffer: BufferId(0), at: at.into(), mask: None }
}

fn append(function: &mut Function, lanes: usize, op: Op) -> Value {
    let value = Value(function.values.len() as u32);
    function.values.push(Type { dtype: function.buffers[0].dtype, lanes });
    function.body.push(Stmt::Let(value, op));
    value
}

/// Cranelift's x86 multiply-add overwrites a factor, so the tile must leave room for copies.
#[test]
fn a_register_tile_stays_in_registers() {
    let mut f = blank(DType::F32);
    let depth = Var::size("depth", 64);
    let k = Var::below("k", &depth);
    f.sizes.push(depth.clone());
    f.locals = vec![Type { dtype: DType::F32, lanes: 4 }; 9];
    let columns = [0, 4, 8].map(|j| append(&mut f, 4, Op::Load(element(Index::from(&k) * 12 + j))));
    for row in 0..3 {
        let a = append(&mut f, 1, Op::Load(element(Index::from(&depth) * (12 + row) + &k)));
        let a = append(&mut f, 4, Op::Splat(a));
        for (b, local) in columns.into_iter().zip((row as u32 * 3..).map(Local)) {
            let sum = append(&mut f, 4, Op::Get(local));
            let sum = append(&mut f, 4, Op::Fma(a, b, sum));
            f.body.push(Stmt::Set(local, sum));
        }
    }
    let body = std::mem::take(&mut f.body);
    let zero = append(&mut f, 4, Op::Const(0f32.into()));
    f.body.extend((0..9).map(|n| Stmt::Set(Local(n), zero)));
    f.body.push(Stmt::For { var: k, start: 0.into(), end: Index::from(&depth), body });
    for n in 0..9 {
        let sum = append(&mut f, 4, Op::Get(Local(n)));
        f.body.push(Stmt::Store(element(i64::from(n) * 4), sum));
    }

    let listing = emit_for(&f, &*processor(&["x86-64-v3", "has_avx"])).unwrap().disassembly();
    let hot = listing.split("  j").find(|block| block.contains("vfmadd")).expect(&listing);
    assert_eq!(hot.matches("vfmadd").count(), 9, "{listing}");
    assert_eq!(hot.matches('[').count(), 3 + 3, "only the factors are in memory: {listing}");
    assert!(hot.matches("imul").count() <= 1, "row addresses are hoisted: {listing}");
}

#[test]
fn multiply_adds_keep_the_whole_product_without_the_instruction() {
    for (dtype, lanes) in [(DType::F32, 1), (DType::F32, 4), (DType::F64, 1)] {
        let mut f = blank(dtype);
        let [x, y, z] = [0, 4, 8].map(|at| append(&mut f, lanes, Op::Load(element(at))));
        let sum = append(&mut f, lanes, Op::Fma(x, y, z));
        f.body.push(Stmt::Store(element(0), sum));
        let code = emit_for(&f, &*processor(&["x86-64-v2"])).unwrap();
        assert!(!code.disassembly().contains("fmadd"));
        let module = Module::load(&[&code]).unwrap();

        let values = [0.1, -1.0 / 3.0, 7e10, -0.0, f64::INFINITY].map(|x| Scalar::float(dtype, x));
        for (x, y, z) in iproduct!(values, values, values) {
            let cancelling = x.binary(tensor_ir::Binary::Mul, y).unary(tensor_ir::Unary::Neg);
            for z in [z, cancelling] {
                let bytes = |x: &Scalar| x.bits().to_le_bytes()[..dtype.size()].repeat(4);
                let mut data = [x, y, z].iter().flat_map(bytes).collect_vec();
                let arguments = [data.as_mut_ptr().expose_provenance() as i64];
                // SAFETY: the function touches only the twelve elements of `data`.
                unsafe { module.entry(0)(arguments.as_ptr(), 0, std::ptr::null_mut()) };
                let found =
                    Scalar::from_bits(dtype, u64::from_le_bytes(*data.first_chunk().unwrap()));
                assert_eq!(found.to_string(), x.fma(y, z).to_string(), "{x} * {y} + {z}");
            }
        }
    }
}
