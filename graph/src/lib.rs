//! The dataflow graph, and its way down to kernels.
//!
//! A node says how one element of its result is computed, as a tensor expression over other nodes.
//! Maps, views, reductions, contractions, gathers and concatenations differ only in the shape of
//! that expression, and every later decision is made from the shape, never from an operator's name.

mod build;
mod cache;
mod codes;
mod cross;
mod dot;
mod fold;
mod graph;
mod group;
mod inline;
mod join;
mod layout;
mod masks;
mod narrow;
mod nest;
mod partial;
mod plan;
mod print;
mod rewrite;
mod siblings;
mod transpose;
mod widen;
mod winograd;

pub use build::{Scatter, Value};
pub use cache::Cache;
pub use graph::Graph;

use tensor_ir::{Kernel, Knobs, Machine, Plan};

/// How contractions may be computed. With any but `Direct`, a run may stop with
/// [`tensor_ir::plan::IMPRECISE`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Algorithms {
    /// As they are written.
    Direct,
    /// By whatever is fastest at the model's own precision.
    #[default]
    Fastest,
    /// Also with 16-bit integer multiplies in place of floats.
    I16,
}

/// What decides how a graph is lowered.
#[derive(Clone, Copy)]
pub struct Goal<'a> {
    pub machine: &'a Machine,
    pub algorithms: Algorithms,
    /// A knob is named after an algorithm and the shapes that it is offered, so that it means the
    /// same in any model.
    pub knobs: &'a Knobs,
}

impl Graph {
    /// Optimises the graph, and cuts it into kernels.
    pub fn lower(mut self, goal: Goal) -> Plan<Kernel> {
        let (machine, is_cpu) = (goal.machine, goal.machine.gpu.is_none());
        // The other algorithms, and weights that stay as codes, are made for a CPU's caches and vectors.
        let goal = if is_cpu { goal } else { Goal { algorithms: Algorithms::Direct, ..goal } };
        rewrite::simplify_chains(&mut self);
        if is_cpu {
            widen::intermediates(&mut self);
        }
        inline::inline(&mut self);
        if is_cpu {
            codes::keep_codes(&mut self, machine);
        }
        if siblings::merge(&mut self, machine) {
            inline::inline(&mut self);
        }
        if dot::rewrite(&mut self, goal) {
            inline::inline(&mut self);
        }
        if is_cpu {
            widen::left_factors(&mut self);
        }
        layout::choose(&mut self, &|graph, id| winograd::suits(graph, id, goal));
        partial::split_reductions(&mut self, machine);
        if is_cpu {
            join::join_in_place(&mut self);
        }
        let groups = winograd::rewrite(&mut self, goal);
        narrow::narrow_weights(&mut self, machine);
        let mut groups = group::group(&mut self, groups, goal);
        cross::rewrite(&mut self, &mut groups, goal);
        if is_cpu {
            masks::skip_hidden_keys(&mut self, &groups);
        }
        self.into_plan(&groups, &|graph| graph.lower(goal))
    }

    /// One row-major kernel for each node, with nothing rewritten.
    pub fn lower_unfused(self) -> Plan<Kernel> {
        self.into_plan(&Default::default(), &Self::lower_unfused)
    }
}
