//! What is refused, and in which words.

use super::*;

fn refusal(text: &str) -> String {
    let compiled = Model::from_text(text).and_then(|model| model.compile(&Options::default()));
    compiled.err().unwrap_or_else(|| panic!("this is accepted:\n{text}")).to_string()
}

#[test]
fn an_error_shows_its_line() {
    let shown = "\
`imgae` is not defined
  |
2 | output o[x] = imgae[x] + 1
  |               ^^^^^";
    assert_eq!(refusal("input image: uint8[n]\noutput o[x] = imgae[x] + 1"), shown);
}

/// Each text follows two lines that declare `a` and `m`. The last line but for `end` is at fault.
const CASES: &[(&str, &str)] = &[
    ("output o[x] = a[x] +", "expected a value, but the line ends"),
    (
        "output o: float32[1]\nblock b < 1\nmatrix t: float32[3, 4]\no[b] = sum(k < 3: sum(t.row(k)))\nend",
        "use a `for` statement",
    ),
    (
        "input c: int32[2, 2, 2]\nblock b < 1\nvector v: int32[4]\nv[0] = c\nend",
        "does not fit the shape",
    ),
    ("output o[x] = a[x] $ 1", "'$' has no meaning"),
    ("output o[x] = 0 < a[x] < 1", "join two comparisons with `and`"),
    ("output o[x] = a[x] * 1.2.3", "expected a name"),
    ("output o = 99999999999i32", "too large for its type"),
    ("input b: float[3]", "expected a type"),
    ("for j in 0..2", "this has no `end`"),
    ("input a: int32", "`a` is already defined"),
    ("output o[x] = a(x)", "its indices go in square brackets"),
    ("output o[x] = m[x]", "float32[n, 4] takes 2 indices, not 1"),
    ("output o[x] = a + 1", "give it indices"),
    ("output o[x] = a[m[x, 0]]", "an index must be an integer"),
    ("output o[x] = m[x, 0] & 1", "`&` does not work on float32"),
    ("output o[x] = if a[x] then 1 else 2", "expected a condition"),
    ("output o[x] = min(a[x])", "`min` takes 2 arguments, but is given 1"),
    ("output o[x] = x", "no read says how far `x` goes; write `x < SIZE`"),
    ("output o[x] = a[x - 1]", "`o` reads a[x - 1], before its start"),
    ("output o[x] = m[x, 4]", "`o` reads m[x, 4], past its end"),
    ("output o[x] = a[x / 0]", "divided only by a positive number"),
    ("output o[x] = sum(k < x: a[k])", "may depend on sizes, but not on axes"),
    ("output o = sum(k: a[k]) + max(k: a[k])", "only one reduction"),
    ("output o[x] = if x > 0 then sum(k: a[k]) else 0 for x < 2", "cannot stand under `if`"),
    ("output o[x] = m[x, k] for k", "to add over it, use `sum(k: …)`"),
    ("f[x] = x\noutput o[x] = f[a[x]]", "nothing bounds the axis `x`"),
    ("counts[a[x]] += 1", "`counts` is not defined yet"),
    ("a[x] = 1", "`a` is an input"),
    ("internal f: int32[n]\noutput o[x] = f[x]", "`f` is read before anything is stored"),
    ("output o: int32[n]", "nothing is stored in `o`"),
    ("output o: int32[n] order [1]", "`order` must list each"),
    ("output o[x] = a[x]\no[x] = 0 if a[x] > 0", "can compare only indices"),
    ("vector v: int32[4]", "lives inside a `block`"),
    ("block b < n\nvector v: int32[n]\nend", "expected a constant integer"),
    ("block b < n\nvector v: int32[300]\nend", "each from 1 to 256"),
    ("block b < n\nvector v: float32[3] = m.row(b)\nend", "float32[4] does not fit the shape [3]"),
    ("block b < n\nlet v = m.row(b) + lanes(5)\nend", "float32[4] and int32[5] differ"),
    ("block b < n\nlet v = lanes(8).select(4, 2, 2)\nend", "may lie outside int32[8]"),
    ("block b < n\nlet v = lanes(3).format(int64)\nend", "has 12 bytes"),
    ("block b < n\nvector v: int32[4]\nv.replicate(2) = 1\nend", "can be assigned to"),
    ("output o: int32[n]\nblock b < n\no.block(b, 2) = 1\nend", "may write one element of `o`"),
    ("output o[x] = a[x]\nblock b < n\no[b] += 1\nend", "cannot read `o`, which it writes"),
    ("output o[x] = a[x]\nschedule\no: vectorise x", "vectorise"),
    ("output o[x] = a[x]\nschedule\no: parallel x\no: unroll y", "no loop y"),
    ("output o[x] = a[x]\nschedule\nwhen n = 1\no: unroll x\nwhen k = 2", "no such size"),
];

#[test]
fn each_fault_is_explained_at_its_line() {
    for (text, reason) in CASES {
        let message = refusal(&format!("input a: int32[n]\ninput m: float32[n, 4]\n{text}"));
        let line = 2 + text.trim_end_matches("\nend").lines().count();
        let is_placed = message.contains(&format!("\n{line} | "));
        assert!(message.contains(reason) && is_placed, "{text}\ngives\n{message}");
    }
}

#[test]
fn what_is_over_a_limit_is_refused() {
    let doubling = (0..60).map(|n| format!("fn f{}(x) = f{n}(x) + f{n}(x + 1)\n", n + 1)).join("");
    let power = " * x".repeat(9);
    let guards = "for j in 0..40\nlet t{j + 1} = if x > j then t{j} else t{j} + 1\nend";
    let cases = [
        (format!("output o = {}1", "(".repeat(100_000)), "nests more than 200 deep"),
        (format!("output o = {}1", "-".repeat(100_000)), "nests more than 200 deep"),
        (format!("output o = 1{}", " + 1".repeat(100_000)), "nests more than 200 deep"),
        ("for j in 0..1\n".repeat(100_000), "nests more than 200 deep"),
        ("fn f(x) = f(x)\noutput o = f(1)".into(), "nests more than 200 deep"),
        ("input t0: int32\nfor j in 0..999\nlet t{j + 1} = t{j} * 3\nend".into(), "200 deep"),
        (format!("fn f0(x) = x\n{doubling}output o = f60(1)"), "expands to over"),
        (format!("output o[x] = x{} for x < 2", " * x".repeat(16)), "degree of over 16"),
        (
            format!("sizes a, b, c\nf[x] = x{power}\noutput o[y] = f[y + a + b + c] for y < 4"),
            "1024 terms",
        ),
        ("for j in 0..9000000000000\nend".into(), "expands to over"),
        ("for j in 0..999\noutput o{j} = 1\nend".into(), "512 stages at most"),
        (format!("sizes x\ninput t0: int32\n{guards}\noutput o = t40"), "too many operations"),
        (
            "sizes a, b, t0\nfor j in 0..99\nlet t{j + 1} = t{j} * (a + b)\nend".into(),
            "128 variables",
        ),
        ("output o[x] = x * 4611686018427387904 * 4 for x < 2".into(), "overflows"),
        ("input a: int32[9]\noutput o[x] = a[min(x << 60, 8)] for x < 99".into(), "too large"),
        (" ".repeat(9 << 20), "8 MiB at most"),
        ("# soon\nversion 2\n@".into(), "in version 2 of the kernel language"),
        ("input a: int32".into(), "has no output"),
    ];
    for (text, reason) in cases {
        let message = refusal(&text);
        assert!(
            message.contains(reason) && message.len() < 2000,
            "{text:.80}\ngives\n{message:.400}"
        );
    }
}
