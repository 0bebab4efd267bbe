//! From an ONNX file to a [`Model`]: a graph for the chip, and the parts that the host runs before
//! and after it. Nothing here knows which chip that will be.
//!
//! Start at `load`, which takes these steps in order.
//!
//! | Module | Step |
//! |---|---|
//! | `quantized` | Spells out a quantized model's operators as float ones between conversions |
//! | `state_names` | Pairs the outputs that become inputs again |
//! | `numerics` | Decides between real values and integers, and imports the model to suit |
//! | `import` | Makes each node a constant, the chip's or the host's. It lowers the chip's with `operators`, which write the IR through `builder`. |
//! | `decoding` | Checks that a decoder is still right when its caches have a fixed length |
//! | `int8` | Calibrates the graph on samples, and has it rewritten with integers |
//!
//! `options` and `model` hold what goes in and what comes out. `calibrated` is what `int8` finds, in
//! the form that a bundle keeps. `stream` feeds a model with state. `nominal` gives a float model
//! integers without samples, once a chip asks for them, and `random_samples` is its noise.
//! `language` cuts the models of a generation from a language model's files.

mod builder;
mod calibrated;
mod decoding;
mod import;
mod int8;
mod language;
mod load;
mod model;
mod nominal;
mod numerics;
mod operators;
mod options;
mod quantized;
pub mod random_samples;
mod state_names;
mod stream;

pub use calibrated::Calibrated;
pub use import::{HalfCast, HostPart};
pub use int8::KeptSamples;
pub use language::{Blocks, EncoderFile, StepFile, StepSizes};
pub use model::Model;
pub use operators::{Support, supported};
pub use options::LoadOptions;
pub use stream::StateStream;
