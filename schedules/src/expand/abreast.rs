//! Works out a long expression for several vectors an operation at a time, so that their latencies
//! overlap and they share each constant. The vectors are those of one store, or of a few rows of a tile.

use super::Expander;
use super::vector::{Memo, Vector, varying};
use crate::nest::{Nest, Store};
use itertools::Itertools;
use tensor_ir::{DType, Expr, Kind, Var};

/// How many vectors are worked on at once.
pub const ABREAST: usize = 4;

/// The operations from which that is worthwhile: in one row, and in several, whose accumulators must
/// then make room.
const LEAST_OPERATIONS: usize = 4;
const LEAST_ACROSS_ROWS: usize = 12;

/// The operations of `expr` on such a `vector`, unless some are no plain arithmetic.
fn operations<'e>(expr: &'e Expr, vector: &Vector) -> Vec<&'e Expr> {
    let nodes = expr.nodes().into_iter().filter(|node| vector.has(node)).collect_vec();
    let is_plain = |node: &&Expr| {
        !matches!(node.kind(), Kind::Guard { .. } | Kind::Lookup { .. })
            && !vector.is_scalar_work(node)
            && node.dtype().bits() <= 32
    };
    if !nodes.iter().all(is_plain) {
        return Vec::new();
    }
    nodes.into_iter().filter(|node| !node.children().is_empty()).collect()
}

impl Expander<'_> {
    /// Leaves in `memo` the value of `expr` for each of the `vectors`, if that is worthwhile.
    pub(super) fn interleave(&mut self, expr: &Expr, vectors: &[Vector], memo: &mut Memo) {
        let [any, _, ..] = vectors else { return };
        let operations = operations(expr, any);
        if operations.len() >= LEAST_OPERATIONS {
            operations.into_iter().for_each(|node| self.operate(node, vectors, memo));
        }
    }

    fn operate(&mut self, node: &Expr, vectors: &[Vector], memo: &mut Memo) {
        for vector in vectors {
            let value = self.value(node, Some(vector), memo);
            if !node.is_shared() {
                memo.values.insert((node.id(), Some(vector.first)), value);
            }
        }
    }

    /// Runs an unrolled loop of `count` rows a few at a time, if its `body` stores a long expression
    /// for too few vectors.
    pub(super) fn store_abreast(&mut self, row: &Var, count: i64, body: &[Nest]) -> Option<()> {
        let [Nest::Store(store @ Store { lanes: Some((lane, most)), value, .. })] = body else {
            return None;
        };
        let is_plain = store.when.is_empty()
            && store.lookups.is_empty()
            && value.dtype() == DType::F32
            && !value.reads(store.buffer)
            && !lane.extent().mentions(row)
            && self.machine.lanes() > 1;
        let varying = &is_plain.then(|| varying(value, [lane]))?;
        let (whole, most) = self.all_lanes(lane, *most, varying);
        let vectors = whole.pieces(self.machine.lanes(), most).collect_vec();
        let (operations, together) = (operations(value, vectors.first()?), ABREAST / vectors.len());
        (operations.len() >= LEAST_ACROSS_ROWS && together > 1).then_some(())?;

        for rows in &(0..count).chunks(together) {
            let mut rows = rows.map(|number| (number, Memo::default())).collect_vec();
            for node in &operations {
                for (number, memo) in &mut rows {
                    self.values.insert(row.clone(), (*number).into());
                    self.operate(node, &vectors, memo);
                }
            }
            for (number, memo) in &mut rows {
                self.values.insert(row.clone(), (*number).into());
                let at = self.resolve_but(&store.at, Some(lane));
                vectors.iter().for_each(|vector| self.store_vector(store, &at, vector, memo));
            }
        }
        Some(())
    }
}
