//! The portable emitter: loop IR with four-lane vectors, through Cranelift, for the host or for
//! AArch64. It also writes the procedures of object files.
//!
//! A kernel calls nothing and never traps. A scalar `Bool` is a byte that is 0 or 1, and a lane of
//! a `Bool` vector is 32 equal bits.

mod arithmetic;
mod control;
mod fma;
mod index;
mod memory;
mod procedure;

pub use procedure::{Hole, emit_procedure};

use crate::{Code, Emitter, Error};
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{self, AbiParam, types};
use cranelift_codegen::isa::{self, CallConv, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use cranelift_codegen::{CompiledCode, Context};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use std::sync::LazyLock;
use tensor_ir::loops::{Function, Type};
use tensor_ir::{DType, Isa, Machine};

const LANES: u8 = 4;

const SETTINGS: [(&str, &str); 4] = [
    // The optimiser would undo the schedule: it moves arithmetic behind all of a loop's loads,
    // which spills a register tile, and moves address terms with a constant back into the loop.
    ("opt_level", "none"),
    ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
    ("enable_probestack", "true"),
    ("probestack_strategy", "inline"),
];

/// Compiles `function` for the processor that runs this program.
pub fn emit(function: &Function) -> Result<Code, Error> {
    static HOST: LazyLock<Result<OwnedTargetIsa, String>> =
        LazyLock::new(|| configure(&cranelift_native::builder()?));
    emit_for(function, HOST.as_deref().map_err(|cause| Error::Cranelift(cause.clone()))?)
}

/// As [`crate::emit`] for [`Isa::Portable`], but for a processor of this architecture that has only
/// these `features`, as Cranelift names them.
pub fn emit_portable(function: &Function, features: &[&str]) -> Result<Code, Error> {
    let mut processor = cranelift_native::builder_with_options(false)
        .map_err(|cause| Error::Cranelift(cause.into()))?;
    for feature in features {
        processor.enable(feature).map_err(|cause| Error::Cranelift(cause.to_string()))?;
    }
    emit_for(function, &*configure(&processor).map_err(Error::Cranelift)?)
}

/// Any processor of the architecture that has `isa`.
pub fn baseline(isa: Isa) -> Result<OwnedTargetIsa, Error> {
    let architecture = isa.architecture().ok_or_else(|| Error::no_architecture(isa))?;
    let processor = isa::lookup_by_name(&format!("{architecture}-unknown-linux-gnu"));
    configure(&processor.map_err(|_| Error::NotBuiltIn(architecture))?).map_err(Error::Cranelift)
}

fn configure(processor: &isa::Builder) -> Result<OwnedTargetIsa, String> {
    let mut flags = settings::builder();
    for (name, value) in SETTINGS {
        flags.set(name, value).map_err(|error| error.to_string())?;
    }
    processor.finish(settings::Flags::new(flags)).map_err(|error| error.to_string())
}

pub fn emit_for(function: &Function, isa: &dyn TargetIsa) -> Result<Code, Error> {
    let machine = Machine::new(Isa::Portable, 1);
    function.verify(&machine).map_err(|error| Error::Unsupported(error.to_string()))?;

    let mut context = Context::new();
    context.func.signature = entry_signature(isa);
    let mut workspace = FunctionBuilderContext::new();
    let builder = FunctionBuilder::new(&mut context.func, &mut workspace);
    control::translate(function, builder, isa, control::Translator::bind_arguments);

    let buffer = &compile(&mut context, isa)?.buffer;
    if !buffer.relocs().is_empty() {
        // Cranelift calls a library for rounding and shuffles on processors that are older still.
        return Err(Error::Unsupported(format!("{} without SSE4.1", function.name)));
    }
    let bytes = buffer.data().to_vec();
    let text = buffer.get_srclocs_sorted().last().map_or(bytes.len(), |exit| exit.end as usize);
    Ok(Code { bytes, emitter: Emitter::Cranelift, text, is_x86: is_x86(isa) })
}

fn compile<'a>(context: &'a mut Context, isa: &dyn TargetIsa) -> Result<&'a CompiledCode, Error> {
    let compiled = context.compile(isa, &mut ControlPlane::default());
    compiled.map_err(|error| Error::Cranelift(format!("{:?}", error.inner)))
}

fn is_x86(isa: &dyn TargetIsa) -> bool {
    isa.name() == "x64"
}

fn call_conv(isa: &dyn TargetIsa) -> CallConv {
    if is_x86(isa) { CallConv::SystemV } else { isa.default_call_conv() }
}

/// The signature of [`tensor_ir::loops::Entry`].
fn entry_signature(isa: &dyn TargetIsa) -> ir::Signature {
    let word = AbiParam::new(types::I64);
    ir::Signature { params: vec![word; 3], returns: vec![word], call_conv: call_conv(isa) }
}

fn register_type(Type { dtype, lanes }: Type) -> ir::Type {
    match (dtype, lanes) {
        (DType::F32, 1) => types::F32,
        (DType::F64, 1) => types::F64,
        (_, 1) => integer_type(dtype),
        (DType::F32, _) => types::F32X4,
        _ => types::I32X4,
    }
}

/// The integer type that is as wide as an element in memory.
fn integer_type(dtype: DType) -> ir::Type {
    ir::Type::int_with_byte_size(dtype.size() as u16).expect("elements have 1 to 8 bytes")
}
