//! The `pimc` program. It parses arguments, calls the public library, and prints.
//!
//! Each subcommand has a file of its name, with its `Args` and its `run`. They share these:
//!
//! | File | Job |
//! |---|---|
//! | `flags`, `job_flags` | Groups of flags that several commands take, and the options that they make |
//! | `values` | Parsers for the values of flags |
//! | `repeats` | Refuses a name that is given two values |
//! | `typed`, `flags_file` | Flags as they were typed, and a model's flags from a file |
//! | `output` | All printing, and the listener that shows progress |
//! | `deliver` | Checks output files before the work, and saves them after |
//! | `workers`, `worker` | The processes in which `check` and `sweep` compile |
//! | `signals` | Removes temporary files on Ctrl-C |

mod check;
mod chips;
mod compile;
mod completions;
mod deliver;
mod diff;
mod fill;
mod flags;
mod flags_file;
mod inspect;
mod job_flags;
mod ops;
mod output;
mod repeats;
mod report;
mod run;
#[cfg(unix)]
mod signals;
mod sweep;
mod time;
mod typed;
mod values;
mod verify;
mod worker;
mod workers;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use pimc::Error;
use std::process::ExitCode;

/// Compile an ONNX model into per-core programs for a crossbar processing-in-memory chip
#[derive(Parser)]
#[command(name = "pimc", version, max_term_width = 100, after_help = AFTER_HELP)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    compile: compile::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Execute a bundle on your inputs
    Run(run::Args),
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
    /// Print a completion script for a shell
    Completions(completions::Args),
    #[command(name = worker::COMMAND, hide = true)]
    Worker,
}

const AFTER_HELP: &str = "\
Examples:
  pimc model.onnx --verify                     compile on the fewest cores, and check the result
  pimc model.onnx --cores 144 --xbar 128       compile for a given chip, into model.pimc
  pimc report model.pimc                       see the placement in a browser
  pimc sweep model.onnx --cores 32,64,128      compare chips
  pimc check models/ --verify                  gate CI on a folder of models

Exit status: 0 success; 1 a check or comparison failed; 2 wrong usage; 3 an unreadable or invalid
file; 4 a valid model that pimc does not support; 5 it does not fit the chip or a stated limit.";

fn main() -> ExitCode {
    #[cfg(unix)]
    signals::clear_up_on_exit();
    pimc::survive_truncated_files();
    match dispatch(&Cli::command().get_matches()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::error(format_args!("{error:#}"));
            ExitCode::from(exit_status(&error))
        }
    }
}

fn dispatch(matches: &ArgMatches) -> anyhow::Result<()> {
    repeats::refuse(&Cli::command(), matches)?;
    let cli = Cli::from_arg_matches(matches).unwrap_or_else(|error| error.exit());
    match cli.command {
        None => compile::run(cli.compile),
        Some(Command::Check(args)) => check::run(args),
        Some(Command::Sweep(args)) => sweep::run(args),
        Some(Command::Time(args)) => time::run(args),
        Some(Command::Ops(args)) => ops::run(args),
        Some(Command::Fill(args)) => fill::run(args),
        Some(Command::Chips(args)) => chips::run(args),
        Some(Command::Run(args)) => run::run(args),
        Some(Command::Verify(args)) => verify::run(args),
        Some(Command::Inspect(args)) => inspect::run(args),
        Some(Command::Report(args)) => report::run(args),
        Some(Command::Diff(args)) => diff::run(args),
        Some(Command::Completions(args)) => completions::run(args),
        Some(Command::Worker) => worker::run(),
    }
}

/// Errors from outside the library come from reading or writing files.
fn exit_status(error: &anyhow::Error) -> u8 {
    error.downcast_ref().map_or(3, Error::exit_status)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_arguments_are_consistent() {
        super::Cli::command().debug_assert();
    }
}
