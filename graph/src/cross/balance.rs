//! Scales that bring inputs and weights to about one. They are powers of two, and so lose nothing.
//!
//! Each channel's scale moves from its weights to its inputs, so that an input is as large as its
//! part in the results. Then each row and column is scaled as a whole. The error that is left is
//! that of rounding a row's typical result.

use crate::build::Table;
use crate::graph::Graph;
use tensor_ir::{Binary, DType, Expr, Index, Var};

/// Keeps squares from vanishing. What is below 1e-31 still does, and what is above 1e7 overflows.
const HEADROOM: f64 = (1u64 << 40) as f64;

/// The bits of a float that are left of it as a power of two.
const EXPONENT: i64 = 0x7f80_0000;

pub struct Scale {
    pub unit: Table,
    /// Zero where the unit is.
    pub inverse: Table,
}

impl Scale {
    /// For each of `axes`, `finish` of the power of two nearest to the root mean square of `x` over
    /// the `summed` axes. It is infinite if one of those is not finite.
    pub fn new(
        graph: &mut Graph,
        axes: &[Var],
        summed: &[Var],
        x: &Expr,
        finish: impl FnOnce(Expr) -> Expr,
    ) -> Self {
        let count = summed.iter().map(Var::extent).product::<Index>().estimate() as f64;
        let raised = x * HEADROOM;
        let squares = Expr::reduce_over(Binary::Add, summed.to_vec(), &raised * &raised);
        let above = squares.sqrt() * ((2.0 / count).sqrt() / HEADROOM);
        let power = (above.bitcast(DType::I32) & EXPONENT).bitcast(DType::F32);
        let unit = Table::new(graph, axes, &finish(power));
        let inverse = unit.at.abs().gt(0.0).select(&unit.at.reciprocal(), 0.0);
        Self { inverse: Table::new(graph, axes, &inverse), unit }
    }
}
