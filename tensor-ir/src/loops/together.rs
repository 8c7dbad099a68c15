//! The statements that a block's threads run together, and the check that all of them do.

use super::{Function, Memory, Place, Stmt};
use crate::{DType, Fragment, Gpu, Index, MatrixInstruction, Var};

/// What the threads of a subgroup do with one another's registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SubgroupOp {
    /// The result is the 32-bit operand of the thread whose number differs by this exclusive or.
    Exchange(i64),
    /// The operands are the thread's left, right and total fragments, and the results a new total.
    Multiply(MatrixInstruction),
}

impl SubgroupOp {
    /// Whether a block of `threads` on `gpu` can do this with scalars of these types.
    pub(super) fn exists(self, gpu: &Gpu, threads: i64, types: [&[DType]; 2]) -> bool {
        match (self, types) {
            (Self::Exchange(distance), [[operand], [result]]) => {
                let has_partner = distance > 0 && threads % (2 << distance.ilog2()) == 0;
                has_partner && distance < gpu.subgroup && operand == result && result.bits() == 32
            }
            (Self::Exchange(_), _) => false,
            (Self::Multiply(instruction), [operands, results]) => {
                let [left, right, total] = [Fragment::Left, Fragment::Right, Fragment::Total]
                    .map(|fragment| instruction.elements(fragment) as usize);
                gpu.matrix == Some(instruction)
                    && threads % MatrixInstruction::THREADS == 0
                    && [operands.len(), results.len()] == [left + right + total, total]
                    && operands.iter().chain(results).all(|&dtype| dtype == DType::F32)
            }
        }
    }
}

impl Stmt {
    /// Whether this statement, or one within it, satisfies `test`.
    pub(crate) fn holds(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        let any = |block: &[Self]| block.iter().any(|stmt| stmt.holds(test));
        match self {
            _ if test(self) => true,
            Self::For { body, .. } => any(body),
            Self::If { then, otherwise, .. } => any(then) || any(otherwise),
            _ => false,
        }
    }

    /// Whether threads wait for one another in or within this statement.
    pub(crate) fn waits(&self) -> bool {
        self.holds(&|stmt| matches!(stmt, Self::Barrier | Self::Subgroup { .. }))
    }
}

impl Function {
    /// The threads in a block, which is one on a CPU.
    pub fn threads(&self) -> i64 {
        self.thread.as_ref().and_then(|thread| thread.extent().as_constant()).unwrap_or(1)
    }

    /// Whether `gpu` has the threads and the shared memory for a block.
    pub(super) fn fits(&self, gpu: &Gpu) -> bool {
        let shared = |memory: &Memory| match memory.place {
            Place::Shared(count) => count * memory.dtype.size() as i64,
            _ => 0,
        };
        let bytes: i64 = self.buffers.iter().map(shared).sum();
        self.threads() <= gpu.block_threads && bytes <= gpu.shared_bytes
    }

    /// A loop or a branch in which threads wait for others that may not come, if there is one.
    pub(super) fn divergent_wait(&self) -> Option<&Stmt> {
        divergent_wait(&self.body, &mut self.thread.iter().collect())
    }
}

/// `varying` holds the variables that may differ between the threads.
fn divergent_wait<'a>(block: &'a [Stmt], varying: &mut Vec<&'a Var>) -> Option<&'a Stmt> {
    block.iter().find_map(|stmt| {
        let varies = |index: &Index| index.any_var(&mut |var| varying.contains(&var));
        let (diverges, blocks) = match stmt {
            Stmt::Define(_, value) if !varies(value) => return None,
            Stmt::Define(var, _) | Stmt::Lookup { var, .. } => {
                varying.push(var);
                return None;
            }
            Stmt::For { start, end, body, .. } => (varies(start) || varies(end), [&body[..], &[]]),
            Stmt::If { inside, then, otherwise } => {
                (inside.iter().any(varies), [&then[..], otherwise])
            }
            _ => return None,
        };
        if diverges {
            return stmt.waits().then_some(stmt);
        }
        blocks.into_iter().find_map(|block| divergent_wait(block, varying))
    })
}
