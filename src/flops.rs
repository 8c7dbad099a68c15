//! Counts a kernel's arithmetic for profiles: two operations for each term of a sum of products, and
//! one for any other term or element. Work that a schedule repeats is counted once.

use schedules::{Lowered, Phase};
use tensor_ir::{Binary, Expr, Index, Kernel, Kind, Stage};

pub fn of_stage(stage: &Stage) -> Index {
    let each = match stage.value.reduction().map(Expr::kind) {
        Some(Kind::Reduce { op: Binary::Add, term, .. }) => (2 * products(term)).max(1),
        _ => 1,
    };
    stage.iterations() * each
}

fn products(term: &Expr) -> i64 {
    match term.kind() {
        Kind::Binary(Binary::Mul, ..) => 1,
        Kind::Binary(Binary::Dot2, ..) => 2,
        Kind::Binary(Binary::Add, ..) if term.sides().is_some() => 3,
        Kind::Binary(Binary::Dot4, ..) => 4,
        Kind::Guard { then: inner, .. } | Kind::Lookup { body: inner, .. } => products(inner),
        _ => 0,
    }
}

/// Each variant does all of the kernel's work, and a run takes just one.
pub fn of_phases(kernel: &Kernel, lowered: &Lowered) -> Vec<Index> {
    let mut rest = &lowered.phases[..];
    let variants = lowered.counts.iter().filter_map(|&count| rest.split_off(..count));
    variants.flat_map(|phases| of_variant(kernel, phases)).collect()
}

/// Charges each stage to the phase that writes its buffer, or else to the phase of its first reader.
fn of_variant(kernel: &Kernel, phases: &[Phase]) -> Vec<Index> {
    let mut flops = vec![Index::default(); phases.len()];
    let mut reader = vec![None; kernel.buffers.len()];
    for (position, stage) in kernel.stages.iter().enumerate().rev() {
        let update = kernel.stages[..position].iter().filter(|s| s.buffer == stage.buffer).count();
        let writers = (0..phases.len()).filter(|&phase| phases[phase].writes == stage.buffer);
        if let Some(phase) = writers.take(update + 1).last().or(reader[stage.buffer.0]) {
            flops[phase] = &flops[phase] + of_stage(stage);
            stage.loads().for_each(|(id, _)| reader[id.0] = Some(phase));
        }
    }
    flops
}
