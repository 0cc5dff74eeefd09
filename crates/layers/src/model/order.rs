//! From symbols to a graph, with the layers in Keras's order. Files name weights by that order.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tinsmith_tensor::{Error, ErrorKind, Result};

use super::graph::unused_name;
use super::symbol::Call;
use super::{Argument, Graph, SharedLayer, Symbol};
use crate::Layer;

#[track_caller]
pub(super) fn graph_between(inputs: &[Symbol], outputs: &[Symbol], nesting: [Argument; 2]) -> Result<Graph> {
    let refuse = |subject: &str, reason: &str| Error::new(ErrorKind::Argument, subject, reason);
    let described: Option<Vec<_>> = inputs.iter().map(|input| input.call.input.clone()).collect();
    let described = described.ok_or_else(|| refuse("inputs", "each must come from `Symbol::input`"))?;
    let given: HashSet<_> = inputs.iter().map(|input| Arc::as_ptr(&input.call)).collect();
    if given.len() != inputs.len() || inputs.is_empty() || outputs.is_empty() {
        return Err(refuse("model", "it needs at least one input and one output, and no input twice"));
    }

    let (mut calls, mut layers) = search(outputs);
    if let Some(call) = calls.iter().find(|&&call| call.input.is_some() && !given.contains(&(call as *const _))) {
        let name = format!("`{}`", call.layer.name().unwrap_or_default());
        return Err(refuse(&name, "the outputs depend on it, but it is not among the model's inputs"));
    }
    let (depths, turns) = depths(&calls);
    calls.sort_by_key(|&call| turns[&(call as *const _)]);
    layers.sort_by_key(|layer| Reverse(depths[&layer.id()]));
    layers
        .extend(inputs.iter().map(|input| input.call.layer.clone()).filter(|layer| !depths.contains_key(&layer.id())));

    let layer_places: HashMap<_, _> = layers.iter().enumerate().map(|(at, layer)| (layer.id(), at)).collect();
    let mut graph = Graph {
        name: "functional".into(),
        layers: named(layers),
        nodes: Vec::new(),
        inputs: described,
        outputs: Vec::new(),
        nesting,
        is_loaded: false,
    };
    let mut places: HashMap<*const Call, usize> = HashMap::new();
    for call in inputs.iter().map(|input| &*input.call).chain(calls.into_iter().filter(|call| call.input.is_none())) {
        let sources = call.sources.iter().map(|source| (places[&Arc::as_ptr(&source.call)], source.index)).collect();
        places.insert(call, graph.nodes.len());
        graph.push(layer_places[&call.layer.id()], sources, call.signature.clone(), call.line);
    }
    graph.outputs = outputs.iter().map(|output| (places[&Arc::as_ptr(&output.call)], output.index)).collect();
    Ok(graph)
}

/// Depth first from the outputs: the calls as they are finished, and the layers as they are first met.
fn search(outputs: &[Symbol]) -> (Vec<&Call>, Vec<SharedLayer>) {
    let (mut calls, mut layers, mut seen_calls, mut seen_layers) = (vec![], vec![], HashSet::new(), HashSet::new());
    let mut pending: Vec<(&Call, bool)> = outputs.iter().rev().map(|output| (&*output.call, false)).collect();
    while let Some((call, is_finished)) = pending.pop() {
        if is_finished {
            calls.push(call);
        } else if seen_calls.insert(call as *const Call) {
            layers.extend(seen_layers.insert(call.layer.id()).then(|| call.layer.clone()));
            pending.push((call, true));
            pending.extend(call.sources.iter().rev().map(|source| (&*source.call, false)));
        }
    }
    (calls, layers)
}

/// The key that sorts calls: its depth from the outputs, deepest first, and then its place in the depth-first search.
type RunOrder = (Reverse<usize>, usize);

/// Each layer's depth from the outputs, and each call's sort key. A call of a shared layer is at least as deep as its
/// later calls.
fn depths(calls: &[&Call]) -> (HashMap<usize, usize>, HashMap<*const Call, RunOrder>) {
    let (mut of_layers, mut turns) = (HashMap::new(), HashMap::new());
    let mut deepen = |call: *const Call, least: usize| {
        let met = turns.len();
        let (Reverse(depth), _) = turns.entry(call).or_insert((Reverse(0), met));
        *depth = least.max(*depth);
        *depth
    };
    for &call in calls.iter().rev() {
        let depth = of_layers.entry(call.layer.id()).or_insert(0);
        *depth = deepen(call, *depth);
        for source in &call.sources {
            deepen(Arc::as_ptr(&source.call), *depth + 1);
        }
    }
    (of_layers, turns)
}

fn named(layers: Vec<SharedLayer>) -> Vec<(String, SharedLayer)> {
    let mut taken: HashSet<_> = layers.iter().filter_map(SharedLayer::name).collect();
    let name = |layer: SharedLayer| {
        let name = layer.name().unwrap_or_else(|| unused_name(layer.kind(), |name| taken.contains(name)));
        taken.insert(name.clone());
        (name, layer)
    };
    layers.into_iter().map(name).collect()
}
