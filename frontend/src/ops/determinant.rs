//! The determinant, whose pivoting makes it a host step.

use super::prelude::*;
use tensor_ir::plan::{Call, Host};

pub const OPERATORS: &[Operator] = &[op("Det", 11, determinant)];

fn determinant(g: &mut Builder, n: &Node) -> Result<Value> {
    let x = n.float_input(0)?;
    let [batch @ .., rows, columns] = x.shape() else {
        return Err(invalid!("the input must hold matrices"));
    };
    g.same_size(rows, columns)?;
    let count: Index = batch.iter().product();
    let matrices = g.reshape(x, &[count.clone(), rows.clone(), columns.clone()]);
    let matrices = g.cast(&matrices, DType::F64);
    let results = g.call(
        Call::Host(Host::Determinant),
        &[matrices],
        &[(DType::F64, vec![count])],
        Vec::new(),
    );
    let results = g.reshape(&results[0], batch);
    Ok(g.cast(&results, x.dtype()))
}
