//! The `pimc` program. It parses arguments, runs one of the `commands`, and prints.
//!
//! | File | Job |
//! |---|---|
//! | `terminal` | All printing, and the listener that shows progress |
//! | `completions`, `worker` | The commands that only this program has |
//! | `signals` | Removes temporary files on Ctrl-C |

mod completions;
#[cfg(unix)]
mod signals;
mod terminal;
mod worker;

use crate::Result;
use crate::commands::{self, Caller, Installation, WORKER_COMMAND, compile, repeats};
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use std::ffi::OsString;
use terminal::Terminal;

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
    #[command(flatten)]
    Shared(Box<commands::Command>),
    /// Print a completion script for a shell
    Completions(completions::Args),
    #[command(name = WORKER_COMMAND, hide = true)]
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

/// Runs the program, and gives its exit status. It takes over the process's signals, and may end it.
pub fn main(arguments: impl IntoIterator<Item = OsString>, installation: Installation) -> u8 {
    #[cfg(unix)]
    signals::clear_up_on_exit();
    crate::survive_truncated_files();
    match dispatch(&Cli::command().get_matches_from(arguments), installation) {
        Ok(()) => 0,
        Err(error) => {
            terminal::error(&error);
            error.exit_status()
        }
    }
}

fn dispatch(matches: &ArgMatches, installation: Installation) -> Result<()> {
    repeats::refuse(&Cli::command(), matches)?;
    let cli = Cli::from_arg_matches(matches).unwrap_or_else(|error| error.exit());
    let terminal = Terminal::default();
    let caller = Caller::new(&terminal, terminal.monitor(), installation);
    match cli.command {
        None => compile::run(cli.compile, &caller)?,
        Some(Command::Shared(command)) => command.run(&caller)?,
        Some(Command::Completions(args)) => terminal.print(completions::script(args))?,
        Some(Command::Worker) => worker::run(&terminal)?,
    }
    terminal.verdict()
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_arguments_are_consistent() {
        super::Cli::command().debug_assert();
        super::commands::grammar().debug_assert();
    }
}
