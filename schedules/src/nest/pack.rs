//! Packed copies of a contraction's factors, and prefetching from them.

use super::domain::Loop;
use super::statement::Assignment;
use super::{Builder, Nest, Root, Scope};
use crate::Side;
use crate::arrange::{Mode, Place};
use tensor_ir::{Expr, Index, Kind, Substitution, Var};

const CACHE_LINE: i64 = 64;

/// The most operations in a factor whose code is repeated for each row of a transposed tile.
const MOST_TRANSPOSED_COST: i64 = 5;

/// The elements that take about as long to copy one by one as a transpose takes to compile.
const LEAST_TRANSPOSED_ONCE: i64 = 1 << 17;

impl Builder<'_> {
    /// The loops around a stage's innermost work that lie inside `place`, outermost first.
    fn loops_inside(&self, position: usize, place: Option<Place>) -> Vec<Loop> {
        let mut loops = Vec::new();
        let mut next = Some((position, self.domains[&position].loops.len()));
        while let Some((stage, end)) = next {
            let here = place.filter(|place| place.stage == stage);
            let start = here.map_or(0, |place| place.depth + 1);
            loops.splice(0..0, self.domains[&stage].loops[start..end].iter().cloned());
            let host = self.arrangement.stages[stage].place.filter(|_| here.is_none());
            next = host.map(|host| (host.stage, host.depth + 1));
        }
        loops
    }

    /// Makes `assignment` read a factor from a new buffer, which has a dimension for each loop that
    /// the factor depends on, and arranges for that buffer to be filled at `place`.
    pub(super) fn pack(
        &mut self,
        position: usize,
        side: Side,
        place: Option<Place>,
        assignment: &mut Assignment,
    ) {
        let Some(factor) = assignment.factor(side) else { return };
        let around = self.loops_inside(position, place);
        // The factor of a stage that never runs need not be in range.
        if around.iter().any(|l| l.most == 0) {
            return;
        }
        let dtype = factor.stored_type(|buffer| self.dtype(buffer));
        let factor = Expr::guard(self.domains[&position].unlooped(), factor, 0.0);
        let mut loops: Vec<Loop> = Vec::new();
        for candidate in around.into_iter().rev() {
            let bounds_another = loops.iter().any(|l| l.var.extent().mentions(&candidate.var));
            if bounds_another || factor.mentions(&candidate.var) {
                loops.insert(0, Loop { reduces: false, cuts: Vec::new(), ..candidate });
            }
        }
        let name = format!("{}.{side:?}", self.arrangement.stages[position].name).to_lowercase();
        let shape = loops.iter().map(|l| l.most.clone()).collect();
        let buffer =
            self.add_buffer(&name, dtype, shape, place.map_or(Scope::Global, |_| Scope::Thread));
        let index: Vec<_> = loops.iter().map(|l| Index::from(&l.var)).collect();
        assignment.set_factor(side, Expr::load(buffer, dtype, index.clone()));

        let elements = self.program.buffers[buffer.0].buffer.elements().estimate();
        let pays = place.is_some() || elements >= LEAST_TRANSPOSED_ONCE;
        let tiling = pays.then(|| self.transpose(&factor, &mut loops)).flatten();
        let (is_tiled, count) = (tiling.is_some(), loops.len());
        let mut tiling = Substitution::of(tiling.into_iter().flatten());
        let (index, factor) = (tiling.indices(&index), tiling.apply(&factor));
        let copy = Assignment::copy(buffer, index, factor.clone());
        for (depth, l) in loops.iter_mut().enumerate() {
            l.mode = match l.mode {
                Mode::Vector if self.is_contiguous(&factor, &l.var) => Mode::Vector,
                Mode::Unrolled if is_tiled && depth + 2 == count => Mode::Unrolled,
                _ if depth == 0 && place.is_none() => Mode::Parallel,
                _ => Mode::Serial,
            };
        }
        let parallel =
            loops.iter().filter(|l| l.mode == Mode::Parallel).map(|l| l.var.clone()).collect();
        let body = self.statement(&copy, loops.into_iter().map(|l| (l, Vec::new())).collect());
        match place {
            Some(place) => {
                // The outermost stage that lies between the place and the contraction.
                let hosts = std::iter::successors(Some(position), |&stage| {
                    self.arrangement.stages[stage]
                        .place
                        .map(|host| host.stage)
                        .filter(|&host| host < place.stage)
                });
                self.packs.entry(place).or_default().push((hosts.last().unwrap_or(position), body));
            }
            None => self.program.roots.push(Root { name, parallel, body, writes: buffer }),
        }
    }

    /// If `factor` is contiguous not along the lanes but along another of a copy's `loops`, makes
    /// square tiles of the two. Returns their counters in terms of the new loops.
    fn transpose(&self, factor: &Expr, loops: &mut Vec<Loop>) -> Option<[(Var, Index); 2]> {
        let (lanes, last) = (self.machine.lanes() as i64, loops.len().checked_sub(1)?);
        let is_strided =
            loops[last].mode == Mode::Vector && !self.is_contiguous(factor, &loops[last].var);
        let suits = |l: &Loop| {
            l.most.estimate() >= lanes / 2
                && self.is_contiguous(factor, &l.var)
                && loops.iter().all(|other| !other.var.extent().mentions(&l.var))
        };
        let is_light = factor.cost() <= MOST_TRANSPOSED_COST && factor.dtype().bits() == 32;
        let along = loops.iter().rposition(suits).filter(|_| is_strided && is_light)?;
        Some([(last, Mode::Unrolled), (along, Mode::Vector)].map(|(depth, mode)| {
            let whole = loops[depth].clone();
            let (name, extent) = (whole.var.name(), whole.var.extent());
            let tile = Var::below(&format!("{name}o"), extent.div_ceil(lanes));
            let start = Index::from(&tile) * lanes;
            let rest =
                if extent % lanes == 0 { lanes.into() } else { (extent - &start).lesser(lanes) };
            let var = Var::below(&format!("{name}i"), rest);
            let most = whole.most.div_ceil(lanes);
            loops[depth] = Loop { var: tile, most, mode: Mode::Serial, ..whole.clone() };
            loops.push(Loop { var: var.clone(), most: lanes.into(), mode, ..whole.clone() });
            (whole.var, start + &var)
        }))
    }

    fn is_contiguous(&self, expr: &Expr, lane: &Var) -> bool {
        let step = |(id, index)| self.address(id, index).stride(lane).and_then(|s| s.as_constant());
        expr.loads().all(|load| matches!(step(load), Some(0 | 1)))
    }

    /// The prefetches of a stage, and the depth of the loop that they go in.
    ///
    /// The loops between the one that is fetched ahead and the reduction pass over one panel many
    /// times. Each pass fetches the next share of the following panel.
    pub(super) fn prefetches(
        &self,
        position: usize,
        assignment: &Assignment,
    ) -> Option<(usize, Vec<Nest>)> {
        let (ahead, rate) = self.arrangement.stages[position].prefetch?;
        let loops = &self.domains[&position].loops;
        let innermost =
            loops.iter().rposition(|l| !l.mode.is_expanded()).filter(|&depth| depth > ahead)?;
        let factor = assignment.factor(Side::Right)?;
        let Kind::Load(buffer, index) = factor.kind() else { return None };
        let address = self.address(*buffer, index);
        let (inside, tile) = (&loops[ahead + 1..=innermost], &loops[innermost + 1..]);
        let (reading, passing): (Vec<_>, Vec<_>) =
            inside.iter().partition(|l| address.mentions(&l.var));
        let count =
            |loops: &[&Loop]| loops.iter().fold(Index::from(0), |sum, l| sum * &l.most + &l.var);
        let steps: Index = reading.iter().map(|l| &l.most).product();
        let width: Index =
            tile.iter().filter(|l| address.mentions(&l.var)).map(|l| &l.most).product();

        let panel = address
            .substitute(&|var| loops[ahead + 1..].iter().any(|l| l.var == *var).then(|| 0.into()));
        let is_settled = |l: &Loop| !inside.iter().any(|other| l.var.extent().mentions(&other.var));
        let passes: Index =
            passing.iter().map(|l| if is_settled(l) { l.var.extent() } else { &l.most }).product();
        let step = width.div_ceil(&passes).lesser(rate);
        let next = panel + &steps * width + (count(&passing) * steps + count(&reading)) * &step;
        // A single pass has no time to spare, and would only get in the processor's own way.
        let first = next * (passes - 1).greater(0).lesser(1);
        let line = CACHE_LINE as usize / self.dtype(*buffer).size();
        let offsets = (0..step.numeric_range().1).step_by(line);
        Some((innermost, offsets.map(|offset| Nest::Prefetch(*buffer, &first + offset)).collect()))
    }
}
