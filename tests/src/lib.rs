//! What Tilewright's end-to-end and property tests share.

pub mod fixtures;
mod seeds;

pub use seeds::{catch, for_seeds};

use tensor_ir::Isa;
use tilewright::Target;

/// A target for each instruction set that this processor has.
pub fn native_targets() -> impl Iterator<Item = Target> {
    let v3 = Isa::Avx2.is_available().then_some(Target::X86V3);
    [Target::Host].into_iter().chain(v3).chain([Target::Portable])
}
