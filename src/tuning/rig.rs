//! One kernel of a model alone, at the sizes that it has there, on made-up tensors.

use super::synthetic;
use super::trial::{Habitat, Trial};
use crate::kernels::{Author, Distinct, KernelId};
use crate::phases::{self, Emitted};
use crate::pipeline::{guarded, lower};
use crate::records::{Key, Settings};
use crate::{DType, Device, Error, Tensor};
use itertools::Itertools;
use rayon::prelude::*;
use runtime::{Pool, fold_constants};
use schedules::{Lowered, Schedule};
use std::sync::{Arc, OnceLock};
use std::{iter, slice};
use tensor_ir::plan::{Launch, Step, TensorId, TensorInfo};
use tensor_ir::{
    BufferId, Expr, Index, Kernel, Kind, Knob, Knobs, Machine, Plan, Role, Stage, Var,
};

/// The bits that made-up integers may have. Those that are positions need the first that is in range.
const INTEGER_MASKS: [u64; 3] = [u64::MAX, 63, 0];

/// A probe runs one in so many of a kernel's tasks.
const PROBED_SHARE: i64 = 16;

/// A schedule is not worth compiling if its code is so many times the default's, and this much more.
const MOST_GROWTH: usize = 3;
const SPARE_VALUES: usize = 20_000;

/// Compiles schedules for one kernel.
pub struct Rig {
    /// As the model launches it.
    whole: Distinct,
    /// As a record's steps see it: without the sizes whose range is a single value.
    narrowed: Distinct,
    /// The same with the measured sizes as the typical ones, for templates to go by.
    typical: Kernel,
    /// One launch, which reads its sizes from the last input, as a model's are not known in advance.
    plan: Plan<KernelId>,
    inputs: Arc<[Tensor]>,
    /// Known from the first trial of the default schedule.
    most_values: OnceLock<usize>,
    habitat: Habitat,
    machine: Machine,
    device: Option<Device>,
    pool: Pool,
}

impl Rig {
    pub(super) fn new(
        distinct: &Distinct,
        key: &Key,
        sizes: &[i64],
        habitat: Habitat,
        (machine, device): (&Machine, Option<Device>),
        pool: &Pool,
    ) -> Option<Self> {
        let whole = Distinct { id: KernelId(0), ..distinct.clone() };
        let kernel = key.variant().specialise(&whole.kernel).ok()?.into_owned();
        let typical = with_typical_sizes(&kernel, sizes);
        let narrowed = Distinct { kernel, author: Author::default(), ..whole.clone() };
        let mut rigs = INTEGER_MASKS.into_iter().map(|mask| {
            let (plan, inputs) = single_launch(&whole, sizes, mask);
            let (whole, narrowed, typical) = (whole.clone(), narrowed.clone(), typical.clone());
            let (machine, pool) = (*machine, pool.clone());
            Self {
                whole,
                narrowed,
                typical,
                plan,
                inputs: inputs.into(),
                most_values: OnceLock::new(),
                habitat,
                machine,
                device,
                pool,
            }
        });
        // A kernel may have no form on a device.
        let may_fail = device.is_some() || whole.kernel.stages.iter().any(has_lookups);
        rigs.find(|rig| !may_fail || rig.default_trial().and_then(|it| it.time()).is_ok())
    }

    /// The schedule that the kernel has without records.
    pub fn default_schedule(&self) -> Schedule {
        self.whole.default_schedule(&self.machine)
    }

    /// What the templates write under these settings, and the knobs that they meet on the way.
    pub fn template(&self, settings: &Settings) -> Option<(Schedule, Vec<Knob>)> {
        let knobs = Knobs::new(settings.clone());
        let schedule = guarded(|| Ok(schedules::template(&self.typical, &self.machine, &knobs)));
        Some((schedule.ok()?.steps.into(), knobs.met()))
    }

    /// The bytes of the kernel's weights, of which each trial has a copy.
    pub fn weight_bytes(&self) -> usize {
        let constants = self.plan.tensors.iter().filter_map(|tensor| tensor.constant.as_ref());
        constants.map(|constant| constant.bytes().len()).sum()
    }

    /// Compiles the default schedule. From then on, those with far more code are refused.
    pub fn default_trial(&self) -> Result<Trial, Error> {
        self.pool.install(|| {
            let lowered = self.lower(&self.whole, &self.default_schedule())?;
            self.most_values.get_or_init(|| MOST_GROWTH * values(&lowered) + SPARE_VALUES);
            self.trial(&self.whole, lowered, 1)
        })
    }

    /// Compiles schedules, such as records hold, on all the threads.
    pub fn trials(&self, schedules: &[&Schedule]) -> Vec<Result<Trial, Error>> {
        let trial = |schedule: &&Schedule| self.candidate(schedule, 1);
        self.pool.install(|| schedules.par_iter().with_max_len(1).map(trial).collect())
    }

    /// The seconds that a few of a schedule's tasks take. A launch cannot be interrupted, and this
    /// tells at little risk that a whole one would take far too long.
    pub fn probe(&self, schedule: &Schedule) -> Result<f64, Error> {
        self.pool.install(|| self.candidate(schedule, PROBED_SHARE))?.time()
    }

    fn candidate(&self, schedule: &Schedule, share: i64) -> Result<Trial, Error> {
        let lowered = self.lower(&self.narrowed, schedule)?;
        if self.most_values.get().is_some_and(|&most| values(&lowered) > most) {
            return Err(self.narrowed.blame("its code is too long".into()));
        }
        self.trial(&self.narrowed, lowered, share)
    }

    fn lower(&self, distinct: &Distinct, schedule: &Schedule) -> Result<Lowered, Error> {
        let lowered = guarded(|| lower(&distinct.kernel, schedule, &self.machine));
        lowered.map_err(|cause| distinct.blame(cause))
    }

    /// A trial that runs one in `share` of the tasks.
    fn trial(&self, distinct: &Distinct, lowered: Lowered, share: i64) -> Result<Trial, Error> {
        let (kernel, machine) = (&distinct.kernel, &self.machine);
        let emitted = guarded(|| Emitted::from_loops(kernel, lowered, machine, self.device));
        let mut emitted = emitted.map_err(|cause| distinct.blame(cause))?;
        if share > 1 {
            let threads = machine.threads as i64;
            emitted.limit_tasks(|tasks| tasks.div_ceil(share).greater(threads));
        }
        let phased = phases::load(slice::from_ref(distinct), vec![emitted])?;
        let plan = fold_constants(phases::expand(self.plan.clone(), &phased), &|_| ())?;
        Trial::new(plan, Arc::clone(&self.inputs), self.habitat, &self.pool)
    }
}

fn values(lowered: &Lowered) -> usize {
    lowered.phases.iter().map(|phase| phase.function.values.len()).sum()
}

fn has_lookups(stage: &Stage) -> bool {
    let is_lookup = |node: &Expr| matches!(node.kind(), Kind::Lookup { .. });
    !stage.lookups.is_empty() || stage.value.nodes().into_iter().any(is_lookup)
}

fn with_typical_sizes(kernel: &Kernel, sizes: &[i64]) -> Kernel {
    let renewed = iter::zip(&kernel.sizes, sizes).map(|(size, &typical)| {
        if Index::from(size).is_non_negative() {
            Var::size(size.name(), typical)
        } else {
            size.clone()
        }
    });
    let renewed = renewed.collect_vec();
    let values = iter::zip(kernel.sizes.clone(), renewed.iter().map(Index::from)).collect_vec();
    Kernel { sizes: renewed, ..kernel.with_sizes(&values) }
}

/// A plan that launches a kernel at `sizes`, and its inputs, whose integers lie in `mask`.
fn single_launch(distinct: &Distinct, sizes: &[i64], mask: u64) -> (Plan<KernelId>, Vec<Tensor>) {
    let Distinct { id, kernel, label, .. } = distinct;
    let value = |var: &Var| kernel.sizes.iter().position(|it| it == var).map_or(0, |at| sizes[at]);
    let (mut tensors, mut arguments) = (Vec::new(), Vec::new());
    let (mut given, mut inputs, mut outputs) = (Vec::new(), Vec::new(), Vec::new());
    for buffer in kernel.buffers.iter().filter(|buffer| buffer.role != Role::Internal) {
        let (id, dtype) = (TensorId(tensors.len()), buffer.dtype);
        let shape = buffer.shape.iter().map(|size| size.evaluate(&value)).collect_vec();
        let lengths = shape.iter().map(|&size| size as usize).collect_vec();
        let mut reaches = kernel.stages.iter().filter_map(|stage| stage.reach.as_ref());
        let is_reach = reaches.any(|reach| reach.reads(BufferId(id.0)));
        let contents = || match is_reach {
            true => synthetic::furthest(dtype, &lengths),
            false => synthetic::tensor(dtype, &lengths, mask, id.0 as u64),
        };
        if buffer.role == Role::Input {
            given.push(id);
            arguments.push(contents());
        }
        if buffer.role == Role::Output { &mut outputs } else { &mut inputs }.push(id);
        let (name, shape) = (buffer.name.clone(), shape.into_iter().map(Index::from).collect());
        let constant = (buffer.role == Role::Constant).then(contents);
        tensors.push(TensorInfo { name, dtype, shape, constant });
    }

    let read = Step::Read { tensor: TensorId(tensors.len()), binds: kernel.sizes.clone() };
    given.push(TensorId(tensors.len()));
    arguments.push(Tensor::new(&[sizes.len()], sizes.to_vec()).expect("it is a vector"));
    let shape = vec![Index::from(sizes.len() as i64)];
    tensors.push(TensorInfo { name: "sizes".into(), dtype: DType::I64, shape, constant: None });

    let (label, sizes) = (label.clone(), kernel.sizes.iter().map(Index::from).collect());
    let launch = Launch { kernel: *id, label, inputs, outputs: outputs.clone(), sizes };
    let steps = vec![read, Step::Launch(launch)];
    (Plan { tensors, inputs: given, binds: Vec::new(), steps, outputs }, arguments)
}
