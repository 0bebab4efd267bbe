//! The hardware. Nothing here knows a model.
//!
//! - A [`Chip`] is the specification: what a user wrote, with gaps, which flags may change.
//! - A [`Target`] is a chip resolved for one compile. It is asked about one [`Core`] at a time.
//! - [`Costs`] prices the time and the energy of each operation, for the mapper and the simulator alike.
//! - [`isa`] is the instruction set.

mod chip;
pub mod isa;
mod mesh;
mod price;
mod target;

pub use chip::device::{AdcRange, CellModel, DeviceConfig, Encoding};
pub use chip::{Chip, PRESETS, Preset};
pub use mesh::Node;
pub use mesh::links::{LinkLoad, Packet};
pub use price::Costs;
pub use price::crossbar::CrossbarParts;
pub use price::energy::ControlEvents;
pub use price::peak::{ByComponent, Peak};
pub use price::phases::{Operation, Phases, Route, Widths};
pub use price::time::Time;
pub use target::{Cells, Core, CoreId, Target};
