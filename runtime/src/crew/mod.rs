//! Shares the tasks of a launch among threads.
//!
//! The thread that runs a plan leads, and workers from the rayon pool take the other seats. Each seat
//! has a home range of the tasks, which it claims upwards; then it steals from the far ends of the
//! others. The leader waits for claimed tasks to finish, never for a worker to arrive.
//!
//! A thread reads the job only while it holds a claim that it has not reported as finished, and the
//! leader replaces the job only when all have been reported. So a late worker needs no handshake.

#![allow(unsafe_code)]

use crate::block::Block;
use crate::{Error, Routine};
use crossbeam_utils::CachePadded;
use std::cell::UnsafeCell;
use std::num::NonZeroUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{hint, iter, thread};
use tensor_ir::interpret::OutOfRange;

/// How long a waiting thread keeps its core before it offers it to others.
const SPIN: Duration = Duration::from_micros(30);
/// How long a worker waits for the next launch of a run.
const WITHIN_RUN: Duration = Duration::from_millis(2);
/// How long a worker waits for the next run.
const BETWEEN_RUNS: Duration = Duration::from_micros(200);
/// Tasks beyond this many for each seat are claimed several at a time.
const CLAIMS_PER_SEAT: usize = 128;
/// Hardware prefetchers stay within such a page, so seats whose scratch shares none do not interfere.
const PAGE: usize = 4096;
/// As much as a main thread has, since the compiler recurses over expressions on these threads.
const STACK: usize = 8 << 20;

/// The threads that compile and run a model. They sleep when it is idle.
#[derive(Clone)]
pub struct Pool(Arc<rayon::ThreadPool>);

impl Pool {
    pub fn new(threads: NonZeroUsize) -> Result<Self, Error> {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(threads.get()).stack_size(STACK);
        Ok(Self(Arc::new(builder.thread_name(|n| format!("tilewright-{n}")).build()?)))
    }

    pub fn threads(&self) -> usize {
        self.0.current_num_threads()
    }

    /// Does `work`, with rayon's parallel iterators on these threads.
    pub fn install<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.0.install(work)
    }
}

/// Unclaimed work: the start of a range in the low half of a word, and its end in the high half.
#[derive(Default)]
struct Claims(AtomicU64);

impl Claims {
    const END: u64 = 1 << 32;

    fn offer(&self, start: usize, end: usize) {
        self.0.store(start as u64 + end as u64 * Self::END, Release);
    }

    fn any_in(word: u64) -> bool {
        word % Self::END < word / Self::END
    }

    fn any(&self) -> bool {
        Self::any_in(self.0.load(Relaxed))
    }

    fn take(&self, shrink: impl Fn(u64) -> u64) -> Option<u64> {
        self.0.fetch_update(Acquire, Relaxed, |word| Self::any_in(word).then(|| shrink(word))).ok()
    }

    fn take_first(&self) -> Option<usize> {
        self.take(|word| word + 1).map(|word| (word % Self::END) as usize)
    }

    fn take_last(&self) -> Option<usize> {
        self.take(|word| word - Self::END).map(|word| (word / Self::END - 1) as usize)
    }
}

#[derive(Default)]
struct Seat {
    home: CachePadded<Claims>,
    /// Set by the leader when it sends for a worker, and cleared by that worker as it leaves.
    taken: AtomicBool,
}

#[derive(Clone, Copy)]
struct Job {
    routine: *const Routine,
    arguments: *const [i64],
    tasks: usize,
    tasks_per_claim: usize,
    scratch: usize,
    scratch_stride: usize,
}

/// What the leader and the workers share.
#[derive(Default)]
struct Table {
    seats: Box<[Seat]>,
    job: CachePadded<UnsafeCell<Option<Job>>>,
    unfinished: CachePadded<AtomicUsize>,
    /// The failure of the lowest task, so that the error does not depend on timing.
    fault: Mutex<Option<(usize, OutOfRange)>>,
    running: AtomicBool,
}

// SAFETY: the job and what it points to are used only as the module's comment says.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

impl Table {
    /// Does tasks until none is left to claim.
    fn work(&self, seat: usize) {
        let own = iter::from_fn(|| self.seats[seat].home.take_first());
        let others = self.seats[seat + 1..].iter().chain(&self.seats[..seat]);
        let stolen = others.flat_map(|other| iter::from_fn(|| other.home.take_last()));
        let mut finished = 0;
        for claim in own.chain(stolen) {
            // SAFETY: the claim was just taken, and is reported below.
            unsafe { self.perform(claim, seat) };
            finished += 1;
        }
        if finished > 0 {
            self.unfinished.fetch_sub(finished, Release);
        }
    }

    /// # Safety
    /// The calling thread must hold `seat` and `claim`.
    unsafe fn perform(&self, claim: usize, seat: usize) {
        // SAFETY: the leader wrote the job before it offered the claim, and now waits for it.
        let (job, routine, arguments) = unsafe {
            let job = (*self.job.get()).expect("a job comes before its claims");
            (job, &*job.routine, &*job.arguments)
        };
        let scratch = job.scratch + seat * job.scratch_stride;
        for task in (claim * job.tasks_per_claim..job.tasks).take(job.tasks_per_claim) {
            // SAFETY: the leader vouches for the arguments, and the scratch is this seat's own.
            if let Err(fault) = unsafe { routine.run(arguments, task, scratch) } {
                let mut first = self.fault.lock().unwrap_or_else(PoisonError::into_inner);
                *first = first.filter(|&(other, _)| other < task).or(Some((task, fault)));
                return;
            }
        }
    }

    /// A worker's whole stay.
    fn attend(&self, seat: usize) {
        let patience = || if self.running.load(Relaxed) { WITHIN_RUN } else { BETWEEN_RUNS };
        while wait(|| self.seats[seat].home.any(), patience) {
            self.work(seat);
        }
        self.seats[seat].taken.store(false, Release);
    }
}

/// Waits without sleeping. Returns whether `ready` held before `patience` ran out.
fn wait(ready: impl Fn() -> bool, patience: impl Fn() -> Duration) -> bool {
    let mut since = None;
    loop {
        for _ in 0..64 {
            if ready() {
                return true;
            }
            hint::spin_loop();
        }
        let waited = since.get_or_insert_with(Instant::now).elapsed();
        if waited > patience() {
            return false;
        } else if waited > SPIN {
            thread::yield_now();
        }
    }
}

/// The leader's side: the threads and scratch memory of one run at a time.
pub(crate) struct Crew {
    pool: Pool,
    table: Arc<Table>,
    scratch: Block,
    scratch_stride: usize,
}

impl Crew {
    pub fn new(pool: &Pool) -> Self {
        let seats = iter::repeat_with(Seat::default).take(pool.threads()).collect();
        let table = Arc::new(Table { seats, ..Table::default() });
        Self { pool: pool.clone(), table, scratch: Block::default(), scratch_stride: 0 }
    }

    /// Gives each seat at least this much scratch memory from now on.
    pub fn reserve_scratch(&mut self, bytes: usize) -> Option<()> {
        if bytes > self.scratch_stride {
            let stride = (bytes + self.scratch_stride / 4).checked_next_multiple_of(PAGE)?;
            self.scratch = Block::lasting(stride.checked_mul(self.table.seats.len())?)?;
            self.scratch_stride = stride;
        }
        Some(())
    }

    /// Runs every task of a launch.
    ///
    /// # Safety
    /// `arguments` and `tasks` must be those of a launch of `routine`, whose scratch was reserved.
    pub unsafe fn run(
        &mut self,
        routine: &Routine,
        arguments: &[i64],
        tasks: usize,
    ) -> Result<(), OutOfRange> {
        let (table, seats) = (&*self.table, self.table.seats.len());
        let (scratch, scratch_stride) = (self.scratch.address(), self.scratch_stride);
        if tasks <= 1 || seats == 1 {
            // SAFETY: the caller's promise.
            return (0..tasks)
                .try_for_each(|task| unsafe { routine.run(arguments, task, scratch) });
        }
        let tasks_per_claim = tasks.div_ceil(CLAIMS_PER_SEAT * seats);
        let claims = tasks.div_ceil(tasks_per_claim);
        let job = Job { routine, arguments, tasks, tasks_per_claim, scratch, scratch_stride };
        // SAFETY: every claim on the previous job has been reported, so no thread is reading it.
        unsafe { *table.job.get() = Some(job) };
        table.unfinished.store(claims, Relaxed);
        let boundary = |seat: usize| (seat * claims).div_ceil(seats);
        for seat in (0..seats).rev() {
            table.seats[seat].home.offer(boundary(seat), boundary(seat + 1));
        }
        self.fill_seats();
        table.work(0);
        wait(|| table.unfinished.load(Acquire) == 0, || Duration::MAX);
        let fault = table.fault.lock().unwrap_or_else(PoisonError::into_inner).take();
        fault.map_or(Ok(()), |(_, fault)| Err(fault))
    }

    /// Sends for a worker for each empty seat that has work.
    fn fill_seats(&self) {
        if !self.table.running.load(Relaxed) {
            self.table.running.store(true, Relaxed);
        }
        for (number, seat) in self.table.seats.iter().enumerate().skip(1) {
            if !seat.taken.load(Acquire) && seat.home.any() {
                seat.taken.store(true, Relaxed);
                let table = Arc::clone(&self.table);
                self.pool.0.spawn(move || table.attend(number));
            }
        }
    }

    /// Tells the workers that the run is over.
    pub fn dismiss(&self) {
        self.table.running.store(false, Relaxed);
    }
}

#[cfg(test)]
mod tests;
