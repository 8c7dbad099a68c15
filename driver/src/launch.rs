//! Launches: a kernel's tasks go through the caller's parallel-for, and its faults come back.
//!
//! Each thread records the fault of its lowest task in words of its own. So there are no atomics,
//! and the error does not depend on timing.

use crate::abi::{ENTRY, PARALLEL_FOR, Status, TASK, context};
use crate::memory::{ALIGNMENT, RESERVE, state};
use crate::report::Reporter;
use crate::writer::{Helper, Writer, equal, words};
use tensor_ir::Index;
use tensor_ir::loops::Action;
use tensor_ir::plan::IMPRECISE;

/// Hardware prefetchers stay within a page, so threads that keep a page apart do not interfere.
pub const PAGE: i64 = 4096;

/// A fault is a task, a position and an extent.
const RECORD_BYTES: i64 = 24;

/// Stands for the task in the record of a thread that has had no fault.
const NO_TASK: i64 = 1 << 62;

/// Reserves so many bytes of scratch memory for each thread of a state.
pub static RESERVE_SCRATCH: Helper =
    Helper { name: "reserve_scratch", signature: words(2), body: reserve_scratch };

fn reserve_scratch(w: &mut Writer, parameters: &[Index]) -> Index {
    let [state, bytes] = parameters else { unreachable!() };
    let threads = w.load(state + state::THREADS);
    let faults = (&threads * RECORD_BYTES).div_ceil(ALIGNMENT) * ALIGNMENT;
    let stride = w.opaque(bytes.div_ceil(PAGE) * PAGE);
    let total = &faults + &stride * (threads - 1) + bytes;
    let start = w.call(&RESERVE, &[state, &(state + state::FAULTS), &total]);
    w.store(state + state::SCRATCH, start + faults);
    w.store(state + state::STRIDE, stride);
    0.into()
}

/// From a state with the arguments in place, a kernel, its tasks and the message of a fault, to a
/// status.
pub static LAUNCH: Helper = Helper { name: "launch", signature: words(4), body: launch };

fn launch(w: &mut Writer, parameters: &[Index]) -> Index {
    let [state, kernel, tasks, text] = parameters else { unreachable!() };
    let fields = [state::CONTEXT, state::THREADS, state::FAULTS];
    let [context, threads, faults] = fields.map(|field| w.load(state + field));
    w.store(state + state::KERNEL, kernel);
    w.repeat(&threads, |w, thread| w.store(&faults + thread * RECORD_BYTES, NO_TASK));
    w.branch([tasks - 2, &threads - 2], |w, is_parallel| {
        if !is_parallel {
            return w.repeat(tasks, |w, task| _ = w.call(&PERFORM, &[state, &task, &0.into()]));
        }
        let fields = [context::PARALLEL_FOR, context::POOL];
        let [parallel_for, pool] = fields.map(|field| w.load_pointer(&context + field));
        let perform = w.helper(&PERFORM);
        let perform = w.address(perform);
        w.invoke(Action::CallAt(&PARALLEL_FOR), &[&parallel_for, &pool, tasks, &perform, state]);
    });

    w.repeat(&threads - 1, |w, other| {
        let theirs = &faults + (other + 1) * RECORD_BYTES;
        let task = w.load(&theirs);
        keep_lowest(w, &faults, &task, &(theirs + 8));
    });
    let task = w.load(&faults);
    w.when(equal(&task, NO_TASK), |w| w.leave(Status::Ok));
    let [position, extent] = [8, 16].map(|offset| w.load(&faults + offset));
    let status = Reporter { context }.report(w, Status::OutOfRange, text, &[&position, &extent]);
    let imprecise = w.opaque(IMPRECISE);
    w.when(equal(&position, imprecise), |w| w.leave(Status::Imprecise));
    status
}

/// The `tw_task` that runs one task of the current launch.
static PERFORM: Helper = Helper { name: "perform", signature: TASK, body: perform };

fn perform(w: &mut Writer, parameters: &[Index]) -> Index {
    let [state, task, thread] = parameters else { unreachable!() };
    let fields = [state::KERNEL, state::SCRATCH, state::STRIDE];
    let [kernel, first, stride] = fields.map(|field| w.load(state + field));
    let (arguments, scratch) = (state + state::ARGUMENTS, first + stride * thread);
    let status = w.invoke(Action::CallAt(&ENTRY), &[&kernel, &arguments, task, &scratch]);
    w.unless(equal(&status, 0), |w| {
        let record = w.load(state + state::FAULTS) + thread * RECORD_BYTES;
        keep_lowest(w, &record, task, &scratch);
    });
    0.into()
}

/// Gives `record` the fault of `task`, whose position and extent are at `details`, if that is lower.
fn keep_lowest(w: &mut Writer, record: &Index, task: &Index, details: &Index) {
    let lowest = w.load(record);
    w.when([lowest - task - 1], |w| {
        w.store(record, task);
        for offset in [0, 8] {
            let detail = w.load(details + offset);
            w.store(record + 8 + offset, detail);
        }
    });
}
