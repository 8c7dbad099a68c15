//! Sequential work in plain Rust, one file for each [`Host`] step.
//!
//! A step takes its inputs as the plan declares them, and returns its results or the reason why these
//! values have none. The runtime adds the node's name, and checks the results against the plan.

mod non_zero;

use tensor_ir::plan::Host;
use tensor_ir::{Tensor, View};

pub fn run(host: &Host, inputs: &[View]) -> Result<Vec<Tensor>, String> {
    match host {
        Host::NonZero => non_zero::run(inputs[0]),
    }
}

/// An empty vector with room for a result whose size comes from data.
fn with_capacity<T>(elements: usize) -> Result<Vec<T>, String> {
    let mut vector = Vec::new();
    let refused = |_| format!("there is not enough memory for a result of {elements} elements");
    vector.try_reserve_exact(elements).map_err(refused)?;
    Ok(vector)
}
