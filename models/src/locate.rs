//! Finds the first node whose result departs from the interpreter's.
//!
//! Asking for every inner tensor at once would switch fusion off, and so hide the faults that it
//! causes. Instead the graph is cut by bisection, and only the tensors that cross the cut are asked for.

use crate::{Feed, Mismatch, Result, Tolerance, onnx_file};
use frontend::proto::NodeProto;
use itertools::Itertools;
use std::collections::HashSet;
use std::path::Path;
use tilewright::{Model, Options, Target};

#[derive(Debug, thiserror::Error)]
#[error(
    "{operator} node {position} (`{name}`) is the first to depart from the interpreter: {mismatch}"
)]
pub struct Departure {
    pub position: usize,
    pub operator: String,
    pub name: String,
    pub mismatch: Mismatch,
}

/// Returns nothing if the model's outputs agree with the interpreter's.
pub fn locate(path: &Path, options: &Options, inputs: &Feed) -> Result<Option<Departure>> {
    let model = Model::load(path)?;
    let nodes = onnx_file::nodes(path)?;
    let results = model.outputs().iter().map(|port| &port.name).collect_vec();
    let run = |target: Target, outputs: Vec<String>| -> Result<Feed> {
        let compiled = model.compile(&Options { target, outputs, ..options.clone() })?;
        Ok(Feed::named(compiled.outputs(), compiled.run(&inputs.views())?))
    };
    let oracle = run(Target::Interpreter, used_results(&nodes, &nodes, &results))?;
    bisect(&nodes, &results, &oracle, Tolerance::default().at(options.precision), |outputs| {
        run(options.target, outputs)
    })
}

fn bisect(
    nodes: &[NodeProto],
    results: &[&String],
    oracle: &Feed,
    tolerance: Tolerance,
    compute: impl Fn(Vec<String>) -> Result<Feed>,
) -> Result<Option<Departure>> {
    let mismatch_at = |cut: usize| -> Result<Option<Mismatch>> {
        let crossing = used_results(&nodes[..cut], &nodes[cut..], results);
        let got = if crossing.is_empty() { Feed::default() } else { compute(crossing)? };
        let mut pairs =
            got.iter().rev().filter_map(|(name, got)| Some((name, got, oracle.get(name)?)));
        Ok(pairs.find_map(|(name, got, want)| tolerance.check(name, got, want).err()))
    };

    let (mut good, mut bad) = (0, nodes.len());
    let Some(mut mismatch) = mismatch_at(bad)? else { return Ok(None) };
    while bad - good > 1 {
        let cut = good.midpoint(bad);
        match mismatch_at(cut)? {
            Some(found) => (bad, mismatch) = (cut, found),
            None => good = cut,
        }
    }
    let (operator, name) = (nodes[good].op_type.clone(), nodes[good].label().into());
    Ok(Some(Departure { position: good, operator, name, mismatch }))
}

/// The results of `producers` that one of `users` reads, or that the model returns.
fn used_results(producers: &[NodeProto], users: &[NodeProto], results: &[&String]) -> Vec<String> {
    let read = users.iter().flat_map(|node| &node.input);
    let used: HashSet<_> = read.chain(results.iter().copied()).collect();
    let produced = producers.iter().flat_map(|node| &node.output);
    produced.filter(|name| !name.is_empty() && used.contains(name)).cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use tilewright::Tensor;

    #[test]
    fn a_fault_is_found_wherever_it_is_among_two_interleaved_chains() {
        const NODES: usize = 9;
        let node = |position: usize| NodeProto {
            input: position.checked_sub(2).iter().map(usize::to_string).collect(),
            output: vec![position.to_string()],
            ..Default::default()
        };
        let nodes = (0..NODES).map(node).collect_vec();
        let results = [&nodes[NODES - 2].output[0], &nodes[NODES - 1].output[0]];
        let compute = |fault: usize, names: Vec<String>| {
            let tensor = |name: String| {
                let position: usize = name.parse().unwrap();
                let tainted = position >= fault && position % 2 == fault % 2;
                (name, Tensor::new(&[], vec![tainted]).unwrap())
            };
            Feed(names.into_iter().map(tensor).collect())
        };
        let oracle = compute(NODES, used_results(&nodes, &nodes, &results));
        for fault in 0..=NODES {
            let found = bisect(&nodes, &results, &oracle, Tolerance::default(), |names| {
                Ok(compute(fault, names))
            })
            .unwrap();
            assert_eq!(found.map(|departure| departure.position), (fault < NODES).then_some(fault));
        }
    }
}
