//! Executable memory. Its pages are first writable and then executable, never both.
#![allow(unsafe_code)]

use crate::{Code, Error};
use memmap2::{Mmap, MmapMut};
use std::io;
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
        let pages = pages.make_exec()?;
        // Only on x86 do a core's instruction fetches see what has been stored, without being told.
        // SAFETY: the range is the whole of a mapping.
        unsafe { jit_icache_coherence::clear_cache(pages.as_ptr().cast(), pages.len()) }
            .and_then(|()| jit_icache_coherence::pipeline_flush_mt())
            .map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Self { pages, offsets })
    }

    /// The `n`th of the loaded functions. It may be called only while this module lives.
    pub fn entry(&self, n: usize) -> Entry {
        let address = self.pages[self.offsets[n]..].as_ptr();
        // SAFETY: the address is not null, which is all that a function pointer needs in order to
        // exist. Calling it is unsafe in its own right.
        unsafe { std::mem::transmute::<*const u8, Entry>(address) }
    }
}
