//! The hidden command that `check` and `sweep` start: jobs in and answers out, as lines of JSON.

use super::job::{Job, LastModel};
use super::output;
use std::sync::mpsc;

pub const COMMAND: &str = "batch-worker";

pub fn run() -> anyhow::Result<()> {
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        let _ = std::io::stdin().lines().try_for_each(|line| sender.send(line));
        // The batch is over or was killed, so nobody waits for a job that is under way.
        std::process::exit(0)
    });
    let mut last_model = LastModel::default();
    for line in lines {
        let answer = serde_json::from_str::<Job>(&line?)?.answer(&mut last_model);
        // Standard error shares the pipe, and may have left a line open.
        output::print(format_args!("\n{}", serde_json::to_string(&answer)?))?;
    }
    Ok(())
}
