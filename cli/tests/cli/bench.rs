//! `tilewright bench`. These tests check its reports, never the speeds in them.

use crate::fixtures::{model, test_folder};
use crate::shell::Shell;
use prost::Message;
use serde_json::Value;

const BRIEFLY: &str = "--seconds 0 --venv absent";

#[test]
fn each_data_set_is_checked_before_it_is_timed() {
    let shell = Shell::new();
    test_folder(&shell, "case", 16.0);
    let json: Value =
        serde_json::from_str(&shell.exits(1, &format!("bench case {BRIEFLY} --json"))).unwrap();
    let [right, wrong] = [0, 1].map(|workload| &json["workloads"][workload]["runtimes"][0]);
    assert_eq!(json["workloads"][1]["workload"], "case/test_data_set_1");
    assert_eq!(right["error"]["l2"], 0.0);
    assert!(right["timing"]["runs"].as_u64().unwrap() >= 3);
    assert!(wrong["timing"].is_null());
    assert!(wrong["notes"][0].as_str().unwrap().contains("is 15.0, expected 16.0"));
}

#[test]
fn a_named_size_can_vary_from_run_to_run() {
    let shell = Shell::new();
    let model = model(tilewright::DType::F32, &["n"], &["x"], &[&["Relu", "x", "y"]]);
    shell.write("m.onnx", model.encode_to_vec());
    shell.says(0, &format!("bench m.onnx {BRIEFLY} --vary n=0..9"), &["m.onnx with n=0..9"]);
    shell.says(
        1,
        &format!("bench m.onnx {BRIEFLY} --dim n=1 --vary m=1..9"),
        &["no size called `m`"],
    );
    shell.says(2, "bench m.onnx --vary n=9..1", &["expected NAME=LOW..HIGH"]);
}

#[test]
fn a_model_that_cannot_be_opened_does_not_stop_the_others() {
    let bench = format!("bench absent.onnx op:relu,m=2,n=3 {BRIEFLY}");
    Shell::new().says(1, &bench, &["error: absent.onnx", "op:relu,m=2,n=3 (first input: [2, 3]"]);
}

#[cfg(feature = "peers")]
#[test]
fn tract_is_built_in_and_absent_peers_say_how_to_get_them() {
    let shell = Shell::new();
    let bench = format!("bench op:matmul,m=3,k=5,n=7 op:conv,c=2,h=5,w=5,m=3 {BRIEFLY}");
    let phrases =
        ["pip install onnxruntime", "pip install --no-deps openvino", "geometric mean", "2 of 2"];
    shell.says(0, &bench, &phrases);
}

#[cfg(feature = "peers")]
#[test]
fn a_peer_that_cannot_load_the_model_is_a_row() {
    let shell = Shell::new();
    let model = model(tilewright::DType::BF16, &[], &["x"], &[&["Identity", "x", "y"]]);
    shell.write("m.onnx", model.encode_to_vec());
    shell.says(0, &format!("bench m.onnx {BRIEFLY} --against tract"), &["cannot run the model"]);
}
