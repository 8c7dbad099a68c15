//! Views that add, drop or move one axis.

use crate::builder::Builder;
use graph::Value;
use itertools::Itertools;
use tensor_ir::Index;

impl Builder {
    /// `x` with a new axis of size one.
    pub fn unsqueeze(&mut self, x: &Value, axis: usize) -> Value {
        let (front, back) = x.shape().split_at(axis);
        self.reshape(x, &[front, &[1.into()], back].concat())
    }

    /// The slice at a `position` of the first axis, which must exist.
    pub fn row(&mut self, x: &Value, position: &Index) -> Value {
        self.compute(x.dtype(), &x.shape()[1..], |i| {
            x.at(&[std::slice::from_ref(position), i].concat())
        })
    }

    pub fn move_axis(&mut self, x: &Value, from: usize, to: usize) -> Value {
        let mut axes = (0..x.rank()).filter(|&axis| axis != from).collect_vec();
        axes.insert(to, from);
        if from == to { x.clone() } else { self.transpose(x, &axes) }
    }
}
