//! Sweeps: every model on every combination of some chip parameters.
//!
//! `axes.rs` lists the combinations, `plan.rs` turns them into jobs and the outcomes into points,
//! and `pareto.rs` finds the fronts. `journal.rs` resumes a sweep, and `merge.rs` joins its shards.

mod axes;
mod csv;
mod journal;
mod merge;
mod migrate;
mod pareto;
mod plan;
mod result;
mod spelling;
mod table;

pub use axes::Axes;
pub use pareto::Costs;
pub use result::{Design, Mean, Point, Sweep};
pub use spelling::{Spelling, flag_words};

use super::models::require_models;
use super::{ChipChoice, Executor, InProcess, Settings};
use pimc_base::{Error, Monitor, Result};
use plan::SweepPlan;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Compiles every model on every combination of the axes' values, and marks the Pareto fronts.
///
/// A point that fails is no error here: see [`Sweep::require_results`]. An error means that the
/// sweep could not begin, as with a value that no chip can have, that its only model cannot be
/// loaded, or that it was cancelled.
pub fn sweep(
    models: impl IntoIterator<Item = impl Into<SweepModel>>,
    options: &SweepOptions,
) -> Result<Sweep> {
    let models = Vec::from_iter(models.into_iter().map(Into::into));
    require_models(models.len())?;
    SweepPlan::new(&models, options)?.run(options)
}

/// How to [`sweep()`]. Start from [`SweepOptions::default`] and set fields.
#[derive(Clone)]
#[non_exhaustive]
pub struct SweepOptions {
    /// The chip, in all that the axes do not vary.
    pub chip: ChipChoice,
    /// The settings of every model that has none of its own, in all that the axes do not vary.
    pub settings: Settings,
    /// The values to try.
    pub axes: Axes,
    /// The part of the points to do. [`Sweep::merge`] joins the parts.
    pub shard: Shard,
    /// A file that keeps each finished point. Points that it has already are not done again.
    ///
    /// A kept point counts only if its settings, its files and `program` are the same.
    /// A policy of your own is known only by its name, so put its parameters in that.
    pub resume: Option<PathBuf>,
    /// The file that holds pimc's code, such as a shared library. Without one: the running executable.
    pub program: Option<PathBuf>,
    /// Where the jobs run.
    pub executor: Arc<dyn Executor>,
    /// Hears of finished jobs and of notices, and can cancel.
    pub monitor: Monitor,
}

impl Default for SweepOptions {
    fn default() -> Self {
        Self {
            chip: ChipChoice::default(),
            settings: Settings::default(),
            axes: Axes::default(),
            shard: Shard::default(),
            resume: None,
            program: None,
            executor: Arc::new(InProcess),
            monitor: Monitor::default(),
        }
    }
}

/// A model to sweep. Any path converts to it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct SweepModel {
    /// The ONNX file.
    pub path: PathBuf,
    /// Its own settings, in place of [`SweepOptions::settings`].
    pub settings: Option<Settings>,
    /// Its settings as flags, if they came from a command line. Its points then have a `command`.
    pub spelling: Option<Spelling>,
}

impl<P: AsRef<Path>> From<P> for SweepModel {
    fn from(path: P) -> Self {
        Self { path: path.as_ref().into(), settings: None, spelling: None }
    }
}

/// One of several equal parts of a sweep. The default is the whole.
#[derive(Debug, Clone, Copy)]
pub struct Shard {
    /// From 1.
    number: usize,
    count: usize,
}

impl Shard {
    /// Part `number` of `count`, counted from 1.
    pub fn new(number: usize, count: usize) -> Result<Self> {
        if !(1..=count).contains(&number) {
            return Err(Error::Usage(format!("shard {number} is not one of 1 to {count}")));
        }
        Ok(Self { number, count })
    }

    /// Taking every N-th point spreads the large chips over the shards.
    fn indices(self, total_points: usize) -> Vec<usize> {
        (self.number - 1..total_points).step_by(self.count).collect()
    }
}

impl Default for Shard {
    fn default() -> Self {
        Self { number: 1, count: 1 }
    }
}
