//! Axes, limits, and what it takes for sizes to agree.
//!
//! Two different sizes that come from the inputs' shapes are assumed equal where they meet, even in
//! a broadcast, and checked at run time. If the check fails, the caller imports again with the
//! shapes pinned. Sizes that come from data cannot be pinned, so they broadcast in full generality.

use crate::builder::Builder;
use crate::error::{Error, Result, ensure, invalid, unsupported};
use graph::Value;
use itertools::Itertools;
use tensor_ir::plan::MAX_ELEMENTS;
use tensor_ir::{DType, Expr, Index};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 16;

/// What cost estimates assume of a length that is not known.
pub const TYPICAL_LENGTH: i64 = 128;

/// The most operations and factors in the formula of a node's size.
const LONGEST_FORMULA: usize = 128;

/// No size comes near this, and a sum of a few such numbers does not overflow.
pub const TAME: i64 = 1 << 40;

/// An offset from the model or from data, held within [`TAME`] so that it is safe to compute with.
pub fn tamed(offset: Index) -> Index {
    let wild = offset.as_constant().is_some()
        || offset.any_var(&mut |var| !Index::from(var).is_non_negative());
    if wild { offset.greater(-TAME).lesser(TAME) } else { offset }
}

/// A number from an attribute that must be positive.
pub fn count(name: &str, count: i64) -> Result<i64> {
    ensure!((1..=i32::MAX.into()).contains(&count), "{name} is {count}, which is out of range");
    Ok(count)
}

/// An axis that counts from the end if it is negative.
pub fn axis(axis: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    ensure!((-rank..rank).contains(&axis), "there is no axis {axis} at rank {rank}");
    Ok(axis.rem_euclid(rank) as usize)
}

/// Distinct axes, in the order given.
pub fn axes(given: &[i64], rank: usize) -> Result<Vec<usize>> {
    let axes: Vec<_> = given.iter().map(|&given| axis(given, rank)).try_collect()?;
    ensure!(axes.iter().all_unique(), "the axes {given:?} name one axis twice");
    Ok(axes)
}

/// A shape or an index with one entry changed.
pub fn replaced(list: &[Index], axis: usize, entry: impl Into<Index>) -> Vec<Index> {
    let mut list = list.to_vec();
    list[axis] = entry.into();
    list
}

/// The shape of a value that must have rank `N`.
pub fn dims<const N: usize>(value: &Value) -> Result<&[Index; N]> {
    value.shape().try_into().map_err(|_| invalid!("{:?} must have rank {N}", value.shape()))
}

/// Refuses a shape whose rank or fixed sizes are negative or too great.
pub fn check_limits(shape: &[Index]) -> Result<()> {
    if shape.len() > MAX_RANK {
        return Err(unsupported!("a rank of {} is over the limit of {MAX_RANK}", shape.len()));
    }
    let fixed = || shape.iter().filter_map(Index::as_constant);
    ensure!(fixed().all(|size| size >= 0), "the shape {shape:?} has a negative size");
    if fixed().map(|size| size.max(1)).fold(1, i64::saturating_mul) > MAX_ELEMENTS {
        return Err(unsupported!(
            "the shape {shape:?} is over the limit of {MAX_ELEMENTS} elements"
        ));
    }
    Ok(())
}

/// Zero if the two are equal, else negative.
fn equality(a: &Index, b: &Index) -> Index {
    (a - b).lesser(b - a)
}

impl Builder {
    /// Fails the import if `holds` is known to be negative, and the run if it turns out to be.
    pub fn require(&mut self, holds: Index, message: &str, shown: &[Index]) -> Result<()> {
        let colon = if shown.is_empty() { "" } else { ": " };
        ensure!(!holds.is_negative(), "{message}{colon}{}", shown.iter().join(", "));
        if !holds.is_non_negative() && self.required.insert(holds.clone()) {
            self.graph.require(holds, message, shown);
        }
        Ok(())
    }

    /// Makes sure that a computed shape is within the limits, and has no negative size.
    pub fn require_shape(&mut self, shape: &[Index]) -> Result<()> {
        check_limits(shape)?;
        shape.iter().try_for_each(|size| self.require(size.clone(), "a size is negative", shape))
    }

    /// Checks a node's result. Formulas can double in length from node to node, so a long one is
    /// replaced: by a number once the shapes are pinned, or else by a variable. So is one whose
    /// coefficients could go on to overflow.
    pub fn within_limits(&mut self, value: Value) -> Result<Value> {
        check_limits(value.shape())?;
        let is_long = |size: &Index| {
            let factors = size.terms().iter().map(|term| term.factors.len());
            size.op_count() + factors.sum::<usize>() > LONGEST_FORMULA
                || size.terms().iter().any(|term| term.coefficient.saturating_abs() > TAME)
        };
        if !value.shape().iter().any(is_long) {
            return Ok(value);
        }
        let mut shape = value.shape().to_vec();
        for size in shape.iter_mut().filter(|size| is_long(size)) {
            if !self.is_from_data(size) {
                return Err(Error::NeedsShapes.into());
            }
            *size = self.data_size(Expr::index(&*size));
        }
        Ok(self.compute(value.dtype(), &shape, |i| value.at(i)))
    }

    pub fn require_equal(&mut self, a: &Index, b: &Index, message: &str) -> Result<()> {
        if a == b { Ok(()) } else { self.require(equality(a, b), message, &[a.clone(), b.clone()]) }
    }

    /// Whether `holds` may be taken as non-negative: it provably is, or it is at typical input
    /// sizes and is checked from now on. This keeps the rare case out of every later size.
    pub fn assume(&mut self, holds: Index) -> bool {
        let likely = || !self.is_from_data(&holds) && holds.estimate() >= 0;
        let shown = std::slice::from_ref(&holds);
        holds.is_non_negative()
            || likely() && self.require(holds.clone(), "a size is unusual", shown).is_ok()
    }

    /// The greater of the two, which is [assumed](Self::assume) to be `size` if it can be.
    pub fn at_least(&mut self, size: Index, least: Index) -> Index {
        if self.assume(&size - &least) { size } else { size.greater(least) }
    }

    /// The lesser of the two, which is [assumed](Self::assume) to be `size` if it can be.
    pub fn at_most(&mut self, size: Index, most: Index) -> Index {
        if self.assume(&most - &size) { size } else { size.lesser(most) }
    }

    /// A quotient that must be whole.
    pub fn divide(&mut self, size: &Index, parts: &Index) -> Result<Index> {
        self.require(
            -(size % parts),
            "a size does not divide evenly",
            &[size.clone(), parts.clone()],
        )?;
        Ok(size / parts)
    }

    /// Requires two sizes to be equal, and gives the simpler.
    pub fn same_size(&mut self, a: &Index, b: &Index) -> Result<Index> {
        self.require_equal(a, b, "sizes that must be equal differ")?;
        Ok(self.simpler(a, b).clone())
    }

    /// As [`Self::same_size`], for each axis.
    pub fn same_shape(&mut self, a: &[Index], b: &[Index]) -> Result<Vec<Index>> {
        ensure!(a.len() == b.len(), "the shapes {a:?} and {b:?} must be the same");
        a.iter().zip(b).map(|(a, b)| self.same_size(a, b)).collect()
    }

    fn simpler<'s>(&self, a: &'s Index, b: &'s Index) -> &'s Index {
        std::cmp::min_by_key(a, b, |&size| {
            (
                self.is_from_data(size),
                size.op_count(),
                size.terms().len(),
                size.as_var().is_none(),
                size,
            )
        })
    }

    /// The shape to which all of `shapes` broadcast. [`Self::stretch`] checks that each one does.
    pub fn broadcast_shape<'s>(
        &mut self,
        shapes: impl IntoIterator<Item = &'s [Index]>,
    ) -> Vec<Index> {
        let mut result = Vec::<Index>::new();
        for shape in shapes {
            let missing = shape.len().saturating_sub(result.len());
            result.splice(..0, vec![1.into(); missing]);
            for (size, other) in result.iter_mut().rev().zip(shape.iter().rev()) {
                *size = self.broadcast_size(size, other);
            }
        }
        result
    }

    fn broadcast_size(&mut self, a: &Index, b: &Index) -> Index {
        match () {
            () if a == b || *b == 1 => a.clone(),
            () if *a == 1 => b.clone(),
            () if self.is_from_data(a) && self.is_from_data(b) => self.broadcast_data_size(a, b),
            () => self.simpler(a, b).clone(),
        }
    }

    /// The greater, except that one gives way to zero. It is a variable of its own, or else each
    /// broadcast in a chain would double the length of the formula.
    fn broadcast_data_size(&mut self, a: &Index, b: &Index) -> Index {
        let pair = |a: &Index, b: &Index| [a.min(b).clone(), a.max(b).clone()];
        if let Some(size) = self.broadcasts.get(&pair(a, b)) {
            return size.clone();
        }
        let size = self.data_size(Expr::index(a.greater(b) * a.lesser(b).lesser(1)));
        let settled = [pair(a, b), pair(a, &size), pair(b, &size)];
        self.broadcasts.extend(settled.map(|pair| (pair, size.clone())));
        size
    }

    /// A size that the model computes as it runs. A negative one counts as zero.
    pub fn data_size(&mut self, size: Expr) -> Index {
        let size = self.compute(DType::I64, &[], |_| size.cast(DType::I64).larger(0));
        match self.known(&size).and_then(|known| known[0].as_constant()) {
            Some(fixed) => fixed.into(),
            None => self.read_size(&size, TYPICAL_LENGTH),
        }
    }

    /// Requires `own` to broadcast to `shape`, and gives the axes of `own` that may turn out to
    /// have either the full size or one.
    pub fn require_broadcast(&mut self, own: &[Index], shape: &[Index]) -> Result<Vec<usize>> {
        ensure!(own.len() <= shape.len(), "{own:?} does not broadcast to {shape:?}");
        let pairs = own.iter().zip(&shape[shape.len() - own.len()..]).enumerate();
        let mut undecided = Vec::new();
        for (axis, (size, full)) in pairs.filter(|(_, (size, full))| size != full && **size != 1) {
            let mut holds = equality(size, full);
            if self.is_from_data(size) || self.is_from_data(full) {
                holds = holds.greater(equality(size, &1.into()));
                undecided.push(axis);
            } else if holds.is_negative() && size.as_constant().is_none() {
                // They are never equal, so this is valid only where `size` is one.
                return Err(Error::NeedsShapes.into());
            }
            self.require(holds, "sizes do not broadcast", &[size.clone(), full.clone()])?;
        }
        Ok(undecided)
    }

    /// Requires `value` to broadcast to `shape`. [`Value::broadcast_at`] can read what it gives at
    /// any index into that shape.
    pub fn stretch(&mut self, value: &Value, shape: &[Index]) -> Result<Value> {
        let undecided = self.require_broadcast(value.shape(), shape)?;
        Ok(undecided.into_iter().fold(value.clone(), |value, axis| {
            let full = &shape[shape.len() - value.rank() + axis];
            let step = (&value.shape()[axis] - 1).lesser(1).greater(0);
            self.compute(value.dtype(), &replaced(value.shape(), axis, full), |i| {
                value.at(&replaced(i, axis, &i[axis] * step))
            })
        }))
    }
}
