//! Builds plans over `int64` tensors.

#![allow(unsafe_code)]

use std::num::NonZeroUsize;
use std::sync::Arc;
use tensor_ir::plan::{Call, Launch, Step, TensorId, TensorInfo};
use tensor_ir::{Buffer, BufferId, DType, Expr, Index, Kernel, Role, Tensor, Var};
use tilewright_runtime::{Description, Error, Executable, Pool, Routine};

pub type Plan = tensor_ir::Plan<Arc<Routine>>;

pub struct Builder(pub Plan);

pub fn size(name: &str) -> (Var, Index) {
    let var = Var::size(name, 8);
    (var.clone(), Index::from(&var))
}

pub fn vector(elements: &[i64]) -> Tensor {
    Tensor::new(&[elements.len()], elements.to_vec()).unwrap()
}

pub fn scalar<T: tensor_ir::Element>(value: T) -> Tensor {
    Tensor::new(&[], vec![value]).unwrap()
}

pub fn load(operand: usize, index: &[Index]) -> Expr {
    Expr::load(BufferId(operand), DType::I64, index.to_vec())
}

pub fn executable(plan: Plan) -> Executable {
    Executable::new(plan, &Pool::new(NonZeroUsize::MIN).unwrap()).unwrap()
}

pub fn run(executable: &Executable, inputs: &[Tensor]) -> Result<Vec<Tensor>, Error> {
    executable.run(&inputs.iter().map(Tensor::view).collect::<Vec<_>>())
}

pub fn failure(executable: &Executable, inputs: &[Tensor]) -> String {
    run(executable, inputs).unwrap_err().to_string()
}

impl Builder {
    pub fn new(binds: &[&Var]) -> Self {
        let binds = binds.iter().copied().cloned().collect();
        Self(Plan { tensors: vec![], inputs: vec![], binds, steps: vec![], outputs: vec![] })
    }

    pub fn tensor(&mut self, name: &str, dtype: DType, shape: &[&Index]) -> TensorId {
        let shape = shape.iter().copied().cloned().collect();
        self.0.tensors.push(TensorInfo { name: name.into(), dtype, shape, constant: None });
        TensorId(self.0.tensors.len() - 1)
    }

    pub fn input(&mut self, name: &str, dtype: DType, shape: &[&Index]) -> TensorId {
        let id = self.tensor(name, dtype, shape);
        self.0.inputs.push(id);
        id
    }

    pub fn constant(&mut self, value: Tensor) -> TensorId {
        let shape: Vec<Index> = value.shape().iter().map(|&size| (size as i64).into()).collect();
        let id = self.tensor("constant", value.dtype(), &shape.iter().collect::<Vec<_>>());
        self.0.tensors[id.0].constant = Some(value);
        id
    }

    /// Launches a kernel whose result has the elements that `element` gives.
    pub fn compute(
        &mut self,
        name: &str,
        inputs: &[TensorId],
        shape: &[&Index],
        element: impl FnOnce(&[Index]) -> Expr,
    ) -> TensorId {
        let output = self.tensor(name, DType::I64, shape);
        let mut kernel = Kernel::default();
        for id in inputs {
            let TensorInfo { name, dtype, shape, .. } = &self.0.tensors[id.0];
            kernel.add_buffer(Buffer::new(name, *dtype, shape.clone(), Role::Input));
        }
        kernel.define(name, Role::Output, &self.0.tensors[output.0].shape, |_, at| element(at));
        for size in kernel.buffers.iter().flat_map(|buffer| &buffer.shape) {
            size.for_each_var(|var| kernel.sizes.push(var.clone()));
        }
        let sizes = kernel.sizes.iter().map(Index::from).collect();
        // SAFETY: the kernel's buffers were made from the launch's tensors.
        let kernel = Arc::new(unsafe { Routine::interpreted(Description::default(), kernel) });
        let (label, inputs, outputs) = (name.into(), inputs.to_vec(), vec![output]);
        self.0.steps.push(Step::Launch(Launch { kernel, label, inputs, outputs, sizes }));
        output
    }

    /// The sum of two tensors of one shape.
    pub fn add(&mut self, a: TensorId, b: TensorId) -> TensorId {
        let shape = self.0.tensors[a.0].shape.clone();
        let shape: Vec<_> = shape.iter().collect();
        self.compute("sum", &[a, b], &shape, |at| load(0, at) + load(1, at))
    }

    /// `table[positions]`, for vectors.
    pub fn gather(&mut self, table: TensorId, positions: TensorId) -> TensorId {
        let [extent, count] = [table, positions].map(|id| self.0.tensors[id.0].shape[0].clone());
        self.compute("gather", &[table, positions], &[&count], |at| {
            Expr::lookup(&load(1, at), &extent, |position| load(0, &[position]))
        })
    }

    pub fn call(
        &mut self,
        call: Call<Plan>,
        inputs: &[TensorId],
        outputs: &[TensorId],
        binds: &[&Var],
    ) {
        let (inputs, outputs) = (inputs.to_vec(), outputs.to_vec());
        let binds = binds.iter().copied().cloned().collect();
        self.0.steps.push(Step::Call { label: "call".into(), call, inputs, outputs, binds });
    }

    pub fn finish(self, outputs: &[TensorId]) -> Plan {
        Plan { outputs: outputs.to_vec(), ..self.0 }
    }
}
