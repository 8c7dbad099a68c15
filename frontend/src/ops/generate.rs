//! Constants, and tensors that are made from a few numbers.

use super::elementwise::numeric;
use super::prelude::*;

pub const OPERATORS: &[Operator] = &[
    op("Constant", 1, constant),
    op("ConstantOfShape", 9, constant_of_shape),
    op("Range", 11, range),
    op("EyeLike", 9, eye_like),
    op("OneHot", 9, one_hot),
    op("Trilu", 14, trilu),
];

fn constant(g: &mut Builder, n: &Node) -> Result<Value> {
    let [attribute] = &n.proto.attribute[..] else {
        return Err(invalid!("it must have exactly one attribute"));
    };
    let tensor = match attribute.name.as_str() {
        name @ "value" => n.required(name)?,
        name @ "value_int" => Tensor::new(&[], vec![n.required::<i64>(name)?])?,
        name @ "value_float" => Tensor::new(&[], vec![n.required::<f64>(name)? as f32])?,
        name @ "value_ints" => {
            let ints: Vec<i64> = n.required(name)?;
            Tensor::new(&[ints.len()], ints)?
        }
        name @ "value_floats" => {
            let floats: Vec<f64> = n.required(name)?;
            Tensor::new(&[floats.len()], floats.iter().map(|&x| x as f32).collect())?
        }
        other => return Err(unsupported!("a constant given as {other:?}")),
    };
    Ok(g.constant(tensor))
}

fn constant_of_shape(g: &mut Builder, n: &Node) -> Result<Value> {
    let shape = g.indices(n.input(0)?)?;
    g.require_shape(&shape)?;
    let value = n.get("value", Tensor::new(&[], vec![0f32])?)?;
    let element = value.scalars().exactly_one().map_err(|_| invalid!("it must have one value"))?;
    Ok(g.fill(value.dtype(), &shape, element))
}

fn range(g: &mut Builder, n: &Node) -> Result<Value> {
    let inputs = [numeric(n.input(0)?)?, n.input(1)?, n.input(2)?];
    same_type(&inputs)?;
    let [start, limit, delta] = inputs.map(|input| g.single(input));
    let (start, limit, delta) = (start?, limit?, delta?);
    let moves = g.data_size(!delta.equals(0));
    g.require(moves - 1, "the step of a range is zero", &[])?;
    let dtype = inputs[0].dtype();

    let [first, end, step] = inputs.map(|input| whole_number(g, input));
    let step = step.and_then(|step| step.as_constant()).filter(|&step| step != 0);
    if let (Some(first), Some(end), Some(step)) = (first, end, step) {
        let count = ((end - &first) * step.signum()).div_ceil(step.abs()).greater(0);
        return g.checked(dtype, &[count], |i| Expr::index(&i[0] * step + first));
    }
    let count = g.data_size(steps([&start, &limit, &delta]).smaller(sizes::TAME));
    g.checked(dtype, &[count], |i| Expr::index(&i[0]).cast(start.dtype()) * delta + &start)
}

/// How many elements a range has, from its start, its limit and its step.
fn steps(range: [&Expr; 3]) -> Expr {
    let dtype = range[0].dtype();
    if dtype.is_float() {
        let [start, limit, delta] = range.map(|x| x.cast(DType::F64));
        // Rounding the quotient to the inputs' precision makes 0.3 / 0.1 three steps.
        return ((limit - start) / delta).cast(dtype).ceil().larger(0.0);
    }
    let [start, limit, delta] = range.map(|x| x.cast(DType::I64));
    let (low, high) = (delta.lt(0).select(&limit, &start), delta.lt(0).select(&start, &limit));
    // The distance between two signed numbers fits only in an unsigned one.
    let [first, end, stride] = [&low, &high, &delta.abs()].map(|x| x.cast(DType::U64));
    low.lt(high).select(&((end - first - 1) / stride + 1), 0)
}

/// The only element of `value`, if it is known to be an integer that is safe to compute with, even
/// one that is held as a float.
fn whole_number(g: &mut Builder, value: &Value) -> Option<Index> {
    let value = g.integer_sources.get(value).unwrap_or(value).clone();
    if !value.dtype().is_float() {
        return g.known(&value)?.pop().filter(|x| x.offset().saturating_abs() < sizes::TAME);
    }
    let number = value.uniform()?.to_f64();
    (number.fract() == 0.0 && number.abs() < sizes::TAME as f64).then(|| (number as i64).into())
}

fn eye_like(g: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let (dtype, diagonal) = (n.get("dtype", x.dtype())?, sizes::tamed(n.get("k", 0)?.into()));
    Ok(g.compute(dtype, dims::<2>(x)?, |i| {
        let distance = &i[1] - &i[0] - diagonal;
        Expr::guard([-&distance, distance], Expr::number(dtype, 1.0), 0.0)
    }))
}

fn one_hot(g: &mut Builder, n: &Node) -> Result<Value> {
    let (indices, values) = (n.input(0)?, n.input(2)?);
    let axis = sizes::axis(n.get("axis", -1)?, indices.rank() + 1)?;
    g.same_shape(values.shape(), &[2.into()])?;
    let depth = g.cast(n.input(1)?, DType::I64);
    let depth = g.index(&depth)?;
    let mut shape = indices.shape().to_vec();
    shape.insert(axis, depth.clone());
    g.checked(values.dtype(), &shape, |i| {
        let hot = indices.at(&[&i[..axis], &i[axis + 1..]].concat()).cast(DType::I64);
        let is_hot = hot.equals(Expr::index(&i[axis])) | hot.equals(Expr::index(&i[axis] - depth));
        is_hot.select(&values.at(&[1.into()]), values.at(&[0.into()]))
    })
}

fn trilu(g: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let row = sizes::axis(-2, x.rank())?;
    let diagonal = n.optional(1)?.map_or(Ok(0.into()), |k| g.index(k).map(sizes::tamed))?;
    let side = if n.get("upper", true)? { 1 } else { -1 };
    Ok(g.compute(x.dtype(), x.shape(), |i| {
        Expr::guard([(&i[row + 1] - &i[row] - diagonal) * side], x.at(i), 0)
    }))
}
