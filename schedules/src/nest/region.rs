//! Bounds inference: which part of a stage one iteration of a consumer's loop reads.

use super::domain::Span;
use super::{Builder, Scope};
use crate::arrange::Place;
use rustc_hash::FxHashMap;
use tensor_ir::{Index, Var};

/// For each stage and place, inclusive bounds on each dimension. They may reach outside the buffer.
pub type Regions = FxHashMap<(usize, Place), Vec<[Index; 2]>>;

impl Builder<'_> {
    /// Shrinks the buffer of a stage that is computed at `place` to what is needed there, and
    /// returns the spans of the stage's axes.
    pub(super) fn allocate(
        &mut self,
        position: usize,
        place: Place,
        regions: &mut Regions,
    ) -> Vec<Span> {
        let stage = &self.arrangement.stages[position].stage;
        let buffer = self.kernel.buffer(stage.buffer);
        let region = self.region(position, place, regions);
        let spans = region.iter().zip(&buffer.shape).map(|(bounds, size)| {
            let [start, last] = clamped(bounds, size);
            let most = match (&bounds[1] - &bounds[0] + 1).numeric_range().1 {
                most if most < size.numeric_range().1 => most.max(0).into(),
                _ => size.clone(),
            };
            let extent = last - &start + 1;
            // Extents are multiplied when loops are fused, so two empty ones must not be negative.
            let extent = if extent == *size { extent } else { extent.greater(0) };
            Span { start, extent, most }
        });
        let spans: Vec<_> = spans.collect();

        let slot = &mut self.program.buffers[stage.buffer.0];
        slot.scope = Scope::Thread;
        slot.origin = spans.iter().map(|span| span.start.clone()).collect();
        slot.buffer.shape = spans.iter().map(|span| span.most.clone()).collect();
        // Long rows start on a vector boundary.
        let lanes = self.machine.lanes() as i64;
        if let Some(&innermost) = buffer.order.iter().rfind(|&&dim| buffer.shape[dim] != 1)
            && slot.buffer.shape[innermost].numeric_range().1 > lanes
        {
            slot.buffer.shape[innermost] = slot.buffer.shape[innermost].div_ceil(lanes) * lanes;
        }
        spans
            .into_iter()
            .zip(&stage.store)
            .filter(|(_, i)| **i != 0)
            .map(|(span, _)| span)
            .collect()
    }

    fn region(&self, position: usize, place: Place, regions: &mut Regions) -> Vec<[Index; 2]> {
        if let Some(region) = regions.get(&(position, place)) {
            return region.clone();
        }
        let id = self.arrangement.stages[position].stage.buffer;
        let shape = &self.kernel.buffer(id).shape;
        let mut union: Option<Vec<[Index; 2]>> = None;
        for (reader, arranged) in
            self.arrangement.stages.iter().enumerate().filter(|(_, s)| s.reads(id))
        {
            let stage = &arranged.stage;
            let axes: Vec<_> = stage.axes.iter().chain(stage.reduced_axes()).collect();
            let spans = self.reader_bounds(reader, place, regions);
            // Other bound variables, such as positions from data, may be anywhere in their extents.
            let span = |var: &Var| match axes.iter().position(|&axis| axis == var) {
                Some(axis) if axis < spans.len() => Some(spans[axis].clone()),
                _ => var.end().map(|end| [0.into(), end - 1]),
            };
            for (_, index) in stage.loads().filter(|(buffer, _)| *buffer == id) {
                let bounds =
                    |(i, size): (&Index, &Index)| i.bounds(&span).unwrap_or([0.into(), size - 1]);
                let read = index.iter().zip(shape).map(bounds);
                let join = |([a, b], [c, d]): ([Index; 2], [Index; 2])| [a.lesser(c), b.greater(d)];
                union = Some(match union {
                    Some(union) => union.into_iter().zip(read).map(join).collect(),
                    None => read.collect(),
                });
            }
        }
        let mut region = union.unwrap_or_else(|| vec![[0.into(), (-1).into()]; shape.len()]);
        // No loop runs over a dimension of one element, so that is stored even if it is not needed.
        let arranged = &self.arrangement.stages[position];
        for (dim, index) in arranged.stage.store.iter().enumerate() {
            if index.as_var().is_none_or(|axis| arranged.is_whole(axis)) {
                region[dim] = [0.into(), &shape[dim] - 1];
            }
        }
        regions.insert((position, place), region.clone());
        region
    }

    /// Inclusive bounds on the axes of a stage that runs inside `place`.
    fn reader_bounds(&self, reader: usize, place: Place, regions: &mut Regions) -> Vec<[Index; 2]> {
        let arranged = &self.arrangement.stages[reader];
        if reader == place.stage {
            return self.domains[&reader].bounds(arranged, place.depth);
        }
        let region = self.region(reader, place, regions);
        let dims = region.iter().zip(&arranged.stage.store);
        dims.filter_map(|(bounds, axis)| Some(clamped(bounds, axis.as_var()?.extent()))).collect()
    }
}

fn clamped([first, last]: &[Index; 2], size: &Index) -> [Index; 2] {
    [first.greater(0), last.lesser(size - 1)]
}
