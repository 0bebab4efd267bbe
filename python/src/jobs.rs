//! A study whose jobs a Python executor runs: its sending end, and the workers' end.

use crate::answer::Answer;
use crate::call::{Call, Line, Message, await_python, lock};
use crate::errors::{OrRaise, garbled};
use crate::policy::PythonPolicy;
use pimc::study::{Evaluator, Executor, Job, Outcome, Status};
use pimc::{Monitor, Result};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};

pub struct PythonExecutor(pub Line);

impl Executor for PythonExecutor {
    fn run(
        &self,
        jobs: &[Job],
        monitor: &Monitor,
        finished: &(dyn Fn(usize, Outcome) + Sync),
    ) -> Result<()> {
        let (sender, outcomes) = mpsc::channel();
        let for_sending = |job: &Job| {
            let mut job = job.for_sending();
            // Python sends the function beside the job.
            job.settings.options.policy = None;
            job
        };
        self.0
            .send(Message::Jobs(Jobs { jobs: jobs.iter().map(for_sending).collect(), sender }))?;
        for _ in jobs {
            let (index, outcome) = await_python(&outcomes, monitor)?;
            finished(index, outcome);
        }
        Ok(())
    }
}

/// A study's jobs. Each must be finished or failed, once.
#[pyclass(frozen, module = "pimc._native")]
pub struct Jobs {
    jobs: Vec<Job>,
    sender: Sender<(usize, Outcome)>,
}

#[pymethods]
impl Jobs {
    fn __len__(&self) -> usize {
        self.jobs.len()
    }

    fn json(&self, py: Python, index: usize) -> PyResult<String> {
        serde_json::to_string(&self.jobs[index]).map_err(garbled).or_raise(py)
    }

    /// For a worker that cannot read them where they lie.
    fn files(&self, py: Python, index: usize) -> PyResult<Vec<Vec<u8>>> {
        py.detach(|| self.jobs[index].files()).or_raise(py)
    }

    fn finish(&self, py: Python, index: usize, outcome: &str) -> PyResult<()> {
        let outcome = serde_json::from_str(outcome).map_err(garbled).or_raise(py)?;
        // A cancelled study does not wait for it.
        self.sender.send((index, outcome)).ok();
        Ok(())
    }

    fn fail(&self, index: usize, cause: String) {
        self.sender.send((index, Outcome::failed(Status::SystemError, cause))).ok();
    }
}

/// Evaluates jobs in turn, and keeps the last model and the files that it was sent.
#[pyclass(frozen, module = "pimc._native")]
#[derive(Default)]
pub struct Worker(Arc<Mutex<Evaluator>>);

#[pymethods]
impl Worker {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// The call's answer is the job's outcome. There is none if it needs `files` and has none.
    fn start(
        &self,
        py: Python,
        job: &str,
        files: Option<Vec<PyBackedBytes>>,
        policy: Option<String>,
    ) -> PyResult<Call> {
        let mut job: Job = serde_json::from_str(job).map_err(garbled).or_raise(py)?;
        let evaluator = self.0.clone();
        Call::start(py, move |line| {
            let mut evaluator = lock(&evaluator);
            match files {
                Some(files) => evaluator.receive(&job, &files)?,
                None if !evaluator.has_files(&job) => return Ok(()),
                None => {}
            }
            job.settings.options.policy = policy.map(|name| PythonPolicy::asked_over(&line, name));
            let outcome = evaluator.evaluate(&job, &line.monitor)?;
            let json = serde_json::to_string(&outcome).map_err(garbled)?;
            line.send(Message::Answer(Answer::of_json(json)))
        })
    }
}
