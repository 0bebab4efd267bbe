//! Flows: which buffers each tensor passes through, and how it may get from one to the next.
//!
//! A tensor's flow is a small graph. Its nodes are *stops*: a kind of buffer on the cores of one layer,
//! named as on Ascend-style accelerators (DDR, L1, L0A, UB and so on). An edge lists the transports
//! that it allows, such as a view, a copy or a message. The plan then makes every buffer for a stop and
//! every transfer for an edge, and the report shows the bytes that move into each stop.
//!
//! [`role`] has the stops that each kind of tensor needs, and [`analysis`] joins them into flows.

mod analysis;
mod role;

pub use analysis::analyse;
pub use role::{BufferKind, Stop};

use crate::spatial::{ByLayer, LayerId, Network};
use index_vec::IndexVec;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

index_vec::define_index_type! {
    pub struct StopId = u32;
    DISPLAY_FORMAT = "s{}";
}

index_vec::define_index_type! {
    pub struct EdgeId = u32;
}

/// What a flow carries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FlowTensor {
    pub layer: LayerId,
    pub kind: FlowTensorKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum FlowTensorKind {
    Result,
    /// What the vector unit needs besides activations.
    Constants,
    Weights,
}

/// How data gets from one stop to the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Transport {
    /// It is used where it lies.
    View,
    Copy,
    /// A message between two cores.
    Mesh,
    Load,
    Store,
    /// Padding is written around it.
    Fill,
    /// A kernel reads the one stop and writes the other.
    Compute,
    /// Weights are written to the crossbars before the run.
    Programming,
}

pub type Transports = SmallVec<[Transport; 8]>;

#[derive(Debug, Clone)]
pub struct Edge {
    pub from: StopId,
    pub to: StopId,
    /// Each block takes the first of these that can carry it.
    pub transports: Transports,
}

/// One stop of one tensor's flow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FlowNode {
    pub tensor: FlowTensor,
    pub stop: Stop,
}

/// The flows of all tensors.
#[derive(Debug, Clone, Default)]
pub struct Flows {
    /// A stop comes after the one from which its data first arrives.
    pub stops: IndexVec<StopId, FlowNode>,
    pub edges: IndexVec<EdgeId, Edge>,
    pub layers: ByLayer<LayerFlows>,
    stop_ids: FxHashMap<FlowNode, StopId>,
    edge_ids: FxHashMap<[StopId; 2], EdgeId>,
}

/// Where the flows meet one layer.
#[derive(Debug, Clone, Default)]
pub struct LayerFlows {
    /// `None` for a store, which makes no tensor.
    pub made: Option<ResultStops>,
    /// For each source, how each of its parts comes in.
    pub operands: Vec<Vec<OperandEdges>>,
    /// The load, the store or the copy into a state that is all of the layer's work.
    pub port: Option<EdgeId>,
    /// What brings the sums of its slices together.
    pub terms: Option<EdgeId>,
    pub constants: Option<ConstantEdges>,
}

#[derive(Debug, Clone, Copy)]
pub struct ResultStops {
    /// Where its work is first written: scratch buffers, and the terms of a sum.
    pub first: StopId,
    /// Where its finished result lies.
    pub result: StopId,
}

#[derive(Debug, Clone, Copy)]
pub struct OperandEdges {
    /// From the producer's result to this layer.
    pub edge: EdgeId,
    /// The copy that gathers its windows.
    pub windows: Option<EdgeId>,
    /// In a step, from the cores that have fetched a block to others that need the same.
    pub relay: Option<EdgeId>,
}

#[derive(Debug, Clone, Copy)]
pub struct ConstantEdges {
    pub load: EdgeId,
    /// From the cores that have the constants to those that lack them.
    pub relay: Option<EdgeId>,
}

impl FlowTensor {
    pub fn name(self, network: &Network) -> String {
        let layer = &network[self.layer];
        match self.kind {
            FlowTensorKind::Result => {
                layer.value.as_ref().map_or(&layer.name, |view| &view.name).clone()
            }
            FlowTensorKind::Constants => format!("{}.constants", layer.name),
            FlowTensorKind::Weights => format!("{}.weights", layer.name),
        }
    }
}

impl Transport {
    pub fn name(self) -> &'static str {
        match self {
            Self::View => "view",
            Self::Copy => "copy",
            Self::Mesh => "mesh",
            Self::Load => "load",
            Self::Store => "store",
            Self::Fill => "fill",
            Self::Compute => "compute",
            Self::Programming => "programming",
        }
    }
}

impl LayerFlows {
    /// Whether it copies each window of its input together before it multiplies.
    pub fn gathers_windows(&self) -> bool {
        self.operands.iter().flatten().next().is_some_and(|arrival| arrival.windows.is_some())
    }
}

impl Flows {
    /// The edge by which a stop that lacks room is stored to global memory, or loaded back.
    pub fn spill(&mut self, at: StopId, transport: Transport) -> EdgeId {
        let ddr = self.stop(self.stops[at].tensor, Stop::DDR);
        let [from, to] = if transport == Transport::Store { [at, ddr] } else { [ddr, at] };
        self.edge(from, to, || smallvec![transport])
    }

    fn stop(&mut self, tensor: FlowTensor, stop: Stop) -> StopId {
        let node = FlowNode { tensor, stop };
        *self.stop_ids.entry(node).or_insert_with(|| self.stops.push(node))
    }

    fn edge(
        &mut self,
        from: StopId,
        to: StopId,
        transports: impl FnOnce() -> Transports,
    ) -> EdgeId {
        let new = || self.edges.push(Edge { from, to, transports: transports() });
        *self.edge_ids.entry([from, to]).or_insert_with(new)
    }
}
