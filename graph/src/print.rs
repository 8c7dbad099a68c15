//! The graph as text and as Graphviz source.

use crate::graph::{Graph, Op};
use itertools::Itertools;
use petgraph::dot::{Config, Dot};
use std::fmt;
use tensor_ir::BufferId;
use tensor_ir::plan::Call;

fn name(id: BufferId) -> String {
    format!("%{}", id.0)
}

impl Graph {
    fn describe(&self, id: BufferId) -> String {
        let node = &self[id];
        let head = format!("{}: {}{:?}", name(id), node.result.dtype, node.result.shape);
        match &node.op {
            Op::Input => format!("{head} = input {:?}", node.result.name),
            Op::Constant(_) => format!("{head} = constant"),
            Op::Compute(stages, _) => {
                format!(
                    "{head}\n    {}",
                    stages.iter().map(|stage| stage.text(&name)).join("\n    ")
                )
            }
            Op::Joined { parts } => {
                format!("{head} = joined {}", parts.iter().copied().map(name).join(", "))
            }
            Op::Check(check) => format!("check {} >= 0", check.holds),
            Op::Read { tensor, binds } => format!("read {binds:?} from {}", name(*tensor)),
            Op::Call { call, inputs, .. } => {
                let callee = match call {
                    Call::Host(host) => format!("{host:?}"),
                    Call::If { .. } => "if".into(),
                    Call::Loop { .. } => "loop".into(),
                };
                format!("{} = {callee}({})", name(id), inputs.iter().copied().map(name).join(", "))
            }
            Op::Result { call } => {
                format!("{head} = result {} of {}", id.0 - call.0 - 1, name(*call))
            }
        }
    }

    /// The graph in Graphviz's DOT language.
    pub fn dot(&self) -> String {
        let live: rustc_hash::FxHashSet<_> = self.live().into_iter().collect();
        let text = |id| format!("{}\n{}", self[id].labels.join(", "), self.describe(id));
        let shown = |id| live.contains(&id).then(|| text(id));
        let dag = self.dag.filter_map(|node, _| shown(BufferId(node.index())), |_, ()| Some(""));
        Dot::with_config(&dag, &[Config::EdgeNoLabel]).to_string()
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for id in self.live() {
            writeln!(f, "{}  # {:?}", self.describe(id), self[id].labels.join(", "))?;
            if let Op::Call { call, .. } = &self[id].op {
                for program in call.programs() {
                    writeln!(f, "{{\n    {}\n}}", program.to_string().lines().join("\n    "))?;
                }
            }
        }
        self.outputs
            .iter()
            .try_for_each(|(output, id)| writeln!(f, "output {output:?} = {}", name(*id)))
    }
}
