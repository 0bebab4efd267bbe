//! Reading and writing ONNX models, and the interpreter that is the reference for their values.

pub mod conversion;
pub mod equation;
pub mod interpreter;
mod model;

pub use model::*;
