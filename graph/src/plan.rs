//! Cuts a graph into kernels, and lists them as a plan.

use crate::graph::{Graph, Node, Op};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::convert::Infallible;
use tensor_ir::plan::{Launch, Step, TensorId, TensorInfo};
use tensor_ir::{Buffer, BufferId, Expr, Index, Kernel, Plan, Role, Stage, Substitution, Var};

/// For each node that is computed inside another node's kernel, that other node.
pub(crate) type Groups = FxHashMap<BufferId, BufferId>;

/// The plan's tensors, each added when it is first named.
struct Tensors<'a> {
    graph: &'a Graph,
    ids: FxHashMap<BufferId, TensorId>,
    infos: Vec<TensorInfo>,
}

impl Tensors<'_> {
    fn of(&mut self, id: BufferId) -> TensorId {
        let id = self.graph.home(id);
        *self.ids.entry(id).or_insert_with(|| {
            let node = &self.graph[id];
            let Buffer { name, dtype, shape, .. } = node.result.clone();
            let name = if name.is_empty() { node.labels[0].to_string() } else { name };
            let constant =
                if let Op::Constant(tensor) = &node.op { Some(tensor.clone()) } else { None };
            self.infos.push(TensorInfo { name, dtype, shape, constant });
            TensorId(self.infos.len() - 1)
        })
    }

    fn all(&mut self, ids: impl IntoIterator<Item = BufferId>) -> Vec<TensorId> {
        ids.into_iter().map(|id| self.of(id)).collect()
    }
}

impl Graph {
    /// The node whose memory holds the result of this one.
    fn home(&self, id: BufferId) -> BufferId {
        self[id].slot.as_ref().map_or(id, |slot| slot.whole)
    }

    /// `stage` with each node that it names indexed as its [home](Self::home) is.
    fn at_home(&self, mut stage: Stage) -> Stage {
        let moved = |id, at: &[Index]| self[id].slot.as_ref().map(|slot| slot.index(at));
        let load = |id, at: &[Index]| Some(Expr::load(id, self[id].result.dtype, moved(id, at)?));
        stage.map_exprs(|expr| expr.replace_loads(load));
        Stage { store: moved(stage.buffer, &stage.store).unwrap_or(stage.store), ..stage }
    }

    /// `lower` is what to do with the graphs inside control flow.
    pub(crate) fn into_plan(
        mut self,
        groups: &Groups,
        lower: &dyn Fn(Self) -> Plan<Kernel>,
    ) -> Plan<Kernel> {
        let live = self.prune();
        for (name, id) in self.outputs.clone() {
            if !matches!(self[id].op, Op::Input) {
                self[id].result.name = name;
            }
        }
        let mut tensors = Tensors { graph: &self, ids: FxHashMap::default(), infos: Vec::new() };
        let inputs = tensors.all(self.inputs.iter().copied());
        let mut members = FxHashMap::<BufferId, Vec<BufferId>>::default();
        let mut steps = Vec::new();
        for id in live {
            steps.push(match &self[id].op {
                Op::Input | Op::Constant(_) | Op::Result { .. } | Op::Joined { .. } => continue,
                Op::Compute(..) => {
                    let root = groups.get(&id).copied().unwrap_or(id);
                    members.entry(root).or_default().push(id);
                    if root != id {
                        continue;
                    }
                    Step::Launch(self.launch(&members[&id], &mut tensors))
                }
                Op::Check(check) => Step::Check(check.clone()),
                Op::Read { tensor, binds } => {
                    Step::Read { tensor: tensors.of(*tensor), binds: binds.clone() }
                }
                Op::Call { call, inputs, results, binds } => {
                    let Ok(call) = call.clone().try_map(|graph| Ok::<_, Infallible>(lower(graph)));
                    Step::Call {
                        label: self[id].labels[0].to_string(),
                        call,
                        inputs: tensors.all(inputs.iter().copied()),
                        outputs: tensors.all((1..=*results).map(|n| BufferId(id.0 + n))),
                        binds: binds.clone(),
                    }
                }
            });
        }
        let outputs = tensors.all(self.outputs.iter().map(|(_, id)| *id));
        Plan { tensors: tensors.infos, inputs, binds: self.binds.clone(), steps, outputs }
    }

    /// The kernel that computes `members`, of which the last is its result. Everything in it is
    /// named by position, so that the layers of a model give kernels that print alike.
    fn launch(&self, members: &[BufferId], tensors: &mut Tensors) -> Launch<Kernel> {
        let (&root, internal) = members.split_last().expect("a group has a root");
        let stages = members.iter().flat_map(|&id| self[id].stages()).collect_vec();
        let loaded = stages.iter().flat_map(|stage| stage.loads()).map(|(id, _)| id);
        let inputs = loaded.filter(|id| !members.contains(id)).unique().collect_vec();
        let nodes = [&inputs, &[root][..], internal].concat();

        let sizes = self.sizes_in(&stages, &nodes);
        let rename = |(n, size): (usize, &Var)| size.renamed(&format!("s{n}"));
        let renamed = sizes.iter().enumerate().map(rename).collect_vec();
        let renaming =
            || Substitution::of(sizes.iter().cloned().zip(renamed.iter().map(Index::from)));

        let buffers = nodes.iter().enumerate().map(|(n, &id)| {
            let (name, role) = name_and_role(&self[id], n, inputs.len());
            let result = &self[self.home(id)].result;
            Buffer { name, role, shape: renaming().indices(&result.shape), ..result.clone() }
        });
        let positions = nodes.iter().copied().zip((0..).map(BufferId)).collect();
        let stages = stages.iter().map(|stage| self.at_home(stage.substituted(renaming())));
        let stages = stages.map(|stage| self.renumbered(stage, &positions));
        let (buffers, stages) = (buffers.collect(), stages.collect());
        Launch {
            kernel: Kernel { buffers, stages, sizes: renamed },
            label: members.iter().flat_map(|&id| &self[id].labels).unique().join(", "),
            inputs: tensors.all(inputs),
            outputs: vec![tensors.of(root)],
            sizes: sizes.iter().map(Index::from).collect(),
        }
    }

    /// The sizes that `stages` and the shapes of `nodes` depend on, in order of creation.
    fn sizes_in(&self, stages: &[&Stage], nodes: &[BufferId]) -> Vec<Var> {
        let mut sizes = stages.iter().flat_map(|stage| stage.sizes()).collect_vec();
        for size in nodes.iter().flat_map(|&id| &self[id].result.shape) {
            size.for_each_var(|var| sizes.push(var.clone()));
        }
        sizes.into_iter().sorted().dedup().collect()
    }
}

/// What a kernel with this many `inputs` makes of the node that is its buffer `position`.
fn name_and_role(node: &Node, position: usize, inputs: usize) -> (String, Role) {
    match position.checked_sub(inputs) {
        None if node.is_constant() => (format!("w{position}"), Role::Constant),
        None => (format!("in{position}"), Role::Input),
        Some(0) => ("out".into(), Role::Output),
        Some(n) => (format!("v{}", n - 1), Role::Internal),
    }
}
