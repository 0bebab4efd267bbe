//! An ahead-of-time compiler from ONNX models to per-core programs for crossbar PIM chips.
//!
//! ```
//! use pimc::{Chip, LoadOptions, Model, Objective, Options};
//!
//! let model = Model::load("models/tiny.onnx", &LoadOptions::default())?;
//! let chip = Chip::default().with_cores(4)?.with_crossbar(128, 128)?;
//! let mut options = Options::default();
//! options.objective = Objective::Throughput;
//!
//! let compiled = pimc::compile(&model, &chip, &options)?;
//! assert!(compiled.interval_ns() < compiled.latency_ns());
//!
//! let folder = tempfile::tempdir()?;
//! compiled.write(folder.path().join("tiny.pimc"))?;
//! assert!(folder.path().join("tiny.pimc/core_3.pim").exists());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bundle;
mod chip;
#[doc(hidden)]
pub mod cli;
mod codegen;
mod compile;
mod error;
mod fidelity;
mod files;
mod frontend;
mod graph;
mod interrupt;
mod isa;
mod json;
mod limits;
mod npy;
mod options;
mod pim;
mod report;
mod runner;
mod segment;
mod sim;
mod spatial;
mod strided;
mod tensor;
mod tokens;
mod verify;

pub use bundle::Numerics;
pub use chip::Chip;
pub use compile::{Compiled, compile};
pub use error::{Error, Result};
pub use frontend::{LoadOptions, Model};
pub use options::{Depthwise, Effort, Lever, Objective, Options, Replication};
