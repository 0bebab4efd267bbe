//! What a layer or a mapping would cost, found without building a program.

pub mod bounds;
pub mod estimate;
pub mod factors;
pub mod forecast;
pub mod layers;
pub mod size;
#[cfg(test)]
mod tests;
