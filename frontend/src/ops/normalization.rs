//! Normalisations. Statistics are kept in the register type, and a variance is the mean of squared
//! deviations, which does not cancel when the mean is large.

use super::prelude::*;
use super::reduce::mean;
use super::slice::fill_border;

pub const OPERATORS: &[Operator] = &[
    multi("LayerNormalization", 1, layer),
    op("RMSNormalization", 23, rms),
    multi("BatchNormalization", 7, batch),
    op("InstanceNormalization", 1, instance),
    op("GroupNormalization", 18, group),
    op("MeanVarianceNormalization", 9, mean_variance),
    op("LpNormalization", 1, lp),
    op("LRN", 1, local_response),
];

/// A tensor with zero mean and unit variance over some axes. The statistics keep those axes.
pub struct Standardized {
    pub value: Value,
    pub mean: Value,
    pub inverse_deviation: Value,
}

struct Moments {
    mean: Value,
    deviations: Value,
    variance: Value,
}

fn moments(g: &mut Builder, x: &Value, axes: &[usize]) -> Moments {
    let average = mean(g, x, axes, |x| x);
    let deviations = g.compute(average.dtype(), x.shape(), |i| x.at(i) - average.broadcast_at(i));
    let variance = mean(g, &deviations, axes, |x| &x * &x);
    Moments { mean: average, deviations, variance }
}

/// `x` divided by the root of `squares + epsilon`, and the factor that does it.
fn divide_by_root(g: &mut Builder, x: &Value, squares: &Value, epsilon: f64) -> (Value, Value) {
    let factor = g.unary(squares, |squares| (squares + epsilon).sqrt().reciprocal());
    (g.compute(factor.dtype(), x.shape(), |i| x.at(i) * factor.broadcast_at(i)), factor)
}

pub fn standardize(g: &mut Builder, x: &Value, axes: &[usize], epsilon: f64) -> Standardized {
    let Moments { mean, deviations, variance } = moments(g, x, axes);
    let (value, inverse_deviation) = divide_by_root(g, &deviations, &variance, epsilon);
    Standardized { value, mean, inverse_deviation }
}

/// `x` with a root mean square of one over `axes`, and the factor that gives it that.
pub fn unit_rms(g: &mut Builder, x: &Value, axes: &[usize], epsilon: f64) -> (Value, Value) {
    let squares = mean(g, x, axes, |x| &x * &x);
    divide_by_root(g, x, &squares, epsilon)
}

/// `x * scale + bias` as a `dtype`. The scale and the bias broadcast to `x`.
pub fn affine(
    g: &mut Builder,
    dtype: DType,
    x: &Value,
    scale: &Value,
    bias: Option<&Value>,
) -> Result<Value> {
    let scale = g.stretch(scale, x.shape())?;
    let bias = bias.map(|bias| g.stretch(bias, x.shape())).transpose()?;
    Ok(g.compute(dtype, x.shape(), |i| {
        let at = |value: &Value| value.broadcast_at(i).cast(x.dtype().register());
        bias.iter().fold(at(x) * at(&scale), |product, bias| product + at(bias))
    }))
}

/// A vector with one element for each channel of `x`, shaped to broadcast along axis 1.
pub fn per_channel(g: &mut Builder, x: &Value, vector: &Value) -> Result<Value> {
    let channels = &x.shape()[sizes::axis(1, x.rank())?];
    g.same_shape(vector.shape(), std::slice::from_ref(channels))?;
    Ok(g.reshape(vector, &replaced(&vec![1.into(); x.rank() - 1], 0, &vector.shape()[0])))
}

fn epsilon(n: &Node) -> Result<f64> {
    n.get("epsilon", 1e-5f32.into())
}

/// The axes from the node's `axis` on.
pub fn trailing_axes(n: &Node) -> Result<Vec<usize>> {
    let rank = n.input(0)?.rank();
    Ok((sizes::axis(n.get("axis", -1)?, rank)?..rank).collect())
}

fn layer(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (x, stash) = (n.float_input(0)?, n.get("stash_type", DType::F32)?);
    let standard = standardize(g, x, &trailing_axes(n)?, epsilon(n)?);
    let y = affine(g, x.dtype(), &standard.value, n.input(1)?, n.optional(2)?)?;
    Ok(vec![y, g.cast(&standard.mean, stash), g.cast(&standard.inverse_deviation, stash)])
}

fn rms(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, scale) = (n.float_input(0)?, n.float_input(1)?);
    let (unit, _) = unit_rms(g, x, &trailing_axes(n)?, epsilon(n)?);
    affine(g, scale.dtype(), &unit, scale, None)
}

/// Scales and shifts each channel of `x` by the node's inputs 1 and 2.
fn channel_affine(g: &mut Builder, n: &Node, x: &Value) -> Result<Value> {
    let (scale, bias) = (per_channel(g, x, n.input(1)?)?, per_channel(g, x, n.input(2)?)?);
    affine(g, n.input(0)?.dtype(), x, &scale, Some(&bias))
}

fn batch(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    if n.get("training_mode", false)? {
        return batch_in_training(g, n);
    }
    if (1..5).any(|output| n.wants(output)) {
        return Err(unsupported!("statistics as outputs, without training_mode"));
    }
    let (x, epsilon) = (n.float_input(0)?, epsilon(n)?);
    let (dtype, spatial) = (x.dtype().register(), n.get("spatial", true)? && x.rank() > 1);
    let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|position| {
        let given = g.cast(n.input(position)?, dtype);
        if spatial { per_channel(g, x, &given) } else { Ok(given) }
    });
    let factor = g.map(dtype, [&scale?, &variance?], |[scale, variance]| {
        scale / (variance + epsilon).sqrt()
    })?;
    let shift =
        g.map(dtype, [&bias?, &mean?, &factor], |[bias, mean, factor]| bias - mean * factor)?;
    Ok(vec![affine(g, x.dtype(), x, &factor, Some(&shift))?])
}

fn batch_in_training(g: &mut Builder, n: &Node) -> Result<Vec<Value>> {
    let (x, momentum) = (n.float_input(0)?, n.get("momentum", 0.9)?);
    let moments = moments(g, x, &(0..x.rank()).filter(|&axis| axis != 1).collect_vec());
    let (unit, _) = divide_by_root(g, &moments.deviations, &moments.variance, epsilon(n)?);
    let mut outputs = vec![channel_affine(g, n, &unit)?];
    for (running, current) in [(n.input(3)?, moments.mean), (n.input(4)?, moments.variance)] {
        let current = g.reshape(&current, &x.shape()[1..2]);
        let blend =
            |[old, new]: [Expr; 2]| old.cast(new.dtype()) * momentum + new * (1.0 - momentum);
        outputs.push(g.map(running.dtype(), [running, &current], blend)?);
    }
    Ok(outputs)
}

/// Standardises runs of `members` channels.
fn standardize_groups(g: &mut Builder, x: &Value, members: &Index, epsilon: f64) -> Result<Value> {
    // Each channel would pool its whole group, which is little work only beside a plane of like size.
    let plane: Index = x.shape()[2..].iter().product();
    if members.estimate() / 8 <= plane.estimate() {
        return Ok(standardize_by_channel(g, x, members, epsilon));
    }
    let shape = [x.shape()[0].clone(), g.divide(&x.shape()[1], members)?, members * plane];
    let rows = g.reshape(x, &shape);
    let standard = standardize(g, &rows, &[2], epsilon).value;
    Ok(g.reshape(&standard, x.shape()))
}

/// Finds each group's moments through its channels' own, so that the large reductions and the
/// result keep the shape, and with it the layout, of `x`.
fn standardize_by_channel(g: &mut Builder, x: &Value, members: &Index, epsilon: f64) -> Value {
    let spatial = (2..x.rank()).collect_vec();
    let pooled = |g: &mut Builder, each: Value| {
        g.compute(each.dtype(), each.shape(), |i| {
            let member = |r: &[Index]| each.at(&replaced(i, 1, &i[1] / members * members + &r[0]));
            Expr::sum(std::slice::from_ref(members), member)
                / Expr::index(members).cast(each.dtype())
        })
    };
    let means = mean(g, x, &spatial, |x| x);
    let average = pooled(g, means);
    let deviations = g.compute(average.dtype(), x.shape(), |i| x.at(i) - average.broadcast_at(i));
    let squares = mean(g, &deviations, &spatial, |x| &x * &x);
    let variance = pooled(g, squares);
    divide_by_root(g, &deviations, &variance, epsilon).0
}

/// Group normalisation of `x`, with the node's scale and bias for each group.
fn by_groups(g: &mut Builder, n: &Node, x: &Value, members: &Index) -> Result<Value> {
    let standard = standardize_groups(g, x, members, epsilon(n)?)?;
    let mut spread = |position| {
        let each = n.input(position)?;
        let groups = g.divide(&x.shape()[1], members)?;
        g.same_size(&each.elements(), &groups)?;
        let each = g.reshape(each, &[groups]);
        let channels = g.compute(each.dtype(), &x.shape()[1..2], |i| each.at(&[&i[0] / members]));
        per_channel(g, x, &channels)
    };
    let (scale, bias) = (spread(1)?, spread(2)?);
    affine(g, x.dtype(), &standard, &scale, Some(&bias))
}

fn instance(g: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.float_input(0)?;
    // Exporters spell group normalisation as this operator on a reshaped tensor.
    if let Some(whole) = g.reshaped_from(x)
        && let ([batch, channels, ..], [same, groups, ..]) = (whole.shape(), x.shape())
        && batch == same
        && let Some((channels, groups @ 1..)) = channels.as_constant().zip(groups.as_constant())
        && channels > 0
        && channels % groups == 0
    {
        let y = by_groups(g, n, &whole, &(channels / groups).into())?;
        return Ok(g.reshape(&y, x.shape()));
    }
    let standard = standardize(g, x, &(2..x.rank()).collect_vec(), epsilon(n)?);
    channel_affine(g, n, &standard.value)
}

fn group(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, groups) = (n.float_input(0)?, sizes::count("num_groups", n.required("num_groups")?)?);
    let members = g.divide(&x.shape()[sizes::axis(1, x.rank())?], &groups.into())?;
    // Before opset 21, there is a scale and a bias for each group.
    if n.opset < 21 && n.input(1)?.elements() == groups {
        return by_groups(g, n, x, &members);
    }
    let standard = standardize_groups(g, x, &members, epsilon(n)?)?;
    channel_affine(g, n, &standard)
}

fn mean_variance(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, epsilon) = (n.float_input(0)?, n.get("epsilon", 1e-9)?);
    let axes = sizes::axes(&n.get("axes", vec![0, 2, 3])?, x.rank())?;
    let axes = if axes.is_empty() { (0..x.rank()).collect() } else { axes };
    let Moments { deviations, variance, .. } = moments(g, x, &axes);
    let factor = g.unary(&variance, |variance| (variance.sqrt() + epsilon).reciprocal());
    affine(g, x.dtype(), &deviations, &factor, None)
}

fn lp(g: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.float_input(0)?;
    let axes = [sizes::axis(n.get("axis", -1)?, x.rank())?];
    let norm = match n.get("p", 2)? {
        1 => g.reduce(Binary::Add, x, &axes, |x| x.abs()),
        2 => {
            let squares = g.reduce(Binary::Add, x, &axes, |x| &x * &x);
            g.unary(&squares, |squares| squares.sqrt())
        }
        p => return Err(invalid!("p is {p}, but must be 1 or 2")),
    };
    g.map(x.dtype(), [x, &norm], |[x, norm]| (!norm.equals(0.0)).select(&(x / norm), 0.0))
}

fn local_response(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, size) = (n.float_input(0)?, sizes::count("size", n.required("size")?)?);
    let (alpha, beta, bias) = (n.get("alpha", 1e-4)?, n.get("beta", 0.75)?, n.get("bias", 1.0)?);
    let mut sides = vec![[Index::from(0), Index::from(0)]; x.rank()];
    sides[sizes::axis(1, x.rank())?] = [((size - 1) / 2).into(), (size / 2).into()];
    let dtype = x.dtype().register();
    let squares = g.map(dtype, [x], |[x]| &x * &x)?;
    let squares = fill_border(g, &squares, &sides, Expr::number(dtype, 0.0))?;
    let nearby = g.compute(dtype, x.shape(), |i| {
        Expr::sum(&[size.into()], |r| squares.at(&replaced(i, 1, &i[1] + &r[0])))
    });
    g.map(x.dtype(), [x, &nearby], |[x, nearby]| {
        x * (nearby * (alpha / size as f64) + bias).pow(-beta)
    })
}
