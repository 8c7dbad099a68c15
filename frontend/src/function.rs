//! The body of a model-local function, as one call sees it.

use crate::proto::{AttributeProto, FunctionProto, NodeProto};

/// The function's nodes, with each reference to an attribute replaced by the caller's value, or
/// else by the default, or else dropped.
pub fn specialise(function: &FunctionProto, call: &NodeProto) -> Vec<NodeProto> {
    let given: Vec<_> = call.attribute.iter().chain(&function.attribute_proto).collect();
    let mut nodes = function.node.clone();
    resolve(&mut nodes, &given);
    nodes
}

fn resolve(nodes: &mut [NodeProto], given: &[&AttributeProto]) {
    for node in nodes {
        node.attribute.retain_mut(|attribute| {
            if attribute.ref_attr_name.is_empty() {
                attribute.g.iter_mut().for_each(|graph| resolve(&mut graph.node, given));
                return true;
            }
            let Some(&value) = given.iter().find(|value| value.name == attribute.ref_attr_name)
            else {
                return false;
            };
            *attribute =
                AttributeProto { name: std::mem::take(&mut attribute.name), ..value.clone() };
            true
        });
    }
}
