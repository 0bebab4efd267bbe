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
#[doc(hidden)]
pub mod cli;
mod codegen;
mod compile;
mod files;
mod frontend;
mod graph;
mod options;
mod pim;
mod report;
mod runner;
mod spatial;
pub mod study;
mod tokens;
mod verify;

pub use bundle::{
    AccuracyOptions, Bundle, CoreProgram, CrossbarModel, GenerateError, GenerateOptions,
    Generation, RunOptions, RunResult, TimeOptions,
};
pub use compile::{Compiled, View, WriteOptions, compile};
pub use frontend::{LoadOptions, Model};
pub use options::{Depthwise, Effort, Lever, Objective, Options, Replication};
pub use pimc_base::error::{Amounts, Resource, Shortage};
pub use pimc_base::npy::ArraySource;
pub use pimc_base::tensor::{Array, ArrayData, Arrays};
pub use pimc_base::{Error, Event, Monitor, Result};
pub use pimc_bundle::{Census, Counts, Numerics};
pub use pimc_sim::Device;
pub use pimc_sim::timing::TimingModel;
pub use pimc_target::Chip;
pub use pimc_target::isa;
pub use report::Report;
pub use runner::Accuracy;
pub use study::{check, sweep};
pub use verify::{Distance, QuantizationError, Verification, VerifyOptions, WorstChannel};
