//! `hf:` models, from a stand-in for the hub on a loopback port.

use crate::fixtures::{model, vector};
use crate::shell::Shell;
use frontend::proto::{DataLocation, StringStringEntryProto, TensorProto};
use prost::Message;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;
use tilewright::DType;

const COMMIT: &str = "0123abcd";
const RUN: &str = "run hf:owner/repo/onnx/model.onnx";

/// A model whose result is twice a scalar that is stored at `location`.
fn model_with_data_at(location: &str) -> Vec<u8> {
    let mut model = model(DType::F32, &[], &[], &[&["Add", "w", "w", "y"]]);
    model.graph.as_mut().unwrap().initializer.push(TensorProto {
        name: "w".into(),
        data_type: frontend::element_code(DType::F32),
        data_location: DataLocation::External.into(),
        external_data: vec![StringStringEntryProto {
            key: "location".into(),
            value: location.into(),
        }],
        ..Default::default()
    });
    model.encode_to_vec()
}

/// Serves `model` and four bytes of weights to whoever has the token, of which it sends `sent`.
fn hub(model: Vec<u8>, sent: usize) -> Shell {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut shell = Shell::new();
    shell.variables = vec![
        ("HF_ENDPOINT", format!("http://{}", listener.local_addr().unwrap())),
        ("HF_HOME", "home".into()),
        ("HF_TOKEN", "secret".into()),
    ];
    let weights = vector(&[21f32]);
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let file = request[0].split(' ').nth(1).unwrap().replace(COMMIT, "main");
            let (status, length, body) = match &*file {
                _ if !request.iter().any(|line| line.ends_with("Bearer secret")) => {
                    (401, 0, &[][..])
                }
                "/owner/repo/resolve/main/onnx/model.onnx" => (200, model.len(), &model[..]),
                "/owner/repo/resolve/main/onnx/my%20weights" => (200, 4, &weights.bytes()[..sent]),
                _ => (404, 0, &[][..]),
            };
            let head = format!(
                "HTTP/1.1 {status} -\r\ncontent-length: {length}\r\nx-repo-commit: {COMMIT}\r\n\r\n"
            );
            let body = if request[0].starts_with("HEAD") { &[] } else { body };
            stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        }
    });
    shell
}

#[test]
fn a_model_comes_with_its_weights_and_stays_cached() {
    let mut shell = hub(model_with_data_at("my weights"), 4);
    shell.says(0, RUN, &["42"]);
    shell.says(1, "run hf:owner/repo/other.onnx", &["other.onnx", "owner/repo", "404"]);
    shell.variables.push(("HF_HUB_OFFLINE", "1".into()));
    shell.says(0, RUN, &["42"]);
    shell.says(1, "run hf:owner/repo/other.onnx", &["HF_HUB_OFFLINE"]);
}

#[test]
fn a_broken_download_is_not_kept() {
    let shell = hub(model_with_data_at("my weights"), 2);
    shell.says(1, RUN, &["cannot download", "my weights"]);
    let folder = shell.path(&format!("home/hub/models--owner--repo/snapshots/{COMMIT}/onnx"));
    assert_eq!(std::fs::read_dir(folder).unwrap().count(), 1);
}

#[test]
fn weights_outside_the_models_folder_are_not_fetched() {
    hub(model_with_data_at("../../weights"), 4).says(1, RUN, &["leaves the model's folder"]);
}
