//! egg rewrites on chains of reshapes, transposes and maps of one operand.
//!
//! Views merge and cancel, which leaves the index simplifier less to prove, and maps move towards
//! the chain's source, where they can run on a contraction's accumulators. No value changes.

use crate::build::Value;
use crate::graph::{Form, Graph, Op};
use egg::{Analysis, Applier, CostFunction, DidMerge, EGraph, Extractor, Id, Language, PatternAst};
use egg::{RecExpr, Rewrite, Runner, SimpleScheduler, Subst, Symbol, define_language, rewrite};
use itertools::Itertools;
use std::sync::LazyLock;
use std::time::Duration;
use tensor_ir::{BufferId, Expr, Index, Stage};

const MOST_LINKS: usize = 8;
const MOST_NODES: usize = 400;
const MOST_ITERATIONS: usize = 8;

define_language! {
    enum Chain {
        "source" = Source,
        "reshape" = Reshape([Id; 2]),
        "transpose" = Transpose([Id; 2]),
        "map" = Map([Id; 2]),
        // A position in `Facts::lists`.
        Argument(usize),
    }
}

/// Each class knows its shape, and each argument its list: a shape, a permutation, or the node
/// that a map came from.
#[derive(Default)]
struct Facts {
    source: Vec<Index>,
    lists: Vec<Vec<Index>>,
}

type Chains = EGraph<Chain, Facts>;

impl Analysis<Chain> for Facts {
    type Data = Vec<Index>;

    fn make(chains: &mut Chains, node: &Chain, _: Id) -> Vec<Index> {
        match *node {
            Chain::Source => chains.analysis.source.clone(),
            Chain::Argument(list) => chains.analysis.lists[list].clone(),
            Chain::Reshape([like, _]) | Chain::Map([_, like]) => chains[like].data.clone(),
            Chain::Transpose([axes, x]) => {
                permuted(&chains[x].data, &permutation(&chains[axes].data))
            }
        }
    }

    fn merge(&mut self, _: &mut Vec<Index>, _: Vec<Index>) -> DidMerge {
        DidMerge(false, false)
    }
}

fn permutation(list: &[Index]) -> Vec<usize> {
    list.iter().map(|axis| axis.offset() as usize).collect()
}

fn permuted<T: Clone>(items: &[T], axes: &[usize]) -> Vec<T> {
    axes.iter().map(|&axis| items[axis].clone()).collect()
}

fn argument(chains: &mut Chains, list: Vec<Index>) -> Id {
    let lists = &mut chains.analysis.lists;
    let position = lists.iter().position(|other| *other == list).unwrap_or_else(|| {
        lists.push(list);
        lists.len() - 1
    });
    chains.add(Chain::Argument(position))
}

fn reshape(chains: &mut Chains, x: Id, shape: Vec<Index>) -> Id {
    let shape = argument(chains, shape);
    chains.add(Chain::Reshape([shape, x]))
}

fn transpose(chains: &mut Chains, x: Id, axes: impl IntoIterator<Item = usize>) -> Id {
    let axes = argument(chains, axes.into_iter().map(|axis| Index::from(axis as i64)).collect());
    chains.add(Chain::Transpose([axes, x]))
}

/// A right-hand side that is worked out from `?x` and the lists `?a` and `?b`, if it applies.
struct Derived(fn(&mut Chains, Id, &[Index], &[Index]) -> Option<Id>);

impl Applier<Chain, Facts> for Derived {
    fn apply_one(
        &self,
        chains: &mut Chains,
        class: Id,
        found: &Subst,
        _: Option<&PatternAst<Chain>>,
        _: Symbol,
    ) -> Vec<Id> {
        static VARS: LazyLock<[egg::Var; 3]> = LazyLock::new(|| {
            ["?x", "?a", "?b"].map(|name| name.parse().expect("it is a variable"))
        });
        let [a, b] = [VARS[1], VARS[2]]
            .map(|var| found.get(var).map(|&id| chains[id].data.clone()).unwrap_or_default());
        let equal = self.0(chains, found[VARS[0]], &a, &b);
        equal.filter(|&equal| chains.union(class, equal)).into_iter().collect()
    }
}

static RULES: LazyLock<[Rewrite<Chain, Facts>; 7]> = LazyLock::new(|| {
    [
        rewrite!("merge reshapes"; "(reshape ?a (reshape ?b ?x))" => "(reshape ?a ?x)"),
        rewrite!("map before reshape"; "(map ?f (reshape ?a ?x))" => "(reshape ?a (map ?f ?x))"),
        rewrite!("map before transpose"; "(map ?f (transpose ?a ?x))" => "(transpose ?a (map ?f ?x))"),
        rewrite!("idle reshape"; "(reshape ?a ?x)" => { Derived(idle_reshape) }),
        rewrite!("merge transposes"; "(transpose ?a (transpose ?b ?x))" => { Derived(one_transpose) }),
        rewrite!("transpose of unit axes"; "(transpose ?a ?x)" => { Derived(transpose_as_reshape) }),
        rewrite!("transpose before merging"; "(transpose ?a (reshape ?b ?x))" => { Derived(transpose_first) }),
    ]
});

fn idle_reshape(chains: &mut Chains, x: Id, shape: &[Index], _: &[Index]) -> Option<Id> {
    (chains[x].data == shape).then_some(x)
}

fn one_transpose(chains: &mut Chains, x: Id, second: &[Index], first: &[Index]) -> Option<Id> {
    Some(transpose(chains, x, permuted(&permutation(first), &permutation(second))))
}

/// A transpose that moves only axes of size one leaves the elements in order.
fn transpose_as_reshape(chains: &mut Chains, x: Id, axes: &[Index], _: &[Index]) -> Option<Id> {
    let (shape, axes) = (chains[x].data.clone(), permutation(axes));
    axes.iter()
        .filter(|&&axis| shape[axis] != 1)
        .is_sorted()
        .then(|| reshape(chains, x, permuted(&shape, &axes)))
}

/// If each axis of `merged` is a run of the axes of `x`, those runs can be moved instead.
fn transpose_first(chains: &mut Chains, x: Id, axes: &[Index], merged: &[Index]) -> Option<Id> {
    let (shape, axes) = (chains[x].data.clone(), permutation(axes));
    let mut start = 0;
    let runs = merged.iter().map(|size| {
        let end = (start + 1..=shape.len())
            .find(|&end| shape[start..end].iter().product::<Index>() == *size)?;
        Some(std::mem::replace(&mut start, end)..end)
    });
    let runs: Vec<_> = runs.collect::<Option<_>>()?;
    (start == shape.len()).then(|| {
        let moved = transpose(chains, x, permuted(&runs, &axes).into_iter().flatten());
        reshape(chains, moved, permuted(merged, &axes))
    })
}

/// Counts each view, and again for each map that comes after it.
struct Effort;

impl CostFunction<Chain> for Effort {
    /// The effort, and the views.
    type Cost = (usize, usize);

    fn cost<C: FnMut(Id) -> Self::Cost>(&mut self, node: &Chain, mut of: C) -> Self::Cost {
        let (effort, views) = node.children().last().map_or((0, 0), |&operand| of(operand));
        match node {
            Chain::Source | Chain::Argument(_) => (0, 0),
            Chain::Map(_) => (effort + views + 1, views),
            Chain::Reshape(_) | Chain::Transpose(_) => (effort + 1, views + 1),
        }
    }
}

/// The operand of a node that can be a link in a chain.
fn previous(graph: &Graph, id: BufferId) -> Option<BufferId> {
    let (node, operand) = (&graph[id], graph.operands(id).exactly_one().ok()?);
    let is_map = |stage: &Stage| {
        let plain = |node: &&Expr| {
            node.binders().is_empty() && (node.indices().is_empty() || node.as_load().is_some())
        };
        graph[operand].result.shape == node.result.shape
            && stage.loads().all(|(_, index)| index == stage.store)
            && stage.value.nodes().iter().all(plain)
    };
    (is_view(graph, id) || node.pure_stage().is_some_and(is_map)).then_some(operand)
}

fn is_view(graph: &Graph, id: BufferId) -> bool {
    matches!(graph[id].op, Op::Compute(_, Form::Reshape | Form::Transpose(_)))
}

pub(crate) fn simplify_chains(graph: &mut Graph) {
    let order = graph.prune();
    let mut taken = vec![false; graph.next_id().0];
    let exposed = graph.exposed();
    for id in order.into_iter().rev() {
        let (source, links) = take_chain(graph, id, &exposed, &mut taken);
        // There is something to gain only if a view comes before another link.
        if links.iter().rev().skip(1).any(|&link| is_view(graph, link)) {
            let (best, lists) = cheapest(chains_of(graph, source, &links));
            rebuild(graph, source, id, &best, &lists);
        }
    }
}

/// The source and the links of the chain that ends at `last`, whose links are then `taken`.
fn take_chain(
    graph: &Graph,
    last: BufferId,
    exposed: &[bool],
    taken: &mut [bool],
) -> (BufferId, Vec<BufferId>) {
    let (mut source, mut links) = (last, Vec::new());
    let is_private = |link: BufferId| !exposed[link.0] && graph.users(link).count() == 1;
    while links.len() < MOST_LINKS
        && !taken[source.0]
        && (source == last || is_private(source))
        && let Some(operand) = previous(graph, source)
    {
        taken[source.0] = true;
        links.insert(0, std::mem::replace(&mut source, operand));
    }
    (source, links)
}

/// An e-graph that holds one chain, and the class of its end.
fn chains_of(graph: &Graph, source: BufferId, links: &[BufferId]) -> (Chains, Id) {
    let mut chains =
        Chains::new(Facts { source: graph[source].result.shape.clone(), lists: Vec::new() });
    let start = chains.add(Chain::Source);
    let root = links.iter().fold(start, |x, &link| match &graph[link].op {
        Op::Compute(_, Form::Reshape) => reshape(&mut chains, x, graph[link].result.shape.clone()),
        Op::Compute(_, Form::Transpose(axes)) => transpose(&mut chains, x, axes.iter().copied()),
        _ => {
            let function = argument(&mut chains, vec![Index::from(link.0 as i64)]);
            chains.add(Chain::Map([function, x]))
        }
    });
    (chains, root)
}

/// The best chain that the rules find, and the lists that its arguments stand for.
fn cheapest((chains, root): (Chains, Id)) -> (RecExpr<Chain>, Vec<Vec<Index>>) {
    let runner = Runner::<_, _>::new(Facts::default())
        .with_egraph(chains)
        .with_scheduler(SimpleScheduler)
        .with_node_limit(MOST_NODES)
        .with_iter_limit(MOST_ITERATIONS)
        .with_time_limit(Duration::MAX);
    let chains = runner.run(&*RULES).egraph;
    let (_, best) = Extractor::new(&chains, Effort).find_best(root);
    (best, chains.analysis.lists)
}

/// Adds the nodes of `chain`, and makes `last` a view of its end.
fn rebuild(
    graph: &mut Graph,
    source: BufferId,
    last: BufferId,
    chain: &RecExpr<Chain>,
    lists: &[Vec<Index>],
) {
    let list = |id: Id| match chain[id] {
        Chain::Argument(n) => &lists[n],
        _ => unreachable!("it is an argument"),
    };
    graph.label_as(last);
    let mut value = graph.value(source);
    for node in chain.iter() {
        value = match *node {
            Chain::Source | Chain::Argument(_) => continue,
            Chain::Reshape([shape, _]) => graph.reshape(&value, list(shape)),
            Chain::Transpose([axes, _]) => graph.transpose(&value, &permutation(list(axes))),
            Chain::Map([function, _]) => {
                map_like(graph, BufferId(list(function)[0].offset() as usize), &value)
            }
        };
    }
    graph.redefine(last, Op::reshape(last, &value, value.shape()));
}

/// Does to `operand` what the node `map` does to its own.
fn map_like(graph: &mut Graph, map: BufferId, operand: &Value) -> Value {
    let (dtype, body) = (graph[map].result.dtype, graph[map].stages()[0].value.clone());
    graph.label_as(map);
    graph.compute(dtype, operand.shape(), |index| {
        let element = operand.at(index);
        body.replace_loads(|_, _| Some(element.clone()))
    })
}
