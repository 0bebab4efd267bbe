//! How long work tells its caller of progress, and learns that it should stop.

use crate::{Error, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// The caller's line to work in progress. The default hears nothing and never cancels.
///
/// Clones share their state: keep one, pass another in the options of a call, and cancel from any
/// thread or from the listener itself.
#[derive(Clone, Default)]
pub struct Monitor {
    listener: Option<Arc<Listener>>,
    is_cancelled: Arc<AtomicBool>,
}

type Listener = dyn Fn(Event) + Send + Sync;

/// What a [`Monitor`]'s listener hears.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A command has come to another part of its work, such as `loading` or `compiling`.
    Activity(&'a str),
    /// A part of the work has advanced.
    Progress {
        /// What is counted, such as `mappings` or `samples`.
        task: &'a str,
        /// How many are finished.
        done: u64,
        /// How many there are, at most.
        total: u64,
    },
    /// Something that the user should know, and that is no error.
    Notice(&'a str),
}

impl Monitor {
    /// The same monitor with a listener, which may be called from several threads at once.
    #[must_use]
    pub fn with_listener(&self, listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), ..self.clone() }
    }

    /// The same monitor with no listener, for inner work whose progress would only confuse.
    #[must_use]
    pub fn silenced(&self) -> Self {
        Self { listener: None, ..self.clone() }
    }

    /// The same monitor, whose listener hears only the events that are `wanted`.
    #[must_use]
    pub fn filtered(&self, wanted: impl Fn(Event) -> bool + Send + Sync + 'static) -> Self {
        let Some(listener) = self.listener.clone() else { return self.clone() };
        self.with_listener(move |event| {
            if wanted(event) {
                listener(event);
            }
        })
    }

    /// Makes the work end with [`Error::Cancelled`] at its next step.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    /// For the work to call between steps: fails once the caller has cancelled.
    pub fn check(&self) -> Result<()> {
        if self.is_cancelled.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// For the work to call: reports progress, and then does as [`Self::check`].
    pub fn progress(&self, task: &str, done: usize, total: usize) -> Result<()> {
        self.tell(Event::Progress { task, done: done as u64, total: total as u64 });
        self.check()
    }

    /// For a command to call: says what it does next, and gives the monitor for that work.
    pub fn activity(&self, name: &str) -> Self {
        self.tell(Event::Activity(name));
        self.clone()
    }

    /// For the work to call: passes on a notice.
    pub fn notice(&self, text: &str) {
        self.tell(Event::Notice(text));
    }

    /// For the work to call: passes on each of these notices.
    pub fn notices(&self, texts: impl IntoIterator<Item = impl AsRef<str>>) {
        texts.into_iter().for_each(|text| self.notice(text.as_ref()));
    }

    fn tell(&self, event: Event) {
        if let Some(listener) = &self.listener {
            listener(event);
        }
    }
}

impl std::fmt::Debug for Monitor {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Monitor").field("is_cancelled", &self.is_cancelled).finish_non_exhaustive()
    }
}
