//! A kernel that is ready to compile, as its caller sees it.

mod plan;
mod steps;

pub(crate) use steps::{Blocks, Steps};

use crate::Source;
use crate::diagnostic::{File, Result};
use itertools::Itertools;
use schedules::Schedule;
use std::sync::Arc;
use tensor_ir::plan::{Check, TensorInfo};
use tensor_ir::{Buffer, DType, Index, Kernel, Role, Var};

/// An elaborated kernel. It stays within its buffers whenever its checks hold.
pub struct Program {
    name: String,
    file: Arc<File>,
    kernel: Kernel,
    /// One for each of the kernel's.
    sizes: Vec<Size>,
    checks: Vec<Check>,
    written: Option<Schedule>,
    steps: Steps,
}

pub(crate) struct Size {
    pub var: Var,
    /// The variable, or the number that it is fixed at.
    pub value: Index,
    /// Whether the caller passes it as an integer, since it is no dimension of an input.
    pub is_argument: bool,
}

impl Program {
    /// `needs` are what the sizes must satisfy, each with what is wrong if they do not.
    pub(crate) fn new(
        source: &Source,
        kernel: Kernel,
        sizes: Vec<Size>,
        needs: Vec<(Index, String)>,
        steps: Steps,
    ) -> Result<Self> {
        let (name, file, written) = (source.name.clone(), source.file.clone(), steps.parse()?);
        let mut program = Self { name, file, kernel, sizes, checks: Vec::new(), written, steps };
        let open = needs.into_iter().filter(|(holds, _)| !holds.is_non_negative());
        program.checks = open.map(|(holds, complaint)| program.check(holds, &complaint)).collect();
        Ok(program)
    }

    /// A check whose message names the arguments that its sizes come from.
    fn check(&self, holds: Index, complaint: &str) -> Check {
        let sizes = self.sizes.iter().filter(|size| holds.mentions(&size.var)).collect_vec();
        let has_one = |buffer: &&Buffer| {
            buffer.shape.iter().any(|extent| sizes.iter().any(|size| extent.mentions(&size.var)))
        };
        let integers = sizes.iter().filter(|size| size.is_argument).map(|size| size.var.name());
        let names = self.given().filter(has_one).map(|buffer| &*buffer.name).chain(integers);
        let names = names.map(|name| format!("{name:?}")).join(" and ");
        let message = format!("the kernel cannot take {names}: {complaint}");
        Check { shown: sizes.iter().map(|size| Index::from(&size.var)).collect(), holds, message }
    }

    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// What the sizes must satisfy, beyond giving each input its shape.
    pub fn checks(&self) -> &[Check] {
        &self.checks
    }

    fn given(&self) -> impl Iterator<Item = &Buffer> {
        self.kernel.buffers.iter().filter(|it| matches!(it.role, Role::Input | Role::Constant))
    }

    fn integers(&self) -> impl Iterator<Item = &Size> {
        self.sizes.iter().filter(|size| size.is_argument)
    }

    /// The buffers that a caller passes, then the sizes that are passed as `int64` scalars.
    pub fn inputs(&self) -> Vec<TensorInfo> {
        let integer = |size: &Size| Buffer::new(size.var.name(), DType::I64, vec![], Role::Input);
        self.given().map(tensor).chain(self.integers().map(|size| tensor(&integer(size)))).collect()
    }

    pub fn outputs(&self) -> Vec<TensorInfo> {
        self.kernel.buffers.iter().filter(|it| it.role == Role::Output).map(tensor).collect()
    }
}

/// A buffer as its caller sees it: row-major, with its axes in the order in which they are stored.
fn tensor(buffer: &Buffer) -> TensorInfo {
    let shape = buffer.order.iter().map(|&dim| buffer.shape[dim].clone()).collect();
    TensorInfo { name: buffer.name.clone(), dtype: buffer.dtype, shape, constant: None }
}
