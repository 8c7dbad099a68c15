//! Winograd's convolution, in one to three dimensions, wherever it is estimated to be faster.
//!
//! The convolution becomes ordinary stages of one kernel: gather each tile, transform it along each
//! axis, multiply by transformed weights, and transform back.
//!
//! The transforms mix neighbours, so one huge input would spoil outputs that do not depend on it.
//! A further node therefore watches the inputs, and stops the run with `IMPRECISE` so that it can
//! be repeated by a plan that has only direct convolutions.
//!
//! Bytes need no watching. They are transformed as integers, two to a word, and the result is exact.

mod convolution;
mod cost;
mod stages;
mod toom;
mod transform;
mod watch;

use crate::graph::Graph;
use crate::plan::Groups;
use crate::{Algorithms, Goal};
use convolution::Convolution;
use rustc_hash::FxHashSet;
use stages::Tiling;
use tensor_ir::{Binary, BufferId, Stage};
use transform::Transform;
use watch::{bounded_by, watch};

/// The most that a padding, with any map in it, may cost to be done while the tiles are gathered.
const MOST_GATHERED_COST: i64 = 8;

fn choose(graph: &Graph, id: BufferId, goal: Goal) -> Option<(Convolution, Vec<Transform>)> {
    let convolution = Convolution::recognise(graph, id)?;
    // Transformed bytes need 16 bits, which loses the gain where bytes have dot products of their own.
    let pairs_pay = goal.machine.has_dot(Binary::Dot2) && !goal.machine.has_dot(Binary::Dot4);
    // The share of the direct form's time that the transformed one must beat.
    let share = match goal.algorithms {
        Algorithms::Direct => return None,
        _ if convolution.is_exact && !pairs_pay => return None,
        Algorithms::I16 if !convolution.is_exact => 0.55,
        Algorithms::Fastest | Algorithms::I16 => 0.85,
    };
    let transforms = cost::best_transforms(&convolution, goal, share)?;
    Some((convolution, transforms))
}

/// Whether [`rewrite`] will take this node.
pub(crate) fn suits(graph: &Graph, id: BufferId, goal: Goal) -> bool {
    choose(graph, id, goal).is_some()
}

/// Returns the kernels that the new nodes make up.
pub(crate) fn rewrite(graph: &mut Graph, goal: Goal) -> Groups {
    let mut groups = Groups::default();
    let mut watched = FxHashSet::default();
    let order = graph.prune();
    let exposed = graph.exposed();
    for id in order {
        let Some((convolution, transforms)) = choose(graph, id, goal) else {
            continue;
        };
        graph.label_as(id);
        let (mut padding, mut watcher) =
            (private_padding(graph, convolution.source, &exposed), None);
        if !convolution.is_exact {
            let image = padding.as_ref().and_then(|it| bounded_by(graph, &it.value));
            padding = padding.filter(|_| image.is_some());
            let image = image.unwrap_or(convolution.source);
            let channels_last = convolution.reads_channels_last(graph, padding.as_ref());
            let is_new = watched.insert((image, channels_last));
            watcher = is_new.then(|| watch(graph, image, channels_last));
        }
        let members = Tiling::new(&convolution, &transforms).rewrite(graph, padding.as_ref());
        groups.extend(members.into_iter().map(|member| (member, id)));
        if let Some(watcher) = watcher {
            graph.precede(watcher, id);
        }
    }
    groups
}

/// The stage of a convolution's `source`, if that need not be stored.
fn private_padding(graph: &Graph, source: BufferId, exposed: &[bool]) -> Option<Stage> {
    let stage = graph[source].pure_stage()?;
    let is_cheap = !stage.reduces() && stage.value.cost() <= MOST_GATHERED_COST;
    let is_private = !exposed[source.0] && graph.users(source).count() == 1;
    (is_cheap && is_private).then(|| stage.clone())
}
