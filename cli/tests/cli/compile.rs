//! `tilewright compile`: the files that it writes, and what it refuses.

use crate::shell::Shell;
use itertools::Itertools;
use std::fs;

const PRODUCT: &str = "op:matmul,m=5,k=19,n=23";

fn files(shell: &Shell) -> Vec<String> {
    let entries = fs::read_dir(shell.path(".")).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).sorted().collect()
}

#[test]
fn the_output_names_the_files_and_the_symbols() {
    let shell = Shell::new();
    shell.exits(0, &format!("compile {PRODUCT} -o 2-net.c --weights-file"));
    shell.exits(0, &format!("compile {PRODUCT} -o b.c --name product"));
    assert_eq!(files(&shell), ["2-net.c", "2-net.h", "2-net.weights", "b.c", "b.h"]);
    let header = |name| fs::read_to_string(shell.path(name)).unwrap();
    assert!(header("2-net.h").contains(" model_2_net_run("));
    assert!(header("b.h").contains(" product_run("));
}

#[test]
fn only_an_object_is_tied_to_a_calling_convention() {
    let shell = Shell::new();
    shell.exits(0, &format!("compile {PRODUCT} -o a.o --target x86-64-v3"));
    shell.exits(0, &format!("compile {PRODUCT} -o b.c"));
    let refuses_windows = |name| fs::read_to_string(shell.path(name)).unwrap().contains("_WIN32");
    assert!(refuses_windows("a.h") && !refuses_windows("b.h"));
    if cfg!(any(windows, target_vendor = "apple")) {
        shell.says(1, &format!("compile {PRODUCT} -o c.o"), &["objects are ELF"]);
    }
}

#[test]
fn a_refusal_says_why_and_leaves_no_file() {
    let shell = Shell::new();
    shell.says(1, "compile op:topk,m=4,n=9,k=2 -o a.c", &["TopK has no ahead-of-time form"]);
    let refusals = [
        (2, "-o a.so", "FILE.o or FILE.c"),
        (1, "-o missing/a.c", "its folder does not exist"),
        (1, "-o a.c --name x();", "must be an ASCII letter"),
        (1, "-o a.c --target aarch64", "cannot be for target aarch64"),
        (1, "-o a.o --target interpreter", "has no object files"),
        (1, "-o a.c --direct --precision i16", "cannot be direct"),
    ];
    for (status, options, phrase) in refusals {
        shell.says(status, &format!("compile {PRODUCT} {options}"), &[phrase]);
    }
    assert!(files(&shell).is_empty());
}
