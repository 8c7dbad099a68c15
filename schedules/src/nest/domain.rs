//! A stage's loops over the part of it that is needed, and the bounds that follow from them.

use super::MOST_EXPANDED;
use crate::arrange::{Arranged, Mode, Reshape};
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
    /// Iterations at which the loop is cut into pieces that each get their own code.
    pub cuts: Vec<Index>,
}

pub struct Domain {
    /// Outermost first.
    pub loops: Vec<Loop>,
    /// Each axis of the stage, then of its reduction, in terms of the loops.
    pub axes: Vec<Index>,
    spans: Vec<Span>,
    /// By loop id.
    extents: Vec<Index>,
}

impl Domain {
    /// The loops that run each axis through its span.
    pub fn new(arranged: &Arranged, spans: Vec<Span>) -> Self {
        let count = arranged.loops.len();
        let mut extents: Vec<_> = spans.iter().map(|span| span.extent.clone()).collect();
        let mut most: Vec<_> = spans.iter().map(|span| span.most.clone()).collect();
        let variable = |id: usize, extent: &Index| Var::below(&arranged.loops[id].name, extent);
        let mut vars: Vec<_> = extents.iter().enumerate().map(|(id, e)| variable(id, e)).collect();
        let mut cuts = vec![Vec::new(); count];
        // A loop that is reshaped again still stands in the extents of others, so it keeps its
        // variable until `values` replaces it.
        for &reshape in &arranged.reshapes {
            let mut add = |extent: Index, bound: Index, extents: &mut Vec<_>, most: &mut Vec<_>| {
                vars.push(variable(vars.len(), &extent));
                extents.push(extent);
                most.push(bound);
                Index::from(&vars[vars.len() - 1])
            };
            match reshape {
                Reshape::Split { whole, factor, outer, inner } => {
                    let (extent, bound) = (extents[whole].clone(), most[whole].clone());
                    let ([among, least, longest], factor) = (factor.numbers(), factor.of(&extent));
                    // Shares are no shorter than `least`, unless there is just one.
                    let tiles = bound
                        .div_ceil(least.min(longest))
                        .lesser(bound.div_ceil(longest * among) * among);
                    let tile = add(extent.div_ceil(&factor), tiles, &mut extents, &mut most);
                    let inner_bound = bound.numeric_range().1.min(longest);
                    let rest = match () {
                        () if &extent % &factor == 0 => factor.clone(),
                        () if inner_bound < factor.numeric_range().0 => extent.clone(),
                        () => (&extent - tile * &factor).lesser(&factor),
                    };
                    // Buffers are sized by the bound, and a long loop may be far from reaching it.
                    let inner_bound = match rest.as_constant() {
                        None if longest > MOST_EXPANDED => bound.lesser(longest),
                        known => known.unwrap_or(inner_bound).into(),
                    };
                    if rest.as_constant().is_none() && arranged.loops[inner].mode.is_expanded() {
                        cuts[outer].push(extent / factor);
                    }
                    add(rest, inner_bound, &mut extents, &mut most);
                }
                Reshape::Fuse { outer, inner, .. } => {
                    let (extent, bound) =
                        (&extents[outer] * &extents[inner], &most[outer] * &most[inner]);
                    add(extent, bound, &mut extents, &mut most);
                }
            }
        }

        let mut values: Vec<Option<Index>> = vec![None; count];
        let mut loops = Vec::new();
        for &id in &arranged.order {
            derive(&arranged.reshapes, &extents, &vars, &mut values);
            let resolve = |index: &Index| resolved(index, &vars, &values);
            let (extent, spec) = (resolve(&extents[id]), &arranged.loops[id]);
            let cuts = match spec.mode {
                Mode::Peeled => vec![extent.lesser(1), (&extent - 1).greater(extent.lesser(1))],
                _ => cuts[id].iter().map(resolve).collect(),
            };
            let var = variable(id, &extent);
            values[id] = Some(if extent == 1 { 0.into() } else { Index::from(&var) });
            loops.push(Loop {
                var,
                most: most[id].clone(),
                mode: spec.mode,
                reduces: spec.reduces,
                cuts,
            });
        }
        derive(&arranged.reshapes, &extents, &vars, &mut values);
        let axes = spans
            .iter()
            .zip(&values)
            .filter_map(|(span, value)| Some(&span.start + value.as_ref()?));
        let extents = extents.iter().map(|extent| resolved(extent, &vars, &values)).collect();
        Self { loops, axes: axes.collect(), spans, extents }
    }

    /// For each axis that is too short to depend on a loop, the condition that it is not empty.
    pub fn unlooped(&self) -> impl Iterator<Item = Index> {
        let fixed = self.spans.iter().zip(&self.axes).filter(|(span, axis)| span.start == **axis);
        fixed.map(|(span, _)| &span.extent - 1)
    }

    /// Inclusive bounds on each axis within one iteration of the loop at `depth`.
    pub fn bounds(&self, arranged: &Arranged, depth: usize) -> Vec<[Index; 2]> {
        let point = |index: Index| Some([index.clone(), index]);
        // `None` stands for a loop's whole extent.
        let mut bounds: Vec<Option<[Index; 2]>> = vec![None; arranged.loops.len()];
        for (&id, Loop { var, .. }) in arranged.order.iter().zip(&self.loops).take(depth + 1) {
            bounds[id] = point(if *var.extent() == 1 { 0.into() } else { var.into() });
        }
        let whole = |id: usize| [0.into(), &self.extents[id] - 1];
        for &reshape in arranged.reshapes.iter().rev() {
            match reshape {
                Reshape::Split { whole: id, factor, outer, inner } => {
                    let factor = &factor.of(&self.extents[id]);
                    bounds[id] = bounds[outer].clone().map(|[first, last]| {
                        let rest = || (&self.extents[id] - &last * factor).lesser(factor);
                        let part = bounds[inner].clone().filter(|_| first == last);
                        let [low, high] = part.unwrap_or_else(|| [0.into(), rest() - 1]);
                        [first * factor + low, last * factor + high]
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
        let axis = |(id, (span, bounds)): (usize, (&Span, Option<_>))| {
            bounds.unwrap_or_else(|| whole(id)).map(|bound| bound + &span.start)
        };
        self.spans.iter().zip(bounds).enumerate().map(axis).collect()
    }
}

/// `index` with each provisional variable replaced by its value in terms of the final loops.
fn resolved(index: &Index, vars: &[Var], values: &[Option<Index>]) -> Index {
    index.substitute(&|var| values[vars.iter().position(|other| other == var)?].clone())
}

/// Fills in the value of each reshaped loop whose parts have theirs.
fn derive(reshapes: &[Reshape], extents: &[Index], vars: &[Var], values: &mut [Option<Index>]) {
    let mut progress = true;
    while std::mem::take(&mut progress) {
        for &reshape in reshapes.iter().rev() {
            match reshape {
                Reshape::Split { whole, factor, outer, inner } if values[whole].is_none() => {
                    let parts = values[outer].as_ref().zip(values[inner].as_ref());
                    let factor = || factor.of(&resolved(&extents[whole], vars, values));
                    values[whole] = parts.map(|(outer, inner)| outer * factor() + inner);
                    progress |= values[whole].is_some();
                }
                Reshape::Fuse { outer, inner, whole } if values[outer].is_none() => {
                    let provisional = &mut |var: &Var| vars.contains(var);
                    let width = resolved(&extents[inner], vars, values);
                    if let Some(fused) =
                        values[whole].clone().filter(|_| !width.any_var(provisional))
                    {
                        (values[outer], values[inner]) =
                            (Some(&fused / &width), Some(fused % width));
                        progress = true;
                    }
                }
                _ => {}
            }
        }
    }
}
