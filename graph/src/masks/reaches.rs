//! How far each row of a mask reaches: to the last key that it does not hide.

use super::mask::Mask;
use crate::build::Value;
use crate::graph::{Form, Graph};
use std::slice;
use tensor_ir::{Binary, BufferId, DType, Expr, Index};

/// A key is hidden if its bias is this far below the greatest of its row.
pub const GAP: f64 = 5e8;

/// A row whose greatest bias is beyond this may be hidden altogether. Then all its keys count.
pub const GREATEST_BIAS: f64 = 1e6;

/// The keys up to which a reach is exact in 32 bits of any kind.
const MOST_KEYS: i64 = 1 << 24;

/// The share of all keys that may be in reach, if skipping is to pay for a look at the factors.
const GREATEST_SHARE: f64 = 0.8;

pub struct Reaches {
    table: Value,
    /// One if keys are worth skipping, and else zero.
    pub skips: Index,
    /// The node that binds `skips`.
    pub read: BufferId,
}

impl Reaches {
    pub fn new(graph: &mut Graph, mask: &Mask) -> Self {
        let (mut rows, keys) = (mask.shape(), mask.keys());
        rows.pop();
        // Where no key is looked at, every row counts as hidden altogether, and nothing is skipped.
        let are_few = (-keys + MOST_KEYS).greater(0).lesser(1);
        let seen = keys * &mask.pays * are_few;
        let seen = slice::from_ref(&seen);
        let greatest = graph.compute_as(Form::Table, DType::F32, &rows, |row| {
            Expr::reduce(Binary::Max, seen, |key| mask.at(row, &key[0]))
        });
        let number = |index: &Index| Expr::index(index).cast(DType::I32);
        let reaches = graph.compute_as(Form::Table, DType::I32, &rows, |row| {
            let greatest = greatest.at(row);
            let last = Expr::reduce(Binary::Larger, seen, |key| {
                let is_shown = !mask.at(row, &key[0]).lt(&greatest - GAP);
                is_shown.select(&number(&key[0]), 0.0)
            });
            greatest.abs().lt(GREATEST_BIAS).select(&(last + 1), number(&keys.lesser(MOST_KEYS)))
        });
        let skips = graph.compute_as(Form::Table, DType::I64, &[], |_| {
            let reached = Expr::sum(&rows, |row| reaches.at(row).cast(DType::F32));
            let all = Expr::index(rows.iter().product::<Index>() * &seen[0]).cast(DType::F32);
            reached.lt(all * GREATEST_SHARE).cast(DType::I64)
        });
        let read = graph.next_id();
        Self { table: reaches, skips: graph.read_size(&skips, 1), read }
    }

    pub fn at(&self, row: &[Index]) -> Expr {
        self.table.at(row)
    }
}
