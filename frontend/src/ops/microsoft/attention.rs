//! Fused attention, with its several forms of mask and cache.

use super::{multi, plus, refuse};
use crate::ops::heads::{self, Band};
use crate::ops::integer::{Codes, float_product};
use crate::ops::interpolate::number;
use crate::ops::matmul::matmul;
use crate::ops::prelude::*;
use crate::ops::rotary::{Rotation, consecutive};

pub const OPERATORS: &[Operator] = &[
    multi("Attention", |g, n| {
        let projected = matmul(g, n.float_input(0)?, n.input(1)?)?;
        self_attention(g, n, &projected, Extras { mask: 3, past: 4, bias: Some(5) })
    }),
    multi("QAttention", |g, n| {
        let (x, w) = (Codes::inputs(g, n, 0, 6)?, Codes::inputs(g, n, 1, 7)?);
        let projected = float_product(g, (&x, n.float_input(3)?), (&w, n.float_input(4)?))?;
        let projected = g.cast(&projected, n.input(3)?.dtype());
        self_attention(g, n, &projected, Extras { mask: 5, past: 8, bias: None })
    }),
    multi("MultiHeadAttention", multi_head),
    multi("GroupQueryAttention", grouped),
];

/// The positions of a node's optional inputs.
struct Extras {
    mask: usize,
    past: usize,
    bias: Option<usize>,
}

/// The node's scale, in which zero stands for the default.
fn scale(n: &Node) -> Result<Option<f64>> {
    Ok(n.attribute("scale")?.filter(|&scale: &f64| scale != 0.0))
}

/// Three adjacent ranges of the last axis, which they must fill.
fn thirds(g: &mut Builder, x: &Value, widths: [Index; 3]) -> Result<[Value; 3]> {
    let last = sizes::axis(-1, x.rank())?;
    g.require_shape(&widths.each_ref().map(|width| width.lesser(1)))?;
    g.same_size(&x.shape()[last], &widths.iter().sum())?;
    Ok([0, 1, 2].map(|part| g.narrow(x, last, &widths[..part].iter().sum(), &widths[part])))
}

fn self_attention(
    g: &mut Builder,
    n: &Node,
    projected: &Value,
    extras: Extras,
) -> Result<Vec<Value>> {
    refuse(n, &[], &["do_rotary", "past_present_share_buffer"])?;
    let projected = plus(g, n, projected, 2)?;
    let widths = match n.attribute::<Vec<i64>>("qkv_hidden_sizes")?.as_deref() {
        None => std::array::repeat(&dims::<3>(&projected)?[2] / 3),
        Some(&[query, key, value]) => [query, key, value].map(Index::from),
        Some(_) => return Err(invalid!("there must be three hidden sizes")),
    };
    let parts = thirds(g, &projected, widths)?;
    let [query, key, value] = parts.map(|part| heads::split(g, &part, || n.count("num_heads")));
    let (query, mut cache) = (query?, [key?, value?]);
    if let Some(past) = n.optional(extras.past)? {
        g.same_size(&dims::<5>(past)?[0], &2.into())?;
        for (new, slot) in cache.iter_mut().zip(0..) {
            let old = g.compute(past.dtype(), &past.shape()[1..], |i| {
                past.at(&[&[slot.into()], i].concat())
            });
            *new = heads::appended(g, Some(&old), new)?;
        }
    }
    let mut outputs = vec![attend(g, n, &query, &cache, &extras)?];
    if n.wants(1) {
        let [key, value] = cache.map(|x| g.reshape(&x, &[&[1.into()], x.shape()].concat()));
        outputs.push(g.concat(&[&key, &value], 0)?);
    }
    Ok(outputs)
}

fn multi_head(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    refuse(n, &[(8, "past_sequence_length"), (9, "cache_indirection")], &[])?;
    if n.optional(2)?.is_none() || n.wants(3) {
        return Err(unsupported!("packed keys and values, or the output of scores"));
    }
    let (extras, mut start) = (Extras { mask: 4, past: 6, bias: Some(5) }, Index::from(0));
    let [query, key, value] = [0, 1, 2].map(|position| {
        let mut x = n.input(position)?.clone();
        // Keys and values that come as heads already have their bias.
        if let (Some(bias), [_, _, width]) = (n.optional(3)?, x.shape()) {
            let end = &start + width;
            g.require(&dims::<1>(bias)?[0] - &end, "the bias is too short", &[])?;
            let bias = g.narrow(bias, 0, &std::mem::replace(&mut start, end), width);
            x = g.map(x.dtype(), [&x, &bias], |[x, bias]| bias.cast(x.dtype()) + x)?;
        }
        heads::split(g, &x, || n.count("num_heads"))
    });
    let key = heads::appended(g, n.optional(extras.past)?, &key?)?;
    let cache = [key, heads::appended(g, n.optional(extras.past + 1)?, &value?)?];
    let y = attend(g, n, &query?, &cache, &extras)?;
    Ok([y].into_iter().chain(cache).collect())
}

fn attend(
    g: &mut Builder,
    n: &Node,
    query: &Value,
    [key, value]: &[Value; 2],
    extras: &Extras,
) -> Result<Value> {
    let mut scores = heads::scores(g, query, key, scale(n)?)?;
    if let Some(position) = extras.bias {
        scores = plus(g, n, &scores, position)?;
    }
    if let Some(mask) = n.optional(extras.mask)? {
        let (kept, filler) =
            (kept_keys(g, mask, dims(&scores)?)?, n.get("mask_filter_value", -1e4)?);
        let bias = g.compute(scores.dtype(), kept.shape(), |i| {
            kept.at(i).select(&Expr::number(scores.dtype(), 0.0), filler)
        });
        scores = heads::masked(g, &scores, Some(&bias))?;
    }
    if n.get("unidirectional", false)? {
        let past =
            n.optional(extras.past)?.map_or(0.into(), |past| past.shape()[past.rank() - 2].clone());
        scores = Band::causal(g, &past).apply(g, &scores)?;
    }
    let weights = heads::weights(g, &scores, None);
    let y = heads::mix(g, &weights, value, query.dtype())?;
    heads::merge(g, &y)
}

/// A mask of flags, or of each row's end and perhaps start, as booleans that broadcast to scores.
fn kept_keys(g: &mut Builder, mask: &Value, [batch, _, _, keys]: &[Index; 4]) -> Result<Value> {
    let flags = g.cast(mask, DType::Bool);
    match mask.shape() {
        [rows, columns] => {
            Ok(g.reshape(&flags, &[rows.clone(), 1.into(), 1.into(), columns.clone()]))
        }
        [rows, queries, columns] => {
            Ok(g.reshape(&flags, &[rows.clone(), 1.into(), queries.clone(), columns.clone()]))
        }
        [count] => {
            let message = "a mask must have an end for each row, or an end and a start";
            let misfit = (count - batch) * (count - batch * 2);
            g.require(misfit.lesser(-&misfit), message, &[count.clone(), batch.clone()])?;
            Ok(g.compute(DType::Bool, &[batch.clone(), 1.into(), 1.into(), keys.clone()], |i| {
                let bound = |row: Index| {
                    let row = &[row];
                    Expr::within(row, mask.shape(), mask.at(row).cast(DType::I32), 0)
                };
                let key = number(DType::I32, &i[3]);
                key.lt(bound(i[0].clone())) & key.ge(bound(&i[0] + batch))
            }))
        }
        _ => Err(unsupported!("a mask of rank {}", mask.rank())),
    }
}

fn grouped(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let inputs = [(12, "k_scale"), (13, "v_scale"), (14, "q_norm_weight"), (16, "query_seqlens")];
    refuse(n, &inputs, &["sliding_window_cache", "qk_output"])?;
    let [mut query, mut key, value] = grouped_heads(g, n)?;
    let [batch, count, new, _] = dims(&query)?.clone();
    let last = n.integer_input(5)?;
    let batch = [g.same_size(&batch, &last.elements())?];
    let last = g.reshape(last, &batch);
    let lengths = g.compute(DType::I32, &batch, |i| last.at(i) + 1);
    let offsets = g.unary(&lengths, |length| (length - number(DType::I32, &new)).larger(0));
    if n.get("do_rotary", false)? {
        let positions = n.optional(9)?.cloned().unwrap_or_else(|| consecutive(g, &offsets, &new));
        let tables = [n.input(7)?, n.input(8)?];
        let rotation = Rotation::at(g, tables, &positions, n.get("rotary_interleaved", false)?)?;
        (query, key) = (rotation.apply(g, &query, None)?, rotation.apply(g, &key, None)?);
    }
    let total = g.index(n.input(6)?)?;
    let key = written(g, n.optional(3)?, &key, &offsets, &total)?;
    let value = written(g, n.optional(4)?, &value, &offsets, &total)?;

    // A cache may have room to spare, which takes no part.
    let [used_key, used_value] = [&key, &value].map(|cache| g.narrow(cache, 2, &0.into(), &total));
    let scores = heads::scores(g, &query, &used_key, scale(n)?)?;
    let scores = heads::capped(g, n, &scores)?;
    let scores = plus(g, n, &scores, 10)?;
    let behind =
        Some(n.get("local_window_size", -1)?).filter(|&size| size > 0).map(|size| size - 1);
    let ahead = n.get("causal", true)?.then_some(0);
    let scores =
        Band { offsets: Some(offsets), lengths: Some(lengths), behind, ahead }.apply(g, &scores)?;
    let sinks = match n.optional(11)? {
        Some(sinks) => g.same_shape(sinks.shape(), &[count]).map(|_| Some(sinks.clone()))?,
        None => (n.get("smooth_softmax", 0)? == 1).then(|| g.fill(DType::F32, &[count], 0.into())),
    };
    let weights = heads::weights(g, &scores, sinks.as_ref());
    let y = heads::mix(g, &weights, &used_value, query.dtype())?;
    Ok(vec![heads::merge(g, &y)?, key, value])
}

/// Queries, keys and values, which may come packed in the first input.
fn grouped_heads(g: &mut Builder, n: &Node) -> Result<[Value; 3]> {
    let (first, shared) = (n.float_input(0)?, n.count("kv_num_heads")?);
    let counts = [n.count("num_heads")?, shared, shared];
    let parts = match n.optional(1)? {
        Some(key) => [first, key, n.input(2)?].map(Value::clone),
        None => {
            let width = g.divide(&dims::<3>(first)?[2], &counts.into_iter().sum())?;
            thirds(g, first, counts.map(|count| &width * count))?
        }
    };
    let [query, key, value] =
        [0, 1, 2].map(|part| heads::split(g, &parts[part], || Ok(counts[part])));
    Ok([query?, key?, value?])
}

/// A cache with room for `total` positions, and each row of `new` written from its offset on.
fn written(
    g: &mut Builder,
    past: Option<&Value>,
    new: &Value,
    offsets: &Value,
    total: &Index,
) -> Result<Value> {
    let (count, empty) = (&new.shape()[2], replaced(new.shape(), 2, 0));
    g.require(total - count, "the total length is less than the new", std::slice::from_ref(total))?;
    g.same_size(&new.shape()[0], &offsets.elements())?;
    let past = past.cloned().unwrap_or_else(|| g.fill(new.dtype(), &empty, 0.into()));
    same_type(&[&past, new])?;
    let held = &dims::<4>(&past)?[2];
    g.same_shape(past.shape(), &replaced(&empty, 2, held))?;
    g.checked(new.dtype(), &replaced(&empty, 2, total.greater(held)), |i| {
        let old = Expr::guard([held - &i[2] - 1], past.at(i), 0.0);
        let row = number(DType::I32, &i[2]) - offsets.at(&i[..1]);
        let is_new = row.ge(0) & row.lt(number(DType::I32, count));
        let fresh = is_new.select(&row, 0).lookup(count, |row| new.at(&replaced(i, 2, row)));
        Expr::guard([count - 1], is_new.select(&fresh, &old), old)
    })
}
