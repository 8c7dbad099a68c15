//! What becomes of an output's place when writing fails, and when it is no plain file.

use crate::shell::Shell;
use std::os::unix::fs::{FileTypeExt, symlink};
use std::process::Command;
use std::{fs, thread};

/// Its result and its weights are larger than 16 blocks of either usual size, and its header is smaller.
const PRODUCT: &str = "op:matmul,m=64,k=128,n=128";

/// A command, the blocks that it may write to one file, and its files.
const WRITERS: [(&str, u32, &[&str]); 7] = [
    ("run -o a.npy", 16, &["a.npy"]),
    ("run -o a.npz", 16, &["a.npz"]),
    ("run -o .", 16, &["output_0.pb"]),
    ("compile -o a.c", 16, &["a.c", "a.h"]),
    ("compile --weights-file -o a.c", 16, &["a.c", "a.h", "a.weights"]),
    ("profile --runs 1 --trace a.json", 0, &["a.json"]),
    ("profile --runs 1 --html a.html", 0, &["a.html"]),
];

#[test]
fn a_write_that_is_cut_short_leaves_the_old_files() {
    // At the limit a process is killed, unless it ignores the signal: then it is as if the disk were full.
    for (trap, status) in [("", None), ("trap '' XFSZ;", Some(1))] {
        for (arguments, blocks, files) in WRITERS {
            let shell = Shell::new();
            files.iter().for_each(|name| shell.write(name, "old"));
            let script =
                format!("{trap} ulimit -c 0; ulimit -f {blocks}; exec \"$0\" {arguments} $1");
            let mut command = Command::new("sh");
            command.args(["-c", &script, env!("CARGO_BIN_EXE_tilewright"), PRODUCT]);
            let output = command.current_dir(shell.path(".")).output().unwrap();
            assert_eq!(output.status.code(), status, "{script}: {output:?}");
            for name in files {
                assert_eq!(fs::read(shell.path(name)).unwrap(), b"old", "{script}: {name}");
            }
            if status.is_some() {
                assert!(
                    String::from_utf8_lossy(&output.stderr).contains("too large"),
                    "{output:?}"
                );
                assert_eq!(fs::read_dir(shell.path(".")).unwrap().count(), files.len(), "{script}");
            }
        }
    }
}

#[test]
fn a_folder_in_the_way_of_one_file_leaves_the_others() {
    let shell = Shell::new();
    shell.write("a.h", "old");
    fs::create_dir(shell.path("a.c")).unwrap();
    shell.says(1, &format!("compile {PRODUCT} -o a.c"), &["a.c: Is a directory"]);
    assert_eq!(fs::read(shell.path("a.h")).unwrap(), b"old");
}

#[test]
fn links_and_pipes_are_written_through() {
    let shell = Shell::new();
    shell.write("elsewhere/a.npy", "old");
    symlink("elsewhere/a.npy", shell.path("link.npy")).unwrap();
    shell.exits(0, &format!("run {PRODUCT} -o link.npy"));
    assert!(shell.path("link.npy").is_symlink());

    let pipe = shell.path("pipe.npy");
    assert!(Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let reader = thread::spawn(|| fs::read(pipe).unwrap());
    shell.exits(0, &format!("run {PRODUCT} -o pipe.npy"));
    assert!(fs::metadata(shell.path("pipe.npy")).unwrap().file_type().is_fifo());
    assert!(reader.join().unwrap() == fs::read(shell.path("elsewhere/a.npy")).unwrap());
}
