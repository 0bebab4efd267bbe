//! Executing, checking and timing a bundle.

pub mod timing;

mod analog;
mod functional;
mod simulator;

pub use analog::Device;
pub use functional::{Observed, Results};
pub use simulator::{Run, Simulator};
