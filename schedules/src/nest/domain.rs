//! A stage's loops over the part of it that is needed, and the bounds that follow from them.

use super::{Cuts, MOST_EXPANDED};
use crate::affine::is_intricate;
use crate::arrange::{Arranged, Factor, Mode, Reshape};
use tensor_ir::{Index, Var};

/// A run of consecutive indices.
#[derive(Clone)]
pub struct Span {
    pub start: Index,
    pub extent: Index,
    /// A bound on `extent` that depends only on the sizes.
    pub most: Index,
}

impl Span {
    pub fn whole(extent: &Index) -> Self {
        Self { start: 0.into(), extent: extent.clone(), most: extent.clone() }
    }
}

#[derive(Clone)]
pub struct Loop {
    pub var: Var,
    /// A bound on the extent that depends only on the sizes.
    pub most: Index,
    pub mode: Mode,
    pub reduces: bool,
    pub cuts: Cuts,
    /// Tells apart the repeats of a task, each of which runs a share of this loop.
    pub repeat: Option<Var>,
}

impl Loop {
    pub fn serial(var: &Var) -> Self {
        Self::over(var.clone(), Mode::Serial)
    }

    /// A loop through all of the extent of `var`, which depends only on the sizes.
    pub fn over(var: Var, mode: Mode) -> Self {
        Self {
            most: var.extent().clone(),
            var,
            mode,
            reduces: false,
            cuts: Cuts::None,
            repeat: None,
        }
    }

    /// The conditions under which an iteration is this task's to run.
    pub fn share(&self) -> Vec<Index> {
        let Some(repeat) = &self.repeat else { return Vec::new() };
        let start = |share: Index| share * self.var.extent() / repeat.extent();
        vec![
            Index::from(&self.var) - start(repeat.into()),
            start(Index::from(repeat) + 1) - &self.var - 1,
        ]
    }

    /// A bound on the extent, whatever the sizes are.
    pub fn limit(&self) -> i64 {
        self.most.numeric_range().1
    }
}

pub struct Domain {
    /// Outermost first.
    pub loops: Vec<Loop>,
    /// Each axis of the stage, then of its reduction, in terms of the loops.
    pub axes: Vec<Index>,
    pub(super) spans: Vec<Span>,
    /// By loop id.
    pub(super) extents: Vec<Index>,
}

impl Domain {
    /// The loops that run each axis through its span, unless their bounds are too intricate.
    pub fn new(arranged: &Arranged, spans: Vec<Span>) -> Option<Self> {
        let mut history = History::new(arranged, &spans)?;
        let mut loops: Vec<_> =
            arranged.order.iter().map(|&id| history.settle(id)).collect::<Option<_>>()?;
        if let Some((depth, among)) = arranged.spread {
            let parallel = loops.iter().filter(|l| l.mode == Mode::Parallel);
            let tasks = parallel.map(|l| l.var.extent()).product::<Index>().greater(1);
            loops[depth].repeat = Some(Var::below("repeat", Index::from(among).div_ceil(tasks)));
        }
        history.derive()?;
        let axes = spans.iter().zip(&history.loops);
        let axes = axes.filter_map(|(span, l)| Some(&span.start + l.value.as_ref()?)).collect();
        let extents = history.loops.iter().map(|l| history.resolved(&l.extent)).collect();
        Some(Self { loops, axes, spans, extents })
    }

    /// For each axis that is too short to depend on a loop, the condition that it is not empty.
    pub fn unlooped(&self) -> impl Iterator<Item = Index> {
        let fixed = self.spans.iter().zip(&self.axes).filter(|(span, axis)| span.start == **axis);
        fixed.map(|(span, _)| &span.extent - 1)
    }

    /// Inclusive bounds on each axis within one iteration of the outermost `count` loops.
    pub fn bounds(&self, arranged: &Arranged, count: usize) -> Vec<[Index; 2]> {
        let axis = |(span, bounds): (&Span, Option<_>)| {
            let whole = || [0.into(), &span.extent - 1];
            let bounds = bounds.map_or_else(whole, |it| within(arranged, it, &span.extent));
            bounds.map(|bound| bound + &span.start)
        };
        self.spans.iter().zip(self.loop_bounds(arranged, count)).map(axis).collect()
    }

    /// The same for each loop that exists or once did. `None` stands for its whole extent.
    pub(super) fn loop_bounds(&self, arranged: &Arranged, count: usize) -> Vec<Option<[Index; 2]>> {
        let point = |index: Index| Some([index.clone(), index]);
        let mut bounds: Vec<Option<[Index; 2]>> = vec![None; arranged.loops.len()];
        for (&id, Loop { var, .. }) in arranged.order.iter().zip(&self.loops).take(count) {
            bounds[id] = point(counter(var));
        }
        for &reshape in arranged.reshapes.iter().rev() {
            match reshape {
                Reshape::Split { whole: id, factor, outer, inner } => {
                    let factor = &factor.of(&self.extents[id]);
                    bounds[id] = bounds[outer].clone().map(|[first, last]| {
                        let rest = || (&self.extents[id] - &last * factor).lesser(factor);
                        let part = bounds[inner].clone().filter(|_| first == last);
                        let [low, high] = part.unwrap_or_else(|| [0.into(), rest() - 1]);
                        within(
                            arranged,
                            [first * factor + low, last * factor + high],
                            &self.extents[id],
                        )
                    });
                }
                Reshape::Fuse { outer, inner, whole: id } => {
                    if let Some([first, last]) = bounds[id].clone() {
                        let width = &self.extents[inner];
                        bounds[inner] = if first == last { point(&first % width) } else { None };
                        bounds[outer] = Some([first / width, last / width]);
                    }
                }
            }
        }
        bounds
    }
}

/// `bounds` without what rounding up has added beyond `extent`. A single iteration stays as it is, and
/// is skipped if it lies beyond.
fn within(arranged: &Arranged, [first, last]: [Index; 2], extent: &Index) -> [Index; 2] {
    let last = if arranged.is_on_gpu && first != last { last.lesser(extent - 1) } else { last };
    [first, last]
}

/// A loop that exists or once did.
struct Draft {
    /// Stands for the loop in the extents of others, until its `value` is known.
    var: Var,
    extent: Index,
    most: Index,
    /// How many of its iterations are whole tiles, if a short one may follow.
    whole_tiles: Option<Index>,
    /// Its counter, in terms of the final loops.
    value: Option<Index>,
}

/// All the loops that a stage's splits and fusions go through, by loop id.
struct History<'a> {
    arranged: &'a Arranged,
    loops: Vec<Draft>,
}

impl<'a> History<'a> {
    fn new(arranged: &'a Arranged, spans: &[Span]) -> Option<Self> {
        let mut history = Self { arranged, loops: Vec::new() };
        for span in spans {
            history.add(span.extent.clone(), span.most.clone())?;
        }
        for &reshape in &arranged.reshapes {
            match reshape {
                Reshape::Split { whole, factor, outer, inner } => {
                    history.split(whole, factor, outer, inner)?
                }
                Reshape::Fuse { outer, inner, .. } => {
                    let (outer, inner) = (&history.loops[outer], &history.loops[inner]);
                    history.add(&outer.extent * &inner.extent, &outer.most * &inner.most)?;
                }
            }
        }
        Some(history)
    }

    fn add(&mut self, extent: Index, most: Index) -> Option<()> {
        let extent = manageable(extent)?;
        let var = Var::below(&self.arranged.loops[self.loops.len()].name, &extent);
        self.loops.push(Draft { var, extent, most, whole_tiles: None, value: None });
        Some(())
    }

    /// Adds the loops `outer` and `inner`.
    fn split(&mut self, whole: usize, factor: Factor, outer: usize, inner: usize) -> Option<()> {
        let (extent, most) = (self.loops[whole].extent.clone(), self.loops[whole].most.clone());
        let ([among, least, longest], length) = (factor.numbers(), factor.of(&extent));
        // Shares are no shorter than `least`, unless there is just one.
        let tiles =
            most.div_ceil(least.min(longest)).lesser(most.div_ceil(longest * among) * among);
        self.add(extent.div_ceil(&length), tiles)?;

        let limit = most.numeric_range().1.min(longest);
        let rest = if &extent % &length == 0 {
            length.clone()
        } else if limit < length.numeric_range().0 {
            extent.clone()
        } else {
            (&extent - Index::from(&self.loops[outer].var) * &length).lesser(&length)
        };
        // Buffers are sized by the bound, and a long loop may be far from reaching it.
        let most = match rest.as_constant() {
            None if longest > MOST_EXPANDED => most.lesser(longest),
            known => known.unwrap_or(limit).into(),
        };
        if rest.as_constant().is_none() && self.arranged.loops[inner].mode.is_expanded() {
            self.loops[outer].whole_tiles = Some(extent / length);
        }
        self.add(rest, most)
    }

    /// The final form of a loop. Those around it must be settled first.
    fn settle(&mut self, id: usize) -> Option<Loop> {
        self.derive()?;
        let (draft, spec) = (&self.loops[id], &self.arranged.loops[id]);
        let extent = manageable(self.resolved(&draft.extent))?;
        let cuts = match &draft.whole_tiles {
            _ if spec.mode == Mode::Peeled => Cuts::Ends,
            Some(count) => Cuts::Tail(self.resolved(count)),
            None => Cuts::None,
        };
        let (var, most) = (Var::below(&spec.name, &extent), draft.most.clone());
        self.loops[id].value = Some(counter(&var));
        Some(Loop { var, most, mode: spec.mode, reduces: spec.reduces, cuts, repeat: None })
    }

    /// `index` in terms of the final loops, as far as they are settled.
    fn resolved(&self, index: &Index) -> Index {
        index.substitute(&|var| self.loops.iter().find(|l| l.var == *var)?.value.clone())
    }

    /// Fills in the value of each reshaped loop whose parts have theirs.
    fn derive(&mut self) -> Option<()> {
        let (reshapes, mut is_done) = (&self.arranged.reshapes, false);
        while !std::mem::replace(&mut is_done, true) {
            for &reshape in reshapes.iter().rev() {
                for (id, value) in self.undo(reshape).unwrap_or_default() {
                    (self.loops[id].value, is_done) = (Some(manageable(value)?), false);
                }
            }
        }
        Some(())
    }

    /// The values of the loops that `reshape` replaced, if they have none and now can.
    fn undo(&self, reshape: Reshape) -> Option<Vec<(usize, Index)>> {
        let value = |id: usize| self.loops[id].value.as_ref();
        match reshape {
            Reshape::Split { whole, factor, outer, inner } if value(whole).is_none() => {
                let (outer, inner) = (value(outer)?, value(inner)?);
                let length = factor.of(&self.resolved(&self.loops[whole].extent));
                Some(vec![(whole, outer * length + inner)])
            }
            Reshape::Fuse { outer, inner, whole } if value(outer).is_none() => {
                let (fused, width) = (value(whole)?, self.resolved(&self.loops[inner].extent));
                let is_settled = !self.loops.iter().any(|l| width.mentions(&l.var));
                is_settled.then(|| vec![(outer, fused / &width), (inner, fused % &width)])
            }
            _ => None,
        }
    }
}

fn manageable(index: Index) -> Option<Index> {
    (!is_intricate(&index)).then_some(index)
}

/// A loop's counter, which is zero if there is just one iteration.
fn counter(var: &Var) -> Index {
    if *var.extent() == 1 { 0.into() } else { var.into() }
}
