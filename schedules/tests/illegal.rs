//! Each kind of illegal schedule is refused with a message that says why, and legal ones give the
//! loops that they should.

use tensor_ir::loops::{Op, Stmt};
use tensor_ir::{Buffer, DType, Expr, Index, Isa, Kernel, Machine, Role, Stage, Var};
use tilewright_schedules::{Error, Schedule, Step, loop_nest, lower, template, trace};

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

/// A chain of mirrored stencils `s0` to `s39`, a histogram of the last, and an update that is no sum.
fn chain() -> Kernel {
    let n = Var::size("n", 1000);
    let shape = [Index::from(&n), Index::from(&n)];
    let mut kernel = Kernel { sizes: vec![n], ..Kernel::default() };
    let mut last = kernel.add_buffer(Buffer::new("x", DType::I32, shape.to_vec(), Role::Input));
    let mirror = |i: Index| i.greater(-&i).lesser(&shape[0] - 1);
    for number in 0..40 {
        last = kernel.define(&format!("s{number}"), Role::Internal, &shape, |k, i| {
            let tap = |by: i64| k.load(last, &[mirror(&i[0] + by), mirror(&i[1] - by)]);
            tap(-1) + tap(0) + tap(1)
        });
    }
    let bins = [Index::from(256)];
    let counts = kernel.define("counts", Role::Output, &bins, |_, _| Expr::number(DType::I32, 0.0));
    for factor in [1, 2] {
        let ((axes, index), bin) = (Expr::axes("i", &shape), Var::below("bin", 256));
        let (store, position) =
            (vec![Index::from(&bin)], kernel.load(last, &index).cast(DType::I64));
        let old = kernel.load(counts, &store);
        let value = if factor == 1 { old + 1 } else { old * factor + 1 };
        let (lookups, when) = (vec![(bin, position)], Vec::new());
        kernel.stages.push(Stage { lookups, when, ..Stage::new(counts, axes, store, value) });
    }
    kernel
}

/// Lines of `steps => part of the message`. Semicolons part the steps, and a star marks the one at
/// fault, unless that is the last.
const ILLEGAL: &str = "
    unroll i0 => a step is written `STAGE: ACTION`
    map: shuffle i0 => `map: shuffle i0`: this is not a step; the steps are: split, divide, tile,
    map: tile i0 i1 by 2 into a b => this step is written `tile LOOP… by N… into OUTER… INNER…`
    when m = 1 => `m`: the kernel has no such size
    when n = 1; map: unroll k => map has no loop k
    mop: unroll i1 => no stage mop; the stages are: map, product, twice, late, twice.1, out
    map: inline; map: unroll i1 => map is inlined, so it has no loops or storage
    product: unroll k => `product: unroll k`: product has no loop k; its loops are: i0, i1, r0
    product: shorten in i0 => it has no terms that may be left out
    product: whole r0 => product has no axis r0; its axes are: i0, i1
    map: split i0 by 0 into a b => the factor must be from 1 to 2^31
    map: parallel i0 on -1 => the factor must be from 1 to 2^31
    map: split i0 by 2 into a i1 => there is already a loop called i1
    map: unroll i1; map: peel i1 => i1 is already unrolled, vectorised, parallel or peeled
    *map: unroll i0; map: unroll i1 => i0 may have over 256 iterations; split it first
    map: fuse i1 i0 into f => i0 is not just inside i1
    product: fuse i1 r0 into f => only one of the two is a reduction's loop
    map: split i1 by 4 into a b; map: fuse a b into f => the extent of b depends on a
    map: reorder i0 i0 => a loop is named twice
    map: split i1 by 4 into a b; map: reorder b a => b must stay inside a, on which its extent
    out: reorder i1 i0 => this would change the order of a scan's or a scatter's assignments
    out: tile i0 i1 by 2 2 into a b c d => this would change the order of a scan's
    out: vectorize i1 => iterations of i1 depend on one another
    out: parallel i0 on 2 => iterations of i0 depend on one another
    product: parallel r0 => iterations of r0 add to one result; `rfactor` gives each piece its own
    map: split i0 by 4 into a b; map: parallel b => the extent of b depends on a, so only that can
    map: parallel i1 => i1 lies inside the serial loop i0; reorder it outside i0
    *map: parallel i0; map: compute at product i0 => map is computed inside another stage, so only
    product: vectorize i1 => i1 must be the innermost loop; reorder it inside r0
    map: spread i0 among 0 => the number must be from 1 to 65536
    map: compute at product i0; map: spread i1 among 2 => only a stage at the root has tasks
    map: spread i0 among 2; map: spread i1 among 2 => one of its loops is already spread
    product: spread r0 among 2 => iterations of r0 depend on one another
    out: inline => it is an output
    twice: inline => it is not one pure definition
    late: compute at out i0 => twice.1 later updates what it reads
    product: inline => it holds a reduction; `compute at` can put it in a reader's innermost loop
    product: compute at map i0 => map does not come after it; the legal places are: twice i0, twice i1
    twice: compute at out i0 => late reads it outside that loop; no loop would be legal
    map: compute at product k => its loops are: i0, i1, r0; the legal places are: product i0, product i1
    product: vectorize r0; map: compute at product r0 => r0 is vectorised; the legal places are:
    product: parallel i0; product: parallel i1; map: compute at product i0 => i0 has a parallel loop inside it; the legal places are: product i1
    map: compute at twice i0 => product reads it outside that loop; the legal places are: product i0,
    map: compute at product r0 => product reads it outside that loop
    *map: compute at product i0; product: pack left => product reads it outside that loop
    map: compute at product i0; map: compute at product i1 => it is already computed at product i0
    map: store at root => it is computed whole, at the root; add a `compute at`
    map: compute at product i0; map: store at product i1 => it is computed at product i0, which is not inside that loop; the legal places are: product i0
    map: compute at product i1; map: store at root; map: store in registers => its storage is already chosen
    map: compute at product i0; map: store in registers => the element that map uses depends on the loop i1, and
    map: compute at product i0; *map: store in registers; map: unroll i1 => the element that product uses depends on the loop r0
    product: reorder i1 i0; map: compute at product i1; map: store in registers => but [n, 10] are needed there; compute it further in
    map: rfactor i0 by 2 into part p => it is neither a reduction nor an update that accumulates
    product: rfactor i0 by 2 into part p => it does not accumulate along i0, but along: r0
    product: rfactor r0 by 0 into part p => the length must be from 1 to 2^31
    product: rfactor r0 among 9999 into part p => the number must be from 1 to 4096
    product: rfactor r0 by 2 into map p => there is already a buffer called map
    product: rfactor r0 by 2 into map.1 p => only updates have a dot in their names
    product: rfactor r0 by 2 into part i1 => there is already a loop called i1
    out: rfactor i0 by 2 into part p => it must combine the element that it writes with a term
    product: stage x at product i0 => it can copy only what it reads of other buffers: map, w
    product: stage w at out i0 => product reads it outside that loop; the legal places are: product i0,
    map: pack left => it is not a sum of products
    product: pack left; product: pack left => it is already packed
    product: pack right at out i0 => that loop does not enclose it
    product: unroll i1; product: pack right at product r0 => r0 is, or lies inside, an unrolled loop
    product: prefetch i1 by 16 => the right factor must be packed first
    product: pack right; product: prefetch i1 by 0 => the rate must be from 1 to 1024";

/// As `ILLEGAL`, for the chain.
const ILLEGAL_IN_CHAIN: &str = "
    counts.1: parallel i0 => depend on one another; if they only add to its elements, `rfactor` gives
    counts.2: rfactor i0 by 8 into part p => it must combine the element that it writes with a term
    s0: tile i0 i1 by 200 100 into a b c d; *s0: unroll c; s0: unroll d => 101505000 copies of s0 bring the code to over 65536 operations; unroll less";

fn attempt(kernel: &Kernel, steps: &str) -> Result<(), Error> {
    let schedule: Schedule = steps.replace(';', "\n").replace('*', "").parse()?;
    lower(kernel, &schedule, &Machine::new(Isa::Avx2, 2)).map(drop)
}

#[test]
fn an_illegal_schedule_is_refused_with_its_step_and_reason() {
    attempt(&kernel(), "map: compute at product i0; product: pack right").unwrap();
    for (kernel, cases) in [(kernel(), ILLEGAL), (chain(), ILLEGAL_IN_CHAIN)] {
        for (steps, reason) in cases.lines().filter_map(|line| line.split_once(" => ")) {
            let error = attempt(&kernel, steps).expect_err(steps);
            assert!(error.to_string().contains(reason), "{steps}: {error}");
            let lines: Vec<_> = steps.split(';').filter(|line| !line.contains("when")).collect();
            let is_step = lines.last().is_some_and(|line| line.parse::<Step>().is_ok());
            let marked = lines.iter().position(|line| line.contains('*'));
            assert_eq!(error.step, marked.or(is_step.then(|| lines.len() - 1)), "{steps}");
        }
    }
}

#[test]
fn a_schedule_that_would_explode_is_refused() {
    let steps = |count, step: &dyn Fn(usize) -> String| (0..count).map(step).collect::<String>();
    let nested =
        |n: usize| format!("s{0}: tile i0 i1 by 3 5 into a b c d; s{n}: compute at s{0} b;", n + 1);
    let cases = [
        (steps(39, &|n| format!("s{n}: inline;")), "makes s39 too large; use `compute at`"),
        (steps(39, &nested), "too intricate"),
        (steps(40, &|n| format!("s0: split i0 by {} into o{n} i0;", 999 - n)), "too intricate"),
        (steps(40, &|n| format!("s0: divide i0 among 3 by 2 to 9 into i0 n{n};")), "too intricate"),
        (
            steps(99, &|n| format!("s0: split i0 by 1 into i0 n{n};")),
            "at most 64 splits and fusions",
        ),
        (
            steps(1100, &|n| {
                format!(
                    "{}: stage x at s0 i0 as c{n};",
                    n.checked_sub(1).map_or("s0".into(), |n| format!("c{n}"))
                )
            }),
            "at most 1024 stages",
        ),
    ];
    for (steps, reason) in cases {
        let error = attempt(&chain(), &steps).expect_err(reason);
        assert!(error.reason.contains(reason) && error.step.is_some(), "{error}");
    }
}

#[test]
fn huge_factors_are_harmless() {
    let split = |n| {
        format!("s0: split i0 by 2147483647 into i0 n{n}; s0: split i1 by 2147483647 into m{n} i1;")
    };
    attempt(&chain(), &(0..4).map(split).collect::<String>()).unwrap();
}

#[test]
fn bounds_stay_small_through_a_deep_chain() {
    let slide = |n| format!("s{n}: compute at s39 i0; s{n}: store at root;");
    let steps: String = (0..39).map(slide).collect();
    let nest = loop_nest(
        &chain(),
        &steps.replace(';', "\n").parse().unwrap(),
        &Machine::new(Isa::Avx2, 2),
    )
    .unwrap();
    assert!(nest.lines().all(|line| line.len() < 200), "{nest}");
    assert_eq!(nest.matches("as a ring, sliding along i0").count(), 39, "{nest}");
}

#[test]
fn a_window_computes_each_row_once() {
    let mut kernel = Kernel::default();
    let rows = kernel.define("rows", Role::Internal, &[9.into(), 6.into()], |_, i| {
        Expr::index(&i[1]).cast(DType::I32)
    });
    kernel.define("out", Role::Output, &[7.into(), 6.into()], |k, i| {
        k.load(rows, i) + k.load(rows, &[&i[0] + 2, i[1].clone()])
    });
    let steps =
        "rows: compute at out i0\nrows: store at root\nrows: vectorize i1\nout: vectorize i1";
    let (schedule, machine) = (steps.parse().unwrap(), Machine::new(Isa::Avx2, 2));
    let nest = "\
for i0 in 0..7:
  store rows: int32[4, 6] as a ring, sliding along i0
  for rows.i0 in 0..-2*min(1, i0) + 3:
";
    let printed = loop_nest(&kernel, &schedule, &machine).unwrap();
    assert!(printed.starts_with(nest), "{printed}");
    let order = ["rows[0", "rows[1", "rows[2", "out[0", "rows[3", "out[1"]
        .map(|row| format!("{row}, 0..=5]\n"));
    assert_eq!(trace(&kernel, &schedule, &machine, &[], 6).unwrap(), order.concat() + "…\n");
}

#[test]
fn the_template_slides_stencils_and_shares_a_histogram() {
    let (kernel, machine) = (chain(), Machine::new(Isa::Avx2, 2));
    let schedule = template(&kernel, &machine, &Default::default());
    let nest = loop_nest(&kernel, &schedule, &machine).unwrap();
    assert!(nest.matches("as a ring").count() >= 20, "{nest}");
    assert!(nest.contains("parallel piece in 0..4:\n  for i0"), "{nest}");
}

/// Whether some branch is just three whole loads, arithmetic and a store.
fn has_plain_branch(body: &[Stmt]) -> bool {
    let is_plain = |stmt: &Stmt| match stmt {
        Stmt::Let(_, Op::Load(access)) | Stmt::Store(access, _) => access.mask.is_none(),
        other => matches!(other, Stmt::Let(_, Op::Binary(..))),
    };
    body.iter().any(|stmt| match stmt {
        Stmt::For { body, .. } => has_plain_branch(body),
        Stmt::If { then, .. } => then.len() == 6 && then.iter().all(is_plain),
        _ => false,
    })
}

#[test]
fn a_mirrored_border_leaves_plain_loads_inside() {
    let mut kernel = chain();
    kernel.stages.truncate(1);
    let schedule = "s0: split i1 by 8 into a b\ns0: vectorize b".parse().unwrap();
    let lowered = lower(&kernel, &schedule, &Machine::new(Isa::Avx2, 2)).unwrap();
    let function = &lowered.phases[0].function;
    assert!(has_plain_branch(&function.body), "{function}");
}
