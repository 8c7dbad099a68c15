//! The geometry of a window that slides over the axes after the batch and the channels.

use super::prelude::*;
use super::slice::fill_border;

#[derive(Clone, Copy, PartialEq)]
pub enum AutoPad {
    Explicit,
    Valid,
    /// An odd element of padding goes at the end.
    Upper,
    Lower,
}

impl AutoPad {
    pub fn of(n: &Node) -> Result<Self> {
        let modes = [
            ("NOTSET", Self::Explicit),
            ("", Self::Explicit),
            ("VALID", Self::Valid),
            ("SAME_UPPER", Self::Upper),
            ("SAME_LOWER", Self::Lower),
        ];
        n.choice("auto_pad", &modes)
    }

    /// The padding before and after, out of `total`.
    pub fn share(self, total: &Index) -> [Index; 2] {
        let (less, more) = (total / 2, total - total / 2);
        if self == Self::Upper { [less, more] } else { [more, less] }
    }
}

/// What the attributes say of one spatial axis.
#[derive(Clone)]
pub struct Taps {
    pub count: i64,
    pub stride: i64,
    pub dilation: i64,
    pub pads: [Index; 2],
}

impl Taps {
    /// One for each spatial axis of `x`.
    pub fn of(n: &Node, x: &Value, kernel: &[i64]) -> Result<Vec<Self>> {
        let rank = kernel.len();
        ensure!(
            x.rank() == rank + 2,
            "a kernel of rank {rank} needs an input of rank {}",
            rank + 2
        );
        let (strides, dilations) = (list(n, "strides", rank, 1)?, list(n, "dilations", rank, 1)?);
        let (pads, explicit) =
            (list(n, "pads", 2 * rank, 0)?, AutoPad::of(n)? == AutoPad::Explicit);
        let taps = |axis: usize| {
            let count = sizes::count("a kernel's size", kernel[axis])?;
            let pads = [axis, rank + axis].map(|side| if explicit { pads[side] } else { 0 }.into());
            Ok(Self { count, stride: strides[axis], dilation: dilations[axis], pads })
        };
        (0..rank).map(taps).collect()
    }

    /// The distance from the first tap to just beyond the last.
    pub fn span(&self) -> i64 {
        (self.count - 1) * self.dilation + 1
    }

    /// The size of the input that gives `positions` windows, padding included.
    pub fn reach(&self, positions: &Index) -> Index {
        (positions - 1) * self.stride + self.span()
    }
}

/// An attribute of `length` numbers, which default to the least that they may be.
pub fn list(n: &Node, name: &str, length: usize, least: i64) -> Result<Vec<i64>> {
    let given = n.attribute(name)?.filter(|list: &Vec<i64>| !list.is_empty());
    let list = given.unwrap_or_else(|| vec![least; length]);
    ensure!(list.len() == length, "{name} is {list:?}, but must have {length} numbers");
    let in_range = |number| (least..=i32::MAX.into()).contains(number);
    ensure!(list.iter().all(in_range), "{name} is {list:?}, which is out of range");
    Ok(list)
}

/// The window's way along one axis.
pub struct Slide {
    pub taps: Taps,
    pub positions: Index,
    /// How far the last window reaches beyond the padding.
    pub overhang: Index,
}

pub struct Window(pub Vec<Slide>);

impl Window {
    pub fn of(g: &mut Builder, n: &Node, x: &Value, kernel: &[i64]) -> Result<Self> {
        let (auto, ceil) = (AutoPad::of(n)?, n.get("ceil_mode", false)?);
        let slide = |(mut taps, size): (Taps, &Index)| {
            let padded = size + &taps.pads[0] + &taps.pads[1];
            let (room, mut overhang) = (&padded - taps.span(), Index::from(0));
            let positions = match auto {
                AutoPad::Upper | AutoPad::Lower => {
                    let positions = size.div_ceil(taps.stride);
                    taps.pads = auto.share(&(taps.reach(&positions) - size).greater(0));
                    positions
                }
                AutoPad::Explicit if ceil => {
                    // No window starts in the padding at the end.
                    let starts = (size + &taps.pads[0]).div_ceil(taps.stride);
                    let positions = (room.div_ceil(taps.stride) + 1).lesser(starts);
                    overhang = (taps.reach(&positions) - padded).greater(0);
                    positions
                }
                AutoPad::Explicit | AutoPad::Valid => room / taps.stride + 1,
            };
            Slide { taps, positions, overhang }
        };
        let taps = Taps::of(n, x, kernel)?;
        let window = Self(taps.into_iter().zip(&x.shape()[2..]).map(slide).collect());
        for slide in &window.0 {
            g.require(
                slide.positions.clone(),
                "the kernel is larger than an input of these sizes",
                x.shape(),
            )?;
        }
        g.require_shape(&window.kernel())?;
        Ok(window)
    }

    pub fn kernel(&self) -> Vec<Index> {
        self.0.iter().map(|slide| slide.taps.count.into()).collect()
    }

    /// The shape of a result with this batch and these channels.
    pub fn shape(&self, batch: &Index, channels: &Index) -> Vec<Index> {
        let positions = self.0.iter().map(|slide| &slide.positions);
        [batch, channels].into_iter().chain(positions).cloned().collect()
    }

    /// `x` with a border of `fill` wherever a window reaches outside it.
    pub fn pad(&self, g: &mut Builder, x: &Value, fill: Expr) -> Result<Value> {
        let sides =
            |Slide { taps, overhang, .. }: &Slide| [taps.pads[0].clone(), &taps.pads[1] + overhang];
        let sides = vec![Default::default(); 2].into_iter().chain(self.0.iter().map(sides));
        fill_border(g, x, &sides.collect_vec(), fill)
    }

    /// The index into the padded input that the result's element `at` reads for `tap`.
    pub fn source(&self, at: &[Index], tap: &[Index]) -> Vec<Index> {
        let spatial =
            itertools::izip!(&self.0, &at[2..], tap).map(|(Slide { taps, .. }, position, tap)| {
                position * taps.stride + tap * taps.dilation
            });
        at[..2].iter().cloned().chain(spatial).collect()
    }

    /// As [`Self::source`], into the input itself. It may be out of range.
    pub fn unpadded_source(&self, at: &[Index], tap: &[Index]) -> Vec<Index> {
        let mut index = self.source(at, tap);
        index[2..].iter_mut().zip(&self.0).for_each(|(i, slide)| *i = &*i - &slide.taps.pads[0]);
        index
    }
}
