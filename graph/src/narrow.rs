//! Keeps a contraction's weights in 16 bits when that loses nothing, as in models that were trained
//! in them. They are widened as they are loaded, so half as many bytes come from memory.

use crate::graph::{Form, Graph, Op};
use rustc_hash::FxHashMap;
use tensor_ir::{DType, Expr, Machine, Tensor};

/// The narrow type that holds every element of an `F32` tensor exactly.
fn exact_type(tensor: &Tensor, machine: &Machine) -> Option<DType> {
    // Whole blocks are tested at once, which vectorises, and ordinary weights fail in the first.
    let all = |is_exact: fn(u32) -> bool| {
        let exact = |block: &[u8]| {
            block
                .as_chunks()
                .0
                .iter()
                .fold(true, |all, word| all & is_exact(u32::from_le_bytes(*word)))
        };
        tensor.bytes().chunks(4096).all(exact)
    };
    let is_half = |bits: u32| {
        // Near one half, an f32 has the same step as the least f16, so only multiples of it survive.
        let small = f32::from_bits(bits).abs().min(0.25);
        let in_range = f32::from_bits(bits).abs() <= 65_504.0;
        (bits & 0x1fff == 0) & in_range & (small + 0.5 - 0.5 == small)
    };
    match () {
        () if tensor.dtype() != DType::F32 => None,
        () if all(|bits| bits.trailing_zeros() >= 16) => Some(DType::BF16),
        () => (machine.converts_f16() && all(is_half)).then_some(DType::F16),
    }
}

pub(crate) fn narrow_weights(graph: &mut Graph, machine: &Machine) {
    let mut types = FxHashMap::default();
    for id in graph.prune() {
        let Some(mut stage) = graph[id].pure_stage().cloned() else { continue };
        let Some(([left, right], total)) = stage.contraction().zip(stage.value.reduction()) else {
            continue;
        };
        let Some((weights, _)) = right.as_load() else { continue };
        let Op::Constant(tensor) = &graph[weights].op else { continue };
        let is_large = tensor.bytes().len() as i64 > machine.l2_bytes / 4;
        let Some(dtype) = *types
            .entry(weights)
            .or_insert_with(|| is_large.then(|| exact_type(tensor, machine))?)
        else {
            continue;
        };
        let narrowed: Expr = total.map_children(|term| term.with_factors(left, &right.cast(dtype)));
        stage.value = stage.value.replace(total, &narrowed);
        graph.redefine(id, Op::Compute(vec![stage], Form::General));
    }
}
