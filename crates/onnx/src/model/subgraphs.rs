//! The graphs inside If, Loop and Scan nodes.

use super::constants::{constant_node, tensor_data};
use super::external::ExternalFiles;
use super::proto::{NodeProto, Subgraph};
use super::{NodeExt, Stored, functions, order};
use pimc_base::error::Context;
use pimc_base::{Result, invalid};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// The names that a graph's own inputs, initializers and nodes define.
pub fn locals(graph: &Subgraph) -> FxHashSet<&str> {
    let inputs = graph.input.iter().map(|input| &*input.name);
    let constants = graph.initializer.iter().map(|tensor| &*tensor.name);
    inputs.chain(constants).chain(graph.node.iter().flat_map(NodeExt::writes)).collect()
}

/// The names that a graph takes from those around it.
pub fn captures(graph: &Subgraph) -> Vec<&str> {
    let outputs = graph.output.iter().map(|output| &*output.name);
    let mut seen = locals(graph);
    graph.node.iter().flat_map(NodeExt::reads).chain(outputs).filter(|n| seen.insert(n)).collect()
}

/// The graphs in a node's attributes.
pub fn subgraphs_mut(node: &mut NodeProto) -> impl Iterator<Item = &mut Subgraph> {
    node.attribute.iter_mut().filter_map(|attribute| attribute.g.as_mut())
}

/// Applies `change` to every tensor's name, at any depth.
pub fn rename_in_node(node: &mut NodeProto, change: &dyn Fn(&mut String)) {
    node.input.iter_mut().chain(&mut node.output).filter(|name| !name.is_empty()).for_each(change);
    subgraphs_mut(node).for_each(|graph| rename_in_graph(graph, change));
}

fn rename_in_graph(graph: &mut Subgraph, change: &dyn Fn(&mut String)) {
    graph.input.iter_mut().chain(&mut graph.output).for_each(|port| change(&mut port.name));
    graph.initializer.iter_mut().for_each(|tensor| change(&mut tensor.name));
    graph.node.iter_mut().for_each(|node| rename_in_node(node, change));
}

/// Ends each name that the graph defines with `suffix`.
pub fn mark_locals(graph: &mut Subgraph, suffix: &str) {
    let own: FxHashSet<_> = locals(graph).into_iter().map(String::from).collect();
    rename_in_graph(graph, &|name| {
        if own.contains(name) {
            name.push_str(suffix);
        }
    });
}

/// Makes a Loop that has a trip count and no condition input run all its iterations.
///
/// ONNX says that it does, whatever condition its body computes, so the body is changed to pass on
/// the condition that it is given. A condition that only counts the iterations is left alone, since
/// runtimes do follow that one.
fn ignore_idle_condition(node: &mut NodeProto) {
    let is_given = |place: usize| node.input.get(place).is_some_and(|name| !name.is_empty());
    if !node.is("Loop") || !is_given(0) || is_given(1) {
        return;
    }
    for body in subgraphs_mut(node) {
        if tests_carried_values(body) {
            body.output[0].name = body.input[1].name.clone();
        }
    }
}

/// Whether the condition that a Loop's body gives rests on a value that the Loop carries.
fn tests_carried_values(body: &Subgraph) -> bool {
    let ([_, _, carried @ ..], [condition, ..]) = (&*body.input, &*body.output) else {
        return false;
    };
    let made: FxHashSet<_> = body.node.iter().flat_map(NodeExt::writes).collect();
    let wanted = std::iter::once(&*condition.name);
    let nodes =
        order::live_in_order(body.node.clone(), wanted.clone(), |name| !made.contains(name));
    // A body that cannot be put in order is refused later, when it is normalised.
    let mut sources = nodes.iter().flatten().flat_map(NodeExt::reads).chain(wanted);
    sources.any(|name| carried.iter().any(|value| value.name == name))
}

/// Gives subgraphs the form of the main graph: sorted nodes with no function calls, names that
/// are unique in the model, and constants that lie with all the others.
pub struct Normalizer<'a> {
    inliner: functions::Inliner<'a>,
    files: &'a mut ExternalFiles,
    /// Those of all graphs so far.
    pub constants: BTreeMap<String, Stored>,
    /// Subgraphs so far. Each one's number ends the names that it defines.
    graphs: usize,
    depth: usize,
}

impl<'a> Normalizer<'a> {
    pub fn new(inliner: functions::Inliner<'a>, files: &'a mut ExternalFiles) -> Self {
        Self { inliner, files, constants: BTreeMap::new(), graphs: 0, depth: 0 }
    }

    /// The nodes with their function calls inlined, and their subgraphs in normal form.
    pub fn nodes(&mut self, nodes: Vec<NodeProto>) -> Result<Vec<NodeProto>> {
        let mut nodes = self.inliner.inline(nodes)?;
        nodes.iter_mut().try_for_each(|node| self.node(node))?;
        Ok(nodes)
    }

    fn node(&mut self, node: &mut NodeProto) -> Result<()> {
        if node.name.is_empty() {
            node.name = node.output.first().cloned().unwrap_or_default();
        }
        if self.depth == functions::MAX_DEPTH {
            invalid!("its subgraphs are nested too deeply");
        }
        ignore_idle_condition(node);
        self.depth += 1;
        let outcome = subgraphs_mut(node).try_for_each(|graph| self.graph(graph));
        self.depth -= 1;
        outcome.at(|| node.label())
    }

    fn graph(&mut self, graph: &mut Subgraph) -> Result<()> {
        graph.node = self.nodes(std::mem::take(&mut graph.node))?;
        self.graphs += 1;
        let suffix = format!("@{}", self.graphs);
        mark_locals(graph, &suffix);
        graph.value_info.clear();
        // A runtime wants each of a subgraph's outputs to come from one of its nodes.
        for (place, output) in graph.output.iter_mut().enumerate() {
            let result = format!("result{place}{suffix}:");
            graph.node.push(NodeProto::new("Identity", &[&output.name], &result));
            output.name = result;
        }
        let made: FxHashSet<_> =
            graph.node.iter().flat_map(NodeExt::writes).map(String::from).collect();
        let nodes = std::mem::take(&mut graph.node);
        let outputs = graph.output.iter();
        graph.node = order::live_in_order(nodes, outputs.map(|o| &*o.name), |n| !made.contains(n))?;

        let read: FxHashSet<_> = graph.node.iter().flat_map(NodeExt::reads).collect();
        for tensor in graph.initializer.drain(..).filter(|tensor| read.contains(&*tensor.name)) {
            let name = tensor.name.clone();
            let stored = tensor_data(tensor, self.files).at(|| format!("initializer {name:?}"))?;
            self.constants.insert(name, stored);
        }
        self.take_constants(&mut graph.node)
    }

    pub fn take_constants(&mut self, nodes: &mut Vec<NodeProto>) -> Result<()> {
        for mut node in nodes.extract_if(.., |node| node.is("Constant")) {
            let value = constant_node(&mut node, self.files).at(|| node.label())?;
            self.constants.extend(node.writes().next().map(|name| (name.into(), value)));
        }
        Ok(())
    }
}
