//! What Tilewright's end-to-end and property tests share.

pub mod fixtures;
mod seeds;

pub use seeds::{catch, for_seeds, seeds};

use std::io::Write;
use tensor_ir::Isa;
use tilewright::Target;

/// A target for each instruction set that this processor has.
pub fn native_targets() -> impl Iterator<Item = Target> {
    let v3 = (Isa::host() == Isa::Avx512).then_some(Target::X86V3);
    [Target::Host].into_iter().chain(v3).chain([Target::Portable])
}

/// Says that a test lacks a tool.
///
/// # Panics
/// In CI, which must have every tool.
pub fn skip(reason: &str) {
    let name = std::thread::current().name().unwrap_or("a test").to_owned();
    assert!(std::env::var_os("CI").is_none(), "{name} cannot run: {reason}");
    report(&format!("skipped {name}: {reason}"));
}

/// Prints past the harness's capture.
fn report(line: &str) {
    _ = writeln!(std::io::stderr(), "{line}");
}
