//! Bounds inference: which part of a buffer one iteration of a consumer's loop needs.
//!
//! Bounds pass from readers to producers along the straight lines that their indices follow, and
//! are cut to the buffer only at the end. So they stay small through any depth of clamped stencils.

use super::Builder;
use crate::affine::{ceiling, straight};
use crate::arrange::{Arranged, Place};
use itertools::Itertools;
use tensor_ir::{BufferId, Index, IndexOp, Var};

/// How far a bound may be moved outwards to rid it of a minimum or a maximum.
const MOST_SLACK: i64 = 32;

/// How many operations a bound may gather before all of the dimension is taken instead.
const MOST_OPS: usize = 64;

/// Inclusive bounds on one dimension. They may reach outside the buffer.
#[derive(Clone)]
pub struct Bounds {
    pub first: Index,
    pub last: Index,
    /// Whether they may reach beyond the bounds for a loop further out.
    pub rough: bool,
}

pub type Region = Vec<Bounds>;

/// One iteration of the outermost `loops` of a stage.
#[derive(Clone, Copy, PartialEq)]
pub struct Iteration {
    pub host: usize,
    pub loops: usize,
    /// Whether what sliding windows already hold is left out.
    pub is_slid: bool,
}

impl From<Place> for Iteration {
    fn from(place: Place) -> Self {
        Self { host: place.stage, loops: place.depth + 1, is_slid: false }
    }
}

impl From<[Index; 2]> for Bounds {
    fn from([first, last]: [Index; 2]) -> Self {
        Self { first, last, rough: false }
    }
}

impl Bounds {
    fn whole(size: &Index) -> Self {
        [0.into(), size - 1].into()
    }

    pub fn mentions(&self, var: &Var) -> bool {
        self.first.mentions(var) || self.last.mentions(var)
    }

    fn union(self, other: Self) -> Self {
        let mut rough = self.rough || other.rough;
        let last = covering(&self.last, &other.last, &mut rough, 1);
        let first = covering(&self.first, &other.first, &mut rough, -1);
        Self { first, last, rough }
    }
}

/// The greater of two bounds, or for a `sign` of minus one the lesser, or else a simpler one that is
/// a little further out.
fn covering(a: &Index, b: &Index, rough: &mut bool, sign: i64) -> Index {
    if let Some(gap) = (a - b).as_constant() {
        return if gap * sign >= 0 { a.clone() } else { b.clone() };
    }
    let slacks = [(a, b), (b, a)].map(|(kept, other)| (ceiling(&((other - kept) * sign)), kept));
    match slacks.into_iter().min_by_key(|(slack, _)| *slack) {
        Some((..=0, kept)) => kept.clone(),
        Some((slack @ ..=MOST_SLACK, kept)) => {
            *rough = true;
            kept + slack * sign
        }
        _ if sign > 0 => a.greater(b),
        _ => a.lesser(b),
    }
}

/// Indices with no clamp or mirror between which `index` lies, if they are close to it.
fn envelope(index: &Index) -> [Index; 2] {
    let line = straight(index);
    if line != *index {
        let [below, above] = [&line - index, index - &line].map(|gap| ceiling(&gap));
        if below.max(above) <= MOST_SLACK {
            return [&line - below, line + above];
        }
    }
    [index.clone(), index.clone()]
}

/// The bounds of `index` while the `axes` stay in theirs. Other bound variables, such as positions
/// from data, may be anywhere in their extents.
fn reach(index: &Index, axes: &[(&Var, Bounds)]) -> Option<Bounds> {
    let span = |var: &Var| match axes.iter().find(|(axis, _)| *axis == var) {
        Some((_, bounds)) => Some([bounds.first.clone(), bounds.last.clone()]),
        None => var.end().map(|end| [0.into(), end - 1]),
    };
    let [low, high] = envelope(index);
    let [first, mut last] = low.bounds(&span)?;
    if high != low {
        [_, last] = high.bounds(&span)?;
    }
    // Whether a remainder wraps around is found by a proof, which may succeed only further out.
    let mut rough = axes.iter().any(|(axis, bounds)| bounds.rough && index.mentions(axis));
    low.for_each_op(&mut |op, _, _| rough |= op == IndexOp::Mod && first != last);
    Some(Bounds { first, last, rough })
}

impl Arranged {
    /// The axis that covers a dimension of the stage's buffer, if any part of it can be left out.
    pub(super) fn axis_along(&self, dim: usize, size: &Index) -> Option<&Var> {
        let stage = &self.stage;
        let is_own = |axis: &&Var| stage.axes.contains(axis) && axis.extent() == size;
        let axis = stage.store[dim].as_var().filter(is_own)?;
        let is_apart = stage.store.iter().filter(|i| i.as_var() == Some(axis)).count() == 1
            && (!self.reads(stage.buffer)
                || stage.reads_of(stage.buffer).all(|index| index[dim] == stage.store[dim]));
        (is_apart && !self.is_whole(axis)).then_some(axis)
    }
}

impl Builder<'_> {
    /// What is needed of a buffer in an iteration.
    pub(super) fn region(&mut self, id: BufferId, iteration: Iteration) -> Region {
        if let Some((_, region)) = self.regions[id.0].iter().find(|(known, _)| *known == iteration)
        {
            return region.clone();
        }
        let slid = iteration.is_slid.then(|| self.slid_region(id, iteration)).flatten();
        let region = slid.unwrap_or_else(|| self.region_read(id, iteration));
        self.regions[id.0].push((iteration, region.clone()));
        region
    }

    fn region_read(&mut self, id: BufferId, iteration: Iteration) -> Region {
        let arrangement = self.arrangement;
        let readers = arrangement
            .readers(id)
            .map(|reader| (&arrangement.stages[reader].stage, self.axis_bounds(reader, iteration)));
        let readers = readers.collect_vec();
        let reads =
            readers.iter().flat_map(|(stage, axes)| stage.reads_of(id).map(move |i| (i, axes)));
        let reads = reads.collect_vec();
        let writers = arrangement.writers(id).map(|n| &arrangement.stages[n]).collect_vec();
        let bounds = |(dim, size): (usize, &Index)| {
            if writers.iter().any(|writer| writer.axis_along(dim, size).is_none()) {
                return Bounds::whole(size);
            }
            let distinct = reads.iter().unique_by(|(index, axes)| (&index[dim], axes.as_ptr()));
            let reached: Option<Vec<_>> = distinct.map(|(i, axes)| reach(&i[dim], axes)).collect();
            let nothing = || [0.into(), (-1).into()].into();
            let all =
                reached.map(|it| it.into_iter().reduce(Bounds::union).unwrap_or_else(nothing));
            let all = all.filter(|all| all.first.op_count().max(all.last.op_count()) <= MOST_OPS);
            all.unwrap_or(Bounds { rough: true, ..Bounds::whole(size) })
        };
        self.kernel.buffer(id).shape.iter().enumerate().map(bounds).collect()
    }
}

impl<'a> Builder<'a> {
    /// The axes of a stage that do not run through all their extent in an iteration.
    pub(super) fn axis_bounds(
        &mut self,
        position: usize,
        iteration: Iteration,
    ) -> Vec<(&'a Var, Bounds)> {
        let arranged = &self.arrangement.stages[position];
        if position == iteration.host {
            let bounds = self.program.domains[&position].bounds(arranged, iteration.loops);
            return arranged.stage.all_axes().zip(bounds.into_iter().map(Bounds::from)).collect();
        }
        let id = arranged.stage.buffer;
        let dims = self.region(id, iteration).into_iter().zip(&self.kernel.buffer(id).shape);
        let along = |(dim, (bounds, size))| Some((arranged.axis_along(dim, size)?, bounds));
        let taken = self.taken(position).map(|span| Bounds::whole(&span.extent));
        let reduced = arranged.stage.reduced_axes().iter().zip(taken);
        dims.enumerate().filter_map(along).chain(reduced).collect()
    }
}
