//! Constant folding, as nodes are added.
//!
//! Small constants are interpreted at once, and small integer tensors that depend on sizes are
//! evaluated symbolically. Large constants stay nodes, and are compiled and run once like any other
//! kernel.

mod symbolic;

use crate::build::Value;
use crate::graph::{Form, Graph, Op};
use symbolic::integer;
use tensor_ir::interpret::{Environment, run_stage};
use tensor_ir::{BufferId, Index, Tensor};

/// The most elements of a tensor that is folded when it is added.
const SMALL: i64 = 64;

/// The most assignments that the interpreter makes for one node when a value is asked for.
const AFFORDABLE: i64 = 1 << 22;

impl Graph {
    pub(crate) fn fold(&mut self, id: BufferId) {
        let node = &self[id];
        let small = node.fixed_shape().is_some() && node.size() <= SMALL;
        if !small || node.stages().is_empty() {
            return;
        }
        let at_hand = |operand| matches!(self[operand].op, Op::Constant(_));
        if node.is_constant() && self.operands(id).all(at_hand) && self.work(id) <= SMALL * SMALL {
            self.interpret(id);
        } else if !matches!(node.op, Op::Compute(_, Form::Sizes(_)))
            && let Some(elements) = self.symbolic_elements(id)
        {
            let op = Op::sizes(id, node.result.dtype, &node.result.shape, elements);
            self.redefine(id, op);
            self.fold(id);
        }
    }

    /// The assignments that interpreting a node takes.
    fn work(&self, id: BufferId) -> i64 {
        let points = self[id].stages().iter().map(|stage| stage.iterations().estimate());
        points.fold(0, i64::saturating_add)
    }

    /// Turns a node whose operands are constants into one, unless a lookup in it fails.
    fn interpret(&mut self, id: BufferId) -> Option<()> {
        let node = &self[id];
        let shape = node.fixed_shape()?;
        let mut bytes = vec![0; shape.iter().product::<usize>() * node.result.dtype.size()];
        let source = |operand| match &self[operand].op {
            Op::Constant(tensor) => (&self[operand].result, &tensor.bytes()[..]),
            _ => unreachable!("operands are folded first"),
        };
        // The other axes of an empty tensor may be too long to walk.
        for stage in node.stages().iter().filter(|_| !shape.contains(&0)) {
            run_stage(stage, &mut Environment::default(), (&node.result, &mut bytes), &source)
                .ok()?;
        }
        let tensor = Tensor::from_bytes(node.result.dtype, &shape, bytes.into()).ok()?;
        self.redefine(id, Op::Constant(tensor));
        Some(())
    }

    /// The contents of `value`, if it depends on no input and is not too costly to interpret.
    pub fn tensor(&mut self, value: &Value) -> Option<Tensor> {
        if !self[value.id].is_constant() {
            return None;
        }
        if !self[value.id].stages().is_empty() {
            for id in self.needed_by([value.id]) {
                if !self[id].stages().is_empty() {
                    (self.work(id) <= AFFORDABLE).then(|| self.interpret(id))??;
                }
            }
        }
        match &self[value.id].op {
            Op::Constant(tensor) => Some(tensor.clone()),
            _ => None,
        }
    }

    /// Whether `value` depends on no input and no size.
    pub fn is_constant(&self, value: &Value) -> bool {
        self[value.id].is_constant()
    }

    /// The elements of an integer or boolean tensor, if they are known in terms of the sizes.
    pub fn known(&mut self, value: &Value) -> Option<Vec<Index>> {
        if let Op::Compute(_, Form::Sizes(elements)) = &self[value.id].op {
            return Some(elements.clone());
        }
        self.tensor(value)?.scalars().map(integer).collect()
    }

    /// The names of the inputs on whose contents `value` depends.
    pub fn sources(&self, value: &Value) -> Vec<&str> {
        let needed = self.needed_by([value.id]).into_iter().map(|id| &self[id]);
        needed.filter(|node| matches!(node.op, Op::Input)).map(|node| &*node.result.name).collect()
    }
}
