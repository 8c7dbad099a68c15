//! Checks the operator table, and that the end of `docs/operators.md` agrees with it.

use super::sequence::MAX_PARTS;
use super::{FAMILIES, NEWEST_OPSET, Operator};
use crate::builder::SHORT;
use crate::scope::{MAX_DEPTH, MAX_NODES};
use crate::sizes::MAX_RANK;
use itertools::Itertools;
use tensor_ir::plan::MAX_ELEMENTS;

fn rows() -> impl Iterator<Item = &'static Operator> {
    FAMILIES.iter().copied().flatten().sorted_by_key(|row| (row.domain, row.name, row.since))
}

fn limits() -> String {
    let limits = [
        ("Newest opset of the standard domain", NEWEST_OPSET),
        ("Rank of a tensor", MAX_RANK as i64),
        ("Elements of a tensor", MAX_ELEMENTS),
        ("Nesting of subgraphs and functions", MAX_DEPTH as i64),
        ("Nodes, once functions are inlined and loops unrolled", MAX_NODES as i64),
        ("Parts of a `SplitToSequence`", MAX_PARTS),
        ("Elements of an input whose value is compiled in, or of a list of sizes", SHORT),
    ];
    let rows = limits.map(|(what, most)| format!("| {what} | {most} |\n")).concat();
    format!("## Limits\n\n| what | at most |\n| --- | --- |\n{rows}")
}

fn domains() -> String {
    let mut text = String::new();
    for (domain, rows) in &rows().unique_by(|row| (row.domain, row.name)).chunk_by(|row| row.domain)
    {
        text += &format!("\n## Domain `{domain}`\n\n| operator | from opset |\n| --- | --- |\n");
        text.extend(rows.map(|row| format!("| `{}` | {} |\n", row.name, row.since)));
    }
    text
}

#[test]
fn no_row_hides_another() {
    let twice = rows().map(|row| (row.domain, row.name, row.since)).duplicates().collect_vec();
    assert_eq!(twice, []);
}

#[test]
fn the_documentation_is_current() {
    let page = expect_test::expect_file!["../../../docs/operators.md"];
    let text = page.data();
    let (prose, _) = text.split_once("## Limits").unwrap();
    page.assert_eq(&format!("{prose}{}{}", limits(), domains()));
}
