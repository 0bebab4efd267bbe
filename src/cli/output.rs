//! Everything that a command prints goes through here.
//!
//! Text is stripped of the power to drive a terminal, colour appears only on one, and a reader
//! that leaves early (`| head`) changes neither the work done nor the exit status.

use anyhow::Context;
use clap::builder::styling::AnsiColor;
use indicatif::{ProgressBar, ProgressStyle};
use pimc::{Event, Monitor};
use pimc_base::text::printable;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

static IS_STDOUT_TAKEN: AtomicBool = AtomicBool::new(false);
/// Those that have been printed.
static NOTICES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// From now on results go to standard error, since they would spoil the file on standard output.
pub fn give_up_stdout() {
    IS_STDOUT_TAKEN.store(true, Ordering::Relaxed);
}

/// Writes a result to standard output, ending it with a newline if it has none.
pub fn print(text: impl Display) -> anyhow::Result<()> {
    let text = text.to_string();
    let ending = if text.ends_with('\n') { "" } else { "\n" };
    let mut stream: Box<dyn Write> = if IS_STDOUT_TAKEN.load(Ordering::Relaxed) {
        Box::new(std::io::stderr().lock())
    } else {
        Box::new(std::io::stdout().lock())
    };
    match write!(stream, "{}{ending}", printable(&text)).and_then(|()| stream.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    print(serde_json::to_string_pretty(value)?)
}

pub fn notice(text: impl Display) {
    NOTICES.lock().unwrap_or_else(PoisonError::into_inner).insert(text.to_string());
    diagnostic("note", AnsiColor::Cyan, text);
}

pub fn notices<T: Display>(texts: impl IntoIterator<Item = T>) {
    texts.into_iter().for_each(notice);
}

/// A monitor that prints every notice, and shows no progress.
pub fn notice_printer() -> Monitor {
    Monitor::default().with_listener(|event| {
        if let Event::Notice(text) = event {
            notice(text);
        }
    })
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

/// A bar on standard error, drawn only on a terminal and cleared when dropped.
pub fn progress(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}")
        .expect("the template is valid");
    ProgressBar::new(steps as u64).with_style(style)
}

/// Gives `work` a monitor that prints its notices and, on a terminal, shows how far it has come.
/// A notice that was printed before it began, such as one of the chip's, is not repeated.
pub fn during<T>(activity: &'static str, work: impl FnOnce(Monitor) -> T) -> T {
    let line = ProgressBar::new_spinner().with_message(activity);
    line.enable_steady_tick(std::time::Duration::from_millis(200));
    let shown = line.clone();
    let printed = NOTICES.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let result = work(Monitor::default().with_listener(move |event| match event {
        Event::Notice(text) if !printed.contains(text) => shown.suspend(|| notice(text)),
        Event::Progress { task, done, total } => {
            shown.set_message(format!("{activity}: {done}/{total} {task}"));
        }
        _ => {}
    }));
    line.finish_and_clear();
    result
}
