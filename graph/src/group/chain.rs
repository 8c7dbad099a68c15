//! Chains of layers in one kernel. The last layer takes a block of rows at a time, and those before it
//! make just what the block needs. That saves a trip through memory, but where windows overlap, the rows
//! between two blocks are made twice.

use super::layer::{Layer, depth, overlaps, windows};
use crate::Goal;
use crate::graph::Graph;
use itertools::Itertools;
use tensor_ir::Stage;

/// The multiply-adds for each result of a layer beyond which it does not feed a window.
const MOST_REPEATED_DEPTH: i64 = 256;

/// About how many times a thread's share of the last cache holds its second-level one.
const LAST_CACHE: i64 = 8;

/// The templates give a block about one part in so many of the second-level cache.
const BLOCKS_IN_CACHE: i64 = 3;

/// What chaining two layers costs, beside the trip that it saves.
#[derive(Clone, Copy)]
enum Price {
    Nothing,
    /// Some work is repeated, or some weights are read again.
    Little,
    Much,
}

pub struct Chains<'a> {
    pub graph: &'a Graph,
    pub goal: Goal<'a>,
}

impl Chains<'_> {
    /// Whether `stage`, whose readers are in the kernel of `result`, is worth computing there.
    pub fn takes(&self, stage: &Stage, result: &Stage, members: usize) -> bool {
        if result.epilogue_loads().iter().any(|(read, _)| *read == stage.buffer) {
            return false;
        }
        let reader = self.sole_reader(stage);
        if !stage.reduces() {
            return if members == 0 {
                !self.normalises(stage)
            } else {
                reader.is_some_and(overlaps)
            };
        }
        let Some(next) = self.next_layer(stage) else { return false };
        let is_last = reader.is_some_and(|reader| reader.buffer == result.buffer);
        match [stage, next].map(|it| Layer::of(self.graph, it)) {
            [_, Some(Layer::PerChannel)] => self.feeds_window(stage, next),
            [Some(Layer::Pointwise | Layer::PerChannel), Some(Layer::Pointwise)] if is_last => {
                self.choose(stage, next, self.price_before_product(stage, next))
            }
            _ => false,
        }
    }

    /// The one stage that reads this one, if it does so with no division, which would scatter a block.
    fn sole_reader(&self, stage: &Stage) -> Option<&Stage> {
        let reader = self.graph.readers(stage.buffer).exactly_one().ok()?;
        let is_direct = reader.reads_of(stage.buffer).flatten().all(|i| i.op_count() == 0);
        is_direct.then_some(reader)
    }

    /// The same, or the one after it if it is only a padding or another map.
    fn next_layer(&self, stage: &Stage) -> Option<&Stage> {
        let reader = self.sole_reader(stage)?;
        if reader.reduces() { Some(reader) } else { self.sole_reader(reader) }
    }

    /// Whether a stage reads a statistic, such as a mean, for several of its elements.
    fn normalises(&self, stage: &Stage) -> bool {
        let is_statistic = |stage: &Stage| stage.reduces() && stage.contraction().is_none();
        stage.loads().any(|(operand, index)| {
            let is_ignored = |axis| !index.iter().any(|i| i.mentions(axis));
            self.graph[operand].stages().iter().any(is_statistic)
                && stage.axes.iter().any(is_ignored)
        })
    }

    fn bytes(&self, stage: &Stage) -> i64 {
        let node = &self.graph[stage.buffer];
        node.size().saturating_mul(node.result.dtype.size() as i64)
    }

    /// Whether a layer is chained to the `next`. Nothing is saved if its result stays in
    /// the threads' own caches, and little unless it outgrows the last cache.
    fn choose(&self, stage: &Stage, next: &Stage, price: Price) -> bool {
        let Goal { machine, knobs, .. } = self.goal;
        let (bytes, caches) = (self.bytes(stage), machine.l2_bytes * machine.threads as i64);
        let pays = match price {
            Price::Nothing => true,
            Price::Little => bytes > LAST_CACHE * caches,
            Price::Much => false,
        };
        let shape = stage.axes.iter().map(|axis| axis.extent().estimate()).join("x");
        let name = format!("chain of {shape} by {} into {}", depth(stage), depth(next));
        machine.gpu.is_none() && bytes > caches / 2 && knobs.flag(name, pays)
    }

    /// A window over each channel can have its channels made a few at a time.
    fn feeds_window(&self, stage: &Stage, window: &Stage) -> bool {
        let is_shallow = depth(stage) <= MOST_REPEATED_DEPTH;
        match Layer::of(self.graph, stage) {
            Some(Layer::Pointwise) if overlaps(window) => is_shallow,
            Some(Layer::Pointwise | Layer::Convolution) => {
                let price = match (is_shallow, overlaps(window)) {
                    (true, false) => Price::Nothing,
                    (true, true) => Price::Little,
                    (false, _) => Price::Much,
                };
                self.choose(stage, window, price)
            }
            _ => false,
        }
    }

    /// A product needs whole rows of its input, and reads all its weights again for each block.
    fn price_before_product(&self, stage: &Stage, product: &Stage) -> Price {
        let machine = self.goal.machine;
        let weights = |stage: &Stage| {
            let loads = stage.factors().into_iter().flat_map(|[_, right]| right.loads());
            loads.map(|(id, _)| self.graph[id].size() * 4).sum::<i64>()
        };
        if weights(stage) + weights(product) > machine.l2_bytes * 2 / 3 {
            return Price::Much;
        }
        if Layer::of(self.graph, stage) == Some(Layer::Pointwise) {
            // Only the last product of a kernel can be crossed.
            return if machine.can_cross() { Price::Much } else { Price::Little };
        }
        match self.repeated_products(stage) {
            0.0 => Price::Nothing,
            repeated if repeated <= machine.lanes() as f64 => Price::Little,
            _ => Price::Much,
        }
    }

    /// For each result of a layer with windows, the products that the layer which feeds it repeats if
    /// blocks have all the channels. A trip through memory takes as long as about one vector of them.
    fn repeated_products(&self, stage: &Stage) -> f64 {
        let graph = self.graph;
        let operands =
            |stage: &Stage| graph.operands(stage.buffer).filter_map(|id| graph[id].pure_stage());
        let before = operands(stage).flat_map(|it| operands(it).chain([it]));
        let is_next = |it: &&Stage| self.next_layer(it).is_some_and(|it| it.buffer == stage.buffer);
        let feeder = before.filter(is_next).find(|it| self.feeds_window(it, stage));
        let (Some(feeder), Some(rows)) = (feeder, windows(stage).next()) else { return 0.0 };
        let row_bytes = self.bytes(stage) / rows.axis.extent().estimate().max(1);
        let block = (self.goal.machine.l2_bytes / BLOCKS_IN_CACHE / row_bytes.max(1)).max(1);
        let share = (rows.length - rows.step) as f64 / (block * rows.step) as f64;
        share * feeder.iterations().estimate() as f64 / graph[stage.buffer].size() as f64
    }
}
