//! Determinants, by Gaussian elimination with partial pivoting.

use tensor_ir::{Tensor, View};

pub fn run(matrices: View) -> Result<Vec<Tensor>, String> {
    let (count, order) = (matrices.shape()[0], matrices.shape()[1]);
    let mut matrices = super::elements::<f64>(matrices)?.into_owned();
    let mut results = super::with_capacity(count)?;
    let area = order * order;
    results.extend((0..count).map(|n| eliminate(&mut matrices[n * area..][..area], order)));
    Ok(vec![super::tensor(&[count], results)?])
}

fn eliminate(mut rows: &mut [f64], order: usize) -> f64 {
    let mut determinant = 1.0;
    for column in 0..order {
        let (top, below) = rows.split_at_mut(order);
        let size = |row: &[f64]| row[column].abs();
        let largest = below.chunks_exact_mut(order).max_by(|a, b| size(a).total_cmp(&size(b)));
        if let Some(largest) = largest.filter(|row| size(row).total_cmp(&size(top)).is_gt()) {
            largest.swap_with_slice(top);
            determinant = -determinant;
        }
        if top[column] == 0.0 {
            return 0.0;
        }
        determinant *= top[column];
        for row in below.chunks_exact_mut(order) {
            let factor = row[column] / top[column];
            row[column..].iter_mut().zip(&top[column..]).for_each(|(x, y)| *x -= factor * y);
        }
        rows = below;
    }
    determinant
}
