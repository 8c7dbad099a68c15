//! A model with inputs, compiled under one set of records after another.

use super::Rig;
use super::trial::Habitat;
use crate::kernels::{Distinct, KernelId};
use crate::pipeline::{self, Program};
use crate::ports::Inputs;
use crate::records::{Key, Records, Subject};
use crate::setup::Setup;
use crate::versions::Versions;
use crate::{Device, Error, KernelTime, Model, Options, Stage, Tensor, View};
use frontend::Bindings;
use itertools::Itertools;
use runtime::Pool;
use rustc_hash::FxHashMap;
use schedules::Schedule;
use std::iter;
use std::sync::Arc;
use std::time::Duration;
use tensor_ir::{Kernel, Knob, Machine, Role};

/// A schedule that was measured at some size serves up to this many times more or less.
const REACH: f64 = 1.5;

/// The bytes of weights that a last-level cache can be counted on to keep from run to run.
const CACHED_WEIGHTS: i64 = 16 << 20;

/// The version of a model that some inputs need, and those inputs.
pub struct Workload {
    model: Model,
    bindings: Bindings,
    setup: Setup,
    machine: Machine,
    pool: Pool,
    arguments: Arc<[Tensor]>,
}

/// A compiled [`Workload`].
pub struct Build {
    pub records: Records,
    /// The distinct kernels that a run launches, in the order of their first launches.
    pub kernels: Vec<Specimen>,
    /// The choices among algorithms that the model offers, and the keys of their records.
    pub algorithms: Vec<(Key, Knob)>,
    program: Program,
    /// The position among `kernels` of each that has one.
    positions: FxHashMap<usize, usize>,
    machine: Machine,
    device: Option<Device>,
    pool: Pool,
    arguments: Arc<[Tensor]>,
}

/// A distinct kernel, as one run launches it.
#[derive(Clone, Debug)]
pub struct Specimen {
    /// As [`Model::inspect`] shows it.
    pub name: String,
    /// The model's nodes that its first launch computes.
    pub label: String,
    /// Its ranges lie around the sizes at which the run spends the most time in it.
    pub key: Key,
    pub schedule: Schedule,
    pub launches: usize,
    /// For all the launches, as in [`KernelTime`].
    pub flops: u64,
    pub bytes: u64,
    id: usize,
    /// Unknown if the shapes depend on them, but no phase does.
    sizes: Option<Vec<i64>>,
}

impl Workload {
    /// Runs the model once, to learn which version the inputs need. Ignores the options' records.
    pub fn new(model: &Model, options: &Options, inputs: &[(&str, View)]) -> Result<Self, Error> {
        let options = Options { records: Records::default(), ..options.clone() };
        let setup = options.setup()?;
        let machine = setup.machine.ok_or(Error::NotCompiled(Stage::Schedule))?;
        let ports = Inputs::new(model.inputs_for(&options.dims));
        let arguments = ports.arrange(inputs)?;
        let versions = Versions::new(model, &options, model.bindings(&options)?, &ports)?;
        versions.run(&ports, &arguments, |executable| executable.run(&arguments))?;
        let (bindings, setup) = versions.latest(&ports);
        let arguments = arguments.iter().map(|view| view.to_tensor()).collect();
        let pool = Pool::new(options.threads())?;
        Ok(Self { model: model.clone(), bindings, setup, machine, pool, arguments })
    }

    /// Compiles the model as [`Model::compile`] would with these records, and runs it once.
    pub fn build(&self, records: &Records) -> Result<Build, Error> {
        let Self { model, bindings, machine, pool, arguments, .. } = self;
        let setup = Setup { records: records.clone(), ..self.setup.clone() };
        let program = pipeline::compile(&model.0, bindings, &setup, pool)?;
        let times = program.executable.profile(&views(arguments))?;
        let groups = times.iter().into_group_map_by(|time| KernelId::of(time).0);
        let groups = groups.into_iter().sorted_by_key(|(id, _)| *id);
        let kernels = groups.map(|(id, times)| specimen(&program, machine, id, &times));
        let kernels = kernels.collect_vec();
        let keyed =
            |knob: &Knob| (Key::of_algorithm(&knob.name, machine, setup.algorithms), knob.clone());
        Ok(Build {
            algorithms: program.knobs.iter().map(keyed).collect(),
            positions: kernels.iter().map(|kernel| kernel.id).zip(0..).collect(),
            records: records.clone(),
            kernels,
            program,
            machine: *machine,
            device: setup.device,
            pool: pool.clone(),
            arguments: Arc::clone(arguments),
        })
    }
}

impl Build {
    pub fn run(&self) -> Result<Vec<Tensor>, Error> {
        Ok(self.program.executable.run(&views(&self.arguments))?)
    }

    /// Runs once, and gives the seconds spent in each of the kernels.
    pub fn time(&self) -> Result<Vec<f64>, Error> {
        let mut seconds = vec![0.0; self.kernels.len()];
        for launch in self.program.executable.profile(&views(&self.arguments))? {
            if let Some(position) = self.position(&launch) {
                seconds[position] += launch.time.as_secs_f64();
            }
        }
        Ok(seconds)
    }

    /// Which of the kernels a launch in a profile of this model belongs to.
    pub fn position(&self, launch: &KernelTime) -> Option<usize> {
        self.positions.get(&KernelId::of(launch).0).copied()
    }

    /// One of the kernels alone, if it runs on made-up tensors. A launch takes about `seconds`.
    pub fn rig(&self, specimen: &Specimen, seconds: f64) -> Option<Rig> {
        let weights = |id: usize| {
            let buffers = self.program.kernels[id].kernel.buffers.iter();
            let constants = buffers.filter(|buffer| buffer.role == Role::Constant);
            constants.map(|it| it.elements().estimate() * it.dtype.size() as i64).sum::<i64>()
        };
        let of_all = |it: &Specimen| weights(it.id) * self.program.kernels[it.id].launches as i64;
        let others = self.kernels.iter().map(of_all).sum::<i64>() - weights(specimen.id);
        // What sets the caches up runs on the host, so it would do nothing for a GPU's.
        let on_host = self.device.is_none();
        let habitat = Habitat {
            cold_weights: on_host && others > CACHED_WEIGHTS,
            fresh_inputs: on_host && self.kernels.len() > 1,
            seconds,
        };
        let (distinct, sizes) = (&self.program.kernels[specimen.id], specimen.sizes.as_ref()?);
        Rig::new(distinct, &specimen.key, sizes, habitat, (&self.machine, self.device), &self.pool)
    }
}

pub(super) fn views(tensors: &[Tensor]) -> Vec<View<'_>> {
    tensors.iter().map(Tensor::view).collect()
}

/// The kernel `id`, of which a run launched these phases.
fn specimen(program: &Program, machine: &Machine, id: usize, times: &[&KernelTime]) -> Specimen {
    let distinct @ Distinct { kernel, .. } = &program.kernels[id];
    // A phase that depends on no size is given zeros, at which other phases might not be safe.
    let sized = times.iter().filter(|it| it.sizes.is_empty() || it.sizes.iter().any(|&n| n != 0));
    let totals = sized.map(|it| (&it.sizes, it.time)).into_grouping_map().sum();
    let longest = totals.into_iter().max_by_key(|&(sizes, total): &(_, Duration)| (total, sizes));
    let sizes = longest.map(|(sizes, _)| sizes.clone());
    let ranges = iter::zip(&kernel.sizes, sizes.iter().flatten());
    let ranges = ranges.filter_map(|(var, &size)| Some((var.name().into(), range_around(size)?)));
    let subject = Subject::Kernel { hash: distinct.hash.clone(), sizes: ranges.collect() };
    Specimen {
        name: distinct.id.to_string(),
        label: distinct.label.clone(),
        key: Key::new(machine, subject),
        schedule: program.schedules[id].clone(),
        launches: times.iter().counts_by(|it| &it.kernel).into_values().max().unwrap_or(0),
        flops: times.iter().map(|it| it.flops).sum(),
        bytes: times.iter().map(|it| it.bytes).sum(),
        id,
        sizes: sizes.or_else(|| is_fixed(kernel).then(|| vec![0; kernel.sizes.len()])),
    }
}

/// Whether nothing depends on the sizes that a kernel takes, as when they have all been pinned.
fn is_fixed(kernel: &Kernel) -> bool {
    kernel.buffers.iter().flat_map(|buffer| &buffer.shape).all(|size| size.as_constant().is_some())
        && kernel.stages.iter().all(|stage| stage.sizes().is_empty())
}

fn range_around(size: i64) -> Option<[i64; 2]> {
    let range = [(size as f64 / REACH).ceil() as i64, (size as f64 * REACH) as i64];
    (0..1 << 32).contains(&size).then_some(range)
}
