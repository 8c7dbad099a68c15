//! Advice to the system about pages of memory. None of it changes what they hold, and a system may
//! ignore it.
//!
//! Memory starts in small pages. Where a virtual machine gives free huge pages back to its host,
//! touching one for the first time is six times slower, which would double the time to a first result.

#![allow(unsafe_code)]

use std::ops::Range;

pub const PAGE: usize = 4096;
pub const HUGE_PAGE: usize = 2 << 20;

/// Below this size a huge page saves too few translations to be worth its memory.
pub const WORTH_A_HUGE_PAGE: usize = 256 << 10;

#[derive(Clone, Copy)]
enum Advice {
    /// Faults pages in with one system call, where each would take a trap.
    Populate = 23,
    /// Moves the contents into huge pages.
    Collapse = 25,
}

/// Prepares memory that is about to be written.
pub fn populate(memory: &mut [u8]) {
    let Range { start, end } = addresses(memory);
    advise(start.next_multiple_of(PAGE)..end / PAGE * PAGE, Advice::Populate);
}

/// Moves memory that has proved to be in constant use into huge pages.
pub fn promote(Range { start, end }: Range<usize>) {
    if end - start >= WORTH_A_HUGE_PAGE {
        advise(start / HUGE_PAGE * HUGE_PAGE..end.next_multiple_of(HUGE_PAGE), Advice::Collapse);
    }
}

pub fn addresses(memory: &[u8]) -> Range<usize> {
    memory.as_ptr().addr()..memory.as_ptr().addr() + memory.len()
}

#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn advise(pages: Range<usize>, advice: Advice) {
    #[cfg(target_os = "linux")]
    if !pages.is_empty() {
        let start = std::ptr::without_provenance_mut(pages.start);
        // SAFETY: no `Advice` changes the contents or the protection of any page.
        unsafe { libc::madvise(start, pages.len(), advice as libc::c_int) };
    }
}
