//! The executor of `check` and `sweep`: many jobs at once, in worker processes.
//!
//! An abort or a kill for lack of memory ends one worker, and so costs only one job its result.

use super::Caller;
use crate::study::{Executor, InProcess, Job, Outcome, Status};
use crate::{Error, Monitor, Result};
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::num::NonZeroUsize;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

/// A worker may use this many times its share of the processors, so that they stay busy when only
/// a few long jobs are left.
const OVERSUBSCRIPTION: usize = 4;

/// The hidden command that a worker is started with.
pub const WORKER_COMMAND: &str = "batch-worker";
/// How long a cancellation may go unnoticed while a worker is busy.
const PATIENCE: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct WorkerFlags {
    /// Compilations to run at once [default: one for each processor]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
}

impl WorkerFlags {
    /// A policy cannot be sent to a worker, so its jobs run here.
    pub fn executor(&self, caller: &Caller) -> Arc<dyn Executor> {
        match (&caller.executor, &caller.policy) {
            (Some(own), _) => own.clone(),
            (None, Some(_)) => Arc::new(InProcess),
            (None, None) => Arc::new(Workers {
                jobs: self.jobs,
                launcher: caller.installation.launcher.clone(),
            }),
        }
    }
}

struct Workers {
    jobs: Option<NonZeroUsize>,
    launcher: Option<Vec<OsString>>,
}

impl Executor for Workers {
    fn run(
        &self,
        jobs: &[Job],
        monitor: &Monitor,
        finished: &(dyn Fn(usize, Outcome) + Sync),
    ) -> Result<()> {
        let processors = rayon::current_num_threads();
        let workers = self.jobs.map_or(processors, NonZeroUsize::get).min(jobs.len());
        let next = AtomicUsize::new(0);
        let take_jobs = || {
            let threads = (OVERSUBSCRIPTION * processors).div_ceil(workers).min(processors);
            let mut slot = Slot { worker: None, threads, launcher: self.launcher.as_deref() };
            while monitor.check().is_ok() {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let Some(job) = jobs.get(index) else { break };
                finished(index, slot.evaluate(job, monitor));
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..workers {
                scope.spawn(take_jobs);
            }
        });
        monitor.check()
    }
}

/// The place of one worker, which is filled again when that dies.
struct Slot<'a> {
    worker: Option<Worker>,
    threads: usize,
    launcher: Option<&'a [OsString]>,
}

impl Slot<'_> {
    fn evaluate(&mut self, job: &Job, monitor: &Monitor) -> Outcome {
        let start = Instant::now();
        let mut outcome = self.ask(job, monitor).unwrap_or_else(|cause| {
            let error = Error::Internal(format!("the process that compiled it {cause}"));
            Outcome::failed(Status::InternalError, error.to_string())
        });
        outcome.seconds = start.elapsed().as_secs_f64();
        outcome
    }

    fn ask(&mut self, job: &Job, monitor: &Monitor) -> Result<Outcome, String> {
        let mut worker = match self.worker.take() {
            Some(worker) => worker,
            None => self.start().map_err(|cause| format!("could not start: {cause}"))?,
        };
        let outcome = worker.ask(job, monitor)?;
        self.worker = Some(worker);
        Ok(outcome)
    }

    fn start(&self) -> io::Result<Worker> {
        let (program, arguments) = match self.launcher.and_then(<[_]>::split_first) {
            Some((program, arguments)) => (program.into(), arguments),
            None => (std::env::current_exe()?, &[][..]),
        };
        let mut command = Command::new(program);
        command
            .args(arguments)
            .arg(WORKER_COMMAND)
            .env("RAYON_NUM_THREADS", self.threads.to_string());
        Worker::start(command)
    }
}

struct Worker {
    process: Child,
    /// Those of its standard output and standard error.
    lines: Receiver<Vec<u8>>,
}

impl Worker {
    fn start(mut command: Command) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer);
        let process = command.spawn()?;
        let (sender, lines) = mpsc::channel();
        let output = BufReader::new(reader).split(b'\n');
        std::thread::spawn(|| {
            output.map_while(Result::ok).try_for_each(move |line| sender.send(line))
        });
        Ok(Self { process, lines })
    }

    /// The error tells how the process ended.
    fn ask(&mut self, job: &Job, monitor: &Monitor) -> Result<Outcome, String> {
        // Only a dead worker cannot be written to, and reading finds out how it died.
        let _ = self.send(job);
        let mut remarks = Vec::new();
        loop {
            let line = match self.lines.recv_timeout(PATIENCE) {
                Ok(line) => line,
                Err(RecvTimeoutError::Timeout) if monitor.check().is_ok() => continue,
                Err(_) => break,
            };
            if let Ok(mut outcome) = serde_json::from_slice::<Outcome>(&line) {
                outcome.notices.extend(remarks);
                return Ok(outcome);
            } else if !line.is_empty() {
                remarks.push(String::from_utf8_lossy(&line).into_owned());
            }
        }
        let status = self.end().map_err(|cause| format!("was lost: {cause}"))?;
        Err(if remarks.is_empty() {
            format!("ended with {status}; if memory ran out, try fewer --jobs")
        } else {
            format!("ended with {status}: {}", remarks.join("\n"))
        })
    }

    /// A fork of this process may hold the worker's input open, so an empty line ends it too.
    fn end(&mut self) -> io::Result<ExitStatus> {
        if let Some(mut input) = self.process.stdin.take() {
            let _ = input.write_all(b"\n");
        }
        self.process.wait()
    }

    fn send(&mut self, job: &Job) -> io::Result<()> {
        let input = self.process.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        input.write_all((serde_json::to_string(job)? + "\n").as_bytes())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn ending(script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.args(["-c", script]);
        let job = Job::new("model.onnx", "reference", Default::default());
        Worker::start(shell).unwrap().ask(&job, &Monitor::default()).err().unwrap()
    }

    #[test]
    fn a_dead_worker_is_described_by_its_status_and_last_words() {
        let panic = ending("read job; echo 'panicked at pack.rs' >&2; exit 101");
        assert_eq!(panic, "ended with exit status: 101: panicked at pack.rs");
        assert!(ending("kill -9 $$").contains("(SIGKILL); if memory ran out"));
    }
}
