//! One stage's loops, and the steps that split, fuse and reorder them.

use super::{Checked, Place, Storage, ensure};
use crate::affine::is_intricate;
use crate::{Shares, Side};
use itertools::{Itertools, izip};
use tensor_ir::{BufferId, Index, MatrixInstruction, Stage, Var};

/// The most splits and fusions of one stage.
const MOST_RESHAPES: usize = 64;

pub const TANGLED: &str = "the loops' bounds grow too intricate; split, fuse or nest them less";

/// A loop that exists or once did. The stage's axes come first, then those of its reduction.
type LoopId = usize;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Serial,
    Peeled,
    Parallel,
    Unrolled,
    Vector,
    /// Each iteration is a thread of a GPU's block.
    Threads,
    /// One of the three loops of a GPU's matrix instruction.
    Matrix,
}

impl Mode {
    /// Whether the loop's counter is a constant in the generated code.
    pub fn is_expanded(self) -> bool {
        matches!(self, Self::Unrolled | Self::Vector)
    }

    /// Whether the loop's counter follows from the number of a GPU's thread.
    pub fn is_across_threads(self) -> bool {
        matches!(self, Self::Threads | Self::Matrix)
    }
}

#[derive(Clone)]
pub struct Loop {
    pub name: String,
    pub mode: Mode,
    /// The position of the step that chose a mode other than serial.
    pub marked_by: usize,
    pub reduces: bool,
    /// Whether its iterations must run in order.
    pub(super) ordered: bool,
    /// Its extent, if that depends on no other loop.
    extent: Option<Index>,
    /// The loops on which its extent may depend, which therefore must enclose it.
    pub(super) within: Vec<LoopId>,
}

/// The length of a split's inner loop.
#[derive(Clone, Copy)]
pub enum Factor {
    Fixed(i64),
    Shares(Shares),
    /// Whatever gives at most this many shares.
    Tasks(i64),
}

impl Factor {
    pub fn of(self, extent: &Index) -> Index {
        match self {
            Self::Fixed(factor) => factor.into(),
            Self::Shares(shares) => shares.length(extent),
            Self::Tasks(tasks) => extent.div_ceil(tasks).greater(1),
        }
    }

    /// How many shares there are a multiple of, and their least and greatest length.
    pub fn numbers(self) -> [i64; 3] {
        match self {
            Self::Fixed(factor) => [1, factor, factor],
            Self::Shares(Shares { among, least, most }) => [among, least, most],
            Self::Tasks(tasks) => [tasks, 1, i32::MAX.into()],
        }
    }
}

/// How some loops were made from others.
#[derive(Clone, Copy)]
pub enum Reshape {
    Split { whole: LoopId, factor: Factor, outer: LoopId, inner: LoopId },
    Fuse { outer: LoopId, inner: LoopId, whole: LoopId },
}

/// One stage and what the schedule says of it.
pub struct Arranged {
    pub name: String,
    pub stage: Stage,
    pub loops: Vec<Loop>,
    pub reshapes: Vec<Reshape>,
    /// The loops that exist, outermost first.
    pub order: Vec<LoopId>,
    /// The buffers that the stage reads.
    loaded: Vec<BufferId>,
    /// The position of the step that inlines it.
    pub(super) inlined_by: Option<usize>,
    /// The position of its last step.
    pub last_step: Option<usize>,
    pub place: Option<Place>,
    pub storage: Storage,
    /// The depth of the loop that is spread, and the tasks that there should be.
    pub spread: Option<(usize, i64)>,
    /// The depth of the loop in which reductions stop at their reach.
    pub shortened: Option<usize>,
    pub packs: Vec<(Side, Option<Place>)>,
    /// The depth of the loop to fetch ahead in, and the rate.
    pub prefetch: Option<(usize, i64)>,
    /// On a GPU a short last tile is rounded up, so no loop's extent depends on another loop.
    pub is_on_gpu: bool,
    /// The loops over the rows, the columns and the terms of a matrix instruction.
    pub matrix: Option<[LoopId; 3]>,
    /// The depth of each loop that is double buffered, and the position of that step.
    pub double_buffers: Vec<(usize, usize)>,
}

impl Arranged {
    /// `is_whole` says of the name of an axis whether all of it is always computed.
    pub(super) fn new(name: String, stage: &Stage, is_whole: &dyn Fn(&str) -> bool) -> Self {
        let axes = stage.axes.iter().map(|axis| (axis, false));
        let axes = axes.chain(stage.reduced_axes().iter().map(|axis| (axis, true)));
        let ordered = stage.is_ordered();
        let loops = axes.map(|(axis, reduces)| {
            let ordered = ordered && !reduces && !stage.is_independent(axis);
            let extent = (reduces || is_whole(axis.name())).then(|| axis.extent().clone());
            let (name, within) = (axis.name().into(), Vec::new());
            Loop { name, mode: Mode::Serial, marked_by: 0, reduces, ordered, extent, within }
        });
        let loops = loops.collect_vec();
        Self {
            name,
            stage: stage.clone(),
            order: (0..loops.len()).collect(),
            loops,
            reshapes: Vec::new(),
            loaded: loaded(stage),
            inlined_by: None,
            last_step: None,
            place: None,
            storage: Storage::Local,
            spread: None,
            shortened: None,
            packs: Vec::new(),
            prefetch: None,
            is_on_gpu: false,
            matrix: None,
            double_buffers: Vec::new(),
        }
    }

    pub(super) fn set_stage(&mut self, stage: Stage) {
        (self.loaded, self.stage) = (loaded(&stage), stage);
    }

    pub fn nest(&self) -> impl DoubleEndedIterator<Item = &Loop> + ExactSizeIterator + Clone {
        self.order.iter().map(|&id| &self.loops[id])
    }

    pub(super) fn depth(&self, name: &str) -> Checked<usize> {
        let known = || self.nest().map(|l| &l.name).join(", ");
        let missing = || format!("{} has no loop {name}; its loops are: {}", self.name, known());
        self.nest().position(|l| l.name == name).ok_or_else(missing)
    }

    /// The depth of a loop that no step has yet said how to run.
    pub(super) fn plain(&self, name: &str) -> Checked<usize> {
        let depth = self.depth(name)?;
        let plain = self.loops[self.order[depth]].mode == Mode::Serial;
        ensure(plain, || format!("{name} is already unrolled, vectorised, parallel or peeled"))?;
        Ok(depth)
    }

    /// Puts the `new` loops in the place of those at `depths`.
    fn replace(&mut self, depths: std::ops::Range<usize>, new: Vec<Loop>) -> Checked {
        ensure(self.reshapes.len() <= MOST_RESHAPES, || {
            format!("a stage may have at most {MOST_RESHAPES} splits and fusions")
        })?;
        let is_tangled = new.iter().filter_map(|l| l.extent.as_ref()).any(is_intricate);
        ensure(!is_tangled, || TANGLED.into())?;
        let ids = self.loops.len()..self.loops.len() + new.len();
        self.loops.extend(new);
        let old = self.order.splice(depths, ids.clone()).collect_vec();
        for other in self.loops.iter_mut().filter(|l| l.within.iter().any(|id| old.contains(id))) {
            other.within.retain(|id| !old.contains(id));
            other.within.extend(ids.clone());
        }
        let twice = self.nest().map(|l| &l.name).duplicates().next();
        twice.map_or(Ok(()), |name| Err(format!("there is already a loop called {name}")))
    }

    pub(super) fn split(
        &mut self,
        name: &str,
        factor: Factor,
        outer: &str,
        inner: &str,
    ) -> Checked {
        ensure(factor.numbers().iter().all(|number| (1..1 << 31).contains(number)), || {
            "the factor must be from 1 to 2^31 - 1".into()
        })?;
        let (depth, next) = (self.plain(name)?, self.loops.len());
        let whole = self.order[depth];
        let extent = self.loops[whole].extent.as_ref();
        let length =
            extent.or(self.is_on_gpu.then_some(&Index::default())).map(|extent| factor.of(extent));
        let even = self.is_on_gpu
            || extent.zip(length.as_ref()).is_some_and(|(extent, length)| extent % length == 0);
        let extent = extent.zip(length.as_ref()).map(|(extent, length)| extent.div_ceil(length));
        let outer = Loop { name: outer.into(), extent, ..self.loops[whole].clone() };
        let within = outer.within.iter().copied().chain((!even).then_some(next)).collect();
        let inner =
            Loop { name: inner.into(), extent: length.filter(|_| even), within, ..outer.clone() };
        self.reshapes.push(Reshape::Split { whole, factor, outer: next, inner: next + 1 });
        self.replace(depth..depth + 1, vec![outer, inner])
    }

    pub(super) fn tile(
        &mut self,
        names: &[String],
        factors: &[i64],
        outer: &[String],
        inner: &[String],
    ) -> Checked {
        let matches = [factors.len(), outer.len(), inner.len()] == [names.len(); 3];
        ensure(matches, || "each loop needs a factor and two new names".into())?;
        for (name, &factor, outer, inner) in izip!(names, factors, outer, inner) {
            self.split(name, Factor::Fixed(factor), outer, inner)?;
        }
        self.reorder(&[outer, inner].concat())
    }

    pub(super) fn fuse(&mut self, outer: &str, inner: &str, fused: &str) -> Checked {
        let depth = self.plain(outer)?;
        ensure(self.plain(inner)? == depth + 1, || format!("{inner} is not just inside {outer}"))?;
        let (outer, inner) = (self.order[depth], self.order[depth + 1]);
        let (a, b) = (&self.loops[outer], &self.loops[inner]);
        ensure(a.reduces == b.reduces, || "only one of the two is a reduction's loop".into())?;
        let rectangular = !b.within.contains(&outer);
        ensure(rectangular, || format!("the extent of {} depends on {}", b.name, a.name))?;
        let within = [&a.within[..], &b.within].concat();
        let extent = a.extent.as_ref().zip(b.extent.as_ref()).map(|(a, b)| a * b);
        let ordered = a.ordered || b.ordered;
        let fused = Loop { name: fused.into(), ordered, extent, within, ..a.clone() };
        self.reshapes.push(Reshape::Fuse { outer, inner, whole: self.loops.len() });
        self.replace(depth..depth + 2, vec![fused])
    }

    pub(super) fn reorder(&mut self, names: &[String]) -> Checked {
        ensure(names.iter().all_unique(), || "a loop is named twice".into())?;
        let depths: Vec<_> = names.iter().map(|name| self.depth(name)).try_collect()?;
        let before = self.order.clone();
        for (&to, &from) in depths.iter().sorted().zip(&depths) {
            self.order[to] = before[from];
        }
        let ordered = |order: &[LoopId]| {
            order.iter().copied().filter(|&id| self.loops[id].ordered).collect_vec()
        };
        let kept = ordered(&before) == ordered(&self.order)
            && self.nest().skip_while(|l| !l.reduces).all(|l| !l.ordered);
        ensure(kept, || {
            "this would change the order of a scan's or a scatter's assignments".into()
        })?;
        self.check_nesting()
    }

    fn check_nesting(&self) -> Checked {
        for (depth, inner) in self.nest().enumerate() {
            if let Some(outer) = inner.within.iter().find(|id| !self.order[..depth].contains(id)) {
                let (inner, outer) = (&inner.name, &self.loops[*outer].name);
                return Err(format!(
                    "{inner} must stay inside {outer}, on which its extent depends"
                ));
            }
        }
        Ok(())
    }

    pub(super) fn is_packed(&self, side: Side) -> bool {
        self.packs.iter().any(|(packed, _)| *packed == side)
    }

    /// How many threads of a GPU the loops take, if that is known before the stage has its region.
    pub(super) fn threads(&self) -> Option<i64> {
        let subgroup = if self.matrix.is_some() { MatrixInstruction::THREADS } else { 1 };
        let mut loops = self.nest().filter(|l| l.mode == Mode::Threads);
        loops.try_fold(subgroup, |count, l| count.checked_mul(l.extent.as_ref()?.as_constant()?))
    }

    /// Whether one of the stage's axes is never computed in parts.
    pub fn is_whole(&self, axis: &Var) -> bool {
        self.stage.axes.iter().zip(&self.loops).any(|(own, l)| own == axis && l.extent.is_some())
    }

    pub fn is_inlined(&self) -> bool {
        self.inlined_by.is_some()
    }

    pub fn reads(&self, buffer: BufferId) -> bool {
        !self.is_inlined() && self.loaded.contains(&buffer)
    }
}

fn loaded(stage: &Stage) -> Vec<BufferId> {
    stage.loads().map(|(id, _)| id).sorted().dedup().collect()
}
