//! The CUDA driver, loaded at run time. All work goes to the default stream of the first GPU's
//! primary context, which keeps it in order whatever thread it comes from.

#![allow(unsafe_code)]

use super::open::Found;
use super::{Api, Dispatch, Failure, Handle, Outcome, Properties, Source, nvrtc};
use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use itertools::Itertools;
use std::ffi::{CString, c_void};
use std::time::Duration;
use std::{process, ptr};

/// CUDA 12.8, the first whose driver has every function that is called here.
const OLDEST_DRIVER: i32 = 12080;

const STREAM: sys::CUstream = ptr::null_mut();

#[derive(Clone, Copy)]
struct Cuda {
    context: sys::CUcontext,
    capability: (u32, u32),
    process: u32,
}

/// An object of the driver's, and how to destroy it.
struct Owned<T: Copy> {
    cuda: Cuda,
    raw: T,
    destroy: unsafe fn(T) -> Result<(), DriverError>,
}

/// Gives the thread back the context that it had, by which other libraries know their current GPU.
struct Entered(sys::CUcontext);

struct Kernel {
    _module: Owned<sys::CUmodule>,
    function: sys::CUfunction,
    threads: u32,
}

// SAFETY: any thread may use the driver's handles once their context is current in it. Only a
// graph must not be used by two at once, and a recording belongs to one frame.
unsafe impl Send for Cuda {}
// SAFETY: as above.
unsafe impl Sync for Cuda {}
// SAFETY: as above.
unsafe impl<T: Copy> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T: Copy> Sync for Owned<T> {}
// SAFETY: as above.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

pub fn find() -> Found {
    // SAFETY: loading the library runs only its own initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Err("NVIDIA's driver (libcuda) is not installed".into());
    }
    let mut version = 0;
    // SAFETY: it writes one integer, and needs no initialised driver.
    _ = unsafe { sys::cuDriverGetVersion(&mut version) };
    let (major, minor) = (version / 1000, version % 1000 / 10);
    if version < OLDEST_DRIVER {
        return Err(format!("NVIDIA's driver is for CUDA {major}.{minor}, and 12.8 is needed"));
    }
    let found =
        first_gpu().map_err(|failure| format!("there is no NVIDIA GPU to use: {failure}"))?;
    // A driver takes machine code from a later compiler only within one major version.
    match nvrtc::check_presence()? {
        compiler if compiler > major => Err(format!(
            "NVRTC is of version {compiler}, but NVIDIA's driver is for CUDA {major}.{minor}; \
             update the driver, or use NVRTC {major} instead"
        )),
        _ => Ok((Box::new(found.0), found.1)),
    }
}

fn first_gpu() -> Outcome<(Cuda, Properties)> {
    result::init()?;
    let device = result::device::get(0)?;
    // SAFETY: the driver has just named the device.
    let get = |what| unsafe { result::device::get_attribute(device, what) }.map(|n| n as usize);
    let capability = (
        get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? as u32,
        get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)? as u32,
    );
    let properties = Properties {
        name: result::device::get_name(device)?,
        threads: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        shared_bytes: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?,
        subgroup: Some(get(Attribute::CU_DEVICE_ATTRIBUTE_WARP_SIZE)?),
        processors: Some(get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?),
        capability: Some(capability),
        // A kernel's arguments may take 4 KB, of which this leaves half to its sizes.
        bindings: 256,
        binding_bytes: isize::MAX as usize,
        int64: true,
        float64: true,
        is_emulated: false,
    };
    // SAFETY: as above. The context is kept for as long as the process lives.
    let context = unsafe { result::primary_ctx::retain(device) }?;
    Ok((Cuda { context, capability, process: process::id() }, properties))
}

impl From<DriverError> for Failure {
    fn from(error: DriverError) -> Self {
        match error.error_string() {
            _ if error.0 == sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => Self::Memory,
            Ok(text) => Self::Other(text.to_string_lossy().into()),
            Err(_) => Self::Other(format!("CUDA error {}", error.0 as u32)),
        }
    }
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.cuda.process == process::id()
            && let Ok(_entered) = self.cuda.enter()
        {
            // SAFETY: once the stream is idle, nothing uses the object any more.
            _ = unsafe { result::stream::synchronize(STREAM).and((self.destroy)(self.raw)) };
        }
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: it is null, or has been current in this thread until just now.
        _ = unsafe { result::ctx::set_current(self.0) };
    }
}

fn address(memory: &Handle) -> sys::CUdeviceptr {
    memory.get::<Owned<sys::CUdeviceptr>>().raw
}

/// Calls `launch` with a dispatch's kernel, and a pointer to each of its arguments.
fn with_arguments<T>(
    dispatch: &Dispatch,
    launch: impl FnOnce(&Kernel, &mut [*mut c_void]) -> T,
) -> T {
    let sizes = dispatch.sizes.iter().map(|size| size.cast_unsigned());
    let fault = dispatch.fault.iter().map(|(records, offset)| address(records) + *offset as u64);
    let mut words = dispatch.buffers.iter().map(address).chain(sizes).chain(fault).collect_vec();
    let mut pointers = words.iter_mut().map(|word| ptr::from_mut(word).cast()).collect_vec();
    launch(dispatch.code.get(), &mut pointers)
}

impl Cuda {
    fn enter(&self) -> Outcome<Entered> {
        let before = Entered(result::ctx::get_current()?.unwrap_or(ptr::null_mut()));
        self.make_current().map(|()| before)
    }

    fn make_current(&self) -> Outcome {
        // SAFETY: the context is never released.
        Ok(unsafe { result::ctx::set_current(self.context) }?)
    }

    fn own<T: Copy>(&self, raw: T, destroy: unsafe fn(T) -> Result<(), DriverError>) -> Owned<T> {
        Owned { cuda: *self, raw, destroy }
    }

    /// The times between events, one of which is recorded before the first step and after each.
    fn clock(
        &self,
        steps: usize,
        mut step: impl FnMut(usize) -> Outcome,
    ) -> Outcome<Vec<Duration>> {
        let _entered = self.enter()?;
        let event = |_| result::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT);
        let events = (0..=steps).map(event).map_ok(|raw| self.own(raw, result::event::destroy));
        let events: Vec<_> = events.try_collect()?;
        // SAFETY: the events live throughout, and each is complete before it is read.
        unsafe {
            result::event::record(events[0].raw, STREAM)?;
            for (number, event) in events[1..].iter().enumerate() {
                step(number)?;
                result::event::record(event.raw, STREAM)?;
            }
            result::stream::synchronize(STREAM)?;
            let spans =
                events.windows(2).map(|pair| result::event::elapsed(pair[0].raw, pair[1].raw));
            Ok(spans.map_ok(|ms| Duration::from_secs_f32(ms.max(0.0) / 1e3)).try_collect()?)
        }
    }
}

impl Api for Cuda {
    fn compile(&self, source: &Source) -> Outcome<Handle> {
        let code = nvrtc::compile(&source.text, self.capability, &[]).map_err(Failure::Other)?;
        let entry =
            CString::new(&*source.entry).map_err(|error| Failure::Other(error.to_string()))?;
        let _entered = self.enter()?;
        // SAFETY: the image is a whole cubin, and the kernel keeps its module.
        unsafe {
            let module = result::module::load_data(code.cubin.as_ptr().cast())?;
            let module = self.own(module, result::module::unload);
            let function = result::module::get_function(module.raw, entry)?;

            Ok(Handle::new(Kernel { _module: module, function, threads: source.threads as u32 }))
        }
    }

    fn allocate(&self, bytes: usize) -> Outcome<Handle> {
        let _entered = self.enter()?;
        // SAFETY: the memory is written before it is read.
        Ok(Handle::new(self.own(unsafe { result::malloc_sync(bytes) }?, result::free_sync)))
    }

    fn upload(&self, from: &[u8], to: &Handle) -> Outcome {
        let _entered = self.enter()?;
        // SAFETY: the buffer is large enough, and the driver has done with `from` when it returns.
        Ok(unsafe { result::memcpy_htod_sync(address(to), from) }?)
    }

    fn copy(&self, from: &Handle, to: &Handle, bytes: usize) -> Outcome {
        let _entered = self.enter()?;
        // SAFETY: both buffers are large enough, and neither is freed while the stream is busy.
        Ok(unsafe { result::memcpy_dtod_async(address(to), address(from), bytes, STREAM) }?)
    }

    fn download(&self, transfers: &mut [(&Handle, &mut [u8])]) -> Outcome {
        let _entered = self.enter()?;
        // SAFETY: each buffer is large enough, and each copy is complete when it returns.
        unsafe {
            for (from, to) in transfers {
                result::memcpy_dtoh_sync(to, address(from))?;
            }
            Ok(result::stream::synchronize(STREAM)?)
        }
    }

    fn launch(&self, dispatches: &[Dispatch]) -> Outcome {
        let _entered = self.enter()?;
        for dispatch in dispatches {
            with_arguments(dispatch, |&Kernel { function, threads, .. }, arguments| {
                let (grid, block) = ((dispatch.blocks, 1, 1), (threads, 1, 1));
                // SAFETY: the buffers hold all that the kernel touches. The arguments are copied.
                unsafe { result::launch_kernel(function, grid, block, 0, STREAM, arguments) }
            })?;
        }
        Ok(())
    }

    /// A graph that is a chain. Unlike a captured stream, it cannot be upset by other threads.
    fn record(&self, dispatches: &[Dispatch]) -> Outcome<Handle> {
        let _entered = self.enter()?;
        let (mut graph, mut last) = (ptr::null_mut(), None);
        // SAFETY: it writes one handle.
        unsafe { sys::cuGraphCreate(&mut graph, 0) }.result()?;
        let graph = self.own(graph, result::graph::destroy);
        for dispatch in dispatches {
            let mut node = ptr::null_mut();
            with_arguments(dispatch, |kernel, arguments| {
                let parameters = sys::CUDA_KERNEL_NODE_PARAMS {
                    func: kernel.function,
                    gridDimX: dispatch.blocks,
                    gridDimY: 1,
                    gridDimZ: 1,
                    blockDimX: kernel.threads,
                    blockDimY: 1,
                    blockDimZ: 1,
                    sharedMemBytes: 0,
                    kernelParams: arguments.as_mut_ptr(),
                    extra: ptr::null_mut(),
                    kern: ptr::null_mut(),
                    ctx: ptr::null_mut(),
                };
                let (after, count) =
                    (last.as_ref().map_or(ptr::null(), ptr::from_ref), last.iter().len());
                // SAFETY: as for a launch. `after` points to `count` nodes of this graph.
                unsafe {
                    sys::cuGraphAddKernelNode_v2(&mut node, graph.raw, after, count, &parameters)
                }
            })
            .result()?;
            last = Some(node);
        }
        // SAFETY: the graph is whole, and its instance does not depend on it.
        let instance =
            unsafe { result::graph::instantiate(graph.raw, sys::CUgraphInstantiate_flags(0)) }?;
        Ok(Handle::new(self.own(instance, result::graph::exec_destroy)))
    }

    fn replay(&self, recording: &Handle) -> Outcome {
        let _entered = self.enter()?;
        // SAFETY: the caller has kept the kernels and the buffers alive.
        Ok(unsafe {
            result::graph::launch(recording.get::<Owned<sys::CUgraphExec>>().raw, STREAM)
        }?)
    }

    fn profile(&self, dispatches: &[Dispatch]) -> Outcome<Vec<Duration>> {
        self.clock(dispatches.len(), |number| self.launch(&dispatches[number..=number]))
    }

    fn time(&self, work: &mut dyn FnMut()) -> Outcome<Duration> {
        let step = |_| {
            work();
            self.make_current()
        };
        Ok(self.clock(1, step)?[0])
    }
}
