//! The operators that ONNX Runtime's optimiser and quantiser write.

pub mod attention;
pub mod blocks;
pub mod fused;
pub mod quantized;

use super::prelude::*;
use super::{ImportFn, MICROSOFT};

const fn op(name: &'static str, import: ImportFn<Value>) -> Operator {
    super::op(name, 1, import).domain(MICROSOFT)
}

const fn multi(name: &'static str, import: ImportFn<Vec<Value>>) -> Operator {
    super::multi(name, 1, import).domain(MICROSOFT)
}

/// `x` plus the node's input `position`, if it has one.
fn plus(g: &mut Builder, n: &Node, x: &Value, position: usize) -> Result<Value> {
    let Some(addend) = n.optional(position)? else { return Ok(x.clone()) };
    let addend = g.stretch(addend, x.shape())?;
    g.map(x.dtype(), [x, &addend], |[x, addend]| addend.cast(x.dtype()) + x)
}

/// Refuses a node that has any of these inputs, or sets any of these integer attributes.
fn refuse(n: &Node, inputs: &[(usize, &str)], attributes: &[&str]) -> Result<()> {
    for (position, name) in inputs {
        if n.optional(*position)?.is_some() {
            return Err(unsupported!("the input {name}"));
        }
    }
    for name in attributes {
        if n.get(name, false)? {
            return Err(unsupported!("the attribute {name}"));
        }
    }
    Ok(())
}
