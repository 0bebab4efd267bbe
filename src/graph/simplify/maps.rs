//! Merges element-wise nodes of one shape whose results nothing else reads.

use super::Kept;
use crate::graph::{Expr, Graph, NodeId, Op, Operand, place_of};
use rustc_hash::FxHashMap;

/// Past this, an expression's constants and operands would crowd a core's scratchpad.
const MAX_MEMBERS: usize = 32;

/// Goes from the outputs back. A map joins a group if all its readers are in that group, and
/// otherwise starts one.
pub(super) fn merge(graph: &mut Graph, kept: &Kept) {
    let mut group_of = FxHashMap::default();
    let mut groups: Vec<Vec<NodeId>> = Vec::new();
    for id in graph.order().into_iter().rev().filter(|&id| matches!(graph[id].op, Op::Map(_))) {
        let readers: Vec<_> =
            graph.consumers(id).iter().map(|c| group_of.get(c).copied()).collect();
        let joinable = |&group: &usize| {
            readers.iter().all(|&other| other == Some(group))
                && graph[groups[group][0]].shape == graph[id].shape
                && groups[group].len() < MAX_MEMBERS
                && !kept.contains(id)
        };
        let group = readers.first().copied().flatten().filter(joinable).unwrap_or_else(|| {
            groups.push(Vec::new());
            groups.len() - 1
        });
        groups[group].push(id);
        group_of.insert(id, group);
    }
    for mut members in groups.into_iter().filter(|members| members.len() > 1) {
        members.reverse();
        join(graph, &members);
    }
}

/// The last of `members` takes over the work of all.
fn join(graph: &mut Graph, members: &[NodeId]) {
    let mut merged = Expr::default();
    let mut inputs = Vec::new();
    let mut origins = Vec::new();
    let mut results = FxHashMap::default();
    for &member in members {
        let Op::Map(expr) = &graph[member].op else { continue };
        let operands = graph.operands(member);
        let base = merged.steps.len();
        for mut step in expr.steps.iter().cloned() {
            for operand in step.operands_mut() {
                *operand = match *operand {
                    Operand::Step(place) => Operand::Step(base + place),
                    Operand::Input(place) => match results.get(&operands[place]) {
                        Some(&step) => Operand::Step(step),
                        None => Operand::Input(place_of(&mut inputs, operands[place])),
                    },
                    _ => continue,
                };
            }
            merged.steps.push(step);
        }
        results.insert(member, merged.steps.len() - 1);
        origins.append(&mut graph[member].origins);
    }
    let name = graph[members[0]].name.clone();
    let last = members[members.len() - 1];
    let node = &mut graph[last];
    node.name = name;
    node.origins = origins;
    node.op = Op::Map(merged);
    graph.set_operands(last, &inputs);
}
