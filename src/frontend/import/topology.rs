//! How a model's nodes are connected, and what follows from that alone.
//!
//! Placing a node asks what lies before and after a node, anywhere in the model. One pass forwards and
//! one backwards answer that for all nodes at once.

use crate::frontend::operators::{self, Role};
use pimc_base::tensor::DataType;
use pimc_onnx::{NodeExt, NodeProto, Onnx};
use rustc_hash::{FxHashMap, FxHashSet};

/// How many nodes to look past for the layer that reads an input.
const LOOK_AHEAD: usize = 16;

pub struct Topology<'a> {
    onnx: &'a Onnx,
    producers: FxHashMap<&'a str, usize>,
    readers: FxHashMap<&'a str, Vec<&'a NodeProto>>,
    outputs: FxHashSet<&'a str>,
    surroundings: Vec<Surroundings>,
    has_stages: bool,
}

/// What lies before and after a node. Constants, and readers of its shape alone, do not count.
#[derive(Clone, Copy, Default)]
struct Surroundings {
    is_constant: bool,
    follows_stage: bool,
    feeds_weights: bool,
    feeds_stage: bool,
    /// Whether a later node computes, and would do so on the chip.
    feeds_arithmetic: bool,
    /// Whether a node that only the host can do comes before the next stage.
    feeds_host_only: bool,
}

fn role(node: &NodeProto) -> Role {
    operators::find(node).map_or(Role::Host, |operator| operator.role)
}

/// Whether the node is part of the network proper: a layer, a pool, a normalization or a Relu.
fn is_stage(node: &NodeProto) -> bool {
    matches!(role(node), Role::Layer | Role::Stage) || holds_layer(node)
}

fn holds_layer(node: &NodeProto) -> bool {
    let mut inner = node.subgraphs().flat_map(|graph| &graph.node);
    inner.any(|node| role(node) == Role::Layer || holds_layer(node))
}

fn is_host_only(node: &NodeProto) -> bool {
    let is_integer = |code| DataType::from_code(code).is_ok_and(|kind| !kind.is_float());
    role(node) == Role::Host || (node.is("Cast") && node.int("to").is_some_and(is_integer))
}

fn reads_values(node: &NodeProto) -> bool {
    !node.is("Shape") && !node.is("Size")
}

impl<'a> Topology<'a> {
    pub fn of(onnx: &'a Onnx) -> Self {
        let nodes = &*onnx.nodes;
        let mut producers = FxHashMap::default();
        let mut readers = FxHashMap::<_, Vec<_>>::default();
        for (index, node) in nodes.iter().enumerate() {
            producers.extend(node.writes().map(|name| (name, index)));
            node.reads().for_each(|name| readers.entry(name).or_default().push(node));
        }
        let outputs = onnx.outputs.iter().map(String::as_str).collect();
        let surroundings = vec![Surroundings::default(); nodes.len()];
        let has_stages = nodes.iter().any(is_stage);
        let mut topology = Self { onnx, producers, readers, outputs, surroundings, has_stages };
        (0..nodes.len()).for_each(|index| topology.propagate_forwards(index));
        (0..nodes.len()).rev().for_each(|index| topology.propagate_backwards(index));
        topology
    }

    /// The nodes whose values it reads, but for constants.
    fn sources(&self, node: &NodeProto) -> Vec<usize> {
        let names = node.reads().filter(|_| reads_values(node));
        let indices = names.filter_map(|name| self.producers.get(name).copied());
        indices.filter(|&index| !self.surroundings[index].is_constant).collect()
    }

    fn is_constant(&self, name: &str) -> bool {
        self.onnx.constants.contains_key(name)
            || self.producers.get(name).is_some_and(|&index| self.surroundings[index].is_constant)
    }

    /// Fills in what lies before a node. Its sources must be done.
    fn propagate_forwards(&mut self, index: usize) {
        let nodes = &self.onnx.nodes;
        let node = &nodes[index];
        let leads_on =
            |source: usize| self.surroundings[source].follows_stage || is_stage(&nodes[source]);
        self.surroundings[index] = Surroundings {
            is_constant: !reads_values(node) || node.reads().all(|name| self.is_constant(name)),
            follows_stage: self.sources(node).into_iter().any(leads_on),
            ..Surroundings::default()
        };
    }

    /// Passes what lies after a node on to its sources. Its readers must be done.
    fn propagate_backwards(&mut self, index: usize) {
        let node = &self.onnx.nodes[index];
        let own = self.surroundings[index];
        let has_weights = self.has_weights(node);
        let computes =
            !matches!(role(node), Role::View | Role::Conversion | Role::Finish | Role::Host);
        for source in self.sources(node) {
            let place = &mut self.surroundings[source];
            place.feeds_weights |= own.feeds_weights || has_weights;
            place.feeds_stage |= own.feeds_stage || is_stage(node);
            place.feeds_arithmetic |= own.feeds_arithmetic || computes;
            place.feeds_host_only |= !is_stage(node) && (own.feeds_host_only || is_host_only(node));
        }
    }

    /// A node that unrolling has only just made has nothing around it.
    fn around(&self, node: &NodeProto) -> Surroundings {
        let index = node.writes().find_map(|name| self.producers.get(name));
        index.map_or(Surroundings::default(), |&index| self.surroundings[index])
    }

    pub fn producer(&self, name: &str) -> Option<&'a NodeProto> {
        self.producers.get(name).map(|&index| &self.onnx.nodes[index])
    }

    /// The tensor's producer, that of the producer's first input, and so on.
    pub fn first_input_chain(&self, name: &str) -> impl Iterator<Item = &'a NodeProto> {
        std::iter::successors(self.producer(name), |node| self.producer(node.input.first()?))
    }

    /// The index of the tensor's producer among the nodes.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.producers.get(name).copied()
    }

    pub fn readers(&self, name: &str) -> &[&'a NodeProto] {
        self.readers.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn is_output(&self, name: &str) -> bool {
        self.outputs.contains(name)
    }

    pub fn is_used(&self, name: &str) -> bool {
        self.is_output(name) || self.readers.contains_key(name)
    }

    /// Whether the node is a layer with weights, which the host never does.
    pub fn has_weights(&self, node: &NodeProto) -> bool {
        match &*node.op_type {
            "MatMul" | "Einsum" => node.reads().any(|name| self.is_constant(name)),
            _ => role(node) == Role::Layer || holds_layer(node),
        }
    }

    /// Whether the host may do the node after the chip: no weights follow it, and the chip is still
    /// left with work.
    pub fn can_finish(&self, node: &NodeProto) -> bool {
        let place = self.around(node);
        let is_aside = self.has_stages && !place.feeds_stage && !is_stage(node);
        !self.has_weights(node) && !place.feeds_weights && (place.follows_stage || is_aside)
    }

    /// Whether the node comes after the last stage on every path through it.
    pub fn is_in_tail(&self, node: &NodeProto) -> bool {
        self.around(node).follows_stage && !self.around(node).feeds_stage && !is_stage(node)
    }

    pub fn is_constant_node(&self, node: &NodeProto) -> bool {
        self.around(node).is_constant
    }

    pub fn follows_stage(&self, node: &NodeProto) -> bool {
        self.around(node).follows_stage
    }

    pub fn feeds_stage(&self, node: &NodeProto) -> bool {
        self.around(node).feeds_stage
    }

    pub fn feeds_arithmetic(&self, node: &NodeProto) -> bool {
        self.around(node).feeds_arithmetic
    }

    pub fn feeds_host_only(&self, node: &NodeProto) -> bool {
        self.around(node).feeds_host_only
    }

    /// The axis of the tensor `name` that the first layer to read it takes as its channels. An
    /// input that is stored so needs no copy.
    pub fn channel_axis(&self, name: &str, rank: usize) -> usize {
        let mut axes: Vec<_> = (0..rank).collect();
        let mut name = name;
        let mut wanted = -1;
        for _ in 0..LOOK_AHEAD {
            let Some(node) = self.readers(name).iter().find(|node| reads_values(node)) else {
                break;
            };
            match &*node.op_type {
                "Transpose" => match node.ints("perm") {
                    None => axes.reverse(),
                    Some(order) => {
                        axes = order.iter().filter_map(|&a| axes.get(a as usize).copied()).collect()
                    }
                },
                op if is_channel_first(op) => wanted = 1,
                "Gemm" | "FusedGemm" if node.flag("transA") => wanted = 0,
                "Softmax" if self.onnx.opset >= 13 => wanted = node.int("axis").unwrap_or(-1),
                op if changes_axes(op) => break,
                _ => {}
            }
            match node.writes().next() {
                Some(next) if wanted == -1 => name = next,
                _ => break,
            }
        }
        let place = if wanted < 0 { wanted + axes.len() as i64 } else { wanted };
        axes.get(place as usize).copied().unwrap_or(rank.saturating_sub(1))
    }
}

fn is_channel_first(op: &str) -> bool {
    const OTHERS: &str = "BatchNormalization GroupNormalization InstanceNormalization LRN \
        DepthToSpace SpaceToDepth FusedConv";
    op.starts_with("Conv") || op.ends_with("Pool") || OTHERS.split(' ').any(|other| other == op)
}

fn changes_axes(op: &str) -> bool {
    const ALL: &str = "Attention Einsum Flatten FusedGemm Gather Gemm GRU LayerNormalization LSTM \
        MatMul RMSNormalization RNN Reshape Softmax Squeeze Unsqueeze";
    ALL.split(' ').any(|other| other == op)
}
