//! Applies a schedule's steps to a kernel's stages, and refuses those that could change the result.
//! Nothing here depends on sizes, so a schedule that passes is right for all of them.

use crate::{Action, Error, Shares, Side, Site, Step};
use itertools::Itertools;
use tensor_ir::{BufferId, Index, Kernel, Role, Stage, Var};

/// A loop that exists or once did. The stage's axes come first, then those of its reduction.
pub type LoopId = usize;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Serial,
    Peeled,
    Parallel,
    Unrolled,
    Vector,
}

#[derive(Clone)]
pub struct Loop {
    pub name: String,
    pub mode: Mode,
    pub reduces: bool,
    /// Whether its iterations must run in order.
    ordered: bool,
    /// Its extent, if that depends on no other loop.
    extent: Option<Index>,
    /// The loops on which its extent may depend, which therefore must enclose it.
    within: Vec<LoopId>,
}

/// The length of a split's inner loop.
#[derive(Clone, Copy)]
pub enum Factor {
    Fixed(i64),
    Shares(Shares),
}

impl Factor {
    pub fn of(self, extent: &Index) -> Index {
        match self {
            Self::Fixed(factor) => factor.into(),
            Self::Shares(shares) => shares.length(extent),
        }
    }

    pub fn numbers(self) -> [i64; 3] {
        match self {
            Self::Fixed(factor) => [1, factor, factor],
            Self::Shares(Shares { among, least, most }) => [among, least, most],
        }
    }
}

#[derive(Clone, Copy)]
pub enum Reshape {
    Split { whole: LoopId, factor: Factor, outer: LoopId, inner: LoopId },
    Fuse { outer: LoopId, inner: LoopId, whole: LoopId },
}

/// The inside of the loop at `depth` in a stage's nest.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    pub stage: usize,
    pub depth: usize,
}

/// One stage and what the schedule says of it.
pub struct Arranged {
    pub name: String,
    pub stage: Stage,
    pub loops: Vec<Loop>,
    pub reshapes: Vec<Reshape>,
    /// The loops that exist, outermost first.
    pub order: Vec<LoopId>,
    pub inlined: bool,
    pub place: Option<Place>,
    pub packs: Vec<(Side, Option<Place>)>,
    /// The depth of the loop to fetch ahead in, and the rate.
    pub prefetch: Option<(usize, i64)>,
}

impl Mode {
    /// Whether the loop's counter is a constant in the generated code.
    pub fn is_expanded(self) -> bool {
        matches!(self, Self::Unrolled | Self::Vector)
    }
}

fn ensure(holds: bool, reason: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(reason()) }
}

impl Arranged {
    fn new(name: String, stage: &Stage, steps: &[Step]) -> Self {
        let actions = || steps.iter().filter(|step| step.stage == name).map(|s| &s.action);
        let moved = actions().any(|action| matches!(action, Action::ComputeAt(_)));
        let whole = |axis: &Var| actions().contains(&Action::Whole(axis.name().into()));
        let axes = stage.axes.iter().map(|axis| (axis, false));
        let axes = axes.chain(stage.reduced_axes().iter().map(|axis| (axis, true)));
        let ordered = stage.is_ordered();
        let loops = axes.map(|(axis, reduces)| {
            let ordered = ordered && !reduces && !stage.is_independent(axis);
            let extent = (reduces || !moved || whole(axis)).then(|| axis.extent().clone());
            Loop {
                name: axis.name().into(),
                mode: Mode::Serial,
                reduces,
                ordered,
                extent,
                within: Vec::new(),
            }
        });
        let loops = loops.collect_vec();
        Self {
            name,
            stage: stage.clone(),
            order: (0..loops.len()).collect(),
            loops,
            reshapes: Vec::new(),
            inlined: false,
            place: None,
            packs: Vec::new(),
            prefetch: None,
        }
    }

    pub fn nest(&self) -> impl DoubleEndedIterator<Item = &Loop> + ExactSizeIterator + Clone {
        self.order.iter().map(|&id| &self.loops[id])
    }

    fn depth(&self, name: &str) -> Result<usize, String> {
        let known = || self.nest().map(|l| &l.name).join(", ");
        let missing = || format!("{} has no loop {name}; its loops are: {}", self.name, known());
        self.nest().position(|l| l.name == name).ok_or_else(missing)
    }

    /// The depth of a loop that no step has yet said how to run.
    fn plain(&self, name: &str) -> Result<usize, String> {
        let depth = self.depth(name)?;
        let plain = self.loops[self.order[depth]].mode == Mode::Serial;
        ensure(plain, || format!("{name} is already unrolled, vectorised, parallel or peeled"))?;
        Ok(depth)
    }

    /// Puts the `new` loops in the place of those at `depths`.
    fn replace(&mut self, depths: std::ops::Range<usize>, new: Vec<Loop>) -> Result<(), String> {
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

    fn split(
        &mut self,
        name: &str,
        factor: Factor,
        outer: &str,
        inner: &str,
    ) -> Result<(), String> {
        ensure(factor.numbers().iter().all(|number| (1..1 << 31).contains(number)), || {
            "the factor must be from 1 to 2^31".into()
        })?;
        let (depth, next) = (self.plain(name)?, self.loops.len());
        let whole = self.order[depth];
        let extent = self.loops[whole].extent.as_ref();
        let length = extent.map(|extent| factor.of(extent));
        let even = extent.zip(length.as_ref()).is_some_and(|(extent, length)| extent % length == 0);
        let extent = extent.zip(length.as_ref()).map(|(extent, length)| extent.div_ceil(length));
        let outer = Loop { name: outer.into(), extent, ..self.loops[whole].clone() };
        let within = outer.within.iter().copied().chain((!even).then_some(next)).collect();
        let inner =
            Loop { name: inner.into(), extent: length.filter(|_| even), within, ..outer.clone() };
        self.reshapes.push(Reshape::Split { whole, factor, outer: next, inner: next + 1 });
        self.replace(depth..depth + 1, vec![outer, inner])
    }

    fn fuse(&mut self, outer: &str, inner: &str, fused: &str) -> Result<(), String> {
        let depth = self.plain(outer)?;
        ensure(self.plain(inner)? == depth + 1, || format!("{inner} is not just inside {outer}"))?;
        let (outer, inner) = (self.order[depth], self.order[depth + 1]);
        let (a, b) = (&self.loops[outer], &self.loops[inner]);
        ensure(a.reduces == b.reduces, || "only one of the two is a reduction's loop".into())?;
        let rectangular = !b.within.contains(&outer);
        ensure(rectangular, || format!("the extent of {} depends on {}", b.name, a.name))?;
        let within = [&a.within[..], &b.within].concat();
        let extent = a.extent.as_ref().zip(b.extent.as_ref()).map(|(a, b)| a * b);
        let fused = Loop {
            name: fused.into(),
            ordered: a.ordered || b.ordered,
            extent,
            within,
            ..a.clone()
        };
        self.reshapes.push(Reshape::Fuse { outer, inner, whole: self.loops.len() });
        self.replace(depth..depth + 2, vec![fused])
    }

    fn reorder(&mut self, names: &[String]) -> Result<(), String> {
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
        for (depth, inner) in self.nest().enumerate() {
            if let Some(outer) = inner.within.iter().find(|id| !self.order[..depth].contains(id)) {
                let outer = &self.loops[*outer].name;
                return Err(format!(
                    "{} must stay inside {outer}, on which its extent depends",
                    inner.name
                ));
            }
        }
        Ok(())
    }

    fn set_mode(&mut self, name: &str, mode: Mode) -> Result<(), String> {
        let id = self.order[self.plain(name)?];
        let chosen = &mut self.loops[id];
        let at_once = matches!(mode, Mode::Parallel | Mode::Vector);
        ensure(!(at_once && chosen.ordered), || {
            format!("iterations of {name} depend on one another")
        })?;
        let shared = mode == Mode::Parallel;
        ensure(!(shared && chosen.reduces), || format!("iterations of {name} add to one result"))?;
        ensure(!shared || chosen.within.is_empty(), || {
            format!("the extent of {name} depends on another loop")
        })?;
        chosen.mode = mode;
        Ok(())
    }

    fn check_modes(&self) -> Result<(), String> {
        if let Some(stray) = self.nest().rev().skip(1).find(|l| l.mode == Mode::Vector) {
            return Err(format!("{} is vectorised, so it must be the innermost loop", stray.name));
        }
        let mut inner =
            self.nest().skip_while(|l| self.place.is_none() && l.mode == Mode::Parallel);
        let stray = inner.find(|l| l.mode == Mode::Parallel);
        stray.map_or(Ok(()), |l| {
            Err(format!("{} is parallel, but lies inside a serial loop", l.name))
        })
    }

    /// Whether one of the stage's axes is never computed in parts.
    pub fn is_whole(&self, axis: &Var) -> bool {
        self.stage.axes.iter().zip(&self.loops).any(|(own, l)| own == axis && l.extent.is_some())
    }

    pub fn reads(&self, buffer: BufferId) -> bool {
        !self.inlined && self.stage.loads().any(|(read, _)| read == buffer)
    }
}

/// A kernel's stages, as a schedule arranges them.
pub struct Arrangement {
    pub stages: Vec<Arranged>,
}

impl Arrangement {
    fn find(&self, name: &str) -> Result<usize, String> {
        let live = || self.stages.iter().filter(|stage| !stage.inlined).map(|stage| &stage.name);
        let missing = || format!("there is no stage {name}; the stages are: {}", live().join(", "));
        self.stages
            .iter()
            .position(|stage| stage.name == name && !stage.inlined)
            .ok_or_else(missing)
    }

    fn place(&self, site: &Site) -> Result<Place, String> {
        let stage = self.find(&site.stage)?;
        let depth = self.stages[stage].depth(&site.name)?;
        let mut enclosing = self.stages[stage].nest().take(depth + 1);
        let expanded = enclosing.any(|l| l.mode.is_expanded());
        ensure(!expanded, || {
            format!("{} is, or lies inside, an unrolled or vector loop", site.name)
        })?;
        let next = self.stages[stage].nest().nth(depth + 1);
        let shared = next.is_some_and(|l| l.mode == Mode::Parallel);
        ensure(!shared, || format!("{} has a parallel loop inside it", site.name))?;
        Ok(Place { stage, depth })
    }

    /// Whether all of a stage's innermost work happens within `place`.
    pub fn is_inside(&self, stage: usize, place: Place) -> bool {
        stage == place.stage
            || self.stages[stage].place.is_some_and(|own| self.encloses(place, own))
    }

    fn encloses(&self, outer: Place, inner: Place) -> bool {
        if outer.stage == inner.stage {
            outer.depth <= inner.depth
        } else {
            self.is_inside(inner.stage, outer)
        }
    }

    fn inline(&mut self, kernel: &Kernel, position: usize) -> Result<(), String> {
        check_movable(kernel, position)?;
        let stage = self.stages[position].stage.clone();
        ensure(stage.value.reduction().is_none(), || "it holds a reduction".into())?;
        self.stages[position].inlined = true;
        for other in &mut self.stages[position + 1..] {
            other.stage.inline(&stage);
        }
        Ok(())
    }

    /// Applies a step that changes loops or expressions.
    fn shape(&mut self, kernel: &Kernel, position: usize, action: &Action) -> Result<(), String> {
        let stage = &mut self.stages[position];
        match action {
            Action::Split { name, factor, outer, inner } => {
                stage.split(name, Factor::Fixed(*factor), outer, inner)
            }
            Action::Divide { name, shares, outer, inner } => {
                stage.split(name, Factor::Shares(*shares), outer, inner)
            }
            Action::Fuse { outer, inner, fused } => stage.fuse(outer, inner, fused),
            Action::Reorder(names) => stage.reorder(names),
            Action::Unroll(name) => stage.set_mode(name, Mode::Unrolled),
            Action::Vectorize(name) => stage.set_mode(name, Mode::Vector),
            Action::Parallel(name) => stage.set_mode(name, Mode::Parallel),
            Action::Peel(name) => stage.set_mode(name, Mode::Peeled),
            Action::Inline => self.inline(kernel, position),
            Action::Whole(name) => {
                let known = stage.stage.axes.iter().any(|axis| axis.name() == name);
                ensure(known, || format!("{} has no axis {name}", stage.name))
            }
            Action::ComputeAt(_) | Action::Pack(..) | Action::Prefetch { .. } => Ok(()),
        }
    }

    /// Applies a step that names a place, once the loops are final.
    fn locate(&mut self, kernel: &Kernel, position: usize, action: &Action) -> Result<(), String> {
        match action {
            Action::ComputeAt(site) => {
                check_movable(kernel, position)?;
                let place = self.place(site)?;
                ensure(place.stage > position, || {
                    format!("{} does not come after it", site.stage)
                })?;
                self.stages[position].place = Some(place);
            }
            Action::Pack(side, site) => {
                let place = site.as_ref().map(|site| self.place(site)).transpose()?;
                let stage = &mut self.stages[position];
                let packable = stage.stage.factors().is_some() && !stage.stage.is_ordered();
                ensure(packable, || "it is not a sum of products".into())?;
                ensure(stage.packs.iter().all(|(other, _)| other != side), || {
                    "it is already packed".into()
                })?;
                stage.packs.push((*side, place));
            }
            Action::Prefetch { name, rate } => {
                let stage = &mut self.stages[position];
                let packed = stage.packs.iter().any(|(side, _)| *side == Side::Right);
                ensure(packed, || "the right factor must be packed first".into())?;
                ensure((1..=1024).contains(rate), || "the rate must be from 1 to 1024".into())?;
                stage.prefetch = Some((stage.depth(name)?, *rate));
            }
            _ => {}
        }
        Ok(())
    }

    /// Checks that whatever reads a stage or a packed copy runs where that exists.
    fn check_places(&self, position: usize) -> Result<(), String> {
        let stage = &self.stages[position];
        let buffer = stage.stage.buffer;
        let readers = self.stages.iter().enumerate().filter(|(_, reader)| reader.reads(buffer));
        for (place, (index, reader)) in stage.place.into_iter().cartesian_product(readers) {
            let outside =
                || format!("{} reads it outside the loop where it is computed", reader.name);
            let in_reduction = || reader.nest().take(place.depth + 1).any(|l| l.reduces);
            let afterwards = || reader.stage.epilogue_loads().iter().any(|(id, _)| *id == buffer);
            ensure(self.is_inside(index, place), outside)?;
            ensure(!(index == place.stage && in_reduction() && afterwards()), outside)?;
            for (side, pack) in &reader.packs {
                let packed = reader.stage.factors().map(|factors| factors[*side as usize]);
                let copies =
                    packed.is_some_and(|factor| factor.loads().any(|(id, _)| id == buffer));
                ensure(!copies || pack.is_some_and(|pack| self.encloses(place, pack)), outside)?;
            }
        }
        let enclosed =
            stage.packs.iter().filter_map(|(_, place)| *place).all(|p| self.is_inside(position, p));
        ensure(enclosed, || "a factor is packed in a loop that does not enclose it".into())
    }
}

/// Checks that a stage may be moved: it alone defines a buffer that only the kernel sees.
pub fn check_movable(kernel: &Kernel, position: usize) -> Result<(), String> {
    let (stage, later) = (&kernel.stages[position], &kernel.stages[position + 1..]);
    ensure(kernel.buffer(stage.buffer).role == Role::Internal, || "it is an output".into())?;
    let alone = kernel.stages.iter().filter(|other| other.buffer == stage.buffer).count() == 1;
    ensure(alone && stage.is_pure(), || "it is not one pure definition".into())?;
    let stale = stage.loads().any(|(read, _)| later.iter().any(|update| update.buffer == read));
    ensure(!stale, || "a later stage updates what it reads".into())
}

pub fn arrange(kernel: &Kernel, steps: &[Step]) -> Result<Arrangement, Error> {
    let plain = |(position, stage)| Arranged::new(kernel.stage_name(position), stage, steps);
    let stages = kernel.stages.iter().enumerate().map(plain).collect();
    let mut arrangement = Arrangement { stages };
    for step in steps {
        let applied =
            arrangement.find(&step.stage).and_then(|n| arrangement.shape(kernel, n, &step.action));
        applied.map_err(|reason| Error { subject: step.to_string(), reason })?;
    }
    let placing = |action: &Action| {
        matches!(action, Action::ComputeAt(_) | Action::Pack(..) | Action::Prefetch { .. })
    };
    for step in steps.iter().filter(|step| placing(&step.action)) {
        let applied =
            arrangement.find(&step.stage).and_then(|n| arrangement.locate(kernel, n, &step.action));
        applied.map_err(|reason| Error { subject: step.to_string(), reason })?;
    }
    for (position, stage) in
        arrangement.stages.iter().enumerate().filter(|(_, stage)| !stage.inlined)
    {
        let checked = stage.check_modes().and_then(|()| arrangement.check_places(position));
        checked.map_err(|reason| Error { subject: stage.name.clone(), reason })?;
    }
    Ok(arrangement)
}
