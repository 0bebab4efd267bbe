//! Reading and writing ONNX models, and the interpreter that is the reference for their values.

pub mod conversion;
pub mod equation;
mod host;
pub mod interpreter;
mod model;

pub use host::HostModel;
pub use model::*;
