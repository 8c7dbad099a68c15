//! How an item crosses the boundary of a branch or a loop, where only tensors pass and a size must
//! either be the same on every path or be bound afresh.

use crate::builder::Builder;
use crate::error::{Result, unsupported};
use crate::scope::Item;
use crate::sequence::{Members, Packed, Sequence, agreed};
use crate::sizes::TYPICAL_LENGTH;
use graph::Value;
use tensor_ir::{DType, Index, Var};

/// What is known of an item on every path. `None` stands for a size that varies.
#[derive(Clone, PartialEq)]
pub enum Layout {
    Tensor(DType, Vec<Option<Index>>),
    /// A packed sequence, with the sizes of its members.
    Sequence(DType, Vec<Option<Index>>),
    EmptySequence(DType),
    Absent,
}

/// A moment in an import. Sizes that a nested graph makes after it mean nothing outside that graph.
pub struct Boundary(Var);

impl Boundary {
    pub fn now() -> Self {
        Self(Var::size("boundary", 1))
    }

    fn visible(&self, size: &Index) -> Option<Index> {
        (!size.any_var(&mut |var| *var > self.0)).then(|| size.clone())
    }

    pub fn layout(&self, item: &Item) -> Result<Layout> {
        Ok(match item {
            Item::Tensor(value) => Layout::Tensor(
                value.dtype(),
                value.shape().iter().map(|size| self.visible(size)).collect(),
            ),
            Item::Sequence(sequence) => match sequence.shared()? {
                Some(shared) => {
                    let visible = shared.iter().map(|size| self.visible(size.as_ref()?));
                    Layout::Sequence(sequence.dtype, visible.collect())
                }
                None => Layout::EmptySequence(sequence.dtype),
            },
            Item::Absent => Layout::Absent,
        })
    }
}

/// A new size, which is added to `binds`.
pub fn varying(binds: &mut Vec<Var>) -> Index {
    let size = Var::size("varying", TYPICAL_LENGTH);
    binds.push(size.clone());
    Index::from(&size)
}

impl Layout {
    /// The most exact layout that fits the items of both.
    pub fn join(&self, other: &Self) -> Result<Self> {
        use Layout::{EmptySequence, Sequence, Tensor};
        Ok(match (self, other) {
            _ if self == other => self.clone(),
            (Tensor(a, sizes), Tensor(b, others)) if a == b => Tensor(*a, agreed(sizes, others)?),
            (Sequence(a, sizes), Sequence(b, others)) if a == b => {
                Sequence(*a, agreed(sizes, others)?)
            }
            (EmptySequence(a), filled @ Sequence(b, _))
            | (filled @ Sequence(b, _), EmptySequence(a))
                if a == b =>
            {
                filled.clone()
            }
            _ => return Err(unsupported!("a value whose type or presence the run decides")),
        })
    }

    /// The tensors that carry `item`.
    pub fn split(&self, g: &mut Builder, item: &Item) -> Result<Vec<Value>> {
        Ok(match (self, item) {
            (Self::Sequence(_, shared), Item::Sequence(sequence)) => {
                let Packed { data, shapes, .. } = sequence.pack(g, shared)?;
                vec![data, shapes]
            }
            (_, Item::Tensor(value)) => vec![value.clone()],
            _ => Vec::new(),
        })
    }

    /// The types and shapes of those tensors. Each size that varies is a new one in `binds`.
    pub fn declare(&self, binds: &mut Vec<Var>) -> Vec<(DType, Vec<Index>)> {
        let mut varying = || varying(binds);
        match self {
            Self::Tensor(dtype, sizes) => {
                vec![(
                    *dtype,
                    sizes.iter().map(|size| size.clone().unwrap_or_else(&mut varying)).collect(),
                )]
            }
            Self::Sequence(dtype, shared) => {
                vec![
                    (*dtype, vec![varying()]),
                    (DType::I64, vec![varying(), (shared.len() as i64).into()]),
                ]
            }
            Self::EmptySequence(_) | Self::Absent => Vec::new(),
        }
    }

    /// The item that the next of `values` carry.
    pub fn assemble(&self, values: &mut impl Iterator<Item = Value>) -> Item {
        let mut next = || values.next().expect("the tensors were declared by this layout");
        let sequence = |&dtype: &DType, members| Item::Sequence(Sequence { dtype, members });
        match self {
            Self::Tensor(..) => Item::Tensor(next()),
            Self::Sequence(dtype, shared) => sequence(
                dtype,
                Members::Packed(Packed { data: next(), shapes: next(), shared: shared.clone() }),
            ),
            Self::EmptySequence(dtype) => sequence(dtype, Members::Listed(Vec::new())),
            Self::Absent => Item::Absent,
        }
    }
}
