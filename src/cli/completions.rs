//! `pimc completions`.

use super::Cli;
use clap::CommandFactory;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  pimc completions bash > ~/.local/share/bash-completion/completions/pimc
  pimc completions fish > ~/.config/fish/completions/pimc.fish")]
pub struct Args {
    /// The shell that will read the script
    shell: clap_complete::Shell,
}

pub fn script(args: Args) -> String {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "pimc", &mut script);
    String::from_utf8_lossy(&script).into()
}
