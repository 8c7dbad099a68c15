//! The compiled versions of one model. Most models have one, which serves every input.
//!
//! A version assumes nothing of its inputs unless the importer asks for their values or shapes, or a
//! run shows that what the importer assumed of the sizes is false, or meets values too large for a
//! fast algorithm.

use crate::pipeline::Program;
use crate::ports::{Argument, Inputs};
use crate::setup::Setup;
use crate::source::Source;
use crate::{CpuKernel, DType, Device, Error, Model, Options, Tensor, pipeline};
use frontend::Bindings;
use graph::Algorithms;
use runtime::{Executable, Pool};
use std::iter;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// Each version has its own weights and arena, so few are kept.
const MOST_VERSIONS: usize = 8;

/// What a version was compiled for.
#[derive(Clone, Default, PartialEq)]
struct Pins {
    /// Whether to do without the algorithms that fail on huge values.
    direct: bool,
    shapes: Option<Vec<Vec<usize>>>,
    /// By position among the inputs.
    values: Vec<(usize, Tensor)>,
}

impl Pins {
    fn hold_for(&self, arguments: &[impl Argument]) -> bool {
        let shaped =
            |shapes: &Vec<Vec<usize>>| iter::zip(shapes, arguments).all(|(a, b)| a == b.shape());
        self.shapes.as_ref().is_none_or(shaped)
            && self.values.iter().all(|(input, value)| arguments[*input].equals(value))
    }

    fn added_to(&self, mut bindings: Bindings, inputs: &Inputs) -> Bindings {
        let name = |input: usize| inputs.ports[input].name.clone();
        let shapes = self.shapes.iter().flatten().enumerate();
        bindings.shapes.extend(shapes.map(|(input, shape)| (name(input), shape.clone())));
        bindings
            .values
            .extend(self.values.iter().map(|(input, value)| (name(*input), value.clone())));
        bindings
    }
}

struct Version {
    pins: Pins,
    executable: Executable,
    on_cpu: Vec<CpuKernel>,
}

pub struct Versions {
    /// Let go of when no other version can ever be needed.
    model: Option<Model>,
    bindings: Bindings,
    setup: Setup,
    pool: Pool,
    /// The most recently used comes last.
    kept: Mutex<Vec<Arc<Version>>>,
    count: AtomicUsize,
}

impl Versions {
    /// Compiles the version that assumes nothing, if there is one.
    pub fn new(
        model: &Model,
        options: &Options,
        bindings: Bindings,
        inputs: &Inputs,
    ) -> Result<Self, Error> {
        let mut versions = Self {
            model: Some(model.clone()),
            bindings,
            setup: options.setup()?,
            pool: Pool::new(options.threads())?,
            kept: Mutex::default(),
            count: AtomicUsize::new(0),
        };
        match versions.compile(&Pins::default(), inputs) {
            Ok(Program { executable, watches_precision, on_cpu, .. }) => {
                let may_fail =
                    watches_precision || inputs.are_symbolic() && executable.assumes_sizes();
                // A kernel assumes nothing that its author did not write.
                if !may_fail || matches!(*model.0, Source::Kernel(_)) {
                    versions.model = None;
                }
                versions.keep(Version { pins: Pins::default(), executable, on_cpu });
            }
            Err(Error::Import(
                frontend::Error::NeedsValue { .. } | frontend::Error::NeedsShapes,
            )) => {}
            Err(error) => return Err(error),
        }
        Ok(versions)
    }

    pub fn count(&self) -> usize {
        self.count.load(Ordering::Relaxed)
    }

    pub fn device(&self) -> Option<Device> {
        self.setup.device
    }

    /// Of the version that was last used.
    pub fn cpu_kernels(&self) -> Vec<CpuKernel> {
        self.kept().last().map(|version| version.on_cpu.clone()).unwrap_or_default()
    }

    /// Empty until a version has been compiled.
    pub fn output_types(&self) -> Vec<DType> {
        self.kept().iter().take(1).flat_map(|version| version.executable.output_types()).collect()
    }

    /// Calls `run` on a version that suits `arguments`.
    pub fn run<T>(
        &self,
        inputs: &Inputs,
        arguments: &[impl Argument],
        mut run: impl FnMut(&Executable) -> Result<T, runtime::Error>,
    ) -> Result<T, Error> {
        use frontend::Error::{Invalid, Unsupported};
        use runtime::Error::{Check, Conflict};
        let mut pins = Pins::default();
        let mut conflict = None;
        loop {
            let version = match self.find(arguments, &pins) {
                Some(version) => Ok(version),
                None => self.specialise(pins, inputs, arguments),
            };
            let (version, outcome) = match version {
                Err(Error::Import(Invalid { .. } | Unsupported { .. }))
                    if let Some(conflict) = conflict =>
                {
                    return Err(conflict);
                }
                version => {
                    version.map(|version| (Arc::clone(&version), run(&version.executable)))?
                }
            };
            pins = version.pins.clone();
            let may_pin = self.model.is_some() && pins.shapes.is_none() && inputs.are_symbolic();
            let may_avoid = self.model.is_some() && !pins.direct;
            match outcome {
                Err(error) if error.is_imprecise() && may_avoid => {
                    pins.direct = true;
                }
                Err(error @ (Check(_) | Conflict { .. })) if may_pin => {
                    pins.shapes = Some(shapes(arguments));
                    conflict = matches!(error, Conflict { .. }).then(|| error.into());
                }
                // The inputs that disagree say more than the node that came to grief on them.
                Err(Check(_)) if let Some(conflict) = conflict => return Err(conflict),
                outcome => return Ok(outcome?),
            }
        }
    }

    /// A version that is at least as specialised as `wanted`. One for these very shapes is
    /// preferred, since it exists because the general one fails on them.
    fn find(&self, arguments: &[impl Argument], wanted: &Pins) -> Option<Arc<Version>> {
        let mut kept = self.kept();
        let suitable = (0..kept.len()).filter(|&at| {
            let pins = &kept[at].pins;
            pins.direct == wanted.direct
                && (pins.shapes.is_some() || wanted.shapes.is_none())
                && pins.hold_for(arguments)
        });
        let best = suitable.max_by_key(|&at| kept[at].pins.shapes.is_some())?;
        kept[best..].rotate_left(1);
        kept.last().cloned()
    }

    /// Compiles a version for `pins`, and for whatever else of `arguments` the importer asks for.
    fn specialise(
        &self,
        mut pins: Pins,
        inputs: &Inputs,
        arguments: &[impl Argument],
    ) -> Result<Arc<Version>, Error> {
        loop {
            match self.compile(&pins, inputs) {
                Ok(Program { executable, on_cpu, .. }) => {
                    return Ok(self.keep(Version { pins, executable, on_cpu }));
                }
                Err(Error::Import(frontend::Error::NeedsShapes)) if pins.shapes.is_none() => {
                    pins.shapes = Some(shapes(arguments));
                }
                Err(Error::Import(frontend::Error::NeedsValue { input }))
                    if pins
                        .values
                        .iter()
                        .all(|(pinned, _)| inputs.ports[*pinned].name != input) =>
                {
                    let input = inputs.position(&input)?;
                    pins.values.push((input, arguments[input].to_tensor()?));
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn compile(&self, pins: &Pins, inputs: &Inputs) -> Result<Program, Error> {
        let model = self.model.as_ref().expect("the model is kept while a version can be missing");
        let (bindings, setup) = self.recipe(pins, inputs);
        pipeline::compile(&model.0, &bindings, &setup, &self.pool)
    }

    fn recipe(&self, pins: &Pins, inputs: &Inputs) -> (Bindings, Setup) {
        let algorithms = if pins.direct { Algorithms::Direct } else { self.setup.algorithms };
        (pins.added_to(self.bindings.clone(), inputs), Setup { algorithms, ..self.setup.clone() })
    }

    /// How the version that ran last was compiled.
    pub fn latest(&self, inputs: &Inputs) -> (Bindings, Setup) {
        self.recipe(&self.kept().last().expect("a version has run").pins, inputs)
    }

    /// No lock is held while compiling, so another thread may just have kept the same version.
    fn keep(&self, version: Version) -> Arc<Version> {
        self.count.fetch_add(1, Ordering::Relaxed);
        let (version, mut kept) = (Arc::new(version), self.kept());
        kept.retain(|other| other.pins != version.pins);
        if kept.len() == MOST_VERSIONS {
            kept.remove(0);
        }
        kept.push(Arc::clone(&version));
        version
    }

    fn kept(&self) -> MutexGuard<'_, Vec<Arc<Version>>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn shapes(arguments: &[impl Argument]) -> Vec<Vec<usize>> {
    arguments.iter().map(|view| view.shape().to_vec()).collect()
}
