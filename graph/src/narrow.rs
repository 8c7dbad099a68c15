//! Keeps a contraction's weights in 16 bits when that loses nothing, as in models that were trained
//! in them. They are widened as they are loaded, so half as many bytes come from memory.

use crate::graph::{Graph, Op};
use rustc_hash::FxHashMap;
use tensor_ir::{DType, Machine, Tensor};

/// The bytes that are tested at once, which vectorises. Ordinary weights fail in the first block.
const BLOCK: usize = 4096;

const GREATEST_F16: f32 = 65_504.0;

pub(crate) fn narrow_weights(graph: &mut Graph, machine: &Machine) {
    let mut types = FxHashMap::default();
    for id in graph.prune() {
        let Some(stage) = graph[id].pure_stage() else { continue };
        let Some([left, right]) = stage.contraction() else { continue };
        let Some((weights, _)) = right.as_load() else { continue };
        let Op::Constant(tensor) = &graph[weights].op else { continue };
        if let Some(dtype) = *types.entry(weights).or_insert_with(|| narrow_type(tensor, machine)) {
            graph.set_stage(id, stage.with_factors(left, &right.cast(dtype)));
        }
    }
}

/// The narrow type that holds every element of a large `F32` tensor exactly.
pub(crate) fn narrow_type(tensor: &Tensor, machine: &Machine) -> Option<DType> {
    let is_large = tensor.bytes().len() as i64 > machine.l2_bytes / 4;
    if !is_large || tensor.dtype() != DType::F32 {
        None
    } else if all(tensor, is_bf16) {
        Some(DType::BF16)
    } else {
        (machine.converts_f16() && all(tensor, is_f16)).then_some(DType::F16)
    }
}

fn all(tensor: &Tensor, test: impl Fn(f32) -> bool) -> bool {
    tensor.bytes().chunks(BLOCK).all(|block| {
        let (words, _) = block.as_chunks();
        words.iter().fold(true, |all, word| all & test(f32::from_le_bytes(*word)))
    })
}

fn is_bf16(x: f32) -> bool {
    x.to_bits().trailing_zeros() >= 16
}

fn is_f16(x: f32) -> bool {
    // Near one half, an f32 has the same step as the least f16, so only multiples of it survive.
    let small = x.abs().min(0.25);
    (x.to_bits() & 0x1fff == 0) & (x.abs() <= GREATEST_F16) & (small + 0.5 - 0.5 == small)
}
