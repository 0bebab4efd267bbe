//! Replaces calls of a model's local functions with their bodies.

use super::NodeExt;
use super::proto::{AttributeProto, FunctionProto, NodeProto};
use super::subgraphs::{rename_in_node, subgraphs_mut};
use pimc_base::limits::MAX_NODES;
use pimc_base::{Result, invalid, too_large, unsupported};
use std::collections::HashMap;

pub const MAX_DEPTH: usize = 64;

pub struct Inliner<'a> {
    by_name: HashMap<(&'a str, &'a str), &'a FunctionProto>,
    calls: usize,
    /// Nodes of all graphs so far.
    nodes: usize,
}

impl<'a> Inliner<'a> {
    pub fn of(functions: &'a [FunctionProto]) -> Result<Self> {
        let mut by_name = HashMap::new();
        for function in functions {
            let name = &*function.name;
            if by_name.insert((&*function.domain, name), function).is_some() {
                unsupported!("function {name:?} is overloaded; inline it with onnx.inliner");
            }
        }
        Ok(Self { by_name, calls: 0, nodes: 0 })
    }

    pub fn inline(&mut self, nodes: Vec<NodeProto>) -> Result<Vec<NodeProto>> {
        let mut flat = Vec::with_capacity(nodes.len());
        let mut pending: Vec<_> = nodes.into_iter().rev().map(|node| (node, 0)).collect();
        while let Some((node, depth)) = pending.pop() {
            if self.calls + self.nodes + pending.len() >= MAX_NODES {
                too_large!("the model has more than the limit of {MAX_NODES} nodes");
            }
            let Some(function) = self.by_name.get(&(&*node.domain, &*node.op_type)).copied() else {
                self.nodes += 1;
                flat.push(node);
                continue;
            };
            if depth == MAX_DEPTH {
                invalid!("function {:?} calls itself, or is nested too deeply", function.name);
            }
            self.calls += 1;
            let body = body(&node, function, self.calls);
            pending.extend(body.into_iter().rev().map(|node| (node, depth + 1)));
        }
        Ok(flat)
    }
}

/// Gives each attribute that refers to one of the function's its value in this call.
fn bind(node: &mut NodeProto, call: &NodeProto, function: &FunctionProto) {
    for graph in subgraphs_mut(node) {
        graph.node.iter_mut().for_each(|inner| bind(inner, call, function));
    }
    let resolve = |attribute: AttributeProto| {
        let wanted = &attribute.ref_attr_name;
        if wanted.is_empty() {
            return Some(attribute);
        }
        let default = || function.attribute_proto.iter().find(|known| known.name == *wanted);
        let value = call.attribute(wanted).or_else(default)?;
        Some(AttributeProto { name: attribute.name, ..value.clone() })
    };
    node.attribute = std::mem::take(&mut node.attribute).into_iter().filter_map(resolve).collect();
}

fn body(call: &NodeProto, function: &FunctionProto, serial: usize) -> Vec<NodeProto> {
    let rename = |name: &String| {
        let position = |names: &[String]| names.iter().position(|formal| formal == name);
        let output = position(&function.output).and_then(|position| call.output.get(position));
        match (position(&function.input), output) {
            (Some(position), _) => call.input.get(position).cloned().unwrap_or_default(),
            (_, Some(actual)) if !actual.is_empty() => actual.clone(),
            _ => format!("{}_{serial}/{name}", function.name),
        }
    };
    let caller = if call.name.is_empty() { &function.name } else { &call.name };
    let instantiate = |node: &NodeProto| {
        let own = if node.name.is_empty() { &node.op_type } else { &node.name };
        let mut node = NodeProto { name: format!("{caller}/{own}"), ..node.clone() };
        rename_in_node(&mut node, &|name| *name = rename(name));
        bind(&mut node, call, function);
        node
    };
    let mut nodes: Vec<_> = function.node.iter().map(instantiate).collect();
    for (formal, actual) in function.output.iter().zip(&call.output) {
        if function.input.contains(formal) && !actual.is_empty() {
            nodes.push(NodeProto::new("Identity", &[&rename(formal)], actual));
        }
    }
    nodes
}
