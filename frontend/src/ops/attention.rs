//! ONNX's own attention operators.

use super::heads::{self, Band};
use super::prelude::*;
use crate::scope::Item;

pub const OPERATORS: &[Operator] = &[
    multi("Attention", 23, attention),
    op("FlexAttention", 1, flexible).domain("ai.onnx.preview"),
];

fn attention(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let query = heads::split(g, n.input(0)?, || n.count("q_num_heads"))?;
    let key = heads::split(g, n.input(1)?, || n.count("kv_num_heads"))?;
    let value = heads::split(g, n.float_input(2)?, || n.count("kv_num_heads"))?;
    let band = band(g, n, &query.shape()[2])?;
    let key = heads::appended(g, n.optional(4)?, &key)?;
    let value = heads::appended(g, n.optional(5)?, &value)?;

    let scores = heads::scores(g, &query, &key, n.attribute("scale")?)?;
    let capped = heads::capped(g, n, &scores)?;
    // Before opset 24, a mask's last axis broadcasts as its others do.
    let mask = match n.optional(3)? {
        Some(mask) if n.opset >= 24 => Some(lengthened(g, mask, &key.shape()[2])?),
        mask => mask.cloned(),
    };
    let masked = heads::masked(g, &capped, mask.as_ref())?;
    let masked = band.apply(g, &masked)?;
    let logits = in_softmax_precision(g, n, &masked)?;
    let weights = heads::weights(g, &logits, None);
    let y = heads::mix(g, &weights, &value, query.dtype())?;
    let y = if n.input(0)?.rank() == 3 { heads::merge(g, &y)? } else { y };

    let (stages, mode) = ([scores, capped, masked, weights], n.get("qk_matmul_output_mode", 0)?);
    let shown =
        stages.get(mode as usize).ok_or_else(|| invalid!("there is no output mode {mode}"))?;
    Ok(vec![y, key, value, g.cast(shown, query.dtype())])
}

fn band(g: &mut Builder, n: &Node, queries: &Index) -> Result<Band> {
    let lengths = n.optional(6)?.map(|lengths| g.reshape(lengths, &[lengths.elements()]));
    let lengths = lengths.map(|lengths| g.cast(&lengths, DType::I32));
    let offsets = match (n.optional(4)?, &lengths) {
        (Some(past), _) => Band::causal(g, &dims::<4>(past)?[2]).offsets,
        (None, Some(lengths)) => {
            Some(g.unary(lengths, |n| n - Expr::index(queries).cast(DType::I32)))
        }
        (None, None) => None,
    };
    let window = |name| n.get(name, -1).map(|size| (size >= 0).then_some(size));
    let ahead = if n.get("is_causal", false)? { Some(0) } else { window("right_window_size")? };
    Ok(Band { offsets, lengths, behind: window("left_window_size")?, ahead })
}

/// A mask that also hides the keys beyond its end.
fn lengthened(g: &mut Builder, mask: &Value, keys: &Index) -> Result<Value> {
    let Some(last) = mask.rank().checked_sub(1) else { return Ok(mask.clone()) };
    let given = &mask.shape()[last];
    g.require(keys - given, "the mask is longer than the keys", &[given.clone(), keys.clone()])?;
    let hidden = if mask.dtype().is_float() { f64::NEG_INFINITY } else { 0.0 };
    Ok(g.compute(mask.dtype(), &replaced(mask.shape(), last, keys), |i| {
        Expr::within(i, mask.shape(), mask.at(i), hidden)
    }))
}

fn in_softmax_precision(g: &mut Builder, n: &Node, scores: &Value) -> Result<Value> {
    let precision = n.get("softmax_precision", scores.dtype())?;
    ensure!(precision.is_float(), "the softmax cannot be computed in {precision}");
    Ok(g.cast(scores, precision))
}

fn flexible(g: &mut Builder, n: &Node) -> Result<Value> {
    let (query, value) = (n.input(0)?, n.float_input(2)?);
    let scores = heads::scores(g, query, n.input(1)?, n.attribute("scale")?)?;
    let scores = in_softmax_precision(g, n, &scores)?;
    let scores = modified(g, n, "score_mod", scores)?;
    let weights = heads::weights(g, &scores, None);
    let weights = modified(g, n, "prob_mod", weights)?;
    heads::mix(g, &weights, value, query.dtype())
}

/// `x` after the subgraph that is the attribute `name`, if there is one.
fn modified(g: &mut Builder, n: &Node, name: &str, x: Value) -> Result<Value> {
    let Some(graph) = n.attribute(name)? else { return Ok(x) };
    let (names, items) = n.scope.captures(n.proto);
    let results =
        n.scope.import_subgraph(g, graph, vec![Item::Tensor(x.clone())], (&names, &items))?;
    let [y] = &Item::tensors(&results)?[..] else {
        return Err(invalid!("{name} must give one tensor"));
    };
    same_type(&[&x, y])?;
    g.same_shape(x.shape(), y.shape())?;
    Ok(y.clone())
}
