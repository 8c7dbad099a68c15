//! Ahead-of-time compilation: a model as an object file or as C, with a header, for programs that
//! link it and have no Tilewright beside them.
//!
//! ```
//! use tilewright::ahead::{Form, Settings};
//! use tilewright::{Model, Options};
//!
//! # fn main() -> Result<(), tilewright::Error> {
//! # let onnx = b"\x08\x08\x3a\x34\x0a\x0c\x0a\x01x\x12\x01y\x22\x04Relu\
//! #     \x5a\x14\x0a\x01x\x12\x0f\x0a\x0d\x08\x01\x12\x09\x0a\x03\x12\x01n\x0a\x02\x08\x02\
//! #     \x62\x09\x0a\x01y\x12\x04\x0a\x02\x08\x01\x12\x03net\x42\x02\x10\x11".as_slice();
//! let model = Model::from_bytes(onnx)?;
//! let files = model.compile_ahead(&Options::default(), &Settings::new("relu", Form::C))?;
//! assert!(files.header.contains("int32_t relu_run("));
//! # Ok(())
//! # }
//! ```

mod stand_in;

#[doc(hidden)]
pub use driver::identifier;

use crate::kernels::{Distinct, deduplicate};
use crate::phases::{self, Emitted, Phased};
use crate::pipeline::{self, Front};
use crate::setup::Setup;
use crate::{Error, Model, Options, Port, Precision, Target};
use driver::{Interface, Version};
use graph::Algorithms;
use itertools::Itertools;
use runtime::{Pool, fold_constants};
use tensor_ir::{Isa, Machine};

/// What to write.
#[derive(Clone, Debug)]
pub struct Settings {
    /// What every symbol starts with. It is a C identifier that begins with a letter.
    pub name: String,
    pub form: Form,
    /// Whether the weights are a file of their own, which the program maps or reads.
    pub weights_file: bool,
    /// Whether to do without the fast algorithms that fail on huge values. Otherwise a model that
    /// uses one is written twice, so that a run can fall back on the direct algorithms.
    pub direct: bool,
}

impl Settings {
    /// With the weights embedded, and with fast algorithms.
    pub fn new(name: &str, form: Form) -> Self {
        Self { name: name.into(), form, weights_file: false, direct: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A relocatable ELF file for [`Options::target`], which this processor need not be able to run.
    Object,
    /// C11 for any little-endian processor.
    C,
}

/// The contents of a model's files.
pub struct Files {
    /// The object file or the C source.
    pub code: Vec<u8>,
    pub header: String,
    /// Present if [`Settings::weights_file`] asks for it.
    pub weights: Option<Vec<u8>>,
}

/// Why a model that the library can run cannot be compiled ahead of time as asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    #[error("the name {0:?} must be an ASCII letter, then letters, digits or underscores")]
    Name(String),
    #[error("target {0} has no object files; choose x86-64-v3, x86-64-v4 or aarch64, or write C")]
    NoObjects(Target),
    #[error("objects are ELF, which this system does not link; write C, or name another target")]
    NotElf,
    #[error("C serves every processor, so it cannot be for target {0}")]
    NoSource(Target),
    #[error("precision {0} is itself a fast algorithm, so it cannot be direct")]
    NotDirect(Precision),
    #[error("{0}, which ahead of time must be fixed (--dim)")]
    Shapes(frontend::Error),
    #[error("{0}, which ahead of time must be a constant")]
    Value(frontend::Error),
    #[error(transparent)]
    Driver(#[from] driver::Error),
}

impl Model {
    /// Compiles the model for a C program to link. Its work is cut up for [`Options::threads`], but
    /// can be run on any number.
    pub fn compile_ahead(&self, options: &Options, settings: &Settings) -> Result<Files, Error> {
        let (setup, machine) = setup(options, settings)?;
        let interface = interface(self, options, settings, &machine)?;
        let (bindings, pool) = (self.bindings(options)?, Pool::new(options.threads())?);
        let version = |setup: &Setup| {
            let front = pipeline::front(&self.0, &bindings, setup).map_err(explain)?;
            pool.install(|| version(front, setup, &machine))
        };
        let direct = Setup { algorithms: Algorithms::Direct, ..setup.clone() };
        let (first, watches_precision) = match version(&setup) {
            // Folding the constants may itself be beyond a fast algorithm.
            Err(Error::Run(error)) if error.is_imprecise() => version(&direct)?,
            outcome => outcome?,
        };
        let fallback = watches_precision.then(|| version(&direct)).transpose()?.map(|it| it.0);
        let driver = driver::lower(&interface, &first, fallback.as_ref()).map_err(Refusal::from)?;
        drop((first, fallback));
        let code = match settings.form {
            Form::Object => backends::object(&driver.unit, &machine, &settings.name)?,
            Form::C => backends::source::c::source(&driver.unit, &driver.header)?.into_bytes(),
        };
        Ok(Files { code, header: driver.header, weights: driver.weights })
    }
}

fn setup(options: &Options, settings: &Settings) -> Result<(Setup, Machine), Error> {
    if options.target.is_gpu() {
        return Err(Refusal::NoObjects(options.target).into());
    }
    let (mut setup, threads) = (options.cross_setup()?, options.threads().get());
    let machine = match (settings.form, options.target, setup.machine) {
        (Form::C, Target::Host | Target::Portable, _) => Machine::new(Isa::Scalar, threads),
        (Form::C, target, _) => return Err(Refusal::NoSource(target).into()),
        (_, Target::Host, _) if cfg!(any(windows, target_vendor = "apple")) => {
            return Err(Refusal::NotElf.into());
        }
        (_, Target::Host, _) if Isa::Neon.is_available() => Machine::new(Isa::Neon, threads),
        (_, Target::Host, Some(machine)) if machine.isa.is_x86() => machine,
        // Code for a named target does not depend on the processor that compiles it.
        (.., Some(Machine { isa, .. })) if isa.architecture().is_some() => {
            Machine::new(isa, threads)
        }
        (_, target, _) => return Err(Refusal::NoObjects(target).into()),
    };
    if settings.direct {
        if options.precision != Precision::F32 {
            return Err(Refusal::NotDirect(options.precision).into());
        }
        setup.algorithms = Algorithms::Direct;
    }
    Ok((Setup { machine: Some(machine), ..setup }, machine))
}

fn interface(
    model: &Model,
    options: &Options,
    Settings { name, form, weights_file, .. }: &Settings,
    machine: &Machine,
) -> Result<Interface, Refusal> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
    if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || !name.chars().all(is_plain) {
        return Err(Refusal::Name(name.clone()));
    }
    let names = |ports: &[Port]| ports.iter().map(|port| port.name.clone()).collect();
    let processor = match machine.isa {
        Isa::Avx512 if machine.vnni => "x86-64-v4 with AVX-512 VNNI",
        Isa::Scalar => "any little-endian processor",
        isa => isa.name(),
    };
    Ok(Interface {
        name: name.clone(),
        inputs: names(model.inputs()),
        outputs: match &options.outputs[..] {
            [] => names(model.outputs()),
            chosen => chosen.to_vec(),
        },
        processor: processor.into(),
        embeds_weights: !weights_file,
        is_object: *form == Form::Object,
    })
}

/// The library would wait for the first run's inputs, and compile then.
fn explain(error: Error) -> Error {
    match error {
        Error::Import(cause @ frontend::Error::NeedsShapes) => Refusal::Shapes(cause).into(),
        Error::Import(cause @ frontend::Error::NeedsValue { .. }) => Refusal::Value(cause).into(),
        error => error,
    }
}

/// Lowers the kernels for `machine`, and folds the constants here. Also tells whether a run may have
/// to be repeated with [`Algorithms::Direct`].
fn version(front: Front, setup: &Setup, machine: &Machine) -> Result<(Version, bool), Error> {
    driver::check(&front.plan).map_err(Refusal::from)?;
    let (plan, kernels) = deduplicate(front.plan, &front.author);
    setup.records.note_misses(&kernels, &front.knobs, machine);
    let lowered = pipeline::each_scheduled(
        &kernels,
        machine,
        &setup.records,
        |Distinct { kernel, .. }, schedule| {
            let mut target = pipeline::lower(kernel, &schedule, machine)?;
            let here = stand_in::emit(kernel, &schedule, machine, &mut target)?;
            Ok((Emitted::native(kernel, here), target.phases))
        },
    );
    let (emitted, targets): (Vec<_>, Vec<_>) = lowered?.into_iter().unzip();
    let phased = phases::load(&kernels, emitted)?;
    let plan = fold_constants(phases::expand(plan, &phased), &|_| ())?;
    let functions = targets.into_iter().flatten().map(|phase| phase.function);
    let functions = phased.iter().flat_map(Phased::routines).zip_eq(functions);
    let watches_precision = kernels.iter().any(|distinct| distinct.kernel.watches_precision());
    Ok((Version::new(plan, functions).map_err(Refusal::from)?, watches_precision))
}
