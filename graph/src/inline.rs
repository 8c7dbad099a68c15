//! Fusion, first half: which nodes are never stored, but computed where they are read.
//!
//! A view always is. A map is if that computes no element twice. A reduction is if its one reader
//! is a map, which then runs on the accumulators.

use crate::graph::{Form, Graph, Op};
use crate::widen::unrounded;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use tensor_ir::{Binary, BufferId, Expr, Index, Kind, Stage, Var};

/// The most nodes in one stage. This bounds the depth of expressions.
const MOST_NODES: usize = 96;

/// The most divisions in an index before the view that it reads is stored instead.
const MOST_DIVISIONS: usize = 12;

/// A view that divides is stored if a map would work out each of its elements this many times.
const LEAST_REPEATS: i64 = 64;

/// The most that a map may cost to be computed while a contraction's factor is packed.
const MOST_PACKED_COST: i64 = 3;

/// One read of a node, in terms of the stored node whose stage it will be in.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Read {
    home: BufferId,
    index: Vec<Index>,
    /// Under a guard or a lookup.
    conditional: bool,
    /// Inside a reduction.
    in_term: bool,
    /// In the right factor of a contraction, which is copied once however often it is read.
    in_packed: bool,
}

impl Read {
    /// Whether the read always happens, at an index that takes no division.
    fn is_direct(&self) -> bool {
        !self.conditional && self.divisions() == 0
    }

    fn divisions(&self) -> usize {
        self.index.iter().map(Index::op_count).sum()
    }
}

/// A stored node, as its stage grows.
#[derive(Default)]
struct Home {
    axes: Vec<Var>,
    reduced: Vec<Var>,
    accepts_reduction: bool,
    /// Each inlined node at each index, users first.
    parts: Vec<(BufferId, Vec<Index>, Expr)>,
}

struct Inliner<'a> {
    graph: &'a Graph,
    reads: FxHashMap<BufferId, Vec<Read>>,
    homes: FxHashMap<BufferId, Home>,
    /// The reductions, and the maps that could run on their accumulators.
    epilogues: Vec<bool>,
}

pub(crate) fn inline(graph: &mut Graph) {
    let order = graph.prune();
    let exposed = graph.exposed();
    let (reads, homes) = Default::default();
    let mut inliner = Inliner { graph, reads, homes, epilogues: epilogues(graph, &order) };
    for &id in order.iter().rev() {
        let reads =
            inliner.reads.remove(&id).unwrap_or_default().into_iter().unique().collect_vec();
        match graph[id].pure_stage() {
            _ if reads.is_empty() && !exposed[id.0] => {}
            Some(stage) if inliner.should_inline(id, stage, &reads, exposed[id.0]) => {
                inliner.place(id, stage, &reads);
                if exposed[id.0] {
                    inliner.keep(id);
                }
            }
            _ => inliner.keep(id),
        }
    }
    for (id, home) in inliner.homes.into_iter().sorted_by_key(|(id, _)| *id) {
        if !home.parts.is_empty() {
            merge(graph, id, &home);
        }
    }
}

fn epilogues(graph: &Graph, order: &[BufferId]) -> Vec<bool> {
    let mut epilogues = vec![false; graph.next_id().0];
    for &id in order {
        let Some(stage) = graph[id].pure_stage() else { continue };
        let continues = |operand: BufferId| {
            epilogues[operand.0] && graph[operand].result.elements() == graph[id].result.elements()
        };
        epilogues[id.0] = stage.reduces() || graph.operands(id).any(continues);
    }
    epilogues
}

/// Rewrites a stored node's stages with its parts in place of their loads.
fn merge(graph: &mut Graph, id: BufferId, home: &Home) {
    let mut values = FxHashMap::<(BufferId, &[Index]), Expr>::default();
    let resolve = |expr: &Expr, values: &FxHashMap<(BufferId, &[Index]), Expr>| {
        expr.replace_loads(|node, index| values.get(&(node, index)).cloned())
    };
    for (node, index, value) in home.parts.iter().rev() {
        values.insert((*node, index), resolve(value, &values));
    }
    let mut stages = graph[id].stages().to_vec();
    stages.iter_mut().for_each(|stage| stage.map_exprs(|expr| resolve(expr, &values)));
    let working = home.parts.iter().rev().filter(|(_, _, value)| !is_view(value));
    let labels = working.flat_map(|(node, ..)| &graph[*node].labels).chain(&graph[id].labels);
    graph[id].labels = labels.unique().cloned().collect();
    let is_table = matches!(graph[id].op, Op::Compute(_, Form::Table));
    graph.redefine(id, Op::Compute(stages, if is_table { Form::Table } else { Form::General }));
}

/// Whether computing `value` costs no more than loading it.
fn is_view(value: &Expr) -> bool {
    matches!(value.kind(), Kind::Const(_) | Kind::Index(_) | Kind::Load(..))
}

impl Inliner<'_> {
    fn should_inline(&self, id: BufferId, stage: &Stage, reads: &[Read], exposed: bool) -> bool {
        if !self.has_room(reads) {
            return false;
        }
        if is_view(&stage.value) {
            return !self.repeats_divisions(id, &stage.value, reads);
        }
        if exposed {
            return false;
        }
        if matches!(reads, [read] if read.in_packed) && self.rescales(id, &stage.value) {
            return stage.value.nodes().iter().all(|node| node.binders().is_empty());
        }
        let is_as_constant =
            |read: &Read| self.graph[read.home].is_constant() == self.graph[id].is_constant();
        if !reads.iter().all(|read| is_as_constant(read) && self.is_once(id, read)) {
            false
        } else if stage.reduces() {
            matches!(reads, [read] if self.accepts_reduction(read))
        } else if reads.iter().map(|read| (read.home, &read.index)).all_equal() {
            !self.epilogues[id.0] || reads.iter().all(Read::is_direct)
        } else {
            reads.len() == 2 && self.is_shift(id, &stage.value)
        }
    }

    /// Whether every stage that would take these reads stays within the limits.
    fn has_room(&self, reads: &[Read]) -> bool {
        let fits = |read: &Read| {
            let added = reads.iter().filter(|other| other.home == read.home).count();
            self.homes[&read.home].parts.len() + added < MOST_NODES
                && read.divisions() <= MOST_DIVISIONS
        };
        reads.len() <= MOST_NODES && reads.iter().all(fits)
    }

    /// Whether a view divides, and is so small that this is better done once than for each element
    /// of a map that reads it.
    fn repeats_divisions(&self, id: BufferId, view: &Expr, reads: &[Read]) -> bool {
        let repeats = |read: &Read| {
            !read.in_term && self.graph[read.home].size() / LEAST_REPEATS >= self.graph[id].size()
        };
        view.indices().iter().any(|i| i.op_count() > 0) && reads.iter().any(repeats)
    }

    /// Whether a node does little to one tensor of activations, and has no accumulators to run on.
    fn rescales(&self, id: BufferId, value: &Expr) -> bool {
        !self.graph[id].is_constant()
            && !self.epilogues[id.0]
            && value.cost() <= MOST_PACKED_COST
            && value.loads().count() == 1
    }

    fn accepts_reduction(&self, read: &Read) -> bool {
        read.is_direct() && !read.in_term && self.homes[&read.home].accepts_reduction
    }

    /// Whether no element is read more than once.
    fn is_once(&self, id: BufferId, read: &Read) -> bool {
        let home = &self.homes[&read.home];
        let axes = || home.axes.iter().chain(home.reduced.iter().filter(|_| read.in_term));
        let reads: Index = axes().map(Var::extent).product();
        // A concatenation or a padding reads each part for only some of its indices.
        let few = read.conditional && !read.in_term || reads.estimate() <= self.graph[id].size();
        few && axes().all(|axis| read.index.iter().any(|i| i.mentions(axis)))
    }

    /// Whether `value` subtracts something smaller that is itself computed, as centring does.
    /// Doing that twice is cheaper than storing it.
    fn is_shift(&self, id: BufferId, value: &Expr) -> bool {
        let Kind::Binary(Binary::Sub, left, right) = value.kind() else { return false };
        let smaller = |(shift, _): (BufferId, _)| {
            !self.graph[shift].is_constant() && self.graph[shift].size() < self.graph[id].size()
        };
        left.as_load().is_some() && right.as_load().is_some_and(smaller)
    }

    /// Makes a node the home of whatever is inlined into it.
    fn keep(&mut self, id: BufferId) {
        let stages = self.graph[id].stages();
        let Some(last) = stages.last() else { return };
        let accepts_reduction = self.graph[id].pure_stage().is_some() && !last.reduces();
        let (axes, reduced) = (last.axes.clone(), last.reduced_axes().to_vec());
        self.homes.insert(id, Home { axes, reduced, accepts_reduction, parts: Vec::new() });
        let top = Read {
            home: id,
            index: Vec::new(),
            conditional: false,
            in_term: false,
            in_packed: false,
        };
        stages.iter().flat_map(Stage::exprs).for_each(|expr| self.note_reads(expr, &top));
    }

    /// Inlines a node at each of its reads.
    fn place(&mut self, id: BufferId, stage: &Stage, reads: &[Read]) {
        for read in reads {
            let home = self.homes.get_mut(&read.home).expect("a reader is stored");
            let placed =
                home.parts.iter().find(|(node, index, _)| *node == id && *index == read.index);
            let value = placed.map(|(_, _, value)| value.clone()).unwrap_or_else(|| {
                let value = unrounded(self.graph, stage.at(&read.index));
                home.parts.push((id, read.index.clone(), value.clone()));
                value
            });
            if let Some(reduction) = value.reduction() {
                (home.reduced, home.accepts_reduction) = (reduction.binders().to_vec(), false);
            }
            self.note_reads(&value, read);
        }
    }

    /// Records the loads of `expr`, which is evaluated in the circumstances of `outer`.
    fn note_reads(&mut self, expr: &Expr, outer: &Read) {
        let is_boundary = |kind: &Kind| {
            matches!(kind, Kind::Guard { .. } | Kind::Lookup { .. } | Kind::Reduce { .. })
        };
        for node in expr.nodes_above(is_boundary) {
            let inner = match node.kind() {
                Kind::Load(id, index) if *id != outer.home => {
                    let read = Read { index: index.clone(), ..*outer };
                    self.reads.entry(*id).or_default().push(read);
                    continue;
                }
                Kind::Reduce { term, .. }
                    if let Some([left, right]) = term.factors()
                        && left.id() != right.id() =>
                {
                    let in_term = Read { in_term: true, ..outer.clone() };
                    self.note_reads(left, &in_term);
                    self.note_reads(right, &Read { in_packed: true, ..in_term });
                    continue;
                }
                Kind::Reduce { .. } => Read { in_term: true, ..outer.clone() },
                Kind::Guard { .. } | Kind::Lookup { .. } => {
                    Read { conditional: true, ..outer.clone() }
                }
                _ => continue,
            };
            node.children().into_iter().for_each(|child| self.note_reads(child, &inner));
        }
    }
}
