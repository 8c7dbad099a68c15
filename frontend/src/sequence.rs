//! Sequences of tensors. One whose length is known is a list in the importer, and costs nothing
//! when the model runs. Any other is packed into two ordinary tensors.

use crate::builder::Builder;
use crate::error::{Result, unsupported};
use crate::ops::running;
use crate::sizes::replaced;
use graph::Value;
use itertools::Itertools;
use tensor_ir::{Binary, DType, Expr, Index};

#[derive(Clone)]
pub struct Sequence {
    pub dtype: DType,
    pub members: Members,
}

#[derive(Clone)]
pub enum Members {
    Listed(Vec<Value>),
    Packed(Packed),
}

/// Any number of tensors of one rank.
#[derive(Clone)]
pub struct Packed {
    /// The members' elements, end to end.
    pub data: Value,
    /// The members' shapes, as `int64 [length, rank]`.
    pub shapes: Value,
    /// The sizes that all members are known to share.
    pub shared: Vec<Option<Index>>,
}

/// The sizes on which two descriptions of one rank agree.
pub fn agreed(a: &[Option<Index>], b: &[Option<Index>]) -> Result<Vec<Option<Index>>> {
    if a.len() != b.len() {
        return Err(unsupported!("a rank that is {} or {}, as the run decides", a.len(), b.len()));
    }
    Ok(a.iter().zip(b).map(|(a, b)| a.clone().filter(|_| a == b)).collect())
}

fn all_known(shape: &[Index]) -> Vec<Option<Index>> {
    shape.iter().cloned().map(Some).collect()
}

impl Sequence {
    pub fn length(&self) -> Index {
        match &self.members {
            Members::Listed(list) => (list.len() as i64).into(),
            Members::Packed(packed) => packed.length().clone(),
        }
    }

    /// The sizes that all members share, or `None` if there is no member to tell the rank.
    pub fn shared(&self) -> Result<Option<Vec<Option<Index>>>> {
        match &self.members {
            Members::Listed(list) => {
                let shapes = list.iter().map(|member| Ok(all_known(member.shape())));
                shapes.reduce(|a, b| agreed(&a?, &b?)).transpose()
            }
            Members::Packed(packed) => Ok(Some(packed.shared.clone())),
        }
    }

    /// The packed form. An empty list takes the sizes `if_empty`.
    pub fn pack(&self, g: &mut Builder, if_empty: &[Option<Index>]) -> Result<Packed> {
        let list = match &self.members {
            Members::Listed(list) => list,
            Members::Packed(packed) => return Ok(packed.clone()),
        };
        let shared = self.shared()?.unwrap_or_else(|| if_empty.to_vec());
        let row = [1.into(), (shared.len() as i64).into()];
        let mut data = vec![g.fill(self.dtype, &[0.into()], 0.into())];
        let mut shapes = vec![g.fill(DType::I64, &replaced(&row, 0, 0), 0.into())];
        for member in list {
            data.push(g.reshape(member, &[member.elements()]));
            shapes.push(g.sizes(DType::I64, &row, member.shape().to_vec()));
        }
        let [data, shapes] = [data, shapes].map(|parts| g.concat(&parts.iter().collect_vec(), 0));
        Ok(Packed { data: data?, shapes: shapes?, shared })
    }
}

/// Each position is one that the caller has checked against the length.
impl Packed {
    fn length(&self) -> &Index {
        &self.shapes.shape()[0]
    }

    fn size(&self, member: &Index, axis: usize) -> Expr {
        self.shapes.at(&[member.clone(), (axis as i64).into()])
    }

    /// Where the member at `position` starts in the data.
    fn start(&self, g: &mut Builder, position: &Index) -> Index {
        if position == self.length() {
            return self.data.elements();
        }
        if let Some(each) = self.shared.iter().cloned().product::<Option<Index>>() {
            return position * each;
        }
        let sizes = |member: &Index| {
            (0..self.shared.len()).map(|axis| self.size(member, axis)).collect_vec()
        };
        let elements =
            |r: &[Index]| sizes(&r[0]).into_iter().fold(Expr::index(1), |all, size| all * size);
        g.data_size(Expr::sum(std::slice::from_ref(position), elements))
    }

    /// The elements of the data from `start` up to `end`.
    fn elements(&self, g: &mut Builder, start: &Index, end: &Index) -> Result<Value> {
        g.require_shape(&[start.clone(), end - start, self.data.elements() - end])?;
        Ok(g.narrow(&self.data, 0, start, &(end - start)))
    }

    pub fn member(&self, g: &mut Builder, position: &Index) -> Result<Value> {
        let size = |(axis, shared): (usize, &Option<Index>)| {
            shared.clone().unwrap_or_else(|| g.data_size(self.size(position, axis)))
        };
        let shape = self.shared.iter().enumerate().map(size).collect_vec();
        let start = self.start(g, position);
        let elements = self.elements(g, &start, &(&start + shape.iter().product::<Index>()))?;
        Ok(g.reshape(&elements, &shape))
    }

    /// The members before `from`, then those of `new`, then those from `to` on.
    pub fn splice(&self, g: &mut Builder, [from, to]: [&Index; 2], new: &Self) -> Result<Self> {
        let shared = agreed(&self.shared, &new.shared)?;
        let (cut, resumed) = (self.start(g, from), self.start(g, to));
        let front = self.elements(g, &0.into(), &cut)?;
        let back = self.elements(g, &resumed, &self.data.elements())?;
        let data = g.concat(&[&front, &new.data, &back], 0)?;
        let front = g.narrow(&self.shapes, 0, &0.into(), from);
        let back = g.narrow(&self.shapes, 0, to, &(self.length() - to));
        Ok(Self { data, shapes: g.concat(&[&front, &new.shapes, &back], 0)?, shared })
    }

    /// The size along `axis`, in which the members are required to agree.
    fn common_size(&self, g: &mut Builder, axis: usize) -> Result<Index> {
        if let Some(size) = &self.shared[axis] {
            return Ok(size.clone());
        }
        let extreme = |op| Expr::reduce(op, &self.shapes.shape()[..1], |r| self.size(&r[0], axis));
        let (least, most) = (g.data_size(extreme(Binary::Min)), g.data_size(extreme(Binary::Max)));
        g.same_size(&least, &most)
    }

    /// The members along a new axis.
    pub fn stack(&self, g: &mut Builder, axis: usize) -> Result<Value> {
        let sizes: Vec<_> =
            (0..self.shared.len()).map(|axis| self.common_size(g, axis)).try_collect()?;
        let shape = [&self.shapes.shape()[..1], &sizes].concat();
        let elements = self.elements(g, &0.into(), &shape.iter().product())?;
        let stacked = g.reshape(&elements, &shape);
        Ok(g.move_axis(&stacked, 0, axis))
    }

    /// The members end to end along `axis`, on which their sizes may differ.
    pub fn concat(&self, g: &mut Builder, axis: usize) -> Result<Value> {
        if let Some(each) = &self.shared[axis] {
            let stacked = self.stack(g, axis)?;
            let mut shape = stacked.shape().to_vec();
            shape.splice(axis..axis + 2, [self.length() * each]);
            return Ok(g.reshape(&stacked, &shape));
        }
        let members = &self.shapes.shape()[..1];
        let size = |other| match other == axis {
            true => Ok(g.data_size(Expr::sum(members, |r| self.size(&r[0], axis)))),
            false => self.common_size(g, other),
        };
        let shape: Vec<_> = (0..self.shared.len()).map(size).try_collect()?;
        let [outer, inner] =
            [&shape[..axis], &shape[axis + 1..]].map(|sizes| sizes.iter().product::<Index>());
        if outer == 1 {
            let elements = self.elements(g, &0.into(), &shape.iter().product())?;
            return Ok(g.reshape(&elements, &shape));
        }
        let lengths = g.compute(DType::I64, members, |i| self.size(&i[0], axis));
        let ends = running(g, &lengths, 0, |end, length| end + length);
        let owners = g.compute(DType::I64, &shape[axis..=axis], |i| {
            Expr::sum(members, |r| ends.at(r).le(Expr::index(&i[0])).cast(DType::I64))
        });
        let joined = g.compute(
            self.data.dtype(),
            &[outer.clone(), shape[axis].clone(), inner.clone()],
            |i| {
                let row = owners.at(&i[1..2]).lookup(self.length(), |owner| {
                    let (length, end) =
                        (lengths.at(std::slice::from_ref(&owner)), ends.at(&[owner]));
                    (end - &length) * Expr::index(&outer - 1)
                        + length * Expr::index(&i[0])
                        + Expr::index(&i[1])
                });
                let position = row * Expr::index(&inner) + Expr::index(&i[2]);
                position.lookup(&self.data.elements(), |at| self.data.at(&[at]))
            },
        );
        Ok(g.reshape(&joined, &shape))
    }
}
