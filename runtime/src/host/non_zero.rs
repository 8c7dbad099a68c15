//! The coordinates of the true elements.

use tensor_ir::{Tensor, View};

pub fn run(mask: View) -> Result<Vec<Tensor>, String> {
    let count = mask.bytes().iter().filter(|&&byte| byte != 0).count();
    let rank = mask.shape().len();
    let mut coordinates = super::with_capacity(rank * count + 1)?;
    let mut stride = mask.bytes().len();
    for &size in mask.shape().iter().filter(|_| count > 0) {
        stride /= size;
        let (mut next, end) = (coordinates.len(), coordinates.len() + count);
        // Each element writes its coordinate, and only a true one keeps it, so nothing branches.
        coordinates.resize(end + 1, 0);
        for block in mask.bytes().chunks_exact(stride * size) {
            for (coordinate, run) in (0i64..).zip(block.chunks_exact(stride)) {
                for &byte in run {
                    coordinates[next] = coordinate;
                    next += usize::from(byte != 0);
                }
            }
        }
        coordinates.truncate(end);
    }
    Ok(vec![Tensor::new(&[rank, count], coordinates).expect("a coordinate for each axis")])
}
