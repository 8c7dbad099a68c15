//! The body of a model-local function, as one call sees it.

use crate::error::Result;
use crate::proto::{AttributeProto, FunctionProto, NodeProto};
use crate::scope::Scope;
use prost::Message;

/// So many bytes of a copied attribute count as a node. A subgraph that is passed from call to call
/// can double each time, without ever being imported.
const BYTES_PER_NODE: usize = 16;

/// The function's nodes, with each reference to an attribute replaced by the caller's value, or
/// else by the default, or else dropped.
pub fn specialise(
    scope: &Scope,
    function: &FunctionProto,
    call: &NodeProto,
) -> Result<Vec<NodeProto>> {
    let given: Vec<_> = call.attribute.iter().chain(&function.attribute_proto).collect();
    let mut nodes = function.node.clone();
    resolve(scope, &mut nodes, &given)?;
    Ok(nodes)
}

fn resolve(scope: &Scope, nodes: &mut [NodeProto], given: &[&AttributeProto]) -> Result<()> {
    for node in nodes {
        for mut attribute in std::mem::take(&mut node.attribute) {
            if attribute.ref_attr_name.is_empty() {
                if let Some(graph) = &mut attribute.g {
                    resolve(scope, &mut graph.node, given)?;
                }
                node.attribute.push(attribute);
            } else if let Some(&value) = given.iter().find(|it| it.name == attribute.ref_attr_name)
            {
                let shared = value.t.as_ref().map_or(0, |tensor| tensor.raw_data.len());
                scope.spend((value.encoded_len() - shared) / BYTES_PER_NODE)?;
                node.attribute.push(AttributeProto { name: attribute.name, ..value.clone() });
            }
        }
    }
    Ok(())
}
