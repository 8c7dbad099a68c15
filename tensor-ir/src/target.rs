//! What schedules and emitters need to know about a processor.

use crate::{Binary, DType, Gpu};

/// The instructions that generated code may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// x86-64-v4: AVX-512 F, BW, DQ and VL.
    Avx512,
    /// x86-64-v3: AVX2, FMA, BMI2 and F16C.
    Avx2,
    /// 128-bit vectors on whatever processor this is, through Cranelift.
    Portable,
    /// AArch64 with its 128-bit vectors, through Cranelift.
    Neon,
    /// Vectors of one lane, which is to say none: for source text.
    Scalar,
}

struct Row {
    name: &'static str,
    architecture: Option<&'static str>,
    lanes: usize,
    registers: usize,
}

/// A processor core or a GPU, as far as it decides what is legal and what is fast.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Machine {
    pub isa: Isa,
    /// Whether dot products add into their accumulator, and exist for bytes (AVX-512 VNNI).
    pub vnni: bool,
    /// Whether two additions of vectors can start beside the two multiplies of a cycle.
    pub spare_adders: bool,
    /// How many threads share each kernel's work.
    pub threads: usize,
    pub l1_bytes: i64,
    pub l2_bytes: i64,
    pub gpu: Option<Gpu>,
}

impl Machine {
    /// A core with caches that are usual for its instruction set.
    pub fn new(isa: Isa, threads: usize) -> Self {
        let l2_bytes = if isa == Isa::Avx512 { 1 << 20 } else { 512 << 10 };
        Self {
            isa,
            vnni: false,
            spare_adders: false,
            threads,
            l1_bytes: 32 << 10,
            l2_bytes,
            gpu: None,
        }
    }

    /// A GPU. Each of its threads works on scalars.
    pub fn of_gpu(gpu: Gpu) -> Self {
        Self { gpu: Some(gpu), ..Self::new(Isa::Scalar, gpu.multiprocessors as usize) }
    }

    /// The processor that runs this program.
    pub fn host(threads: usize) -> Self {
        let isa = Isa::host();
        #[cfg(target_arch = "x86_64")]
        let vnni = isa == Isa::Avx512 && std::is_x86_feature_detected!("avx512vnni");
        #[cfg(not(target_arch = "x86_64"))]
        let vnni = false;
        Self { vnni, ..Self::host_with(isa, threads) }
    }

    /// The processor that runs this program, held to an instruction set.
    pub fn host_with(isa: Isa, threads: usize) -> Self {
        Self { spare_adders: isa.is_x86() && is_recent_zen(), ..Self::new(isa, threads) }
    }

    /// Whether one instruction takes this dot product of two vectors.
    pub fn has_dot(&self, op: Binary) -> bool {
        self.vnni || op == Binary::Dot2 && self.isa.is_x86()
    }

    /// The number of 32-bit lanes in a vector.
    pub fn lanes(&self) -> usize {
        self.isa.row().lanes
    }

    /// The lanes of a vector of `dtype`: more than [`Self::lanes`] if it can hold 8-bit or 16-bit
    /// integers as they are.
    pub fn lanes_of(&self, dtype: DType) -> usize {
        let is_narrow = dtype.is_integer() && matches!(dtype.bits(), 8 | 16);
        if is_narrow && self.isa.is_x86() { self.lanes() * 4 / dtype.size() } else { self.lanes() }
    }

    /// Whether each lane of a vector can load an element of type `dtype` from a place of its own.
    pub fn gathers(&self, dtype: DType) -> bool {
        self.isa.is_x86() && dtype.size() == 4
    }

    /// The number of vector registers that a loop can count on.
    pub fn registers(&self) -> usize {
        self.isa.row().registers
    }

    /// Whether [crossed](crate::Expr::crossed) products can pay. With 16 registers their tile is so small
    /// that loads hold it up.
    pub fn can_cross(&self) -> bool {
        self.spare_adders && self.registers() >= 32
    }

    /// Whether some lanes of a vector can be loaded from or stored to elements of type `dtype`.
    pub fn masks(&self, dtype: DType) -> bool {
        match self.isa {
            Isa::Avx512 => true,
            Isa::Avx2 => dtype.size() == 4,
            Isa::Portable | Isa::Neon | Isa::Scalar => false,
        }
    }

    /// Whether masks have registers of their own, and add nothing to the time of a load or a store.
    pub fn has_free_masks(&self) -> bool {
        self.isa == Isa::Avx512
    }

    /// Whether loads and stores convert `F16` themselves.
    pub fn converts_f16(&self) -> bool {
        self.gpu.map_or(self.isa.is_x86(), |gpu| gpu.converts_f16)
    }
}

/// Whether this is AMD's Zen 3 (family 0x19) or later.
fn is_recent_zen() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::__cpuid;
        let signature = __cpuid(1).eax;
        let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
        __cpuid(0).ebx.to_le_bytes() == *b"Auth" && family >= 0x19
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

impl Isa {
    fn row(self) -> Row {
        let (name, architecture, lanes, registers) = match self {
            Self::Avx512 => ("x86-64-v4", Some("x86_64"), 16, 32),
            Self::Avx2 => ("x86-64-v3", Some("x86_64"), 8, 16),
            // Cranelift's allocator needs some registers to spare, or it spills a whole tile.
            Self::Neon => ("aarch64", Some("aarch64"), 4, 26),
            Self::Portable if cfg!(target_arch = "aarch64") => ("portable", None, 4, 26),
            Self::Portable => ("portable", None, 4, 14),
            Self::Scalar => ("scalar", None, 1, 16),
        };
        Row { name, architecture, lanes, registers }
    }

    /// What records and headers call it.
    pub fn name(self) -> &'static str {
        self.row().name
    }

    /// The first part of a target triple, unless the instructions are those of any processor.
    pub fn architecture(self) -> Option<&'static str> {
        self.row().architecture
    }

    /// Whether Tilewright's own x86-64 emitter writes these instructions.
    pub fn is_x86(self) -> bool {
        matches!(self, Self::Avx512 | Self::Avx2)
    }

    /// Whether the processor that runs this program has these instructions.
    pub fn is_available(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        {
            use std::is_x86_feature_detected as has;
            let v3 = has!("avx2") && has!("fma") && has!("bmi2") && has!("f16c");
            let v4 = has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
            match self {
                Self::Avx512 => v3 && v4,
                Self::Avx2 => v3,
                Self::Portable | Self::Scalar => true,
                Self::Neon => false,
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        {
            !self.is_x86() && (self != Self::Neon || cfg!(target_arch = "aarch64"))
        }
    }

    /// The widest instruction set of the processor that runs this program.
    pub fn host() -> Self {
        let mut best_first = [Self::Avx512, Self::Avx2].into_iter();
        best_first.find(|isa| isa.is_available()).unwrap_or(Self::Portable)
    }
}
