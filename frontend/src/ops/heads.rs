//! The steps that every spelling of attention shares. Heads have the shape
//! `[batch, heads, sequence, width]`, and scores `[batch, heads, queries, keys]`.

use super::interpolate::number;
use super::prelude::*;

const SEQUENCE_FIRST: [usize; 4] = [0, 2, 1, 3];

/// Splits `[batch, sequence, heads * width]` into heads. A tensor of rank four already is split.
pub fn split(g: &mut Builder, x: &Value, heads: impl FnOnce() -> Result<i64>) -> Result<Value> {
    if x.rank() == 4 {
        return Ok(x.clone());
    }
    let ([batch, sequence, hidden], heads) = (dims(x)?, heads()?);
    let width = g.divide(hidden, &heads.into())?;
    let x = g.reshape(x, &[batch.clone(), sequence.clone(), heads.into(), width]);
    Ok(g.transpose(&x, &SEQUENCE_FIRST))
}

/// The inverse of [`split`].
pub fn merge(g: &mut Builder, x: &Value) -> Result<Value> {
    let [batch, heads, sequence, width] = dims(x)?;
    let x = g.transpose(x, &SEQUENCE_FIRST);
    Ok(g.reshape(&x, &[batch.clone(), sequence.clone(), heads * width]))
}

/// `new` after the keys or values of earlier steps.
pub fn appended(g: &mut Builder, past: Option<&Value>, new: &Value) -> Result<Value> {
    let Some(past) = past else { return Ok(new.clone()) };
    same_type(&[past, new])?;
    dims::<4>(past)?;
    g.concat(&[past, new], 2)
}

/// How many adjacent ones of `heads` share each head of `x`.
fn group(g: &mut Builder, heads: &Index, x: &Value) -> Result<Index> {
    let own = &x.shape()[1];
    if own == heads {
        return Ok(1.into());
    }
    let own = sizes::count("the number of heads", g.fixed(own)?)?;
    g.divide(heads, &own.into())
}

/// The products of queries and keys, times `scale` or else over the root of their width.
pub fn scores(g: &mut Builder, query: &Value, key: &Value, scale: Option<f64>) -> Result<Value> {
    same_type(&[query, key])?;
    let real = query.dtype().register();
    ensure!(real.is_float(), "queries and keys must hold floating-point numbers");
    let ([batch, heads, queries, width], [key_batch, _, keys, key_width]) =
        (dims(query)?, dims(key)?);
    let (width, group) = (g.same_size(width, key_width)?, group(g, heads, key)?);
    let shape = [g.same_size(batch, key_batch)?, heads.clone(), queries.clone(), keys.clone()];
    let products = g.compute(real, &shape, |i| {
        Expr::sum(std::slice::from_ref(&width), |r| {
            query.at(&replaced(i, 3, &r[0]))
                * key.at(&[i[0].clone(), &i[1] / group, i[3].clone(), r[0].clone()])
        })
    });
    let natural = || number(real, width).sqrt().reciprocal();
    Ok(g.unary(&products, |x| x * scale.map_or_else(natural, |scale| Expr::number(real, scale))))
}

/// Scores squeezed to within the node's `softcap`, if it has one.
pub fn capped(g: &mut Builder, n: &Node, scores: &Value) -> Result<Value> {
    let cap = n.get("softcap", 0.0)?;
    Ok(if cap > 0.0 { g.unary(scores, |x| (x / cap).tanh() * cap) } else { scores.clone() })
}

/// Scores plus a bias or, under a boolean mask, minus infinity where that is false.
pub fn masked(g: &mut Builder, scores: &Value, mask: Option<&Value>) -> Result<Value> {
    let Some(mask) = mask else { return Ok(scores.clone()) };
    let mask = g.stretch(mask, scores.shape())?;
    g.map(scores.dtype(), [scores, &mask], |[score, mask]| match mask.dtype() {
        DType::Bool => mask.select(&score, f64::NEG_INFINITY),
        _ => mask.cast(score.dtype()) + score,
    })
}

/// The keys that each query may see.
#[derive(Default)]
pub struct Band {
    /// The position of the first query: `int32`, for each row of the batch or for all.
    pub offsets: Option<Value>,
    /// How many keys each row of the batch has, as `int32`.
    pub lengths: Option<Value>,
    /// How far before a query its keys may lie.
    pub behind: Option<i64>,
    /// How far after it.
    pub ahead: Option<i64>,
}

impl Band {
    /// Each query sees no key after itself, and the first comes after `past` keys.
    pub fn causal(g: &mut Builder, past: &Index) -> Self {
        let offsets = g.compute(DType::I32, &[1.into()], |_| Expr::index(past));
        Self { offsets: Some(offsets), ahead: Some(0), ..Self::default() }
    }

    pub fn apply(&self, g: &mut Builder, scores: &Value) -> Result<Value> {
        if self.lengths.is_none() && self.behind.is_none() && self.ahead.is_none() {
            return Ok(scores.clone());
        }
        let [batch, _, queries, keys] = dims(scores)?;
        let mut rows = Index::from(1);
        for table in self.offsets.iter().chain(&self.lengths).filter(|table| table.elements() != 1)
        {
            rows = g.same_shape(std::slice::from_ref(batch), table.shape())?.remove(0);
        }
        let columns = g.compute(DType::I32, std::slice::from_ref(keys), |i| Expr::index(&i[0]));
        let visible =
            g.compute(DType::Bool, &[rows, 1.into(), queries.clone(), keys.clone()], |i| {
                let of_row = |table: &Value| table.broadcast_at(&i[..1]);
                let (key, query) = (columns.at(&i[3..]), number(DType::I32, &i[2]));
                let lead = &key
                    - self.offsets.iter().map(of_row).fold(query, |query, first| query + first);
                let far = i64::from(i32::MAX);
                let conditions = [
                    self.lengths.as_ref().map(|lengths| key.lt(of_row(lengths))),
                    self.behind.map(|behind| lead.ge(-behind.min(far))),
                    self.ahead.map(|ahead| lead.le(ahead.min(far))),
                ];
                conditions.into_iter().flatten().reduce(|a, b| a & b).expect("there is a limit")
            });
        masked(g, scores, Some(&visible))
    }
}

/// The softmax of each row, or zeros if all of it is masked. `sinks` has one more score for each
/// head, which takes its share of every row.
pub fn weights(g: &mut Builder, scores: &Value, sinks: Option<&Value>) -> Value {
    let real = scores.dtype().register();
    let sink = |i: &[Index]| sinks.map(|sinks| sinks.at(&i[1..2]).cast(real));
    let lowest = if real == DType::F64 { f64::MIN } else { f32::MIN.into() };
    let peaks = g.reduce(Binary::Larger, scores, &[3], |score| score);
    let peaks = g.compute(real, peaks.shape(), |i| {
        peaks.at(i).larger(sink(i).unwrap_or(Expr::number(real, lowest)))
    });
    let powers = g.compute(real, scores.shape(), |i| (scores.at(i) - peaks.broadcast_at(i)).exp());
    let sums = g.reduce(Binary::Add, &powers, &[3], |power| power);
    let shares = g.compute(real, sums.shape(), |i| {
        let sum =
            sink(i).into_iter().fold(sums.at(i), |sum, sink| sum + (sink - peaks.at(i)).exp());
        sum.equals(0.0).select(&sum, sum.reciprocal())
    });
    g.compute(scores.dtype(), scores.shape(), |i| powers.at(i) * shares.broadcast_at(i))
}

/// The weighted sum of values for each query.
pub fn mix(g: &mut Builder, weights: &Value, value: &Value, dtype: DType) -> Result<Value> {
    let ([batch, heads, _, keys], [value_batch, _, values, width]) = (dims(weights)?, dims(value)?);
    g.same_size(batch, value_batch)?;
    let (keys, group) = (g.same_size(keys, values)?, group(g, heads, value)?);
    let real = dtype.register();
    Ok(g.compute(dtype, &replaced(weights.shape(), 3, width), |i| {
        Expr::sum(&[keys], |r| {
            weights.at(&replaced(i, 3, &r[0])).cast(real)
                * value.at(&[i[0].clone(), &i[1] / group, r[0].clone(), i[3].clone()]).cast(real)
        })
    }))
}
