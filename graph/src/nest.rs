//! Graphs inside control flow, which see the sizes of the graph around them but not its nodes.

use crate::build::Value;
use crate::graph::{Form, Graph, Op};
use rustc_hash::FxHashMap;
use tensor_ir::BufferId;

impl Graph {
    /// An empty graph for a branch or a body, under the current label.
    pub fn nested(&self) -> Self {
        Self { label: self.label.clone(), ..Self::default() }
    }

    /// A copy of a value of `outer` that depends on no data, so that it stays known in this graph:
    /// weights can be packed, and arithmetic on sizes still vanishes.
    pub fn copy_known(&mut self, outer: &Self, value: &Value) -> Option<Value> {
        if let Op::Compute(_, Form::Sizes(elements)) = &outer[value.id].op {
            return Some(self.sizes(value.dtype(), value.shape(), elements.clone()));
        }
        if !outer.is_constant(value) {
            let element = value.uniform()?;
            return Some(self.compute(value.dtype(), value.shape(), |_| element.into()));
        }
        let mut copies = FxHashMap::<BufferId, BufferId>::default();
        for id in outer.needed_by([value.id]) {
            copies.insert(id, self.next_id());
            let mut node = outer[id].clone();
            if let Op::Compute(stages, _) = &mut node.op {
                *stages = stages.drain(..).map(|stage| outer.renumbered(stage, &copies)).collect();
            }
            self.add(node);
        }
        Some(self.value(copies[&value.id]))
    }
}
