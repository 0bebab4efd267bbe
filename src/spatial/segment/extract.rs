//! A segment as a graph of its own. A tensor that crosses a cut becomes an output of the segment
//! that makes it, and an input of each that reads it.

use super::FusedGraph;
use crate::graph::{self, Element, Graph, Node, NodeId, Op, Port, Quantization, Shape, View};
use pimc_base::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

impl FusedGraph {
    /// The graph of these ops. `reserved` are names that a port at a cut may not take, besides
    /// those in the graph.
    pub fn extract(&self, ops: &Range<usize>, reserved: &[&str]) -> Result<Graph> {
        let whole = &self.graph;
        let order = self.graph.order();
        let names = order.iter().map(|&id| &whole[id].name);
        let ports = whole.inputs.iter().chain(&whole.outputs).map(|port| &port.view.name);
        let taken =
            names.chain(ports).map(String::as_str).chain(reserved.iter().copied()).collect();
        let own = self.nodes_of(ops);
        let later = self.nodes_of(&(ops.end..self.len()));

        let mut graph = Graph::default();
        let mut copies = FxHashMap::default();
        for id in order.into_iter().filter(|id| own.contains(id)) {
            let node = &whole[id];
            let copy = if self.is_made_before(id, ops) {
                let view = cut_view(node, &taken);
                let copy = graph.add(input(node, &view), &[]);
                graph.inputs.push(Port { node: copy, view });
                copy
            } else {
                let operands = Vec::from_iter(whole.operands(id).iter().map(|from| copies[from]));
                let copy = graph.add(node.clone(), &operands);
                if self.producer(id).is_some() && later.contains(&id) {
                    graph.outputs.push(Port { node: copy, view: cut_view(node, &taken) });
                }
                copy
            };
            copies.insert(id, copy);
        }
        let copied = |port: &Port| Some(Port { node: *copies.get(&port.node)?, ..port.clone() });
        let is_own = |port: &&Port| ops.clone().any(|op| self.op(op).node == port.node);
        graph.inputs.extend(whole.inputs.iter().filter_map(copied));
        graph.outputs.extend(whole.outputs.iter().filter(is_own).filter_map(copied));
        graph::verify(&graph).map(|()| graph)
    }

    /// Whether other ops read the input of this name.
    pub fn is_read_outside(&self, ops: &Range<usize>, input: &str) -> bool {
        let port = self.graph.inputs.iter().find(|port| port.view.name == input);
        let others = [0..ops.start, ops.end..self.len()];
        port.is_some_and(|port| {
            others.iter().any(|other| self.nodes_of(other).contains(&port.node))
        })
    }

    /// Those of the ops, and all that they read as far as the results of earlier ops.
    fn nodes_of(&self, ops: &Range<usize>) -> FxHashSet<NodeId> {
        let mut waiting = Vec::from_iter(ops.clone().map(|op| self.op(op).node));
        let mut found = FxHashSet::default();
        while let Some(id) = waiting.pop() {
            if found.insert(id) && !self.is_made_before(id, ops) {
                waiting.extend(self.graph.operands(id));
            }
        }
        found
    }

    fn is_made_before(&self, id: NodeId, ops: &Range<usize>) -> bool {
        self.producer(id).is_some_and(|op| op < ops.start)
    }
}

/// The node's elements as they are: integers cross a cut unscaled.
fn cut_view(node: &Node, taken: &FxHashSet<&str>) -> View {
    let mut name = format!("{}.cut", node.name);
    while taken.contains(name.as_str()) {
        name.push('\'');
    }
    let Shape { h, w, c, .. } = node.shape;
    let quantization = match node.element {
        Element::Real => None,
        Element::Int(bits) => Some(Quantization { bits, scale: 1.0, zero_point: 0 }),
    };
    View {
        name,
        shape: node.shape.dims().into(),
        strides: vec![h * w * c, w * c, c, 1],
        quantization,
    }
}

fn input(node: &Node, view: &View) -> Node {
    let Node { shape, element, .. } = *node;
    Node { name: view.name.clone(), origins: vec![], op: Op::Input, shape, element, value: None }
}
