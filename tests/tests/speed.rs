//! Protects speed without a clock: models fuse to few kernels, and hot loops hold what they should.

use itertools::Itertools;
use models::Source;
use std::num::NonZeroUsize;
use tilewright::{Model, Options, Stage, Target};

/// With the size of their vector registers, and the accumulators that keep their multipliers busy.
const X86: [(Target, &str, usize); 2] = [(Target::X86V4, "zmm", 16), (Target::X86V3, "ymm", 12)];

fn inspect(model: &str, target: Target, stage: Stage) -> String {
    let options = Options { target, threads: NonZeroUsize::new(2), ..Options::default() };
    model.parse::<Source>().unwrap().open().unwrap().model.inspect(&options, stage).unwrap()
}

/// For each launch, the names of the nodes whose work it does. Launches that start with the same
/// node, as those that arrange a convolution's weights and watch its input do, count as one.
fn launches(model: &str) -> Vec<String> {
    let plan = inspect(model, Target::Host, Stage::Fused);
    let launches = plan.lines().filter(|line| line.contains(" = k"));
    let labels = launches.map(|line| line.split_once('#').unwrap().1).rev();
    labels.unique_by(|nodes| nodes.split(['"', ',']).nth(1)).map(Into::into).collect()
}

/// The instructions of each loop that has no other inside it.
fn innermost_loops(listing: &str) -> Vec<Vec<&str>> {
    let hex = |text: &str| usize::from_str_radix(text.trim_start_matches("0x"), 16).ok();
    let (mut loops, mut straight) = (Vec::new(), Vec::new());
    for line in listing.lines() {
        let parts = line.trim().split_once("  ");
        let Some((offset, text)) = parts.and_then(|(at, text)| Some((hex(at)?, text))) else {
            straight.clear();
            continue;
        };
        straight.push((offset, text));
        let target = text.rsplit(' ').next().and_then(hex).filter(|_| text.starts_with('j'));
        if let Some(start) = target.filter(|&target| target <= offset) {
            if straight[0].0 <= start {
                loops.push(straight.iter().filter(|(at, _)| *at >= start).map(|l| l.1).collect());
            }
            straight.clear();
        }
    }
    loops
}

#[test]
fn operators_that_are_spelled_as_several_nodes_are_one_kernel() {
    for model in ["op:attention", "op:layernorm", "op:rmsnorm", "op:softmax"] {
        let plan = inspect(model, Target::Host, Stage::Fused);
        assert_eq!(plan.matches(" = k").count(), 1, "{plan}");
    }
}

#[test]
fn networks_fuse_to_few_kernels() {
    for (model, most) in [("resnet18", 36), ("mobilenetv2", 38), ("bert", 57)] {
        let launches = launches(model);
        assert!(launches.len() <= most, "{model}: {launches:#?}");
        let alone = |map: &str, nodes: &str| {
            nodes.contains(map) && !nodes.contains("conv_") && !nodes.contains("matmul_")
        };
        for (map, nodes) in
            ["relu_", "clip_", "erf_", "softmax_"].iter().cartesian_product(&launches)
        {
            assert!(!alone(map, nodes), "{model} has a kernel for only {nodes}");
        }
    }
}

#[test]
fn the_hot_loop_of_a_contraction_is_multiply_adds_and_never_spills() {
    let models = [
        "op:matmul,m=128,k=384,n=1536",
        "op:conv,c=64,h=56,w=56,m=64,k=3",
        "op:conv,c=64,h=56,w=56,m=128,k=2,stride=2",
    ];
    for (model, (target, register, least)) in models.into_iter().cartesian_product(X86) {
        let listing = inspect(model, target, Stage::Code);
        // The additions of a crossed product stand for multiplies.
        let is_fma = |text: &&&str| {
            (text.starts_with("vfmadd") || text.starts_with("vaddps")) && text.contains(register)
        };
        let fmas = |body: &Vec<&str>| body.iter().filter(is_fma).count();
        let stores = |body: &Vec<&str>| body.iter().any(|text| text.contains("], "));
        let loops = innermost_loops(&listing).into_iter().filter(|body| !stores(body));
        let hot = loops.max_by_key(fmas).unwrap();
        let context = format!("{model} on {target}:\n{}", hot.join("\n"));
        assert!(fmas(&hot) >= least && hot.len() <= 2 * fmas(&hot) + 4, "{context}");
        assert!(!hot.iter().any(|text| text.contains("rsp")), "{context}");
    }
}

#[test]
fn a_long_epilogue_spills_nothing_in_the_loop_before_it() {
    // Eight rows take two tiles of eight accumulators.
    let text = "input a: float32[8, 64]\ninput b: float32[64, 16]
        output out[y, x] = let t = sum(k: a[y, k] * b[k, x]); t / (1.0 + exp(-t))
        schedule
        out: split y by 4 into yo yi; unroll yi; vectorize x; reorder yo k yi x";
    let options = Options { target: Target::X86V3, ..Options::default() };
    let listing = Model::from_text(text).unwrap().inspect(&options, Stage::Code).unwrap();
    let hot = innermost_loops(&listing).concat();
    assert!(!hot.is_empty() && !hot.iter().any(|text| text.contains("rsp")), "{hot:#?}");
}

#[test]
fn a_loop_along_a_concatenation_tests_nothing() {
    let text = "input a: float32[n, 640]\ninput b: float32[n, 320]
        output out[y, x] = 2.0 * (if x < 640 then a[y, x] else b[y, x - 640]) for y < n, x < 960";
    let options = Options { target: Target::X86V3, ..Options::default() };
    let listing = Model::from_text(text).unwrap().inspect(&options, Stage::Code).unwrap();
    assert!(innermost_loops(&listing).len() == 2 && !listing.contains("vmask"), "{listing}");
}

#[test]
fn products_of_bytes_never_spill() {
    let listing = inspect("op:matmulinteger,m=120,k=384,n=384", Target::X86V3, Stage::Code);
    let is_product = |body: &Vec<&str>| body.iter().any(|text| text.starts_with("vpmaddwd"));
    let hot = innermost_loops(&listing).into_iter().filter(is_product).concat();
    assert!(!hot.is_empty() && !hot.iter().any(|text| text.contains("rsp")), "{hot:#?}");
}

/// The longest innermost loop of a kernel, for AVX-512. It must not spill.
fn hot_loop(text: &str) -> Vec<String> {
    let options = Options { target: Target::X86V4, ..Options::default() };
    let listing = Model::from_text(text).unwrap().inspect(&options, Stage::Code).unwrap();
    let hot = innermost_loops(&listing).into_iter().max_by_key(Vec::len).expect(&listing);
    assert!(!hot.iter().any(|text| text.contains("rsp")), "{hot:#?}");
    hot.into_iter().map(String::from).collect()
}

#[test]
fn narrow_integers_lookups_and_register_views_take_few_instructions() {
    let by_64 = "schedule\nout: split x by 64 into xo xi; vectorize xi";
    let map = |dtype: &str, value: &str| {
        format!(
            "input a: {dtype}[n]\ninput b: {dtype}[n]\ninput table: {dtype}[500]\noutput out[x] = {dtype}({value})\n{by_64}"
        )
    };
    let transpose = "input a: float32[n, 16, 16]
        tile[b, i, j] = a[b, i, j]
        output out[b, i, j] = tile[b, j, i]
        schedule
        out: unroll i; vectorize j
        tile: compute at out b; store in registers; unroll i; vectorize j";
    let cases: [(String, &[(&str, usize)]); 7] = [
        (map("uint8", "min(a[x] + b[x], 255)"), &[("vpaddusb", 1), ("vpmin", 0)]),
        (map("uint8", "(a[x] + b[x] + 1) / 2"), &[("vpavgb", 1)]),
        (map("uint8", "(a[x] + 2 * b[x]) / 3"), &[("vpmulhuw", 2), ("vpmov", 0)]),
        (map("uint16", "(a[x] + 2 * b[x]) / 3"), &[("vpmulhuw", 6), ("vpmov", 0)]),
        (map("int32", "table[clamp(a[x], 0, 15)]"), &[("vpermps", 4), ("vgather", 0), ("j", 1)]),
        (map("int32", "table[clamp(a[x], 0, 499)]"), &[("vgatherdps", 4), ("j", 1)]),
        (transpose.into(), &[("vshuf", 64), ("vperm", 0)]),
    ];
    for (text, expected) in cases {
        let hot = hot_loop(&text);
        for &(name, count) in expected {
            assert_eq!(
                hot.iter().filter(|text| text.starts_with(name)).count(),
                count,
                "{name} in {text}\n{hot:#?}"
            );
        }
    }
}
