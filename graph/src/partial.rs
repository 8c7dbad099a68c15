//! Lets the threads share a long reduction to a single value, by storing partial results first.

use crate::graph::{Form, Graph, Node, Op};
use tensor_ir::{Expr, Index, Kind, Machine, Stage, Substitution, Var};

/// The terms from which a second pass costs less than the idle threads do.
const LEAST_TERMS: i64 = 1 << 16;

/// The terms in a part below which finishing it costs more than the threads save.
const LEAST_PART: i64 = 256;

pub(crate) fn split_reductions(graph: &mut Graph, machine: &Machine) {
    for id in graph.prune().into_iter().filter(|_| machine.threads > 1) {
        let is_long = |stage: &&Stage| stage.iterations().estimate() >= LEAST_TERMS;
        let single = graph[id].pure_stage().filter(|stage| stage.axes.is_empty());
        let Some(stage) = single.filter(is_long).cloned() else { continue };
        let Some(total) = stage.value.reduction() else { continue };
        let (Kind::Reduce { op, .. }, Some((part, value))) = (total.kind(), parts(graph, total))
        else {
            continue;
        };
        let (partial, shape) = (graph.next_id(), [part.extent().clone()]);
        let at = |index: &[Index]| Substitution::of([(part, index[0].clone())]).apply(&value);
        let first = Op::Compute(vec![Stage::pure(partial, &shape, at)], Form::General);
        graph.add(Node::new(&graph[id].labels[0], total.dtype(), &shape, first));
        let combined = Expr::reduce(*op, &shape, |r| Expr::load(partial, total.dtype(), r.into()));
        graph.set_stage(id, stage.with_reduction(&combined));
    }
}

/// A variable that runs over consecutive parts of the memory that `total` reads, and each one's result.
fn parts(graph: &Graph, total: &Expr) -> Option<(Var, Expr)> {
    let Kind::Reduce { op, axes, term } = total.kind() else { return None };
    let (id, index) = term.loads().max_by_key(|(id, _)| graph[*id].size())?;
    let address = graph[id].result.address(index);
    let long = axes.iter().filter(|axis| axis.extent().estimate() > 1);
    let outer = long.max_by_key(|axis| address.mean_stride(axis) as i64)?;
    let mut rest: Vec<_> = axes.iter().filter(|&axis| axis != outer).cloned().collect();
    let terms = rest.iter().map(Var::extent).product::<Index>().estimate();
    if terms >= LEAST_PART {
        return Some((outer.clone(), Expr::reduce_over(*op, rest, term.clone())));
    }
    let length = outer.extent().as_constant()?;
    let count = (2..=LEAST_TERMS / LEAST_PART).rfind(|count| length % count == 0)?;
    let (part, within) = (Var::below("part", count), Var::below(outer.name(), length / count));
    let place = Index::from(&part) * (length / count) + &within;
    rest.push(within);
    Some((
        part,
        Expr::reduce_over(*op, rest, Substitution::of([(outer.clone(), place)]).apply(term)),
    ))
}
