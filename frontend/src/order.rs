//! Puts every list of nodes in an order in which values are made before they are read, and
//! refuses cycles and names that nothing defines.

use crate::error::{Error, invalid, unsupported};
use crate::proto::{FunctionProto, GraphProto, ModelProto, NodeProto};
use itertools::Itertools;
use petgraph::algo::toposort;
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashMap;

/// A name that a list of nodes reads but does not define.
struct Free {
    name: String,
    reader: String,
}

pub fn sort(model: &mut ModelProto) -> Result<(), Error> {
    let mut free = Vec::new();
    for graph in model.graph.iter_mut() {
        free.extend(sort_graph(graph)?);
    }
    for FunctionProto { node, input, output, .. } in &mut model.functions {
        free.extend(sort_nodes(node, input.iter(), output.iter())?);
    }
    match free.into_iter().next() {
        Some(Free { name, reader }) => {
            Err(invalid!("it reads {name:?}, which nothing defines").at(reader))
        }
        None => Ok(()),
    }
}

fn sort_graph(graph: &mut GraphProto) -> Result<Vec<Free>, Error> {
    if !graph.sparse_initializer.is_empty() {
        return Err(unsupported!("it has sparse weights").at(format!("graph {:?}", graph.name)));
    }
    let inputs = graph.input.iter().map(|input| &input.name);
    let given = inputs.chain(graph.initializer.iter().map(|tensor| &tensor.name));
    sort_nodes(&mut graph.node, given, graph.output.iter().map(|output| &output.name))
}

fn sort_nodes<'a>(
    nodes: &mut Vec<NodeProto>,
    given: impl Iterator<Item = &'a String>,
    outputs: impl Iterator<Item = &'a String>,
) -> Result<Vec<Free>, Error> {
    let captures: Vec<_> = nodes.iter_mut().map(sort_subgraphs).try_collect()?;
    let place = |node: &NodeProto| format!("node {:?}", node.label());

    let mut makers: FxHashMap<_, _> = given.map(|name| (name, None)).collect();
    for (position, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            if makers.insert(name, Some(position)).is_some() {
                return Err(invalid!("{name:?} is defined twice").at(place(node)));
            }
        }
    }

    let (mut edges, mut free) = (Vec::new(), Vec::new());
    for (position, (node, captured)) in nodes.iter().zip(captures).enumerate() {
        for name in node.input.iter().filter(|name| !name.is_empty()) {
            match makers.get(name) {
                Some(maker) => edges.extend(maker.map(|maker| (maker, position))),
                None => free.push(Free { name: name.clone(), reader: place(node) }),
            }
        }
        for capture in captured {
            match makers.get(&capture.name) {
                Some(maker) => edges.extend(maker.map(|maker| (maker, position))),
                None => free.push(capture),
            }
        }
    }
    let unmade = outputs.filter(|name| !makers.contains_key(name));
    free.extend(unmade.map(|name| Free { name: name.clone(), reader: "an output".into() }));

    if edges.iter().any(|(maker, reader)| maker >= reader) {
        let mut dag = DiGraph::<(), (), usize>::from_edges(edges);
        (dag.node_count()..nodes.len()).for_each(|_| _ = dag.add_node(()));
        let cycle = |at: NodeIndex<_>| invalid!("it is on a cycle").at(place(&nodes[at.index()]));
        let order = toposort(&dag, None).map_err(|error| cycle(error.node_id()))?;
        *nodes = order.iter().map(|at| std::mem::take(&mut nodes[at.index()])).collect();
    }
    Ok(free)
}

/// The decoder's own limit on nesting bounds this recursion.
fn sort_subgraphs(node: &mut NodeProto) -> Result<Vec<Free>, Error> {
    let subgraphs = node.attribute.iter_mut().filter_map(|attribute| attribute.g.as_deref_mut());
    subgraphs.map(sort_graph).flatten_ok().collect()
}
