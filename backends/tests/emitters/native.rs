//! Runs machine code on buffers that end where a page begins that may not be touched.
#![allow(unsafe_code)]

use memmap2::MmapMut;
use tensor_ir::interpret::OutOfRange;
use tensor_ir::loops::Function;
use tilewright_backends::{Code, Module};

/// A multiple of every page size in use.
const GUARD: usize = 64 << 10;

struct Guarded {
    pages: MmapMut,
    length: usize,
}

impl Guarded {
    fn new(bytes: &[u8]) -> Self {
        let end = bytes.len().next_multiple_of(GUARD);
        let mut pages = MmapMut::map_anon(end + GUARD).unwrap();
        let guard = pages[end..].as_mut_ptr().cast();
        // SAFETY: these are whole pages of our own mapping, and `bytes` never reaches them.
        assert_eq!(unsafe { libc::mprotect(guard, GUARD, libc::PROT_NONE) }, 0);
        let mut guarded = Self { pages, length: bytes.len() };
        guarded.bytes().copy_from_slice(bytes);
        guarded
    }

    fn bytes(&mut self) -> &mut [u8] {
        let end = self.pages.len() - GUARD;
        &mut self.pages[end - self.length..end]
    }
}

/// Runs every task of `function`, which must stay within `buffers`, as `code`.
pub fn run(
    function: &Function,
    code: &Code,
    sizes: &[i64],
    buffers: &mut [Vec<u8>],
) -> Result<(), OutOfRange> {
    let size = |var: &_| sizes[function.sizes.iter().position(|size| size == var).unwrap()];
    let scratch = (function.scratch.evaluate(&size) as usize).next_multiple_of(64);
    let mut scratch = Guarded::new(&vec![0; scratch]);
    let mut guarded: Vec<_> = buffers.iter().map(|bytes| Guarded::new(bytes)).collect();
    let addresses = guarded.iter_mut().map(|g| g.bytes().as_mut_ptr().expose_provenance() as i64);
    let arguments: Vec<_> = addresses.chain(sizes.iter().copied()).collect();

    let module = Module::load(&[code]).unwrap();
    for task in 0..function.task.extent().evaluate(&size) {
        // SAFETY: the arguments are laid out as `Entry` says, and the module is alive.
        if unsafe { module.entry(0)(arguments.as_ptr(), task, scratch.bytes().as_mut_ptr()) } != 0 {
            let words = scratch.bytes().as_chunks().0;
            let [position, extent] = [words[0], words[1]].map(i64::from_ne_bytes);
            return Err(OutOfRange { position, extent });
        }
    }
    for (bytes, guarded) in buffers.iter_mut().zip(&mut guarded) {
        bytes.copy_from_slice(guarded.bytes());
    }
    Ok(())
}
