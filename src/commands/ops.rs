//! `pimc ops`: the operator table.

use super::{Answer, Caller};
use crate::{Result, Support, supported_operators};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  pimc ops\n  pimc ops --json")]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, caller: &Caller) -> Result<()> {
    caller.audience.receive(Answer::Operators(supported_operators()), args.json)
}

pub fn table(rows: &[Support]) -> String {
    let name = |row: &Support| match row.domain {
        "" => row.operator.to_string(),
        domain => format!("{} ({domain})", row.operator),
    };
    let width = rows.iter().map(|row| name(row).len()).max().unwrap_or(0);
    let line = |operator: &str, runs_on: &str, needs: &str| {
        format!("{operator:width$}  {runs_on:7}  {needs}").trim_end().to_string()
    };
    let row = |row: &Support| line(&name(row), row.runs_on, &row.needs.join("; "));
    let lines: Vec<_> = rows.iter().map(row).collect();
    format!("{}\n{}\n\n{FOOTNOTE}", line("operator", "runs on", "needs"), lines.join("\n"))
}

const FOOTNOTE: &str = "\
Any of these is computed at compile time when its inputs are constant. The host only prepares
integer inputs (look-ups, masks) and finishes outputs after the last layer.";
