//! Studies: many compilations, each with a result of its own.
//!
//! A [`sweep()`] compiles models for every combination of some chip parameters, and marks the
//! Pareto front. A [`check()`] compiles each model once, and compares it with a baseline.
//!
//! ```
//! use pimc::study::{Status, SweepOptions};
//!
//! let mut options = SweepOptions::default();
//! options.settings.options.effort = pimc::Effort::Low;
//! options.chip = pimc::Chip::default().with_crossbars_per_core(2)?.into();
//! options.axes.cores = vec![1, 4];
//!
//! let sweep = pimc::sweep(["models/tiny.onnx"], &options)?;
//! assert_eq!(sweep.points[0].status, Status::DoesNotFit);
//! assert!(sweep.points[1].pareto);
//! # Ok::<(), pimc::Error>(())
//! ```
//!
//! Both work in the same way. They take a snapshot of every file that they read, turn their options
//! into [`Job`]s, hand those to an [`Executor`], and gather the [`Outcome`]s. A job's failure is its
//! [`Status`], and costs no other job its result.
//!
//! | File | Holds |
//! |---|---|
//! | `settings.rs`, `chip.rs` | What a job is asked to do, and on which chip |
//! | `job.rs`, `outcome.rs` | Doing one job, and what comes back |
//! | `executor.rs` | Where jobs run |
//! | `models.rs` | Finding and naming models |
//! | `columns.rs` | Building a text table |
//! | `sweep/` | Axes, fronts, shards, resuming, and a sweep as a table, CSV or page |
//! | `check/` | Baselines, regressions, and a check as a table or JUnit XML |

mod check;
mod chip;
mod columns;
mod executor;
mod job;
mod models;
mod outcome;
mod settings;
mod sweep;

pub use check::{Allowance, Check, CheckModel, CheckOptions, ModelResult, check};
pub use chip::{ChipChoice, ChipSource};
pub use executor::{Executor, InProcess};
pub use job::{Evaluator, Job};
pub use models::find_models;
pub use outcome::{Outcome, Status, Summary};
pub use settings::{AccuracyTest, Comparison, Settings};
pub use sweep::{
    Axes, Costs, Design, Mean, Point, Shard, Spelling, Sweep, SweepModel, SweepOptions, flag_words,
    sweep,
};
