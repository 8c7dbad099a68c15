//! The dataflow graph, and its way down to kernels.
//!
//! A node says how one element of its result is computed, as a tensor expression over other nodes.
//! Maps, views, reductions, contractions, gathers and concatenations differ only in the shape of
//! that expression, and every later decision is made from the shape, never from an operator's name.

mod build;
mod fold;
mod graph;
mod group;
mod inline;
mod layout;
mod nest;
mod plan;
mod print;

pub use build::{Scatter, Value};
pub use graph::Graph;

use tensor_ir::{Kernel, Machine, Plan};

impl Graph {
    /// Optimises the graph for `machine`, and cuts it into kernels.
    pub fn lower(mut self, machine: &Machine) -> Plan<Kernel> {
        inline::inline(&mut self);
        layout::choose(&mut self);
        let groups = group::group(&mut self, machine);
        self.into_plan(&groups, &|graph| graph.lower(machine))
    }

    /// One row-major kernel for each node, with nothing rewritten.
    pub fn lower_unfused(self) -> Plan<Kernel> {
        self.into_plan(&Default::default(), &Self::lower_unfused)
    }
}
