//! Which states stay in the scratchpads, and the room that they may take there.

use crate::graph::{Element, Graph, NodeId, StatePair, StatePorts};

/// A tile of state takes at most one such part of a scratchpad.
const PARTS: usize = 12;
/// The parts that state may fill on average. Tiles go to the emptiest cores, so none holds more than
/// one part over this, which leaves a task its comfortable third.
const PARTS_FOR_STATE: usize = 7;

/// How much of a model's state the scratchpads may keep.
#[derive(Debug, Clone, Copy, Default)]
pub struct Keeping<'a> {
    pub pairs: &'a [StatePair],
    /// The cores that may hold it. With none, it all stays in global memory.
    pub cores: usize,
}

/// An aligned pair, and how it passes from one sample to the next.
#[derive(Debug, Clone, Copy)]
pub struct Lodging<'a> {
    pub ports: StatePorts<'a>,
    /// For a cache, its new entries.
    pub appended: Option<NodeId>,
    pub is_kept: bool,
}

impl Keeping<'_> {
    /// In the model's order, each state that still finds room is kept.
    pub fn choose<'a>(self, graph: &'a Graph, bits: u32, capacity: usize) -> Vec<Lodging<'a>> {
        let mut room = self.cores.saturating_mul(room_on_a_core(capacity));
        let lodging = |ports: StatePorts<'a>| {
            let left = room.checked_sub(bytes_of(graph, ports.input.node, bits));
            room = left.unwrap_or(room);
            Lodging { ports, appended: graph.appended(ports), is_kept: left.is_some() }
        };
        self.pairs.iter().filter_map(|pair| graph.state_ports(pair)).map(lodging).collect()
    }
}

/// The cores that hold this much state.
pub fn cores_for(bytes: usize, capacity: usize) -> usize {
    bytes.div_ceil(room_on_a_core(capacity).max(1))
}

/// What state and resident constants together may take of one scratchpad.
pub fn most_lasting(capacity: usize) -> usize {
    room_on_a_core(capacity) + largest_tile(capacity)
}

pub fn largest_tile(capacity: usize) -> usize {
    capacity / PARTS
}

fn room_on_a_core(capacity: usize) -> usize {
    largest_tile(capacity) * PARTS_FOR_STATE
}

pub fn bytes_of(graph: &Graph, node: NodeId, bits: u32) -> usize {
    let bits = match graph[node].element {
        Element::Real => bits,
        Element::Int(own) => own.into(),
    };
    graph[node].shape.elements() * bits.div_ceil(8) as usize
}
