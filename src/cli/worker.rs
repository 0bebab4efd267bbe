//! The hidden command that `check` and `sweep` start: jobs in and outcomes out, as lines of JSON.

use super::Terminal;
use crate::study::{Evaluator, Job};
use crate::{Error, Monitor, Result};
use std::sync::mpsc;

pub fn run(terminal: &Terminal) -> Result<()> {
    let (sender, lines) = mpsc::channel();
    std::thread::spawn(move || {
        let input = std::io::stdin().lines().map_while(Result::ok);
        let _ = input.take_while(|line| !line.is_empty()).try_for_each(|line| sender.send(line));
        // The study is over or was killed, so nobody waits for a job that is under way.
        pimc_base::temporary::remove_all_and(|| std::process::exit(0));
    });
    let garbled = |cause: serde_json::Error| Error::Invalid(cause.to_string());
    let mut evaluator = Evaluator::default();
    for line in lines {
        let job: Job = serde_json::from_str(&line).map_err(garbled)?;
        let outcome = evaluator.evaluate(&job, &Monitor::default())?;
        // Standard error shares the pipe, and may have left a line open.
        terminal.print(format_args!("\n{}", serde_json::to_string(&outcome).map_err(garbled)?))?;
    }
    Ok(())
}
