//! What a run allocates once it has seen sizes as large as its own.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::num::NonZeroUsize;
use std::sync::Arc;
use tensor_ir::plan::{Call, Launch, Step, TensorId, TensorInfo};
use tensor_ir::{DType, Index, Plan, Var, View, ViewMut};
use tilewright_runtime::{Description, Executable, Pool, Routine};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[cfg(target_arch = "x86_64")]
extern "sysv64" fn idle(_: *const i64, _: i64, _: *mut u8) -> i64 {
    0
}

#[cfg(not(target_arch = "x86_64"))]
extern "C" fn idle(_: *const i64, _: i64, _: *mut u8) -> i64 {
    0
}

/// Takes a count, a condition and `n` bytes, and gives the condition and the last of 20 more tensors.
fn chain(n: &Var) -> Plan<Arc<Routine>> {
    let code = (idle as _, Arc::new(()) as _);
    // SAFETY: `idle` touches no memory.
    let routine =
        unsafe { Routine::native(Description::default(), code, vec![], 1.into(), 0.into()) };
    let routine = Arc::new(routine);
    let tensor = |dtype, shape| TensorInfo { name: String::new(), dtype, shape, constant: None };
    let mut tensors = vec![tensor(DType::I64, vec![]), tensor(DType::Bool, vec![])];
    tensors.resize(23, tensor(DType::U8, vec![Index::from(n)]));
    let launch = |id| {
        let (inputs, outputs) = (vec![TensorId(id - 1)], vec![TensorId(id)]);
        Step::Launch(Launch {
            kernel: routine.clone(),
            label: String::new(),
            inputs,
            outputs,
            sizes: vec![],
        })
    };
    let (inputs, outputs) = ([0, 1, 2].map(TensorId).into(), [1, 22].map(TensorId).into());
    Plan { tensors, inputs, binds: vec![n.clone()], steps: (3..23).map(launch).collect(), outputs }
}

#[test]
fn steady_runs_and_iterations_allocate_nothing() {
    let n = Var::size("n", 100);
    let mut plan = chain(&n);
    let call = Call::Loop { body: Box::new(chain(&n)), carried: 1 };
    let (inputs, outputs) = ([0, 1, 21].map(TensorId).into(), vec![TensorId(22)]);
    plan.steps[19] = Step::Call { label: String::new(), call, inputs, outputs, binds: vec![] };
    let executable = Executable::new(plan, &Pool::new(NonZeroUsize::MIN).unwrap()).unwrap();

    let (x, mut y) = (vec![0u8; 5000], vec![0u8; 5000]);
    let mut allocations = |len: usize| {
        let (before, shape, mut going) = (ALLOCATIONS.get(), [len], [0]);
        let inputs =
            [View::new(&[], &[50i64]), View::new(&[], &[true]), View::new(&shape, &x[..len])];
        let outputs = [
            ViewMut::from_bytes(DType::Bool, &[], &mut going),
            ViewMut::new(&shape, &mut y[..len]),
        ];
        executable.run_into(&inputs.map(Result::unwrap), &mut outputs.map(Result::unwrap)).unwrap();
        ALLOCATIONS.get() - before
    };
    // A loop's states rotate through three blocks, the last of which the second run fills.
    assert!(allocations(5000) > allocations(5000));
    assert_eq!([5000, 1, 4999, 0, 777, 5000].map(allocations), [0; 6]);
}
