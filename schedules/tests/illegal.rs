//! Each kind of illegal schedule is refused with a message that says why.

use tensor_ir::{Buffer, DType, Expr, Index, Isa, Kernel, Machine, Role, Stage, Var};
use tilewright_schedules::{Schedule, lower};

/// A map, a product of that with weights and its scaling by the map again, then a scan of the result.
fn kernel() -> Kernel {
    let n = Var::size("n", 8);
    let (shape, square) = ([Index::from(&n), 10.into()], vec![Index::from(10); 2]);
    let mut kernel = Kernel { sizes: vec![n], ..Kernel::default() };
    let x = kernel.add_buffer(Buffer::new("x", DType::F32, shape.to_vec(), Role::Input));
    let w = kernel.add_buffer(Buffer::new("w", DType::F32, square, Role::Constant));
    let out = kernel.add_buffer(Buffer::new("out", DType::F32, shape.to_vec(), Role::Output));
    let map = kernel.define("map", Role::Internal, &shape, |k, i| k.load(x, i).abs());
    let product = kernel.define("product", Role::Internal, &shape, |k, i| {
        let term = |r: &[Index]| {
            k.load(map, &[i[0].clone(), r[0].clone()]) * k.load(w, &[r[0].clone(), i[1].clone()])
        };
        Expr::sum(&[10.into()], term) * k.load(map, i)
    });
    let twice = kernel.define("twice", Role::Internal, &shape, |k, i| k.load(product, i));
    let late = kernel.define("late", Role::Internal, &shape, |k, i| k.load(twice, i));
    let update = Stage::pure(twice, &shape, |i| kernel.load(x, i));
    let scan = Stage::pure(out, &shape, |i| {
        let before = kernel.load(out, &[&i[0] - 1, &i[1] - 1]);
        Expr::guard([&i[0] - 1, &i[1] - 1], before, 0.0) + kernel.load(late, i)
    });
    kernel.stages.extend([update, scan]);
    kernel
}

/// Steps, separated by semicolons, and how the message ends.
const ILLEGAL: &[(&str, &str)] = &[
    ("map: shuffle i0", "`map: shuffle i0`: this is not a step"),
    ("when m = 1", "`m`: the kernel has no such size"),
    ("mop: unroll i1", "no stage mop; the stages are: map, product, twice, late, twice.1, out"),
    (
        "map: inline; map: unroll i1",
        "no stage map; the stages are: product, twice, late, twice.1, out",
    ),
    ("product: unroll k", "`product: unroll k`: product has no loop k; its loops are: i0, i1, r0"),
    ("product: whole r0", "product has no axis r0"),
    ("map: split i0 by 0 into a b", "the factor must be from 1 to 2^31"),
    ("map: split i0 by 2 into a i1", "there is already a loop called i1"),
    ("map: unroll i1; map: peel i1", "i1 is already unrolled, vectorised, parallel or peeled"),
    ("map: unroll i0", "i0 may have over 256 iterations: split it first"),
    ("map: fuse i1 i0 into f", "i0 is not just inside i1"),
    ("product: fuse i1 r0 into f", "only one of the two is a reduction's loop"),
    ("map: split i1 by 4 into a b; map: fuse a b into f", "the extent of b depends on a"),
    ("map: reorder i0 i0", "a loop is named twice"),
    (
        "map: split i1 by 4 into a b; map: reorder b a",
        "b must stay inside a, on which its extent depends",
    ),
    ("out: reorder i1 i0", "this would change the order of a scan's or a scatter's assignments"),
    ("out: vectorize i1", "iterations of i1 depend on one another"),
    ("out: parallel i0", "iterations of i0 depend on one another"),
    ("product: parallel r0", "iterations of r0 add to one result"),
    ("map: split i0 by 4 into a b; map: parallel b", "the extent of b depends on another loop"),
    ("map: parallel i1", "i1 is parallel, but lies inside a serial loop"),
    ("product: vectorize i1", "i1 is vectorised, so it must be the innermost loop"),
    ("out: inline", "it is an output"),
    ("twice: inline", "it is not one pure definition"),
    ("late: compute at out i0", "a later stage updates what it reads"),
    ("product: inline", "it holds a reduction"),
    ("product: compute at map i0", "map does not come after it"),
    (
        "product: unroll i1; map: compute at product r0",
        "r0 is, or lies inside, an unrolled or vector loop",
    ),
    (
        "product: parallel i0; product: parallel i1; map: compute at product i0",
        "i0 has a parallel loop inside it",
    ),
    ("map: compute at twice i0", "product reads it outside the loop where it is computed"),
    ("map: compute at product r0", "product reads it outside the loop where it is computed"),
    (
        "map: compute at product i0; product: pack left",
        "product reads it outside the loop where it is computed",
    ),
    ("map: pack left", "it is not a sum of products"),
    ("product: pack left; product: pack left", "it is already packed"),
    ("product: pack right at out i0", "a factor is packed in a loop that does not enclose it"),
    ("product: prefetch i1 by 16", "the right factor must be packed first"),
    ("product: pack right; product: prefetch i1 by 0", "the rate must be from 1 to 1024"),
];

#[test]
fn an_illegal_schedule_is_refused_with_its_reason() {
    let (kernel, machine) = (kernel(), Machine::new(Isa::Avx2, 2));
    let attempt = |steps: &str| {
        let schedule: Schedule = steps.replace(';', "\n").parse()?;
        lower(&kernel, &schedule, &machine).map(drop)
    };
    attempt("map: compute at product i0; product: pack right").unwrap();
    for (steps, reason) in ILLEGAL {
        let message = attempt(steps).expect_err(steps).to_string();
        assert!(message.starts_with("cannot schedule") && message.ends_with(reason), "{message}");
    }
}
