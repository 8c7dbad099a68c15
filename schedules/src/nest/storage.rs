//! The storage of buffers that are computed inside a loop, and the windows that slide over them.
//!
//! A window slides along a loop if one dimension's bounds rise with that loop and follow no loop
//! inside it, and nothing else changes with it. An iteration then computes only what the one before
//! it did not need. Unless that dimension is the innermost, it is stored as a ring.

use super::assignment::Assignment;
use super::domain::{Loop, Span};
use super::region::{Bounds, Iteration, Region};
use super::statement::bare;
use super::{Builder, Nest, Scope};
use crate::Error;
use crate::affine::{ceiling, rises};
use crate::arrange::{Mode, Place, Storage};
use itertools::Itertools;
use tensor_ir::{BufferId, Expr, Index, Machine, Var};

/// The most elements that a buffer may keep in registers. The emitter spills what does not fit.
const MOST_IN_REGISTERS: i64 = 1 << 12;

/// The floats in a cache line, and in a row whose multiples share few of its sets.
const LINE: i64 = 16;
const ALIASING: i64 = 8 * LINE;

/// A dimension that slides along the host's loop at `depth`.
pub struct Slide {
    pub depth: usize,
    pub counter: Var,
    pub dim: usize,
}

impl Builder<'_> {
    /// Shrinks a buffer that is computed at `place` to what must be kept, and returns the part of
    /// each dimension that an iteration computes.
    pub(super) fn allocate(&mut self, id: BufferId, place: Place) -> Result<Vec<Span>, Error> {
        let slides_here = |it: &crate::arrange::Arranged| {
            it.place == Some(place) && matches!(it.storage, Storage::Sliding { .. })
        };
        let is_slid = self.arrangement.stages.iter().any(slides_here);
        let computed = self.spans(id, Iteration { is_slid, ..place.into() });
        let slides = self.slides(id, place.into());
        let (mut stored, mut ring) = (computed.clone(), None);
        if let Some(&Slide { depth, dim, .. }) = slides.first() {
            stored = self.spans(id, Iteration { loops: depth, ..place.into() });
            let window = self.spans(id, place.into()).swap_remove(dim).most.as_constant();
            let length = window.map(|rows| (rows as u64).next_power_of_two() as i64);
            let saves = |length: &i64| *length < stored[dim].most.numeric_range().1;
            let is_rows = self.kernel.buffer(id).innermost() != Some(dim);
            if let Some(length) = length.filter(|length| is_rows && saves(length)) {
                (stored[dim], ring) = (Span::whole(&length.into()), Some(dim));
            }
        }
        let slot = &mut self.program.buffers[id.0];
        (slot.scope, slot.ring, slot.slides) = (Scope::Thread, ring, slides);
        (slot.origin, slot.buffer.shape) = stored.into_iter().map(|it| (it.start, it.most)).unzip();
        match self.storage(id) {
            Storage::Registers { step } => self.move_to_registers(id, step)?,
            _ if self.machine.gpu.is_some() => self.place_on_gpu(id, place)?,
            _ => self.pad_rows(id),
        }
        Ok(computed)
    }

    fn storage(&self, id: BufferId) -> Storage {
        let first = self.arrangement.writers(id).next();
        first.map_or(Storage::Local, |position| self.arrangement.stages[position].storage)
    }

    fn pad_rows(&mut self, id: BufferId) {
        if let Some(dim) = self.kernel.buffer(id).innermost() {
            let shape = &mut self.program.buffers[id.0].buffer.shape;
            shape[dim] = pitch(&shape[dim], self.machine);
        }
    }

    /// What an iteration needs of each dimension, within the buffer.
    fn spans(&mut self, id: BufferId, iteration: Iteration) -> Vec<Span> {
        let mut region = self.region(id, iteration);
        // What the buffer is made from may have been computed for these other regions only.
        let is_wider = |other: &Iteration| {
            !other.is_slid && (other.host != iteration.host || other.loops <= iteration.loops)
        };
        for (_, wider) in self.regions[id.0].iter().filter(|(other, _)| is_wider(other)) {
            for (bounds, wider) in region.iter_mut().zip(wider).filter(|(it, _)| it.rough) {
                bounds.first = bounds.first.greater(&wider.first);
                bounds.last = bounds.last.lesser(&wider.last);
            }
        }
        region.iter().zip(&self.kernel.buffer(id).shape).map(|(it, size)| span(it, size)).collect()
    }

    /// How a buffer slides, outermost loop first, if it is computed in each such `iteration`.
    fn slides(&mut self, id: BufferId, iteration: Iteration) -> Vec<Slide> {
        let Storage::Sliding { from } = self.storage(id) else { return Vec::new() };
        let region = self.region(id, iteration);
        let loops = &self.program.domains[&iteration.host].loops[..iteration.loops];

        // Rough bounds are cut to those of outer loops, which must not change meanwhile.
        let is_rough = region.iter().any(|bounds| bounds.rough);
        let from = if is_rough { from.max(loops.len() - 1) } else { from };

        let slide = |depth: usize| {
            let dim = sliding_dim(&region, &loops[depth], &loops[depth + 1..])?;
            Some(Slide { depth, counter: loops[depth].var.clone(), dim })
        };
        (from..loops.len()).filter_map(slide).collect()
    }

    /// The part of a buffer's region that is new in an iteration, if the buffer slides there.
    pub(super) fn slid_region(&mut self, id: BufferId, iteration: Iteration) -> Option<Region> {
        let iteration = Iteration { is_slid: false, ..iteration };
        let place = self.arrangement.stages[self.arrangement.writers(id).next()?].place?;
        let slides =
            if iteration == place.into() { self.slides(id, iteration) } else { Vec::new() };
        let mut region = (!slides.is_empty()).then(|| self.region(id, iteration))?;
        for Slide { counter, dim, .. } in slides {
            let (Bounds { first, last, .. }, count) = (&mut region[dim], Index::from(&counter));
            let held = (last.with(&counter, &(&count - 1)) - &*first + 1).greater(0);
            *first = &*first + held * count.lesser(1);
        }
        Some(region)
    }

    fn move_to_registers(&mut self, id: BufferId, step: usize) -> Result<(), Error> {
        let slot = &mut self.program.buffers[id.0];
        let elements = slot.buffer.elements().as_constant();
        if elements.is_none_or(|elements| elements > MOST_IN_REGISTERS) {
            let reason = format!(
                "registers hold a fixed number of elements, up to {MOST_IN_REGISTERS}, but {:?} are \
                 needed there; compute it further in",
                slot.buffer.shape
            );
            return Err(self.arrangement.blame(step, reason));
        }
        (slot.scope, slot.buffer.dtype) = (Scope::Registers, slot.buffer.dtype.register());
        Ok(())
    }

    /// Checks that no loop that remains in the code chooses between a buffer's registers.
    pub(super) fn check_registers(&self, name: &str, assignment: &Assignment) -> Result<(), Error> {
        for (id, index) in assignment.accesses().filter(|(id, _)| self.is_held(*id)) {
            let Storage::Registers { step } = self.storage(id) else { continue };
            let address = self.address(id, index);
            let loops = self.program.domains.values().flat_map(|domain| &domain.loops);
            let remains = |l: &&Loop| !l.mode.is_expanded() && l.limit() > 1;
            let stray =
                loops.filter(remains).map(|l| &l.var).filter(|it| address.mentions(it)).max();
            if let Some(stray) = stray {
                let reason = format!(
                    "the element that {name} uses depends on the loop {stray}, and a register cannot \
                     be chosen at run time; unroll or vectorise {stray}, or compute it further in"
                );
                return Err(self.arrangement.blame(step, reason));
            }
        }
        Ok(())
    }

    /// Whether a buffer is one of the kernel's own, and in registers.
    pub(super) fn is_held(&self, id: BufferId) -> bool {
        id.0 < self.kernel.buffers.len() && matches!(self.storage(id), Storage::Registers { .. })
    }

    /// Sets all of a buffer's registers, if only some may be computed, so that none is ever unset.
    pub(super) fn cleared(&self, id: BufferId, computed: &[Span]) -> Vec<Nest> {
        let slot = &self.program.buffers[id.0];
        if !self.is_held(id) || computed.iter().all(|span| span.extent == span.most) {
            return Vec::new();
        }
        let over =
            |most: &Index| Loop { mode: Mode::Unrolled, ..Loop::serial(&Var::below("i", most)) };
        let mut loops = slot.buffer.shape.iter().map(over).collect_vec();
        let index = loops.iter().zip(&slot.origin).map(|(l, origin)| origin + &l.var).collect();
        loops = slot.buffer.order.iter().map(|&dim| loops[dim].clone()).collect();
        if let Some(last) = loops.last_mut().filter(|_| slot.buffer.dtype.bits() <= 32) {
            last.mode = Mode::Vector;
        }
        let zero = Expr::number(slot.buffer.dtype, 0.0);
        self.plain(&Assignment::copy(id, index, zero), &bare(&loops))
    }
}

/// The distance between the rows of a thread's buffer, if they have this `length`. Long rows start on
/// a vector boundary, and do not all fall in the same few sets of the cache.
pub fn pitch(length: &Index, machine: &Machine) -> Index {
    let lanes = machine.lanes() as i64;
    if length.numeric_range().1 <= lanes {
        return length.clone();
    }
    let whole = length.div_ceil(lanes) * lanes;
    if whole.as_constant().is_some_and(|whole| whole % ALIASING == 0) {
        whole + LINE
    } else {
        whole
    }
}

/// The dimension of `region` that can slide along a loop with these loops `inside` it.
fn sliding_dim(region: &Region, along: &Loop, inside: &[Loop]) -> Option<usize> {
    let counter = &along.var;
    let dim = region.iter().positions(|bounds| bounds.mentions(counter)).exactly_one().ok()?;
    let is_apart = |l: &Loop| !region[dim].mentions(&l.var) && !l.var.extent().mentions(counter);
    let is_serial = along.mode != Mode::Parallel && along.repeat.is_none();
    let slides = is_serial && rises(&region[dim].first, counter);
    (slides && inside.iter().all(is_apart)).then_some(dim)
}

/// The length beyond which a constant bound on a span is not worth the memory that it may waste.
const LONG_SPAN: i64 = 4096;

/// The part of a dimension of `size` elements that lies within `bounds`.
pub fn span(Bounds { first, last, .. }: &Bounds, size: &Index) -> Span {
    let most = match ceiling(&(last - first + 1)) {
        // A tile may be far larger than anything that it is used on.
        most if (LONG_SPAN..size.numeric_range().1).contains(&most) => size.lesser(most),
        most if most < size.numeric_range().1 => most.max(0).into(),
        _ => size.clone(),
    };
    let start = first.greater(0);
    let extent = last.lesser(size - 1) - &start + 1;
    // Extents are multiplied when loops are fused, so two empty ones must not be negative.
    let extent = if extent == *size { extent } else { extent.greater(0) };
    Span { start, extent, most }
}
