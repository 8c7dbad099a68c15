//! `tilewright inspect` and `tilewright profile`.

use crate::shell::Shell;
use itertools::Itertools;
use tilewright::Stage;

const PRODUCT: &str = "op:matmul,m=5,k=19,n=23";

#[test]
fn each_stage_has_its_own_listing() {
    let shell = Shell::new();
    let listings =
        Stage::ALL.map(|stage| shell.exits(0, &format!("inspect {PRODUCT} --stage {stage}")));
    assert!(listings.iter().all_unique());
    assert!(listings.iter().all(|listing| listing.contains("matmul_0")), "{listings:#?}");
}

#[test]
fn grouping_by_kernel_keeps_every_launch() {
    let shell = Shell::new();
    let launches = |rows: &str| {
        let table = shell.exits(0, &format!("profile bert --dim sequence=3 --runs 1 --by {rows}"));
        let counts = table.lines().skip(1).map(|line| line.split_whitespace().nth(4).unwrap());
        let mut counts = counts.map(|count| count.parse::<usize>().unwrap()).collect_vec();
        assert_eq!(counts.pop(), Some(counts.iter().sum()), "the last row is the total\n{table}");
        counts
    };
    let (single, grouped) = (launches("launch"), launches("kernel"));
    assert!(grouped.len() < single.len());
    assert_eq!(single.len(), grouped.iter().sum::<usize>());
}
