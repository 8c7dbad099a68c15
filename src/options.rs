//! What a user can choose, and how each choice is spelled.

use crate::{Error, Records};
use itertools::Itertools;
use runtime::device::Interface;
use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroUsize;
use std::str::FromStr;
use tensor_ir::Isa;

/// How to compile a model. The default suits most uses.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// How many threads compile the model and share each run, the caller's included.
    /// By default, as many as there are cores that the process may use.
    pub threads: Option<NonZeroUsize>,
    pub target: Target,
    pub precision: Precision,
    /// Fixes named sizes of the inputs, such as `batch`. Other sizes may differ in every run.
    pub dims: BTreeMap<String, usize>,
    /// The tensors to return in place of the model's own outputs, unless this is empty.
    pub outputs: Vec<String>,
    /// What tuning has found. A record that does not apply is skipped, and leaves a notice there.
    pub records: Records,
}

/// How the products of floats in matrix products, convolutions and attention are taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Precision {
    /// As the model says.
    #[default]
    F32,
    /// On x86, with each row scaled and rounded to 16-bit integers, at up to twice the speed. The
    /// relative error of a product is about 2e-4, and grows as the root of its length.
    I16,
    /// On CUDA's tensor cores, with factors rounded to 11 significant bits and sums in `float32`.
    Tf32,
    /// The same with factors in `float16`, which is faster, but overflows above 65,504.
    F16,
    /// The same with factors in `bfloat16`, which have 8 significant bits.
    Bf16,
}

impl Precision {
    pub(crate) fn needs(self) -> &'static str {
        match self {
            Self::F32 | Self::I16 => "a CPU",
            Self::Tf32 | Self::F16 | Self::Bf16 => "CUDA on compute capability 8.0 or later",
        }
    }
}

/// A form that a model takes on its way to machine code. See [`crate::Model::inspect`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stage {
    /// The graph as it was imported.
    Graph,
    /// The same in Graphviz's language.
    Dot,
    /// The steps of a run after fusion, and the kernel that each one launches.
    Fused,
    /// What each distinct kernel computes.
    Compute,
    /// Each kernel with its schedule.
    Schedule,
    /// The loops that each schedule gives, and where each stage is computed and stored.
    Nest,
    /// The first assignments of each kernel, in order. Sizes that are not pinned are typical ones.
    Trace,
    /// The loops once they are unrolled and vectorised.
    Loops,
    /// Their machine code, disassembled, or their source for a GPU.
    Code,
}

macro_rules! spellings {
    ($type:ident, $what:literal: $($variant:ident $spelling:literal),*) => {
        impl $type {
            /// Every choice.
            pub const ALL: [Self; [$($spelling),*].len()] = [$(Self::$variant),*];

            /// The spelling on a command line.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $spelling),*
                }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self, Error> {
                Self::ALL.into_iter().find(|choice| choice.name() == name).ok_or_else(|| {
                    let known = Self::ALL.iter().join(", ");
                    Error::UnknownChoice { what: $what, name: name.into(), known }
                })
            }
        }
    };
}
spellings! { Precision, "precision": F32 "f32", I16 "i16", Tf32 "tf32", F16 "f16", Bf16 "bf16" }
spellings! {
    Stage, "stage":
    Graph "graph", Dot "dot", Fused "fused", Compute "compute", Schedule "schedule", Nest "nest",
    Trace "trace", Loops "loops", Code "code"
}

/// What runs a target's kernels.
#[derive(Clone, Copy)]
pub(crate) enum Platform {
    Host,
    Processor(Isa),
    Gpu(Interface),
    Interpreter,
}

macro_rules! targets {
    ($($(#[$attribute:meta])* $variant:ident $spelling:literal => $platform:expr,)*) => {
        /// The instructions that a compiled model uses.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub enum Target {
            $($(#[$attribute])* $variant),*
        }

        impl Target {
            pub(crate) fn platform(self) -> Platform {
                match self {
                    $(Self::$variant => $platform),*
                }
            }
        }

        spellings! { Target, "target": $($variant $spelling),* }
    };
}
targets! {
    /// The best that this processor has.
    #[default]
    Host "host" => Platform::Host,
    /// AVX2 and FMA.
    X86V3 "x86-64-v3" => Platform::Processor(Isa::Avx2),
    /// AVX-512.
    X86V4 "x86-64-v4" => Platform::Processor(Isa::Avx512),
    /// AArch64 with NEON, through Cranelift.
    Aarch64 "aarch64" => Platform::Processor(Isa::Neon),
    /// 128-bit vectors on any processor, through Cranelift.
    Portable "portable" => Platform::Processor(Isa::Portable),
    /// None: the model is evaluated node by node, very slowly, as a reference for the others.
    Interpreter "interpreter" => Platform::Interpreter,
    /// A GPU through Vulkan, Metal or DirectX 12, in WGSL. It needs the Cargo feature `wgpu`.
    Wgpu "wgpu" => Platform::Gpu(Interface::Wgpu),
    /// An NVIDIA GPU through its driver and NVRTC. It needs the Cargo feature `cuda`.
    Cuda "cuda" => Platform::Gpu(Interface::Cuda),
}

impl Target {
    /// Whether the kernels run on a GPU.
    pub fn is_gpu(self) -> bool {
        matches!(self.platform(), Platform::Gpu(_))
    }
}
