//! A damaged ONNX file compiles or is refused, and never causes a panic.
//!
//! The files are random models, the regression cases, and the test folders in `TILEWRIGHT_CORPUS`.

use crate::generate::{Generator, MIXED};
use frontend::proto::{AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto};
use itertools::Itertools;
use models::TestFolder;
use prost::Message;
use rand::prelude::*;
use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::{env, fs};
use tilewright::{Model, Options};
use tilewright_tests::{catch, for_seeds};

const NUMBERS: [i64; 16] =
    [0, 0, 1, 1, 2, 3, 7, 17, -1, -2, -9, 1 << 31, 1 << 40, 1 << 62, i64::MAX, i64::MIN];
const FLOATS: [f32; 7] = [0.0, -1.0, 0.3, 1e30, 1e-40, f32::INFINITY, f32::NAN];

/// Larger files are mostly weights.
const MOST_BYTES: usize = 1 << 16;

fn corpus() -> Vec<ModelProto> {
    let regression = Path::new(env!("CARGO_MANIFEST_DIR")).join("cases/regression");
    let places =
        [regression].into_iter().chain(env::var_os("TILEWRIGHT_CORPUS").map(PathBuf::from));
    let folders = places.flat_map(|place| TestFolder::all_at(&place).unwrap());
    let random = (0..40).map(|seed| {
        let Generator { writer, values, .. } = Generator::model(seed, MIXED, 4_000);
        writer.encode(&values[values.len() - 1..])
    });
    let files = folders.map(|folder| fs::read(folder.model()).unwrap()).chain(random);
    let small = files.filter(|file| file.len() < MOST_BYTES);
    small.filter_map(|file| ModelProto::decode(&*file).ok()).collect()
}

struct Vandal<'a> {
    rng: StdRng,
    corpus: &'a [ModelProto],
}

impl Vandal<'_> {
    fn number(&mut self) -> i64 {
        *NUMBERS.choose(&mut self.rng).unwrap()
    }

    /// A node of any model.
    fn stranger(&mut self) -> Option<NodeProto> {
        self.corpus.choose(&mut self.rng)?.graph.as_ref()?.node.choose(&mut self.rng).cloned()
    }

    fn list<T>(&mut self, list: &mut Vec<T>, new: T) {
        let at = self.rng.random_range(0..=list.len());
        match self.rng.random_range(0..4) {
            0 if at < list.len() => drop(list.remove(at)),
            1.. if at < list.len() => list[at] = new,
            _ => list.insert(at, new),
        }
    }

    fn numbers(&mut self, list: &mut Vec<i64>) {
        let number = self.number();
        self.list(list, number);
    }

    fn graph(&mut self, graph: &mut GraphProto) -> Option<()> {
        let names = graph.node.iter().flat_map(|it| it.input.iter().chain(&it.output));
        let name = names.choose(&mut self.rng)?.clone();
        match self.rng.random_range(0..10) {
            0 | 1 => {
                let tensor = graph.initializer.choose_mut(&mut self.rng)?;
                self.tensor(tensor);
            }
            2 | 3 => {
                let port = graph.input.choose_mut(&mut self.rng)?;
                let declared = port.r#type.as_mut()?.tensor_type.as_mut()?;
                if self.rng.random_bool(0.3) {
                    declared.elem_type = self.rng.random_range(0..28);
                }
                let size = declared.shape.as_mut()?.dim.choose_mut(&mut self.rng)?;
                size.dim_value = self.rng.random_bool(0.7).then(|| self.number());
            }
            _ => {
                let node = graph.node.choose_mut(&mut self.rng)?;
                self.node(node, name)?;
            }
        }
        Some(())
    }

    fn node(&mut self, node: &mut NodeProto, name: String) -> Option<()> {
        match self.rng.random_range(0..8) {
            0 => self.list(&mut node.input, name),
            1 => self.list(&mut node.input, String::new()),
            2 => self.list(&mut node.output, name),
            3 => {
                let NodeProto { op_type, domain, attribute, .. } = self.stranger()?;
                (node.op_type, node.domain) = (op_type, domain);
                node.attribute.extend(attribute);
            }
            _ => {
                let attribute = node.attribute.choose_mut(&mut self.rng)?;
                self.attribute(attribute);
            }
        }
        Some(())
    }

    fn attribute(&mut self, attribute: &mut AttributeProto) {
        attribute.i = attribute.i.map(|_| self.number());
        attribute.f = attribute.f.and(FLOATS.choose(&mut self.rng).copied());
        self.numbers(&mut attribute.ints);
        attribute.t.iter_mut().for_each(|tensor| self.tensor(tensor));
        attribute.g.iter_mut().for_each(|graph| _ = self.graph(graph));
    }

    fn tensor(&mut self, tensor: &mut TensorProto) {
        let mut bytes = tensor.raw_data.to_vec();
        match self.rng.random_range(0..6) {
            0 => self.numbers(&mut tensor.dims),
            1 => tensor.data_type = self.rng.random_range(0..28),
            _ => {
                let number = self.number();
                let word = bytes.as_chunks_mut().0.choose_mut(&mut self.rng);
                word.into_iter().for_each(|word| *word = number.to_le_bytes());
                tensor.int64_data.choose_mut(&mut self.rng).into_iter().for_each(|it| *it = number);
            }
        }
        tensor.raw_data = bytes.into();
    }

    fn file(&mut self) -> Vec<u8> {
        let mut model = self.corpus.choose(&mut self.rng).unwrap().clone();
        for _ in 0..self.rng.random_range(1..4) {
            model.graph.iter_mut().for_each(|graph| _ = self.graph(graph));
        }
        for opset in model.opset_import.iter_mut().take(self.rng.random_bool(0.1).into()) {
            opset.version = self.rng.random_range(0..31);
        }
        let mut file = model.encode_to_vec();
        while self.rng.random_bool(0.2) {
            let byte = self.rng.random();
            self.list(&mut file, byte);
        }
        file
    }
}

#[test]
fn damaged_files_never_panic() {
    let (corpus, outcomes) = (corpus(), [Cell::new(0), Cell::new(0)]);
    for_seeds(600, |seed| {
        let file = Vandal { rng: StdRng::seed_from_u64(seed), corpus: &corpus }.file();
        let compile = || Model::from_bytes(file.clone())?.compile(&Options::default());
        let compiles = catch(|| Ok(compile().is_ok())).map_err(|fault| {
            let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("damaged-{seed}.onnx"));
            fs::write(&path, &file).unwrap();
            format!("{fault}\n{}", path.display())
        })?;
        outcomes[usize::from(compiles)].update(|count| count + 1);
        Ok(())
    });
    let (least, most) = outcomes.iter().map(Cell::get).minmax().into_option().unwrap();
    assert!(most <= 10 * least + 10, "the damage is too light or too heavy: {outcomes:?}");
}
