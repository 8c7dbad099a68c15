//! What schedules and emitters need to know about a GPU, and its matrix instructions.

use crate::{DType, Index, Scalar};

/// A GPU's limits. Its work is done by *blocks* of threads, which share a small, fast memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gpu {
    /// The most threads in a block.
    pub block_threads: i64,
    /// The most shared memory that a block may have.
    pub shared_bytes: i64,
    /// How many consecutive threads can exchange registers: a power of two, which may be one.
    pub subgroup: i64,
    /// About how many blocks it takes to keep the device busy.
    pub multiprocessors: i64,
    /// Whether loads and stores convert `F16` themselves.
    pub converts_f16: bool,
    /// The instruction to which the user allows sums of float products to be rounded.
    pub matrix: Option<MatrixInstruction>,
}

impl Gpu {
    /// What every CUDA device offers a kernel that asks for nothing special.
    pub fn cuda(multiprocessors: i64) -> Self {
        Self {
            block_threads: 1024,
            shared_bytes: 48 << 10,
            subgroup: MatrixInstruction::THREADS,
            multiprocessors,
            converts_f16: true,
            matrix: None,
        }
    }
}

/// Adds the product of two small matrices to a third, in `F32`, after rounding the two factors.
/// Each thread of a subgroup holds a [`Fragment`] of each matrix. These are PTX's `mma.sync`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MatrixInstruction {
    TF32,
    F16,
    BF16,
}

/// The elements of one of an instruction's matrices that a thread holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fragment {
    /// Of rows by depth.
    Left,
    /// Of depth by columns.
    Right,
    /// Of rows by columns.
    Total,
}

/// The low bits of an `F32` that TF32 does without.
const TF32_DROPPED: u64 = (1 << 13) - 1;

impl MatrixInstruction {
    pub const ALL: [Self; 3] = [Self::TF32, Self::F16, Self::BF16];

    /// The threads that take part.
    pub const THREADS: i64 = 32;

    /// The name of the factors' type, and how many of them share a 32-bit register.
    fn describe(self) -> (&'static str, i64) {
        match self {
            Self::TF32 => ("tf32", 1),
            Self::F16 => ("f16", 2),
            Self::BF16 => ("bf16", 2),
        }
    }

    pub fn name(self) -> &'static str {
        self.describe().0
    }

    /// How many elements of a factor share a 32-bit register.
    pub fn packing(self) -> i64 {
        self.describe().1
    }

    /// The rows, the columns and the depth.
    pub fn shape(self) -> [i64; 3] {
        [16, 8, 8 * self.packing()]
    }

    /// How many elements each thread holds.
    pub fn elements(self, fragment: Fragment) -> i64 {
        let [rows, columns, depth] = self.shape();
        let matrix = match fragment {
            Fragment::Left => rows * depth,
            Fragment::Right => depth * columns,
            Fragment::Total => rows * columns,
        };
        matrix / Self::THREADS
    }

    /// Where in its matrix an `element` lies, of the thread that is number `lane` in its subgroup.
    pub fn position(self, fragment: Fragment, lane: &Index, element: &Index) -> [Index; 2] {
        let (group, member) = (lane / 4, lane % 4);
        let (register, field) = (element / self.packing(), element % self.packing());
        let depth = |half: Index| (half * 4 + &member) * self.packing() + &field;
        match fragment {
            Fragment::Left => [group + &register % 2 * 8, depth(register / 2)],
            Fragment::Right => [depth(register), group],
            Fragment::Total => [group + element / 2 * 8, &member * 2 + element % 2],
        }
    }

    /// An `F32` element of a factor, as the instruction sees it.
    pub(crate) fn round(self, element: Scalar) -> Scalar {
        match self {
            Self::F16 => element.cast(DType::F16),
            Self::BF16 => element.cast(DType::BF16),
            Self::TF32 if element.to_f64().is_nan() => element,
            // To the nearest, and ties away from zero.
            Self::TF32 => {
                let nudged = element.bits() + TF32_DROPPED.div_ceil(2);
                Scalar::from_bits(DType::F32, nudged & !TF32_DROPPED)
            }
        }
    }
}
