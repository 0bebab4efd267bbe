//! Finds the experts among a model's nodes, so that the report can say what the unchosen ones cost.
//!
//! An expert that works on a list of tokens is known by that. In an export that runs every expert on
//! every token already, the experts are the layers whose results are only ever multiplied by a
//! *gate*, which is whatever is computed from a router's mask without a further layer.

use super::Routing;
use super::picks::Router;
use crate::graph::{Graph, NodeId, Op, Step};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// The experts of a model.
#[derive(Debug, Clone)]
pub struct Experts {
    /// The routers that have experts.
    pub routers: usize,
    /// The most experts that a router has.
    pub count: usize,
    /// How many of those it picks for a token.
    pub chosen: usize,
    /// By the name of each of their nodes, the share of its work that is for tokens which did not
    /// pick it.
    pub unchosen_shares: BTreeMap<String, f64>,
    /// That part of their layers' multiply-adds.
    pub unchosen_multiply_adds: f64,
}

/// What a node of the graph is to one router.
#[derive(Clone, Copy, PartialEq)]
enum Relation {
    /// The router's input depends on it, or no layer lies between such nodes and it.
    Common,
    Gate,
    Other,
}

impl Routing {
    /// `graph` is not simplified, so each of its nodes has one origin.
    pub fn experts(&self, graph: &Graph) -> Option<Experts> {
        if self.routers.is_empty() {
            return None;
        }
        let outputs = graph.outputs.iter().map(|port| port.node);
        let live = ancestors(graph, outputs);
        let order = Vec::from_iter(graph.order().into_iter().filter(|id| live.contains(id)));
        let layers = Vec::from_iter(order.iter().filter(|&&id| multiply_adds(graph, id) > 0));
        let weighted = FxHashSet::from_iter(layers.iter().flat_map(|&&id| &graph[id].origins));

        // Of several routers in a row, as pick a group and then its experts, the last one counts.
        let mut owners = BTreeMap::new();
        for (index, router) in self.routers.iter().enumerate() {
            let picked = router.slots() as f64 / router.experts() as f64;
            let lists = Vec::from_iter(self.lists.iter().filter(|list| list.router == index));
            for list in &lists {
                let present =
                    if list.is_one_slot(router) { 1.0 / router.experts() as f64 } else { picked };
                owners.extend(list.nodes.iter().map(|name| (name, (index, 1.0 - present))));
            }
            // Each pick reads the weights of all the experts.
            let others = 1.0 - 1.0 / router.experts() as f64;
            owners.extend(router.look_ups.iter().map(|name| (name, (index, others))));
            if lists.is_empty() && router.look_ups.is_empty() {
                let gated = gated_nodes(graph, &order, router).into_iter();
                let names = gated.flat_map(|id| &graph[id].origins);
                owners.extend(names.map(|name| (name, (index, 1.0 - picked))));
            }
        }
        let with_layers = owners.iter().filter(|(name, _)| weighted.contains(*name));
        let routers = FxHashSet::from_iter(with_layers.map(|(_, (router, _))| *router));
        let size = |&index: &usize| (self.routers[index].experts(), self.routers[index].slots());
        let (count, chosen) = routers.iter().map(size).max()?;
        owners.retain(|_, (router, _)| routers.contains(router));
        let unchosen = |&&id: &&NodeId| {
            let (_, share) = graph[id].origins.iter().find_map(|name| owners.get(name))?;
            Some(share * multiply_adds(graph, id) as f64)
        };
        Some(Experts {
            routers: routers.len(),
            count,
            chosen,
            unchosen_multiply_adds: layers.iter().filter_map(unchosen).sum(),
            unchosen_shares: owners.iter().map(|(&name, own)| (name.clone(), own.1)).collect(),
        })
    }
}

/// The nodes of the router's experts, in a model that runs them all.
fn gated_nodes(graph: &Graph, order: &[NodeId], router: &Router) -> FxHashSet<NodeId> {
    let before = ancestors(graph, router.mask.node());
    let mut relations = vec![None; graph.id_bound()];
    let mut experts = FxHashSet::default();
    for &id in order {
        let operands = graph.operands(id);
        let reads = |relation| operands.iter().any(|own| relations[own.index()] == Some(relation));
        relations[id.index()] = Some(match &graph[id].op {
            _ if router.mask.node() == Some(id) => Relation::Gate,
            _ if before.contains(&id) => Relation::Common,
            _ if reads(Relation::Other) => Relation::Other,
            // The gate may also scale the experts' inputs.
            Op::Linear(layer) if reads(Relation::Gate) && layer.groups == router.experts() => {
                experts.insert(id);
                Relation::Gate
            }
            Op::Linear(_) => Relation::Other,
            _ if reads(Relation::Gate) => Relation::Gate,
            _ => Relation::Common,
        });
    }
    let is = |id: NodeId, relation| relations[id.index()] == Some(relation);
    let applies_gate = |id: NodeId| {
        let multiplies = match &graph[id].op {
            Op::Map(expr) => {
                expr.steps.iter().any(|step| Step::is_product(step) || step.requires.is_some())
            }
            other => matches!(other, Op::Product),
        };
        multiplies && graph.operands(id).into_iter().any(|own| is(own, Relation::Gate))
    };
    for &id in order.iter().rev().filter(|&&id| is(id, Relation::Other) && !graph.is_output(id)) {
        let mut readers =
            graph.consumers(id).into_iter().filter(|own| relations[own.index()].is_some());
        if readers.all(|reader| experts.contains(&reader) || applies_gate(reader)) {
            experts.insert(id);
        }
    }
    experts
}

/// These nodes, and all that they depend on.
fn ancestors(graph: &Graph, nodes: impl IntoIterator<Item = NodeId>) -> FxHashSet<NodeId> {
    let mut found = FxHashSet::default();
    let mut pending = Vec::from_iter(nodes);
    while let Some(id) = pending.pop() {
        if found.insert(id) {
            pending.extend(graph.operands(id));
        }
    }
    found
}

/// Those of a layer with weights, and none for any other node.
fn multiply_adds(graph: &Graph, id: NodeId) -> usize {
    let Op::Linear(layer) = &graph[id].op else { return 0 };
    let inputs = graph[graph.operands(id)[0]].shape.c / layer.groups;
    graph[id].shape.elements() * inputs * layer.window.taps()
}
