//! Dense row-major tensors: owned, borrowed and mutably borrowed.
//!
//! The library's users see these types but not [`Scalar`], so the methods that need one are hidden.

use crate::{DType, Scalar};
use bytes::Bytes;
use itertools::Itertools;
use std::borrow::Cow;
use std::fmt;

/// A Rust type that tensors can be made of.
pub trait Element: bytemuck::NoUninit + bytemuck::CheckedBitPattern + Send + Sync {
    const DTYPE: DType;
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),*) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}
elements! {
    bool => Bool, i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64,
    u64 => U64, half::f16 => F16, half::bf16 => BF16, f32 => F32, f64 => F64
}

#[derive(Debug, thiserror::Error)]
pub enum TensorError {
    #[error("{dtype} {shape:?} needs {needed} bytes, but the data holds {held}")]
    Size { dtype: DType, shape: Vec<usize>, needed: u128, held: usize },
    #[error("the tensor holds {held}, not {asked}")]
    Type { held: DType, asked: DType },
}

fn check_size(dtype: DType, shape: &[usize], held: usize) -> Result<(), TensorError> {
    let needed = shape.iter().fold(dtype.size() as u128, |n, &size| n.saturating_mul(size as u128));
    if needed == held as u128 {
        return Ok(());
    }
    Err(TensorError::Size { dtype, shape: shape.to_vec(), needed, held })
}

/// An immutable tensor that owns or shares its memory. Cloning it copies no elements.
#[derive(Clone, PartialEq, Eq)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    data: Bytes,
}

/// A borrowed tensor.
#[derive(Clone, Copy)]
pub struct View<'a> {
    dtype: DType,
    shape: &'a [usize],
    data: &'a [u8],
}

/// A caller's buffer that a result is written into.
pub struct ViewMut<'a> {
    dtype: DType,
    shape: &'a [usize],
    data: &'a mut [u8],
}

struct Elements<T>(Vec<T>);

impl<T: Element> AsRef<[u8]> for Elements<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl Tensor {
    pub fn new<T: Element>(shape: &[usize], elements: Vec<T>) -> Result<Self, TensorError> {
        Self::from_bytes(T::DTYPE, shape, Bytes::from_owner(Elements(elements)))
    }

    /// From elements in the machine's byte order, which need not be aligned.
    pub fn from_bytes(dtype: DType, shape: &[usize], data: Bytes) -> Result<Self, TensorError> {
        check_size(dtype, shape, data.len())?;
        Ok(Self { dtype, shape: shape.to_vec(), data })
    }

    /// From values, each of which is converted to `dtype`.
    #[doc(hidden)]
    pub fn from_scalars(
        dtype: DType,
        shape: &[usize],
        values: impl IntoIterator<Item = Scalar>,
    ) -> Result<Self, TensorError> {
        let bytes = |value: Scalar| value.cast(dtype).encode(dtype).to_le_bytes();
        let data = values.into_iter().flat_map(|value| bytes(value).into_iter().take(dtype.size()));
        Self::from_bytes(dtype, shape, data.collect())
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn bytes(&self) -> &Bytes {
        &self.data
    }

    pub fn view(&self) -> View<'_> {
        View { dtype: self.dtype, shape: &self.shape, data: &self.data }
    }

    /// The elements. They are borrowed unless they are misaligned, which a model's outputs never are.
    pub fn elements<T: Element>(&self) -> Result<Cow<'_, [T]>, TensorError> {
        self.view().elements()
    }

    /// Every element, widened to its register type.
    #[doc(hidden)]
    pub fn scalars(&self) -> impl ExactSizeIterator<Item = Scalar> {
        self.view().scalars()
    }
}

impl<'a> View<'a> {
    pub fn new<T: Element>(shape: &'a [usize], elements: &'a [T]) -> Result<Self, TensorError> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(elements))
    }

    pub fn from_bytes(
        dtype: DType,
        shape: &'a [usize],
        data: &'a [u8],
    ) -> Result<Self, TensorError> {
        check_size(dtype, shape, data.len())?;
        Ok(Self { dtype, shape, data })
    }

    pub fn dtype(self) -> DType {
        self.dtype
    }

    pub fn shape(self) -> &'a [usize] {
        self.shape
    }

    pub fn bytes(self) -> &'a [u8] {
        self.data
    }

    /// The elements, borrowed if they are aligned.
    pub fn elements<T: Element>(self) -> Result<Cow<'a, [T]>, TensorError> {
        if T::DTYPE != self.dtype {
            return Err(TensorError::Type { held: self.dtype, asked: T::DTYPE });
        }
        Ok(bytemuck::checked::try_cast_slice(self.data).map(Cow::Borrowed).unwrap_or_else(|_| {
            let canonical = self.scalars().map(|value| value.encode(self.dtype).to_le_bytes());
            let read = |bytes: [u8; 8]| {
                bytemuck::checked::pod_read_unaligned::<T>(&bytes[..size_of::<T>()])
            };
            canonical.map(read).collect()
        }))
    }

    /// The element at this row-major position, widened to its register type.
    #[doc(hidden)]
    pub fn scalar(self, position: usize) -> Scalar {
        let size = self.dtype.size();
        let mut bits = [0; 8];
        bits[..size].copy_from_slice(&self.data[position * size..][..size]);
        Scalar::decode(self.dtype, u64::from_le_bytes(bits))
    }

    #[doc(hidden)]
    pub fn scalars(self) -> impl ExactSizeIterator<Item = Scalar> {
        (0..self.data.len() / self.dtype.size()).map(move |position| self.scalar(position))
    }

    /// A copy that owns its memory.
    pub fn to_tensor(self) -> Tensor {
        Tensor { dtype: self.dtype, shape: self.shape.to_vec(), data: self.data.to_vec().into() }
    }
}

impl<'a> ViewMut<'a> {
    pub fn new<T: Element + bytemuck::Pod>(
        shape: &'a [usize],
        elements: &'a mut [T],
    ) -> Result<Self, TensorError> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice_mut(elements))
    }

    pub fn from_bytes(
        dtype: DType,
        shape: &'a [usize],
        data: &'a mut [u8],
    ) -> Result<Self, TensorError> {
        check_size(dtype, shape, data.len())?;
        Ok(Self { dtype, shape, data })
    }

    pub fn view(&self) -> View<'_> {
        View { dtype: self.dtype, shape: self.shape, data: self.data }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.data
    }
}

impl fmt::Debug for View<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        let first = self.scalars().take(SHOWN).format(", ");
        let more = if self.scalars().len() > SHOWN { "..." } else { "" };
        write!(f, "{}{:?} [{first:#}]{more}", self.dtype, self.shape)
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}
