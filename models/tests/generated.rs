//! The generated models compile, and compute sensible values.

use itertools::Itertools;
use tilewright::{Options, Target, Tensor};
use tilewright_models::generate::{Network, Operator};
use tilewright_models::{Sizes, Source, Tolerance};

fn result(source: &Source, target: Target) -> Tensor {
    let subject = source.open().unwrap();
    let inputs = subject.sample(&Sizes::new()).unwrap();
    let compiled = subject.blame(subject.model.compile(&Options { target, ..Options::default() }));
    subject.blame(compiled.unwrap().run(&inputs.views())).unwrap().remove(0)
}

#[test]
fn the_networks_results_neither_explode_nor_vanish() {
    for network in Network::ALL {
        let result = result(&Source::Network(network), Target::Host);
        let values = result.elements::<f32>().unwrap();
        let mean_square = values.iter().map(|x| x * x).sum::<f32>() / values.len() as f32;
        assert!((1e-3..1e2).contains(&mean_square), "{network:?}: {mean_square}");
    }
}

#[test]
fn each_operator_matches_the_interpreter_at_its_small_odd_size() {
    let name = |operator: &Operator| operator.to_string().split(',').next().map(str::to_owned);
    for (name, mut sizes) in &Operator::sweep().chunk_by(name) {
        let source = Source::Operator(sizes.nth(1).unwrap());
        let [got, want] = [Target::Host, Target::Interpreter].map(|target| result(&source, target));
        Tolerance::default().check(&name.unwrap(), &got, &want).unwrap();
    }
}
