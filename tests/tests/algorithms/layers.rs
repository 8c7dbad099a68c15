//! Layers that share a kernel, or that write into one concatenation.

use crate::*;
use frontend::proto::NodeProto;
use itertools::Itertools;
use tilewright_tests::{fixtures::*, native_targets};

/// A network in the making, whose tensors have channels and two more axes.
struct Network {
    rng: StdRng,
    weights: Vec<(String, Tensor)>,
    nodes: Vec<NodeProto>,
}

impl Network {
    fn new() -> Self {
        Self { rng: StdRng::seed_from_u64(0), weights: Vec::new(), nodes: Vec::new() }
    }

    fn slide(&mut self, node: NodeProto, taps: usize, stride: usize) {
        let node = with_ints(with_ints(node, "kernel_shape", &[taps; 2]), "strides", &[stride; 2]);
        self.nodes.push(with_ints(node, "pads", &[(taps - 1) / 2; 4]));
    }

    /// Each group reads `from` channels, and all give `to`.
    fn convolve(
        &mut self,
        [x, y]: [&str; 2],
        [from, to, groups]: [usize; 3],
        taps: usize,
        stride: usize,
    ) {
        let name = format!("{y} weights");
        let conv = with_int(node("Conv", &[x, &name], y), "group", groups as i64);
        self.slide(conv, taps, stride);
        self.weights.push((name, random(&mut self.rng, DType::F32, &[to, from, taps, taps])));
    }

    fn join(&mut self, parts: &[&str], whole: &str) {
        self.nodes.push(with_int(node("Concat", parts, whole), "axis", 1));
    }

    fn model(&self, input: &[&str]) -> Model {
        let weights = self.weights.iter().map(|(name, it)| (&**name, it.clone())).collect_vec();
        model(&[floats("x", input)], &weights, &self.nodes)
    }
}

#[test]
fn the_parts_of_a_concatenation_are_written_in_place() {
    let mut network = Network::new();
    network.convolve(["x", "a"], [3, 24, 1], 3, 1);
    network.convolve(["a", "b"], [24, 17, 1], 3, 1);
    network.join(&["a", "b"], "ab");
    network.convolve(["ab", "c"], [41, 16, 1], 1, 1);
    network.nodes.push(node("Abs", &["b"], "again"));
    network.join(&["c", "ab", "again"], "all");
    network.convolve(["all", "y"], [74, 5, 1], 1, 1);
    let model = network.model(&["n", "3", "height", "width"]);
    let oracle = compile(&model, Target::Interpreter);
    for target in native_targets() {
        let plan = listing(&model, target, Stage::Fused);
        let writes = plan.lines().filter(|line| line.contains("74, height, width] = k"));
        assert_eq!(
            writes
                .map(|line| line.split(':').next())
                .dedup_with_count()
                .map(|it| it.0)
                .collect_vec(),
            [4],
            "{plan}"
        );
        let compiled = compile(&model, target);
        for shape in [[1, 3, 1, 1], [2, 3, 9, 7], [0, 3, 4, 4]] {
            let x = random(&mut network.rng, DType::F32, &shape);
            assert_close(&run(&compiled, &x), &run(&oracle, &x), &format!("{shape:?} on {target}"));
        }
    }
}

#[test]
fn a_chain_of_layers_gives_what_they_give_one_by_one() {
    let mut networks = [(); 4].map(|()| Network::new());
    let [bottleneck, feed_forward, overlapping, apart] = &mut networks;
    for network in [&mut *bottleneck, feed_forward] {
        network.convolve(["x", "wide"], [3, 72, 1], 1, 1);
    }
    bottleneck.convolve(["wide", "filtered"], [1, 72, 72], 3, 1);
    bottleneck.convolve(["filtered", "y"], [72, 10, 1], 1, 1);
    feed_forward.convolve(["wide", "y"], [72, 10, 1], 1, 1);
    for (network, taps) in [(overlapping, 3), (apart, 2)] {
        network.convolve(["x", "wide"], [3, 72, 1], 3, 1);
        network.slide(node("MaxPool", &["wide"], "y"), taps, 2);
    }
    let x = random(&mut StdRng::seed_from_u64(1), DType::F32, &[1, 3, 83, 71]);
    for (network, target) in networks.iter().cartesian_product(native_targets().collect_vec()) {
        let model = network.model(&["n", "3", "83", "71"]);
        let [(separate, want), (chained, got)] = [false, true].map(|are_made| {
            let options = forcing(&model, target, &x, "chain", are_made);
            let launches = model.inspect(&options, Stage::Fused).unwrap().matches(" = k").count();
            (launches, run(&model.compile(&options).unwrap(), &x))
        });
        assert!(chained < separate, "{} on {target}", network.nodes.len());
        assert_close(&got, &want, &target.to_string());
    }
}
