//! The commands: from flags to calls of the library, and from those to `Answer`s.
//!
//! The command line and the Python package are both a `Caller` of these, so a flag is defined,
//! checked and documented once. They are for those two alone, and may change in any release.
//!
//! Each command has a file of its name, with its `Args` and its `run`. They share these:
//!
//! | File | Job |
//! |---|---|
//! | `caller`, `answer` | What a caller brings besides flags, and what it gets |
//! | `flags`, `job_flags` | Groups of flags that several commands take, and the options that they make |
//! | `values` | Parsers for the values of flags |
//! | `repeats` | Refuses a name that is given two values |
//! | `typed`, `flags_file` | Flags as they were typed, and a model's flags from a file |
//! | `deliver` | Checks output files before the work, and saves them after |
//! | `workers` | The processes in which `check` and `sweep` compile |

mod answer;
mod caller;
mod check;
mod chips;
pub(crate) mod compile;
mod deliver;
mod diff;
mod estimate;
mod fill;
mod flags;
mod flags_file;
mod generate;
mod inspect;
mod job_flags;
mod load;
mod ops;
pub(crate) mod repeats;
mod report;
mod run;
mod sweep;
mod time;
mod typed;
mod values;
mod verify;
mod workers;

pub use answer::Answer;
pub use caller::{Audience, Caller, Installation};
pub use typed::takes_path;
pub(crate) use workers::WORKER_COMMAND;

use crate::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use std::ffi::OsString;

/// Runs the command that the first word names, on the flags of the others.
pub fn run(words: &[OsString], caller: &Caller) -> Result<()> {
    let grammar = grammar();
    let matches = grammar.clone().try_get_matches_from(words).map_err(typed::usage)?;
    repeats::refuse(&grammar, &matches)?;
    match Request::from_arg_matches(&matches).map_err(typed::usage)? {
        Request::Compile(args) => compile::run(*args, caller),
        Request::Load(args) => load::run(*args, caller),
        Request::Other(command) => command.run(caller),
    }
}

/// The commands that `run` takes, with their flags.
pub fn grammar() -> clap::Command {
    Request::command()
}

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_subcommand = true)]
enum Request {
    /// Compile a model into a bundle
    Compile(Box<compile::Args>),
    /// Load a model, for several compiles
    Load(Box<load::Args>),
    #[command(flatten)]
    Other(Box<Command>),
}

// Those that have their name on the command line too.
#[derive(Subcommand)]
pub(crate) enum Command {
    /// Execute a bundle on your inputs
    Run(run::Args),
    /// Generate text with a language model, and say what a token costs
    Generate(Box<generate::Args>),
    /// Execute a bundle and compare it with its model
    Verify(verify::Args),
    /// Count a bundle's instructions, or disassemble a core
    Inspect(inspect::Args),
    /// Simulate a bundle's latency, throughput and energy, and say what limits them
    Time(time::Args),
    /// Write a bundle's placement and timeline as an HTML page
    Report(report::Args),
    /// Compare two bundles layer by layer
    Diff(diff::Args),
    /// Estimate a model's costs on a chip, without making a program
    Estimate(estimate::Args),
    /// Compile models for many chips, and mark the Pareto front
    Sweep(sweep::Args),
    /// Compile many models, and compare them with a baseline
    Check(check::Args),
    /// List the preset chips, or print one as a file to edit
    Chips(chips::Args),
    /// List the supported ONNX operators and their constraints
    Ops(ops::Args),
    /// Give a model that is stored without weights seeded random ones
    Fill(fill::Args),
}

impl Command {
    pub fn run(self, caller: &Caller) -> Result<()> {
        match self {
            Self::Run(args) => run::run(args, caller),
            Self::Generate(args) => generate::run(*args, caller),
            Self::Verify(args) => verify::run(args, caller),
            Self::Inspect(args) => inspect::run(args, caller),
            Self::Time(args) => time::run(args, caller),
            Self::Report(args) => report::run(args, caller),
            Self::Diff(args) => diff::run(args, caller),
            Self::Estimate(args) => estimate::run(args, caller),
            Self::Sweep(args) => sweep::run(args, caller),
            Self::Check(args) => check::run(args, caller),
            Self::Chips(args) => chips::run(args, caller),
            Self::Ops(args) => ops::run(args, caller),
            Self::Fill(args) => fill::run(args, caller),
        }
    }
}
