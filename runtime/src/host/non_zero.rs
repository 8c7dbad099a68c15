//! The coordinates of the true elements.

use itertools::Itertools;
use tensor_ir::{Tensor, View};

pub fn run(mask: View) -> Result<Vec<Tensor>, String> {
    let positions = || mask.bytes().iter().positions(|&byte| byte != 0);
    let (rank, count) = (mask.shape().len(), positions().count());
    let mut coordinates = super::with_capacity(rank * count)?;
    let mut stride = mask.bytes().len();
    for &size in mask.shape() {
        stride /= size.max(1);
        coordinates.extend(positions().map(|position| (position / stride % size) as i64));
    }
    Ok(vec![Tensor::new(&[rank, count], coordinates).expect("a coordinate for each axis")])
}
