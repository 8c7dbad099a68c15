//! Winograd's convolution, in one to three dimensions, wherever it is estimated to be faster.
//!
//! The convolution becomes ordinary stages of one kernel: gather each tile, transform it along each
//! axis, multiply by transformed weights, and transform back.
//!
//! The transforms mix neighbours, so one huge input would spoil outputs that do not depend on it.
//! A further node therefore watches the inputs, and stops the run with `IMPRECISE` so that it can
//! be repeated by a plan that has only direct convolutions.

mod transform;
mod watch;

use crate::Algorithms;
use crate::build::Value;
use crate::graph::{Form, Graph, Op};
use crate::plan::Groups;
use itertools::Itertools;
use tensor_ir::{BufferId, DType, Expr, Index, Machine, Stage, Substitution, Tensor, Var};
use transform::Transform;
use watch::{bounded_by, watch};

/// The most elements in a tile. Rounding errors and the weights both grow with it.
const MOST_POINTS: i64 = 96;

/// The bytes of weights that one core gets from memory in a cycle.
const BYTES_PER_CYCLE: f64 = 9.0;

/// An axis along which a window slides one step at a time.
struct Window {
    output: Var,
    tap: Var,
    dilation: i64,
}

struct Convolution {
    stage: Stage,
    source: BufferId,
    /// Where `source` is read.
    index: Vec<Index>,
    weights: Expr,
    batch: Vec<Var>,
    windows: Vec<Window>,
    channel: Var,
    column: Var,
}

fn choose(
    graph: &Graph,
    id: BufferId,
    machine: &Machine,
    algorithms: Algorithms,
) -> Option<(Convolution, Vec<Transform>)> {
    // The share of the direct form's time that the transformed one must beat.
    let share = match algorithms {
        Algorithms::Direct => return None,
        Algorithms::Fastest => 0.85,
        Algorithms::I16 => 0.55,
    };
    let convolution = Convolution::recognise(graph, id)?;
    let transforms = convolution.best_transforms(machine, share)?;
    Some((convolution, transforms))
}

/// Whether [`rewrite`] will take this node.
pub(crate) fn suits(
    graph: &Graph,
    id: BufferId,
    machine: &Machine,
    algorithms: Algorithms,
) -> bool {
    choose(graph, id, machine, algorithms).is_some()
}

/// Returns the kernels that the new nodes make up.
pub(crate) fn rewrite(graph: &mut Graph, machine: &Machine, algorithms: Algorithms) -> Groups {
    let mut groups = Groups::default();
    let mut watched = rustc_hash::FxHashSet::default();
    let order = graph.prune();
    let exposed = graph.exposed();
    for id in order {
        let Some((convolution, transforms)) = choose(graph, id, machine, algorithms) else {
            continue;
        };
        graph.label = graph[id].labels[0].clone();
        // Padding, and any cheap map in it, is done while the tiles are gathered.
        let source = convolution.source;
        let cheap = |stage: &&Stage| stage.value.reduction().is_none() && stage.value.cost() <= 8;
        let is_absorbed = !exposed[source.0] && graph.users(source).count() == 1;
        let padding = graph[source].pure_stage().filter(cheap).filter(|_| is_absorbed).cloned();
        let watching =
            padding.as_ref().and_then(|stage| bounded_by(graph, &stage.value)).unwrap_or(source);
        let padding = padding.filter(|_| watching != source);
        let channels_last = convolution.reads_channels_last(graph, padding.as_ref());
        let watcher = watched
            .insert((watching, channels_last))
            .then(|| watch(graph, watching, channels_last));
        groups.extend(
            convolution
                .rewrite(graph, id, &transforms, padding.as_ref())
                .into_iter()
                .map(|member| (member, id)),
        );
        watcher.into_iter().for_each(|watcher| graph.precede(watcher, id));
    }
    groups
}

impl Convolution {
    fn recognise(graph: &Graph, id: BufferId) -> Option<Self> {
        let stage = graph[id].pure_stage().filter(|_| !graph[id].is_constant())?;
        let [left, weights] = stage.contraction()?;
        let (source, index) = left.as_load()?;
        let constant = weights.as_load().is_some_and(|(id, _)| graph[id].is_constant());
        if !constant || left.dtype() != DType::F32 {
            return None;
        }
        let (mut batch, mut windows, mut channels) = (Vec::new(), Vec::new(), Vec::new());
        for i in index {
            let among =
                |axes: &[Var]| axes.iter().filter(|axis| i.mentions(axis)).cloned().collect_vec();
            match (&among(&stage.axes)[..], &among(stage.reduced_axes())[..]) {
                ([], []) => {}
                ([axis], []) if !weights.mentions(axis) && i.as_var().is_some() => {
                    batch.push(axis.clone())
                }
                ([], [axis]) => channels.push(axis.clone()),
                ([output], [tap]) if i.stride(output)? == 1 && !weights.mentions(output) => {
                    let dilation = i.stride(tap)?.as_constant().filter(|&dilation| dilation > 0)?;
                    windows.push(Window { output: output.clone(), tap: tap.clone(), dilation });
                }
                _ => return None,
            }
        }
        let column =
            stage.axes.iter().filter(|axis| !left.mentions(axis)).exactly_one().ok()?.clone();
        let channel = channels.into_iter().exactly_one().ok()?;
        let complete = batch.len() + windows.len() + 1 == stage.axes.len()
            && windows.len() + 1 == stage.reduced_axes().len();
        let fixed = stage
            .reduced_axes()
            .iter()
            .chain([&column])
            .all(|axis| axis.extent().as_constant().is_some());
        let (stage, index, weights) = (stage.clone(), index.to_vec(), weights.clone());
        (complete && fixed && (1..=3).contains(&windows.len())).then_some(Self {
            stage,
            source,
            index,
            weights,
            batch,
            windows,
            channel,
            column,
        })
    }

    /// Whether each innermost row of the tensor behind the `padding` is one pixel's channels.
    fn reads_channels_last(&self, graph: &Graph, padding: Option<&Stage>) -> bool {
        let load = || Expr::load(self.source, DType::F32, self.index.clone());
        padding.map_or_else(load, |padding| padding.at(&self.index)).loads().all(|(id, index)| {
            let buffer = &graph[id].result;
            let innermost = buffer.order.iter().rfind(|&&dim| buffer.shape[dim] != 1);
            innermost.is_some_and(|&dim| {
                index[dim].as_var() == Some(&self.channel)
                    && buffer.shape[dim] == *self.channel.extent()
            })
        })
    }

    /// The best transform for each window, unless the direct form is about as fast.
    fn best_transforms(&self, machine: &Machine, share: f64) -> Option<Vec<Transform>> {
        let sizes: &[i64] = if self.windows.len() == 1 { &[4, 6, 8] } else { &[4, 6] };
        let options = |window: &Window| {
            let taps = window.tap.extent().estimate();
            let transforms =
                sizes.iter().map(move |size| Transform { outputs: size + 1 - taps, taps });
            transforms.filter(|transform| transform.outputs > 1)
        };
        let direct = self
            .windows
            .iter()
            .map(|window| Transform { outputs: 1, taps: window.tap.extent().estimate() });
        let limit = share * self.cycles(&direct.collect_vec(), machine);
        let costed = self
            .windows
            .iter()
            .map(options)
            .multi_cartesian_product()
            .filter(|t| t.iter().map(|t| t.size()).product::<i64>() <= MOST_POINTS)
            .map(|t| (self.cycles(&t, machine), t));
        costed
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .filter(|(cycles, _)| *cycles < limit)
            .map(|(_, transforms)| transforms)
    }

    fn tiles(&self, transforms: &[Transform]) -> Vec<Index> {
        let count = |(window, transform): (&Window, &Transform)| {
            window.output.extent().div_ceil(transform.outputs * window.dilation) * window.dilation
        };
        self.windows.iter().zip(transforms).map(count).collect()
    }

    fn cycles(&self, transforms: &[Transform], machine: &Machine) -> f64 {
        let lanes = machine.lanes() as i64;
        let [depth, width] =
            [&self.channel, &self.column].map(|axis| axis.extent().estimate() as f64);
        let [inputs, outputs] = [&self.channel, &self.column]
            .map(|axis| axis.extent().div_ceil(lanes).estimate() as f64);
        let tiles = self
            .tiles(transforms)
            .iter()
            .chain(self.batch.iter().map(Var::extent))
            .product::<Index>()
            .estimate() as f64;
        let points = transforms.iter().map(|transform| transform.size() as f64).product::<f64>();
        let multiplying = tiles * points * depth * outputs / 2.0;
        // Threads cannot share out the weights of only a few columns.
        let readers = if outputs <= 2.0 { machine.threads.min(2) as f64 } else { 1.0 };
        let fetching = readers * points * depth * width * 4.0 / BYTES_PER_CYCLE;
        let passes = transforms.iter().filter(|transform| transform.outputs > 1).count() as f64;
        let transforming = tiles
            * points
            * (inputs + outputs)
            * if passes > 0.0 { 2.5 + 2.5 * passes } else { 0.0 };
        multiplying.max(fetching) + 0.3 * multiplying.min(fetching) + transforming
    }

    /// Redefines the node, and returns the new nodes that belong in its kernel. Their dimensions
    /// are the batch, the tile, a position in the tile for each window, and the channel.
    fn rewrite(
        &self,
        graph: &mut Graph,
        id: BufferId,
        transforms: &[Transform],
        padding: Option<&Stage>,
    ) -> Vec<BufferId> {
        let (grid, tile) = (self.tiles(transforms), self.batch.len());
        let lead = self
            .batch
            .iter()
            .map(|axis| axis.extent().clone())
            .chain([grid.iter().product()])
            .collect_vec();
        let sizes = transforms.iter().map(|transform| Index::from(transform.size())).collect_vec();
        let shape = |inner: &[Index], last: &Var| {
            [&lead, inner, std::slice::from_ref(last.extent())].concat()
        };
        // What the convolution's own axes are at an index of those dimensions.
        let axes_at = |at: &[Index], last: &Var| {
            let corners = at[tile].unflatten(&grid);
            let outputs =
                self.windows.iter().zip(transforms).zip(corners.iter().zip(&at[tile + 1..]));
            let outputs =
                outputs.map(|((Window { output, dilation, .. }, transform), (corner, offset))| {
                    (
                        output.clone(),
                        (corner / *dilation * transform.outputs + offset) * *dilation
                            + corner % *dilation,
                    )
                });
            let batch = self.batch.iter().cloned().zip(at.iter().cloned());
            batch.chain(outputs).chain([(last.clone(), at[at.len() - 1].clone())]).collect_vec()
        };
        let along = |value: &Value, at: &[Index], dim: usize, n: i64| {
            value.at(&[&at[..dim], &[n.into()], &at[dim + 1..]].concat())
        };

        let source = graph.value(self.source);
        let mut members = vec![graph.compute(DType::F32, &shape(&sizes, &self.channel), |at| {
            let first_taps = self.windows.iter().map(|window| (window.tap.clone(), 0.into()));
            let index = Substitution::of(axes_at(at, &self.channel).into_iter().chain(first_taps))
                .indices(&self.index);
            let element = padding.map_or_else(|| source.at(&index), |padding| padding.at(&index));
            Expr::within(&index, source.shape(), element, 0.0)
        })];
        for (dim, transform) in (tile + 1..).zip(transforms) {
            let last = members[members.len() - 1].clone();
            members.push(graph.compute(DType::F32, last.shape(), |at| {
                transform.input(&at[dim], |n| along(&last, at, dim, n))
            }));
        }
        let (inputs, filter) = (members[members.len() - 1].clone(), self.filter(graph, transforms));
        members.push(graph.compute(DType::F32, &shape(&sizes, &self.column), |at| {
            let (column, front) = at.split_last().expect("there is a column");
            Expr::sum(std::slice::from_ref(self.channel.extent()), |channel| {
                inputs.at(&[front, channel].concat())
                    * filter(&front[tile + 1..], &channel[0], column)
            })
        }));
        let mut inner = sizes;
        for (window, transform) in transforms.iter().enumerate().skip(1) {
            let (last, dim) = (members[members.len() - 1].clone(), tile + 1 + window);
            inner[window] = transform.outputs.into();
            let element = |at: &[Index]| transform.output(&at[dim], |n| along(&last, at, dim, n));
            members.push(graph.compute(DType::F32, &shape(&inner, &self.column), element));
        }

        inner[0] = transforms[0].outputs.into();
        let (axes, at) = Expr::axes("i", &shape(&inner, &self.column));
        let total = transforms[0]
            .output(&at[tile + 1], |n| along(&members[members.len() - 1], &at, tile + 1, n));
        let mut placed = Substitution::of(axes_at(&at, &self.column));
        let reduction = self.stage.value.reduction().expect("it is a contraction");
        let value = placed.apply(&self.stage.value.replace(reduction, &total));
        let when = self
            .windows
            .iter()
            .map(|Window { output, .. }| placed.index(&(output.extent() - output - 1)));
        let when = when.filter(|condition| !condition.is_non_negative()).collect();
        let stage = Stage {
            buffer: id,
            axes,
            lookups: Vec::new(),
            when,
            store: placed.indices(&self.stage.store),
            value,
        };
        graph.redefine(id, Op::Compute(vec![stage], Form::General));
        members.iter().map(|member| member.id).collect()
    }

    /// The transformed weight at a position in the tile, a channel and a column. It is an
    /// expression rather than a node, so that it is worked out as it is packed.
    fn filter(
        &self,
        graph: &mut Graph,
        transforms: &[Transform],
    ) -> impl Fn(&[Index], &Index, &Index) -> Expr + use<> {
        let taps = transforms
            .iter()
            .map(|transform| 0..transform.taps)
            .multi_cartesian_product()
            .collect_vec();
        let rows = transforms
            .iter()
            .map(|transform| 0..transform.size() as usize)
            .multi_cartesian_product();
        let factors = rows.cartesian_product(&taps).map(|(rows, taps)| {
            itertools::izip!(transforms, rows, taps)
                .map(|(transform, row, &tap)| transform.filter(row, tap))
                .product::<f64>() as f32
        });
        let shape = transforms
            .iter()
            .map(|transform| transform.size() as usize)
            .chain([taps.len()])
            .collect_vec();
        let factors = graph.constant(
            Tensor::new(&shape, factors.collect()).expect("there is a factor for each pair"),
        );

        let axes = self
            .windows
            .iter()
            .map(|window| &window.tap)
            .chain([&self.channel, &self.column])
            .cloned()
            .collect_vec();
        let shape = axes.iter().map(|axis| axis.extent().clone()).collect_vec();
        let moved = |at: &[Index]| {
            Substitution::of(axes.iter().cloned().zip(at.iter().cloned())).apply(&self.weights)
        };
        let weights = graph.compute(DType::F32, &shape, moved);
        move |rows, channel, column| {
            let terms = (0..).zip(&taps).map(|(n, taps)| {
                let at = taps
                    .iter()
                    .map(|&tap| Index::from(tap))
                    .chain([channel.clone(), column.clone()]);
                weights.at(&at.collect_vec()) * factors.at(&[rows, &[n.into()]].concat())
            });
            terms.reduce(|sum, term| sum + term).expect("there is a tap")
        }
    }
}
