//! Which states stay in the scratchpads, and how much of each they may take.
//!
//! A state, such as a decoder's cache, is an output that is the next sample's input. In the scratchpads it
//! needs no load or store, but tasks must still fit beside it. So a scratchpad is reckoned in twelfths:
//! state may fill seven on average and eight at most, which leaves a task its third.

use crate::graph::{Element, Graph, NodeId, Port, StatePair, StatePorts};
use crate::spatial::factors;

/// A tile of state takes at most one of this many parts of a scratchpad.
const PARTS: usize = 12;
/// The parts that state may fill on average. Tiles go to the emptiest cores, so none holds more
/// than one part over this.
const PARTS_FOR_STATE: usize = 7;
const _: () = assert!(
    PARTS_FOR_STATE + 1 + PARTS / factors::TASKS_PER_SCRATCHPAD <= PARTS,
    "a task fits beside the most state"
);

/// How much of a model's state the scratchpads may keep.
#[derive(Debug, Clone, Copy, Default)]
pub struct StateBudget<'a> {
    pub pairs: &'a [StatePair],
    /// The inputs that no step changes. They get the room that the pairs leave.
    pub context: &'a [String],
    /// The cores that may hold it. With none, it all stays in global memory.
    pub cores: usize,
    /// Whether the model has any state, even if this part of it has none.
    pub is_step: bool,
}

/// A state's input and output, and how it passes from one sample to the next.
#[derive(Debug, Clone, Copy)]
pub struct StatePlacement<'a> {
    pub ports: StatePorts<'a>,
    /// For a cache, its new entries.
    pub appended: Option<NodeId>,
    /// In the scratchpads. Otherwise it goes through global memory.
    pub is_kept: bool,
}

/// What a budget comes to for one graph.
pub struct StateChoice<'a> {
    pub pairs: Vec<StatePlacement<'a>>,
    /// The inputs of the context that the scratchpads keep.
    pub context: Vec<&'a Port>,
}

impl StateBudget<'_> {
    /// In the model's order, each state that still finds room is kept.
    pub fn choose<'a>(self, graph: &'a Graph, bits: u32, capacity: usize) -> StateChoice<'a> {
        let mut free_bytes = self.cores.saturating_mul(state_bytes_of_a_core(capacity));
        let mut finds_room = |input: &Port| {
            let left = free_bytes.checked_sub(bytes_of(graph, input.node, bits));
            free_bytes = left.unwrap_or(free_bytes);
            left.is_some()
        };
        let place = |ports: StatePorts<'a>| StatePlacement {
            ports,
            appended: graph.appended(ports),
            is_kept: finds_room(ports.input),
        };
        let pairs =
            self.pairs.iter().filter_map(|pair| graph.state_ports(pair)).map(place).collect();
        let is_read_context = |port: &&Port| {
            self.context.contains(&port.view.name) && !graph.consumers(port.node).is_empty()
        };
        let context =
            graph.inputs.iter().filter(is_read_context).filter(|port| finds_room(port)).collect();
        StateChoice { pairs, context }
    }
}

/// The cores that hold this much state.
pub fn cores_for(bytes: usize, capacity: usize) -> usize {
    bytes.div_ceil(state_bytes_of_a_core(capacity).max(1))
}

/// What state and resident constants together may take of one scratchpad.
pub fn most_persistent(capacity: usize) -> usize {
    state_bytes_of_a_core(capacity) + largest_tile(capacity)
}

/// In bytes, of a state.
pub fn largest_tile(capacity: usize) -> usize {
    capacity / PARTS
}

/// What state may take of one scratchpad on average.
pub fn state_bytes_of_a_core(capacity: usize) -> usize {
    largest_tile(capacity) * PARTS_FOR_STATE
}

/// Of a node's result, where a real element has this many bits.
pub fn bytes_of(graph: &Graph, node: NodeId, bits: u32) -> usize {
    let bits = match graph[node].element {
        Element::Real => bits,
        Element::Int(own) => own.into(),
    };
    graph[node].shape.elements() * bits.div_ceil(8) as usize
}
