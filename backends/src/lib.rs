//! Tilewright's code emitters: from a loop-IR [`Function`] to machine code that can be called.
//!
//! [`emit`] gives position-independent [`Code`], and a [`Module`] makes any number of those
//! executable. [`object()`] and [`source`] write files for other tools. No emitter knows an operator.

mod cranelift;
mod module;
mod object;
pub mod source;
mod x86;

pub use cranelift::emit_portable;
pub use module::Module;
pub use object::object;

use iced_x86::{Decoder, DecoderOptions, Formatter, IntelFormatter};
use std::fmt::Write;
use tensor_ir::Isa;
use tensor_ir::loops::Function;

/// Why a function could not become executable code.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The function breaks a rule of the loop IR, or of this target.
    #[error("cannot emit {0}")]
    Unsupported(String),
    #[error("Cranelift failed: {0}")]
    Cranelift(String),
    #[error("register allocation failed: {0}")]
    Allocation(#[from] regalloc2::RegAllocError),
    #[error("cannot encode an instruction: {0}")]
    Encoding(#[from] iced_x86::IcedError),
    #[error("cannot map executable memory: {0}")]
    Mapping(#[from] std::io::Error),
    #[error("cannot write an object file: {0}")]
    Object(#[from] ::object::write::Error),
    #[error("this build cannot write code for {0}: it needs the cargo feature `cross`")]
    NotBuiltIn(&'static str),
}

impl Error {
    fn no_architecture(isa: Isa) -> Self {
        Self::Unsupported(format!("{} code for another processor", isa.name()))
    }
}

/// The emitter that wrote a piece of code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Emitter {
    X86,
    Cranelift,
}

impl Emitter {
    pub fn name(self) -> &'static str {
        match self {
            Self::X86 => "x86",
            Self::Cranelift => "cranelift",
        }
    }
}

/// One function's machine code. It is entered at its first byte, and runs at any address that is
/// a multiple of [`Code::ALIGNMENT`].
#[derive(Clone, Debug)]
pub struct Code {
    pub bytes: Vec<u8>,
    pub emitter: Emitter,
    /// How many of the bytes are instructions. Constants follow them.
    pub text: usize,
    is_x86: bool,
}

impl Code {
    pub const ALIGNMENT: usize = 64;

    /// A line for each instruction, with its offset. Code for other processors is shown as words.
    pub fn disassembly(&self) -> String {
        let text = &self.bytes[..self.text];
        let mut listing = String::new();
        if !self.is_x86 {
            for (n, word) in text.as_chunks().0.iter().enumerate() {
                _ = writeln!(listing, "{:5x}  {:08x}", n * 4, u32::from_le_bytes(*word));
            }
            return listing;
        }
        let mut formatter = IntelFormatter::new();
        let options = formatter.options_mut();
        options.set_hex_prefix("0x");
        options.set_hex_suffix("");
        options.set_uppercase_hex(false);
        options.set_branch_leading_zeros(false);
        options.set_space_after_operand_separator(true);
        for instruction in Decoder::new(64, text, DecoderOptions::NONE) {
            _ = write!(listing, "{:5x}  ", instruction.ip());
            formatter.format(&instruction, &mut listing);
            listing.push('\n');
        }
        listing
    }
}

/// Compiles `function`, whose vectors must have as many lanes as those of `isa`.
pub fn emit(function: &Function, isa: Isa) -> Result<Code, Error> {
    match isa {
        Isa::Portable | Isa::Scalar => cranelift::emit(function),
        Isa::Neon => cranelift::emit_for(function, &*cranelift::baseline(isa)?),
        Isa::Avx2 | Isa::Avx512 => x86::emit(function, isa),
    }
}
