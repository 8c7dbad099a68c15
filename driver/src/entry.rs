//! The two functions that a C program calls, and the procedure of each plan. They check all that the
//! caller hands over.

use crate::abi::{
    INIT, MESSAGE_BYTES, MOST_THREADS, POINTER, RUN, Status, context, tensor, type_code,
};
use crate::launch::PAGE;
use crate::memory::{ALIGNMENT, Destination, HOLDS, View, require_alignment, state};
use crate::report::{BYTE, NUMBERS, Reporter, shown};
use crate::sizes::Sizes;
use crate::walk::{Placed, Run, Walk};
use crate::weights::{FINGERPRINT, fingerprint};
use crate::writer::{EMBEDDED_WEIGHTS, Writer, equal, up_to, words};
use crate::{Interface, Version};
use itertools::{Itertools, izip};
use runtime::Shaped;
use tensor_ir::Index;
use tensor_ir::loops::{Action, Signature, Symbol, Unit};
use tensor_ir::plan::TensorInfo;

/// From the context, the inputs, the outputs and whether only to find out what memory is needed.
static PLAN: Signature = words(4);

/// The addresses of the elements of an array of `tw_tensor`.
fn tensors(first: &Index) -> impl Iterator<Item = Index> {
    (0..).map(move |position| first + position * tensor::SIZE)
}

pub fn plan(w: &mut Writer, name: &str, interface: &Interface, version: &Version) -> Symbol {
    w.procedure(name, &PLAN, false, |w, parameters| {
        let [context, inputs, outputs, only_measures] = parameters else { unreachable!() };
        let (run, program) = (&start(w, context, version), &version.program);
        let infos = program.inputs().iter().map(|&id| program.info(id));
        let inputs = izip!(&interface.inputs, infos, tensors(inputs))
            .map(|(name, info, tensor)| Input { name: shown(name), info, tensor })
            .collect_vec();
        let outputs = interface.outputs.iter().zip(tensors(outputs));
        let outputs =
            outputs.map(|(name, tensor)| Destination::Caller { name, tensor }).collect_vec();
        // The inputs' data is looked at last, so that shapes are enough to ask about memory.
        let gate = |w: &mut Writer, placed: &[Placed]| {
            w.unless(equal(only_measures, 0), |w| w.leave(Status::Ok));
            inputs.iter().zip(placed).for_each(|(it, at)| it.check_data(w, &run.reporter, at));
        };
        let views = inputs.iter().map(|input| input.view(w, &run.reporter)).collect();
        let sizes = Sizes::new(run.reporter.clone());
        Walk::new(run, program, sizes).write(w, views, &outputs, Some(&gate));
        Status::Ok.into()
    })
}

/// Fills the state of a run.
fn start<'a>(w: &mut Writer, context: &Index, version: &'a Version) -> Run<'a> {
    let arguments = version.functions.values().map(|it| it.parameters + it.sizes.len()).max();
    let state = w.variables(state::ARGUMENTS as usize / 8 + arguments.unwrap_or(0));
    let fields = [context::WORKSPACE, context::PARALLEL_FOR, context::WEIGHTS];
    let [workspace, parallel_for, weights] = fields.map(|field| w.load_pointer(context + field));
    w.store(&state + state::CONTEXT, context);
    w.store(&state + state::BASE, workspace.div_ceil(ALIGNMENT) * ALIGNMENT);
    w.branch(equal(&parallel_for, 0), |w, is_serial| {
        let threads = if is_serial { 1.into() } else { w.load(context + context::THREADS) };
        w.store(&state + state::THREADS, threads);
    });
    Run { version, reporter: Reporter { context: context.clone() }, state, weights }
}

/// One of the caller's inputs.
struct Input<'a> {
    name: String,
    info: &'a TensorInfo,
    tensor: Index,
}

impl Input<'_> {
    /// Checks the type and the rank.
    fn view(&self, w: &mut Writer, reporter: &Reporter) -> View {
        let (TensorInfo { dtype, shape, .. }, name) = (self.info, &self.name);
        let expected = shown(Shaped::new(*dtype, shape));
        let fields =
            [("type", tensor::TYPE, type_code(*dtype)), ("rank", tensor::RANK, shape.len() as i64)];
        for (what, field, wanted) in fields {
            let (given, number) = (w.load(&self.tensor + field), NUMBERS[0]);
            let text = format!(
                "input \"{name}\" must be {expected}, but its {what} is {number}, not {wanted}"
            );
            reporter.require(w, equal(&given, wanted), Status::WrongInput, (&text, &[&given]));
        }
        let address = w.load_pointer(&self.tensor + tensor::DATA);
        let sizes = (0..shape.len() as i64).map(|it| w.load(&self.tensor + tensor::SHAPE + 8 * it));
        View { address, shape: sizes.collect() }
    }

    fn check_data(&self, w: &mut Writer, reporter: &Reporter, Placed { view, bytes }: &Placed) {
        let (what, [needed, given, _]) = (format!("input \"{}\"", self.name), NUMBERS);
        let is_enough = w.call(&HOLDS, &[&self.tensor, bytes]);
        w.when(equal(&is_enough, 0), |w| {
            require_pointer(w, reporter, &view.address, &format!("the data of {what}"));
            let capacity = w.load(&self.tensor + tensor::CAPACITY);
            let text = format!("{what} takes {needed} bytes, but its capacity is {given}");
            reporter.fail(w, Status::WrongInput, (&text, &[bytes, &capacity]));
        });
        require_alignment(w, reporter, &what, &view.address, self.info.dtype);
    }
}

fn require_pointer(w: &mut Writer, reporter: &Reporter, pointer: &Index, what: &str) {
    let text = format!("{what} is a null pointer");
    w.when(equal(pointer, 0), |w| reporter.fail(w, Status::BadArgument, (&text, &[])));
}

/// What marks a context as this model's.
fn identity(interface: &Interface, weights: i64) -> i64 {
    fingerprint((&interface.name, &interface.processor, weights))
}

fn reporter(w: &mut Writer, context: &Index) -> Reporter {
    w.when(equal(context, 0), |w| w.leave(Status::BadArgument));
    Reporter { context: context.clone() }
}

/// Of the weights' `bytes`, the first `usual` serve every run that does not fall back.
pub fn init(w: &mut Writer, interface: &Interface, [usual, bytes]: [usize; 2], fingerprint: i64) {
    w.procedure("init", &INIT, true, |w, parameters| {
        let [context, file, length] = parameters else { unreachable!() };
        let reporter = reporter(w, context);
        w.repeat(context::MESSAGE / 8, |w, word| w.store(context + word * 8, 0));
        w.store(context + context::THREADS, 1);
        reporter.clear(w);
        let lacks = w.invoke(Action::Call(Symbol::Probe, &Unit::PROBE), &[]);
        let text = format!("the model needs {}, which this processor lacks", interface.processor);
        reporter.require(w, equal(&lacks, 0), Status::UnsupportedProcessor, (&text, &[]));
        let weights = if interface.embeds_weights {
            w.address(EMBEDDED_WEIGHTS)
        } else {
            check_weights(w, &reporter, (file, length), bytes as i64, fingerprint);
            file.clone()
        };
        bring_in(w, context, &weights, usual as i64);
        w.store_as(POINTER, context + context::WEIGHTS, weights);
        w.store(context + context::MODEL, identity(interface, fingerprint));
        Status::Ok.into()
    });
}

/// Reads a byte of each page. Kernels prefetch their weights, and a prefetch does not map a page
/// that is absent, but searches the page tables in vain each time.
fn bring_in(w: &mut Writer, context: &Index, weights: &Index, bytes: i64) {
    // Compilers drop a load that leads nowhere, so the sum goes behind the end of the empty message.
    let sum = context + context::MESSAGE + (MESSAGE_BYTES as i64 - 8);
    w.store(&sum, 0);
    w.repeat((bytes + PAGE - 1) / PAGE, |w, page| {
        let more = w.load(&sum) + w.load_as(BYTE, weights + page * PAGE);
        w.store(&sum, more);
    });
}

/// Looks only at the start of the file, so that a mapped one's fallback weights stay on disk.
fn check_weights(
    w: &mut Writer,
    reporter: &Reporter,
    (file, length): (&Index, &Index),
    bytes: i64,
    fingerprint: i64,
) {
    require_pointer(w, reporter, file, "`weights`");
    let text = format!("the weights are not aligned to {ALIGNMENT} bytes");
    reporter.require(w, [-(file % ALIGNMENT)], Status::BadArgument, (&text, &[]));
    let text = format!("the weights file must have {bytes} bytes, but has {}", NUMBERS[0]);
    reporter.require(w, equal(length, bytes), Status::WrongWeights, (&text, &[length]));
    let found = w.load(file + FINGERPRINT as i64);
    let text = "the weights file is not the one that was written with this code";
    reporter.require(w, equal(&found, fingerprint), Status::WrongWeights, (text, &[]));
}

pub fn run(
    w: &mut Writer,
    interface: &Interface,
    fingerprint: i64,
    first: Symbol,
    fallback: Option<Symbol>,
) {
    w.procedure("run", &RUN, true, |w, parameters| {
        let [context, inputs, outputs] = parameters else { unreachable!() };
        let reporter = reporter(w, context);
        check_context(w, &reporter, interface, fingerprint);
        let arrays =
            [(inputs, &interface.inputs, "`inputs`"), (outputs, &interface.outputs, "`outputs`")];
        for (array, _, what) in arrays.into_iter().filter(|(_, names, _)| !names.is_empty()) {
            require_pointer(w, &reporter, array, what);
        }
        w.store(context + context::BYTES, 0);
        w.repeat(interface.outputs.len() as i64, |w, position| {
            w.store(outputs + position * tensor::SIZE + tensor::BYTES, 0);
        });
        let attempt = |w: &mut Writer, plan, only_measures: bool| {
            reporter.clear(w);
            let only_measures = i64::from(only_measures).into();
            w.invoke(Action::Call(plan, &PLAN), &[context, inputs, outputs, &only_measures])
        };
        // The memory that is asked for serves both plans, so that no value can make it too little.
        if let Some(fallback) = fallback {
            attempt(w, fallback, true);
        }
        for plan in [first].into_iter().chain(fallback) {
            let status = attempt(w, plan, false);
            w.unless(equal(&status, Status::Imprecise), |w| w.leave(&status));
        }
        // The last plan has no fast algorithm, so it has met a real index of that value.
        Status::OutOfRange.into()
    });
}

fn check_context(w: &mut Writer, reporter: &Reporter, interface: &Interface, fingerprint: i64) {
    let [model, threads] =
        [context::MODEL, context::THREADS].map(|it| w.load(&reporter.context + it));
    let text = format!("the context has not been filled by {}_init", interface.name);
    let is_ready = equal(&model, identity(interface, fingerprint));
    reporter.require(w, is_ready, Status::BadArgument, (&text, &[]));
    let text = format!("`threads` is {}, but must be from 1 to {MOST_THREADS}", NUMBERS[0]);
    let is_allowed = up_to(&(&threads - 1), MOST_THREADS - 1);
    reporter.require(w, is_allowed, Status::BadArgument, (&text, &[&threads]));
}
