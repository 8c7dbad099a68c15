//! Random numbers, as a hash of a key and each element's position, so that they fuse and vectorise
//! like any other map and do not depend on threads.
//!
//! A node with a seed gives the same numbers on every run, though new ones in each iteration of a
//! loop. A node without one gives new numbers every time.

use super::cumulative::running;
use super::prelude::*;
use std::f64::consts::TAU;
use tensor_ir::plan::{Call, Host};

pub const OPERATORS: &[Operator] = &[
    op("RandomUniform", 1, |g, n| uniform(g, n, declared(n)?)),
    op("RandomUniformLike", 1, |g, n| uniform(g, n, like_input(n)?)),
    op("RandomNormal", 1, |g, n| normal(g, n, declared(n)?)),
    op("RandomNormalLike", 1, |g, n| normal(g, n, like_input(n)?)),
    op("Bernoulli", 15, bernoulli),
    op("Multinomial", 7, multinomial),
];

/// The random bits in each number: as many as a `float32` below one holds exactly.
const PRECISION: i64 = 24;

/// The source of one node's numbers.
pub struct Generator {
    key: Value,
}

impl Generator {
    pub fn new(g: &mut Builder, seed: Option<f64>) -> Self {
        let Some(seed) = seed.map(f64::to_bits) else {
            let mut key =
                g.call(Call::Host(Host::Entropy), &[], &[(DType::I32, Vec::new())], Vec::new());
            return Self { key: key.remove(0) };
        };
        let seed = Expr::from(Scalar::from((seed ^ (seed >> 32)) as i32));
        let counters = g.counters.iter().map(|counter| counter.at(&[]).cast(DType::I32));
        let key = counters.fold(seed, |key, counter| scramble(key) + counter);
        Self { key: g.compute(DType::I32, &[], |_| key) }
    }

    fn of(g: &mut Builder, n: &Node) -> Result<Self> {
        Ok(Self::new(g, n.attribute("seed")?))
    }

    /// Independent `float32` numbers from zero up to, but not including, one.
    pub fn draw(&mut self, g: &mut Builder, shape: &[Index]) -> Value {
        // The offset keeps a key of zero, which scrambles to itself, from repeating.
        let mut advance = |key: &Value| g.unary(key, |key| scramble(key + 0x3c6e_f372));
        let first = advance(&self.key);
        self.key = advance(&first);
        g.compute(DType::F32, shape, |i| {
            let position = Expr::index(Index::flatten(i, shape)).cast(DType::I32);
            let bits = scramble(scramble(position ^ first.at(&[])) + self.key.at(&[]));
            top_bits(&bits, PRECISION).cast(DType::F32) * 0.5f64.powi(PRECISION as i32)
        })
    }
}

fn top_bits(x: &Expr, count: i64) -> Expr {
    (x >> (32 - count)) & ((1 << count) - 1)
}

/// MurmurHash3's finaliser: a permutation of 32 bits in which each affects all.
fn scramble(x: Expr) -> Expr {
    let fold = |x: Expr, count| top_bits(&x, count) ^ x;
    fold(fold(fold(x, 16) * 0x85eb_ca6b_i64, 19) * 0xc2b2_ae35_i64, 16)
}

fn declared(n: &Node) -> Result<(DType, Vec<Index>)> {
    let shape = n.required::<Vec<i64>>("shape")?.into_iter().map(Index::from).collect_vec();
    sizes::check_limits(&shape)?;
    Ok((n.get("dtype", DType::F32)?, shape))
}

fn like_input(n: &Node) -> Result<(DType, Vec<Index>)> {
    let x = n.input(0)?;
    Ok((n.get("dtype", x.dtype())?, x.shape().to_vec()))
}

fn uniform(g: &mut Builder, n: &Node, (dtype, shape): (DType, Vec<Index>)) -> Result<Value> {
    ensure!(dtype.is_float(), "the result must hold floating-point numbers");
    let (low, high) = (n.get("low", 0.0)?, n.get("high", 1.0)?);
    let unit = Generator::of(g, n)?.draw(g, &shape);
    Ok(g.compute(dtype, &shape, |i| unit.at(i).cast(dtype.register()) * (high - low) + low))
}

/// By the Box-Muller transform.
fn normal(g: &mut Builder, n: &Node, (dtype, shape): (DType, Vec<Index>)) -> Result<Value> {
    ensure!(dtype.is_float(), "the result must hold floating-point numbers");
    let (mean, scale) = (n.get("mean", 0.0)?, n.get("scale", 1.0)?);
    let mut generator = Generator::of(g, n)?;
    let [radial, angular] = [(); 2].map(|()| generator.draw(g, &shape));
    Ok(g.compute(dtype, &shape, |i| {
        let radius = ((-radial.at(i) + 1.0).log() * -2.0).sqrt();
        (radius * (angular.at(i) * TAU).cos()).cast(dtype.register()) * scale + mean
    }))
}

fn bernoulli(g: &mut Builder, n: &Node) -> Result<Value> {
    let (chances, (dtype, shape)) = (n.float_input(0)?, like_input(n)?);
    let unit = Generator::of(g, n)?.draw(g, &shape);
    Ok(g.compute(dtype, &shape, |i| unit.at(i).lt(chances.at(i).cast(DType::F32))))
}

/// A sample's class is the number of running totals that it is not below.
fn multinomial(g: &mut Builder, n: &Node) -> Result<Value> {
    let logits = n.float_input(0)?;
    let [batch, classes] = dims(logits)?;
    g.require(classes - 1, "there are no classes to choose from", logits.shape())?;
    let shape = [batch.clone(), n.get::<i64>("sample_size", 1)?.into()];
    g.require_shape(&shape)?;
    let peaks = g.reduce(Binary::Larger, logits, &[1], |logit| logit);
    let weights = g.map(DType::F64, [logits, &peaks], |[logit, peak]| (logit - peak).exp())?;
    let totals = running(g, &weights, 1, |total, weight| total + weight);
    let unit = Generator::of(g, n)?.draw(g, &shape);
    let last = classes - 1;
    Ok(g.compute(n.get("dtype", DType::I32)?, &shape, |i| {
        let total = |class: &Index| totals.at(&replaced(i, 1, class));
        let sample = unit.at(i).cast(DType::F64) * total(&last);
        Expr::sum(std::slice::from_ref(&last), |r| total(&r[0]).le(sample).cast(DType::I32))
    }))
}
