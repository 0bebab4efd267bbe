//! Executing, checking and timing a bundle.

pub mod timing;

mod analog;
mod functional;
mod simd;
mod simulator;

pub use analog::{Arithmetic, Crossbars, Device, Draw};
pub use functional::{Observed, Products, Results};
pub use simulator::{Run, Simulator};
