//! Everything that a command prints goes through here.
//!
//! Text is stripped of the power to drive a terminal, colour appears only on one, and a reader
//! that leaves early (`| head`) changes neither the work done nor the exit status.

use crate::commands::{Answer, Audience};
use crate::{Error, Event, Monitor, Result};
use clap::builder::styling::AnsiColor;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use pimc_base::text::printable;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

#[derive(Default)]
pub struct Terminal {
    status: Arc<Mutex<Status>>,
    /// Results then go to standard error, since they would spoil the file on standard output.
    is_stdout_taken: Cell<bool>,
    has_answered: Cell<bool>,
    failed_study: RefCell<Option<Error>>,
}

/// What is shown on standard error while a command works.
#[derive(Default)]
struct Status {
    activity: String,
    /// It is drawn only on a terminal, and cleared when it is dropped.
    line: Option<ProgressBar>,
    /// Those that have been printed. None is repeated.
    notices: BTreeSet<String>,
}

impl Terminal {
    /// It prints notices and, on a terminal, shows how far the work has come.
    pub fn monitor(&self) -> Monitor {
        let status = self.status.clone();
        Monitor::default().with_listener(move |event| lock(&status).show(event))
    }

    /// Writes a result to standard output, ending it with a newline if it has none.
    pub fn print(&self, text: impl Display) -> Result<()> {
        let text = text.to_string();
        let ending = if text.ends_with('\n') { "" } else { "\n" };
        let mut stream: Box<dyn Write> = if self.is_stdout_taken.get() {
            Box::new(std::io::stderr().lock())
        } else {
            Box::new(std::io::stdout().lock())
        };
        match write!(stream, "{}{ending}", printable(&text)).and_then(|()| stream.flush()) {
            Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
                Err(Error::Invalid(format!("cannot write to standard output: {cause}")))
            }
            _ => Ok(()),
        }
    }

    /// That of the study which it has printed, if any.
    pub fn verdict(&self) -> Result<()> {
        self.failed_study.take().map_or(Ok(()), Err)
    }
}

impl Audience for Terminal {
    fn receive(&self, answer: Answer, as_json: bool) -> Result<()> {
        lock(&self.status).line = None;
        self.failed_study.replace(answer.verdict().err());
        let is_first = !self.has_answered.replace(true);
        match (is_first, as_json) {
            (true, true) => {
                let json = serde_json::to_string_pretty(&answer);
                self.print(json.map_err(|cause| Error::Internal(cause.to_string()))?)
            }
            (true, false) => self.print(answer.text()?),
            (false, false) => self.print(format_args!("\n{}", answer.text()?)),
            // Standard output is to hold one JSON value.
            (false, true) => answer.text().map(note),
        }
    }

    fn give_up_stdout(&self) {
        self.is_stdout_taken.set(true);
    }
}

impl Status {
    fn show(&mut self, event: Event) {
        match (event, &self.line) {
            (Event::Activity(name), _) => {
                self.activity = name.into();
                // The old line is cleared before the new one is drawn.
                self.line = None;
                self.line = Some(spinner(name));
            }
            (Event::Notice(text), _) if !self.notices.insert(text.into()) => {}
            (Event::Notice(text), Some(line)) => line.suspend(|| note(text)),
            (Event::Notice(text), None) => note(text),
            (Event::Progress { task, done, total }, Some(line)) => {
                line.set_message(format!("{}: {done}/{total} {task}", self.activity));
            }
            _ => {}
        }
    }
}

fn spinner(activity: &str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
    let line = ProgressBar::new_spinner()
        .with_style(style.expect("the template is valid"))
        .with_message(activity.to_owned())
        .with_finish(ProgressFinish::AndClear);
    line.enable_steady_tick(Duration::from_millis(200));
    line
}

fn lock(status: &Mutex<Status>) -> MutexGuard<'_, Status> {
    status.lock().unwrap_or_else(PoisonError::into_inner)
}

fn note(text: impl Display) {
    diagnostic("note", AnsiColor::Cyan, text);
}

pub fn error(text: impl Display) {
    diagnostic("error", AnsiColor::Red, text);
}

fn diagnostic(label: &str, colour: AnsiColor, text: impl Display) {
    let style = colour.on_default().bold();
    // With standard error gone there is nowhere to report the failure.
    let _ =
        writeln!(anstream::stderr(), "{style}{label}:{style:#} {}", printable(&text.to_string()));
}
