//! Passes that merge nodes, and keep the graph's outputs.
//!
//! The frontend makes a node for each small step of the model, and each node costs a buffer and a
//! trip over its tensor. So gathers in a row are composed, a scale and a shift are folded into the
//! layer before them, and element-wise nodes are joined into one expression.

mod affine;
mod gathers;
mod maps;
#[cfg(test)]
mod tests;

use super::{Graph, NodeId, Op, Port, View, verify};
use pimc_base::Result;
use rustc_hash::{FxHashMap, FxHashSet};

/// The result is verified, and has no dead nodes. The model's tensors that are `observed` keep
/// their nodes, so that a probe can see them.
pub fn simplify(graph: Graph, observed: &FxHashSet<&str>) -> Result<Graph> {
    let mut graph = without_dead_nodes(graph);
    for pass in [gathers::compose, affine::fold, maps::merge] {
        let kept = Kept::of(&graph, observed);
        pass(&mut graph, &kept);
        graph = without_dead_nodes(graph);
    }
    make_names_unique(&mut graph);
    verify(&graph)?;
    Ok(graph)
}

/// The nodes that no pass may merge away: outputs, observed tensors, and those at which a quantized
/// model rounds.
struct Kept(FxHashSet<NodeId>);

impl Kept {
    fn of(graph: &Graph, observed: &FxHashSet<&str>) -> Self {
        let matters = |view: &View| view.quantization.is_some() || observed.contains(&*view.name);
        let is_kept = |&id: &NodeId| graph[id].value.as_ref().is_some_and(matters);
        let outputs = graph.outputs.iter().map(|port| port.node);
        Self(graph.order().into_iter().filter(is_kept).chain(outputs).collect())
    }

    fn contains(&self, id: NodeId) -> bool {
        self.0.contains(&id)
    }

    /// Whether `id` may vanish into its one consumer.
    fn can_absorb(&self, graph: &Graph, id: NodeId) -> bool {
        !self.contains(id) && graph.consumers(id).len() == 1
    }
}

/// Makes `consumer` compute `op` from the operands of `producer`, whose name it takes.
fn absorb(graph: &mut Graph, producer: NodeId, consumer: NodeId, op: Op) {
    let mut origins = std::mem::take(&mut graph[producer].origins);
    origins.append(&mut graph[consumer].origins);
    let name = graph[producer].name.clone();
    let node = &mut graph[consumer];
    node.name = name;
    node.origins = origins;
    node.op = op;
    let operands = graph.operands(producer);
    graph.set_operands(producer, &[]);
    graph.set_operands(consumer, &operands);
}

/// Also numbers the nodes afresh, in their order.
fn without_dead_nodes(mut graph: Graph) -> Graph {
    let order = graph.order();
    let mut live = vec![false; graph.id_bound()];
    graph.outputs.iter().for_each(|port| live[port.node.index()] = true);
    for &id in order.iter().rev() {
        if live[id.index()] {
            graph.operands(id).iter().for_each(|operand| live[operand.index()] = true);
        }
    }
    let mut compact = Graph::default();
    let mut moved = FxHashMap::default();
    for id in order.into_iter().filter(|id| live[id.index()]) {
        let operands: Vec<_> = graph.operands(id).iter().map(|operand| moved[operand]).collect();
        let mut seen = FxHashSet::default();
        graph[id].origins.retain(|origin| seen.insert(origin.clone()));
        moved.insert(id, compact.add(graph[id].clone(), &operands));
    }
    let follow = |port: Port| Some(Port { node: *moved.get(&port.node)?, ..port });
    compact.inputs = graph.inputs.into_iter().filter_map(follow).collect();
    compact.outputs = graph.outputs.into_iter().filter_map(follow).collect();
    compact
}

/// Nodes that share a name are numbered from 2. A layer with weights keeps the plain name.
fn make_names_unique(graph: &mut Graph) {
    let mut order = graph.order();
    order.sort_by_key(|&id| !matches!(graph[id].op, Op::Linear(_)));
    let mut taken: FxHashSet<_> = order.iter().map(|&id| graph[id].name.clone()).collect();
    let mut counts = FxHashMap::<String, usize>::default();
    for id in order {
        let name = &mut graph[id].name;
        let count = counts.entry(name.clone()).or_default();
        *count += 1;
        while *count > 1 {
            let numbered = format!("{name}_{count}");
            if taken.insert(numbered.clone()) {
                *name = numbered;
                break;
            }
            *count += 1;
        }
    }
}
