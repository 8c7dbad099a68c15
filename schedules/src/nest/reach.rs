//! Reductions that stop at their [reach](tensor_ir::Stage::reach).
//!
//! Each iteration of one loop finds the furthest reach of the elements that it computes. The reductions
//! run to there, and bounds inference shortens whatever they read.

use super::assignment::Assignment;
use super::domain::{Loop, Span};
use super::statement::bare;
use super::storage::span;
use super::{Builder, Nest, Scope};
use crate::arrange::Place;
use itertools::Itertools;
use tensor_ir::{BufferId, DType, Expr, Index, Substitution, Var};

#[derive(Clone)]
pub struct Shortened {
    pub place: Place,
    /// How many units of terms are taken there. Each is whole vectors, so tails are of few kinds.
    units: Var,
    unit: i64,
    terms: Index,
}

impl Builder<'_> {
    /// How the stage at `position` shortens the reductions within it.
    pub(super) fn shortening(&self, position: usize) -> Option<Shortened> {
        let root = &self.arrangement.stages[position];
        let place = Place { stage: position, depth: root.shortened? };
        let terms = root.stage.reduced_axes()[0].extent().clone();
        let unit = 2 * self.machine.lanes() as i64;
        Some(Shortened { place, units: Var::below("units", terms.div_ceil(unit) + 1), unit, terms })
    }

    /// The terms that a stage takes, if it leaves some out.
    pub(super) fn taken(&self, position: usize) -> Option<Span> {
        let Shortened { place, units, unit, terms } = self.shortened.as_ref()?;
        let stage = &self.arrangement.stages[position].stage;
        let stops = stage.reach.is_some()
            && stage.reduced_axes()[0].extent() == terms
            && self.arrangement.is_inside(position, *place);
        stops.then(|| Span {
            extent: (Index::from(units) * *unit).lesser(terms),
            ..Span::whole(terms)
        })
    }

    /// The nests that find how many terms are taken in an iteration.
    pub(super) fn find_taken(&mut self, shortened: Shortened) -> Vec<Nest> {
        let Shortened { place, units, unit, terms } = shortened;
        let furthest = self.add_buffer("furthest", DType::I64, Vec::new(), Scope::Registers);
        let mut nests = self.plain(&Assignment::copy(furthest, Vec::new(), Expr::index(0)), &[]);
        let stopping = self.arrangement.live().filter(|(it, _)| self.taken(*it).is_some());
        for (position, _) in stopping.collect_vec() {
            nests.extend(self.extend(furthest, position, place));
        }
        let furthest = Expr::load(furthest, DType::I64, Vec::new()).smaller(Expr::index(terms));
        let rounded = (furthest + (unit - 1)) >> i64::from(unit.ilog2());
        nests.push(Nest::Bind(units, self.flattened(&rounded)));
        nests
    }

    /// Raises `furthest` to the reach of each element that a stage computes at `place`.
    fn extend(&mut self, furthest: BufferId, position: usize, place: Place) -> Vec<Nest> {
        let stage = &self.arrangement.stages[position].stage;
        let reach = stage.reach.as_ref().expect("the stage stops at it");
        let bounds = self.axis_bounds(position, place.into());
        let run = |axis: &Var| {
            let part = bounds.iter().find(|(own, _)| *own == axis);
            let Span { start, extent, most } =
                part.map_or_else(|| Span::whole(axis.extent()), |(_, it)| span(it, axis.extent()));
            let var = Var::below(axis.name(), extent);
            (Loop { most, ..Loop::serial(&var) }, (axis.clone(), start + &var))
        };
        let (loops, axes): (Vec<_>, Vec<_>) =
            stage.axes.iter().filter(|axis| reach.mentions(axis)).map(run).unzip();
        let reach = Substitution::of(axes).apply(reach);
        let value = Expr::load(furthest, DType::I64, Vec::new()).larger(reach);
        self.plain(&Assignment::copy(furthest, Vec::new(), value), &bare(&loops))
    }

    /// The nest that makes a `copy` of a `factor` at `place`, for every iteration within that. Fails
    /// if the copy's layout would depend on how many terms are taken.
    pub(super) fn for_any_reach(
        &self,
        copy: Vec<Nest>,
        factor: &Expr,
        place: Option<Place>,
    ) -> Result<Vec<Nest>, String> {
        let Some(Shortened { place: inner, units, .. }) = &self.shortened else {
            return Ok(copy);
        };
        match place {
            Some(place) if self.arrangement.encloses(*inner, place) => Ok(copy),
            Some(_) if !factor.mentions(units) => Ok(vec![Nest::Define {
                values: vec![(units.clone(), units.extent() - 1)],
                body: copy,
            }]),
            _ => Err("this factor must be packed inside the loop that is shortened".into()),
        }
    }
}
