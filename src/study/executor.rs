//! Where the jobs of a study run.

use super::{Evaluator, Job, Outcome};
use pimc_base::{Error, Monitor, Result};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Runs jobs: in this process, on threads, in worker processes or on other machines.
///
/// The default is [`InProcess`]. Another executor sends each [`Job`] to an [`Evaluator`] of its
/// own, and passes on the [`Outcome`]. Both can be serialized.
pub trait Executor: Send + Sync {
    /// Calls `finished` once for each job, with its index, in any order and from any thread.
    ///
    /// A job that is lost, as when its worker dies, gets an [`Outcome::failed`]. An error ends the
    /// whole study; return that of [`Monitor::check`] between jobs. Jobs of one model are
    /// neighbours, so an evaluator that takes them in order seldom loads a model twice.
    fn run(
        &self,
        jobs: &[Job],
        monitor: &Monitor,
        finished: &(dyn Fn(usize, Outcome) + Sync),
    ) -> Result<()>;
}

/// Runs one job after another in the caller's process. Each uses all of rayon's threads.
///
/// It outlives a job's panic, but not an abort or a lack of memory.
#[derive(Debug, Clone, Copy, Default)]
pub struct InProcess;

impl Executor for InProcess {
    fn run(
        &self,
        jobs: &[Job],
        monitor: &Monitor,
        finished: &(dyn Fn(usize, Outcome) + Sync),
    ) -> Result<()> {
        let mut evaluator = Evaluator::default();
        for (index, job) in jobs.iter().enumerate() {
            finished(index, evaluator.evaluate(job, monitor)?);
        }
        Ok(())
    }
}

/// The outcomes in the order of `jobs`. `finished` hears of each as it comes, before the monitor.
pub(super) fn run_jobs(
    executor: &dyn Executor,
    jobs: &[Job],
    monitor: &Monitor,
    finished: impl Fn(usize, &Outcome) + Sync,
) -> Result<Vec<Outcome>> {
    let outcomes = Vec::from_iter(jobs.iter().map(|_| OnceLock::new()));
    let done = AtomicUsize::new(0);
    monitor.progress("jobs", 0, jobs.len())?;
    executor.run(jobs, monitor, &|index, outcome| {
        finished(index, outcomes[index].get_or_init(|| outcome));
        // Its only error is a cancellation, which the executor and the line below both see.
        let _ = monitor.progress("jobs", done.fetch_add(1, Ordering::Relaxed) + 1, jobs.len());
    })?;
    monitor.check()?;
    let all = outcomes.into_iter().map(OnceLock::into_inner).collect::<Option<_>>();
    all.ok_or_else(|| Error::Usage("the executor returned before every job had finished".into()))
}
