//! Keeps a worker off the leader's processor.
//!
//! Linux often wakes a thread where its waker runs, and takes tens of milliseconds to part two
//! threads that yield to each other. That is longer than many whole runs.

/// The processor that this thread is on, or a number that is none.
#[cfg(target_os = "linux")]
pub fn current() -> usize {
    // SAFETY: it takes no arguments.
    unsafe { libc::sched_getcpu() as usize }
}

/// Moves this thread elsewhere if it is on `taken` and may use as many processors as there are
/// `threads`. Its affinity ends as it began.
#[cfg(target_os = "linux")]
pub fn leave(taken: usize, threads: usize) {
    if current() != taken || taken >= libc::CPU_SETSIZE as usize {
        return;
    }
    let size = size_of::<libc::cpu_set_t>();
    // SAFETY: the sets are plain bits, of the size given, and `taken` is within them.
    unsafe {
        let mut allowed = std::mem::zeroed();
        let is_known = libc::sched_getaffinity(0, size, &raw mut allowed) == 0;
        if is_known && libc::CPU_COUNT(&allowed) as usize >= threads {
            let mut others = allowed;
            libc::CPU_CLR(taken, &mut others);
            libc::sched_setaffinity(0, size, &raw const others);
            libc::sched_setaffinity(0, size, &raw const allowed);
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub fn current() -> usize {
    usize::MAX
}

#[cfg(not(target_os = "linux"))]
pub fn leave(_taken: usize, _threads: usize) {}
