//! Sequence operators that hand a state of fixed size from one call to the next.

use super::activation::sigmoid;
use super::interpolate::number;
use super::prelude::*;
use crate::nest::{self, Outcome};
use crate::scope::Item;

pub const OPERATORS: &[Operator] = &[
    multi("LinearAttention", 27, linear_attention),
    multi("CausalConvWithState", 27, causal_conv),
];

const REAL: DType = DType::F32;

fn causal_conv(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (x, weights) = (n.float_input(0)?, n.input(1)?);
    let ([batch, channels, length], [.., taps]) = (dims(x)?, dims::<3>(weights)?);
    g.same_shape(weights.shape(), &[channels.clone(), 1.into(), taps.clone()])?;
    let dilation = sizes::count("dilation", n.get("dilation", 1)?)?;
    let history = [batch.clone(), channels.clone(), (taps - 1) * dilation];
    g.require_shape(&history)?;
    let past = n.optional(3)?.cloned().unwrap_or_else(|| g.fill(x.dtype(), &history, 0.into()));
    same_type(&[x, weights, &past])?;
    g.same_shape(past.shape(), &history)?;
    let samples = g.concat(&[&past, x], 2)?;
    let mut y = g.compute(x.dtype().register(), x.shape(), |i| {
        Expr::sum(std::slice::from_ref(taps), |r| {
            samples.at(&replaced(i, 2, &r[0] * dilation + &i[2]))
                * weights.at(&[i[1].clone(), 0.into(), r[0].clone()])
        })
    });
    if let Some(bias) = n.optional(2)? {
        same_type(&[x, bias])?;
        let bias = super::normalization::per_channel(g, x, bias)?;
        y = g.map(y.dtype(), [&y, &bias], |[y, bias]| y + bias)?;
    }
    if n.choice("activation", &[("none", false), ("silu", true), ("swish", true)])? {
        y = g.unary(&y, |y| sigmoid(&y) * y);
    }
    Ok(vec![g.cast(&y, x.dtype()), g.narrow(&samples, 2, length, &history[2])])
}

/// The input at `position`, `[batch, steps, heads * width]`, as `[steps, batch, heads, width]`.
fn by_step(g: &mut Builder, n: &Node, position: usize, heads: i64) -> Result<Value> {
    let x = n.float_input(position)?;
    let [batch, steps, packed] = dims(x)?;
    g.same_shape(&x.shape()[..2], &n.input(0)?.shape()[..2])?;
    let width = g.divide(packed, &heads.into())?;
    let x = g.reshape(x, &[batch.clone(), steps.clone(), heads.into(), width]);
    let x = g.cast(&x, REAL);
    Ok(g.move_axis(&x, 1, 0))
}

/// `x`, with each of its heads repeated until there are `heads`.
fn repeated(g: &mut Builder, x: &Value, axis: usize, heads: i64) -> Result<Value> {
    let group = g.divide(&heads.into(), &x.shape()[axis])?;
    let shape = replaced(x.shape(), axis, heads);
    Ok(g.compute(x.dtype(), &shape, |i| x.at(&replaced(i, axis, &i[axis] / group))))
}

/// What each head's state, `[batch, heads, keys, values]`, holds for a vector of keys.
fn recalled(g: &mut Builder, keys: &Value, state: &Value) -> Value {
    g.compute(REAL, &replaced(keys.shape(), 2, &state.shape()[3]), |i| {
        Expr::sum(&keys.shape()[2..], |r| {
            keys.at(&replaced(i, 2, &r[0])) * state.at(&[&i[..2], r, &i[2..]].concat())
        })
    })
}

/// The queries, keys, values, decays and rates of every step. The last two may be absent.
fn step_inputs(g: &mut Builder, n: &Node) -> Result<[Option<Value>; 5]> {
    let rules = [
        ("gated_delta", (true, true)),
        ("gated", (true, false)),
        ("delta", (false, true)),
        ("linear", (false, false)),
    ];
    let (gated, corrected) = n.choice("update_rule", &rules)?;
    let (queries, keys) = (n.count("q_num_heads")?, n.count("kv_num_heads")?);
    let heads = if n.get("v_num_heads", 0)? == 0 { keys } else { n.count("v_num_heads")? };
    let (query, key) = (by_step(g, n, 0, queries)?, by_step(g, n, 1, keys)?);
    g.same_size(&query.shape()[3], &key.shape()[3])?;
    let (query, key) = (repeated(g, &query, 2, queries.max(heads))?, repeated(g, &key, 2, heads)?);
    let decay = gated.then(|| by_step(g, n, 4, heads).and_then(|x| g.stretch(&x, key.shape())));
    let rate =
        corrected.then(|| by_step(g, n, 5, 1)).transpose()?.map(|rate| g.move_axis(&rate, 3, 2));
    let value = by_step(g, n, 2, heads)?;
    let rate = rate.map(|rate| g.stretch(&rate, value.shape()));
    Ok([Some(query), Some(key), Some(value), decay.transpose()?, rate.transpose()?])
}

/// One step's new state and its output.
fn step(g: &mut Builder, mut state: Value, inputs: &[Option<Value>]) -> Result<(Value, Value)> {
    let [Some(query), Some(key), Some(value), decay, rate] = inputs else {
        unreachable!("only the last two are optional")
    };
    if let Some(decay) = decay {
        let kept = g.unary(decay, |decay| decay.exp());
        state = g.compute(REAL, state.shape(), |i| state.at(i) * kept.broadcast_at(&i[..3]));
    }
    let mut update = value.clone();
    if let Some(rate) = rate {
        let known = recalled(g, key, &state);
        update =
            g.map(REAL, [value, &known, rate], |[value, known, rate]| (value - known) * rate)?;
    }
    let state = g.compute(REAL, state.shape(), |i| {
        key.at(&i[..3]) * update.at(&[&i[..2], &i[3..]].concat()) + state.at(i)
    });
    let shared = repeated(g, &state, 1, g.fixed(&query.shape()[1])?)?;
    Ok((state, recalled(g, query, &shared)))
}

fn linear_attention(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (dtype, inputs) = (n.input(0)?.dtype(), step_inputs(g, n)?);
    let [steps, batch, heads, width] =
        dims(inputs[1].as_ref().expect("keys are required"))?.clone();
    let shape = [batch, heads.clone(), width.clone(), &n.input(2)?.shape()[2] / heads];
    let past = n.optional(3)?.cloned().unwrap_or_else(|| g.fill(dtype, &shape, 0.into()));
    g.same_shape(past.shape(), &shape)?;
    let initial = [Item::Tensor(g.checked(REAL, &shape, |i| past.at(i))?)];
    let inputs = inputs.map(|input| input.map_or(Item::Absent, Item::Tensor));
    let outcome = nest::sweep(g, &steps, &initial, &inputs, &|g, time, states, inputs| {
        let now =
            inputs.iter().map(|input| input.tensor().ok().map(|x| g.row(x, time))).collect_vec();
        let (state, output) = step(g, states[0].tensor()?.clone(), &now)?;
        let rows = [output].into_iter().chain(n.wants(2).then(|| state.clone())).collect();
        Ok(Outcome { states: vec![Item::Tensor(state)], rows })
    })?;
    let scale = match n.get("scale", 0.0)? {
        0.0 => number(REAL, width).sqrt().reciprocal(),
        scale => Expr::number(REAL, scale),
    };
    let y = g.map(dtype, [&outcome.rows[0]], |[y]| y * scale)?;
    let y = g.move_axis(&y, 0, 1);
    let y = g.reshape(&y, &[&y.shape()[..2], &[y.shape()[2..].iter().product()]].concat());
    let trajectory = outcome.rows.get(1).map(|states| g.move_axis(states, 0, 1));
    let states = [outcome.states[0].tensor()?].into_iter().chain(&trajectory);
    Ok([y].into_iter().chain(states.map(|state| g.cast(state, past.dtype()))).collect())
}
