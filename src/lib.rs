//! An ahead-of-time compiler from ONNX models to per-core programs for crossbar PIM chips.
//!
//! [`compile()`] maps a [`Model`] onto a [`Chip`]. What it gives is written as a [`Bundle`], a folder
//! of programs and weights, which can be verified against the model, run, and timed.
//!
//! ```
//! use pimc::{Array, Chip, LoadOptions, Model, Objective, Options};
//! use pimc::{RunOptions, TimeOptions, VerifyOptions, WriteOptions};
//!
//! let model = Model::load("models/tiny.onnx", &LoadOptions::default())?;
//! let chip = Chip::default().with_cores(4)?.with_crossbar(128, 128)?;
//! let mut options = Options::default();
//! options.objective = Objective::Throughput;
//! let compiled = pimc::compile(&model, &chip, &options)?;
//! assert!(compiled.interval_ns() < compiled.latency_ns());
//!
//! let folder = tempfile::tempdir()?;
//! let bundle = compiled.write_with(folder.path().join("tiny.pimc"), &WriteOptions::default())?;
//! assert!(bundle.verify(&model, &VerifyOptions::default())?.error < 1e-4);
//!
//! let image = Array::zeros(vec![1, 3, 16, 16]);
//! assert_eq!(bundle.run(image, &RunOptions::default())?.outputs["output"].shape, [1, 10]);
//!
//! let timed = bundle.time(&TimeOptions::default())?;
//! assert_eq!(timed.analysis.figures.latency_ns, compiled.latency_ns());
//! println!("{}", timed.analysis.critical_path.verdict);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | Read costs and placements | [`Compiled::report`], [`report`] |
//! | Estimate costs without a program | [`estimate()`] |
//! | Map layers onto cores in your own way | [`policy`] |
//! | Measure accuracy under analog faults | [`Bundle::accuracy`], [`Device`] |
//! | Generate text, and find what a token costs | [`generate()`], [`Bundle::generate`] |
//! | Compare chips, or gate CI on many models | [`study`] |
//! | Follow progress, hear notices, or cancel | [`Monitor`] |
//! | Tell one failure from another | [`Error`] |
//!
//! The library prints nothing and starts no process. `docs/library.md` has more examples, and
//! `docs/architecture.md` leads through the private modules.

#![warn(missing_docs)]

mod bundle;
#[doc(hidden)]
pub mod cli;
mod codegen;
#[doc(hidden)]
pub mod commands;
mod compile;
mod fidelity;
pub mod files;
mod frontend;
mod generate;
mod graph;
mod options;
mod pim;
pub mod report;
mod runner;
mod spatial;
pub mod study;
mod tokens;
mod verify;

pub use bundle::{
    AccuracyOptions, Bundle, CoreProgram, CrossbarModel, GenerateError, GenerateOptions,
    Generation, RunOptions, RunResult, TimeOptions,
};
pub use compile::{Compiled, Estimate, LayerEstimate, View, WriteOptions, compile, estimate};
pub use frontend::{LoadOptions, Model, Support, supported as supported_operators};
pub use generate::{
    Generated, GenerationRequest, PhaseCosts, PromptSource, Sampling, Sequence, generate,
};
pub use options::{Depthwise, Effort, Lever, Objective, Options, Replication};
pub use pimc_base::error::{Amounts, Resource, Shortage};
pub use pimc_base::fidelity::Channel;
pub use pimc_base::npy::ArraySource;
pub use pimc_base::tensor::{Array, ArrayData, Arrays};
pub use pimc_base::{Error, Event, MemoryFiles, Monitor, Result};
pub use pimc_bundle::{
    Census, ComputeUnit, Counts, Fidelity, FidelityRun, Numerics, OutputFidelity,
};
pub use pimc_onnx::survive_truncated_files;
pub use pimc_onnx::write_filled;
pub use pimc_sim::Device;
pub use pimc_sim::timing::TimingModel;
pub use pimc_target::{
    AdcRange, CellModel, Chip, DeviceConfig, Encoding, PRESETS, Peak, PeakLoad, Preset, isa,
};
pub use report::Report;
pub use report::diff::Diff;
pub use report::timing::TimeReport;
pub use runner::{Accuracy, Metric};
pub use spatial::policy::{self, MappingPolicy};
pub use study::{check, sweep};
pub use verify::{
    ChipFidelity, Distance, MeasuredOn, QuantizationError, Verification, VerifyOptions,
    WorstChannel,
};

/// The parts of a [`TimeReport`]: where a sample's time and energy go.
pub mod timing {
    pub use pimc_sim::timing::chain::{Chain, Pipeline, SegmentRun};
    pub use pimc_sim::timing::{
        Analysis, Cause, CauseShare, ComponentEnergy, CoreBusy, CriticalPath, Figures, LayerSpan,
        PathSpan,
    };
}

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct LibraryManual;

#[cfg(doctest)]
#[doc = include_str!("../docs/adding-a-policy.md")]
struct PolicyGuide;
