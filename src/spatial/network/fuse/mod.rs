//! Turns the graph into layers: views disappear, and element-wise work joins the layer before it.
//!
//! A layer's result is sent over the mesh and buffered, so the fewer layers the better. An element-wise
//! node becomes the tail of one of its operands, its *host*, if that has the same shape, is read by nothing
//! else, and is no output. Its other operands become further sources of that layer. Of several hosts the
//! deepest is taken, since the others are ready sooner and will not be waited for.
//!
//! The nodes are then visited in order. A host is skipped, and built when its tail is reached, by when all
//! the tail's operands are layers. Each node leaves a [`Source`] for its readers, and a concatenation
//! leaves only that. [`ports`] adds the layers that load, store and keep state.

mod ports;

use super::state::StateBudget;
use super::weights::WeightIds;
use super::{GlobalId, GlobalTensor, HEAD, Head, Layer, Network, Part, Source, split_reduction};
use crate::graph::{Expr, Graph, Linear, Node, NodeId, Op, Operand, Step, StepOp};
use crate::spatial::{ByLayer, Gather, Span};
use index_vec::IndexVec;
use ports::{Output, outputs};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use std::sync::Arc;

/// `bits` is the width of a real element. `capacity` is the bytes of a scratchpad: a reduction that
/// is too long for it becomes several layers.
pub fn network(graph: &Graph, bits: u32, capacity: usize, state_budget: StateBudget) -> Network {
    network_with_nodes(graph, bits, capacity, state_budget).0
}

/// Also gives the node that each layer computes, computes a part of, or stores. The last layers,
/// which update states, have none.
pub fn network_with_nodes(
    graph: &Graph,
    bits: u32,
    capacity: usize,
    state_budget: StateBudget,
) -> (Network, ByLayer<NodeId>) {
    let kept = state_budget.choose(graph, bits, capacity);
    let outputs = outputs(graph, &kept.pairs);
    let order = live_nodes(graph, &outputs);
    let mut outputs_of = FxHashMap::<NodeId, Vec<Output>>::default();
    outputs.iter().for_each(|output| outputs_of.entry(output.node).or_default().push(*output));
    let host_of = hosts(graph, &order, &outputs_of);
    let fused: FxHashSet<NodeId> = host_of.values().copied().collect();
    let mut builder = NetworkBuilder::new(graph, bits, capacity);
    builder.network.is_step = state_budget.is_step;
    for port in &graph.inputs {
        let is_kept_context = kept.context.iter().any(|own| own.node == port.node);
        builder.add_input(port, &outputs, is_kept_context && order.contains(&port.node));
    }
    let mut nodes = ByLayer::new();
    for &id in order.iter().filter(|id| !fused.contains(id)) {
        builder.add(id, host_of.get(&id).copied());
        outputs_of.get(&id).into_iter().flatten().for_each(|output| builder.store(output));
        nodes.resize(builder.network.layers.len(), id);
    }
    // A state is overwritten after all that reads it.
    outputs.iter().for_each(|output| builder.finish(output));
    (builder.network, nodes)
}

/// Those that some output needs, operands first.
fn live_nodes(graph: &Graph, outputs: &[Output]) -> Vec<NodeId> {
    let mut live: FxHashSet<NodeId> = outputs.iter().flat_map(Output::needs).collect();
    let mut order = graph.order();
    for id in order.iter().rev() {
        if live.contains(id) {
            live.extend(graph.operands(*id));
        }
    }
    order.retain(|id| live.contains(id));
    order
}

/// For each element-wise node that can be fused, the operand whose tail it becomes.
fn hosts(
    graph: &Graph,
    order: &[NodeId],
    outputs_of: &FxHashMap<NodeId, Vec<Output>>,
) -> FxHashMap<NodeId, NodeId> {
    let mut readers = vec![0; graph.id_bound()];
    for &id in order {
        let distinct: FxHashSet<NodeId> = graph.operands(id).into_iter().collect();
        distinct.iter().for_each(|operand| readers[operand.index()] += 1);
    }
    let mut depth = vec![0; graph.id_bound()];
    let mut host_of = FxHashMap::default();
    for &id in order {
        let operands = graph.operands(id);
        depth[id.index()] = operands.iter().map(|o| depth[o.index()] + 1).fold(0, usize::max);
        let can_host = |&operand: &NodeId| {
            let node = &graph[operand];
            matches!(node.op, Op::Linear(_) | Op::Pool(..) | Op::ReduceChannels(_) | Op::Product)
                && node.shape == graph[id].shape
                && !outputs_of.contains_key(&operand)
                && readers[operand.index()] == 1
        };
        if matches!(graph[id].op, Op::Map(_)) {
            let host = operands.into_iter().filter(can_host).max_by_key(|o| depth[o.index()]);
            host_of.extend(host.map(|host| (id, host)));
        }
    }
    host_of
}

struct NetworkBuilder<'a> {
    graph: &'a Graph,
    capacity: usize,
    network: Network,
    /// Where the result of each node so far can be read.
    sources: FxHashMap<NodeId, Source>,
    /// The head that brings each input.
    inputs: FxHashMap<NodeId, Head>,
    /// Where each output is stored.
    stored: FxHashMap<NodeId, GlobalId>,
    /// What each kept state will be overwritten with.
    next_states: FxHashMap<NodeId, Source>,
    names: FxHashSet<String>,
    weights: WeightIds,
}

impl<'a> NetworkBuilder<'a> {
    fn new(graph: &'a Graph, bits: u32, capacity: usize) -> Self {
        let network = Network {
            layers: IndexVec::new(),
            globals: IndexVec::new(),
            users: IndexVec::new(),
            inputs: vec![],
            outputs: vec![],
            states: IndexVec::new(),
            is_step: false,
            bits,
        };
        Self {
            graph,
            capacity,
            network,
            sources: FxHashMap::default(),
            inputs: FxHashMap::default(),
            stored: FxHashMap::default(),
            next_states: FxHashMap::default(),
            names: FxHashSet::default(),
            weights: WeightIds::default(),
        }
    }

    /// Adds the layers of a node, which is the tail of `host` if there is one.
    fn add(&mut self, id: NodeId, host: Option<NodeId>) {
        let source = match &self.graph[id].op {
            Op::Concat(ranges) => self.concat(id, ranges),
            _ => {
                let mut layer = self.layer(host.unwrap_or(id));
                self.append_tail(&mut layer, id, host);
                while let Some(round) =
                    split_reduction::split_off(&mut layer, &self.network, self.capacity)
                {
                    layer.sources[0] = self.push(round);
                }
                self.push(layer)
            }
        };
        self.sources.insert(id, source);
    }

    fn global(&mut self, id: NodeId, values: Option<Arc<[f64]>>) -> GlobalId {
        let Node { shape, element, .. } = self.graph[id];
        self.network.globals.push(GlobalTensor { shape, element, values })
    }

    fn concat(&self, id: NodeId, ranges: &[Range<usize>]) -> Source {
        let mut parts = Vec::new();
        let mut at = 0;
        for (operand, wanted) in self.graph.operands(id).iter().zip(ranges) {
            let wanted = Span::from(wanted.clone());
            for part in self.sources[operand].parts_in(wanted) {
                let channels = wanted.shifted(-part.shift()).overlap(part.channels.clone().into());
                parts.push(Part { layer: part.layer, channels: channels.range(), at });
                at += channels.len;
            }
        }
        debug_assert_eq!(at, self.graph[id].shape.c, "the parts cover the channels");
        Source { shape: self.graph[id].shape, element: self.graph[id].element, parts }
    }

    fn layer(&mut self, id: NodeId) -> Layer {
        let node = &self.graph[id];
        let operands = if matches!(node.op, Op::Map(_)) { vec![] } else { self.graph.operands(id) };
        let sources: Vec<Source> = operands.iter().map(|id| self.sources[id].clone()).collect();
        let mut tail = Expr::default();
        let head = match &node.op {
            Op::Input => self.inputs[&id].clone(),
            Op::Constant(values) => Head::Load(self.global(id, Some(values.clone()))),
            Op::Linear(linear) => {
                tail.steps.extend(bias_step(linear, node));
                let weights = self.weights.of(linear, sources[0].shape, node.shape, node.element);
                Head::Linear(linear.clone(), weights)
            }
            Op::Pool(kind, window) => Head::Pool(*kind, *window),
            Op::ReduceChannels(reduction) => {
                Head::ReduceChannels { reduction: *reduction, span: sources[0].shape.c }
            }
            Op::Gather(rule) => {
                let shapes = sources.iter().map(|source| source.shape);
                Head::Gather(Arc::new(Gather::new(rule.clone(), node.shape, shapes)))
            }
            Op::Product => Head::Product,
            Op::Map(_) | Op::Concat(_) => Head::Elementwise,
        };
        Layer { tail, ..bare_layer(node, head, sources) }
    }

    /// Adds the steps of an element-wise node to a layer's tail, and its operands to the sources.
    fn append_tail(&self, layer: &mut Layer, id: NodeId, host: Option<NodeId>) {
        let node = &self.graph[id];
        let Op::Map(expr) = &node.op else { return };
        let earlier = layer.tail.steps.len();
        let head = earlier.checked_sub(1).map_or(Operand::Input(HEAD), Operand::Step);
        let mut known: FxHashMap<NodeId, Operand> =
            host.map(|host| (host, head)).into_iter().collect();
        let operands = self.graph.operands(id);
        for step in &expr.steps {
            let mut step = step.clone();
            for operand in step.operands_mut() {
                match operand {
                    Operand::Step(index) => *index += earlier,
                    Operand::Input(place) => {
                        let from = operands[*place];
                        let new_source = || {
                            layer.sources.push(self.sources[&from].clone());
                            Operand::Input(layer.sources.len() - 1)
                        };
                        *operand = known.entry(from).or_insert_with(new_source).clone();
                    }
                    Operand::Scalar(_) | Operand::Channel(_) => {}
                }
            }
            layer.tail.steps.push(step);
        }
        if host.is_some() {
            layer.origins.extend(node.origins.iter().cloned());
        }
        layer.element = node.element;
        layer.value = node.value.clone();
    }

    /// Adds a finished layer under a name of its own, and gives its whole result.
    fn push(&mut self, mut layer: Layer) -> Source {
        let stem = layer.name.clone();
        for suffix in 2.. {
            if self.names.insert(layer.name.clone()) {
                break;
            }
            layer.name = format!("{stem}.{suffix}");
        }
        let Network { layers, users, states, .. } = &mut self.network;
        debug_assert!(
            layer.producers().all(|id| id < layers.next_idx()),
            "a layer follows its producers"
        );
        if let Head::ReadState(state) = layer.head {
            states[state].read_layer = layers.next_idx();
        }
        if let Some(conv) = layer.convolution() {
            users.resize(users.len().max(conv.weights.index() + 1), vec![]);
            users[conv.weights].push(layers.next_idx());
        }
        let shape = layer.shape;
        let element = layer.element;
        let whole = Part { layer: layers.push(layer), channels: 0..shape.c, at: 0 };
        Source { shape, element, parts: vec![whole] }
    }
}

fn bias_step(linear: &Linear, node: &Node) -> Option<Step> {
    let bias = linear.bias.clone().filter(|bias| bias.iter().any(|&value| value != 0.0))?;
    Some(Step {
        op: StepOp::Add,
        left: Operand::Input(HEAD),
        right: Some(Operand::Channel(bias)),
        element: node.element,
        requires: None,
    })
}

fn bare_layer(node: &Node, head: Head, sources: Vec<Source>) -> Layer {
    Layer {
        name: node.name.clone(),
        origins: node.origins.clone(),
        head,
        head_element: node.element,
        tail: Expr::default(),
        head_sources: sources.len(),
        sources,
        shape: node.shape,
        element: node.element,
        value: node.value.clone(),
    }
}
