//! The places at which a graph may be cut, and the data that crosses them.
//!
//! A cut must not fall between a node and the work that is fused after it, so the graph is seen as a
//! list of fused operations, or *ops*, which are numbered in the order in which they run.

use crate::graph::{Graph, NodeId, Op};
use crate::spatial::network::state::StateBudget;
use crate::spatial::spec::SegmentStart;
use crate::spatial::{self, ByLayer, Head, Layer, LayerId, Network};
use pimc_target::Core;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::ops::Range;

/// A graph, and its ops.
pub struct FusedGraph {
    pub graph: Graph,
    /// That of the whole graph.
    pub network: Network,
    ops: Vec<FusedOp>,
    /// The op that computes a node. Inputs, constants and concatenations have none, since each
    /// segment that reads them has its own.
    producers: FxHashMap<NodeId, usize>,
    last_readers: ByLayer<LayerId>,
}

pub(super) struct FusedOp {
    /// The last of its nodes, which has its result.
    pub node: NodeId,
    /// The layers that it becomes: more than one if it takes several steps.
    pub layers: Range<LayerId>,
}

/// The bytes of one sample that pass through global memory.
pub struct Traffic {
    pub loaded: usize,
    pub stored: usize,
}

impl FusedGraph {
    pub fn new(graph: Graph, core: &Core) -> Self {
        let (network, nodes) = spatial::network_with_nodes(
            &graph,
            core.cells().weight_bits(),
            core.addressable_bytes(),
            StateBudget::default(),
        );
        let mut ops = Vec::new();
        let mut producers = FxHashMap::default();
        let mut start = LayerId::new(0);
        for own in nodes.raw.chunk_by(|a, b| a == b) {
            let node = own[0];
            let end = start + own.len();
            let is_made = !matches!(graph[node].op, Op::Input | Op::Constant(_) | Op::Concat(_));
            if is_made {
                producers.insert(node, ops.len());
            }
            if is_made || graph.is_output(node) {
                ops.push(FusedOp { node, layers: start..end });
            }
            start = end;
        }
        let last = |(id, readers): (LayerId, &Vec<LayerId>)| readers.last().copied().unwrap_or(id);
        let last_readers = network.readers().iter_enumerated().map(last).collect();
        Self { graph, network, ops, producers, last_readers }
    }

    /// The count of ops.
    pub fn len(&self) -> usize {
        self.ops.len()
    }

    /// That of its first layer.
    pub fn name(&self, op: usize) -> &str {
        &self.network[self.ops[op].layers.start].name
    }

    /// The names of the layers in these ops whose weights some other op has too.
    pub fn sharing_weights(&self, ops: &Range<usize>) -> BTreeSet<String> {
        let own = self.layers(ops);
        let is_shared = |layer: &&Layer| {
            let mut users =
                layer.convolution().into_iter().flat_map(|c| &self.network.users[c.weights]);
            users.any(|user| !own.contains(user))
        };
        let layers = self.network.layers[own.clone()].iter();
        layers.filter(is_shared).map(|layer| layer.name.clone()).collect()
    }

    pub(super) fn op(&self, op: usize) -> &FusedOp {
        &self.ops[op]
    }

    /// The op of the layer of this name. A load belongs to the op after it.
    pub(super) fn find(&self, layer: &str) -> Option<usize> {
        let id = self.network.layers.position(|known| known.name == layer)?;
        Some(self.ops.partition_point(|op| op.layers.end <= id))
    }

    /// The op after the one that makes this tensor of the model.
    pub(super) fn op_after(&self, tensor: &str) -> Option<usize> {
        let holds =
            |id: &NodeId| self.graph[*id].value.as_ref().is_some_and(|own| own.name == tensor);
        Some(self.last_maker(self.graph.order().into_iter().find(holds)?)? + 1)
    }

    /// A layer in pieces is a concatenation, which is no op of its own.
    fn last_maker(&self, node: NodeId) -> Option<usize> {
        if !matches!(self.graph[node].op, Op::Concat(_)) {
            return self.producer(node);
        }
        self.graph.operands(node).into_iter().filter_map(|part| self.last_maker(part)).max()
    }

    /// The first op of a segment.
    pub fn start_of(&self, start: &SegmentStart) -> Option<usize> {
        match start {
            SegmentStart::Layer(name) => self.find(name),
            SegmentStart::After(tensor) => self.op_after(tensor),
        }
    }

    pub(super) fn producer(&self, node: NodeId) -> Option<usize> {
        self.producers.get(&node).copied()
    }

    /// Those of these ops, with the loads that come before each.
    pub(super) fn layers(&self, ops: &Range<usize>) -> Range<LayerId> {
        let end_before = |op: usize| match op.checked_sub(1) {
            Some(earlier) => self.ops[earlier].layers.end,
            None => LayerId::new(0),
        };
        end_before(ops.start)..end_before(ops.end)
    }

    /// If these ops were a segment.
    pub(super) fn traffic(&self, ops: &Range<usize>) -> Traffic {
        let own = self.layers(ops);
        let network = &self.network;
        let mut loaded = FxHashSet::default();
        let mut stored = 0;
        for id in indices(&own).map(LayerId::new) {
            let layer = &network[id];
            loaded.extend(layer.producers().filter(|&from| from < own.start || self.is_load(from)));
            let is_read_later = self.last_readers[id] >= own.end && !self.is_load(id);
            if is_read_later || matches!(layer.head, Head::Store(_)) {
                stored += network.result_bytes(layer);
            }
        }
        let loaded = loaded.into_iter().map(|id| network.result_bytes(&network[id])).sum();
        Traffic { loaded, stored }
    }

    /// The bytes that are computed before this op, and read by it or after it.
    pub fn crossing(&self, op: usize) -> usize {
        let cut = self.layers(&(0..op)).end;
        let earlier = self.network.ids().take(cut.index());
        let live = earlier.filter(|&id| self.last_readers[id] >= cut && !self.is_load(id));
        live.map(|id| self.network.result_bytes(&self.network[id])).sum()
    }

    fn is_load(&self, id: LayerId) -> bool {
        matches!(self.network[id].head, Head::Load(_))
    }
}

/// The same layers, as a policy numbers them.
pub(super) fn indices(layers: &Range<LayerId>) -> Range<usize> {
    layers.start.index()..layers.end.index()
}
