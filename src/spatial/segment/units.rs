//! The places at which a graph may be cut, and the data that crosses them.

use crate::graph::{Graph, NodeId, Op};
use crate::spatial::network::state::Keeping;
use crate::spatial::{self, ByLayer, Head, Layer, LayerId, Network};
use pimc_target::Core;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeSet;
use std::ops::Range;

pub struct Units {
    pub graph: Graph,
    /// That of the whole graph.
    pub network: Network,
    units: Vec<Unit>,
    /// The unit that computes a node. Inputs, constants and concatenations have none, since each
    /// segment that reads them has its own.
    makers: FxHashMap<NodeId, usize>,
    last_readers: ByLayer<LayerId>,
}

pub(super) struct Unit {
    pub node: NodeId,
    pub layers: Range<LayerId>,
}

/// The bytes of one sample that pass through global memory.
pub struct Traffic {
    pub loaded: usize,
    pub stored: usize,
}

impl Units {
    pub fn new(graph: Graph, core: &Core) -> Self {
        let (network, nodes) = spatial::network_with_nodes(
            &graph,
            core.cells().weight_bits(),
            core.addressable_bytes(),
            Keeping::default(),
        );
        let mut units = Vec::new();
        let mut makers = FxHashMap::default();
        let mut start = LayerId::new(0);
        for own in nodes.raw.chunk_by(|a, b| a == b) {
            let node = own[0];
            let end = start + own.len();
            let is_made = !matches!(graph[node].op, Op::Input | Op::Constant(_) | Op::Concat(_));
            if is_made {
                makers.insert(node, units.len());
            }
            if is_made || graph.is_output(node) {
                units.push(Unit { node, layers: start..end });
            }
            start = end;
        }
        let last = |(id, readers): (LayerId, &Vec<LayerId>)| readers.last().copied().unwrap_or(id);
        let last_readers = network.readers().iter_enumerated().map(last).collect();
        Self { graph, network, units, makers, last_readers }
    }

    pub fn len(&self) -> usize {
        self.units.len()
    }

    /// That of its first layer.
    pub fn name(&self, unit: usize) -> &str {
        &self.network[self.units[unit].layers.start].name
    }

    /// The names of the layers in these units whose weights some other unit has too.
    pub fn sharing_weights(&self, units: &Range<usize>) -> BTreeSet<String> {
        let own = self.layers(units);
        let is_shared = |layer: &&Layer| {
            let mut users =
                layer.convolution().into_iter().flat_map(|c| &self.network.users[c.weights]);
            users.any(|user| !own.contains(user))
        };
        let layers = self.network.layers[own.clone()].iter();
        layers.filter(is_shared).map(|layer| layer.name.clone()).collect()
    }

    pub(super) fn unit(&self, unit: usize) -> &Unit {
        &self.units[unit]
    }

    /// The unit of the layer of this name. A load belongs to the unit after it.
    pub(super) fn find(&self, layer: &str) -> Option<usize> {
        let id = self.network.layers.position(|known| known.name == layer)?;
        Some(self.units.partition_point(|unit| unit.layers.end <= id))
    }

    pub(super) fn maker(&self, node: NodeId) -> Option<usize> {
        self.makers.get(&node).copied()
    }

    pub(super) fn layers(&self, units: &Range<usize>) -> Range<LayerId> {
        let end_before = |unit: usize| match unit.checked_sub(1) {
            Some(earlier) => self.units[earlier].layers.end,
            None => LayerId::new(0),
        };
        end_before(units.start)..end_before(units.end)
    }

    pub(super) fn traffic(&self, units: &Range<usize>) -> Traffic {
        let own = self.layers(units);
        let network = &self.network;
        let mut loaded = FxHashSet::default();
        let mut stored = 0;
        for id in (own.start.index()..own.end.index()).map(LayerId::new) {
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

    /// The bytes that are computed before this unit, and read by it or after it.
    pub(super) fn crossing(&self, unit: usize) -> usize {
        let cut = self.layers(&(0..unit)).end;
        let earlier = self.network.ids().take(cut.index());
        let live = earlier.filter(|&id| self.last_readers[id] >= cut && !self.is_load(id));
        live.map(|id| self.network.result_bytes(&self.network[id])).sum()
    }

    fn is_load(&self, id: LayerId) -> bool {
        matches!(self.network[id].head, Head::Load(_))
    }
}
