//! A block's shared memory, and its threads' own. Both are small arrays of a fixed size.

use crate::Error;
use crate::arrange::Place;
use crate::nest::{Builder, Scope};
use tensor_ir::{BufferId, DType, Index};

/// The most that a thread may keep outside its registers, where it is slow.
const MOST_PRIVATE_BYTES: i64 = 8 << 10;

/// Words that lie a multiple of this apart are in one bank of shared memory, and queue for it.
const BANKS: i64 = 32;

/// The elements that a thread moves in one instruction, if they are consecutive and aligned.
pub const VECTOR: i64 = 4;

/// The distance between rows of this `length`, such that a column's elements are in several banks.
pub fn skewed(length: Index) -> Index {
    if &length % BANKS == 0 { length + VECTOR } else { length }
}

impl Builder<'_> {
    /// Settles where one of the kernel's buffers is kept, once it has its shape at `place`.
    pub(in crate::nest) fn place_on_gpu(
        &mut self,
        id: BufferId,
        place: Place,
    ) -> Result<(), Error> {
        let buffer = &mut self.program.buffers[id.0].buffer;
        buffer.dtype = buffer.dtype.register();
        if self.arrangement.is_shared(place) {
            let row = buffer.innermost().filter(|&dim| buffer.elements() != buffer.shape[dim]);
            row.into_iter().for_each(|dim| buffer.shape[dim] = skewed(buffer.shape[dim].clone()));
            self.share(id, place);
        }
        self.reserve(id, self.arrangement.writers(id).next().expect("it is computed"))
    }

    /// Puts a buffer that is filled at `place` in shared memory.
    pub(super) fn share(&mut self, id: BufferId, Place { stage, depth }: Place) {
        let is_doubled =
            self.arrangement.stages[stage].double_buffers.iter().any(|it| it.0 == depth);
        let counter = &self.program.domains[&stage].loops[depth].var;
        let slot = &mut self.program.buffers[id.0];
        (slot.scope, slot.alternates) = (Scope::Block, is_doubled.then(|| counter.clone()));
    }

    /// Fixes the shape of a buffer for the stage at `position`, and checks that there is room for it.
    pub(super) fn reserve(&mut self, id: BufferId, position: usize) -> Result<(), Error> {
        let slot = &mut self.program.buffers[id.0];
        let (name, shape) = (slot.buffer.name.clone(), slot.buffer.shape.clone());
        slot.buffer.shape = shape.iter().map(|it| it.numeric_range().1.max(1).into()).collect();
        // WGSL has no type narrower than 32 bits.
        let bytes = (slot.elements() * slot.buffer.dtype.size().max(4) as i64).offset();
        let (scope, block) = (slot.scope, self.block_mut());
        let (used, most, owner, advice) = match scope {
            Scope::Block => {
                (&mut block.shared_bytes, block.gpu.shared_bytes, "block", "less of it")
            }
            _ => (&mut block.private_bytes, MOST_PRIVATE_BYTES, "thread", "it further in"),
        };
        // Each array starts on a boundary for the widest loads.
        *used = used.saturating_add(bytes.saturating_add(4 * VECTOR - 1) & -(4 * VECTOR));
        if *used <= most {
            return Ok(());
        }
        let reason = format!(
            "{name}{shape:?} may take a {owner} over the {most} bytes that it has; compute {advice}"
        );
        Err(self.refusal(&self.arrangement.stages[position], None, reason))
    }

    /// A buffer of `count` registers.
    pub(super) fn registers(&mut self, name: &str, dtype: DType, count: i64) -> BufferId {
        self.add_buffer(name, dtype, vec![count.into()], Scope::Registers)
    }
}
