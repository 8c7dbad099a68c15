//! Rotary position embeddings: pairs of each head's elements turn by an angle for each position.

use super::heads;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("RotaryEmbedding", 23, standard),
    op("RotaryEmbedding", 1, microsoft).domain(super::MICROSOFT),
];

pub struct Rotation {
    /// Cosines and sines, each `[batch, sequence, pairs]`.
    tables: [Value; 2],
    /// Whether pairs are neighbours, rather than taken from two halves.
    interleaved: bool,
}

impl Rotation {
    /// The rows of `[positions, pairs]` tables for `positions`, which are `[batch, sequence]`.
    pub fn at(
        g: &mut Builder,
        tables: [&Value; 2],
        positions: &Value,
        interleaved: bool,
    ) -> Result<Self> {
        let [batch, sequence] = dims(positions)?;
        let mut rows = |table: &Value| -> Result<Value> {
            let [count, pairs] = dims(table)?;
            Ok(g.compute(table.dtype(), &[batch.clone(), sequence.clone(), pairs.clone()], |i| {
                positions.at(&i[..2]).lookup(count, |row| table.at(&[row, i[2].clone()]))
            }))
        };
        Ok(Self { tables: [rows(tables[0])?, rows(tables[1])?], interleaved })
    }

    /// Turns the first `turned` elements of each head, or as many as the tables serve.
    pub fn apply(&self, g: &mut Builder, x: &Value, turned: Option<&Index>) -> Result<Value> {
        let ([batch, _, sequence, width], [.., served]) = (dims(x)?, dims::<3>(&self.tables[0])?);
        let pairs =
            turned.map_or_else(|| Ok(served.clone()), |turned| g.divide(turned, &2.into()))?;
        let rest = width - &pairs * 2;
        let message = "the rotation is wider than a head or than its tables";
        g.require(rest.lesser(served - &pairs), message, &[&pairs * 2])?;
        same_type(&[x, &self.tables[0], &self.tables[1]])?;
        let rows = [batch.clone(), sequence.clone(), served.clone()];
        let [cos, sin] = [g.stretch(&self.tables[0], &rows)?, g.stretch(&self.tables[1], &rows)?];
        let (step, apart) = if self.interleaved { (2, 1.into()) } else { (1, pairs.clone()) };
        let half = replaced(x.shape(), 3, &pairs);
        let [real, imaginary] = [false, true].map(|imaginary| {
            g.compute(x.dtype(), &half, |i| {
                let [a, b] = [&0.into(), &apart].map(|at| x.at(&replaced(i, 3, &i[3] * step + at)));
                let angle = [&i[0], &i[2], &i[3]].map(Index::clone);
                let (cos, sin) = (cos.broadcast_at(&angle), sin.broadcast_at(&angle));
                if imaginary { a * sin + b * cos } else { a * cos - b * sin }
            })
        });
        let kept = g.narrow(x, 3, &(&pairs * 2), &rest);
        if !self.interleaved {
            return g.concat(&[&real, &imaginary, &kept], 3);
        }
        let woven = g.compute(x.dtype(), &[&half[..], &[2.into()]].concat(), |i| {
            Expr::guard([-&i[4]], real.at(&i[..4]), imaginary.at(&i[..4]))
        });
        let woven = g.reshape(&woven, &replaced(&half, 3, pairs * 2));
        g.concat(&[&woven, &kept], 3)
    }

    /// The node's first input, turned. At rank three it has `count` heads.
    fn embed(
        &self,
        g: &mut Builder,
        n: &Node,
        count: impl FnOnce() -> Result<i64>,
    ) -> Result<Value> {
        let x = n.float_input(0)?;
        let split = heads::split(g, x, count)?;
        let turned = match n.get("rotary_embedding_dim", 0)? {
            ..=0 => split.shape()[3].clone(),
            turned => turned.into(),
        };
        let y = self.apply(g, &split, Some(&turned))?;
        if x.rank() == 3 { heads::merge(g, &y) } else { Ok(y) }
    }
}

/// `[batch, sequence]` positions that count up from each of `starts`.
pub fn consecutive(g: &mut Builder, starts: &Value, sequence: &Index) -> Value {
    let starts = g.reshape(starts, &[starts.elements()]);
    g.compute(DType::I64, &[starts.elements(), sequence.clone()], |i| {
        starts.at(&i[..1]).cast(DType::I64) + Expr::index(&i[1])
    })
}

fn standard(g: &mut Builder, n: &Node) -> Result<Value> {
    let (tables, interleaved) = ([n.input(1)?, n.input(2)?], n.get("interleaved", false)?);
    let rotation = match n.optional(3)? {
        Some(positions) => Rotation::at(g, tables, positions, interleaved)?,
        None => Rotation { tables: tables.map(Value::clone), interleaved },
    };
    rotation.embed(g, n, || n.count("num_heads"))
}

fn microsoft(g: &mut Builder, n: &Node) -> Result<Value> {
    if n.get("is_packed_batching", false)? || n.get("scale", 1.0)? != 1.0 {
        return Err(unsupported!("packed batches, or a scale"));
    }
    let (x, mut positions) = (n.input(0)?, n.integer_input(1)?.clone());
    let [.., sequence, hidden] = x.shape() else { return Err(invalid!("the rank is too low")) };
    if positions.rank() < 2 || positions.elements() == 1 {
        positions = consecutive(g, &positions, sequence);
    }
    let tables = [n.input(2)?, n.input(3)?];
    let rotation = Rotation::at(g, tables, &positions, n.get("interleaved", false)?)?;
    let implied = g.fixed(&(hidden / (&tables[0].shape()[1] * 2)));
    rotation.embed(
        g,
        n,
        || if n.get("num_heads", 0)? == 0 { implied } else { n.count("num_heads") },
    )
}
