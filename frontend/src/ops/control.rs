//! `If`, `Loop` and `Scan`. What is decided in advance is inlined, and the rest becomes a call.

use super::cumulative::directed;
use super::general;
use super::prelude::*;
use crate::error::{Error, Fault};
use crate::nest::{self, Loop, Outcome};
use crate::proto::GraphProto;
use crate::scope::Item;
use std::cell::Cell;

pub const OPERATORS: &[Operator] = &[
    general("If", 1, branch),
    general("Loop", 1, repeat),
    general("Scan", 8, batched_scan),
    general("Scan", 9, scan),
];

/// The most iterations that are unrolled, so that the sequences which they carry stay lists.
const MAX_UNROLLED: i64 = 64;

/// The only element of `value`, as a tensor of rank zero.
fn scalar(g: &mut Builder, value: &Value, dtype: DType) -> Result<Value> {
    let element = g.single(value)?;
    Ok(g.compute(dtype, &[], |_| element))
}

/// The value of an integer or boolean scalar, if it is a constant.
fn decided(g: &mut Builder, scalar: &Value) -> Option<i64> {
    g.known(scalar)?[0].as_constant()
}

/// A body's outputs, of which the first `carried` are states.
fn outcome(outputs: &[Item], carried: usize) -> Result<Outcome> {
    let (states, rows) = outputs
        .split_at_checked(carried)
        .ok_or_else(|| invalid!("the body has too few outputs"))?;
    Ok(Outcome { states: states.to_vec(), rows: Item::tensors(rows)? })
}

fn items(Outcome { states, rows }: Outcome) -> Vec<Item> {
    states.into_iter().chain(rows.into_iter().map(Item::Tensor)).collect()
}

fn branch(g: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let condition = scalar(g, n.input(0)?, DType::Bool)?;
    let (names, captures) = n.scope.captures(n.proto);
    let side = |g: &mut Builder, taken, captures: &[Item]| {
        let graph = n.required(if taken { "then_branch" } else { "else_branch" })?;
        n.scope.import_subgraph(g, graph, Vec::new(), (&names, captures))
    };
    if let Some(taken) = decided(g, &condition) {
        return side(g, taken != 0, &captures);
    }
    let failed = Cell::new(None);
    let chosen = nest::choose(g, &condition, &captures, |g, taken, captures| {
        side(g, taken, captures).inspect_err(|_| failed.set(Some(taken)))
    });
    // The sides may differ in rank, or one may make no sense for these inputs. Neither matters if
    // the caller can decide the condition. Otherwise such a side fails only the runs that take it.
    chosen.or_else(|fault| match (fault, g.not_constant(&condition), failed.get()) {
        (request @ Fault::Placed(Error::NeedsValue { .. }), ..)
        | (_, request @ Fault::Placed(_), _) => Err(request),
        (Fault::Placed(error @ Error::Invalid { .. }), _, Some(failed)) => {
            let taken = g.data_size(condition.at(&[]));
            g.require(if failed { -taken } else { taken - 1 }, &error.to_string(), &[])?;
            side(g, !failed, &captures)
        }
        (fault, ..) => Err(fault),
    })
}

fn repeat(g: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let (limit, start) = (n.optional(0)?, n.optional(1)?);
    let counted = limit.is_some() && start.is_none();
    let mut given_or = |given: Option<&Value>, default: Scalar| match given {
        Some(given) => scalar(g, given, default.dtype()),
        None => Ok(g.fill(default.dtype(), &[], default)),
    };
    let (limit, start) = (given_or(limit, i64::MAX.into())?, given_or(start, true.into())?);
    let states = (2..n.inputs.len()).map(|position| n.item(position)).collect_vec();
    let (graph, (names, captures)) = (n.required("body")?, n.scope.captures(n.proto));
    let body = |g: &mut Builder, counter: &Value, states: Vec<Item>, captures: &[Item]| {
        let (carried, running) = (states.len(), g.fill(DType::Bool, &[], true.into()));
        let own = [(counter, 0), (&running, 1)].map(|(x, input)| as_declared(g, graph, input, x));
        let inputs = own.into_iter().map(Item::Tensor).chain(states);
        let outputs = n.scope.import_subgraph(g, graph, inputs.collect(), (&names, captures))?;
        let (going, outputs) =
            outputs.split_first().ok_or_else(|| invalid!("the body has no outputs"))?;
        let going = if counted { running } else { scalar(g, going.tensor()?, DType::Bool)? };
        Ok((going, outcome(outputs, carried)?))
    };
    let whole = Loop { limit, start, states: &states, invariants: &captures };
    if states.iter().any(|state| !matches!(state, Item::Tensor(_)))
        && let Some(outcome) = unroll(g, &whole, &body)?
    {
        return Ok(items(outcome));
    }
    g.set_label(n.proto.label());
    whole.build(g, &body).map(items)
}

/// A scalar for one of the body's inputs. Some exporters declare these as vectors of one element.
fn as_declared(g: &mut Builder, body: &GraphProto, input: usize, scalar: &Value) -> Value {
    let declared = || body.input.get(input)?.r#type.as_ref()?.tensor_type.as_ref()?.shape.as_ref();
    let is_vector = declared().is_some_and(|shape| shape.dim.len() == 1);
    if is_vector { g.unsqueeze(scalar, 0) } else { scalar.clone() }
}

/// Inlines every iteration, if they are known to be few and at least one.
fn unroll(
    g: &mut Builder,
    whole: &Loop,
    body: &nest::Body<Value, (Value, Outcome)>,
) -> Result<Option<Outcome>> {
    let Some(trips @ 1..=MAX_UNROLLED) = decided(g, &whole.limit) else { return Ok(None) };
    let (mut going, mut states, mut rows) =
        (whole.start.clone(), whole.states.to_vec(), Vec::new());
    for trip in 0..trips {
        if decided(g, &going) != Some(1) {
            return Ok(None);
        }
        let counter = g.fill(DType::I64, &[], trip.into());
        g.counters.push(counter.clone());
        let (next, outcome) = body(g, &counter, states, whole.invariants)?;
        g.counters.pop();
        (going, states) = (next, outcome.states);
        rows.push(outcome.rows.iter().map(|row| g.unsqueeze(row, 0)).collect_vec());
    }
    let stack = |output: usize| {
        let parts = rows.iter().map(|rows| &rows[output]).collect_vec();
        same_type(&parts)?;
        g.concat(&parts, 0)
    };
    Ok(Some(Outcome { states, rows: (0..rows[0].len()).map(stack).try_collect()? }))
}

/// Runs `body` on the states, the slices of `inputs` along their first axes, and the captures.
fn zip(
    g: &mut Builder,
    states: &[Item],
    inputs: &[Value],
    captures: &[Item],
    body: impl Fn(&mut Builder, Vec<Item>, Vec<Value>, &[Item]) -> Result<Outcome>,
) -> Result<Outcome> {
    ensure!(
        !inputs.is_empty() && inputs.iter().all(|x| x.rank() > 0),
        "there must be an axis to scan"
    );
    let mut lengths = inputs.iter().map(|x| &x.shape()[0]);
    let length = lengths.try_fold(inputs[0].shape()[0].clone(), |a, b| g.same_size(&a, b))?;
    let invariants =
        inputs.iter().cloned().map(Item::Tensor).chain(captures.iter().cloned()).collect_vec();
    nest::sweep(g, &length, states, &invariants, &|g, step, states, invariants| {
        let (whole, captures) = invariants.split_at(inputs.len());
        let slices = Item::tensors(whole)?.iter().map(|x| g.row(x, step)).collect();
        body(g, states, slices, captures)
    })
}

/// The body of a `Scan` along the first axes of the last `num_scan_inputs` of `inputs`, once
/// `prepare` has been applied to each of those and its position among them.
fn scan_body(
    g: &mut Builder,
    n: &Node,
    inputs: &[Value],
    (names, captures): (&[&str], &[Item]),
    prepare: impl Fn(&mut Builder, usize, &Value) -> Result<Value>,
) -> Result<Outcome> {
    let scanned = usize::try_from(n.required::<i64>("num_scan_inputs")?).ok();
    let carried = scanned.and_then(|scanned| inputs.len().checked_sub(scanned));
    let (states, inputs) =
        inputs.split_at(carried.ok_or_else(|| invalid!("there are too few inputs"))?);
    let states = states.iter().cloned().map(Item::Tensor).collect_vec();
    let inputs: Vec<_> =
        inputs.iter().enumerate().map(|(at, x)| prepare(g, at, x)).try_collect()?;
    zip(g, &states, &inputs, captures, |g, mut states, slices, captures| {
        let carried = states.len();
        states.extend(slices.into_iter().map(Item::Tensor));
        outcome(
            &n.scope.import_subgraph(g, n.required("body")?, states, (names, captures))?,
            carried,
        )
    })
}

/// An entry of an attribute that lists a number for each scanned input or output.
fn entry(n: &Node, name: &str, position: usize) -> Result<i64> {
    Ok(n.get::<Vec<i64>>(name, Vec::new())?.get(position).copied().unwrap_or(0))
}

fn scan(g: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let inputs: Vec<_> =
        (0..n.inputs.len()).map(|position| n.input(position).cloned()).try_collect()?;
    let (names, captures) = n.scope.captures(n.proto);
    let mut outcome = scan_body(g, n, &inputs, (&names, &captures), |g, position, x| {
        let x = g.move_axis(x, sizes::axis(entry(n, "scan_input_axes", position)?, x.rank())?, 0);
        Ok(directed(g, &x, 0, entry(n, "scan_input_directions", position)? != 0))
    })?;
    for (position, rows) in outcome.rows.iter_mut().enumerate() {
        let ordered = directed(g, rows, 0, entry(n, "scan_output_directions", position)? != 0);
        *rows = g.move_axis(
            &ordered,
            0,
            sizes::axis(entry(n, "scan_output_axes", position)?, rows.rank())?,
        );
    }
    Ok(items(outcome))
}

/// In opset 8, every input and output has a batch axis in front.
fn batched_scan(g: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    if n.optional(0)?.is_some() {
        return Err(unsupported!("sequence_lens"));
    }
    let inputs: Vec<_> =
        (1..n.inputs.len()).map(|position| n.input(position).cloned()).try_collect()?;
    let (names, captures) = n.scope.captures(n.proto);
    let batches = zip(g, &[], &inputs, &captures, |g, _, inputs, captures| {
        let outcome = scan_body(g, n, &inputs, (&names, captures), |g, position, x| {
            Ok(directed(g, x, sizes::axis(0, x.rank())?, entry(n, "directions", position)? != 0))
        })?;
        Ok(Outcome { states: Vec::new(), rows: Item::tensors(&items(outcome))? })
    });
    batches.map(items)
}
