//! Where a plan's results go: into memory that is found for them, or into the caller's.

use crate::block::Block;
use crate::{Error, Shaped};
use bytes::Bytes;
use tensor_ir::plan::TensorInfo;
use tensor_ir::{DType, Tensor, View, ViewMut};

pub trait Destination {
    /// The memory for `tensor`, which has turned out to have this shape.
    fn reserve(&mut self, tensor: &TensorInfo, shape: &[usize]) -> Result<&mut [u8], Error>;

    fn assign(&mut self, tensor: &TensorInfo, value: View) -> Result<(), Error> {
        if value.dtype() != tensor.dtype {
            return Err(mismatch("result", tensor, value.shape(), value));
        }
        self.reserve(tensor, value.shape())?.copy_from_slice(value.bytes());
        Ok(())
    }
}

fn mismatch(role: &'static str, tensor: &TensorInfo, shape: &[usize], given: View) -> Error {
    let (name, expected) = (tensor.name.clone(), Shaped::new(tensor.dtype, shape));
    Error::Mismatch { role, name, expected, given: given.into() }
}

impl Destination for ViewMut<'_> {
    fn reserve(&mut self, tensor: &TensorInfo, shape: &[usize]) -> Result<&mut [u8], Error> {
        if (self.view().dtype(), self.view().shape()) != (tensor.dtype, shape) {
            return Err(mismatch("the buffer for output", tensor, shape, self.view()));
        }
        Ok(self.bytes_mut())
    }
}

/// A result whose memory is kept from one use to the next, and grows when it must.
pub struct Owned {
    dtype: DType,
    shape: Vec<usize>,
    len: usize,
    block: Block,
}

impl Owned {
    pub fn several(count: usize) -> Vec<Self> {
        let empty = |_| Self { dtype: DType::U8, shape: vec![0], len: 0, block: Block::default() };
        (0..count).map(empty).collect()
    }

    pub fn view(&self) -> View<'_> {
        View::from_bytes(self.dtype, &self.shape, &self.block[..self.len]).expect("a whole tensor")
    }

    pub fn into_tensor(self) -> Tensor {
        let bytes = Bytes::from_owner(self.block).slice(..self.len);
        Tensor::from_bytes(self.dtype, &self.shape, bytes).expect("a whole tensor")
    }

    /// Adds `row`, which has the shape of the other rows, at the end of the first axis.
    pub fn push(&mut self, name: &str, row: &[u8]) -> Result<(), Error> {
        let len = self.len + row.len();
        if len > self.block.len() {
            let refused = || Error::out_of_memory(name, self.dtype, &self.shape);
            let mut block = Block::passing(len + self.len).ok_or_else(refused)?;
            block[..self.len].copy_from_slice(&self.block[..self.len]);
            self.block = block;
        }
        self.block[self.len..len].copy_from_slice(row);
        self.shape[0] += 1;
        self.len = len;
        Ok(())
    }
}

impl Destination for Owned {
    fn reserve(&mut self, tensor: &TensorInfo, shape: &[usize]) -> Result<&mut [u8], Error> {
        let len = shape.iter().copied().fold(tensor.dtype.size(), usize::saturating_mul);
        if len > self.block.len() {
            let refused = || Error::out_of_memory(&tensor.name, tensor.dtype, shape);
            self.block = Block::passing(len + self.len / 4).ok_or_else(refused)?;
        }
        (self.dtype, self.len) = (tensor.dtype, len);
        shape.clone_into(&mut self.shape);
        Ok(&mut self.block[..len])
    }
}
