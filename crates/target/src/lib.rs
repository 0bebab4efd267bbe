//! The hardware: chip files, the instruction set, and the price of each operation.

mod chip;
pub mod isa;

pub use chip::*;
