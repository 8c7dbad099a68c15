//! Plans: the order in which a model's kernels run, and the tensors that pass between them.
//!
//! `K` is what a launch runs: a [`crate::Kernel`] when the graph has been lowered, machine code when
//! that has been compiled. A tensor is made by one step, or by consecutive launches of which the
//! later ones update it. Each size is bound before it is used.

use crate::{DType, Index, Tensor, Var};
use itertools::Itertools;
use std::convert::Infallible;
use std::fmt;

/// The most elements that a tensor may have.
pub const MAX_ELEMENTS: i64 = 1 << 36;

/// A lookup that fails at this position reports no bad index. It says that the data is beyond what
/// a fast algorithm computes accurately, so that the run should be repeated without one.
pub const IMPRECISE: i64 = i64::MIN + 1;

/// A position in [`Plan::tensors`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TensorId(pub usize);

/// A dense tensor. Only launches know its layout; inputs, outputs and calls are row-major.
#[derive(Clone, Debug)]
pub struct TensorInfo {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<Index>,
    /// The contents, if they are known before the plan runs.
    pub constant: Option<Tensor>,
}

#[derive(Clone, Debug)]
pub struct Plan<K> {
    pub tensors: Vec<TensorInfo>,
    pub inputs: Vec<TensorId>,
    /// The sizes that the inputs bind. Each is a whole dimension of at least one input.
    /// A nested plan also sees the sizes of the plans around it.
    pub binds: Vec<Var>,
    pub steps: Vec<Step<K>>,
    /// May repeat a tensor, and may name inputs and constants.
    pub outputs: Vec<TensorId>,
}

#[derive(Clone, Debug)]
pub enum Step<K> {
    Launch(Launch<K>),
    Check(Check),
    /// Binds one variable to each element of an integer tensor.
    Read {
        tensor: TensorId,
        binds: Vec<Var>,
    },
    /// Work that makes its own results. Each of `binds` is a whole dimension of an output, and
    /// takes the size that this turns out to have.
    Call {
        label: String,
        call: Call<Plan<K>>,
        inputs: Vec<TensorId>,
        outputs: Vec<TensorId>,
        binds: Vec<Var>,
    },
}

#[derive(Clone, Debug)]
pub struct Launch<K> {
    pub kernel: K,
    /// The model's nodes whose work this does, for profiles and error messages.
    pub label: String,
    /// The kernel's parameter buffers are `inputs`, then `outputs`.
    pub inputs: Vec<TensorId>,
    pub outputs: Vec<TensorId>,
    pub sizes: Vec<Index>,
}

/// Fails the run unless `holds` is non-negative. Later steps rely on it for memory safety.
#[derive(Clone, Debug)]
pub struct Check {
    pub holds: Index,
    pub message: String,
    /// Sizes whose values the error should show.
    pub shown: Vec<Index>,
}

/// Control flow over nested programs `P`, or a step in plain Rust.
#[derive(Clone, Debug)]
pub enum Call<P> {
    Host(Host),
    /// The first input is the condition, and either branch takes the others.
    If {
        then: Box<P>,
        otherwise: Box<P>,
    },
    /// As ONNX's `Loop`. The inputs are the trip limit, the condition, `carried` states and any
    /// invariants. `body` takes the iteration number and all but the limit, and gives the condition,
    /// the states and any values to stack. The outputs are the states and the stacks.
    Loop {
        body: Box<P>,
        carried: usize,
    },
}

/// Sequential work, which no loop nest expresses.
#[derive(Clone, Debug, PartialEq)]
pub enum Host {
    /// The coordinates of a boolean tensor's true elements, as `int64 [rank, count]`.
    NonZero,
    /// From `int32` or `int64` keys `[.., length]` and a count of at most that length: the positions
    /// of each row's least keys in rising order, as `int64 [.., count]`. Ties go to the earlier.
    Least,
    /// Groups the equal rows of `int64 [rows, width]`, in rising order or else in order of arrival.
    /// Gives each group's first row, each row's group and each group's size, as `int64`.
    Unique { sorted: bool },
    /// As ONNX's `NonMaxSuppression`, on `float32`. Only the score threshold may be left out.
    Suppression { centred: bool },
    /// From `float64 [count, order, order]` to `float64 [count]`.
    Determinant,
    /// An `int32` scalar that is drawn afresh each time.
    Entropy,
}

impl<P> Call<P> {
    /// The same call over converted programs.
    pub fn try_map<Q, E>(self, mut convert: impl FnMut(P) -> Result<Q, E>) -> Result<Call<Q>, E> {
        let mut convert = |program: Box<P>| convert(*program).map(Box::new);
        Ok(match self {
            Self::Host(host) => Call::Host(host),
            Self::If { then, otherwise } => {
                Call::If { then: convert(then)?, otherwise: convert(otherwise)? }
            }
            Self::Loop { body, carried } => Call::Loop { body: convert(body)?, carried },
        })
    }

    /// As [`Self::try_map`], for a conversion that cannot fail.
    pub fn map<Q>(self, mut convert: impl FnMut(P) -> Q) -> Call<Q> {
        let Ok(call) = self.try_map(|program| Ok::<_, Infallible>(convert(program)));
        call
    }

    pub fn programs(&self) -> Vec<&P> {
        match self {
            Self::Host(_) => Vec::new(),
            Self::If { then, otherwise } => vec![then, otherwise],
            Self::Loop { body, .. } => vec![body],
        }
    }
}

impl<K> Launch<K> {
    /// The kernel's parameter buffers.
    pub fn tensors(&self) -> impl Iterator<Item = TensorId> {
        self.inputs.iter().chain(&self.outputs).copied()
    }
}

impl<K> Step<K> {
    /// The tensors that this step reads or writes.
    pub fn tensors(&self) -> impl Iterator<Item = TensorId> {
        self.inputs().iter().chain(self.outputs()).copied()
    }

    /// The tensors that this step reads.
    pub fn inputs(&self) -> &[TensorId] {
        match self {
            Self::Launch(Launch { inputs, .. }) | Self::Call { inputs, .. } => inputs,
            Self::Read { tensor, .. } => std::slice::from_ref(tensor),
            Self::Check(_) => &[],
        }
    }

    pub fn inputs_mut(&mut self) -> &mut [TensorId] {
        match self {
            Self::Launch(Launch { inputs, .. }) | Self::Call { inputs, .. } => inputs,
            Self::Read { tensor, .. } => std::slice::from_mut(tensor),
            Self::Check(_) => &mut [],
        }
    }

    /// The tensors that this step writes.
    pub fn outputs(&self) -> &[TensorId] {
        match self {
            Self::Launch(Launch { outputs, .. }) | Self::Call { outputs, .. } => outputs,
            Self::Read { .. } | Self::Check(_) => &[],
        }
    }
}

impl<K> Plan<K> {
    /// Every launch, those of nested plans included.
    pub fn launches(&self) -> Vec<&Launch<K>> {
        let launches = self.steps.iter().flat_map(|step| match step {
            Step::Launch(launch) => vec![launch],
            Step::Call { call, .. } => {
                call.programs().into_iter().flat_map(Self::launches).collect()
            }
            Step::Check(_) | Step::Read { .. } => Vec::new(),
        });
        launches.collect()
    }

    /// Replaces each launch, in the order of [`Self::launches`], by any number of others. `replace`
    /// may add to the tensors of the plan that the launch is in.
    pub fn replace_launches<L>(
        self,
        replace: &mut impl FnMut(Launch<K>, &mut Vec<TensorInfo>) -> Vec<Launch<L>>,
    ) -> Plan<L> {
        let Self { mut tensors, inputs, binds, steps: old, outputs } = self;
        let mut steps = Vec::with_capacity(old.len());
        for step in old {
            match step {
                Step::Launch(launch) => {
                    steps.extend(replace(launch, &mut tensors).into_iter().map(Step::Launch));
                }
                Step::Check(check) => steps.push(Step::Check(check)),
                Step::Read { tensor, binds } => steps.push(Step::Read { tensor, binds }),
                Step::Call { label, call, inputs, outputs, binds } => {
                    let call = call.map(|plan| plan.replace_launches(replace));
                    steps.push(Step::Call { label, call, inputs, outputs, binds });
                }
            }
        }
        Plan { tensors, inputs, binds, steps, outputs }
    }
}

impl fmt::Display for TensorId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "t{}", self.0)
    }
}

impl<K: fmt::Display> fmt::Display for Plan<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |ids: &[TensorId]| ids.iter().join(", ");
        let declare = |id: &TensorId| {
            let TensorInfo { dtype, shape, .. } = &self.tensors[id.0];
            format!("{id}: {dtype}{shape:?}")
        };
        let results = |ids: &[TensorId]| ids.iter().map(declare).join(", ");
        let name = |id: &TensorId| &self.tensors[id.0].name;
        for id in &self.inputs {
            writeln!(f, "{} = input {:?}", declare(id), name(id))?;
        }
        let mut constants: Vec<bool> = self.tensors.iter().map(|t| t.constant.is_some()).collect();
        for step in &self.steps {
            for id in step.inputs().iter().filter(|id| std::mem::take(&mut constants[id.0])) {
                writeln!(f, "{} = constant", declare(id))?;
            }
            match step {
                Step::Launch(Launch { kernel, label, inputs, outputs, sizes }) => {
                    let sizes = if sizes.is_empty() { String::new() } else { format!("{sizes:?}") };
                    let (outputs, inputs) = (results(outputs), list(inputs));
                    writeln!(f, "{outputs} = {kernel}{sizes}({inputs})  # {label:?}")?;
                }
                Step::Check(check) => {
                    writeln!(f, "check {} >= 0  # {:?}", check.holds, check.message)?
                }
                Step::Read { tensor, binds } => writeln!(f, "read {binds:?} from {tensor}")?,
                Step::Call { label, call, inputs, outputs, .. } => {
                    writeln!(f, "{} = {call}({})  # {label:?}", results(outputs), list(inputs))?;
                    for plan in call.programs() {
                        writeln!(f, "{{\n    {}\n}}", plan.to_string().lines().format("\n    "))?;
                    }
                }
            }
        }
        self.outputs.iter().try_for_each(|id| writeln!(f, "output {:?} = {id}", name(id)))
    }
}

/// What is called, without the nested programs.
impl<P> fmt::Display for Call<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(host) => write!(f, "{host:?}"),
            Self::If { .. } => f.write_str("if"),
            Self::Loop { .. } => f.write_str("loop"),
        }
    }
}
