//! Reading and writing ONNX models, and the interpreter that is the reference for their values.
//!
//! This crate knows nothing of the compiler's IR or of chips, so it can judge them.
//!
//! | To | Use |
//! |---|---|
//! | read a model | [`Onnx::read`] with [`ReadOptions`]; [`Maps`] tells if its files have changed since |
//! | look at a node, or make one | [`NodeProto`] with [`NodeExt`] |
//! | hold a constant tensor | [`Stored`] |
//! | rewrite a graph | [`live_in_order`], [`subgraphs_mut`], [`mark_locals`] |
//! | compute a node or a model | [`interpreter`]; [`HostModel`] for a bundle's host parts |
//! | write a model | [`encode`], [`write_filled`] |
//! | ask about a file without loading it | [`is_model`], [`data_files`] |
//!
//! [`conversion`] and [`equation`] hold what the compiler needs of two kinds of operator. The
//! protobuf messages are tract's, and the tests use tract as a second interpreter.

#![warn(missing_docs)]

pub mod conversion;
pub mod equation;
mod host;
pub mod interpreter;
mod model;

pub use host::HostModel;
pub use model::{
    AttributeProto, AttributeType, Half, Maps, NodeExt, NodeProto, Onnx, ReadOptions,
    SLIDING_CACHE, Stored, Subgraph, data_files, encode, is_model, live_in_order, mark_locals,
    no_rows, subgraphs_mut, survive_truncated_files, value_info, write_filled,
};
