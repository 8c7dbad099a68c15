//! `Resize` and `Upsample`, one axis at a time.

use super::interpolate::{Beyond, Filter, Sampler, interpolated, number, precision};
use super::prelude::*;
use super::quantize::clamped;

pub const OPERATORS: &[Operator] = &[
    op("Upsample", 7, |g, n| upsample(g, n, &n.required::<Vec<f64>>("scales")?)),
    op("Upsample", 9, upsample_by_input),
    op("Resize", 10, upsample_by_input),
    op("Resize", 11, resize),
];

/// Where in the input an output element lies.
#[derive(Clone, Copy, PartialEq)]
enum Transform {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    TensorflowHalfPixel,
    AlignCorners,
    Asymmetric,
    Crop,
}

const TRANSFORMS: &[(&str, Transform)] = &[
    ("half_pixel", Transform::HalfPixel),
    ("half_pixel_symmetric", Transform::HalfPixelSymmetric),
    ("pytorch_half_pixel", Transform::PytorchHalfPixel),
    ("tf_half_pixel_for_nn", Transform::TensorflowHalfPixel),
    ("align_corners", Transform::AlignCorners),
    ("asymmetric", Transform::Asymmetric),
    ("tf_crop_and_resize", Transform::Crop),
];

#[derive(Clone, Copy)]
enum Rounding {
    HalfDown,
    HalfUp,
    Down,
    Up,
    /// Before opset 11: up when shrinking, else down.
    ByScale,
}

const ROUNDINGS: &[(&str, Rounding)] = &[
    ("round_prefer_floor", Rounding::HalfDown),
    ("round_prefer_ceil", Rounding::HalfUp),
    ("floor", Rounding::Down),
    ("ceil", Rounding::Up),
];

struct Method {
    filter: Filter,
    transform: Transform,
    rounding: Rounding,
    antialias: bool,
    exclude_outside: bool,
    /// The value of whatever a crop takes from outside the input.
    extrapolation: f64,
}

/// What happens to one axis.
struct Stretch {
    axis: usize,
    from: Index,
    to: Index,
    /// `None` if it is `to / from`.
    scale: Option<f64>,
    /// The start and end of a crop, as shares of the axis.
    region: [f64; 2],
}

const WHOLE_AXIS: [f64; 2] = [0.0, 1.0];

fn floats(g: &mut Builder, value: &Value) -> Result<Vec<f64>> {
    Ok(g.contents(value)?.scalars().map(Scalar::to_f64).collect())
}

fn upsample_by_input(g: &mut Builder, n: &Node) -> Result<Value> {
    let scales = floats(g, n.input(1)?)?;
    upsample(g, n, &scales)
}

fn upsample(g: &mut Builder, n: &Node, scales: &[f64]) -> Result<Value> {
    let x = n.input(0)?;
    let method = Method {
        filter: n.choice("mode", &[("nearest", Filter::Nearest), ("linear", Filter::Linear)])?,
        transform: Transform::Asymmetric,
        rounding: Rounding::ByScale,
        antialias: false,
        exclude_outside: false,
        extrapolation: 0.0,
    };
    let stretches = by_scales(g, x, &(0..x.rank()).collect_vec(), scales)?;
    method.apply(g, x, stretches)
}

fn resize(g: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let cubic = Filter::Cubic(n.get("cubic_coeff_a", -0.75)?);
    let filters = [("nearest", Filter::Nearest), ("linear", Filter::Linear), ("cubic", cubic)];
    let method = Method {
        filter: n.choice("mode", &filters)?,
        transform: n.choice("coordinate_transformation_mode", TRANSFORMS)?,
        rounding: n.choice("nearest_mode", ROUNDINGS)?,
        antialias: n.get("antialias", false)?,
        exclude_outside: n.get("exclude_outside", false)?,
        extrapolation: n.get("extrapolation_value", 0.0)?,
    };
    let axes = sizes::axes(&n.get("axes", (0..x.rank() as i64).collect_vec())?, x.rank())?;
    let given = |position| Ok(n.optional(position)?.filter(|value| value.elements() != 0));
    let [region, scales, sizes]: [Result<_>; 3] = [1, 2, 3].map(given);
    let mut stretches = match (scales?, sizes?) {
        (Some(scales), None) => floats(g, scales).and_then(|s| by_scales(g, x, &axes, &s))?,
        (None, Some(sizes)) => by_sizes(g, n, &axes, sizes)?,
        _ => return Err(invalid!("either scales or sizes must be given, but not both")),
    };
    if let (Transform::Crop, Some(region)) = (method.transform, region?) {
        let region = floats(g, region)?;
        ensure!(region.len() == 2 * axes.len(), "the region must have two ends for each axis");
        for (position, stretch) in stretches.iter_mut().enumerate() {
            stretch.region = [region[position], region[axes.len() + position]];
        }
    }
    method.apply(g, x, stretches)
}

fn by_scales(g: &mut Builder, x: &Value, axes: &[usize], scales: &[f64]) -> Result<Vec<Stretch>> {
    ensure!(scales.len() == axes.len(), "there must be {} scales", axes.len());
    let stretch = |(&axis, &scale): (&usize, &f64)| {
        ensure!(scale > 0.0 && scale < 1e9, "a scale cannot be {scale}");
        let from = x.shape()[axis].clone();
        let to = scaled_size(g, &from, scale);
        Ok(Stretch { axis, from, to, scale: Some(scale), region: WHOLE_AXIS })
    };
    axes.iter().zip(scales).map(stretch).collect()
}

/// `size * scale`, in single precision and rounded down, as ONNX's shape inference has it.
fn scaled_size(g: &mut Builder, size: &Index, scale: f64) -> Index {
    const DENOMINATOR: i64 = 64;
    let (numerator, divisor) = (scale * DENOMINATOR as f64, scale.recip().round());
    if numerator.fract() == 0.0 {
        size * numerator as i64 / DENOMINATOR
    } else if divisor.recip() as f32 == scale as f32 && scale * divisor >= 1.0 {
        size / divisor as i64
    } else {
        g.data_size(number(DType::F32, size) * scale)
    }
}

fn by_sizes(g: &mut Builder, n: &Node, axes: &[usize], sizes: &Value) -> Result<Vec<Stretch>> {
    let (shape, sizes) = (n.input(0)?.shape(), g.pinned_indices(sizes)?);
    ensure!(sizes.len() == axes.len(), "there must be {} sizes", axes.len());
    let fills = |(&axis, to): (&usize, &Index)| shape[axis] == 0 && (-to).is_negative();
    ensure!(!axes.iter().zip(&sizes).any(fills), "an empty axis has no elements to stretch");
    let stretch = |(&axis, to): (&usize, Index)| Stretch {
        axis,
        from: shape[axis].clone(),
        to,
        scale: None,
        region: WHOLE_AXIS,
    };
    let mut stretches = axes.iter().zip(sizes).map(stretch).collect_vec();
    type Choice = fn(f64, f64) -> f64;
    let policies: [(_, Option<Choice>); 3] =
        [("stretch", None), ("not_larger", Some(f64::min)), ("not_smaller", Some(f64::max))];
    if let Some(choose) = n.choice("keep_aspect_ratio_policy", &policies)? {
        let mut scales = stretches.iter().map(|stretch| stretch.fixed_scale(g));
        let scale = scales.fold_ok(f64::NAN, choose)?;
        for stretch in &mut stretches {
            stretch.to = ((g.fixed(&stretch.from)? as f64 * scale).round() as i64).into();
            stretch.scale = Some(scale);
        }
    }
    Ok(stretches)
}

impl Stretch {
    fn fixed_scale(&self, g: &Builder) -> Result<f64> {
        match self.scale {
            Some(scale) => Ok(scale),
            None => Ok(g.fixed(&self.to)? as f64 / g.fixed(&self.from)? as f64),
        }
    }

    /// The scale, if it is a whole number.
    fn factor(&self) -> Option<i64> {
        let factor = self.to.estimate() / self.from.estimate().max(1);
        let exact = self.to == &self.from * factor && self.scale.is_none_or(|s| s == factor as f64);
        (exact && factor > 0 && self.region == WHOLE_AXIS).then_some(factor)
    }
}

impl Method {
    fn apply(&self, g: &mut Builder, x: &Value, mut stretches: Vec<Stretch>) -> Result<Value> {
        let shifts = self.transform == Transform::TensorflowHalfPixel;
        stretches.retain(|stretch| shifts || stretch.factor() != Some(1));
        // Lookups along inner axes cost the most, so they go where the tensor is smallest.
        stretches.sort_by_key(|stretch| match stretch.to.estimate() < stretch.from.estimate() {
            true => (0, stretch.axis as i64),
            false => (1, -(stretch.axis as i64)),
        });
        let mut y = x.clone();
        for stretch in &stretches {
            y = self.along(g, &y, stretch)?;
        }
        let dtype = x.dtype();
        Ok(match y.dtype() != dtype && dtype.is_integer() {
            true => g.compute(dtype, y.shape(), |i| clamped(&y.at(i).round(), dtype)),
            false => g.cast(&y, dtype),
        })
    }

    fn along(&self, g: &mut Builder, x: &Value, stretch: &Stretch) -> Result<Value> {
        let (axis, real) = (stretch.axis, precision(x.dtype()));
        let shape = replaced(x.shape(), axis, &stretch.to);
        g.require_shape(&shape)?;
        if stretch.to == 0 {
            return Ok(g.fill(x.dtype(), &shape, 0.into()));
        }
        let nearest = self.filter == Filter::Nearest;
        if nearest && let Some(source) = self.repeated(stretch) {
            return Ok(g.compute(x.dtype(), &shape, |i| x.at(&replaced(i, axis, source(&i[axis])))));
        }
        let last = number(real, &stretch.from - 1);
        let exact = g.compute(real, &shape[axis..=axis], |i| self.coordinate(stretch, real, &i[0]));
        let bandwidth =
            if self.antialias && !nearest { stretch.fixed_scale(g)?.min(1.0) } else { 1.0 };
        let coordinates = g.unary(&exact, |x| match self.filter {
            Filter::Nearest => self.rounded(&x, stretch),
            Filter::Linear if bandwidth == 1.0 => x.larger(0.0).smaller(&last),
            _ => x,
        });
        let excludes = self.exclude_outside && !nearest;
        let beyond = if excludes { Beyond::Zeros } else { Beyond::Edge };
        let sampler = Sampler { size: &stretch.from, filter: self.filter, bandwidth, beyond };
        let taps = sampler.taps(g, &coordinates)?;
        let taps = [if excludes || bandwidth < 1.0 { taps.normalized(g) } else { taps }];
        let y = g.compute(if nearest { x.dtype() } else { real }, &shape, |i| {
            let element = |source: Index| x.at(&replaced(i, axis, source));
            match nearest {
                true => taps[0].read(&0.into(), &i[axis..=axis], element),
                false => interpolated(&taps, &i[axis..=axis], |at| element(at[0].clone())),
            }
        });
        if stretch.region == WHOLE_AXIS {
            return Ok(y);
        }
        Ok(g.compute(y.dtype(), &shape, |i| {
            let x = exact.at(&i[axis..=axis]);
            (x.ge(0.0) & x.le(last)).select(&y.at(i), self.extrapolation)
        }))
    }

    fn coordinate(&self, stretch: &Stretch, real: DType, position: &Index) -> Expr {
        let [x, from, to] = [position, &stretch.from, &stretch.to].map(|index| number(real, index));
        let scale = stretch.scale.map_or_else(|| &to / &from, |scale| x.like(scale));
        let centred = (&x + 0.5) / &scale - 0.5;
        let [start, end] = stretch.region;
        match self.transform {
            Transform::HalfPixel => centred,
            Transform::HalfPixelSymmetric => (from - to / scale) / 2.0 + centred,
            Transform::PytorchHalfPixel => to.gt(1.0).select(&centred, 0.0),
            Transform::TensorflowHalfPixel => (x + 0.5) / scale,
            Transform::Asymmetric => x / scale,
            Transform::AlignCorners => x * (from - 1.0) / (to - 1.0).larger(1.0),
            Transform::Crop => {
                let (last, steps) = (from - 1.0, to - 1.0);
                let along = x * (end - start) * &last / &steps + &last * start;
                steps.gt(0.0).select(&along, last * ((start + end) / 2.0))
            }
        }
    }

    fn rounded(&self, x: &Expr, stretch: &Stretch) -> Expr {
        match self.rounding {
            Rounding::HalfDown => (x - 0.5).ceil(),
            Rounding::HalfUp => (x + 0.5).floor(),
            Rounding::ByScale if stretch.scale < Some(1.0) => x.ceil(),
            Rounding::Up => x.ceil(),
            Rounding::Down | Rounding::ByScale => x.floor(),
        }
    }

    /// The nearest source of each position as plain index arithmetic, if elements only repeat.
    fn repeated(&self, stretch: &Stretch) -> Option<impl Fn(&Index) -> Index> {
        let factor = stretch.factor()?;
        // Both offsets count in steps of `1 / (2 * factor)` input elements.
        let origin = match self.transform {
            Transform::HalfPixel | Transform::HalfPixelSymmetric | Transform::PytorchHalfPixel => {
                1 - factor
            }
            Transform::TensorflowHalfPixel => 1,
            Transform::Asymmetric => 0,
            Transform::AlignCorners | Transform::Crop => return None,
        };
        let bias = match self.rounding {
            Rounding::HalfDown => factor - 1,
            Rounding::HalfUp => factor,
            Rounding::Down | Rounding::ByScale => 0,
            Rounding::Up => 2 * factor - 1,
        };
        let (shift, last) = ((origin + bias).div_euclid(2), &stretch.from - 1);
        Some(move |position: &Index| match shift {
            0 => position / factor,
            _ => ((position + shift) / factor).greater(0).lesser(&last),
        })
    }
}
