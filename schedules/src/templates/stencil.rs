//! Windows that slide over each channel apart: depthwise convolution and pooling. A group of
//! channels that is narrower than a vector counts too.
//!
//! Channels lie in lanes. A tile of neighbouring outputs shares its loads, and the first and last
//! tiles of a row are peeled, so padding costs no copy and no test. Where each channel is a plane
//! of its own, its columns take the place of the channels. Their padding is then a mask where masks
//! are cheap, and otherwise a copy of one plane at a time.

use super::sketch::{Axis, Reference, Sketch, div_ceil};
use super::{Block, Context, map};
use crate::Action;
use tensor_ir::{Kind, Stage};

/// The rows from which making the overlap twice costs less than passing channels between threads.
const ROWS_PER_THREAD: i64 = 14;

/// The most outputs in a tile.
const MOST_OUTPUTS: i64 = 8;

/// The most taps along a row that are unrolled.
const MOST_TAPS: i64 = 7;

/// The most that are unrolled along the lanes as well.
const MOST_PLANAR_TAPS: i64 = 3;

/// The channel axis, the axis along a row, and the taps along a row.
fn parts(sketch: &Sketch) -> Option<(Axis, Axis, Axis)> {
    let window = sketch.terms().next()?;
    let mut own = Sketch::sorted(sketch.own(), &window.address);
    let (channels, row) = (own.pop()?, own.pop()?);
    let in_lanes = |r: &Reference| sketch.is_near(r, &channels) || sketch.is_packed(r);
    let step = window.address.stride(&row.var).filter(|step| *step != 0)?.estimate();
    let slides = |taps: &Axis| {
        window.address.stride(&taps.var).is_some_and(|tap| step <= tap.estimate() * taps.typical)
    };
    let taps = Sketch::sorted(sketch.reduced(), &window.address).into_iter().rfind(slides)?;
    let fits = taps.fixed && window.uses(&channels) && sketch.terms().all(in_lanes);
    fits.then_some((channels, row, taps))
}

/// Whether the window also slides along the lanes.
fn is_planar(sketch: &Sketch) -> bool {
    let Some(((columns, ..), window)) = parts(sketch).zip(sketch.terms().next()) else {
        return false;
    };
    let is_tap = |axis: &Axis| window.uses(axis) && sketch.is_near(window, axis);
    window.address.stride(&columns.var).is_some() && sketch.reduced().iter().any(is_tap)
}

pub fn fits(sketch: &Sketch) -> bool {
    parts(sketch).is_some()
}

/// Whether `producer` is padding that the stencil handles itself.
pub fn absorbs(sketch: &Sketch, producer: &Stage) -> bool {
    let Kind::Guard { then, otherwise, .. } = producer.value.kind() else { return false };
    let Kind::Load(source, index) = then.kind() else { return false };
    let order = |buffer| &sketch.kernel.buffer(buffer).order;
    let aligned = index.len() == producer.store.len()
        && order(*source).last() == order(producer.buffer).last();
    let is_window =
        sketch.terms().next().is_some_and(|reference| reference.buffer == producer.buffer);
    otherwise.as_constant().is_some()
        && aligned
        && is_window
        && (sketch.machine.has_free_masks() || !is_planar(sketch))
        && !super::contraction::fits(sketch)
        && fits(sketch)
}

pub fn schedule(sketch: &mut Sketch, context: &Context) -> Option<Block> {
    let (channels, row, taps) = parts(sketch)?;
    let is_planar = is_planar(sketch);
    let mut outer = Sketch::sorted(sketch.own(), &sketch.store().address);
    outer.retain(|axis| *axis != channels && *axis != row);
    let mut inner = sketch.select(|axis| axis.reduces && *axis != taps);
    if sketch.terms().any(|reference| sketch.is_packed(reference)) {
        sketch.push(Action::Pack(crate::Side::Right, None));
    }

    // Each output in a tile takes an accumulator, and a register for an input that a later tap needs
    // again. With no weights to share among them, a strided window gains little from many.
    let window = &sketch.terms().next()?.address;
    let stride =
        (window.mean_stride(&row.var) / window.mean_stride(&taps.var).max(1.0)).max(1.0) as i64;
    let each = if sketch.stage.factors().is_some() { 2 } else { 2 * stride };
    let most = ((sketch.machine.registers() as i64 - 2) / each).clamp(1, MOST_OUTPUTS);
    let width = if row.fixed { div_ceil(row.typical, div_ceil(row.typical, most)) } else { 4 };
    let width = sketch.choose("outputs", width, 1..=2 * most);
    let (row_tiles, outputs) = sketch.tile(&row, width, Action::Unroll);
    if taps.typical <= MOST_TAPS {
        sketch.mark(Action::Unroll, &taps);
    }
    if let Some(tiles) = row_tiles.as_ref().filter(|_| !sketch.conditions.is_empty()) {
        sketch.mark(Action::Peel, tiles);
    }

    let blocked = outer.pop_if(|_| context.is_fed() && !is_planar);
    let Some(rows) = blocked else {
        let (channel_tiles, vector) = sketch.tile(&channels, sketch.lanes(), Action::Vectorize);
        if let Some(columns) =
            inner.last().filter(|it| is_planar && it.fixed && it.typical <= MOST_PLANAR_TAPS)
        {
            sketch.mark(Action::Unroll, columns);
        }
        inner.extend([taps, outputs, vector]);
        inner.splice(0..0, row_tiles.into_iter().chain(channel_tiles));
        let extents = outer.iter().map(|axis| (axis.var.clone(), 1)).collect();
        let planes = map::finish(sketch, context, outer, inner).pop();
        return Some(Block { site: sketch.site(&planes?), extents, pack_at: None });
    };

    // What feeds the stencil is made for some channels and rows at a time, and never leaves cache.
    let (channel_block, row_block) = block_sizes(sketch, context, &channels, &rows, &row);
    let (channel_blocks, some_channels) = sketch.split(&channels, channel_block);
    let (row_blocks, some_rows) = sketch.split(&rows, row_block);
    let (channel_tiles, vector) = sketch.tile(&some_channels, sketch.lanes(), Action::Vectorize);
    let mut extents: Vec<_> = outer.iter().map(|axis| (axis.var.clone(), 1)).collect();
    extents.extend([(channels.var, channel_block), (rows.var, row_block)]);
    let site = sketch.site(&channel_blocks);
    outer.extend([row_blocks, channel_blocks]);
    outer.iter().filter(|_| context.shares).for_each(|axis| sketch.mark(Action::Parallel, axis));
    outer.extend([some_rows].into_iter().chain(row_tiles).chain(channel_tiles));
    sketch.reorder(&[outer, inner, vec![taps, outputs, vector]].concat());
    Some(Block { site, extents, pack_at: None })
}

/// How many channels and rows to produce at a time. Rows overlap between blocks and channels do
/// not, so channels are cut first.
fn block_sizes(
    sketch: &Sketch,
    context: &Context,
    channels: &Axis,
    rows: &Axis,
    row: &Axis,
) -> (i64, i64) {
    let lanes = sketch.lanes();
    let threads = if context.shares { sketch.machine.threads as i64 } else { 1 };
    let vectors = div_ceil(channels.typical, lanes);
    let widest = (sketch.machine.registers() as i64 / 8).max(3);
    let width = (2..=widest)
        .max_by_key(|&n| (vectors % n == 0, vectors / n % threads == 0, n))
        .unwrap_or(1)
        .min(vectors);
    let width = sketch.choose("channels", width, 1..=vectors.min(2 * widest));
    let window =
        sketch.terms().next().map_or(1, |r| sketch.kernel.buffer(r.buffer).elements().estimate());
    let outputs = [channels, rows, row].map(|axis| axis.var.extent().estimate());
    let inputs_per_output = div_ceil(window, outputs.into_iter().fold(1, i64::saturating_mul));
    let row_bytes = row.typical * inputs_per_output * width * lanes * 4;
    let mut blocks = div_ceil(rows.typical * row_bytes, sketch.machine.l2_bytes / 3);
    // Threads keep to their own rows, as in the kernels around this one, unless rows are few.
    if rows.typical >= ROWS_PER_THREAD * threads {
        blocks = div_ceil(blocks, threads) * threads;
    }
    while (blocks * div_ceil(vectors, width)) % threads != 0
        && blocks * div_ceil(vectors, width) < 4 * threads
    {
        blocks += 1;
    }
    (width * lanes, sketch.size("block", div_ceil(rows.typical, blocks), rows.typical))
}
