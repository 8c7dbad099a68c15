//! `Pack` and `Unpack`. Groups of codes are the digits of numbers, whose bits are strung together
//! and cut into words, lowest first.

use super::prelude::*;

pub const OPERATORS: &[Operator] = &[op("Pack", 29, pack), op("Unpack", 29, unpack)];

struct Scheme {
    axis: usize,
    radix: i64,
    digits: i64,
    /// The bits of each group's number.
    width: i64,
    /// The weight of each digit.
    powers: Value,
}

impl Scheme {
    fn of(g: &mut Builder, n: &Node) -> Result<Self> {
        let given: [Option<i64>; 3] =
            [n.attribute("bits")?, n.attribute("radix")?, n.attribute("group_size")?];
        let (radix, digits): (i64, i64) = match given {
            [Some(bits @ 1..=8), None, None] => (1 << bits, 1),
            [None, Some(radix @ 2..=256), Some(digits @ 1..63)] => (radix, digits),
            _ => return Err(invalid!("it needs 1 to 8 bits, or a radix and a group size")),
        };
        let end =
            radix.checked_pow(digits as u32).ok_or_else(|| invalid!("a group is too large"))?;
        let powers = (0..digits as u32).map(|digit| radix.pow(digit)).collect();
        Ok(Self {
            axis: sizes::axis(n.get("axis", -1)?, n.input(0)?.rank())?,
            radix,
            digits,
            width: i64::from((end - 1).ilog2()) + 1,
            powers: g.constant(Tensor::new(&[digits as usize], powers)?),
        })
    }

    fn groups(&self, codes: &Index) -> Index {
        codes.div_ceil(self.digits)
    }

    fn words(&self, codes: &Index, word: DType) -> Result<Index> {
        ensure!(matches!(word, DType::U8 | DType::U32), "words cannot have the type {word}");
        Ok((self.groups(codes) * self.width).div_ceil(i64::from(word.bits())))
    }

    /// The bits of `x`, whose elements have `from` each, as `count` numbers of `to` each.
    fn recut(&self, g: &mut Builder, x: &Value, from: i64, count: &Index, to: i64) -> Value {
        g.compute(DType::I64, &replaced(x.shape(), self.axis, count), |i| {
            Expr::sum(&[to.into()], |r| {
                let bit = &i[self.axis] * to + &r[0];
                let source = replaced(i, self.axis, &bit / from);
                let element = Expr::within(&source, x.shape(), x.at(&source), 0).cast(DType::I64);
                ((element >> Expr::index(bit % from)) & 1) << Expr::index(&r[0])
            })
        })
    }
}

fn pack(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, scheme, word) =
        (n.integer_input(0)?, Scheme::of(g, n)?, n.get("output_type", DType::U8)?);
    let (axis, count) = (scheme.axis, &x.shape()[scheme.axis]);
    let groups = g.compute(DType::I64, &replaced(x.shape(), axis, scheme.groups(count)), |i| {
        Expr::sum(scheme.powers.shape(), |r| {
            let code = replaced(i, axis, &i[axis] * scheme.digits + &r[0]);
            Expr::within(&code, x.shape(), x.at(&code), 0).cast(DType::I64) * scheme.powers.at(r)
        })
    });
    let words =
        scheme.recut(g, &groups, scheme.width, &scheme.words(count, word)?, word.bits().into());
    Ok(g.cast(&words, word))
}

fn unpack(g: &mut Builder, n: &Node) -> Result<Value> {
    let (x, scheme, count) = (n.input(0)?, Scheme::of(g, n)?, g.pinned_index(n.input(1)?)?);
    let (axis, shape) = (scheme.axis, replaced(x.shape(), scheme.axis, &count));
    g.require_shape(&shape)?;
    g.same_size(&x.shape()[axis], &scheme.words(&count, x.dtype())?)?;
    let groups = scheme.recut(g, x, x.dtype().bits().into(), &scheme.groups(&count), scheme.width);
    Ok(g.compute(DType::U8, &shape, |i| {
        let group = groups.at(&replaced(i, axis, &i[axis] / scheme.digits));
        group / scheme.powers.at(&[&i[axis] % scheme.digits]) % scheme.radix
    }))
}
