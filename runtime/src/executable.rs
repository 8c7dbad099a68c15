//! The runtime's front: a plan that any number of threads can run at once.

use crate::crew::Crew;
use crate::frame::{Context, Frame};
use crate::output::{Destination, Owned};
use crate::program::Program;
use crate::{Error, Pool, Routine};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tensor_ir::{DType, Plan, Tensor, View, ViewMut};

/// The cost of one launch.
#[derive(Clone, Debug)]
pub struct KernelTime {
    /// The model's nodes whose work the launch does.
    pub label: String,
    /// The function that ran. Launches of identical kernels share one.
    pub kernel: String,
    /// What turned that function into machine code.
    pub emitter: &'static str,
    pub time: Duration,
    /// Two for each term of a sum of products, and one for any other term or element.
    pub flops: u64,
    /// The size of all the tensors that the launch reads or writes.
    pub bytes: u64,
}

/// A plan with its memory planned. Inputs and outputs are in the plan's order.
pub struct Executable {
    program: Program,
    pool: Pool,
    /// The workspaces that no run is using. There are as many as have ever run at once.
    idle: Mutex<Vec<(Frame, Context)>>,
}

impl Executable {
    pub fn new(plan: Plan<Arc<Routine>>, pool: &Pool) -> Result<Self, Error> {
        Ok(Self { program: Program::new(plan, &[])?, pool: pool.clone(), idle: Mutex::default() })
    }

    pub fn output_types(&self) -> impl Iterator<Item = DType> {
        self.program.outputs.iter().map(|&id| self.program.info(id).dtype)
    }

    /// Whether a run can fail with [`Error::Check`] or [`Error::Conflict`].
    pub fn assumes_sizes(&self) -> bool {
        self.program.assumes_sizes()
    }

    pub fn run(&self, inputs: &[View]) -> Result<Vec<Tensor>, Error> {
        let mut outputs = Owned::several(self.program.outputs.len());
        self.execute(inputs, &mut outputs, None)?;
        Ok(outputs.into_iter().map(Owned::into_tensor).collect())
    }

    /// Writes into `outputs`, each of which must have the type and shape of its result.
    pub fn run_into(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<(), Error> {
        self.execute(inputs, outputs, None).map(drop)
    }

    /// Runs once, and times each launch.
    pub fn profile(&self, inputs: &[View]) -> Result<Vec<KernelTime>, Error> {
        let mut outputs = Owned::several(self.program.outputs.len());
        Ok(self.execute(inputs, &mut outputs, Some(Vec::new()))?.unwrap_or_default())
    }

    fn execute(
        &self,
        inputs: &[View],
        outputs: &mut [impl Destination],
        times: Option<Vec<KernelTime>>,
    ) -> Result<Option<Vec<KernelTime>>, Error> {
        let workspace = self.idle().pop();
        let (mut frame, mut context) = workspace.unwrap_or_else(|| {
            let context =
                Context { crew: Crew::new(&self.pool), arguments: Vec::new(), times: None };
            (Frame::new(&self.program), context)
        });
        context.times = times;
        let outcome = frame.run(&self.program, &mut context, &[], inputs, outputs);
        context.crew.dismiss();
        let times = context.times.take();
        self.idle().push((frame, context));
        outcome.map(|()| times)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Frame, Context)>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
