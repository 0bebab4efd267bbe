//! What a layer or a mapping would cost, found without building a program.

pub mod bounds;
pub mod estimate;
pub mod factors;
pub mod layers;
pub mod size;
