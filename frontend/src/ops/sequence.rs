//! Sequences and optionals, inside a model.

use super::general;
use super::prelude::*;
use super::shape::without_axes;
use crate::scope::Item;
use crate::sequence::{Members, Sequence};

pub const OPERATORS: &[Operator] = &[
    general("SequenceEmpty", 11, |_, n| Ok(listed(n.get("dtype", DType::F32)?, Vec::new()))),
    general("SequenceConstruct", 11, construct),
    general("SplitToSequence", 11, split),
    general("SequenceInsert", 11, insert),
    general("SequenceErase", 11, erase),
    general("SequenceMap", 17, map),
    op("SequenceAt", 11, at),
    op("SequenceLength", 11, |g, n| Ok(g.sizes(DType::I64, &[], vec![sequence(n)?.length()]))),
    op("ConcatFromSequence", 11, concat),
    general("Optional", 15, |_, n| Ok(vec![n.item(0)])),
    general("OptionalGetElement", 15, |_, n| match n.item(0) {
        Item::Absent => Err(invalid!("the optional is empty")),
        item => Ok(vec![item]),
    }),
    op("OptionalHasElement", 15, |g, n| {
        Ok(g.fill(DType::Bool, &[], (!matches!(n.item(0), Item::Absent)).into()))
    }),
];

/// The most tensors that one is split into.
pub const MAX_PARTS: i64 = 1 << 16;

fn listed(dtype: DType, list: Vec<Value>) -> Vec<Item> {
    vec![Item::Sequence(Sequence { dtype, members: Members::Listed(list) })]
}

/// The first input.
fn sequence<'n>(n: &'n Node) -> Result<&'n Sequence> {
    match n.inputs.first() {
        Some(Some(Item::Sequence(sequence))) => Ok(sequence),
        _ => Err(invalid!("input 0 must be a sequence")),
    }
}

fn construct(_: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let members = n.variadic()?;
    Ok(listed(members[0].dtype(), members.into_iter().cloned().collect()))
}

fn split(g: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let (x, given) = (n.input(0)?, n.optional(1)?);
    let axis = sizes::axis(n.get("axis", 0)?, x.rank())?;
    let total = &x.shape()[axis];
    let lengths = match given {
        Some(lengths) if lengths.rank() > 0 => g.indices(lengths)?,
        _ => {
            let each = given.map_or(Ok(vec![1]), |each| g.ints(each))?[0];
            ensure!(each > 0, "the parts must have a positive length");
            let total = g.fixed(total)?;
            if total / each > MAX_PARTS {
                return Err(unsupported!("a split into more than {MAX_PARTS} parts"));
            }
            (0..total).step_by(each as usize).map(|start| each.min(total - start).into()).collect()
        }
    };
    n.scope.spend(lengths.len())?;
    g.same_size(&lengths.iter().sum(), total)?;
    let squeeze = given.is_none() && !n.get("keepdims", true)?;
    let (mut start, mut parts) = (Index::from(0), Vec::new());
    for length in lengths {
        g.require_shape(&[length.clone(), total - &start - &length])?;
        let part = g.narrow(x, axis, &start, &length);
        parts.push(if squeeze { without_axes(g, &part, &[axis]) } else { part });
        start = start + length;
    }
    Ok(listed(x.dtype(), parts))
}

/// A position of at most `last`, which is also the default. A negative one counts from the end.
fn position(
    g: &mut Builder,
    sequence: &Sequence,
    given: Option<&Value>,
    last: Index,
) -> Result<Index> {
    let given = given.map_or(Ok(vec![last.clone()]), |given| g.indices(given))?;
    let [given] = &given[..] else { return Err(invalid!("the position must be one number")) };
    let position = match given == &last {
        true => last.clone(),
        false => given + (-given).greater(0).lesser(1) * sequence.length(),
    };
    let shown = [given.clone(), sequence.length()];
    g.require(
        position.lesser(last - &position),
        "a position is outside a sequence of this length",
        &shown,
    )?;
    Ok(position)
}

fn at(g: &mut Builder, n: &Node) -> Result<Value> {
    let sequence = sequence(n)?;
    let position = position(g, sequence, Some(n.input(1)?), sequence.length() - 1)?;
    member(g, sequence, &position)
}

fn member(g: &mut Builder, sequence: &Sequence, position: &Index) -> Result<Value> {
    match (&sequence.members, position.as_constant()) {
        (Members::Listed(list), Some(position)) => Ok(list[position as usize].clone()),
        _ => sequence.pack(g, &[])?.member(g, position),
    }
}

fn insert(g: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let (sequence, member) = (sequence(n)?, n.input(1)?);
    ensure!(member.dtype() == sequence.dtype, "the tensor must have the type of the sequence");
    let position = position(g, sequence, n.optional(2)?, sequence.length())?;
    splice(g, sequence, &position, 0, vec![member.clone()])
}

fn erase(g: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let sequence = sequence(n)?;
    let position = position(g, sequence, n.optional(1)?, sequence.length() - 1)?;
    splice(g, sequence, &position, 1, Vec::new())
}

/// Puts `new` in place of the `removed` members at `position`.
fn splice(
    g: &mut Builder,
    old: &Sequence,
    position: &Index,
    removed: usize,
    new: Vec<Value>,
) -> Result<Vec<Item>> {
    let dtype = old.dtype;
    if let (Members::Listed(list), Some(position)) = (&old.members, position.as_constant()) {
        let (front, back) = list.split_at(position as usize);
        return Ok(listed(dtype, [front, &new, &back[removed..]].concat()));
    }
    let new = Sequence { dtype, members: Members::Listed(new) };
    let new = new.pack(g, &old.shared()?.unwrap_or_default())?;
    let packed =
        old.pack(g, &new.shared)?.splice(g, [position, &(position + removed as i64)], &new)?;
    Ok(vec![Item::Sequence(Sequence { dtype, members: Members::Packed(packed) })])
}

fn concat(g: &mut Builder, n: &Node) -> Result<Value> {
    let (sequence, stack) = (sequence(n)?, n.get("new_axis", false)?);
    g.require(sequence.length() - 1, "a sequence to be joined is empty", &[sequence.length()])?;
    let rank = sequence.shared()?.unwrap_or_default().len();
    let axis = sizes::axis(n.required("axis")?, rank + usize::from(stack))?;
    match &sequence.members {
        Members::Packed(packed) if stack => packed.stack(g, axis),
        Members::Packed(packed) => packed.concat(g, axis),
        Members::Listed(list) => {
            n.scope.spend(list.len())?;
            let part =
                |member| if stack { g.unsqueeze(member, axis) } else { Value::clone(member) };
            let parts = list.iter().map(part).collect_vec();
            g.concat(&parts.iter().collect_vec(), axis)
        }
    }
}

fn map(g: &mut Builder, n: &Node) -> Result<Vec<Item>> {
    let length = sequence(n)?.length();
    let count = g.fixed(&length)? as usize;
    if count == 0 {
        return Err(unsupported!("a map over a sequence that is always empty"));
    }
    let (body, (names, captured)) = (n.required("body")?, n.scope.captures(n.proto));
    let mut results = vec![Vec::new(); n.proto.output.len()];
    for position in 0..count {
        let input = |input| match n.item(input) {
            Item::Sequence(sequence) => {
                g.same_size(&sequence.length(), &length)?;
                member(g, &sequence, &(position as i64).into()).map(Item::Tensor)
            }
            whole => Ok(whole),
        };
        let inputs = (0..n.inputs.len()).map(input).try_collect()?;
        let outputs = n.scope.import_subgraph(g, body, inputs, (&names, &captured))?;
        ensure!(outputs.len() == results.len(), "the body must give a tensor for each output");
        for (result, output) in results.iter_mut().zip(outputs) {
            result.push(output.tensor()?.clone());
        }
    }
    Ok(results.into_iter().flat_map(|list| listed(list[0].dtype(), list)).collect())
}
