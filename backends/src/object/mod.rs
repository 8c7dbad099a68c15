//! A whole [`Unit`] as a relocatable ELF file. It is position-independent, names no symbol of
//! another file, and has no writable data.

mod probe;

use crate::cranelift::{self, Hole};
use crate::{Code, Error};
use cranelift_codegen::binemit::Reloc;
use object::write::{
    self, Object, Relocation, SectionId, StandardSection, SymbolId, SymbolSection,
};
use object::{Architecture, BinaryFormat, Endianness, RelocationFlags, SectionKind, elf};
use object::{SymbolFlags, SymbolKind, SymbolScope};
use rustc_hash::FxHashMap;
use tensor_ir::loops::{Symbol, Unit};
use tensor_ir::{Isa, Machine};

/// The object file of `unit`, for x86-64 or AArch64. Its own symbols start with `prefix`.
pub fn object(unit: &Unit, machine: &Machine, prefix: &str) -> Result<Vec<u8>, Error> {
    let isa = cranelift::baseline(machine.isa)?;
    let mut file = File::new(machine.isa)?;
    // The plans of a model have many kernels in common.
    let mut emitted = FxHashMap::default();
    for (number, kernel) in unit.kernels.iter().enumerate() {
        let code = crate::emit(kernel, machine.isa)?.bytes;
        let id = *emitted.entry(code).or_insert_with_key(|code| {
            file.function(format!("{prefix}_kernel{number}"), code, SymbolScope::Compilation).0
        });
        file.symbols.insert(Symbol::Kernel(number), id);
    }
    let probe = probe::probe(machine)?;
    let (id, _) = file.function(format!("{prefix}_probe"), &probe, SymbolScope::Compilation);
    file.symbols.insert(Symbol::Probe, id);
    for (number, bytes) in unit.data.iter().enumerate() {
        let id = file.data(format!("{prefix}_data{number}"), bytes);
        file.symbols.insert(Symbol::Data(number), id);
    }
    let mut holes = Vec::new();
    for (number, procedure) in unit.procedures.iter().enumerate() {
        let code = cranelift::emit_procedure(procedure, &*isa)?;
        let scope =
            if procedure.is_exported { SymbolScope::Dynamic } else { SymbolScope::Compilation };
        let (id, start) = file.function(procedure.function.name.clone(), &code.bytes, scope);
        file.symbols.insert(Symbol::Procedure(number), id);
        holes.extend(code.holes.into_iter().map(|hole| (start, hole)));
    }
    holes.iter().try_for_each(|(start, hole)| file.relocate(*start, hole))?;
    Ok(file.object.write()?)
}

struct File<'a> {
    object: Object<'a>,
    text: SectionId,
    symbols: FxHashMap<Symbol, SymbolId>,
}

impl<'a> File<'a> {
    fn new(isa: Isa) -> Result<Self, Error> {
        let architecture = match isa {
            Isa::Avx512 | Isa::Avx2 => Architecture::X86_64,
            Isa::Neon => Architecture::Aarch64,
            Isa::Portable | Isa::Scalar => return Err(Error::no_architecture(isa)),
        };
        let mut object = Object::new(BinaryFormat::Elf, architecture, Endianness::Little);
        // Without this section, a linker makes the stack executable.
        object.add_section(Vec::new(), b".note.GNU-stack".into(), SectionKind::Other);
        let text = object.section_id(StandardSection::Text);
        Ok(Self { object, text, symbols: FxHashMap::default() })
    }

    /// Also gives the function's offset in the text.
    fn function(&mut self, name: String, code: &[u8], scope: SymbolScope) -> (SymbolId, u64) {
        let id = self.object.add_symbol(symbol(name, SymbolKind::Text, scope));
        (id, self.object.add_symbol_data(id, self.text, code, Code::ALIGNMENT as u64))
    }

    /// A section of its own can borrow the bytes, and a linker script can place it.
    fn data(&mut self, name: String, bytes: &'a [u8]) -> SymbolId {
        let section = self.object.add_subsection(StandardSection::ReadOnlyData, name.as_bytes());
        self.object.set_section_data(section, bytes, Unit::ALIGNMENT as u64);
        let id = self.object.add_symbol(symbol(name, SymbolKind::Data, SymbolScope::Compilation));
        self.object.set_symbol_data(id, section, 0, bytes.len() as u64);
        id
    }

    fn relocate(&mut self, start: u64, hole: &Hole) -> Result<(), Error> {
        let r_type = match hole.kind {
            Reloc::X86PCRel4 | Reloc::X86CallPCRel4 => elf::R_X86_64_PC32,
            Reloc::Aarch64AdrPrelPgHi21 => elf::R_AARCH64_ADR_PREL_PG_HI21,
            Reloc::Aarch64AddAbsLo12Nc => elf::R_AARCH64_ADD_ABS_LO12_NC,
            kind => return Err(Error::Unsupported(format!("the relocation {kind}"))),
        };
        let relocation = Relocation {
            offset: start + u64::from(hole.offset),
            symbol: self.symbols[&hole.symbol],
            addend: hole.addend,
            flags: RelocationFlags::Elf { r_type },
        };
        Ok(self.object.add_relocation(self.text, relocation)?)
    }
}

/// A symbol that has yet to be given its place.
fn symbol(name: String, kind: SymbolKind, scope: SymbolScope) -> write::Symbol {
    let (section, flags) = (SymbolSection::Undefined, SymbolFlags::None);
    write::Symbol { name: name.into(), value: 0, size: 0, kind, scope, weak: false, section, flags }
}
