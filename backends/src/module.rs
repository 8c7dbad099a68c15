//! Executable memory. Its pages are first writable and then executable, never both.
#![allow(unsafe_code)]

use crate::{Code, Error};
use memmap2::{Mmap, MmapMut};
use tensor_ir::loops::Entry;

/// Functions loaded side by side into one mapping.
#[derive(Debug)]
pub struct Module {
    pages: Mmap,
    offsets: Vec<usize>,
}

impl Module {
    pub fn load(functions: &[&Code]) -> Result<Self, Error> {
        let mut offsets = Vec::with_capacity(functions.len());
        let mut size = 0;
        for code in functions {
            offsets.push(size);
            size += code.bytes.len().next_multiple_of(Code::ALIGNMENT);
        }
        let mut pages = MmapMut::map_anon(size.max(1))?;
        for (code, &offset) in functions.iter().zip(&offsets) {
            pages[offset..][..code.bytes.len()].copy_from_slice(&code.bytes);
        }
        Ok(Self { pages: pages.make_exec()?, offsets })
    }

    /// The `n`th of the loaded functions. It may be called only while this module lives.
    pub fn entry(&self, n: usize) -> Entry {
        let address = self.pages[self.offsets[n]..].as_ptr();
        // SAFETY: the address is not null, which is all that a function pointer needs in order to
        // exist. Calling it is unsafe in its own right.
        unsafe { std::mem::transmute::<*const u8, Entry>(address) }
    }
}
