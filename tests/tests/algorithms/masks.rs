//! Attention that skips hidden keys. It must give what it would have given without skipping.

use crate::*;
use itertools::{Itertools, iproduct};
use tilewright_tests::{fixtures::*, native_targets};

const DEPTH: usize = 8;
const LOWEST: f64 = f32::MIN as f64;

/// Two items of two heads, with the mask added to the scores or, if it `selects`, put in their place.
fn attention([queries, keys]: [&str; 2], mask_rows: &str, selects: bool) -> Model {
    let heads = |name, rows| floats(name, &["2", "2", rows, "8"]);
    let mask = floats("mask", &["2", "1", mask_rows, keys]);
    let mut nodes = vec![
        with_ints(node("Transpose", &["k"], "columns"), "perm", &[0, 1, 3, 2]),
        node("MatMul", &["q", "columns"], "products"),
        node("Div", &["products", "two"], "scaled"),
    ];
    nodes.extend(match selects {
        true => vec![
            node("Less", &["mask", "floor"], "hidden"),
            node("Where", &["hidden", "mask", "scaled"], "scores"),
        ],
        false => vec![node("Add", &["scaled", "mask"], "scores")],
    });
    nodes.extend([node("Softmax", &["scores"], "shares"), node("MatMul", &["shares", "v"], "y")]);
    let numbers =
        [("two", 2.0), ("floor", -1e3)].map(|(name, x)| (name, rounded(&[], [x].into_iter())));
    model(&[heads("q", queries), heads("k", keys), heads("v", keys), mask], &numbers, &nodes)
}

/// The queries, keys, values and mask. `bias` takes the item, the query and the key.
fn inputs(
    [queries, keys]: [usize; 2],
    mask_rows: usize,
    bias: impl Fn(usize, usize, usize) -> f64,
) -> [Tensor; 4] {
    let rng = &mut StdRng::seed_from_u64(0);
    let [q, k, v] = [queries, keys, keys].map(|rows| random(rng, DType::F32, &[2, 2, rows, DEPTH]));
    let biases = iproduct!(0..2, 0..mask_rows, 0..keys).map(|(item, i, j)| bias(item, i, j));
    [q, k, v, rounded(&[2, 1, mask_rows, keys], biases)]
}

fn named(inputs: &[Tensor; 4]) -> Vec<(&'static str, tilewright::View<'_>)> {
    ["q", "k", "v", "mask"].into_iter().zip(inputs.iter().map(Tensor::view)).collect()
}

fn hide(is_hidden: bool, bias: f64) -> f64 {
    if is_hidden { bias } else { 0.0 }
}

/// Holds each native target to the interpreter, which skips nothing, and tells which cases skip.
fn check(model: &Model, cases: &[[Tensor; 4]]) -> Vec<bool> {
    let run = |compiled: &Compiled, case| compiled.run(&named(case)).unwrap().remove(0);
    let oracle = compile(model, Target::Interpreter);
    let wanted = cases.iter().map(|case| run(&oracle, case)).collect_vec();
    for target in native_targets() {
        assert!(listing(model, target, Stage::Schedule).contains("shorten"), "{target}");
        let compiled = compile(model, target);
        for (number, (case, want)) in cases.iter().zip(&wanted).enumerate() {
            assert_close(&run(&compiled, case), want, &format!("case {number} on {target}"));
        }
    }
    // The attention kernel's last size says whether it skips.
    let compiled = compile(model, Target::Host);
    let skips =
        |case| compiled.profile(&named(case)).unwrap().pop().unwrap().sizes.pop() == Some(1);
    cases.iter().map(skips).collect()
}

#[test]
fn any_mask_gives_the_full_result() {
    for selects in [false, true] {
        let model = attention(["queries", "keys"], "queries", selects);
        let causal = |sizes @ [queries, keys]: [usize; 2], bias| {
            inputs(sizes, queries, |_, i, j| hide(j + queries > i + keys, bias))
        };
        let square = |bias: fn(usize, usize, usize) -> f64| inputs([100; 2], 100, bias);
        let cases = [
            causal([131; 2], LOWEST),
            causal([100, 117], f64::NEG_INFINITY),
            causal([96; 2], -1e9),
            // The first rows of one item are hidden altogether, and so attend to every key.
            square(|item, i, j| hide(j > i || j < 5 * item, LOWEST)),
            square(|_, i, j| hide(j > i || i == 50, f64::NEG_INFINITY)),
            square(|_, i, j| if (i, j) == (3, 99) { f64::NAN } else { hide(j > i, LOWEST) }),
            square(|_, i, j| hide(j > i && (i, j) != (13, 80), LOWEST)),
            square(|_, i, j| hide(j > i, -8.0)),
            causal([1, 200], LOWEST),
            causal([0, 200], LOWEST),
            causal([40; 2], LOWEST),
        ];
        assert_eq!(check(&model, &cases[..8]), [[true; 7].as_slice(), &[false]].concat());
        let (oracle, compiled) =
            (compile(&model, Target::Interpreter), compile(&model, Target::Host));
        for case in &cases[8..] {
            let [want, got] =
                [&oracle, &compiled].map(|it| it.run(&named(case)).unwrap().remove(0));
            assert_close(&got, &want, "few queries or keys");
        }
    }
}

#[test]
fn the_attention_operator_skips_what_is_causally_hidden() {
    let heads = |name| floats(name, &["2", "2", "tokens", "8"]);
    let causal = with_int(node("Attention", &["q", "k", "v", "mask"], "y"), "is_causal", 1);
    let declared = [heads("q"), heads("k"), heads("v"), floats("mask", &["2", "1", "1", "tokens"])];
    let case = inputs([100; 2], 1, |item, _, j| hide(j < 9 * item, f64::NEG_INFINITY));
    assert_eq!(check(&model(&declared, &[], &[causal]), &[case]), [true]);
}

/// Each mask starts at the row that a count from data gives, and the two counts have the same name.
#[test]
fn masks_that_only_print_alike_have_tables_of_their_own() {
    let mut nodes = vec![with_ints(node("Transpose", &["k"], "columns"), "perm", &[0, 1, 3, 2])];
    for (layer, counted) in [("a", "few"), ("b", "many")] {
        let name = |part| format!("{part} of {layer}");
        let [found, shape, start, end, mask, products, scores, shares] =
            ["found", "shape", "start", "end", "mask", "products", "scores", "shares"].map(name);
        nodes.extend([
            node("NonZero", &[counted], &found),
            node("Shape", &[&found], &shape),
            node("Gather", &[&shape, "one"], &start),
            node("Add", &[&start, "rows"], &end),
            node("Slice", &["mask", &start, &end, "two"], &mask),
            node("MatMul", &["q", "columns"], &products),
            node("Add", &[&products, &mask], &scores),
            node("Softmax", &[&scores], &shares),
            node("MatMul", &[&shares, "v"], layer),
        ]);
    }
    nodes.push(with_int(node("Concat", &["a", "b"], "y"), "axis", 0));
    let heads = |name, rows| floats(name, &["2", "2", rows, "8"]);
    let mask = floats("mask", &["2", "1", "100", "100"]);
    let counted = ["few", "many"].map(|name| floats(name, &["50"]));
    let declared =
        [&[heads("q", "40"), heads("k", "100"), heads("v", "100"), mask], &counted[..]].concat();
    let numbers = [("one", 1), ("two", 2), ("rows", 40)].map(|(name, n)| (name, integers(&[n])));
    let model = model(&declared, &numbers, &nodes);

    let case = inputs([40, 100], 100, |_, i, j| hide(j > i, LOWEST));
    let counts = [1, 50].map(|count| filled(&[50], |n| usize::from(n < count)));
    let feed = [named(&case), vec![("few", counts[0].view()), ("many", counts[1].view())]].concat();
    let [got, want] = [Target::Host, Target::Interpreter]
        .map(|it| compile(&model, it).run(&feed).unwrap().remove(0));
    assert_close(&got, &want, "two masks");
    let plan = listing(&model, Target::Host, Stage::Fused);
    assert_eq!(plan.matches("read [").count(), 2, "{plan}");
}

#[test]
fn hidden_keys_count_if_they_are_huge_or_not_finite() {
    let padded = || inputs([33, 100], 1, |item, _, j| hide(j >= 20 + 30 * item, -1e9));
    let spoiled = |(operand, spoiler): (usize, f64)| {
        let mut case = padded();
        let (shape, mut elements) = (case[operand].shape().to_vec(), values(&case[operand]));
        *elements.last_mut().unwrap() = spoiler;
        case[operand] = rounded(&shape, elements.into_iter());
        case
    };
    let spoilers = [(0, 1e12), (1, 1e12), (1, f64::NAN), (2, f64::NAN), (2, f64::INFINITY)];
    let cases = spoilers.into_iter().map(spoiled).chain([padded()]).collect_vec();
    assert_eq!(check(&attention(["33", "100"], "1", false), &cases), [true; 6]);
}
