//! The hidden command that `check` and `sweep` start: jobs in and outcomes out, as lines of JSON.

use super::output;
use pimc::Monitor;
use pimc::study::{Evaluator, Job};
use std::sync::mpsc;

pub const COMMAND: &str = "batch-worker";

pub fn run() -> anyhow::Result<()> {
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        let _ = std::io::stdin().lines().try_for_each(|line| sender.send(line));
        // The study is over or was killed, so nobody waits for a job that is under way.
        std::process::exit(0)
    });
    let mut evaluator = Evaluator::default();
    for line in lines {
        let job: Job = serde_json::from_str(&line?)?;
        let outcome = evaluator.evaluate(&job, &Monitor::default())?;
        // Standard error shares the pipe, and may have left a line open.
        output::print(format_args!("\n{}", serde_json::to_string(&outcome)?))?;
    }
    Ok(())
}
