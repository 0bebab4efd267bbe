//! Which weights go on which crossbars of which cores, and how many times.
//!
//! A layer's result is cut into tiles. Its weights are cut into slices, and each copy of each
//! slice is a lane on some core. Copies take tiles in turn; one tile for each copy is a wave.

mod cost;
mod layout;
mod mapping;
mod network;
mod place;
mod policy;
pub mod segment;
mod spec;

pub use cost::bounds::{Bound, core_work, lower_bounds};
pub use cost::forecast::Forecast;
pub use cost::layers::{LayerCost, energy_pj, layer_costs};
pub use cost::{factors, size};
pub use layout::candidates::Candidates;
pub use layout::{Layout, Slice, SliceSize, Unfolded, Unfolding, forms, reduction_parts};
pub use mapping::{Mapping, Placement, Resident, ResidentId, distinct};
pub use network::block::{Axes, Block, Dim, Point, Span, Tile, Tiling, pieces};
pub use network::fuse::{network, network_with_nodes};
pub use network::gather::{Gather, Pick};
pub use network::{
    ByLayer, Convolution, GlobalId, HEAD, Head, Layer, LayerId, Network, Port, Read, Source, State,
    StateId, WeightId, state,
};
pub use policy::replicate::Priority;
pub use policy::{Planner, Strategy};
pub use spec::{Entry, mapping_file};
