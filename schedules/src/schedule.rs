//! A schedule: steps, and other steps for particular sizes. Its text form has one step a line.

use crate::{Error, Step};
use itertools::Itertools;
use std::borrow::Cow;
use std::fmt::{self, Display, Formatter};
use std::str::FromStr;
use tensor_ir::plan::MAX_ELEMENTS;
use tensor_ir::{Index, Kernel, Var};

/// With no steps, each stage is computed whole, one after another, by plain nested loops: its own
/// axes, then those of its reduction.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schedule {
    pub steps: Vec<Step>,
    /// The first whose ranges hold in a run takes the place of `steps`.
    pub variants: Vec<Variant>,
}

/// Other steps for when each of some sizes is in a range: `when rows = 96..160, batch = 1`.
#[derive(Clone, Debug, PartialEq)]
pub struct Variant {
    pub ranges: Vec<SizeRange>,
    pub steps: Vec<Step>,
}

/// The values of one of a kernel's sizes, with both ends included.
#[derive(Clone, Debug, PartialEq)]
pub struct SizeRange {
    pub size: String,
    pub least: i64,
    pub most: i64,
}

impl Variant {
    /// Steps for when `size` is one, as in a decoder's step.
    pub(crate) fn when_one(size: &Var, steps: Vec<Step>) -> Self {
        Self { ranges: vec![SizeRange { size: size.name().into(), least: 1, most: 1 }], steps }
    }

    /// The kernel that the steps apply to, in which a size that has a single value is that number.
    pub fn specialise<'a>(&self, kernel: &'a Kernel) -> Result<Cow<'a, Kernel>, Error> {
        let mut single = self.ranges.iter().filter(|range| range.least == range.most);
        single.try_fold(Cow::Borrowed(kernel), |kernel, range| {
            Ok(Cow::Owned(kernel.specialised(range.size_in(&kernel)?, range.least)))
        })
    }

    /// The same, in which each other size is seen not to exceed its range. A GPU's shared memory needs that.
    pub(crate) fn bounded(&self, kernel: &Kernel) -> Result<Kernel, Error> {
        let bound = |range: &SizeRange| {
            let size = range.size_in(kernel)?;
            let is_single = range.least == range.most;
            Ok((
                size.clone(),
                if is_single { range.most.into() } else { Index::from(size).lesser(range.most) },
            ))
        };
        Ok(kernel.with_sizes(&self.ranges.iter().map(bound).collect::<Result<Vec<_>, _>>()?))
    }

    /// Zero when all the ranges hold, and else one.
    pub(crate) fn misses(&self, kernel: &Kernel) -> Result<Index, Error> {
        let distance = self.ranges.iter().try_fold(Index::default(), |farthest, range| {
            let size = Index::from(range.size_in(kernel)?);
            Ok(farthest.greater((-&size + range.least).greater(size - range.most)))
        });
        distance.map(|distance| distance.lesser(1))
    }
}

impl SizeRange {
    fn size_in<'a>(&self, kernel: &'a Kernel) -> Result<&'a Var, Error> {
        let refuse = |reason: String| Error::about(&self.size, reason);
        if !(0 <= self.least && self.least <= self.most && self.most <= MAX_ELEMENTS) {
            return Err(refuse(format!("its range must rise, and lie within 0..{MAX_ELEMENTS}")));
        }
        let size = kernel.sizes.iter().find(|size| size.name() == self.size);
        size.ok_or_else(|| refuse("the kernel has no such size".into()))
    }

    fn parse(text: &str) -> Option<Self> {
        let (size, values) = text.split_once('=')?;
        let (least, most) = values.split_once("..").unwrap_or((values, values));
        let [least, most] = [least, most].map(|number| number.trim().parse().ok());
        Some(Self { size: size.trim().into(), least: least?, most: most? })
    }
}

impl From<Vec<Step>> for Schedule {
    fn from(steps: Vec<Step>) -> Self {
        Self { steps, variants: Vec::new() }
    }
}

impl Display for SizeRange {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { size, least, most } = self;
        write!(f, "{size} = {}", [least, most].iter().dedup().format(".."))
    }
}

impl Display for Schedule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.steps.iter().try_for_each(|step| writeln!(f, "{step}"))?;
        self.variants.iter().try_for_each(|Variant { ranges, steps }| {
            writeln!(f, "when {}", ranges.iter().format(", "))?;
            steps.iter().try_for_each(|step| writeln!(f, "{step}"))
        })
    }
}

impl FromStr for Schedule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut schedule = Self::default();
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
            if let Some(("when", ranges)) = line.split_once(char::is_whitespace) {
                schedule.variants.push(variant(line, ranges)?);
            } else {
                let variant = schedule.variants.last_mut();
                variant.map_or(&mut schedule.steps, |it| &mut it.steps).push(line.parse()?);
            }
        }
        Ok(schedule)
    }
}

/// The variant, as yet without steps, that a `line` with these `ranges` opens.
fn variant(line: &str, ranges: &str) -> Result<Variant, Error> {
    let ranges = ranges.split(',').map(SizeRange::parse).collect::<Option<_>>();
    ranges.map(|ranges| Variant { ranges, steps: Vec::new() }).ok_or_else(|| {
        Error::about(line, "expected ranges of sizes, as in `when rows = 96..160, batch = 1`")
    })
}
