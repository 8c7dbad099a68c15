//! Builds the loop nests that an arrangement describes. In a nest every buffer is flat and every
//! expression is legal for the machine, but nothing is yet unrolled or vectorised.

mod accumulate;
mod assignment;
mod domain;
mod gpu;
mod limits;
mod outline;
mod pack;
mod partition;
mod prefetch;
mod reach;
mod region;
mod seams;
mod statement;
mod storage;
mod tree;

pub use gpu::VECTOR;
pub use outline::{loop_nest, trace};
pub use tree::{Cuts, Nest, Piece, Store};

pub use storage::pitch;

use crate::arrange::{Arrangement, Mode, Place, TANGLED, arrange};
use crate::{Error, Step};
use assignment::Assignment;
use domain::{Domain, Loop, Span};
use itertools::Itertools;
use reach::Shortened;
use region::{Iteration, Region};
use rustc_hash::FxHashMap;
use storage::Slide;
use tensor_ir::{Buffer, BufferId, DType, Index, Kernel, Machine, Role, Substitution, Var};

/// The most loops around any statement. Later passes recurse through them.
const MOST_NESTED: usize = 96;

/// The most iterations of an unrolled or vectorised loop.
const MOST_EXPANDED: i64 = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// Shared by the threads, and passed to each function that uses it.
    Global,
    /// In the shared memory of a GPU's block.
    Block,
    /// In a thread's scratch memory.
    Thread,
    /// Only ever addressed by constants.
    Registers,
}

/// A buffer, and where it lives.
pub struct Slot {
    /// Its shape is what is stored, which may be a small window on what the kernel describes.
    pub buffer: Buffer,
    pub scope: Scope,
    /// The index of the first element that is stored.
    origin: Vec<Index>,
    /// A dimension whose indices wrap around.
    ring: Option<usize>,
    slides: Vec<Slide>,
    /// The counter of a loop whose iterations take turns with two copies of the buffer.
    alternates: Option<Var>,
}

impl Slot {
    fn whole(buffer: Buffer, scope: Scope) -> Self {
        Self {
            origin: vec![0.into(); buffer.shape.len()],
            buffer,
            scope,
            ring: None,
            slides: Vec::new(),
            alternates: None,
        }
    }

    pub fn elements(&self) -> Index {
        self.buffer.elements() * if self.alternates.is_some() { 2 } else { 1 }
    }
}

/// The nest of a stage that is not inside another.
pub struct Root {
    pub name: String,
    pub parallel: Vec<Var>,
    /// On a GPU: the thread's number, and how many there are in a block.
    pub threads: Option<(Var, i64)>,
    pub body: Vec<Nest>,
    pub writes: BufferId,
}

pub struct Program {
    pub buffers: Vec<Slot>,
    pub roots: Vec<Root>,
    /// By the position of each stage that is not inlined.
    domains: FxHashMap<usize, Domain>,
}

/// Nests that go in one loop, each with the position of the stage that it must not come after.
type Inserts = Vec<(usize, Vec<Nest>)>;

/// What lies around a stage's own loops.
#[derive(Clone, Copy)]
struct Surroundings {
    loops: usize,
    /// How many times their code is repeated.
    copies: i64,
}

struct Builder<'a> {
    kernel: &'a Kernel,
    arrangement: &'a Arrangement<'a>,
    machine: &'a Machine,
    program: Program,
    /// Copies that inner stages have asked to be made in outer loops.
    packs: FxHashMap<Place, Inserts>,
    /// For each of the kernel's buffers, the regions that are known.
    regions: Vec<Vec<(Iteration, Region)>>,
    /// About how much code unrolling will make.
    operations: i64,
    /// Where the root that is being built shortens its reductions.
    shortened: Option<Shortened>,
    /// On a GPU: that root's block.
    block: Option<gpu::Block>,
}

pub fn build(arrangement: &Arrangement, machine: &Machine) -> Result<Program, Error> {
    let kernel = &*arrangement.kernel;
    let slot = |buffer: &Buffer| Slot::whole(buffer.clone(), Scope::Global);
    let (roots, domains, packs, operations, shortened, block) = Default::default();
    let program = Program { buffers: kernel.buffers.iter().map(slot).collect(), roots, domains };
    let regions = vec![Vec::new(); kernel.buffers.len()];
    let mut builder = Builder {
        kernel,
        arrangement,
        machine,
        program,
        packs,
        regions,
        operations,
        shortened,
        block,
    };
    for (position, _) in arrangement.live().filter(|(_, stage)| stage.place.is_none()) {
        builder.root(position)?;
    }
    Ok(builder.program)
}

/// Whether `steps` pass all the checks that lowering makes.
pub fn is_legal(kernel: &Kernel, steps: &[Step], machine: &Machine) -> bool {
    arrange(kernel, steps, machine).and_then(|arrangement| build(&arrangement, machine)).is_ok()
}

fn parallel_vars(loops: &[Loop]) -> Vec<Var> {
    let parallel = loops.iter().filter(|l| l.mode == Mode::Parallel).map(|l| &l.var);
    parallel.chain(loops.iter().flat_map(|l| &l.repeat)).cloned().collect()
}

impl Builder<'_> {
    fn root(&mut self, position: usize) -> Result<(), Error> {
        let arranged = &self.arrangement.stages[position];
        self.block = self.machine.gpu.map(gpu::Block::new);
        self.shortened = self.shortening(position);
        let body = self.stage(position, &[], Surroundings { loops: 0, copies: 1 })?;
        let parallel = parallel_vars(&self.program.domains[&position].loops);
        let (name, writes) = (arranged.name.clone(), arranged.stage.buffer);
        let threads = self.block.as_ref().map(gpu::Block::threads);
        self.program.roots.push(Root { name, parallel, threads, body, writes });
        Ok(())
    }

    /// The loops of a stage that computes these `spans` of its buffer, or with none all of it.
    fn domain(&self, position: usize, spans: &[Span]) -> Option<Domain> {
        let arranged = &self.arrangement.stages[position];
        let dims = self.kernel.buffer(arranged.stage.buffer).shape.iter().zip(spans).enumerate();
        let parts =
            dims.filter_map(|(dim, (size, span))| Some((arranged.axis_along(dim, size)?, span)));
        let parts = parts.collect_vec();
        let span = |axis: &Var| match parts.iter().find(|(own, _)| *own == axis) {
            Some(&(_, span)) => span.clone(),
            None if arranged.stage.axes.contains(axis) => Span::whole(axis.extent()),
            None => self.taken(position).unwrap_or_else(|| Span::whole(axis.extent())),
        };
        let loops = if arranged.is_on_gpu { Domain::rounded } else { Domain::new };
        loops(arranged, arranged.stage.all_axes().map(span).collect())
    }

    /// The nest of a stage over `spans` of its buffer, with all that is computed inside it.
    fn stage(
        &mut self,
        position: usize,
        spans: &[Span],
        around: Surroundings,
    ) -> Result<Vec<Nest>, Error> {
        let arranged = &self.arrangement.stages[position];
        let domain =
            self.domain(position, spans).filter(|it| around.loops + it.loops.len() <= MOST_NESTED);
        let mut domain = domain.ok_or_else(|| self.refusal(arranged, None, TANGLED.into()))?;
        let axes = arranged.stage.all_axes().cloned().zip(domain.axes.iter().cloned());
        let mut assignment = match arranged.is_on_gpu {
            true => domain.rounded_assignment(arranged),
            false => Assignment::new(&arranged.stage, Substitution::of(axes)),
        };
        self.count_code(arranged, &assignment, &domain.loops, around.copies)?;
        if let Some(last) = domain.loops.last_mut().filter(|l| l.mode == Mode::Vector)
            && !assignment.fits_lanes(last)
        {
            let uses_registers = assignment.accesses().any(|(id, _)| self.is_held(id));
            last.mode = if uses_registers { Mode::Unrolled } else { Mode::Serial };
        }
        let loops = domain.loops.clone();
        self.program.domains.insert(position, domain);

        let producers = self.producers(position, &loops, around)?;
        self.check_registers(&arranged.name, &assignment)?;
        if arranged.is_on_gpu {
            return self.on_gpu(position, assignment, producers);
        }
        let prefetches = self.pack_and_prefetch(position, &mut assignment);
        let prefetches = prefetches.map_err(|reason| self.refusal(arranged, None, reason))?;
        let with_copies =
            |(depth, nests)| self.with_copies(Place { stage: position, depth }, nests);
        let mut inserts: Vec<_> = producers.into_iter().enumerate().map(with_copies).collect();
        if let Some((depth, fetches)) = prefetches {
            inserts[depth].extend(fetches);
        }
        if let Some(shortened) = self.shortened.clone().filter(|it| it.place.stage == position) {
            inserts[shortened.place.depth].splice(0..0, self.find_taken(shortened));
        }
        let levels: Vec<_> = loops.into_iter().zip(inserts).collect();
        Ok(self.statement(&assignment, &levels))
    }

    /// The nests of the `producers` at a place, and of the copies that are packed there. A copy is
    /// made after the stages that it may read, and before the stage that reads it.
    fn with_copies(&mut self, place: Place, producers: Inserts) -> Vec<Nest> {
        let mut inserts = self.packs.remove(&place).unwrap_or_default();
        inserts.extend(producers);
        inserts.sort_by_key(|(before, _)| *before);
        inserts.into_iter().flat_map(|(_, nests)| nests).collect()
    }

    /// For each loop of a stage, the stages that are computed in it, and their nests.
    fn producers(
        &mut self,
        host: usize,
        loops: &[Loop],
        around: Surroundings,
    ) -> Result<Vec<Inserts>, Error> {
        let placed = self.arrangement.stages.iter().enumerate().filter_map(|(n, it)| {
            Some((n, it.stage.buffer, it.place.filter(|place| place.stage == host)?))
        });
        let (mut spans, mut inserts) = (FxHashMap::default(), vec![Vec::new(); loops.len()]);
        for (position, id, place) in placed.clone().unique_by(|(_, id, _)| *id) {
            let computed = self.allocate(id, place)?;
            inserts[place.depth].push((position, self.cleared(id, &computed)));
            spans.insert(id, computed);
        }
        for (position, id, Place { depth, .. }) in placed {
            let copies = loops[..=depth].iter().map(|l| self.copies(l));
            let copies = copies.fold(around.copies, i64::saturating_mul);
            let around = Surroundings { loops: around.loops + depth + 1, copies };
            inserts[depth].push((position, self.stage(position, &spans[&id], around)?));
        }
        Ok(inserts)
    }

    fn add_buffer(
        &mut self,
        name: &str,
        dtype: DType,
        shape: Vec<Index>,
        scope: Scope,
    ) -> BufferId {
        let buffer = Buffer::new(name, dtype, shape, Role::Internal);
        self.program.buffers.push(Slot::whole(buffer, scope));
        BufferId(self.program.buffers.len() - 1)
    }

    fn dtype(&self, id: BufferId) -> DType {
        self.program.buffers[id.0].buffer.dtype
    }

    fn address(&self, id: BufferId, index: &[Index]) -> Index {
        let Slot { buffer, origin, ring, alternates, .. } = &self.program.buffers[id.0];
        let mut index = index.iter().zip(origin).map(|(i, origin)| i - origin).collect_vec();
        if let Some(dim) = *ring {
            index[dim] = &index[dim] % &buffer.shape[dim];
        }
        let copy = alternates.as_ref().map(|counter| Index::from(counter) % 2 * buffer.elements());
        buffer.address(&index) + copy.unwrap_or_default()
    }
}
