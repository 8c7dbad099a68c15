//! Counts a kernel's arithmetic for profiles: two operations for each term of a sum of products, and
//! one for any other term or element. Work that a schedule repeats is counted once.

use tensor_ir::{Binary, Expr, Index, Kind, Stage, Var};

pub fn of_stage(stage: &Stage) -> Index {
    let iterations = |axes: &[Var]| axes.iter().map(Var::extent).product::<Index>();
    iterations(&stage.axes)
        * match stage.value.reduction().map(Expr::kind) {
            Some(Kind::Reduce { op, axes, term }) => {
                iterations(axes) * if *op == Binary::Add && is_product(term) { 2 } else { 1 }
            }
            _ => 1.into(),
        }
}

fn is_product(term: &Expr) -> bool {
    match term.kind() {
        Kind::Binary(op, ..) => *op == Binary::Mul,
        Kind::Guard { then: inner, .. } | Kind::Lookup { body: inner, .. } => is_product(inner),
        _ => false,
    }
}
