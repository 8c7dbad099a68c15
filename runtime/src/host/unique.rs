//! Groups equal rows.

use itertools::Itertools;
use tensor_ir::{Tensor, View};

pub fn run(keys: View, sorted: bool) -> Result<Vec<Tensor>, String> {
    let (rows, width) = (keys.shape()[0], keys.shape()[1]);
    let keys = super::elements::<i64>(keys)?;
    let row = |&n: &usize| &keys[n * width..][..width];
    let mut order = super::with_capacity(rows)?;
    order.extend(0..rows);
    order.sort_by_key(row);
    let mut groups = order.chunk_by(|a, b| row(a) == row(b)).collect_vec();
    if !sorted {
        groups.sort_unstable_by_key(|group| group[0]);
    }
    let mut owners = vec![0; rows];
    for (owner, group) in (0i64..).zip(&groups) {
        group.iter().for_each(|&n| owners[n] = owner);
    }
    let firsts = groups.iter().map(|group| group[0] as i64).collect();
    let counts = groups.iter().map(|group| group.len() as i64).collect();
    [firsts, owners, counts].into_iter().map(|list| super::tensor(&[list.len()], list)).collect()
}
