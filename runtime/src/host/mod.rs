//! Sequential work in plain Rust, one file for each [`Host`] step.
//!
//! A step takes its inputs as the plan declares them, and returns its results or the reason why these
//! values have none. The runtime adds the node's name, and checks the results against the plan.

mod determinant;
mod least;
mod non_zero;
mod suppression;
mod unique;

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};
use tensor_ir::plan::Host;
use tensor_ir::{Element, Tensor, View};

pub fn run(host: &Host, inputs: &[View]) -> Result<Vec<Tensor>, String> {
    match host {
        Host::NonZero => non_zero::run(inputs[0]),
        Host::Least => least::run(inputs[0], inputs[1]),
        Host::Unique { sorted } => unique::run(inputs[0], *sorted),
        Host::Suppression { centred } => suppression::run(inputs, *centred),
        Host::Determinant => determinant::run(inputs[0]),
        Host::Entropy => Ok(vec![tensor(&[], vec![RandomState::new().hash_one(()) as i32])?]),
    }
}

fn elements<T: Element>(view: View<'_>) -> Result<Cow<'_, [T]>, String> {
    view.elements().map_err(|error| error.to_string())
}

fn tensor<T: Element>(shape: &[usize], elements: Vec<T>) -> Result<Tensor, String> {
    Tensor::new(shape, elements).map_err(|error| error.to_string())
}

/// An empty vector with room for a result whose size comes from data.
fn with_capacity<T>(elements: usize) -> Result<Vec<T>, String> {
    let mut vector = Vec::new();
    let refused = |_| format!("there is not enough memory for a result of {elements} elements");
    vector.try_reserve_exact(elements).map_err(refused)?;
    Ok(vector)
}
