//! Packed copies of a contraction's factors, laid out in the order in which its loops read them.

use super::assignment::Assignment;
use super::domain::Loop;
use super::statement::bare;
use super::{Builder, Cuts, Nest, Root, Scope, parallel_vars};
use crate::Side;
use crate::arrange::{Mode, Place};
use itertools::Itertools;
use tensor_ir::{BufferId, Expr, Index, Substitution, Var};

/// The most operations in a factor whose code is repeated for each row of a transposed tile.
const MOST_TRANSPOSED_COST: i64 = 8;

/// The elements that take about as long to copy one by one as a transpose takes to compile.
const LEAST_TRANSPOSED_ONCE: i64 = 1 << 17;

impl Builder<'_> {
    /// Makes all of a stage's copies, the whole ones first, since a part may be copied from one.
    /// Gives the [prefetches](Self::prefetches), which are of the right factor's first copy.
    pub(super) fn pack_and_prefetch(
        &mut self,
        position: usize,
        assignment: &mut Assignment,
    ) -> Result<Option<(usize, Vec<Nest>)>, String> {
        let (packs, mut prefetches) = (&self.arrangement.stages[position].packs, None);
        for &(side, place) in packs.iter().sorted_by_key(|(_, place)| place.is_some()) {
            let is_again = place.is_some() && packs.contains(&(side, None));
            self.pack(position, side, place, is_again, assignment)?;
            if side == Side::Right && !is_again {
                prefetches = self.prefetches(position, assignment);
            }
        }
        Ok(prefetches)
    }

    /// The loops around a stage's innermost work that lie inside `place`, outermost first.
    fn loops_inside(&self, position: usize, place: Option<Place>) -> Vec<Loop> {
        let mut loops = Vec::new();
        let mut next = Some((position, self.program.domains[&position].loops.len()));
        while let Some((stage, end)) = next {
            let here = place.filter(|place| place.stage == stage);
            let start = here.map_or(0, |place| place.depth + 1);
            loops.splice(0..0, self.program.domains[&stage].loops[start..end].iter().cloned());
            let host = self.arrangement.stages[stage].place.filter(|_| here.is_none());
            next = host.map(|host| (host.stage, host.depth + 1));
        }
        loops
    }

    /// Makes `assignment` read a factor from a new buffer, which has a dimension for each loop that
    /// the factor depends on, and arranges for that buffer to be filled at `place`. The buffer
    /// has the factor's narrowest type, unless it `widens` it.
    fn pack(
        &mut self,
        position: usize,
        side: Side,
        place: Option<Place>,
        widens: bool,
        assignment: &mut Assignment,
    ) -> Result<(), String> {
        let Some(factors) = assignment.factors(side) else { return Ok(()) };
        let around = self.loops_inside(position, place);
        // The factor of a stage that never runs need not be in range.
        if around.iter().any(|l| l.most == 0) {
            return Ok(());
        }
        let types = factors.iter().map(|factor| factor.stored_type(|buffer| self.dtype(buffer)));
        let dtype =
            types.dedup().exactly_one().ok().filter(|_| !widens).unwrap_or(factors[0].dtype());
        // Several factors lie side by side, a row of the tile each.
        let which = Var::below("factor", factors.len() as i64);
        let factor = Expr::cases(&Index::from(&which), which.extent().estimate(), |n| {
            factors[n as usize].clone()
        });
        let factor = Expr::guard(self.program.domains[&position].unlooped(), factor, 0.0);
        let mut loops = loops_of(&factor, around);
        if factors.len() > 1 {
            let depth = loops.iter().rposition(|l| !l.mode.is_expanded()).map_or(0, |n| n + 1);
            loops.insert(depth, Loop::serial(&which));
        }
        let name = format!("{}.{side:?}", self.arrangement.stages[position].name).to_lowercase();
        let shape = loops.iter().map(|l| l.most.clone()).collect();
        let buffer =
            self.add_buffer(&name, dtype, shape, place.map_or(Scope::Global, |_| Scope::Thread));
        let index: Vec<_> = loops.iter().map(|l| Index::from(&l.var)).collect();
        let packed = |n| {
            Expr::load(
                buffer,
                dtype,
                index.iter().map(|i| i.with(&which, &Index::from(n))).collect(),
            )
        };
        assignment.set_factors(side, (0..factors.len() as i64).map(packed).collect());

        let is_light = factors.iter().all(|factor| factor.cost() <= MOST_TRANSPOSED_COST);
        let copy = self.plan_copy(buffer, &index, &factor, is_light, &mut loops);
        let body = self.for_any_reach(self.plain(&copy, &bare(&loops)), &factor, place)?;
        match place {
            Some(place) => {
                let reader = self.outermost_inside(position, place);
                self.packs.entry(place).or_default().push((reader, body));
            }
            None => {
                let parallel = parallel_vars(&loops);
                self.program.roots.push(Root {
                    name,
                    parallel,
                    threads: None,
                    body,
                    writes: buffer,
                });
            }
        }
        Ok(())
    }

    /// The outermost stage that lies between `place` and the stage at `position`, or that one.
    fn outermost_inside(&self, position: usize, place: Place) -> usize {
        match self.arrangement.stages[position].place {
            Some(host) if host.stage < place.stage => self.outermost_inside(host.stage, place),
            _ => position,
        }
    }

    /// Chooses how the `loops` that copy `factor` to `buffer[index]` run, and returns that
    /// assignment in terms of them.
    fn plan_copy(
        &self,
        buffer: BufferId,
        index: &[Index],
        factor: &Expr,
        is_light: bool,
        loops: &mut Vec<Loop>,
    ) -> Assignment {
        let slot = &self.program.buffers[buffer.0];
        let is_once = slot.scope == Scope::Global;
        let pays = !is_once || slot.buffer.elements().estimate() >= LEAST_TRANSPOSED_ONCE;
        let tiling = (pays && is_light).then(|| self.transpose(factor, loops)).flatten();
        let tile_rows = tiling.is_some().then(|| loops.len() - 2);
        let mut tiling = Substitution::of(tiling.into_iter().flatten());
        let (index, factor) = (tiling.indices(index), tiling.apply(factor));
        for (depth, l) in loops.iter_mut().enumerate() {
            l.mode = match l.mode {
                Mode::Vector if self.is_contiguous(&factor, &l.var) => Mode::Vector,
                Mode::Unrolled if Some(depth) == tile_rows => Mode::Unrolled,
                _ if depth == 0 && is_once => Mode::Parallel,
                _ => Mode::Serial,
            };
        }
        Assignment::copy(buffer, index, factor)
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
        let fits_lanes = factor.dtype().bits() == 32;
        let along = loops.iter().rposition(suits).filter(|_| is_strided && fits_lanes)?;
        let rows = split_inwards(loops, last, lanes, Mode::Unrolled);
        Some([rows, split_inwards(loops, along, lanes, Mode::Vector)])
    }

    fn is_contiguous(&self, expr: &Expr, lane: &Var) -> bool {
        let step = |(id, index)| self.address(id, index).stride(lane).and_then(|s| s.as_constant());
        expr.loads().all(|load| matches!(step(load), Some(0 | 1)))
    }
}

/// Those of the loops `around` a factor that it depends on, or that bound one which it does.
fn loops_of(factor: &Expr, around: Vec<Loop>) -> Vec<Loop> {
    let mut loops: Vec<Loop> = Vec::new();
    for candidate in around.into_iter().rev() {
        let bounds_another = loops.iter().any(|l| l.var.extent().mentions(&candidate.var));
        if bounds_another || factor.mentions(&candidate.var) {
            loops.insert(0, Loop { reduces: false, cuts: Cuts::None, repeat: None, ..candidate });
        }
    }
    loops
}

/// Splits `size` iterations off the loop at `depth`, as a new innermost loop. Returns the old
/// counter and its value.
fn split_inwards(loops: &mut Vec<Loop>, depth: usize, size: i64, mode: Mode) -> (Var, Index) {
    let whole = loops[depth].clone();
    let (name, extent) = (whole.var.name(), whole.var.extent());
    let tile = Var::below(&format!("{name}o"), extent.div_ceil(size));
    let start = Index::from(&tile) * size;
    let rest = if extent % size == 0 { size.into() } else { (extent - &start).lesser(size) };
    let var = Var::below(&format!("{name}i"), rest);
    let most = whole.most.div_ceil(size);
    loops[depth] = Loop { var: tile, most, mode: Mode::Serial, ..whole.clone() };
    loops.push(Loop { var: var.clone(), most: size.into(), mode, ..whole.clone() });
    (whole.var, start + &var)
}
