//! Executing, checking and timing a bundle.

pub mod timing;

mod analog;
mod functional;
mod simd;
mod simulator;

pub use analog::{Arithmetic, Device, Draw};
pub use functional::{Observed, Results};
pub use simulator::{Run, Sample, Simulator, nothing_makes};
