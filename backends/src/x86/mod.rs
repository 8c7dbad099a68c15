//! The x86-64 emitter, for AVX2 and AVX-512. It knows instructions and addresses, and no operator.

mod allocate;
mod encode;
mod program;
mod prune;
mod select;
#[rustfmt::skip]
mod tables;

use crate::{Code, Error};
use tensor_ir::Isa;
use tensor_ir::loops::Function;

pub fn emit(function: &Function, isa: Isa) -> Result<Code, Error> {
    let mut program = select::select(function, isa)?;
    prune::prune(&mut program);
    allocate::allocate(&program, |allocation| encode::encode(&program, allocation))
}
