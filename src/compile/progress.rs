//! Progress that several threads make together.

use pimc_base::{Monitor, Result};
use std::sync::atomic::{AtomicUsize, Ordering};

/// Counts the tasks that threads finish, for a monitor.
pub struct SharedProgress<'a> {
    monitor: &'a Monitor,
    task: &'static str,
    done: AtomicUsize,
    total: usize,
}

impl<'a> SharedProgress<'a> {
    pub fn new(monitor: &'a Monitor, task: &'static str, total: usize) -> Self {
        Self { monitor, task, done: AtomicUsize::new(0), total }
    }

    /// Reports that one more is finished. Fails once the caller has cancelled.
    pub fn advance(&self) -> Result<()> {
        let done = self.done.fetch_add(1, Ordering::Relaxed) + 1;
        self.monitor.progress(self.task, done, self.total)
    }
}
