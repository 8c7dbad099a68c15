//! What goes wrong gives a message that names the cause: status 1 for a failure, 2 for wrong usage.

use crate::fixtures::{arithmetic, float_npy, model, npy, vector};
use crate::shell::Shell;
use prost::Message;
use std::path::Path;
use std::{fs, io};
use tilewright::DType;

const UNPARSED: &str = "not a complete ONNX model";

#[test]
fn each_refused_file_is_named_with_its_fault() {
    let refused: [(&str, &[&str]); 14] = [
        ("empty.onnx", &["empty", "0 bytes"]),
        ("truncated_download.onnx", &[UNPARSED, "379"]),
        ("git_lfs_pointer.onnx", &[UNPARSED, "version https://git-lfs"]),
        ("html_error_page.onnx", &[UNPARSED, "<html"]),
        ("zip_archive.onnx", &[UNPARSED, "PK"]),
        ("safetensors_weights.onnx", &[UNPARSED, "{"]),
        ("external_data_missing.onnx", &["not_downloaded.onnx.data", "fc.weight"]),
        (
            "external_data_too_short.onnx",
            &["external_data_too_short.bin", "200", "fc.weight", "512"],
        ),
        (
            "nested/external_data_outside_folder.onnx",
            &["../weights_one_level_up.bin", "fc.weight", "leaves"],
        ),
        ("unknown_op_and_domain.onnx", &["Swizzle_0", "FancyPool_1", "com.example"]),
        ("graph_with_cycle.onnx", &["Relu_1", "on a cycle"]),
        ("undefined_input_name.onnx", &["Add_0", "bais"]),
        ("initializer_size_mismatch.onnx", &["fc.weight", "[16, 8]", "512", "256"]),
        ("constantofshape_absurd_size.onnx", &["ConstantOfShape_0", "[100000, 100000, 100000]"]),
    ];
    let shell = Shell::new();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/cases/refused");
    for file in refused
        .iter()
        .map(|(file, _)| *file)
        .chain(["external_data_too_short.bin", "weights_one_level_up.bin"])
    {
        shell.write(file, fs::read(folder.join(file)).unwrap());
    }
    for (file, phrases) in refused {
        shell.says(1, &format!("run {file} -o out.npz"), &[&[file], phrases].concat());
        assert!(!shell.path("out.npz").exists());
    }
}

#[test]
fn a_wrong_input_is_named_with_what_was_expected() {
    let shell = Shell::new();
    shell.write("m.onnx", arithmetic());
    shell.write("two.npy", float_npy(&[1., 2.]));
    shell.write("three.npy", float_npy(&[1., 2., 3.]));
    shell.write("double.npy", npy("<f8", "False", "(2,)", &[0; 16]));
    shell.write("matrix.npy", npy("<f4", "False", "(1, 2)", &[0; 8]));
    shell.write("short.npy", npy("<f4", "False", "(2,)", &[0; 5]));
    shell.write("text.npy", npy("<U1", "False", "(2,)", &[0; 8]));
    shell.write("table.npy", "1,2\n3,4\n5,6\n7,8\n");
    let cases: [(&str, &[&str]); 11] = [
        ("y=double.npy", &["\"y\"", "float32", "float64"]),
        ("y=matrix.npy", &["\"y\"", "[1, 2]"]),
        ("y=three.npy", &["\"y\"", "2", "[3]"]),
        ("y=short.npy", &["short.npy", "8 bytes", "5"]),
        ("y=text.npy", &["text.npy", "<U1"]),
        ("y=table.npy", &["table.npy", "not a NumPy array"]),
        ("y=absent.npy", &["absent.npy"]),
        ("z=two.npy", &["no input \"z\"", "\"y\""]),
        ("x=two.npy", &["\"x\"", "twice"]),
        ("two.npy", &["NAME=FILE.npy"]),
        ("--threads=1", &["\"y\"", "missing"]),
    ];
    for (second, phrases) in cases {
        shell.says(1, &format!("run m.onnx -i x=two.npy {second}"), phrases);
    }
}

#[test]
fn a_token_outside_the_vocabulary_is_refused() {
    let shell = Shell::new();
    let tokens = |values: [i64; 2]| npy("<i8", "False", "(1, 2)", vector(&values).bytes());
    shell.write("ids.npy", tokens([101, 31000]));
    shell.write("ones.npy", tokens([1, 1]));
    let inputs = "input_ids=ids.npy attention_mask=ones.npy token_type_ids=ones.npy";
    shell.says(1, &format!("run bert -i {inputs} -o out"), &["31000", "30522"]);
    assert!(!shell.path("out").exists());
}

#[test]
fn what_is_missing_is_named() {
    let shell = Shell::new();
    shell.write("m.onnx", arithmetic());
    shell.says(1, "run m.onnx", &["--dim n=N"]);
    shell.says(1, "run m.onnx --dim batch=1", &["batch", "\"n\""]);
    shell.says(1, "run m.onnx --dim n=99999999999", &["99999999999"]);
    shell.says(1, "run m.onnx --dim n=1 --output nothing", &["nothing"]);
    shell.says(1, "run m.onnx --dim n=1 -o nowhere/out.npz", &["nowhere/out.npz"]);
    shell.says(1, "run resnet81", &["resnet81", "resnet18"]);
    shell.says(1, "test .", &["no model.onnx"]);
}

#[test]
fn wrong_usage_has_its_own_status() {
    let shell = Shell::new();
    shell.says(2, "run", &["MODEL"]);
    shell.says(2, "run bert --threads 0", &["--threads"]);
    shell.says(2, "run bert --dim batch", &["NAME=N"]);
    shell.says(2, "run bert --target z80", &["x86-64-v3"]);
    shell.says(2, "run op:", &["op:matmul,m=", "op:conv,"]);
    shell.says(2, "run hf:owner/repo", &["hf:OWNER/REPO/PATH"]);
    shell.says(2, "bench bert --against nobody", &["openvino"]);
    shell.says(2, "bench bert --seconds=-1", &["seconds"]);
}

#[test]
fn a_name_cannot_drive_the_terminal() {
    let shell = Shell::new();
    let nodes: [&[_]; 1] = [&["Add", "x", "x", "y\x1b[2J\nz"]];
    shell.write("m.onnx", model(DType::F32, &[], &["x"], &nodes).encode_to_vec());
    for command in ["run", "inspect", "profile"] {
        let text = shell.exits(0, &format!("{command} m.onnx"));
        assert!(text.contains("[2J") && !text.contains('\x1b'), "{text:?}");
    }
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let shell = Shell::new();
    let output = shell.command("inspect op:add").stdout(writer).output().unwrap();
    assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
}
