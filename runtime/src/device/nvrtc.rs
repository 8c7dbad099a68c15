//! NVIDIA's run-time compiler, which needs no driver and no GPU.

#![allow(unsafe_code)]

use cudarc::nvrtc::{result, sys};
use std::ffi::CString;
use std::sync::OnceLock;

/// Machine code for one kind of GPU, and what the compiler said.
pub struct Compiled {
    pub cubin: Vec<u8>,
    pub log: String,
}

struct Program(sys::nvrtcProgram);

/// The first version that gives machine code.
const OLDEST: (i32, i32) = (11, 1);

/// Fails unless the library can be loaded, and has all that is called here. Any call would panic then.
/// Gives its major version.
pub fn check_presence() -> Result<i32, String> {
    static VERSION: OnceLock<Option<(i32, i32)>> = OnceLock::new();
    let version = || {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: loading the library runs only its own initialisers, and it writes two integers.
        unsafe { sys::is_culib_present().then(|| sys::nvrtcVersion(&mut major, &mut minor)) }?;
        Some((major, minor))
    };
    match *VERSION.get_or_init(version) {
        Some((major, minor)) if (major, minor) < OLDEST => {
            Err(format!("NVRTC is of version {major}.{minor}, and 11.1 is needed"))
        }
        Some((major, _)) => Ok(major),
        None => {
            Err("NVRTC (libnvrtc) is not on the library path; it comes with the CUDA toolkit, \
                     and with PyPI's nvidia-cuda-nvrtc"
                .into())
        }
    }
}

/// Compiles for a compute capability. Only explicit multiply-adds are fused.
pub fn compile(
    source: &str,
    (major, minor): (u32, u32),
    more: &[&str],
) -> Result<Compiled, String> {
    check_presence()?;
    let source = CString::new(source).map_err(|error| error.to_string())?;
    let architecture = format!("--gpu-architecture=sm_{major}{minor}");
    let options = [&[architecture.as_str(), "--fmad=false"], more].concat();
    let failed = |error: result::NvrtcError| format!("NVRTC failed with {:?}", error.0);
    let program = Program(result::create_program(&source, None).map_err(failed)?);
    // SAFETY: the program and its source live throughout, and the code gets the room that it asks for.
    unsafe {
        let outcome = result::compile_program(program.0, &options);
        let log = result::get_program_log(program.0).map_err(failed)?;
        let log: Vec<u8> = log.into_iter().map(|c| c as u8).take_while(|&c| c != 0).collect();
        let log = String::from_utf8_lossy(&log).into_owned();
        outcome.map_err(|error| format!("{}: {log}", failed(error)))?;
        let mut size = 0;
        sys::nvrtcGetCUBINSize(program.0, &mut size).result().map_err(failed)?;
        let mut cubin = vec![0u8; size];
        sys::nvrtcGetCUBIN(program.0, cubin.as_mut_ptr().cast()).result().map_err(failed)?;
        Ok(Compiled { cubin, log })
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is not used again.
        _ = unsafe { result::destroy_program(self.0) };
    }
}
